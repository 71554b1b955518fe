"""Compares the balance of several labels with iterative-stratification's and scikit-learn's.

SCD_REAL_DATA=DIR python -m benchmarks.fold_balance
"""

from __future__ import annotations

import csv
import os
import time
import tracemalloc
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from iterstrat.ml_stratifiers import MultilabelStratifiedKFold
from sklearn.model_selection import StratifiedGroupKFold

from sartorius_cassava_datasets.folds.multilabel import assign_folds_multilabel
from sartorius_cassava_datasets.folds.stratified import assign_folds

FOLDS = 5
SEEDS = range(10)


def ranzcr(real: Path) -> tuple[np.ndarray, np.ndarray]:
    """The (images, labels) table of zeros and ones, and each image's patient."""
    _, *rows = csv.reader((real / "other/ranzcr-clip/train.csv").read_text().splitlines())
    patients = np.unique([row[-1] for row in rows], return_inverse=True)[1]
    return np.array([row[1:-1] for row in rows], int), patients


def ours(labels: np.ndarray, groups: np.ndarray, seed: int) -> np.ndarray:
    ids = [str(number) for number in range(len(labels))]
    label_sets = [np.flatnonzero(row).tolist() for row in labels]
    return np.array(assign_folds_multilabel(ids, label_sets, groups.tolist(), FOLDS, seed))


def iterative(labels: np.ndarray, groups: np.ndarray, seed: int) -> np.ndarray:
    """It knows no groups, so it splits the groups by the labels that each has."""
    has = np.zeros((groups.max() + 1, labels.shape[1]), int)
    np.maximum.at(has, groups, labels)
    splitter = MultilabelStratifiedKFold(FOLDS, shuffle=True, random_state=seed)
    return _folds(splitter.split(has, has), len(has))[groups]


def scikit(labels: np.ndarray, groups: np.ndarray, seed: int) -> np.ndarray:
    """It knows one class an image, so each combination of labels is a class."""
    classes = np.unique(labels, axis=0, return_inverse=True)[1].ravel()
    splitter = StratifiedGroupKFold(FOLDS, shuffle=True, random_state=seed)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")
        return _folds(splitter.split(labels, classes, groups), len(labels))


def _folds(splits: Iterable[tuple[np.ndarray, np.ndarray]], count: int) -> np.ndarray:
    folds = np.zeros(count, int)
    for fold, (_, validation) in enumerate(splits):
        folds[validation] = fold
    return folds


def imbalance(labels: np.ndarray, folds: np.ndarray) -> tuple[float, int, int]:
    """The labels' mean deviation of shares, the labels that folds lack, and the range of sizes."""
    counts = np.array([labels[folds == fold].sum(axis=0) for fold in range(FOLDS)])
    deviation = (counts / counts.sum(axis=0)).std(axis=0).mean()
    return deviation, int((counts == 0).sum()), int(np.ptp(np.bincount(folds, minlength=FOLDS)))


def compare(title: str, labels: np.ndarray, groups: np.ndarray, seeds: Sequence[int]) -> None:
    print(f"{title}: {len(labels)} images, the largest group {np.bincount(groups).max()}")
    for split in (ours, iterative, scikit):
        results = [imbalance(labels, split(labels, groups, seed)) for seed in seeds]
        deviation, lacking, sizes = np.mean(results, axis=0)
        print(
            f"  {split.__name__:10} deviation {deviation:.4f}, {lacking:.1f} labels lacking, "
            f"sizes {sizes:.1f} apart"
        )


def scale(rng: np.random.Generator) -> None:
    ids = [str(number) for number in range(150_000)]
    shares = np.arange(3.0, 3477) ** -1.2
    drawn = rng.choice(3474, (len(ids), 8), p=shares / shares.sum()).tolist()
    label_sets = [labels[: 1 + number % 8] for number, labels in enumerate(drawn)]
    classes = rng.integers(1000, size=100_000).tolist()
    pairs = [number + (number % 30 == 0) for number in range(len(ids))]
    for title, assign in {
        "150,000 images, 3,474 labels": lambda: assign_folds_multilabel(
            ids, label_sets, pairs, FOLDS, 0
        ),
        "100,000 images, 1,000 classes": lambda: assign_folds(
            ids[:100_000], classes, pairs[:100_000], FOLDS, 0
        ),
    }.items():
        start = time.process_time()
        sizes = np.bincount(assign())
        seconds = time.process_time() - start
        tracemalloc.start()
        assign()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        print(f"{title}: {seconds:.1f} s, {peak / 1e6:.0f} MB, sizes {np.ptp(sizes)} apart")


def main() -> None:
    rng = np.random.default_rng(0)
    labels, patients = ranzcr(Path(os.environ["SCD_REAL_DATA"]))
    compare("By patient", labels, patients, SEEDS)
    compare("Without groups", labels, np.arange(len(labels)), SEEDS)
    # The size of the whole table: each drawn patient has some of a real patient's rows.
    rows = [
        np.flatnonzero(patients == each) for each in rng.integers(patients.max() + 1, size=3255)
    ]
    groups = np.repeat(range(len(rows)), [len(each) for each in rows])
    compare(
        "Resampled",
        labels[np.concatenate([rng.choice(r, len(r)) for r in rows])],
        groups,
        SEEDS[:3],
    )
    scale(rng)


if __name__ == "__main__":
    main()
