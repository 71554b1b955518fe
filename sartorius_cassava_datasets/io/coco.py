"""Reads a COCO file's images, categories and objects, in little memory."""

from __future__ import annotations

import array
import collections
import dataclasses
import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from sartorius_cassava_datasets.errors import DataError, Fault
from sartorius_cassava_datasets.io import coco_masks, json_stream
from sartorius_cassava_datasets.io.table_values import quoted

_REMEDY = "Correct or delete it."


class CocoBox(NamedTuple):
    """What an annotation says beside its segmentation. A number that it lacks is NaN."""

    x: float
    y: float
    width: float
    height: float
    area: float
    category: float
    record: float
    """Its place among the file's annotations, from 1."""
    state: float
    """`CROWD`, `DIFFICULT` or 0; plus `ROTATED` if it is."""


CROWD, DIFFICULT, ROTATED = 1, 2, 4


@dataclasses.dataclass(slots=True)
class CocoImage:
    """One image of a COCO file, with its objects packed by `coco_masks.pack`."""

    file: str
    """The COCO file that lists it."""
    file_name: str = ""
    size: tuple[int, int] | None = None
    count: int = 0
    packed: array.array[int] = dataclasses.field(default_factory=lambda: array.array("i"))
    faults: list[Fault] = dataclasses.field(default_factory=list)
    hollow: list[Fault] = dataclasses.field(default_factory=list)
    """For the objects whose polygons cannot be what their file means, and would draw nothing."""
    categories: set[int] = dataclasses.field(default_factory=set)
    number: int = -1
    """Its id in the file, if that is a whole number."""
    box_values: array.array[float] = dataclasses.field(default_factory=lambda: array.array("d"))
    """The fields of a `CocoBox`, object after object."""

    @property
    def boxes(self) -> list[CocoBox]:
        rows = np.reshape(self.box_values, (-1, len(CocoBox._fields)))
        return list(map(CocoBox._make, rows.tolist()))

    @property
    def objects(self) -> np.ndarray:
        """For `coco_masks.unpack`, whose labels are then the categories' ids."""
        return np.frombuffer(self.packed, np.int32)


@dataclasses.dataclass
class CocoFile:
    """What a COCO file lists, and what is wrong with it."""

    file: str
    images: list[CocoImage] = dataclasses.field(default_factory=list)
    categories: dict[int, str] = dataclasses.field(default_factory=dict)
    faults: list[Fault] = dataclasses.field(default_factory=list)
    """Those that belong to no image."""
    boxes: int = 0
    """How many objects have only a box, which then stands for their mask."""
    has_segmentations: bool = False
    objects: int = 0
    crowds: int = 0
    brushed: int = 0
    """The crowds with CVAT's attributes. It marks every mask of its brush as a crowd."""


def read_coco(pieces: Iterable[bytes], file: str) -> CocoFile:
    """Reads a COCO file from the pieces of its bytes.

    The sections may come in any order, each as a list or as a dict of its records.
    """
    reader = _Reader(file)
    try:
        for section, record in json_stream.records(pieces):
            reader.add(section, record)
        if absent := [name for name in reader.sections if not reader.counts[name]]:
            raise ValueError(f"it has no {absent[0]!r}")
    except ValueError as error:
        fault = Fault(file, str(error), "Check that it is the right file, and that it is whole.")
        raise DataError("A COCO file cannot be read.", [fault]) from None
    return reader.finish()


