"""Stored JPEGs through PyTorch's DataLoader: from `scd.data_source`, and from `ImageFolder`."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.utils import data

from benchmarks.contenders.class_folders import open_source
from benchmarks.machine import cores
from benchmarks.worker import Result, expect, time_batches

_SHAPE = (256, 256, 3)


def _stack(pairs: list[Any]) -> Any:
    """Runs in the workers, so it is they that it checks."""
    expect("TensorFlow in a worker", "tensorflow" in sys.modules, False)
    return data.default_collate(pairs)


def _pick_and_stack(examples: Sequence[Any]) -> Any:
    return _stack([(example["image"], example["label"]) for example in examples])


def _time(dataset: Any, collate: Any, timing: dict[str, Any]) -> Result:
    def check(batch: Any) -> None:
        images, labels = map(np.asarray, batch)
        expect("shape of the images", images.shape, (timing["batch_size"], *_SHAPE))
        expect("dtypes", (images.dtype, labels.dtype), (np.uint8, np.int64))
        expect("distinct images", len({image.tobytes() for image in images}), len(images))
        expect("labels from 0 to 4", set(labels.tolist()) <= set(range(5)), True)
        expect("TensorFlow in the main process", "tensorflow" in sys.modules, False)

    expect("examples", len(dataset), timing.pop("images"))
    torch.set_num_threads(1)  # The workers have the cores.
    # One long epoch, so that the workers never wait for the next one to start.
    epochs = (torch.randperm(len(dataset)).tolist() for _ in itertools.count())
    loader = data.DataLoader(
        dataset,
        batch_size=timing["batch_size"],
        sampler=itertools.chain.from_iterable(epochs),
        num_workers=cores(),
        collate_fn=collate,
    )
    return time_batches(loader, check, **timing)


def feed_source(name: str, data_dir: str, **timing: Any) -> Result:
    return _time(open_source(name, data_dir), _pick_and_stack, timing)


def feed_image_folder(folder: str, **timing: Any) -> Result:
    from torchvision.datasets import ImageFolder

    return _time(ImageFolder(folder, transform=np.array), _stack, timing)


def feed_decode_image(folder: str, **timing: Any) -> Result:
    """With torchvision's own decoder in place of Pillow."""
    from torchvision.datasets import ImageFolder
    from torchvision.io import decode_image

    dataset = ImageFolder(folder, loader=lambda path: decode_image(path).permute(1, 2, 0))
    return _time(dataset, _stack, timing)
