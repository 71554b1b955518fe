"""What one label and several have in common: their answers, checks and submission columns."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from sartorius_cassava_datasets.errors import warn
from sartorius_cassava_datasets.io.table_labels import SEPARATORS, flag_in, listed_items
from sartorius_cassava_datasets.io.table_values import is_missing, number_in, quoted
from sartorius_cassava_datasets.tasks.arrays import check_probabilities
from sartorius_cassava_datasets.tasks.auditing import ROUNDING, Image, PredictionCheck, Verdict
from sartorius_cassava_datasets.tasks.classes import Classes, words_of
from sartorius_cassava_datasets.tasks.column_names import class_named
from sartorius_cassava_datasets.tasks.scoring import (
    ColumnInDoubt,
    Metric,
    Reduce,
    Scorer,
    sklearn_metric,
)
from sartorius_cassava_datasets.tasks.submitting import (
    CASES,
    FLAG_WORDS,
    Rows,
    SampleSubmission,
    SubmissionLayout,
    Wishes,
)
from sartorius_cassava_datasets.wording import counted


class Guess(NamedTuple):
    """An image's classes, with the scores behind them if there are any."""

    decided: Any
    """A class's number, or 0 or 1 for each class."""
    scores: np.ndarray | None = None
    is_lone: bool = False
    """Whether one probability was given, and taken for the second of two classes'."""
    ranking: tuple[int, ...] = ()
    """The classes that were named, the best first."""
    unseen: str = ""
    """The name in that ranking, if any, that is no class of the dataset."""
    is_new: bool = False
    """For a truth: whether the other folds have no image of its class."""


class ClassScorer(Scorer[Guess]):
    """Reads a class's name or a score for each class."""

    POOLS = True

    def __init__(self, classes: Classes) -> None:
        self.classes = classes

    def scores(self, guess: Guess) -> np.ndarray:
        """A number for each class, also where the guess names its classes only."""
        if guess.scores is not None:
            return guess.scores
        if np.ndim(guess.decided):
            return guess.decided
        return (np.arange(len(self.classes)) == guess.decided).view(np.uint8)

    def pool(self, answers: Sequence[Guess], reduce: Reduce, thresholds: np.ndarray) -> Guess:
        """Pools the scores of each class. A class that is only named scores 1."""
        if len(answers) == 1:
            return answers[0]
        if any(len(guess.ranking) > 1 or guess.unseen for guess in answers):
            raise ValueError("ranked names cannot be pooled, so a score for each class is needed")
        return self._pooled(answers, reduce, thresholds)

    def _pooled(self, answers: Sequence[Guess], reduce: Reduce, thresholds: np.ndarray) -> Guess:
        scores = np.array([self.scores(guess) for guess in answers], np.float64)
        return self.accept(reduce(scores), (0, 0), thresholds)

    def has_scores(self, answer: Guess) -> bool:
        return answer.scores is not None

    def agree(self, first: Guess, second: Guess) -> bool:
        if first.scores is None or second.scores is None:
            return np.array_equal(first.decided, second.decided)
        return np.array_equal(first.scores, second.scores)

    def class_of_column(self, column: str) -> int | None:
        number = class_named(column, self.classes)
        if number is not None and len(self.classes) > 1:
            raise ColumnInDoubt(
                f"{quoted(column)} is about one of {len(self.classes)} classes only",
                "Give a column for each class, or one of classes.",
            )
        return number

    def _pooled_f(self, beta: float) -> dict[str, Metric]:
        score = functools.partial(sklearn_metric, "fbeta_score", beta=beta, zero_division=np.nan)
        return {
            f"{way}_f<beta>": Metric(
                f"{way} F{beta:g}", both_decided, functools.partial(score, average=way)
            )
            for way in ("macro", "micro")
        }


def mean_auc(truths: np.ndarray, scores: np.ndarray) -> float:
    defined = np.flatnonzero(truths.any(axis=0) & ~truths.all(axis=0))
    if not len(defined):
        return math.nan
    if lacking := truths.shape[1] - len(defined):
        warn(f"The mean AUC leaves out {counted(lacking, 'label')} that no image or each has.")
    return float(
        np.mean([sklearn_metric("roc_auc_score", truths[:, n], scores[:, n]) for n in defined])
    )


def both_decided(truth: Guess, guess: Guess) -> tuple[npt.ArrayLike, npt.ArrayLike]:
    return truth.decided, guess.decided


def listed_numbers(text: str) -> np.ndarray | None:
    """The scores in a cell such as "[0.1 0.9]", which is how pandas saves an array."""
    numbers = [number_in(item) for item in listed_items(text) or ()]
    return None if None in numbers or not numbers else np.array(numbers)


def class_number(array: np.ndarray, count: int) -> int:
    if array.size != 1:
        raise ValueError(
            f"its shape is {array.shape}: not a class, nor {count} scores, nor ranked names"
        )
    if array.item() not in range(count):
        raise ValueError(f"{array.item()} is not a class from 0 to {count - 1}")
    return int(array.item())


