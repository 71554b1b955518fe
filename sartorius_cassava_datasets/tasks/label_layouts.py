"""How the prediction of one label fills a submission's one column."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Sequence

from sartorius_cassava_datasets.errors import DataError, UsageError
from sartorius_cassava_datasets.io.table_values import is_missing, number_in, quoted
from sartorius_cassava_datasets.tasks.classes import Classes
from sartorius_cassava_datasets.tasks.classification import (
    Guess,
    may_stand_in,
    probabilities_layout,
    separator_in,
)
from sartorius_cassava_datasets.tasks.column_names import (
    class_of_probability,
    is_generic,
)
from sartorius_cassava_datasets.tasks.label_scoring import LabelScorer
from sartorius_cassava_datasets.tasks.rankings import best_classes, check_unseen
from sartorius_cassava_datasets.tasks.submitting import (
    Rows,
    SampleSubmission,
    SubmissionLayout,
    Wishes,
    class_spellings,
)
from sartorius_cassava_datasets.wording import listed

_SHORTEST_CODE = 8


def label_layout(
    scorer: LabelScorer, sample: SampleSubmission, wishes: Wishes
) -> SubmissionLayout | None:
    classes = scorer.classes
    shown = [cell for cell in sample.cells() if cell in classes or not is_missing(cell)]
    unknown = [cell for cell in shown if classes.find(cell) is None]
    # 0,5 is a half.
    if guesses := [c for c in unknown if number_in(c) is None and _separator(classes, [c])]:
        return None if wishes.probabilities else _ranking_layout(scorer, guesses, wishes)
    values = [number for number in map(number_in, shown) if number is not None and 0 <= number <= 1]
    is_flag = 0 < len(values) == len(shown)
    is_number = is_flag and (scorer.takes_probability or any(value % 1 for value in values))
    if len(classes) == 2 and (wishes.probabilities or is_number):
        return without_unseen(_binary_layout(scorer, sample, wishes, shown), scorer)
    spellings = class_spellings(classes, shown, numbered=wishes.traits.classes_numbered)
    if wishes.probabilities or spellings is None or not may_stand_in(unknown, classes):
        return None
    if len(unknown) == len(shown) > 1:  # The sample has a vocabulary of its own.
        return None
    introduced = {*unknown, *scorer.in_sample}

    def fill(guess: Guess) -> Rows:
        """Ranked names are cut to the best only where a sample shows that it wants one."""
        check_unseen(guess, introduced)
        best = guess.ranking if guess.ranking and not sample.rows else [guess.decided]
        names = _spelt(best, spellings, guess)
        is_plain = len(names) == 1 or not any(" " in name for name in names)
        return [[" ".join(names) if is_plain else json.dumps(names, ensure_ascii=False)]]

    decided = SubmissionLayout(fill)
    if len(classes) == 2 and sample.rows and not shown and not wishes.for_score:
        return _unless_in_doubt(decided, wishes, "empty cells")
    if len(classes) == 2 and not sample.rows:
        return _unless_lone(scorer, decided, wishes)
    return decided


def _spelt(numbers: Sequence[int], spellings: Sequence[str], guess: Guess) -> list[str]:
    return [spellings[number] if number < len(spellings) else guess.unseen for number in numbers]


def without_unseen(layout: SubmissionLayout | None, scorer: LabelScorer) -> SubmissionLayout | None:
    """For a layout of numbers, which has no place for a name that is no class."""
    if layout is None:
        return None

    def fill(guess: Guess) -> Rows:
        if guess.unseen:
            scorer.classes.parse(guess.unseen)
        return layout.fill(guess)

    return SubmissionLayout(fill)


def _separator(classes: Classes, cells: Sequence[str]) -> str | None:
    """What parts a sample's guesses, which may all be individuals that training lacks."""
    if separator := separator_in(classes, cells):
        return separator
    lengths, words = set(map(len, classes.names)), cells[0].split()
    are_codes = len(lengths) <= 2 and all(len(name) >= _SHORTEST_CODE for name in classes.names)
    return " " if are_codes and sum(len(word) in lengths for word in words) > 2 else None


def _ranking_layout(
    scorer: LabelScorer, cells: Sequence[str], wishes: Wishes
) -> SubmissionLayout | None:
    """As many of the best classes as the sample has guesses, the best first."""
    classes = scorer.classes
    separator = _separator(classes, cells) or " "
    guesses = max((cell.split(separator) for cell in cells), key=len)
    count, spellings = len(guesses), class_spellings(classes, guesses)
    unknown = [guess for guess in guesses if classes.find(guess) is None]
    if len(set(guesses)) < count or not may_stand_in(unknown, classes):
        return None
    if spellings is None or any(separator in text for text in spellings):
        return None
    if wishes.for_score and len(classes) == 2:  # `score` would not tell "1 0" from two scores.
        return None
    introduced = {word for cell in cells for word in cell.split(separator)}

    def fill(guess: Guess) -> Rows:
        check_unseen(guess, introduced)
        if guess.scores is None and not guess.ranking and not wishes.for_score:
            raise ValueError(
                f"the sample submission has {count} guesses an image, so a score for each class "
                "is needed, or a list of names"
            )
        return [[separator.join(_spelt(best_classes(guess, count), spellings, guess))]]

    return SubmissionLayout(fill)


