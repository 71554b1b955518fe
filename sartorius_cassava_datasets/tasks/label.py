"""A label: one class for each image."""

from __future__ import annotations

import collections
import dataclasses
import functools
import re
import shlex
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence, Set

import numpy as np
import numpy.typing as npt
import tensorflow_datasets as tfds

from sartorius_cassava_datasets.errors import DataError, UsageError
from sartorius_cassava_datasets.geometry.placement import Size
from sartorius_cassava_datasets.io.table_labels import flag_in
from sartorius_cassava_datasets.io.table_values import is_missing, number_in, parse_class, quoted
from sartorius_cassava_datasets.io.tables import Table
from sartorius_cassava_datasets.tasks.arrays import as_numbers, check_probabilities
from sartorius_cassava_datasets.tasks.auditing import FoldTally, Image, Verdict
from sartorius_cassava_datasets.tasks.classes import Classes
from sartorius_cassava_datasets.tasks.classification import (
    ClassCheck,
    ClassScorer,
    Guess,
    both_decided,
    class_number,
    columns_layout,
    listed_numbers,
    may_stand_in,
    mean_auc,
    probabilities_layout,
    separator_in,
)
from sartorius_cassava_datasets.tasks.column_names import (
    class_named,
    class_of_probability,
    is_generic,
    renaming,
)
from sartorius_cassava_datasets.tasks.protocols.batching import (
    Arrays,
    ArrayView,
    Loaded,
    RecordView,
)
from sartorius_cassava_datasets.tasks.protocols.evaluating import Relabelled, Submitted
from sartorius_cassava_datasets.tasks.protocols.exporting import Cell, Exported
from sartorius_cassava_datasets.tasks.protocols.reporting import Drawn, Reviewed, Tallied
from sartorius_cassava_datasets.tasks.protocols.storing import Batch, Classifying, Stored
from sartorius_cassava_datasets.tasks.scoring import (
    ColumnInDoubt,
    Function,
    Metric,
    Output,
    metric_key,
    sklearn_metric,
)
from sartorius_cassava_datasets.tasks.submitting import (
    Rows,
    SampleSubmission,
    SubmissionLayout,
    Wishes,
    class_order,
    class_spellings,
)
from sartorius_cassava_datasets.tasks.task import Example, Features
from sartorius_cassava_datasets.wording import listed

_NUMBER_IN_NAME = re.compile(r"(\D*)(\d+(?:\.\d+)?)")


