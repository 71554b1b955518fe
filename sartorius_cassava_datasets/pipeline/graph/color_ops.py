"""Pixel values: jitter, scaling and the final dtype."""

from __future__ import annotations

import numpy as np
import tensorflow as tf

from sartorius_cassava_datasets.pipeline.color_constants import LUMA, STAINS
from sartorius_cassava_datasets.pipeline.levels import Levels
from sartorius_cassava_datasets.pipeline.preprocess import Preprocess


def jitter_colors(image: tf.Tensor, strength: float, seed: tf.Tensor) -> tf.Tensor:
    """Changes saturation, contrast and brightness in one step, on the scale of 0 to 255."""
    factors = tf.random.stateless_uniform([3], seed, 1 - strength, 1 + strength)
    saturation, contrast, brightness = tf.unstack(factors)
    pixels = tf.reshape(tf.cast(image, tf.float32), [-1, image.shape[-1]])
    shift = brightness * (1 - contrast) * tf.reduce_mean(pixels)
    if image.shape[-1] == 1:
        pixels *= brightness * contrast
    else:
        to_grey = np.array([[weight] * 3 for weight in LUMA], np.float32)
        saturate = saturation * np.eye(3, dtype=np.float32) + (1 - saturation) * to_grey
        pixels = tf.matmul(pixels, brightness * contrast * saturate)
    return tf.reshape(tf.clip_by_value(pixels + shift, 0, 255), tf.shape(image))


def jitter_stains(image: tf.Tensor, strength: float, seed: tf.Tensor) -> tf.Tensor:
    """Scales and shifts the amount of each stain. The stains add up in optical density."""
    scales, shifts = tf.unstack(tf.random.stateless_uniform([2, 3], seed, -strength, strength))
    restain = tf.matmul(np.linalg.inv(STAINS), (1 + scales[:, None]) * STAINS)
    density = -tf.math.log((tf.reshape(tf.cast(image, tf.float32), [-1, 3]) + 1) / 256)
    density = tf.matmul(density, restain) + tf.matmul(shifts[None], STAINS)
    return tf.reshape(tf.clip_by_value(256 * tf.exp(-density) - 1, 0, 255), tf.shape(image))


def scales_before_resizing(options: Preprocess) -> bool:
    """Whether `finish` gives the same, but for rounding, before a bilinear resize as after it."""
    return options.scaling in ("unit", "centered") and options.dtype == "float32"


def finish(image: tf.Tensor, options: Preprocess, levels: Levels) -> tf.Tensor:
    """Turns uint8 or float32 levels into what the model takes."""
    if options.rgb and image.shape[-1] == 1:
        image = tf.concat([image] * 3, -1)
    if options.scaling == "none":
        return to_dtype(image, tf.uint8) if levels.gives_bytes else image
    offset, divisor = levels.offset_and_divisor(image.shape[-1])
    values, factor = tf.cast(image, tf.float32), 1 / divisor
    if offset.ndim:
        # Broadcasting along whole rows is several times quicker than along three channels.
        offset, factor = np.tile(offset, image.shape[1]), np.tile(factor, image.shape[1])
        values = tf.reshape((tf.reshape(values, [-1, offset.size]) - offset) * factor, image.shape)
    elif offset:
        values = (values - offset) * factor
    else:
        values *= factor
    return tf.cast(values, options.dtype)


def to_dtype(image: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    if dtype.is_integer and image.dtype.is_floating:
        image = tf.round(image)
    return tf.cast(image, dtype)
