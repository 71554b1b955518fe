"""Resizing of images and masks, in one geometry: the whole picture, corner to corner."""

from __future__ import annotations

from typing import Literal

import numpy as np
from PIL import Image

from sartorius_cassava_datasets.io.no_data import is_missing, where_missing

try:
    import cykooz_resizer as simd
except ImportError:  # There is no wheel for Linux on Arm.
    simd = None  # type: ignore[assignment]

RESIZER = "pillow" if simd is None else "cykooz-resizer"
"""The distribution whose code resizes images here."""


Kernel = Literal["bicubic", "bilinear"]
Box = tuple[float, float, float, float]
"""Left, top, right and bottom."""
_JUST_UNDER = 1 - 1e-12
_SIGN_BIT = np.uint16(0x8000)
_CHANNELS_AT_ONCE = 4
_LARGEST_BLOCK = 16  # OpenCV adds in float32, which is exact for 16 x 16 values of int16.


class ImageResizer:
    """Resizes one (height, width, channels) image to any sizes, antialiased.

    "bicubic" is Pillow's name for the Catmull-Rom kernel. It overshoots at an edge, which in
    measurements would invent values. So signed and floating-point images, and those with a no-data
    value, are always "bilinear"; but where whole blocks of int16 become one pixel each, as when a
    CT slice is halved, that is their mean, in a tenth of the time. Every size is made from the full
    image.
    """

    def __init__(
        self, pixels: np.ndarray, kernel: Kernel = "bicubic", *, no_data: float | None = None
    ) -> None:
        self._pixels, self._no_data = pixels, no_data
        self._kernel: Kernel = (
            kernel if pixels.dtype.kind == "u" and no_data is None else "bilinear"
        )
        self._scalers: list[_Scaler] = []

    def resize(self, height: int, width: int) -> np.ndarray:
        pixels = self._pixels
        if pixels.shape[:2] == (height, width):
            return pixels
        is_whole_int16 = pixels.dtype == np.int16 and self._no_data is None
        if is_whole_int16 and _has_blocks(pixels, height, width):
            return _block_means(pixels, height, width)
        if not self._scalers:
            self._scalers = [_Scaler(part, self._kernel) for part in self._parts()]
        values, *weights = (scaler.scaled(height, width) for scaler in self._scalers)
        if weights:
            resized = _means(values, weights[0], pixels.dtype)
        elif pixels.dtype == np.int16:
            resized = (values ^ _SIGN_BIT).view(np.int16)
        else:
            resized = values.astype(pixels.dtype, copy=False)
        if not weights and self._no_data is None:
            return resized
        # As in a mask, a pixel's centre says where there is no data. A mean may not say so.
        centre = resize_mask(pixels, height, width)
        is_kept = is_missing(centre, self._no_data) | is_missing(resized, self._no_data)
        return np.where(is_kept, centre, resized)

    def _parts(self) -> list[np.ndarray]:
        """The values in a type that can be scaled; and if any are missing, their weights."""
        pixels = self._pixels
        if (missing := where_missing(pixels, self._no_data)) is not None:
            return [np.where(missing, 0, pixels).astype(np.float32), (~missing).astype(np.float32)]
        if pixels.dtype == np.int16:
            return [pixels.view(np.uint16) ^ _SIGN_BIT]
        return [pixels.astype(np.float32, copy=False) if pixels.dtype.kind == "f" else pixels]


def resize_box(pixels: np.ndarray, box: Box, height: int, width: int) -> np.ndarray:
    """Resizes a part of a uint8 or uint16 picture. The kernel reaches the pixels around it too."""
    if simd is not None:
        return _Scaler(pixels, "bicubic").scaled(height, width, box)
    resized = _Scaler(pixels.astype(np.float32), "bicubic").scaled(height, width, box)
    return resized.round().clip(0, np.iinfo(pixels.dtype).max).astype(pixels.dtype)


