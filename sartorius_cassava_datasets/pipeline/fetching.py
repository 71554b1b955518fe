"""Reads records by their place, as NumPy values, and copies their pictures as seldom as it can."""

from __future__ import annotations

import functools
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow_datasets as tfds

from sartorius_cassava_datasets.errors import DataError
from sartorius_cassava_datasets.geometry.placement import Size
from sartorius_cassava_datasets.io import jpeg
from sartorius_cassava_datasets.io.stored_png import decode_png
from sartorius_cassava_datasets.pipeline.caching import CACHE
from sartorius_cassava_datasets.pipeline.jpeg_windows import windows_worth_decoding
from sartorius_cassava_datasets.pipeline.parsing import Parser
from sartorius_cassava_datasets.pipeline.plans import Plan
from sartorius_cassava_datasets.pipeline.preprocess import Example
from sartorius_cassava_datasets.pipeline.shard_files import ShardFiles, shard_files
from sartorius_cassava_datasets.store.prepared import Prepared

_WHOLE = Plan()


class DamagedShard(Exception):
    def __init__(self, message: str, path: str, records: int) -> None:
        super().__init__(message)
        self.path, self.records = path, records


class Fetcher:
    def __init__(
        self,
        prepared: Prepared,
        places: np.ndarray,
        pictures: Sequence[str],
        others: Sequence[str],
        cache_bytes: int,
    ) -> None:
        """`places` has each record's index, tile, height and width, by its number.

        With `cache_bytes`, what it has decoded is kept.
        """
        self._prepared, self._places, self._cache_bytes = prepared, places, cache_bytes
        self._key = str(prepared.path), prepared.manifest.fingerprint, *pictures, *others
        readers = {name: _picture_reader(name, prepared.features[name]) for name in pictures}
        self._masks = {name: decode for name, (_, decode) in readers.items()}
        self._decode_image, image = self._masks.pop("image"), prepared.features["image"]
        self._channels, self._has_files = image.shape[2], isinstance(image, tfds.features.Image)
        keys = {name: key for name, (key, _) in readers.items()}
        self._parser = Parser(prepared.features, keys, others, len(places))

    def fetch(self, numbers: Sequence[int], plans: Sequence[Plan]) -> Iterator[Example]:
        """Each image is cut to its plan's window."""
        if not self._cache_bytes:
            yield from self._read(numbers, plans)
            return
        kept = [CACHE.get((self._key, number)) for number in numbers]
        missing = [number for number, record in zip(numbers, kept, strict=True) if record is None]
        fresh = self._read(missing, [_WHOLE] * len(missing))
        for number, record, plan in zip(numbers, kept, plans, strict=True):
            if record is None:
                CACHE.add((self._key, number), record := next(fresh), self._cache_bytes)
            yield record | {"image": _cut(record["image"], plan)}

    def _read(self, numbers: Sequence[int], plans: Sequence[Plan]) -> Iterator[Example]:
        # A step at a time: an image's pixels push Python's code out of the processor's cache.
        places = self._places[numbers].tolist()
        files = shard_files(self)
        stored = [self._record(index, tile, files) for index, tile, _, _ in places]
        records = self._parser.parse(numbers, stored)
        windows: Iterable[np.ndarray | None] = [None] * len(records)
        if self._has_files:
            rows = zip(records, places, plans, strict=True)
            jobs = [(record["image"], place[3], plan) for record, place, plan in rows]
            windows = windows_worth_decoding(jobs, self._channels)
        for record, (_, _, *size), plan, image in zip(records, places, plans, windows, strict=True):
            if image is None:
                image = _cut(self._decode_image(record["image"], size, plan), plan)
            masks = {name: read(record[name], size, _WHOLE) for name, read in self._masks.items()}
            yield record | masks | {"image": image}

    def _record(self, index: int, tile: int, files: ShardFiles) -> memoryview:
        try:
            return self._prepared.record_view(index, tile, files.read_range)
        except DataError as error:
            shard, _ = self._prepared.places[index, tile]
            path = str(self._prepared.path / shard.file)
            raise DamagedShard(str(error), path, len(shard.indexes)) from None


def _cut(pixels: np.ndarray, plan: Plan) -> np.ndarray:
    if plan.window is None:
        return pixels
    y, x, height, width = plan.window
    return pixels[y : y + height, x : x + width]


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
    if jpeg.is_jpeg(data):
        rows = plan.window and plan.window[0] + plan.window[2]
        return jpeg.decode_top(data, channels, plan.ratio or 1, rows)
    return decode_png(data, channels)