class ClassCheck(PredictionCheck[Guess]):
    """Doubts a label where the model is surer of another than it usually is."""

    scorer: ClassScorer
    RULE = (
        "The model disagrees, and is at least as sure of its choice as it is, on average, "
        "where that choice is the stored label."
    )

    def __init__(self, scorer: ClassScorer) -> None:
        super().__init__(scorer)
        self._sums = np.zeros((2, 2, len(self.names)))
        """For absent and for present classes: the probabilities given to that, and their count."""

    def _probabilities(self, guess: Guess) -> np.ndarray:
        scores = self.scorer.scores(guess).astype(np.float64)
        self.lacks_probabilities |= guess.scores is None
        if scores.min() < -ROUNDING or scores.max() > 1 + ROUNDING:
            scores = np.exp(scores - scores.max())
            scores /= scores.sum()
        return scores

    def _sure(self, verdicts: Mapping[Image, Verdict]) -> Iterator[tuple[Image, Any, set[int]]]:
        """Images with their stored label, and the classes on which the model is sure to differ."""
        sums, counts = self._sums[:, 0], self._sums[:, 1]
        overall = sums.sum(1, keepdims=True) / counts.sum(1, keepdims=True).clip(1)
        usual = np.where(counts, sums / counts.clip(1), overall) - ROUNDING
        for image, verdict in verdicts.items():
            assert verdict.labels
            stored = verdict.labels[0]
            claims = verdict.disputed.items()
            if sure := {n for n, p in claims if p >= usual[int(n not in np.ravel(stored)), n]}:
                yield image, stored, sure

    def _named(self, number: int, guess: Guess, scores: np.ndarray) -> str:
        name, titles = self.names[number], self.scorer.classes.titles
        name = titles[number] if titles and name.isdigit() else name
        return name if guess.scores is None else f"{name} ({scores[number]:.2f})"


def columns_layout(
    scorer: ClassScorer, order: Sequence[int], sample: SampleSubmission, wishes: Wishes
) -> SubmissionLayout | None:
    """A column for each class: of probabilities, unless the sample has words such as False."""
    shown = {cell for row in sample.rows for cell in row if not is_missing(cell)}
    if wishes.for_score or wishes.probabilities or None not in map(number_in, shown):
        return probabilities_layout(scorer, order, wishes)
    spellings = ([case(word) for word in pair] for pair in FLAG_WORDS for case in CASES)
    if (words := next((pair for pair in spellings if shown <= set(pair)), None)) is None:
        return None
    return SubmissionLayout(
        lambda guess: [[words[flag] for flag in scorer.scores(Guess(guess.decided))[list(order)]]]
    )


def probabilities_layout(
    scorer: ClassScorer, order: Sequence[int], wishes: Wishes
) -> SubmissionLayout:
    """A threshold is a wish for 0 and 1, wherever it decides anything."""

    def fill(guess: Guess) -> Rows:
        is_cut = wishes.has_threshold and (np.ndim(guess.decided) or len(scorer.classes) == 2)
        wants_scores = not is_cut if wishes.probabilities is None else wishes.probabilities
        scores = scorer.scores(guess if wants_scores else Guess(guess.decided))
        check_probabilities(scores)
        return [list(scores.clip(0, 1)[list(order)])]

    return SubmissionLayout(fill)


def may_stand_in(cells: Sequence[str], classes: Classes) -> bool:
    """Whether cells that are no classes look like some that the training images lack."""
    for cell in cells:
        if (number := number_in(cell)) is not None:
            if not number.is_integer() or not (classes.values or number == -1):
                return False
            continue
        if len(classes.values) == len(classes) or flag_in(cell) is not None:
            return False
        if listed_items(cell) is not None or any(map(number_in, cell.split())):
            return False
        if _respells_a_class(cell, classes):
            return False
    return True


def _respells_a_class(cell: str, classes: Classes) -> bool:
    """As class_a does a, a does class_a, and class_0 does the first of cat and dog."""
    words, names = set(words_of(cell)), [set(words_of(name)) for name in classes.names]
    if any(words and name and (words <= name or name <= words) for name in names):
        return True
    has_numbers = any(word.isdecimal() for name in names for word in name)
    return not has_numbers and any(w.isdecimal() and int(w) <= len(classes) for w in words)


def separator_in(classes: Classes, cells: Sequence[str], own: str = " ") -> str | None:
    """What the sample puts between classes, if a cell of it has several."""
    spaced = [f"{mark} " for mark in SEPARATORS]
    for mark in (*spaced, own, *SEPARATORS, " "):
        for cell in cells:
            parts = cell.split(mark)
            is_list = len(parts) > 1 and classes.find(cell) is None
            if is_list and any(classes.find(part) is not None for part in parts):
                return mark
    return None
