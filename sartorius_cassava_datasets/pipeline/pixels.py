"""The loader's steps on (height, width, channels) arrays, by OpenCV where that is quicker.

Every long call releases the interpreter's lock. Images are uint8, or float32 of 0 to 255.
"""

from __future__ import annotations

import random
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from sartorius_cassava_datasets.geometry.placement import Size
from sartorius_cassava_datasets.geometry.resizing import ImageResizer
from sartorius_cassava_datasets.pipeline.color_constants import LUMA, STAINS, offset_and_divisor
from sartorius_cassava_datasets.pipeline.preprocess import Scaling

_DENSITIES = -np.log((np.arange(256, dtype=np.float32) + 1) / 256)
_UNMIX_STAINS = np.linalg.inv(STAINS)
_OPENCV_DTYPES = frozenset(map(np.dtype, ("uint8", "uint16", "int16", "int32", "float32")))
_MOST_FOR_NUMPY = 1 << 18
"""OpenCV scales more quickly, but wakes threads of its own, which then spin on the loader's cores.
Up to this many values, that costs more than it saves."""


class Reflections(NamedTuple):
    """Mirror left to right, then top to bottom, then swap the axes."""

    mirror_x: bool = False
    mirror_y: bool = False
    swap: bool = False


def to_byte_scale(image: np.ndarray, maximum: float | None) -> np.ndarray:
    """Scales a deep image to float32 of 0 to 255, by `maximum` or else by its own."""
    if image.dtype == np.uint8:
        return image
    # Scanners and microscopes use a small part of 16 bits, and another part in every image.
    values = image.astype(np.float32)
    if image.dtype.kind != "u":
        values -= min(values.min(), 0)
    highest = values.max() if maximum is None else maximum
    if highest:
        values /= highest
        values *= 255
    return values


def resize_antialiased(image: np.ndarray, size: Size) -> np.ndarray:
    """Bilinear, with a kernel that widens as the image shrinks."""
    if image.shape[:2] == size:
        return image
    if image.dtype == np.uint8 and image.shape[2] in (1, 3):
        return ImageResizer(image, "bilinear").resize(*size)
    planes = [Image.fromarray(np.float32(plane)) for plane in image.transpose(2, 0, 1)]
    resized = np.dstack(
        [np.asarray(plane.resize(size[::-1], Image.Resampling.BILINEAR)) for plane in planes]
    )
    return to_uint8(resized) if image.dtype == np.uint8 else resized


def resize_bilinear(image: np.ndarray, size: Size) -> np.ndarray:
    return cv2.resize(image, size[::-1]).reshape(*size, -1)


def crop(pixels: np.ndarray, corner: Size, size: Size) -> np.ndarray:
    """Cuts out `size` pixels. Zeros fill the bottom and right of an image that is too small."""
    cut = pixels[corner[0] : corner[0] + size[0], corner[1] : corner[1] + size[1]]
    if cut.shape[:2] == size:
        return cut
    padded = np.zeros((*size, pixels.shape[2]), pixels.dtype)
    padded[: cut.shape[0], : cut.shape[1]] = cut
    return padded


def reflect(pixels: np.ndarray, reflections: Reflections) -> np.ndarray:
    mirror_x, mirror_y, swap = reflections
    channels = pixels.shape[2]
    if channels > 4 or pixels.dtype not in _OPENCV_DTYPES:
        pixels = pixels[:: -1 if mirror_y else 1, :: -1 if mirror_x else 1]
        return pixels.swapaxes(0, 1) if swap else pixels
    if mirror_x or mirror_y:
        pixels = cv2.flip(pixels, -1 if mirror_x and mirror_y else int(mirror_x))
    if swap:
        pixels = cv2.transpose(pixels)
    return pixels if pixels.ndim == 3 else pixels[..., None]


def jitter_stains(image: np.ndarray, strength: float, draws: random.Random) -> np.ndarray:
    """Scales and shifts the amount of each stain, which add up in optical density."""
    scales, shifts = np.reshape([draws.uniform(-strength, strength) for _ in range(6)], (2, 3))
    matrix = np.vstack([_UNMIX_STAINS @ ((1 + scales[:, None]) * STAINS), shifts @ STAINS])
    if image.dtype == np.uint8:
        light = cv2.exp(cv2.transform(cv2.LUT(image, _DENSITIES), -matrix.T))
        return cv2.addWeighted(light, 256, light, 0, -1, dtype=cv2.CV_8U)
    light = cv2.exp(cv2.transform(-np.log((image + 1) / 256), -matrix.T))
    return np.clip(256 * light - 1, 0, 255)