class LabelTask(
    Stored[None], Classifying, Relabelled, Loaded, Submitted, Reviewed, Drawn, Exported
):
    """An example gives its class by name or by number. An image without one stores -1."""

    NAME = "label"
    BALANCE = "class"

    @classmethod
    def find(cls, features: Features, masks: Sequence[str], named: Sequence[str]) -> list[str]:
        for name in (named[0], "label", *named[1:]):
            if isinstance(features.get(name), tfds.features.ClassLabel):
                return [name]
        return []

    @functools.cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(self.features[self.feature].names)

    @functools.cached_property
    def titles(self) -> tuple[str, ...]:
        titles = self.traits.class_titles
        return tuple(titles) if len(titles) == len(self.names) else self.names

    def has_truth(self, example: Example) -> bool:
        return example.get(self.feature) not in (None, -1)

    def normalise(self, example: Example) -> Example:
        value = example.get(self.feature)
        try:
            number = self.features[self.feature].encode_example(-1 if value is None else value)
            if number == int(number):
                return {self.feature: int(number)}
        except (KeyError, ValueError, TypeError):
            pass
        raise ValueError(
            f"its {self.feature} is {quoted(str(value))}, which is not one of the classes "
            f"{listed(self.names)}"
        )

    def stratum(self, example: Example, size: Size) -> int:
        return example[self.feature]

    @property
    def targets(self) -> tuple[str, ...]:
        return (self.key,)

    def batch(self, view: RecordView, targets: Collection[str]) -> Batch:
        import tensorflow as tf

        label = tf.cast(view.record[self.feature], tf.int32)
        return {self.key: tf.one_hot(label, len(self.names)) if view.one_hot else label}

    def load(self, view: ArrayView, targets: Collection[str]) -> Arrays:
        label = np.int32(view.record[self.feature])
        if view.one_hot:
            return {self.key: (np.arange(len(self.names)) == label).astype(np.float32)}
        return {self.key: label}

    @property
    def truth_features(self) -> tuple[str, ...]:
        return ()  # The table of examples has the class, which saves reading every record.

    def identity(self, truth: Example) -> str:
        return truth["class_name"]

    def caption(self, example: Example) -> str:
        number = example[self.feature]
        return self.titles[number] if number >= 0 else "Class unknown"

    def scorer(self) -> LabelScorer:
        return LabelScorer(Classes(self.names, self.titles), ordered=self.traits.classes_ordered)

    def label_parser(self, table: Table, column: str) -> Callable[[str], int]:
        return Classes(self.names, self.titles).parse

    def prediction_check(self) -> LabelCheck:
        return LabelCheck(self.scorer())

    def cells(self, example: Example) -> Mapping[str, Cell]:
        number = int(example.get(self.feature, -1))
        if number < 0:
            return {self.feature: "", f"{self.feature}_name": ""}
        return {self.feature: number, f"{self.feature}_name": self.names[number]}

    def default_columns(self, wishes: Wishes) -> Sequence[str]:
        has_choice = len(wishes.own_columns) <= 2 and len(self.names) > 1
        if has_choice and wishes.probabilities and not self.scorer().takes_probability:
            return [wishes.own_columns[0], *self.names]
        return wishes.own_columns

    def adapt_sample(self, sample: SampleSubmission, wishes: Wishes) -> SampleSubmission:
        """With the class in the header of a lone probability, where `score` would ask for it."""
        scorer = self.scorer()
        if not wishes.for_score or len(sample.columns) != 2:
            return sample
        if not scorer.takes_probability or scorer.positive:
            return sample
        numbers = list(map(number_in, sample.cells()))
        is_number = wishes.probabilities or (numbers and None not in numbers)
        if not is_number or class_named(sample.columns[1], scorer.classes) is not None:
            return sample
        return dataclasses.replace(
            sample, columns=[sample.columns[0], f"p_{scorer.classes.names[1]}"]
        )

    def submission_layout(
        self, sample: SampleSubmission, wishes: Wishes
    ) -> SubmissionLayout | None:
        scorer = self.scorer()
        if len(self.names) != 2:
            wishes.refuse_positive()
        if order := class_order(scorer.classes, sample.columns[1:]):
            return columns_layout(scorer, order, sample, wishes)
        return _label_layout(scorer, sample, wishes) if len(sample.columns) == 2 else None


class NamedLabelTask(LabelTask, Tallied):
    """A label that `TARGETS` lists. It is read from the records, as there may be several."""

    NAME = "named_label"

    @classmethod
    def find(cls, features: Features, masks: Sequence[str], named: Sequence[str]) -> list[str]:
        return []

    @classmethod
    def can_hold(cls, feature: tfds.features.FeatureConnector) -> bool:
        return isinstance(feature, tfds.features.ClassLabel)

    @property
    def truth_features(self) -> tuple[str, ...]:
        return (self.feature,)

    def identity(self, truth: Example) -> str:
        return self.names[truth[self.feature]] if truth[self.feature] >= 0 else ""

    def caption(self, example: Example) -> str:
        number = example[self.feature]
        return f"{self.feature} {self.titles[number]}" if number >= 0 else ""

    def tally(self, by_fold: Mapping[str, Sequence[np.ndarray]]) -> FoldTally:
        counts = {fold: collections.Counter(map(int, numbers)) for fold, numbers in by_fold.items()}
        labels = {
            f"{self.feature}: {name}": {fold: counts[fold][number] for fold in by_fold}
            for number, name in enumerate(self.names)
        }
        return FoldTally(None, {}, labels)


