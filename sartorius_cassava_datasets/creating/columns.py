"""The cells of a user's own table: classes, flags, and the columns that are kept as features."""

from __future__ import annotations

import dataclasses
import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import tensorflow_datasets as tfds

from sartorius_cassava_datasets.creating.inputs import Inputs
from sartorius_cassava_datasets.errors import warn
from sartorius_cassava_datasets.formats.table_values import (
    doubt_about_points,
    is_missing,
    name_key,
    parse_float,
    quoted,
)
from sartorius_cassava_datasets.sources.rows import ImageRows

# Fewer than `is_missing` takes, and in their own case: a class may be called "none" or "Na".
_BLANKS = frozenset({"", "NA", "N/A", "#N/A", "<NA>", "NaN", "nan", "NULL"})
_FLAGS = {"0": 0, "1": 1, "false": 0, "true": 1}
_WHOLE = re.compile(r"(-?(?:0|[1-9][0-9]*))[.,]0{1,2}")
_INTEGER = re.compile(r"-?(0|[1-9][0-9]*)")
_CODE = re.compile(r"0[0-9]|[0-9]+[eE][0-9]+$|\+")
_RESERVED = frozenset({
    "image", "image_id", "index", "fold", "original_size", "label", "labels", "value", "mask",
    "class_map", "instance_map", "instances", "runs", "pixel_size", "window", "split", "group",
})  # fmt: skip
_MOST_STRATA = 20


def class_name(text: str) -> str:
    """Empty for a blank cell. pandas writes 3 as 3.0 once a column has a gap."""
    if text in _BLANKS:
        return ""
    return whole[1] if (whole := _WHOLE.fullmatch(text)) else " ".join(text.split())


def sorted_classes(names: Iterable[str]) -> list[str]:
    ordered = sorted(set(names) - {""})
    try:
        return sorted(ordered, key=parse_float)
    except ValueError:
        return ordered


def parse_flag(text: str) -> int:
    if (flag := _FLAGS.get(class_name(text).lower())) is None:
        raise ValueError(f"{quoted(text)} is neither 0 nor 1")
    return flag


def feature_name(column: str) -> str:
    """The column's own name, unless every dataset uses that, or TFDS takes it for a path."""
    name = column.replace("/", "_")
    return f"source_{name}" if name in _RESERVED else name


def column_type(texts: Iterable[str], *, is_stratum: bool = False) -> str:
    """The first of "int", "float" and "text" that loses nothing. 007 and 1e5 are text."""
    cells = set(texts)
    filled = [text for text in cells if not is_missing(text)]
    try:
        numbers = [parse_float(text) for text in filled]
    except ValueError:
        return "text"
    if not filled or any(map(_CODE.match, filled)):
        return "text"
    largest = max(map(abs, numbers))
    if not all(map(_INTEGER.fullmatch, filled)):
        return "float" if largest < 1e38 else "text"
    if len(filled) == len(cells) and not (is_stratum and len(cells) > _MOST_STRATA):
        return "int" if largest < 2**63 else "text"
    return "float" if largest <= 2**24 else "text"


@dataclasses.dataclass(frozen=True)
class Kept:
    """A column that is stored as a feature."""

    column: str
    type: str

    @property
    def name(self) -> str:
        return feature_name(self.column)

    @property
    def unknown(self) -> Any:
        return {"int": -1, "float": math.nan, "text": ""}[self.type]

    def feature(self) -> Any:
        unknown = {"int": "-1", "float": "NaN", "text": "empty"}[self.type]
        doc = f"The table's column {self.column!r}; {unknown} if unknown."
        if self.type == "text":
            return tfds.features.Text(doc=doc)
        return tfds.features.Scalar(dtype=np.int64 if self.type == "int" else np.float32, doc=doc)

    def read(self, rows: ImageRows) -> Any:
        if self.type != "text":
            return rows.optional(
                self.column, _whole if self.type == "int" else parse_float, self.unknown
            )
        return rows.value(self.column, lambda text: None if text in _BLANKS else text) or ""


def survey_column(inputs: Inputs, column: str) -> Kept:
    if column == inputs.arguments.group:  # A name, however much it looks like a number.
        return Kept(column, "text")
    if cause := odd_cell(inputs.cells(column)):
        warn(f"{inputs.describe(column)} is stored as text, not as numbers, because {cause}.")
    is_stratum = column == inputs.arguments.stratify
    kept = Kept(column, column_type(inputs.cells(column), is_stratum=is_stratum))
    if kept.type == "float":
        warn_of_thousands(inputs.cells(column), inputs.describe(column))
    return kept


def odd_cell(texts: Iterable[str]) -> str | None:
    """Why a column of mostly plain numbers is not one of numbers."""
    numbers, causes = 0, []
    for text in sorted(text for text in texts if not is_missing(text)):
        try:
            parse_float(text)
            numbers += not _CODE.match(text)
        except ValueError as error:
            causes.append(str(error))
    return causes[0] if 0 < len(causes) <= numbers else None


def warn_of_thousands(texts: Iterable[str], column: str) -> None:
    if doubt := doubt_about_points(texts):
        warn(
            f"{column} is read with decimal points, though {doubt}. If the points set off "
            "thousands, save the table without them."
        )


def _whole(text: str) -> int:
    if not _INTEGER.fullmatch(name := class_name(text)):
        raise ValueError(f"{quoted(text)} is not a whole number")
    return int(name)


def parse_pixel_size(text: str) -> float:
    if (size := parse_float(text)) <= 0:
        raise ValueError(f"the pixel size {quoted(text)} is not above 0")
    return size


def near_twins(names: Sequence[str]) -> list[tuple[str, str]]:
    """Classes that differ only in case or punctuation, which is more often a slip than meant."""
    first: dict[str, str] = {}
    words = (name for name in names if any(map(str.isalpha, name)))
    return [(twin, n) for n in words if (twin := first.setdefault(name_key(n), n)) != n]
