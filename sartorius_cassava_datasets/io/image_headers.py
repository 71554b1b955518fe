"""What any image file says of its pixels, and the one format that holds those of many files."""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections.abc import Mapping

import numpy as np

from sartorius_cassava_datasets.errors import DataError
from sartorius_cassava_datasets.io import dicom, images, npy, tiff, tiff_bands
from sartorius_cassava_datasets.io.dicom_headers import head_tags
from sartorius_cassava_datasets.io.handles import Channels, File, Handle, files_of
from sartorius_cassava_datasets.io.no_data import as_stored
from sartorius_cassava_datasets.io.pixel_types import stored_dtype
from sartorius_cassava_datasets.io.refusals import NotAPicture
from sartorius_cassava_datasets.wording import counted

_HEAD_BYTES = 4096


@dataclasses.dataclass(frozen=True)
class PixelFormat:
    """What a dataset's images have in common."""

    channels: int = 1
    dtype: str = "uint8"
    no_data: float | None = None
    """Never NaN, which always counts."""
    inverted: bool = False
    """Whether any is stored mirrored, as DICOM's MONOCHROME1 is."""


@dataclasses.dataclass(frozen=True)
class PixelHeader(PixelFormat):
    """One image, before it is decoded."""

    size: tuple[int, int] | None = None
    """Height and width; None if an orientation tag may turn it."""
    is_picture: bool = False
    """Whether its values are shades from black to white, so that 8 bits become 16 times 257."""
    has_alpha: bool = False
    """Whether it has a further channel that seems to be transparency, and is not counted."""
    fits_int16: bool = False
    """Whether it is uint16 with the top bit unused."""


def read_header(data: bytes, channel_axis: int = -1) -> PixelHeader:
    """Describes any image file. Raises ValueError, with a clause, if `data` cannot tell."""
    if data.startswith(npy.SIGNATURE):
        (height, width, channels), dtype = npy.describe_npy(data, channel_axis)
        return PixelHeader(channels, stored_dtype(dtype).name, size=(height, width))
    if dicom.is_dicom(data):
        return dicom_header(dicom.pixel_format(dicom.read_tags(data)))
    if not data.startswith(tiff.SIGNATURES):
        return _picture_header(data)
    if not tiff_bands.has_many_bands(data):
        with contextlib.suppress(NotAPicture):
            header = _picture_header(data)
            if header.has_alpha:  # Writers call a fourth band alpha, so only its values tell.
                images.check_tiff_alpha(data)
            no_data = _marker(tiff_bands.no_data_of(data), header.dtype)
            return dataclasses.replace(header, no_data=no_data)
    return _bands_header(tiff_bands.describe_bands(data))


def _bands_header(bands: tiff_bands.Bands) -> PixelHeader:
    dtype = stored_dtype(bands.dtype).name
    return PixelHeader(
        bands.shape[2],
        dtype,
        _marker(bands.no_data, dtype),
        inverted=bands.mirror is not None,
        size=None if bands.orientation else bands.shape[:2],
        is_picture=bands.is_picture,
    )


def header_of(image: Handle | Channels) -> PixelHeader:
    """Describes an example's image, reading little of it. Raises OSError or ValueError."""
    if not isinstance(image, Channels):
        return _file_header(image, -1)
    headers = [_file_header(file, image.channel_axis) for file in dict.fromkeys(image.files)]
    header = headers[0]
    if len(image.files) > 1:
        header = dataclasses.replace(_joined(headers), channels=len(image.files), size=header.size)
    if image.bands:
        return dataclasses.replace(
            header, channels=len(image.bands) * len(image.files), has_alpha=False
        )
    return header


def common_format(
    headers: Mapping[str, PixelHeader], no_data: float | bool | None = None
) -> PixelFormat:
    """The format that holds every value of these images, which are given by name.

    Args:
        headers: One for each image, or for each that differs.
        no_data: In place of the files' tags. False is none.

    Raises:
        DataError: They differ in their channels or their no-data value.
    """
    if not headers:
        return PixelFormat(no_data=None if no_data is False else no_data)
    widest = max(headers, key=lambda name: headers[name].channels)
    channels = headers[widest].channels
    for name, header in headers.items():
        is_grey = header.channels == 1 and channels == 3
        if channels not in (header.channels, header.channels + header.has_alpha) and not is_grey:
            raise DataError(
                f"{name} has {counted(header.channels, 'channel')}, and {widest} has {channels}. "
                "Pick those that all have with --channels (channels=), or leave out the odd files."
            )
    joined = _joined(list(headers.values()))
    if no_data is None:
        _check_one_no_data(headers)
        no_data = joined.no_data
    marker = None if no_data is False or no_data is None or math.isnan(no_data) else float(no_data)
    return PixelFormat(channels, joined.dtype, marker, joined.inverted)


