"""One record to one example: the image and its targets, through the same geometry."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.feeding import colors, decoding
from sartorius_cassava_datasets.feeding.feed import Feed
from sartorius_cassava_datasets.feeding.preprocess import Example, Hook
from sartorius_cassava_datasets.geometry import tensors as geometry

DEVICE_DTYPES = (tf.uint8, tf.int32, tf.float32, tf.bfloat16, tf.bool)

SeedFor = Callable[[str], tf.Tensor]


def make_example(
    record: Example, feed: Feed, seed_for: SeedFor, class_weights: Sequence[float] = ()
) -> Example:
    """`seed_for(purpose)` gives this example's seed for one use."""
    options = feed.options
    orientation = geometry.random_orientation(
        feed.flips, feed.quarter_turns, feed.output_size, seed_for("orientation")
    )
    view = _view(record, feed, orientation, seed_for)
    if feed.inception_crop:
        image = _inception_crop(record, feed, orientation, seed_for)
    elif not feed.training and options.central_crop < 1:
        image = _color(_central_crop(record, feed), feed, seed_for)
    else:
        image = _color(view.place("image", geometry.resize_image), feed, seed_for)

    example = {"image": image, "index": record["index"]}
    for kind in feed.kinds:
        example |= kind.batch(view, feed.targets)
    if class_weights and feed.schema.label:
        example["weight"] = tf.gather(class_weights, record[feed.schema.label.feature])
    if not feed.training:
        example["original_size"] = record["original_size"]
    hook = options.hook if feed.training else options.eval_hook
    if hook is None:
        return example
    result = _run_hook(hook, example, seed_for("hook"))
    if feed.training and options.cutmix:
        _check_channels_last(result["image"].shape, example["image"].shape[-1])
    return result


def _check_channels_last(shape: tf.TensorShape, channels: int) -> None:
    if shape.rank != 3 or shape[0] == channels != shape[2]:
        raise UsageError(
            f"CutMix runs after the hook and needs (height, width, channels), not {shape}. "
            "Change the layout of the finished batches instead, with `.map`."
        )


def _color(image: tf.Tensor, feed: Feed, seed_for: SeedFor) -> tf.Tensor:
    if feed.training and feed.options.color_jitter:
        image = colors.jitter(image, feed.options.color_jitter, seed_for("color"))
    return colors.finish(image, feed.options)


def _inception_crop(
    record: Example, feed: Feed, orientation: geometry.Orientation, seed_for: SeedFor
) -> tf.Tensor:
    full, size = decoding.stored_size(record, feed), feed.output_size
    window = geometry.inception_window(full, feed.options.min_crop_area, seed_for("crop"))
    image = decoding.decode_window_to_shrink(record, window, feed)
    # A window averages 0.4 of the image. Flip and scale where there are fewer pixels.
    small = feed.stored_size and 0.4 * math.prod(feed.stored_size) < math.prod(size)
    if small and colors.scales_before_resizing(feed.options):
        image = colors.finish(geometry.orient(image, orientation), feed.options)
        return tf.image.resize(image, size)
    return _color(geometry.orient(tf.image.resize(image, size), orientation), feed, seed_for)


def _central_crop(record: Example, feed: Feed) -> tf.Tensor:
    window = geometry.central_window(decoding.stored_size(record, feed), feed.options.central_crop)
    return geometry.resize_image(decoding.decode_window(record, window, feed), feed.output_size)


@dataclasses.dataclass
class _View:
    """The geometry that the image and every target of one example share."""

    record: Example
    feed: Feed
    options: Any
    one_hot: bool
    size: tuple[int, int]
    resized: tf.Tensor
    corner: Any
    orientation: geometry.Orientation

    def place(self, name: str, resize: Callable) -> tf.Tensor:
        pixels = decoding.decode(self.record, name, self.feed)
        if self.feed.resize_to:
            pixels = resize(pixels, self.feed.resize_to)
        if self.feed.crop_to:
            pixels = geometry.crop(pixels, self.corner, self.size)
        return geometry.orient(pixels, self.orientation)

    def mask(self, name: str) -> tf.Tensor:
        return self.place(name, geometry.resize_mask)


def _view(
    record: Example, feed: Feed, orientation: geometry.Orientation, seed_for: SeedFor
) -> _View:
    size, one_hot = feed.output_size, feed.options.one_hot or feed.mixes
    resized = tf.constant(feed.resize_to) if feed.resize_to else decoding.stored_size(record, feed)
    corner = geometry.random_corner(resized, size, seed_for("crop")) if feed.crop_to else (0, 0)
    return _View(record, feed, feed.options, one_hot, size, resized, corner, orientation)


def _run_hook(hook: Hook, example: Example, seed: tf.Tensor) -> Example:
    """Runs the user's function, and holds its result to what every batch promises."""
    # As `Dataset.map` would, so that the hook may use `if` on tensors.
    result = tf.function(hook)(dict(example), seed)
    if not isinstance(result, dict) or not result.keys() >= example.keys():
        raise UsageError(
            f"A hook must return a dict with at least the keys it was given: {', '.join(example)}."
        )
    for name, value in result.items():
        if not isinstance(value, tf.Tensor) or value.dtype not in DEVICE_DTYPES:
            allowed = ", ".join(dtype.name for dtype in DEVICE_DTYPES)
            kind = value.dtype.name if isinstance(value, tf.Tensor) else type(value).__name__
            raise UsageError(f"The hook's {name!r} is {kind}; a batch holds tensors of {allowed}.")
        if not value.shape.is_fully_defined():
            raise UsageError(
                f"The hook's {name!r} has the shape {value.shape}, and a batch must be static. "
                "State the shape with tf.ensure_shape."
            )
    return result
