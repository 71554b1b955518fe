"""What scoring asks of a kind. An *answer* is one image's truth or prediction."""

from __future__ import annotations

import abc
import dataclasses
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.tasks.classes import Classes

Size = tuple[int, int]
Function = Callable[[Any, Any], Any]
Part = tuple[int, Any]
"""The class that a cell is about, or `ANY_CLASS`, and what `parse` gave for it."""

ANY_CLASS = -1

_BETA = re.compile(r"(?<![a-z])f(?![0.]*$)([0-9]{1,3}(\.[0-9]+)?)$")


@dataclasses.dataclass(frozen=True)
class Metric:
    title: str
    measure: Function
    """From an image's two answers to its score, or to its rows of the two arrays for `combine`."""
    combine: Function | None = None
    """From all images' truths and predictions to the score. Without it, the score is the mean."""


class Scorer(abc.ABC):
    """Its methods refuse a value with a ValueError that holds a clause."""

    DEFAULT_METRIC: ClassVar[str]
    COLUMNS: ClassVar[tuple[str, str]]
    """Those of a submission, where nothing else names them."""
    RUNS: ClassVar[bool] = False
    """Whether cells hold runs, so that an empty one is a prediction and classes may have rows."""
    SEVERAL_ROWS: ClassVar[bool] = False
    """Whether a table has a row for each object."""

    classes = Classes()

    @abc.abstractmethod
    def truth(self, example: Mapping[str, Any]) -> Any:
        """The answer from the kind's `truth_features`, `original_size` and `class_name`."""

    @abc.abstractmethod
    def accept(self, output: Any, size: Size, thresholds: np.ndarray) -> Any:
        """The answer from a model's output. There is a threshold for each class, or just one."""

    @abc.abstractmethod
    def parse(self, text: str, size: Size) -> Any:
        """Reads one cell of a table."""

    def join(self, parts: Sequence[Part], size: Size, thresholds: np.ndarray) -> Any:
        """The answer from an image's cells."""
        return self.accept(parts[0][1], size, thresholds)

    @abc.abstractmethod
    def agree(self, first: Any, second: Any) -> bool:
        """Whether two answers say the same."""

    def is_void(self, truth: Any, guess: Any) -> bool:
        """Whether void leaves nothing to judge, so that the image counts for no score."""
        return False

    def find_overlap(self, parts: Sequence[Part]) -> tuple[int, int] | None:
        """Two of an image's cells that may not claim one pixel, and do."""
        return None

    @abc.abstractmethod
    def metrics(self, beta: float) -> dict[str, Metric]:
        """By name, in which "f<beta>" stands for f1, f2, f0.5 and so on."""

    @abc.abstractmethod
    def custom_metric(self, title: str, function: Function) -> Metric:
        """A user's function of (truths, predictions)."""

    def metric(self, choice: str | Function | None) -> Metric:
        if callable(choice):
            return self.custom_metric(getattr(choice, "__name__", "custom metric"), choice)
        key, beta = metric_key(str(self.DEFAULT_METRIC if choice is None else choice))
        metrics = self.metrics(beta)
        if metric := metrics.get(key):
            return metric
        raise UsageError(
            f"{choice!r} is not a metric for this dataset's target. Choose one of "
            f"{', '.join(metrics)}, where f<beta> is such as f1 or f2; or give a function."
        )


def metric_key(name: str) -> tuple[str, float]:
    """A metric's key in `Scorer.metrics`, and the beta in its name."""
    name = re.sub(r"[ -]", "_", name.lower())
    beta = _BETA.search(name)
    return _BETA.sub("f<beta>", name), float(beta[1]) if beta else 1


def f_beta(hits: Any, true: Any, predicted: Any, *, beta: float) -> Any:
    """From the counts of matches, true things and predicted ones. Nothing in both scores 1."""
    return (1 + beta**2) * hits / (beta**2 * true + predicted) if true or predicted else 1.0
