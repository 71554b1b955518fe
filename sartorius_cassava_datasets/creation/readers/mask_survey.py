"""Decides what the values in a source's mask files mean: classes, background, void or shades."""

from __future__ import annotations

import collections
import dataclasses
import functools
from collections.abc import Sequence

import numpy as np

from sartorius_cassava_datasets.creation.readers import mask_planes as planes
from sartorius_cassava_datasets.creation.readers import soft_edges
from sartorius_cassava_datasets.creation.readers.mask_planes import (
    COLOUR,
    WHITE,
    Plane,
    ValueTally,
    value_of,
)
from sartorius_cassava_datasets.creation.readers.soft_edges import LOSSLESS
from sartorius_cassava_datasets.creation.readers.target_reader import TargetDetails, TargetSurvey
from sartorius_cassava_datasets.errors import DataError, UsageError
from sartorius_cassava_datasets.geometry.mask_bands import map_bands
from sartorius_cassava_datasets.io import tiff
from sartorius_cassava_datasets.io.handles import File
from sartorius_cassava_datasets.io.images import Palette, are_spread_out, palette_of
from sartorius_cassava_datasets.io.slides import Slide
from sartorius_cassava_datasets.io.tiff_bands import no_data_of
from sartorius_cassava_datasets.parallel import ThreadRunner, progress_bar
from sartorius_cassava_datasets.wording import listed

NONE = "none"
"""For `ignore` and `background`, and the name of a class 0 that no pixel has."""
ON = (1, WHITE, 65535)
"""The usual ways to say "in the mask"."""
_VOC_VOID = value_of("#e0e0c0")
_MOST_CLASSES = 256
_NEARLY_WHITE = 250
_SURROUNDS = 0.9
"""A value with this share of the files' outermost pixels surrounds the objects."""


