"""Which columns of a table hold the predictions.

Their names decide. The truth is looked at only to refuse, since an out-of-fold file often keeps it
under the submission's own name, and that would score 1.
"""

from __future__ import annotations

import collections
from collections.abc import Iterator, Mapping, Sequence, Set

from sartorius_cassava_datasets.errors import DataError, UsageError
from sartorius_cassava_datasets.evaluation.prediction_tables import (
    MatchedTable,
    PredictionColumns,
    describe,
)
from sartorius_cassava_datasets.io.table_values import name_key, number_in, quoted
from sartorius_cassava_datasets.store.configs import fold_of
from sartorius_cassava_datasets.tasks.classes import Classes
from sartorius_cassava_datasets.tasks.column_names import (
    Role,
    class_named,
    class_sets,
    counts_rows,
    role_of,
    shared_role,
)
from sartorius_cassava_datasets.tasks.target_names import named_sets
from sartorius_cassava_datasets.tasks.target_scoring import RowScorer, TargetsScorer
from sartorius_cassava_datasets.wording import listed

_CHOOSE = "Name the predictions with --columns (columns=)."


def named_columns(table: MatchedTable, columns: str | Sequence[str]) -> PredictionColumns:
    """The columns that the user asks for. One that names a class is that class's in any place."""
    present, classes = list(table.cells.columns), table.scored.scorer.classes
    if isinstance(columns, str):
        columns = [columns] if columns in present else columns.split(",")
    names = [str(name).strip() for name in columns]
    if absent := [name for name in names if name not in present]:
        raise UsageError(
            f"{table.cells.file} has no column {quoted(absent[0])}, only "
            f"{listed(list(map(quoted, present)), most=12)}."
        )
    if table.cells.targets and len(names) != 1:
        of_rows = _row_classes(table)
        if len(set(names)) == len(names) == len(of_rows):
            return next(iter(of_rows.column_sets(names)), None) or _in_class_order(of_rows, names)
        or_per_class = f", or one for each of {listed(of_rows.names, most=12)}" if of_rows else ""
        raise UsageError(
            f"The table has a row for each target, so columns must name one column{or_per_class}."
        )
    for wanted in _target_columns(table):
        if len(set(names)) == len(names) == len(wanted):
            return _in_target_order(names, wanted)
    if len(set(names)) != len(names) or len(names) not in (1, len(classes) or 1):
        or_per_class = (
            f", or one for each of the {len(classes)} classes" if len(classes) > 1 else ""
        )
        raise UsageError(
            f"columns must name one column{or_per_class}, not {listed(names) or 'none'}."
        )
    if len(names) == 1:
        return tuple(names)
    return next(iter(classes.column_sets(names)), None) or _in_class_order(classes, names)


def _row_classes(table: MatchedTable) -> Classes:
    """In a long table of several labels, the classes that may have a column each."""
    scorer = table.scored.scorer
    if table.cells.targets and isinstance(scorer, RowScorer):
        return scorer.row_classes
    return Classes()


def _for_each_row_class(table: MatchedTable) -> PredictionColumns:
    """In such a table, the columns that are named for the classes, and not as their truth."""
    classes = _row_classes(table)
    free = [name for name in table.cells.columns if name != table.key]
    sets = [
        columns
        for columns in class_sets(free, classes)
        if shared_role(columns) is not Role.TRUTH
        and [class_named(name, classes) for name in columns] == list(range(len(classes)))
    ]
    return _agreed(table, sets) if sets else ()


def _target_columns(table: MatchedTable) -> list[Sequence[str]]:
    """In a wide table of several targets: their names, and those of a column for each class."""
    scorer = table.scored.scorer
    if table.cells.targets or not isinstance(scorer, TargetsScorer):
        return []
    return [names for names in (scorer.classes.names, scorer.class_columns) if len(names) > 1]


def _in_target_order(columns: Sequence[str], names: Sequence[str]) -> PredictionColumns:
    sets = named_sets(columns, names)
    return sets[0].columns if sets else _in_class_order(Classes(names), columns)


