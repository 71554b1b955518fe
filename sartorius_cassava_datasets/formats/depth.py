"""16-bit images for readers of 8 bits."""

from __future__ import annotations

import numpy as np


def range_of(image: np.ndarray) -> tuple[int, int]:
    """The values that show as black and as white. A 16-bit image's white is its own maximum.

    Scanners and microscopes use a small part of 16 bits, and another part in every image. Black is
    0, as in batches, unless an offset would then leave all the image in the brighter half.
    """
    if image.dtype == np.uint8:
        return 0, 255
    low, high = int(image.min()), max(int(image.max()), 1)
    return low if high / 2 < low < high else 0, high


def in_8_bits(image: np.ndarray) -> np.ndarray:
    """Give it a whole image, since each tile has another range."""
    if image.dtype == np.uint8:
        return image
    black, white = range_of(image)
    return np.rint((image - black) * np.float32(255 / (white - black))).astype(np.uint8)