@dataclasses.dataclass
class MaskEvidence:
    """What all the files hold."""

    by_colour: bool
    """Whether palettes were read as colours."""
    tally: ValueTally = dataclasses.field(default_factory=ValueTally)
    shades: ValueTally = dataclasses.field(default_factory=ValueTally)
    """The same on an 8-bit scale, without the files of 0 and 1."""
    mixed: set[int] = dataclasses.field(default_factory=set)
    """The values that share a file with another value than 0."""
    indexes: dict[str, set[int]] = dataclasses.field(default_factory=dict)
    """Where the palettes have each colour."""
    trimmed_palettes: bool = True
    unindexed: set[int] = dataclasses.field(default_factory=set)
    """The values of the files without a palette."""
    no_data: set[float] = dataclasses.field(default_factory=set)
    """The values in the files' GDAL tags."""
    lossy: File | None = None
    bilevel: bool = False
    fractions: bool = False
    soft_alpha: bool = False

    @classmethod
    def gather(
        cls, files: Sequence[File], by_colour: bool = False, *, of_slides: bool = False
    ) -> MaskEvidence:
        """Reads all the files, and again by colour if their palettes' indexes mean nothing."""
        evidence = cls(by_colour)
        with progress_bar("masks", len(files), "files") as bar:
            read = functools.partial(cls._of_slide if of_slides else cls._of_file, by_colour)
            for part in ThreadRunner(2 if of_slides else None).map(read, files):
                evidence._add(part)
                bar.update()
        if not by_colour and evidence._colours_are_meant():
            return cls.gather(files, by_colour=True, of_slides=of_slides)
        return evidence

    @classmethod
    def _of_file(cls, by_colour: bool, file: File) -> MaskEvidence:
        try:
            data = file.read_bytes()
            plane = Plane.read(data, colours=by_colour)
            palette = Palette({}) if by_colour else palette_of(data)
        except (OSError, ValueError):  # An invalid file is the build's to report.
            return cls(by_colour)
        evidence = cls._of_plane(by_colour, file, plane, ValueTally.of(plane))
        evidence.bilevel = palette.is_bilevel
        if data.startswith(tiff.SIGNATURES) and (tag := no_data_of(data)):
            evidence.no_data = {tag}
        evidence._describe_values()
        if palette.indexes and not palette.is_bilevel:
            evidence.indexes = {colour: {index} for colour, index in palette.indexes.items()}
            evidence.trimmed_palettes = palette.is_trimmed
            evidence.unindexed = set()
        return evidence

    @classmethod
    def _of_slide(cls, by_colour: bool, file: File) -> MaskEvidence:
        """The same of a slide's mask, a band of rows at a time."""
        try:
            with planes.opened_mask(file) as slide:
                if slide is None:
                    return cls._of_file(by_colour, file)
                return cls._of_bands(by_colour, file, slide)
        except UsageError:
            raise
        except (OSError, ValueError):
            return cls(by_colour)

    @classmethod
    def _of_bands(cls, by_colour: bool, file: File, slide: Slide) -> MaskEvidence:
        def of_band(top: int, bands: list[np.ndarray]) -> MaskEvidence:
            plane = Plane.of_band(bands[0], slide.is_lossy)
            outer = [row - top for row in (0, slide.size[0] - 1) if 0 <= row - top < len(bands[0])]
            return cls._of_plane(by_colour, file, plane, ValueTally.of(plane, outer))

        evidence = cls(by_colour)
        for part in map_bands([slide], of_band):
            evidence._add(part)
        evidence._describe_values()
        if slide.no_data:
            evidence.no_data = {slide.no_data}
        return evidence

    @classmethod
    def _of_plane(
        cls, by_colour: bool, file: File, plane: Plane, tally: ValueTally
    ) -> MaskEvidence:
        evidence = cls(by_colour, tally, lossy=file if plane.is_lossy else None)
        evidence.fractions, evidence.soft_alpha = plane.has_fractions, plane.has_soft_alpha
        return evidence

    def _describe_values(self) -> None:
        """Fills in what follows from the tally of one whole file."""
        self.unindexed = values = set(self.tally.pixels)
        if max(values) != 1:
            self.shades.add(self.tally, 8 if planes.is_deep(max(values)) else 0)
        if len(values - {0}) > 1:
            self.mixed = values

    def _add(self, other: MaskEvidence) -> None:
        self.tally.add(other.tally)
        self.shades.add(other.shades)
        self.mixed |= other.mixed
        self.unindexed |= other.unindexed
        self.no_data |= other.no_data
        for colour, indexes in other.indexes.items():
            self.indexes.setdefault(colour, set()).update(indexes)
        self.trimmed_palettes &= other.trimmed_palettes
        self.lossy = self.lossy or other.lossy
        self.bilevel |= other.bilevel
        self.fractions |= other.fractions
        self.soft_alpha |= other.soft_alpha

    def _colours_are_meant(self) -> bool:
        """Whether palettes must be read by colour: editors number each file's colours anew."""
        if any(len(indexes) > 1 for indexes in self.indexes.values()):
            return True
        index_of = {value_of(colour): min(indexes) for colour, indexes in self.indexes.items()}
        if self.trimmed_palettes and len(set(index_of.values())) < len(index_of):
            return True
        if any(index_of.get(value, value) != value for value in self.unindexed):
            return True
        surrounding, share = _outermost(self.tally)
        is_black_elsewhere = index_of.get(0, 0) == surrounding != 0
        return is_black_elsewhere and share >= _SURROUNDS

    def value(self, name: str) -> int:
        """The value in the files of a user's number or colour."""
        return min(self.indexes[name]) if name in self.indexes else value_of(name)


def _outermost(tally: ValueTally) -> tuple[int, float]:
    """The commonest value in the files' outermost rows and columns, and its share of them."""
    if not tally.frame:
        return 0, 0.0
    value, count = tally.frame.most_common(1)[0]
    return value, count / max(tally.frame.total(), 1)


