"""Any image file as (height, width, channels). After this, nothing knows its format."""

from __future__ import annotations

import contextlib
import dataclasses

import numpy as np

from sartorius_cassava_datasets.io import dicom, images, npy, tiff, tiff_bands
from sartorius_cassava_datasets.io.images import LoadedImage, turn
from sartorius_cassava_datasets.io.limits import check_size
from sartorius_cassava_datasets.io.no_data import as_stored
from sartorius_cassava_datasets.io.pixel_types import converted, is_picture
from sartorius_cassava_datasets.io.refusals import NotAPicture, Unsupported
from sartorius_cassava_datasets.wording import counted


@dataclasses.dataclass(frozen=True)
class StoredPixels:
    """How a dataset stores its images' values."""

    channels: int
    dtype: np.dtype
    no_data: float | None = None
    ignores_no_data_tags: bool = False
    round_floats: bool = False
    unsigned_ct: bool = False


def read_image(
    data: bytes, channel_axis: int = -1, *, with_alpha: bool = False, unsigned_ct: bool = False
) -> LoadedImage:
    """A file's own channels and values, upright. Raises ValueError, with a clause, if it cannot.

    Args:
        data: The file's bytes.
        channel_axis: Where an array of three axes has its channels.
        with_alpha: Whether a picture's alpha is one more channel.
        unsigned_ct: As for `load_dicom`.
    """
    if data.startswith(npy.SIGNATURE):
        return LoadedImage(npy.load_npy(data, channel_axis), None, is_picture=False)
    if dicom.is_dicom(data):
        image = dicom.load_dicom(data, unsigned_ct=unsigned_ct)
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
                picture = images.load_image(data, channels, None, f"uint{bits}")
                return dataclasses.replace(picture, no_data=tiff_bands.no_data_of(data))
    return _read_bands(data)


def load_as(
    data: bytes, stored: StoredPixels, annotated_size: tuple[int, int] | None = None
) -> LoadedImage:
    """Decodes a file as a dataset stores it.

    Grey becomes RGB. Only a picture's RGB becomes grey, or is scaled between 8 bits and 16.

    Args:
        data: The file's bytes.
        stored: The dataset's channels and values.
        annotated_size: The (height, width) of its masks. An orientation tag is passed over if
            only the unturned image fits that.

    Raises:
        ValueError: The file is damaged, or does not fit. The text is a clause that names the cause.
    """
    channels, dtype, is_tiff = stored.channels, stored.dtype, data.startswith(tiff.SIGNATURES)
    needs_tag = is_tiff and stored.no_data is not None
    if is_picture(channels, dtype) and not needs_tag and _may_be_picture(data):
        try:
            return images.load_image(data, channels, annotated_size, dtype)
        except NotAPicture:
            if not is_tiff:
                raise
    image = read_image(data, with_alpha=channels in (2, 4), unsigned_ct=stored.unsigned_ct)
    image = image.fitting(annotated_size)
    height, width = image.pixels.shape[:2]
    check_size(height, width, channels, dtype.itemsize)
    pixels = stored_values(image, stored)
    if pixels.shape[2] == 1 and channels == 3 and (image.is_picture or is_picture(3, dtype)):
        pixels = pixels.repeat(3, axis=2)
    check_channels(pixels.shape[2], channels)
    return dataclasses.replace(image, pixels=pixels, keep_as=None)


def stored_values(image: LoadedImage, stored: StoredPixels) -> np.ndarray:
    """The image's values in the dataset's type. Where its file has no data, so has the result."""
    if image.no_data is None or stored.ignores_no_data_tags:
        return _in_dtype(image, stored)
    own = as_stored(image.no_data, image.pixels.dtype)
    marker = as_stored(stored.no_data, stored.dtype)
    if own == marker and image.pixels.dtype == stored.dtype:
        return image.pixels
    missing = np.zeros(image.pixels.shape, bool) if own is None else image.pixels == own
    measured = np.where(missing, image.pixels.dtype.type(0), image.pixels)
    pixels = _in_dtype(dataclasses.replace(image, pixels=measured), stored)
    if marker is not None and (pixels[~missing] == marker).any():
        raise Unsupported(
            f"the file has {image.no_data:g} for no data, and measurements of {marker:g}, which "
            "the dataset has for no data",
            "Save it with the dataset's no-data value, or create the dataset with this file and "
            "--dtype float32 (dtype='float32').",
        )
    if missing.any():
        if marker is None and stored.dtype.kind != "f":
            raise Unsupported(
                f"the file marks pixels without data as {image.no_data:g}, and the dataset has no "
                "such value",
                "Give it as --no-data (no_data=) to `scd create`, or as a builder's NO_DATA. False "
                "takes those pixels for measurements.",
            )
        pixels[missing] = np.nan if marker is None else marker
    return pixels


def _in_dtype(image: LoadedImage, stored: StoredPixels) -> np.ndarray:
    """The image's own values, but for an 8-bit picture, whose white stays white in 16 bits."""
    is_shades = image.is_picture and image.mirror is None
    if is_shades and image.pixels.dtype == np.uint8 and stored.dtype == np.uint16:
        return image.pixels.astype(np.uint16) * 257
    return converted(image.pixels, stored.dtype, round_floats=stored.round_floats)


def is_grey(image: LoadedImage) -> bool:
    """Whether it is a picture without colour, however it was saved."""
    return image.is_picture and bool((image.pixels == image.pixels[..., :1]).all())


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
    if bands.mirror is not None:
        pixels = bands.mirror - pixels
    if bands.orientation:
        pixels = turn(pixels, bands.orientation)
    return LoadedImage(
        pixels, None, bands.orientation, bands.is_picture, bands.mirror, bands.no_data
    )
