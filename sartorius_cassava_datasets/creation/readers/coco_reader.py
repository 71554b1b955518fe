"""The reader of COCO files."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import functools
import math
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Self

import numpy as np
import tensorflow_datasets as tfds

from sartorius_cassava_datasets import checks
from sartorius_cassava_datasets.creation.entries import Entry
from sartorius_cassava_datasets.creation.readers.box_checks import Notation
from sartorius_cassava_datasets.creation.readers.box_reader import Annotations, BoxReader
from sartorius_cassava_datasets.creation.readers.target_reader import (
    Decision,
    TargetDetails,
    TargetReader,
    TargetSurvey,
)
from sartorius_cassava_datasets.creation.source_images import SourceImages
from sartorius_cassava_datasets.errors import DataError, Fault, UsageError
from sartorius_cassava_datasets.io import coco_masks
from sartorius_cassava_datasets.io.box_records import ROTATED_REMEDY, BoxRecord, BoxRecords
from sartorius_cassava_datasets.io.coco import (
    CROWD,
    DIFFICULT,
    ROTATED,
    CocoBox,
    CocoFile,
    CocoImage,
)
from sartorius_cassava_datasets.io.handles import Deferred
from sartorius_cassava_datasets.io.paths import PathLike
from sartorius_cassava_datasets.io.table_values import quoted
from sartorius_cassava_datasets.tasks.boxes.box_storing import COCO_ID, OBJECTS
from sartorius_cassava_datasets.tasks.instances.instances_task import (
    instance_features,
    packed_int32,
)
from sartorius_cassava_datasets.tasks.task import Example, Size
from sartorius_cassava_datasets.wording import counted, listed


@dataclasses.dataclass(frozen=True, init=False)
class Coco(TargetReader):
    """The objects of a COCO file, or of a list of them: polygons, both kinds of RLE, or boxes.

    They are boxes if none has a segmentation, or else masks; `boxes` chooses otherwise.
    Crowds are neither truth nor error; with `crowds=False` they are ordinary objects. `repeats`
    says what two listings of one image are, where they share a category: objects to "merge", or
    the same ones again, of which the "largest" listing is kept.
    """

    path: tuple[str, ...]
    crowds: bool | None
    repeats: str | None
    boxes: bool | None

    def __init__(
        self,
        path: PathLike | Sequence[PathLike],
        crowds: bool | None = None,
        repeats: str | None = None,
        boxes: bool | None = None,
    ) -> None:
        checks.one_of("boxes", boxes, (None, True, False))
        checks.one_of("crowds", crowds, (None, True, False))
        checks.one_of("repeats", repeats, (None, "merge", "largest"))
        paths = [path] if isinstance(path, str | os.PathLike) else path
        if not paths:
            raise UsageError("Coco takes the path of a COCO file, or a list of such paths.")
        self._set(path=tuple(os.fspath(file) for file in paths), crowds=crowds, repeats=repeats)
        self._set(boxes=boxes)

    @property
    def paths(self) -> Sequence[str]:
        return self.path

    coco_files = paths

    def with_paths(self, change: Callable[[str], str]) -> Self:
        return dataclasses.replace(self, path=tuple(map(change, self.path)))

    def following(self, survey: TargetSurvey) -> Self:
        return dataclasses.replace(self, boxes=survey.feature == OBJECTS)

    def _box_reader(self, survey: TargetSurvey) -> _CocoBoxes | None:
        """The survey has the say: earlier releases drew a file's boxes as masks."""
        if survey.feature != OBJECTS:
            return None
        return _CocoBoxes(self, survey.details.get("crowds", True))

    def survey(self, inputs: SourceImages) -> TargetSurvey:
        has_only_boxes = not any(coco.has_segmentations for coco in inputs.coco)
        if self.boxes or (self.boxes is None and has_only_boxes):
            # No box comes from a brush.
            has_crowds = self._has_crowds(inputs.coco, may_be_brushed=not has_only_boxes)
            return _CocoBoxes(self, has_crowds).survey(inputs)
        details: TargetDetails = {}
        if not self._has_crowds(inputs.coco):
            details["crowds"] = False
        if boxes := sum(coco.boxes for coco in inputs.coco):
            details["boxes"] = boxes
        return TargetSurvey("instances", list(_categories(inputs).values()), details=details)

    def _has_crowds(self, files: Sequence[CocoFile], may_be_brushed: bool = True) -> bool:
        """Whether `iscrowd` means what COCO means by it."""
        if self.crowds is not None:
            return self.crowds
        if all(coco.crowds == coco.objects for coco in files):
            return False
        for coco in files:
            if coco.brushed and may_be_brushed:
                raise DataError(
                    f"{coco.file} marks {counted(coco.crowds, 'object')} as crowds, but seems to "
                    "come from CVAT, which marks every mask of its brush so. If they are ordinary "
                    "objects, pass --no-crowds (Coco(crowds=False)); else --crowds (crowds=True)."
                )
        return True

    def revised(self, inputs: SourceImages, earlier: TargetSurvey) -> TargetSurvey:
        if boxes := self._box_reader(earlier):
            return boxes.revised(inputs, earlier)
        return earlier.with_classes_of(
            TargetSurvey("instances", list(_categories(inputs).values()))
        )

    def decisions(self, survey: TargetSurvey) -> list[Decision]:
        crowds = "neither truth nor error" if survey.details.get("crowds", True) else "objects"
        crowds_decision = Decision("crowds", crowds, "--crowds, --no-crowds (crowds=)")
        if reader := self._box_reader(survey):
            task = Decision("objects", "boxes", "--coco-masks (boxes=False)")
            return [task, *reader.decisions(survey), crowds_decision]
        decisions = [
            Decision("classes", listed([quoted(name) for name in survey.classes], most=12)),
            crowds_decision,
        ]
        if boxes := survey.details.get("boxes"):
            choice = f"the filled box, for {counted(boxes, 'object')} without a segmentation"
            decisions.append(Decision("mask", choice, "--coco-boxes (boxes=True)"))
        return decisions

    def attributes(self, survey: TargetSurvey) -> dict[str, object]:
        boxes = self._box_reader(survey)
        return boxes.attributes(survey) if boxes else {}

    def features(self, survey: TargetSurvey) -> dict[str, tfds.features.FeatureConnector]:
        if boxes := self._box_reader(survey):
            return boxes.features(survey)
        features = instance_features(labelled=True)
        crowd = packed_int32((None,), "1 for a region that holds a crowd of objects, else 0.")
        parts = dict(features["instances"].items(), is_crowd=crowd)
        doc = "Every object at the original size, in the file's order, overlaps kept."
        return features | {"instances": tfds.features.FeaturesDict(parts, doc=doc)}

    def reader(self, inputs: SourceImages, survey: TargetSurvey) -> Callable[[Entry], Example]:
        categories = _categories(inputs)
        if new := [name for name in categories.values() if name not in survey.classes]:
            raise DataError(
                f"{inputs.coco[0].file} has gained the category {quoted(new[0])} since the dataset "
                "was created. Run `scd create` again, with --overwrite or a new --version."
            )
        if boxes := self._box_reader(survey):
            return boxes.reader(inputs, survey)
        numbers = {category: survey.classes.index(name) for category, name in categories.items()}
        draw = functools.partial(_instances, numbers, survey.details.get("crowds", True))
        listings = _listings(inputs)
        inputs.problems.faults += [fault for coco in inputs.coco for fault in coco.faults]

        def read(entry: Entry) -> Example:
            if not _is_listed(entry, listings):
                return {}
            for listing in listings[entry.name]:
                for fault in (*listing.faults, *listing.hollow):
                    problem = f"for the image {quoted(entry.image_id)}, {fault.problem}"
                    entry.faults.append(
                        Fault(fault.file, problem, fault.remedy, None, entry.image_id)
                    )
            kept = self.listings_that_count(entry, listings[entry.name])
            objects = np.concatenate([listing.objects for listing in kept])
            size = next((listing.size for listing in kept if listing.size), None)
            return {"instances": Deferred(draw, (objects,)), "original_size": size}

        return read

    def listings_that_count(self, entry: Entry, listings: list[CocoImage]) -> list[CocoImage]:
        """The listings of an image that are stored. Different categories add up; copies do not."""
        distinct = list(
            {listing.packed.tobytes(): listing for listing in listings if listing.count}.values()
        )
        if len(distinct) < 2:
            return distinct or listings[:1]
        if len({listing.size for listing in distinct} - {None}) > 1:
            entry.refuse_file("the COCO data lists the image with two sizes", "Correct one.")
        categories = [category for listing in distinct for category in listing.categories]
        if self.repeats == "largest":
            return [max(distinct, key=lambda listing: listing.count)]
        if self.repeats is None and len(set(categories)) < len(categories):
            files = listed(list(dict.fromkeys(listing.file for listing in distinct)))
            entry.refuse_file(
                f"the image has {len(distinct)} listings with objects of one category, in {files}",
                "Pass --repeats merge (Coco(repeats='merge')) if they are different objects, or "
                "--repeats largest if they are the same ones drawn again.",
            )
        return distinct


