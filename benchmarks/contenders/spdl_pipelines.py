"""SPDL as its image examples use it: the source is batched first, and a thread loads a whole batch.

Its docs advise functions that release Python's lock, and no tensor for each image. So OpenCV writes
straight into the batch, in uint8 until one last multiplication. SPDL's own FFmpeg decoder and
filters took about two to three times as long.
"""

from __future__ import annotations

import contextlib
import random
from collections.abc import Callable, Iterator
from typing import Any

import cv2
import numpy as np
from spdl.pipeline import PipelineBuilder

from benchmarks.contenders import batches, opencv_steps
from benchmarks.contenders.batches import JITTER, SIDE, Files
from benchmarks.machine import cores
from benchmarks.worker import Result

Batch = tuple[np.ndarray, np.ndarray]

_TO_GREY = np.array([[0.299, 0.587, 0.114]] * 3)


@contextlib.contextmanager
def _running(
    load: Callable[[list[int]], Batch], files: Files, batch_size: int
) -> Iterator[Iterator[Batch]]:
    pipeline = (
        PipelineBuilder()
        .add_source(files.endless_order())
        .aggregate(batch_size)
        .pipe(load, concurrency=cores())
        .add_sink(3)
        .build(num_threads=cores(), max_failures=0)
    )
    with pipeline.auto_stop(timeout=60):
        yield pipeline.get_iterator()


def _scaled(images: np.ndarray) -> np.ndarray:
    return np.multiply(images, np.float32(1 / 255), dtype=np.float32)


def _resized_crop(files: Files, number: int, out: np.ndarray | None = None) -> np.ndarray:
    left, top, right, bottom = box = batches.inception_box(*files.size[::-1])
    if not files.raw and min(right - left, bottom - top) >= 2 * SIDE:
        # The JPEG decoder halves a large crop almost for free.
        flags = cv2.IMREAD_REDUCED_GRAYSCALE_2 | cv2.IMREAD_COLOR_RGB
        image = cv2.imread(str(files.path(number)), flags)
        left, top, right, bottom = (edge // 2 for edge in box)
    else:
        image = opencv_steps.read(files, number)
    return cv2.resize(image[top:bottom, left:right], (SIDE, SIDE), out)


def _orient(pixels: np.ndarray, transpose: bool, flip: int | None, out: np.ndarray) -> None:
    if transpose:
        pixels = cv2.transpose(pixels)
    if flip is None:
        out[:] = pixels.reshape(out.shape)
    else:
        cv2.flip(pixels, flip, out)


def _random_orientation(turns: bool) -> tuple[bool, int | None]:
    return turns and random.random() < 0.5, random.choice((None, 0, 1, -1))


def labels(folder: str, **timing: Any) -> Result:
    files = Files(folder)

    def load(numbers: list[int]) -> Batch:
        images = np.empty((len(numbers), SIDE, SIDE, 3), np.uint8)
        for number, image in zip(numbers, images, strict=True):
            _resized_crop(files, number, image)
            if random.random() < 0.5:
                cv2.flip(image, 1, image)
        return _scaled(images), np.array([files.labels[number] for number in numbers])

    with _running(load, files, timing["batch_size"]) as pairs:
        return batches.time_labels(pairs, **timing)


def _jitter(image: np.ndarray) -> np.ndarray:
    """Saturation, contrast and brightness, as one matrix and one shift."""
    saturation, contrast, brightness = (random.uniform(1 - JITTER, 1 + JITTER) for _ in range(3))
    matrix = np.empty((3, 4))
    matrix[:, :3] = (saturation * np.eye(3) + (1 - saturation) * _TO_GREY) * brightness * contrast
    matrix[:, 3] = brightness * (1 - contrast) * sum(cv2.mean(image)) / 3
    return cv2.transform(image, matrix)


def heavy(folder: str, **timing: Any) -> Result:
    files = Files(folder)

    def load(numbers: list[int]) -> Batch:
        images = np.empty((len(numbers), SIDE, SIDE, 3), np.uint8)
        for number, image in zip(numbers, images, strict=True):
            _orient(_jitter(_resized_crop(files, number)), *_random_orientation(True), image)
        classes = np.array([files.labels[number] for number in numbers])
        images, shares = opencv_steps.mix(images, classes)
        return _scaled(images), shares

    with _running(load, files, timing["batch_size"]) as pairs:
        return batches.time_labels(pairs, mixed=True, **timing)


def masks(folder: str, crop: int | None = None, **timing: Any) -> Result:
    files, keys = Files(folder), ("image", "mask")

    def load(numbers: list[int]) -> Batch:
        images, truths = (
            np.empty((len(numbers), *files.shape(key, crop)), files.dtypes[key]) for key in keys
        )
        for row, number in enumerate(numbers):
            pair = [opencv_steps.read(files, number, key) for key in keys]
            image, mask = batches.random_crop(pair, crop)
            orientation = _random_orientation(files.is_square(crop))
            _orient(image, *orientation, images[row])
            _orient(mask, *orientation, truths[row])
        return _scaled(images), truths.astype(files.batch_mask_dtype, copy=False)

    with _running(load, files, timing["batch_size"]) as pairs:
        return batches.time_masks(pairs, files, crop, **timing)
