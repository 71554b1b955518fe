"""The reader of masks that are image files. It follows what `mask_survey` has decided."""

from __future__ import annotations

import dataclasses
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import numpy as np
import tensorflow_datasets as tfds

from sartorius_cassava_datasets.creation.places import Place
from sartorius_cassava_datasets.creation.readers import mask_matching, soft_edges
from sartorius_cassava_datasets.creation.readers.mask_matching import (
    SAME_NAMES,
    Affixes,
    Matches,
    Naming,
)
from sartorius_cassava_datasets.creation.readers.mask_planes import (
    Plane,
    name_of,
    spelled,
    value_of,
)
from sartorius_cassava_datasets.creation.readers.mask_survey import NONE, ON, Evidence, Interpreter
from sartorius_cassava_datasets.creation.readers.target_reader import (
    Decision,
    TargetReader,
    TargetSurvey,
)
from sartorius_cassava_datasets.creation.source_images import Entry, SourceImages
from sartorius_cassava_datasets.errors import DataError, UsageError
from sartorius_cassava_datasets.io.handles import Deferred, File
from sartorius_cassava_datasets.io.ids import id_stem
from sartorius_cassava_datasets.io.refusals import Unsupported, remedy_for
from sartorius_cassava_datasets.io.table_values import quoted
from sartorius_cassava_datasets.tasks.instances.instance_runs import join_runs, map_to_runs
from sartorius_cassava_datasets.tasks.instances.instances_task import (
    instance_features,
    packed_int32,
)
from sartorius_cassava_datasets.tasks.task import Example, Size
from sartorius_cassava_datasets.wording import counted, listed

VOID = 255
"""What a class map stores for void."""
_CONTRADICTS = (
    "Correct the mask. If it is right, run `scd create` on this source with --overwrite "
    "(overwrite=True) and without --like, so that its values are decided anew."
)
_WHOLE_NUMBERS = (
    "Floats from 0 to 1 are read as one class. Save the masks with a whole number for each class, "
    "or cut them to 0 and 1."
)


@dataclasses.dataclass(frozen=True)
class Reading:
    """A `TargetSurvey` of mask files, as values."""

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
    def of(cls, found: TargetSurvey) -> Reading:
        details = found.details
        usual = ON if found.encoding == "binary" else ()
        return cls(
            classes=[None if name == NONE else value_of(name) for name in found.classes],
            background=value_of(details.get("background", "0")),
            void=value_of(details["void"]) if "void" in details else None,
            on=[value_of(name) for name in details.get("values", ())][1:] or usual,
            is_soft=found.encoding == "soft" or "levels" in details,
            levels=[value_of(name) for name in details.get("levels", ())],
            by_colour="palettes" in details,
            cut_alpha="alpha" in details,
        )

    def mask(self, files: Sequence[File], size: Size, contents: Sequence[bytes]) -> np.ndarray:
        mask = np.zeros(size, np.uint8)
        for file, values in self._planes(files, contents, size):
            try:
                np.maximum(mask, self._numbers(values), out=mask)
            except ValueError as error:
                raise Unsupported(f"its mask {file} holds {error}", _CONTRADICTS) from None
        return mask

    def instances(self, files: Sequence[File], size: Size, contents: Sequence[bytes]) -> Example:
        """The void of all the files is one crowd, which comes last."""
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
            try:
                plane = Plane.read(data, size, colours=self.by_colour, cut_alpha=self.cut_alpha)
            except ValueError as error:
                remedy = remedy_for(error, "Replace the mask with an intact copy.")
                raise Unsupported(f"its mask {file} cannot be read: {error}", remedy) from None
            if plane.values.shape != tuple(size):
                height, width = plane.values.shape
                raise ValueError(
                    f"its mask {file} is {width} wide and {height} high, "
                    f"and the image {size[1]} wide and {size[0]} high"
                )
            try:
                values = self._hardened(plane)
            except ValueError as error:
                remedy = remedy_for(error, _WHOLE_NUMBERS if plane.has_fractions else _CONTRADICTS)
                raise Unsupported(f"its mask {file} holds {error}", remedy) from None
            yield file, values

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
        """Raises ValueError with a clause that follows "holds"."""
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
        return {self.background: 0, **dict.fromkeys(on[:1], 1)}


