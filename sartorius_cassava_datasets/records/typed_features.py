"""The TFDS feature for each key of someone's records, and how a value is stored under it."""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow_datasets as tfds

from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.formats.png import encode_png
from sartorius_cassava_datasets.records import decoding, fields
from sartorius_cassava_datasets.records.fields import IMAGE_ENCODINGS, Field
from sartorius_cassava_datasets.records.survey import KeySurvey, Survey
from sartorius_cassava_datasets.wording import quoted

_MOST_CLASSES = 100_000
# TFDS has no features of these types.
_WIDER = {"uint32": "int64", "bfloat16": "float32"}


class TypedKey:
    """One key as a built-in TFDS feature."""

    def __init__(self, field: Field, key: KeySurvey) -> None:
        self.field = field
        self._shape = field.decoded_shape or ()
        self._dtype = _WIDER.get(field.dtype, field.dtype)
        self._packed = field.storage == "bytes" and field.dtype != "string"
        self._deflated = self._packed and _compresses(key)
        self.states_shape = self._shape.count(None) > 1
        self.feature = self._feature(key)

    def _feature(self, key: KeySurvey) -> Any:
        field, shape, features = self.field, self._shape, tfds.features
        doc = _doc(field)
        wide_colour = field.dtype == "uint16" and shape[2:] > (1,)
        if (
            field.dtype.startswith("complex")
            or (field.dtype == "string" and self.states_shape)
            or (field.encoding == "PNG" and field.optional and wide_colour)
        ):
            raise UsageError(
                f"{quoted(field.key)} is {field.dtype} {shape}, which no TFDS feature holds. "
                "Keep it as it is with --dtype KEY=bytes, or leave it out with --drop KEY."
            )
        if field.encoding in IMAGE_ENCODINGS and not field.optional:
            encoding = {"JPEG": "jpeg", "PNG": "png"}.get(field.encoding)
            dtype = np.dtype(field.dtype).type
            return features.Image(shape=shape, dtype=dtype, encoding_format=encoding, doc=doc)
        if field.encoding == "text" and shape == ():
            return features.Text(doc=doc)
        if field.dtype == "string":
            return features.Tensor(shape=shape, dtype=np.str_, doc=doc)
        is_label = field.dtype == "int64" and shape == () and fields.named_like_label(field.key)
        # To a ClassLabel -1 is no label, which is not what it means beside +1 alone.
        is_label = is_label and set(key.values.seen) != {-1, 1}
        if is_label and not self._packed and key.low >= -1 and 0 <= key.high < _MOST_CLASSES:
            return features.ClassLabel(num_classes=int(key.high) + 1, doc=doc)
        dtype = np.dtype(self._dtype).type
        encoding = "zlib" if self._deflated else "bytes" if self._packed else "none"
        return features.Tensor(shape=shape, dtype=dtype, encoding=encoding, doc=doc)

    def entries(self, value: Any) -> dict[str, Any]:
        """What to store for one decoded value. Raises ValueError for an image that is damaged."""
        key = self.field.key
        if isinstance(value, bytes):
            pixels = decoding.decode_image(self.field, value)
            if not self.field.optional:
                return {key: encode_png(pixels) if self.field.palette_indexes else value}
            value = pixels
        if self._dtype == "string":
            return {key: value.ravel().tolist()}
        if not self._packed:
            return {key: value}
        data = np.ascontiguousarray(value, self._dtype).ravel().view(np.uint8)
        stored = zlib.compress(data.data, 1) if self._deflated else data.tobytes()
        if self.states_shape:
            return {f"{key}/shape": np.array(value.shape), f"{key}/value": stored}
        return {key: stored}


def typed_keys(schema: Sequence[Field], survey: Survey) -> list[TypedKey]:
    """Raises UsageError for a key that TFDS would confuse with the way it stores another."""
    typed = [TypedKey(field, survey.keys[field.key]) for field in schema]
    names = {field.key for field in schema}
    for one in typed:
        key = one.field.key
        taken = {f"{key}/shape", f"{key}/value"} & names
        if taken and one.states_shape and not isinstance(one.feature, tfds.features.Image):
            raise UsageError(
                f"TFDS stores {quoted(key)}, whose shape varies, under {quoted(min(taken))},"
                " which the records use already. Leave that one out with --drop."
            )
    return typed


def _compresses(key: KeySurvey) -> bool:
    """Masks and float pixels shrink several times over; uint8 photographs hardly do."""
    samples = [sample for _, sample in key.samples]
    packed = sum(len(zlib.compress(sample, 1)) for sample in samples)
    return 3 * packed <= sum(map(len, samples))


def _doc(field: Field) -> str:
    names = {"tensor": "a serialized tensor", "raw": "a raw buffer", "numbers": field.storage}
    doc = f"Was {names.get(field.encoding, field.encoding)}."
    if field.guessed:
        doc += f" Its dtype and shape were guessed from {field.basis}."
    if field.optional or field.sometimes_absent:
        doc += f" Where the record had none: {field.filler}."
    return doc
