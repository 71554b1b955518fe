"""`Preprocess(scaling="dataset")`: each channel's mean and deviation over the training folds."""

from __future__ import annotations

import dataclasses
import functools
import heapq
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sartorius_cassava_datasets.builder.by_name import open_dataset
from sartorius_cassava_datasets.builder.hidden_test_images import UnbuiltImages
from sartorius_cassava_datasets.checks import one_of
from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.folds.seeded_order import seeded_hash
from sartorius_cassava_datasets.io.no_data import where_missing
from sartorius_cassava_datasets.io.paths import PathLike
from sartorius_cassava_datasets.parallel import ThreadRunner, progress_bar
from sartorius_cassava_datasets.pipeline.contents import Contents, contents_of
from sartorius_cassava_datasets.pipeline.feed import Feed, as_preprocess
from sartorius_cassava_datasets.pipeline.levels import Levels, levels_of
from sartorius_cassava_datasets.pipeline.preprocess import ChannelStatistics, Preprocess
from sartorius_cassava_datasets.pipeline.training_folds import trained_on, training_folds
from sartorius_cassava_datasets.pipeline.windows import Windows, apply_ramps
from sartorius_cassava_datasets.store.configs import fold_of
from sartorius_cassava_datasets.store.manifest import ExampleRow
from sartorius_cassava_datasets.store.prepared import Prepared

_MOST_VALUES = 1 << 30
_LEAST_RECORDS = 1_000
_MOST_RECORDS = 50_000
_RECORDS_AT_ONCE = 1_024
_CONSTANT = 1e-9
"""A deviation under this share of the mean is rounding: float32 cannot differ by so little."""
_GIVE_NUMBERS = "give the numbers of scd.channel_statistics as Preprocess(scaling=)"

_KNOWN: dict[tuple[str, float | None, str, Windows, bool], ChannelStatistics] = {}
"""By a dataset's fingerprint and no-data value, its training folds, the windows, and `exact`."""


def channel_statistics(
    name: str,
    preprocess: Preprocess | None = None,
    *,
    data_dir: PathLike | None = None,
    exact: bool = False,
) -> ChannelStatistics:
    """The numbers of `scaling="dataset"`. Given as `Preprocess(scaling=)`, they spare the reading.

    They are those of the config's training folds, after `preprocess`'s windows, without missing
    values and padding. Of a large dataset a fixed sample of records is read, unless `exact`.
    """
    one_of("exact", exact, (True, False))
    return _statistics(open_dataset(name, data_dir), as_preprocess(preprocess).windows, exact)


def with_statistics(feed: Feed, prepared: Prepared) -> Feed:
    """The feed with the dataset's numbers in place of `scaling="dataset"`."""
    if feed.options.scaling != "dataset":
        return feed
    scaling = _statistics(prepared, feed.options.windows, False)
    return dataclasses.replace(
        feed,
        options=dataclasses.replace(feed.options, scaling=scaling),
        levels=dataclasses.replace(feed.levels, scaling=scaling),
    )


def check_nothing_held_out(feed: Feed, prepared: Prepared, rows: Sequence[ExampleRow]) -> None:
    """Refuses to train on `rows` with numbers that a fold which they leave out has gone into."""
    if feed.options.scaling != "dataset" or prepared.config is None:
        return
    counted, trained = training_folds(prepared), {row.split for row in rows}
    # A slice of `train` leaves folds out too, but the config's validation fold is still apart.
    has_validation = prepared.config.fold is not None and not any(
        fold_of(split) >= 0 for split in trained - counted
    )
    if (held_out := sorted(counted - trained)) and not has_validation:
        config = dataclasses.replace(prepared.config, fold=fold_of(held_out[0]))
        raise UsageError(
            f"scaling='dataset' would count {held_out[0]} of {prepared.full_name}, though it is "
            f"not trained on. Use the split 'train' of the config {config.name!r}, or "
            f"{_GIVE_NUMBERS}."
        )


def prediction_statistics(
    feed: Feed,
    name: str,
    images: Prepared | UnbuiltImages,
    data_dir: PathLike | None,
    models: int,
) -> Feed:
    """`with_statistics` for `predict`, whose own images never decide the numbers."""
    if feed.options.scaling != "dataset":
        return feed
    if not isinstance(images, Prepared):
        images = trained_on(name, data_dir, "scaling='dataset' reads", f"Or {_GIVE_NUMBERS}.")
    if models > 1 and images.config is not None and images.config.fold is None:
        raise UsageError(
            f"With scaling='dataset', each fold's model has its own numbers, and {name} names no "
            "fold. Call predict for each model with the config that it was trained on, and average "
            f"the outputs. If all were trained with the same numbers, {_GIVE_NUMBERS}."
        )
    return with_statistics(feed, images)


