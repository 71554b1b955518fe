"""What the readers of boxes share: the survey, the checks of each box, and the example."""

from __future__ import annotations

import abc
import dataclasses
import functools
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import tensorflow_datasets as tfds

from sartorius_cassava_datasets.creation.entries import Entry
from sartorius_cassava_datasets.creation.readers import box_checks
from sartorius_cassava_datasets.creation.readers.box_checks import Evidence, Notation
from sartorius_cassava_datasets.creation.readers.class_names import ClassIndex, class_decisions
from sartorius_cassava_datasets.creation.readers.target_reader import (
    Decision,
    TargetReader,
    TargetSurvey,
)
from sartorius_cassava_datasets.creation.source_images import SourceImages
from sartorius_cassava_datasets.errors import DataError, Fault
from sartorius_cassava_datasets.io.box_records import BoxRecord, BoxRecords
from sartorius_cassava_datasets.io.handles import Deferred, File
from sartorius_cassava_datasets.io.refusals import Unsupported
from sartorius_cassava_datasets.io.table_values import quoted
from sartorius_cassava_datasets.parallel import ThreadRunner
from sartorius_cassava_datasets.tasks.boxes.box_storing import OBJECTS, box_features
from sartorius_cassava_datasets.tasks.boxes.image_boxes import ImageBoxes
from sartorius_cassava_datasets.tasks.task import Example, Size
from sartorius_cassava_datasets.wording import counted, listed

Annotations = Mapping[str, BoxRecords]
"""By the name of each image that has a row or a file."""

_FAULTS_SHOWN = 5
_RESIZED = "Correct or delete it, or give the images at the size at which they were annotated."
_READ: weakref.WeakKeyDictionary[SourceImages, dict[BoxReader, Annotations]]
_READ = weakref.WeakKeyDictionary()
"""The survey and the build that follows it read a source once."""


