"""One record to one example: the image and its targets, through the same geometry."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import tensorflow as tf

from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.feeding import colors, decoding
from sartorius_cassava_datasets.feeding.instances import instance_targets
from sartorius_cassava_datasets.feeding.plans import Plan
from sartorius_cassava_datasets.feeding.preprocess import Example, Hook
from sartorius_cassava_datasets.geometry import tensors as geometry

DEVICE_DTYPES = (tf.uint8, tf.int32, tf.float32, tf.bfloat16, tf.bool)

SeedFor = Callable[[str], tf.Tensor]


def make_example(
    record: Example, plan: Plan, seed_for: SeedFor, class_weights: Sequence[float] = ()
) -> Example:
    """`seed_for(purpose)` gives this example's seed for one use."""
    options = plan.options
    orientation = geometry.random_orientation(
        plan.flips, plan.quarter_turns, plan.output_size, seed_for("orientation")
    )
    if plan.inception_crop:
        example = {"image": _inception_crop(record, plan, orientation, seed_for)}
    elif not plan.training and options.central_crop < 1:
        example = {"image": _color(_central_crop(record, plan), plan, seed_for)}
    else:
        example = _image_and_shapes(record, plan, orientation, seed_for)
    example["index"] = record["index"]
    if "label" in plan.targets:
        label = tf.cast(record[plan.competition.class_feature], tf.int32)
        one_hot = options.one_hot or plan.mixes
        example["label"] = tf.one_hot(label, plan.class_count) if one_hot else label
    if class_weights:
        example["weight"] = tf.gather(class_weights, record[plan.competition.class_feature])
    if not plan.training:
        example["original_size"] = record["original_size"]
    hook = options.hook if plan.training else options.eval_hook
    if hook is None:
        return example
    result = _run_hook(hook, example, seed_for("hook"))
    if plan.training and options.cutmix:
        _check_channels_last(result["image"].shape, example["image"].shape[-1])
    return result


def _check_channels_last(shape: tf.TensorShape, channels: int) -> None:
    if shape.rank != 3 or shape[0] == channels != shape[2]:
        raise UsageError(
            f"CutMix runs after the hook and needs (height, width, channels), not {shape}. "
            "Change the layout of the finished batches instead, with `.map`."
        )


def _color(image: tf.Tensor, plan: Plan, seed_for: SeedFor) -> tf.Tensor:
    if plan.training and plan.options.color_jitter:
        image = colors.jitter(image, plan.options.color_jitter, seed_for("color"))
    return colors.finish(image, plan.options)


def _inception_crop(
    record: Example, plan: Plan, orientation: geometry.Orientation, seed_for: SeedFor
) -> tf.Tensor:
    full, size = decoding.stored_size(record, plan), plan.output_size
    window = geometry.inception_window(full, plan.options.min_crop_area, seed_for("crop"))
    image = decoding.decode_window_to_shrink(record, window, plan)
    # A window averages 0.4 of the image. Flip and scale where there are fewer pixels.
    small = plan.stored_size and 0.4 * math.prod(plan.stored_size) < math.prod(size)
    if small and colors.scales_before_resizing(plan.options):
        image = colors.finish(geometry.orient(image, orientation), plan.options)
        return tf.image.resize(image, size)
    return _color(geometry.orient(tf.image.resize(image, size), orientation), plan, seed_for)


def _central_crop(record: Example, plan: Plan) -> tf.Tensor:
    window = geometry.central_window(decoding.stored_size(record, plan), plan.options.central_crop)
    return geometry.resize_image(decoding.decode_window(record, window, plan), plan.output_size)


def _image_and_shapes(
    record: Example, plan: Plan, orientation: geometry.Orientation, seed_for: SeedFor
) -> Example:
    full, size = decoding.stored_size(record, plan), plan.output_size
    resized = tf.constant(plan.resize_to) if plan.resize_to else full
    corner = geometry.random_corner(resized, size, seed_for("crop")) if plan.crop_to else (0, 0)

    def place(name: str, resize: Callable) -> tf.Tensor:
        pixels = decoding.decode(record, name, plan)
        if plan.resize_to:
            pixels = resize(pixels, plan.resize_to)
        if plan.crop_to:
            pixels = geometry.crop(pixels, corner, size)
        return geometry.orient(pixels, orientation)

    example = {"image": _color(place("image", geometry.resize_image), plan, seed_for)}
    for name in plan.mask_features:
        example[name] = place(name, geometry.resize_mask)
    if "instance_map" in example:
        # Accelerators do not all take uint16.
        example["instance_map"] = tf.cast(example["instance_map"], tf.int32)
        if "mask" in plan.targets:
            example["mask"] = tf.cast(example["instance_map"] > 0, tf.uint8)
    if "instances" in plan.targets:
        example |= instance_targets(record, resized, tf.identity(corner), orientation, plan)
    return example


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
