"""Turns a parsed record into an example: its image and its targets, through the same geometry.

The steps are: resize, crop or pad, flip and turn, window, jitter, scale, the user's hook.
`View` draws the geometry, and `make_example` takes the steps.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.geometry import placement
from sartorius_cassava_datasets.geometry import tensors as geometry
from sartorius_cassava_datasets.pipeline.feed import Feed
from sartorius_cassava_datasets.pipeline.graph import color_ops, decoding, value_ops
from sartorius_cassava_datasets.pipeline.graph.image_cache import CachedRecord
from sartorius_cassava_datasets.pipeline.graph.seeds import Seeds
from sartorius_cassava_datasets.pipeline.hosts import Host
from sartorius_cassava_datasets.pipeline.planning import DatasetPlan
from sartorius_cassava_datasets.pipeline.preprocess import Example, Hook
from sartorius_cassava_datasets.tasks.protocols.storing import Masked

_DEVICE_DTYPES = (tf.uint8, tf.int32, tf.float32, tf.bfloat16, tf.bool)


@dataclasses.dataclass
class View:
    """One example's random draws, and the geometry that its image and its targets share.

    A part enters the graph when it is first used, so that use may not be within a `tf.cond`.
    """

    record: Example
    feed: Feed
    seed_for: Callable[[str], tf.Tensor]
    """`seed_for(purpose)` gives this example's seed for one use."""
    cache: CachedRecord | None = None
    """Where the scales of a JPEG that is still encoded are kept."""

    def __post_init__(self) -> None:
        self.options, self.size = self.feed.options, self.feed.output_size
        self.one_hot = self.options.one_hot or self.feed.mixes
        self._masks: dict[str, tf.Tensor] = {}

    @functools.cached_property
    def orientation(self) -> geometry.Orientation:
        feed, seed = self.feed, self.seed_for("orientation")
        return geometry.random_orientation(feed.flips, feed.quarter_turns, self.size, seed)

    @functools.cached_property
    def inception_window(self) -> tuple[tf.Tensor | None, tf.Tensor]:
        """The ratio that a JPEG is decoded at, and the window of what is decoded."""
        area, seed = self.options.min_crop_area, self.seed_for("crop")
        avoids_padding = self.feed.tile and not self.feed.levels.is_plain
        size = self.record["window"][2:] if avoids_padding else self.source_size
        return decoding.scale_window(geometry.inception_window(size, area, seed), self.feed)

    @property
    def source_size(self) -> tf.Tensor:
        """That of `pixels`."""
        if self.feed.crops_while_decoding:
            return decoding.jpeg_size(self.record, self.feed)
        return decoding.size_of(self.pixels)

    @functools.cached_property
    def pixels(self) -> tf.Tensor:
        """The image before any resizing."""
        stored = decoding.decode(self.record, "image", self.feed)
        image = value_ops.before_geometry(stored, self.record, self.feed)
        if self.feed.training or self.options.central_crop == 1:
            return image
        window = geometry.central_window(decoding.size_of(image), self.options.central_crop)
        return geometry.cut(image, window)

    @property
    def frame(self) -> tf.Tensor:
        return tf.constant([self.feed.tile] * 2) if self.feed.tile else self.record["original_size"]

    @functools.cached_property
    def resized(self) -> tf.Tensor:
        feed = self.feed
        if feed.resize_to and self.options.fit == "stretch":
            size = tf.constant(feed.resize_to)
        else:
            size = self.source_size
        if feed.resize_to and self.options.fit == "pad":
            enlarge = self.options.image_size is not None
            size = tf.stack(placement.fitted_size(size, feed.resize_to, enlarge, tf.clip_by_value))
        if jitter := feed.scale_jitter:
            factor = tf.random.stateless_uniform([], self.seed_for("scale"), 1 - jitter, 1 + jitter)
            size = tf.maximum(tf.cast(tf.round(tf.cast(size, tf.float32) * factor), tf.int32), 1)
        return size

    @functools.cached_property
    def _filled(self) -> tf.Tensor:
        """The part of `resized` that is not a tile's padding."""
        if not self.feed.tile:
            return self.resized
        shown, whole = self.record["window"][2:], tf.constant([self.feed.tile] * 2)
        if not self.feed.training and self.options.central_crop < 1:
            corner, whole = tf.split(geometry.central_window(whole, self.options.central_crop), 2)
            shown = tf.clip_by_value(shown - corner, 0, whole)
        return placement.covered(shown, whole, self.resized)

    @functools.cached_property
    def corner(self) -> tf.Tensor:
        if not self.feed.crop_to and not self.feed.scale_jitter:
            return tf.constant([0, 0])
        corner = geometry.random_corner(self._filled, self.size, self.seed_for("crop"))
        if (task := self.feed.foreground_task) is None:
            return corner
        mask = self._without_void(task, self._resized_mask(task.mask_feature))
        chance, seed = self.feed.foreground_chance, self.seed_for("foreground")
        return geometry.foreground_corner(mask, self._filled, self.size, chance, corner, seed)

    @functools.cached_property
    def extent(self) -> tf.Tensor:
        """The height and width of what is not padding."""
        if self.feed.inception_crop:
            return tf.constant(self.size)
        return tf.minimum(self._filled - self.corner, self.size)

    @functools.cached_property
    def image(self) -> tf.Tensor:
        """Resized, cropped or padded, and oriented. Missing values are NaN."""
        feed, size = self.feed, self.size
        if feed.inception_crop:
            resize = functools.partial(tf.image.resize, size=size)
            return self._resize(self.inception_pixels(), resize, size)
        image = self.pixels
        if feed.resizes_unevenly:
            resized, corner = self.resized, self.corner
            resize = functools.partial(geometry.resample, resized=resized, corner=corner, size=size)
            image = self._resize(image, resize, (resized[0], resized[1]), corner)
        else:
            if feed.resize_to and image.shape[:2].as_list() != list(feed.resize_to):
                resize = functools.partial(geometry.resize_image, size=feed.resize_to)
                image = self._resize(image, resize, feed.resize_to)
            if feed.crop_to:
                image = geometry.crop(image, self.corner, size)
        return geometry.orient(image, self.orientation)

    def inception_pixels(self) -> tf.Tensor:
        """The window, oriented and as float32, but not yet resized."""
        feed, (ratio, window) = self.feed, self.inception_window
        if feed.crops_while_decoding:
            image = decoding.decode_jpeg_window(self.record, ratio, window, feed, self.cache)
        else:
            image = geometry.cut(self.pixels, window)
        # Bytes are the quickest to flip and turn, and floats the quickest to resize.
        return tf.cast(geometry.orient(image, self.orientation), tf.float32)

    def _resize(
        self,
        image: tf.Tensor,
        resize: value_ops.Step,
        resized: tuple[tf.Tensor | int, tf.Tensor | int],
        corner: tf.Tensor | None = None,
    ) -> tf.Tensor:
        """`resize` goes to the size `resized`, and crops at any `corner`."""
        if not self.feed.levels.may_lack:
            return resize(image)

        def resize_mask(mask: tf.Tensor) -> tf.Tensor:
            mask = geometry.resize_mask(mask, resized)
            return mask if corner is None else geometry.crop(mask, corner, self.size)

        return value_ops.resize_around_gaps(image, resize, resize_mask)

    @functools.cached_property
    def unpadded(self) -> tf.Tensor:
        """Uint8 (height, width, 1): 0 at padding."""
        return geometry.oriented_rectangle(self.extent, self.size, self.orientation)

    def _resized_mask(self, name: str) -> tf.Tensor:
        mask = decoding.decode(self.record, name, self.feed)
        if self.feed.resizes_unevenly:
            return geometry.resize_mask(mask, (self.resized[0], self.resized[1]))
        return geometry.resize_mask(mask, self.feed.resize_to) if self.feed.resize_to else mask

    def mask(self, name: str) -> tf.Tensor:
        """Void pixels become 0, since a loss refuses a number that is no class at any weight."""
        task = next((task for task in self.feed.masked_tasks if task.mask_feature == name), None)
        mask = self._placed_mask(name)
        return self._without_void(task, mask) if task else mask

    @property
    def mirrored(self) -> tf.Tensor:
        return geometry.is_mirrored(self.orientation)

    def points(self, fractions: tf.Tensor) -> tf.Tensor:
        return geometry.place_points(
            fractions, self.resized, self.corner, self.size, self.orientation
        )

    def valid_pixels(self) -> tf.Tensor:
        """0 at padding, at void pixels, and where any channel's value is missing."""
        valid = self.unpadded
        if self.feed.levels.may_lack:
            valid *= tf.cast(~tf.reduce_any(tf.math.is_nan(self.image), 2, True), tf.uint8)
        for task in self.feed.masked_tasks:
            if task.has_void:
                void = self._void(task, self._placed_mask(task.mask_feature))
                valid *= tf.cast(~void, tf.uint8)
        return valid

    def _void(self, task: Masked, mask: tf.Tensor) -> tf.Tensor:
        return task.void_tensor(self.record | {task.mask_feature: mask})

    def _without_void(self, task: Masked, mask: tf.Tensor) -> tf.Tensor:
        return mask * tf.cast(~self._void(task, mask), mask.dtype) if task.has_void else mask

    def _placed_mask(self, name: str) -> tf.Tensor:
        if name not in self._masks:
            mask = self._resized_mask(name)
            if self.feed.crop_to or self.feed.resizes_unevenly:
                mask = geometry.crop(mask, self.corner, self.size)
            self._masks[name] = geometry.orient(mask, self.orientation)
        return self._masks[name]


