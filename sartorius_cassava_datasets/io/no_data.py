"""Values that stand for no measurement: NaN, the infinities, and one number for the dataset."""

from __future__ import annotations

import math

import numpy as np
import numpy.typing as npt

_FLOAT16_EXPONENT = 0x7C00


def is_missing(pixels: np.ndarray, no_data: float | None) -> np.ndarray:
    """For each value, in each channel, whether it stands for no measurement."""
    marker = as_stored(no_data, pixels.dtype)
    if pixels.dtype.kind != "f":
        return np.zeros(pixels.shape, bool) if marker is None else pixels == marker
    if pixels.dtype == np.float16:  # NumPy's own test takes ten times as long.
        missing = pixels.view(np.uint16) & _FLOAT16_EXPONENT == _FLOAT16_EXPONENT
    else:
        missing = ~np.isfinite(pixels)
    if marker is not None:
        missing |= pixels == marker
    return missing


def where_missing(pixels: np.ndarray, no_data: float | None) -> np.ndarray | None:
    """`is_missing`, or None if no value is."""
    if not can_be_missing(pixels.dtype, no_data):
        return None
    missing = is_missing(pixels, no_data)
    return missing if missing.any() else None


def missing_pixels(pixels: np.ndarray, no_data: float | None) -> np.ndarray:
    """Whether each pixel lacks a value in any of its channels, as (height, width, 1)."""
    return np.asarray(is_missing(pixels, no_data).any(axis=-1, keepdims=True))


def can_be_missing(dtype: npt.DTypeLike, no_data: float | None) -> bool:
    """Whether any image of this type could lack a value. If not, `is_missing` can be spared."""
    return np.dtype(dtype).kind == "f" or as_stored(no_data, dtype) is not None


def as_stored(no_data: float | None, dtype: npt.DTypeLike) -> np.number | None:
    """The no-data value as pixels of this type hold it; None if they cannot, or if it is NaN."""
    stored: np.dtype = np.dtype(dtype)
    if no_data is None or not math.isfinite(no_data) or stored.kind not in "iuf":
        return None
    if stored.kind == "f":
        # Tags write float32's lowest value with few digits, which may round it past the end.
        largest = float(np.finfo(stored).max)
        fits = abs(no_data) <= largest * (1 + 1e-5)
        is_end = abs(no_data) >= largest * (1 - 1e-5)
        return stored.type(math.copysign(largest, no_data) if is_end else no_data) if fits else None
    fits = no_data == int(no_data) and np.iinfo(stored).min <= no_data <= np.iinfo(stored).max
    return stored.type(no_data) if fits else None