def _statistics(prepared: Prepared, windows: Windows, exact: bool) -> ChannelStatistics:
    if prepared.schema is None and "train" not in prepared.splits:
        raise UsageError(
            f"scaling='dataset' reads the training images, and {prepared.name} has no split "
            "'train'. Import it again with --split train=PATH for the training files, or give "
            "Preprocess(scaling=scd.ChannelStatistics(mean, std))."
        )
    folds = "+".join(sorted(training_folds(prepared)))
    split = "train" if "train" in prepared.splits else folds
    contents = contents_of(prepared)
    levels = levels_of(contents, Preprocess(scaling="dataset", window=windows or None))
    key = prepared.manifest.fingerprint, levels.no_data, folds, windows, exact
    if key not in _KNOWN:
        records = prepared.records_of(split)
        read = records if exact else _sample(prepared, contents, records)
        _KNOWN[key] = _measure(prepared, contents, levels, read)
    return _KNOWN[key]


def _sample(
    prepared: Prepared, contents: Contents, records: Sequence[tuple[int, int]]
) -> Sequence[tuple[int, int]]:
    """A fixed sample of records with about `_MOST_VALUES`. Their ids and sizes decide which."""
    rows, fixed = prepared.examples, contents.config.fixed_size
    sizes = [fixed] if fixed else [prepared.stored_size(rows[index]) for index, _ in records]
    pixels = sum(height * width for height, width in sizes) // len(sizes)
    count = _MOST_VALUES // max(pixels * contents.schema.channels, 1)
    count = min(max(count, _LEAST_RECORDS), _MOST_RECORDS)
    if len(records) <= count:
        return records

    def rank(record: tuple[int, int]) -> bytes:
        index, tile = record
        return seeded_hash(tile, rows[index].image_id or str(index))

    return heapq.nsmallest(count, records, rank)


class _Moments(NamedTuple):
    """Float64, for each channel."""

    size: np.ndarray
    mean: np.ndarray
    squares: np.ndarray
    """The sum of the squared differences from the mean."""

    def joined(self, other: _Moments) -> _Moments:
        """Chan's formula, which stays exact where the mean is far above the deviation."""
        size, step = self.size + other.size, other.mean - self.mean
        share = other.size / np.maximum(size, 1)
        squares = self.squares + other.squares + step**2 * self.size * share
        return _Moments(size, self.mean + step * share, squares)


def _measure(
    prepared: Prepared, contents: Contents, levels: Levels, records: Sequence[tuple[int, int]]
) -> ChannelStatistics:
    read = functools.partial(_moments, prepared, contents, levels)
    total = _Moments(*np.zeros((3, levels.channels)))
    with progress_bar("Channel statistics", len(records), "records") as bar:
        for start in range(0, len(records), _RECORDS_AT_ONCE):
            # In the records' order, so that any number of threads rounds alike.
            for moments in ThreadRunner().map(read, records[start : start + _RECORDS_AT_ONCE]):
                total = total.joined(moments)
                bar.update()
    unit = 255 if levels.rule == "bytes" else 1
    mean, std = total.mean / unit, np.sqrt(total.squares / np.maximum(total.size, 1)) / unit
    std[std <= np.maximum(_CONSTANT * np.abs(mean), np.finfo(np.float32).tiny)] = 1
    return ChannelStatistics(_as_float32(mean), _as_float32(std))


def _as_float32(values: np.ndarray) -> tuple[float, ...]:
    """In the few digits that name each: that is what batches use, and what users copy."""
    return tuple(float(str(value)) for value in values.astype(np.float32))


def _moments(
    prepared: Prepared, contents: Contents, levels: Levels, place: tuple[int, int]
) -> _Moments:
    key = (contents.stored_keys or {}).get("image", "image")
    keys = [key, *levels.features, *(["window"] if contents.config.tile else [])]
    record = prepared.read_tile(*place, keys)
    image = np.atleast_3d(record[key])
    if contents.config.tile:
        image = image[: record["window"][2], : record["window"][3]]
    missing = where_missing(image, levels.no_data)
    moments = np.zeros((3, levels.channels))
    ramps = [[ramp] for ramp in levels.ramps(record)] or [[]]
    for channel in range(image.shape[2]):
        stored = image[..., channel, None]
        if missing is not None:
            stored = stored[~missing[..., channel]][None]
        for number, ramp in enumerate(ramps if stored.size else ()):
            values = (apply_ramps(stored, ramp) if ramp else stored).astype(np.float64).ravel()
            mean = values.mean()
            values -= mean
            values *= values
            moments[:, channel * len(ramps) + number] = values.size, mean, values.sum()
    return _Moments(*moments)
