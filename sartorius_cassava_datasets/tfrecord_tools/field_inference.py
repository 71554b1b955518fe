"""From what was seen of each key to how it is decoded."""

from __future__ import annotations

import collections
import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

import numpy as np

from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.tfrecord_tools import (
    fields,
    hints,
    raw_pixels,
    raw_shapes,
    size_keys,
)
from sartorius_cassava_datasets.tfrecord_tools.fields import ARRAY_ENCODINGS, STORED_DTYPES, Field
from sartorius_cassava_datasets.tfrecord_tools.hints import Hint
from sartorius_cassava_datasets.tfrecord_tools.key_survey import KeySurvey, RecordSurvey, ValueType
from sartorius_cassava_datasets.tfrecord_tools.raw_shapes import OtherKeys, from_size_keys
from sartorius_cassava_datasets.wording import backticked, span

_FAMILIES = {"JPEG": "image", "PNG": "image", "tensor": "tensor"}
_LONG_TEXT = 100


def infer_fields(
    survey: RecordSurvey, given: Mapping[str, Hint], drop: Collection[str]
) -> list[Field]:
    """Decides how to decode each key, in the keys' order."""
    keys = {name: key for name, key in survey.keys.items() if name not in drop}
    plain = [name for name, key in keys.items() if len(key.kinds.seen) == len(key.counts.seen) == 1]
    pictures: list[Field] = []
    decided: dict[str, Field] = {}
    context = OtherKeys(frozenset(survey.keys), frozenset(plain), pictures, decided.values())
    # Whatever states its own shape comes first and masks last, so that they can borrow one.
    for name in sorted(keys, key=lambda n: (not keys[n].shapes, fields.named_like_mask(n), n)):
        hint = given.get(name, Hint(source=""))
        hint = replace(hint, dtype=hint.dtype or _stated_dtype(name, survey))
        field = _infer(name, keys[name], hint, context)
        if name in survey.deflated and field.encoding == "raw":
            field = replace(field, deflated=True)
        decided[name] = field
        shape = field.shape or ()
        if field.encoding in ARRAY_ENCODINGS and len(shape) == 3 and all(shape[:2]):
            pictures.append(field)
    return [decided[name] for name in sorted(decided)]


def _stated_dtype(name: str, survey: RecordSurvey) -> str | None:
    """What a key such as `image/dtype` says of a raw buffer in every record."""
    buffers = [n for n in survey.keys if ValueType("bytes", "binary") in survey.keys[n].kinds.seen]
    if name not in buffers or survey.keys[name].shapes:
        return None
    for other in filter(size_keys.DTYPE_NAME.search, survey.keys):
        # A bare `dtype` among several buffers is the image's.
        meant = size_keys.kinship(name, (other,)) or fields.named_like_image(name)
        values = survey.keys[other].values.seen
        if (meant or len(buffers) == 1) and size_keys.describes(other, name) and len(values) == 1:
            (value,) = values
            for dtype in hints.DTYPES:
                if value in (dtype.encode(), np.dtype(dtype).str.encode()):
                    return dtype
    return None


def _family(kind: ValueType) -> tuple[str, str]:
    """Kinds of one family can go through one decoder."""
    return _FAMILIES.get(kind.content, "other"), kind.dtype


def _infer(name: str, key: KeySurvey, hint: Hint, context: OtherKeys) -> Field:
    """Decides how to decode one key."""
    storages: collections.Counter[str] = collections.Counter()
    for kind, tally in key.kinds.seen.items():
        storages[kind.storage] += tally.count
    storage = storages.most_common(1)[0][0]
    absent = key.missing.count > 0
    count = key.counts.low if key.counts.low == key.counts.high else None
    # Among negative numbers, the -1 that stands for an absent one would pass for a value.
    has_filler = count == 1 and not (storage == "int64" and key.low < 0)
    if count == 0 or (absent and not has_filler):
        count = None
    encoding = "bytes" if storage == "bytes" else "numbers"
    shape = () if count == 1 else (count,)
    field = Field(
        name, storage, count, encoding, STORED_DTYPES[storage], shape, sometimes_absent=absent
    )
    if storage != "bytes":
        field = _numbers(field, key, hint if hint.source == hints.USER else Hint())
    elif hint.dtype != hints.UNDECODED:
        field = _bytes(field, key, hint, context)
    return replace(field, disagreement="storage") if len(storages) > 1 else field


