"""Creating and scoring a dataset with a wide table, as ISIC 2024 has."""

from __future__ import annotations

import csv
from pathlib import Path

import sartorius_cassava_datasets as scd
from benchmarks.worker import Result, expect, folder_bytes, stopwatch

_NAME = "lesions"


def create(source: str, rows: int, out: str) -> Result:
    """Keeps every column, groups by patient, and makes the default search for duplicates."""
    table = Path(source, "train.csv")
    with table.open() as file:
        _, target, patient, *others = next(csv.reader(file))
    with stopwatch() as result:
        scd.create(
            _NAME,
            images=Path(source, "images"),
            table=table,
            target=scd.Label(target),
            group=patient,
            keep=others,
            data_dir=out,
        )
    examples = scd.open_prepared(_NAME, out).examples
    expect("examples", len(examples), rows)
    with table.open() as file:
        patients = {row[0]: row[2] for row in csv.reader(file)}
    folds = {(patients[example.image_id], example.split) for example in examples}
    expect("patients in two folds", len(folds) - len({patient for patient, _ in folds}), 0)
    return {**result, "images": rows, "bytes": folder_bytes(out)}


def score(source: str, rows: int, out: str) -> Result:
    predictions = Path(source, "predictions.csv")
    with stopwatch() as result:
        scored = scd.score(_NAME, predictions, metric="pauc", data_dir=out)
    expect("scored images", scored.images, rows)

    from sklearn.metrics import roc_auc_score

    with Path(source, "train.csv").open() as truths, predictions.open() as guesses:
        pairs = zip(csv.DictReader(truths), csv.DictReader(guesses), strict=True)
        benign, doubt = zip(
            *((t["target"] == "0", -float(g["target"])) for t, g in pairs), strict=True
        )
    # scikit-learn rescales the area from 0.02 to 0.2, so that chance gives 0.5 and the best 1.
    area = 0.02 + 0.18 * (2 * roc_auc_score(benign, doubt, max_fpr=0.2) - 1)
    expect("scikit-learn's score", abs(scored.score - area) < 1e-6, True)
    return {**result, "images": rows}
