"""Pixels from a record whose images are still encoded, or are raw already."""

from __future__ import annotations

import functools

import tensorflow as tf
import tensorflow_datasets as tfds

from sartorius_cassava_datasets.feeding.feed import Feed
from sartorius_cassava_datasets.feeding.preprocess import Example

_JPEG_RATIOS = (1, 2, 4, 8)


def stored_size(record: Example, feed: Feed) -> tf.Tensor:
    return tf.constant(feed.stored_size) if feed.stored_size else record["original_size"]


def decode(record: Example, name: str, feed: Feed) -> tf.Tensor:
    """The whole of the image or of a mask, with its static shape if all records share one."""
    feature, pixels = feed.schema.features[name], record[name]
    channels, dtype = feature.shape[-1], tf.as_dtype(feature.np_dtype)
    if isinstance(feature, tfds.features.Tensor):
        # TFDS stores a shape beside the bytes where it may vary.
        data = pixels["value"] if isinstance(pixels, dict) else pixels
        data = data if feed.raw else tf.io.decode_compressed(data, "ZLIB")
        height, width = feed.stored_size or tf.unstack(record["original_size"])
        pixels = tf.reshape(tf.io.decode_raw(data, dtype), [height, width, channels])
    elif name == "image" and "jpeg" in feed.image_formats:
        # This reads PNG as well, for a dataset that has both.
        pixels = tf.io.decode_jpeg(pixels, channels)
    else:
        pixels = tf.io.decode_png(pixels, channels, dtype)
    shape = [*(feed.stored_size or (None, None)), channels]
    return pixels if pixels.shape == shape else tf.ensure_shape(pixels, shape)


def _is_jpeg(feed: Feed) -> bool:
    return not feed.raw and feed.image_formats == ("jpeg",)


def decode_window(record: Example, window: tf.Tensor, feed: Feed) -> tf.Tensor:
    """The image's (y, x, height, width). Of a JPEG, little else is decoded."""
    if not _is_jpeg(feed):
        y, x, height, width = tf.unstack(window)
        image = decode(record, "image", feed)
        return tf.slice(image, [y, x, 0], [height, width, image.shape[-1]])
    return tf.io.decode_and_crop_jpeg(record["image"], window, feed.schema.channels)


def decode_window_to_shrink(record: Example, window: tf.Tensor, feed: Feed) -> tf.Tensor:
    """Like `decode_window`, but a JPEG comes at 1/2, 1/4 or 1/8 if that still fills the output.

    Scaled decoding is quicker, and it antialiases what a bilinear resize then shrinks by under 2.
    """
    height, width = feed.output_size
    ratios = [
        ratio
        for ratio in _JPEG_RATIOS
        if feed.stored_size is None
        or (feed.stored_size[0] >= height * ratio and feed.stored_size[1] >= width * ratio)
    ]
    if not _is_jpeg(feed) or len(ratios) < 2:
        return decode_window(record, window, feed)

    corner, size = tf.split(window, 2)

    def decode_at(ratio: int) -> tf.Tensor:
        scaled = window
        if ratio > 1:
            start, stop = ((edge + ratio // 2) // ratio for edge in (corner, corner + size))
            scaled = tf.concat([start, stop - start], 0)
        channels = feed.schema.channels
        return tf.io.decode_and_crop_jpeg(record["image"], scaled, channels, ratio=ratio)

    spare = tf.reduce_min(size // (height, width))
    choice = tf.reduce_sum(tf.cast(spare >= ratios[1:], tf.int32))
    return tf.switch_case(choice, [functools.partial(decode_at, ratio) for ratio in ratios])
