"""A quick PNG writer, and the checks that TensorFlow's PNG reader is stricter about than Pillow."""

from __future__ import annotations

import struct
import zlib

import numpy as np

SIGNATURE = b"\x89PNG\r\n\x1a\n"
_COLOUR_TYPE = {1: 0, 3: 2}
_FILTER_UP = 2


def encode_png(pixels: np.ndarray) -> bytes:
    """Encodes uint8 or uint16 (height, width, 1 or 3) pixels without loss.

    One fixed filter and run-length deflate are several times quicker than Pillow's search, and the
    bytes do not depend on Pillow's version.
    """
    height, width, channels = pixels.shape
    big_endian = np.ascontiguousarray(pixels, dtype=pixels.dtype.newbyteorder(">"))
    rows = big_endian.view(np.uint8).reshape(height, -1)
    lines = np.empty((height, 1 + rows.shape[1]), np.uint8)
    lines[:, 0] = _FILTER_UP
    lines[0, 1:] = rows[0]
    np.subtract(rows[1:], rows[:-1], out=lines[1:, 1:])
    deflate = zlib.compressobj(1, strategy=zlib.Z_RLE)
    data = deflate.compress(lines.data) + deflate.flush()
    header = struct.pack(">IIBB3x", width, height, 8 * pixels.itemsize, _COLOUR_TYPE[channels])
    return SIGNATURE + _chunk(b"IHDR", header) + _chunk(b"IDAT", data) + _chunk(b"IEND", b"")


def _chunk(kind: bytes, data: bytes) -> bytes:
    crc = zlib.crc32(data, zlib.crc32(kind))
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", crc)


def read_chunks(data: bytes) -> list[tuple[bytes, memoryview]]:
    """Splits a PNG file into (kind, content), checking every checksum.

    Raises:
        ValueError: The file is cut short or damaged.
    """
    view, position, chunks = memoryview(data), len(SIGNATURE), []
    while True:
        length = int.from_bytes(view[position : position + 4], "big")
        end = position + 8 + length
        if end + 4 > len(data):
            raise ValueError("the PNG is truncated")
        if zlib.crc32(view[position + 4 : end]) != int.from_bytes(view[end : end + 4], "big"):
            raise ValueError(f"the PNG is damaged: a checksum fails at byte {position}")
        kind = data[position + 4 : position + 8]
        chunks.append((kind, view[position + 8 : end]))
        if kind == b"IEND":
            return chunks
        position = end + 4


def is_plain(data: bytes, channels: int) -> bool:
    """Whether a PNG holds 8-bit pixels of this many channels, and nothing that alters them."""
    chunks = read_chunks(data)
    kinds = [kind for kind, _ in chunks]
    if kinds[0] != b"IHDR" or tuple(chunks[0][1][8:10]) != (8, _COLOUR_TYPE[channels]):
        return False
    # A chunk with a capital first letter is one that a reader may not skip.
    critical = {kind for kind in kinds if kind[:1].isupper()}
    return critical == {b"IHDR", b"IDAT", b"IEND"} and not {b"tRNS", b"acTL"} & set(kinds)
