"""The numbers behind scaling and colour jitter, which the graph and the loader share."""

from __future__ import annotations

import numpy as np

LUMA = (0.299, 0.587, 0.114)
STAINS = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11], [0.27, 0.57, 0.78]], np.float32)
"""The optical densities of haematoxylin, eosin and DAB in red, green and blue (Ruifrok, 2001)."""

_IMAGENET_MEAN = 255 * np.array([0.485, 0.456, 0.406])
_IMAGENET_DEVIATION = 255 * np.array([0.229, 0.224, 0.225])


def offset_and_divisor(scaling: str, channels: int) -> tuple[np.ndarray, np.ndarray]:
    """A pixel becomes (pixel - offset) / divisor. Both are float32: one value, or one a channel."""
    if scaling != "imagenet":
        offset, divisor = {"none": (0, 1), "unit": (0, 255), "centered": (128, 128)}[scaling]
        return np.array(offset, np.float32), np.array(divisor, np.float32)
    if channels == 1:
        mean, deviation = _IMAGENET_MEAN.mean(), _IMAGENET_DEVIATION.mean()
        return np.array(mean, np.float32), np.array(deviation, np.float32)
    return _IMAGENET_MEAN.astype(np.float32), _IMAGENET_DEVIATION.astype(np.float32)
