"""What a Cassava training batch must be, whoever makes it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from benchmarks.worker import Result, expect, time_batches

SIDE = 224
RAW_SHAPE = (256, 256, 3)
CROP_AREA = (0.08, 1.0)
CROP_ASPECT = (3 / 4, 4 / 3)
CROP_ATTEMPTS = 100
SHUFFLE_BUFFER = 2048


def time_cassava(batches: Iterable[Any], **timing: Any) -> Result:
    """Times an endless stream of (images, labels)."""

    def check(batch: Any) -> None:
        images, labels = map(np.asarray, batch)
        expect("shape of the images", images.shape, (timing["batch_size"], SIDE, SIDE, 3))
        expect("dtype of the images", images.dtype, np.float32)
        expect("scaled pixels", 0.5 < np.abs(images).max() <= 1.001, True)
        expect("distinct images", len({image.tobytes() for image in images}), len(images))
        expect("shape of the labels", labels.shape, (timing["batch_size"],))
        expect("labels from 0 to 4", set(labels.tolist()) <= set(range(5)), True)

    return time_batches(batches, check, **timing)
