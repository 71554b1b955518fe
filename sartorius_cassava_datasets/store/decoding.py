"""Decodes a prepared record to NumPy.

TFDS's own NumPy decoder needs OpenCV for 16-bit images, and copies every buffer several times.
"""

from __future__ import annotations

import zlib
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import tensorflow_datasets as tfds

from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.formats.examples import Example
from sartorius_cassava_datasets.formats.images import decode_stored
from sartorius_cassava_datasets.geometry.placement import join_tiles, tile_windows
from sartorius_cassava_datasets.kinds.base import ORIGINAL, Size


def decode_record(
    record: bytes, features: Any, keys: Collection[str] | None = None, *, decode: bool = True
) -> dict[str, Any]:
    """Gives the values of `keys`, or of all features. Without `decode`, images stay encoded."""
    if unknown := [key for key in keys or () if key not in features]:
        raise UsageError(f"There is no feature {unknown[0]!r}, only {', '.join(features.keys())}.")
    stored = Example.FromString(record).features.feature
    names = features.keys() if keys is None else keys
    return {name: _decode(stored, name, features[name], decode) for name in names}


def decode_original(record: bytes, features: Any, key: str, size: Size) -> np.ndarray:
    """A mask at its original size. Only a resized record holds it apart, outside the features."""
    stored, name = Example.FromString(record).features.feature, key.removeprefix(ORIGINAL)
    if key not in stored:
        return _decode(stored, name, features[name], True)
    pixels = np.frombuffer(
        zlib.decompress(stored[key].bytes_list.value[0]), features[name].np_dtype
    )
    return pixels.reshape(*size, -1)


def decode_tiles(
    records: Callable[[int], bytes],
    features: Any,
    keys: Collection[str],
    masks: Collection[str],
    size: Size,
) -> dict[str, Any]:
    """A tiled image as if it were one record: pictures joined to `size`, and runs as they were."""
    first = Example.FromString(records(0)).features.feature
    pictures = [key for key in keys if key == "image" or key in masks]
    count = len(tile_windows(size, features["image"].shape[0])) if pictures else 0
    tiles = [decode_record(records(tile), features, pictures) for tile in range(count)]
    whole = {key: join_tiles([tile[key] for tile in tiles], size) for key in pictures}
    for key in set(keys) - {"window", *pictures}:
        uncut = any(f"{name}/".startswith(f"{ORIGINAL}{key}/") for name in first)
        whole[key] = _decode(first, ORIGINAL * uncut + key, features[key], True)
    return whole


def _decode_with_tfds(stored: Any, key: str, feature: Any) -> Any:
    own = {name: stored[name] for name in stored if f"{name}/".startswith(f"{key}/")}
    record = Example(features={"feature": own}).SerializeToString()
    return tfds.features.FeaturesDict({key: feature}).deserialize_example_np(record)[key]


def _decode(stored: Any, key: str, feature: Any, decode: bool) -> Any:
    if isinstance(feature, tfds.features.FeaturesDict):
        return {
            name: _decode(stored, f"{key}/{name}", part, decode) for name, part in feature.items()
        }
    is_image = isinstance(feature, tfds.features.Image) and feature.np_dtype != np.float32
    is_tensor = isinstance(feature, tfds.features.Tensor) and not feature.get_tensor_info().optional
    if not is_image and not is_tensor:
        return _decode_with_tfds(stored, key, feature)
    if is_image:
        data = stored[key].bytes_list.value[0]
        if not decode:
            return data
        return decode_stored(data, feature.shape[-1] or 3).astype(feature.np_dtype, copy=False)
    info = feature.get_tensor_info()
    dtype = np.dtype(info.np_dtype)
    shape = [-1 if side is None else side for side in info.shape]
    if shape.count(-1) > 1:
        key, shape = f"{key}/value", list(stored[f"{key}/shape"].int64_list.value)
    kind = stored[key].WhichOneof("kind")
    values = getattr(stored[key], kind).value if kind else []
    if dtype.kind in "OSU":
        return np.array(list(values), dtype=object).reshape(shape)[()]
    if kind == "bytes_list":
        packed = feature.to_json_content().encoding == "zlib"
        buffer = bytearray(zlib.decompress(values[0]) if packed else values[0])
        return np.frombuffer(buffer, dtype).reshape(shape)[()]
    return np.array(values).astype(dtype).reshape(shape)[()]
