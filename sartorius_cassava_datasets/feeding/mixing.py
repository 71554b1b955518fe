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
        return to_dtype(_blend(tf.cast(images, tf.float32), own), images.dtype), own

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
    inside = inside_y[:, None] & tf.repeat(inside_x, channels)[None, :]
    flat = tf.reshape(images, [rows, -1])
    mixed = tf.where(tf.reshape(inside, [1, -1]), _partners(flat), flat)
    pasted = tf.math.count_nonzero(inside_y) * tf.math.count_nonzero(inside_x)
    return tf.reshape(mixed, images.shape), 1 - tf.cast(pasted, tf.float32) / (height * width)