@dataclasses.dataclass(frozen=True)
class MaskFiles(TargetReader):
    """Mask files in a folder, or at a pattern with `{id}`. docs/masks.md has the rules.

    They are two-valued, or hold class numbers or colours. With `instances`, each value of each
    file is an object, so a file may be one object or a map of ids.

    `ignore` is the value of void pixels, and `background` that of the background: a number, a
    colour such as "#ffffff" or (255, 255, 255), or False for none. By default the files decide.
    """

    pattern: Any
    instances: bool = False
    ignore: int | str | Sequence[int] | None = None
    background: int | str | Sequence[int] | None = None

    def __post_init__(self) -> None:
        ignore, background = _value("ignore", self.ignore), _value("background", self.background)
        if ignore == background and ignore not in (None, NONE):
            raise UsageError(f"{ignore} cannot be both ignored and the background.")
        self._set(pattern=os.fspath(self.pattern), ignore=ignore, background=background)

    @property
    def paths(self) -> Sequence[str]:
        return [self.pattern]

    def with_paths(self, change: Callable[[str], str]) -> Self:
        return dataclasses.replace(self, pattern=change(self.pattern))

    @property
    def mask_pattern(self) -> str:
        return self.pattern

    def suggested_pattern(self, inputs: SourceImages) -> str | None:
        """For a folder that holds the images too: its masks' pattern, if their names tell it."""
        place = inputs.place(self.pattern)
        below = None if place.pattern else mask_matching.pattern_among_images(place)
        return below and f"{self.pattern}/{below}"

    def survey(self, inputs: SourceImages) -> TargetSurvey:
        place = inputs.place(self.pattern)
        naming = mask_matching.find_naming(inputs, place)
        matches = mask_matching.match(inputs, place, naming)
        mask_matching.require_any(inputs, place, matches)
        files = [place.file(name) for names in matches.by_image.values() for name in names]
        ignore, background = _value("ignore", self.ignore), _value("background", self.background)
        evidence = Evidence.gather(files)
        found = Interpreter(evidence, place.path, self.instances, ignore, background).found()
        if naming == SAME_NAMES:
            return found
        return dataclasses.replace(found, details={**found.details, "names": [*map(list, naming)]})

    def revised(self, inputs: SourceImages, earlier: TargetSurvey) -> TargetSurvey:
        """A class map's new classes come after its old ones. Any other new value is a fault."""
        if not earlier.classes or Reading.of(earlier).is_soft:
            return earlier
        try:
            now = self.survey(inputs)
        except DataError:  # What is unclear in these files was settled by the earlier ones.
            return earlier
        same = ("background", "void", "palettes", "levels")
        if any(now.details.get(key) != earlier.details.get(key) for key in same):
            return earlier
        if now.encoding != earlier.encoding or _count_up(now.classes) != _count_up(earlier.classes):
            return earlier
        classes = list(dict.fromkeys([*earlier.classes, *now.classes]))
        return dataclasses.replace(earlier, classes=classes) if len(classes) <= VOID else earlier

    def decisions(self, found: TargetSurvey) -> list[Decision]:
        details = found.details
        kinds = {"mask": "two-valued", "class_map": "a class map", "instances": "an object a value"}
        kind = kinds[found.feature]
        if Reading.of(found).is_soft:
            kind += ", with soft edges cut at half"
        if "palettes" in details:
            kind += "; palettes are read by their colours"
        decisions = [Decision("masks", kind, "--instances (instances=)")]
        if "names" in details:
            images, masks = _naming(found)
            override = "a pattern with {id} as --mask-files"
            decisions.append(Decision("mask names", f"{masks} belongs to {images}", override))
        if found.classes:
            decisions.append(Decision("classes", _classes_in_words(found.classes)))
        background = found.classes[0] if found.classes else details.get("background", "0")
        if self.background == NONE:
            background = NONE
        return [
            *decisions,
            Decision("background", background, "--background (background=)"),
            Decision("void", details.get("void", NONE), "--ignore (ignore=)"),
        ]

    def attributes(self, found: TargetSurvey) -> dict[str, Any]:
        return {"VOID": VOID} if "void" in found.details and not self.instances else {}

    def features(self, found: TargetSurvey) -> dict[str, Any]:
        if not self.instances:
            doc = "Each pixel's class." if found.classes else "1 in the mask."
            return {found.feature: tfds.features.Image(shape=(None, None, 1), doc=doc)}
        features = instance_features()
        if "void" in found.details:
            crowd = packed_int32((None,), "1 for the void pixels, which are no object, else 0.")
            parts = dict(features["instances"].items(), is_crowd=crowd)
            doc = "Every object at the original size, then the void pixels."
            features["instances"] = tfds.features.FeaturesDict(parts, doc=doc)
        return features

    def reader(self, inputs: SourceImages, found: TargetSurvey) -> Callable[[Entry], Example]:
        place, reading = inputs.place(self.pattern), Reading.of(found)
        matches = mask_matching.match(inputs, place, _naming(found))
        mask_matching.require_any(inputs, place, matches)
        _note_leftovers(inputs, place, matches)
        strays = _strays(inputs, place, matches) if place.has_several_files else []

        def read(entry: Entry) -> Example:
            if entry.image is None:
                return {}
            files = [place.file(name) for name in matches.by_image.get(entry.name, [])]
            if not files and not place.has_several_files:
                remedy = "Restore it, or add an empty mask."
                entry.refuse_file(f"the image has no mask at {place.path}", remedy)
            elif not files and strays:
                entry.refuse_file(
                    f"the image has no mask at {place.path}, and {quoted(strays[0], 200)} no image",
                    "Correct the names, or move away the masks that have no image.",
                )
            elif len(files) > 1 and not place.has_several_files:
                names = listed([quoted(file.path, 200) for file in files])
                remedy = (
                    "Remove one, or give a pattern that matches only one; or join them, by a "
                    "pattern with * after {id}."
                )
                entry.refuse_file(f"the image has {len(files)} masks: {names}", remedy)
            draw = functools.partial(reading.instances if self.instances else reading.mask, files)
            return {found.feature: Deferred(draw, (), tuple(files))}

        return read


