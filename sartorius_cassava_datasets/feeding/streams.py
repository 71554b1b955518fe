"""One host's endless stream of training examples from one dataset."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence

import tensorflow as tf

from sartorius_cassava_datasets.feeding import reading
from sartorius_cassava_datasets.feeding.balancing import balance, favour_foreground
from sartorius_cassava_datasets.feeding.examples import make_example
from sartorius_cassava_datasets.feeding.preprocess import Example
from sartorius_cassava_datasets.feeding.seeds import Seeds
from sartorius_cassava_datasets.feeding.views import View
from sartorius_cassava_datasets.store.manifest import ExampleRow


def training_examples(
    share: reading.Share,
    rows: Sequence[ExampleRow],
    seeds: Seeds,
    start: int,
    adjust: Callable[[Example], Example] | None = None,
    weigh: Callable[[Example], tf.Tensor] | None = None,
) -> tf.data.Dataset:
    """From position `start` on. `adjust` changes an example before the user's hook sees it."""
    feed = share.feed
    own_weights, resample = balance(feed, share, rows, seeds)
    if feed.foreground_feature:
        chance, resample = favour_foreground(feed, share, seeds)
        feed = dataclasses.replace(feed, foreground_chance=chance)

    def prepare(position: tf.Tensor, record: Example) -> Example:
        view = View(record, feed, lambda purpose: seeds.at(purpose, position))
        return make_example(view, weigh or own_weights, adjust)

    return plain_map(reading.read_forever(share, seeds, start, resample), prepare)


def plain_map(
    dataset: tf.data.Dataset, function: Callable, calls: int | None = tf.data.AUTOTUNE
) -> tf.data.Dataset:
    # AutoGraph would spend seconds rewriting code that has no control flow on tensors.
    plain = tf.autograph.experimental.do_not_convert(function)
    return dataset.map(plain, num_parallel_calls=calls, deterministic=True if calls else None)
