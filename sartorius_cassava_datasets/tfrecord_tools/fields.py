"""How each key is decoded, and which keys are the image, the label and the mask."""

from __future__ import annotations

import dataclasses
import math
import re
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from sartorius_cassava_datasets.tfrecord_tools.size_keys import SizeKeys

Shape = tuple[int | None, ...]
T = TypeVar("T")

IMAGE_ENCODINGS = ("JPEG", "PNG", "JPEG or PNG")
ARRAY_ENCODINGS = (*IMAGE_ENCODINGS, "tensor", "raw")
STORED_DTYPES = {"int64": "int64", "float": "float32", "bytes": "string"}
FILLERS = {"int64": -1, "float": math.nan, "bytes": b""}
"""What stands in for a single value in a record that lacks the key."""

_LABEL = re.compile(r"label|target|class|categor|organ|cell_type|diagnosis|^y$", re.I)
_MASK = re.compile(r"mask|seg|label|target|annot|instance|^gt$|^y$", re.I)
_PICTURE = re.compile(r"image|img|pixel|picture|photo|frame|raw|^x$|^data$", re.I)
_QUANTITY = re.compile(r"(^|[\W_])(n|num|count|weights?|height|width|size|area)([\W_]|$)", re.I)
_IDENTIFIER = re.compile(r"[\W_](id|name|filename|path|hash)$", re.I)


class Form(NamedTuple):
    """One way to read a buffer."""

    dtype: str
    shape: Shape

    def __str__(self) -> str:
        return f"{self.dtype} {self.shape}"


@dataclasses.dataclass(frozen=True)
class Field:
    """How one key is decoded.

    Where the records disagree, this describes the majority, and `disagreement` says so.
    """

    key: str
    storage: str
    """The list that holds the values: bytes, int64 or float."""
    count: int | None
    """The values in each record; None if that varies."""
    encoding: str
    """numbers, text, bytes (left as they are), JPEG, PNG, JPEG or PNG, tensor or raw."""
    dtype: str
    shape: Shape | None
    """None for a dimension that varies, or for the whole if the rank does."""
    size_keys: SizeKeys = ()
    """The keys that give a raw buffer's dimensions, if these differ between records."""
    stated_rank: int = 0
    """How many dimensions keys give."""
    width_first: bool = False
    """They give the width before the height, as Pillow's `size` does."""
    planes_first: bool = False
    """A raw buffer holds one channel or mask after another: (planes, height, width)."""
    deflated: bool = False
    """A raw buffer is compressed with zlib, as TFDS may store an image that is a tensor."""
    palette_indexes: bool = False
    """A palette PNG is read as its indexes, not its colours."""
    sometimes_absent: bool = False
    """Some records lack the key, and get a filler in its place."""
    optional: bool = False
    """Some records have no image, tensor or buffer, and get an array without elements."""
    basis: str = ""
    """What the dtype and shape were taken from, unless the value states them."""
    guessed: bool = False
    choices: tuple[Form, ...] = ()
    """If the user has to choose a shape, the likeliest ones."""
    disagreement: str = ""
    """How some records differ from this: storage, content, rank, size or cut short."""

    @property
    def decoded_shape(self) -> Shape | None:
        if self.shape is None or not (self.optional and self.encoding in ARRAY_ENCODINGS):
            return self.shape
        return tuple(None if axis < 2 else size for axis, size in enumerate(self.shape))

    @property
    def blank_shape(self) -> tuple[int, ...]:
        """The shape of the array that stands in for a missing one."""
        return tuple(size or 0 for size in self.decoded_shape or (0,))

    @property
    def filler(self) -> str:
        """In words, what a record that lacks the key reads as."""
        if self.encoding in ARRAY_ENCODINGS or self.count != 1:
            return "an array without elements"
        return {"int64": "-1", "float": "NaN", "bytes": "an empty string"}[self.storage]

    def dimensions(self, stated: Sequence[T] = ()) -> list[T | int]:
        """What to reshape to, given what `size_keys` state; -1 for the size that is left open."""
        sizes: list[T | int] = [-1 if size is None else size for size in self.shape or ()]
        axes = [1, 2, 0] if self.planes_first else list(range(len(sizes)))
        if self.width_first:
            axes[:2] = axes[1], axes[0]
        for axis, size in zip(axes, stated, strict=False):
            sizes[axis] = size
        return sizes

    def loosened(self) -> Field | None:
        """A reading that suits every record, the odd ones too; None if there is none."""
        if self.disagreement == "storage":
            return None
        if self.disagreement == "rank":
            return dataclasses.replace(self, shape=None)
        if not self.disagreement:
            return self
        if self.storage != "bytes":
            return dataclasses.replace(self, count=None, shape=(None,))
        return dataclasses.replace(self, encoding="bytes", dtype="string", shape=(), size_keys=())


def fits(shape: tuple[int, ...], pattern: Shape) -> bool:
    """Whether a shape agrees with a pattern, in which None stands for any size."""
    return len(shape) == len(pattern) and all(
        wanted in (None, size) for size, wanted in zip(shape, pattern, strict=True)
    )


def fills(elements: float, pattern: Shape) -> bool:
    """Whether so many elements can be given this shape."""
    known = math.prod(size for size in pattern if size is not None)
    return elements % known == 0 if None in pattern and known else elements == known


def item_size(dtype: str) -> int:
    return np.dtype(dtype).itemsize


def whole_values(data: bytes, dtype: str) -> np.ndarray:
    """As many values as a sample of a buffer holds."""
    return np.frombuffer(data, dtype, count=len(data) // item_size(dtype))


def named_like_label(key: str) -> bool:
    """Whether a key is named as a label is. `num_classes` and `class_weight` are not."""
    return bool(_LABEL.search(key)) and not _QUANTITY.search(key)


def named_like_mask(key: str) -> bool:
    return bool(_MASK.search(key))


def named_like_image(key: str) -> bool:
    return named_like_picture(key) and not named_like_mask(key)


def named_like_picture(key: str) -> bool:
    return bool(_PICTURE.search(key) or _MASK.search(key)) and not _IDENTIFIER.search(key)


class Roles(NamedTuple):
    """The fields that are drawn as the image, its masks, its labels and its captions."""

    image: Field | None
    masks: list[Field]
    labels: list[Field]
    captions: list[Field]
    """Other text and numbers with one value a record; names and ids first."""


def find_roles(schema: Sequence[Field]) -> Roles:
    """Guesses each field's role from its name and its shape."""
    pictures = [field for field in schema if _is_picture(field)]
    pictures.sort(key=lambda field: (named_like_mask(field.key), "image" not in field.key))
    masks = [field for field in pictures[1:] if named_like_mask(field.key)]
    masks.sort(key=lambda field: "mask" not in field.key)
    single = [f for f in schema if f.shape == () and (f.encoding == "text" or f.dtype != "string")]
    labels = [field for field in single if named_like_label(field.key)]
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
    is_wide = not shape[1] or shape[1] > 4
    return is_wide or (len(shape) == 3 and named_like_picture(field.key))


def _names_the_image(key: str) -> bool:
    return key.lower().endswith(("name", "id"))
