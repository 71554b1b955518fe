"""The 32 x 32 grey thumbnail by which near-duplicates are found, and its short descriptor."""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np

from sartorius_cassava_datasets.folds.similarity.arithmetic import blur, shrink, to_unit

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
_EVEN = np.abs(_ODD)
_WAVES = np.hstack([_HALF_WAVES, _HALF_WAVES[:, ::-1] * _ODD[:, None]])
MIRROR_SIGNS = np.array(
    [np.outer(down, across).ravel() for down in (_EVEN, _ODD) for across in (_EVEN, _ODD)],
    np.float32,
)
"""What mirroring does to a descriptor. Bit 0 of a mirror is left-right and bit 1 is top-bottom."""


def make_thumbnail(pixels: np.ndarray) -> bytes:
    """One THUMBNAIL record, whatever the image's shape."""
    record = np.zeros((), THUMBNAIL)
    if min(pixels.shape[:2]) >= SMALLEST_IMAGE:
        grey = _halve(_halve(shrink(pixels, 2 * SIDE, 2 * SIDE)).T).T // 64
        darkest = int(grey.min())
        spread = int(grey.max()) - darkest
        steps = ((grey - darkest) * 255 + spread // 2) // max(spread, 1)
        # JPEG's damage averages out over the pixels of a cell, down to about a quarter of a level.
        noise = max(3 * LEVEL * SIDE // math.isqrt(pixels.shape[0] * pixels.shape[1]), LEVEL // 4)
        record[()] = darkest, spread, noise, steps
    return record.tobytes()


def _halve(rows: np.ndarray) -> np.ndarray:
    """Halves the rows with the weights 1 3 3 1, so that the result can be interpolated."""
    rows = np.concatenate([rows[:1], rows, rows[-1:]])
    return rows[:-3:2] + 3 * (rows[1:-2:2] + rows[2:-1:2]) + rows[3::2]


def unpack(thumbnails: Iterable[bytes]) -> np.ndarray:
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
