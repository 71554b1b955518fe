"""What a training batch must be, whoever makes it, and the files from which peers make one."""

from __future__ import annotations

import json
import math
import random
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.worker import Result, expect, time_batches

SIDE = 224
CROP_AREA = (0.08, 1.0)
CROP_ASPECT = (3 / 4, 4 / 3)
CROP_ATTEMPTS = 100
SHUFFLE_BUFFER = 2048
CLASSES = 5
JITTER, MIXUP, CUTMIX = 0.2, 0.2, 1.0
"""The heavy augmentation, which has quarter turns too."""


class Files:
    """The copy of one config that `peer_data` wrote. A mask is a plain one or an instance map."""

    def __init__(self, folder: str) -> None:
        self.folder = Path(folder)
        layout = json.loads((self.folder / "layout.json").read_bytes())
        self.count: int = layout["count"]
        self.size: tuple[int, int] = tuple(layout["size"])
        """The first image's height and width. Only images that get cropped may differ."""
        self.channels: dict[str, int] = {"image": layout["channels"], "mask": 1}
        self.dtypes: dict[str, str] = {"image": "uint8", "mask": layout["mask_dtype"]}
        self.labels: list[int] = layout["labels"]
        self.checksums = {tuple(checksum) for checksum in layout["checksums"]}
        self.raw = self.folder.name.endswith("_raw")
        self.pixels = {
            file.stem: np.asarray(np.load(file, mmap_mode="r"))
            for file in self.folder.glob("*.npy")
        }
        """All images, and all masks, of a raw config."""

    @property
    def batch_mask_dtype(self) -> str:
        return "int32" if self.dtypes["mask"] == "uint16" else "uint8"

    def shape(self, key: str, crop: int | None = None) -> tuple[int, int, int]:
        height, width = (crop, crop) if crop else self.size
        return height, width, self.channels[key]

    def is_square(self, crop: int | None) -> bool:
        """Only then does a quarter turn keep the batch's shape."""
        return bool(crop) or self.size[0] == self.size[1]

    def path(self, number: int, key: str = "image") -> Path:
        return self.folder / f"{number}.{key}"

    def endless_order(self) -> Iterator[int]:
        """One long epoch, so that workers never wait for the next one to start."""
        while True:
            yield from random.sample(range(self.count), self.count)


def inception_box(width: int, height: int) -> tuple[int, int, int, int]:
    """A random (left, top, right, bottom), drawn as torchvision's RandomResizedCrop draws it."""
    for _ in range(CROP_ATTEMPTS):
        area = width * height * random.uniform(*CROP_AREA)
        aspect = math.exp(random.uniform(*map(math.log, CROP_ASPECT)))
        across, down = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
        if across <= width and down <= height:
            left, top = random.randint(0, width - across), random.randint(0, height - down)
            return left, top, left + across, top + down
    return 0, 0, width, height


def random_crop(pair: list[np.ndarray], side: int | None) -> list[np.ndarray]:
    """The same square of an image and its mask; or without a side, all of them."""
    if not side:
        return pair
    top, left = (random.randint(0, length - side) for length in pair[0].shape[:2])
    return [pixels[top : top + side, left : left + side] for pixels in pair]


def time_labels(batches: Iterable[Any], mixed: bool = False, **timing: Any) -> Result:
    """Times an endless stream of (images, labels)."""

    def check(batch: Any) -> None:
        images, labels = map(np.asarray, batch)
        expect("shape of the images", images.shape, (timing["batch_size"], SIDE, SIDE, 3))
        expect("dtype of the images", images.dtype, np.float32)
        expect("scaled pixels", 0.5 < np.abs(images).max() <= 1.001, True)
        expect("distinct images", len({image.tobytes() for image in images}), len(images))
        if mixed:
            expect("shape of the labels", labels.shape, (timing["batch_size"], CLASSES))
            expect(
                "shares of the labels", labels.min() >= 0 and np.allclose(labels.sum(1), 1), True
            )
        else:
            expect("shape of the labels", labels.shape, (timing["batch_size"],))
            expect("labels from 0 to 4", set(labels.tolist()) <= set(range(CLASSES)), True)

    return time_batches(batches, check, **timing)


def checksum(image: np.ndarray, mask: np.ndarray) -> tuple[int, int, int]:
    """It stays the same if both are flipped or turned alike, and changes if only one is."""
    image = image.astype(np.int64)
    return int(image.sum()), int(mask.sum()), int((image * mask).sum())


def time_masks(batches: Iterable[Any], files: Files, crop: int | None, **timing: Any) -> Result:
    """Times an endless stream of (images, masks). Without a crop, each pair is a stored one."""

    def check(batch: Any) -> None:
        images, masks = map(np.asarray, batch)
        shapes = {key: (timing["batch_size"], *files.shape(key, crop)) for key in files.channels}
        expect("the images", (images.shape, images.dtype), (shapes["image"], np.float32))
        expect("the masks", (masks.shape, masks.dtype), (shapes["mask"], files.batch_mask_dtype))
        if not crop:
            found = set(map(checksum, np.rint(255 * images), masks))
            expect("examples that are not stored", len(found - files.checksums), 0)

    return time_batches(batches, check, **timing)
