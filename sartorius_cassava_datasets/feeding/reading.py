"""A host's part of a split, read by TFDS with the images still encoded."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_datasets as tfds

from sartorius_cassava_datasets.feeding.feed import Feed
from sartorius_cassava_datasets.feeding.preprocess import Example
from sartorius_cassava_datasets.feeding.seeds import Seeds
from sartorius_cassava_datasets.formats.paths import is_local
from sartorius_cassava_datasets.parallel import usable_cores

Resample = Callable[[tf.data.Dataset, tf.Tensor], tf.data.Dataset]
"""From an epoch's records and its number to as many records."""

NUMBER = "record/number"
"""Under this key, a record's place among all those of the dataset."""

SHUFFLE_BYTES = 512 << 20
_OPEN_SHARDS = 16
_READ_BUFFER_BYTES = 256 << 10
# Parallel reading holds about 100 records ahead, which is too much of records larger than this.
_PARALLEL_RECORD_BYTES = 2 << 20
# Parsing copies a record, which from this size on takes as long as reading it.
_SLOW_PARSE_BYTES = 1 << 20
# One thread reads local files as fast as this many cores preprocess, and saves the hand-overs.
_CORES_FOR_ONE_READER = 4


@dataclasses.dataclass(frozen=True)
class Share:
    """Consecutive records of a split, and the features to parse from them."""

    builder: Any
    split: Any
    positions: range
    feed: Feed
    stored_keys: Mapping[str, str] | None
    """As in `Contents`."""
    left_out: frozenset[int] = frozenset()
    """The indexes of images whose records are passed over."""
    values: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    """Features that are looked up by `index`, and not read."""

    @functools.cached_property
    def taken(self) -> Sequence[int]:
        """The positions of the records that are not left out."""
        if not self.left_out:
            return self.positions
        rows = self.builder.prepared.rows(self.split)
        return [at for at in self.positions if rows[at].index not in self.left_out]

    def pieces(self) -> list[Any]:
        """Cuts the split's file instructions down to the positions.

        TFDS's own ways do not do: `input_context` needs a shard for each host, and `even_splits`
        piles the remainder of each `+` term on the first hosts.
        """
        pieces, first = [], 0
        for piece in self.builder.info.splits[self.split].file_instructions:
            start = max(self.positions.start - first, 0)
            stop = min(self.positions.stop - first, piece.take)
            if start < stop:
                pieces.append(piece.replace(skip=piece.skip + start, take=stop - start))
            first += piece.take
        return pieces

    @functools.cached_property
    def _first_numbers(self) -> dict[str, int]:
        shards = self.builder.prepared.shards
        lengths = (len(shard.indexes) for shard in shards.values())
        return dict(zip(shards, itertools.accumulate(lengths, initial=0), strict=False))

    def numbers(self) -> list[int]:
        """The `NUMBER` of each record."""
        return [
            self._first_numbers[os.path.basename(piece.filename)] + piece.skip + taken
            for piece in self.pieces()
            for taken in range(piece.take)
        ]

    def _numbered(self, record: Example) -> Example:
        """Turns TFDS's "<file>__<n>" into `NUMBER`. An imported record gets our keys, too."""
        file, own = (
            tf.strings.regex_replace(record["tfds_id"], pattern, "")
            for pattern in ("__[0-9]+$", "^.*__")
        )
        shard = tf.argmax(tf.cast(tf.equal(list(self._first_numbers), file), tf.int32))
        number = tf.gather(list(self._first_numbers.values()), shard)
        number += tf.strings.to_number(own, tf.int32)
        if self.stored_keys is None:
            return {**record, NUMBER: number}
        shards = self.builder.prepared.shards.values()
        indexes = np.concatenate([shard.indexes for shard in shards], dtype=np.int32)
        named = {name: record[key] for name, key in self.stored_keys.items() if key in record}
        return {**named, NUMBER: number, "index": tf.gather(indexes, number)}

    def read(
        self, *, parallel: bool, shuffle_files: bool = False, **settings: Any
    ) -> tf.data.Dataset:
        """The order does not depend on `parallel`."""
        names = self.feed.features
        keys = self.stored_keys or {name: name for name in names}
        wanted = {key for name, key in keys.items() if name in names and name not in self.values}
        # Raw pixels stay bytes too, since copying them here would hold up the one reading thread.
        pictures = names & {"image", *self.feed.schema.masks}
        encoded = {keys[name]: tfds.decode.SkipDecoding() for name in pictures}
        numbered = bool(self.stored_keys or self.feed.foreground_feature)
        pieces = self.pieces()
        config = tfds.ReadConfig(
            experimental_interleave_sort_fn=lambda _: pieces,
            # TFDS would keep a small dataset in memory, in the order of its first epoch.
            try_autocache=False,
            skip_prefetch=True,
            add_tfds_id=numbered,
            override_buffer_size=_READ_BUFFER_BYTES,
            **settings,
        )
        if not parallel:
            # Set afterwards, because the constructor takes None for AUTOTUNE.
            slow_to_parse = _record_bytes(self.builder) >= _SLOW_PARSE_BYTES
            config.num_parallel_calls_for_decode = 2 if slow_to_parse else None
            config.num_parallel_calls_for_interleave_files = None
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The `deterministic` argument has no effect")
            records = self.builder.as_dataset(
                split=self.split,
                shuffle_files=shuffle_files,
                decoders=tfds.decode.PartialDecoding(wanted, decoders=encoded),
                read_config=config,
            )
        plain = tf.autograph.experimental.do_not_convert
        records = records.map(plain(self._numbered)) if numbered else records
        if self.left_out:
            kept = ~np.isin(range(len(self.builder.prepared.examples)), list(self.left_out))
            records = records.filter(plain(lambda record: tf.gather(kept, record["index"])))
        return records.map(plain(self._with_values)) if self.values else records

    def _with_values(self, record: Example) -> Example:
        return record | {
            key: tf.gather(table, record["index"]) for key, table in self.values.items()
        }


