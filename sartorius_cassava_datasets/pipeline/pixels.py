"""The loader's steps on (height, width, channels) arrays, by OpenCV where that is quicker.

Every long call releases the interpreter's lock. Images are uint8, or float32 of 0 to 255,
but for those that keep their stored values. Until one is in place, NaN stands for a missing value.
"""

from __future__ import annotations

import random
from collections.abc import Callable, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.geometry.placement import Size
from sartorius_cassava_datasets.geometry.resizing import ImageResizer, resize_mask
from sartorius_cassava_datasets.io.no_data import where_missing
from sartorius_cassava_datasets.pipeline.color_constants import LUMA, STAINS
from sartorius_cassava_datasets.pipeline.levels import NOT_FINITE, Levels
from sartorius_cassava_datasets.pipeline.windows import Ramp, write_ramp

_DENSITIES = -np.log((np.arange(256, dtype=np.float32) + 1) / 256)
_UNMIX_STAINS = np.linalg.inv(STAINS)
_OPENCV_DTYPES = frozenset(map(np.dtype, ("uint8", "uint16", "int16", "int32", "float32")))
MOST_OPENCV_CHANNELS = 128
_MOST_FOR_NUMPY = 1 << 18
"""OpenCV scales more quickly, but wakes threads of its own, which then spin on the loader's cores.
Up to this many values, that costs more than it saves."""


class Reflections(NamedTuple):
    """Mirror left to right, then top to bottom, then swap the axes."""

    mirror_x: bool = False
    mirror_y: bool = False
    swap: bool = False


class UnscaledImage(NamedTuple):
    """An image in its place, which only `PixelScaler` has still to see."""

    values: np.ndarray
    blank: np.ndarray | None = None
    """Bool, with its channels or one: what is to be 0 after the scaling."""
    ramps: Sequence[Ramp] = ()
    """Windows that are left to the scaler, a channel each. `values` are then one stored channel."""

    @property
    def channels(self) -> int:
        return len(self.ramps) or self.values.shape[2]


def extend_edges(tile: np.ndarray, shown: Size) -> np.ndarray:
    """Repeats the last row and column over the padding, which a resize would otherwise mix in."""
    if tile.shape[:2] == shown:
        return tile
    margins = (0, tile.shape[0] - shown[0]), (0, tile.shape[1] - shown[1]), (0, 0)
    return np.pad(tile[: shown[0], : shown[1]], margins, "edge")


def with_nan(image: np.ndarray, no_data: float | None) -> np.ndarray | None:
    """Float32 with NaN for every missing value; None if there is none."""
    missing = where_missing(image, no_data)
    return None if missing is None else np.where(missing, np.float32(np.nan), image)


def to_byte_scale(image: np.ndarray, ends: np.ndarray | None, may_lack: bool) -> np.ndarray:
    """Scales a deep image to float32 of 0 to 255: between `ends`, or else its `value_range`."""
    # Scanners and microscopes use a small part of 16 bits, and another part in every image.
    values = image.astype(np.float32)
    if image.dtype.kind == "f" and not may_lack and not np.isfinite(values).all():
        raise UsageError(NOT_FINITE)
    if image.dtype.kind == "u":
        span = values.max() if ends is None else ends[1]
    else:
        if ends is None:
            ends = np.array([np.fmin.reduce(values, None, initial=0), np.fmax.reduce(values, None)])
        # Halved, since the span of float32's whole range is no float32.
        low, high = ends / 2
        values /= 2
        values -= low
        span = high - low
    if span > 0:
        values /= span
        values *= 255
    return values


def resize_around_gaps(
    image: np.ndarray, size: Size, resize: Callable[[np.ndarray, Size], np.ndarray]
) -> np.ndarray:
    """A new value is NaN if the one under its centre is, and else a mean of known values alone."""
    if image.shape[:2] == size:
        return image
    missing = np.isnan(image)
    sums = resize(np.where(missing, np.float32(0), image), size)
    weights, gaps = resize((~missing).astype(np.float32), size), resize_mask(missing, *size)
    return np.divide(sums, weights, out=np.full_like(sums, np.nan), where=~gaps)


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