def to_class(value: Output, names: Sequence[str], titles: Sequence[str]) -> int:
    """Takes a class's number, its name, or a score for each class, of which the highest wins."""
    if isinstance(value, str):
        return parse_class(value, names, titles)
    array = as_numbers(value)
    return int(array.argmax()) if array.shape == (len(names),) else class_number(array, len(names))


# Scoring


class LabelScorer(ClassScorer):
    """Reads a class, a score for each class, or one probability of the second of two."""

    DEFAULT_METRIC = "accuracy"
    COLUMNS = ("image_id", "label")

    def __init__(self, classes: Classes, *, ordered: bool = True) -> None:
        """Without `ordered`, the classes stand as the alphabet has them, which means nothing."""
        super().__init__(classes)
        self.ordered = ordered

    @functools.cached_property
    def positive(self) -> int | None:
        """The second of two classes, unless only the alphabet put one such as "normal" there."""
        return 1 if self.order_is_meant or not self.classes.first_seems_positive else None

    @functools.cached_property
    def order_is_meant(self) -> bool:
        """Whether the user, or names such as 0 and 1 or no and yes, put the classes in order."""
        names = self.classes.names
        is_numeric = len(self.classes.values) == len(names)
        return self.ordered or is_numeric or list(map(flag_in, names)) == [0, 1]

    @functools.cached_property
    def takes_probability(self) -> bool:
        """Whether one number from 0 to 1 can stand for the second of two classes."""
        return len(self.classes) == 2 and self.classes.values in ({}, {0: 0, 1: 1})

    def truth(self, example: Example) -> Guess:
        number = self.classes.parse(example["class_name"])
        return Guess(number, self.scores(Guess(number)))

    def accept(self, output: Output, size: Size, thresholds: np.ndarray) -> Guess:
        array, count = as_numbers(output), len(self.classes)
        is_float = array.size == 1 and array.dtype.kind == "f"
        is_lone = count == 2 and is_float and array.item() not in (0, 1)
        if is_lone:
            check_probabilities(array)
            array = np.array([1 - array.item(), array.item()])
        if array.shape != (count,):
            return Guess(class_number(array, count))
        if (thresholds == 0.5).all():
            return Guess(int(array.argmax()), array.astype(np.float64), is_lone)
        if count != 2:
            raise ValueError("a threshold needs two classes; among more, the highest score wins")
        check_probabilities(array)
        return Guess(int(array[1] > thresholds[1]), array.astype(np.float64), is_lone)

    def parse(self, text: str, size: Size) -> Output:
        if (number := self.classes.find(text)) is not None:
            return number
        if (scores := listed_numbers(text)) is not None:
            return scores
        if self.takes_probability and (value := number_in(text)) is not None and 0 < value < 1:
            return value
        return self.classes.parse(text)

    @property
    def takes_logit(self) -> bool:
        return len(self.classes) == 2

    def class_of_column(self, column: str) -> int | None:
        if len(self.classes) != 2:
            return super().class_of_column(column)
        try:
            return class_of_probability(column, self.classes)
        except ValueError as error:
            raise ColumnInDoubt(str(error), renaming(self.classes)) from None

    def check_unnamed_probability(self, column: str) -> None:
        if len(self.classes) == 2 and not self.positive:
            names = listed(list(map(quoted, self.classes.names)), "or")
            problem = f"the column {quoted(column)} may hold the probability of {names}"
            raise ColumnInDoubt(problem, renaming(self.classes))

    def are_rival_guesses(self, columns: Mapping[str, Sequence[float]], seen: Set[float]) -> bool:
        if not seen or any(class_named(column, self.classes) is not None for column in columns):
            return False
        if max(seen) > 1 or min(seen) < 0:
            return all(self.classes.find(str(number)) is not None for number in seen)
        sums = map(sum, zip(*columns.values(), strict=False))
        return len(columns) == 2 and any(abs(total - 1) > 0.02 for total in sums)

    def _probabilities(self, truth: Guess, guess: Guess) -> tuple[int, np.ndarray]:
        check_probabilities(scores := self.scores(guess))
        if not (scores := scores.clip(0, 1)).any():
            raise ValueError("its probabilities are all 0")
        return truth.decided, scores / scores.sum()

    def metrics(self, beta: float) -> dict[str, Metric]:
        pooled, numbers = self._pooled_f(beta), list(range(len(self.classes)))
        is_binary = len(numbers) == 2
        first = 1 if is_binary else 0  # Of two classes, the second is the positive one.
        values = self.classes.values
        graded = len(values) == len(numbers)

        def columns(truth: Guess, guess: Guess) -> tuple[np.ndarray, np.ndarray]:
            # Logits rank the images differently before their softmax and after it.
            check_probabilities(scores := self.scores(guess))
            return self.scores(truth)[first:], scores[first:]

        return {
            "accuracy": Metric("accuracy", lambda t, g: float(t.decided == g.decided)),
            "f<beta>": self._f_of(1, beta, f"F{beta:g}") if is_binary else pooled["macro_f<beta>"],
            **pooled,
            "auc": Metric("AUC" if is_binary else "mean AUC", columns, mean_auc),
            "quadratic_kappa": self._kappa(
                [values[v] for v in sorted(values)] if graded else numbers
            ),
            "log_loss": Metric(
                "log loss",
                self._probabilities,
                functools.partial(sklearn_metric, "log_loss", labels=numbers),
            ),
        }

    def _f_of(self, positive: int, beta: float, title: str) -> Metric:
        score = functools.partial(
            sklearn_metric,
            "fbeta_score",
            beta=beta,
            labels=[positive],
            average="macro",
            zero_division=np.nan,
        )
        return Metric(title, both_decided, score)

    def _kappa(self, grades: Sequence[int]) -> Metric:
        kappa = functools.partial(
            sklearn_metric, "cohen_kappa_score", weights="quadratic", labels=grades
        )
        return Metric("quadratic kappa", both_decided, kappa)

    def metric(self, choice: str | Function | None) -> Metric:
        """Classes may follow a colon: the grades in order for kappa, or the positive one for F."""
        if not isinstance(choice, str):
            return super().metric(choice)
        name, colon, given = choice.partition(":")
        (key, beta), names = metric_key(name), self.classes.names
        if key == "quadratic_kappa":
            if colon:
                return self._kappa(self._grades(given))
            if not self.ordered and len(names) > 2 and len(self.classes.values) < len(names):
                if grades := _numbered_grades(names):
                    return self._kappa(grades)
                raise UsageError(
                    f"Kappa needs the order of the grades {listed(names, most=12)}, which the "
                    "dataset has only by the alphabet. List them all from the lowest to the "
                    "highest: --metric quadratic_kappa:LOWEST,...,HIGHEST (metric=)."
                )
        elif key == "f<beta>" and colon:
            number = self._class_in(given)
            return self._f_of(number, beta, f"F{beta:g} of {names[number]}")
        elif key == "f<beta>" and len(names) == 2 and self.positive is None:
            raise UsageError(
                f"F{beta:g} needs the positive class, and by the alphabet that would be "
                f"{quoted(names[1])}. Name it: --metric {shlex.quote(f'{name}:{names[0]}')} "
                "(metric=)."
            )
        return super().metric(choice)

    def _class_in(self, text: str) -> int:
        try:
            return self.classes.parse(text.strip())
        except ValueError as error:
            raise UsageError(f"In the metric, {error}.") from None

    def _grades(self, text: str) -> list[int]:
        grades = [self._class_in(name) for name in text.split(",")]
        if sorted(grades) != list(range(len(self.classes))):
            names = listed(self.classes.names, most=12)
            raise UsageError(f"The order of the grades must name each of {names} once.")
        return grades

    def custom_metric(self, title: str, function: Function) -> Metric:
        def as_given(truth: Guess, guess: Guess) -> tuple[int, npt.ArrayLike]:
            if guess.scores is None:
                return truth.decided, guess.decided
            return truth.decided, guess.scores[1] if len(self.classes) == 2 else guess.scores

        return Metric(title, as_given, function)


