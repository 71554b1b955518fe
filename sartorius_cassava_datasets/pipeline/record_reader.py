"""Reads a plan's records by their place, as NumPy values, and seldom copies their pictures."""

from __future__ import annotations

import functools
import os
import weakref
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow_datasets as tfds

from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.geometry.placement import Size
from sartorius_cassava_datasets.io import jpeg
from sartorius_cassava_datasets.io.deflated_pixels import inflate_pixels
from sartorius_cassava_datasets.io.paths import is_local, read_range
from sartorius_cassava_datasets.io.stored_png import decode_png
from sartorius_cassava_datasets.io.tf_example import entry_spans, example_prefix, value_span
from sartorius_cassava_datasets.pipeline.feed import Feed
from sartorius_cassava_datasets.pipeline.levels import IMAGE_RANGE
from sartorius_cassava_datasets.pipeline.memory import DecodedCache
from sartorius_cassava_datasets.pipeline.planning import DatasetPlan
from sartorius_cassava_datasets.store.record_decoding import make_decoder
from sartorius_cassava_datasets.tasks.protocols.evaluating import Relabelled
from sartorius_cassava_datasets.tasks.task import Example

_PictureDecoder = Callable[[memoryview, Size], np.ndarray]
_Outline = tuple[Example, dict[str, tuple[int, int]]]
"""A record's values but for its pictures, and where each picture's bytes start and end."""
# Together these keep the remembered outlines to some tens of megabytes.
_SMALL_OUTLINE_BYTES = 256
_MOST_OUTLINES = 50_000
_MOST_OPEN = 256
_SHARE_OF_FILE_LIMIT = 8
"""A pass keeps open no more than one in so many of the files that the process may have."""


class DecodedRecord(NamedTuple):
    """A record whose image is decoded only once it is known how much of it is needed."""

    values: Example
    """All its features but the image."""
    size: Size
    image: Callable[[int, int | None], np.ndarray]
    """Takes one of `Feed.jpeg_ratios`, and how many rows are needed from the top, or None."""

    @classmethod
    def of(cls, image: np.ndarray, values: Example) -> DecodedRecord:
        return cls(values, (image.shape[0], image.shape[1]), lambda ratio, rows: image)


