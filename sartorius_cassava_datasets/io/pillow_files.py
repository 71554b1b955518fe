"""Opens a picture with Pillow within the limits, and gets from it what the file really holds."""

from __future__ import annotations

import contextlib
import functools
import io
import re
import struct
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from sartorius_cassava_datasets.io import jpeg, png, tiff
from sartorius_cassava_datasets.io.limits import MAX_PIXELS, SHRINK, SHRINK_OR_TILE
from sartorius_cassava_datasets.io.refusals import NotAPicture, Unsupported
from sartorius_cassava_datasets.io.signatures import START_BYTES, name_format

_FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "WebP", "GIF")
PILLOW_ERRORS = (OSError, SyntaxError, EOFError, struct.error, IndexError, KeyError, TypeError)


@contextlib.contextmanager
def opened(data: bytes) -> Iterator[Image.Image]:
    """Opens an image within the limit, and turns whatever Pillow raises into a cause."""
    try:
        file = io.BytesIO(data)
        image: Any = Image.open(file, formats=_FORMATS)  # Pillow's types lack `load_read`.
        if image.format in ("BMP", "GIF"):  # The others have checks of their own.
            image.load_read = functools.partial(_read_more, file)
        if image.width * image.height > MAX_PIXELS:
            raise Unsupported(
                f"the image has {image.width} x {image.height} pixels; the limit is {MAX_PIXELS:,}",
                _shrink(data),
            )
        yield image
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        problem = f"the image has more than the limit of {MAX_PIXELS:,} pixels"
        raise Unsupported(problem, _shrink(data)) from None
    except PILLOW_ERRORS as error:
        raise _cause(data, error) from error


def _shrink(data: bytes) -> str:
    return SHRINK_OR_TILE if data.startswith(tiff.SIGNATURES) else SHRINK


def _read_more(file: io.BytesIO, count: int) -> bytes:
    """Reads on, and raises at the end of the file.

    TFDS, like many notebooks, sets LOAD_TRUNCATED_IMAGES, and Pillow then pads with zeros.
    """
    if not (more := file.read(count)):
        raise OSError("it ends before its last pixel")
    return more


def _cause(data: bytes, error: Exception) -> ValueError:
    """The error that says why Pillow failed on a file."""
    was_opened = not isinstance(error, UnidentifiedImageError)
    if unsupported := tiff.why_unsupported(data, opened=was_opened):
        return unsupported
    if data.startswith(jpeg.SIGNATURE):
        jpeg.check_precision(data)
    if was_opened:
        return ValueError(f"the image is truncated or damaged ({error})")
    kind = name_format(data[:START_BYTES])
    if kind in [f"a {name} image" for name in _FORMATS]:
        return ValueError("the file is truncated, damaged or of a rare kind")
    if not data:
        return ValueError("the file is empty")
    problem = f"the file is {kind + ', ' if kind else ''}not a JPEG, PNG or TIFF image"
    problem += "" if kind else ", a DICOM file or a .npy array"
    holds_pixels = kind.endswith(("image", "volume", "array"))
    return Unsupported(problem) if holds_pixels else ValueError(problem)


def orientation_of(image: Image.Image, checked: png.CheckedPng | None) -> int | None:
    """The orientation tag of an opened image.

    None for an upright image. Invalid EXIF data turns nothing in any viewer, so not here.
    """
    try:
        # Asking Pillow for a PNG's would decode the image again.
        exif = Image.Exif() if checked else image.getexif()
        if checked:
            exif.load(checked.chunks.get(b"eXIf", b""))
        orientation = exif.get(ExifTags.Base.Orientation)
    except (ValueError, *PILLOW_ERRORS):
        return None
    return orientation if orientation in range(2, 9) else None


def raw_mode_of(image: Image.Image) -> str:
    """Pillow's name for the layout in the file, such as "RGB;16B". Loading forgets it."""
    tiles = getattr(image, "tile", None)
    args = tiles[0].args if tiles else ""
    return str(args[0] if isinstance(args, tuple) else args)


def has_16_bits(image: Image.Image) -> bool:
    # A BMP's "BGR;16" is 16 bits a pixel, not a channel.
    return image.mode.startswith("I;16") or bool(re.search(";16[BLN]", raw_mode_of(image)))


def own_values(image: Image.Image, data: bytes) -> np.ndarray:
    """Gives all channels at the file's depth, though Pillow keeps 8 bits of 16-bit colour."""
    raw_mode = raw_mode_of(image)
    if image.mode.startswith("I") or not has_16_bits(image):
        values = np.atleast_3d(np.asarray(image))
        return values.astype(np.uint16) if image.mode.startswith("I;16") else values
    if raw_mode == "LA;16B":
        return _decode_as(data, "RGBA").view(">u2").astype(np.uint16)
    if image.mode not in ("RGB", "RGBA") or "RGBa" in raw_mode or tiff.has_planes(image):
        raise NotAPicture("the TIFF has planes, CMYK or premultiplied alpha, not read at 16 bits")
    # Told the opposite byte order, Pillow keeps the other 8 bits.
    opposite = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}[raw_mode[-1]]
    return np.asarray(image).astype(np.uint16) << 8 | _decode_as(data, raw_mode[:-1] + opposite)


def _decode_as(data: bytes, raw_mode: str) -> np.ndarray:
    """Decodes a file as if its pixels had another of Pillow's layouts."""
    image = Image.open(io.BytesIO(data))
    image.tile = [
        tile._replace(args=(raw_mode, *tile.args[1:]) if isinstance(tile.args, tuple) else raw_mode)
        for tile in image.tile
    ]
    return np.asarray(image)
