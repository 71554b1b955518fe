"""Which columns of a table hold the predictions.

Their names decide. The truth is looked at only to refuse, since an out-of-fold file often keeps it
under the submission's own name, and that would score 1.
"""

from __future__ import annotations

import collections
from collections.abc import Iterator, Mapping, Sequence, Set
from typing import Any

from sartorius_cassava_datasets.errors import DataError, UsageError
from sartorius_cassava_datasets.evaluation.prediction_tables import Reading, Sheet, describe
from sartorius_cassava_datasets.io.table_values import name_key, number_in, quoted
from sartorius_cassava_datasets.store.configs import fold_of
from sartorius_cassava_datasets.tasks.column_names import (
    Role,
    class_named,
    class_sets,
    counts_rows,
    role_of,
    shared_role,
)
from sartorius_cassava_datasets.wording import listed

_CHOOSE = "Name the predictions with --columns (columns=)."


def named_columns(sheet: Sheet, columns: str | Sequence[str]) -> Reading:
    """The columns that the user asks for. One that names a class is that class's in any place."""
    present, classes = list(sheet.cells.columns), sheet.scored.scorer.classes
    if isinstance(columns, str):
        columns = [columns] if columns in present else columns.split(",")
    names = [str(name).strip() for name in columns]
    if absent := [name for name in names if name not in present]:
        raise UsageError(
            f"{sheet.cells.file} has no column {quoted(absent[0])}, only "
            f"{listed(list(map(quoted, present)), most=12)}."
        )
    if len(set(names)) != len(names) or len(names) not in (1, len(classes) or 1):
        each = f", or one for each of the {len(classes)} classes" if len(classes) > 1 else ""
        raise UsageError(f"columns must name one column{each}, not {listed(names) or 'none'}.")
    if len(names) == 1:
        return tuple(names)
    return next(iter(classes.column_sets(names)), None) or _in_class_order(sheet, names)


def _in_class_order(sheet: Sheet, columns: Sequence[str]) -> Reading:
    """Each column under the class that it names. The others fill the gaps in their own order."""
    places = {class_named(column, sheet.scored.scorer.classes): column for column in columns}
    places.pop(None, None)
    others = (column for column in columns if column not in places.values())
    return tuple(places.get(number) or next(others) for number in range(len(columns)))


def choose_columns(sheet: Sheet) -> Reading:
    chosen = _likeliest(sheet)
    is_own = name_key(chosen[0]) in map(name_key, sheet.scored.columns[1:])
    names_class = class_named(chosen[0], sheet.scored.scorer.classes) is not None
    if shared_role(chosen) is not Role.TRUTH or is_own or names_class:
        return chosen
    # Some of Kaggle's submissions call their predictions `Expected`.
    if name_key(chosen[0]) == "expected" and not _is_truth(sheet, chosen):
        return chosen
    problem = f"it has no predictions, since {describe(chosen)} is named as the truth"
    raise sheet.cells.refusal(problem, f"Add a column 'pred'. {_CHOOSE}")


def _likeliest(sheet: Sheet) -> Reading:
    scored = sheet.scored
    own = {*scored.scorer.classes.names, *scored.columns[1:]}
    free = [
        name
        for name in sheet.cells.columns
        if name not in (sheet.key, sheet.class_column) and (name in own or not counts_rows(name))
    ]
    if len(free) == 1:
        return (free[0],)
    found = _by_role(sheet, free)
    return _by_prediction_names(sheet, found) or _by_elimination(sheet, found, free)


