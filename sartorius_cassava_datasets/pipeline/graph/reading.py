"""Reads a host's records from the shards: once in their stored order, or shuffled for ever.

Each record has its number among the host's records, by which all that is known beforehand (its
image, its class, its place in a shard) is looked up in tables. The order is drawn alike whether the
records themselves go through the shuffle, or only their numbers.
"""

from __future__ import annotations

import math
import os
from typing import NamedTuple, TypeAlias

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

Ticket: TypeAlias = "tf.Tensor | tuple[tf.Tensor, tf.Tensor]"
"""A record's number, alone or with its bytes. `serialized` gives the record for either."""

SHUFFLE_BYTES = 512 << 20
_OPEN_SHARDS = 16
_READ_BUFFER_BYTES = 256 << 10
_LARGE_RECORD_BYTES = 64 << 10
_NUMBERS_AT_ONCE = 256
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


def read_forever(plan: DatasetPlan, seeds: Seeds, start: int, *, cached: bool) -> tf.data.Dataset:
    """Yields (position, `Ticket`) from the position `start` on.

    Each epoch is shuffled from its own number, so resuming passes over those that are done.
    A local record is left to be read when it is needed, if ever: that spares the shuffle's memory.
    But reading shards through is quicker from a bucket, and for small records that no cache keeps.
    """
    shards = _shards(plan)
    buffer_size = min(len(plan.taken), max(SHUFFLE_BYTES // _record_bytes(plan.prepared), 4))
    streams = not is_local(plan.prepared.path) or (has_small_records(plan.prepared) and not cached)

    @_without_autograph
    def read_epoch(epoch: tf.Tensor) -> tf.data.Dataset:
        # `shuffle` mixes in the global seed. While tracing, this fixes it for this graph only.
        if not tf.executing_eagerly():
            tf.random.set_seed(1)
        shard_seed, record_seed = tf.unstack(seeds.integers("order", epoch, 2))
        order = tf.data.Dataset.from_tensor_slices(shards)
        order = order.shuffle(len(shards.path), shard_seed, reshuffle_each_iteration=False)
        tickets = _read(plan, order, _OPEN_SHARDS) if streams else _numbers(plan, order)
        if plan.sampling:
            offsets = seeds.integers("balance", epoch, len(plan.sampling.quotas))
            copies = _copies(_numbers(plan, order), plan, plan.sampling, offsets)
            tickets = tf.data.Dataset.zip((tickets, copies)).flat_map(_repeat)
        return tickets.shuffle(buffer_size, record_seed, reshuffle_each_iteration=False)

    first_epoch, done = divmod(start, len(plan.taken))
    tickets = tf.data.Dataset.counter(first_epoch).flat_map(read_epoch).skip(done)
    # What is held ahead feeds the model while the next epoch fills its buffer.
    if streams:
        return tickets.prefetch(buffer_size).enumerate(start)
    return tickets.batch(_NUMBERS_AT_ONCE).prefetch(2).unbatch().enumerate(start)


def number_of(ticket: Ticket) -> tf.Tensor:
    return ticket[0] if isinstance(ticket, tuple) else ticket


def serialized(ticket: Ticket, plan: DatasetPlan) -> tf.Tensor:
    """The record, its checksums checked."""
    if isinstance(ticket, tuple):
        return ticket[1]
    prepared, records = plan.prepared, plan.prepared.records_of(plan.split)
    places = [prepared.places[records[at]] for at in plan.positions]
    files, file_numbers = np.unique([shard.file for shard, _ in places], return_inverse=True)
    paths = [os.fsencode(prepared.path / file) for file in files]
    offsets = np.array([shard.offsets[number] for shard, number in places], np.int64)
    # `tf.data.TFRecordDataset` takes no offset.
    rest = tf.raw_ops.TFRecordDatasetV2(
        filenames=tf.gather(paths, tf.gather(file_numbers, ticket)),
        compression_type="",
        buffer_size=0,
        byte_offsets=tf.gather(offsets, ticket),
    )
    strings = {"output_types": [tf.string], "output_shapes": [[]]}
    first = tf.raw_ops.TakeDataset(input_dataset=rest, count=1, **strings)
    first = tf.raw_ops.AssertCardinalityDataset(input_dataset=first, cardinality=1, **strings)
    return tf.raw_ops.DatasetToSingleElement(dataset=first, **strings)[0]


def has_small_records(prepared: Prepared) -> bool:
    return _record_bytes(prepared) < _LARGE_RECORD_BYTES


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
    is_buffered = has_small_records(plan.prepared) or not is_local(plan.prepared.path)
    buffer_bytes = _READ_BUFFER_BYTES if is_buffered else 0

    @_without_autograph
    def read_shard(shard: _Shards) -> tf.data.Dataset:
        records = tf.data.TFRecordDataset(shard.path, buffer_size=buffer_bytes)
        return tf.data.Dataset.zip((_shard_numbers(shard), records.skip(shard.skip)))

    calls = tf.data.AUTOTUNE if _parallel_reading_pays(plan.prepared) else None
    records = shards.interleave(read_shard, cycle_length, 1, num_parallel_calls=calls)
    # A shard that was cut between two records has no wrong checksum.
    records = records.apply(tf.data.experimental.assert_cardinality(len(plan.positions)))
    return _only_taken(records, plan)


def _numbers(plan: DatasetPlan, shards: tf.data.Dataset) -> tf.data.Dataset:
    """The numbers that `_read` gives in training. No file is opened."""
    return _only_taken(shards.interleave(_shard_numbers, _OPEN_SHARDS, 1), plan)


@_without_autograph
def _shard_numbers(shard: _Shards) -> tf.data.Dataset:
    return tf.data.Dataset.range(shard.first_number, shard.first_number + shard.take)


def _only_taken(tickets: tf.data.Dataset, plan: DatasetPlan) -> tf.data.Dataset:
    if len(plan.taken) == len(plan.positions):
        return tickets
    is_taken = np.isin(plan.positions, plan.taken)
    return tickets.filter(_without_autograph(lambda number, *_: tf.gather(is_taken, number)))


def _copies(
    numbers: tf.data.Dataset, plan: DatasetPlan, sampling: Sampling, offsets: tf.Tensor
) -> tf.data.Dataset:
    """How often an epoch shows each record: those of rare classes more than once, and others never.

    This is systematic sampling: a class's records lie end to end, each as long as its quota, and
    one is taken at every stride of its count, from a random offset. So a class yields exactly its
    quota, and the epoch keeps the length that resuming relies on.
    """
    class_of = np.zeros(len(plan.positions), np.int32)
    class_of[np.subtract(plan.taken, plan.positions.start)] = sampling.classes
    # With the records sorted by class, all but the offsets are the same in every epoch.
    classes = np.sort(sampling.classes)
    ranks = np.arange(len(classes)) - np.searchsorted(classes, classes)
    quotas, strides = np.array([sampling.quotas, sampling.counts], np.int64)[:, classes]

    @_without_autograph
    def count(epoch: tf.Tensor) -> tf.Tensor:
        starts = tf.gather(offsets, classes) + ranks * quotas
        copies = (starts + quotas) // strides - starts // strides
        by_class = tf.argsort(tf.gather(class_of, epoch), stable=True)
        return tf.gather(copies, tf.math.invert_permutation(by_class))

    return numbers.batch(len(classes)).map(count).unbatch()


@_without_autograph
def _repeat(ticket: Ticket, copies: tf.Tensor) -> tf.data.Dataset:
    return tf.data.Dataset.from_tensors(ticket).repeat(copies)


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
