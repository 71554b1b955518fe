"""The dtype and shape of a raw buffer, from the keys that state them or from other evidence."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sartorius_cassava_datasets.tfrecord_tools import fields, raw_pixels, size_keys
from sartorius_cassava_datasets.tfrecord_tools.fields import (
    Field,
    Form,
    Shape,
    item_size,
    whole_values,
)
from sartorius_cassava_datasets.tfrecord_tools.key_survey import KeySurvey
from sartorius_cassava_datasets.tfrecord_tools.size_keys import SizeKeys
from sartorius_cassava_datasets.wording import backticked, listed

_MIN_IMAGE_BYTES = 48
_MAX_VECTOR = 4096
_CHOICES_SHOWN = 4
_DENSE_IMAGE = Form("float32", (520, 704, 3))
_BY_ROWS, _BY_VALUES = "how the pixels line up in rows", "the values"
_INTEGERS = {1: "uint8", 2: "int16", 4: "int32", 8: "int64"}
_FLOATS = {4: "float32", 8: "float64"}
_LARGEST = 1 << 20


class OtherKeys(NamedTuple):
    """What the other keys offer as evidence for a buffer's shape."""

    keys: frozenset[str]
    usable_size_keys: frozenset[str]
    pictures: Sequence[Field]
    """The fields decided so far whose height and width are the same in all records."""
    decided: Collection[Field]


def from_size_keys(
    field: Field, key: KeySurvey, context: OtherKeys, dtype: str | None, *, fixed_dtype: bool
) -> Field | None:
    """Takes the shape from keys such as `height` and `width`, if the lengths follow them."""
    filled = sum(tally.count for kind, tally in key.kinds.seen.items() if kind.content != "empty")
    ranked = sorted(key.fits, key=lambda keys: (-size_keys.kinship(field.key, keys), -len(keys)))
    for keys in ranked:
        fit = key.fits[keys]
        if not context.usable_size_keys.issuperset(keys) or fit.shapes.total < filled:
            continue
        if not (form := _stated_form(field.key, key, keys, dtype, fixed_dtype)):
            continue
        stated = fit.shapes.common
        stack = len(form.shape) > len(stated) and form.shape[-1] is None
        field = replace(
            field,
            dtype=form.dtype,
            shape=form.shape,
            size_keys=keys if None in stated else (),
            stated_rank=len(stated),
            basis=listed([backticked(name) for name in keys]),
            disagreement="" if stack or len(fit.ratios.seen.keys() - {0}) < 2 else "size",
        )
        whole = size_keys.state_whole_shape(keys) and len(form.shape) == len(stated)
        if len(stated) == 1 or (whole and size_keys.describes(keys[0], field.key)):
            return replace(field, guessed=not fixed_dtype)
        # Sizes alone do not say in which order the buffer has them.
        sampled = {number: sizes[:2] for number, sizes in fit.sampled.items()}
        if _width_first(field, key, keys, context):
            sampled = {number: sizes[::-1] for number, sizes in sampled.items()}
            field = replace(
                field,
                width_first=True,
                shape=(*form.shape[1::-1], *form.shape[2:]),
                basis=f"{field.basis}, which the pixels show to give the width first",
            )
        return _order_planes(field, key, sampled)
    return None


def from_picture(field: Field, key: KeySurvey, context: OtherKeys) -> Field | None:
    """Takes the shape from another key's picture, if the lengths fit it.

    A mask has the height and width of its image, and perhaps a plane for each object.
    """
    mask, lengths = fields.named_like_mask(field.key), key.lengths
    for picture in context.pictures:
        sizes = [int(size or 0) for size in picture.shape or ()]
        planes_first = picture.planes_first or (sizes[0] in (1, 3) and sizes[2] > 4)
        height, width = sizes[1:] if planes_first else sizes[:2]
        pixels, dtype = height * width, field.dtype
        if not pixels:
            continue
        if mask and lengths.low != lengths.high and lengths.divisor % pixels == 0:
            planes = None
            if lengths.divisor // pixels % item_size(dtype):
                dtype = "uint8"
        else:
            planes, rest = divmod(lengths.usual or 0, pixels * item_size(dtype))
            if rest or not planes or (planes > 4 and not mask):
                continue
        basis = f"the size of {backticked(picture.key)}"
        field = replace(field, dtype=dtype, shape=(height, width, planes), basis=basis)
        return _order_planes(field, key, dict.fromkeys(range(len(key.samples)), (height, width)))
    return None


