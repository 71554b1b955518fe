"""COCO's layout, for Detectron2 and MMDetection. Its run-length masks hold any object exactly."""

from __future__ import annotations

import itertools
import json
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from sartorius_cassava_datasets.exports.exported_images import (
    BOX_DIGITS,
    Counts,
    FileLayout,
    Files,
    Item,
    object_classes,
    object_tasks,
)
from sartorius_cassava_datasets.geometry.placement import Size
from sartorius_cassava_datasets.io import rle
from sartorius_cassava_datasets.tasks.protocols.exporting import ExportedBox, ExportedObject
from sartorius_cassava_datasets.tasks.schema import Schema

_Json = dict[str, object]


class _CocoImage(NamedTuple):
    """An image's records, but for their ids."""

    number: int
    coco_id: int
    image: _Json
    annotations: list[_Json]


class CocoLayout(FileLayout[_CocoImage]):
    """A folder of images and a JSON file of annotations for each split."""

    def __init__(self, schema: Schema, source: str) -> None:
        self.task, self.box_task = object_tasks(schema)
        self.classes = dict(enumerate(object_classes(schema), 1))
        if self.box_task:
            self.classes = dict(self.box_task.box_classes)
        self._header = {
            "info": {"description": source},
            "licenses": [{"id": 1, "name": schema.traits.terms}] if schema.traits.terms else [],
            "categories": [{"id": number, "name": name} for number, name in self.classes.items()],
        }

    def folders(self, splits: Sequence[str]) -> Sequence[str]:
        return "images", "annotations"

    def image_path(self, item: Item) -> str:
        return f"images/{item.split}/{item.file_name}"

    def add(self, item: Item, counts: Counts) -> tuple[Files, _CocoImage]:
        height, width = item.size
        image: _Json = {"file_name": item.file_name, "height": height, "width": width}
        category_ids = list(self.classes)
        annotations = [_box_annotation(box, category_ids) for box in item.boxes]
        objects = [*item.objects, item.void] if item.void else item.objects
        for instance in objects:
            # A crowd excuses predictions of its own category only, so void is one of each.
            categories = [instance.label + 1] if instance.label >= 0 else category_ids
            annotation = _annotation(instance, item)
            annotations += [annotation | {"category_id": number} for number in categories]
        if item.void:
            counts["void_as_crowds"] += item.void.area
        return {}, _CocoImage(item.number, item.coco_id, image, annotations)

    def finish(self, parts: Mapping[str, Sequence[_CocoImage]]) -> Files:
        files, ids = {}, itertools.count(1)  # COCOeval takes an id of 0 for "no match".
        for split, entries in parts.items():
            # The source's ids where they tell the images apart, as `score` reads results by them.
            numbers = [entry.coco_id for entry in entries]
            if min(numbers) < 0 or len(set(numbers)) < len(numbers):
                numbers = [entry.number for entry in entries]
            pairs = list(zip(numbers, entries, strict=True))
            content = self._header | {
                "images": [{"id": number, **entry.image} for number, entry in pairs],
                "annotations": [
                    {"id": next(ids), "image_id": number, **annotation}
                    for number, entry in pairs
                    for annotation in entry.annotations
                ],
            }
            files[f"annotations/{split}.json"] = json.dumps(content, separators=(",", ":")).encode()
        return files


def _annotation(instance: ExportedObject, item: Item) -> _Json:
    top, left, bottom, right = instance.box
    return {
        "bbox": [left, top, right - left, bottom - top],
        "area": instance.area,
        "iscrowd": int(instance.is_crowd),
        "segmentation": {"size": list(item.size), "counts": _compressed(instance.runs, item.size)},
    }


def _box_annotation(box: ExportedBox, category_ids: Sequence[int]) -> _Json:
    left, top, right, bottom = box.corners
    annotation: _Json = {
        "category_id": category_ids[box.label],
        "bbox": [round(value, BOX_DIGITS) for value in (left, top, right - left, bottom - top)],
        "area": round(box.area, BOX_DIGITS),
        # COCO's evaluation passes over crowds alone, so a difficult object is one too.
        "iscrowd": int(box.is_crowd or box.is_difficult),
    }
    if box.is_difficult:
        annotation["is_difficult"] = True
    return annotation


def _compressed(runs: np.ndarray, size: Size) -> str:
    """The lengths of background and object in turn, down the columns, in signed 5-bit digits.

    From the fourth on, each is given as its difference from the last but one.
    """
    edges = (rle.reorder(runs, size, "C", "F").cumsum(axis=1) - 1).ravel()
    lengths = np.trim_zeros(np.diff(edges, prepend=0, append=size[0] * size[1]), "b")
    lengths[3:] -= lengths[1:-2].copy()
    digits = bytearray()
    for number in lengths.tolist():
        while not -16 <= number < 16:
            digits.append(48 + 32 + number % 32)
            number //= 32
        digits.append(48 + number % 32)
    return digits.decode()
