"""What `tf.io.serialize_tensor` writes, read and written without TensorFlow.

It is a `TensorProto`, whose class ships with TensorFlow only. The few fields are read by hand.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

_DTYPES = {
    1: "float32",
    2: "float64",
    3: "int32",
    4: "uint8",
    5: "int16",
    6: "int8",
    7: "string",
    8: "complex64",
    9: "int64",
    10: "bool",
    14: "bfloat16",
    17: "uint16",
    18: "complex128",
    19: "float16",
    22: "uint32",
    23: "uint64",
}
_DTYPE, _SHAPE, _CONTENT, _STRINGS = 1, 2, 4, 8
_DIMENSION, _SIZE = 2, 1
# `tf.make_tensor_proto` puts numbers in a field for their type, in place of the content field.
_PACKED_FIELDS = {"float32": 5, "float64": 6, "complex64": 9, "complex128": 12}
_VARINT_FIELDS = {
    "int32": 7,
    "uint8": 7,
    "int16": 7,
    "int8": 7,
    "uint16": 7,
    "int64": 10,
    "bool": 11,
    "uint32": 16,
    "uint64": 17,
}
_MAX_RANK = 32


class SerializedTensor(NamedTuple):
    """A parsed tensor, whose values are still bytes."""

    dtype: str
    shape: tuple[int, ...]
    content: memoryview | list[bytes]
    """Little-endian values in row-major order, or the strings of a string tensor."""

    def to_array(self) -> np.ndarray:
        """The values. NumPy has no bfloat16, so that comes as float32, which holds it exactly."""
        if isinstance(self.content, list):
            return np.array(self.content, object).reshape(self.shape)
        if self.dtype == "bfloat16":
            bits = np.frombuffer(self.content, "<u2").astype("<u4") << 16
            return bits.view("<f4").reshape(self.shape)
        return np.frombuffer(self.content, self.dtype).reshape(self.shape)


def serialize_tensor(array: np.ndarray) -> bytes:
    """Gives the bytes that `tf.io.serialize_tensor` gives for a numeric array."""
    code = next(code for code, name in _DTYPES.items() if name == array.dtype.name)
    sizes = (_varint(_SIZE << 3) + _varint(size) if size else b"" for size in array.shape)
    shape = b"".join(_delimited(_DIMENSION, size) for size in sizes)
    content = _delimited(_CONTENT, array.tobytes()) if array.size else b""
    return _varint(_DTYPE << 3) + _varint(code) + _delimited(_SHAPE, shape) + content


def parse_tensor(data: bytes) -> SerializedTensor | None:
    """Reads a serialized tensor without copying it; None unless `data` is exactly one."""
    if len(data) < 4 or data[0] != _DTYPE << 3 or data[1] not in _DTYPES:
        return None
    try:
        return _parse(_DTYPES[data[1]], delimited_fields(memoryview(data)[2:]))
    except (ValueError, IndexError):
        return None


def _parse(dtype: str, fields: Iterator[tuple[int, memoryview]]) -> SerializedTensor | None:
    number, dimensions = next(fields, (0, memoryview(b"")))
    if number != _SHAPE:
        return None
    shape: list[int] = []
    for number, dimension in delimited_fields(dimensions):
        if number != _DIMENSION or len(shape) == _MAX_RANK or (dimension and dimension[0] != 8):
            return None
        shape.append(_read_varint(dimension, 1)[0] if dimension else 0)
    count = math.prod(shape)
    if math.prod(size or 1 for size in shape) >= 1 << 48:
        return None
    if dtype == "string":
        strings = []
        for number, value in fields:
            if number != _STRINGS:
                return None
            strings.append(bytes(value))
        return SerializedTensor(dtype, tuple(shape), strings) if len(strings) == count else None
    number, content = next(fields, (_CONTENT, memoryview(b"")))
    if number == _VARINT_FIELDS.get(dtype):
        numbers = np.fromiter(_varints(content), np.uint64).astype(dtype)
        content = memoryview(numbers.tobytes())
    elif number not in (_CONTENT, _PACKED_FIELDS.get(dtype)):
        return None
    item_bytes = 2 if dtype == "bfloat16" else np.dtype(dtype).itemsize
    if len(content) != count * item_bytes or next(fields, None):
        return None
    return SerializedTensor(dtype, tuple(shape), content)


def delimited_fields(data: memoryview) -> Iterator[tuple[int, memoryview]]:
    """Yields the number and content of each field of a message that has only delimited ones."""
    position = 0
    while position < len(data):
        tag, position = _read_varint(data, position)
        size, position = _read_varint(data, position)
        if tag & 7 != 2 or position + size > len(data):
            raise ValueError("not a delimited field")
        yield tag >> 3, data[position : position + size]
        position += size


def _varints(data: memoryview) -> Iterator[int]:
    position = 0
    while position < len(data):
        value, position = _read_varint(data, position)
        yield value


def _read_varint(data: memoryview, position: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        byte = data[position]
        value, position = value | (byte & 0x7F) << shift, position + 1
        if byte < 0x80:
            return value & 0xFFFFFFFFFFFFFFFF, position
    raise ValueError("not a varint")


def _varint(value: int) -> bytes:
    data = bytearray()
    while value >= 0x80:
        data.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*data, value])


def _delimited(number: int, content: bytes) -> bytes:
    return _varint(number << 3 | 2) + _varint(len(content)) + content
