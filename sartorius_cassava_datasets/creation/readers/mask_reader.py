"""The reader of masks that are image files. It follows what `mask_survey` has decided."""

from __future__ import annotations

import dataclasses
import functools
import os
from collections.abc import Callable, Sequence
from typing import Self

import tensorflow_datasets as tfds

from sartorius_cassava_datasets.creation.entries import Entry
from sartorius_cassava_datasets.creation.places import Place
from sartorius_cassava_datasets.creation.readers import mask_matching
from sartorius_cassava_datasets.creation.readers.mask_decoding import VOID, MaskDecoder
from sartorius_cassava_datasets.creation.readers.mask_matching import (
    SAME_NAMES,
    Affixes,
    MaskMatches,
    Naming,
)
from sartorius_cassava_datasets.creation.readers.mask_planes import (
    spelled,
)
from sartorius_cassava_datasets.creation.readers.mask_survey import (
    NONE,
    MaskEvidence,
    MaskInterpreter,
)
from sartorius_cassava_datasets.creation.readers.target_reader import (
    Decision,
    TargetReader,
    TargetSurvey,
)
from sartorius_cassava_datasets.creation.source_images import SourceImages
from sartorius_cassava_datasets.errors import DataError, UsageError
from sartorius_cassava_datasets.io.dicom_headers import may_be_dicom
from sartorius_cassava_datasets.io.handles import Deferred
from sartorius_cassava_datasets.io.ids import id_stem
from sartorius_cassava_datasets.io.paths import PathLike
from sartorius_cassava_datasets.io.table_values import quoted
from sartorius_cassava_datasets.tasks.instances.instances_task import (
    instance_features,
    packed_int32,
)
from sartorius_cassava_datasets.tasks.task import Example
from sartorius_cassava_datasets.wording import counted, listed

GivenValue = int | str | Sequence[int]
"""A number, a colour, or False for none."""


