"""Which columns of a table hold the predictions. What they hold decides, since names cannot.

Out-of-fold files often keep the truth under the submission's own name, and that would score 1.
"""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from sartorius_cassava_datasets.errors import UsageError, warn
from sartorius_cassava_datasets.formats.table_values import (
    is_missing,
    name_key,
    parse_float,
    quoted,
)
from sartorius_cassava_datasets.kinds.classes import number_in
from sartorius_cassava_datasets.kinds.scorers.base import ANY_CLASS, Part
from sartorius_cassava_datasets.kinds.scorers.plain import Guess
from sartorius_cassava_datasets.scoring.cells import Cells
from sartorius_cassava_datasets.scoring.task import Task, size_of
from sartorius_cassava_datasets.store.configs import fold_of
from sartorius_cassava_datasets.store.manifest import ExampleRow
from sartorius_cassava_datasets.wording import listed

Reading = tuple[str, ...]
"""One column, or one for each class."""

_BOOKKEEPING = re.compile(r"(k|cv)?fold(id|no|num|idx)?|index|unnamed0|level0")
_CLASS_KEYS = ("class", "classid", "classname", "category", "categoryid")
_LOOKED_AT = 100
_CHOOSE = "Name the predictions with --columns (columns=)."


class CellError(ValueError):
    def __init__(self, problem: str, row: int) -> None:
        super().__init__(problem)
        self.row = row


