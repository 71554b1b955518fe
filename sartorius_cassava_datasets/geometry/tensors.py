"""Resizing, cropping, flipping and turning of (height, width, channels) tensors."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Literal

import tensorflow as tf

Size = tuple[int, int]
Flips = Literal["none", "horizontal", "both"]

_TRIES = 8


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


def is_mirrored(orientation: Orientation) -> tf.Tensor:
    """Whether it has an odd number of reflections. Of one image, or of each in a batch."""
    mirrored = tf.constant(False)
    for reflection in (orientation.mirror_x, orientation.mirror_y, orientation.swap):
        if reflection is not None:
            mirrored = tf.not_equal(mirrored, reflection)
    return mirrored


def place_points(
    fractions: tf.Tensor,
    resized: tf.Tensor,
    corner: tf.Tensor,
    size: Size,
    orientation: Orientation,
) -> tf.Tensor:
    """Takes (y, x) fractions of an image to the pixels of its resized, cropped and oriented form.

    All tensors may have a batch's axis first.
    """
    points = fractions * tf.cast(resized, fractions.dtype)[..., None, :]
    y, x = tf.unstack(points - tf.cast(corner, fractions.dtype)[..., None, :], num=2, axis=-1)
    if orientation.mirror_x is not None:
        x = tf.where(orientation.mirror_x[..., None], size[1] - x, x)
    if orientation.mirror_y is not None:
        y = tf.where(orientation.mirror_y[..., None], size[0] - y, y)
    if orientation.swap is not None:
        swap = orientation.swap[..., None]
        y, x = tf.where(swap, x, y), tf.where(swap, y, x)
    return tf.stack([y, x], -1)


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
        # Without the bitcasts, its optimizer would move the reversal past one of them.
        wide = tf.bitcast(tf.cast(pixels, tf.uint16), tf.int16)
        return tf.cast(tf.bitcast(tf.reverse(wide, [1]), tf.uint16), tf.uint8)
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


def resample(image: tf.Tensor, resized: tf.Tensor, corner: tf.Tensor, size: Size) -> tf.Tensor:
    """`resize_image` and then `crop`, in one pass that computes only the pixels it keeps."""
    scale = tf.cast(resized / tf.shape(image)[:2], tf.float32)
    [pixels] = tf.unstack(
        tf.raw_ops.ScaleAndTranslate(
            images=image[None],
            size=size,
            scale=scale,
            translation=-tf.cast(corner, tf.float32),
            kernel_type="triangle",
        )
    )
    return tf.ensure_shape(pixels, (*size, image.shape[-1]))


def resize_mask(mask: tf.Tensor, size: tuple[Any, Any]) -> tf.Tensor:
    """Samples pixel centres, in the integers of `formats.resizing`, so that ties fall alike."""
    known = [side if isinstance(side, int) else None for side in size]
    if mask.shape[:2].as_list() == known and None not in known:
        return mask
    if mask.shape[-1] != 1:
        for axis, side in enumerate(size):
            mask = tf.gather(mask, centres(side, tf.shape(mask)[axis]), axis=axis)
        return tf.ensure_shape(mask, (*known, None))
    flat = tf.squeeze(mask, -1)
    for side in size:
        # Whole rows are copied quickly and single pixels slowly, hence the transposes.
        flat = tf.transpose(tf.gather(flat, centres(side, tf.shape(flat)[0])))
    return tf.reshape(flat, (*size, 1))


def centres(count: Any, length: tf.Tensor) -> tf.Tensor:
    """The pixels, of `length`, that lie under the centres of `count` equal parts."""
    return (2 * tf.range(count) + 1) * length // (2 * count)


def random_corner(full: tf.Tensor, size: Size, seed: tf.Tensor) -> tf.Tensor:
    """The top left (y, x) of a crop; 0 along a side that is shorter than the crop."""
    choices = tf.maximum(full - size, 0) + 1
    return tf.random.stateless_uniform([2], seed, 0, tf.int32.max, tf.int32) % choices


def foreground_corner(
    mask: tf.Tensor, full: tf.Tensor, size: Size, chance: float, corner: tf.Tensor, seed: tf.Tensor
) -> tf.Tensor:
    """By `chance` a crop around a pixel of the mask; else an empty one, if a few tries find one."""
    draws = tf.random.stateless_uniform([3 + _TRIES, 2], seed, 0, tf.int32.max, tf.int32)
    last = tf.maximum(full - size, 0)
    mask = mask if mask.dtype == tf.uint8 else tf.cast(tf.cast(mask, tf.bool), tf.uint8)
    rows = tf.where(tf.reduce_max(mask, [1, 2]))[:, 0]

    def around_mask() -> tf.Tensor:
        y = rows[draws[1, 0] % tf.size(rows)]
        columns = tf.where(tf.reduce_max(mask[y], 1))[:, 0]
        pixel = tf.cast(tf.stack([y, columns[draws[1, 1] % tf.size(columns)]]), tf.int32)
        low, high = tf.maximum(pixel - size + 1, 0), tf.minimum(pixel, last)
        return low + draws[2] % (high - low + 1)

    def elsewhere() -> tf.Tensor:
        return tf.while_loop(
            lambda tries, at: (tries < _TRIES) & (tf.reduce_max(crop(mask, at, size)) > 0),
            lambda tries, _: (tries + 1, draws[3 + tries] % (last + 1)),
            (0, corner),
        )[1]

    wanted = (draws[0, 0] / tf.int32.max < chance) & (tf.size(rows) > 0)
    return tf.ensure_shape(tf.cond(wanted, around_mask, elsewhere), [2])


def oriented_rectangle(extent: tf.Tensor, size: Size, orientation: Orientation) -> tf.Tensor:
    """A uint8 mask of the top left `extent`. Orienting its two sides is quicker than `orient`."""
    rows, columns = (tf.cast(tf.range(size[axis]) < extent[axis], tf.uint8) for axis in (0, 1))
    columns = when(orientation.mirror_x, lambda side: side[::-1], columns)
    rows = when(orientation.mirror_y, lambda side: side[::-1], rows)
    rows, columns = when(orientation.swap, lambda sides: sides[::-1], (rows, columns))
    plane = tf.gather(tf.stack([0 * columns, columns]), tf.cast(rows, tf.int32))
    return tf.reshape(plane, (*size, 1))


def cut(pixels: tf.Tensor, window: tf.Tensor) -> tf.Tensor:
    """The (y, x, height, width) of an image."""
    channels = pixels.shape[-1]
    # TensorFlow copies a slice of two axes by whole rows, and one of three by pixels.
    rows = tf.reshape(pixels, [pixels.shape[0] or tf.shape(pixels)[0], -1])
    corner, size = tf.split(window * [1, channels, 1, channels], 2)
    return tf.reshape(tf.slice(rows, corner, size), [window[2], window[3], channels])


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