def _by_role(sheet: Sheet, columns: Sequence[str]) -> Mapping[Role, list[Reading]]:
    scored = sheet.scored
    found: dict[Role, list[Reading]] = collections.defaultdict(list)
    taken: set[str] = set()
    for reading in class_sets(columns, scored.scorer.classes):
        numbers = {number for column in reading for number in sheet.numbers(column)}
        role = shared_role(reading)
        if role is Role.PREDICTION and _are_rival_guesses(sheet, reading, numbers):
            raise _two_ways(sheet, [(column,) for column in reading])
        if role is Role.PROBABILITY or (role is not Role.TRUTH and not numbers <= {0, 1}):
            role = Role.PREDICTION
        found[Role.TARGET if role is Role.UNKNOWN else role].append(reading)
        taken.update(reading)
    stored = set(map(name_key, scored.schema.features)) - {name_key(scored.target.feature)}
    for column in columns:
        if column in taken:
            continue
        role = role_of(column, scored.columns[1:])
        is_fact = role in (Role.UNKNOWN, Role.DESCRIPTION)
        if is_fact and (name_key(column) in stored or _holds_folds(sheet, column)):
            continue
        if role is not Role.TRUTH and _is_probability_of_a_class(sheet, column):
            role = Role.PROBABILITY
        found[role].append((column,))
    return found


def _are_rival_guesses(sheet: Sheet, reading: Reading, numbers: Set[float]) -> bool:
    """Whether columns such as pred1 and pred2 count models or ranks, and not classes."""
    columns = {column: sheet.numbers(column) for column in reading}
    return sheet.scored.scorer.are_rival_guesses(columns, numbers)


def _by_prediction_names(sheet: Sheet, found: Mapping[Role, list[Reading]]) -> Reading:
    def readable(role: Role) -> list[Reading]:
        return [reading for reading in found[role] if _is_readable(sheet, reading)]

    named = readable(Role.PREDICTION)
    if found[Role.PREDICTION] and not named:
        return _agreed(sheet, found[Role.PREDICTION])  # Its cells' faults are told row by row.
    if not (readings := named + readable(Role.PROBABILITY)):
        return ()
    targets = readable(Role.TARGET)
    if not any(role_of(reading[0], ()) is Role.PREDICTION for reading in named):
        # Beside scores, a column such as `label` may be the prediction that was made of them.
        is_confidence = not named and min(sheet.numbers(readings[0][0]), default=0) >= 0.5
        readings += [r for r in targets if is_confidence or not _is_truth(sheet, r)]
    chosen = _agreed(sheet, readings)
    others = [r for r in targets + readable(Role.UNKNOWN) if r not in readings]
    # The truth may stand under a submission's name such as `Predicted`, unless it has another.
    if others and _is_truth(sheet, chosen):
        has_truth = any(_is_truth(sheet, reading) for reading in targets + found[Role.TRUTH])
        return chosen if has_truth else _agreed(sheet, [chosen, *others])
    return chosen


def _by_elimination(
    sheet: Sheet, found: Mapping[Role, list[Reading]], free: Sequence[str]
) -> Reading:
    """With no column named as a prediction, a table must leave just one that may be."""
    unnamed = found[Role.UNKNOWN] + found[Role.PROBABILITY]
    _refuse_unnamed_scores(sheet, [reading[0] for reading in unnamed])
    possible = found[Role.TARGET] + found[Role.UNKNOWN]
    readings = [
        reading
        for reading in possible
        if reading[0] in sheet.scored.columns[1:]
        or _is_readable(sheet, reading)
        or _is_coded(sheet, reading)
    ]
    if not (readings := readings or found[Role.TARGET] or found[Role.TRUTH]):
        raise sheet.cells.refusal(
            f"no predictions were found in {listed(list(map(quoted, free))) or 'any column'}",
            f"Give a table with the columns {','.join(sheet.scored.columns)}. {_CHOOSE}",
        )
    chosen = _agreed(sheet, readings)
    others = possible + found[Role.PROBABILITY] + found[Role.MEASURE]
    # Any word may be a model's for a class, but a mask takes numbers.
    doubtful = [
        reading
        for reading in others + found[Role.DESCRIPTION]
        if reading not in readings
        and (
            (reading in others and sheet.scored.scorer.CELLS.are_numbers)
            or _is_readable(sheet, reading)
        )
    ]
    if doubtful and _is_truth(sheet, chosen):
        raise _two_ways(sheet, [chosen, *doubtful])
    if (
        chosen in found[Role.UNKNOWN]
        and found[Role.TARGET]
        and sheet.scored.scorer.CELLS.are_numbers
    ):
        # The target's column cannot be read, and this one may be anything.
        return _agreed(sheet, [*found[Role.TARGET], chosen])
    return chosen


