"""Training batches from the kernel. TensorFlow still orders the records and draws their plans."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable

import numpy as np
import tensorflow as tf
import tensorflow_datasets as tfds

from sartorius_cassava_datasets.geometry.placement import tile_windows
from sartorius_cassava_datasets.geometry.tensors import Orientation
from sartorius_cassava_datasets.io.paths import is_local
from sartorius_cassava_datasets.pipeline import graph_decoding, graph_reading
from sartorius_cassava_datasets.pipeline.caching import RECORD_OVERHEAD
from sartorius_cassava_datasets.pipeline.callback import call_painter
from sartorius_cassava_datasets.pipeline.graph_examples import make_targets
from sartorius_cassava_datasets.pipeline.maps import plain_map
from sartorius_cassava_datasets.pipeline.mixing import draw_mix, mix_targets
from sartorius_cassava_datasets.pipeline.painter import VALID_PIXELS, Painter
from sartorius_cassava_datasets.pipeline.preprocess import Example
from sartorius_cassava_datasets.pipeline.seeds import Seeds
from sartorius_cassava_datasets.pipeline.views import View

# Two batches keep the threads busy while a third one's plans are drawn.
_CALLS = 3


def can_paint(share: graph_reading.Share) -> bool:
    """Whether the kernel can do all that is asked. docs/pipelines.md lists what it cannot."""
    feed, prepared = share.feed, share.builder.prepared
    crops_by_mask = feed.foreground_feature and (feed.crop_to or feed.scale_jitter)
    if share.stored_keys or crops_by_mask or not is_local(prepared.path):
        return False

    def fits(name: str) -> bool:
        feature = prepared.features[name]
        if name == "image":
            return feature.np_dtype == np.uint8 and feature.shape[2] in (1, 3)
        if name in feed.schema.masks:
            return feature.np_dtype in (np.uint8, np.uint16) and feature.shape[2] <= 4
        return isinstance(feature, tfds.features.Tensor) and None not in feature.shape

    return all(map(fits, _names(share)))


def _fits_cache(share: graph_reading.Share, places: np.ndarray, limit: int) -> bool:
    """Whether all its records fit, decoded. Pixels must not depend on whether they are kept."""
    feed, features = share.feed, share.builder.prepared.features
    if not feed.image_formats or len(graph_decoding.jpeg_ratios(feed)) > 1:
        return False
    pixels, total = int(places[:, 2:].prod(axis=1, dtype=np.int64).sum()), 0
    for name in _names(share):
        shape, is_picture = features[name].shape, name in ("image", *feed.schema.masks)
        values = pixels * shape[2] if is_picture else len(share.positions) * math.prod(shape)
        total += values * np.dtype(features[name].np_dtype).itemsize
    return total + len(share.positions) * RECORD_OVERHEAD <= limit


def painted_batches(
    share: graph_reading.Share,
    order: tf.data.Dataset,
    seeds: Seeds,
    rows: int,
    weigh: Callable[[Example], tf.Tensor] | None,
    cache_bytes: int,
    parts: int,
    mixes: bool,
) -> tf.data.Dataset:
    """Takes `rows` at a time from `order`, which has (position, a record's number and index).

    `parts` datasets share the cache.
    """
    feed, prepared = share.feed, share.builder.prepared
    places, windows = _layout(share)
    cache_bytes *= _fits_cache(share, places, cache_bytes // parts)
    painter = Painter(prepared, places, feed, _names(share), cache_bytes)

    def plan(position: tf.Tensor, number: tf.Tensor) -> Example:
        record = {"size": tf.gather(places[:, 2:], number), "window": tf.gather(windows, number)}
        view = _UnreadView(record, feed, lambda purpose: seeds.at(purpose, position))
        return {name: step for name, step in view.plan._asdict().items() if step is not None}

    def paint(positions: tf.Tensor, records: Example) -> Example:
        numbers = records[graph_reading.NUMBER]
        dtypes = {name: step.dtype for name, step in plan(positions[0], numbers[0]).items()}
        plans = tf.map_fn(
            lambda pair: plan(*pair),
            (positions, numbers),
            fn_output_signature=dtypes,
            parallel_iterations=1,
        )
        mix = draw_mix(positions[0] // rows, feed.output_size, feed, seeds) if mixes else None
        record = share.with_values(call_painter(painter, numbers, plans, mix))
        image = record["image"]
        image = tf.cast(image, feed.options.dtype) if image.dtype.is_floating else image
        batch = {"image": image, **make_targets(_PaintedView(record, feed, _no_seed, plans))}
        if weigh:
            batch["weight"] = weigh(record)
        return mix_targets(batch, mix, feed) if mix else batch

    return plain_map(order.batch(rows, drop_remainder=True), paint, _CALLS)


@dataclasses.dataclass
class _UnreadView(View):
    """Of a record of which only the size is known."""

    @property
    def source_size(self) -> tf.Tensor:
        return tf.constant(self.feed.stored_size) if self.feed.stored_size else self.record["size"]


@dataclasses.dataclass
class _PaintedView(View):
    """Of a whole batch, whose masks have been through their geometry."""

    plans: Example
    """The steps of each row's `Plan`."""

    @functools.cached_property
    def orientation(self) -> Orientation:
        return Orientation(*map(self.plans.get, ("mirror_x", "mirror_y", "swap")))

    @functools.cached_property
    def resized(self) -> tf.Tensor:
        return self.plans["resized"]

    @functools.cached_property
    def corner(self) -> tf.Tensor:
        return self.plans["corner"]

    def _place_mask(self, name: str) -> tf.Tensor:
        return self.record[name]

    def _unpadded_pixels(self) -> tf.Tensor:
        return self.record[VALID_PIXELS]


def _no_seed(purpose: str) -> tf.Tensor:
    raise AssertionError(f"A painted batch has no seed for {purpose}.")


def _names(share: graph_reading.Share) -> list[str]:
    known = {*share.values, *(["window"] if share.feed.tile else [])}
    return sorted(share.feed.features - known)


def _layout(share: graph_reading.Share) -> tuple[np.ndarray, np.ndarray]:
    """By its number, each record's index, tile, height and width; and the window that a tile
    shows."""
    prepared, tile, numbers = share.builder.prepared, share.feed.tile, share.numbers()
    records = prepared.records_of(share.split)[share.positions.start : share.positions.stop]
    sizes = [prepared.stored_size(prepared.examples[index]) for index, _ in records]
    places, windows = np.zeros((2, max(numbers) + 1, 4), np.int32)
    places[numbers, :2], places[numbers, 2:] = records, tile or sizes
    if tile:
        grids = {size: tile_windows(size, tile) for size in set(sizes)}
        windows[numbers] = [grids[size][n] for size, (_, n) in zip(sizes, records, strict=True)]
    return places, windows
