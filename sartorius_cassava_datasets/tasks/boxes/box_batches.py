"""How boxes go into batches: the rule for slivers, and the loader's arrays."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.geometry.placement import Size
from sartorius_cassava_datasets.tasks.boxes.box_storing import EXACT, OBJECTS, StoredBoxes
from sartorius_cassava_datasets.tasks.instances import box_arrays
from sartorius_cassava_datasets.tasks.protocols.batching import (
    Arrays,
    ArrayView,
    Detected,
    MosaicPiece,
    RecordView,
)
from sartorius_cassava_datasets.tasks.protocols.storing import Batch
from sartorius_cassava_datasets.tasks.task import Example

_KEYS = ("boxes", "box_labels", "num_instances", "num_dropped")


class _Shown(NamedTuple):
    """Some of a record's boxes, cut to what an image shows of them."""

    rows: np.ndarray
    """Their places in the record."""
    boxes: np.ndarray
    """Top, left, bottom and right, in the image's pixels."""
    shares: np.ndarray
    """Of each whole box's area, the part that shows."""

    def cut(self, size: Size) -> _Shown:
        """Clips them to an image of this size, and leaves out those that lie outside."""
        boxes = np.clip(self.boxes, 0, np.tile(size, 2))
        areas = _areas(boxes)
        shows = areas > 0
        shares = self.shares[shows] * (areas[shows] / _areas(self.boxes[shows]))
        return _Shown(self.rows[shows], boxes[shows], shares)

    def without_slivers(self, size: Size, least: float) -> _Shown:
        """A crop within a huge box shows little of it, and yet is full of it."""
        is_kept = (self.shares >= least) | (_areas(self.boxes) >= least * size[0] * size[1])
        return _Shown(*(values[is_kept] for values in self))


class BatchedBoxes(StoredBoxes, Detected):
    """Crowds and difficult objects get no row. They are 0 in `valid_pixels`."""

    PADDING = dict.fromkeys(("boxes", "box_labels"), -1)
    OBJECT_TARGET = "boxes"

    @property
    def targets(self) -> tuple[str, ...]:
        return ("boxes",)

    @property
    def most_objects(self) -> int:
        return self.most_boxes

    @property
    def has_void(self) -> bool:
        return bool(self.summary.get("crowd_boxes") or self.summary.get("difficult_boxes"))

    def count(self, example: Example) -> int:
        return int(np.count_nonzero(~_is_ignored(example)))

    def with_classes(self, example: Example, numbers: np.ndarray) -> Example:
        """The boxes of a class whose number is -1 are left out."""
        objects = example[OBJECTS] | {"label": numbers[example[OBJECTS]["label"]].astype(np.int64)}
        is_kept = objects["label"] >= 0
        kept = {name: values[is_kept] for name, values in objects.items()}
        return {OBJECTS: kept, EXACT: example[EXACT][is_kept]}

    def batch(self, view: RecordView, targets: Collection[str]) -> Batch:
        from sartorius_cassava_datasets.tasks.boxes import box_tensors

        limit = box_arrays.instance_limit(view.options, self.most_objects)
        return box_tensors.box_targets(view, limit, self.has_void)

    def boxes_to_transform(self, view: ArrayView, targets: Collection[str]) -> np.ndarray:
        return _placed(view).without_slivers(view.size, view.options.min_box_visibility).boxes

    def load(self, view: ArrayView, targets: Collection[str]) -> Arrays:
        options, least = view.options, view.options.min_box_visibility
        shown = _placed(view).without_slivers(view.size, least)
        if (moved := view.transformed_boxes) is not None:
            shown = _Shown(shown.rows[moved.rows], moved.boxes, shown.shares[moved.rows])
            shown = shown.cut(moved.size).without_slivers(moved.size, least)
        is_ignored = _is_ignored(view.record)[shown.rows]
        boxes, rows = shown.boxes[~is_ignored], shown.rows[~is_ignored]
        limit = box_arrays.instance_limit(options, self.most_objects)
        if len(boxes) > limit and not options.drop_extra_instances:
            raise UsageError(
                f"transform has made {len(boxes)} boxes, and a batch has {limit} rows for them. "
                "Raise Preprocess(max_instances=), or set drop_extra_instances=True."
            )
        kept = box_arrays.largest(_areas(boxes), limit)
        labels = view.record[OBJECTS]["label"][rows[kept]]
        arrays = box_arrays.padded_rows(boxes[kept], labels, len(boxes), limit, options.box_format)
        if self.has_void:
            valid = view.valid_pixels()
            arrays["valid_pixels"] = valid * ~_void(valid.shape, shown.boxes[is_ignored], boxes)
        return arrays

    def join(self, pieces: Sequence[MosaicPiece], size: Size) -> Example:
        parts = []
        for view, window, corner in pieces:
            placed = _placed(view)
            shown = placed._replace(boxes=placed.boxes - np.tile(window[:2], 2)).cut(window[2:])
            own = {name: values[shown.rows] for name, values in view.record[OBJECTS].items()}
            fractions = (shown.boxes + np.tile(corner, 2)) / np.tile(size, 2)
            parts.append(own | {"bbox": fractions, "visible": shown.shares})
        return {OBJECTS: {name: np.concatenate([part[name] for part in parts]) for name in own}}

    def supervised(self, batch: Batch, target: str) -> Batch:
        return {key: batch[key] for key in _KEYS}


def _placed(view: ArrayView) -> _Shown:
    """The record's boxes after the image's resizing, crop, flips and turn."""
    objects = view.record[OBJECTS]
    corners = view.points(objects["bbox"].reshape(-1, 2).astype(np.float64))
    boxes = np.sort(corners.reshape(-1, 2, 2), axis=1).reshape(-1, 4)
    return _Shown(np.arange(len(boxes)), boxes, objects["visible"]).cut(view.size)


def _is_ignored(record: Example) -> np.ndarray:
    return np.logical_or(record[OBJECTS]["is_crowd"], record[OBJECTS]["is_difficult"])


def _areas(boxes: np.ndarray) -> np.ndarray:
    return np.maximum(boxes[:, 2:] - boxes[:, :2], 0).prod(axis=1)


def _void(shape: tuple[int, ...], ignored: np.ndarray, true: np.ndarray) -> np.ndarray:
    """Whether each pixel's centre lies in an ignored box, and in no true one."""
    void = np.zeros(shape, bool)
    if len(ignored):
        for boxes, value in ((ignored, True), (true, False)):
            for top, left, bottom, right in np.ceil(boxes - 0.5).astype(int).tolist():
                void[top:bottom, left:right] = value
    return void
