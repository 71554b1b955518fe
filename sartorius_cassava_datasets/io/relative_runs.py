"""Relative runs, as in SIIM's Pneumothorax competition, and how they are told from absolute ones.

Each is a gap and a length. The gap counts from the end of the last run, and the first from 0.
"""

from __future__ import annotations

import collections
import contextlib
import enum
from collections.abc import Iterable

import numpy as np

from sartorius_cassava_datasets.io import rle

_CHARACTERS_SEEN = 2000
_CERTAIN_RUNS = 12
"""So many gaps would rise one after the other by chance in one mask of 500 million."""
_CERTAIN_STEPS = 6
"""The same for a whole table, which a user can look at."""


def parse(text: str, pixel_count: int) -> np.ndarray:
    """Like `rle.parse`. Refuses a cell that is plainly absolute."""
    numbers = rle.numbers_in(text)
    if len(numbers) % 2:
        raise ValueError(f"the runs hold an odd count of numbers ({len(numbers)})")
    pairs = numbers.reshape(-1, 2)
    if (wrong := (pairs < [0, 1]).any(axis=1)).any():
        gap, length = pairs[wrong][0]
        raise ValueError(f"the run '{gap} {length}' has a negative gap, or no pixels")
    if len(pairs) >= _CERTAIN_RUNS and _look_of(pairs) is _Look.RISING:
        raise ValueError(
            "the runs' starts rise as absolute ones do, where each should count from the last run"
        )
    if (end := numbers.sum(dtype=np.float64)) > pixel_count:
        raise ValueError(
            f"the relative runs are out of range: they end at {end:.0f}, and the image has "
            f"{pixel_count} pixels"
        )
    return rle.union([rle.from_edges(numbers.cumsum())])


def to_text(runs: np.ndarray) -> str:
    return rle.to_text(np.diff(rle.edges(runs), prepend=0))


def refuse_relative(numbers: np.ndarray) -> None:
    """Raises ValueError for the numbers of a cell that is plainly relative."""
    pairs = numbers[: min(len(numbers) // 2 * 2, _CHARACTERS_SEEN)].reshape(-1, 2)
    if len(pairs) >= _CERTAIN_RUNS and _look_of(pairs) is _Look.PILED:
        raise ValueError(
            "the runs lie on one another, as they would if each start counted from the last run"
        )


def are_relative(cells: Iterable[str]) -> bool | None:
    """What a column's cells show. None if they are too few or too short to tell."""
    steps = _steps_by_look(cells)
    absolute = steps[_Look.RISING] + steps[_Look.SHUFFLED]
    if steps[_Look.PILED] >= _CERTAIN_STEPS and steps[_Look.PILED] > absolute:
        return True
    if absolute >= _CERTAIN_STEPS and absolute > 0.9 * steps.total():
        return False
    return None


def may_be_relative(cells: Iterable[str]) -> bool:
    """Whether most cells, read as absolute runs, overlap or are short lists out of order."""
    steps = _steps_by_look(cells)
    # One overlap alone is no pattern, and is better refused as the fault of its row.
    overlapping = steps[_Look.OVERLAPPING] if steps[_Look.OVERLAPPING] > 1 else 0
    return 2 * (steps[_Look.UNSORTED] + overlapping) > steps.total()


class _Look(enum.Enum):
    """What a cell's pairs are like, if they are read as absolute runs."""

    RISING = "each starts after the last"
    SHUFFLED = "many, out of order and apart"
    UNSORTED = "a few, out of order and apart"
    OVERLAPPING = "some overlap"
    PILED = "most overlap, since the gaps of one object are all near the image's side"


def _look_of(pairs: np.ndarray) -> _Look:
    pairs = pairs.clip(0, rle.MOST_PIXELS)
    if (pairs[1:, 0] >= pairs[:-1].sum(axis=1)).all():
        return _Look.RISING
    pairs = pairs[np.argsort(pairs[:, 0])]
    overlaps = np.count_nonzero(pairs[1:, 0] < np.maximum.accumulate(pairs.sum(axis=1))[:-1])
    if not overlaps:
        return _Look.SHUFFLED if len(pairs) >= _CERTAIN_RUNS else _Look.UNSORTED
    # A mask that is listed twice has just half of its runs overlap. The first gap is like no other.
    return _Look.PILED if overlaps > len(pairs) / 2 else _Look.OVERLAPPING


def _steps_by_look(cells: Iterable[str]) -> collections.Counter[_Look]:
    """The steps from one run to the next, by the look of their cell. A long one counts in part."""
    steps: collections.Counter[_Look] = collections.Counter()
    for text in cells:
        is_long = len(text) > _CHARACTERS_SEEN
        start = text[:_CHARACTERS_SEEN].rpartition(" ")[0] if is_long else text
        with contextlib.suppress(ValueError):  # Its reader reports a malformed cell.
            numbers = rle.numbers_in(start)
            pairs = numbers[: len(numbers) // 2 * 2].reshape(-1, 2)
            if len(pairs) > 1:
                steps[_look_of(pairs)] += min(len(pairs) - 1, _CERTAIN_RUNS)
    return steps
