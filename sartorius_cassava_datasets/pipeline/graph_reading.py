"""A host's part of a split, read by TFDS with the images still encoded."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
import os
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_datasets as tfds

from sartorius_cassava_datasets.io.paths import is_local
from sartorius_cassava_datasets.parallel import usable_cores
from sartorius_cassava_datasets.pipeline.feed import Feed
from sartorius_cassava_datasets.pipeline.maps import untouched
from sartorius_cassava_datasets.pipeline.maxima import with_image_maxima
from sartorius_cassava_datasets.pipeline.preprocess import Example
from sartorius_cassava_datasets.pipeline.seeds import Seeds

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


class _SomeFeatures(tfds.decode.PartialDecoding):
    """Picks features by name. TFDS's own way compares their deprecated `dtype`, and logs that."""

    def __init__(self, names: Collection[str], decoders: Mapping[str, tfds.decode.Decoder]) -> None:
        super().__init__(set(names), decoders=decoders)
        self._names = sorted(names)

    def extract_features(self, features: tfds.features.FeaturesDict) -> tfds.features.FeaturesDict:
        return tfds.features.FeaturesDict({name: features[name] for name in self._names})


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
    needs_truth: bool = False
    """Whether to stop at an imported record without truth. Only the record itself can tell."""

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

    @property
    def _indexes(self) -> np.ndarray:
        """By `NUMBER`."""
        shards = self.builder.prepared.shards.values()
        return np.concatenate([shard.indexes for shard in shards], dtype=np.int32)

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
        named = {name: record[key] for name, key in self.stored_keys.items() if key in record}
        if self.needs_truth:
            named |= {name: self._known(named[name]) for name in named.keys() & {"label", "value"}}
        return {**named, NUMBER: number, "index": tf.gather(self._indexes, number)}

    def _known(self, target: tf.Tensor) -> tf.Tensor:
        unknown = tf.math.is_nan(target) if target.dtype.is_floating else target < 0
        message = (
            f"The split {str(self.split)!r} of {self.builder.prepared.name} has records without "
            "truth: a label of -1, or a value of NaN. Choose a split that has truth."
        )
        with tf.control_dependencies([tf.raw_ops.Assert(condition=~unknown, data=[message])]):
            return tf.identity(target)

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
                decoders=_SomeFeatures(wanted, encoded),
                read_config=config,
            )
        records = self._kept(records.map(untouched(self._numbered)) if numbered else records)
        if self.feed.needs_image_maximum:
            prepared = self.builder.prepared
            rows = prepared.rows(self.split)[self.positions.start : self.positions.stop]
            records = with_image_maxima(records, prepared, rows)
        return records.map(untouched(self.with_values)) if self.values else records

    def shuffled(self, seed: tf.Tensor) -> tf.data.Dataset:
        """The records of shuffled shards, which are read in turns."""
        return self.read(
            parallel=_parallel_reading_pays(self.builder),
            shuffle_files=True,
            shuffle_seed=seed,
            shuffle_reshuffle_each_iteration=False,
            interleave_cycle_length=_OPEN_SHARDS,
            interleave_block_length=1,
        )

    def shuffled_numbers(self, seed: tf.Tensor) -> tf.data.Dataset:
        """The `NUMBER` and the index of what `shuffled` gives, by TFDS's steps, with no reading."""
        lengths = [piece.take for piece in self.pieces()]
        columns = {NUMBER: np.array(self.numbers(), np.int32)}
        columns["index"] = self._indexes[columns[NUMBER]]
        tables = tf.nest.map_structure(tf.constant, columns)

        def records_of(start: tf.Tensor, length: tf.Tensor) -> tf.data.Dataset:
            own = {key: table[start : start + length] for key, table in tables.items()}
            return tf.data.Dataset.from_tensor_slices(own)

        pieces = tf.data.Dataset.from_tensor_slices(
            (np.cumsum([0, *lengths[:-1]]), np.array(lengths))
        )
        pieces = pieces.shuffle(len(lengths), seed, reshuffle_each_iteration=False)
        return self._kept(pieces.interleave(untouched(records_of), _OPEN_SHARDS, 1))

    def _kept(self, records: tf.data.Dataset) -> tf.data.Dataset:
        if not self.left_out:
            return records
        kept = ~np.isin(range(len(self.builder.prepared.examples)), list(self.left_out))
        return records.filter(untouched(lambda record: tf.gather(kept, record["index"])))

    def with_values(self, record: Example) -> Example:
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
    share: Share, seeds: Seeds, start: int, resample: Resample | None
) -> tf.data.Dataset:
    """Yields (position, record) from position `start` on, epoch after shuffled epoch."""
    # These records feed the model while the next epoch fills its buffer.
    return _epochs(share, share.shuffled, seeds, start, resample).prefetch(_buffer(share))


def order_forever(
    share: Share, seeds: Seeds, start: int, resample: Resample | None
) -> tf.data.Dataset:
    """The same, but a record has only its `NUMBER` and its index."""
    return _epochs(share, share.shuffled_numbers, seeds, start, resample)


def _epochs(
    share: Share,
    shuffled: Callable[[tf.Tensor], tf.data.Dataset],
    seeds: Seeds,
    start: int,
    resample: Resample | None,
) -> tf.data.Dataset:
    """Each epoch is shuffled from its own number, so resuming passes over those that are done."""

    def read_epoch(epoch: tf.Tensor) -> tf.data.Dataset:
        # `shuffle` mixes in the global seed. While tracing, this fixes it for this graph only.
        if not tf.executing_eagerly():
            tf.random.set_seed(1)
        shard_seed, record_seed = tf.unstack(seeds.integers("order", epoch, 2))
        records = shuffled(shard_seed)
        if resample:
            records = resample(records, epoch)
        return records.shuffle(_buffer(share), seed=record_seed, reshuffle_each_iteration=False)

    first_epoch, done = divmod(start, len(share.taken))
    records = tf.data.Dataset.counter(first_epoch).flat_map(untouched(read_epoch))
    return records.skip(done).enumerate(start)


def _buffer(share: Share) -> int:
    return min(len(share.taken), max(SHUFFLE_BYTES // _record_bytes(share.builder), 4))


def _parallel_reading_pays(builder: Any) -> bool:
    remote = not is_local(builder.data_dir)
    many_cores = usable_cores() > _CORES_FOR_ONE_READER
    return (remote or many_cores) and _record_bytes(builder) <= _PARALLEL_RECORD_BYTES


def _record_bytes(builder: Any) -> int:
    """The mean size, as a power of two: the order must not hang on an encoder's last few bytes."""
    splits = builder.info.splits.values()
    mean = sum(split.num_bytes for split in splits) / sum(split.num_examples for split in splits)
    return 1 << math.ceil(math.log2(max(mean, 1)))