def _in_class_order(classes: Classes, columns: Sequence[str]) -> PredictionColumns:
    """Each column under the class that it names. The others fill the gaps in their own order."""
    places = {class_named(column, classes): column for column in columns}
    places.pop(None, None)
    others = (column for column in columns if column not in places.values())
    return tuple(places.get(number) or next(others) for number in range(len(columns)))


def choose_columns(table: MatchedTable) -> PredictionColumns:
    """The columns that hold the predictions. Refuses one that is named as the truth."""
    if chosen := _for_each_target(table) or _for_each_row_class(table):
        return chosen
    best = _likeliest(table)
    is_submission_column = name_key(best[0]) in map(name_key, table.scored.columns[1:])
    names_class = class_named(best[0], table.scored.scorer.classes) is not None
    if shared_role(best) is not Role.TRUTH or is_submission_column or names_class:
        return best
    # Some of Kaggle's submissions call their predictions `Expected`.
    if name_key(best[0]) == "expected" and not _is_truth(table, best):
        return best
    problem = f"it has no predictions, since {describe(best)} is named as the truth"
    raise table.cells.refusal(problem, f"Add a column 'pred'. {_CHOOSE}")


def _for_each_target(table: MatchedTable) -> PredictionColumns:
    """A column for each of several targets, unless one column may hold them all."""
    scored, wanted = table.scored, _target_columns(table)
    if not wanted:
        return ()
    stored = set(scored.schema.features) - set(scored.target.owned)
    free = [name for name in table.cells.columns if name != table.key and name not in stored]
    sets: list[tuple[PredictionColumns, str]] = []
    taken: set[str] = set()
    for names in reversed(wanted):  # root_0 and vowel_0 are classes' columns, if all are there.
        sets += named_sets([name for name in free if name not in taken], names)
        taken.update(column for columns, _ in sets for column in columns)
    own = tuple(scored.columns[1:])
    if not sets and len(own) == len(wanted[0]) and set(own) <= set(free):
        sets = [(_in_target_order(own, wanted[0]), "")]
        taken.update(own)
    by_role = collections.defaultdict(list)
    for columns, affix in sets:
        by_role[role_of(affix, ())].append(columns)
    if named := by_role[Role.PREDICTION] + by_role[Role.PROBABILITY]:
        return _agreed(table, named)
    others = [name for name in free if name not in taken and not counts_rows(name)]
    roles = {name: role_of(name, ()) for name in others}
    rivals = [name for name in others if roles[name] in (Role.PREDICTION, Role.PROBABILITY)]
    if candidates := by_role[Role.UNKNOWN] + by_role[Role.TARGET]:
        best = _agreed(table, candidates)
        unknown = [name for name in others if roles[name] is Role.UNKNOWN and table.numbers(name)]
        if not rivals and not (unknown and _is_truth(table, best)):
            return best
        if len(rivals) != 1:
            raise _ambiguity_error(table, [best, tuple(rivals or unknown)])
    if len(rivals) == 1 or (len(others) == 1 and others[0] not in wanted[0]):
        return tuple(rivals or others)
    lacking = [name for name in wanted[0] if name not in table.cells.columns]
    raise table.cells.refusal(
        f"it has no predictions for {listed(lacking or wanted[0], most=12)}",
        f"Give each target a column under its name; or give --columns (columns=) with those of "
        f"{listed(wanted[0], most=12)}, in that order.",
    )


def _likeliest(table: MatchedTable) -> PredictionColumns:
    """The only possible column, or else those that their names or their cells point to."""
    scored = table.scored
    expected_names = {*scored.scorer.classes.names, *scored.columns[1:]}
    free = [
        name
        for name in table.cells.columns
        if name not in (table.key, table.class_column)
        and (name in expected_names or not counts_rows(name))
    ]
    if len(free) == 1:
        return (free[0],)
    by_role = _by_role(table, free)
    return _by_prediction_names(table, by_role) or _by_elimination(table, by_role, free)