def _joined(headers: list[PixelHeader]) -> PixelHeader:
    """All but the channels and the size, of what holds them all."""
    dtypes = {header.dtype for header in headers}
    fits_int16 = all(header.fits_int16 or header.dtype != "uint16" for header in headers)
    if dtypes <= {"uint8", "uint16", "int16"} and "int16" in dtypes and fits_int16:
        dtype = "int16"
    else:
        dtype = stored_dtype(np.result_type(*dtypes)).name
    return PixelHeader(
        dtype=dtype,
        no_data=next((header.no_data for header in headers if header.no_data is not None), None),
        inverted=any(header.inverted for header in headers),
        is_picture=all(header.is_picture for header in headers),
        fits_int16=fits_int16,
    )


def _check_one_no_data(headers: Mapping[str, PixelHeader]) -> None:
    names = {header.no_data: name for name, header in reversed(list(headers.items()))}
    if len(names) > 1:
        said = [
            f"{name} has {'none' if value is None else f'{value:g}'}"
            for value, name in list(names.items())[:3]
        ]
        raise DataError(
            f"The files do not share one no-data value: {', and '.join(said)}. Give the dataset's "
            "with --no-data (no_data=), or no_data=False for none."
        )


def _file_header(file: Handle, channel_axis: int) -> PixelHeader:
    if isinstance(file, File):
        head = file.source.head(file.path, _HEAD_BYTES)
        is_whole = len(head) < _HEAD_BYTES
        if dicom.is_dicom(head) and (tags := head_tags(file)):
            return dicom_header(dicom.pixel_format(tags))
        if head.startswith(tiff.SIGNATURES):  # Its tags may come last.
            if path := file.source.local_path(file.path):
                with open(path, "rb") as opened:
                    if bands := tiff_bands.describe_plain(opened):
                        return _bands_header(bands)
        else:
            with contextlib.suppress(ValueError):
                header = read_header(head, channel_axis)
                # A PNG's orientation may follow its pixels.
                is_sure = is_whole or not header.is_picture
                return header if is_sure else dataclasses.replace(header, size=None)
    return read_header(file.read_bytes(), channel_axis)


def _picture_header(data: bytes) -> PixelHeader:
    channels, bits, has_alpha = images.describe_picture(data)
    size = images.upright_size(data)
    return PixelHeader(channels, f"uint{bits}", size=size, is_picture=True, has_alpha=has_alpha)


def dicom_header(declared: dicom.DicomFormat) -> PixelHeader:
    """What a DICOM file's tags declare, in the terms of any image."""
    height, width, channels = declared.shape
    return PixelHeader(
        channels,
        declared.dtype.name,
        inverted=declared.mirror is not None,
        size=(height, width),
        fits_int16=declared.highest <= np.iinfo(np.int16).max,
    )


def may_be_inverted(image: Handle | Channels) -> bool:
    """Whether the image is of a format whose files may show low values as white."""
    with contextlib.suppress(OSError):
        file = files_of(image)[0]
        return isinstance(file, File) and dicom.is_dicom(file.source.head(file.path, _HEAD_BYTES))
    return False


def _marker(no_data: float | None, dtype: str) -> float | None:
    value = as_stored(no_data, dtype)
    return None if value is None else float(value)


def size_of(image: Handle | Channels) -> tuple[int, int] | None:
    """An image's upright height and width, if its header can tell. The build names any fault."""
    first = files_of(image)[0]
    axis = image.channel_axis if isinstance(image, Channels) else -1
    with contextlib.suppress(OSError, ValueError):
        return _file_header(first, axis).size or size_in(first.read_bytes(), axis)
    return None


def size_in(data: bytes, channel_axis: int = -1) -> tuple[int, int] | None:
    """The same from a file's bytes, or from the first of them."""
    with contextlib.suppress(ValueError):
        return read_header(data, channel_axis).size
    return None
