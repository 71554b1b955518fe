"""Stored values: missing ones, a tile's padding, an image's own range, and windows.

Until an image is in place, NaN stands for a missing value.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from sartorius_cassava_datasets.io.no_data import as_stored
from sartorius_cassava_datasets.pipeline.feed import Feed
from sartorius_cassava_datasets.pipeline.levels import IMAGE_RANGE, NOT_FINITE, Levels
from sartorius_cassava_datasets.pipeline.preprocess import Example
from sartorius_cassava_datasets.pipeline.windows import ramps_of

Step = Callable[[tf.Tensor], tf.Tensor]


def before_geometry(image: tf.Tensor, record: Example, feed: Feed) -> tf.Tensor:
    """The decoded image, with NaN for what is missing, and as 0 to 255 if its range decides."""
    levels = feed.levels
    if feed.tile and not levels.is_plain:
        image = _extend_edges(image, record["window"][2:])
    if levels.may_lack:
        image = _with_nan(image, levels.no_data)
    if levels.rule == "range":
        return _to_byte_scale(image, record.get(IMAGE_RANGE), levels.may_lack)
    return image if levels.rule == "bytes" else tf.cast(image, tf.float32)


def _extend_edges(tile: tf.Tensor, shown: tf.Tensor) -> tf.Tensor:
    """Repeats the last row and column over the padding, which a resize would otherwise mix in."""
    size = tf.shape(tile)[:2]

    def extended() -> tf.Tensor:
        rows, columns = (tf.minimum(tf.range(size[axis]), shown[axis] - 1) for axis in (0, 1))
        return tf.gather(tf.gather(tile, rows), columns, axis=1)

    return tf.ensure_shape(tf.cond(tf.reduce_any(shown < size), extended, lambda: tile), tile.shape)


def _with_nan(image: tf.Tensor, no_data: float | None) -> tf.Tensor:
    values = tf.cast(image, tf.float32)
    is_known = tf.math.is_finite(values)
    if (marker := as_stored(no_data, image.dtype.as_numpy_dtype)) is not None:
        is_known &= tf.not_equal(values, np.float32(marker))
    return tf.where(is_known, values, np.nan)


def _to_byte_scale(image: tf.Tensor, ends: tf.Tensor | None, may_lack: bool) -> tf.Tensor:
    """As `pixels.to_byte_scale`."""
    values = tf.cast(image, tf.float32)
    if image.dtype.is_floating and not may_lack:
        check = tf.raw_ops.Assert(
            condition=tf.reduce_all(tf.math.is_finite(values)), data=[NOT_FINITE]
        )
        with tf.control_dependencies([check]):
            values = tf.identity(values)
    if image.dtype.is_unsigned:
        highest = tf.reduce_max(values) if ends is None else ends[1]
        return tf.math.divide_no_nan(values, highest) * 255
    if ends is None:
        is_missing = tf.math.is_nan(values)
        low = tf.minimum(tf.reduce_min(tf.where(is_missing, 0.0, values)), 0)
        high = tf.reduce_max(tf.where(is_missing, low, values))
    else:
        low, high = ends[0], ends[1]
    span = high / 2 - low / 2
    return (values / 2 - low / 2) / tf.where(span > 0, span, 1.0) * 255


def resize_around_gaps(image: tf.Tensor, resize: Step, resize_mask: Step) -> tf.Tensor:
    """As `pixels.resize_around_gaps`. Neither step may be the first use of a part of a view."""
    is_missing = tf.math.is_nan(image)

    def with_gaps() -> tf.Tensor:
        sums, weights = resize(tf.where(is_missing, 0.0, image)), tf.cast(~is_missing, tf.float32)
        means = tf.math.divide_no_nan(sums, resize(weights))
        gaps = resize_mask(tf.cast(is_missing, tf.uint8)) > 0
        return tf.ensure_shape(tf.where(gaps, np.nan, means), sums.shape)

    return tf.cond(tf.reduce_any(is_missing), with_gaps, lambda: resize(image))


def apply_windows(image: tf.Tensor, record: Example, levels: Levels) -> tf.Tensor:
    """As `windows.apply_ramps`, from 0 to 255, for a float32 image of a static shape."""
    origins, gains, _ = np.array(ramps_of(levels.windows, None), np.float32).T
    count, (height, width, channels) = len(origins), image.shape
    if count > 1:
        # A product repeats each value far sooner than `tf.repeat`, above all of several at once.
        run = math.gcd(width * channels, 8)
        repeat = np.eye(run, dtype=np.float32).repeat(count, axis=1)
        image = tf.matmul(tf.reshape(image, [-1, run]), repeat)
    # Broadcasting along whole rows is several times quicker than along a few channels.
    rows = tf.reshape(image, [height, -1])
    origins, gains = np.tile(origins, width * channels), np.tile(255 * gains, width * channels)
    if levels.features:
        is_inverted = record["inverted"]
        origins = tf.where(is_inverted, record["mirror"] - origins, origins)
        rows = (rows - origins) * gains + tf.where(is_inverted, 255.0, 0.0)
    else:
        rows = (rows - origins) * gains
    # In one pass, where `tf.clip_by_value` takes two.
    rows = tf.raw_ops.ClipByValue(t=rows, clip_value_min=0.0, clip_value_max=255.0)
    return tf.reshape(rows, [height, width, channels * count])
