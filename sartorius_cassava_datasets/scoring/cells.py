"""A table of predictions, from a file or a DataFrame, with its rows matched to images."""

from __future__ import annotations

import dataclasses
import functools
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from sartorius_cassava_datasets.errors import DataError, Fault
from sartorius_cassava_datasets.formats.ids import ID_ALIASES, column_of_ids
from sartorius_cassava_datasets.formats.paths import PathLike
from sartorius_cassava_datasets.formats.table_values import name_key, number_in, parse_int, quoted
from sartorius_cassava_datasets.formats.tables import Column, read_table, table_bytes, table_columns
from sartorius_cassava_datasets.scoring.column_names import counts_rows
from sartorius_cassava_datasets.scoring.task import Task
from sartorius_cassava_datasets.store.manifest import ExampleRow
from sartorius_cassava_datasets.wording import listed

_LOOKED_AT = 200


@dataclasses.dataclass(frozen=True)
class Cells:
    file: str
    columns: Mapping[str, Sequence[Any]]
    """A file's cells are text. A DataFrame's may be numbers or arrays too."""
    lines: Sequence[int]
    faults: Sequence[Fault] = ()

    def cell(self, column: str, row: int) -> Any:
        """Text, unless it is a model's output."""
        value = self.columns[column][row]
        if isinstance(value, bytes):
            return value.decode(errors="replace")
        return str(value).strip() if isinstance(value, str | int | float | np.generic) else value

    def refusal(self, problem: str, remedy: str) -> DataError:
        return DataError("The predictions cannot be read.", [Fault(self.file, problem, remedy)])


def existing_table(path: PathLike) -> bytes:
    try:
        return table_bytes(path)
    except (FileNotFoundError, IsADirectoryError):
        fault = Fault(os.fspath(path), "there is no such file", "Give the path of a CSV file.")
        raise DataError("A table cannot be read.", [fault]) from None


def read_cells(path: PathLike, task: Task) -> Cells:
    file, data = os.fspath(path), existing_table(path)
    names = table_columns(data, file, column_of_ids(task.id_column))
    # The reader takes the first column that it is asked for as the id.
    id_first = dict.fromkeys([*_named_for_ids(names, task), *names])
    table = read_table(data, file, [Column(name) for name in id_first])
    columns = {name: [row[name] for row in table.rows] for name in names}
    return Cells(file, columns, [row.line for row in table.rows], table.faults)


def frame_cells(frame: Any) -> Cells:
    """Of a pandas DataFrame or Series. Its rows count from 0, as `iloc` does."""
    frame = frame if hasattr(frame, "columns") else frame.to_frame()
    # An unnamed index of numbers may be mere positions, so it is not taken for ids.
    keyed = any(frame.index.names) or frame.index.dtype.kind not in "iu"
    if keyed and not set(frame.index.names) & set(frame.columns):
        names = [name or f"row label {n}" for n, name in enumerate(frame.index.names)]
        frame = frame.rename_axis(names).reset_index()
    columns = {
        str(name): column.astype(object).where(column.notna(), "").tolist()
        if column.hasnans or column.dtype.kind not in "iuf"
        else column.to_numpy()
        for name, column in frame.items()
    }
    cells = Cells("the DataFrame", columns, range(len(frame)))
    if len(columns) < frame.shape[1]:
        raise cells.refusal("two columns have the same name", "Rename or drop one.")
    return cells


def _named_for_ids(columns: Iterable[str], task: Task) -> list[str]:
    """The likeliest first. `index` is not among them, since `reset_index` gives it to positions."""
    keys = dict.fromkeys(map(name_key, (task.id_column, "image_id", task.columns[0], *ID_ALIASES)))
    return [name for key in keys if key != "index" for name in columns if name_key(name) == key]


def find_key(cells: Cells, task: Task) -> str:
    """The column that says which image a row is about: ids if there are any, else `index`."""
    rows = range(0, len(cells.lines), len(cells.lines) // _LOOKED_AT + 1)

    @functools.cache
    def texts(column: str) -> list[str]:
        found = (cells.cell(column, row) for row in rows)
        return [text for text in found if isinstance(text, str)]

    @functools.cache
    def matches(column: str) -> int:
        return sum(map(task.knows, set(texts(column))))

    index = next(filter(_is_index, cells.columns), None)
    named = _named_for_ids(cells.columns, task)
    ids_are_index = index is not None and _is_index(task.id_column)
    if named and (not ids_are_index or any(matches(name) for name in named)):
        return max(named, key=matches)
    others = [name for name in cells.columns if not counts_rows(name)][:_LOOKED_AT]
    best = max(others, key=matches, default="")
    if index and (ids_are_index or not best):
        return index
    if index and 2 * matches(best) <= len(set(texts(index))):
        return index
    if not best or 4 * matches(best) <= min(len(rows), len(task.images)):
        # A DataFrame that is indexed by its ids saves them under no name.
        for name in filter(counts_rows, cells.columns):
            if matches(name) and not all(map(str.isdecimal, texts(name))):
                return name
        raise cells.refusal(
            f"no column holds the images' ids, of {listed(list(map(quoted, cells.columns)))}",
            f"Give the ids in a column {task.id_column!r}, under a header row; or give each "
            "example's `index` in a column of that name.",
        )
    for name in others:
        # Where ids are numbers, a column that counts the rows holds them all too.
        is_rival = matches(name) == matches(best) and texts(name) != texts(best)
        if is_rival and all(map(str.isdecimal, [*texts(name), *texts(best)])):
            problem = f"the images' ids may be {quoted(best)} or {quoted(name)}"
            raise cells.refusal(problem, "Call the right column 'image_id'.")
    return best


def _is_index(column: str) -> bool:
    return name_key(column) == "index"


def _holds_indexes(cells: Cells, key: str, task: Task) -> bool:
    """A column `index` holds ids where the dataset calls its ids so, or where it holds text."""
    if not _is_index(key) or _is_index(task.id_column):
        return False
    return any(number_in(str(cell)) is not None for cell in cells.columns[key][:1])


def match_rows(
    cells: Cells, key: str, task: Task
) -> tuple[dict[ExampleRow, list[int]], list[Fault]]:
    """The rows of each image that has any, in the task's order; and the ids that fit none."""
    rows: dict[ExampleRow, list[int]] = {image: [] for image in task.images}
    faults: dict[str, Fault] = {}
    by_index = _holds_indexes(cells, key, task)
    for row, line in enumerate(cells.lines):
        # One fault for each id, because an image may have hundreds of rows.
        if (text := str(cells.cell(key, row))) not in faults:
            try:
                rows[task.find(parse_int(text) if by_index else text)].append(row)
            except ValueError as error:
                remedy = "Check the id and the config's fold, or delete the row."
                faults[text] = Fault(cells.file, str(error), remedy, line)
    return {image: found for image, found in rows.items() if found}, list(faults.values())
