"""The features that a config stores, and how their values become a record's entries."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import numpy.typing as npt
import tensorflow_datasets as tfds

from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.io.deflated_pixels import deflate_pixels
from sartorius_cassava_datasets.io.limits import MAX_IMAGE_BYTES
from sartorius_cassava_datasets.io.pixel_types import is_picture
from sartorius_cassava_datasets.io.png import encode_png
from sartorius_cassava_datasets.io.tf_example import encode_entries, example_prefix, sorted_entries
from sartorius_cassava_datasets.store.configs import Config
from sartorius_cassava_datasets.store.record_decoding import number_columns
from sartorius_cassava_datasets.tasks.schema import Schema
from sartorius_cassava_datasets.tasks.task import Features


def added_features() -> dict[str, tfds.features.FeatureConnector]:
    """What every dataset has."""
    return {
        "image_id": tfds.features.Text(doc="The id, as the source spells it."),
        "index": tfds.features.Scalar(
            dtype=np.int32, doc="Unique in the dataset, and the same in every config."
        ),
        "fold": tfds.features.Scalar(dtype=np.int32, doc="The fold; -1 outside the folds."),
        "original_size": tfds.features.Tensor(
            shape=(2,), dtype=np.int32, doc="Height and width before any resizing."
        ),
    }


def image_feature(
    shape: tuple[int | None, ...],
    dtype: npt.DTypeLike,
    doc: str | tfds.features.Documentation | None = None,
) -> tfds.features.FeatureConnector:
    """An `Image` for pixels that a PNG holds, and a deflated `Tensor` for any others."""
    dtype = np.dtype(dtype).type
    if is_picture(shape[2] or 3, dtype):
        return tfds.features.Image(shape=shape, dtype=dtype, doc=doc)
    return tfds.features.Tensor(shape=shape, dtype=dtype, encoding="zlib", doc=doc)


def inversion_features() -> dict[str, tfds.features.FeatureConnector]:
    """What a dataset declares if any file shows low values as white. The build fills them."""
    return {
        "inverted": tfds.features.Scalar(
            dtype=np.bool_, doc="Whether the file shows low values as white, and so is mirrored."
        ),
        "mirror": tfds.features.Scalar(
            dtype=np.float32, doc="Where inverted, this less a pixel is the file's own value."
        ),
    }


def stored_features(schema: Schema, config: Config) -> tfds.features.FeaturesDict:
    """The declared features with the config's shapes and encodings, and those that it adds."""
    if config.resolution.micrometres and "pixel_size" not in schema.features:
        raise UsageError(
            f"{config.name!r} scales each image by its pixel size, and this dataset has none. "
            "Create it with --pixel-size (pixel_size=), or with this resolution if its TIFFs give "
            "their scale. A builder declares a number `pixel_size`, in micrometres."
        )
    size = math.prod(config.fixed_size or (1, 1)) * schema.channels * schema.dtype.itemsize
    if size > MAX_IMAGE_BYTES:
        raise UsageError(
            f"In {config.name!r}, an image's {schema.channels} channels would take {size:,} bytes, "
            f"and the limit is {MAX_IMAGE_BYTES:,}. Choose a smaller size."
        )
    pictures = {name: _picture(schema, name, config) for name in ("image", *schema.masks)}
    if config.tile:
        if "window" in schema.features:
            raise UsageError("A tile has a feature 'window', and so has this dataset. Rename that.")
        doc = "Top, left, height and width of the part of the scaled image that the tile shows."
        pictures["window"] = tfds.features.Tensor(shape=(4,), dtype=np.int32, doc=doc)
    return tfds.features.FeaturesDict({**schema.features, **added_features(), **pictures})


def _picture(schema: Schema, name: str, config: Config) -> tfds.features.FeatureConnector:
    declared = schema.features[name]
    sides = config.fixed_size or declared.shape[:2]
    if config.is_scaled and not config.fixed_size:
        sides = (None, None)
    shape, dtype, doc = (*sides, declared.shape[-1] or 3), declared.np_dtype, declared.doc
    if config.raw:
        return tfds.features.Tensor(shape=shape, dtype=dtype, encoding="bytes", doc=doc)
    if name == "image" and schema.is_picture:
        encoding = declared.encoding_format or ("png" if dtype == np.uint16 else None)
        return tfds.features.Image(shape=shape, dtype=dtype, encoding_format=encoding, doc=doc)
    if not is_picture(shape[2], dtype):
        return tfds.features.Tensor(shape=shape, dtype=dtype, encoding="zlib", doc=doc)
    if isinstance(declared, tfds.features.LabeledImage):
        return tfds.features.LabeledImage(
            labels=declared.names or declared.num_classes,
            shape=shape,
            dtype=dtype,
            encoding_format="png",
            doc=doc,
        )
    return tfds.features.Image(
        shape=shape, dtype=dtype, encoding_format="png", doc=doc, use_colormap=shape[2] == 1
    )


