"""Decoding of a record in NumPy, which is also the test of whether it fits the schema."""

from __future__ import annotations

import io
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from sartorius_cassava_datasets.io import jpeg, signatures
from sartorius_cassava_datasets.io.serialized_tensors import parse_tensor
from sartorius_cassava_datasets.tfrecord_tools import (
    fields,
    record_files,
    size_keys,
)
from sartorius_cassava_datasets.tfrecord_tools.fields import ARRAY_ENCODINGS, FILLERS, Field
from sartorius_cassava_datasets.tfrecord_tools.record_files import (
    Features,
    RecordFile,
    StoredExample,
    Unreadable,
)
from sartorius_cassava_datasets.wording import backticked

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_NUMPY_DTYPES = {"string": "object", "bfloat16": "float32"}


class Decoded(NamedTuple):
    """A record that fits the schema, with its values."""

    example: StoredExample
    values: dict[str, np.ndarray | bytes]
    """Arrays by key; but a JPEG or PNG is still its bytes, as `decode_image` takes them."""


def decode_file(path: str, schema: Sequence[Field]) -> Iterator[Decoded | Unreadable]:
    """Yields each record decoded, or the reason why it is not."""
    for item in record_files.read_examples(RecordFile(path)):
        if isinstance(item, Unreadable):
            yield item
            continue
        values = {}
        for field in schema:
            try:
                values[field.key] = _decode(field, item.features)
            except ValueError as error:
                problem = f"{backticked(field.key)} {error}"
                yield Unreadable(item.place, "misfit", problem, "Write the record again.")
                break
        else:
            yield Decoded(item, values)


def decode_image(field: Field, data: bytes) -> np.ndarray:
    """Decodes a JPEG or PNG to (height, width, channels), or raises ValueError."""
    channels = field.blank_shape[-1]
    if data.startswith(jpeg.SIGNATURE) and channels != 4:
        pixels = jpeg.decode_jpeg(data, channels)
        if pixels is not None:
            return pixels
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(io.BytesIO(data)) as image:
            as_is = image.mode.startswith("I") or (image.mode == "P" and field.palette_indexes)
            pixels = np.asarray(image if as_is else image.convert(_MODES[channels]))
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise ValueError(f"the image cannot be decoded ({error})") from error
    return pixels.reshape(*pixels.shape[:2], -1)


def _decode(field: Field, features: Features) -> np.ndarray | bytes:
    values = _stored_values(field, features)
    if field.count not in (None, len(values)):
        raise ValueError(f"has {len(values)} values, not {field.count}")
    if field.encoding in ARRAY_ENCODINGS:
        return _decode_array(field, values[0], features)
    if field.storage == "bytes":
        return np.array(list(values), object).reshape(field.dimensions())
    if not fields.fills(len(values), field.shape or ()):
        raise ValueError(f"has {len(values)} values, which do not make {field.shape}")
    return np.asarray(values).astype(field.dtype, copy=False).reshape(field.dimensions())


def _stored_values(field: Field, features: Features) -> Sequence[Any] | np.ndarray:
    """The list that a record holds under the field's key, or what stands in for an absent one."""
    # Indexing a protobuf map with an absent key would insert it.
    storage = record_files.storage_of(features[field.key]) if field.key in features else None
    if not storage:
        return [FILLERS[field.storage]] if field.count == 1 else []
    if storage != field.storage:
        raise ValueError(f"is {storage}, not {field.storage}")
    if storage == "bytes":
        return features[field.key].bytes_list.value
    return record_files.numbers_of(features[field.key])


def _decode_array(field: Field, data: bytes, features: Features) -> np.ndarray | bytes:
    shape = field.shape or ()
    if field.optional and not data:
        return np.zeros(field.blank_shape, _NUMPY_DTYPES.get(field.dtype, field.dtype))
    if field.encoding == "raw":
        data = record_files.inflated(data) if field.deflated else data
        stated = size_keys.stated_sizes(features, field.size_keys)
        if field.size_keys and len(stated) != field.stated_rank:
            raise ValueError("has no valid size beside it")
        shape = tuple(None if size < 0 else size for size in field.dimensions(stated))
        if signatures.image_header(data) or parse_tensor(data):
            raise ValueError("is encoded, where the other records have a raw buffer")
        if not fields.fills(len(data) / np.dtype(field.dtype).itemsize, shape):
            raise ValueError(f"has {len(data):,} bytes, which do not make {field.dtype} {shape}")
        return np.frombuffer(data, field.dtype).reshape(field.dimensions(stated))
    if field.encoding == "tensor":
        tensor = parse_tensor(data)
        if not tensor or tensor.dtype != field.dtype:
            raise ValueError(f"is not a serialized {field.dtype} tensor")
        if not fields.fits(tensor.shape, shape):
            raise ValueError(f"is {tensor.shape}, not {shape}")
        return tensor.to_array()
    image = signatures.image_header(data)
    if not image or image.dtype != field.dtype:
        raise ValueError(f"is not a {field.dtype} {field.encoding} image")
    if not image.complete:
        raise ValueError("is an image cut short")
    if not fields.fits(image.shape[:2], shape[:2]):
        raise ValueError(f"is {image.shape}, not {shape}")
    return data
