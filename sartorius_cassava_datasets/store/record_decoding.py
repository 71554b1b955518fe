"""Decodes a prepared record to NumPy.

TFDS's own NumPy decoder needs OpenCV for 16-bit images, and copies every buffer several times.
"""

from __future__ import annotations

import zlib
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import tensorflow_datasets as tfds

from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.geometry.placement import Window
from sartorius_cassava_datasets.geometry.run_masks import RunMask
from sartorius_cassava_datasets.io.deflated_pixels import inflate_pixels
from sartorius_cassava_datasets.io.images import decode_stored
from sartorius_cassava_datasets.io.tf_example import Example
from sartorius_cassava_datasets.tasks.task import ORIGINAL, Features, Size

if TYPE_CHECKING:
    from tensorflow.core.example.feature_pb2 import Feature

Decoder = Callable[[Sequence[bytes]], list[dict[str, Any]]]
_Entries = Mapping[str, "Feature"]
_Reader = Callable[[_Entries], object]
"""Takes one feature's value from the entries of a parsed record."""


def decode_record(
    record: bytes,
    features: tfds.features.FeaturesDict,
    keys: Collection[str] | None = None,
    *,
    decode: bool = True,
) -> dict[str, Any]:
    """Gives the values of `keys`, or of all features. Without `decode`, images stay encoded."""
    names = list(features.keys() if keys is None else keys)
    return make_decoder(features, names, encoded=() if decode else names)([record])[0]


def make_decoder(
    features: tfds.features.FeaturesDict, keys: Collection[str], encoded: Collection[str] = ()
) -> Decoder:
    """`decode_record` for many records. The images under the `encoded` keys stay bytes."""
    if unknown := [key for key in keys if key not in features]:
        raise UsageError(f"There is no feature {unknown[0]!r}, only {', '.join(features.keys())}.")
    readers = {key: _reader(key, features[key], key not in encoded) for key in keys}

    def decode(records: Sequence[bytes]) -> list[dict[str, Any]]:
        parsed = [Example.FromString(record).features.feature for record in records]
        examples: list[dict[str, Any]] = [{} for _ in records]
        # A feature at a time: each image would push the others' code out of the processor's cache.
        for key, read in readers.items():
            for example, stored in zip(examples, parsed, strict=True):
                example[key] = read(stored)
        return examples

    return decode


def decode_original(
    record: bytes, features: tfds.features.FeaturesDict, key: str, size: Size
) -> np.ndarray | RunMask:
    """A mask at its original size. Only a resized record holds it apart, outside the features."""
    stored, name = Example.FromString(record).features.feature, key.removeprefix(ORIGINAL)
    if key not in stored:
        return np.asarray(_reader(name, features[name])(stored))
    if RunMask.is_stored(data := stored[key].bytes_list.value[0]):
        return RunMask.from_bytes(data)
    return np.frombuffer(zlib.decompress(data), features[name].np_dtype).reshape(*size, -1)


def decode_runs(record: bytes, key: str) -> RunMask | None:
    """The runs under a key outside the features, if the record has it."""
    stored = Example.FromString(record).features.feature
    return RunMask.from_bytes(stored[key].bytes_list.value[0]) if key in stored else None


def decode_tiles(
    records: Callable[[int], bytes],
    features: tfds.features.FeaturesDict,
    keys: Collection[str],
    masks: Collection[str],
    size: Size,
    windows: Callable[[], Sequence[Window]],
) -> dict[str, Any]:
    """A tiled image as if it were one record: pictures joined to `size`, and runs as they were.

    `windows` gives each record's. Where blank tiles were left out, the image is white.
    """
    first = Example.FromString(records(0)).features.feature
    pictures = [key for key in keys if key == "image" or key in masks]
    joined: dict[str, np.ndarray] = {}
    for number, window in enumerate(windows() if pictures else ()):
        for key, tile in decode_record(records(number), features, pictures).items():
            if key not in joined:
                is_white = key == "image" and tile.dtype.kind == "u"
                fill = np.iinfo(tile.dtype).max if is_white else 0
                joined[key] = np.full((*size, tile.shape[2]), fill, tile.dtype)
            joined[key][window.slices] = tile[: window.height, : window.width]
    whole: dict[str, object] = dict(joined)
    for key in set(keys) - {"window", *pictures}:
        uncut = any(f"{name}/".startswith(f"{ORIGINAL}{key}/") for name in first)
        stored_key = ORIGINAL + key if uncut else key
        whole[key] = _reader(stored_key, features[key])(first)
    return whole


