"""The columns of a user's own table that are kept as features."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Literal

import numpy as np
import tensorflow_datasets as tfds

from sartorius_cassava_datasets.creation.source_images import SourceImages
from sartorius_cassava_datasets.errors import DataError, warn
from sartorius_cassava_datasets.io.dicom_cells import tag_column
from sartorius_cassava_datasets.io.image_rows import ImageRows
from sartorius_cassava_datasets.io.table_labels import class_name, is_blank
from sartorius_cassava_datasets.io.table_values import decimal_mark, is_missing, parse_float, quoted

ColumnType = Literal["int", "float", "text"]

_INTEGER = re.compile(r"-?(0|[1-9][0-9]*)")
_CODE = re.compile(r"0[0-9]|[0-9]+[eE][0-9]+$|\+")
_RESERVED = frozenset({
    "image", "image_id", "index", "fold", "original_size", "label", "labels", "value", "mask",
    "class_map", "instance_map", "instances", "runs", "pixel_size", "window", "split", "group",
})  # fmt: skip
_MOST_STRATA = 20
_LARGEST_EXACT = 2**24


def feature_name(column: str) -> str:
    """A column's feature: its own name, unless every dataset uses that or TFDS sees a path."""
    name = column.replace("/", "_")
    return f"source_{name}" if name in _RESERVED else name


def column_type(texts: Iterable[str], *, is_stratum: bool = False, decimal: str = "") -> ColumnType:
    """The first of "int", "float" and "text" that loses nothing. 007 and 1e5 are text."""
    cells = set(texts)
    filled = [text for text in cells if not is_missing(text)]
    try:
        numbers = [parse_float(text, decimal) for text in filled]
    except ValueError:
        return "text"
    if not filled or any(map(_CODE.match, filled)):
        return "text"
    largest = max(map(abs, numbers))
    if not all(map(_INTEGER.fullmatch, filled)):
        return "float" if largest < 1e38 else "text"
    if len(filled) == len(cells) and not (is_stratum and len(cells) > _MOST_STRATA):
        return "int" if largest < 2**63 else "text"
    return "float" if largest <= _LARGEST_EXACT else "text"


@dataclasses.dataclass(frozen=True)
class KeptColumn:
    """A column that is stored as a feature."""

    column: str
    type: ColumnType
    decimal: str = ""
    """The column's decimal mark, where a cell such as 1,200 needs it."""

    @functools.cached_property
    def name(self) -> str:
        return feature_name(self.column)

    def feature(self) -> tfds.features.FeatureConnector:
        unknown = {"int": "-1", "float": "NaN", "text": "empty"}[self.type]
        doc = f"The table's column {self.column!r}; {unknown} if unknown."
        if self.type == "text":
            return tfds.features.Text(doc=doc)
        return tfds.features.Scalar(dtype=np.int64 if self.type == "int" else np.float32, doc=doc)

    def read(self, rows: ImageRows) -> str | int | float:
        if self.type == "text":
            return rows.value(self.column, lambda text: None if is_blank(text) else text) or ""
        if self.type == "int":
            return rows.optional(self.column, _whole, -1)
        return rows.optional(self.column, lambda text: parse_float(text, self.decimal), math.nan)


def survey_column(inputs: SourceImages, column: str) -> KeptColumn:
    """Decides the type in which a column is stored."""
    # A name, however much it looks like a number.
    if column == inputs.arguments.group or column in inputs.arguments.per:
        return KeptColumn(column, "text")
    cells = inputs.cells(column)
    if column in inputs.arguments.tags and (tag := tag_column(column)):
        # The tag's type decides, so that a hidden test image's value fits too.
        if tag.is_text or any(" " in text for text in cells):
            return KeptColumn(column, "text")
        if tag.has_fractions and column_type(cells) == "int":
            return KeptColumn(column, "float")
    try:
        decimal = decimal_mark(cells, inputs.table.delimiter)
        cause = _odd_cell(cells, decimal)
    except ValueError as error:
        decimal, cause = "", str(error)
    if cause:
        warn(f"{inputs.describe(column)} is stored as text, not as numbers, because {cause}.")
        return KeptColumn(column, "text")
    is_stratum = column == inputs.arguments.stratify
    return KeptColumn(column, column_type(cells, is_stratum=is_stratum, decimal=decimal), decimal)


def fitting_test_cells(inputs: SourceImages, kept: KeptColumn, cells: set[str]) -> KeptColumn:
    """Stores whole numbers as floats where the test rows need that, and nothing is lost by it."""
    if kept.type != "int" or kept.column == inputs.arguments.stratify:
        return kept
    filled = {class_name(text) for text in cells if not is_missing(text)}
    needs_floats = not all(map(_INTEGER.fullmatch, filled))
    own = inputs.cells(kept.column)
    if inputs.arguments.has_test_table:  # A gap would be stored as -1, which may pass for a value.
        needs_floats |= "-1" in own or any(map(is_missing, cells))
    if needs_floats and max(abs(int(text)) for text in own) <= _LARGEST_EXACT:
        return dataclasses.replace(kept, type="float")
    return kept


def for_other_table(
    columns: Sequence[KeptColumn], cells: Callable[[str], set[str]], delimiter: str, file: str
) -> list[KeptColumn]:
    """The columns as another table spells them. It may have the other decimal mark."""
    floats = {kept.column: cells(kept.column) for kept in columns if kept.type == "float"}
    usual = max((kept.decimal for kept in columns), default="")
    try:
        common = decimal_mark(set().union(*floats.values()), delimiter, usual)
    except ValueError as error:
        if delimiter == ";":
            raise DataError(
                f"In {file}, {error}. Save it without points for thousands, or with commas between "
                "its cells."
            ) from None
        common = ""

    def respelled(kept: KeptColumn) -> KeptColumn:
        try:
            decimal = decimal_mark(floats.get(kept.column, ()), delimiter, common)
        except ValueError:  # The other columns have shown that points are decimal.
            decimal = ""
        return dataclasses.replace(kept, decimal=decimal)

    return list(map(respelled, columns))


def _odd_cell(texts: Iterable[str], decimal: str) -> str | None:
    """Why a column of mostly plain numbers is not one of numbers."""
    numbers, causes = 0, []
    for text in itertools.filterfalse(is_missing, texts):
        try:
            parse_float(text, decimal)
            if not _CODE.match(text):
                numbers += 1
        except ValueError as error:
            causes.append((text, str(error)))
    return min(causes)[1] if 0 < len(causes) <= numbers else None


def _whole(text: str) -> int:
    if not _INTEGER.fullmatch(name := class_name(text)):
        raise ValueError(f"{quoted(text)} is not a whole number")
    return int(name)


def parse_pixel_size(text: str) -> float:
    if (size := parse_float(text)) <= 0:
        raise ValueError(f"the pixel size {quoted(text)} is not above 0")
    return size


def parse_pixel_spacing(text: str) -> float:
    """Micrometres, from a DICOM tag's millimetres between rows and between columns."""
    sizes = [parse_pixel_size(part) for part in text.split()]
    if not math.isclose(min(sizes), max(sizes), rel_tol=1e-3):
        raise ValueError(f"the pixels are not square: {quoted(text)}")
    return 1000 * sizes[0]
