"""Resizing, cropping, flipping and turning of (height, width, channels) tensors."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Literal

import tensorflow as tf

Size = tuple[int, int]
Flips = Literal["none", "horizontal", "both"]


@dataclasses.dataclass(frozen=True)
class Orientation:
    """Mirror left to right, then top to bottom, then swap the axes. None stands for never."""

    mirror_x: tf.Tensor | None = None
    mirror_y: tf.Tensor | None = None
    swap: tf.Tensor | None = None


def random_orientation(flips: Flips, turns: bool, size: Size, seed: tf.Tensor) -> Orientation:
    """Draws evenly from all that the flips and turns can reach while keeping `size`."""
    if flips == "none" and not turns:
        return Orientation()
    x, y, swap = tf.unstack(tf.random.stateless_uniform([3], seed) < 0.5)
    if not turns:
        return Orientation(x, y if flips == "both" else None)
    if size[0] != size[1]:
        return Orientation(x, x if flips == "none" else y)
    # An even number of reflections is a turn.
    return Orientation(x, tf.not_equal(x, swap) if flips == "none" else y, swap)


def when(condition: tf.Tensor | None, change: Callable[[Any], Any], value: Any) -> Any:
    return value if condition is None else tf.cond(condition, lambda: change(value), lambda: value)


def orient(pixels: tf.Tensor, orientation: Orientation) -> tf.Tensor:
    if orientation.mirror_x is None:
        return pixels
    if pixels.shape[-1] == 1:
        # TensorFlow reverses a last axis of one several times slower than none.
        pixels = tf.squeeze(pixels, -1)
    axes = [1, 0, 2][: pixels.shape.rank]
    pixels = when(orientation.mirror_x, _mirror_x, pixels)
    pixels = when(orientation.mirror_y, _mirror_y, pixels)
    pixels = when(orientation.swap, functools.partial(tf.transpose, perm=axes), pixels)
    return pixels if pixels.shape.rank == 3 else pixels[..., None]


def _mirror_x(pixels: tf.Tensor) -> tf.Tensor:
    if pixels.dtype == tf.uint8 and pixels.shape.rank == 2:
        # TensorFlow reverses single bytes so slowly that two casts are quicker.
        return tf.cast(tf.reverse(tf.cast(pixels, tf.uint16), [1]), tf.uint8)
    return tf.reverse(pixels, [1])


def _mirror_y(pixels: tf.Tensor) -> tf.Tensor:
    # `gather` copies whole rows, where `reverse` goes value by value.
    height = pixels.shape[0] or tf.shape(pixels)[0]
    return tf.gather(pixels, tf.range(height - 1, -1, -1))


def resize_image(image: tf.Tensor, size: Size) -> tf.Tensor:
    """Bilinear and antialiased. An image that is known to have the size stays as it is."""
    if image.shape[:2].as_list() == list(size):
        return image

    def resize() -> tf.Tensor:
        return tf.image.resize(image, size, antialias=True)

    if image.shape.is_fully_defined():
        return resize()
    same = tf.reduce_all(tf.shape(image)[:2] == tf.constant(size))
    resized = tf.cond(same, lambda: tf.cast(image, tf.float32), resize)
    return tf.ensure_shape(resized, (*size, image.shape[-1]))


def resize_mask(mask: tf.Tensor, size: Size) -> tf.Tensor:
    """Samples pixel centres, in the integers of `formats.resizing`, so that ties fall alike."""
    if mask.shape[:2].as_list() == list(size):
        return mask
    if mask.shape[-1] != 1:
        for axis, side in enumerate(size):
            mask = tf.gather(mask, centres(side, tf.shape(mask)[axis]), axis=axis)
        return tf.ensure_shape(mask, (*size, None))
    flat = tf.squeeze(mask, -1)
    for side in size:
        # Whole rows are copied quickly and single pixels slowly, hence the transposes.
        flat = tf.transpose(tf.gather(flat, centres(side, tf.shape(flat)[0])))
    return tf.reshape(flat, (*size, 1))


def centres(count: int, length: tf.Tensor) -> tf.Tensor:
    """The pixels, of `length`, that lie under the centres of `count` equal parts."""
    return (2 * tf.range(count) + 1) * length // (2 * count)


def random_corner(full: tf.Tensor, size: Size, seed: tf.Tensor) -> tf.Tensor:
    """The top left (y, x) of a crop; 0 along a side that is shorter than the crop."""
    choices = tf.maximum(full - size, 0) + 1
    return tf.random.stateless_uniform([2], seed, 0, tf.int32.max, tf.int32) % choices


def crop(pixels: tf.Tensor, corner: tf.Tensor, size: Size) -> tf.Tensor:
    """Cuts out `size` pixels. Zeros fill the bottom and right of an image that is too small."""
    (y, x), (height, width) = tf.unstack(corner), size
    known = pixels.shape[:2].as_list()
    cut = pixels[y : y + height, x : x + width]
    if None in known or known[0] < height or known[1] < width:
        have = tf.shape(cut)
        cut = tf.pad(cut, [[0, height - have[0]], [0, width - have[1]], [0, 0]])
    return tf.ensure_shape(cut, (height, width, pixels.shape[-1]))


def inception_window(full: tf.Tensor, min_area: float, seed: tf.Tensor) -> tf.Tensor:
    """A random (y, x, height, width) of aspect 3/4 to 4/3; the whole image if 100 tries fail."""
    corner, size, _ = tf.image.stateless_sample_distorted_bounding_box(
        tf.concat([full, [1]], 0),
        tf.zeros([0, 0, 4]),
        seed,
        min_object_covered=0.0,
        aspect_ratio_range=(3 / 4, 4 / 3),
        area_range=(min_area, 1.0),
        max_attempts=100,
        use_image_if_no_bounding_boxes=True,
    )
    return tf.gather(tf.concat([corner, size], 0), [0, 1, 3, 4])


def central_window(full: tf.Tensor, fraction: float) -> tf.Tensor:
    size = tf.maximum(tf.cast(tf.round(tf.cast(full, tf.float32) * fraction), tf.int32), 1)
    return tf.concat([(full - size) // 2, size], 0)
