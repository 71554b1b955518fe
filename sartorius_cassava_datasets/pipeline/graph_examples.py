"""One record to one example: the image and its targets, through the same geometry."""

from __future__ import annotations

import math
from collections.abc import Callable

import tensorflow as tf

from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.geometry import tensors as geometry
from sartorius_cassava_datasets.pipeline import colors, graph_decoding
from sartorius_cassava_datasets.pipeline.feed import Feed
from sartorius_cassava_datasets.pipeline.hosts import Host
from sartorius_cassava_datasets.pipeline.preprocess import Example, Hook
from sartorius_cassava_datasets.pipeline.seeds import Seeds
from sartorius_cassava_datasets.pipeline.views import View

DEVICE_DTYPES = (tf.uint8, tf.int32, tf.float32, tf.bfloat16, tf.bool)


def evaluation_view(record: Example, feed: Feed) -> View:
    """Its seeds depend on the example's `index` alone."""
    seeds, index = Seeds(0, Host()), tf.cast(record["index"], tf.int64)
    return View(record, feed, lambda purpose: seeds.at(purpose, index))


def make_example(
    view: View,
    weigh: Callable[[Example], tf.Tensor] | None = None,
    adjust: Callable[[Example], Example] | None = None,
) -> Example:
    example = {"image": make_image(view), **make_targets(view)}
    if weigh:
        example["weight"] = weigh(view.record)
    return apply_hook(adjust(example) if adjust else example, view)


def make_image(view: View) -> tf.Tensor:
    return _inception_crop(view) if view.feed.inception_crop else _color(view.image(), view)


def make_targets(view: View) -> Example:
    """All that an example holds beside its image and its weight."""
    record, feed = view.record, view.feed
    example = {"index": record["index"]}
    for task in feed.tasks:
        example |= task.batch(view, feed.targets)
    if feed.has_valid_pixels:
        example["valid_pixels"] = view.valid_pixels()
    if not feed.training:
        if "original_size" in record:
            example["original_size"] = record["original_size"]
        else:
            example["original_size"] = graph_decoding.size_of(
                graph_decoding.decode(record, "image", feed)
            )
        if feed.tile:
            example["window"] = record["window"]
    return example


def apply_hook(example: Example, view: View) -> Example:
    options, training = view.options, view.feed.training
    hook = options.hook if training else options.eval_hook
    if hook is None:
        return example
    result = _run_hook(hook, example, view.seed_for("hook"))
    if training and options.cutmix:
        _check_channels_last(result["image"].shape, example["image"].shape[-1])
    return result


def _check_channels_last(shape: tf.TensorShape, channels: int) -> None:
    if shape.rank != 3 or shape[0] == channels != shape[2]:
        raise UsageError(
            f"CutMix runs after the hook and needs (height, width, channels), not {shape}. "
            "Change the layout of the finished batches instead, with `.map`."
        )


def _color(image: tf.Tensor, view: View) -> tf.Tensor:
    if (stains := view.stains) is not None:
        image = colors.restain(image, stains)
    if (matrix := view.colors) is not None:
        image = colors.recolor(image, matrix)
    return colors.finish(image, view.options)


def _inception_crop(view: View) -> tf.Tensor:
    feed, size, (ratio, window) = view.feed, view.size, view.inception_window
    if feed.crops_while_decoding:
        image = graph_decoding.decode_jpeg_window(view.record, ratio, window, feed)
    else:
        image = geometry.cut(view.pixels, window)
    # A window averages 0.4 of the image. Flip and scale where there are fewer pixels.
    small = feed.stored_size and 0.4 * math.prod(feed.stored_size) < math.prod(size)
    if small and colors.scales_before_resizing(feed.options):
        image = colors.finish(geometry.orient(image, view.orientation), feed.options)
        return tf.image.resize(image, size)
    return _color(geometry.orient(tf.image.resize(image, size), view.orientation), view)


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