def _numbers(field: Field, key: KeySurvey, hint: Hint) -> Field:
    """Gives a key of numbers the dtype and the shape that the user asks for."""
    if hint.dtype and hint.dtype != field.dtype:
        if hint.dtype == hints.UNDECODED or not _holds(hint.dtype, field, key):
            raise UsageError(
                f"{backticked(field.key)} holds {field.dtype} numbers, which "
                f"{hint.dtype} cannot hold."
            )
        field = replace(field, dtype=hint.dtype)
    if hint.shape is None:
        return field
    counts = list(key.counts.seen)
    if field.sometimes_absent and field.count is None:
        counts.append(0)
    fitting = [fields.fills(count, hint.shape) for count in counts]
    if not any(fitting) or hint.shape.count(None) > 1:
        held = span(key.counts.low, key.counts.high)
        raise UsageError(
            f"{backticked(field.key)} has {held} values, which do not make {hint.shape}."
        )
    regular = all(fitting) and fields.fills(key.counts.divisor, hint.shape)
    return replace(field, shape=hint.shape, disagreement="" if regular else "size")


def _holds(dtype: str, field: Field, key: KeySurvey) -> bool:
    """Whether a dtype can hold all of a key's numbers."""
    low, high = min(key.low, -1 if field.sometimes_absent else 0), max(key.high, 0)
    if dtype.startswith("float"):
        return max(-low, high) <= float(np.finfo(dtype).max)
    bounds = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return field.storage == "int64" and bounds[0] <= low and high <= bounds[1]


def _bytes(field: Field, key: KeySurvey, hint: Hint, context: OtherKeys) -> Field:
    """Decides what a key of bytes is: text, an image, a tensor, a raw buffer or unknown."""
    kinds = {
        kind: tally.count
        for kind, tally in key.kinds.ranked()
        if kind.storage == "bytes" and kind.content != "empty"
    }
    contents = {kind.content for kind in kinds}
    hinted = hint.dtype is not None or hint.shape is not None
    text = replace(field, encoding="text")
    if field.count != 1:
        if hinted and hint.source == hints.USER:
            raise UsageError(
                f"{backticked(field.key)} is a list of byte strings, which is not decoded."
            )
        return text if contents <= {"text"} else field
    families: collections.Counter[tuple[str, str]] = collections.Counter()
    for kind, count in kinds.items():
        families[_family(kind)] += count
    usual = families.most_common(1)[0][0] if kinds else ("other", "")
    if usual[0] != "other":
        decoded = _described(field, key, [kind for kind in kinds if _family(kind) == usual], hint)
    elif hinted:
        decoded = _hinted_raw(field, key, hint, context)
    elif contents <= {"text"} and not _may_be_pixels(field, key):
        return text
    elif contents <= {"text"}:
        raw = raw_shapes.guess_raw(field, key, context, "uint8")
        return _checked(raw, key) if raw and len(raw.shape or ()) > 1 else text
    elif "binary" in contents and (raw := raw_shapes.guess_raw(field, key, context, None)):
        decoded = _checked(raw, key)
    else:
        return field
    return replace(decoded, disagreement="content") if len(families) > 1 else decoded


def _may_be_pixels(field: Field, key: KeySurvey) -> bool:
    """Whether what looks like text may be a raw image.

    Pixels between 32 and 126 are printable, but change more smoothly than letters.
    """
    named = field.key.lower() in ("image", "img", "pixels", "image_raw")
    if not named or key.lengths.low <= _LONG_TEXT or key.spells_bytes:
        return False
    return all(raw_pixels.is_smooth(fields.whole_values(s, "uint8")) for _, s in key.samples)


def _described(field: Field, key: KeySurvey, kinds: list[ValueType], hint: Hint) -> Field:
    """An image or a tensor, which states its own dtype and shape."""
    rank = kinds[0].rank if hint.shape is None else len(hint.shape)
    spreads = [key.shapes[kind] for kind in kinds if kind.rank == rank]
    encoding = " or ".join(sorted({kind.content for kind in kinds}))
    seen = [shape for spread in spreads for shape in (spread.low, spread.high, *spread.seen)]
    shape = tuple(sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*seen, strict=True))
    if encoding != "tensor" and seen:
        # The decoders convert between grey and colour.
        channels = hint.shape[2] if hint.shape and hint.shape[2] in (1, 3) else None
        most = min(max(observed[2] for observed in seen), 4 if encoding == "PNG" else 3)
        if any(kind.palette for kind in kinds):
            field = _with_palette(field, key, kinds, channels)
            if field.palette_indexes:
                most = 1
        shape = (*shape[:2], channels or most)
        seen = [(*observed[:2], shape[2] or 0) for observed in seen]
    fitting = [hint.shape is None or fields.fits(observed, hint.shape) for observed in seen]
    if not any(fitting) or hint.dtype not in (None, kinds[0].dtype):
        example = next(iter(key.shapes[kinds[0]].seen))
        raise UsageError(
            f"{backticked(field.key)} states its own type and shape, {encoding} {kinds[0].dtype} "
            f"{example}. Leave the override out, or give the dtype `bytes` to keep it undecoded."
        )
    if hint.shape is not None:
        shape = tuple(wanted or size for wanted, size in zip(hint.shape, shape, strict=True))
    optional = field.sometimes_absent or key.lengths.low == 0
    disagreements = {
        "cut short": key.cut_short.count > 0,
        "content": optional and rank == 0,  # No scalar is without elements.
        "size": not all(fitting) or (hint.shape is not None and len(spreads) < len(kinds)),
        "rank": len(spreads) < len(kinds),
    }
    return replace(
        field,
        encoding=encoding,
        dtype=kinds[0].dtype,
        shape=shape,
        optional=optional and rank > 0,
        disagreement=next((name for name, holds in disagreements.items() if holds), ""),
    )


