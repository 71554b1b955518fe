"""A record's boxes as the graph's padded rows. `box_batches.py` does the same for the loader."""

from __future__ import annotations

import tensorflow as tf

from sartorius_cassava_datasets.tasks.boxes.box_storing import OBJECTS
from sartorius_cassava_datasets.tasks.instances.boxes import largest, padded_rows
from sartorius_cassava_datasets.tasks.protocols.batching import RecordView
from sartorius_cassava_datasets.tasks.protocols.storing import Batch
from sartorius_cassava_datasets.tasks.task import Size


def box_targets(view: RecordView, limit: int, has_void: bool) -> Batch:
    """Takes the boxes through the image's geometry, and leaves out slivers and ignored ones."""
    objects, (height, width) = view.record[OBJECTS], view.size
    # In float64, as the loader's, so that both feeds judge a box on the limit alike.
    fractions = tf.cast(tf.reshape(objects["bbox"], [-1, 2]), tf.float64)
    corners = tf.reshape(view.points(fractions), [-1, 2, 2])
    whole = tf.concat([tf.reduce_min(corners, 1), tf.reduce_max(corners, 1)], 1)
    boxes = tf.clip_by_value(whole, 0, [height, width, height, width])
    areas, least = _areas(boxes), view.options.min_box_visibility
    shares = tf.cast(objects["visible"], tf.float64) * tf.math.divide_no_nan(areas, _areas(whole))
    is_shown = (areas > 0) & ((shares >= least) | (areas >= least * height * width))
    is_ignored = objects["is_crowd"] | objects["is_difficult"]
    is_true = is_shown & ~is_ignored

    kept, in_view = largest(tf.where(is_true, areas, 0), limit)
    boxes_kept, labels = tf.gather(boxes, kept), tf.gather(objects["label"], kept)
    targets = padded_rows(boxes_kept, labels, in_view, limit, view.options.box_format)
    if has_void:
        valid, ignored = view.valid_pixels(), boxes[is_shown & is_ignored]

        def without_ignored() -> tf.Tensor:
            is_valid = _covered(boxes[is_true], view.size) | ~_covered(ignored, view.size)
            return valid * tf.cast(is_valid, tf.uint8)[..., None]

        targets["valid_pixels"] = tf.cond(tf.size(ignored) > 0, without_ignored, lambda: valid)
    return targets


def _areas(boxes: tf.Tensor) -> tf.Tensor:
    return tf.reduce_prod(boxes[:, 2:] - boxes[:, :2], 1)


def _covered(boxes: tf.Tensor, size: Size) -> tf.Tensor:
    """Whether each pixel's centre lies in any of the boxes."""

    def along(axis: int) -> tf.Tensor:
        centres = tf.range(size[axis], dtype=boxes.dtype) + 0.5
        is_inside = (boxes[:, axis, None] <= centres) & (centres < boxes[:, axis + 2, None])
        return tf.cast(is_inside, tf.float32)

    return tf.matmul(along(0), along(1), transpose_a=True) > 0
