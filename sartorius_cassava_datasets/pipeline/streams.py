"""One host's endless stream of training examples from one dataset."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence

import tensorflow as tf

from sartorius_cassava_datasets.pipeline import graph_reading
from sartorius_cassava_datasets.pipeline.balancing import balance, favour_foreground
from sartorius_cassava_datasets.pipeline.feed import Feed
from sartorius_cassava_datasets.pipeline.graph_examples import make_example
from sartorius_cassava_datasets.pipeline.maps import plain_map
from sartorius_cassava_datasets.pipeline.mixing import mixed
from sartorius_cassava_datasets.pipeline.preprocess import Example
from sartorius_cassava_datasets.pipeline.seeds import Seeds
from sartorius_cassava_datasets.pipeline.views import View
from sartorius_cassava_datasets.store.manifest import ExampleRow


@dataclasses.dataclass(frozen=True)
class Run:
    """What `train_dataset` is told beside the data and its preprocessing."""

    seeds: Seeds
    start: int
    """The position of the first example."""
    rows: int
    """Of one of this host's batches."""
    pure_graph: bool
    cache_bytes: int
    parts: int = 1
    """How many datasets share the cache."""

    def batches(self, examples: tf.data.Dataset, feed: Feed) -> tf.data.Dataset:
        batches = examples.batch(self.rows, drop_remainder=True)
        return mixed(batches, feed, self.seeds, self.start // self.rows)


def training_stream(
    share: graph_reading.Share,
    rows: Sequence[ExampleRow],
    run: Run,
    adjust: Callable[[Example], Example] | None = None,
    weigh: Callable[[Example], tf.Tensor] | None = None,
) -> tf.data.Dataset:
    """Batches; or, with `adjust`, single examples, which it changes before the user's hook."""
    seeds = run.seeds
    own_weights, resample = balance(share.feed, share, rows, seeds)
    weigh = weigh or own_weights
    if share.feed.foreground_feature:
        chance, resample = favour_foreground(share.feed, share, seeds)
        feed = dataclasses.replace(share.feed, foreground_chance=chance)
        share = dataclasses.replace(share, feed=feed)

    def view(position: tf.Tensor, record: Example) -> View:
        return View(record, share.feed, functools.partial(seeds.at, position=position))

    def prepare(position: tf.Tensor, record: Example) -> Example:
        return make_example(view(position, record), weigh, adjust)

    def batched(examples: tf.data.Dataset) -> tf.data.Dataset:
        return examples if adjust else run.batches(examples, share.feed)

    return batched(
        plain_map(graph_reading.read_forever(share, seeds, run.start, resample), prepare)
    )
