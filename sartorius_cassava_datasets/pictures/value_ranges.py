"""Which of an image's values show as black, and which as white."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageFilter

from sartorius_cassava_datasets.io.no_data import is_missing

Range = tuple[float, float]

_PERCENTILES = (1, 99.5)
_SAMPLE_SIDE = 384
_LEAST_PADDING = 0.05
"""The share of an image that its lowest values must fill with one number, to count as padding."""
_LEAST_PADDED_SIDE = 16
_LEAST_CONTENT = 0.02


def range_of(image: np.ndarray) -> tuple[int, int]:
    """The range of an 8-bit or 16-bit picture. A 16-bit one's white is its own maximum.

    Scanners and microscopes use a small part of 16 bits, and another part in every image. Black is
    0, as in batches, unless an offset would then leave all the image in the brighter half.
    """
    if image.dtype == np.uint8:
        return 0, 255
    low, high = int(image.min()), max(int(image.max()), 1)
    black = low if high / 2 < low < high else 0
    return black, high


def content_range(planes: Sequence[np.ndarray], no_data: float | None = None) -> Range:
    """One range for some (height, width) planes, without their outliers, padding and no-data."""
    step = -(-max(planes[0].shape) // _SAMPLE_SIDE)
    samples = [plane[::step, ::step] for plane in planes]
    known = [~is_missing(sample, no_data) for sample in samples]
    content = [_without_padding(*pair) for pair in zip(samples, known, strict=True)]
    for masks, (lower, upper) in ((content, _PERCENTILES), (known, (0, 100))):
        values = np.concatenate([sample[mask] for sample, mask in zip(samples, masks, strict=True)])
        if not values.size:
            continue
        values = values.astype(np.float64)
        low = float(np.percentile(values, lower, method="lower"))
        high = float(np.percentile(values, upper, method="higher"))
        if low < high:
            return low, high
    only = float(values[0]) if values.size else 0
    return (0, only) if only > 0 else (only, only + max(1, -only))


def _without_padding(plane: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Where a plane holds neither its corners' value nor a flat floor, as around a CT scan.

    The tags that name such values cannot be trusted, and a slice may have both.
    """
    if min(plane.shape) < _LEAST_PADDED_SIDE:
        return known
    corners = plane[[0, 0, -1, -1], [0, -1, 0, -1]]
    padding = np.isin(plane, [value for value in corners if (corners == value).sum() >= 3])
    numbers, counts = np.unique(plane[known & ~padding], return_counts=True)
    if counts.size:
        commonest = counts.argmax()
        if counts[:commonest].sum() < _LEAST_PADDING * counts.sum() < counts[commonest]:
            padding |= plane <= numbers[commonest]
    # Resizing blends the padding into its neighbours.
    near = np.asarray(Image.fromarray(padding.view(np.uint8)).filter(ImageFilter.MaxFilter(7)))
    for content in (known & (near == 0), known & ~padding):
        if content.sum() > _LEAST_CONTENT * known.sum():
            return content
    return known


def to_bytes(values: np.ndarray, black: float, white: float) -> np.ndarray:
    """The values as uint8. NaN becomes black, and a range without a width is a step."""
    if values.dtype == np.uint8 and (black, white) == (0, 255):
        return values
    if black == white:
        return (values > black).view(np.uint8) * np.uint8(255)
    # In float32, the values of a float image could overflow.
    wide: np.ndarray = values.astype("float64" if values.dtype == np.float32 else "float32")
    levels = (wide - black) * (255 / (white - black))
    return np.rint(np.nan_to_num(levels.clip(0, 255))).astype(np.uint8)
