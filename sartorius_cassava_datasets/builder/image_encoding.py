"""The stored forms of one image: scaled for a config, cut into its tiles, and compressed."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator

import numpy as np

from sartorius_cassava_datasets.geometry.placement import Size, cut_tile, tile_windows
from sartorius_cassava_datasets.geometry.resizing import ImageResizer
from sartorius_cassava_datasets.io import jpeg
from sartorius_cassava_datasets.io.images import LoadedImage
from sartorius_cassava_datasets.io.no_data import as_stored
from sartorius_cassava_datasets.store.configs import Config
from sartorius_cassava_datasets.tasks.schema import Schema


@dataclasses.dataclass
class ImageEncoder:
    """Makes the stored forms of one image."""

    image: LoadedImage
    data: bytes
    """Its file. Empty if it is put together from channels, which a JPEG would mix."""
    schema: Schema

    @functools.cached_property
    def is_jpeg(self) -> bool:
        """Whether it is stored as JPEG. Unless its feature says, it is if its file is."""
        if not self.schema.is_picture or self.schema.can_lack_values:
            return False
        encoding = self.schema.features["image"].encoding_format
        unstated = encoding is None and self.schema.dtype == np.uint8
        return encoding == "jpeg" or (unstated and self.data.startswith(jpeg.SIGNATURE))

    @functools.cached_property
    def _resizer(self) -> ImageResizer:
        return ImageResizer(self.image.pixels, no_data=self.schema.traits.no_data)

    def stored(self, config: Config, scaled: Size) -> Iterator[np.ndarray | bytes]:
        """For each record: the file's own bytes where they will do, a JPEG, or else the pixels."""
        pixels = self._resizer.resize(*scaled)
        unchanged = config.resolution.size is None and pixels is self.image.pixels
        same_format = self.image.keep_as == ("jpeg" if self.is_jpeg else "png")
        if unchanged and same_format and not config.raw and not config.tile:
            yield self.data
            return
        quality = jpeg.BEST_QUALITY if unchanged else jpeg.QUALITY
        fill = as_stored(self.schema.traits.no_data, pixels.dtype) or 0
        for part in tiles_of(pixels, config, fill):
            yield jpeg.encode_jpeg(part, quality) if self.is_jpeg and not config.raw else part


def tiles_of(pixels: np.ndarray, config: Config, fill: np.number | int = 0) -> Iterator[np.ndarray]:
    """The pixels of each record. Past the image's edge, a tile holds `fill`."""
    if config.tile is None:
        yield pixels
        return
    for window in tile_windows((pixels.shape[0], pixels.shape[1]), config.tile):
        tile = cut_tile(pixels, window, config.tile)
        if fill:
            tile[window.height :], tile[:, window.width :] = fill, fill
        yield tile
