"""Pixels from a record whose images are still encoded, or are raw already."""

from __future__ import annotations

import functools

import tensorflow as tf

from sartorius_cassava_datasets.feeding.plans import Plan
from sartorius_cassava_datasets.feeding.preprocess import Example

_JPEG_RATIOS = (1, 2, 4, 8)


def stored_size(record: Example, plan: Plan) -> tf.Tensor:
    return tf.constant(plan.stored_size) if plan.stored_size else record["original_size"]


def decode(record: Example, name: str, plan: Plan) -> tf.Tensor:
    """The whole of the image or of a mask, with its static shape if all records share one."""
    channels = plan.competition.channels if name == "image" else 1
    pixels = record[name]
    dtype = tf.uint8 if name == "image" else tf.as_dtype(plan.competition.masks[name][0])
    if plan.raw:
        # TFDS stores a shape beside the bytes where it may vary.
        data = pixels["value"] if isinstance(pixels, dict) else pixels
        height, width = plan.stored_size or tf.unstack(record["original_size"])
        pixels = tf.reshape(tf.io.decode_raw(data, dtype), [height, width, channels])
    elif name == "image" and plan.competition.lossy:
        pixels = tf.io.decode_jpeg(pixels, channels)
    else:
        pixels = tf.io.decode_png(pixels, channels, dtype)
    shape = [*(plan.stored_size or (None, None)), channels]
    return pixels if pixels.shape == shape else tf.ensure_shape(pixels, shape)


def decode_window(record: Example, window: tf.Tensor, plan: Plan) -> tf.Tensor:
    """The image's (y, x, height, width). Of a JPEG, little else is decoded."""
    if plan.raw or not plan.competition.lossy:
        y, x, height, width = tf.unstack(window)
        image = decode(record, "image", plan)
        return tf.slice(image, [y, x, 0], [height, width, image.shape[-1]])
    return tf.io.decode_and_crop_jpeg(record["image"], window, plan.competition.channels)


def decode_window_to_shrink(record: Example, window: tf.Tensor, plan: Plan) -> tf.Tensor:
    """Like `decode_window`, but a JPEG comes at 1/2, 1/4 or 1/8 if that still fills the output.

    Scaled decoding is quicker, and it antialiases what a bilinear resize then shrinks by under 2.
    """
    height, width = plan.output_size
    ratios = [
        ratio
        for ratio in _JPEG_RATIOS
        if plan.stored_size is None
        or (plan.stored_size[0] >= height * ratio and plan.stored_size[1] >= width * ratio)
    ]
    if plan.raw or not plan.competition.lossy or len(ratios) < 2:
        return decode_window(record, window, plan)

    corner, size = tf.split(window, 2)

    def decode_at(ratio: int) -> tf.Tensor:
        scaled = window
        if ratio > 1:
            start, stop = ((edge + ratio // 2) // ratio for edge in (corner, corner + size))
            scaled = tf.concat([start, stop - start], 0)
        channels = plan.competition.channels
        return tf.io.decode_and_crop_jpeg(record["image"], scaled, channels, ratio=ratio)

    spare = tf.reduce_min(size // (height, width))
    choice = tf.reduce_sum(tf.cast(spare >= ratios[1:], tf.int32))
    return tf.switch_case(choice, [functools.partial(decode_at, ratio) for ratio in ratios])
