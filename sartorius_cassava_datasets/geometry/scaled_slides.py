"""A slide at any scale, computed a window at a time from its nearest level."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from sartorius_cassava_datasets.geometry.placement import Size, Window
from sartorius_cassava_datasets.geometry.resizing import resize_box
from sartorius_cassava_datasets.io.slides import Regions, Slide, as_picture

Map = Callable[[Callable[[Window], None], Iterable[Window]], Iterable[None]]

_PIECE_PIXELS = 1 << 20
_BAND_BYTES = 160 << 20
_FINE_ENOUGH = 0.99
"""A level may be enlarged by a hundredth: scanners say 0.503 where users ask for 0.5."""
_KERNEL_REACH = 2
_LIGHT, _COLOURLESS, _BLACK, _EVEN, _DARK = 200, 15, 8, 3, 64
"""Of 255."""
_CELL = 4
"""The side of the squares that are averaged, so that a camera's noise is not taken for tissue."""


class ScaledSlide:
    """A slide at one size. Each window has the pixels that resizing a whole level would give."""

    def __init__(self, slide: Slide, size: Size, channels: int, dtype: np.dtype) -> None:
        self.size, self._channels, self._dtype = size, channels, dtype
        fine_enough = [
            level
            for level in slide.levels
            if all(a >= _FINE_ENOUGH * b for a, b in zip(level.size, size, strict=True))
        ]
        level = min(fine_enough or slide.levels[:1], key=lambda level: level.size)
        # A tile that the file leaves out is glass, but for grey slides, which are of fluorescence.
        self._regions = Regions(level, np.iinfo(level.dtype).max if slide.colours == 3 else 0)
        self._steps = level.size[0] / size[0], level.size[1] / size[1]

    def read(self, window: Window, map_pieces: Map = map) -> np.ndarray:
        """The window's pixels. `map_pieces` may share the work among threads."""
        pixels = np.empty((window.height, window.width, self._channels), self._dtype)

        def fill(piece: Window) -> None:
            inside = piece._replace(top=piece.top - window.top, left=piece.left - window.left)
            pixels[inside.slices] = self._piece(piece)

        for _ in map_pieces(fill, self._pieces(window)):
            pass
        return pixels

    def bands(self, windows: Iterable[Window]) -> Iterator[tuple[Window, list[Window]]]:
        """Joins tiles that lie side by side, so that a strip of the file is decoded once."""
        for top, row in itertools.groupby(windows, lambda window: window.top):
            tiles = list(row)
            tile_bytes = tiles[0].height * tiles[0].width * self._channels * self._dtype.itemsize
            count = max(1, _BAND_BYTES // tile_bytes)
            for start in range(0, len(tiles), count):
                group = tiles[start : start + count]
                width = sum(tile.width for tile in group)
                yield Window(top, group[0].left, group[0].height, width), group

    def _pieces(self, window: Window) -> Iterator[Window]:
        """Flat parts, row by row, each of which needs about as many of the level's pixels."""
        down, across = (max(step, 1) for step in self._steps)
        height = max(8, round(256 / down))
        width = max(32, round(_PIECE_PIXELS / (height * down * across)))
        bottom, right = window.top + window.height, window.left + window.width
        for top in range(window.top, bottom, height):
            for left in range(window.left, right, width):
                yield Window(top, left, min(height, bottom - top), min(width, right - left))

    def _piece(self, piece: Window) -> np.ndarray:
        level = self._regions.level
        if level.size == self.size:
            return as_picture(self._regions.read(*piece), self._channels, self._dtype)
        top, height, upper, lower = _span(piece.top, piece.height, self.size[0], level.size[0])
        left, width, start, end = _span(piece.left, piece.width, self.size[1], level.size[1])
        around = self._regions.read(top, left, height, width)
        around = as_picture(around, self._channels, self._dtype)
        return resize_box(around, (start, upper, end, lower), piece.height, piece.width)


def _span(start: int, count: int, scaled: int, length: int) -> tuple[int, int, float, float]:
    """The first and the number of the level's pixels that some scaled ones are made from.

    Also where the scaled ones begin and end, counted from that first pixel.
    """
    begin, end = start * length / scaled, (start + count) * length / scaled
    reach = _KERNEL_REACH * max(length / scaled, 1) + 1
    first, last = max(math.floor(begin - reach), 0), min(math.ceil(end + reach), length)
    return first, last - first, begin - first, end - first


def level_size_near(slide: Slide, scaled: Size) -> Size:
    """A level's size in place of one that differs only by rounding, so that nothing is resized."""
    for level in slide.levels:
        if abs(level.size[0] - scaled[0]) <= 1 and abs(level.size[1] - scaled[1]) <= 1:
            return level.size
    return scaled


def tissue_share(pixels: np.ndarray) -> float:
    """The share that is not blank. Blank is even, and either black or light and colourless.

    A faint stain is as light as glass, and dim fluorescence as dark as black, but neither is even.
    """
    cells = _cell_means(pixels)
    darkest, brightest = cells.min(axis=0), cells.max(axis=0)
    steps = np.zeros_like(darkest)
    steps[1:] = np.abs(np.diff(cells, axis=1)).max(axis=0)
    steps[:, 1:] = np.maximum(steps[:, 1:], np.abs(np.diff(cells, axis=2)).max(axis=0))
    unit = np.iinfo(pixels.dtype).max // 255
    is_light = (darkest >= _LIGHT * unit) & (brightest - darkest < _COLOURLESS * unit)
    is_glass = is_light & (steps <= _EVEN * unit)
    # Black is not scaled to 16 bits, where much of a 12-bit camera's range would count as that.
    is_black = (brightest <= _BLACK) & (steps <= _EVEN)
    return 1 - float(np.mean(is_glass | is_black))


def _cell_means(pixels: np.ndarray) -> np.ndarray:
    """(channels, rows, columns) of whole cells."""
    height, width = (min(_CELL, side) for side in pixels.shape[:2])
    rows, columns = pixels.shape[0] // height, pixels.shape[1] // width
    # An axis at a time, which is several times quicker than one `mean`.
    whole = pixels[: rows * height, : columns * width]
    sums = whole.reshape(rows, height, -1).sum(axis=1, dtype=np.float32)
    across = np.ascontiguousarray(sums.reshape(rows, columns, width, -1).transpose(2, 3, 0, 1))
    return np.asarray(across.sum(axis=0) / (height * width))


def blank_beside(pixels: np.ndarray) -> int:
    """What a blank tile beside these pixels would show: white glass, or fluorescence's black."""
    white = np.iinfo(pixels.dtype).max
    return 0 if np.median(pixels[::_CELL, ::_CELL].max(axis=2)) < _DARK * (white // 255) else white
