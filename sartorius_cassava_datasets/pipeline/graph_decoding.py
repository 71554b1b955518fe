"""Pixels from a record whose images are still encoded, or are raw already."""

from __future__ import annotations

import functools

import tensorflow as tf
import tensorflow_datasets as tfds

from sartorius_cassava_datasets.pipeline.feed import Feed
from sartorius_cassava_datasets.pipeline.preprocess import Example

IMAGE_MAXIMUM = "image/maximum"
"""Under this key, a tile's record has the highest value of its whole image."""

_JPEG_RATIOS = (2, 4, 8)
# TensorFlow's default transform overflows on hard edges at every quality, and is no quicker.
ACCURATE = "INTEGER_ACCURATE"


def decode(record: Example, name: str, feed: Feed) -> tf.Tensor:
    """The whole of the image or of a mask, with its static shape if all records share one."""
    feature, pixels = feed.schema.features[name], record[name]
    channels = feed.schema.channels if name == "image" else (*feature.shape, 1)[2]
    if isinstance(pixels, dict) or pixels.dtype == tf.string:
        if isinstance(feature, tfds.features.Tensor) or feature.np_dtype == tf.float32:
            pixels = feature.decode_example(pixels)
        elif name == "image" and "jpeg" in feed.image_formats:
            # This reads PNG as well, for a dataset that has both.
            pixels = tf.io.decode_jpeg(pixels, channels, dct_method=ACCURATE)
        else:
            pixels = tf.io.decode_png(pixels, channels, feature.tf_dtype)
    pixels = pixels[..., None] if pixels.shape.rank == 2 else pixels
    shape = [*(feed.stored_size or (None, None)), channels]
    return pixels if pixels.shape.as_list() == shape else tf.ensure_shape(pixels, shape)


def decode_image(record: Example, feed: Feed) -> tf.Tensor:
    """The image on the scale of 0 to 255: uint8 as it is stored, and anything deeper as float32."""
    image = decode(record, "image", feed)
    if image.dtype == tf.uint8:
        return image
    # Scanners and microscopes use a small part of 16 bits, and another part in every image.
    signed, image = not image.dtype.is_unsigned, tf.cast(image, tf.float32)
    if signed:
        image -= tf.minimum(tf.reduce_min(image), 0)
    maximum = record[IMAGE_MAXIMUM] if IMAGE_MAXIMUM in record else tf.reduce_max(image)
    return tf.math.divide_no_nan(image, maximum) * 255


def size_of(pixels: tf.Tensor) -> tf.Tensor:
    known = pixels.shape[:2].as_list()
    return tf.shape(pixels)[:2] if None in known else tf.constant(known)


def jpeg_size(record: Example, feed: Feed) -> tf.Tensor:
    if feed.stored_size:
        return tf.constant(feed.stored_size)
    return tf.io.extract_jpeg_shape(record["image"])[:2]


def jpeg_ratios(feed: Feed) -> list[int]:
    """A window is decoded at 1/2, 1/4 or 1/8 scale if that still fills the output.

    Scaled decoding is quicker, and it antialiases what a bilinear resize then shrinks by under 2.
    """
    (height, width), stored = feed.output_size, feed.stored_size
    return [1] + [
        ratio
        for ratio in _JPEG_RATIOS * feed.crops_while_decoding
        if stored is None or (stored[0] >= height * ratio and stored[1] >= width * ratio)
    ]


def scale_window(window: tf.Tensor, feed: Feed) -> tuple[tf.Tensor | None, tf.Tensor]:
    """The one of `jpeg_ratios` that suits a (y, x, height, width), and the window at that scale."""
    if len(ratios := jpeg_ratios(feed)) == 1:
        return None, window
    corner, size = tf.split(window, 2)
    spare = tf.reduce_min(size // feed.output_size)
    ratio = tf.gather(ratios, tf.reduce_sum(tf.cast(spare >= ratios[1:], tf.int32)))
    start, stop = ((edge + ratio // 2) // ratio for edge in (corner, corner + size))
    return ratio, tf.concat([start, stop - start], 0)


def decode_jpeg_window(
    record: Example, ratio: tf.Tensor | None, window: tf.Tensor, feed: Feed
) -> tf.Tensor:
    """Decodes little more than the window."""
    # The decoder gets the colour of its first and last column wrong, so these are spare ones.
    y, x, height, width = tf.unstack(window)
    left = tf.maximum(x - 1, 0)
    right = tf.minimum(
        x + width + 1, -(-jpeg_size(record, feed)[1] // (1 if ratio is None else ratio))
    )
    wider = tf.stack([y, left, height, right - left])
    decoders = [
        functools.partial(
            tf.io.decode_and_crop_jpeg,
            record["image"],
            wider,
            feed.schema.channels,
            ratio=each,
            dct_method=ACCURATE,
        )
        for each in jpeg_ratios(feed)
    ]
    if ratio is None:
        pixels = decoders[0]()
    else:
        pixels = tf.switch_case(
            tf.argmax(ratio == jpeg_ratios(feed), output_type=tf.int32), decoders
        )
    return pixels[:, x - left : x - left + width]