def _has_blocks(pixels: np.ndarray, height: int, width: int) -> bool:
    factors = pixels.shape[0] / height, pixels.shape[1] / width
    return all(factor.is_integer() and factor <= _LARGEST_BLOCK for factor in factors)


def _block_means(pixels: np.ndarray, height: int, width: int) -> np.ndarray:
    import cv2  # Opening a prepared dataset imports this module, and has no need of OpenCV.

    size, area = (width, height), cv2.INTER_AREA
    return np.dstack([cv2.resize(group, size, interpolation=area) for group in _groups(pixels)])


def _groups(values: np.ndarray) -> list[np.ndarray]:
    """A few channels at a time, as the libraries take them."""
    starts = range(0, values.shape[2], _CHANNELS_AT_ONCE)
    return [values[..., start : start + _CHANNELS_AT_ONCE] for start in starts]


def _means(sums: np.ndarray, weights: np.ndarray, dtype: np.dtype) -> np.ndarray:
    means = sums / np.where(weights > 0, weights, 1)
    if dtype.kind != "f":
        means = np.rint(means).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
    return means.astype(dtype)


class _Scaler:
    """Scales uint8, uint16 or float32 values, a few channels at a time."""

    def __init__(self, values: np.ndarray, kernel: Kernel) -> None:
        self._values, self._kernel = values, kernel
        self._wrapped = [_wrap(group) for group in _groups(values)] if simd else []

    def scaled(self, height: int, width: int, box: Box | None = None) -> np.ndarray:
        if simd is None:
            planes = self._values.transpose(2, 0, 1)
            return np.dstack([_resize_plane(p, height, width, self._kernel, box) for p in planes])
        filters = {"bicubic": simd.FilterType.catmull_rom, "bilinear": simd.FilterType.bilinear}
        kernel = simd.ResizeAlg.convolution(filters[self._kernel])
        options = simd.ResizeOptions(resize_alg=kernel, use_alpha=False, crop_box=_crop_box(box))
        parts = []
        for source, kind in self._wrapped:
            target = simd.ImageData(width, height, kind)
            simd.Resizer().resize(source, target, options)
            values = np.frombuffer(target.get_buffer(), self._values.dtype)
            parts.append(values.reshape(height, width, -1))
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=2)


def _crop_box(box: Box | None) -> simd.CropBox | None:
    if box is None:
        return None
    left, top, right, bottom = box
    # A box that ends at the edge must not pass it by a rounding error.
    return simd.CropBox(left, top, (right - left) * _JUST_UNDER, (bottom - top) * _JUST_UNDER)


def _wrap(values: np.ndarray) -> tuple[simd.ImageData, simd.PixelType]:
    height, width, channels = values.shape
    name = f"{values.dtype.kind.upper()}{8 * values.itemsize}"
    kind = getattr(simd.PixelType, name if channels == 1 else f"{name}x{channels}")
    return simd.ImageData(width, height, kind, np.ascontiguousarray(values).tobytes()), kind


def _resize_plane(
    plane: np.ndarray, height: int, width: int, kernel: str, box: Box | None
) -> np.ndarray:
    # Pillow's 16-bit resizing wraps the low byte where the kernel overshoots, so floats stand in.
    image = Image.fromarray(plane if plane.dtype == np.uint8 else plane.astype(np.float32))
    resized = np.asarray(image.resize((width, height), Image.Resampling[kernel.upper()], box))
    if plane.dtype.kind == "f":
        return resized
    return resized.round().clip(0, np.iinfo(plane.dtype).max).astype(plane.dtype)


def resize_mask(mask: np.ndarray, height: int, width: int) -> np.ndarray:
    """Gives each new pixel the value under its centre. Integers decide, so ties never vary."""
    if mask.shape[:2] == (height, width):
        return mask
    rows, columns = centres(height, mask.shape[0]), centres(width, mask.shape[1])
    return mask[rows].take(columns, axis=1)


def centres(count: int, length: int) -> np.ndarray:
    """The pixels, of `length`, that lie under the centres of `count` equal parts."""
    return (2 * np.arange(count) + 1) * length // (2 * count)
