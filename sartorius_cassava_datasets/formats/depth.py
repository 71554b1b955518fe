"""16-bit images for readers of 8 bits."""

from __future__ import annotations

import numpy as np


def white_of(image: np.ndarray) -> int:
    """The value that shows as white, as in batches: 255, or a 16-bit image's own maximum.

    Scanners and microscopes use a small part of 16 bits, and another part in every image.
    """
    return 255 if image.dtype == np.uint8 else max(int(image.max()), 1)


def in_8_bits(image: np.ndarray) -> np.ndarray:
    """Give it a whole image, since each tile has another maximum."""
    if image.dtype == np.uint8:
        return image
    return np.rint(image * np.float32(255 / white_of(image))).astype(np.uint8)
