"""Sampling under which every class fills an equal part of each epoch."""

from __future__ import annotations

from collections.abc import Sequence

import tensorflow as tf

from sartorius_cassava_datasets.feeding.preprocess import Example
from sartorius_cassava_datasets.feeding.seeds import Seeds


def resample_evenly(
    records: tf.data.Dataset,
    epoch: tf.Tensor,
    *,
    class_feature: str,
    counts: Sequence[int],
    seeds: Seeds,
) -> tf.data.Dataset:
    """Repeats records of rare classes and leaves out some of common ones, others each epoch.

    This is systematic sampling: a class's records lie end to end, each `quota` long, and one is
    taken every `count`, from a random start. So a class yields exactly its quota, and the epoch
    keeps the length that resuming relies on.
    """
    present = [label for label, count in enumerate(counts) if count]
    each, extra = divmod(sum(counts), len(present))
    quota_of = {label: each + (rank < extra) for rank, label in enumerate(present)}
    quotas = tf.constant([quota_of.get(label, 0) for label in range(len(counts))], tf.int64)
    strides = tf.constant([max(count, 1) for count in counts], tf.int64)

    def count_copies(reached: tf.Tensor, record: Example) -> tuple[tf.Tensor, tuple]:
        label = record[class_feature]
        after = reached + quotas * tf.one_hot(label, len(counts), dtype=tf.int64)
        copies = tf.reduce_sum(after // strides - reached // strides)
        return after, (record, copies)

    def repeat(record: Example, copies: tf.Tensor) -> tf.data.Dataset:
        return tf.data.Dataset.from_tensors(record).repeat(copies)

    starts = seeds.integers("balance", epoch, len(counts))
    return records.scan(starts, count_copies).flat_map(repeat)