@dataclasses.dataclass(frozen=True)
class _CocoBoxes(BoxReader):
    """`Coco`, where the objects are boxes."""

    coco: Coco
    has_crowds: bool

    @property
    def notation(self) -> Notation:
        return Notation("xywh")

    @property
    def _clips(self) -> bool:
        """COCO's scorer takes the file's numbers as they are."""
        return False

    def _read(self, inputs: SourceImages) -> Annotations:
        names, annotations = _categories(inputs), {}
        listings = _listings(inputs)
        for entry in (entry for entry in inputs.entries if entry.name in listings):
            stand_in = Entry(entry.file, entry.image_id, [], entry.name, entry.image)
            kept = self.coco.listings_that_count(stand_in, listings[entry.name])
            size = next((listing.size for listing in kept if listing.size), None)
            records = annotations[entry.name] = BoxRecords(kept[0].file, size=size)
            records.faults += stand_in.faults
            records.faults += [fault for each in listings[entry.name] for fault in each.faults]
            for listing in kept:
                for box in listing.boxes:
                    if box.category in names:  # Else the listing has a fault.
                        self._add(records, box, names[int(box.category)], listing.file)
        return annotations

    def _add(self, records: BoxRecords, box: CocoBox, name: str, file: str) -> None:
        note, state = f" in record {box.record:,.0f} of 'annotations'", int(box.state)
        if state & ROTATED:
            remedy = f"{ROTATED_REMEDY} Or pass --coco-masks (boxes=False) to draw them as masks."
            records.faults.append(Fault(file, f"the object{note} is a rotated box", remedy))
        elif not all(map(math.isfinite, box[:4])):
            problem = f"the object{note} has no bbox of four numbers"
            records.faults.append(Fault(file, problem, "Correct or delete it."))
        else:
            is_difficult = bool(state & DIFFICULT)
            is_crowd = bool(state & CROWD) and self.has_crowds
            area = box.area if 0 <= box.area < math.inf else None
            records.boxes.append(BoxRecord(box[:4], name, None, is_crowd, is_difficult, area, note))

    def _survey_classes(self, inputs: SourceImages, boxes: Sequence[BoxRecord]) -> TargetSurvey:
        ids = {name: number for number, name in _categories(inputs).items()}
        details: TargetDetails = {"class_ids": ids}
        if not self.has_crowds:
            details["crowds"] = False
        return TargetSurvey(OBJECTS, list(ids), details=details)

    def decisions(self, survey: TargetSurvey) -> list[Decision]:
        return self._box_decisions(survey, "")

    def features(self, survey: TargetSurvey) -> dict[str, tfds.features.FeatureConnector]:
        doc = "The image's id in its COCO file; -1 if it has none."
        return super().features(survey) | {COCO_ID: tfds.features.Scalar(np.int64, doc=doc)}

    def reader(self, inputs: SourceImages, survey: TargetSurvey) -> Callable[[Entry], Example]:
        read_boxes, listings = super().reader(inputs, survey), _listings(inputs)
        inputs.problems.faults += [fault for coco in inputs.coco for fault in coco.faults]
        ids = {name: first.number for name, (first, *_) in listings.items()}
        if len(set(ids.values())) < len(ids):  # Each of Roboflow's files counts from 0.
            ids = {}

        def read(entry: Entry) -> Example:
            if not _is_listed(entry, listings):
                return {}
            return read_boxes(entry) | {COCO_ID: ids.get(entry.name, -1)}

        return read


