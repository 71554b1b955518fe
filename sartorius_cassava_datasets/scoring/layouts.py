"""How one image's answer fills a submission's columns, as a sample submission shows it."""

from __future__ import annotations

import collections
import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from sartorius_cassava_datasets.errors import DataError, UsageError, warn
from sartorius_cassava_datasets.formats.table_values import quoted
from sartorius_cassava_datasets.kinds.arrays import check_probabilities
from sartorius_cassava_datasets.kinds.classes import Classes, number_in
from sartorius_cassava_datasets.kinds.scorers.base import ANY_CLASS
from sartorius_cassava_datasets.kinds.scorers.masks import MaskScorer
from sartorius_cassava_datasets.kinds.scorers.objects import ObjectScorer
from sartorius_cassava_datasets.kinds.scorers.plain import (
    SEPARATORS,
    ClassScorer,
    Guess,
    LabelScorer,
)
from sartorius_cassava_datasets.scoring.task import Task
from sartorius_cassava_datasets.wording import listed

Rows = Sequence[Sequence[Any]]

# `write_table` puts an apostrophe before text such as "-1". What a scorer must match goes as it is.
verbatim = collections.UserString


@dataclasses.dataclass(frozen=True)
class Layout:
    columns: Sequence[str]
    fill: Callable[[Any], Rows]
    """From an answer to its rows, without the id."""
    row_a_class: bool = False


def choose_layout(task: Task, sample: Mapping[str, Any] | None, soft: bool | None) -> Layout:
    """`soft` says whether to write probabilities; None leaves it to the sample."""
    scorer = task.scorer
    columns = sample["columns"] if sample else _default_columns(task, soft)
    shown = sample["first_row"][1:] if sample and sample["first_row"] else [""] * len(columns)
    layout = None
    if soft and not isinstance(scorer, ClassScorer):
        raise UsageError("probabilities=True is for datasets of labels.")
    if isinstance(scorer, ClassScorer):
        layout = _class_layout(task, scorer, columns, shown[0] if shown else "", soft)
    elif isinstance(scorer, MaskScorer | ObjectScorer):
        layout = _runs_layout(scorer, columns, shown)
    elif len(columns) == 2:
        layout = Layout(columns, lambda value: [[value]])
    if layout is None:
        classes = f" with the classes {listed(scorer.classes.names)}" * (len(scorer.classes) > 1)
        raise DataError(
            f"The submission's columns {listed(list(map(quoted, columns)))} do not fit this "
            f"dataset's target{classes}, which fills {listed(_default_columns(task, soft))}. "
            "Give the right sample submission as sample=."
        )
    return layout


def _default_columns(task: Task, soft: bool | None) -> Sequence[str]:
    scorer, (key, *others) = task.scorer, task.columns
    names = scorer.classes.names
    if len(others) > 1 or len(names) < 2:
        return task.columns
    if scorer.RUNS:
        return key, "class", *others
    spaced = not isinstance(scorer, LabelScorer) and any(len(name.split()) > 1 for name in names)
    one_will_do = isinstance(scorer, LabelScorer) and scorer.takes_probability
    return (key, *names) if spaced or (soft and not one_will_do) else task.columns


def _class_order(classes: Classes, columns: Sequence[str]) -> list[int] | None:
    """The class of each column after the id, if there is a column for each."""
    if len(columns) - 1 != len(classes) or not (sets := classes.column_sets(columns[1:])):
        return None
    numbers = {column: number for number, column in enumerate(sets[0])}
    return [numbers[column] for column in columns[1:]]


def _spellings(classes: Classes, shown: str, numbered: bool = False) -> Sequence[Any]:
    """Each class as the sample's cell spells one."""
    if shown in classes.titles and shown not in classes.names:
        return classes.titles
    if shown and classes.find(shown) is not None:
        numbered = number_in(shown) is not None
    if numbered and not classes.values:
        return range(len(classes))
    return [name if number_in(name) is None else verbatim(name) for name in classes.names]


def _class_layout(
    task: Task, scorer: ClassScorer, columns: Sequence[str], shown: str, soft: bool | None
) -> Layout | None:
    classes = scorer.classes

    def numbers(guess: Guess) -> list[Any]:
        scores = scorer.scores(Guess(guess.decided) if soft is False else guess)
        check_probabilities(scores)
        return list(scores.clip(0, 1))

    if order := _class_order(classes, columns):
        return Layout(columns, lambda guess: [list(map(numbers(guess).__getitem__, order))])
    if len(columns) != 2:
        return None
    if not isinstance(scorer, LabelScorer):
        separator = next((mark for mark in SEPARATORS if mark in shown), " ")
        if soft or any(separator in name for name in classes.names):
            return None
        names = list(map(str, _spellings(classes, shown.split(separator)[0])))
        return Layout(
            columns, lambda guess: [[separator.join(names[n] for n in guess.decided.nonzero()[0])]]
        )
    binary = scorer.takes_probability
    if soft or (soft is None and binary and number_in(shown) is not None and not shown.isdigit()):
        return Layout(columns, lambda guess: [numbers(guess)[1:]]) if binary else None
    spellings = _spellings(classes, shown, task.schema.traits.classes_numbered)

    @functools.cache
    def warn_once() -> None:
        warn(
            f"The sample submission shows {shown}, so classes were written and not probabilities. "
            "Pass probabilities=True for AUC or log loss, or False to keep the classes."
        )

    def fill(guess: Guess) -> Rows:
        if soft is None and binary and shown.isdigit() and guess.scores is not None:
            warn_once()
        return [[spellings[guess.decided]]]

    return Layout(columns, fill)


def _runs_layout(
    scorer: MaskScorer | ObjectScorer, columns: Sequence[str], shown: Sequence[str]
) -> Layout | None:
    classes, objects = scorer.classes, scorer.SEVERAL_ROWS

    def parts(answer: Any) -> list[tuple[int, str]]:
        # Kaggle wants a row even for an image without objects.
        return scorer.texts(answer) or [(ANY_CLASS, "")]

    if len(columns) == 2 and (objects or len(classes) == 1):
        empty = verbatim("-1") if shown[0] == "-1" else ""
        return Layout(columns, lambda answer: [[text or empty] for _, text in parts(answer)])
    if not objects and (order := _class_order(classes, columns)):
        return Layout(columns, lambda answer: [[t[n][1] for n in order] for t in [parts(answer)]])
    if len(columns) != 3 or not len(classes):
        return None
    # Severstal's class comes after its runs, and UW-Madison's before.
    last = classes.find(shown[0]) is None and classes.find(shown[1]) is not None
    spellings = [*_spellings(classes, shown[last]), ""]
    step = -1 if last else 1

    def fill(answer: Any) -> Rows:
        only = len(classes) == 1
        return [[spellings[0 if only else n], text][::step] for n, text in parts(answer)]

    return Layout(columns, fill, row_a_class=not objects and not last)