@dataclasses.dataclass(frozen=True, eq=False)
class Sheet:
    """A table whose rows are matched to images."""

    cells: Cells
    key: str
    rows: Mapping[ExampleRow, Sequence[int]]
    task: Task

    def _filled(self, column: str) -> list[tuple[Any, ExampleRow]]:
        """Some of a column's cells that are not empty, from all over the table."""
        found = [
            (cell, image)
            for image, rows in self.rows.items()
            if not isinstance(cell := self.cells.cell(column, rows[0]), str) or not is_missing(cell)
        ]
        return found[:: len(found) // _LOOKED_AT + 1]

    @functools.cached_property
    def class_column(self) -> str | None:
        """Where masks or objects have classes, the column with each row's."""
        scorer = self.task.scorer
        if not scorer.RUNS or len(scorer.classes) < 2:
            return None
        others = [name for name in self.cells.columns if name != self.key]
        found = [name for name in others if name_key(name) in _CLASS_KEYS] or [
            name
            for name in others
            if not _BOOKKEEPING.fullmatch(name_key(name))
            and (filled := self._filled(name))
            and all(scorer.classes.find(str(cell)) is not None for cell, _ in filled)
        ]
        if len(found) > 1:
            problem = f"{listed(list(map(quoted, found)))} may each hold the rows' classes"
            raise self.cells.refusal(problem, "Call only the right one 'class'.")
        return found[0] if found else None

    def answer(self, reading: Reading, image: ExampleRow, *, strict: bool = True) -> Any:
        """Raises CellError. Without `strict`, objects may overlap, as true ones do."""
        scorer, rows, size = self.task.scorer, self.rows[image], size_of(image)
        parts: list[Part] = []
        places: list[int] = []
        row = rows[0]
        try:
            for row in rows:
                cells = [self.cells.cell(column, row) for column in reading]
                if len(cells) > 1 and not scorer.RUNS:
                    found: list[Part] = [(ANY_CLASS, _scores(cells))]
                elif len(cells) > 1:
                    found = list(enumerate(scorer.parse(str(cell), size) for cell in cells))
                elif isinstance(cells[0], str):
                    found = [(self._class_of(row), scorer.parse(cells[0], size))]
                elif len(rows) == 1:
                    return self.task.accept(cells[0], image)
                else:
                    raise ValueError(f"the id {quoted(image.image_id)} is repeated")
                if not scorer.SEVERAL_ROWS and found[0][0] in (seen := [n for n, _ in parts]):
                    line = self.cells.lines[places[seen.index(found[0][0])]]
                    raise ValueError(f"the id {quoted(image.image_id)} is repeated from row {line}")
                parts += found
                places += [row] * len(found)
            if strict and (overlap := scorer.find_overlap(parts)):
                first, row = (places[number] for number in overlap)
                raise ValueError(
                    f"this prediction for {quoted(image.image_id)} overlaps the one in row "
                    f"{self.cells.lines[first]}, and a pixel may belong to one only"
                )
            return scorer.join(parts, size, self.task.thresholds(image))
        except UsageError:
            raise
        except ValueError as error:
            raise CellError(str(error), row) from None

    def _class_of(self, row: int) -> int:
        text = str(self.cells.cell(self.class_column, row)) if self.class_column else ""
        classes = self.task.scorer.classes
        return ANY_CLASS if is_missing(text) and classes.find(text) is None else classes.parse(text)

    def _answers(self, reading: Reading) -> Iterator[Any]:
        """None for an image whose cells are malformed."""
        for image in self.rows:
            try:
                yield self.answer(reading, image, strict=False)
            except CellError:
                yield None

    def _agree(self, reading: Reading, others: Iterator[Any]) -> bool:
        return all(
            first is not None and second is not None and self.task.scorer.agree(first, second)
            for first, second in zip(self._answers(reading), others, strict=True)
        )

    def _is_truth(self, reading: Reading) -> bool:
        return self._agree(reading, map(self.task.truth, self.rows))

    def _has_scores(self, reading: Reading) -> bool:
        return any(isinstance(a, Guess) and a.scores is not None for a in self._answers(reading))

    def _share_valid(self, column: str) -> float:
        """The share of its filled cells that could be predictions. NaN if none is filled."""
        valid = []
        for cell, image in self._filled(column):
            try:
                if isinstance(cell, str):
                    self.task.scorer.parse(cell, size_of(image))
                valid.append(True)
            except ValueError:
                valid.append(False)
        return sum(valid) / len(valid) if valid else np.nan

    def _is_bookkeeping(self, column: str) -> bool:
        """Folds are small whole numbers, as classes are."""
        if column in (self.key, self.class_column):
            return True
        if column in self.task.scorer.classes.names or column in self.task.columns[1:]:
            return False
        if _BOOKKEEPING.fullmatch(name_key(column)):
            return True
        folds = [fold_of(image.split) for image in self.rows]
        return len(set(folds)) > 1 and all(
            str(self.cells.cell(column, rows[0])) == str(fold)
            for rows, fold in zip(self.rows.values(), folds, strict=True)
        ) and not _named_as_prediction(column)  # fmt: skip

    def named(self, columns: str | Sequence[str]) -> Reading:
        """The reading that the user asks for."""
        present, classes = list(self.cells.columns), self.task.scorer.classes
        if isinstance(columns, str):
            columns = [columns] if columns in present else columns.split(",")
        names = [str(name).strip() for name in columns]
        if absent := [name for name in names if name not in present]:
            raise UsageError(
                f"{self.cells.file} has no column {quoted(absent[0])}, only "
                f"{listed(list(map(quoted, present)), most=12)}."
            )
        if len(set(names)) != len(names) or len(names) not in (1, len(classes) or 1):
            each = f", or one for each of the {len(classes)} classes" * (len(classes) > 1)
            raise UsageError(f"columns must name one column{each}, not {listed(names) or 'none'}.")
        return next(iter(classes.column_sets(names)), tuple(names))

    def choose(self) -> Reading:
        """The one reading that is neither the truth nor the same as another."""
        free = [name for name in self.cells.columns if not self._is_bookkeeping(name)]
        if len(free) == 1:
            return (free[0],)
        sets = self.task.scorer.classes.column_sets(free)
        taken = {name for columns in sets for name in columns}
        shares = {name: self._share_valid(name) for name in free if name not in taken}
        nameless = self._nameless_set(list(shares))
        shares = {name: share for name, share in shares.items() if name not in nameless}
        expected = name_key(self.task.columns[-1])
        likely = [n for n, share in shares.items() if share > 0.5 or name_key(n) == expected]
        readings = [*sets, *filter(None, [nameless]), *((name,) for name in likely)]
        truths = [reading for reading in readings if self._is_truth(reading)]
        rest = [name for name in shares if name not in likely]
        if not (left := [reading for reading in readings if reading not in truths]):
            # Malformed or empty predictions must not leave the truth to be scored in their place.
            left = [(name,) for name in rest if _named_as_prediction(name)]
            doubtful = [(name,) for name in rest if shares[name] != 0 or self._has_fractions(name)]
            left = left or [*truths[:1], *doubtful] * bool(doubtful)
        if not left and truths:
            if rest:
                warn(
                    f"{self.cells.file}: {describe(truths[0])} is the truth itself. It was scored, "
                    f"since no predictions were found in {listed(list(map(quoted, rest)))}."
                )
            return truths[0]
        chosen = self._only(left, free)
        if chosen == nameless:
            names = listed(self.task.scorer.classes.names)
            warn(f"{self.cells.file}: {describe(chosen)} were read as {names}, in that order.")
        return chosen

    def _nameless_set(self, columns: Sequence[str]) -> Reading:
        """Columns of fractions that are as many as the classes, though not named for them."""
        found = tuple(filter(self._has_fractions, columns))
        return found if len(found) == len(self.task.scorer.classes) > 2 else ()

    def _has_fractions(self, column: str) -> bool:
        """Whether it could hold the scores of a class."""
        if self.task.scorer.RUNS:
            return False
        numbers = [number_in(str(cell)) for cell, _ in self._filled(column)]
        return any(number % 1 for number in numbers if number)

    def _only(self, readings: Sequence[Reading], free: Sequence[str]) -> Reading:
        if not readings:
            raise self.cells.refusal(
                f"no predictions were found in {listed(list(map(quoted, free))) or 'any column'}",
                f"Give a table with the columns {','.join(self.task.columns)}. {_CHOOSE}",
            )
        if len(readings) == 1:
            return readings[0]
        # A class beside the scores that it came from is one reading, and scores suit more metrics.
        best = next(filter(self._has_scores, readings), readings[0])
        rivals = [r for r in readings if r != best and not self._agree(r, self._answers(best))]
        if rivals:
            ways = listed([describe(reading) for reading in (best, *rivals)], "or")
            problem = f"it can be read in two ways or more: the predictions may be {ways}"
            raise self.cells.refusal(problem, _CHOOSE)
        return best


def _named_as_prediction(column: str) -> bool:
    return bool(re.search("pred|oof|yhat", name_key(column)))


def _scores(cells: Sequence[Any]) -> np.ndarray:
    try:
        if np.isfinite(scores := np.array(cells, np.float64)).all():
            return scores
    except (ValueError, TypeError):
        pass
    return np.array([parse_float(str(cell)) for cell in cells])


def describe(reading: Reading) -> str:
    return " ... ".join(map(quoted, reading[:1] + reading[1:][-1:]))
