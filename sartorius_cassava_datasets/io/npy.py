"""NumPy's .npy files, without pickles."""

from __future__ import annotations

import math
import re

import numpy as np

from sartorius_cassava_datasets.io.limits import check_size
from sartorius_cassava_datasets.io.refusals import Unsupported

SIGNATURE = b"\x93NUMPY"

# `np.load` parses the header with `ast`, which fails at random on threads in Python 3.11.
_DTYPE = re.compile(rb"""['"]descr['"]\s*:\s*['"]([<>|=]?(?:b1|[iu][1248]|f[248]))['"]""")
_ORDER = re.compile(rb"""['"]fortran_order['"]\s*:\s*(True|False)""")
_SHAPE = re.compile(rb"""['"]shape['"]\s*:\s*\(([\d\s,L]*)\)""")


def npy_header(data: bytes) -> tuple[tuple[int, ...], np.dtype, bool, int]:
    """The shape, the dtype, whether the order is Fortran's, and where the values start."""
    width = 2 if data[6:7] == b"\1" else 4
    start = 8 + width + int.from_bytes(data[8 : 8 + width], "little")
    dtype, order, shape = (pattern.search(data, 0, start) for pattern in (_DTYPE, _ORDER, _SHAPE))
    if not (order and shape):
        raise ValueError("the .npy file's header is truncated or damaged")
    if not dtype:
        raise Unsupported(
            "the .npy file holds pickled objects, text or records, and not plain numbers",
            "Save it as an array of numbers.",
        )
    sides = list(map(int, re.findall(rb"\d+", shape[1])))
    while len(sides) > 3 and 1 in sides:  # Such as a batch of one.
        sides.remove(1)
    return tuple(sides), np.dtype(dtype[1].decode()), order[1] == b"True", start


def describe_npy(data: bytes, channel_axis: int = -1) -> tuple[tuple[int, int, int], np.dtype]:
    """The shape and the type that `load_npy` gives, from the header alone."""
    shape, dtype, _, _ = npy_header(data)
    if len(shape) not in (2, 3):
        raise Unsupported(
            f"the array has the shape {shape}, and an image has two axes or three",
            "Save the part that you need, with one axis of channels.",
        )
    sides = list(shape)
    channels = sides.pop(channel_axis) if len(shape) == 3 else 1
    return (sides[0], sides[1], channels), dtype.newbyteorder("=")


def load_npy(data: bytes, channel_axis: int = -1) -> np.ndarray:
    """(height, width, channels), from an array of two axes or of three."""
    shape, dtype, is_fortran, start = npy_header(data)
    check_size(*describe_npy(data, channel_axis)[0], dtype.itemsize)
    if len(data) - start != math.prod(shape) * dtype.itemsize:
        raise ValueError(
            f"the .npy file has {len(data) - start:,} bytes of values, where its shape needs "
            f"{math.prod(shape) * dtype.itemsize:,}"
        )
    array = np.ndarray(shape, dtype, data, start, order="F" if is_fortran else "C")
    array = np.moveaxis(array, channel_axis, 2) if len(shape) == 3 else array[..., None]
    return np.ascontiguousarray(array, dtype.newbyteorder("="))
