"""Reads records by their place, as NumPy values, and copies their pictures as seldom as it can."""

from __future__ import annotations

import functools
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow_datasets as tfds

from sartorius_cassava_datasets.errors import DataError
from sartorius_cassava_datasets.feeding.caching import CACHE
from sartorius_cassava_datasets.feeding.plans import Plan
from sartorius_cassava_datasets.feeding.preprocess import Example
from sartorius_cassava_datasets.formats import jpeg
from sartorius_cassava_datasets.formats.examples import bytes_in, example_prefix, split_entries
from sartorius_cassava_datasets.formats.stored_png import decode_png
from sartorius_cassava_datasets.geometry.placement import Size
from sartorius_cassava_datasets.store.decoding import make_decoder
from sartorius_cassava_datasets.store.prepared import Prepared

Place = tuple[int, int, int, int]
"""A record's index, tile, height and width."""

_WHOLE = Plan()


class DamagedShard(Exception):
    def __init__(self, message: str, path: str, records: int) -> None:
        super().__init__(message)
        self.path, self.records = path, records


class Fetcher:
    def __init__(
        self, prepared: Prepared, pictures: Sequence[str], others: Sequence[str], cache_bytes: int
    ) -> None:
        """With `cache_bytes`, what it has decoded is kept."""
        self._prepared, self._cache_bytes = prepared, cache_bytes
        self._key = str(prepared.path), prepared.manifest.fingerprint, *pictures, *others
        self._pictures = {name: _picture_reader(name, prepared.features[name]) for name in pictures}
        self._other_keys = [name.encode() for name in others]
        self._decode_others = make_decoder(prepared.features, others)

    def fetch(self, places: Sequence[Place], plans: Sequence[Plan]) -> Iterator[Example]:
        """An image may lack the rows below its plan's window."""
        if not self._cache_bytes:
            yield from self._read(places, plans)
            return
        kept = [CACHE.get((self._key, place)) for place in places]
        missing = [place for place, record in zip(places, kept, strict=True) if record is None]
        fresh = self._read(missing, [_WHOLE] * len(missing))
        for place, record in zip(places, kept, strict=True):
            if record is None:
                CACHE.add((self._key, place), record := next(fresh), self._cache_bytes)
            yield record

    def _read(self, places: Sequence[Place], plans: Sequence[Plan]) -> Iterator[Example]:
        # A step at a time: an image's pixels push Python's code out of the processor's cache.
        stored = [self._record(index, tile) for index, tile, _, _ in places]
        split = [split_entries(record) for record in stored]
        bodies = [b"".join([entries[key] for key in self._other_keys]) for entries in split]
        others = self._decode_others([example_prefix(len(body)) + body for body in bodies])
        pictures = [
            [bytes_in(entries[key]) for key, _ in self._pictures.values()] for entries in split
        ]
        for record, own, place, plan in zip(others, pictures, places, plans, strict=True):
            yield record | {
                name: decode(data, place[2:], plan)
                for (name, (_, decode)), data in zip(self._pictures.items(), own, strict=True)
            }

    def _record(self, index: int, tile: int) -> memoryview:
        try:
            return self._prepared.record_view(index, tile)
        except DataError as error:
            shard, _ = self._prepared.places[index, tile]
            path = str(self._prepared.path / shard.file)
            raise DamagedShard(str(error), path, len(shard.indexes)) from None


def _picture_reader(name: str, feature: Any) -> tuple[bytes, Callable[..., np.ndarray]]:
    """The key of its bytes, and their decoder."""
    channels, dtype = feature.shape[2], feature.np_dtype
    if isinstance(feature, tfds.features.Image):
        return name.encode(), functools.partial(_decode_file, channels)
    packed = feature.to_json_content().encoding == "zlib"

    def decode(data: memoryview, size: Size, plan: Plan) -> np.ndarray:
        return np.ndarray((*size, channels), dtype, zlib.decompress(data) if packed else data)

    return (f"{name}/value" if feature.shape.count(None) > 1 else name).encode(), decode


def _decode_file(channels: int, data: memoryview, size: Size, plan: Plan) -> np.ndarray:
    if data[: len(jpeg.SIGNATURE)] == jpeg.SIGNATURE:
        rows = plan.window and plan.window[0] + plan.window[2]
        return jpeg.decode_top(data, channels, plan.ratio or 1, rows)
    return decode_png(data, channels)
