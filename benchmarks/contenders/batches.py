"""What a training batch must be, whoever makes it."""

from __future__ import annotations

import json
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.worker import Result, expect, time_batches

SIDE = 224
RAW_SHAPE = (256, 256, 3)
CROP_AREA = (0.08, 1.0)
CROP_ASPECT = (3 / 4, 4 / 3)
CROP_ATTEMPTS = 100
SHUFFLE_BUFFER = 2048
CLASSES = 5
JITTER, MIXUP, CUTMIX = 0.2, 0.2, 1.0
"""The heavy augmentation, which has quarter turns too."""

CELLS_SHAPE = (520, 704, 1)


def time_cassava(batches: Iterable[Any], heavy: bool = False, **timing: Any) -> Result:
    """Times an endless stream of (images, labels). The heavy augmentation mixes the labels."""

    def check(batch: Any) -> None:
        images, labels = map(np.asarray, batch)
        expect("shape of the images", images.shape, (timing["batch_size"], SIDE, SIDE, 3))
        expect("dtype of the images", images.dtype, np.float32)
        expect("scaled pixels", 0.5 < np.abs(images).max() <= 1.001, True)
        expect("distinct images", len({image.tobytes() for image in images}), len(images))
        if heavy:
            expect("shape of the labels", labels.shape, (timing["batch_size"], CLASSES))
            expect(
                "shares of the labels", labels.min() >= 0 and np.allclose(labels.sum(1), 1), True
            )
        else:
            expect("shape of the labels", labels.shape, (timing["batch_size"],))
            expect("labels from 0 to 4", set(labels.tolist()) <= set(range(CLASSES)), True)

    return time_batches(batches, check, **timing)


def checksum(image: np.ndarray, instance_map: np.ndarray) -> int:
    return zlib.crc32(image.astype(np.uint8).tobytes() + instance_map.astype(np.int32).tobytes())


def time_sartorius(batches: Iterable[Any], checksums: str, **timing: Any) -> Result:
    """Times an endless stream of (images, instance maps). Each pair is a stored one, flipped."""
    stored = set(json.loads(Path(checksums).read_bytes()))

    def check(batch: Any) -> None:
        images, maps = map(np.asarray, batch)
        shape = (timing["batch_size"], *CELLS_SHAPE)
        expect("the images", (images.shape, images.dtype), (shape, np.float32))
        expect("the instance maps", (maps.shape, maps.dtype), (shape, np.int32))
        found = set(map(checksum, np.rint(255 * images), maps))
        expect("examples that are not stored", len(found - stored), 0)

    return time_batches(batches, check, **timing)
