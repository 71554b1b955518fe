"""The metrics of two classes, and of several yes/no labels, at every threshold."""

from __future__ import annotations

import array
import math
from collections.abc import Callable, Mapping

import numpy as np

from sartorius_cassava_datasets.errors import DataError, UsageError
from sartorius_cassava_datasets.tasks.arrays import check_probabilities
from sartorius_cassava_datasets.tasks.classification import ClassScorer, Guess
from sartorius_cassava_datasets.tasks.scoring import metric_key
from sartorius_cassava_datasets.tasks.sweeps import (
    Curves,
    Formula,
    GridSweep,
    Sweep,
    count_above,
    label_grid,
    mean_of_sums,
    no_threshold,
    ratio,
)

_MOST_LABELS_FOR_FINE_STEPS = 100


def label_sweep(
    scorer: ClassScorer, choice: str | None, positive_of: Callable[[str], int]
) -> Sweep[Guess]:
    """For two classes. The threshold is on the probability of the second, as in `score`."""
    if len(scorer.classes) != 2:
        raise UsageError("A threshold needs two classes; among more, the highest score wins.")
    title, choice = scorer.metric(choice).title, choice or scorer.DEFAULT_METRIC
    key, beta = metric_key(choice.partition(":")[0])
    # Each is a function of (..., true class, predicted class).
    formulas: Mapping[str, Formula] = {
        "accuracy": _accuracy,
        "f<beta>": lambda table: _f_by_class(table, beta)[..., positive_of(choice)],
        "macro_f<beta>": lambda table: _mean_of_defined(_f_by_class(table, beta)),
        "micro_f<beta>": _accuracy,
        "pf1": lambda table: np.nan_to_num(_f_by_class(table, 1)[..., positive_of(choice)]),
        "macro_recall": _macro_recall,
        "quadratic_kappa": _kappa,
    }
    if key not in formulas:
        raise no_threshold(title, formulas)
    return _TwoClassSweep(
        title, lambda counts: formulas[key](counts.reshape(*counts.shape[:-1], 2, 2) * 1.0)
    )


def _hits(table: np.ndarray) -> np.ndarray:
    return np.diagonal(table, axis1=-2, axis2=-1)


def _accuracy(table: np.ndarray) -> np.ndarray:
    return ratio(_hits(table).sum(-1), table.sum((-2, -1)))


def _f(hits: np.ndarray, true: np.ndarray, predicted: np.ndarray, beta: float) -> np.ndarray:
    return ratio((1 + beta**2) * hits, beta**2 * true + predicted)


def _f_by_class(table: np.ndarray, beta: float) -> np.ndarray:
    return _f(_hits(table), table.sum(-1), table.sum(-2), beta)


def _mean_of_defined(scores: np.ndarray) -> np.ndarray:
    return ratio(np.nansum(scores, -1), np.isfinite(scores).sum(-1))


def _macro_recall(table: np.ndarray) -> np.ndarray:
    true, predicted = table.sum(-1), table.sum(-2)
    return ratio(ratio(_hits(table), true, 0).sum(-1), (true + predicted > 0).sum(-1))


def _kappa(table: np.ndarray) -> np.ndarray:
    true, predicted, count = table.sum(-1), table.sum(-2), table.sum((-2, -1))
    wrong_by_chance = (true * predicted[..., ::-1]).sum(-1)
    return 1 - ratio((count - _hits(table).sum(-1)) * count, wrong_by_chance)


class _TwoClassSweep(Sweep[Guess]):
    """Keeps one number an image, and tries every threshold that makes a difference.

    No grid would do: with one positive in a thousand, all probabilities may lie below 0.01.
    """

    def __init__(self, title: str, formula: Formula) -> None:
        super().__init__(title, formula)
        self._probabilities: dict[tuple[int, int], array.array[float]] = {}
        """By fold and true class."""

    def add(self, fold: int, truth: Guess, guess: Guess) -> None:
        if guess.scores is None:  # As a sigmoid's 0.0 and 1.0 are read. No threshold moves them.
            probability = math.inf if guess.decided == 1 else -math.inf
        else:
            check_probabilities(guess.scores)
            probability = float(guess.scores[1])
        key = fold, truth.decided
        self._probabilities.setdefault(key, array.array("d")).append(probability)

    def curves(self, folds: int) -> Curves:
        seen = np.concatenate(list(self._probabilities.values()))
        if not np.isfinite(seen).any():
            raise DataError(
                "The predictions are classes, which no threshold changes. Give probabilities, "
                "as write_submission(probabilities=True) writes them."
            )
        thresholds = np.union1d(seen[(seen > 0) & (seen < 1)], [0.0])
        counts = np.zeros((folds, len(thresholds), 2, 2), np.int32)
        for (fold, true), probabilities in self._probabilities.items():
            below = np.searchsorted(np.sort(probabilities), thresholds, "right")
            counts[fold, :, true] = np.c_[below, len(probabilities) - below]
        return Curves(thresholds, counts.reshape(folds, -1, 4), are_steps=True)


