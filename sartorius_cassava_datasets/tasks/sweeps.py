"""A metric at every threshold, counted in one pass. `best_threshold` chooses from it."""

from __future__ import annotations

import abc
from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

import numpy as np

Answer = TypeVar("Answer")
Formula = Callable[[np.ndarray], np.ndarray]
"""From counts that are summed over images, (..., k), to scores (...). Higher is better."""


def grid(steps: int) -> np.ndarray:
    """The thresholds from 0 to just below 1, such as 0, 0.01 ... 0.99 for 100 steps."""
    return np.arange(steps) / steps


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
