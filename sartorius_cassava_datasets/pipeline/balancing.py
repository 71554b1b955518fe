"""Weights and sampling that even out classes, or give masks their share of each epoch."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.parallel import ThreadRunner
from sartorius_cassava_datasets.pipeline import statistics
from sartorius_cassava_datasets.pipeline.feed import Feed
from sartorius_cassava_datasets.pipeline.graph_reading import NUMBER, Resample, Share
from sartorius_cassava_datasets.pipeline.maps import untouched
from sartorius_cassava_datasets.pipeline.preprocess import Example
from sartorius_cassava_datasets.pipeline.seeds import Seeds
from sartorius_cassava_datasets.store.manifest import ExampleRow
from sartorius_cassava_datasets.store.prepared import Prepared
from sartorius_cassava_datasets.store.record_decoding import decode_record
from sartorius_cassava_datasets.tasks.protocols import Weighted


def balance(
    feed: Feed, share: Share, rows: Sequence[ExampleRow], seeds: Seeds
) -> tuple[Callable[[Example], tf.Tensor] | None, Resample | None]:
    """What `Preprocess(balance=)` asks for: a record's weight, or an epoch's records."""
    task, prepared = feed.balanced, share.builder.prepared
    if feed.options.balance == "none":
        return None, None
    if isinstance(task, Weighted):
        if feed.options.balance == "sampling":
            raise UsageError(
                f"balance='sampling' needs one class for each image, not {task.feature!r}. "
                "Use balance='weights'."
            )
        if prepared.schema is None:
            raise UsageError(f"The imported values of {prepared.name} cannot be balanced.")
        return task.even_weight, None
    # Counted over the whole split, so that if one host refuses it, all do.
    label = feed.schema.label or statistics.label_of(prepared)
    kept = [row for row in rows if row.index not in share.left_out]
    classes = statistics.classes_of(prepared, kept, label)
    if feed.options.balance == "weights":
        weights = statistics.even_weights(statistics.class_counts(classes, label))
        return lambda record: tf.gather(weights, record[label.feature]), None
    # By index, since the order is drawn before any record is read.
    table = np.zeros(len(prepared.examples), np.int32)
    table[[row.index for row in kept]] = classes
    counts = statistics.class_counts(table[[rows[at].index for at in share.taken]].tolist(), label)
    present = [number for number, count in enumerate(counts) if count]
    each, extra = divmod(sum(counts), len(present))
    quota_of = {number: each + (rank < extra) for rank, number in enumerate(present)}
    quotas = [quota_of.get(number, 0) for number in range(len(counts))]
    return None, functools.partial(
        _resample, lambda record: tf.gather(table, record["index"]), counts, quotas, seeds
    )


def favour_foreground(feed: Feed, share: Share, seeds: Seeds) -> tuple[float, Resample]:
    """Returns `Feed.foreground_chance`, and the sampling of records that it counts on."""
    wanted = feed.options.foreground or 0.0
    flags = _foreground(share.builder.prepared, share.split, share.positions, feed)
    places = [at - share.positions.start for at in share.taken]
    flags, numbers = [flags[at] for at in places], np.take(share.numbers(), places)
    counts = [flags.count(False), flags.count(True)]
    if wanted and not counts[1]:
        raise UsageError(
            f"foreground is {wanted}, but none of this host's {len(flags)} examples of the split "
            f"{share.split!r} holds any mask."
        )
    quota = round(wanted * len(flags)) if all(counts) else counts[1]
    if feed.crop_to:  # An image that holds some mask has empty crops as well.
        quota = max(quota, counts[1])
    quotas = [len(flags) - quota, quota]
    classes = np.zeros(max(numbers) + 1, np.int32)
    classes[numbers] = flags
    resample = functools.partial(
        _resample, lambda record: tf.gather(classes, record[NUMBER]), counts, quotas, seeds
    )
    return (wanted * len(flags) / max(quota, 1) if feed.crop_to else 1.0), resample


def _foreground(prepared: Prepared, split: Any, positions: range, feed: Feed) -> list[bool]:
    task = feed.foreground_task
    assert task is not None
    if feed.tile and not task.has_void:  # The stored flags count void pixels too.
        return prepared.foreground(split)[positions.start : positions.stop]
    keys = {name: statistics.stored_key(prepared, name) for name in task.void_features}

    def holds_mask(place: tuple[int, int], /) -> bool:
        stored = decode_record(prepared.record(*place), prepared.features, keys.values())
        return bool(task.without_void({name: stored[key] for name, key in keys.items()}).any())

    places = prepared.records_of(split)[positions.start : positions.stop]
    return list(ThreadRunner().map(holds_mask, places))


def _resample(
    class_of: Callable[[Example], tf.Tensor],
    counts: Sequence[int],
    quotas: Sequence[int],
    seeds: Seeds,
    records: tf.data.Dataset,
    epoch: tf.Tensor,
) -> tf.data.Dataset:
    """Repeats records of rare classes and leaves out some of common ones, others each epoch.

    This is systematic sampling: a class's records lie end to end, each `quota` long, and one is
    taken every `count`, from a random start. So a class yields exactly its quota, and the epoch
    keeps the length that resuming relies on.
    """
    lengths = tf.constant(quotas, tf.int64)
    strides = tf.constant([max(count, 1) for count in counts], tf.int64)

    def count_copies(reached: tf.Tensor, record: Example) -> tuple[tf.Tensor, tuple]:
        after = reached + lengths * tf.one_hot(class_of(record), len(counts), dtype=tf.int64)
        copies = tf.reduce_sum(after // strides - reached // strides)
        return after, (record, copies)

    def repeat(record: Example, copies: tf.Tensor) -> tf.data.Dataset:
        return tf.data.Dataset.from_tensors(record).repeat(copies)

    starts = seeds.integers("balance", epoch, len(counts))
    return records.scan(starts, untouched(count_copies)).flat_map(untouched(repeat))