def _value(argument: str, given: object) -> str | None:
    """One spelling of each value, so that "255" from a command line equals 255 from Python."""
    if given is None:
        return None
    if str(given).strip().lower() in (NONE, "false"):
        return NONE
    if name := spelled(given):
        return name
    raise UsageError(
        f"{argument} is a number such as 255, a colour such as '#ffffff' or 255,255,255, or "
        f"'none' (False); not {given!r}."
    )


def _naming(found: TargetSurvey) -> Naming:
    images, masks = found.details.get("names", SAME_NAMES)
    return Affixes(*images), Affixes(*masks)


def _count_up(names: Sequence[str]) -> bool:
    return list(names) == [str(number) for number in range(len(names))]


def _classes_in_words(names: Sequence[str]) -> str:
    if _count_up(names):
        return f"the files' own numbers, up to {names[-1]}"
    return listed([f"{name} is {number}" for number, name in enumerate(names) if number], most=12)


def _strays(inputs: SourceImages, place: Place, matches: Matches) -> list[str]:
    """The masks of no image in any split. Their image may be one that seems to have no mask."""
    others = map(inputs.place, filter(None, (inputs.arguments.test, inputs.arguments.unlabeled)))
    stems = {id_stem(other.id_in(name)).casefold() for other in others for name in other.names}
    return [n for n in matches.orphans if id_stem(place.id_in(n.casefold(), stems)) not in stems]


def _note_leftovers(inputs: SourceImages, place: Place, matches: Matches) -> None:
    if orphans := matches.orphans:
        inputs.problems.notes.append(
            f"Left out {counted(len(orphans), 'mask')} of {place.path} without a training image, "
            f"such as {quoted(orphans[0], 200)}."
        )
    bare = [e.name for e in inputs.entries if e.image and e.name not in matches.by_image]
    if bare and place.has_several_files and not _strays(inputs, place, matches):
        inputs.problems.notes.append(
            f"No file of {place.path} belongs to {counted(len(bare), 'image')}, such as "
            f"{quoted(bare[0], 200)}. They are stored with an empty mask."
        )