def labels_sweep(scorer: ClassScorer, choice: str | None) -> Sweep[Guess]:
    """For several yes/no labels, with one threshold for all."""
    title, (key, beta) = scorer.metric(choice).title, metric_key(choice or scorer.DEFAULT_METRIC)
    thresholds = label_grid(1000 if len(scorer.classes) <= _MOST_LABELS_FOR_FINE_STEPS else 100)

    def image_f(truth: Guess, guess: Guess, thresholds: np.ndarray) -> np.ndarray:
        hits, true, predicted = _counts(truth, guess, thresholds).T
        scores = _f(hits, true, predicted, beta)
        return np.stack([np.nan_to_num(scores, nan=1.0), np.ones(len(scores))], axis=1)

    def all_right(truth: Guess, guess: Guess, thresholds: np.ndarray) -> np.ndarray:
        hits, true, predicted = _counts(truth, guess, thresholds).T
        return np.stack([(hits == true) & (hits == predicted), np.ones(len(hits))], axis=1)

    def macro_f(counts: np.ndarray) -> np.ndarray:
        hits, true, predicted = np.split(counts, 3, axis=-1)
        return _mean_of_defined(_f(hits, true, predicted, beta))

    sweeps: Mapping[str, Sweep[Guess]] = {
        "f<beta>": GridSweep(title, image_f, mean_of_sums, thresholds),
        "macro_f<beta>": _SweepByLabel(title, macro_f, thresholds),
        "micro_f<beta>": GridSweep(title, _counts, macro_f, thresholds),
        "accuracy": GridSweep(title, all_right, mean_of_sums, thresholds),
    }
    if key not in sweeps:
        raise no_threshold(title, sweeps)
    return sweeps[key]


def _probabilities(guess: Guess) -> np.ndarray:
    if guess.scores is None:
        raise ValueError("it names labels, and a threshold needs a probability for each")
    return guess.scores.astype(np.float64)


def _counts(truth: Guess, guess: Guess, thresholds: np.ndarray) -> np.ndarray:
    """(thresholds, 3): how many of an image's labels are found, true and predicted."""
    scores, is_true = _probabilities(guess), truth.decided != 0
    true = np.full(len(thresholds), is_true.sum())
    hits, predicted = count_above(scores[is_true], thresholds), count_above(scores, thresholds)
    return np.stack([hits, true, predicted], axis=1)


class _SweepByLabel(Sweep[Guess]):
    """Counts each label apart: all labels' hits, then their true counts, then their predicted."""

    def __init__(self, title: str, formula: Formula, thresholds: np.ndarray) -> None:
        super().__init__(title, formula)
        self._thresholds = thresholds
        self._histograms: dict[int, np.ndarray] = {}
        """By fold: (absent or true, thresholds passed, labels)."""

    def add(self, fold: int, truth: Guess, guess: Guess) -> None:
        passed = np.searchsorted(self._thresholds, _probabilities(guess))
        if fold not in self._histograms:
            self._histograms[fold] = np.zeros((2, len(self._thresholds) + 1, len(passed)), np.int32)
        is_true = (truth.decided != 0).astype(int)
        self._histograms[fold][is_true, passed, np.arange(len(passed))] += 1

    def curves(self, folds: int) -> Curves:
        counts = []
        for fold in range(folds):
            false, true = np.cumsum(self._histograms[fold][:, ::-1], 1, np.int32)[:, ::-1]
            hits = true[1:]
            counts.append(np.hstack([hits, np.broadcast_to(true[0], hits.shape), hits + false[1:]]))
        return Curves(self._thresholds, np.stack(counts))
