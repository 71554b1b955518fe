"""Measurements of any type and any channels as the one grey picture that the searches compare.

A linear scale would not do: between a CT scan's padding and its bone, all of a brain is one level,
and heads would match by their outlines. So a value's level is its rank in its own image.
"""

from __future__ import annotations

import numpy as np

_STEPS = 4096
_SAMPLES = 4096
_STEEPEST = 1024
"""No step counts for more than one value in this many, or a plain background would be all noise."""
_OUTLIERS = 512
"""One value in this many, at each end, does not count for a channel's range."""
_FAR = 16
"""An end value is a fill if it lies this many times the others' range beyond them."""


def to_grey_levels(pixels: np.ndarray, missing: np.ndarray | None, side: int) -> np.ndarray:
    """uint8 (h, w, 1), shrunk by a whole factor as far as leaves `side` pixels each way."""
    if missing is not None:
        pixels = _filled(pixels, missing)
    if pixels.dtype.kind == "f" and (fills := _unmarked_fills(pixels)):
        is_fill = np.isin(pixels, fills)
        pixels = _filled(pixels, is_fill if missing is None else is_fill | missing)
    planes = _block_sums(pixels, max(min(pixels.shape[:2]) // side, 1))
    # Each channel counts alike, whatever its unit.
    steps = _in_steps(planes[..., 0])
    for channel in range(1, planes.shape[2]):
        steps += _in_steps(planes[..., channel])
    steps //= planes.shape[2]
    counts = np.bincount(steps.ravel(), minlength=_STEPS).clip(max=steps.size // _STEEPEST + 1)
    ranks = (2 * counts.cumsum() - counts) * 128 // (counts.sum() + 1)
    return ranks.astype(np.uint8).take(steps)[..., None]


def _unmarked_fills(pixels: np.ndarray) -> list[float]:
    """Values such as -9999 or -3.4e38, beside which all the measurements would be one step."""
    values = np.unique(_sorted_sample(pixels)).tolist()
    if len(values) < _FAR:
        return []
    reach = _FAR * (values[-2] - values[1])
    ends = (values[0], values[1]), (values[-1], values[-2])
    return [end for end, next_to_it in ends if abs(end - next_to_it) > reach]


def _filled(pixels: np.ndarray, missing: np.ndarray) -> np.ndarray:
    """With a channel's median where it has no data, so that a gap's outline hardly shows."""
    medians = np.zeros(pixels.shape[2], pixels.dtype)
    for channel in range(len(medians)):
        if (values := _sorted_sample(pixels[..., channel][~missing[..., channel]])).size:
            medians[channel] = values[len(values) // 2]
    return np.where(missing, medians, pixels)


def _block_sums(pixels: np.ndarray, block: int) -> np.ndarray:
    """Adds in a fixed order, so that floats give the same bits on every machine."""
    is_small = pixels.dtype.kind != "f" and block < 128
    top, left = (side % block // 2 for side in pixels.shape[:2])
    height, width = (side // block * block for side in pixels.shape[:2])
    pixels = pixels[top : top + height, left : left + width]
    rows: np.ndarray = pixels[::block].astype(np.int32 if is_small else np.float64)
    for row in range(1, block):
        rows += pixels[row::block]
    sums = rows[:, ::block].copy()
    for column in range(1, block):
        sums += rows[:, column::block]
    return sums


def _in_steps(plane: np.ndarray) -> np.ndarray:
    ordered = _sorted_sample(plane)
    spare = len(ordered) // _OUTLIERS
    low, high = float(ordered[spare]), float(ordered[-1 - spare])
    if low == high:  # All that it shows is a few specks.
        low, high = float(plane.min()), float(plane.max())
    scaled = (plane - low) * ((_STEPS - 1) / (high - low or 1))
    return np.clip(scaled, 0, _STEPS - 1, out=scaled).astype(np.intp)


def _sorted_sample(values: np.ndarray) -> np.ndarray:
    # An odd step meets every column of the usual widths.
    return np.sort(values.ravel()[:: values.size // _SAMPLES | 1])
