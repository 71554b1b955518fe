"""NVIDIA DALI without a GPU, with a thread for each core. Its batches are taken without a copy."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from nvidia.dali import fn, math, pipeline_def, types

from benchmarks.contenders import batches
from benchmarks.contenders.batches import SIDE, Files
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


def _read(files: Files, key: str, **options: Any) -> Any:
    """Every reader shuffles in the same way, so two of them stay in step."""
    names = [files.path(number, key).name for number in range(files.count)]
    return fn.readers.file(
        file_root=str(files.folder), files=names, shuffle_after_epoch=True, **options
    )


def _read_labelled(files: Files) -> tuple[Any, Any]:
    data, label = _read(files, "image", labels=files.labels)
    return data, label[0]


def _scaled(image: Any, mirror: Any = 0) -> Any:
    return fn.crop_mirror_normalize(image, mirror=mirror, scale=1 / 255, output_layout="HWC")


def labels(folder: str, **timing: Any) -> Result:
    files = Files(folder)

    def graph() -> tuple[Any, Any]:
        data, label = _read_labelled(files)
        if files.raw:
            image = fn.reshape(data, shape=files.shape("image"), layout="HWC")
            image = fn.random_resized_crop(image, **_CROP, **_RESIZE)
        else:
            image = fn.resize(fn.decoders.image_random_crop(data, **_CROP), **_RESIZE)
        return _scaled(image, fn.random.coin_flip()), label

    return batches.time_labels(_run(graph, timing), **timing)


def heavy(folder: str, **timing: Any) -> Result:
    """Each row draws its own mix, and contrast is about mid-grey, not about the image's mean."""
    files = Files(folder)
    before = np.roll(range(timing["batch_size"]), 1).tolist()

    def graph() -> tuple[Any, Any]:
        data, label = _read_labelled(files)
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

    return batches.time_labels(_run(graph, timing, enable_conditionals=True), mixed=True, **timing)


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


def masks(folder: str, crop: int | None = None, **timing: Any) -> Result:
    files = Files(folder)
    turns = files.is_square(crop)

    def read(key: str) -> Any:
        data, _ = _read(files, key)
        dtype = getattr(types, files.dtypes[key].upper())
        if files.raw:
            return fn.reinterpret(data, dtype=dtype, shape=files.shape(key), layout="HWC")
        return fn.decoders.image(data, output_type=types.ANY_DATA, dtype=dtype)

    def graph() -> tuple[Any, Any]:
        image, mask = read("image"), read("mask")
        if crop:
            place = {f"crop_pos_{axis}": fn.random.uniform(range=(0, 1)) for axis in "xy"}
            image = fn.crop(image, crop=(crop, crop), **place)
            mask = fn.crop(mask, crop=(crop, crop), **place)
        if turns and fn.random.coin_flip(dtype=types.BOOL):
            image = fn.transpose(image, perm=[1, 0, 2], transpose_layout=False)
            mask = fn.transpose(mask, perm=[1, 0, 2], transpose_layout=False)
        flips = {"horizontal": fn.random.coin_flip(), "vertical": fn.random.coin_flip()}
        dtype = getattr(types, files.batch_mask_dtype.upper())
        return _scaled(fn.flip(image, **flips)), fn.cast(fn.flip(mask, **flips), dtype=dtype)

    pairs = _run(graph, timing, enable_conditionals=turns)
    return batches.time_masks(pairs, files, crop, **timing)