def _order_planes(field: Field, key: KeySurvey, sampled: dict[int, tuple[int, ...]]) -> Field:
    """Moves the last axis to the front if the samples, of these heights and widths, lie so."""
    shape, samples = field.shape or (), []
    for number, (height, width) in sampled.items():
        length, sample = key.samples[number]
        planes = length // (height * width * item_size(field.dtype) or 1)
        values = whole_values(sample, field.dtype)
        # Grey stored as colour has no step within a pixel, and can pass for planes.
        if fields.named_like_mask(field.key) or not raw_pixels.comes_in_runs(values, planes or 1):
            samples.append((values, width, planes))
    if len(shape) != 3 or not raw_pixels.lie_plane_by_plane(samples):
        return field
    basis = f"{field.basis}, and pixels that lie plane by plane"
    return replace(field, planes_first=True, shape=(shape[2], *shape[:2]), basis=basis)


def _width_first(field: Field, key: KeySurvey, keys: SizeKeys, context: OtherKeys) -> bool:
    """Whether the rows are as long as the first size says. Lengths fit either way round."""
    turned = set()
    for number, (first, second, *_) in key.fits[keys].sampled.items():
        length, sample = key.samples[number]
        values = whole_values(sample, field.dtype)
        shapes = raw_pixels.shapes_by_rows([values], length // item_size(field.dtype))
        if first != second and len(shapes) == 1:
            height, width, _ = shapes[0]
            # Planes, one after another, look like one tall image.
            if width in (first, second) and height * width % (first * second or 1) == 0:
                turned.add(width == first)
    if turned:
        return all(turned)
    # A mask may show no rows, but lies as its image does.
    return any(
        other.width_first and backticked(keys[0]) in other.basis for other in context.decided
    )


def _stated_form(
    name: str, key: KeySurvey, keys: SizeKeys, dtype: str | None, fixed_dtype: bool
) -> Form | None:
    """The dtype and the shape that one set of size keys gives, if the lengths follow it."""
    stated, ratios = key.fits[keys].shapes.common, key.fits[keys].ratios
    mask, whole_shape = fields.named_like_mask(name), size_keys.state_whole_shape(keys)
    if len(stated) == 1 and not size_keys.describes(keys[0], name):
        return None
    if not ratios.seen:
        return Form(dtype or "uint8", stated)
    if len(stated) == 2 and 0 <= ratios.low < ratios.high and mask:
        dtype = dtype if dtype and ratios.divisor % item_size(dtype) == 0 else "uint8"
        return Form(dtype, (*stated, None))
    if len(keys) > 2 and ratios.low == 0 and mask:
        return None  # A stack with no planes: `depth` is the image's.
    ratio = ratios.usual
    if not ratio or ratio < 0 or 2 * ratios.seen[ratio].count < ratios.total:
        return None
    fitting = dtype if dtype and item_size(dtype) == ratio else None
    if len(stated) == 1 and not whole_shape:
        # An image's `size` or `length` counts its bytes or values, and is not its shape.
        vector = ratio > 1 and not fields.named_like_image(name)
        return Form(fitting, stated) if fitting and vector else None
    if fitting and (whole_shape or len(stated) > 2):
        return Form(fitting, stated)
    if len(stated) != 2:  # Only a height and a width leave room for channels.
        if fixed_dtype or (dtype == "uint8" and len(keys) > 1 and mask):
            return None
        sized = raw_pixels.dtype_of_size([sample for _, sample in key.samples], ratio)
        return Form(sized, stated) if sized else None
    if dtype is None or (ratio % item_size(dtype) and not fixed_dtype):
        dtype = "float32" if ratio == 12 else "uint8"
    channels, rest = divmod(ratio, item_size(dtype))
    if rest or (channels > 4 and item_size(dtype) == 1 and not mask):
        return None
    return Form(dtype, (*stated, channels))


def guess_raw(field: Field, key: KeySurvey, context: OtherKeys, dtype: str | None) -> Field | None:
    """Completes `field` as a raw buffer, of `dtype` if that is given; None if it is not one."""
    samples = [sample for _, sample in key.samples]
    seen = dtype or raw_pixels.guess_dtype(samples, key.lengths.usual or key.lengths.divisor)
    guess = _guess(field, key, context, dtype, seen)
    if dtype or not samples or (guess and guess.shape == ()):
        return guess
    # In a stack of masks a sample may show one object only, whose bytes then pass for wide ones.
    if guess and seen != "uint8" and raw_pixels.is_binary(samples):
        forms = [(picture.dtype, picture.shape) for picture in context.pictures]
        dense = field.key == "label" and _DENSE_IMAGE in forms
        if dense or (not guess.planes_first and (guess.shape or ())[2:] not in ((), (1,))):
            return _guess(field, key, context, None, "uint8")
    if seen == "uint8" and _is_stretched_to_16_bits(guess, samples):
        return _guess(field, key, context, None, "uint16")
    return guess


def _is_stretched_to_16_bits(as_bytes: Field | None, samples: Sequence[bytes]) -> bool:
    """Whether bytes that come in equal pairs are 16-bit values.

    Multiplying by 257 makes both bytes of a value equal. So does doubling a picture's size.
    """
    arrays = [whole_values(sample, "uint8") for sample in samples]
    if not all(raw_pixels.comes_in_runs(array, 2) for array in arrays):
        return False
    if as_bytes is None or as_bytes.choices:
        return True
    shape = as_bytes.shape or ()
    if as_bytes.basis == _BY_ROWS:
        row = math.prod(size or 1 for size in shape[1:])
        doubled = raw_pixels.rows_are_doubled(arrays[0], row)
        return not (doubled or raw_pixels.is_binary(samples))
    return not as_bytes.planes_first and shape[2:] in ((2,), (6,))


def _guess(
    field: Field, key: KeySurvey, context: OtherKeys, dtype: str | None, seen: str | None
) -> Field | None:
    """Tries each kind of evidence for a buffer's shape, the strongest first."""
    field = replace(field, encoding="raw", dtype=seen or "uint8", guessed=True)
    stated = from_size_keys(field, key, context, seen, fixed_dtype=dtype is not None)
    if stated and stated.stated_rank == len(stated.shape or ()):
        return stated
    if not stated and (number := _number_dtype(field.key, key, dtype)):
        return replace(field, dtype=number, shape=(), guessed=not dtype, basis=_BY_VALUES)
    length = key.lengths.usual
    arrays = [whole_values(sample, field.dtype) for size, sample in key.samples if size == length]
    by_rows = raw_pixels.shapes_by_rows(arrays, (length or 0) // item_size(field.dtype))
    # Only the channels are guessed: if the rows show others, the sizes are those of something else.
    if stated:
        channels = (stated.shape or ())[2:]
        if not _contradicts(by_rows, stated) or by_rows[0][2:] == channels:
            return stated
    for candidate in (from_picture(field, key, context), _from_layout(field, context, length or 0)):
        if candidate and dtype in (None, candidate.dtype) and not _contradicts(by_rows, candidate):
            return candidate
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


def _from_layout(field: Field, context: OtherKeys, length: int) -> Field | None:
    """Recognises the image of the `dense` or the `raw` layout by its keys and its length."""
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
    """A flat buffer, with the shapes that its length allows as choices.

    A length alone settles no image's shape: 32 x 32 x 3 is also 48 x 64. The user is asked.
    """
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
        for shape in raw_pixels.image_shapes(length // item_size(name))
    ]
    vector = not (pictorial or by_rows) and (elements or 0) <= _MAX_VECTOR
    if vector or (length and not forms):
        return replace(field, shape=flat, basis=_BY_VALUES)
    forms.sort(key=lambda form: form.shape[0] != form.shape[1])
    choices = tuple(forms[:_CHOICES_SHOWN]) or (Form(field.dtype, flat),)
    return replace(field, shape=flat, basis=_BY_VALUES, choices=choices)
