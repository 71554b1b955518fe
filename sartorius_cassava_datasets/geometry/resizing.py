"""Resizing of images and masks, in one geometry: the whole picture, corner to corner."""

from __future__ import annotations

from typing import Literal

import numpy as np
from PIL import Image

from sartorius_cassava_datasets.io.pixel_types import is_picture

try:
    import cykooz_resizer as simd
except ImportError:  # There is no wheel for Linux on Arm.
    simd = None  # type: ignore[assignment]

RESIZER = "pillow" if simd is None else "cykooz-resizer"
"""The distribution whose code resizes images here."""


class ImageResizer:
    """Resizes one uint8 or uint16 (height, width, 1 or 3) image to any sizes, antialiased.

    "bicubic" is Pillow's name for the Catmull-Rom kernel. Every size is made from the full image.
    """

    def __init__(
        self,
        pixels: np.ndarray,
        kernel: Literal["bicubic", "bilinear"] = "bicubic",
        *,
        no_data: float | None = None,
    ) -> None:
        self._no_data = no_data
        self._pixels, self._kernel = pixels, kernel
        self._wrapped: simd.ImageData | None = None

    def resize(self, height: int, width: int) -> np.ndarray:
        old_height, old_width, channels = self._pixels.shape
        if (old_height, old_width) == (height, width):
            return self._pixels
        if simd is None or not is_picture(channels, self._pixels.dtype):
            return np.dstack(
                [
                    _resize_plane(p, height, width, self._kernel)
                    for p in self._pixels.transpose(2, 0, 1)
                ]
            )
        dtype = self._pixels.dtype
        kind = getattr(simd.PixelType, f"U{8 * dtype.itemsize}{'x3' if channels == 3 else ''}")
        if self._wrapped is None:
            self._wrapped = simd.ImageData(old_width, old_height, kind, self._pixels.tobytes())
        target = simd.ImageData(width, height, kind)
        filters = {"bicubic": simd.FilterType.catmull_rom, "bilinear": simd.FilterType.bilinear}
        kernel = simd.ResizeAlg.convolution(filters[self._kernel])
        options = simd.ResizeOptions(resize_alg=kernel, use_alpha=False)
        simd.Resizer().resize(self._wrapped, target, options)
        return np.frombuffer(target.get_buffer(), dtype).reshape(height, width, channels)


def _resize_plane(plane: np.ndarray, height: int, width: int, kernel: str) -> np.ndarray:
    # Pillow's 16-bit resizing wraps the low byte where the kernel overshoots, so floats stand in.
    image = Image.fromarray(plane if plane.dtype == np.uint8 else plane.astype(np.float32))
    resized = np.asarray(image.resize((width, height), Image.Resampling[kernel.upper()]))
    if plane.dtype.kind != "f":
        resized = resized.round().clip(np.iinfo(plane.dtype).min, np.iinfo(plane.dtype).max)
    return resized.astype(plane.dtype)


def resize_mask(mask: np.ndarray, height: int, width: int) -> np.ndarray:
    """Gives each new pixel the value under its centre. Integers decide, so ties never vary."""
    if mask.shape[:2] == (height, width):
        return mask
    rows, columns = centres(height, mask.shape[0]), centres(width, mask.shape[1])
    return mask[rows].take(columns, axis=1)


def centres(count: int, length: int) -> np.ndarray:
    """The pixels, of `length`, that lie under the centres of `count` equal parts."""
    return (2 * np.arange(count) + 1) * length // (2 * count)
