"""Long tables of predictions, which have a row for each target of each image."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence

from sartorius_cassava_datasets.errors import DataError, Fault
from sartorius_cassava_datasets.evaluation.prediction_tables import TableCells, find_key
from sartorius_cassava_datasets.evaluation.scored_split import ScoredSplit
from sartorius_cassava_datasets.io.table_values import quoted
from sartorius_cassava_datasets.tasks.target_names import part_id, short_names
from sartorius_cassava_datasets.tasks.target_scoring import RowScorer
from sartorius_cassava_datasets.wording import listed

_SAMPLED_ROWS = 20
_MOST_FAULTS = 10


def part_ids(cells: TableCells, scored: ScoredSplit) -> TableCells:
    """With each row's target, if its id ends in one or a column names it. Else it is unchanged."""
    if not isinstance(scored.scorer, RowScorer) or not cells.lines:
        return cells
    names = scored.scorer.classes.names
    numbers = {
        name.lower(): number
        for spelling in (short_names(names), names)
        for number, name in enumerate(spelling)
    }
    numbers |= {name: number for number, name in enumerate(names)}
    some_rows = range(0, len(cells.lines), len(cells.lines) // _SAMPLED_ROWS + 1)

    def is_joined(text: str) -> bool:
        parted = part_id(text, numbers)
        return parted is not None and scored.knows(parted.image) and not scored.knows(text)

    def is_name(text: str) -> bool:
        return text.lower() in numbers

    joined, naming = (
        [
            column
            for column in cells.columns
            if 2 * sum(test(str(cells.cell(column, row))) for row in some_rows) > len(some_rows)
        ]
        for test in (is_joined, is_name)
    )
    if all(name.isdecimal() for name in names):  # A column of 0 and 1 may as well be predictions.
        naming = [] if joined else naming[:1]
    columns = {name: own for name, own in cells.columns.items() if name not in naming}
    told = {name: _texts(cells, name) for name in naming}
    if not joined and not (naming and len(columns) > 1 and _repeats_ids(cells, scored)):
        return cells
    for name in joined:
        rows = [part_id(text, numbers) or (text, "", text) for text in _texts(cells, name)]
        columns[name], told[name] = [image for image, _, _ in rows], [own for _, _, own in rows]
    targets = _targets_of_rows(cells, list(told.values()), numbers, names)
    return dataclasses.replace(cells, columns=columns, targets=targets)


def _texts(cells: TableCells, column: str) -> list[str]:
    return [str(cells.cell(column, row)) for row in range(len(cells.lines))]


def _repeats_ids(cells: TableCells, scored: ScoredSplit) -> bool:
    return 3 * len(set(_texts(cells, find_key(cells, scored)))) <= 2 * len(cells.lines)


def _targets_of_rows(
    cells: TableCells,
    told: Sequence[Sequence[str]],
    numbers: Mapping[str, int],
    names: Sequence[str],
) -> list[int]:
    """`told` has the cells of each column that names the rows' targets. They must agree."""
    targets, faults = [], []
    for line, texts in zip(cells.lines, zip(*told, strict=True), strict=True):
        found = [numbers.get(text, numbers.get(text.lower(), -1)) for text in texts]
        targets.append(found[0])
        if -1 in found:
            problem = f"{quoted(texts[found.index(-1)])} names none of {listed(names, most=12)}"
            faults.append(Fault(cells.file, problem, "Correct or delete the row.", line))
        elif len(set(found)) > 1:
            problem = f"the row is about {listed(list(map(quoted, texts)))} at once"
            faults.append(Fault(cells.file, problem, "Correct one of them.", line))
    if faults:
        raise DataError("The predictions cannot be read.", faults[:_MOST_FAULTS])
    return targets