def jitter_colors(image: np.ndarray, strength: float, draws: random.Random) -> np.ndarray:
    """Changes saturation, contrast and brightness in one step."""
    saturation, contrast, brightness = (draws.uniform(1 - strength, 1 + strength) for _ in range(3))
    gain = brightness * contrast
    shift = brightness * (1 - contrast) * sum(cv2.sumElems(image)) / image.size
    if image.shape[2] == 1:
        matrix = [[gain, shift]]
    else:
        grey = [gain * (1 - saturation) * weight for weight in LUMA]
        matrix = [[*grey, shift] for _ in range(3)]
        for channel in range(3):
            matrix[channel][channel] += gain * saturation
    result = cv2.transform(image, np.array(matrix, np.float32)).reshape(image.shape)
    return result if image.dtype == np.uint8 else np.clip(result, 0, 255)


def to_rgb(image: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(image, cv2.COLOR_GRAY2RGB) if image.shape[2] == 1 else image


def to_uint8(image: np.ndarray) -> np.ndarray:
    return image if image.dtype == np.uint8 else np.rint(image).astype(np.uint8)


class PixelScaler:
    """Writes images of 0 to 255 into a batch, in the values and the layout that a model takes."""

    def __init__(self, scaling: Scaling, channels: int, channels_first: bool) -> None:
        self._scales, self._channels_first = scaling != "none", channels_first
        offset, divisor = (np.float64(term) for term in offset_and_divisor(scaling, channels))
        self._is_even = not offset.ndim
        # Multiplying is twice as quick as dividing, and may differ from it in the last bit.
        self._gains = np.broadcast_to(1 / divisor, channels).tolist()
        self._shifts = np.broadcast_to(-offset / divisor, channels).tolist()
        self._row_terms = np.zeros((2, 0), np.float32)

    def empty_row(
        self, image: np.ndarray, size: Sequence[int] | None = None
    ) -> tuple[tuple[int, ...], np.dtype]:
        """The shape and the dtype that `write` needs for such an image, at `size` or its own."""
        size, channels = size or image.shape[:2], image.shape[2]
        shape = (channels, *size) if self._channels_first else (*size, channels)
        return shape, np.dtype(np.float32) if self._scales else image.dtype

    def write(self, image: np.ndarray, out: np.ndarray) -> None:
        """An image of another size than `out` is scaled first, and then resized bilinearly."""
        if not self._channels_first:
            self._write(image, None, out)
        elif image.shape[2] == 1:
            self._write(image[..., 0], 0, out[0])
        else:
            for channel, plane in enumerate(cv2.split(image)):
                self._write(plane, channel, out[channel])

    def _write(self, pixels: np.ndarray, channel: int | None, out: np.ndarray) -> None:
        if not self._scales:
            out[:] = pixels
            return
        scaled = out if pixels.shape == out.shape else np.empty(pixels.shape, np.float32)
        rows, scaled_rows = pixels.reshape(len(pixels), -1), scaled.reshape(len(pixels), -1)
        if channel is not None or self._is_even:
            gain, shift = self._gains[channel or 0], self._shifts[channel or 0]
            if rows.size > _MOST_FOR_NUMPY:
                cv2.addWeighted(rows, gain, rows, 0, shift, scaled_rows, cv2.CV_32F)
            else:
                np.multiply(rows, np.float32(gain), scaled_rows)
                if shift:
                    scaled_rows += np.float32(shift)
        else:
            # Broadcasting along whole rows is several times quicker than along three channels.
            width = rows.shape[1]
            if self._row_terms.shape[1] < width:
                self._row_terms = np.tile(np.array([self._gains, self._shifts], np.float32), width)
            gains, shifts = self._row_terms[:, :width]
            np.add(np.multiply(rows, gains, scaled_rows), shifts, scaled_rows)
        if scaled is not out:
            cv2.resize(scaled, (out.shape[1], out.shape[0]), out)