def _with_palette(
    field: Field, key: KeySurvey, kinds: list[ValueType], channels: int | None
) -> Field:
    """Decides whether a palette PNG is read as indexes or as colours.

    A palette's indexes are a mask's classes, and mean nothing in a photograph.
    """
    only_png = all(kind.content == "PNG" for kind in kinds)
    if channels:
        return replace(field, palette_indexes=only_png and channels == 1)
    grey = all(kind.palette or key.shapes[kind].high[2] == 1 for kind in kinds)
    named = fields.named_like_mask(field.key) or fields.named_like_label(field.key)
    indexes = only_png and grey and named
    reading = (
        "indexes (3 channels give colours)" if indexes else "colours (1 channel gives indexes)"
    )
    basis = f"a palette, read as its {reading}"
    return replace(field, palette_indexes=indexes, guessed=True, basis=basis)


def _hinted_raw(field: Field, key: KeySurvey, hint: Hint, context: OtherKeys) -> Field:
    """A raw buffer of which the dtype, the shape or both were given."""
    if hint.shape is None:
        return _checked(raw_shapes.guess_raw(field, key, context, hint.dtype) or field, key)
    dtype = hint.dtype or _dtype_for(key, hint.shape)
    guessed = not hint.dtype and (None in hint.shape or dtype != "uint8")
    basis = "the values" if guessed else hint.source
    raw = replace(
        field, encoding="raw", dtype=dtype, shape=hint.shape, guessed=guessed, basis=basis
    )
    if hint.shape.count(None) > 1:
        stated = from_size_keys(raw, key, context, dtype, fixed_dtype=True)
        for candidate in _both_orders(stated) if stated else ():
            pairs = zip(hint.shape, candidate.shape or (), strict=False)
            same_rank = len(candidate.shape or ()) == len(hint.shape)
            if same_rank and all(wanted in (None, size) for wanted, size in pairs):
                return _checked(replace(candidate, guessed=guessed, basis=basis), key)
    elif any(
        fields.fills(size / np.dtype(dtype).itemsize, hint.shape) for size in key.lengths.seen
    ):
        return _checked(raw, key)
    if hint.source == hints.SIDECAR:
        return _bytes(field, key, Hint(), context)
    reason = "only one size can be left open, unless keys such as `height` and `width` give them"
    if hint.shape.count(None) < 2:
        reason = f"it has {span(key.lengths.low, key.lengths.high)} bytes"
    raise UsageError(f"{backticked(field.key)} cannot be read as {dtype} {hint.shape}: {reason}.")


def _both_orders(field: Field) -> Iterator[Field]:
    """The field, and then with its planes at the other end, which a given shape may ask for."""
    yield field
    if field.shape and len(field.shape) == 3:
        first, second, third = field.shape
        shape = (second, third, first) if field.planes_first else (third, first, second)
        yield replace(field, shape=shape, planes_first=not field.planes_first)


def _dtype_for(key: KeySurvey, shape: fields.Shape) -> str:
    """The dtype that a shape leaves room for, by the look of the values."""
    length = key.lengths.usual if None not in shape else None
    room = (length or key.lengths.divisor) // math.prod(size or 1 for size in shape)
    samples = [sample for _, sample in key.samples]
    dtype = raw_pixels.guess_dtype(samples, room) or "uint8"
    # Bytes that look like bytes are more likely given a wrong shape than a wide type.
    like_bytes = key.spells_bytes or (samples and dtype == "uint8" and room != 2)
    if like_bytes:
        return "uint8"
    if None in shape or np.dtype(dtype).itemsize == room:
        return dtype
    return raw_pixels.dtype_of_size(samples, room) or dtype


def _checked(field: Field, key: KeySurvey) -> Field:
    """Marks a raw field as optional, or as not fitting all the buffers."""
    shape, size = field.shape or (), np.dtype(field.dtype).itemsize
    empty = field.sometimes_absent or key.lengths.low == 0
    if field.size_keys:
        return replace(field, optional=empty)
    lengths = {*key.lengths.seen, key.lengths.high, key.lengths.divisor} - {0}
    fitting = all(fields.fills(length / size, shape) for length in lengths)
    return replace(
        field,
        optional=empty and None not in shape and shape != (),
        disagreement="" if fitting and (shape or not empty) else "size",
    )
