"""A whole example as the records of each config: scaled, cut into tiles, and serialized."""

from __future__ import annotations

import dataclasses
import functools
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow_datasets as tfds

from sartorius_cassava_datasets.formats import jpeg
from sartorius_cassava_datasets.formats.examples import encode_entries
from sartorius_cassava_datasets.formats.images import LoadedImage
from sartorius_cassava_datasets.geometry.placement import Size, cut_tile, tile_windows
from sartorius_cassava_datasets.geometry.resizing import ImageResizer, resize_mask
from sartorius_cassava_datasets.kinds.base import ORIGINAL, Example
from sartorius_cassava_datasets.kinds.schema import Schema
from sartorius_cassava_datasets.store.configs import Config
from sartorius_cassava_datasets.writing import stored_features as stored
from sartorius_cassava_datasets.writing.geometric_features import boxes_in_tile, geometric_features


def scaled_size(example: Example, config: Config, size: Size | None = None) -> Size:
    """Raises ValueError, with a clause, if the config cannot hold the example."""
    scaled = config.resolution.scaled_size(
        size or example["original_size"], example.get("pixel_size")
    )
    if config.tile:
        tile_windows(scaled, config.tile)
    return scaled


@dataclasses.dataclass
class Pictures:
    """Makes the stored forms of one image."""

    image: LoadedImage
    data: bytes
    """Its file."""
    schema: Schema

    @functools.cached_property
    def is_jpeg(self) -> bool:
        """Whether it is stored as JPEG. Unless its feature says, it is if its file is."""
        encoding = self.schema.features["image"].encoding_format
        unstated = encoding is None and self.schema.dtype == np.uint8
        return encoding == "jpeg" or (unstated and self.data.startswith(jpeg.SIGNATURE))

    @functools.cached_property
    def _resizer(self) -> ImageResizer:
        return ImageResizer(self.image.pixels)

    def stored(self, config: Config, scaled: Size) -> Iterator[np.ndarray | bytes]:
        """For each record: the file's own bytes where they will do, a JPEG, or else the pixels."""
        pixels = self._resizer.resize(*scaled)
        unchanged = config.resolution.size is None and pixels is self.image.pixels
        own_format = self.image.keep_as == ("jpeg" if self.is_jpeg else "png")
        if unchanged and own_format and not config.raw and not config.tile:
            yield self.data
            return
        quality = jpeg.BEST_QUALITY if unchanged else jpeg.QUALITY
        for part in _parts(pixels, config):
            yield jpeg.encode_jpeg(part, quality) if self.is_jpeg and not config.raw else part


def _parts(pixels: np.ndarray, config: Config) -> Iterator[np.ndarray]:
    if config.tile is None:
        yield pixels
        return
    for window in tile_windows((pixels.shape[0], pixels.shape[1]), config.tile):
        yield cut_tile(pixels, window, config.tile)


class RecordWriter:
    """Serializes examples for one config, but for their index and fold."""

    def __init__(self, schema: Schema, config: Config) -> None:
        self._schema, self._config = schema, config
        self._features = stored.stored_features(schema, config)
        cut = [name for kind in schema.kinds for name in kind.cut_features if config.tile]
        with_boxes = {path.partition("/")[0] for path in geometric_features(schema)}
        self.boxes = self._subset(sorted(with_boxes) if config.tile else [])
        cut += list(self.boxes)
        apart = {"image", "index", "fold", "window" * bool(config.tile), *schema.masks, *cut}
        self.shared = self._subset([name for name in self._features if name not in apart])
        self.shared_names = frozenset(self.shared)
        self._of_tile = self._subset(["window", *cut]) if config.tile else None
        self._uncut = tfds.features.FeaturesDict({ORIGINAL + n: self._features[n] for n in cut})

    def _subset(self, names: list[str]) -> Any:
        return tfds.features.FeaturesDict({name: self._features[name] for name in names})

    def bodies(
        self, example: Example, pictures: Pictures, scaled: Size, shared: bytes
    ) -> Iterator[tuple[bytes, bool]]:
        """Yields each record, and whether it is a tile with any mask. `shared` is their common
        part."""
        schema, config = self._schema, self._config
        masks = {name: _parts(resize_mask(example[name], *scaled), config) for name in schema.masks}
        changed = config.tile or scaled != example["original_size"]
        originals = self._originals(example) if changed else b""
        tiles = self._tile_entries(example, scaled)
        for image in pictures.stored(config, scaled):
            parts = {name: next(mask) for name, mask in masks.items()}
            body = stored.encode_pictures(self._features, {**parts, "image": image})
            kind = schema.spatial if config.tile else None
            foreground = bool(kind and parts[kind.drawn_feature].any())
            yield body + shared + next(tiles, b"") + originals, foreground
            originals = b""

    def _tile_entries(self, example: Example, scaled: Size) -> Iterator[bytes]:
        if side := self._config.tile:
            windows = tile_windows(scaled, side)
            cuts = [
                k.cut(example, scaled, windows, side) for k in self._schema.kinds if k.cut_features
            ]
            for window, *values in zip(windows, *cuts, strict=True):
                merged = {key: value for part in values for key, value in part.items()}
                for name, feature in self.boxes.items():
                    merged[name] = boxes_in_tile(feature, example[name], scaled, window, side)
                yield stored.encode_others(self._of_tile, {"window": tuple(window), **merged})

    def _originals(self, example: Example) -> bytes:
        """The truth at its original size, for scoring. An image's first record holds it."""
        kept = [kind.feature for kind in self._schema.kinds if kind.keeps_original]
        masks = encode_entries({ORIGINAL + name: _deflate(example[name]) for name in kept})
        uncut = {key: example[key.removeprefix(ORIGINAL)] for key in self._uncut}
        return masks + stored.encode_others(self._uncut, uncut) if uncut else masks


def _deflate(mask: np.ndarray) -> bytes:
    deflate = zlib.compressobj(1, strategy=zlib.Z_RLE)
    return deflate.compress(np.ascontiguousarray(mask).data) + deflate.flush()
