"""A raw buffer's shape from what other keys state: their values, or the size of their image."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from sartorius_cassava_datasets.records import fields, pixel_guessing, size_keys
from sartorius_cassava_datasets.records.fields import Field, Form, item_size, whole_values
from sartorius_cassava_datasets.records.size_keys import SizeKeys
from sartorius_cassava_datasets.records.survey import KeySurvey
from sartorius_cassava_datasets.wording import listed, quoted


class Context(NamedTuple):
    """What the other keys offer."""

    keys: frozenset[str]
    usable_size_keys: frozenset[str]
    pictures: Sequence[Field]
    """The fields decided so far whose height and width are the same in all records."""
    decided: Collection[Field]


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
            basis=listed([quoted(name) for name in keys]),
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


def from_picture(field: Field, key: KeySurvey, context: Context) -> Field | None:
    """A mask has the height and width of its image, and perhaps a plane for each object."""
    mask, lengths = fields.named_like_mask(field.key), key.lengths
    for picture in context.pictures:
        sizes = [int(size or 0) for size in picture.shape or ()]
        planes_first = picture.planes_first or (sizes[0] in (1, 3) and sizes[2] > 4)
        height, width = sizes[1:] if planes_first else sizes[:2]
        pixels, dtype = height * width, field.dtype
        if not pixels:
            continue
        if mask and lengths.low != lengths.high and lengths.divisor % pixels == 0:
            dtype, planes = (
                dtype if lengths.divisor // pixels % item_size(dtype) == 0 else "uint8",
                None,
            )
        else:
            planes, rest = divmod(lengths.usual or 0, pixels * item_size(dtype))
            if rest or not planes or (planes > 4 and not mask):
                continue
        basis = f"the size of {quoted(picture.key)}"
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
        if fields.named_like_mask(field.key) or not pixel_guessing.comes_in_runs(
            values, planes or 1
        ):
            samples.append((values, width, planes))
    if len(shape) != 3 or not pixel_guessing.lie_plane_by_plane(samples):
        return field
    basis = f"{field.basis}, and pixels that lie plane by plane"
    return replace(field, planes_first=True, shape=(shape[2], *shape[:2]), basis=basis)


def _width_first(field: Field, key: KeySurvey, keys: SizeKeys, context: Context) -> bool:
    """Whether the rows are as long as the first size says. Lengths fit either way round."""
    turned = set()
    for number, (first, second, *_) in key.fits[keys].sampled.items():
        length, sample = key.samples[number]
        values = whole_values(sample, field.dtype)
        shapes = pixel_guessing.shapes_by_rows([values], length // item_size(field.dtype))
        if first != second and len(shapes) == 1:
            height, width, _ = shapes[0]
            # Planes, one after another, look like one tall image.
            if width in (first, second) and height * width % (first * second or 1) == 0:
                turned.add(width == first)
    if turned:
        return all(turned)
    # A mask may show no rows, but lies as its image does.
    return any(other.width_first and quoted(keys[0]) in other.basis for other in context.decided)


def _stated_form(
    name: str, key: KeySurvey, keys: SizeKeys, dtype: str | None, fixed_dtype: bool
) -> Form | None:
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
        sized = pixel_guessing.dtype_of_size([sample for _, sample in key.samples], ratio)
        return Form(sized, stated) if sized else None
    if dtype is None or (ratio % item_size(dtype) and not fixed_dtype):
        dtype = "float32" if ratio == 12 else "uint8"
    channels, rest = divmod(ratio, item_size(dtype))
    if rest or (channels > 4 and item_size(dtype) == 1 and not mask):
        return None
    return Form(dtype, (*stated, channels))
