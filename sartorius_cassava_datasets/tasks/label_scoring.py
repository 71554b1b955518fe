"""Reading, scoring and checking the predictions of one label."""

from __future__ import annotations

import dataclasses
import functools
import re
import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence, Set

import numpy as np
import numpy.typing as npt

from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.geometry.placement import Size
from sartorius_cassava_datasets.io.table_labels import flag_in
from sartorius_cassava_datasets.io.table_values import number_in, quoted
from sartorius_cassava_datasets.tasks import metric_formulas
from sartorius_cassava_datasets.tasks.arrays import as_numbers, check_probabilities
from sartorius_cassava_datasets.tasks.auditing import Image, Verdict
from sartorius_cassava_datasets.tasks.classes import Classes
from sartorius_cassava_datasets.tasks.classification import (
    ClassCheck,
    ClassScorer,
    Guess,
    both_decided,
    class_number,
    listed_numbers,
    mean_auc,
)
from sartorius_cassava_datasets.tasks.column_names import (
    class_named,
    class_of_probability,
    renaming,
)
from sartorius_cassava_datasets.tasks.label_sweeps import label_sweep
from sartorius_cassava_datasets.tasks.rankings import (
    best_classes,
    check_single,
    check_unseen,
    ranked_guess,
    ranked_names,
    ranked_numbers,
)
from sartorius_cassava_datasets.tasks.scoring import (
    ColumnInDoubt,
    Function,
    Metric,
    Output,
    Reduce,
    metric_key,
    sklearn_metric,
)
from sartorius_cassava_datasets.tasks.sweeps import Sweep
from sartorius_cassava_datasets.tasks.task import Example
from sartorius_cassava_datasets.wording import listed

_NUMBER_IN_NAME = re.compile(r"(\D*)(\d+(?:\.\d+)?)")


_LEAST_RECALL = 0.8
"""That of ISIC 2024 on Kaggle."""