def evaluation_view(record: Example, feed: Feed) -> View:
    """Its seeds depend on the example's `index` alone."""
    seeds, index = Seeds(0, Host()), tf.cast(record["index"], tf.int64)
    return View(record, feed, lambda purpose: seeds.at(purpose, index))


def make_example(view: View, plan: DatasetPlan) -> Example:
    """What comes of the record itself. `finish_example` takes it from there."""
    example = {"image": make_image(view), **make_targets(view)}
    if plan.class_weights is not None and (label := view.feed.balanced):
        example["weight"] = tf.gather(plan.class_weights, view.record[label.feature])
    elif plan.weighted_task:
        example["weight"] = plan.weighted_task.even_weight(view.record)
    return example


def finish_example(example: Example, view: View, plan: DatasetPlan) -> Example:
    """Adds what the plan has for the example, and runs the hook."""
    example = example | _inputs(example["index"], plan)
    return apply_hook(_in_main_classes(example, plan), view)


def make_image(view: View) -> tf.Tensor:
    feed, size = view.feed, view.size
    if not feed.levels.is_plain:
        return _with_blanks(view)
    # A window averages 0.4 of the image. Jitter and scale where there are fewer pixels.
    is_small = feed.stored_size and 0.4 * math.prod(feed.stored_size) < math.prod(size)
    if feed.inception_crop and is_small and color_ops.scales_before_resizing(feed.options):
        return tf.image.resize(_color(view.inception_pixels(), view), size)
    return _color(view.image, view)