def _refuse_unnamed_scores(sheet: Sheet, columns: Sequence[str]) -> None:
    classes = sheet.scored.scorer.classes
    columns = [name for name in sheet.cells.columns if name in columns]
    fractions = [name for name in columns if any(number % 1 for number in sheet.numbers(name))]
    if len(fractions) == len(classes) > 2:
        unnamed = [quoted(name) for name in fractions if class_named(name, classes) is None]
        raise sheet.cells.refusal(
            f"the names {listed(unnamed or fractions)} do not tell the classes of their columns",
            f"Give --columns (columns=) with those of {listed(classes.names)}, in that order.",
        )


def _agreed(sheet: Sheet, readings: Sequence[Reading]) -> Reading:
    """A class beside the scores that it came from is one reading, and scores suit more metrics."""
    if len(readings) == 1:
        return readings[0]
    best = next((reading for reading in readings if _has_scores(sheet, reading)), readings[0])
    rivals = [r for r in readings if r != best and not _agree(sheet, r, sheet.answers(best))]
    if rivals:
        raise _two_ways(sheet, [best, *rivals])
    return best


def _two_ways(sheet: Sheet, readings: Sequence[Reading]) -> DataError:
    ways = listed(list(map(describe, readings)), "or")
    problem = f"it can be read in two ways or more: the predictions may be {ways}"
    return sheet.cells.refusal(problem, _CHOOSE)


def _agree(sheet: Sheet, reading: Reading, others: Iterator[Any]) -> bool:
    return all(
        first is not None and second is not None and sheet.scored.scorer.agree(first, second)
        for first, second in zip(sheet.answers(reading), others, strict=True)
    )


def _is_truth(sheet: Sheet, reading: Reading) -> bool:
    return _agree(sheet, reading, map(sheet.scored.truth, sheet.rows))


def _has_scores(sheet: Sheet, reading: Reading) -> bool:
    answers = (answer for answer in sheet.answers(reading) if answer is not None)
    return any(map(sheet.scored.scorer.has_scores, answers))


def _is_readable(sheet: Sheet, reading: Reading) -> bool:
    """Whether most of its filled cells could be predictions."""
    if len(reading) > 1:
        return True
    cells, faults = sheet.filled(reading[0]), 0
    for cell, image in cells:
        try:
            if isinstance(cell, str):
                sheet.parse(reading[0], cell, image)
        except (ValueError, DataError):
            faults += 1
    return 2 * faults < len(cells) or (not cells and sheet.scored.scorer.CELLS.may_be_blank)


def _is_coded(sheet: Sheet, reading: Reading) -> bool:
    """Whether its cells wrap numbers in text, as "tensor(1)" and "LABEL_1" do."""
    pattern = sheet.scored.scorer.CELLS.pattern
    texts = [cell for cell, _ in sheet.filled(reading[0]) if isinstance(cell, str)]
    coded = [text for text in texts if number_in(text) is None and pattern.search(text)]
    return bool(coded) and not all(map(sheet.scored.knows, coded))


def _is_probability_of_a_class(sheet: Sheet, column: str) -> bool:
    is_named = class_named(column, sheet.scored.scorer.classes) is not None
    return is_named and any(number % 1 for number in sheet.numbers(column))


def _holds_folds(sheet: Sheet, column: str) -> bool:
    folds = [str(fold_of(image.split)) for image in sheet.rows]
    cells = [str(sheet.cells.cell(column, rows[0])) for rows in sheet.rows.values()]
    return len(set(folds)) > 1 and cells == folds
