"""Buffers that hold one number, as `label.tobytes()` writes them."""

from __future__ import annotations

import numpy as np

from sartorius_cassava_datasets.records import fields
from sartorius_cassava_datasets.records.survey import KeySurvey

_INTEGERS = {1: "uint8", 2: "int16", 4: "int32", 8: "int64"}
_FLOATS = {4: "float32", 8: "float64"}
_LARGEST = 1 << 20


def number_dtype(name: str, key: KeySurvey, given: str | None) -> str | None:
    """The dtype under which every record holds one plausible number; None if there is none."""
    length = key.lengths.high
    if key.lengths.low != length or length not in _INTEGERS or key.missing.count:
        return None
    if given:
        return given if np.dtype(given).itemsize == length else None
    data = b"".join(value for value in key.values.seen if isinstance(value, bytes))
    is_label = fields.named_like_label(name)
    if not data or not (is_label or length == 8):
        return None
    integers = np.frombuffer(data, _INTEGERS[length])
    if max(data) == 1 and integers.max() > 1:
        return None  # One-hot bytes.
    if integers.min() >= -1 and integers.max() < _LARGEST:
        return _INTEGERS[length]
    # Two float32s pass for one float64, so of the latter only whole numbers are believed.
    if is_label and length in _FLOATS:
        sizes = np.abs(np.frombuffer(data, _FLOATS[length]))
        sane = ((sizes == 0) | ((sizes > 1e-9) & (sizes < 1e9))).all()
        if sane and (length == 4 or (sizes % 1 == 0).all()):
            return _FLOATS[length]
    return None
