"""A quick PNG writer, and a reader that is as strict as TensorFlow's."""

from __future__ import annotations

import dataclasses
import struct
import zlib

import deflate
import numpy as np
from PIL import Image

SIGNATURE = b"\x89PNG\r\n\x1a\n"
_COLOUR_TYPE = {1: 0, 3: 2}
_SAMPLES = {2: 3, 4: 2, 6: 4}
FILTER_UP = 2
_INTERLACE_PASSES = [
    (0, 0, 8, 8),
    (4, 0, 8, 8),
    (0, 4, 4, 8),
    (2, 0, 4, 4),
    (0, 2, 2, 4),
    (1, 0, 2, 2),
    (0, 1, 1, 2),
]


def encode_png(pixels: np.ndarray) -> bytes:
    """Encodes uint8 or uint16 (height, width, 1 or 3) pixels without loss.

    One fixed filter and run-length deflate are several times quicker than Pillow's search, and the
    bytes do not depend on Pillow's version.
    """
    height, width, channels = pixels.shape
    big_endian = np.ascontiguousarray(pixels, dtype=pixels.dtype.newbyteorder(">"))
    rows = big_endian.view(np.uint8).reshape(height, -1)
    lines = np.empty((height, 1 + rows.shape[1]), np.uint8)
    lines[:, 0] = FILTER_UP
    lines[0, 1:] = rows[0]
    np.subtract(rows[1:], rows[:-1], out=lines[1:, 1:])
    packer = zlib.compressobj(1, strategy=zlib.Z_RLE)
    data = packer.compress(lines.data) + packer.flush()
    header = struct.pack(">IIBB3x", width, height, 8 * pixels.itemsize, _COLOUR_TYPE[channels])
    return assemble(header, data)


def assemble(header: bytes, data: bytes | bytearray) -> bytes:
    """A PNG file from its header's content and its deflated rows."""
    parts: list[bytes | bytearray] = [SIGNATURE]
    for kind, content in ((b"IHDR", header), (b"IDAT", data), (b"IEND", b"")):
        crc = deflate.crc32(content, zlib.crc32(kind))
        parts += [struct.pack(">I", len(content)), kind, content, struct.pack(">I", crc)]
    return b"".join(parts)


@dataclasses.dataclass(frozen=True)
class CheckedPng:
    """A PNG whose every checksum holds and whose every row is there."""

    header: bytes
    chunks: dict[bytes, bytes]
    """The chunks other than the pixels, by kind."""
    lines: bytes
    """The inflated pixels, each row behind its filter."""

    def is_plain(self, channels: int, bits: int) -> bool:
        """Whether it holds pixels of this many channels and bits, and nothing that alters them."""
        # A chunk with a capital first letter is one that a reader may not skip.
        critical = {kind for kind in self.chunks if kind[:1].isupper()}
        return (
            tuple(self.header[8:]) == (bits, _COLOUR_TYPE[channels], 0, 0, 0)
            and critical == {b"IEND"}
            and not {b"tRNS", b"acTL"} & self.chunks.keys()
        )

    def plain_pixels(self, channels: int) -> np.ndarray:
        """Has Pillow undo the filters, without inflating the rows a second time."""
        width, height = struct.unpack(">II", self.header[:8])
        mode = "L" if channels == 1 else "RGB"
        image = Image.frombytes(mode, (width, height), zlib.compress(self.lines, 0), "zip", mode)
        return np.asarray(image).reshape(height, width, channels)


def check_png(data: bytes) -> CheckedPng:
    """Checks a whole PNG. Pillow skips the pixels' checksums, and fills in missing rows.

    Raises:
        ValueError: The file is cut short or damaged.
    """
    (first, header), *rest = _read_chunks(data)
    parts = [number for number, (kind, _) in enumerate(rest) if kind == b"IDAT"]
    if first != b"IHDR" or len(header) != 13 or not parts or parts[-1] - parts[0] >= len(parts):
        raise ValueError("the PNG is damaged: its chunks are out of order")
    expected, inflate = _inflated_size(header), zlib.decompressobj()
    try:
        lines = inflate.decompress(b"".join(rest[number][1] for number in parts), expected + 1)
    except zlib.error as error:
        raise ValueError(f"the PNG is damaged ({error})") from error
    if len(lines) != expected or not inflate.eof:
        raise ValueError("the PNG is truncated or damaged: its pixels do not fit its size")
    return CheckedPng(header, {kind: part for kind, part in rest if kind != b"IDAT"}, lines)


def _read_chunks(data: bytes) -> list[tuple[bytes, bytes]]:
    position, chunks = len(SIGNATURE), []
    while True:
        end = position + 8 + int.from_bytes(data[position : position + 4], "big")
        if end + 4 > len(data):
            raise ValueError("the PNG is truncated")
        kind, content = data[position + 4 : position + 8], data[position + 8 : end]
        if zlib.crc32(content, zlib.crc32(kind)) != int.from_bytes(data[end : end + 4], "big"):
            raise ValueError(f"the PNG is damaged: a checksum fails at byte {position}")
        chunks.append((kind, content))
        if kind == b"IEND":
            return chunks
        position = end + 4


def _inflated_size(header: bytes) -> int:
    """The number of bytes that the rows take, with their filters."""
    width, height, depth, colour_type, _, _, interlaced = struct.unpack(">II5B", header)
    bits, size = depth * _SAMPLES.get(colour_type, 1), 0
    for left, top, across, down in _INTERLACE_PASSES if interlaced else [(0, 0, 1, 1)]:
        columns, rows = len(range(left, width, across)), len(range(top, height, down))
        if columns:
            size += rows * (1 + (columns * bits + 7) // 8)
    return size
