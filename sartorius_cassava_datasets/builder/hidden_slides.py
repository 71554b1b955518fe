"""A download's test slides, read in place a band of tiles at a time."""

from __future__ import annotations

import contextlib
import functools
import threading
import weakref
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from sartorius_cassava_datasets.builder.example_loading import InvalidExample
from sartorius_cassava_datasets.builder.slide_encoding import SlideEncoder
from sartorius_cassava_datasets.builder.slide_loading import (
    opened_example,
    slide_faults,
    slide_size,
)
from sartorius_cassava_datasets.errors import DataError, UsageError
from sartorius_cassava_datasets.geometry.placement import Size, Window, tile_windows
from sartorius_cassava_datasets.io.images import decode_stored
from sartorius_cassava_datasets.parallel import ThreadRunner
from sartorius_cassava_datasets.store.configs import Config
from sartorius_cassava_datasets.tasks.schema import Schema
from sartorius_cassava_datasets.tasks.task import Example


class HiddenSlides:
    """Test slides that are not built, with the very pixels that a build would store.

    Their tiles are quickest to read from the top down.
    """

    def __init__(self, examples: Sequence[Example], schema: Schema, config: Config) -> None:
        self._examples, self._schema, self._config = examples, schema, config
        self._measured: dict[int, tuple[Example, Size]] = {}
        self._opened = functools.lru_cache(2)(lambda i: _OpenSlide(examples[i], schema, config))

    def measure(self, index: int) -> tuple[Example, Size]:
        """The example with its size and scale, and its scaled size. Raises InvalidExample."""
        if index not in self._measured:
            unloaded = self._examples[index]
            with opened_example(unloaded, self._schema) as opened, slide_faults(unloaded["image"]):
                self._measured[index] = opened[1], slide_size(*opened, self._config)
        return self._measured[index]

    def read(self, index: int, keys: Collection[str]) -> Example:
        """The values of `keys`. Only a config without tiles has the whole image among them."""
        if "image" in keys and self._config.tile:
            raise UsageError("A slide in tiles is read a tile at a time.")
        if "image" in keys:
            return self.read_tile(index, 0, keys) or {}
        with self._named_faults(index):
            example, _ = self.measure(index)
        return {key: example[key] for key in keys}

    def tile_numbers(self, index: int) -> Sequence[int]:
        """Where the slide's tiles lie in its grid. `read_tile` may yet find that one is blank."""
        with self._named_faults(index):
            return self._opened(index).numbers

    def read_tile(self, index: int, tile: int, keys: Collection[str]) -> Example | None:
        """The values of `keys` for a tile, counted among `tile_numbers`; None if it is blank."""
        with self._named_faults(index):
            slide = self._opened(index)
            image = slide.stored_image(tile)
        whole = {**slide.encoder.example, "image": image}
        return None if image is None else {key: whole[key] for key in keys}

    @contextlib.contextmanager
    def _named_faults(self, index: int) -> Iterator[None]:
        try:
            yield
        except InvalidExample as error:
            fault = error.fault(self._examples[index]["image_id"])
            raise DataError("A test image cannot be read:", [fault]) from None


class _OpenSlide:
    """One slide, with the last two bands that were read of it. Its file closes with it."""

    def __init__(self, unloaded: Example, schema: Schema, config: Config) -> None:
        stack = contextlib.ExitStack()
        weakref.finalize(self, stack.close)
        slide, example = stack.enter_context(opened_example(unloaded, schema))
        with slide_faults(unloaded["image"]):
            size = slide_size(slide, example, config)
        self.encoder = SlideEncoder(slide, example, schema, ThreadRunner())
        self._config, self._least = config, schema.traits.min_tissue or 0
        scaled = self.encoder.scaled(size)
        windows = tile_windows(size, config.tile) if config.tile else [Window(0, 0, *size)]
        self._tiles = [(band, tile) for band, tiles in scaled.bands(windows) for tile in tiles]
        self._band = functools.lru_cache(2)(functools.partial(self.encoder.read, scaled))
        self._lock = threading.Lock()

    @functools.cached_property
    def numbers(self) -> Sequence[int]:
        """The tiles from the first that is not blank; the fullest if all are, as in a build."""
        shares = []
        for number in range(len(self._tiles)):
            shares.append(self.encoder.tissue(self._pixels(number), self._config))
            if shares[-1] >= self._least:
                return range(number, len(self._tiles))
        return [int(np.argmax(shares))]

    def stored_image(self, tile: int) -> np.ndarray | None:
        pixels = self._pixels(self.numbers[tile])
        if tile and self.encoder.tissue(pixels, self._config) < self._least:
            return None
        image = self.encoder.stored_image(pixels, self._config)
        return decode_stored(image, pixels.shape[2]) if isinstance(image, bytes) else image

    def _pixels(self, number: int) -> np.ndarray:
        band, window = self._tiles[number]
        with self._lock:
            pixels = self._band(band)
        return pixels[:, window.left - band.left :][:, : window.width]
