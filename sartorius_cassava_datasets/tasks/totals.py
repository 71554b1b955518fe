"""A metric, and what it keeps of a split's images so that any sample of them can be scored."""

from __future__ import annotations

import abc
import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from sartorius_cassava_datasets.errors import DataError

Function = Callable[[Any, Any], Any]
"""Of a truth and a prediction, as users and scikit-learn write them."""


@dataclasses.dataclass(frozen=True)
class Mean:
    """The metric over some of the images."""

    score: float
    images: int

    def __float__(self) -> float:
        return self.score


class Totals(abc.ABC):
    """Scores the images of a split, or a fold or a bootstrap sample of them."""

    @abc.abstractmethod
    def score(self, times: np.ndarray) -> float:
        """The score, where each image counts so many times. NaN where it is not defined."""

    def by_image(self) -> np.ndarray | None:
        """Each image's own score, if the metric is their mean. NaN for one that is left out."""
        return None

    def by_class(self) -> Mapping[str, Mean] | None:
        """The score of each class of objects. With None, the images' classes part the score."""
        return None

    def by_size(self) -> Mapping[str, Mean]:
        """The score of small, medium and large objects."""
        return {}

    def by_target(self) -> Mapping[str, float]:
        """Each target's own score, where there are several."""
        return {}


@dataclasses.dataclass(frozen=True)
class Metric:
    """A score, and how it is worked out. With a `measure` alone, it is the mean over images."""

    title: str
    measure: Function
    """From an image's two answers to its score, or to what `combine` or `gather` needs of it."""
    combine: Function | None = None
    """From all images' truths and predictions, as two arrays, to the score."""
    by_target: Callable[[np.ndarray, np.ndarray], Mapping[str, float]] | None = None
    """From the same two arrays to each target's own score."""
    gather: Callable[[Sequence[Any]], Totals] | None = None
    """In place of `combine`, where images give any number of rows, or samples can be scored
    faster: from what `measure` gave for each image to the totals."""

    def of_image(self, truth: object, guess: object) -> float:
        """The score of one image alone."""
        return self.totals([self.measure(truth, guess)]).score(np.ones(1, np.int64))

    def totals(self, measurements: Sequence[Any]) -> Totals:
        """From what `measure` gave for each image."""
        if self.gather:
            return self.gather(measurements)
        if self.combine is None:
            return MeanTotals(np.array([float(value) for value in measurements]))
        truths, predictions = zip(*measurements, strict=True)
        if len(set(map(np.shape, predictions))) > 1:
            raise DataError(f"{self.title} needs all predictions as classes, or all as scores.")
        return _CombinedTotals(self, np.array(truths), np.array(predictions))


@dataclasses.dataclass(frozen=True, eq=False)
class MeanTotals(Totals):
    """The mean of the images' scores."""

    scores: np.ndarray

    def score(self, times: np.ndarray) -> float:
        counted = np.flatnonzero(times)
        if not len(counted):
            return math.nan
        # Extended precision, so that the order of the images leaves the last digit alone.
        total = np.sum(self.scores[counted] * times[counted], dtype=np.longdouble)
        return float(total) / int(times.sum())

    def by_image(self) -> np.ndarray:
        return self.scores


@dataclasses.dataclass(frozen=True, eq=False)
class SummedTotals(Totals):
    """A function of counts that add up over the images, such as hits and misses."""

    counts: np.ndarray
    """(images, k)"""
    formula: Callable[[np.ndarray], np.ndarray]
    """From their sums, (k,), to the score."""

    def score(self, times: np.ndarray) -> float:
        return float(self.formula(times @ self.counts))


@dataclasses.dataclass(frozen=True, eq=False)
class _CombinedTotals(Totals):
    metric: Metric
    truths: np.ndarray
    predictions: np.ndarray

    def score(self, times: np.ndarray) -> float:
        assert self.metric.combine is not None
        places = np.repeat(np.arange(len(times)), times)
        if not len(places):
            return math.nan
        try:
            return float(self.metric.combine(self.truths[places], self.predictions[places]))
        except (ValueError, TypeError) as error:
            arrays = (self.truths, self.predictions)
            shapes = " and ".join(f"{array.dtype} {array.shape}" for array in arrays)
            raise MetricFailure(f"{self.metric.title} failed on {shapes}: {error}") from error

    def by_target(self) -> Mapping[str, float]:
        by_target = self.metric.by_target
        return by_target(self.truths, self.predictions) if by_target else {}


class MetricFailure(Exception):
    """A metric's function has raised, which for a part of the images may only mean undefined."""
