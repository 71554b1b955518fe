"""The work that no feed or build can leave out, on every core, from memory and to nowhere."""

from __future__ import annotations

import concurrent.futures
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import tensorflow as tf

from benchmarks.contenders.batches import CELLS_SHAPE, RAW_SHAPE, SIDE
from benchmarks.contenders.tuned_tf_data import inception_window
from benchmarks.machine import cores
from benchmarks.worker import Result, expect, stopwatch
from sartorius_cassava_datasets.geometry.resizing import ImageResizer
from sartorius_cassava_datasets.io import jpeg, stored_png
from sartorius_cassava_datasets.parallel import keep_image_buffers_mapped
from sartorius_cassava_datasets.pipeline.jpeg_windows import windows_worth_decoding
from sartorius_cassava_datasets.pipeline.plans import Plan

_GROUP = 16
"""The rows that one of two threads takes of a batch."""


def _time(work: Callable[[Any], Any], items: Sequence[Any], seconds: float = 0) -> Result:
    """Goes through all the items until `seconds` have passed."""
    cv2.setNumThreads(0)
    keep_image_buffers_mapped()

    def share(first: int) -> None:
        for item in items[first :: cores()]:
            work(item)

    deadline, images = time.perf_counter() + seconds, 0
    with concurrent.futures.ThreadPoolExecutor(cores()) as pool, stopwatch() as result:
        while not images or time.perf_counter() < deadline:
            list(pool.map(share, range(cores())))
            images += len(items)
    return {**result, "images": images}


def _files(folder: str, key: str, count: int) -> list[memoryview]:
    return [memoryview(Path(folder, f"{number}.{key}").read_bytes()) for number in range(count)]


def feed(folder: str, epoch: int, seconds: float, **_: Any) -> Result:
    """Decodes a JPEG as far as its crop needs; or resizes and scales a raw crop."""

    def decode(group: Any) -> None:
        jobs = []
        for data, window in group:
            ratio = 2 if min(window[2:]) >= 2 * SIDE else 1
            jobs.append((data, width, Plan(ratio, [edge // ratio for edge in window])))
        for (data, _, plan), pixels in zip(jobs, windows_worth_decoding(jobs, 3), strict=True):
            if pixels is None:
                jpeg.decode_top(data, 3, plan.ratio, plan.window[0] + plan.window[2])

    def resize(item: Any) -> None:
        data, (y, x, height, width) = item
        crop = np.ndarray(RAW_SHAPE, np.uint8, data)[y : y + height, x : x + width]
        cv2.resize(cv2.addWeighted(crop, 1 / 255, crop, 0, 0, None, cv2.CV_32F), (SIDE, SIDE))

    files, raw = _files(folder, "image", epoch), folder.endswith("_raw")
    _, width, _ = shape = RAW_SHAPE if raw else jpeg.decode_top(files[0], 3, 1, None).shape
    items = [(data, inception_window(tf.constant(shape)).numpy().tolist()) for data in files]
    if raw:
        return _time(resize, items, seconds)
    groups = [items[first : first + _GROUP] for first in range(0, epoch, _GROUP)]
    result = _time(decode, groups, seconds)
    return {**result, "images": result["images"] // len(groups) * epoch}


def feed_cells(folder: str, epoch: int, seconds: float, **_: Any) -> Result:
    """Decodes the two PNGs; or casts the raw pixels to a batch's dtypes."""

    def decode(pair: Any) -> None:
        shapes = [stored_png.decode_png(data, 1).shape for data in pair]
        expect("shapes", shapes, [CELLS_SHAPE] * 2)

    def cast(pair: Any) -> None:
        np.frombuffer(pair[0], np.uint8) / np.float32(255)
        np.frombuffer(pair[1], np.uint16).astype(np.int32)

    pairs = zip(*(_files(folder, key, epoch) for key in ("image", "instance_map")), strict=True)
    return _time(cast if folder.endswith("_raw") else decode, list(pairs), seconds)


def build(sides: list[int], source: str, images: int) -> Result:
    """Decodes each image once, and resizes and encodes it for each side."""

    def convert(data: bytes) -> None:
        resizer = ImageResizer(jpeg.decode_jpeg(data, 3))
        for side in sides:
            jpeg.encode_jpeg(resizer.resize(side, side))

    files = [path.read_bytes() for path in Path(source, "train_images").iterdir()]
    expect("images", len(files), images)
    return {**_time(convert, files), "bytes": 0}
