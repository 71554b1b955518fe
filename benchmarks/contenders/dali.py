"""NVIDIA DALI without a GPU, with a thread for each core. Its batches are taken without a copy."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from nvidia.dali import fn, math, pipeline_def, types

from benchmarks.contenders import batches
from benchmarks.contenders.batches import SIDE
from benchmarks.machine import cores
from benchmarks.worker import Result

_CROP = {
    "random_area": batches.CROP_AREA,
    "random_aspect_ratio": batches.CROP_ASPECT,
    "num_attempts": batches.CROP_ATTEMPTS,
}
# Plain bilinear, as in the tf.data pipelines. DALI's default antialiases, which is slower.
_RESIZE = {"size": (SIDE, SIDE), "antialias": False}


def _run(graph: Callable[[], Any], timing: dict[str, Any], **options: Any) -> Iterator[Any]:
    pipeline = pipeline_def(
        graph, batch_size=timing["batch_size"], num_threads=cores(), device_id=None, **options
    )()
    while True:
        yield [np.asarray(output.as_tensor()) for output in pipeline.run()]


def _read(folder: str, key: str, count: int, **options: Any) -> Any:
    """Every reader shuffles in the same way, so two of them stay in step."""
    files = [f"{number}.{key}" for number in range(count)]
    return fn.readers.file(file_root=folder, files=files, shuffle_after_epoch=True, **options)


def _read_cassava(folder: str) -> tuple[Any, Any]:
    labels = json.loads(Path(folder, "labels.json").read_bytes())
    data, label = _read(folder, "image", len(labels), labels=labels)
    return data, label[0]


def _scaled(image: Any, mirror: Any = 0) -> Any:
    return fn.crop_mirror_normalize(image, mirror=mirror, scale=1 / 255, output_layout="HWC")


def feed(folder: str, **timing: Any) -> Result:
    def graph() -> tuple[Any, Any]:
        data, label = _read_cassava(folder)
        if folder.endswith("_raw"):
            image = fn.reshape(data, shape=batches.RAW_SHAPE, layout="HWC")
            image = fn.random_resized_crop(image, **_CROP, **_RESIZE)
        else:
            image = fn.resize(fn.decoders.image_random_crop(data, **_CROP), **_RESIZE)
        return _scaled(image, fn.random.coin_flip()), label

    return batches.time_cassava(_run(graph, timing), **timing)


def feed_heavy(folder: str, **timing: Any) -> Result:
    """Each row draws its own mix, and contrast is about mid-grey, not about the image's mean."""
    before = np.roll(range(timing["batch_size"]), 1).tolist()

    def graph() -> tuple[Any, Any]:
        data, label = _read_cassava(folder)
        # Colours and the turn before the resize, because most crops are smaller than the output.
        image = fn.decoders.image_random_crop(data, **_CROP)
        factors = {
            name: fn.random.uniform(range=(1 - batches.JITTER, 1 + batches.JITTER))
            for name in ("brightness", "contrast", "saturation")
        }
        image = fn.color_twist(image, **factors)
        if fn.random.coin_flip(dtype=types.BOOL):
            image = fn.transpose(image, perm=[1, 0, 2], transpose_layout=False)
        # A region that ends before it starts is flipped, at no cost.
        start = fn.cast(fn.random.coin_flip(shape=[2]), dtype=types.FLOAT)
        image = fn.resize(image, roi_start=start, roi_end=1 - start, roi_relative=True, **_RESIZE)
        partner = fn.permute_batch(image, indices=before)
        if fn.random.coin_flip(dtype=types.BOOL):
            own = fn.random.beta(alpha=batches.MIXUP, beta=batches.MIXUP)
            mixed = image * (own / 255) + partner * ((1 - own) / 255)
        else:
            mixed, own = _cutmix(image, partner)
        label = fn.one_hot(label, num_classes=batches.CLASSES)
        return mixed, own * label + (1 - own) * fn.permute_batch(label, indices=before)

    return batches.time_cassava(_run(graph, timing, enable_conditionals=True), heavy=True, **timing)


def _cutmix(image: Any, partner: Any) -> tuple[Any, Any]:
    half = math.sqrt(1 - fn.random.beta(alpha=batches.CUTMIX, beta=batches.CUTMIX)) / 2
    centre = fn.random.uniform(range=(0, 1), shape=[2])
    start, stop = (
        fn.cast(SIDE * math.clamp(edge, 0, 1), dtype=types.INT32)
        for edge in (centre - half, centre + half)
    )
    size = stop - start
    anchors = fn.stack(np.int32([0, 0]), start)
    shapes = fn.stack(np.int32([SIDE, SIDE]), size)
    pasted = fn.multi_paste(image, partner, in_anchors=anchors, out_anchors=anchors, shapes=shapes)
    return _scaled(pasted), 1 - size[0] * size[1] / SIDE**2


def feed_cells(folder: str, **timing: Any) -> Result:
    def read(key: str, dtype: Any) -> Any:
        data, _ = _read(folder, key, timing["epoch"])
        if folder.endswith("_raw"):
            return fn.reinterpret(data, dtype=dtype, shape=batches.CELLS_SHAPE, layout="HWC")
        return fn.decoders.image(data, output_type=types.ANY_DATA, dtype=dtype)

    def graph() -> tuple[Any, Any]:
        flips = {"horizontal": fn.random.coin_flip(), "vertical": fn.random.coin_flip()}
        image = fn.flip(read("image", types.UINT8), **flips)
        ids = fn.flip(read("instance_map", types.UINT16), **flips)
        return _scaled(image), fn.cast(ids, dtype=types.INT32)

    return batches.time_sartorius(_run(graph, timing), **timing)
