"""The dtype and shape of a raw buffer, from the strongest evidence that there is."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Collection, Sequence

import numpy as np

from sartorius_cassava_datasets.records import fields, pixel_guessing, raw_numbers, size_keys
from sartorius_cassava_datasets.records.fields import Field, Form, Shape
from sartorius_cassava_datasets.records.size_keys import SizeKeys
from sartorius_cassava_datasets.records.survey import Fit, KeySurvey
from sartorius_cassava_datasets.records.tallies import Sizes
from sartorius_cassava_datasets.wording import listed, quoted

_DTYPE_OF_SIZE = {1: "uint8", 2: "uint16", 4: "float32", 8: "float64"}
_MIN_IMAGE_BYTES = 48
_MAX_VECTOR = 4096
_CHOICES_SHOWN = 4
_TURNED = ", which the pixels show to give the width first"
_DENSE_IMAGE = Form("float32", (520, 704, 3))


@dataclasses.dataclass(frozen=True)
class Context:
    """What the other keys offer."""

    keys: frozenset[str]
    usable_size_keys: frozenset[str]
    pictures: Sequence[Field]
    """The fields decided so far whose height and width are the same in all records."""
    decided: Collection[Field]


def guess_raw(field: Field, key: KeySurvey, context: Context, dtype: str | None) -> Field | None:
    """Completes `field` as a raw buffer, of `dtype` if that is given; None if it is none."""
    if number := raw_numbers.number_dtype(field.key, key, dtype):
        return dataclasses.replace(
            field, encoding="raw", dtype=number, shape=(), guessed=not dtype, basis="the values"
        )
    samples = [sample for _, sample in key.samples]
    whole = usual(key.lengths) or key.lengths.divisor
    seen = dtype or pixel_guessing.guess_dtype(samples, whole)
    found = _guess(field, key, context, dtype, seen)
    # In a stack of masks a sample may show one object only, whose bytes then pass for wide ones.
    if found and not dtype and seen not in (None, "uint8") and pixel_guessing.is_binary(samples):
        dense = field.key == "label" and _DENSE_IMAGE in (
            (p.dtype, p.shape) for p in context.pictures
        )
        if dense or (found.shape or ())[2:] not in ((), (1,)):
            return _guess(field, key, context, None, "uint8")
    return found


def _guess(
    field: Field, key: KeySurvey, context: Context, dtype: str | None, seen: str | None
) -> Field | None:
    length = usual(key.lengths)
    field = dataclasses.replace(field, encoding="raw", dtype=seen or "uint8", guessed=True)
    elements = (length or 0) // _size(field.dtype)
    arrays = [_array(sample, field.dtype) for size, sample in key.samples if size == length]
    by_rows = pixel_guessing.shapes_by_rows(arrays, elements)

    for found in (
        from_size_keys(field, key, context, seen, fixed_dtype=dtype is not None),
        _from_picture(field, key, context),
    ):
        if found and not _contradicts(by_rows, found):
            return found
        if found and (planes := _channels_first(by_rows, found)):
            return planes
    known = _from_layout(field, context, length or 0)
    if known and dtype in (None, known.dtype) and not _contradicts(by_rows, known):
        return known
    if len(by_rows) == 1:
        return dataclasses.replace(field, shape=by_rows[0], basis="how the pixels line up in rows")
    return _from_length(field, length, seen, by_rows, is_array=dtype is not None)


def usual(sizes: Sizes) -> int | None:
    """The size, other than 0, that at least half of the records have."""
    ranked = [(size, tally.count) for size, tally in sizes.ranked() if size]
    total = sizes.total - (sizes.seen[0].count if 0 in sizes.seen else 0)
    if ranked and 2 * ranked[0][1] >= total and (ranked[0][1] > 1 or total == 1):
        return ranked[0][0]
    return None


def from_size_keys(
    field: Field, key: KeySurvey, context: Context, dtype: str | None, *, fixed_dtype: bool
) -> Field | None:
    """Takes the shape from keys such as `height` and `width`, if the lengths follow them."""
    filled = sum(tally.count for kind, tally in key.kinds.seen.items() if kind.content != "empty")
    ranked = sorted(key.fits, key=lambda keys: (-size_keys.kinship(field.key, keys), -len(keys)))
    for keys in ranked:
        fit = key.fits[keys]
        if not context.usable_size_keys.issuperset(keys) or fit.shapes.total < filled:
            continue
        if form := _stated_form(field.key, keys, fit, dtype, fixed_dtype):
            stack = len(form.shape) > len(fit.shapes.common) and form.shape[-1] is None
            varies = None in fit.shapes.common
            width_first = _width_first(key, keys, form, context)
            field = dataclasses.replace(field, width_first=width_first)
            return dataclasses.replace(
                field,
                dtype=form.dtype,
                shape=tuple(field.in_order(form.shape)),
                size_keys=keys if varies else (),
                stated_rank=len(fit.shapes.common) if varies else 0,
                basis=listed([quoted(name) for name in keys]) + _TURNED * width_first,
                disagreement="" if stack or len(fit.ratios.seen.keys() - {0}) < 2 else "size",
            )
    return None


def _width_first(key: KeySurvey, keys: SizeKeys, form: Form, context: Context) -> bool:
    """Whether the rows are as long as the first size says. Lengths fit either way round."""
    turned = set()
    for position, (first, second, *_) in key.fits[keys].sampled.items():
        length, sample = key.samples[position]
        elements = length // _size(form.dtype)
        shapes = pixel_guessing.shapes_by_rows([_array(sample, form.dtype)], elements)
        if first != second and len(shapes) == 1 and {*shapes[0][:2]} == {first, second}:
            turned.add(shapes[0][0] == second)
    if turned:
        return all(turned)
    # A mask may show no rows, but lies as its image does.
    return any(field.width_first and quoted(keys[0]) in field.basis for field in context.decided)


def _channels_first(by_rows: Sequence[tuple[int, int, int]], field: Field) -> Field | None:
    """Colour planes, one after another, look like one tall grey image."""
    height, width, channels = (size or 0 for size in field.shape or ())
    if by_rows[0] != (channels * height, width, 1):
        return None
    basis = f"{field.basis}, and pixels that lie plane by plane"
    return dataclasses.replace(field, shape=(channels, height, width), basis=basis)


def _stated_form(
    name: str, keys: SizeKeys, fit: Fit, dtype: str | None, fixed_dtype: bool
) -> Form | None:
    stated, ratios = fit.shapes.common, fit.ratios
    if not ratios.seen:
        return Form(dtype or "uint8", stated)
    if len(stated) == 2 and 0 <= ratios.low < ratios.high and fields.named_like_mask(name):
        dtype = dtype if dtype and ratios.divisor % _size(dtype) == 0 else "uint8"
        return Form(dtype, (*stated, None))
    ratio = usual(ratios)
    if len(keys) > 2 and ratios.low == 0 and fields.named_like_mask(name):
        return None  # A stack with no planes: `depth` is the image's.
    if not ratio or ratio < 0 or 2 * ratios.seen[ratio].count < ratios.total:
        return None
    whole_shape = len(stated) > 2 or (len(keys) == 1 and "shape" in keys[0].lower())
    if whole_shape and dtype and _size(dtype) == ratio:
        return Form(dtype, stated)
    if len(stated) > 2:
        stack = dtype == "uint8" and len(keys) > 1 and fields.named_like_mask(name)
        if ratio not in _DTYPE_OF_SIZE or fixed_dtype or stack:
            return None
        return Form("int32" if (ratio, dtype) == (4, "uint8") else _DTYPE_OF_SIZE[ratio], stated)
    if dtype is None or (ratio % _size(dtype) and not fixed_dtype):
        dtype = "float32" if ratio == 12 else "uint8"
    channels, rest = divmod(ratio, _size(dtype))
    if rest or (channels > 4 and _size(dtype) == 1 and not fields.named_like_mask(name)):
        return None
    return Form(dtype, (*stated, channels))


def _from_picture(field: Field, key: KeySurvey, context: Context) -> Field | None:
    """A mask has the height and width of its image, and perhaps a plane for each object."""
    for picture in context.pictures:
        sizes = [int(size or 0) for size in picture.shape or ()]
        height, width = sizes[1:] if sizes[0] in (1, 3) and sizes[2] > 4 else sizes[:2]
        pixels, lengths = height * width, key.lengths
        varied = lengths.low != lengths.high and lengths.divisor % pixels == 0
        if varied and fields.named_like_mask(field.key):
            fitting = lengths.divisor // pixels % _size(field.dtype) == 0
            dtype, planes = field.dtype if fitting else "uint8", None
        else:
            dtype = field.dtype
            planes, rest = divmod(usual(lengths) or 0, pixels * _size(dtype))
            if rest or not planes or (planes > 4 and not fields.named_like_mask(field.key)):
                continue
        basis = f"the size of {quoted(picture.key)}"
        return dataclasses.replace(field, dtype=dtype, shape=(height, width, planes), basis=basis)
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
    return dataclasses.replace(
        field, dtype=form.dtype, shape=form.shape, basis=f"the `{layout}` layout"
    )


def _contradicts(by_rows: Sequence[tuple[int, int, int]], field: Field) -> bool:
    """Whether the pixels show another height than the other evidence gives."""
    shape = field.shape or ()
    if len(by_rows) != 1 or len(shape) != 3 or None in shape or (shape[2] or 0) > 4:
        return False
    return by_rows[0][0] != shape[0] and not field.disagreement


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
    elements = length // _size(field.dtype) if length else None
    flat: Shape = (elements,)
    forms = [Form(field.dtype, shape) for shape in by_rows] or [
        Form(name, shape)
        for name in ([dtype] if dtype else ["uint8", "float32"])
        if length and length % _size(name) == 0
        for shape in pixel_guessing.image_shapes(length // _size(name))
    ]
    vector = not (pictorial or by_rows) and (elements or 0) <= _MAX_VECTOR
    if vector or (length and not forms):
        return dataclasses.replace(field, shape=flat, basis="the values")
    forms.sort(key=lambda form: form.shape[0] != form.shape[1])
    choices = tuple(forms[:_CHOICES_SHOWN]) or (Form(field.dtype, flat),)
    return dataclasses.replace(field, shape=flat, basis="the values", choices=choices)


def _size(dtype: str) -> int:
    return np.dtype(dtype).itemsize


def _array(sample: bytes, dtype: str) -> np.ndarray:
    return np.frombuffer(sample, dtype, count=len(sample) // _size(dtype))
