"""Reads a host's records from the shards: once in their stored order, or shuffled for ever.

Records stay serialized until they are preprocessed. Each travels with its number among the host's
records, by which all that is known beforehand (its image, its class) is looked up in tables.
"""

from __future__ import annotations

import math
import os
from typing import NamedTuple

import numpy as np
import tensorflow as tf
import tensorflow_datasets as tfds

from sartorius_cassava_datasets import tfds_internals
from sartorius_cassava_datasets.io.buckets import require_tensorflow_reads
from sartorius_cassava_datasets.io.paths import is_local
from sartorius_cassava_datasets.parallel import usable_cores
from sartorius_cassava_datasets.pipeline.graph.seeds import Seeds
from sartorius_cassava_datasets.pipeline.planning import DatasetPlan, Sampling
from sartorius_cassava_datasets.store.prepared import Prepared

_Record = tuple[tf.Tensor, tf.Tensor]
"""Its number, and its bytes."""

SHUFFLE_BYTES = 512 << 20
_OPEN_SHARDS = 16
_READ_BUFFER_BYTES = 256 << 10
_UNBUFFERED_RECORD_BYTES = 64 << 10
# Parallel reading holds about 100 records ahead, which is too much of records larger than this.
_PARALLEL_RECORD_BYTES = 2 << 20
# One thread reads local files as fast as this many cores preprocess, and saves the hand-overs.
_CORES_FOR_ONE_READER = 4


# AutoGraph would spend seconds rewriting code that has no control flow on tensors.
_without_autograph = tf.autograph.experimental.do_not_convert


class _Shards(NamedTuple):
    """Which records to take from which files. Each field has a value for each shard."""

    path: np.ndarray
    skip: np.ndarray
    take: np.ndarray
    first_number: np.ndarray


def read_once(plan: DatasetPlan) -> tf.data.Dataset:
    """Yields (number, serialized record) in the stored order."""
    return _read(plan, tf.data.Dataset.from_tensor_slices(_shards(plan)), cycle_length=1)


