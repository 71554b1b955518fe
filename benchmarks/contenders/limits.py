"""The work that no pipeline or build can leave out, on every core, from memory and to nowhere."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from benchmarks.contenders.batches import SIDE, Files, inception_box
from benchmarks.machine import cores
from benchmarks.worker import Result, expect, stopwatch, time_batches
from sartorius_cassava_datasets.geometry.resizing import ImageResizer
from sartorius_cassava_datasets.io import jpeg, stored_png
from sartorius_cassava_datasets.parallel import keep_image_buffers_mapped

_SCALE = np.float32(1 / 255)


def _time(work: Callable[[int], None], files: Files, timing: dict[str, Any]) -> Result:
    """Calls `work` with the number of each example, a batch to a thread."""
    cv2.setNumThreads(0)
    keep_image_buffers_mapped()
    order = files.endless_order()

    def work_on(numbers: list[int]) -> int:
        for number in numbers:
            work(number)
        return len(numbers)

    def batches() -> Iterator[int]:
        pending = collections.deque()
        while True:
            pending.append(pool.submit(work_on, [*itertools.islice(order, timing["batch_size"])]))
            if len(pending) > 2 * cores():
                yield pending.popleft().result()

    with ThreadPoolExecutor(cores()) as pool:
        return time_batches(
            batches(), lambda rows: expect("rows", rows, timing["batch_size"]), **timing
        )


def _contents(files: Files, key: str) -> list[memoryview]:
    return [memoryview(files.path(number, key).read_bytes()) for number in range(files.count)]


def labels(folder: str, **timing: Any) -> Result:
    """Decodes a JPEG as far as its crop needs; or resizes and scales a raw crop."""
    files = Files(folder)
    boxes = [inception_box(*files.size[::-1]) for _ in range(files.count)]
    contents = [] if files.raw else _contents(files, "image")

    def decode(number: int) -> None:
        left, top, right, bottom = boxes[number]
        ratio = 2 if min(right - left, bottom - top) >= 2 * SIDE else 1
        jpeg.decode_top(contents[number], 3, ratio, bottom // ratio)

    def resize(number: int) -> None:
        left, top, right, bottom = boxes[number]
        cv2.resize(files.pixels["image"][number, top:bottom, left:right], (SIDE, SIDE)) * _SCALE

    return _time(resize if files.raw else decode, files, timing)


def masks(folder: str, crop: int | None = None, **timing: Any) -> Result:
    """Decodes the two PNGs, whole even for a crop; or casts raw pixels to a batch's dtypes."""
    files = Files(folder)
    contents = {} if files.raw else {key: _contents(files, key) for key in files.channels}

    def decode(number: int) -> None:
        for key, channels in files.channels.items():
            stored_png.decode_png(contents[key][number], channels)

    def cast(number: int) -> None:
        files.pixels["image"][number] * _SCALE
        files.pixels["mask"][number].astype(files.batch_mask_dtype)

    return _time(cast if files.raw else decode, files, timing)


def build(sides: list[int], source: str, images: int) -> Result:
    """Decodes each image once, and resizes and encodes it for each side."""

    def convert(first: int) -> None:
        for content in contents[first :: cores()]:
            resizer = ImageResizer(jpeg.decode_jpeg(content, 3))
            for side in sides:
                jpeg.encode_jpeg(resizer.resize(side, side))

    contents = [path.read_bytes() for path in Path(source, "train_images").iterdir()]
    expect("images", len(contents), images)
    keep_image_buffers_mapped()
    with ThreadPoolExecutor(cores()) as pool, stopwatch() as result:
        list(pool.map(convert, range(cores())))
    return {**result, "images": images, "bytes": 0}
