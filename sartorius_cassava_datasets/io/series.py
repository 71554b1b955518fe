"""The slices of a series: their anatomical order, and which are missing, repeated or odd."""

from __future__ import annotations

import collections
import dataclasses
import itertools
import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from sartorius_cassava_datasets.io.ids import id_stem

BY_POSITION, BY_NUMBER, BY_NAME = "position", "InstanceNumber", "the number in their names"

_DIGITS = re.compile(r"[0-9]+")
_SAME_PLACE = 0.01
"""Millimetres."""
_PARALLEL = 0.9995
"""The cosine of about 2 degrees."""
_SAME_VIEW = 0.7
"""The cosine of about 45 degrees. A spine's axial series is tilted anew for each disc."""
_LONGER = 1.5
_USUAL_VIEWS = (0, 1, 0, 0, 0, -1), (1, 0, 0, 0, 0, -1), (1, 0, 0, 0, 1, 0)
"""The orientations of sagittal, coronal and axial slices."""

_REMOVE = "Move it out of the series, or narrow the pattern."
_RESTORE = "Restore it, or pass --allow-gaps (allow_gaps=True) to take the slices that are there."


@dataclasses.dataclass(frozen=True, slots=True)
class Slice:
    """What the name and the header of a file say of its place in a series."""

    name: str
    size: tuple[int, int] | None = None
    centre: Sequence[float] = ()
    """In the patient's coordinates, in millimetres."""
    orientation: Sequence[float] = ()
    """The directions of its rows and of its columns."""
    thickness: float | None = None
    number: int | None = None
    series: str = ""
    is_localiser: bool = False

    @property
    def is_placed(self) -> bool:
        return len(self.centre) == 3 and len(self.orientation) == 6 and any(self.orientation)


class SliceFault(NamedTuple):
    """What is wrong with a series, and the file at or after which it shows."""

    name: str
    problem: str
    remedy: str


class Series(NamedTuple):
    """Slices in order."""

    slices: list[Slice]
    ordered_by: str
    faults: list[SliceFault]


