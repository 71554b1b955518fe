"""What is done to a whole batch: MixUp and CutMix, and the tuples that Keras takes."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.pipeline.feed import Feed
from sartorius_cassava_datasets.pipeline.graph.color_ops import to_dtype
from sartorius_cassava_datasets.pipeline.graph.seeds import Seeds
from sartorius_cassava_datasets.pipeline.preprocess import Example
from sartorius_cassava_datasets.tasks.protocols.storing import Masked


class _Mix(NamedTuple):
    """How each image of a batch is mixed with the one before it."""

    own: tf.Tensor
    """The part of the result that is the row's own."""
    pastes: tf.Tensor
    """True for CutMix, which takes `box` from the partner. MixUp blends the whole images."""
    box: tf.Tensor
    """(y, x, height, width)."""


def mix(step: tf.Tensor, batch: Example, feed: Feed, seeds: Seeds) -> Example:
    """Mixes images, targets and weights with those of the row before. `index` stays the row's."""
    draw = _draw_mix(step, batch["image"].shape[1:3], feed, seeds)

    def blend(images: tf.Tensor) -> tf.Tensor:
        values = tf.cast(images, tf.float32)
        return to_dtype(draw.own * values + (1 - draw.own) * _partners(values), images.dtype)

    mixed = {"image": _mix_images(batch["image"], blend, draw, feed)}
    if feed.marks_no_data:
        valid = batch["valid_pixels"]
        mixed["valid_pixels"] = _mix_images(valid, lambda own: own * _partners(own), draw, feed)
    for key in batch.keys() & set(feed.mixed_keys):
        mixed[key] = draw.own * batch[key] + (1 - draw.own) * _partners(batch[key])
    return batch | mixed


def _draw_mix(step: tf.Tensor, size: tf.TensorShape, feed: Feed, seeds: Seeds) -> _Mix:
    options = feed.options
    choice, *place = tf.unstack(tf.random.stateless_uniform([3], seeds.at("mix", step)))

    def mixup() -> _Mix:
        own = _beta(options.mixup, seeds.at("mixup", step))
        return _Mix(own, tf.constant(False), tf.zeros([4], tf.int32))

    def cutmix() -> _Mix:
        half = tf.sqrt(1 - _beta(options.cutmix, seeds.at("cutmix", step))) / 2
        spans = [
            tf.abs((tf.range(side, dtype=tf.float32) + 0.5) / side - centre) < half
            for side, centre in zip(size, place, strict=True)
        ]
        corner = [tf.argmax(span, output_type=tf.int32) for span in spans]
        down, across = (tf.math.count_nonzero(span, dtype=tf.int32) for span in spans)
        # Measured after the edges have cut the box.
        own = 1 - tf.cast(down * across, tf.float32) / (size[0] * size[1])
        return _Mix(own, tf.constant(True), tf.stack([*corner, down, across]))

    if options.mixup and options.cutmix:
        return tf.cond(choice < 0.5, mixup, cutmix)
    return mixup() if options.mixup else cutmix()


def _mix_images(
    images: tf.Tensor, blend: Callable[[tf.Tensor], tf.Tensor], draw: _Mix, feed: Feed
) -> tf.Tensor:
    def paste() -> tf.Tensor:
        rows, height, _, channels = images.shape
        top, left, down, across = tf.unstack(draw.box * [1, channels, 1, channels])
        # Splits and joins copy whole runs of values, where `where` and updates go one by one.
        flat = tf.reshape(images, [rows, height, -1])
        above, band, below = tf.split(flat, tf.stack([top, down, -1]), 1, 3)
        before, box, after = tf.split(band, tf.stack([left, across, -1]), 2, 3)
        band = tf.concat([before, _partners(box), after], 2)
        return tf.reshape(tf.concat([above, band, below], 1), images.shape)

    if feed.options.mixup and feed.options.cutmix:
        return tf.ensure_shape(tf.cond(draw.pastes, paste, lambda: blend(images)), images.shape)
    return paste() if feed.options.cutmix else blend(images)


def _beta(alpha: float, seed: tf.Tensor) -> tf.Tensor:
    # In float32, both draws of a small alpha often underflow.
    draws = tf.random.stateless_gamma([2], seed, tf.constant(alpha, tf.float64), dtype=tf.float64)
    return tf.cast(draws[0] / tf.reduce_sum(draws), tf.float32)


def _partners(values: tf.Tensor) -> tf.Tensor:
    return tf.concat([values[-1:], values[:-1]], 0)


def supervised(batch: Example, feed: Feed) -> tuple:
    """(image, target), with weights where some rows or pixels count less."""
    name, task = feed.targets[0], feed.supervised_task
    weight = batch.get("weight")
    if "valid" in batch:
        valid = tf.cast(batch["valid"], tf.float32)
        weight = valid if weight is None else valid * weight
    if feed.labels_with_gaps:
        return _with_label_weights(batch, feed, weight)
    image, target = feed.model_input(batch), task.supervised(batch, name)
    if feed.has_gaps:  # A weight of 0 would not keep NaN out of a loss.
        is_missing = tf.math.is_nan(target)
        known = tf.cast(~is_missing, tf.float32)
        weights = known if weight is None else known * weight[:, None]
        return image, tf.where(is_missing, 0.0, target), weights
    has_mask = isinstance(task, Masked)
    form = feed.options.weights_for
    by_pixel = has_mask and not isinstance(target, dict) and form != "images"
    pixels = batch.get("valid_pixels") if by_pixel else None
    if task in feed.void_aware_tasks and feed.has_void and isinstance(target, dict):
        target |= {"valid_pixels": batch["valid_pixels"]}
    elif has_mask and feed.has_void and form == "images":
        raise UsageError(feed.needs_pixel_weights())
    if weight is None and pixels is None:
        return image, target
    if not by_pixel or isinstance(target, dict):
        return image, target, weight

    # Keras's losses and IoU metrics fail on one weight a row where there is a value a pixel.
    weights = tf.ones(target.shape[:3]) if pixels is None else tf.cast(pixels[..., 0], tf.float32)
    if weight is not None:
        weights *= weight[:, None, None]
    if form == "pixels" or "weight" in batch:
        return image, target, weights
    # A last axis of 1 also suits a loss with a value an image, but that loss then takes the mean
    # weight for every row. So it must not be given class weights, nor blank rows.
    if "valid" in batch:
        count = tf.math.count_nonzero(batch["valid"], dtype=tf.int32)
        rows = tf.range(target.shape[0]) % tf.maximum(count, 1)
        image, target = tf.nest.map_structure(lambda part: tf.gather(part, rows), (image, target))
    return image, target, weights[..., None]


def _with_label_weights(batch: Example, feed: Feed, weight: tf.Tensor | None) -> tuple:
    """A missing label has the weight 0, and the class 0, since a loss refuses -1 at any weight."""
    labels, weights = {}, {}
    for name in feed.labels_with_gaps:
        label = batch[name]
        is_known = label >= 0 if label.shape.rank == 1 else tf.reduce_any(label > 0, 1)
        known = tf.cast(is_known, tf.float32)
        labels[name] = tf.maximum(label, 0)
        weights[name] = known if weight is None else known * weight
    if len(labels) == 1:
        return feed.model_input(batch), labels[name], weights[name]
    return feed.model_input(batch), labels, weights
