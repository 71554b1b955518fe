"""The zlib stream in which a record holds a tensor of pixels."""

from __future__ import annotations

import math
from collections.abc import Sequence

import deflate
import numpy as np
import numpy.typing as npt

_WORTHWHILE = 0.9


def deflate_pixels(pixels: np.ndarray) -> bytes:
    """At libdeflate's quickest level: twice as quick as zlib's, and within 6% of its usual size.

    Noise hardly shrinks, and is then left as it is, which spares inflating it in every epoch.
    """
    values = np.ascontiguousarray(pixels).reshape(-1).view(np.uint8).data
    stream = deflate.zlib_compress(values, 1)
    if len(stream) > _WORTHWHILE * len(values):
        stream = deflate.zlib_compress(values, 0)
    return bytes(stream)


def inflate_pixels(
    stream: bytes | memoryview, shape: Sequence[int], dtype: npt.DTypeLike
) -> np.ndarray:
    """Undoes `deflate_pixels`, or any zlib's work, in a third of zlib's time."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    return np.frombuffer(deflate.zlib_decompress(stream, size), dtype).reshape(shape)
