"""Reading and mixing with OpenCV and NumPy, for the peers that leave those steps to their user."""

from __future__ import annotations

import math
import random

import cv2
import numpy as np

from benchmarks.contenders.batches import CLASSES, CUTMIX, MIXUP, SIDE, Files

cv2.setNumThreads(0)  # The loader's own workers have the cores.


def read(files: Files, number: int, key: str = "image") -> np.ndarray:
    """(H, W, 3) in RGB, or (H, W) for one channel."""
    is_colour = files.channels[key] == 3
    if files.raw:
        pixels = files.pixels[key][number]
        return pixels if is_colour else pixels[..., 0]
    flags = cv2.IMREAD_COLOR_RGB if is_colour else cv2.IMREAD_UNCHANGED
    return cv2.imread(str(files.path(number, key)), flags)


def mix(images: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """MixUp or CutMix of each row with the row before it, while the pixels are still bytes."""
    if random.random() < 0.5:
        share = random.betavariate(MIXUP, MIXUP)
        rows = images.reshape(len(images), -1)
        mixed = cv2.addWeighted(rows, share, np.roll(rows, 1, 0), 1 - share, 0)
        images = mixed.reshape(images.shape)
    else:
        half = math.sqrt(1 - random.betavariate(CUTMIX, CUTMIX)) / 2
        down, across = (
            slice(int(SIDE * max(centre - half, 0)), int(SIDE * min(centre + half, 1)))
            for centre in (random.random(), random.random())
        )
        box = images[:, down, across]
        box[:] = np.roll(box, 1, 0)
        share = 1 - box.shape[1] * box.shape[2] / SIDE**2
    one_hot = np.eye(CLASSES, dtype=np.float32)[labels]
    return images, share * one_hot + (1 - share) * np.roll(one_hot, 1, 0)