def _by_role(table: MatchedTable, columns: Sequence[str]) -> Mapping[Role, list[PredictionColumns]]:
    """The candidates, single columns and sets with one for each class, by what they seem to be."""
    scored = table.scored
    by_role: dict[Role, list[PredictionColumns]] = collections.defaultdict(list)
    taken: set[str] = set()
    for candidate in class_sets(columns, scored.scorer.classes):
        numbers = {number for column in candidate for number in table.numbers(column)}
        role = shared_role(candidate)
        if role is Role.PREDICTION and _are_rival_guesses(table, candidate, numbers):
            raise _ambiguity_error(table, [(column,) for column in candidate])
        if role is Role.PROBABILITY or (role is not Role.TRUTH and not numbers <= {0, 1}):
            role = Role.PREDICTION
        by_role[Role.TARGET if role is Role.UNKNOWN else role].append(candidate)
        taken.update(candidate)
    stored = set(map(name_key, scored.schema.features)) - set(map(name_key, scored.target.owned))
    for column in columns:
        if column in taken:
            continue
        role = role_of(column, scored.columns[1:])
        is_fact = role in (Role.UNKNOWN, Role.DESCRIPTION)
        if is_fact and (name_key(column) in stored or _holds_folds(table, column)):
            continue
        if role is not Role.TRUTH and _is_probability_of_a_class(table, column):
            role = Role.PROBABILITY
        by_role[role].append((column,))
    return by_role


def _are_rival_guesses(
    table: MatchedTable, candidate: PredictionColumns, numbers: Set[float]
) -> bool:
    """Whether columns such as pred1 and pred2 count models or ranks, and not classes."""
    columns = {column: table.numbers(column) for column in candidate}
    return table.scored.scorer.are_rival_guesses(columns, numbers)


def _by_prediction_names(
    table: MatchedTable, by_role: Mapping[Role, list[PredictionColumns]]
) -> PredictionColumns:
    """The columns that are named as predictions or probabilities, if there are any."""

    def readable(role: Role) -> list[PredictionColumns]:
        return [candidate for candidate in by_role[role] if _is_readable(table, candidate)]

    named = readable(Role.PREDICTION)
    if by_role[Role.PREDICTION] and not named:
        return _agreed(table, by_role[Role.PREDICTION])  # Its cells' faults are told row by row.
    if not (candidates := named + readable(Role.PROBABILITY)):
        return ()
    targets = readable(Role.TARGET)
    if not any(role_of(candidate[0], ()) is Role.PREDICTION for candidate in named):
        # Beside scores, a column such as `label` may be the prediction that was made of them.
        is_confidence = not named and min(table.numbers(candidates[0][0]), default=0) >= 0.5
        candidates += [other for other in targets if is_confidence or not _is_truth(table, other)]
    best = _agreed(table, candidates)
    others = [other for other in targets + readable(Role.UNKNOWN) if other not in candidates]
    # The truth may stand under a submission's name such as `Predicted`, unless it has another.
    if others and _is_truth(table, best):
        has_truth = any(_is_truth(table, candidate) for candidate in targets + by_role[Role.TRUTH])
        return best if has_truth else _agreed(table, [best, *others])
    return best


def _by_elimination(
    table: MatchedTable, by_role: Mapping[Role, list[PredictionColumns]], free: Sequence[str]
) -> PredictionColumns:
    """The one candidate that is left, where no column is named as a prediction."""
    unnamed = by_role[Role.UNKNOWN] + by_role[Role.PROBABILITY]
    _refuse_unnamed_scores(table, [candidate[0] for candidate in unnamed])
    possible = by_role[Role.TARGET] + by_role[Role.UNKNOWN]
    candidates = [
        candidate
        for candidate in possible
        if candidate[0] in table.scored.columns[1:]
        or _is_readable(table, candidate)
        or _is_coded(table, candidate)
    ]
    if not (candidates := candidates or by_role[Role.TARGET] or by_role[Role.TRUTH]):
        raise table.cells.refusal(
            f"no predictions were found in {listed(list(map(quoted, free))) or 'any column'}",
            f"Give a table with the columns {','.join(table.scored.columns)}. {_CHOOSE}",
        )
    best = _agreed(table, candidates)
    others = possible + by_role[Role.PROBABILITY] + by_role[Role.MEASURE]
    # Any word may be a model's for a class, but a mask takes numbers.
    doubtful = [
        candidate
        for candidate in others + by_role[Role.DESCRIPTION]
        if candidate not in candidates
        and (
            (candidate in others and table.scored.scorer.CELLS.are_numbers)
            or _is_readable(table, candidate)
        )
    ]
    if doubtful and _is_truth(table, best):
        raise _ambiguity_error(table, [best, *doubtful])
    if (
        best in by_role[Role.UNKNOWN]
        and by_role[Role.TARGET]
        and table.scored.scorer.CELLS.are_numbers
    ):
        # The target's column cannot be read, and this one may be anything.
        return _agreed(table, [*by_role[Role.TARGET], best])
    return best


