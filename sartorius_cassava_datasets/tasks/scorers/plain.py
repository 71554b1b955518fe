"""Predictions of a label, several labels or a value."""

from __future__ import annotations

import functools
import math
import re
import shlex
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from sartorius_cassava_datasets.errors import UsageError, warn
from sartorius_cassava_datasets.io.table_labels import flag_in, listed_items
from sartorius_cassava_datasets.io.table_values import number_in, parse_float, quoted
from sartorius_cassava_datasets.tasks.arrays import as_numbers, check_probabilities
from sartorius_cassava_datasets.tasks.classes import Classes
from sartorius_cassava_datasets.tasks.scorers.scorer import (
    Function,
    Metric,
    Scorer,
    Size,
    f_beta,
    metric_key,
)
from sartorius_cassava_datasets.wording import counted, listed

_NUMBER_IN_NAME = re.compile(r"(\D*)(\d+(?:\.\d+)?)")


class Guess(NamedTuple):
    decided: Any
    """A class's number, or 0 or 1 for each class."""
    scores: np.ndarray | None = None
    is_lone: bool = False
    """Whether one probability was given, and taken for the second of two classes'."""


def _sklearn(name: str, truths: Any, predictions: Any, **options: Any) -> float:
    import sklearn.metrics  # It takes a second, and the default metrics of most kinds do without.

    return getattr(sklearn.metrics, name)(truths, predictions, **options)


def _mean_auc(truths: np.ndarray, scores: np.ndarray) -> float:
    defined = np.flatnonzero(truths.any(axis=0) & ~truths.all(axis=0))
    if not len(defined):
        return math.nan
    if lacking := truths.shape[1] - len(defined):
        warn(f"The mean AUC leaves out {counted(lacking, 'label')} that no image or each has.")
    return float(np.mean([_sklearn("roc_auc_score", truths[:, n], scores[:, n]) for n in defined]))


def _decided(truth: Guess, guess: Guess) -> tuple[Any, Any]:
    return truth.decided, guess.decided


def _listed_numbers(text: str) -> np.ndarray | None:
    """The scores in a cell such as "[0.1 0.9]", which is how pandas saves an array."""
    numbers = [number_in(item) for item in listed_items(text) or ()]
    return None if None in numbers or not numbers else np.array(numbers)


class ClassScorer(Scorer):
    """What one label and several have in common."""

    def __init__(self, classes: Classes) -> None:
        self.classes = classes

    def scores(self, guess: Guess) -> np.ndarray:
        """A number for each class, also where the guess names its classes only."""
        if guess.scores is not None:
            return guess.scores
        if np.ndim(guess.decided):
            return guess.decided
        return (np.arange(len(self.classes)) == guess.decided).view(np.uint8)

    def agree(self, first: Guess, second: Guess) -> bool:
        if first.scores is None or second.scores is None:
            return np.array_equal(first.decided, second.decided)
        return np.array_equal(first.scores, second.scores)

    def _pooled_f(self, beta: float) -> dict[str, Metric]:
        score = functools.partial(_sklearn, "fbeta_score", beta=beta, zero_division=np.nan)
        return {
            f"{way}_f<beta>": Metric(
                f"{way} F{beta:g}", _decided, functools.partial(score, average=way)
            )
            for way in ("macro", "micro")
        }


class LabelScorer(ClassScorer):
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

    def truth(self, example: Mapping[str, Any]) -> Guess:
        number = self.classes.parse(example["class_name"])
        return Guess(number, self.scores(Guess(number)))

    def accept(self, output: Any, size: Size, thresholds: np.ndarray) -> Guess:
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

    def parse(self, text: str, size: Size) -> Any:
        if (number := self.classes.find(text)) is not None:
            return number
        if (scores := _listed_numbers(text)) is not None:
            return scores
        if self.takes_probability and (value := number_in(text)) is not None and 0 < value < 1:
            return value
        return self.classes.parse(text)

    def _probabilities(self, truth: Guess, guess: Guess) -> tuple[int, np.ndarray]:
        check_probabilities(scores := self.scores(guess))
        if not (scores := scores.clip(0, 1)).any():
            raise ValueError("its probabilities are all 0")
        return truth.decided, scores / scores.sum()

    def metrics(self, beta: float) -> dict[str, Metric]:
        pooled, numbers = self._pooled_f(beta), list(range(len(self.classes)))
        first = int(len(numbers) == 2)  # Of two classes, the second is the positive one.
        values = self.classes.values
        graded = len(values) == len(numbers)

        def columns(truth: Guess, guess: Guess) -> tuple[np.ndarray, np.ndarray]:
            # Logits rank the images differently before their softmax and after it.
            check_probabilities(scores := self.scores(guess))
            return self.scores(truth)[first:], scores[first:]

        return {
            "accuracy": Metric("accuracy", lambda t, g: float(t.decided == g.decided)),
            "f<beta>": self._f_of(1, beta, f"F{beta:g}") if first else pooled["macro_f<beta>"],
            **pooled,
            "auc": Metric("AUC" if first else "mean AUC", columns, _mean_auc),
            "quadratic_kappa": self._kappa(
                [values[v] for v in sorted(values)] if graded else numbers
            ),
            "log_loss": Metric(
                "log loss",
                self._probabilities,
                functools.partial(_sklearn, "log_loss", labels=numbers),
            ),
        }

    def _f_of(self, positive: int, beta: float, title: str) -> Metric:
        options = {"beta": beta, "labels": [positive], "average": "macro", "zero_division": np.nan}
        return Metric(title, _decided, functools.partial(_sklearn, "fbeta_score", **options))

    def _kappa(self, grades: Sequence[int]) -> Metric:
        kappa = functools.partial(_sklearn, "cohen_kappa_score", weights="quadratic", labels=grades)
        return Metric("quadratic kappa", _decided, kappa)

    def metric(self, choice: str | Function | None) -> Metric:
        """Classes may follow a colon: the grades in order for kappa, or the positive one for F."""
        if not isinstance(choice, str):
            return super().metric(choice)
        name, colon, given = choice.partition(":")
        (key, beta), names = metric_key(name), self.classes.names
        if key == "quadratic_kappa":
            if colon:
                return self._kappa(self._grades(given))
            if not self.ordered and len(self.classes.values) < len(names) > 2:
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
        def as_given(truth: Guess, guess: Guess) -> tuple[int, Any]:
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