def _with_blanks(view: View) -> tf.Tensor:
    """The finished image, where a stored 0 is no padding, or values may be missing."""
    feed, levels, image = view.feed, view.feed.levels, view.image
    padding = view.unpadded == 0 if feed.pads or feed.crop_to else None
    blank = padding if levels.standardises else None
    if levels.may_lack:
        missing = tf.math.is_nan(image)
        if padding is not None:
            missing &= ~padding
        image = tf.where(tf.math.is_nan(image), 0.0, image)
        missing = tf.repeat(missing, len(levels.windows), 2) if len(levels.windows) > 1 else missing
        blank = missing if blank is None else missing | blank
    if levels.windows:
        image = value_ops.apply_windows(image, view.record, levels)
    if levels.may_lack and levels.windows:  # Jitter's mean counts them as black.
        image = _zero_where(missing, image)
    if padding is not None:
        image = _zero_where(padding, image)
    image = _color(image, view)
    return image if blank is None else _zero_where(blank, image)


def _zero_where(blank: tf.Tensor, image: tf.Tensor) -> tf.Tensor:
    """Most images have nothing to clear, and a `where` that broadcasts is slow."""
    return geometry.when(
        tf.reduce_any(blank), lambda own: tf.where(blank, tf.zeros([], own.dtype), own), image
    )


