"""Pixel values: jitter, scaling and the final dtype."""

from __future__ import annotations

import numpy as np
import tensorflow as tf

from sartorius_cassava_datasets.feeding.preprocess import Preprocess

_LUMA = (0.299, 0.587, 0.114)
_IMAGENET_MEAN = 255 * np.array([0.485, 0.456, 0.406])
_IMAGENET_DEVIATION = 255 * np.array([0.229, 0.224, 0.225])

# The optical densities of haematoxylin, eosin and DAB in red, green and blue (Ruifrok, 2001).
_STAINS = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11], [0.27, 0.57, 0.78]], np.float32)


def jitter(image: tf.Tensor, strength: float, seed: tf.Tensor) -> tf.Tensor:
    """Changes saturation, contrast and brightness, in one pass, on the scale of 0 to 255."""
    factors = tf.random.stateless_uniform([3], seed, 1 - strength, 1 + strength)
    saturation, contrast, brightness = tf.unstack(factors)
    channels = image.shape[-1]
    pixels = tf.reshape(tf.cast(image, tf.float32), [-1, channels])
    shift = brightness * (1 - contrast) * tf.reduce_mean(pixels)
    if channels == 1:
        pixels *= brightness * contrast
    else:
        to_grey = tf.constant([[weight] * 3 for weight in _LUMA])
        mix = saturation * tf.eye(3) + (1 - saturation) * to_grey
        pixels = tf.matmul(pixels, brightness * contrast * mix)
    return tf.reshape(tf.clip_by_value(pixels + shift, 0, 255), image.shape)


def jitter_stains(image: tf.Tensor, strength: float, seed: tf.Tensor) -> tf.Tensor:
    """Scales and shifts the amount of each stain. Amounts add up in optical density."""
    scales, shifts = tf.unstack(tf.random.stateless_uniform([2, 3], seed, -strength, strength))
    density = -tf.math.log((tf.reshape(tf.cast(image, tf.float32), [-1, 3]) + 1) / 256)
    mix = tf.matmul(np.linalg.inv(_STAINS), (1 + scales[:, None]) * _STAINS)
    density = tf.matmul(density, mix) + tf.matmul(shifts[None], _STAINS)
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
    image = tf.cast(image, tf.float32)
    if options.scaling == "unit":
        image /= 255
    elif options.scaling == "centered":
        image = image * (1 / 128) - 1
    elif image.shape[-1] == 1:
        image = (image - _IMAGENET_MEAN.mean()) / _IMAGENET_DEVIATION.mean()
    else:
        # Broadcasting along whole rows is several times quicker than along three channels.
        height, width, _ = image.shape
        rows = tf.reshape(image, [height, -1]) - np.tile(_IMAGENET_MEAN, width)
        image = tf.reshape(rows / np.tile(_IMAGENET_DEVIATION, width), image.shape)
    return tf.cast(image, options.dtype)


def to_dtype(image: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    if dtype.is_integer and image.dtype.is_floating:
        image = tf.round(image)
    return tf.cast(image, dtype)
