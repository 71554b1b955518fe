"""The eight ways to mirror and turn a square.

Bit 2 of an orientation swaps rows and columns. After that, bit 0 mirrors left and right, and bit 1
top and bottom.
"""

from __future__ import annotations

import numpy as np

MIRRORS = 4
MIRRORS_AND_TURNS = 8


def orient(maps: np.ndarray, orientations: np.ndarray) -> np.ndarray:
    """Each of (N, side, side) maps in its own orientation."""
    maps = maps.copy()
    swapped, across, down = (orientations & bit > 0 for bit in (4, 1, 2))
    maps[swapped] = maps[swapped].mT
    maps[across] = maps[across, :, ::-1]
    maps[down] = maps[down, ::-1]
    return maps


def orient_descriptors(vectors: np.ndarray, orientations: np.ndarray) -> np.ndarray:
    """The same for (N, 64) descriptors, in which a mirror negates the odd waves."""
    waves = vectors.reshape(-1, 8, 8)
    waves = np.where(orientations[:, None, None] & 4, waves.mT, waves)
    return (waves * _SIGNS[orientations & 3]).reshape(vectors.shape)


def _compositions() -> np.ndarray:
    each = np.arange(MIRRORS_AND_TURNS)
    once = orient(np.tile(np.arange(4).reshape(2, 2), (len(each), 1, 1)), each)
    twice = np.stack([orient(once, np.full(len(each), last)) for last in each])
    return (twice[:, :, None] == once).all(axis=(-2, -1)).argmax(axis=-1)


_EVEN, _ODD = np.ones(8, np.float32), np.array([1, -1] * 4, np.float32)
_SIGNS = np.array([np.outer(down, across) for down in (_EVEN, _ODD) for across in (_EVEN, _ODD)])

COMPOSED = _compositions()
"""`COMPOSED[last, first]` does what `first` and then `last` do."""
INVERSE = COMPOSED.argmin(axis=1)
