"""An image in a config's scale, read whole or, for a slide, a few tiles at a time."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import Protocol

import numpy as np

from sartorius_cassava_datasets.geometry.placement import Size, Window
from sartorius_cassava_datasets.geometry.scaled_slides import blank_beside
from sartorius_cassava_datasets.tasks.task import Example


class ScaledImage(Protocol):
    size: Size

    def read(self, window: Window) -> tuple[np.ndarray | None, Sequence[Window]]:
        """The window's pixels and its blank parts; no pixels if it is all blank."""

    def parts(self) -> Iterator[np.ndarray]:
        """All its pixels, in parts without padding."""


class Tiles(Protocol):
    """What a prepared folder and a download's test images both offer."""

    def tile_numbers(self, index: int) -> Sequence[int]: ...

    def read_tile(self, index: int, tile: int, keys: Collection[str]) -> Example | None: ...


class WholeImage:
    """A `ScaledImage` that is in memory."""

    def __init__(self, pixels: np.ndarray) -> None:
        self._pixels, self.size = pixels, (pixels.shape[0], pixels.shape[1])

    def read(self, window: Window) -> tuple[np.ndarray, Sequence[Window]]:
        return self._pixels[window.slices], ()

    def parts(self) -> Iterator[np.ndarray]:
        yield self._pixels


class TiledSlide:
    """A `ScaledImage` that is read from the top down, and so holds at most two rows of tiles."""

    def __init__(self, tiles: Tiles, index: int, size: Size, side: int) -> None:
        self._tiles, self._index, self.size, self._side = tiles, index, size, side
        across = -(-size[1] // side)
        self._records = {divmod(n, across): k for k, n in enumerate(tiles.tile_numbers(index))}
        self._rows: dict[int, dict[int, np.ndarray | None]] = {}

    def read(self, window: Window) -> tuple[np.ndarray | None, Sequence[Window]]:
        self._rows = {n: row for n, row in self._rows.items() if n >= window.top // self._side}
        pixels, blank = None, []
        for row, top, rows in self._spans(window.top, window.height):
            held = self._rows.setdefault(row, {})
            for column, left, columns in self._spans(window.left, window.width):
                if column not in held:
                    held[column] = self._tile(row, column)
                part = Window(top, left, rows.stop - rows.start, columns.stop - columns.start)
                if (tile := held[column]) is None:
                    blank.append(part)
                    continue
                if pixels is None:
                    pixels, seen = np.empty((*window[2:], tile.shape[2]), tile.dtype), part
                pixels[part.slices] = tile[rows, columns]
        if pixels is not None:
            for part in blank:
                pixels[part.slices] = blank_beside(pixels[seen.slices])
        return pixels, blank

    def parts(self) -> Iterator[np.ndarray]:
        height, width = self.size
        for row, column in self._records:
            if (tile := self._tile(row, column)) is not None:
                yield tile[: height - row * self._side, : width - column * self._side]

    def _spans(self, start: int, length: int) -> Iterator[tuple[int, int, slice]]:
        """Each tile that a window's side crosses, where it begins there, and its part."""
        for number in range(start // self._side, (start + length - 1) // self._side + 1):
            origin = number * self._side
            first, end = max(start, origin), min(start + length, origin + self._side)
            yield number, first - start, slice(first - origin, end - origin)

    def _tile(self, row: int, column: int) -> np.ndarray | None:
        if (row, column) not in self._records:
            return None
        record = self._tiles.read_tile(self._index, self._records[row, column], ["image"])
        return None if record is None else record["image"]
