"""The formulas of metrics for labels and values, over all images at once.

They are written in NumPy because `compare` calls each a thousand times, and because some of
scikit-learn's need a matrix of classes by classes. Each gives NaN where it is not defined.
"""

from __future__ import annotations

import math

import numpy as np

# Labels


def macro_recall(truths: np.ndarray, chosen: np.ndarray) -> float:
    """The mean recall of the classes. One that is predicted but never true has a recall of 0."""
    count = int(max(truths.max(), chosen.max())) + 1
    true, predicted, found = (
        np.bincount(side, minlength=count) for side in (truths, chosen, truths[truths == chosen])
    )
    return float((found / true.clip(1))[true + predicted > 0].mean())


def quadratic_kappa(truths: np.ndarray, chosen: np.ndarray) -> float:
    """Cohen's kappa for grades: their squared distance, over that of grades paired by chance."""
    by_chance = truths.var() + chosen.var() + (truths.mean() - chosen.mean()) ** 2
    return float(1 - np.mean((truths - chosen) ** 2) / by_chance) if by_chance else math.nan


def log_loss(_: np.ndarray, of_truth: np.ndarray) -> float:
    """From the probability that each image's true class got, clipped as by scikit-learn."""
    least = np.finfo(of_truth.dtype).eps
    return float(-np.log(of_truth.clip(least, 1 - least)).mean())


def probabilistic_f1(truths: np.ndarray, probabilities: np.ndarray) -> float:
    """F1 in which an image counts as predicted by its probability. With nothing found it is 0."""
    total = probabilities.sum() + truths.sum()
    return float(2 * probabilities[truths].sum() / total) if total else 0.0


def partial_auc(truths: np.ndarray, scores: np.ndarray, *, least_recall: float) -> float:
    """The area under the ROC curve and above a true positive rate. It is not rescaled."""
    if truths.all() or not truths.any():
        return math.nan
    order = np.argsort(-scores)
    ends = np.flatnonzero(np.diff(scores[order], append=-np.inf))  # Equal scores are one step.
    hits = np.cumsum(truths[order])[ends]
    recall, false_rate = (np.append(0, n) / n[-1] for n in (hits, ends + 1 - hits))
    first = int(np.searchsorted(recall, least_recall, "right"))
    crossing = slice(first - 1, first + 1)
    start = np.interp(least_recall, recall[crossing], false_rate[crossing])
    recall, false_rate = (
        np.append(least_recall, recall[first:]),
        np.append(start, false_rate[first:]),
    )
    return float(np.diff(recall) @ (1 - (false_rate[1:] + false_rate[:-1]) / 2))


# Values


def rmse(truths: np.ndarray, values: np.ndarray) -> float:
    return math.sqrt(np.mean((truths - values) ** 2))


def mae(truths: np.ndarray, values: np.ndarray) -> float:
    return float(np.abs(truths - values).mean())


def r2(truths: np.ndarray, values: np.ndarray, weights: np.ndarray | None = None) -> float:
    """The share of the truth's variance that the predictions explain."""
    if not np.ptp(truths):
        return math.nan
    variance = np.average((truths - np.average(truths, weights=weights)) ** 2, weights=weights)
    return float(1 - np.average((truths - values) ** 2, weights=weights) / variance)


def floored_r2(truths: np.ndarray, values: np.ndarray) -> float:
    return float(np.maximum(r2(truths, values), 0))


def pearson(truths: np.ndarray, values: np.ndarray) -> float:
    if not np.ptp(truths) or not np.ptp(values):
        return math.nan
    return float(np.corrcoef(truths, values)[0, 1])


def spearman(truths: np.ndarray, values: np.ndarray) -> float:
    return pearson(_ranks(truths), _ranks(values))


def _ranks(values: np.ndarray) -> np.ndarray:
    """Equal values share the mean of their ranks."""
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - (counts - 1) / 2)[places]