def _numbered_grades(names: Sequence[str]) -> list[int] | None:
    """The classes in the order of their numbers, as in grade2 and grade10, or 0-none and 1-mild."""
    found = [match for match in map(_NUMBER_IN_NAME.match, names) if match]
    places = {float(match[2]): place for place, match in enumerate(found)}
    if len(places) < len(names) or len({match[1].lower() for match in found}) > 1:
        return None
    return [places[number] for number in sorted(places)]


class LabelCheck(ClassCheck):
    """Also counts which class is taken for which."""

    ERROR = "The error is the highest probability of another class, less that of the true one."

    def verdict(self, truth: Guess, guess: Guess, score: Function) -> Verdict:
        scores, true, chosen = self._tally(truth, guess), truth.decided, guess.decided
        self.confusion[true, chosen] += 1
        return Verdict(
            self._named(true, guess, scores),
            self._named(chosen, guess, scores),
            float(np.delete(scores, true).max(initial=0) - scores[true]),
            true != chosen,
            (true, chosen),
            {chosen: scores[chosen]} if true != chosen else {},
        )

    def doubts(self, verdicts: Mapping[Image, Verdict]) -> Iterator[tuple[Image, int]]:
        return ((image, sure.pop()) for image, _, sure in self._sure(verdicts))

    def cell(self, label: int) -> str:
        return self.names[label]