@dataclasses.dataclass(frozen=True)
class BoxReader(TargetReader):
    """A reader of boxes. A subclass says what its files hold, and what the classes are."""

    @property
    @abc.abstractmethod
    def notation(self) -> Notation: ...

    @abc.abstractmethod
    def _read(self, inputs: SourceImages) -> Annotations:
        """The training images' boxes. It leaves the entries as they are."""

    @abc.abstractmethod
    def _survey_classes(self, inputs: SourceImages, boxes: Sequence[BoxRecord]) -> TargetSurvey: ...

    def annotations(self, inputs: SourceImages) -> Annotations:
        known = _READ.setdefault(inputs, {})
        if self not in known:
            known[self] = self._read(inputs)
            for records in known[self].values():
                if records.refuse_too_many(len(records.boxes)):
                    records.boxes.clear()
        return known[self]

    def survey(self, inputs: SourceImages) -> TargetSurvey:
        annotations = self.annotations(inputs)
        boxes = [box for records in annotations.values() for box in records.boxes]
        if not boxes:
            faults = [fault for records in annotations.values() for fault in records.faults]
            raise DataError(
                f"No box was found for the images of {inputs.images.path}. Check that the "
                "annotations are theirs.",
                faults[:_FAULTS_SHOWN],
            )
        evidence, owners = gather_evidence(inputs, annotations)
        self._check_notation(inputs, evidence, owners)
        survey = self._survey_classes(inputs, boxes)
        xywh = self.notation.xywh(evidence.numbers, evidence.sizes)
        images = [annotations.get(entry.name) for entry in inputs.entries if entry.image]
        counts = {
            "boxes": len(boxes),
            "images": len(images),
            "empty": sum(not (records and records.boxes) for records in images),
            "unlisted": images.count(None),
            "clipped": int((box_checks.overhang(xywh, evidence.sizes) > 1e-9).any(axis=1).sum()),
            "ignored": sum(box.is_crowd or box.is_difficult for box in boxes),
        }
        return dataclasses.replace(survey, details={**survey.details, "box_counts": counts})

    def _check_notation(
        self,
        inputs: SourceImages,
        evidence: Evidence,
        owners: Sequence[tuple[BoxRecords, BoxRecord]],
    ) -> None:
        """A file's format fixes the notation, and nothing overrides this check.

        So boxes that can all be clipped pass, as those of people cut off by the frame must. But
        no such boxes fit as corners by chance, and tools keep YOLO's within the image.
        """
        if not (found := evidence.contradiction(self.notation)):
            return
        misfits, fitting = found
        are_corners = self.notation.format != "xyxy" and Notation("xyxy") in fitting
        if are_corners or self.notation.fractions or evidence.has_unusable(self.notation):
            raise self._contradicted(misfits, fitting, owners, f"Write them as {self.notation}.")

    def _contradicted(
        self,
        misfits: np.ndarray,
        fitting: Sequence[Notation],
        owners: Sequence[tuple[BoxRecords, BoxRecord]],
        remedy: str,
    ) -> DataError:
        problem = f"is no box within its image as {self.notation}"
        faults = [
            Fault(records.file, f"{_described(box)} {problem}", "", box.row)
            for records, box in (owners[place] for place in np.flatnonzero(misfits)[:_FAULTS_SHOWN])
        ]
        return DataError(
            f"The boxes fit {listed(list(map(str, fitting)), 'or')}. As {self.notation}, "
            f"{misfits.sum():,} of {len(misfits):,} are empty, within the first pixel or past the "
            f"image's edge. {remedy}",
            faults,
        )

    def revised(self, inputs: SourceImages, earlier: TargetSurvey) -> TargetSurvey:
        later = self.survey(inputs)
        ids = {**earlier.details.get("class_ids", {}), **later.details.get("class_ids", {})}
        details = later.details | {"class_ids": ids} if ids else later.details
        return dataclasses.replace(earlier.with_classes_of(later), details=details)

    def _box_decisions(self, survey: TargetSurvey, classes_argument: str) -> list[Decision]:
        counts = survey.details["box_counts"]
        images = f"{counted(counts['images'], 'image')}, {counts['empty']:,} of them without any"
        decisions = [Decision("boxes", f"{counts['boxes']:,} on {images}")]
        if counts["unlisted"]:
            choice = f"kept without boxes: {counted(counts['unlisted'], 'image')}"
            decisions.append(Decision("not annotated", choice, "--unlisted skip (unlisted=)"))
        if counts["clipped"]:
            choice = f"{counts['clipped']:,} of the boxes, which reach past the image's edge"
            decisions.append(Decision("clipped", choice))
        if counts["ignored"]:
            choice = f"{counts['ignored']:,} of the boxes, which are crowds or difficult"
            decisions.append(Decision("neither truth nor error", choice))
        return decisions + class_decisions(survey, classes_argument)

    def attributes(self, survey: TargetSurvey) -> dict[str, object]:
        ids = survey.details.get("class_ids", {})
        numbers = [ids[name] for name in survey.classes if name in ids]
        is_whole = len(set(numbers)) == len(survey.classes)
        return {"OBJECT_NAME": "object", "CLASS_IDS": numbers if is_whole else ()}

    def features(self, survey: TargetSurvey) -> dict[str, tfds.features.FeatureConnector]:
        return box_features(survey.classes)

    def reader(self, inputs: SourceImages, survey: TargetSurvey) -> Callable[[Entry], Example]:
        return self._example_reader(self.annotations(inputs), survey, inputs.channel_axis)

    @property
    def _clips(self) -> bool:
        """Whether scores too go by the clipped boxes."""
        return True

    def _example_reader(
        self, annotations: Annotations, survey: TargetSurvey, channel_axis: int
    ) -> Callable[[Entry], Example]:
        number_of = functools.cache(ClassIndex(survey.classes).number)

        def read(entry: Entry) -> Example:
            records = annotations.get(entry.name) or BoxRecords(entry.file)
            faults = list(records.faults)
            table = _checked_table(records, number_of, faults)
            if len(table):
                faults += _misplaced(
                    records, self.notation, table[:, :4], entry.image, channel_axis
                )
            for fault in faults:
                problem = f"for the image {quoted(entry.image_id)}, {fault.problem}"
                entry.faults.append(
                    dataclasses.replace(fault, problem=problem, image_id=entry.image_id)
                )
            place = functools.partial(_placed, self.notation, self._clips)
            return {OBJECTS: Deferred(place, (table,)), "original_size": records.size}

        return read


