"""The eight ways in which an EXIF or TIFF tag says to turn an image."""

from __future__ import annotations

import numpy as np


def turn(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Turns (height, width, channels) upright by an orientation tag."""
    if orientation > 4:
        pixels = pixels.swapaxes(0, 1)
    down = -1 if orientation in (3, 4, 7, 8) else 1
    across = -1 if orientation in (2, 3, 6, 7) else 1
    return np.ascontiguousarray(pixels[::down, ::across])


def turn_back(upright: np.ndarray, orientation: int) -> np.ndarray:
    """The pixels as the file holds them."""
    return turn(upright, {6: 8, 8: 6}.get(orientation, orientation))