def class_number(array: np.ndarray, count: int) -> int:
    if array.size != 1:
        raise ValueError(f"its shape is {array.shape}: not a class, nor {count} scores")
    if array.item() not in range(count):
        raise ValueError(f"{array.item()} is not a class from 0 to {count - 1}")
    return int(array.item())


class LabelsScorer(ClassScorer):
    DEFAULT_METRIC = "f1"
    COLUMNS = ("image_id", "labels")

    def __init__(self, classes: Classes, separator: str = " ") -> None:
        super().__init__(classes)
        self.separator = separator

    def truth(self, example: Mapping[str, Any]) -> Guess:
        return Guess(example["labels"], example["labels"])

    def accept(self, output: Any, size: Size, thresholds: np.ndarray) -> Guess:
        if isinstance(output, list | tuple | set) and all(isinstance(v, str) for v in output):
            decided = np.zeros(len(self.classes), np.uint8)
            decided[[self.classes.parse(name) for name in output]] = 1
            return Guess(decided)
        array = as_numbers(output)
        if array.shape != (len(self.classes),):
            raise ValueError(
                f"its shape is {array.shape}: not a list of names, nor a probability for each of "
                f"the {len(self.classes)} classes"
            )
        check_probabilities(array)
        # A copy, since a generator may fill one buffer again and again.
        scores = array.clip(0, 1).astype(array.dtype if array.dtype.kind == "f" else np.uint8)
        return Guess((scores > thresholds).view(np.uint8), scores)

    def parse(self, text: str, size: Size) -> Any:
        if text in self.classes.names:
            return [text]
        scores = _listed_numbers(text)
        if scores is not None and len(scores) == len(self.classes) and scores.max() <= 1:
            return scores
        return [self.classes.names[n] for n in self.classes.parse_several(text, self.separator)]

    def metrics(self, beta: float) -> dict[str, Metric]:
        def image_f(truth: Guess, guess: Guess) -> float:
            hits = np.count_nonzero(truth.decided & guess.decided)
            return f_beta(hits, *map(np.count_nonzero, (truth.decided, guess.decided)), beta=beta)

        def cells_log_loss(truths: np.ndarray, scores: np.ndarray) -> float:
            return _sklearn("log_loss", truths.ravel(), scores.ravel().astype(float), labels=[0, 1])

        return {
            "f<beta>": Metric(f"mean F{beta:g}", image_f),
            **self._pooled_f(beta),
            "accuracy": Metric("accuracy", lambda t, g: float((t.decided == g.decided).all())),
            "auc": self.custom_metric("mean AUC", _mean_auc),
            "log_loss": self.custom_metric("log loss", cells_log_loss),
        }

    def custom_metric(self, title: str, function: Function) -> Metric:
        return Metric(title, lambda truth, guess: (truth.decided, self.scores(guess)), function)


class ValueScorer(Scorer):
    DEFAULT_METRIC = "rmse"
    COLUMNS = ("image_id", "value")

    def __init__(self, feature: str) -> None:
        self._feature = feature

    def truth(self, example: Mapping[str, Any]) -> float:
        return float(example[self._feature])

    def accept(self, output: Any, size: Size, thresholds: np.ndarray) -> float:
        array = as_numbers(output)
        if array.size != 1:
            raise ValueError(f"its shape is {array.shape}, which is not one number")
        if not math.isfinite(number := float(array.item())):
            raise ValueError(f"it is {number}")
        return number

    def parse(self, text: str, size: Size) -> float:
        return parse_float(text)

    def agree(self, first: float, second: float) -> bool:
        return math.isclose(first, second, rel_tol=1e-6)  # The truth is stored as float32.

    def metrics(self, beta: float) -> dict[str, Metric]:
        rmse = functools.partial(_sklearn, "root_mean_squared_error")
        return {
            "rmse": self.custom_metric("RMSE", rmse),
            "mae": Metric("mean absolute error", lambda truth, value: abs(truth - value)),
        }

    def custom_metric(self, title: str, function: Function) -> Metric:
        return Metric(title, lambda truth, value: (truth, value), function)
