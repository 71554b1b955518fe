"""What a run of bytes is, told from how it starts. Nothing here decodes pixels."""

from __future__ import annotations

import codecs
import struct
from typing import NamedTuple

import simplejpeg

START_BYTES = 512
"""Enough of a file for `name_format`."""

_JPEG = b"\xff\xd8\xff"
_PNG = b"\x89PNG\r\n\x1a\n"
_SIGNATURES = (
    (128, b"DICM\2\0", "a DICOM image"),  # First, because it may start as a TIFF does.
    (0, _JPEG, "a JPEG image"),
    (0, _PNG, "a PNG image"),
    (0, (b"II*\0", b"MM\0*", b"II+\0\x08\0"), "a TIFF image"),
    (0, (b"GIF87a", b"GIF89a"), "a GIF image"),
    # "BM" alone could be two pixels. These are the headers of colour and of grey files.
    (6, (b"\0\0\0\0\x36\0\0\0\x28\0\0\0", b"\0\0\0\0\x36\4\0\0\x28\0\0\0"), "a BMP image"),
    (8, b"WEBPVP8", "a WebP image"),
    (4, (b"ftypheic", b"ftypheix", b"ftyphevc", b"ftypmif1", b"ftypmsf1"), "a HEIC or HEIF image"),
    (4, (b"ftypavif", b"ftypavis"), "an AVIF image"),
    (0, (b"\0\0\0\x0cjP  \r\n", b"\xff\x4f\xff\x51\0"), "a JPEG 2000 image"),
    (0, b"\0\0\0\x0cJXL \r\n", "a JPEG XL image"),
    (0, b"8BPS\0\1", "a Photoshop image"),
    (0, b"v/1\1\2", "an OpenEXR image"),
    (344, b"n+1\0", "a NIfTI volume"),
    (8, b"WAVEfmt", "WAV audio"),
    (0, b"\x93NUMPY", "a NumPy .npy array"),
    (0, b"PK\x03\x04", "a zip archive"),
    (257, (b"ustar\0", b"ustar  \0"), "a tar archive"),
    (0, b"Rar!\x1a\x07", "a RAR archive"),
    (0, b"7z\xbc\xaf\x27\x1c", "a 7z archive"),
    (0, b"\x28\xb5\x2f\xfd", "a Zstandard stream"),
    (0, b"\xfd7zXZ\0", "an xz stream"),
    (4, b"1AY&SY", "a bzip2 stream"),
    (0, (b"\x1f\x8b\x08\0", b"\x1f\x8b\x08\x08"), "a GZIP stream"),
    (0, b"\x89HDF\r\n", "an HDF5 file"),
    (0, b"PAR1\x15", "a Parquet table"),
    (0, b"\x83\xaf\x70\xd1\x0d\x88\x4a\x3f", "an ArrayRecord or Riegeli file"),
    (0, b"\xd0\xcf\x11\xe0\xa1\xb1", "an Excel workbook or another Office file"),
    (0, b"%PDF-", "a PDF document"),
    (0, b"{\\rtf", "a rich-text document"),
    (0, b"version https://git-lfs", "a Git LFS pointer"),
    (0, (b"<!DOCTYPE html", b"<!DOCTYPE HTML", b"<!doctype html", b"<html"), "a web page"),
)
_CONTROLS = bytes([*range(9), 11, 12, *range(14, 27), *range(28, 32), 127])
# By colour type. TensorFlow expands palettes to RGB, and has no grey with alpha.
_PNG_CHANNELS = {0: 1, 2: 3, 3: 3, 4: 4, 6: 4}


class ImageHeader(NamedTuple):
    """What a JPEG or PNG says of itself."""

    format: str
    dtype: str
    shape: tuple[int, int, int]
    complete: bool
    """The image's closing marker is there."""
    palette: bool = False


def name_format(start: bytes) -> str:
    """Names the format that starts so, such as "a zip archive" or "text"; else ""."""
    for offset, signature, name in _SIGNATURES:
        if start.startswith(signature, offset):
            return name
    return "text" if start and is_text(start, whole=False) else ""


def is_text(data: bytes, *, whole: bool = True) -> bool:
    """Whether `data` is UTF-8 with no control characters but white space and escapes."""
    if len(data) > START_BYTES and not is_text(data[:START_BYTES], whole=False):
        return False
    if len(data.translate(None, _CONTROLS)) < len(data):
        return False
    try:
        codecs.utf_8_decode(data, "strict", whole)
    except UnicodeDecodeError:
        return False
    return True


def image_header(data: bytes) -> ImageHeader | None:
    """Describes a JPEG or PNG as TensorFlow would decode it; None for anything else."""
    if data.startswith(_JPEG):
        try:
            height, width, colours, _ = simplejpeg.decode_jpeg_header(data, strict=False)
        except (ValueError, KeyError):  # The latter for a rare chroma subsampling.
            return None
        # Cameras append bytes to the image, and a thumbnail has a closing marker of its own.
        complete = data.endswith(b"\xff\xd9") or b"\xff\xd9" in data[data.rfind(b"\xff\xda") :]
        return ImageHeader(
            "JPEG", "uint8", (height, width, 1 if colours == "Gray" else 3), complete
        )
    if data.startswith(_PNG) and data.startswith(b"IHDR", 12) and len(data) >= 26:
        width, height, bits, colour_type = struct.unpack_from(">IIBB", data, 16)
        if colour_type in _PNG_CHANNELS and 0 < min(height, width) <= max(height, width) < 1 << 31:
            shape = (height, width, _PNG_CHANNELS[colour_type])
            dtype = "uint16" if bits == 16 else "uint8"
            return ImageHeader("PNG", dtype, shape, data.rfind(b"IEND") > 0, colour_type == 3)
    return None
