"""Shortlists the field maps that may show one field, by the magnitudes of their spectra.

A drift changes only the phases, so one comparison stands for all the shifts.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator

import numpy as np

from sartorius_cassava_datasets.folds.duplicates.arithmetic import blur, to_unit

_DOWN, _ACROSS = range(-24, 24), range(1, 33)  # In waves a map. Finer ones are mostly noise.
_AMPLITUDE = 32  # Small enough to keep the sums exact in float32.
_SHORTLIST = 32
_BATCH = 256


def shortlists(maps: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """For each int8 map but the first: its position, and those of the likeliest earlier maps."""
    starts = range(0, len(maps), _BATCH)
    vectors = np.concatenate([_describe(maps[start : start + _BATCH]) for start in starts])
    for start in starts:
        scores = vectors[start : start + _BATCH] @ vectors[: start + _BATCH].T
        for second, row in enumerate(scores, start):
            if second:
                yield second, _highest(row[:second])


def _highest(scores: np.ndarray) -> np.ndarray:
    """Positions in rising order. Unlike `argpartition`, it settles ties alike on every machine."""
    rank = max(len(scores) - _SHORTLIST, 0)
    return np.flatnonzero(scores >= np.partition(scores, rank)[rank])[: 2 * _SHORTLIST]


@functools.cache
def _waves(frequencies: range, length: int) -> np.ndarray:
    """A Fourier matrix in whole numbers: the cosines above the sines."""
    angles = 2 * np.pi / length * np.outer(frequencies, np.arange(length))
    return np.rint(_AMPLITUDE * np.vstack([np.cos(angles), np.sin(angles)])).astype(np.float32)


def _describe(maps: np.ndarray) -> np.ndarray:
    """How each magnitude stands out from those around it, as unit vectors."""
    count, height, width = maps.shape
    rows = np.rint(maps.astype(np.float32) @ _waves(_ACROSS, width).T / _AMPLITUDE)
    parts = (_waves(_DOWN, height) @ rows).reshape(count, 2, len(_DOWN), 2, len(_ACROSS))
    real = parts[:, 0, :, 0] - parts[:, 1, :, 1]
    imaginary = parts[:, 0, :, 1] + parts[:, 1, :, 0]
    magnitudes = np.rint(np.sqrt(real * real + imaginary * imaginary) / _AMPLITUDE)
    magnitudes = magnitudes.clip(max=2**16 - 1)
    # Images of one kind of cell share the spectrum's broad shape, so that is taken out.
    broad = blur(magnitudes, 8)
    return to_unit(np.rint(64 * (magnitudes - broad) / (broad + 1)).reshape(count, -1))
