"""Image arithmetic that gives the same bits on every machine.

Matrix products run in floats, for speed, but only ever on whole numbers (or such numbers over a
power of two) whose sums stay below 2**24 in float32 or 2**53 in float64. They are therefore exact,
in whatever order BLAS adds them.
The only other float operations are elementwise + - * / and square roots, which IEEE 754 fixes.
"""

from __future__ import annotations

import functools
import math

import numpy as np

UNIT = 1000
"""The length of the vectors of `to_unit`, so that their dot products are exact in float32."""

_STRIP = 1 << 17  # Values that stay in the processor's cache.
_FEWEST_SAMPLES = 4
_MOST_SAMPLES = 16  # A huge image is sampled, which also keeps a band's sum within uint16.


def to_8_bits(pixels: np.ndarray) -> np.ndarray:
    """Fits the range that uint16 pixels use into uint8, without enlarging it."""
    if pixels.dtype == np.uint8:
        return pixels
    # A few dead or hot pixels must not flatten the rest.
    darkest, brightest = _range_without(pixels.ravel(), pixels.size // 10_000)
    levels, values = np.empty(pixels.size, np.uint8), pixels.ravel()
    for start in range(0, len(values), _STRIP):
        strip = values[start : start + _STRIP].clip(np.uint16(darkest), np.uint16(brightest))
        strip -= np.uint16(darkest)
        wide = np.multiply(strip, 255, dtype=np.uint32)
        wide //= max(brightest - darkest, 255)
        levels[start : start + _STRIP] = wide
    return levels.reshape(pixels.shape)


def _range_without(values: np.ndarray, count: int) -> tuple[int, int]:
    """The least and the greatest value, but for `count` at each end. It sorts only a few."""
    if not count:
        return int(values.min()), int(values.max())
    width = 16 * (count + 1)
    columns = values[: len(values) // width * width].reshape(-1, width)
    # More than `count` values reach each of these, so only those beyond can be the answer.
    low, high = np.sort(columns.min(axis=0))[count], np.sort(columns.max(axis=0))[-1 - count]
    below, above = np.sort(values[values < low]), np.sort(values[values > high])
    darkest = below[count] if len(below) > count else low
    brightest = above[-1 - count] if len(above) > count else high
    return int(darkest), int(brightest)


@functools.lru_cache(maxsize=64)
def _sampled_rows(length: int, bands: int) -> np.ndarray:
    """Equally many evenly spaced rows of each band, as (samples, bands)."""
    samples = min(max(-(-length // bands), _FEWEST_SAMPLES), _MOST_SAMPLES)
    rows = (2 * np.arange(bands * samples) + 1) * length // (2 * bands * samples)
    return rows.reshape(bands, samples).T.copy()


def _sum_rows(values: np.ndarray, bands: int, dtype: type) -> tuple[np.ndarray, int]:
    """Sums the sampled rows of each band. Returns the sums and the number of rows in each."""
    rows = _sampled_rows(len(values), bands)
    # Where every row is a sample, a view spares copying the image.
    is_whole = rows.size == len(values) and values.flags.c_contiguous
    samples = values.reshape(bands, len(rows), -1).swapaxes(0, 1) if is_whole else values[rows]
    return samples.sum(axis=0, dtype=dtype).reshape(bands, -1), len(rows)


def shrink(pixels: np.ndarray, height: int, width: int) -> np.ndarray:
    """The mean grey of each cell of a grid over uint8 (H, W, 1 or 3), in 64ths of a level."""
    bands, down = _sum_rows(pixels, height, np.uint16)
    if pixels.shape[2] == 3:
        bands, down = bands[:, 0::3] + 2 * bands[:, 1::3] + bands[:, 2::3], 4 * down
    cells, across = _sum_rows(bands.T, width, np.int32)
    return cells.T * 64 // (down * across)


@functools.cache
def _bell(size: int, radius: int) -> np.ndarray:
    """The matrix of a binomial filter with mirrored edges, in whole 256ths. It is symmetric."""
    weights = [256 * math.comb(2 * radius, tap) // 4**radius for tap in range(2 * radius + 1)]
    weights[radius] += 256 - sum(weights)
    matrix = np.zeros((size, size), np.float32)
    sources = np.pad(np.arange(size), radius, mode="symmetric")
    for tap, weight in enumerate(weights):
        matrix[np.arange(size), sources[tap : tap + size]] += weight
    return matrix / 256


def blur(maps: np.ndarray, radius: int) -> np.ndarray:
    """Blurs float32 (..., H, W) whole numbers below 2**16. Sigma is sqrt(radius / 2)."""
    height, width = maps.shape[-2:]
    # In strips of up to 32 rows, since a larger product would wake BLAS's threads in every worker.
    strips = _bell(height, radius).reshape(-(-height // 32), -1, height)
    rows = np.rint(strips @ maps[..., None, :, :])
    return np.rint(rows @ _bell(width, radius)).reshape(maps.shape)


def correlation(cross: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """From the sums of a*b, a*a and b*b, the correlation in whole thousandths; 0 if flat."""
    scale = np.sqrt(np.maximum(first.astype(np.float64) * second, 1))
    return np.floor(1000 * cross.astype(np.float64) / scale).astype(np.int32)


def to_unit(vectors: np.ndarray) -> np.ndarray:
    """Scales (N, D) whole numbers to length UNIT, rounded. A zero vector stays zero."""
    vectors = vectors.astype(np.float64)
    lengths = np.sqrt(np.maximum((vectors * vectors).sum(axis=1, keepdims=True), 1))
    return np.rint(vectors * UNIT / lengths).astype(np.float32)


def least_squares(terms: np.ndarray, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The (N, K) factors, in whole 65536ths, that best fit (N, K, D) terms to (N, D) values.

    LAPACK's last bits differ between machines, so the equations are solved here.
    """
    weighted = terms * weights[:, None]
    system = np.concatenate([weighted @ terms.mT, weighted @ values[..., None]], axis=2)
    diagonal = np.arange(terms.shape[1])
    system[:, diagonal, diagonal] += (
        256 * terms.shape[2]
    )  # A term that is nearly flat gets no weight.
    for k in diagonal:
        row = system[:, k] / system[:, k, k, None]
        system -= system[:, :, k, None] * row[:, None]
        system[:, k] = row
    return np.rint(system[..., -1] * 2**16) / 2**16
