"""`tf.train.Example` messages, without TensorFlow and with the same bytes every time."""

from __future__ import annotations

import functools
import struct
from collections.abc import Mapping
from typing import Any

import numpy as np
from tensorflow_datasets.proto import tf_example_pb2, tf_feature_pb2

# Protobuf makes these classes when it is imported, so a type checker cannot see into them.
Example: Any = tf_example_pb2.Example
SequenceExample: Any = tf_example_pb2.SequenceExample
Feature: Any = tf_feature_pb2.Feature
_Features: Any = tf_feature_pb2.Features

_FLOAT32 = struct.Struct("<f")
_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)
_SHORT_TEXT = 256


def encode_example(values: Mapping[str, object]) -> bytes:
    """Serializes bytes, text, numbers, and lists or arrays of one of these, by key."""
    entries = encode_entries(values)
    return example_prefix(len(entries)) + entries


def encode_entries(values: Mapping[str, object]) -> bytes:
    """Serializes an example's body. Bodies with different keys can be joined end to end."""
    # One message a key: protobuf orders a map differently from one release to the next.
    return b"".join([_entry(key, values[key]) for key in sorted(values)])


def sorted_entries(record: bytes) -> bytes:
    """The body of an example that another writer serialized, in the order of `encode_entries`."""
    features = Example.FromString(record).features.feature
    messages = (_Features(feature={key: features[key]}) for key in sorted(features))
    return b"".join(message.SerializeToString() for message in messages)


def example_prefix(body_length: int) -> bytes:
    """The tag and length that turn a body into an example."""
    prefix = bytearray(b"\n")
    while body_length > 0x7F:
        prefix.append(body_length & 0x7F | 0x80)
        body_length >>= 7
    prefix.append(body_length)
    return bytes(prefix)


def entry_spans(record: memoryview) -> dict[bytes, tuple[int, int]]:
    """By key, the start and the end of each entry of an example that this package wrote."""
    spans = {}
    at, stop = _content(record, 0)
    while at < stop:
        start, end = _content(record, at)
        key_start, key_end = _content(record, start)
        spans[bytes(record[key_start:key_end])] = at, end
        at = end
    return spans


def value_span(record: memoryview, entry: int) -> tuple[int, int]:
    """The start and the end of the one value in the entry of bytes that starts at `entry`."""
    _, at = _content(record, _content(record, entry)[0])
    for _ in ("feature", "list", "value"):
        at, end = _content(record, at)
    return at, end


def _content(message: memoryview, tag: int) -> tuple[int, int]:
    """The start and the end of the field whose one-byte tag is at `tag`."""
    length = shift = 0
    while True:
        tag += 1
        length |= (message[tag] & 0x7F) << shift
        if message[tag] < 0x80:
            return tag + 1, tag + 1 + length
        shift += 7


def _entry(key: str, value: object) -> bytes:
    """A wide table has dozens of single values in each row, and a message for each takes long."""
    if type(value) is float and not abs(value) > _LARGEST_FLOAT32:
        return _remembered_entry(key, 0.0)[: -_FLOAT32.size] + _FLOAT32.pack(value)
    if type(value) is int or (type(value) is str and len(value) <= _SHORT_TEXT):
        return _remembered_entry(key, value)
    return _serialized_entry(key, value)


@functools.lru_cache(maxsize=4096, typed=True)
def _remembered_entry(key: str, value: float | str) -> bytes:
    return _serialized_entry(key, value)


def _serialized_entry(key: str, value: object) -> bytes:
    message = _Features()
    feature = message.feature[key]
    if isinstance(value, np.ndarray) and value.dtype.kind in "OSU":
        value = value.ravel().tolist()
    elif isinstance(value, bytes | str):
        value = [value]
    if isinstance(value, list | tuple) and all(isinstance(item, bytes | str) for item in value):
        feature.bytes_list.value.extend(v.encode() if isinstance(v, str) else v for v in value)
    elif isinstance(value, int):
        feature.int64_list.value.append(int(value))
    else:
        array = np.asarray(value).ravel()
        numbers = feature.float_list if array.dtype.kind == "f" else feature.int64_list
        numbers.SetInParent()
        numbers.value.extend(array.tolist())
    return message.SerializeToString()
