"""A table of predictions: its rows matched to images, and each image's prediction in its cells."""

from __future__ import annotations

import dataclasses
import functools
import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from sartorius_cassava_datasets.errors import DataError, Fault, UsageError
from sartorius_cassava_datasets.evaluation.scored_split import ScoredSplit, size_of
from sartorius_cassava_datasets.io.ids import ID_ALIASES, column_of_ids
from sartorius_cassava_datasets.io.paths import PathLike
from sartorius_cassava_datasets.io.table_labels import flag_in
from sartorius_cassava_datasets.io.table_values import (
    is_missing,
    name_key,
    number_in,
    parse_float,
    parse_int,
    quoted,
)
from sartorius_cassava_datasets.io.tables import Column, read_table, table_bytes, table_columns
from sartorius_cassava_datasets.store.manifest import ExampleRow
from sartorius_cassava_datasets.tasks.arrays import check_probabilities
from sartorius_cassava_datasets.tasks.classes import words_of
from sartorius_cassava_datasets.tasks.column_names import (
    Role,
    counts_rows,
    names_class_column,
    role_of,
)
from sartorius_cassava_datasets.tasks.scoring import ANY_CLASS, ColumnInDoubt, Output, Part
from sartorius_cassava_datasets.tasks.target_scoring import RowScorer
from sartorius_cassava_datasets.wording import listed

if TYPE_CHECKING:
    import pandas as pd

PredictionColumns = tuple[str, ...]
"""The columns that hold a table's predictions: one, or one for each class."""

# How much of a table is sampled to find its ids, and to tell what a column holds.
_SAMPLED_FOR_IDS = 200
_SAMPLED_CELLS = 100


@dataclasses.dataclass(frozen=True)
class TableCells:
    """A table of predictions as it was given, column by column."""

    file: str
    columns: Mapping[str, Sequence[object] | np.ndarray]
    """A file's cells are text. A DataFrame's may be numbers or arrays too."""
    lines: Sequence[int]
    faults: Sequence[Fault] = ()
    targets: Sequence[int] = ()
    """In a long table, the number of the target or label that each row is about."""

    def cell(self, column: str, row: int) -> Any:
        """A cell as text, unless a DataFrame holds a model's output in it."""
        value = self.columns[column][row]
        if isinstance(value, bytes):
            return value.decode(errors="replace")
        return str(value).strip() if isinstance(value, str | int | float | np.generic) else value

    def refusal(self, problem: str, remedy: str) -> DataError:
        """The error for a table that cannot be read at all."""
        return DataError("The predictions cannot be read.", [Fault(self.file, problem, remedy)])


def existing_table(path: PathLike) -> bytes:
    """A table's bytes. A missing file is a fault of the data."""
    try:
        return table_bytes(path)
    except (FileNotFoundError, IsADirectoryError):
        fault = Fault(os.fspath(path), "there is no such file", "Give the path of a CSV file.")
        raise DataError("A table cannot be read.", [fault]) from None


def read_cells(path: PathLike, scored: ScoredSplit) -> TableCells:
    """The cells of a file."""
    file, data = os.fspath(path), existing_table(path)
    names = table_columns(data, file, column_of_ids(scored.id_column))
    # The reader takes the first column that it is asked for as the id.
    id_first = dict.fromkeys([*_named_for_ids(names, scored), *names])
    table = read_table(data, file, [Column(name) for name in id_first])
    columns = {name: [row[name] for row in table.rows] for name in names}
    return TableCells(file, columns, [row.line for row in table.rows], table.faults)


def frame_cells(frame: pd.DataFrame | pd.Series) -> TableCells:
    """The cells of a pandas DataFrame or Series. Its rows count from 0, as `iloc` does."""
    import pandas as pd

    if isinstance(frame, pd.Series):
        frame = frame.to_frame()
    # An unnamed index of numbers may be mere positions, so it is not taken for ids.
    keyed = any(frame.index.names) or frame.index.dtype.kind not in "iu"
    if keyed and not set(frame.index.names) & set(frame.columns):
        names = [name or f"row label {n}" for n, name in enumerate(frame.index.names)]
        frame = frame.rename_axis(names).reset_index()
    columns = {str(name): _column_cells(column) for name, column in frame.items()}
    cells = TableCells("the DataFrame", columns, range(len(frame)))
    if len(columns) < frame.shape[1]:
        raise cells.refusal("two columns have the same name", "Rename or drop one.")
    return cells


