"""Reads a COCO file's images, categories and objects, in little memory."""

from __future__ import annotations

import array
import collections
import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from sartorius_cassava_datasets.errors import DataError, Fault
from sartorius_cassava_datasets.formats import coco_masks, json_stream
from sartorius_cassava_datasets.formats.table_values import quoted

_REMEDY = "Correct or delete it."


@dataclasses.dataclass(slots=True)
class CocoImage:
    file: str
    """The COCO file that lists it."""
    file_name: str = ""
    size: tuple[int, int] | None = None
    count: int = 0
    packed: array.array[int] = dataclasses.field(default_factory=lambda: array.array("i"))
    faults: list[Fault] = dataclasses.field(default_factory=list)

    @property
    def objects(self) -> np.ndarray:
        """For `coco_masks.unpack`, whose labels are then the categories' ids."""
        return np.frombuffer(self.packed, np.int32)


@dataclasses.dataclass
class CocoFile:
    file: str
    images: list[CocoImage] = dataclasses.field(default_factory=list)
    categories: dict[int, str] = dataclasses.field(default_factory=dict)
    faults: list[Fault] = dataclasses.field(default_factory=list)
    """Those that belong to no image."""
    boxes: int = 0
    """How many objects have only a box, which then stands for their mask."""


def read_coco(pieces: Iterable[bytes], file: str) -> CocoFile:
    """The sections may come in any order, each as a list or as a dict of its records."""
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
    def __init__(self, file: str) -> None:
        self.coco = CocoFile(file)
        self.sections = {
            "images": self._add_image,
            "annotations": self._add_object,
            "categories": self._add_category,
        }
        self.counts: collections.Counter[str] = collections.Counter()
        self._images: dict[str, CocoImage] = collections.defaultdict(lambda: CocoImage(file))
        self._users: dict[int, set[str]] = collections.defaultdict(set)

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

    def _add_category(self, record: Mapping[str, Any]) -> None:
        name = " ".join(str(record["name"]).split())
        if self.coco.categories.setdefault(int(record["id"]), name) != name:
            raise ValueError("an earlier category has the same id")

    def _add_object(self, record: Mapping[str, Any]) -> None:
        key, category = str(record["image_id"]), int(record["category_id"])
        if (segmentation := record.get("segmentation")) in (None, [], [[]], {}):
            left, top, width, height = map(float, record["bbox"])
            right, bottom = left + width, top + height
            segmentation = [[left, top, left, bottom, right, bottom, right, top]]
            self.coco.boxes += 1
        image = self._images[key]
        coco_masks.pack(image.packed, segmentation, category, bool(int(record.get("iscrowd") or 0)))
        image.count += 1
        self._users[category].add(key)

    def finish(self) -> CocoFile:
        coco = self.coco
        for category in sorted(self._users.keys() - coco.categories.keys()):
            problem = f"an object has the category_id {category}, which 'categories' does not list"
            for key in self._users[category]:
                self._images[key].faults.append(Fault(coco.file, problem, _REMEDY))
        for key, image in self._images.items():
            if image.file_name:
                coco.images.append(image)
            elif image.count or image.faults:
                problem = f"an object has the image_id {quoted(key)}, which 'images' does not list"
                coco.faults.append(Fault(coco.file, problem, _REMEDY))
        return coco