class OpenShards:
    """The shards that one pass reads, on any number of threads.

    They stay open meanwhile, since each system call hands over the interpreter's lock. They close
    with this object at the latest: a loader at rest holds no deleted dataset's space.
    """

    def __init__(self) -> None:
        self._files: dict[str, int] = {}
        self._most = 0  # Windows cannot read at an offset.
        if hasattr(os, "pread"):
            limit = os.sysconf("SC_OPEN_MAX")
            self._most = min(limit // _SHARE_OF_FILE_LIMIT, _MOST_OPEN) if limit > 0 else _MOST_OPEN
        weakref.finalize(self, _close_all, self._files).atexit = False

    def read_range(self, path: str, start: int, length: int) -> bytes:
        """As `paths.read_range`."""
        file = self._files.get(path)
        if file is None and len(self._files) < self._most and is_local(path):
            opened = os.open(path, os.O_RDONLY)
            if (file := self._files.setdefault(path, opened)) != opened:
                os.close(opened)  # Another thread was first.
        data = b"" if file is None else os.pread(file, length, start)
        return data if len(data) == length else read_range(path, start, length)

    def close(self) -> None:
        """Closes them now, since a traceback may keep this object. No thread may be reading."""
        _close_all(self._files)


def _close_all(files: dict[str, int]) -> None:
    while files:
        os.close(files.popitem()[1])


class RecordReader:
    """Reads the features that a plan needs. Any number of threads may share it."""

    def __init__(self, plan: DatasetPlan, cache: DecodedCache, number: int) -> None:
        """`number` tells its records from those of the other datasets in the cache."""
        prepared, feed = plan.prepared, plan.feed
        self._plan, self._number = plan, number
        records = prepared.records_of(plan.split)
        self.places = [records[at] for at in plan.taken]
        """The index and the tile of each record."""
        self._tables = dict(plan.values)
        if feed.needs_image_range:
            self._tables[IMAGE_RANGE] = plan.image_ranges()
        # The system's page cache holds local raw pixels already.
        self._cache = cache if feed.image_formats or not is_local(prepared.path) else None

        names = sorted(feed.features - plan.values.keys() - {"index"})
        self._pictures: dict[str, tuple[bytes, _PictureDecoder]] = {}
        if plan.stored_keys is None:
            for name in {"image", *feed.schema.masks}.intersection(names):
                if decoder := _quick_decoder(name, prepared.features[name]):
                    self._pictures[name] = decoder
        keys = plan.stored_keys or {name: name for name in names}
        self._others = {n: keys[n] for n in names if n in keys and n not in self._pictures}
        self._other_keys = {key.encode() for key in self._others.values()}
        self._decode_others = make_decoder(prepared.features, list(self._others.values()))
        self._outlines: dict[int, _Outline] = {}

    @property
    def scales_jpegs(self) -> bool:
        """Whether `DecodedRecord.image` heeds its ratio."""
        return "image" in self._pictures

    def describe(self, number: int) -> str:
        """Names a record in a message."""
        prepared, (index, tile) = self._plan.prepared, self.places[number]
        text = f"image {prepared.examples[index].image_id or index!r} of {prepared.name}"
        return f"tile {tile} of {text}" if self._plan.feed.tile else text

    def read(self, number: int, shards: OpenShards) -> DecodedRecord:
        index = self.places[number][0]
        cache, key = self._cache, (self._number, number)
        values, encoded = cache.get(key) if cache else None, None
        if values is None:
            values, encoded = self._parse(number, shards)
            if cache:
                cache.add(key, values)
        if "image" in values:
            return DecodedRecord.of(values["image"], values)
        size = self._size(index)
        image = functools.partial(self._image, number, shards, encoded, size)
        return DecodedRecord(values, size, image)

    def _size(self, index: int) -> Size:
        prepared, feed = self._plan.prepared, self._plan.feed
        return feed.stored_size or prepared.stored_size(prepared.examples[index])

    def _parse(self, number: int, shards: OpenShards) -> tuple[Example, memoryview | None]:
        """The record's values, and apart from them its image if that is still encoded."""
        plan, (index, tile) = self._plan, self.places[number]
        record = plan.prepared.record_view(index, tile, shards.read_range)
        light_values, spans = self._outlines.get(number) or self._outline(number, record)
        values: Example = {"index": index, **light_values}
        encoded = None
        for name, (start, end) in spans.items():
            if name == "image":
                encoded = record[start:end]
            else:
                _, decode = self._pictures[name]
                values[name] = decode(record[start:end], self._size(index))
        for name, table in self._tables.items():
            values[name] = table[index]
        if plan.stored_keys is not None:
            self._complete_import(values)
        return values, encoded

    def _outline(self, number: int, record: memoryview) -> _Outline:
        """Parses a record. That holds the interpreter's lock, so a small result is remembered."""
        spans = {}
        if self._pictures:
            entries = entry_spans(record)
            for name, (key, _) in self._pictures.items():
                spans[name] = value_span(record, entries[key][0])
            others = self._without_pictures(record, entries)
        else:
            others = bytes(record)
        [decoded] = self._decode_others([others])
        outline = {name: decoded[key] for name, key in self._others.items()}, spans
        is_small = self._pictures and len(others) <= _SMALL_OUTLINE_BYTES
        if is_small and len(self._outlines) < _MOST_OUTLINES:
            self._outlines[number] = outline
        return outline

    def _without_pictures(self, record: memoryview, entries: dict[bytes, tuple[int, int]]) -> bytes:
        """A record of the other features alone, since protobuf copies all that it parses."""
        wanted = self._other_keys
        body = b"".join(
            record[start:end]
            for key, (start, end) in entries.items()
            if key in wanted or key.partition(b"/")[0] in wanted
        )
        return example_prefix(len(body)) + body

    def _complete_import(self, values: Example) -> None:
        """An imported record may lack truth, a size, and its pictures' axis of channels."""
        plan = self._plan
        for name in {"image", *plan.feed.schema.masks}.intersection(values):
            values[name] = np.atleast_3d(values[name])
        values["original_size"] = np.array(values["image"].shape[:2], np.int32)
        if not plan.needs_truth:
            return
        for task in Relabelled.among(plan.feed.schema.tasks):
            value = np.asarray(values.get(task.feature, 0))
            if np.isnan(value) if value.dtype.kind == "f" else value < 0:
                raise UsageError(plan.lacks_truth())

    def _image(
        self,
        number: int,
        shards: OpenShards,
        encoded: memoryview | None,
        size: Size,
        ratio: int,
        rows: int | None,
    ) -> np.ndarray:
        cache, key = self._cache, (self._number, number, ratio)
        if cache and (kept := cache.get(key)):
            return kept["image"]
        stored_key, decode = self._pictures["image"]
        if encoded is None:
            record = self._plan.prepared.record_view(*self.places[number], shards.read_range)
            start, end = value_span(record, entry_spans(record)[stored_key][0])
            encoded = record[start:end]
        feed = self._plan.feed
        channels = feed.schema.channels
        image_bytes = size[0] * size[1] * channels * feed.schema.dtype.itemsize
        if cache and not cache.has_room(image_bytes // ratio**2):
            cache = None
        if "jpeg" in feed.image_formats and jpeg.is_jpeg(encoded):
            pixels = jpeg.decode_top(encoded, channels, ratio, None if cache else rows)
        else:
            pixels = decode(encoded, size)
        if cache:
            cache.add(key, {"image": pixels})
        return pixels


def blank_record(feed: Feed) -> DecodedRecord:
    """A black image with zeros for its targets. It shows what examples look like, unread."""
    size = feed.stored_size or feed.output_size

    def zeros(info: tfds.features.TensorInfo | Example) -> Example | np.ndarray:
        if isinstance(info, dict):
            return {name: zeros(part) for name, part in info.items()}
        return np.zeros([side or 0 for side in info.shape], info.np_dtype)

    values: Example = {}
    for name in feed.features & {*feed.schema.features} - {"image"}:
        feature = feed.schema.features[name]
        if name in feed.schema.masks:
            values[name] = np.zeros((*size, (*feature.shape, 1)[2]), feature.np_dtype)
        else:
            values[name] = zeros(feature.get_tensor_info())
    for task in Relabelled.among(feed.schema.tasks):  # An extra dataset need not store these.
        values.setdefault(task.feature, zeros(task.features[task.feature].get_tensor_info()))
    values["index"] = 0
    values["original_size"] = np.array(size, np.int32)
    values["window"] = np.array([0, 0, *size], np.int32)
    return DecodedRecord.of(np.zeros((*size, feed.schema.channels), feed.schema.dtype), values)


def _quick_decoder(
    name: str, feature: tfds.features.FeatureConnector
) -> tuple[bytes, _PictureDecoder] | None:
    """The key of a picture's bytes and their decoder. None leaves it to the general decoder."""
    channels, dtype = feature.shape[2], feature.np_dtype
    if isinstance(feature, tfds.features.Image):
        if channels not in (1, 3) or dtype not in (np.uint8, np.uint16):
            return None

        def decode_file(data: memoryview, size: Size) -> np.ndarray:
            if jpeg.is_jpeg(data):
                return jpeg.decode_top(data, channels, 1, None)
            return decode_png(data, channels)

        return name.encode(), decode_file
    encoding = feature.to_json_content().encoding
    if encoding not in ("bytes", "zlib"):
        return None

    def decode_tensor(data: memoryview, size: Size) -> np.ndarray:
        shape = (*size, channels)
        if encoding == "zlib":
            return inflate_pixels(data, shape, dtype)
        return np.ndarray(shape, dtype, data)

    key = f"{name}/value" if feature.shape.count(None) > 1 else name
    return key.encode(), decode_tensor