def _is_listed(entry: Entry, listings: Mapping[str, list[CocoImage]]) -> bool:
    if entry.image and entry.name not in listings:
        entry.refuse_file("no COCO file lists the image", "Add it, or delete its row.")
    return entry.name in listings


def _categories(inputs: SourceImages) -> dict[int, str]:
    """The categories' names, in the order of their ids. Two of one name get the id added."""
    names: dict[int, str] = {}
    for coco in inputs.coco:
        for number, name in coco.categories.items():
            if names.setdefault(number, name) != name:
                raise DataError(
                    f"Category {number} is {quoted(name)} in {coco.file}, and "
                    f"{quoted(names[number])} in an earlier file. Number them alike."
                )
    uses = collections.Counter(names.values())
    return {n: name if uses[name] == 1 else f"{name} ({n})" for n, name in sorted(names.items())}


def _listings(inputs: SourceImages) -> Mapping[str, list[CocoImage]]:
    """What the files say of each image, by its name."""
    listings = collections.defaultdict(list)
    for coco in inputs.coco:
        for image in coco.images:
            with contextlib.suppress(ValueError):  # Its entry reports a missing image.
                name = inputs.find_coco_image(image)
                listings[name].append(image)
    return listings


def _instances(
    numbers: Mapping[int, int],
    has_crowds: bool,
    size: Size,
    _: Sequence[bytes],
    objects: np.ndarray,
) -> Example:
    """An image's objects as runs, computed on a worker."""
    instances = coco_masks.unpack(objects, size)
    instances["label"] = np.array([numbers[category] for category in instances["label"]], np.int32)
    if not has_crowds:
        instances["is_crowd"] = np.zeros_like(instances["is_crowd"])
    return instances