def read_once(share: Share) -> tf.data.Dataset:
    """The records in their stored order."""
    if not share.positions:
        # An idle host still needs a dataset of the right structure.
        return read_once(dataclasses.replace(share, positions=range(1))).take(0)
    return share.read(parallel=_parallel_reading_pays(share.builder), interleave_cycle_length=1)


def read_forever(
    share: Share,
    seeds: Seeds,
    start: int,
    resample: Resample | None = None,
) -> tf.data.Dataset:
    """Yields (position, record) from position `start` on, epoch after shuffled epoch.

    Each epoch is shuffled from its own number, so resuming passes over the epochs that are done
    and reads only the beginning of the current one.
    """
    count = len(share.taken)
    buffer = min(count, max(SHUFFLE_BYTES // _record_bytes(share.builder), 4))

    @tf.autograph.experimental.do_not_convert
    def read_epoch(epoch: tf.Tensor) -> tf.data.Dataset:
        # `shuffle` mixes in the global seed. While tracing, this fixes it for this graph only.
        if not tf.executing_eagerly():
            tf.random.set_seed(1)
        shard_seed, record_seed = tf.unstack(seeds.integers("order", epoch, 2))
        records = share.read(
            parallel=_parallel_reading_pays(share.builder),
            shuffle_files=True,
            shuffle_seed=shard_seed,
            shuffle_reshuffle_each_iteration=False,
            interleave_cycle_length=_OPEN_SHARDS,
            interleave_block_length=1,
        )
        if resample:
            records = resample(records, epoch)
        return records.shuffle(buffer, seed=record_seed, reshuffle_each_iteration=False)

    first_epoch, done = divmod(start, count)
    records = tf.data.Dataset.counter(first_epoch).flat_map(read_epoch).skip(done)
    # These records feed the model while the next epoch fills its buffer.
    return records.enumerate(start).prefetch(buffer)


def _parallel_reading_pays(builder: Any) -> bool:
    remote = not is_local(builder.data_dir)
    many_cores = usable_cores() > _CORES_FOR_ONE_READER
    return (remote or many_cores) and _record_bytes(builder) <= _PARALLEL_RECORD_BYTES


def _record_bytes(builder: Any) -> int:
    """The mean size, as a power of two: the order must not hang on an encoder's last few bytes."""
    splits = builder.info.splits.values()
    mean = sum(split.num_bytes for split in splits) / sum(split.num_examples for split in splits)
    return 1 << math.ceil(math.log2(max(mean, 1)))
