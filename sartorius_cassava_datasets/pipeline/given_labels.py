"""A table of corrected, soft or pseudo labels."""

from __future__ import annotations

import dataclasses
import json
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from sartorius_cassava_datasets.errors import DataError, Fault, UsageError, warn
from sartorius_cassava_datasets.io.ids import IdMatcher, UnknownId, column_of_ids
from sartorius_cassava_datasets.io.table_labels import flag_in, group_column_key
from sartorius_cassava_datasets.io.table_values import (
    name_key,
    parse_float,
    quoted,
)
from sartorius_cassava_datasets.io.tables import (
    Column,
    Row,
    Table,
    read_table,
    table_bytes,
    table_columns,
)
from sartorius_cassava_datasets.tasks.protocols.evaluating import Relabelled
from sartorius_cassava_datasets.tasks.protocols.storing import Classifying
from sartorius_cassava_datasets.wording import counted, listed

_MOST_FAULTS = 10


@dataclasses.dataclass(frozen=True)
class GivenLabels:
    by_id: dict[str, Any]
    """A class's number, a float32 share for each class, or a value."""
    soft: bool
    groups: dict[str, str] = dataclasses.field(default_factory=dict)
    """By id, the cells of the dataset's group column, if the table has it."""


def read_labels(labels: Any, task: Relabelled, ids: Iterable[str]) -> GivenLabels:
    """Reads a path or a DataFrame. Rows that name none of `ids` are counted, and not used."""
    data, file = _as_bytes(labels)
    id_column = column_of_ids(task.traits.id_column)
    header = table_columns(data, file, id_column)
    columns, by_class = _target_columns(task, header, file)
    key = group_column_key(task.traits.group) if task.traits.group else None
    group = [name for name in header if group_column_key(name) == key and name not in columns][:1]
    table = read_table(data, file, [id_column, *map(Column, [*columns, *group])])
    groups: dict[str, str] = {}
    parse, is_label = _parser(task, table, columns, by_class), isinstance(task, Classifying)
    matcher, faults, absent = IdMatcher(ids), list(table.faults), []
    by_id: dict[str, Any] = {}
    for row in table.rows:
        try:
            image_id = matcher.match(row["image_id"])
        except UnknownId as error:
            absent.append(f"row {row.line}: {error}")
            continue
        except ValueError as error:
            faults.append(Fault(file, str(error), "Correct or delete the row.", row.line))
            continue
        if group and row[group[0]]:
            groups[image_id] = row[group[0]]
        try:
            value = parse(row)
            earlier = by_id.setdefault(image_id, value)
            if np.ndim(value) and not by_class:  # Rows of several labels add up, as in `create`.
                by_id[image_id] = np.maximum(earlier, value)
            elif not np.array_equal(earlier, value):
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
    return GivenLabels(by_id, soft=by_class and is_label, groups=groups)


def _as_bytes(labels: Any) -> tuple[bytes, str]:
    if isinstance(labels, str | os.PathLike):
        return table_bytes(labels), os.fspath(labels)
    if not hasattr(labels, "to_csv"):
        raise UsageError(f"labels must be a path or a DataFrame, not {type(labels).__name__}.")
    named_index = any(name is not None for name in labels.index.names)
    cells = labels.apply(lambda column: column.map(_cell) if column.dtype == object else column)
    return cells.to_csv(index=named_index).encode(), "the DataFrame"


def _cell(value: Any) -> Any:
    """Several labels may be a tuple, as `to_frame` gives them."""
    if isinstance(value, tuple | list | set | np.ndarray):
        return json.dumps([str(item) for item in value])
    return value


def _target_columns(
    task: Relabelled, header: Sequence[str], file: str
) -> tuple[Sequence[str], bool]:
    """The columns to read, and whether they are one for each class."""
    classes = task.scorer().classes
    keys = {name_key(name) for name in ("label", task.feature, *task.traits.submission_columns[1:])}
    single = [column for column in header if name_key(column) in keys]
    sets = classes.column_sets([column for column in header if column not in single])
    if len(sets) > 1 or (not sets and len(single) != 1):
        found = listed(
            [", ".join(columns[:2]) + ", ..." for columns in sets] or single or ["neither"]
        )
        raise DataError(
            f"{file} must have one column {task.targets[0]!r}, or one set with a column for each "
            f"class. It has {found}."
        )
    if sets and single:
        warn(
            f"{file} has {single[0]!r} and a column for each class. Those columns are used; "
            f"drop them to train on {single[0]!r}."
        )
    return (sets[0], True) if sets else (single, False)


def _parser(
    task: Relabelled, table: Table, columns: Sequence[str], by_class: bool
) -> Callable[[Row], Any]:
    if by_class:
        sum_to_one = isinstance(task, Classifying)
        return lambda row: _shares([row[name] for name in columns], sum_to_one=sum_to_one)
    parse = task.label_parser(table, columns[0])
    return lambda row: parse(row[columns[0]])


def _shares(texts: Sequence[str], *, sum_to_one: bool) -> np.ndarray:
    """An ensemble's probabilities seldom sum to 1, so a label's are scaled until they do."""
    flags = map(flag_in, texts)
    values = np.array(
        [
            parse_float(text) if flag is None else flag
            for text, flag in zip(texts, flags, strict=True)
        ]
    )
    if values.min() < 0 or values.max() > 1 or (sum_to_one and not values.any()):
        raise ValueError(f"{values.round(3).tolist()[:8]} are not probabilities")
    return (values / values.sum() if sum_to_one else values).astype(np.float32)
