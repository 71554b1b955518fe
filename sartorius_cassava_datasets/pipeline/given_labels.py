"""A table of corrected, soft or pseudo labels."""

from __future__ import annotations

import dataclasses
import json
import os
from collections.abc import Callable, Container, Iterable, Sequence
from typing import Any, NamedTuple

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
    by_feature: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)
    """For each target and id: a class's number, a float32 share for each class, or values."""
    soft: frozenset[str] = frozenset()
    """The labels that are given as shares."""
    groups: dict[str, str] = dataclasses.field(default_factory=dict)
    """By id, the cells of the dataset's group column, if the table has it."""

    def without(self, ids: Container[str]) -> GivenLabels:
        by_feature = {
            feature: {image_id: value for image_id, value in own.items() if image_id not in ids}
            for feature, own in self.by_feature.items()
        }
        return dataclasses.replace(self, by_feature=by_feature)


class _TargetColumns(NamedTuple):
    task: Relabelled
    names: Sequence[str]
    by_class: bool
    """Whether there is one for each class."""


def read_labels(labels: Any, tasks: Sequence[Relabelled], ids: Iterable[str]) -> GivenLabels:
    """Reads a path or a DataFrame, which has columns for one or more of the tasks.

    Rows that name none of `ids` are counted, and not used.
    """
    (data, file), traits = _as_bytes(labels), tasks[0].traits
    id_column = column_of_ids(traits.id_column)
    header = table_columns(data, file, id_column)
    targets = _columns_of_targets(tasks, header, file)
    columns = [name for target in targets for name in target.names]
    key = group_column_key(traits.group) if traits.group else None
    group = [name for name in header if group_column_key(name) == key and name not in columns][:1]
    table = read_table(data, file, [id_column, *map(Column, [*columns, *group])])
    parsers = [_parser(target, table) for target in targets]
    soft = (t.task.feature for t in targets if t.by_class and isinstance(t.task, Classifying))
    given = GivenLabels({target.task.feature: {} for target in targets}, frozenset(soft))
    matcher, faults, absent = IdMatcher(ids), list(table.faults), []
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
            given.groups[image_id] = row[group[0]]
        try:
            for target, parse in zip(targets, parsers, strict=True):
                _add(given.by_feature[target.task.feature], image_id, parse(row), target)
        except ValueError as error:
            problem = f"for the image {quoted(image_id)}, {error}"
            faults.append(Fault(file, problem, "Correct or delete the row.", row.line))
    if faults:
        count = counted(len(faults), "fault")
        raise DataError(f"The labels cannot be used: {count}.", faults[:_MOST_FAULTS])
    if not table.rows:
        warn(f"{file} has no rows, so no label is changed.")
    if absent and not any(given.by_feature.values()):
        raise DataError(f"No row of {file} names an image of the data, as in {absent[0]}.")
    if absent:
        warn(
            f"Not used: {counted(len(absent), 'row')} of {file} for other images, such as "
            f"{absent[0]}."
        )
    return given


def _add(
    by_id: dict[str, Any], image_id: str, value: float | np.ndarray, target: _TargetColumns
) -> None:
    earlier = by_id.setdefault(image_id, value)
    if target.task.ROWS_ADD_UP and not target.by_class:  # As in `create`.
        by_id[image_id] = np.maximum(earlier, value)
    elif not np.array_equal(earlier, value, equal_nan=True):
        raise ValueError("an earlier row gives it another label")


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


def _columns_of_targets(
    tasks: Sequence[Relabelled], header: Sequence[str], file: str
) -> list[_TargetColumns]:
    """Of several targets, each has the columns whose names start with its own, if any."""
    first = tasks[0]
    if len(tasks) == 1:
        names = ("label", first.feature, *first.traits.submission_columns[1:])
        return [_target_columns(first, names, header, file)]
    # The longest name first, so that "root_2" takes its columns before "root" can.
    found, free = [], list(header)
    for task in sorted(tasks, key=lambda task: -len(task.feature)):
        own = [name for name in free if name_key(name).startswith(name_key(task.feature))]
        free = [name for name in free if name not in own]
        if own:
            found.append(_target_columns(task, [task.feature], own, file))
    if not found:
        features = listed([repr(task.feature) for task in tasks], "or")
        raise DataError(f"{file} must have a column {features}. It has {listed(header)}.")
    return found


def _target_columns(
    task: Relabelled, names: Sequence[str], header: Sequence[str], file: str
) -> _TargetColumns:
    """One column with any of these names, or one for each class."""
    if f"{task.feature}_feature" in header:  # From `to_frame`, whose "height" is the image's.
        names = [f"{task.feature}_feature"]
    classes, keys = task.scorer().classes, set(map(name_key, names))
    single = [column for column in header if name_key(column) in keys]
    sets = classes.column_sets([column for column in header if column not in single])
    # The report's table of doubtful images has the stored values beside those that it suggests.
    sets = [own for own in sets if not all(name.startswith("stored_") for name in own)] or sets
    if len(sets) > 1 or (not sets and len(single) != 1):
        found = listed(
            [", ".join(columns[:2]) + ", ..." for columns in sets] or single or ["neither"]
        )
        each = f"of {listed(classes.names, most=8)}" if len(classes) else "class"
        raise DataError(
            f"{file} must have one column {task.targets[0]!r}, or one set with a column for each "
            f"{each}. It has {found}."
        )
    if sets and single:
        warn(
            f"{file} has {single[0]!r} and a column for each class. Those columns are used; "
            f"drop them to train on {single[0]!r}."
        )
    return _TargetColumns(task, sets[0] if sets else single, bool(sets))


def _parser(target: _TargetColumns, table: Table) -> Callable[[Row], float | np.ndarray]:
    task, columns, by_class = target
    if not by_class:
        parse = task.label_parser(table, columns[0])
        return lambda row: parse(row[columns[0]])
    sum_to_one = isinstance(task, Classifying)
    return task.columns_parser(table, columns) or (
        lambda row: _shares([row[name] for name in columns], sum_to_one=sum_to_one)
    )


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