def evenly_spaced(count: int, wanted: int) -> list[int]:
    """Places from the first to the last, or the middle one alone. They repeat if there are few."""
    if wanted == 1:
        return [count // 2]
    return np.rint(np.linspace(0, count - 1, wanted)).astype(int).tolist()


def order_slices(slices: Sequence[Slice], *, allow_gaps: bool = False) -> Series:
    """Sorts by position along the slices' normal, or else by number, and checks the result."""
    if len(slices) == 1:
        return Series(list(slices), "", [])
    slices = _with_orientation(slices)
    if odd := list(_odd_slices(slices)):
        return Series(list(slices), "", odd)
    numbers, ordered_by = _numbers(slices)
    heights = _heights(slices)
    keys: Sequence[float] | None = heights or numbers
    if keys is None:
        problem = "the slices of its series have no positions, nor numbers that tell their order"
        remedy = "Name them alike, with their numbers, as in 1.png and 2.png."
        return Series(list(slices), "", [SliceFault(_unlike_most(slices).name, problem, remedy)])
    order = np.argsort(keys, kind="stable").tolist()
    ordered = [slices[n] for n in order]
    numbers = numbers and [numbers[n] for n in order]
    faults = list(_repeats(ordered, None if heights else numbers))
    if not faults and not allow_gaps:
        steps = _steps(ordered) if heights else [None] * (len(ordered) - 1)
        faults = list(_gaps(ordered, steps, numbers))
    return Series(ordered, BY_POSITION if heights else ordered_by, faults)


def order_what_fits(slices: Sequence[Slice]) -> tuple[Series, list[SliceFault]]:
    """Orders across gaps, and without a few odd or repeated slices. Gives those faults too."""
    kept = list(slices)
    passed_over: list[SliceFault] = []
    while (series := order_slices(kept, allow_gaps=True)).faults:
        passed_over += series.faults
        names = {fault.name for fault in series.faults}
        kept = [part for part in kept if part.name not in names]
        if 2 * len(kept) <= len(slices):
            return order_slices(slices, allow_gaps=True), []
    return series, passed_over or order_slices(kept).faults


def _with_orientation(slices: Sequence[Slice]) -> Sequence[Slice]:
    """Slices that have only positions lie across the patient's axis along which those spread."""
    if any(any(part.orientation) or len(part.centre) != 3 for part in slices):
        return slices
    axis = np.ptp([part.centre for part in slices], axis=0).argmax()
    return [dataclasses.replace(part, orientation=_USUAL_VIEWS[axis]) for part in slices]


def _file_name(part: Slice) -> str:
    return part.name.rpartition("/")[2]


def _typical(slices: Sequence[Slice], key: Callable[[Slice], Hashable]) -> Slice:
    """The first slice with the commonest key."""
    usual = collections.Counter(map(key, slices)).most_common(1)[0][0]
    return next(part for part in slices if key(part) == usual)


def _odd_slices(slices: Sequence[Slice]) -> Iterator[SliceFault]:
    sized = _typical([part for part in slices if part.size] or slices, lambda part: part.size)
    usual_series = _typical(slices, lambda part: part.series).series
    # Some anonymisers give each file a series of its own.
    has_series = len({part.series for part in slices}) < len(slices)
    placed = [part for part in slices if part.is_placed]
    turned = _turned(placed)
    for part in slices:
        if part.is_localiser and not all(other.is_localiser for other in slices):
            problem = "it is a localiser, and not a slice of the series"
        elif has_series and part.series != usual_series:
            problem = "it has another SeriesInstanceUID than most slices of the series"
        elif part.size and sized.size and part.size != sized.size:
            problem = (
                f"the slice is {part.size[1]} wide and {part.size[0]} high, but {_file_name(sized)}"
                f", of the same series, is {sized.size[1]} wide and {sized.size[0]} high"
            )
        elif part.name in turned:
            problem = "the slice has another orientation than the rest of its series"
        elif not part.is_placed and 2 * len(placed) > len(slices):
            problem = "the slice has no position, though most of its series have one"
        else:
            continue
        yield SliceFault(part.name, problem, _REMOVE)


def _turned(placed: Sequence[Slice]) -> set[str]:
    """The slices that show another view than most, or that are tilted alone."""
    if len({tuple(part.orientation) for part in placed}) < 2:
        return set()
    rows, columns = np.moveaxis(np.reshape([part.orientation for part in placed], (-1, 2, 3)), 1, 0)
    cosines = np.minimum(rows @ rows.T, columns @ columns.T)
    parallels = (cosines > _PARALLEL).sum(axis=1)
    usual = (cosines > _SAME_VIEW).sum(axis=1).argmax()
    is_turned = (cosines[usual] <= _SAME_VIEW) | ((parallels == 1) & (parallels.max() > 1))
    return {part.name for part in itertools.compress(placed, is_turned)}


def _normals(slices: Sequence[Slice]) -> np.ndarray:
    directions = np.array([part.orientation for part in slices], np.float64)
    return np.cross(directions[:, :3], directions[:, 3:])


def _heights(slices: Sequence[Slice]) -> list[float] | None:
    """How far each lies along the mean normal. None if they lie in one place, as in a cine loop."""
    if not all(part.is_placed for part in slices):
        return None
    heights = np.array([part.centre for part in slices]) @ _normals(slices).mean(axis=0)
    return heights.tolist() if np.ptp(heights) > _SAME_PLACE else None


def _steps(ordered: Sequence[Slice]) -> list[float | None]:
    """The distance from each slice to the next; None where they are not parallel."""
    normals = _normals(ordered)
    distances = np.abs((np.diff([part.centre for part in ordered], axis=0) * normals[1:]).sum(1))
    are_parallel = (normals[1:] * normals[:-1]).sum(axis=1) > _PARALLEL
    pairs = zip(distances.tolist(), are_parallel, strict=True)
    return [distance if is_parallel else None for distance, is_parallel in pairs]


def _numbers(slices: Sequence[Slice]) -> tuple[list[int] | None, str]:
    """Each slice's number, from the headers or else from the names, and which of the two."""
    numbers = [part.number for part in slices if part.number is not None]
    if len(numbers) == len(slices) and len(set(numbers)) > 1:
        return numbers, BY_NUMBER
    if len(set(map(_without_numbers, slices))) > 1:
        return None, ""
    in_names = (map(int, _DIGITS.findall(id_stem(part.name))) for part in slices)
    varying = [list(column) for column in zip(*in_names, strict=True) if len(set(column)) > 1]
    if not varying:
        return None, ""
    numbers = max(varying, key=lambda column: len(set(column)))
    # The last part of a UID is no count of slices.
    return (numbers, BY_NAME) if max(numbers) - min(numbers) < 100 * len(numbers) else (None, "")


def _without_numbers(part: Slice) -> str:
    return _DIGITS.sub("0", id_stem(part.name).casefold())


def _unlike_most(slices: Sequence[Slice]) -> Slice:
    usual = _without_numbers(_typical(slices, _without_numbers))
    return next((part for part in slices if _without_numbers(part) != usual), slices[0])


def _repeats(ordered: Sequence[Slice], numbers: Sequence[int] | None) -> Iterator[SliceFault]:
    """Slices with the number of the one before, or without numbers, with its position."""
    if numbers:
        what, are_same = "number", [a == b for a, b in itertools.pairwise(numbers)]
    else:
        what = "position"
        are_same = [step is not None and step < _SAME_PLACE for step in _steps(ordered)]
    for before, part in itertools.compress(itertools.pairwise(ordered), are_same):
        problem = f"the slice has the same {what} as {_file_name(before)}, of the same series"
        yield SliceFault(part.name, problem, "Move one of them out of the series.")


def _gaps(
    ordered: Sequence[Slice], steps: Sequence[float | None], numbers: Sequence[int] | None
) -> Iterator[SliceFault]:
    """Where slices are missing. Even positions outweigh uneven numbers."""
    jumps = [abs(a - b) for a, b in itertools.pairwise(numbers or [0] * len(ordered))]
    usual_jump = min(filter(None, jumps), default=0)
    # Slices that are numbered in the order of an interleaved scan show no gap by their numbers.
    is_counted = numbers is not None and sorted(numbers) in (list(numbers), list(numbers)[::-1])
    known = [step for step in steps if step is not None]
    is_counted &= usual_jump == 1 or not known  # Else they may be positions or times.
    shortest = min(known, default=0)
    for place, (before, part) in enumerate(itertools.pairwise(ordered)):
        step, skips_numbers = steps[place], is_counted and jumps[place] > usual_jump
        if step is not None and len(known) > 1:
            is_covered = step <= 1.1 * (part.thickness or 0) and not skips_numbers
            if step < _LONGER * shortest or is_covered:
                continue
            usual = shortest if skips_numbers else _usual_step(steps, place)
            # Two slabs of one scan are numbered on, and lie at any distance.
            is_new_slab = is_counted and abs(step / usual - round(step / usual)) > 0.05
            if not skips_numbers and (step < _LONGER * usual or is_new_slab):
                continue
            sign = f"they are {step:.3g} mm apart, and others {usual:.3g}"
        elif numbers and skips_numbers:
            sign = f"their numbers are {numbers[place]} and {numbers[place + 1]}"
        else:
            continue
        problem = f"a slice is missing between {_file_name(before)} and {_file_name(part)}: {sign}"
        yield SliceFault(part.name, problem, _RESTORE)


def _usual_step(steps: Sequence[float | None], place: int) -> float:
    """The spacing around a step. A scan may change its spacing once on its way."""
    before = [step for step in steps[:place] if step is not None]
    after = [step for step in steps[place + 1 :] if step is not None]
    if before and after:
        return max(min(before), min(after))
    return before[-1] if before else after[0]