@dataclasses.dataclass(frozen=True)
class MaskInterpreter:
    """Decides from the evidence, and from the user's `ignore` and `background`."""

    evidence: MaskEvidence
    place: str
    instances: bool
    ignore: str | None
    background: str | None

    def survey(self) -> TargetSurvey:
        void = self._given_void()
        levels = self._levels(self.evidence.shades.without(void))
        if levels:
            tally = _by_level(self.evidence.shades.without(void), levels)
        else:
            tally = self.evidence.tally
        if self.ignore is None:
            void = self._usual_void(set(tally.pixels))
        tally = tally.without(void)
        background = self._background(tally)
        values = sorted(set(tally.pixels) - {background})
        if void and not values and set(void) <= set(self.evidence.tally.pixels):
            raise DataError(
                f"The masks of {self.place} hold only the background and {self._names(void)}, "
                "which is to be ignored. Leave out --ignore (ignore=)."
            )
        details = self._details(void, background)
        if self.instances:
            survey = TargetSurvey("instances", encoding="soft" if levels else "")
        elif not void and background is not None and self._is_two_valued(values):
            survey = TargetSurvey("mask", encoding="soft" if levels else "binary")
        else:
            survey = self._class_map(values, background, bool(void))
        is_usual = set(values) <= ({WHITE} if levels else set(ON)) and background == 0
        if (levels or survey.feature == "mask") and not (
            is_usual and survey.feature != "class_map"
        ):
            ordered = values if background is None else [background, *values]
            names = list(map(self._name, ordered))
            if names and levels:
                details["levels"] = names
            elif names:
                details["values"] = names
        return dataclasses.replace(survey, details=details)

    def _details(self, void: Sequence[int], background: int | None) -> TargetDetails:
        details: TargetDetails = {}
        if void:
            details["void"] = self._name(void[0])
        if background:
            details["background"] = self._name(background)
        if self.evidence.by_colour:
            details["palettes"] = "colours"
        if self.evidence.soft_alpha:
            details["alpha"] = "half"
        return details

    def _name(self, value: int) -> str:
        return planes.name_of(value, self._has_colours)

    def _names(self, values: Sequence[int]) -> str:
        return listed([self._name(value) for value in values])

    @functools.cached_property
    def _has_colours(self) -> bool:
        return max(self.evidence.tally.pixels, default=0) >= COLOUR

    def _levels(self, shades: ValueTally) -> list[int]:
        """The true values of masks with soft edges; empty for other masks."""
        if self.evidence.fractions:
            return [0, WHITE]
        bright = shades.pixels.keys() - {0}
        is_white = len(bright) > 1 and all(_NEARLY_WHITE <= value <= WHITE for value in bright)
        if is_white and not self.instances and self.ignore != NONE:  # Rounding makes 254 of 255.
            return [0, WHITE]
        levels = soft_edges.soft_levels(shades)
        if self.evidence.lossy and shades.pixels:
            values = [value for value, _ in shades.pixels.most_common()]
            # Hard edges between several values are those of a lossless map of classes.
            has_classes = bool(shades.edges) and not levels
            levels = values if has_classes else planes.distinct(levels or values)
            if len(levels) > 2:
                raise DataError(
                    f"The masks of {self.place} hold several classes, {self._names(levels)}, and "
                    f"lossy WebP or JPEG has mixed them up, as in {self.evidence.lossy}. {LOSSLESS}"
                )
            if len(levels) == 1:
                levels = [0, WHITE]
        if len(levels) > 2 and (
            self.instances or soft_edges.contrast(levels) < soft_edges.LEAST_CONTRAST
        ):
            raise DataError(
                f"The masks of {self.place} have soft edges: there are shades between "
                f"{self._names(sorted(levels))}, which cannot be told from true values. {LOSSLESS}"
            )
        return soft_edges.rounded(levels)

    def _given_void(self) -> list[int]:
        if self.ignore in (None, NONE):
            return []
        void, values = self.evidence.value(str(self.ignore)), self.evidence.tally.pixels
        if void not in values and void != WHITE:
            raise DataError(
                f"No mask of {self.place} holds {self.ignore}, which is to be ignored. They hold "
                f"{self._names(sorted(values))}. Correct --ignore (ignore=), or leave it out."
            )
        return [void]

    def _usual_void(self, values: set[int]) -> list[int]:
        """The tag's value, Pascal VOC's colour, a negative number, or white beside small ones."""
        if self.background not in (None, NONE):
            values = values - {self.evidence.value(str(self.background))}
        others = sorted(values - {0})
        if len(others) < 2:
            return []
        marks = [value for value in others if value in self.evidence.no_data]
        if not marks and _VOC_VOID in others:
            return [_VOC_VOID]
        if others[0] < 0 < others[1] or (marks and others[0] < 0):
            marks = sorted({others[0], *marks, *({-1} & values)})
        if marks:
            return [self._sure_void(marks, values)]
        *rest, top = others
        if top not in ON[1:]:
            return []
        if not _are_class_numbers(rest) or rest[-1] >= top - 1:
            shades = [value * WHITE // top or 1 for value in others]
            is_full = len(others) >= _MOST_CLASSES - 1
            if self.instances or is_full or self._is_two_valued(others) or are_spread_out(shades):
                return []
            raise DataError(
                f"The masks of {self.place} hold {self._names(others)}, and {top} may be void or a "
                f"class. Pass --ignore {top} (ignore={top}) if it is void, or --ignore none "
                "(ignore=False) if it is a class."
            )
        if self.instances:  # Ids may run up to 255, and a file of 0 and 255 is one object.
            return [top] if top in self.evidence.mixed and rest[-1] < 200 else []
        return [] if self._is_two_valued(others) else [top]

    def _sure_void(self, marks: Sequence[int], values: set[int]) -> int:
        """The one of these values that is void. Asks if it may as well mean something else."""
        mark = marks[0]
        said = f"The masks of {self.place} hold {self._names(sorted(values))}"
        said += ", where NaN counts as -1." if -1 in marks else "."
        if len(marks) > 1:
            raise DataError(
                f"{said} Any of {self._names(marks)} may be void. Pass one, as in --ignore={mark} "
                f"(ignore={mark}), if the others are classes. Or save them with one value for void."
            )
        if len(values) == 2 and self.background is None:
            raise DataError(
                f"{said} Pass --background={mark} (background={mark}) if that is the background, "
                f"or --ignore={mark} (ignore={mark}) if it is void."
            )
        return mark

    def _is_two_valued(self, values: Sequence[int]) -> bool:
        """Whether the values all mean the mask: files of 0 and 1 may lie among 0 and 255."""
        is_respelled = set(values) <= set(ON) and not self.evidence.mixed.intersection(values)
        return len(values) < 2 or (is_respelled and self.ignore != NONE)

    def _background(self, tally: ValueTally) -> int | None:
        """The background's value; None if every value is a class, 0 too."""
        values = sorted(tally.pixels)
        if self.background == NONE:
            return None if 0 in values and not self.instances else 0
        if self.background is not None:
            return self._given_background(values)
        outer, share = _outermost(tally)
        if outer == 0 or len(values) < 2:
            return 0
        are_numbers = _are_class_numbers(values) and not self.evidence.bilevel
        if 0 in values:
            # White around black may be an inverted mask, or one that covers most of each image.
            if share < _SURROUNDS or are_numbers:
                return 0
            other = "--background 0 if black is"
        else:
            if are_numbers and share < _SURROUNDS:
                return 0
            if not are_numbers and share >= (0.75 if len(values) == 2 else _SURROUNDS):
                return outer
            if share < 0.5:
                return 0
            other = "--background none if every value is a class"
        raise DataError(
            f"The masks of {self.place} hold {self._names(values)}, and it is unclear which is the "
            f"background: {self._name(outer)} fills {share:.0%} of their borders. Pass "
            f"--background {_for_shell(self._name(outer))} (background=) if that is it, or "
            f"{other}."
        )

    def _given_background(self, values: Sequence[int]) -> int:
        background = self.evidence.value(str(self.background))
        if self.evidence.bilevel and background == WHITE and WHITE not in values:
            return 1
        if self.evidence.lossy:
            apart = planes.distances(values, [background])[:, 0]
            if apart.min() < soft_edges.LEAST_CONTRAST:
                return values[int(apart.argmin())]
        if background and background not in values:
            raise DataError(
                f"The background {self.background} is none of the values of the masks of "
                f"{self.place}, which are {self._names(values)}. Correct --background "
                "(background=)."
            )
        return background

    def _class_map(
        self, values: Sequence[int], background: int | None, has_void: bool
    ) -> TargetSurvey:
        most = _MOST_CLASSES - 2 if has_void else _MOST_CLASSES - 1
        if len(values) > most:
            raise DataError(
                f"The masks of {self.place} hold {len(values):,} values beside the background, and "
                f"a class map holds {most}. If each value is an object, pass --instances "
                f"(instances=True). If they are shades: {LOSSLESS}"
            )
        if background == 0 and _are_class_numbers(values) and not self._has_colours:
            return TargetSurvey("class_map", [str(n) for n in range(max(values, default=1) + 1)])
        names = [self._name(value) for value in values]
        first = NONE if background is None else self._name(background)
        if self._has_colours:
            return TargetSurvey("class_map", [first, *sorted(names)], encoding="colours")
        return TargetSurvey("class_map", [first, *names])


def _for_shell(name: str) -> str:
    return f"'{name}'" if name.startswith("#") else name


def _are_class_numbers(values: Sequence[int]) -> bool:
    """Whether sorted values are class numbers, and not shades spread out to be seen."""
    if not values:
        return True
    counting = int(np.count_nonzero(np.diff(values) == 1))
    return values[0] >= 0 and (values[-1] <= 40 or (counting >= 2 and values[-1] < WHITE))


def _by_level(shades: ValueTally, levels: Sequence[int]) -> ValueTally:
    """The levels alone, each with the outermost pixels of the shades that are nearest to it."""
    tally = ValueTally(collections.Counter(levels))
    outermost = list(shades.frame)
    for value, nearest in zip(outermost, planes.distances(outermost, levels), strict=True):
        tally.frame[levels[nearest.argmin()]] += shades.frame[value]
    return tally