def make_targets(view: View) -> Example:
    """All that an example holds beside its image and its weight."""
    record, feed = view.record, view.feed
    example = {"index": record["index"]}
    for task in feed.tasks:
        example |= task.batch(view, feed.targets)
    if feed.has_valid_pixels and "valid_pixels" not in example:
        example["valid_pixels"] = view.valid_pixels()
    if not feed.training:
        if "original_size" in record:
            example["original_size"] = record["original_size"]
        else:
            example["original_size"] = decoding.size_of(decoding.decode(record, "image", feed))
        if feed.tile:
            example["window"] = record["window"]
    return example


def _inputs(index: tf.Tensor, plan: DatasetPlan) -> Example:
    """There may be hundreds, so those of one dtype are looked up at once."""
    inputs: Example = {}
    for dtype in dict.fromkeys(table.dtype for table in plan.inputs.values()):
        keys = [key for key, table in plan.inputs.items() if table.dtype == dtype]
        # Outside the graph, which TensorFlow copies with its constants whenever it optimizes it.
        with tf.init_scope(), tf.device("CPU"):
            rows = tf.constant(np.stack([plan.inputs[key] for key in keys], 1))
        inputs.update(zip(keys, tf.unstack(tf.gather(rows, index)), strict=True))
    return inputs


def _in_main_classes(example: Example, plan: DatasetPlan) -> Example:
    """Puts in soft labels, and gives an extra dataset's example the main one's classes."""
    changed = {"index": plan.batch_index(example["index"])}
    for key, table in plan.soft_targets.items():
        changed[key] = tf.gather(table, example["index"])
    for key, channels in plan.mask_channels.items():
        counts = tf.tensordot(tf.cast(example[key], tf.float32), np.float32(channels), 1)
        changed[key] = tf.cast(counts > 0, tf.uint8)
    for key, numbers in plan.class_numbers.items():
        classes = example[key]
        changed[key] = tf.where(classes < 0, -1, tf.gather(numbers, tf.maximum(classes, 0)))
        if numbers.min() < 0:
            changed |= _without_unwanted_boxes(example["boxes"], changed[key])
    return example | changed


def _without_unwanted_boxes(boxes: tf.Tensor, labels: tf.Tensor) -> Example:
    """Turns the rows whose class is -1 into padding, and moves them to the end."""
    is_kept = labels >= 0
    order = tf.argsort(tf.cast(~is_kept, tf.int32), stable=True)
    return {
        "boxes": tf.ensure_shape(
            tf.gather(tf.where(is_kept[:, None], boxes, -1), order), boxes.shape
        ),
        "box_labels": tf.ensure_shape(tf.gather(labels, order), labels.shape),
        "num_instances": tf.math.count_nonzero(is_kept, dtype=tf.int32),
    }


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
    options = view.options
    if view.feed.training and options.stain_jitter:
        image = color_ops.jitter_stains(image, options.stain_jitter, view.seed_for("stain"))
    if view.feed.training and options.color_jitter:
        image = color_ops.jitter_colors(image, options.color_jitter, view.seed_for("color"))
    return color_ops.finish(image, options, view.feed.levels)


def _run_hook(hook: Hook, example: Example, seed: tf.Tensor) -> Example:
    """Runs the user's function, and holds its result to what every batch promises."""
    # As `Dataset.map` would, so that the hook may use `if` on tensors.
    result = tf.function(hook)(dict(example), seed)
    if not isinstance(result, dict) or not result.keys() >= example.keys():
        raise UsageError(
            f"A hook must return a dict with at least the keys it was given: {', '.join(example)}."
        )
    for name, value in result.items():
        if not isinstance(value, tf.Tensor) or value.dtype not in _DEVICE_DTYPES:
            allowed = ", ".join(dtype.name for dtype in _DEVICE_DTYPES)
            kind = value.dtype.name if isinstance(value, tf.Tensor) else type(value).__name__
            raise UsageError(f"The hook's {name!r} is {kind}; a batch holds tensors of {allowed}.")
        if not value.shape.is_fully_defined():
            raise UsageError(
                f"The hook's {name!r} has the shape {value.shape}, and a batch must be static. "
                "State the shape with tf.ensure_shape."
            )
    return result