class _Reader:
    """Gathers a `CocoFile` record by record. A bad record becomes a fault."""

    def __init__(self, file: str) -> None:
        self.coco = CocoFile(file)
        self.sections = {
            "images": self._add_image,
            "annotations": self._add_object,
            "categories": self._add_category,
        }
        self.counts: collections.Counter[str] = collections.Counter()
        self._images: dict[str, CocoImage] = collections.defaultdict(lambda: CocoImage(file))

    def add(self, section: str, record: Any) -> None:
        if section not in self.sections:
            return
        self.counts[section] += 1
        try:
            self.sections[section](record)
        except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
            known = record if isinstance(record, Mapping) else {}
            cause = f"it has no {error}" if isinstance(error, KeyError) else error
            problem = (
                f"record {self.counts[section]:,} of {section!r} "
                f"(id {quoted(str(known.get('id')))}) is invalid: {cause}"
            )
            owner = self._images[str(known["image_id"])] if "image_id" in known else self.coco
            owner.faults.append(Fault(self.coco.file, problem, _REMEDY))

    def _add_image(self, record: Mapping[str, Any]) -> None:
        image, name = self._images[str(record["id"])], record["file_name"].strip()
        if image.file_name not in ("", name):
            problem = f"{quoted(image.file_name)} and {quoted(name)} have one id, {record['id']}"
            image.faults.append(Fault(self.coco.file, problem, "Give each image its own id."))
            return
        if record.get("height") and record.get("width"):
            image.size = int(record["height"]), int(record["width"])
        image.file_name = name
        if (text := str(record["id"])).isdecimal() and len(text) < 19:
            image.number = int(text)

    def _add_category(self, record: Mapping[str, Any]) -> None:
        name = " ".join(str(record["name"]).split())
        if self.coco.categories.setdefault(int(record["id"]), name) != name:
            raise ValueError("an earlier category has the same id")

    def _add_object(self, record: Mapping[str, Any]) -> None:
        key, category = str(record["image_id"]), int(record["category_id"])
        segmentation, is_crowd = record.get("segmentation"), bool(int(record.get("iscrowd") or 0))
        if not segmentation or (isinstance(segmentation, list) and _is_blank(segmentation)):
            segmentation = [_box_outline(record)]
            self.coco.boxes += 1
        else:
            self.coco.has_segmentations = True
            if _is_list_of_points(segmentation):
                segmentation = [[number for point in segmentation for number in point]]
        image = self._images[key]
        coco_masks.pack(image.packed, segmentation, category, is_crowd)
        if cause := _why_hollow(segmentation, record.get("bbox")):
            problem = f"the segmentation of the object {quoted(str(record.get('id')))} {cause}"
            remedy = "Give its outline in pixels, or an empty list to have its box drawn."
            image.hollow.append(Fault(self.coco.file, problem, remedy))
        image.box_values.extend(_box(record, category, self.counts["annotations"], is_crowd))
        image.count += 1
        image.categories.add(category)
        self.coco.objects += 1
        if is_crowd:
            self.coco.crowds += 1
            if "attributes" in record:
                self.coco.brushed += 1

    def finish(self) -> CocoFile:
        coco = self.coco
        for key, image in self._images.items():
            for category in sorted(image.categories - coco.categories.keys()):
                problem = (
                    f"an object has the category_id {category}, which 'categories' does not list"
                )
                image.faults.append(Fault(coco.file, problem, _REMEDY))
            if image.file_name:
                coco.images.append(image)
            elif image.count or image.faults:
                problem = f"an object has the image_id {quoted(key)}, which 'images' does not list"
                coco.faults.append(Fault(coco.file, problem, _REMEDY))
        return coco


def _box(record: Mapping[str, Any], category: int, place: int, is_crowd: bool) -> CocoBox:
    """Never raises, since an object with a segmentation does without all this."""
    box = record.get("bbox")
    x, y, width, height = map(
        _number, box if isinstance(box, list) and len(box) == 4 else [None] * 4
    )
    attributes = record.get("attributes")
    angle = _number(attributes.get("rotation")) if isinstance(attributes, dict) else 0
    state = CROWD if is_crowd else 0
    # COCO's scorer passes over crowds alone, so our exports mark a difficult object as both.
    if is_crowd and (record.get("difficult") or record.get("is_difficult")):
        state = DIFFICULT
    if abs(angle) > 0:
        state += ROTATED
    return CocoBox(x, y, width, height, _number(record.get("area")), category, place, state)


def _number(value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def _is_blank(segmentation: list[object]) -> bool:
    return all(polygon == [] for polygon in segmentation)


def _is_list_of_points(segmentation: object) -> bool:
    if not isinstance(segmentation, list) or len(segmentation) < 3:
        return False
    return all(isinstance(point, list) and len(point) == 2 for point in segmentation)


def _box_outline(record: Mapping[str, Any]) -> list[float]:
    """An object's box as a polygon.

    CVAT's `rotation` turns the box clockwise about its centre, in degrees.
    """
    if len(record["bbox"]) == 5:
        raise ValueError("its bbox has five numbers, as a rotated box has, and those are not read")
    left, top, width, height = map(float, record["bbox"])
    right, bottom = left + width, top + height
    corners = np.array([[left, top], [left, bottom], [right, bottom], [right, top]])
    attributes = record.get("attributes")
    degrees = attributes.get("rotation") if isinstance(attributes, Mapping) else None
    if angle := math.radians(float(degrees or 0)):
        centre, cos, sin = corners.mean(axis=0), math.cos(angle), math.sin(angle)
        corners = centre + (corners - centre) @ np.array([[cos, sin], [-sin, cos]])
    return corners.ravel().tolist()


def _why_hollow(segmentation: coco_masks.Segmentation, box: object) -> str | None:
    """Why a segmentation would draw nothing, as a clause; None if it is sound.

    A sliver whose box is a sliver too draws nothing in pycocotools either, and may stay.
    """
    if isinstance(segmentation, Mapping):
        return None
    polygons = coco_masks.polygons_of(segmentation)
    if all(float(number) <= 1 for polygon in polygons for number in polygon):
        has_fractions = any(float(number) % 1 for polygon in polygons for number in polygon)
        if has_fractions or _is_proper_box(box):
            return "lies within one pixel, as a polygon in fractions of the image would"
    if max(map(len, polygons)) < 6 and (not box or _is_proper_box(box)):
        return "has no polygon of three points or more"
    return None


def _is_proper_box(box: object) -> bool:
    return isinstance(box, list) and len(box) == 4 and min(map(float, box[2:])) >= 2
