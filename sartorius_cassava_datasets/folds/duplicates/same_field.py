"""Finds microscope images that show one field at different times.

Cells move and grow between visits, but debris and most cell bodies stay. So the places of high
contrast still coincide, all over the image, once the drift of the stage is undone.

In a large set, only maps whose spectra have similar magnitudes are compared. A drift changes only
the phases, so one comparison of spectra stands for all the shifts.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from sartorius_cassava_datasets.folds.duplicates.arithmetic import (
    UNIT,
    blur,
    correlation,
    shrink,
    to_unit,
)
from sartorius_cassava_datasets.folds.duplicates.neighbours import best_columns

HEIGHT, WIDTH = 64, 88
"""The map's size. A cell of it is 8 x 8 pixels of a 704 x 520 image."""

LEAST_AGREEMENT = 250
"""In thousandths. One field scores about 650, and different fields about 0."""

COMPARE_ALL_UP_TO = 2048
"""Over three times the images of Sartorius's download, whose folds must never change."""

_REACH = 2  # The drift that is searched, in pairs of cells.
_SHIFTS = [(down, across) for down in range(2 * _REACH + 1) for across in range(2 * _REACH + 1)]
_LEAST_SIMILARITY = UNIT**2 * 2 // 10
_NEIGHBOURS = 12
_PARTS = 4  # The image is judged in 4 x 4 parts,
_PARTS_EXCUSED = 4  # of which this many may have changed beyond recognition.
_BATCH = 512

_WAVES_DOWN, _WAVES_ACROSS = (
    range(-24, 24),
    range(1, 33),
)  # In waves a map. Finer ones are mostly noise.
_AMPLITUDE = 32  # Small enough to keep the sums exact in float32.
_SHORTLIST = 32
_SPECTRA_AT_ONCE = 256


