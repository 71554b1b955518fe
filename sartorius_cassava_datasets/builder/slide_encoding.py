"""The records of one slide, made a band of tiles at a time on several threads."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import tensorflow_datasets as tfds

from sartorius_cassava_datasets.builder.slide_loading import slide_faults
from sartorius_cassava_datasets.builder.stored_features import encode_pictures
from sartorius_cassava_datasets.geometry.placement import (
    Resolution,
    Size,
    Window,
    pad_tile,
    tile_windows,
)
from sartorius_cassava_datasets.geometry.scaled_slides import ScaledSlide, tissue_share
from sartorius_cassava_datasets.io import jpeg
from sartorius_cassava_datasets.io.slides import Slide
from sartorius_cassava_datasets.parallel import ThreadRunner
from sartorius_cassava_datasets.store.configs import Config
from sartorius_cassava_datasets.tasks.schema import Schema
from sartorius_cassava_datasets.tasks.task import Example

_OVERVIEW = Resolution(longest=512)


class SlideTile(NamedTuple):
    """One window of a scaled slide."""

    pictures: bytes | None
    """The entries of its image and masks; None if it is blank."""
    has_mask: bool
    tissue: float


@dataclasses.dataclass(frozen=True)
class SlideEncoder:
    """Makes the stored forms of one slide. Damage raises InvalidExample, when it is reached."""

    slide: Slide
    example: Example
    schema: Schema
    runner: ThreadRunner

    @property
    def is_jpeg(self) -> bool:
        """Whether tiles are stored as JPEG. Only if the feature asks, as that is a second loss."""
        return getattr(self.schema.features["image"], "encoding_format", None) == "jpeg"

    def scaled(self, size: Size) -> ScaledSlide:
        return ScaledSlide(self.slide, size, self.schema.channels, self.schema.dtype)

    def read(self, scaled: ScaledSlide, window: Window) -> np.ndarray:
        with slide_faults(self.example["image"]):
            return scaled.read(window, self.runner.map_ahead)

    def overview(self) -> np.ndarray:
        """A small picture of it, for the search for duplicates. It is the same for every config."""
        size = _OVERVIEW.scaled_size(self.slide.size, whole=False)
        return self.read(self.scaled(size), Window(0, 0, *size))

    def tiles(
        self, config: Config, size: Size, features: tfds.features.FeaturesDict
    ) -> Iterator[SlideTile]:
        """Encodes each of the `tile_windows`, or the whole picture in a config without tiles."""
        scaled = self.scaled(size)
        windows = tile_windows(size, config.tile) if config.tile else [Window(0, 0, *size)]
        for band, in_band in scaled.bands(windows):
            encode = functools.partial(
                self._tile, config, size, features, band, self.read(scaled, band)
            )
            yield from self.runner.map_ahead(encode, in_band)
            del encode  # Or two bands would be in memory at once.

    def blank_tile(
        self, config: Config, size: Size, features: tfds.features.FeaturesDict, window: Window
    ) -> SlideTile:
        """A tile that is stored though it is blank."""
        pixels = self.read(self.scaled(size), window)
        return self._tile(config, size, features, window, pixels, window, keep=True)

    def tissue(self, pixels: np.ndarray, config: Config) -> float:
        """The share of a tile that shows tissue; 1 where no tile is left out anyway."""
        return tissue_share(pixels) if config.tile and self.schema.traits.min_tissue else 1.0

    def stored_image(self, pixels: np.ndarray, config: Config) -> np.ndarray | bytes:
        padded = pad_tile(pixels, config.tile)
        is_jpeg = self.is_jpeg and not config.raw
        return jpeg.encode_jpeg(padded, jpeg.BEST_QUALITY) if is_jpeg else padded

    def _tile(
        self,
        config: Config,
        size: Size,
        features: tfds.features.FeaturesDict,
        band: Window,
        band_pixels: np.ndarray,
        window: Window,
        keep: bool = False,
    ) -> SlideTile:
        start = window.left - band.left
        pixels = band_pixels[:, start : start + window.width]
        masks = {
            name: self.example[name].cut(size, window, features[name].np_dtype)
            for name in self.schema.masks
        }
        task = self.schema.masked if config.tile else None
        has_mask = bool(task and masks[task.mask_feature].any())
        tissue = self.tissue(pixels, config)
        if tissue < (self.schema.traits.min_tissue or 0) and not keep:
            return SlideTile(None, bool(task and task.without_void(masks).any()), tissue)
        pictures = {name: pad_tile(mask, config.tile) for name, mask in masks.items()}
        image = self.stored_image(pixels, config)
        return SlideTile(encode_pictures(features, {**pictures, "image": image}), has_mask, tissue)