def resize_values(image: np.ndarray, size: Size) -> np.ndarray:
    """`resize_antialiased`, sooner on floats and many channels, and with other rounding."""
    return ImageResizer(image, "bilinear").resize(*size)


def resize_bilinear(image: np.ndarray, size: Size) -> np.ndarray:
    if (channels := image.shape[2]) > (most := MOST_OPENCV_CHANNELS):
        parts = (image[..., first : first + most] for first in range(0, channels, most))
        return np.dstack([resize_bilinear(part, size) for part in parts])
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
    """Writes images into a batch, in the values and the layout that a model takes."""

    def __init__(self, levels: Levels, channels: int, channels_first: bool) -> None:
        self._scales, self._channels_first = levels.scaling != "none", channels_first
        offset, divisor = (np.float64(term) for term in levels.offset_and_divisor(channels))
        self._is_even = not offset.ndim
        # Multiplying is twice as quick as dividing, and may differ from it in the last bit.
        self._gains = np.broadcast_to(1 / divisor, channels).tolist()
        self._shifts = np.broadcast_to(-offset / divisor, channels).tolist()
        # A mean far above the deviation must go first, or it would take the digits with it.
        self._means = np.broadcast_to(offset, channels).tolist() if levels.standardises else None
        self._row_terms = np.zeros((2, 0), np.float32)

    def empty_row(
        self, image: UnscaledImage, size: Sequence[int] | None = None
    ) -> tuple[tuple[int, ...], np.dtype]:
        """The shape and the dtype that `write` needs for such an image, at `size` or its own."""
        size, channels = size or image.values.shape[:2], image.channels
        shape = (channels, *size) if self._channels_first else (*size, channels)
        return shape, np.dtype(np.float32) if self._scales else image.values.dtype

    def write(self, image: UnscaledImage, out: np.ndarray) -> None:
        """An image of another size than `out` is scaled first, and then resized bilinearly."""
        values = image.values
        if image.ramps:
            self._write_windows(values[..., 0].astype(np.float32, copy=False), image.ramps, out)
        elif not self._channels_first:
            self._write(values, None, out)
        elif values.shape[2] == 1:
            self._write(values[..., 0], 0, out[0])
        else:
            fits_opencv = values.shape[2] <= MOST_OPENCV_CHANNELS
            planes = cv2.split(values) if fits_opencv else values.transpose(2, 0, 1)
            for channel, plane in enumerate(planes):
                self._write(plane, channel, out[channel])
        if image.blank is not None:
            np.copyto(np.moveaxis(out, 0, 2) if self._channels_first else out, 0, where=image.blank)

    def _write_windows(self, values: np.ndarray, ramps: Sequence[Ramp], out: np.ndarray) -> None:
        """Windows and scales in the same passes, over one plane at a time."""
        is_in_place = self._channels_first or len(ramps) == 1
        shape = len(ramps), *values.shape
        planes = out.reshape(shape) if is_in_place else np.empty(shape, np.float32)
        for ramp, plane, gain, black in zip(ramps, planes, self._gains, self._shifts, strict=True):
            write_ramp(values, ramp, plane, black, black + 255 * gain)
        if not is_in_place:
            cv2.merge(list(planes), out)

    def _write(self, pixels: np.ndarray, channel: int | None, out: np.ndarray) -> None:
        if not self._scales:
            out[:] = pixels
            return
        scaled = out if pixels.shape == out.shape else np.empty(pixels.shape, np.float32)
        rows, scaled_rows = pixels.reshape(len(pixels), -1), scaled.reshape(len(pixels), -1)
        if self._means is not None and (channel is not None or self._is_even):
            np.subtract(rows, np.float32(self._means[channel or 0]), scaled_rows)
            scaled_rows *= np.float32(self._gains[channel or 0])
        elif channel is not None or self._is_even:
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
                terms = np.array([self._gains, self._means or self._shifts], np.float32)
                self._row_terms = np.tile(terms, pixels.shape[1])
            gains, others = self._row_terms[:, :width]
            if self._means is None:
                np.add(np.multiply(rows, gains, scaled_rows), others, scaled_rows)
            else:
                np.multiply(np.subtract(rows, others, scaled_rows), gains, scaled_rows)
        if scaled is not out:
            cv2.resize(scaled, (out.shape[1], out.shape[0]), out)
