"""A table of corrected, soft or pseudo labels."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from sartorius_cassava_datasets.errors import DataError, Fault, UsageError, warn
from sartorius_cassava_datasets.formats.ids import IdMatcher
from sartorius_cassava_datasets.formats.table_values import name_key, parse_float, quoted
from sartorius_cassava_datasets.formats.tables import (
    Column,
    Row,
    read_table,
    table_bytes,
    table_columns,
)
from sartorius_cassava_datasets.kinds.base import Kind
from sartorius_cassava_datasets.kinds.label import Label
from sartorius_cassava_datasets.wording import counted, listed

_ID = Column("image_id", ("id", "image", "image_name", "filename", "file_name", "file"))
_MOST_FAULTS = 10


@dataclasses.dataclass(frozen=True)
class GivenLabels:
    by_id: dict[str, Any]
    """A class's number, a float32 share for each class, or a value."""
    soft: bool


def read_labels(labels: Any, kind: Kind, ids: Iterable[str]) -> GivenLabels:
    """Reads a path or a DataFrame. Rows that name none of `ids` are counted, and not used."""
    data, file = _as_bytes(labels)
    columns, parse, soft = _reading(kind, table_columns(data, file), file)
    table = read_table(data, file, [_ID, *map(Column, columns)])
    matcher, faults, absent = IdMatcher(ids), list(table.faults), []
    by_id: dict[str, Any] = {}
    for row in table.rows:
        try:
            image_id = matcher.match(row["image_id"])
        except ValueError as error:
            absent.append(f"row {row.line}: {error}")
            continue
        try:
            value = parse(row)
            if not np.array_equal(by_id.setdefault(image_id, value), value):
                raise ValueError("an earlier row gives it another label")
        except ValueError as error:
            problem = f"for the image {quoted(image_id)}, {error}"
            faults.append(Fault(file, problem, "Correct or delete the row.", row.line))
    if faults:
        count = counted(len(faults), "fault")
        raise DataError(f"The labels cannot be used: {count}.", faults[:_MOST_FAULTS])
    if not table.rows:
        warn(f"{file} has no rows, so no label is changed.")
    if absent and not by_id:
        raise DataError(f"No row of {file} names an image of the data, as in {absent[0]}.")
    if absent:
        warn(
            f"Not used: {counted(len(absent), 'row')} of {file} for other images, such as "
            f"{absent[0]}."
        )
    return GivenLabels(by_id, soft)


def _as_bytes(labels: Any) -> tuple[bytes, str]:
    if isinstance(labels, str | os.PathLike):
        return table_bytes(labels), os.fspath(labels)
    if not hasattr(labels, "to_csv"):
        raise UsageError(f"labels must be a path or a DataFrame, not {type(labels).__name__}.")
    named_index = any(name is not None for name in labels.index.names)
    cells = labels.apply(lambda column: column.map(_cell) if column.dtype == object else column)
    return cells.to_csv(index=named_index).encode(), "the DataFrame"


def _cell(value: Any) -> Any:
    """Several labels may be a tuple, as `to_frame` gives them. An underscore matches a space."""
    if isinstance(value, tuple | list):
        return " ".join("_".join(str(name).split()) for name in value)
    return value


def _reading(
    kind: Kind, header: Sequence[str], file: str
) -> tuple[Sequence[str], Callable[[Row], Any], bool]:
    """The columns to read, how, and whether they make one class's label soft."""
    classes, is_label = kind.scorer().classes, isinstance(kind, Label)
    keys = {name_key(name) for name in ("label", kind.feature, *kind.traits.submission_columns[1:])}
    single = [column for column in header if name_key(column) in keys]
    sets = classes.column_sets([column for column in header if column not in single])
    if len(sets) > 1 or (not sets and len(single) != 1):
        found = listed(
            [", ".join(columns[:2]) + ", ..." for columns in sets] or single or ["neither"]
        )
        raise DataError(
            f"{file} must have one column {kind.targets[0]!r}, or one set with a column for each "
            f"class. It has {found}."
        )
    if sets:
        if single:
            warn(
                f"{file} has {single[0]!r} and a column for each class. Those columns are used; "
                f"drop them to train on {single[0]!r}."
            )
        return (
            sets[0],
            lambda row: _shares([row[c] for c in sets[0]], sum_to_one=is_label),
            is_label,
        )

    def parse(row: Row) -> Any:
        text = row[single[0]]
        if is_label or not len(classes):
            return classes.parse(text) if is_label else parse_float(text)
        return np.isin(range(len(classes)), list(map(classes.parse, text.split()))).astype(
            np.float32
        )

    return single, parse, False


def _shares(texts: Sequence[str], *, sum_to_one: bool) -> np.ndarray:
    """An ensemble's probabilities seldom sum to 1, so a label's are scaled until they do."""
    values = np.array(list(map(parse_float, texts)))
    if values.min() < 0 or values.max() > 1 or (sum_to_one and not values.any()):
        raise ValueError(f"{values.round(3).tolist()[:8]} are not probabilities")
    return (values / values.sum() if sum_to_one else values).astype(np.float32)
