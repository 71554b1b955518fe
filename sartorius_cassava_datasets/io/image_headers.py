"""What any image file says of its pixels, and the one format that holds those of many files."""

from __future__ import annotations

import contextlib
import dataclasses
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
    no_data: float | None = None
    """Its tag's value, if that is a number that its type holds."""
    has_no_data_tag: bool = False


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
            return _tagged(header, tiff_bands.no_data_of(data))
    return _bands_header(tiff_bands.describe_bands(data))


def _bands_header(bands: tiff_bands.Bands) -> PixelHeader:
    header = PixelHeader(
        bands.shape[2],
        stored_dtype(bands.dtype).name,
        inverted=bands.mirror is not None,
        size=None if bands.orientation else bands.shape[:2],
        is_picture=bands.is_picture,
    )
    return _tagged(header, bands.no_data)


def _tagged(header: PixelHeader, tag: float | None) -> PixelHeader:
    value = as_stored(tag, header.dtype)
    no_data = None if value is None else float(value)
    return dataclasses.replace(header, no_data=no_data, has_no_data_tag=tag is not None)


def common_format(headers: Mapping[str, PixelHeader]) -> PixelFormat:
    """The format that holds every value of these images, which are given by name.

    Raises:
        DataError: They differ in their channels.
    """
    if not headers:
        return PixelFormat()
    widest = max(headers, key=lambda name: headers[name].channels)
    channels = headers[widest].channels
    for name, header in headers.items():
        is_grey = header.channels == 1 and channels == 3
        if channels not in (header.channels, header.channels + header.has_alpha) and not is_grey:
            raise DataError(
                f"{name} has {counted(header.channels, 'channel')}, and {widest} has {channels}. "
                "Pick those that all have with --channels (channels=), or leave out the odd files."
            )
    dtypes = {header.dtype for header in headers.values()}
    fit_int16 = all(header.fits_int16 for header in headers.values() if header.dtype == "uint16")
    if fit_int16 and dtypes - {"uint8"} == {"uint16", "int16"}:
        dtypes = {"int16"}
    dtype = stored_dtype(np.result_type(*dtypes)).name
    return PixelFormat(channels, dtype, any(header.inverted for header in headers.values()))


def header_of(file: Handle, channel_axis: int = -1) -> PixelHeader:
    """Describes an image file, reading little of it. Raises OSError or ValueError."""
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


def size_of(image: Handle | Channels) -> tuple[int, int] | None:
    """An image's upright height and width, if its header can tell. The build names any fault."""
    first = files_of(image)[0]
    axis = image.channel_axis if isinstance(image, Channels) else -1
    with contextlib.suppress(OSError, ValueError):
        return header_of(first, axis).size or size_in(first.read_bytes(), axis)
    return None


def size_in(data: bytes, channel_axis: int = -1) -> tuple[int, int] | None:
    """The same from a file's bytes, or from the first of them."""
    with contextlib.suppress(ValueError):
        return read_header(data, channel_axis).size
    return None