def gather_evidence(
    inputs: SourceImages, annotations: Annotations
) -> tuple[Evidence, list[tuple[BoxRecords, BoxRecord]]]:
    """The boxes with their images' sizes, and the place of each in its file."""
    annotated = [
        (entry.image, annotations[entry.name])
        for entry in inputs.entries
        if entry.image and entry.name in annotations and annotations[entry.name].boxes
    ]
    sizes = ThreadRunner().map(
        lambda pair: pair[1].size or box_checks.image_size(pair[0], inputs.channel_axis), annotated
    )
    known = [(records, size) for (_, records), size in zip(annotated, sizes, strict=True) if size]
    owners = [(records, box) for records, _ in known for box in records.boxes]
    evidence = Evidence(
        np.reshape([box.numbers for _, box in owners], (-1, 4)),
        np.reshape([size for records, size in known for _ in records.boxes], (-1, 2)),
    )
    return evidence, owners


def _described(box: BoxRecord) -> str:
    return f"the box [{', '.join(f'{number:.10g}' for number in box.numbers)}]{box.note}"


def _checked_table(
    records: BoxRecords, number_of: Callable[[str], int], faults: list[Fault]
) -> np.ndarray:
    """A row a box: its four numbers, its class, both flags, and its area or NaN."""
    rows = []
    for box in records.boxes:
        try:
            label = number_of(box.name)
        except ValueError as error:
            label = 0
            faults.append(Fault(records.file, str(error), "Correct the class.", box.row))
        rows.append([*box.numbers, label, box.is_crowd, box.is_difficult, box.area])
    return np.array(rows, np.float64).reshape(-1, 8)


def _misplaced(
    records: BoxRecords,
    notation: Notation,
    numbers: np.ndarray,
    image: File | None,
    channel_axis: int,
) -> Iterator[Fault]:
    """The faults of boxes that are empty, inverted, or far outside their image."""
    size = (1, 1) if notation.fractions else records.size
    if size is None and image:
        size = box_checks.image_size(image, channel_axis)
    xywh = notation.xywh(numbers, size or (1, 1))
    shortest = xywh[:, 2:].min(axis=1)
    is_outside = box_checks.are_far_outside(xywh, size) if size else False
    for place in np.flatnonzero((shortest <= 0) | is_outside):
        box, remedy = records.boxes[place], "Correct or delete it."
        if shortest[place] <= 0:
            problem = f"is {'inverted' if shortest[place] < 0 else 'empty'} as {notation.format}"
        elif notation.fractions or not size:
            problem = f"lies outside the image as {notation}"
        else:
            problem, remedy = _lies_outside(size), _RESIZED
        yield Fault(records.file, f"{_described(box)} {problem}", remedy, box.row)


def _lies_outside(size: Size) -> str:
    return f"lies outside the image, which is {size[1]} wide and {size[0]} high"


def _placed(
    notation: Notation, clips: bool, size: Size, _: Sequence[bytes], table: np.ndarray
) -> ImageBoxes:
    """An image's boxes in pixels, computed on a worker."""
    xywh = notation.xywh(table[:, :4], size)
    # An image with an orientation tag is tried both ways round, and this tells which fits.
    if len(outside := table[box_checks.are_far_outside(xywh, size), :4]):
        raise Unsupported(f"{_described(BoxRecord(outside[0]))} {_lies_outside(size)}", _RESIZED)
    boxes = ImageBoxes.of(
        xywh,
        "xywh",
        table[:, 4].astype(int),
        is_crowd=table[:, 5],
        is_difficult=table[:, 6],
        area=np.where(np.isnan(table[:, 7]), xywh[:, 2] * xywh[:, 3], table[:, 7]),
    )
    return boxes.clipped(size) if clips else boxes
