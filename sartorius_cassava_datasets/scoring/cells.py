"""A table of predictions, from a file or a DataFrame, with its rows matched to images."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sartorius_cassava_datasets.errors import DataError, Fault
from sartorius_cassava_datasets.formats.paths import PathLike
from sartorius_cassava_datasets.formats.table_values import name_key, parse_int, quoted
from sartorius_cassava_datasets.formats.tables import Column, read_table, table_bytes, table_columns
from sartorius_cassava_datasets.scoring.task import Task
from sartorius_cassava_datasets.store.manifest import ExampleRow
from sartorius_cassava_datasets.wording import listed

_ID_KEYS = ("imageid", "id", "image", "imagename", "file", "filename")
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


def read_cells(path: PathLike) -> Cells:
    file, data = os.fspath(path), existing_table(path)
    names = table_columns(data, file, Column("image_id", _ID_KEYS))
    # The reader takes the first column that it is asked for as the id.
    id_first = sorted(names, key=lambda name: name_key(name) not in _ID_KEYS)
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


def find_key(cells: Cells, task: Task) -> str:
    """The column that says which image a row is about: ids if there are any, else `index`."""
    rows = range(0, len(cells.lines), len(cells.lines) // _LOOKED_AT + 1)

    def texts(column: str) -> set[str]:
        found = (cells.cell(column, row) for row in rows)
        return {text for text in found if isinstance(text, str)}

    def matches(column: str) -> int:
        return sum(map(task.knows, texts(column)))

    keys = (name_key(task.columns[0]), *_ID_KEYS)
    named = [name for key in keys for name in cells.columns if name_key(name) == key]
    index = next(filter(is_index, cells.columns), None)
    others = [name for name in cells.columns if name != index][:_LOOKED_AT]
    best = max(named or others, key=matches, default="")
    # `reset_index` calls mere positions "index" too, so ids under any name come first.
    if index and not named and (not best or 2 * matches(best) <= len(texts(index))):
        return index
    if not named and (not best or 4 * matches(best) <= min(len(rows), len(task.images))):
        raise cells.refusal(
            f"no column holds the images' ids, of {listed(list(map(quoted, cells.columns)))}",
            f"Give the ids in a column {task.columns[0]!r}, under a header row; or give each "
            "example's `index` in a column of that name.",
        )
    return best


def is_index(column: str) -> bool:
    return name_key(column) == "index"


def match_rows(
    cells: Cells, key: str, task: Task
) -> tuple[dict[ExampleRow, list[int]], list[Fault]]:
    """The rows of each image that has any, in the task's order; and the ids that fit none."""
    rows: dict[ExampleRow, list[int]] = {image: [] for image in task.images}
    faults: dict[str, Fault] = {}
    for row, line in enumerate(cells.lines):
        # One fault for each id, because an image may have hundreds of rows.
        if (text := str(cells.cell(key, row))) not in faults:
            try:
                rows[task.find(parse_int(text) if is_index(key) else text)].append(row)
            except ValueError as error:
                remedy = "Check the id and the config's fold, or delete the row."
                faults[text] = Fault(cells.file, str(error), remedy, line)
    return {image: found for image, found in rows.items() if found}, list(faults.values())
