"""Padded rows of boxes, and the box-cropped masks of `boxes.py`, in NumPy, for the loader."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.tasks.boxes.image_boxes import convert_boxes
from sartorius_cassava_datasets.tasks.protocols.batching import Arrays, ArrayView, BatchOptions


class VisibleObjects(NamedTuple):
    """The objects of which a crop shows something."""

    numbers: np.ndarray
    """Their places among all objects of the record."""
    boxes: np.ndarray
    """Tight around what shows, in the pixels that the runs count."""
    areas: np.ndarray


def instance_limit(options: BatchOptions, most: int) -> int:
    """The rows of the target, where one image has up to `most` objects. A mosaic has four."""
    holder = "a mosaic may have" if options.mosaic else "an image of the dataset has"
    most *= 4 if options.mosaic else 1
    limit = int(options.max_instances or max(most, 1))
    if limit < most and not options.drop_extra_instances:
        raise UsageError(
            f"max_instances is {limit}, but {holder} {most}. Raise it, "
            "leave it out, or set drop_extra_instances=True to keep the largest and have the rest "
            "counted in `num_dropped`."
        )
    return limit


def largest(areas: np.ndarray, limit: int) -> np.ndarray:
    """The places of the objects that get a row, in their stored order."""
    return np.sort(np.argsort(-areas, kind="stable")[:limit])


def padded_rows(
    boxes: np.ndarray, labels: np.ndarray, in_view: int, limit: int, box_format: str
) -> Arrays:
    """The keys of every target with boxes. `boxes` are yxyx, of `in_view` objects or fewer."""
    return {
        "boxes": _pad(convert_boxes(boxes, "yxyx", box_format).astype(np.float32), limit, -1),
        "box_labels": _pad(labels.astype(np.int32), limit, -1),
        "num_instances": np.int32(len(boxes)),
        "num_dropped": np.int32(in_view - len(boxes)),
    }


def _pad(rows: np.ndarray, limit: int, fill: int) -> np.ndarray:
    padded = np.full((limit, *rows.shape[1:]), fill, rows.dtype)
    padded[: len(rows)] = rows
    return padded


def visible_objects(view: ArrayView, has_crowds: bool) -> VisibleObjects:
    instances, width = view.record["instances"], view.frame[1]
    starts, stops, owners = _spans(instances)
    top, left, height, across = view.shown
    # A run may pass the end of a row, so it is cut into one piece for each row in the window.
    first_rows = np.maximum(starts // width, top)
    counts = np.maximum(np.minimum((stops - 1) // width + 1, top + height) - first_rows, 0)
    run = np.repeat(np.arange(len(starts)), counts)
    rows = np.arange(len(run)) + (first_rows - np.cumsum(counts) + counts)[run]
    lefts = np.maximum(starts[run] - rows * width, left)
    rights = np.minimum(stops[run] - rows * width, left + across)
    shows = lefts < rights
    if has_crowds:
        shows &= ~instances["is_crowd"].astype(bool)[owners[run]]
    rows, lefts, rights = rows[shows], lefts[shows], rights[shows]

    numbers, firsts = np.unique(owners[run][shows], return_index=True)
    least = np.minimum.reduceat(np.stack([rows, lefts], 1), firsts)
    most = np.maximum.reduceat(np.stack([rows + 1, rights], 1), firsts)
    return VisibleObjects(
        numbers, np.hstack([least, most]), np.add.reduceat(rights - lefts, firsts)
    )


def instance_arrays(
    view: ArrayView, labels: np.ndarray, limit: int, padding: Mapping[str, int], has_crowds: bool
) -> Arrays:
    """Takes the instances, whose classes are `labels`, through the image's geometry."""
    objects, moved = visible_objects(view, has_crowds), view.transformed_boxes
    if moved is not None:
        objects = VisibleObjects(*(values[moved.rows] for values in objects))
    kept = largest(objects.areas, limit)
    numbers, side = objects.numbers[kept], int(view.options.box_mask_size)
    if moved is None:
        boxes = view.boxes(objects.boxes[kept])
        masks = view.orient(_covers(view, numbers, *_grid(objects.boxes[kept], side)))
    else:
        boxes = moved.boxes[kept]
        y, x = view.origins(*_grid(boxes, side))
        masks = _covers(view, numbers, y, x) & (y >= 0)
    in_view, box_format = len(objects.numbers), view.options.box_format
    return padded_rows(boxes, labels[numbers], in_view, limit, box_format) | {
        "box_masks": _pad(masks.astype(np.uint8), limit, 0),
        "box_ids": _pad((numbers + 1).astype(np.int32), limit, padding["box_ids"]),
    }


def _spans(instances: Mapping[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each run's first pixel, the pixel after its last, and its object."""
    runs, run_count = instances["runs"].astype(np.int64), instances["run_count"]
    starts = runs[:, 0] - 1
    return starts, starts + runs[:, 1], np.repeat(np.arange(len(run_count)), run_count)


def _grid(boxes: np.ndarray, side: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows (n, side, 1) and columns (n, 1, side) under the centres of each box's cells."""
    top, left, bottom, right = np.split(boxes, 4, axis=1)
    odd = 2 * np.arange(side) + 1
    rows = (2 * side * top + odd * (bottom - top)) // (2 * side)
    columns = (2 * side * left + odd * (right - left)) // (2 * side)
    return rows.astype(np.int64)[:, :, None], columns.astype(np.int64)[:, None, :]


def _covers(view: ArrayView, numbers: np.ndarray, y: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Whether each of these objects holds its own pixels (y, x)."""
    (height, width), (starts, stops, owners) = view.frame, _spans(view.record["instances"])
    # With the objects' images laid end to end, all runs form one sorted list of edges.
    # A pixel is inside a run if an odd number of edges lie at or before it.
    edges = np.stack([starts, stops], 1) + owners[:, None] * (height * width)
    pixels = y * width + x + numbers[:, None, None] * (height * width)
    return np.searchsorted(edges.ravel(), pixels, side="right") % 2 == 1
