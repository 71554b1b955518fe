"""Pixel values: jitter, scaling and the final dtype."""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf

from sartorius_cassava_datasets.pipeline.preprocess import Preprocess

_LUMA = (0.299, 0.587, 0.114)
_IMAGENET_MEAN = 255 * np.array([0.485, 0.456, 0.406])
_IMAGENET_DEVIATION = 255 * np.array([0.229, 0.224, 0.225])

# The optical densities of haematoxylin, eosin and DAB in red, green and blue (Ruifrok, 2001).
_STAINS = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11], [0.27, 0.57, 0.78]], np.float32)


def draw_colors(strength: float, channels: int, seed: tf.Tensor) -> tf.Tensor:
    """`Plan.colors`: a change of saturation, contrast and brightness in one step."""
    factors = tf.random.stateless_uniform([3], seed, 1 - strength, 1 + strength)
    saturation, contrast, brightness = tf.unstack(factors)
    mix = tf.ones([1, 1])
    if channels == 3:
        mix = saturation * tf.eye(3) + (1 - saturation) * tf.constant([[w] * 3 for w in _LUMA])
    shift = tf.fill([1, channels], brightness * (1 - contrast))
    return tf.concat([brightness * contrast * mix, shift], 0)


def recolor(image: tf.Tensor, colors: tf.Tensor) -> tf.Tensor:
    """On the scale of 0 to 255."""
    pixels = tf.reshape(tf.cast(image, tf.float32), [-1, image.shape[-1]])
    shift = colors[-1, 0] * tf.reduce_mean(pixels)
    pixels = pixels * colors[0, 0] if image.shape[-1] == 1 else tf.matmul(pixels, colors[:-1])
    return tf.reshape(tf.clip_by_value(pixels + shift, 0, 255), image.shape)


def draw_stains(strength: float, seed: tf.Tensor) -> tf.Tensor:
    """`Plan.stains`: scales and shifts the amount of each stain, which add up in optical
    density."""
    scales, shifts = tf.unstack(tf.random.stateless_uniform([2, 3], seed, -strength, strength))
    mix = tf.matmul(np.linalg.inv(_STAINS), (1 + scales[:, None]) * _STAINS)
    return tf.concat([mix, tf.matmul(shifts[None], _STAINS)], 0)


def restain(image: tf.Tensor, stains: tf.Tensor) -> tf.Tensor:
    density = -tf.math.log((tf.reshape(tf.cast(image, tf.float32), [-1, 3]) + 1) / 256)
    density = tf.matmul(density, stains[:-1]) + stains[-1:]
    return tf.reshape(tf.clip_by_value(256 * tf.exp(-density) - 1, 0, 255), image.shape)


def scales_before_resizing(options: Preprocess) -> bool:
    """Whether `finish` gives the same, but for rounding, before a bilinear resize as after it."""
    linear = options.scaling in ("unit", "centered") and options.dtype == "float32"
    return linear and not options.color_jitter and not options.stain_jitter


def finish(image: tf.Tensor, options: Preprocess) -> tf.Tensor:
    """Turns uint8 or float32 values of 0 to 255 into what the model takes."""
    if options.rgb and image.shape[-1] == 1:
        image = tf.concat([image] * 3, -1)
    if options.scaling == "none":
        return to_dtype(image, tf.uint8)
    offset, divisor = scaling_terms(options, *image.shape[1:])
    values = tf.cast(image, tf.float32)
    values = tf.reshape(values, [-1, offset.size]) if offset.ndim else values
    values = (values - offset if offset.any() else values) / divisor
    return tf.cast(tf.reshape(values, image.shape) if offset.ndim else values, options.dtype)


def scaling_terms(options: Preprocess, width: int, channels: int) -> tuple[Any, Any]:
    """A row of an image becomes (row - offset) / divisor."""
    if options.scaling != "imagenet":
        terms = {"none": (0, 1), "unit": (0, 255), "centered": (128, 128)}[options.scaling]
    elif channels == 1:
        terms = _IMAGENET_MEAN.mean(), _IMAGENET_DEVIATION.mean()
    else:
        # Broadcasting along whole rows is several times quicker than along three channels.
        return np.float32(np.tile(_IMAGENET_MEAN, width)), np.float32(
            np.tile(_IMAGENET_DEVIATION, width)
        )
    return np.float32(terms[0]), np.float32(terms[1])


def to_dtype(image: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    if dtype.is_integer and image.dtype.is_floating:
        image = tf.round(image)
    return tf.cast(image, dtype)
