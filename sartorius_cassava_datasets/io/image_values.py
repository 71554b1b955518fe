"""Any image file as (height, width, channels). After this, nothing knows its format."""

from __future__ import annotations

import contextlib
import dataclasses

import numpy as np

from sartorius_cassava_datasets.io import dicom, images, npy, tiff, tiff_bands
from sartorius_cassava_datasets.io.images import LoadedImage
from sartorius_cassava_datasets.io.limits import check_size
from sartorius_cassava_datasets.io.orientation import turn
from sartorius_cassava_datasets.io.pixel_types import converted, is_picture
from sartorius_cassava_datasets.io.refusals import NotAPicture, Unsupported
from sartorius_cassava_datasets.wording import counted

_LARGEST_FLOAT32 = 3.41e38


def read_image(data: bytes, channel_axis: int = -1, *, with_alpha: bool = False) -> LoadedImage:
    """A file's own channels and values, upright. Raises ValueError, with a clause, if it cannot.

    Args:
        data: The file's bytes.
        channel_axis: Where an array of three axes has its channels.
        with_alpha: Whether a picture's alpha is one more channel.
    """
    if data.startswith(npy.SIGNATURE):
        return LoadedImage(npy.load_npy(data, channel_axis), None, is_picture=False)
    if dicom.is_dicom(data):
        image = dicom.load_dicom(data)
        return LoadedImage(image.pixels, None, is_picture=False, mirror=image.mirror)
    if not data.startswith(tiff.SIGNATURES):
        channels, bits, has_alpha = images.describe_picture(data)
        if has_alpha and with_alpha:
            return images.load_with_alpha(data)
        return images.load_image(data, channels, None, f"uint{bits}")
    if not tiff_bands.has_many_bands(data):
        with contextlib.suppress(NotAPicture):
            channels, bits, has_alpha = images.describe_picture(data)
            if not (has_alpha and with_alpha):
                return images.load_image(data, channels, None, f"uint{bits}")
    return _read_bands(data)


def load_as(
    data: bytes,
    channels: int,
    dtype: np.dtype,
    annotated_size: tuple[int, int] | None = None,
    *,
    round_floats: bool = False,
) -> LoadedImage:
    """Decodes a file as a dataset of these channels and this type stores it.

    Args:
        data: The file's bytes.
        channels: The dataset's. Grey becomes RGB, and only a picture's RGB becomes grey.
        dtype: The dataset's. Only a picture's values are scaled between 8 bits and 16.
        annotated_size: The (height, width) of its masks. An orientation tag is passed over if
            only the unturned image fits that.
        round_floats: Whether values may be rounded to a floating-point `dtype`.

    Raises:
        ValueError: The file is damaged, or does not fit. The text is a clause that names the cause.
    """
    if is_picture(channels, dtype) and _may_be_picture(data):
        try:
            return images.load_image(data, channels, annotated_size, dtype)
        except NotAPicture:
            if not data.startswith(tiff.SIGNATURES):
                raise
    image = read_image(data, with_alpha=channels in (2, 4)).fitting(annotated_size)
    height, width = image.pixels.shape[:2]
    check_size(height, width, channels, dtype.itemsize)
    pixels = in_dtype(image, dtype, round_floats=round_floats)
    if pixels.shape[2] == 1 and channels == 3 and (image.is_picture or is_picture(3, dtype)):
        pixels = pixels.repeat(3, axis=2)
    check_channels(pixels.shape[2], channels)
    return dataclasses.replace(image, pixels=pixels, keep_as=None)


def in_dtype(image: LoadedImage, dtype: np.dtype, *, round_floats: bool = False) -> np.ndarray:
    """The image's own values, but for an 8-bit picture, whose white stays white in 16 bits."""
    is_shades = image.is_picture and image.mirror is None
    if is_shades and image.pixels.dtype == np.uint8 and dtype == np.uint16:
        return image.pixels.astype(np.uint16) * 257
    return converted(image.pixels, dtype, round_floats=round_floats)


def picked_bands(pixels: np.ndarray, bands: tuple[int, ...]) -> np.ndarray:
    """The channels with these numbers, from 0."""
    if not 0 <= min(bands) <= max(bands) < pixels.shape[2]:
        raise Unsupported(
            f"the image has {counted(pixels.shape[2], 'channel')}, too few for those picked",
            "Leave it out, or pick others with --channels (channels=).",
        )
    return pixels.take(bands, axis=2)


def check_channels(count: int, declared: int) -> None:
    """Refuses an image with other channels than its dataset has."""
    if count != declared:
        raise Unsupported(
            f"the image has {counted(count, 'channel')}, and the dataset's images have {declared}",
            "Leave it out, or pick the channels that all have with --channels (channels=).",
        )


def _may_be_picture(data: bytes) -> bool:
    """Whether the file is Pillow's to read, or to name the fault of."""
    is_other = data.startswith(npy.SIGNATURE) or dicom.is_dicom(data)
    return not is_other and not tiff_bands.has_many_bands(data)


def _read_bands(data: bytes) -> LoadedImage:
    pixels, bands = tiff_bands.load_bands(data)
    if pixels.dtype == np.float64 and abs(bands.no_data or 0) > _LARGEST_FLOAT32:
        pixels = np.where(pixels == bands.no_data, np.nan, pixels)  # No stored type holds it.
    if bands.mirror is not None:
        pixels = bands.mirror - pixels
    if bands.orientation:
        pixels = turn(pixels, bands.orientation)
    return LoadedImage(
        pixels, None, bands.orientation, bands.is_picture, bands.mirror, bands.no_data
    )
