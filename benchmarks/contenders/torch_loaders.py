"""PyTorch's DataLoader over files, WebDataset and Hugging Face `datasets`, with Pillow transforms.

Workers, one for each core, hand over bytes; the main process makes them float32. That moves a
quarter of the data between processes.
"""

from __future__ import annotations

import io
import json
import math
import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils import data

from benchmarks.contenders import batches
from benchmarks.contenders.batches import SIDE
from benchmarks.machine import cores
from benchmarks.worker import Result


def _inception_box(width: int, height: int) -> tuple[int, int, int, int]:
    """A random (left, top, right, bottom), drawn as torchvision's RandomResizedCrop draws it."""
    for _ in range(batches.CROP_ATTEMPTS):
        area = width * height * random.uniform(*batches.CROP_AREA)
        aspect = math.exp(random.uniform(*map(math.log, batches.CROP_ASPECT)))
        across, down = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
        if across <= width and down <= height:
            left, top = random.randint(0, width - across), random.randint(0, height - down)
            return left, top, left + across, top + down
    return 0, 0, width, height


def _augment(image: Image.Image) -> torch.Tensor:
    left, top, right, bottom = _inception_box(*image.size)
    scale = 1.0
    if min(right - left, bottom - top) >= 2 * SIDE:
        # The JPEG decoder halves a large crop almost for free.
        width = image.width
        image.draft("RGB", (image.width // 2, image.height // 2))
        scale = image.width / width
    box = (left * scale, top * scale, right * scale, bottom * scale)
    image = image.resize((SIDE, SIDE), Image.Resampling.BILINEAR, box)
    if random.random() < 0.5:
        image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    return torch.from_numpy(np.array(image))


def _from_jpeg(content: bytes) -> torch.Tensor:
    return _augment(Image.open(io.BytesIO(content)))


class _Files(data.Dataset):
    """A folder of JPEGs, or one mapped array of raw pixels."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._labels = json.loads((folder / "labels.json").read_bytes())
        raw = folder / "pixels.npy"
        self._pixels = np.load(raw, mmap_mode="r") if raw.exists() else None

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        if self._pixels is None:
            image = _from_jpeg((self._folder / f"{index}.image").read_bytes())
        else:
            image = _augment(Image.fromarray(self._pixels[index].reshape(batches.RAW_SHAPE)))
        return image, self._labels[index]


def _endless_order(count: int) -> Iterator[int]:
    """One long epoch, so that the workers never wait for the next one to start."""
    while True:
        yield from random.sample(range(count), count)


def _loader(dataset: Any, timing: dict[str, Any], *, sampled: bool = True) -> data.DataLoader:
    torch.set_num_threads(1)  # The workers have the cores.
    return data.DataLoader(
        dataset,
        batch_size=timing["batch_size"],
        sampler=_endless_order(timing["epoch"]) if sampled else None,
        num_workers=cores(),
    )


def _time(pairs: Any, timing: dict[str, Any]) -> Result:
    scaled = ((images.float().mul_(1 / 255), labels) for images, labels in pairs)
    return batches.time_cassava(scaled, **timing)


def feed_files(folder: str, **timing: Any) -> Result:
    return _time(_loader(_Files(Path(folder)), timing), timing)


class _Cells(data.Dataset):
    """A file for each image and each instance map: PNGs, or raw pixels."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def _read(self, name: str, dtype: type) -> np.ndarray:
        if self._folder.name.endswith("_raw"):
            pixels = np.fromfile(self._folder / name, dtype)
        else:
            pixels = np.array(Image.open(self._folder / name), dtype)
        return pixels.reshape(batches.CELLS_SHAPE[:2])

    def __getitem__(self, index: int) -> list[torch.Tensor]:
        axes = [axis for axis in (0, 1) if random.random() < 0.5]
        # PyTorch flips no uint16, and no map has 32,768 cells.
        pair = self._read(f"{index}.image", np.uint8), self._read(f"{index}.instance_map", np.int16)
        return [torch.from_numpy(pixels).flip(axes)[..., None] for pixels in pair]


def feed_cells(folder: str, **timing: Any) -> Result:
    loader = _loader(_Cells(Path(folder)), timing)
    pairs = ((images.float().mul_(1 / 255), maps.int()) for images, maps in loader)
    return batches.time_sartorius(pairs, **timing)


def _from_tar(sample: dict[str, bytes]) -> tuple[torch.Tensor, int]:
    return _from_jpeg(sample["jpg"]), int(sample["cls"])


def feed_webdataset(folder: str, **timing: Any) -> Result:
    import webdataset

    shards = sorted(map(str, Path(folder).glob("train-*.tar")))
    buffer = min(batches.SHUFFLE_BUFFER, timing["epoch"]) // cores()
    dataset = webdataset.WebDataset(shards, resampled=True, shardshuffle=False)
    dataset = dataset.shuffle(buffer, initial=buffer).map(_from_tar)
    return _time(_loader(dataset, timing, sampled=False), timing)


def _from_arrow(rows: dict[str, list[Any]]) -> dict[str, list[Any]]:
    return {"image": [_from_jpeg(content) for content in rows["image"]], "label": rows["label"]}


def feed_arrow(folder: str, **timing: Any) -> Result:
    import datasets

    loader = _loader(datasets.load_from_disk(f"{folder}/arrow").with_transform(_from_arrow), timing)
    return _time(((batch["image"], batch["label"]) for batch in loader), timing)