@dataclasses.dataclass(frozen=True, init=False)
class MaskFiles(TargetReader):
    """Mask files in a folder, or at a pattern with `{id}`. docs/create.md has the rules.

    They are two-valued, or hold class numbers or colours. With `instances`, each value of each
    file is an object, so a file may be one object or a map of ids.

    `ignore` is the value of void pixels, and `background` that of the background: a number, a
    colour such as "#ffffff" or (255, 255, 255), or False for none. By default the files decide.
    """

    pattern: str
    instances: bool
    ignore: str | None
    background: str | None

    def __init__(
        self,
        pattern: PathLike,
        instances: bool = False,
        ignore: GivenValue | None = None,
        background: GivenValue | None = None,
    ) -> None:
        ignore, background = _value("ignore", ignore), _value("background", background)
        if ignore == background and ignore not in (None, NONE):
            raise UsageError(f"{ignore} cannot be both ignored and the background.")
        self._set(
            pattern=os.fspath(pattern), instances=instances, ignore=ignore, background=background
        )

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
        return f"{self.pattern}/{below}" if below else None

    def survey(self, inputs: SourceImages) -> TargetSurvey:
        place = inputs.place(self.pattern)
        naming = mask_matching.find_naming(inputs, place)
        matches = mask_matching.match(inputs, place, naming)
        mask_matching.require_any(inputs, place, matches)
        files = [place.file(name) for names in matches.by_image.values() for name in names]
        evidence = MaskEvidence.gather(files, of_slides=inputs.slides)
        survey = MaskInterpreter(
            evidence, place.path, self.instances, self.ignore, self.background
        ).survey()
        if any(may_be_dicom(file) or file.path.lower().endswith(".npy") for file in files):
            survey = dataclasses.replace(survey, details={**survey.details, "arrays": True})
        if naming == SAME_NAMES:
            return survey
        names = [list(affixes) for affixes in naming]
        return dataclasses.replace(survey, details={**survey.details, "names": names})

    def revised(self, inputs: SourceImages, earlier: TargetSurvey) -> TargetSurvey:
        """A class map's new classes come after its old ones. Any other new value is a fault."""
        if not earlier.classes or MaskDecoder.of(earlier).is_soft:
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

    def decisions(self, survey: TargetSurvey) -> list[Decision]:
        details = survey.details
        descriptions = {
            "mask": "two-valued",
            "class_map": "a class map",
            "instances": "an object a value",
        }
        description = descriptions[survey.feature]
        if MaskDecoder.of(survey).is_soft:
            description += ", with soft edges cut at half"
        if "palettes" in details:
            description += "; palettes are read by their colours"
        decisions = [Decision("masks", description, "--instances (instances=)")]
        if "names" in details:
            images, masks = _naming(survey)
            override = "a pattern with {id} as --mask-files"
            decisions.append(Decision("mask names", f"{masks} belongs to {images}", override))
        if survey.classes:
            decisions.append(Decision("classes", _classes_in_words(survey.classes)))
        background = survey.classes[0] if survey.classes else details.get("background", "0")
        if self.background == NONE:
            background = NONE
        return [
            *decisions,
            Decision("background", background, "--background (background=)"),
            Decision("void", details.get("void", NONE), "--ignore (ignore=)"),
        ]

    def attributes(self, survey: TargetSurvey) -> dict[str, object]:
        return {"VOID": VOID} if "void" in survey.details and not self.instances else {}

    def features(self, survey: TargetSurvey) -> dict[str, tfds.features.FeatureConnector]:
        if not self.instances:
            doc = "Each pixel's class." if survey.classes else "1 in the mask."
            return {survey.feature: tfds.features.Image(shape=(None, None, 1), doc=doc)}
        features = instance_features()
        if "void" in survey.details:
            crowd = packed_int32((None,), "1 for the void pixels, which are no object, else 0.")
            parts = dict(features["instances"].items(), is_crowd=crowd)
            doc = "Every object at the original size, then the void pixels."
            features["instances"] = tfds.features.FeaturesDict(parts, doc=doc)
        return features

    def reader(self, inputs: SourceImages, survey: TargetSurvey) -> Callable[[Entry], Example]:
        place, decoder = inputs.place(self.pattern), MaskDecoder.of(survey)
        matches = mask_matching.match(inputs, place, _naming(survey))
        mask_matching.require_any(inputs, place, matches)
        _note_leftovers(inputs, place, matches)
        strays = _strays(inputs, place, matches) if place.has_several_files else []
        draw: Callable[..., object] = decoder.runs if inputs.slides else decoder.mask
        if self.instances:
            draw = decoder.instances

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
            elif len(files) > 1 and inputs.arguments.slices:
                entry.refuse_file(
                    f"its series has {len(files)} masks, and is one image with one mask",
                    "For a mask a slice, leave out --slices (slices=) and give the two folders, so "
                    "that each slice is an image.",
                )
            elif len(files) > 1 and not place.has_several_files:
                names = listed([quoted(file.path, 200) for file in files])
                remedy = (
                    "Remove one, or give a pattern that matches only one; or join them, by a "
                    "pattern with * after {id}."
                )
                entry.refuse_file(f"the image has {len(files)} masks: {names}", remedy)
            return {survey.feature: Deferred(functools.partial(draw, files), (), tuple(files))}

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


def _naming(survey: TargetSurvey) -> Naming:
    images, masks = survey.details.get("names", SAME_NAMES)
    return Affixes(*images), Affixes(*masks)


def _count_up(names: Sequence[str]) -> bool:
    return list(names) == [str(number) for number in range(len(names))]


def _classes_in_words(names: Sequence[str]) -> str:
    if _count_up(names):
        return f"the files' own numbers, up to {names[-1]}"
    return listed([f"{name} is {number}" for number, name in enumerate(names) if number], most=12)


def _strays(inputs: SourceImages, place: Place, matches: MaskMatches) -> list[str]:
    """The masks of no image in any split. Their image may be one that seems to have no mask."""
    others = map(inputs.place, filter(None, (inputs.arguments.test, inputs.arguments.unlabeled)))
    stems = {id_stem(other.id_in(name)).casefold() for other in others for name in other.names}
    return [n for n in matches.orphans if id_stem(place.id_in(n.casefold(), stems)) not in stems]


def _note_leftovers(inputs: SourceImages, place: Place, matches: MaskMatches) -> None:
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
