"""An image's prediction, as some columns of a table give it."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.formats.table_labels import flag_in
from sartorius_cassava_datasets.formats.table_values import (
    is_missing,
    number_in,
    parse_float,
    quoted,
)
from sartorius_cassava_datasets.kinds.arrays import check_probabilities
from sartorius_cassava_datasets.kinds.classes import words_of
from sartorius_cassava_datasets.kinds.scorers.base import ANY_CLASS, Part
from sartorius_cassava_datasets.kinds.scorers.plain import ClassScorer, LabelScorer
from sartorius_cassava_datasets.scoring.cells import Cells
from sartorius_cassava_datasets.scoring.column_names import (
    Role,
    class_named,
    class_of_probability,
    counts_rows,
    names_class_column,
    renaming,
    role_of,
)
from sartorius_cassava_datasets.scoring.task import Task, size_of
from sartorius_cassava_datasets.store.manifest import ExampleRow
from sartorius_cassava_datasets.wording import listed

Reading = tuple[str, ...]
"""One column, or one for each class."""

_LOOKED_AT = 100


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

    def filled(self, column: str) -> list[tuple[Any, ExampleRow]]:
        """Some of a column's cells that are not empty, from all over the table."""
        for images in (self._some_images, self.rows):
            cells = ((self.cells.cell(column, self.rows[image][0]), image) for image in images)
            found = [(c, image) for c, image in cells if not self._is_empty(c)]
            if found:
                break
        return found[:: len(found) // _LOOKED_AT + 1]

    @functools.cached_property
    def _some_images(self) -> list[ExampleRow]:
        return list(self.rows)[:: len(self.rows) // _LOOKED_AT + 1]

    def _is_empty(self, cell: Any) -> bool:
        """A class may be called "none"."""
        if not isinstance(cell, str):
            return False
        return is_missing(cell) and cell not in self.task.scorer.classes.names

    @functools.cached_property
    def class_column(self) -> str | None:
        """Where masks or objects have classes, the column with each row's."""
        scorer = self.task.scorer
        if not scorer.RUNS or len(scorer.classes) < 2:
            return None
        roles = {name: role_of(name, ()) for name in self.cells.columns if name != self.key}
        found = [
            name
            for name, role in roles.items()
            if role in (Role.PREDICTION, Role.TARGET, Role.UNKNOWN)
            and not counts_rows(name)
            and self._holds_classes(name)
        ]
        predicted = [name for name in found if roles[name] is Role.PREDICTION]
        found = predicted or list(filter(names_class_column, found)) or found
        if len(found) > 1:
            problem = f"{listed(list(map(quoted, found)))} may each hold the rows' classes"
            raise self.cells.refusal(problem, "Call only the right one 'class'.")
        return found[0] if found else None

    def _holds_classes(self, column: str) -> bool:
        texts = [str(cell) for cell, _ in self.filled(column)]
        if names_class_column(column):  # A cell that is no class is then a fault of its row.
            return True
        return bool(texts) and None not in map(self.task.scorer.classes.find, texts)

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
                    found = [(self._class_of(row), self.parse(reading[0], cells[0], image))]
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

    def answers(self, reading: Reading) -> Iterator[Any]:
        """None for an image whose cells are malformed."""
        for image in self.rows:
            try:
                yield self.answer(reading, image, strict=False)
            except CellError:
                yield None

    def parse(self, column: str, text: str, image: ExampleRow) -> Any:
        """A cell of a lone column, which may be named for the class whose probability it holds."""
        if column not in self._owners:
            self._owners[column] = self._owner(column)
        if column in self._logit_columns:
            text = str(0.5 + math.tanh(parse_float(text) / 2) / 2)  # The sigmoid.
        if (owner := self._owners[column]) is None:
            return self.task.scorer.parse(text, size_of(image))
        flag = flag_in(text)
        probability = parse_float(text) if flag is None else flag
        scores = np.full(len(self.task.scorer.classes), 1.0 - probability)
        scores[owner] = probability
        check_probabilities(scores[owner : owner + 1])
        return scores

    def numbers(self, column: str) -> list[float]:
        """Those among some of a column's cells, unless cells hold runs."""
        if self.task.scorer.RUNS:
            return []
        numbers = (number_in(cell) for cell, _ in self.filled(column) if isinstance(cell, str))
        return [number for number in numbers if number is not None]

    @functools.cached_property
    def _logit_columns(self) -> set[str]:
        """Those with one logit for two classes, by their names and their numbers."""
        if not isinstance(self.task.scorer, LabelScorer) or len(self.task.scorer.classes) != 2:
            return set()
        named = (name for name in self.cells.columns if {"logit", "logits"} & {*words_of(name)})
        return {name for name in named if any(not 0 <= n <= 1 for n in self.numbers(name))}

    def check_class_is_known(self, column: str) -> None:
        """Refuses a lone probability that only the alphabet gives to a class such as "normal"."""
        scorer = self.task.scorer
        if not isinstance(scorer, LabelScorer) or len(scorer.classes) != 2 or scorer.positive:
            return
        has_fractions = any(0 < number < 1 for number in self.numbers(column))
        if (has_fractions or column in self._logit_columns) and self._owner(column) is None:
            names = listed(list(map(quoted, scorer.classes.names)), "or")
            problem = f"the column {quoted(column)} may hold the probability of {names}"
            raise self.cells.refusal(problem, renaming(scorer.classes))

    @functools.cached_property
    def _owners(self) -> dict[str, int | None]:
        return {}

    def _owner(self, column: str) -> int | None:
        """The class whose probability a lone column holds, by its name."""
        scorer, classes = self.task.scorer, self.task.scorer.classes
        texts = [cell for cell, _ in self.filled(column) if isinstance(cell, str)]
        numbers = [number_in(text) if flag_in(text) is None else flag_in(text) for text in texts]
        if not isinstance(scorer, ClassScorer) or not numbers:
            return None
        are_probabilities = all(number is not None and 0 <= number <= 1 for number in numbers)
        if not are_probabilities and column not in self._logit_columns:
            return None
        if all(text in classes.names for text in texts) and column in self.task.columns:
            return None
        if isinstance(scorer, LabelScorer) and len(classes) == 2:
            try:
                return class_of_probability(column, classes)
            except ValueError as error:
                raise self.cells.refusal(str(error), renaming(classes)) from None
        owner = class_named(column, classes)
        if owner is not None and len(classes) > 1:
            problem = f"{quoted(column)} is about one of {len(classes)} classes only"
            raise self.cells.refusal(problem, "Give a column for each class, or one of classes.")
        return owner


def _scores(cells: Sequence[Any]) -> np.ndarray:
    try:
        if np.isfinite(scores := np.array(cells, np.float64)).all():
            return scores
    except (ValueError, TypeError):
        pass
    texts = list(map(str, cells))
    return np.array([parse_float(t) if flag_in(t) is None else flag_in(t) for t in texts], float)


def describe(reading: Reading) -> str:
    return " ... ".join(map(quoted, reading[:1] + reading[1:][-1:]))