def _column_cells(column: pd.Series) -> Sequence[object] | np.ndarray:
    """A DataFrame's column, in which a missing value is empty text, as in a file."""
    if column.hasnans or column.dtype.kind not in "iuf":
        return column.astype(object).where(column.notna(), "").tolist()
    return column.to_numpy()


def _named_for_ids(columns: Iterable[str], scored: ScoredSplit) -> list[str]:
    """The columns that are named as ids, the likeliest first.

    `index` is not among them, since `reset_index` gives that name to positions.
    """
    keys = dict.fromkeys(
        map(name_key, (scored.id_column, "image_id", scored.columns[0], *ID_ALIASES))
    )
    return [name for key in keys if key != "index" for name in columns if name_key(name) == key]


def find_key(cells: TableCells, scored: ScoredSplit) -> str:
    """The column that says which image a row is about: ids if there are any, else `index`."""
    rows = range(0, len(cells.lines), len(cells.lines) // _SAMPLED_FOR_IDS + 1)

    @functools.cache
    def texts(column: str) -> list[str]:
        values = (cells.cell(column, row) for row in rows)
        return [text for text in values if isinstance(text, str)]

    @functools.cache
    def matches(column: str) -> int:
        return sum(map(scored.knows, set(texts(column))))

    index = next(filter(_is_index, cells.columns), None)
    named = _named_for_ids(cells.columns, scored)
    ids_are_index = index is not None and _is_index(scored.id_column)
    if named and (not ids_are_index or any(matches(name) for name in named)):
        return max(named, key=matches)
    others = [name for name in cells.columns if not counts_rows(name)][:_SAMPLED_FOR_IDS]
    best = max(others, key=matches, default="")
    if index and (ids_are_index or not best):
        return index
    if index and 2 * matches(best) <= len(set(texts(index))):
        return index
    if not best or 4 * matches(best) <= min(len(rows), len(scored.images)):
        # A DataFrame that is indexed by its ids saves them under no name.
        for name in filter(counts_rows, cells.columns):
            if matches(name) and not all(map(str.isdecimal, texts(name))):
                return name
        raise cells.refusal(
            f"no column holds the images' ids, of {listed(list(map(quoted, cells.columns)))}",
            f"Give the ids in a column {scored.id_column!r}, under a header row; or give each "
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


def _holds_indexes(cells: TableCells, key: str, scored: ScoredSplit) -> bool:
    """Whether the key holds examples' indexes.

    A column `index` holds ids where the dataset calls its ids so, or where it holds text.
    """
    if not _is_index(key) or _is_index(scored.id_column):
        return False
    column = cells.columns[key]
    return len(column) > 0 and number_in(str(column[0])) is not None


def match_rows(
    cells: TableCells, key: str, scored: ScoredSplit
) -> tuple[dict[ExampleRow, list[int]], list[Fault]]:
    """The rows of each image that has any, in the split's order; and the ids that fit none."""
    rows: dict[ExampleRow, list[int]] = {image: [] for image in scored.images}
    faults: dict[str, Fault] = {}
    by_index = _holds_indexes(cells, key, scored)
    for row, line in enumerate(cells.lines):
        # One fault for each id, because an image may have hundreds of rows.
        if (text := str(cells.cell(key, row))) not in faults:
            try:
                rows[scored.find(parse_int(text) if by_index else text)].append(row)
            except ValueError as error:
                remedy = "Check the id and the config's fold, or delete the row."
                faults[text] = Fault(cells.file, str(error), remedy, line)
    return {image: numbers for image, numbers in rows.items() if numbers}, list(faults.values())


class CellError(ValueError):
    """A malformed prediction, with the row that it is in."""

    def __init__(self, problem: str, row: int) -> None:
        super().__init__(problem)
        self.row = row


@dataclasses.dataclass(frozen=True, eq=False)
class MatchedTable:
    """A table whose rows are matched to images."""

    cells: TableCells
    key: str
    rows: Mapping[ExampleRow, Sequence[int]]
    scored: ScoredSplit

    def filled(self, column: str) -> list[tuple[object, ExampleRow]]:
        """Some of a column's cells that are not empty, from all over the table."""
        for images in (self._some_images, self.rows):
            cells = ((self.cells.cell(column, self.rows[image][0]), image) for image in images)
            filled = [(cell, image) for cell, image in cells if not self._is_empty(cell)]
            if filled:
                break
        return filled[:: len(filled) // _SAMPLED_CELLS + 1]

    @functools.cached_property
    def _some_images(self) -> list[ExampleRow]:
        return list(self.rows)[:: len(self.rows) // _SAMPLED_CELLS + 1]

    def _is_empty(self, cell: object) -> bool:
        """Whether a cell holds nothing. "none" may be the name of a class."""
        if not isinstance(cell, str):
            return False
        return is_missing(cell) and cell not in self.scored.scorer.classes

    @functools.cached_property
    def class_column(self) -> str | None:
        """Where masks or objects have classes, the column with each row's."""
        scorer = self.scored.scorer
        if not scorer.CELLS.row_per_class or len(scorer.classes) < 2:
            return None
        roles = {name: role_of(name, ()) for name in self.cells.columns if name != self.key}
        candidates = [
            name
            for name, role in roles.items()
            if role in (Role.PREDICTION, Role.TARGET, Role.UNKNOWN)
            and not counts_rows(name)
            and self._holds_classes(name)
        ]
        predicted = [name for name in candidates if roles[name] is Role.PREDICTION]
        candidates = predicted or list(filter(names_class_column, candidates)) or candidates
        if len(candidates) > 1:
            problem = f"{listed(list(map(quoted, candidates)))} may each hold the rows' classes"
            raise self.cells.refusal(problem, "Call only the right one 'class'.")
        return candidates[0] if candidates else None

    def _holds_classes(self, column: str) -> bool:
        texts = [str(cell) for cell, _ in self.filled(column)]
        if names_class_column(column):  # A cell that is no class is then a fault of its row.
            return True
        return bool(texts) and None not in map(self.scored.scorer.classes.find, texts)

    def answer(
        self, columns: PredictionColumns, image: ExampleRow, *, strict: bool = True
    ) -> object:
        """An image's prediction, from its cells in these columns. Raises CellError.

        Without `strict`, objects may overlap, as true ones do.
        """
        scorer, rows, size = self.scored.scorer, self.rows[image], size_of(image)
        if self.cells.targets and isinstance(scorer, RowScorer):
            return self._long_answer(scorer, columns, image)
        parts: list[Part] = []
        rows_of_parts: list[int] = []
        row = rows[0]
        try:
            for row in rows:
                cells = [self.cells.cell(column, row) for column in columns]
                if len(cells) > 1:
                    row_parts = scorer.parse_columns(cells, size)
                elif isinstance(cells[0], str):
                    row_parts = [(self._class_of(row), self.parse(columns[0], cells[0], image))]
                elif len(rows) == 1:
                    return self.scored.accept(cells[0], image)
                else:
                    raise ValueError(f"the id {quoted(image.image_id)} is repeated")
                if not scorer.CELLS.row_per_object:
                    seen = [class_number for class_number, _ in parts]
                    if row_parts[0][0] in seen:
                        line = self.cells.lines[rows_of_parts[seen.index(row_parts[0][0])]]
                        image_id = quoted(image.image_id)
                        raise ValueError(f"the id {image_id} is repeated from row {line}")
                parts += row_parts
                rows_of_parts += [row] * len(row_parts)
            if strict and (overlap := scorer.find_overlap(parts)):
                first, row = (rows_of_parts[number] for number in overlap)
                raise ValueError(
                    f"this prediction for {quoted(image.image_id)} overlaps the one in row "
                    f"{self.cells.lines[first]}, and a pixel may belong to one only"
                )
            return scorer.join(parts, size, self.scored.thresholds(image))
        except UsageError:
            raise
        except ValueError as error:
            raise CellError(str(error), row) from None

    def _long_answer(
        self, scorer: RowScorer, columns: PredictionColumns, image: ExampleRow
    ) -> object:
        rows, size = self.rows[image], size_of(image)
        rows_of_targets: dict[int, int] = {}
        parts: list[Part] = []
        for row in rows:
            number, cell = self.cells.targets[row], self.cells.cell(columns[0], row)
            name = scorer.classes.names[number]
            if (first := rows_of_targets.setdefault(number, row)) != row:
                where = f"{name} of {quoted(image.image_id)}"
                raise CellError(f"the {where} is repeated from row {self.cells.lines[first]}", row)
            try:
                if len(columns) > 1:
                    texts = [str(self.cells.cell(column, row)) for column in columns]
                    cell = scorer.parse_row_columns(number, texts, size)
                elif isinstance(cell, str):
                    cell = scorer.parse_row(number, cell, size)
                parts.append((number, cell))
            except ValueError as error:
                raise CellError(f"for {name}, {error}", row) from None
        try:
            return scorer.join_rows(parts, size, self.scored.thresholds(image))
        except ValueError as error:
            raise CellError(str(error), rows[0]) from None

    def _class_of(self, row: int) -> int:
        text = str(self.cells.cell(self.class_column, row)) if self.class_column else ""
        classes = self.scored.scorer.classes
        return ANY_CLASS if is_missing(text) and classes.find(text) is None else classes.parse(text)

    def answers(self, columns: PredictionColumns) -> Iterator[object]:
        """Each image's prediction, or None where its cells are malformed."""
        for image in self.rows:
            try:
                yield self.answer(columns, image, strict=False)
            except CellError:
                yield None

    def parse(self, column: str, text: str, image: ExampleRow) -> Output:
        """A cell of a lone column, which may be named for the class whose probability it holds."""
        if self.cells.targets and isinstance(scorer := self.scored.scorer, RowScorer):
            return scorer.parse_row(self.cells.targets[self.rows[image][0]], text, size_of(image))
        if column not in self._owners:
            self._owners[column] = self._owner(column)
        if column in self._logit_columns:
            text = str(0.5 + math.tanh(parse_float(text) / 2) / 2)  # The sigmoid.
        if (owner := self._owners[column]) is None:
            return self.scored.scorer.parse(text, size_of(image))
        flag = flag_in(text)
        probability = parse_float(text) if flag is None else flag
        scores = np.full(len(self.scored.scorer.classes), 1.0 - probability)
        scores[owner] = probability
        check_probabilities(scores[owner : owner + 1])
        return scores

    def numbers(self, column: str) -> list[float]:
        """The numbers among some of a column's cells, unless cells hold runs."""
        if not self.scored.scorer.CELLS.are_numbers:
            return []
        numbers = (number_in(cell) for cell, _ in self.filled(column) if isinstance(cell, str))
        return [number for number in numbers if number is not None]

    @functools.cached_property
    def _logit_columns(self) -> set[str]:
        """The columns with one logit for two classes, by their names and their numbers."""
        if not self.scored.scorer.takes_logit:
            return set()
        named = (name for name in self.cells.columns if {"logit", "logits"} & {*words_of(name)})
        return {name for name in named if any(not 0 <= n <= 1 for n in self.numbers(name))}

    def check_cells(self, column: str) -> None:
        """Refuses a column whose cells, each of which may be valid, are of another form."""
        try:
            texts = [cell for cell, _ in self.filled(column) if isinstance(cell, str)]
            self.scored.scorer.check_cells(texts)
        except ColumnInDoubt as doubt:
            problem = f"in the column {quoted(column)}, {doubt.problem}"
            raise self.cells.refusal(problem, doubt.remedy) from None

    def check_class_is_known(self, column: str) -> None:
        """Refuses a lone probability that only the alphabet gives to a class such as "normal"."""
        has_fractions = any(0 < number < 1 for number in self.numbers(column))
        if not has_fractions and column not in self._logit_columns:
            return
        try:
            self.scored.scorer.check_unnamed_probability(column)
        except ColumnInDoubt as doubt:
            if self._owner(column) is None:
                raise self.cells.refusal(doubt.problem, doubt.remedy) from None

    @functools.cached_property
    def _owners(self) -> dict[str, int | None]:
        return {}

    def _owner(self, column: str) -> int | None:
        """The class whose probability a lone column holds, by its name."""
        scorer, classes = self.scored.scorer, self.scored.scorer.classes
        texts = [cell for cell, _ in self.filled(column) if isinstance(cell, str)]
        numbers = [number_in(text) if flag_in(text) is None else flag_in(text) for text in texts]
        if not numbers:
            return None
        are_probabilities = all(number is not None and 0 <= number <= 1 for number in numbers)
        if not are_probabilities and column not in self._logit_columns:
            return None
        if all(text in classes for text in texts) and column in self.scored.columns:
            return None
        try:
            return scorer.class_of_column(column)
        except ColumnInDoubt as doubt:
            raise self.cells.refusal(doubt.problem, doubt.remedy) from None


def describe(columns: Sequence[str]) -> str:
    """Names columns for a message: the only one, or the first and the last."""
    ends = [columns[0], columns[-1]] if len(columns) > 2 else columns
    return " ... ".join(map(quoted, ends))
