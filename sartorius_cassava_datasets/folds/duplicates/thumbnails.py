"""The 32 x 32 grey thumbnail of an image, its short descriptor, and their eight orientations.

An orientation is a way to mirror and turn a square. Its bit 2 swaps rows and columns. After that,
bit 0 mirrors left and right, and bit 1 top and bottom.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable

import numpy as np

from sartorius_cassava_datasets.folds.duplicates.arithmetic import blur, shrink, to_unit

SIDE = 32
LEVEL = 64
"""Thumbnails count in 64ths of a grey level: a microscope image varies by only a level or two."""
THUMBNAIL = np.dtype(
    [("darkest", "<u2"), ("range", "<u2"), ("noise", "<u2"), ("steps", "u1", (SIDE, SIDE))]
)
SMALLEST_IMAGE = 16
"""Images with a shorter side resemble each other by chance, and get a blank thumbnail."""

# The left halves of cos(k x) * sin(x)**5 for k below 8, made orthogonal, at length 64. They fade
# towards the edges, where a crop moves things most and where all tissue discs have one outline.
_HALF_WAVES = np.array(
    [
        [0, 0, 0, 0, 0, 1, 2, 3, 5, 8, 11, 14, 17, 20, 22, 23],
        [0, 0, 0, 0, 1, 2, 5, 8, 12, 16, 19, 20, 20, 16, 11, 4],
        [0, 0, 0, 1, 2, 5, 9, 14, 18, 20, 18, 13, 5, -5, -13, -18],
        [0, 0, 0, 1, 4, 9, 14, 18, 19, 15, 7, -4, -14, -18, -15, -6],
        [0, 0, 1, 3, 7, 13, 18, 19, 14, 3, -9, -17, -15, -6, 7, 16],
        [0, 0, 1, 4, 10, 17, 19, 14, 2, -11, -17, -12, 1, 14, 16, 7],
        [0, 0, 2, 6, 13, 19, 17, 5, -10, -17, -10, 5, 16, 13, -2, -15],
        [0, 0, 2, 8, 16, 19, 10, -6, -17, -11, 5, 16, 10, -7, -17, -9],
    ],
    np.float32,
)
_ODD = np.array([1, -1] * 4, np.float32)
_WAVES = np.hstack([_HALF_WAVES, _HALF_WAVES[:, ::-1] * _ODD[:, None]])

_BLANK = bytes(THUMBNAIL.itemsize)
_FAINT = 32 * LEVEL
_MOST_CELLS = 1024  # Along the longer side. Past 16 to 1, the centre square is left out.

MIRRORS = 4
MIRRORS_AND_TURNS = 8

_EVEN = np.ones(8, np.float32)
_SIGNS = np.array([np.outer(down, across) for down in (_EVEN, _ODD) for across in (_EVEN, _ODD)])


def make_thumbnail(pixels: np.ndarray) -> bytes:
    """One THUMBNAIL record, whatever the image's shape."""
    height, width = pixels.shape[:2]
    if min(height, width) < SMALLEST_IMAGE:
        return _BLANK
    return _pack(_halve(_halve(shrink(pixels, 2 * SIDE, 2 * SIDE)).T).T // 64, height * width)


def make_views(pixels: np.ndarray) -> bytes:
    """Two THUMBNAIL records: the whole image, and its centre square unless that is the whole.

    Both come from one grid of square cells, so the pixels are read once.
    """
    height, width = pixels.shape[:2]
    short = min(height, width)
    if short < SMALLEST_IMAGE:
        return 2 * _BLANK
    rows, columns = (min(2 * SIDE * side // short, _MOST_CELLS) for side in (height, width))
    cells = shrink(pixels, rows, columns).astype(np.float64)

    def view(tall: int, wide: int) -> bytes:
        down, across = _tents(rows, tall, height), _tents(columns, wide, width)
        sums = down @ cells @ across.T
        return _pack((sums / np.outer(down.sum(1), across.sum(1))).astype(np.int32), tall * wide)

    has_square = 2 * SIDE < max(rows, columns) < _MOST_CELLS
    return view(height, width) + (view(short, short) if has_square else _BLANK)


def is_faint(thumbnail: bytes) -> bool:
    """Whether it is so nearly flat that resizing or cropping the image can change it wholly."""
    return bool(unpack([thumbnail])["range"][0] < _FAINT)


@functools.lru_cache(maxsize=64)
def _tents(cells: int, part: int, length: int) -> np.ndarray:
    """Whole weights that take the middle `part` of `length` pixels from `cells` down to SIDE."""
    # Both are distances from the middle, in units of 1 / (2 * SIDE * cells) pixels.
    sources = (2 * np.arange(cells) + 1 - cells) * SIDE * length
    targets = (2 * np.arange(SIDE) + 1 - SIDE) * cells * part
    reach = 2 * cells * part
    weights = (64 * (reach - np.abs(sources - targets[:, None])) + reach // 2) // reach
    inside = np.abs(sources) < SIDE * cells * part
    return (weights.clip(0) * inside).astype(np.float64)


def _pack(grey: np.ndarray, area: int) -> bytes:
    darkest = int(grey.min())
    spread = int(grey.max()) - darkest
    steps = ((grey - darkest) * 255 + spread // 2) // max(spread, 1)
    # JPEG's damage averages out over the pixels of a cell, down to about a quarter of a level.
    noise = max(3 * LEVEL * SIDE // math.isqrt(area), LEVEL // 4)
    return np.array((darkest, spread, noise, steps), THUMBNAIL).tobytes()


def _halve(rows: np.ndarray) -> np.ndarray:
    """Halves the rows with the weights 1 3 3 1, so that the result can be interpolated."""
    rows = np.concatenate([rows[:1], rows, rows[-1:]])
    return rows[:-3:2] + 3 * (rows[1:-2:2] + rows[2:-1:2]) + rows[3::2]


def unpack(thumbnails: Iterable[bytes]) -> np.ndarray:
    """Thumbnails' bytes as an array of THUMBNAIL records."""
    return np.frombuffer(b"".join(thumbnails), THUMBNAIL)


def grey_levels(records: np.ndarray) -> np.ndarray:
    """THUMBNAIL records as float32 (N, SIDE, SIDE) whole numbers up to 255 * LEVEL."""
    step = records["range"].astype(np.float32) / 255
    return np.rint(records["steps"] * step[:, None, None]) + records["darkest"][:, None, None]


def outlines(grey: np.ndarray) -> np.ndarray:
    """Shapes without their lighting, from -48 to 48. Faint shapes count as much as bold ones."""
    detail = grey - blur(grey, 16)
    strength = blur(np.abs(detail), 10) + LEVEL // 4
    return np.rint(24 * detail / strength).clip(-48, 48)


def describe(records: np.ndarray) -> np.ndarray:
    """The broadest shapes, which a crop changes least, as (N, 64) unit vectors."""
    waves = _WAVES @ outlines(grey_levels(records)) @ _WAVES.T
    return to_unit(waves.reshape(len(records), -1))


def orient(maps: np.ndarray, orientations: np.ndarray) -> np.ndarray:
    """Each of (N, side, side) maps in its own orientation."""
    maps = maps.copy()
    swapped, across, down = (orientations & bit > 0 for bit in (4, 1, 2))
    maps[swapped] = maps[swapped].mT
    maps[across] = maps[across, :, ::-1]
    maps[down] = maps[down, ::-1]
    return maps


def orient_descriptors(vectors: np.ndarray, orientations: np.ndarray) -> np.ndarray:
    """As `orient`, for (N, 64) descriptors, in which a mirror negates the odd waves."""
    waves = vectors.reshape(-1, 8, 8)
    waves = np.where(orientations[:, None, None] & 4, waves.mT, waves)
    return (waves * _SIGNS[orientations & 3]).reshape(vectors.shape)


def _compositions() -> np.ndarray:
    ways = np.arange(MIRRORS_AND_TURNS)
    once = orient(np.tile(np.arange(4).reshape(2, 2), (len(ways), 1, 1)), ways)
    twice = np.stack([orient(once, np.full(len(ways), last)) for last in ways])
    return (twice[:, :, None] == once).all(axis=(-2, -1)).argmax(axis=-1)


COMPOSED = _compositions()
"""`COMPOSED[last, first]` does what `first` and then `last` do."""
INVERSE = COMPOSED.argmin(axis=1)
