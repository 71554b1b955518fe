"""The dtype and shape of a raw buffer, from the strongest evidence that there is."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sartorius_cassava_datasets.records import fields, pixel_guessing
from sartorius_cassava_datasets.records.fields import Field, Form, Shape, item_size, whole_values
from sartorius_cassava_datasets.records.stated_shapes import Context, from_picture, from_size_keys
from sartorius_cassava_datasets.records.survey import KeySurvey

_MIN_IMAGE_BYTES = 48
_MAX_VECTOR = 4096
_CHOICES_SHOWN = 4
_DENSE_IMAGE = Form("float32", (520, 704, 3))
_BY_ROWS, _BY_VALUES = "how the pixels line up in rows", "the values"
_INTEGERS = {1: "uint8", 2: "int16", 4: "int32", 8: "int64"}
_FLOATS = {4: "float32", 8: "float64"}
_LARGEST = 1 << 20


def guess_raw(field: Field, key: KeySurvey, context: Context, dtype: str | None) -> Field | None:
    """Completes `field` as a raw buffer, of `dtype` if that is given; None if it is not one."""
    samples = [sample for _, sample in key.samples]
    seen = dtype or pixel_guessing.guess_dtype(samples, key.lengths.usual or key.lengths.divisor)
    found = _guess(field, key, context, dtype, seen)
    if dtype or not samples or (found and found.shape == ()):
        return found
    # In a stack of masks a sample may show one object only, whose bytes then pass for wide ones.
    if found and seen != "uint8" and pixel_guessing.is_binary(samples):
        forms = [(picture.dtype, picture.shape) for picture in context.pictures]
        dense = field.key == "label" and _DENSE_IMAGE in forms
        if dense or (not found.planes_first and (found.shape or ())[2:] not in ((), (1,))):
            return _guess(field, key, context, None, "uint8")
    if seen == "uint8" and _is_stretched_to_16_bits(found, samples):
        return _guess(field, key, context, None, "uint16")
    return found


def _is_stretched_to_16_bits(as_bytes: Field | None, samples: Sequence[bytes]) -> bool:
    """Multiplying by 257 makes both bytes of a value equal. So does doubling a picture's size."""
    arrays = [whole_values(sample, "uint8") for sample in samples]
    if not all(pixel_guessing.comes_in_runs(array, 2) for array in arrays):
        return False
    if as_bytes is None or as_bytes.choices:
        return True
    shape = as_bytes.shape or ()
    if as_bytes.basis == _BY_ROWS:
        row = math.prod(size or 1 for size in shape[1:])
        doubled = pixel_guessing.rows_are_doubled(arrays[0], row)
        return not (doubled or pixel_guessing.is_binary(samples))
    return not as_bytes.planes_first and shape[2:] in ((2,), (6,))


def _guess(
    field: Field, key: KeySurvey, context: Context, dtype: str | None, seen: str | None
) -> Field | None:
    field = replace(field, encoding="raw", dtype=seen or "uint8", guessed=True)
    stated = from_size_keys(field, key, context, seen, fixed_dtype=dtype is not None)
    if stated and stated.stated_rank == len(stated.shape or ()):
        return stated
    if not stated and (number := _number_dtype(field.key, key, dtype)):
        return replace(field, dtype=number, shape=(), guessed=not dtype, basis=_BY_VALUES)
    length = key.lengths.usual
    arrays = [whole_values(sample, field.dtype) for size, sample in key.samples if size == length]
    by_rows = pixel_guessing.shapes_by_rows(arrays, (length or 0) // item_size(field.dtype))
    # Only the channels are guessed: if the rows show others, the sizes are those of something else.
    if stated and not (
        _contradicts(by_rows, stated) and by_rows[0][2:] != (stated.shape or ())[2:]
    ):
        return stated
    for found in (from_picture(field, key, context), _from_layout(field, context, length or 0)):
        if found and dtype in (None, found.dtype) and not _contradicts(by_rows, found):
            return found
    if len(by_rows) == 1:
        return replace(field, shape=by_rows[0], basis=_BY_ROWS)
    return _from_length(field, length, seen, by_rows, is_array=dtype is not None)


def _number_dtype(name: str, key: KeySurvey, given: str | None) -> str | None:
    """The dtype under which every record is one plausible number, as from `label.tobytes()`."""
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


def _from_layout(field: Field, context: Context, length: int) -> Field | None:
    side = math.isqrt(length // 3)
    if field.key != "image" or not length:
        return None
    if "label" in context.keys and length == 4 * 520 * 704 * 3:
        form, layout = _DENSE_IMAGE, "dense"
    elif "image_name" in context.keys and length == 3 * side**2 and field.dtype != "float32":
        form, layout = Form("uint8", (side, side, 3)), "raw"
    else:
        return None
    return replace(field, dtype=form.dtype, shape=form.shape, basis=f"the `{layout}` layout")


def _contradicts(by_rows: Sequence[tuple[int, int, int]], field: Field) -> bool:
    """Whether the pixels show another height than the other evidence gives."""
    shape = field.shape or ()
    if len(by_rows) != 1 or len(shape) != 3 or None in shape or (shape[2] or 0) > 4:
        return False
    return by_rows[0][0] != shape[0] and not (field.planes_first or field.disagreement)


def _from_length(
    field: Field,
    length: int | None,
    dtype: str | None,
    by_rows: Sequence[tuple[int, int, int]],
    *,
    is_array: bool,
) -> Field | None:
    """A length alone settles no image's shape: 32 x 32 x 3 is also 48 x 64. The user is asked."""
    pictorial = fields.named_like_picture(field.key)
    if not (is_array or pictorial or (length and dtype not in (None, "uint8"))):
        if not length or length <= _MAX_VECTOR:
            return None
    elif length and length < _MIN_IMAGE_BYTES and not is_array and field.dtype == "uint8":
        return None
    elements = length // item_size(field.dtype) if length else None
    flat: Shape = (elements,)
    forms = [Form(field.dtype, shape) for shape in by_rows] or [
        Form(name, shape)
        for name in ([dtype] if dtype else ["uint8", "float32"])
        if length and length % item_size(name) == 0
        for shape in pixel_guessing.image_shapes(length // item_size(name))
    ]
    vector = not (pictorial or by_rows) and (elements or 0) <= _MAX_VECTOR
    if vector or (length and not forms):
        return replace(field, shape=flat, basis=_BY_VALUES)
    forms.sort(key=lambda form: form.shape[0] != form.shape[1])
    choices = tuple(forms[:_CHOICES_SHOWN]) or (Form(field.dtype, flat),)
    return replace(field, shape=flat, basis=_BY_VALUES, choices=choices)
