"""The 64 x 64 grey map by which the pictures of a fixed camera are told apart."""

from __future__ import annotations

import functools

import numpy as np

from sartorius_cassava_datasets.folds.duplicates.thumbnails import LEVEL

SIDE = 64
CLOSE_UP = np.dtype(
    [
        ("size", "<u4", 2),
        ("darkest", "<u2"),
        ("range", "<u2"),
        ("steps", "u1", (SIDE, SIDE)),
        ("clipped", "u1", (SIDE, SIDE // 8)),
    ]
)
_FEWEST_BLOCKS = 4 * SIDE
_WHITE = 252  # JPEG leaves a clipped level a little short of the end.


def make_close_up(pixels: np.ndarray) -> bytes:
    """One CLOSE_UP record of uint8 (H, W, 1 or 3), whatever the image's shape.

    Unlike a thumbnail it weighs every pixel, since a thin line or a small object may be all that
    two pictures differ in.
    """
    height, width, channels = pixels.shape
    tall, wide = (max(side // _FEWEST_BLOCKS, 1) for side in (height, width))
    rows = _add_rows(pixels.reshape(height, -1), tall).astype(np.int32)
    rows = rows[:, 0::3] + 2 * rows[:, 1::3] + rows[:, 2::3] if channels == 3 else 4 * rows
    columns = _add_rows(np.ascontiguousarray(_weigh_rows(rows, height, tall).T), wide)
    grey = (_weigh_rows(columns, width, wide).T * (LEVEL / 4 / tall / wide)).astype(np.int32)
    darkest = int(grey.min())
    spread = int(grey.max()) - darkest
    steps = ((grey - darkest) * 255 + spread // 2) // max(spread, 1)
    record = pixels.shape[:2], darkest, spread, steps, np.packbits(_clipped(pixels), axis=1)
    return np.array(record, CLOSE_UP).tobytes()


def _add_rows(values: np.ndarray, block: int) -> np.ndarray:
    """The sum of each `block` rows. The last row is repeated to fill the last block."""
    dtype = np.uint16 if values.dtype == np.uint8 and block < 256 else np.float64
    count, spare = divmod(len(values), block)
    sums = np.empty((count + bool(spare), values.shape[1]), dtype)
    values[: count * block].reshape(count, block, -1).sum(axis=1, dtype=dtype, out=sums[:count])
    if spare:
        sums[-1] = values[-spare:].sum(axis=0) + (block - spare) * values[-1].astype(dtype)
    return sums


def _weigh_rows(blocks: np.ndarray, length: int, block: int) -> np.ndarray:
    """SIDE weighted means of the blocks that `length` rows were added into."""
    blocks = blocks.astype(np.float64)
    bands = [weights @ blocks[rows] for rows, weights in _bells(length, block)]
    return np.rint(np.concatenate(bands))


@functools.lru_cache(maxsize=64)
def _bells(length: int, block: int) -> list[tuple[slice, np.ndarray]]:
    """Weights in whole 65536ths for a few rows at a time, with the blocks that those rows reach.

    A quadratic B-spline leaves little aliasing, so the map can be shifted and stretched. Larger
    products would wake BLAS's threads in every worker.
    """
    centres = (np.arange(SIDE)[:, None] + 0.5) * length / SIDE
    sources = (np.arange(-(-length // block)) + 0.5) * block
    apart = np.abs(sources - centres) / max(length / SIDE, 1)
    outer, inner = (1.5 - apart).clip(0), (0.5 - apart).clip(0)
    weights = np.rint(1024 * (outer * outer - 3 * inner * inner))
    weights[:, -1] = np.rint(weights[:, -1] * (length % block or block) / block)
    weights = np.rint(2**16 * weights / weights.sum(axis=1, keepdims=True)) / 2**16
    bands = []
    for band in weights.reshape(-1, 4, len(sources)):
        first, last = np.flatnonzero(band.any(axis=0))[[0, -1]]
        bands.append((slice(first, last + 1), band[:, first : last + 1].copy()))
    return bands


def _clipped(pixels: np.ndarray) -> np.ndarray:
    """The cells in which a channel is at the top of its range, by four pixels of each."""
    rows, columns = ((2 * np.arange(2 * SIDE) + 1) * n // (4 * SIDE) for n in pixels.shape[:2])
    samples = pixels.take(rows, axis=0).take(columns, axis=1)
    at_end = samples >= _WHITE
    return (at_end[::2] | at_end[1::2]).reshape(SIDE, SIDE, -1).any(axis=2)


def clipped_cells(records: np.ndarray) -> np.ndarray:
    """As float32 (N, SIDE, SIDE) of 0 and 1."""
    return np.unpackbits(records["clipped"], axis=2).astype(np.float32)