def _refuse_unnamed_scores(table: MatchedTable, columns: Sequence[str]) -> None:
    """Refuses a column of scores for each class whose names do not tell which is whose."""
    classes = table.scored.scorer.classes
    columns = [name for name in table.cells.columns if name in columns]
    fractions = [name for name in columns if any(number % 1 for number in table.numbers(name))]
    if len(fractions) == len(classes) > 2:
        unnamed = [quoted(name) for name in fractions if class_named(name, classes) is None]
        raise table.cells.refusal(
            f"the names {listed(unnamed or fractions)} do not tell the classes of their columns",
            f"Give --columns (columns=) with those of {listed(classes.names)}, in that order.",
        )


def _agreed(table: MatchedTable, candidates: Sequence[PredictionColumns]) -> PredictionColumns:
    """The best of candidates that say the same. Refuses those that differ.

    A class may stand beside the scores that it came from, and scores suit more metrics.
    """
    if len(candidates) == 1:
        return candidates[0]
    best = next(
        (candidate for candidate in candidates if _has_scores(table, candidate)), candidates[0]
    )
    rivals = [
        other
        for other in candidates
        if other != best and not _agree(table, other, table.answers(best))
    ]
    if rivals:
        raise _ambiguity_error(table, [best, *rivals])
    return best


def _ambiguity_error(table: MatchedTable, candidates: Sequence[PredictionColumns]) -> DataError:
    ways = listed(list(map(describe, candidates)), "or")
    problem = f"it can be read in two ways or more: the predictions may be {ways}"
    return table.cells.refusal(problem, _CHOOSE)


def _agree(table: MatchedTable, candidate: PredictionColumns, others: Iterator[object]) -> bool:
    return all(
        first is not None and second is not None and table.scored.scorer.agree(first, second)
        for first, second in zip(table.answers(candidate), others, strict=True)
    )


def _is_truth(table: MatchedTable, candidate: PredictionColumns) -> bool:
    return _agree(table, candidate, map(table.scored.truth, table.rows))


def _has_scores(table: MatchedTable, candidate: PredictionColumns) -> bool:
    answers = (answer for answer in table.answers(candidate) if answer is not None)
    return any(map(table.scored.scorer.has_scores, answers))


def _is_readable(table: MatchedTable, candidate: PredictionColumns) -> bool:
    """Whether most of its filled cells could be predictions."""
    if len(candidate) > 1:
        return True
    cells, faults = table.filled(candidate[0]), 0
    for cell, image in cells:
        try:
            if isinstance(cell, str):
                table.parse(candidate[0], cell, image)
        except (ValueError, DataError):
            faults += 1
    return 2 * faults < len(cells) or (not cells and table.scored.scorer.CELLS.may_be_blank)


def _is_coded(table: MatchedTable, candidate: PredictionColumns) -> bool:
    """Whether its cells wrap numbers in text, as "tensor(1)" and "LABEL_1" do."""
    pattern = table.scored.scorer.CELLS.pattern
    texts = [cell for cell, _ in table.filled(candidate[0]) if isinstance(cell, str)]
    coded = [text for text in texts if number_in(text) is None and pattern.search(text)]
    return bool(coded) and not all(map(table.scored.knows, coded))


def _is_probability_of_a_class(table: MatchedTable, column: str) -> bool:
    is_named = class_named(column, table.scored.scorer.classes) is not None
    return is_named and any(number % 1 for number in table.numbers(column))


def _holds_folds(table: MatchedTable, column: str) -> bool:
    """Whether a column repeats each image's fold."""
    folds = [str(fold_of(image.split)) for image in table.rows]
    cells = [str(table.cells.cell(column, rows[0])) for rows in table.rows.values()]
    return len(set(folds)) > 1 and cells == folds
