"""Padded boxes and box-cropped masks, as Mask R-CNN takes them.

They are made from each instance's row-major runs at the original size. So instances that overlap
stay whole, a small one survives any resize, and no full-size mask is ever drawn.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from sartorius_cassava_datasets.geometry.tensors import Orientation, centres, when
from sartorius_cassava_datasets.tasks.boxes.image_boxes import convert_boxes
from sartorius_cassava_datasets.tasks.protocols.batching import RecordView
from sartorius_cassava_datasets.tasks.protocols.storing import Batch
from sartorius_cassava_datasets.tasks.task import Size


def instance_targets(
    view: RecordView, labels: tf.Tensor, limit: int, padding: Mapping[str, int], has_crowds: bool
) -> Batch:
    """Takes the instances, whose classes are `labels`, through the image's geometry."""
    record, resized, corner = view.record, view.resized, view.corner
    original = view.frame
    runs, run_count = record["instances"]["runs"], record["instances"]["run_count"]
    owners = tf.repeat(tf.range(tf.size(run_count)), run_count)
    starts = runs[:, 0] - 1
    stops = starts + runs[:, 1]

    # The original pixels that the crop touches.
    end = tf.minimum(corner + view.size, resized)
    low, high = corner * original // resized, -(-end * original // resized)
    boxes, areas = _visible(starts, stops, owners, tf.size(run_count), original[1], low, high)
    if has_crowds:  # What has no area in view gets no row.
        areas = tf.where(tf.cast(record["instances"]["is_crowd"], tf.bool), 0, areas)

    kept, in_view = largest(areas, limit)
    boxes = tf.gather(boxes, kept)
    side = int(view.options.box_mask_size)
    masks = _box_masks(starts, stops, owners, kept, boxes, original, side)

    boxes = tf.cast(boxes * _twice(resized) / _twice(original), tf.float32)
    boxes = tf.clip_by_value(
        boxes - tf.cast(_twice(corner), tf.float32), 0, tf.cast(_twice(end - corner), tf.float32)
    )
    boxes, masks = _orient(boxes, masks, view.orientation, view.size)
    labels, box_format = tf.gather(labels, kept), view.options.box_format
    return padded_rows(boxes, labels, in_view, limit, box_format) | {
        "box_masks": _pad(masks, limit, 0),
        "box_ids": _pad(kept + 1, limit, padding["box_ids"]),
    }


def largest(areas: tf.Tensor, limit: int) -> tuple[tf.Tensor, tf.Tensor]:
    """The places of the objects that get a row, in their stored order, and how many are in view."""
    in_view = tf.reduce_sum(tf.cast(areas > 0, tf.int32))
    return tf.sort(tf.math.top_k(areas, tf.minimum(in_view, limit)).indices), in_view


def padded_rows(
    boxes: tf.Tensor, labels: tf.Tensor, in_view: tf.Tensor, limit: int, box_format: str
) -> Batch:
    """The keys of every target with boxes. `boxes` are yxyx, of `in_view` objects or fewer."""
    # Each format is a linear function of any other.
    matrix = tf.constant(convert_boxes(np.eye(4), "yxyx", box_format), boxes.dtype)
    converted = boxes if box_format == "yxyx" else tf.matmul(boxes, matrix)
    count = tf.shape(boxes)[0]
    return {
        "boxes": _pad(tf.cast(converted, tf.float32), limit, -1),
        "box_labels": _pad(tf.cast(labels, tf.int32), limit, -1),
        "num_instances": count,
        "num_dropped": in_view - count,
    }


def _twice(pair: tf.Tensor) -> tf.Tensor:
    return tf.concat([pair, pair], 0)


def _visible(
    starts: tf.Tensor,
    stops: tf.Tensor,
    owners: tf.Tensor,
    count: tf.Tensor,
    width: tf.Tensor,
    low: tf.Tensor,
    high: tf.Tensor,
) -> tuple[tf.Tensor, tf.Tensor]:
    """The tight box and the area of what each instance has between (y, x) `low` and `high`."""
    # A run may pass the end of a row, so it is cut into one piece for each row in the window.
    first_rows = tf.maximum(starts // width, low[0])
    spanned = tf.ragged.range(first_rows, tf.minimum((stops - 1) // width + 1, high[0]))
    rows, run = spanned.values, spanned.value_rowids()
    left = tf.maximum(tf.gather(starts, run) - rows * width, low[1])
    right = tf.minimum(tf.gather(stops, run) - rows * width, high[1])
    # Segment operations ignore a negative id.
    owner = tf.where(left < right, tf.gather(owners, run), -1)
    least = tf.math.unsorted_segment_min(tf.stack([rows, left], 1), owner, count)
    most = tf.math.unsorted_segment_max(tf.stack([rows + 1, right], 1), owner, count)
    return tf.concat([least, most], 1), tf.math.unsorted_segment_sum(right - left, owner, count)


def _box_masks(
    starts: tf.Tensor,
    stops: tf.Tensor,
    owners: tf.Tensor,
    kept: tf.Tensor,
    boxes: tf.Tensor,
    original: tf.Tensor,
    side: int,
) -> tf.Tensor:
    """Samples each box at `side` x `side` pixel centres, and looks each up in the runs."""
    top, left, bottom, right = tf.split(boxes, 4, axis=1)
    rows, columns = top + centres(side, bottom - top), left + centres(side, right - left)
    pixels = tf.cast(rows[:, :, None] * original[1] + columns[:, None, :], tf.int64)
    # With the instances' images laid end to end, all runs form one sorted list of edges.
    # A pixel is inside a run if an odd number of edges lie at or before it.
    pixel_count = tf.cast(tf.reduce_prod(original), tf.int64)
    edges = tf.cast(tf.stack([starts, stops], 1), tf.int64)
    edges += tf.cast(owners, tf.int64)[:, None] * pixel_count
    pixels += tf.cast(kept, tf.int64)[:, None, None] * pixel_count
    passed = tf.searchsorted(tf.reshape(edges, [-1]), tf.reshape(pixels, [-1]), side="right")
    return tf.reshape(tf.cast(tf.bitwise.bitwise_and(passed, 1), tf.uint8), [-1, side, side])


def _orient(
    boxes: tf.Tensor, masks: tf.Tensor, orientation: Orientation, size: Size
) -> tuple[tf.Tensor, tf.Tensor]:
    Pair = tuple[tf.Tensor, tf.Tensor]

    def mirror_x(pair: Pair) -> Pair:
        top, left, bottom, right = tf.unstack(pair[0], 4, axis=1)
        return tf.stack([top, size[1] - right, bottom, size[1] - left], 1), pair[1][:, :, ::-1]

    def mirror_y(pair: Pair) -> Pair:
        top, left, bottom, right = tf.unstack(pair[0], 4, axis=1)
        return tf.stack([size[0] - bottom, left, size[0] - top, right], 1), pair[1][:, ::-1]

    def swap(pair: Pair) -> Pair:
        return tf.gather(pair[0], [1, 0, 3, 2], axis=1), tf.transpose(pair[1], [0, 2, 1])

    pair = when(orientation.mirror_x, mirror_x, (boxes, masks))
    pair = when(orientation.mirror_y, mirror_y, pair)
    return when(orientation.swap, swap, pair)


def _pad(rows: tf.Tensor, limit: int, fill: int) -> tf.Tensor:
    widths = [[0, limit - tf.shape(rows)[0]]] + [[0, 0]] * (rows.shape.rank - 1)
    return tf.ensure_shape(tf.pad(rows, widths, constant_values=fill), [limit, *rows.shape[1:]])
