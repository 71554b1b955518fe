"""MixUp and CutMix, on a host's batch: each row is mixed with the row before it."""

from __future__ import annotations

from typing import Any, NamedTuple

import tensorflow as tf

from sartorius_cassava_datasets.pipeline.colors import to_dtype
from sartorius_cassava_datasets.pipeline.feed import Feed
from sartorius_cassava_datasets.pipeline.maps import plain_map
from sartorius_cassava_datasets.pipeline.preprocess import Example
from sartorius_cassava_datasets.pipeline.seeds import Seeds

_CALLS = 2


class _Mix(NamedTuple):
    own: tf.Tensor
    pastes: tf.Tensor
    box: tf.Tensor


def mixed(batches: tf.data.Dataset, feed: Feed, seeds: Seeds, first_step: int) -> tf.data.Dataset:
    """Mixes images, targets and weights, if `feed` asks for it. `index` stays the row's own."""

    def mix_batch(step: tf.Tensor, batch: Example) -> Example:
        mix = draw_mix(step, batch["image"].shape[1:3], feed, seeds)
        return mix_targets(batch, mix, feed) | {"image": _mix_images(batch["image"], mix, feed)}

    return plain_map(batches.enumerate(first_step), mix_batch, _CALLS) if feed.mixes else batches


def draw_mix(step: tf.Tensor, size: Any, feed: Feed, seeds: Seeds) -> _Mix:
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


def mix_targets(batch: Example, mix: _Mix, feed: Feed) -> Example:
    names = batch.keys() & {*feed.targets, "weight"}
    return batch | {n: mix.own * batch[n] + (1 - mix.own) * _partners(batch[n]) for n in names}


def _mix_images(images: tf.Tensor, mix: _Mix, feed: Feed) -> tf.Tensor:
    def blend() -> tf.Tensor:
        values = tf.cast(images, tf.float32)
        return to_dtype(mix.own * values + (1 - mix.own) * _partners(values), images.dtype)

    def paste() -> tf.Tensor:
        rows, height, _, channels = images.shape
        top, left, down, across = tf.unstack(mix.box * [1, channels, 1, channels])
        # Splits and joins copy whole runs of values, where `where` goes one by one.
        flat = tf.reshape(images, [rows, height, -1])
        above, band, below = tf.split(flat, tf.stack([top, down, -1]), 1, 3)
        before, box, after = tf.split(band, tf.stack([left, across, -1]), 2, 3)
        band = tf.concat([before, _partners(box), after], 2)
        return tf.reshape(tf.concat([above, band, below], 1), images.shape)

    if feed.options.mixup and feed.options.cutmix:
        return tf.ensure_shape(tf.cond(mix.pastes, paste, blend), images.shape)
    return paste() if feed.options.cutmix else blend()


def _beta(alpha: float, seed: tf.Tensor) -> tf.Tensor:
    # In float32, both draws of a small alpha often underflow.
    draws = tf.random.stateless_gamma([2], seed, tf.constant(alpha, tf.float64), dtype=tf.float64)
    return tf.cast(draws[0] / tf.reduce_sum(draws), tf.float32)


def _partners(values: tf.Tensor) -> tf.Tensor:
    return tf.concat([values[-1:], values[:-1]], 0)
