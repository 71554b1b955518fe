"""Turns mask files into a mask or into objects, by what `mask_survey` has decided."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from sartorius_cassava_datasets.creation.readers import soft_edges
from sartorius_cassava_datasets.creation.readers.mask_planes import (
    Plane,
    name_of,
    opened_mask,
    value_of,
)
from sartorius_cassava_datasets.creation.readers.mask_survey import (
    NONE,
    ON,
)
from sartorius_cassava_datasets.creation.readers.target_reader import (
    TargetSurvey,
)
from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.geometry.mask_bands import runs_of_files
from sartorius_cassava_datasets.geometry.run_masks import RunMask
from sartorius_cassava_datasets.io.handles import File
from sartorius_cassava_datasets.io.refusals import Unsupported, remedy_for
from sartorius_cassava_datasets.io.slides import Slide
from sartorius_cassava_datasets.tasks.instances.instance_runs import join_runs, map_to_runs
from sartorius_cassava_datasets.tasks.task import Example, Size

VOID = 255
"""What a class map stores for void."""
_REPLACE = "Replace the mask with an intact copy."
_CONTRADICTS = (
    "Correct the mask. If it is right, run `scd create` on this source with --overwrite "
    "(overwrite=True) and without --like, so that its values are decided anew."
)
_WHOLE_NUMBERS = (
    "Floats from 0 to 1 are read as one class. Save the masks with a whole number for each class, "
    "or cut them to 0 and 1."
)


@dataclasses.dataclass(frozen=True)
class MaskDecoder:
    """Reads an image's mask files. Its fields are a `TargetSurvey`'s details, as values."""

    classes: Sequence[int | None]
    """The value of each class of a class map; None for a class 0 that no pixel has."""
    background: int
    void: int | None
    on: Sequence[int]
    """What a two-valued file may say "in the mask" with; empty for any one value."""
    is_soft: bool
    levels: Sequence[int]
    """The true values of soft masks, the background first; empty for black and bright."""
    by_colour: bool
    cut_alpha: bool

    @classmethod
    def of(cls, survey: TargetSurvey) -> MaskDecoder:
        details = survey.details
        values = [value_of(name) for name in details.get("values", ())]
        usual = ON if survey.encoding == "binary" else ()
        return cls(
            classes=[None if name == NONE else value_of(name) for name in survey.classes],
            background=value_of(details.get("background", "0")),
            void=value_of(details["void"]) if "void" in details else None,
            on=values[1:] or usual,
            is_soft=survey.encoding == "soft" or "levels" in details,
            levels=[value_of(name) for name in details.get("levels", ())],
            by_colour="palettes" in details,
            cut_alpha="alpha" in details,
        )

    def mask(self, files: Sequence[File], size: Size, contents: Sequence[bytes]) -> np.ndarray:
        """The files joined into one mask or class map."""
        return self._joined(self._planes(files, contents, size), size)

    def runs(self, files: Sequence[File], size: Size, contents: Sequence[bytes]) -> RunMask:
        """`mask` for a slide. Its TIFFs are read a band at a time, and not through `contents`."""
        with contextlib.ExitStack() as stack:
            slides: dict[File, Slide] = {}
            for file in files:
                with _reading(file):
                    slide = stack.enter_context(opened_mask(file))
                if slide is None:
                    return RunMask.of(self.mask(files, size, contents))
                _check_size(file, slide.size, size)
                slides[file] = slide

            def join(bands: list[np.ndarray]) -> np.ndarray:
                values = []
                for (file, slide), band in zip(slides.items(), bands, strict=True):
                    with _reading(file):
                        plane = Plane.of_band(band, slide.is_lossy, self.cut_alpha)
                    values.append((file, self._true_values(file, plane)))
                return self._joined(values, (len(bands[0]), size[1]))[..., None]

            if not slides:
                return RunMask.empty(size)
            try:
                return runs_of_files(list(slides.values()), size, join)
            except Unsupported:
                raise
            except ValueError as error:
                names = " or ".join(map(str, files))
                raise Unsupported(f"its mask {names} cannot be read: {error}", _REPLACE) from None

    def _joined(self, planes: Iterable[tuple[File, np.ndarray]], size: Size) -> np.ndarray:
        mask = np.zeros(size, np.uint8)
        for file, values in planes:
            try:
                np.maximum(mask, self._numbers(values), out=mask)
            except ValueError as error:
                raise Unsupported(f"its mask {file} holds {error}", _CONTRADICTS) from None
        return mask

    def instances(self, files: Sequence[File], size: Size, contents: Sequence[bytes]) -> Example:
        """Each value of each file as an object. All their void is one crowd, which comes last."""
        objects, void = [], np.zeros(size, bool)
        for _, values in self._planes(files, contents, size):
            if self.background or self.void is not None:
                void |= values == self.void
                is_object = (values != self.background) & (values != self.void)
                values = np.where(is_object, values - np.int64(values.min()) + 1, 0)
            objects += map_to_runs(values)
        crowds = map_to_runs(void) if void.any() else []
        runs, run_count = join_runs(objects + crowds)
        if self.void is None:
            return {"runs": runs, "run_count": run_count}
        is_crowd = np.array([0] * len(objects) + [1] * len(crowds), np.int32)
        return {"runs": runs, "run_count": run_count, "is_crowd": is_crowd}

    def _planes(
        self, files: Sequence[File], contents: Sequence[bytes], size: Size
    ) -> Iterator[tuple[File, np.ndarray]]:
        for file, data in zip(files, contents, strict=True):
            with _reading(file):
                plane = Plane.read(data, size, colours=self.by_colour, cut_alpha=self.cut_alpha)
            _check_size(file, plane.values.shape, size)
            yield file, self._true_values(file, plane)

    def _true_values(self, file: File, plane: Plane) -> np.ndarray:
        try:
            return self._hardened(plane)
        except ValueError as error:
            remedy = remedy_for(error, _WHOLE_NUMBERS if plane.has_fractions else _CONTRADICTS)
            raise Unsupported(f"its mask {file} holds {error}", remedy) from None

    def _hardened(self, plane: Plane) -> np.ndarray:
        """The values, with a true one in place of each shade."""
        if not (self.is_soft or plane.is_lossy or plane.has_fractions):
            return plane.values
        void = [] if self.void is None else [self.void]
        if len(self.levels) > 2 and not plane.is_lossy:
            return soft_edges.nearest_level(plane, [*self.levels, *void])
        if len(self.levels) != 2 and (self.classes or self.background):
            problem = "the blurred values of JPEG, lossy WebP or floats, and classes must be exact"
            raise Unsupported(problem, soft_edges.LOSSLESS)
        off, on = self.levels or (0, self.on[0] if self.on else 1)
        if not void:
            return np.where(soft_edges.cut_at_half(plane, self.levels), on, off)
        is_void = plane.values == self.void
        rest = dataclasses.replace(plane, values=np.where(is_void, np.int64(off), plane.values))
        is_mask = soft_edges.cut_at_half(rest, self.levels)
        return np.select([is_void, is_mask], [void[0], on], off)

    def _numbers(self, values: np.ndarray) -> np.ndarray:
        """Each pixel's class number. Raises ValueError with a clause that follows "holds"."""
        flat = values.ravel()
        starts = np.flatnonzero(np.append(True, flat[1:] != flat[:-1]))
        distinct, places = np.unique(flat[starts], return_inverse=True)
        numbers = self._numbering(distinct.tolist())
        if unknown := [value for value in distinct.tolist() if value not in numbers]:
            known = "one of the dataset's classes" if self.classes else "in its two-valued masks"
            raise ValueError(f"{name_of(unknown[0])}, which is not {known}")
        of_runs = np.array([numbers[value] for value in distinct.tolist()], np.uint8)[places]
        return of_runs.repeat(np.diff(starts, append=len(flat))).reshape(values.shape)

    def _numbering(self, values: Sequence[int]) -> dict[int | None, int]:
        if self.classes:
            numbers = {value: number for number, value in enumerate(self.classes)}
            return numbers if self.void is None else numbers | {self.void: VOID}
        on = [v for v in values if v != self.background and (not self.on or v in self.on)]
        return {self.background: 0, on[0]: 1} if on else {self.background: 0}


@contextlib.contextmanager
def _reading(file: File) -> Iterator[None]:
    try:
        yield
    except UsageError:
        raise
    except (OSError, ValueError) as error:
        remedy = remedy_for(error, _REPLACE)
        raise Unsupported(f"its mask {file} cannot be read: {error}", remedy) from None


def _check_size(file: File, own: Sequence[int], size: Size) -> None:
    if tuple(own) != tuple(size):
        raise ValueError(
            f"its mask {file} is {own[1]} wide and {own[0]} high, "
            f"and the image {size[1]} wide and {size[0]} high"
        )
