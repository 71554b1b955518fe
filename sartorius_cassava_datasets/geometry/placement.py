"""Where an original image lies in a stored or a batched one. Sizes are (height, width)."""

from __future__ import annotations

import dataclasses
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np

from sartorius_cassava_datasets.io.limits import MAX_PIXELS

Size = tuple[int, int]

MAX_TILES = 10_000
"""Of one image."""
MAX_SLIDE_TILES = 1_000_000
"""Of one slide, which is never in memory whole."""


class Window(NamedTuple):
    top: int
    left: int
    height: int
    width: int

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.top + self.height), slice(self.left, self.left + self.width)


@dataclasses.dataclass(frozen=True)
class Resolution:
    """The size that a whole image is scaled to, corner to corner. With no field set, its own."""

    size: Size | None = None
    longest: int | None = None
    micrometres: Decimal | None = None

    @property
    def name(self) -> str:
        if self.size:
            return "x".join(map(str, dict.fromkeys(self.size))) + "px"
        if self.micrometres:
            return f"{self.micrometres.normalize():f}um"
        return f"max{self.longest}px" if self.longest else "original"

    @property
    def description(self) -> str:
        if self.size:
            return "{} x {}".format(*self.size)
        if self.micrometres:
            return f"{self.micrometres.normalize():f} micrometres a pixel"
        return f"up to {self.longest} pixels a side" if self.longest else "their original size"

    def scaled_size(
        self, original: Size, pixel_size: float | None = None, *, whole: bool = True
    ) -> Size:
        """Raises ValueError, with a clause, if the image cannot be scaled so.

        The limit on pixels holds only for a `whole` one, which is in memory all at once.
        """
        if self.size:
            return self.size
        scale = min(1, self.longest / max(original)) if self.longest else 1
        if self.micrometres:
            if pixel_size is None or not 0 < pixel_size < np.inf:
                raise ValueError(
                    f"its pixel size is unknown, so it cannot be scaled to {self.name}"
                )
            # As it is stored, so that a table's value and a record's give one size.
            scale = float(np.float32(pixel_size)) / float(self.micrometres)
        height, width = (max(1, int(side * scale + 0.5)) for side in original)
        if whole and height * width > MAX_PIXELS:
            raise ValueError(
                f"at {self.name} it would be {width:,} wide and {height:,} high, and the limit is "
                f"{MAX_PIXELS:,} pixels"
            )
        return height, width


def check_tile_count(size: Size, side: int, limit: int) -> None:
    """Raises ValueError, with a clause, if an image would make more tiles than the limit."""
    count = -(-size[0] // side) * -(-size[1] // side)
    if count > limit:
        raise ValueError(
            f"it would make {count:,} tiles of {side} pixels, and the limit is "
            f"{limit:,} for one image"
        )


def tile_windows(size: Size, side: int) -> list[Window]:
    """A grid that covers each pixel once, row by row. The last tiles may be short of `side`."""
    check_tile_count(size, side, MAX_SLIDE_TILES)
    tops, lefts = range(0, size[0], side), range(0, size[1], side)
    return [
        Window(top, left, min(side, size[0] - top), min(side, size[1] - left))
        for top in tops
        for left in lefts
    ]


def cut_tile(pixels: np.ndarray, window: Window, side: int) -> np.ndarray:
    """The window's pixels, with zeros below and to the right up to `side`."""
    tile = np.zeros((side, side, pixels.shape[2]), pixels.dtype)
    tile[: window.height, : window.width] = pixels[window.slices]
    return tile


def pad_tile(pixels: np.ndarray, side: int | None) -> np.ndarray:
    """A window's pixels, filled up with zeros to a whole tile. Without `side`, they stay so."""
    return cut_tile(pixels, Window(0, 0, *pixels.shape[:2]), side) if side else pixels


def join_tiles(tiles: list[np.ndarray], size: Size) -> np.ndarray:
    """Undoes `cut_tile` for all of `tile_windows`."""
    pixels = np.empty((*size, tiles[0].shape[2]), tiles[0].dtype)
    for tile, window in zip(tiles, tile_windows(size, len(tiles[0])), strict=True):
        pixels[window.slices] = tile[: window.height, : window.width]
    return pixels


def overlapping_windows(
    size: Size, side: int, overlap: float = 0.25
) -> list[tuple[Window, np.ndarray, np.ndarray]]:
    """Tiles that overlap by that share of their side or more, with weights for rows and columns.

    The weights fall towards a tile's edges, so no seam shows, and they add up to 1 at every pixel.
    """
    return [
        (Window(top, left, len(rows), len(columns)), rows, columns)
        for top, rows in _overlapping_spans(size[0], side, overlap)
        for left, columns in _overlapping_spans(size[1], side, overlap)
    ]


def _overlapping_spans(length: int, side: int, overlap: float) -> list[tuple[int, np.ndarray]]:
    side = min(side, length)
    count = 1 - (side - length) // (side - int(side * overlap))
    starts = np.linspace(0, length - side, count).round().astype(int).tolist()
    ramp = np.minimum(np.arange(1, side + 1), np.arange(side, 0, -1)).astype(np.float32) ** 2
    total = np.zeros(length, np.float32)
    for start in starts:
        total[start : start + side] += ramp
    return [(start, ramp / total[start : start + side]) for start in starts]


def fitted_size(size: Any, box: Size, enlarge: bool, clip: Any = np.clip) -> tuple[Any, Any]:
    """The largest size of the same aspect within `box`. With TensorFlow's `clip`, of tensors."""

    def side(own: int, other: int) -> Any:
        fitted = clip((2 * size[own] * box[other] + size[other]) // (2 * size[other]), 1, box[own])
        return fitted if enlarge else clip(fitted, 1, size[own])

    return side(0, 1), side(1, 0)


def covered(part: Any, whole: Any, resized: Any) -> Any:
    """How many pixels have their centre in the first `part` of `whole`, once that is `resized`."""
    return (2 * resized * part + whole - 1) // (2 * whole)
