"""MixUp and CutMix, on a host's batch: each row is mixed with the row before it."""

from __future__ import annotations

import tensorflow as tf

from sartorius_cassava_datasets.feeding.colors import to_dtype
from sartorius_cassava_datasets.feeding.feed import Feed
from sartorius_cassava_datasets.feeding.preprocess import Example
from sartorius_cassava_datasets.feeding.seeds import Seeds


def mix(step: tf.Tensor, batch: Example, *, feed: Feed, seeds: Seeds) -> Example:
    """Mixes images, targets and weights. `index` stays that of the row's own image."""
    images, options = batch["image"], feed.options
    choice, *place = tf.unstack(tf.random.stateless_uniform([3], seeds.at("mix", step)))

    def mixup() -> tuple[tf.Tensor, tf.Tensor]:
        own = _beta(options.mixup, seeds.at("mixup", step))
        values = tf.cast(images, tf.float32)
        # In this form, every step after the first is done in place.
        return to_dtype((_partners(values) - values) * (1 - own) + values, images.dtype), own

    def cutmix() -> tuple[tf.Tensor, tf.Tensor]:
        return _paste(images, _beta(options.cutmix, seeds.at("cutmix", step)), place)

    if options.mixup and options.cutmix:
        mixed, own = tf.cond(choice < 0.5, mixup, cutmix)
    else:
        mixed, own = mixup() if options.mixup else cutmix()
    blended: Example = {
        name: _blend(batch[name], own) for name in batch if name in (*feed.targets, "weight")
    }
    return {**batch, "image": tf.ensure_shape(mixed, images.shape), **blended}


def _beta(alpha: float, seed: tf.Tensor) -> tf.Tensor:
    # In float32, both draws of a small alpha often underflow.
    draws = tf.random.stateless_gamma([2], seed, tf.constant(alpha, tf.float64), dtype=tf.float64)
    return tf.cast(draws[0] / tf.reduce_sum(draws), tf.float32)


def _partners(values: tf.Tensor) -> tf.Tensor:
    return tf.concat([values[-1:], values[:-1]], 0)


def _blend(values: tf.Tensor, own: tf.Tensor) -> tf.Tensor:
    return own * values + (1 - own) * _partners(values)


def _paste(
    images: tf.Tensor, own: tf.Tensor, place: list[tf.Tensor]
) -> tuple[tf.Tensor, tf.Tensor]:
    """Pastes a box of the partner. Returns the part left, measured after the edges cut the box."""
    rows, height, width, channels = images.shape
    half = tf.sqrt(1 - own) / 2
    inside_y, inside_x = (
        tf.abs((tf.range(side, dtype=tf.float32) + 0.5) / side - centre) < half
        for side, centre in zip((height, width), place, strict=True)
    )
    top, left = (tf.argmax(inside, output_type=tf.int32) for inside in (inside_y, inside_x))
    down, across = (tf.math.count_nonzero(each, dtype=tf.int32) for each in (inside_y, inside_x))
    flat = tf.reshape(images, [rows, height, -1])
    # Splits and joins copy whole runs of values, where `where` and strided updates go one by one.
    above, band, below = tf.split(flat, tf.stack([top, down, -1]), 1, 3)
    before, box, after = tf.split(band, tf.stack([left * channels, across * channels, -1]), 2, 3)
    mixed = tf.concat([above, tf.concat([before, _partners(box), after], 2), below], 1)
    return tf.reshape(mixed, images.shape), 1 - tf.cast(down * across, tf.float32) / (
        height * width
    )
