"""Which key is the image, which the label and which the mask."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from sartorius_cassava_datasets.records import fields
from sartorius_cassava_datasets.records.fields import ARRAY_ENCODINGS, Field


class Roles(NamedTuple):
    image: Field | None
    masks: list[Field]
    labels: list[Field]
    captions: list[Field]
    """Other text and numbers with one value a record; names and ids first."""


def find_roles(schema: Sequence[Field]) -> Roles:
    pictures = [field for field in schema if _is_picture(field)]
    pictures.sort(key=lambda field: (fields.named_like_mask(field.key), "image" not in field.key))
    masks = [field for field in pictures[1:] if fields.named_like_mask(field.key)]
    masks.sort(key=lambda field: "mask" not in field.key)
    single = [f for f in schema if f.shape == () and (f.encoding == "text" or f.dtype != "string")]
    labels = [field for field in single if fields.named_like_label(field.key)]
    labels.sort(key=lambda field: ("int" not in field.dtype, field.key not in ("label", "target")))
    captions = [field for field in single if field not in labels]
    captions.sort(key=lambda field: (field.encoding != "text", not _names_the_image(field.key)))
    return Roles(pictures[0] if pictures else None, masks, labels, captions)


def _is_picture(field: Field) -> bool:
    shape = field.shape or ()
    if field.dtype == "string" or field.dtype.startswith("complex") or len(shape) not in (2, 3):
        return False
    if field.encoding not in (*ARRAY_ENCODINGS, "numbers"):
        return False
    # Boxes and points are (N, 4) and (N, 2).
    return (shape[1] or 5) > 4 or (len(shape) == 3 and fields.named_like_picture(field.key))


def _names_the_image(key: str) -> bool:
    return key.lower().endswith(("name", "id"))
