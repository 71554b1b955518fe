"""Checks on the arrays that users hand in, and the way back to an image's original size."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image

from sartorius_cassava_datasets.errors import DataError, UsageError
from sartorius_cassava_datasets.geometry.resizing import resize_mask
from sartorius_cassava_datasets.io import rle

_EXHAUSTED = object()
# Blending tiles or averaging models leaves probabilities such as 1.0000001.
_ROUNDING = 1e-3


def as_array(values: Any) -> np.ndarray:
    """`np.asarray`, also for PyTorch's tensors in bfloat16, with a gradient or on a device."""
    if isinstance(values, list | tuple) and values and hasattr(values[0], "detach"):
        return np.array([as_array(value) for value in values])
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        if values.is_floating_point() and values.element_size() < 4:
            values = values.float()
    return np.asarray(values)


def as_numbers(values: object) -> np.ndarray:
    """Takes a list or any framework's array. bfloat16 and its kin become float32."""
    array = as_array(values)
    if array.dtype.kind not in "biuf":
        if "float" not in array.dtype.name:
            raise ValueError(f"it holds {array.dtype.name} values, not numbers")
        array = array.astype(np.float32)
    if array.dtype.kind == "f" and np.isnan(array).any():
        raise ValueError("it holds NaN")
    return array


def as_plane(values: object) -> np.ndarray:
    """Takes (height, width), alone or with one channel on either side, and gives the plane."""
    array = as_numbers(values)
    if array.ndim == 3 and array.shape[0] == 1 and array.shape[2] != 1:
        array = array[0]
    if array.ndim < 2 or array.shape[2:] not in ((), (1,)) or not array.size:
        raise ValueError(f"its shape is {array.shape}, not (height, width) or (height, width, 1)")
    return array.reshape(array.shape[:2])


def channels_last(array: np.ndarray, size: tuple[int, int], counts: Collection[int]) -> np.ndarray:
    """Moves the channels of (channels, height, width) to the end, if it can mean nothing else.

    `size` is the image's, and `counts` are the numbers of channels that would make sense.
    """
    if array.ndim != 3 or array.shape[0] not in counts or array.shape[:2] == size:
        return array
    first, second, last = array.shape
    # (n, n, k) is rather a square mask with a wrong number of channels.
    is_first = (second, last) == size or (last not in counts and first != second)
    return np.moveaxis(array, 0, 2) if is_first else array


def check_probabilities(values: np.ndarray) -> None:
    """Refuses values outside 0 to 1, beyond rounding."""
    if values.min() < -_ROUNDING or values.max() > 1 + _ROUNDING:
        raise ValueError(
            f"its values run from {values.min():g} to {values.max():g}, so they are not "
            "probabilities; logits need a sigmoid or a softmax first"
        )


def clip_blend(blend: np.ndarray, low: float, high: float) -> None:
    """Undoes rounding, which may take a blend of probabilities past 1. Blank tiles stay 0."""
    np.clip(blend, low, high, out=blend, where=blend != 0)


def to_mask(
    values: object, size: tuple[int, int] | None = None, threshold: float = 0.5
) -> np.ndarray:
    """Turns a mask or probabilities that span the whole image into a bool mask of `size`."""
    plane = as_plane(values)
    height, width = size or plane.shape
    if plane.dtype.kind != "f" and plane.min() >= 0:
        return resize_mask(plane != 0, height, width)
    check_probabilities(plane)
    # Resizing before the threshold puts the edge between the model's coarse pixels.
    return resized_plane(plane, (height, width)) > float(threshold)


def resized_plane(plane: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Probabilities or scores at another size, interpolated bilinearly."""
    if plane.shape == size:
        return plane
    image = Image.fromarray(plane.astype(np.float32))
    return np.asarray(image.resize(size[::-1], Image.Resampling.BILINEAR))


def best_channel(scores: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Each pixel's highest channel at `size`, with one channel resized at a time."""
    best, highest = np.zeros(size, np.int32), np.full(size, -np.inf)
    for number in range(scores.shape[2]):
        plane = resized_plane(scores[..., number], size)
        best[plane > highest] = number
        np.maximum(highest, plane, out=highest)
    return best


def draw_stack(masks: Sequence[np.ndarray], size: tuple[int, int], order: rle.Order) -> np.ndarray:
    """Masks' runs as bool (height, width, masks)."""
    stack = np.zeros((len(masks), *size), bool)
    for plane, runs in zip(stack, masks, strict=True):
        plane[:] = rle.decode(runs, size, order)
    return np.moveaxis(stack, 0, 2)


def refuse_single_image(truths: object, *, stacks: bool = False) -> None:
    """One image's (height, width, channels) would pass for a batch of as many images as rows."""
    if len(getattr(truths, "shape", ())) == 3:
        array = np.asarray(truths)
        if array.shape[2] == 1 or (stacks and array.max(initial=0) <= 1):
            raise UsageError(
                f"The truth of shape {array.shape} looks like one image's. "
                "Give lists with an item for each image: [truth], [prediction]."
            )


def mean_over_images(
    score_image: Callable[[Any, Any], float], truths: Iterable[Any], predictions: Iterable[Any]
) -> float:
    """Averages `score_image(truth, prediction)`, with one pair in memory at a time."""
    for side in (truths, predictions):
        # Looping over a dict or a DataFrame gives its keys, which may pass for classes.
        if isinstance(side, Mapping) or hasattr(side, "columns"):
            raise UsageError(
                "Truths and predictions are lists, arrays or generators in the same order of "
                f"images, not a {type(side).__name__}."
            )
    scores = []
    for number, pair in enumerate(itertools.zip_longest(truths, predictions, fillvalue=_EXHAUSTED)):
        if any(side is _EXHAUSTED for side in pair):
            raise UsageError("There must be as many predictions as truths, one for each image.")
        try:
            scores.append(score_image(*pair))
        except ValueError as error:
            raise DataError(f"Image {number} (from 0) cannot be scored: {error}.") from None
    if not scores:
        raise UsageError("There is no image to score.")
    return math.fsum(scores) / len(scores)


def to_ids(labels: np.ndarray) -> np.ndarray:
    """(height, width) ids from a mask, an instance map, or a stack with one mask a channel."""
    labels = np.atleast_3d(np.asarray(labels))
    if labels.dtype.kind == "f":
        labels = np.rint(np.nan_to_num(labels)).astype(np.int32)
    if labels.shape[2] == 1:
        return labels[..., 0]
    if labels.shape[2] == 0:
        return np.zeros(labels.shape[:2], np.uint8)
    return (labels.argmax(axis=2) + 1) * labels.any(axis=2)


def painted_ids(pixels: np.ndarray, *, lossy: bool) -> np.ndarray:
    """(height, width, 1) ids from a mask stored as a JPEG or PNG, whose channels are colours."""
    if lossy:  # JPEG's noise would be drawn as hundreds of ids.
        grey = pixels.max(axis=2, keepdims=True)
        return (grey > grey.max(initial=0) // 2).astype(np.uint8)
    if pixels.shape[2] < 3:
        return pixels
    colours = pixels[..., :3].astype(np.int64) @ [1 << 32, 1 << 16, 1]
    if pixels.shape[2] == 4 and not pixels[..., 3].all():
        colours = (colours + 1) * (pixels[..., 3] > 0)
    return np.searchsorted(np.union1d(colours, [0]), colours)[..., None].astype(np.int32)
