"""PyTorch's DataLoader with albumentations, tuned as the latter's guide to speed advises.

It reads with OpenCV, turns OpenCV's threads off, crops first, and stays in uint8 until the end.
"""

from __future__ import annotations

from typing import Any

import albumentations
import numpy as np
import torch
from torch.utils import data

from benchmarks.contenders import batches, opencv_steps, torch_loaders
from benchmarks.contenders.batches import JITTER, SIDE, Files
from benchmarks.worker import Result


class _Labelled(data.Dataset):
    def __init__(self, files: Files, *steps: albumentations.BasicTransform) -> None:
        crop = albumentations.RandomResizedCrop(
            (SIDE, SIDE), batches.CROP_AREA, batches.CROP_ASPECT
        )
        self._files = files
        self._transform = albumentations.Compose([crop, *steps], seed=0)

    def __getitem__(self, number: int) -> tuple[np.ndarray, int]:
        image = self._transform(image=opencv_steps.read(self._files, number))["image"]
        return np.ascontiguousarray(image), self._files.labels[number]


def labels(folder: str, **timing: Any) -> Result:
    files = Files(folder)
    dataset = _Labelled(files, albumentations.HorizontalFlip())
    loader = torch_loaders.data_loader(dataset, files, timing)
    return batches.time_labels(torch_loaders.scaled(loader), **timing)


def _stack_and_mix(examples: list[tuple[np.ndarray, int]]) -> list[torch.Tensor]:
    images, classes = map(np.array, zip(*examples, strict=True))
    return [torch.from_numpy(array) for array in opencv_steps.mix(images, classes)]


def heavy(folder: str, **timing: Any) -> Result:
    files = Files(folder)
    jitter = albumentations.ColorJitter(JITTER, JITTER, JITTER, hue=0, p=1)
    dataset = _Labelled(files, albumentations.D4(), jitter)
    loader = torch_loaders.data_loader(dataset, files, timing, collate_fn=_stack_and_mix)
    return batches.time_labels(torch_loaders.scaled(loader), mixed=True, **timing)


class _Masked(data.Dataset):
    def __init__(self, files: Files, crop: int | None) -> None:
        steps = [albumentations.RandomCrop(crop, crop)] if crop else []
        if files.is_square(crop):
            steps.append(albumentations.D4())
        else:
            steps += [albumentations.HorizontalFlip(), albumentations.VerticalFlip()]
        self._files = files
        self._transform = albumentations.Compose(steps, seed=0)

    def __getitem__(self, number: int) -> list[torch.Tensor]:
        pair = {key: opencv_steps.read(self._files, number, key) for key in ("image", "mask")}
        pair = self._transform(**pair)
        return [
            torch_loaders.to_tensor(np.ascontiguousarray(pair[key])) for key in ("image", "mask")
        ]


def masks(folder: str, crop: int | None = None, **timing: Any) -> Result:
    return torch_loaders.time_masks(_Masked(files := Files(folder), crop), files, crop, timing)