def encode_pictures(
    features: tfds.features.FeaturesDict, pictures: Mapping[str, np.ndarray | bytes]
) -> bytes:
    """The entries of an image and its masks. Bytes are stored as they are."""
    stored: dict[str, Any] = {}
    for name, pixels in pictures.items():
        if isinstance(pixels, bytes):
            stored[name] = pixels
        elif isinstance(features[name], tfds.features.Image):
            stored[name] = encode_png(pixels)
        elif name == "image" and _is_deflated(features[name]):
            is_sized = features[name].shape.count(None) < 2
            stored[name if is_sized else f"{name}/value"] = deflate_pixels(pixels)
            if not is_sized:
                stored[f"{name}/shape"] = pixels.shape
        elif isinstance(encoded := features[name].encode_example(pixels), dict):
            stored.update({f"{name}/{key}": part for key, part in encoded.items()})
        else:
            stored[name] = encoded
    return b"".join(
        _bytes_entry(key, value) if isinstance(value, bytes) else encode_entries({key: value})
        for key, value in sorted(stored.items())
    )


@functools.lru_cache(maxsize=64)
def _is_deflated(feature: tfds.features.FeatureConnector) -> bool:
    return feature.to_json_content().encoding == "zlib"


def _bytes_entry(key: str, value: bytes) -> bytes:
    """What `encode_entries` gives, without protobuf's copies of a large value."""
    in_list = _head(1, len(value))
    in_feature = _head(1, len(in_list) + len(value)) + in_list
    name = key.encode()
    in_entry = _head(1, len(name)) + name + _head(2, len(in_feature) + len(value)) + in_feature
    return _head(1, len(in_entry) + len(value)) + in_entry + value


def _head(field: int, length: int) -> bytes:
    """The tag and length that go before a message's field of bytes."""
    return bytes([field << 3 | 2]) + example_prefix(length)[1:]


def encode_others(features: tfds.features.FeaturesDict, example: Mapping[str, object]) -> bytes:
    """The entries of any other `features`, which TFDS checks and encodes in its own way."""
    values = {name: example[name] for name in features}
    flat: dict[str, Any] = {}
    if all(_flatten(name, features[name], values[name], flat) for name in values):
        return encode_entries(flat)
    return sorted_entries(features.serialize_example(values))


def _flatten(
    key: str, feature: tfds.features.FeatureConnector, value: object, flat: dict[str, Any]
) -> bool:
    """Adds a common kind of value to `flat`, and tells whether it was one.

    TFDS's serializer would take as long as decoding a small image.
    """
    kind = type(feature)
    if kind is tfds.features.FeaturesDict and isinstance(value, dict):
        return value.keys() == feature.keys() and all(
            _flatten(f"{key}/{name}", part, value[name], flat) for name, part in feature.items()
        )
    if kind is tfds.features.Sequence and isinstance(value, dict):
        return _flatten_columns(key, number_columns(feature), value, flat)
    if kind is tfds.features.Text:
        flat[key] = value
        return isinstance(value, str | bytes)
    if kind is tfds.features.ClassLabel:
        flat[key] = feature.encode_example(value)
        return type(flat[key]) is int
    if kind is tfds.features.Scalar and type(value) is float and feature.np_dtype == np.float32:
        flat[key] = value  # A wide table has dozens, and TFDS's check of each takes long.
        return True
    if kind in (tfds.features.Tensor, tfds.features.Scalar) and value is not None:
        flat[key] = feature.encode_example(value)
        if feature.np_dtype == np.float64:
            return isinstance(flat[key], bytes)
        is_plain = feature.np_dtype in (np.int32, np.int64, np.float32)
        return is_plain and not isinstance(flat[key], dict)
    return False


def _flatten_columns(
    key: str, columns: Features, arrays: Mapping[str, object], flat: dict[str, Any]
) -> bool:
    """Takes arrays that TFDS would store unchanged. It would check them one row at a time."""
    if not columns or arrays.keys() != columns.keys():
        return False
    lengths = set()
    for name, feature in columns.items():
        array = arrays[name]
        if not isinstance(array, np.ndarray) or not array.ndim or not _is_valid(array, feature):
            return False
        lengths.add(len(array))
        flat[f"{key}/{name}"] = array.astype(np.int64) if array.dtype == bool else array
    return len(lengths) == 1


def _is_valid(column: np.ndarray, feature: tfds.features.FeatureConnector) -> bool:
    if column.dtype != feature.np_dtype or column.shape[1:] != tuple(feature.shape):
        return False
    if isinstance(feature, tfds.features.ClassLabel):
        return bool(((column >= 0) & (column < (feature.num_classes or 0))).all())
    if isinstance(feature, tfds.features.BBoxFeature):
        starts, ends = column[:, :2], column[:, 2:]
        return bool(((starts >= 0) & (starts <= ends) & (ends <= 1)).all())
    return True
