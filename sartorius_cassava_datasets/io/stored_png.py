"""Decodes the PNGs of records for training. It trusts them: the record's checksum has held."""

from __future__ import annotations

import math
import struct

import cv2
import deflate
import numpy as np

from sartorius_cassava_datasets.io import png


def decode_png(data: memoryview, channels: int) -> np.ndarray:
    """Takes what a build stores: 8 or 16 bits, grey or RGB, not interlaced.

    libdeflate inflates it, in half to a tenth of zlib's time.
    """
    header, parts, at = bytes(data[16:29]), [], len(png.SIGNATURE)
    while (kind := data[at + 4 : at + 8]) not in (b"IEND", b""):
        end = at + 8 + int.from_bytes(data[at : at + 4], "big")
        if kind == b"IDAT":
            parts.append(data[at + 8 : end])
        at = end + 4
    width, height, bits = struct.unpack_from(">IIB", header)
    inflated = deflate.zlib_decompress(b"".join(parts), height * (1 + width * channels * bits // 8))
    lines = np.frombuffer(inflated, np.uint8).reshape(height, -1)
    if (lines[:, 0] == png.FILTER_UP).all():
        return _undo_filter_up(lines, bits).reshape(height, width, channels)
    # libpng undoes the other filters, in a file that it need not inflate.
    file = png.assemble(header, deflate.zlib_compress(inflated, 0))
    flags = cv2.IMREAD_ANYDEPTH | (cv2.IMREAD_COLOR_RGB if channels == 3 else cv2.IMREAD_GRAYSCALE)
    pixels = cv2.imdecode(np.frombuffer(file, np.uint8), flags)
    return np.asarray(pixels).reshape(height, width, channels)


def _undo_filter_up(lines: np.ndarray, bits: int) -> np.ndarray:
    """A running sum down the rows in few, long steps: within bands, then from band to band."""
    rows, band = lines[:, 1:].copy(), math.isqrt(len(lines))
    for row in range(1, band):
        below = rows[row::band]
        below += rows[row - 1 :: band][: len(below)]
    for top in range(band, len(rows), band):
        rows[top : top + band] += rows[top - 1]
    if bits == 8:
        return rows
    # Mirroring the bytes and then the values swaps each pair, several times sooner than NumPy.
    return cv2.flip(cv2.flip(rows, 1).view("<u2"), 1)