# Submitting


def _label_layout(
    scorer: LabelScorer, sample: SampleSubmission, wishes: Wishes
) -> SubmissionLayout | None:
    classes = scorer.classes
    shown = [cell for cell in sample.cells() if cell in classes.names or not is_missing(cell)]
    unknown = [cell for cell in shown if classes.find(cell) is None]
    # 0,5 is a half.
    if guesses := [c for c in unknown if number_in(c) is None and separator_in(classes, [c])]:
        is_wanted = not wishes.probabilities and not wishes.for_score
        return _ranking_layout(classes, guesses) if is_wanted else None
    values = [number for number in map(number_in, shown) if number is not None and 0 <= number <= 1]
    is_flag = 0 < len(values) == len(shown)
    is_number = is_flag and (scorer.takes_probability or any(value % 1 for value in values))
    if len(classes) == 2 and (wishes.probabilities or is_number):
        return _binary_layout(scorer, sample, wishes, shown)
    spellings = class_spellings(classes, shown, numbered=wishes.traits.classes_numbered)
    if wishes.probabilities or spellings is None or not may_stand_in(unknown, classes):
        return None
    if len(unknown) == len(shown) > 1:  # The sample has a vocabulary of its own.
        return None
    decided = SubmissionLayout[Guess](lambda guess: [[spellings[guess.decided]]])
    if len(classes) == 2 and sample.rows and not shown and not wishes.for_score:
        return _unless_in_doubt(decided, wishes, "empty cells")
    if len(classes) == 2 and not sample.rows:
        return _unless_lone(scorer, decided, wishes)
    return decided


def _ranking_layout(classes: Classes, cells: Sequence[str]) -> SubmissionLayout | None:
    """As many of the best classes as the sample has guesses, the best first."""
    separator = separator_in(classes, cells) or " "
    guesses = max((cell.split(separator) for cell in cells), key=len)
    count, spellings = len(guesses), class_spellings(classes, guesses)
    unknown = [guess for guess in guesses if classes.find(guess) is None]
    if len(set(guesses)) < count or count > len(classes) or not may_stand_in(unknown, classes):
        return None
    if spellings is None or any(separator in text for text in spellings):
        return None

    def fill(guess: Guess) -> Rows:
        if guess.scores is None:
            raise ValueError(
                f"the sample submission has {count} guesses an image, so a score for each class "
                "is needed"
            )
        best = np.argsort(-guess.scores, kind="stable")[:count]
        return [[separator.join(spellings[number] for number in best)]]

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