class LabelScorer(ClassScorer):
    """Reads a class, ranked names, a score for each class, or one probability of two classes."""

    DEFAULT_METRIC = "accuracy"
    COLUMNS = ("image_id", "label")

    def __init__(
        self,
        classes: Classes,
        *,
        ordered: bool = True,
        feature: str = "",
        in_sample: Collection[str] = (),
    ) -> None:
        """Without `ordered`, the classes stand as the alphabet has them, which means nothing.

        The truth is read from `feature`, or else from the table of examples. `in_sample` are the
        labels that the sample submission shows.
        """
        super().__init__(classes)
        self.ordered, self._feature, self.in_sample = ordered, feature, in_sample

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
        if self._feature:
            number = int(example[self._feature])
        else:
            number = self.classes.parse(example["class_name"])
        return Guess(number, self.scores(Guess(number)), is_new=example.get("is_new_class", False))

    def is_void(self, truth: Guess, guess: Guess) -> bool:
        return truth.decided < 0

    def accept(self, output: Output, size: Size, thresholds: np.ndarray) -> Guess:
        if isinstance(output, list | tuple | np.ndarray) and (names := _names_in(output)):
            return ranked_guess(names, self.classes)
        array, count = as_numbers(output), len(self.classes)
        is_float = array.size == 1 and array.dtype.kind == "f"
        is_lone = count == 2 and is_float and array.item() not in (0, 1)
        if is_lone:
            check_probabilities(array)
            array = np.array([1 - array.item(), array.item()])
        if array.shape != (count,):
            return ranked_numbers(array, count) or Guess(class_number(array, count))
        if (thresholds == 0.5).all():
            return Guess(int(array.argmax()), array.astype(np.float64), is_lone)
        if count != 2:
            raise ValueError("a threshold needs two classes; among more, the highest score wins")
        check_probabilities(array)
        is_above = array > thresholds
        # A dict may give a threshold to the first class alone.
        is_second = not is_above[0] if thresholds[1] == 0.5 else is_above[1]
        return Guess(int(is_second), array.astype(np.float64), is_lone)

    def parse(self, text: str, size: Size) -> Output:
        if (number := self.classes.find(text)) is not None:
            return number
        if (scores := listed_numbers(text)) is not None:
            return scores
        if self.takes_probability and (value := number_in(text)) is not None and 0 < value < 1:
            return value
        return ranked_names(text, self.classes) or self.classes.parse(text)

    def _pooled(self, answers: Sequence[Guess], reduce: Reduce, thresholds: np.ndarray) -> Guess:
        scores = np.array([self.scores(guess) for guess in answers], np.float64)
        pooled = reduce(scores)
        if len(self.classes) == 2:
            # Only the sought class is pooled, or `max` would favour both.
            sought, other = self._sought, 1 - self._sought
            if _are_shares(scores):
                pooled[other] = 1 - pooled[sought]
            else:  # Of logits, only the difference counts.
                pooled[other] = pooled[sought] - reduce(scores[:, sought] - scores[:, other])
            is_lone = any(guess.is_lone for guess in answers)
            return self.accept(pooled, (0, 0), thresholds)._replace(is_lone=is_lone)
        if not any(map(self.has_scores, answers)) and not np.isclose(pooled.sum(), 1):
            raise ValueError(
                "its study's images name different classes; give a score for each class, or let "
                "the majority decide with reduce='mean'"
            )
        if _are_shares(scores):
            pooled /= pooled.sum() or 1
        return self.accept(pooled, (0, 0), thresholds)

    @functools.cached_property
    def _sought(self) -> int:
        """Of two classes: the one that the caller names, or else the positive one."""
        text = self.settings.sought
        named = (self.classes.find(text), class_named(text, self.classes)) if text else ()
        return next((number for number in named if number is not None), self.positive or 0)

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

    def _probability_of_truth(self, truth: Guess, guess: Guess) -> tuple[int, float]:
        check_probabilities(scores := self.scores(guess))
        if not (scores := scores.clip(0, 1)).any():
            raise ValueError("its probabilities are all 0")
        return truth.decided, scores[truth.decided] / scores.sum()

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
            "log_loss": Metric("log loss", self._probability_of_truth, metric_formulas.log_loss),
            "macro_recall": Metric("macro recall", both_decided, metric_formulas.macro_recall),
            # `metric` reads what these three take, so they stand here for the list of choices.
            "map@<k>": self._map("5", ""),
            **({"pf1": self._pf1(1), "pauc": self._pauc(1, _LEAST_RECALL)} if is_binary else {}),
        }

    def _map(self, places: str, for_new: str) -> Metric:
        """With `for_new`, that label is the truth of an image whose class no other fold has."""
        if not places.isdecimal() or not (count := int(places)):
            raise UsageError("MAP needs the number of guesses that count, as in map@5.")
        new = self.classes.find(for_new) if for_new else None

        def precision(truth: Guess, guess: Guess) -> float:
            best, right = best_classes(guess, count), truth.decided
            if for_new and truth.is_new:
                right = new if new is not None or guess.unseen != for_new else len(self.classes)
            return 1 / (best.index(right) + 1) if right in best else 0.0

        return Metric(f"MAP@{count}", precision)

    def _of_class(self, positive: int, truth: Guess, guess: Guess) -> tuple[bool, float]:
        check_probabilities(scores := self.scores(guess))
        return truth.decided == positive, min(max(float(scores[positive]), 0), 1)

    def _pf1(self, positive: int) -> Metric:
        """With a threshold the predictions are 0 or 1, as most entrants made theirs."""

        def measure(truth: Guess, guess: Guess) -> tuple[bool, float]:
            given = Guess(guess.decided) if self.settings.has_threshold else guess
            return self._of_class(positive, truth, given)

        return Metric("probabilistic F1", measure, metric_formulas.probabilistic_f1)

    def _pauc(self, positive: int, least_recall: float) -> Metric:
        return Metric(
            f"partial AUC above TPR {least_recall:g}",
            functools.partial(self._of_class, positive),
            functools.partial(metric_formulas.partial_auc, least_recall=least_recall),
        )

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
        places = np.argsort(grades)

        def kappa(truths: np.ndarray, chosen: np.ndarray) -> float:
            if np.max(chosen) == len(places):
                raise ValueError("a label that is no class has no grade")
            return metric_formulas.quadratic_kappa(places[truths], places[chosen])

        return Metric("quadratic kappa", both_decided, kappa)

    def metric(self, choice: str | Function | None) -> Metric:
        """Settings may follow a colon: the grades in order, the positive class, and so on."""
        given = choice.partition(":")[2].strip() if isinstance(choice, str) else ""
        metric = self._named_metric(choice) if isinstance(choice, str) else super().metric(choice)
        introduced = {*self.in_sample, given}
        takes_ranks = isinstance(choice, str) and choice.lower().startswith("map@")

        def measure(truth: Guess, guess: Guess) -> object:
            check_unseen(guess, introduced)
            if not takes_ranks:
                check_single(guess)
            return metric.measure(truth, guess)

        return dataclasses.replace(metric, measure=measure)

    def _named_metric(self, choice: str) -> Metric:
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
        elif key == "f<beta>" and len(names) == 2:
            self.positive_of(choice)
        elif key.startswith("map@"):
            return self._map(key.removeprefix("map@"), given.strip())
        elif key == "pf1" and (colon or len(names) == 2):
            return self._pf1(self.positive_of(choice))
        elif key == "pauc" and (colon or len(names) == 2):
            first, _, rest = given.partition(":")
            if (rate := number_in(first)) is None or self.classes.find(first) is not None:
                return self._pauc(self.positive_of(choice), _LEAST_RECALL)
            if not 0 < rate < 1:
                raise UsageError("The TPR of a partial AUC lies between 0 and 1, as in pauc:0.88.")
            return self._pauc(self._positive(f"{name}:{first}", rest), rate)
        return super().metric(choice)

    def sweep(self, choice: str | None) -> Sweep[Guess]:
        return label_sweep(self, choice, self.positive_of)

    def positive_of(self, choice: str) -> int:
        """The class that a metric such as "f1" or "pf1:melanoma" seeks."""
        name, _, given = choice.partition(":")
        return self._positive(name, given)

    def _positive(self, name: str, given: str) -> int:
        names = self.classes.names
        if given:
            return self._class_in(given)
        if len(names) == 2 and self.positive is not None:
            return self.positive
        doubt = f", and by the alphabet that would be {quoted(names[1])}" if len(names) == 2 else ""
        title = name.upper() if metric_key(name)[0] == "f<beta>" else name
        raise UsageError(
            f"{title} needs the positive class{doubt}. Name it: --metric "
            f"{shlex.quote(f'{name}:{names[0]}')} (metric=)."
        )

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


def _are_shares(scores: np.ndarray) -> bool:
    """Whether they are probabilities that sum to 1 over the last axis."""
    return bool(scores.min() >= 0 and np.abs(scores.sum(axis=-1) - 1).max() <= 0.02)


def _names_in(output: Sequence[object] | np.ndarray) -> list[str]:
    """Its items if they are all text."""
    if isinstance(output, np.ndarray) and (output.ndim != 1 or output.dtype.kind not in "UO"):
        return []
    return list(map(str, output)) if all(isinstance(item, str) for item in output) else []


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
        """Touches only two classes' sums, as there may be thousands of classes."""
        scores, true, chosen = self._probabilities(guess), truth.decided, guess.decided
        self.counts[1, true] += 1
        self._sums[1, :, true] += scores[true], 1
        if chosen == len(self.names):
            is_wrong = not truth.is_new
            return Verdict(self.names[true], guess.unseen, is_wrong, is_wrong, (true, true))
        self.counts[::2, chosen] += true == chosen, 1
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
