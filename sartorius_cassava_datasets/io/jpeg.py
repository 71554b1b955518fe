"""JPEG through libjpeg-turbo, which tells of damage that Pillow passes over in silence."""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator

import numpy as np
import simplejpeg

from sartorius_cassava_datasets.io.refusals import Unsupported

SIGNATURE = b"\xff\xd8\xff"
QUALITY = 95
BEST_QUALITY = 97
"""Above this, the quick transform that TensorFlow decodes with makes the picture worse."""

# Baseline, extended and progressive Huffman coding: what every build of TensorFlow reads.
_COMMON_FRAMES = {0xC0, 0xC1, 0xC2}
_FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_BASELINE = 0xC0
_METADATA = range(0xE0, 0xF0)
_EXIF_OR_XMP = 0xE1
_START_OF_SCAN = 0xDA
_MARKER = re.compile(rb"\xff[\xc0-\xcf\xda-\xfe]")
_DAMAGE = ("premature end", "bad huffman", "bad arithmetic", "instead of rst", "extraneous bytes")


def is_jpeg(data: memoryview) -> bool:
    return data[: len(SIGNATURE)] == SIGNATURE


def encode_jpeg(pixels: np.ndarray, quality: int = QUALITY) -> bytes:
    """Encodes uint8 (height, width, 1 or 3) pixels. From `BEST_QUALITY`, colour is not halved."""
    grey = pixels.shape[2] == 1
    if grey:
        subsampling = "Gray"
    elif quality >= BEST_QUALITY:
        subsampling = "444"
    else:
        subsampling = "420"
    return simplejpeg.encode_jpeg(
        np.ascontiguousarray(pixels),
        quality=quality,
        colorspace="GRAY" if grey else "RGB",
        colorsubsampling=subsampling,
        fastdct=False,
    )


def decode_jpeg(data: bytes, channels: int) -> np.ndarray | None:
    """Decodes to the pixels that Pillow gives; None for an intact but unusual file.

    Raises:
        ValueError: The picture is cut short or damaged.
    """
    pixels = _decode_strictly(data, channels)
    if pixels is None:
        # Only the first complaint is reported, so one about a header could hide damage after it.
        segments = list(_header_segments(data))
        needed = [data[start:end] for marker, start, end in segments if marker not in _METADATA]
        _decode_strictly(b"".join([data[:2], *needed, data[segments[-1][2] :]]), channels)
    return pixels


def decode_top(data: memoryview, channels: int, ratio: int, rows: int | None) -> np.ndarray:
    """Decodes an intact file at 1/1, 1/2, 1/4 or 1/8 scale, of which only `rows` are sure to come.

    The decoder stops early if the header states a lower height.
    """
    marker, start, _ = next(segment for segment in _header_segments(data) if segment[0] in _FRAMES)
    height, width = struct.unpack_from(">HH", data, start + 5)
    if rows and marker == _BASELINE:
        # Halved colour is interpolated from the row below.
        height = min(height, (rows + 2) * ratio)
        data = memoryview(bytearray(data))
        struct.pack_into(">H", data, start + 5, height)
    return simplejpeg.decode_jpeg(
        data,
        "GRAY" if channels == 1 else "RGB",
        min_height=-(-height // ratio) if ratio > 1 else 0,
        min_width=-(-width // ratio) if ratio > 1 else 0,
        strict=False,
    )


def _decode_strictly(data: bytes, channels: int) -> np.ndarray | None:
    try:
        return simplejpeg.decode_jpeg(data, "GRAY" if channels == 1 else "RGB", strict=True)
    except ValueError as error:
        message = str(error).lower()
        if "premature end of jpeg file" in message:
            raise ValueError("the JPEG is truncated") from error
        if any(sign in message for sign in _DAMAGE) and not _is_padding(message):
            raise ValueError(f"the JPEG is damaged ({error})") from error
        return None


def _is_padding(message: str) -> bool:
    """Whether the decoder complains only of harmless spare bytes.

    Spare bytes between headers are harmless. Within the scan, the decoder has lost its place.
    """
    if "extraneous bytes" not in message:
        return False
    count = int(message.split(" extraneous")[0].split()[-1])
    marker = int(message.split("0x")[-1][:2], 16)
    # Some cameras pad the scan's end with a few bytes.
    return not 0xD0 <= marker <= 0xD9 or (marker == 0xD9 and count <= 16)


def _header_segments(data: bytes | memoryview) -> Iterator[tuple[int, int, int]]:
    """Yields (marker, start, end) up to the first scan's header, passing over any padding."""
    end = 2
    while match := _MARKER.search(data, end):
        start, marker = match.start(), data[match.start() + 1]
        end = start + 2 + int.from_bytes(data[start + 2 : start + 4], "big")
        yield marker, start, end
        if marker == _START_OF_SCAN:
            return
    raise ValueError("the JPEG is truncated or damaged: it has no scan")


def check_precision(data: bytes) -> None:
    """Refuses a JPEG of 12 or 16 bits a channel."""
    for marker, start, _ in _header_segments(data):
        if marker in _FRAMES and data[start + 4 : start + 5] in (b"\x0c", b"\x10"):
            raise Unsupported(f"the JPEG has {data[start + 4]} bits a channel, and only 8 are read")


def is_common(data: bytes) -> bool:
    """Whether a JPEG has 8-bit grey or three-channel pixels in a coding that TensorFlow reads."""
    for marker, start, end in _header_segments(data):
        if marker in _FRAMES:
            return _is_common(data, start, end)
    return False


def untagged_pixel_count(data: bytes) -> int | None:
    """The pixels of a JPEG that `is_common` and has no EXIF or XMP to turn it; else None."""
    if not data.startswith(SIGNATURE):
        return None
    count = None
    for marker, start, end in _header_segments(data):
        if marker == _EXIF_OR_XMP or (marker in _FRAMES and not _is_common(data, start, end)):
            return None
        if marker in _FRAMES:
            height, width = struct.unpack_from(">HH", data, start + 5)
            count = count or height * width
    return count


def _is_common(data: bytes, start: int, end: int) -> bool:
    """Of the frame header that lies there."""
    if start + 10 > min(end, len(data)):
        return False
    return data[start + 1] in _COMMON_FRAMES and data[start + 4] == 8 and data[start + 9] in (1, 3)