def _unless_lone(
    scorer: LabelScorer, decided: SubmissionLayout, wishes: Wishes
) -> SubmissionLayout:
    """Without a sample, a score for each class gives the class. One probability is not rounded."""
    if wishes.probabilities is False or wishes.has_threshold:
        return decided

    def fill(guess: Guess) -> Rows:
        if not guess.is_lone:
            return decided.fill(guess)
        if wishes.for_score and scorer.takes_probability and scorer.positive:
            return [[scorer.scores(guess)[1]]]
        raise UsageError(
            "No sample submission shows whether classes or probabilities are wanted. Pass "
            "probabilities=True for AUC or log loss, or False for classes."
        )

    return SubmissionLayout(fill)


def _unless_in_doubt(decided: SubmissionLayout, wishes: Wishes, shown: str) -> SubmissionLayout:
    """Rounds no probability to a class unasked, where the sample may want either."""
    if wishes.probabilities is False or wishes.has_threshold:
        return decided

    def fill(guess: Guess) -> Rows:
        if guess.scores is not None and set(guess.scores.tolist()) != {0, 1}:
            raise UsageError(
                f"The sample submission shows only {shown}, so it may want classes or "
                "probabilities. Pass probabilities=True for AUC or log loss, or False for classes."
            )
        return decided.fill(guess)

    return SubmissionLayout(fill)


def _binary_layout(
    scorer: LabelScorer,
    sample: SampleSubmission,
    wishes: Wishes,
    shown: Sequence[str],
) -> SubmissionLayout | None:
    """One number for two classes: a probability, or 1 for the positive class."""
    if wishes.for_score and not scorer.takes_probability:
        return None
    positive = _positive_class(scorer, sample.columns[1], wishes)
    layout = _number_layout(scorer, positive, wishes, shown)
    if positive or wishes.positive is None or wishes.for_score:
        return layout
    first, second = map(quoted, scorer.classes.names)

    def fill(guess: Guess) -> Rows:
        if guess.is_lone:
            raise UsageError(
                f"One probability p stands for the second class, {second}, and positive is "
                f"{first}. Give a score for each: [p, 1 - p] if p is that of {first}, or "
                f"[1 - p, p] if it is that of {second}, as from a model trained on these labels."
            )
        return layout.fill(guess)

    return SubmissionLayout(fill)


def _number_layout(
    scorer: LabelScorer, positive: int, wishes: Wishes, shown: Sequence[str]
) -> SubmissionLayout:
    scores = probabilities_layout(scorer, [positive], wishes)
    if wishes.probabilities is not None or not all(map(str.isdigit, shown)):
        return scores
    decided = probabilities_layout(
        scorer, [positive], dataclasses.replace(wishes, probabilities=False)
    )
    if len(set(shown)) > 1 or wishes.has_threshold:
        return decided
    if not wishes.for_score:
        return _unless_in_doubt(decided, wishes, shown[0])

    def fill(guess: Guess) -> Rows:
        """`score` reads probabilities for every metric, and logits only by their class."""
        given = scorer.scores(guess)
        return (decided if given.min() < 0 or given.max() > 1 else scores).fill(guess)

    return SubmissionLayout(fill)


def _positive_class(scorer: LabelScorer, column: str, wishes: Wishes) -> int:
    names = scorer.classes.names
    remedy = f"Name the class that 1 stands for, as in positive={names[0]!r}."
    if wishes.positive is not None and not wishes.for_score:
        if (asked := scorer.classes.find(str(wishes.positive))) is None:
            raise UsageError(f"positive must be {listed(names, 'or')}, not {wishes.positive!r}.")
        return asked
    try:
        named = class_of_probability(column, scorer.classes)
    except ValueError as error:
        raise DataError(f"In the sample submission, {error}. {remedy}") from None
    if named is not None:
        return named
    is_plain = scorer.order_is_meant or is_generic(column)
    if (scorer.positive is None or not is_plain) and not wishes.for_score:
        raise DataError(
            f"The submission's column {quoted(column)} names no class, and by the alphabet it "
            f"would hold the probability of {quoted(names[1])}. {remedy}"
        )
    return 1