def read_forever(plan: DatasetPlan, seeds: Seeds, start: int) -> tf.data.Dataset:
    """Yields (position, (number, serialized record)) from the position `start` on.

    Each epoch is shuffled from its own number, so resuming passes over those that are done.
    """
    shards = _shards(plan)
    buffer_size = min(len(plan.taken), max(SHUFFLE_BYTES // _record_bytes(plan.prepared), 4))

    @_without_autograph
    def read_epoch(epoch: tf.Tensor) -> tf.data.Dataset:
        # `shuffle` mixes in the global seed. While tracing, this fixes it for this graph only.
        if not tf.executing_eagerly():
            tf.random.set_seed(1)
        shard_seed, record_seed = tf.unstack(seeds.integers("order", epoch, 2))
        order = tf.data.Dataset.from_tensor_slices(shards)
        order = order.shuffle(len(shards.path), shard_seed, reshuffle_each_iteration=False)
        records = _read(plan, order, _OPEN_SHARDS)
        if plan.sampling:
            offsets = seeds.integers("balance", epoch, len(plan.sampling.quotas))
            records = _resample(records, plan, plan.sampling, offsets)
        return records.shuffle(buffer_size, record_seed, reshuffle_each_iteration=False)

    first_epoch, done = divmod(start, len(plan.taken))
    records = tf.data.Dataset.counter(first_epoch).flat_map(read_epoch).skip(done)
    # These records feed the model while the next epoch fills its buffer.
    return records.prefetch(buffer_size).enumerate(start)


def _shards(plan: DatasetPlan) -> _Shards:
    """Cuts the split's shards down to the host's records.

    TFDS's own ways do not do: `input_context` needs a shard for each host, and `even_splits`
    piles the remainder of each `+` term on the first hosts.
    """
    require_tensorflow_reads(
        plan.prepared.path, ", or read them in place with scd.train_loader or scd.data_source"
    )
    paths, spans, first = [], [], 0
    for shard in _splits(plan.prepared)[plan.split].file_instructions:
        start = max(plan.positions.start - first, 0)
        stop = min(plan.positions.stop - first, shard.take)
        if start < stop:
            paths.append(os.fsencode(shard.filename))
            spans.append((shard.skip + start, stop - start, first + start - plan.positions.start))
        first += shard.take
    return _Shards(np.array(paths, bytes), *np.array(spans, np.int64).reshape(-1, 3).T)


def _read(plan: DatasetPlan, shards: tf.data.Dataset, cycle_length: int) -> tf.data.Dataset:
    """Takes a record of each open shard in turn. The order is the same on any number of threads."""
    # A buffer saves calls for small records and for buckets. Otherwise it costs one more copy.
    is_large = _record_bytes(plan.prepared) >= _UNBUFFERED_RECORD_BYTES
    buffer_bytes = 0 if is_large and is_local(plan.prepared.path) else _READ_BUFFER_BYTES

    @_without_autograph
    def read_shard(shard: _Shards) -> tf.data.Dataset:
        numbers = tf.data.Dataset.range(shard.first_number, shard.first_number + shard.take)
        records = tf.data.TFRecordDataset(shard.path, buffer_size=buffer_bytes)
        return tf.data.Dataset.zip((numbers, records.skip(shard.skip)))

    calls = tf.data.AUTOTUNE if _parallel_reading_pays(plan.prepared) else None
    records = shards.interleave(read_shard, cycle_length, 1, num_parallel_calls=calls)
    # A shard that was cut between two records has no wrong checksum.
    records = records.apply(tf.data.experimental.assert_cardinality(len(plan.positions)))
    if len(plan.taken) == len(plan.positions):
        return records
    is_taken = np.isin(plan.positions, plan.taken)
    return records.filter(_without_autograph(lambda number, _: tf.gather(is_taken, number)))


def _resample(
    records: tf.data.Dataset, plan: DatasetPlan, sampling: Sampling, offsets: tf.Tensor
) -> tf.data.Dataset:
    """Repeats records of rare classes and leaves out some of common ones, others each epoch.

    This is systematic sampling: a class's records lie end to end, each as long as its quota, and
    one is taken at every stride of its count, from a random offset. So a class yields exactly its
    quota, and the epoch keeps the length that resuming relies on.
    """
    classes = np.zeros(len(plan.positions), np.int32)
    classes[np.subtract(plan.taken, plan.positions.start)] = sampling.classes
    quotas, strides = np.array(sampling.quotas, np.int64), np.maximum(sampling.counts, 1)

    @_without_autograph
    def count_copies(
        reached: tf.Tensor, record: _Record
    ) -> tuple[tf.Tensor, tuple[_Record, tf.Tensor]]:
        number, _ = record
        after = (
            reached + tf.one_hot(tf.gather(classes, number), len(quotas), dtype=tf.int64) * quotas
        )
        return after, (record, tf.reduce_sum(after // strides - reached // strides))

    @_without_autograph
    def repeat(record: _Record, copies: tf.Tensor) -> tf.data.Dataset:
        return tf.data.Dataset.from_tensors(record).repeat(copies)

    return records.scan(offsets, count_copies).flat_map(repeat)


def _parallel_reading_pays(prepared: Prepared) -> bool:
    remote = not is_local(prepared.path)
    many_cores = usable_cores() > _CORES_FOR_ONE_READER
    return (remote or many_cores) and _record_bytes(prepared) <= _PARALLEL_RECORD_BYTES


def _record_bytes(prepared: Prepared) -> int:
    """The mean size, as a power of two: the order must not hang on an encoder's last few bytes."""
    splits = _splits(prepared).values()
    mean = sum(split.num_bytes for split in splits) / sum(split.num_examples for split in splits)
    return 1 << math.ceil(math.log2(max(mean, 1)))


def _splits(prepared: Prepared) -> tfds.core.SplitDict:
    return tfds_internals.split_dict(prepared.manifest, prepared.path, prepared.view)