def local_contrast(pixels: np.ndarray) -> np.ndarray:
    """How much each pixel differs from those a little below and beside it, as uint8 (H, W, 1)."""
    grey = pixels[..., pixels.shape[2] // 2]
    # Distances grow with the image, so that a resized copy has much the same contrast.
    down, across = (max(side // 256, 1) for side in grey.shape)
    grey = np.pad(grey, ((down, down), (across, across)), mode="edge")
    vertical = _distance(grey[2 * down :, across:-across], grey[: -2 * down, across:-across])
    horizontal = _distance(grey[down:-down, 2 * across :], grey[down:-down, : -2 * across])
    # Their mean, rounded down. Staying in uint8 is several times faster.
    return ((vertical & horizontal) + (vertical ^ horizontal) // 2)[..., None]


def _distance(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.maximum(first, second) - np.minimum(first, second)


def make_field_map(contrast: np.ndarray) -> bytes:
    """Where contrast stands out from its surroundings, as int8 (HEIGHT, WIDTH)."""
    if min(contrast.shape[:2]) < HEIGHT:
        return bytes(HEIGHT * WIDTH)
    # The root and the local scale keep a few bright cells from outweighing all the debris.
    cells = np.rint(np.sqrt(shrink(contrast, HEIGHT, WIDTH).astype(np.float32) * 4096))
    detail = blur(cells, 1) - blur(cells, 6)
    # Whole rows and columns stand out through a frame, scan lines or JPEG's grid, in any field.
    for axis, length in enumerate(detail.shape):
        detail -= np.sort(detail, axis=axis).take([length // 2], axis=axis)  # The median.
    strength = blur(np.abs(detail), 16) + 16
    return np.rint(20 * detail / strength).clip(-60, 60).astype(np.int8).tobytes()


def find_same_fields(field_maps: list[bytes]) -> dict[tuple[int, int], int]:
    """The matching pairs, with their agreement in thousandths."""
    maps = np.frombuffer(b"".join(field_maps), np.int8).reshape(-1, HEIGHT, WIDTH)
    search = candidate_pairs if len(maps) <= COMPARE_ALL_UP_TO else shortlisted_pairs
    scores = {
        pair: agreement(maps[pair[0]], maps[pair[1]], shift) for pair, shift in search(maps).items()
    }
    return {pair: score for pair, score in scores.items() if score >= LEAST_AGREEMENT}


def _halved(maps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The maps at half their size: as unit vectors, and as a view of every shift of those."""
    rows = maps[:, 0::2].astype(np.int16) + maps[:, 1::2]
    coarse = rows[..., 0::2] + rows[..., 1::2]
    batches = np.split(coarse.reshape(len(maps), -1), range(_BATCH, len(maps), _BATCH))
    vectors = np.concatenate([to_unit(batch) for batch in batches])
    padded = np.pad(vectors.reshape(coarse.shape), ((0, 0), (_REACH, _REACH), (_REACH, _REACH)))
    return vectors, sliding_window_view(padded, coarse.shape[1:], axis=(1, 2))


def candidate_pairs(
    maps: np.ndarray, count: int = _NEIGHBOURS, least: int = _LEAST_SIMILARITY
) -> dict[tuple[int, int], tuple[int, int]]:
    """Compares all maps at half their size. Gives each one's best pairs, and the shift of each."""
    vectors, shifted = _halved(maps)
    pairs = {}
    for start in range(0, len(maps) - 1, _BATCH):
        seconds, firsts = shifted[start + 1 : start + 1 + _BATCH], vectors[: start + _BATCH]
        best = np.full((len(seconds), len(firsts)), -np.inf, np.float32)
        best_shift = np.zeros(best.shape, np.uint8)
        for number, (down, across) in enumerate(_SHIFTS):
            scores = seconds[:, down, across].reshape(len(seconds), -1) @ firsts.T
            best_shift[scores > best] = number
            np.maximum(best, scores, out=best)
        best[~np.tri(*best.shape, start, dtype=bool)] = -np.inf
        nearest = best_columns(best, count, least)
        for row, first in zip(nearest.rows.tolist(), nearest.columns.tolist(), strict=True):
            pairs[first, start + 1 + row] = _SHIFTS[best_shift[row, first]]
    return pairs


def shortlisted_pairs(maps: np.ndarray) -> dict[tuple[int, int], tuple[int, int]]:
    """As `candidate_pairs`, but compares each map only with those of a similar spectrum."""
    vectors, shifted = _halved(maps)
    pairs = {}
    for second, firsts in shortlists(maps):
        scores = vectors[firsts] @ shifted[second].reshape(len(_SHIFTS), -1).T
        nearest = best_columns(scores.max(axis=1)[None], _NEIGHBOURS, _LEAST_SIMILARITY)
        for column in nearest.columns.tolist():
            pairs[int(firsts[column]), second] = _SHIFTS[scores[column].argmax()]
    return pairs


def agreement(first: np.ndarray, second: np.ndarray, shift: tuple[int, int]) -> int:
    """The correlation that three quarters of the image reach, at the best shift near `shift`."""
    padded = np.pad(second.astype(np.float32), 2 * _REACH + 1)
    top, left = 2 * shift[0], 2 * shift[1]
    nearby = sliding_window_view(padded, (HEIGHT, WIDTH))[top : top + 3, left : left + 3]
    a, nearby = first.astype(np.float32), nearby.reshape(9, HEIGHT, WIDTH)
    b = nearby[(nearby.reshape(9, -1).astype(np.float64) @ a.ravel()).argmax()]
    products = np.stack([a * b, a * a, b * b])
    parts = products.reshape(3, _PARTS, HEIGHT // _PARTS, _PARTS, -1).sum(axis=2).sum(axis=-1)
    return int(np.sort(correlation(*parts), axis=None)[_PARTS_EXCUSED])


def shortlists(maps: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """For each int8 map but the first: its position, and those of the likeliest earlier maps."""
    starts = range(0, len(maps), _SPECTRA_AT_ONCE)
    vectors = np.concatenate(
        [_describe_spectra(maps[start : start + _SPECTRA_AT_ONCE]) for start in starts]
    )
    for start in starts:
        scores = vectors[start : start + _SPECTRA_AT_ONCE] @ vectors[: start + _SPECTRA_AT_ONCE].T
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


def _describe_spectra(maps: np.ndarray) -> np.ndarray:
    """How each magnitude stands out from those around it, as unit vectors."""
    count, height, width = maps.shape
    rows = np.rint(maps.astype(np.float32) @ _waves(_WAVES_ACROSS, width).T / _AMPLITUDE)
    parts = (_waves(_WAVES_DOWN, height) @ rows).reshape(
        count, 2, len(_WAVES_DOWN), 2, len(_WAVES_ACROSS)
    )
    real = parts[:, 0, :, 0] - parts[:, 1, :, 1]
    imaginary = parts[:, 0, :, 1] + parts[:, 1, :, 0]
    magnitudes = np.rint(np.sqrt(real * real + imaginary * imaginary) / _AMPLITUDE)
    magnitudes = magnitudes.clip(max=2**16 - 1)
    # Images of one kind of cell share the spectrum's broad shape, so that is taken out.
    broad = blur(magnitudes, 8)
    return to_unit(np.rint(64 * (magnitudes - broad) / (broad + 1)).reshape(count, -1))
