"""A metric at every threshold, counted in one pass. `best_threshold` chooses from it."""

from __future__ import annotations

import abc
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from sartorius_cassava_datasets.errors import UsageError

Answer = TypeVar("Answer")
Formula = Callable[[np.ndarray], np.ndarray]
"""From counts that are summed over images, (..., k), to scores (...). Higher is better."""


def grid(steps: int) -> np.ndarray:
    """The thresholds from 0 to just below 1, such as 0, 0.01 ... 0.99 for 100 steps."""
    return np.arange(steps) / steps


def label_grid(steps: int) -> np.ndarray:
    """`grid` with 0.5001 for 0.5, which as the default would not make a submission's decisions."""
    thresholds = grid(steps)
    return np.where(thresholds == 0.5, 0.5001, thresholds)


class Curves(NamedTuple):
    """Each fold's counts at each threshold."""

    thresholds: np.ndarray
    """Ascending."""
    counts: np.ndarray
    """(folds, thresholds, k)"""
    are_steps: bool = False
    """Whether counts hold from their threshold up to the next, and not only at it."""


class Sweep(abc.ABC, Generic[Answer]):
    """Counts what a metric needs at every threshold. A prediction counts *above* a threshold."""

    def __init__(self, title: str, formula: Formula) -> None:
        self.title, self.formula = title, formula

    @abc.abstractmethod
    def add(self, fold: int, truth: Answer, guess: Answer) -> None:
        """Takes one image. Folds count from 0. A ValueError refuses a guess without scores."""

    @abc.abstractmethod
    def curves(self, folds: int) -> Curves:
        """The counts of all that was added."""


class GridSweep(Sweep[Answer]):
    """Tries fixed thresholds, and keeps only each fold's sums."""

    def __init__(
        self,
        title: str,
        count: Callable[[Answer, Answer, np.ndarray], np.ndarray],
        formula: Formula,
        thresholds: np.ndarray,
    ) -> None:
        """`count` goes from a truth, a guess and the thresholds to counts (thresholds, k)."""
        super().__init__(title, formula)
        self._count, self._thresholds = count, thresholds
        self._sums: dict[int, np.ndarray] = {}

    def add(self, fold: int, truth: Answer, guess: Answer) -> None:
        counts = self._count(truth, guess, self._thresholds)
        if fold not in self._sums:
            self._sums[fold] = np.zeros(counts.shape)
        self._sums[fold] += counts

    def curves(self, folds: int) -> Curves:
        none = np.zeros_like(next(iter(self._sums.values())))
        return Curves(self._thresholds, np.stack([self._sums.get(n, none) for n in range(folds)]))


def ratio(above: np.ndarray, below: np.ndarray, otherwise: float = np.nan) -> np.ndarray:
    """`above / below`, and `otherwise` where there is nothing to divide by."""
    return np.where(below > 0, above / np.where(below > 0, below, 1), otherwise)


def mean_of_sums(counts: np.ndarray) -> np.ndarray:
    """The formula of a mean over images, each of which counts its score and a 1."""
    return ratio(counts[..., 0], counts[..., 1])


def count_above(values: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """How many of the values lie above each threshold, compared in the values' own precision."""
    ordered = np.sort(values, axis=None)
    return len(ordered) - np.searchsorted(ordered, thresholds.astype(values.dtype), "right")


def no_threshold(title: str, others: Iterable[str]) -> UsageError:
    """The error for a metric that no threshold changes."""
    names = ", ".join(name.replace("<beta>", "1") for name in others)
    return UsageError(f"No threshold changes the {title}. Choose one of {names}.")


class WeightedSweep(Sweep[Sequence[object]]):
    """The weighted mean of several targets' metrics, with one threshold for all."""

    def __init__(self, title: str, parts: Sequence[Sweep], weights: np.ndarray) -> None:
        super().__init__(title, self._mean)
        self._parts, self._weights = parts, weights
        self._with_truth: set[Sweep] = set()
        self._ends = np.zeros(0, int)
        """Where each part's counts end, among those of all."""

    def add(self, fold: int, truth: Sequence[object], guess: Sequence[object]) -> None:
        for part, true, guessed in zip(self._parts, truth, guess, strict=True):
            if true is not None:
                part.add(fold, true, guessed)
                self._with_truth.add(part)

    def curves(self, folds: int) -> Curves:
        is_known = [part in self._with_truth for part in self._parts]
        self._parts = list(itertools.compress(self._parts, is_known))
        self._weights = self._weights[is_known]
        each = [part.curves(folds) for part in self._parts]
        grids = [own.thresholds for own in each if not own.are_steps]
        thresholds = min(grids, key=len, default=label_grid(1000))
        counts = [c.counts[:, np.searchsorted(c.thresholds, thresholds, "right") - 1] for c in each]
        self._ends = np.cumsum([own.shape[-1] for own in counts])
        return Curves(thresholds, np.concatenate(counts, axis=-1))

    def _mean(self, counts: np.ndarray) -> np.ndarray:
        each = zip(self._parts, np.split(counts, self._ends[:-1], -1), self._weights, strict=True)
        scores = [weight * part.formula(own) for part, own, weight in each if weight]
        return np.sum(scores, axis=0) / self._weights.sum()