def _decode_with_tfds(
    stored: _Entries, key: str, feature: tfds.features.FeatureConnector
) -> object:
    entries = {name: stored[name] for name in stored if f"{name}/".startswith(f"{key}/")}
    record = Example(features={"feature": entries}).SerializeToString()
    return tfds.features.FeaturesDict({key: feature}).deserialize_example_np(record)[key]


def _reader(key: str, feature: tfds.features.FeatureConnector, decode: bool = True) -> _Reader:
    """Asks the feature its questions once, as they take longer than reading a small value."""
    if isinstance(feature, tfds.features.FeaturesDict):
        parts = {n: _reader(f"{key}/{n}", part, decode) for n, part in feature.items()}
        return lambda stored: {name: read(stored) for name, read in parts.items()}
    if columns := number_columns(feature):
        parts = {n: _column_reader(f"{key}/{n}", part) for n, part in columns.items()}
        return lambda stored: {name: read(stored) for name, read in parts.items()}
    if isinstance(feature, tfds.features.Image) and feature.np_dtype != np.float32:
        return _image_reader(key, feature, decode)
    if isinstance(feature, tfds.features.Tensor) and not feature.get_tensor_info().optional:
        return _tensor_reader(key, feature)
    return lambda stored: _decode_with_tfds(stored, key, feature)


def number_columns(feature: tfds.features.FeatureConnector) -> Features:
    """The parts of a list of dicts of plain numbers, such as `objects`. Of any other, nothing."""
    if type(feature) is not tfds.features.Sequence or feature.to_json_content().length != -1:
        return {}
    if type(feature.feature) is not tfds.features.FeaturesDict:
        return {}
    kinds = (tfds.features.BBoxFeature, tfds.features.ClassLabel, tfds.features.Scalar)
    parts = dict(feature.feature.items())
    are_numbers = all(
        type(part) in kinds
        and part.np_dtype in (np.float32, np.int64, np.bool_)
        and not part.get_tensor_info().optional
        for part in parts.values()
    )
    return parts if are_numbers else {}


def _column_reader(key: str, feature: tfds.features.FeatureConnector) -> _Reader:
    dtype, shape = np.dtype(feature.np_dtype), (-1, *feature.shape)
    is_float = dtype.kind == "f"

    def read(stored: _Entries) -> object:
        entry = stored[key]
        values = (entry.float_list if is_float else entry.int64_list).value
        return np.array(values[:], dtype).reshape(shape)

    return read


def _image_reader(key: str, feature: tfds.features.FeatureConnector, decode: bool) -> _Reader:
    channels, dtype = feature.shape[-1] or 3, feature.np_dtype

    def read(stored: _Entries) -> object:
        data = stored[key].bytes_list.value[0]
        return decode_stored(data, channels).astype(dtype, copy=False) if decode else data

    return read


def _scalar_reader(key: str, dtype: np.dtype, otherwise: _Reader) -> _Reader:
    """An id, a label or a value, several times sooner than by way of an array."""
    is_text = dtype.kind in "OSU"
    field = "bytes_list" if is_text else "float_list" if dtype.kind == "f" else "int64_list"

    def read(stored: _Entries) -> object:
        values = getattr(stored[key], field).value
        if len(values) != 1:
            return otherwise(stored)
        return values[0] if is_text else dtype.type(values[0])

    return read


def _tensor_reader(key: str, feature: tfds.features.FeatureConnector) -> _Reader:
    info = feature.get_tensor_info()
    dtype = np.dtype(info.np_dtype)
    declared = [-1 if side is None else side for side in info.shape]
    has_shape = declared.count(-1) > 1
    encoding = ""  # Slow to look up, and most tensors have none.

    def read(stored: _Entries) -> object:
        nonlocal encoding
        entry = stored[f"{key}/value" if has_shape else key]
        shape = list(stored[f"{key}/shape"].int64_list.value) if has_shape else declared
        kind = entry.WhichOneof("kind")
        values = getattr(entry, kind).value[:] if kind else []
        if dtype.kind in "OSU":
            array = np.array(values, dtype=object)
        elif kind == "bytes_list":
            encoding = encoding or feature.to_json_content().encoding
            if encoding == "zlib" and min(shape, default=0) > 0:
                return inflate_pixels(values[0], shape, dtype)
            buffer = bytearray(zlib.decompress(values[0]) if encoding == "zlib" else values[0])
            array = np.frombuffer(buffer, dtype)
        else:
            array = np.array(values).astype(dtype)
        return array.reshape(shape)[()]

    if not declared and dtype.kind in "fiOSU":
        return _scalar_reader(key, dtype, read)
    return read
