"""PyTorch's DataLoader over files, WebDataset and Hugging Face `datasets`, with Pillow transforms.

Workers, one for each core, hand over bytes; the main process makes them float32. That moves a
quarter of the data between processes.
"""

from __future__ import annotations

import io
import random
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils import data

from benchmarks.contenders import batches
from benchmarks.contenders.batches import SIDE, Files
from benchmarks.machine import cores
from benchmarks.worker import Result


def _augment(image: Image.Image) -> torch.Tensor:
    left, top, right, bottom = batches.inception_box(*image.size)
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


def data_loader(
    dataset: Any, files: Files | None, timing: dict[str, Any], **options: Any
) -> data.DataLoader:
    """Without `files`, the dataset gives its own order."""
    torch.set_num_threads(1)  # The workers have the cores.
    return data.DataLoader(
        dataset,
        batch_size=timing["batch_size"],
        sampler=files.endless_order() if files else None,
        num_workers=cores(),
        **options,
    )


def scaled(pairs: Iterable[Any]) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    return ((images.float().mul_(1 / 255), targets) for images, targets in pairs)


class _Labelled(data.Dataset):
    def __init__(self, files: Files) -> None:
        self._files = files

    def __getitem__(self, number: int) -> tuple[torch.Tensor, int]:
        if self._files.raw:
            image = _augment(Image.fromarray(self._files.pixels["image"][number]))
        else:
            image = _from_jpeg(self._files.path(number).read_bytes())
        return image, self._files.labels[number]


def labels(folder: str, **timing: Any) -> Result:
    files = Files(folder)
    return batches.time_labels(scaled(data_loader(_Labelled(files), files, timing)), **timing)


def to_tensor(pixels: np.ndarray) -> torch.Tensor:
    """(H, W, C). PyTorch flips no uint16, and no instance map has 32,768 cells."""
    if pixels.dtype == np.uint16:
        pixels = pixels.view(np.int16)
    return torch.from_numpy(np.atleast_3d(pixels))


class _Masked(data.Dataset):
    def __init__(self, files: Files, crop: int | None) -> None:
        self._files, self._crop = files, crop

    def _read(self, number: int, key: str) -> np.ndarray:
        if self._files.raw:
            return self._files.pixels[key][number]
        return np.asarray(Image.open(self._files.path(number, key)), self._files.dtypes[key])

    def __getitem__(self, number: int) -> list[torch.Tensor]:
        pair = [self._read(number, key) for key in ("image", "mask")]
        tensors = [to_tensor(pixels) for pixels in batches.random_crop(pair, self._crop)]
        if self._files.is_square(self._crop) and random.random() < 0.5:
            tensors = [tensor.transpose(0, 1) for tensor in tensors]
        axes = [axis for axis in (0, 1) if random.random() < 0.5]
        return [tensor.flip(axes) for tensor in tensors]


def time_masks(dataset: Any, files: Files, crop: int | None, timing: dict[str, Any]) -> Result:
    dtype = getattr(torch, files.batch_mask_dtype)
    loader = scaled(data_loader(dataset, files, timing))
    pairs = ((images, truths.to(dtype)) for images, truths in loader)
    return batches.time_masks(pairs, files, crop, **timing)


def masks(folder: str, crop: int | None = None, **timing: Any) -> Result:
    return time_masks(_Masked(files := Files(folder), crop), files, crop, timing)


def _from_tar(sample: dict[str, bytes]) -> tuple[torch.Tensor, int]:
    return _from_jpeg(sample["jpg"]), int(sample["cls"])


def from_webdataset(folder: str, **timing: Any) -> Result:
    import webdataset

    shards = sorted(map(str, Path(folder).glob("train-*.tar")))
    buffer = min(batches.SHUFFLE_BUFFER, Files(folder).count) // cores()
    dataset = webdataset.WebDataset(shards, resampled=True, shardshuffle=False)
    dataset = dataset.shuffle(buffer, initial=buffer).map(_from_tar)
    return batches.time_labels(scaled(data_loader(dataset, None, timing)), **timing)


def _from_arrow(rows: dict[str, list[Any]]) -> dict[str, list[Any]]:
    return {"image": [_from_jpeg(content) for content in rows["image"]], "label": rows["label"]}


def from_datasets(folder: str, **timing: Any) -> Result:
    import datasets

    dataset = datasets.load_from_disk(f"{folder}/arrow").with_transform(_from_arrow)
    loader = data_loader(dataset, Files(folder), timing)
    pairs = ((batch["image"], batch["label"]) for batch in loader)
    return batches.time_labels(scaled(pairs), **timing)
