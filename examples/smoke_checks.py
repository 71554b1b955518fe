"""Checks what smoke.sh's runs wrote in the current folder."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

import sartorius_cassava_datasets as scd

CASSAVA = Path("downloads/cassava-leaf-disease-classification")
SARTORIUS = Path("downloads/sartorius-cell-instance-segmentation")
HUBMAP = Path("downloads/hubmap-organ-segmentation")
WHEAT, MELANOMA = Path("downloads/wheat"), Path("downloads/melanoma")
SALT = Path("downloads/tgs-salt")
# Always naming Cassava's commonest class scores about 0.6.
DOWNLOADS_AND_LEAST_SCORES = {
    "baseline": (SARTORIUS, 0),
    "leaves": (CASSAVA, 0.75),
    "cells": (SARTORIUS, 0.2),
    "tissue": (HUBMAP, 0.5),
    "timm": (CASSAVA, 0.75),
}


def read_submission(folder: str, download: Path) -> pd.DataFrame:
    """Fails unless it has the sample's columns, and its ids in the same order."""
    files = Path(folder, "submission.csv"), download / "sample_submission.csv"
    submission, sample = (pd.read_csv(file, dtype=str, keep_default_na=False) for file in files)
    assert list(submission.columns) == list(sample.columns), f"{folder} has other columns"
    ids = submission.iloc[:, 0]
    ids = ids.unique() if download == SARTORIUS else ids  # It has a row for each cell.
    assert list(ids) == list(sample.iloc[:, 0]), f"{folder} has other ids"
    return submission


def check_runs(submission: pd.DataFrame, download: Path) -> None:
    for image_id, rows in submission.groupby("id"):
        starts, lengths = np.array(" ".join(rows.iloc[:, 1]).split(), int).reshape(-1, 2).T
        starts, ends = np.sort(starts), np.sort(starts + lengths)
        with Image.open(next(download.glob(f"test*/{image_id}.*"))) as image:
            pixels = image.width * image.height
        assert len(starts), f"{image_id} has an empty mask"
        assert starts[0] >= 1 and ends[-1] <= pixels + 1, f"{image_id} has runs outside the image"
        assert (starts[1:] >= ends[:-1]).all(), f"{image_id} has overlapping runs"


for folder, (download, least) in DOWNLOADS_AND_LEAST_SCORES.items():
    result = json.loads(Path(folder, "result.json").read_text(encoding="utf-8"))
    print(f"{folder}: {result['score']:.3f}")
    assert result["score"] > least, f"{folder} did not score above {least}"
    again = scd.score(result["dataset"], Path(folder, "validation.csv"))
    assert again.score == result["score"], f"{folder}'s validation.csv scores {again.score}"
    submission = read_submission(folder, download)
    if download == CASSAVA:
        assert set(submission["label"]) <= set("01234"), f"{folder} has unknown labels"
    else:
        check_runs(submission, download)

# A model of the picture alone, or of the row alone, stays below the AUC.
for folder, metric, least in (("wheat", "map", 0.5), ("melanoma", "auc", 0.95)):
    result = json.loads(Path(folder, "result.json").read_text(encoding="utf-8"))
    again = scd.score(result["dataset"], Path(folder, "validation.csv"), metric=metric).score
    print(f"{folder}: {again:.3f}")
    assert again == result["score"] > least, f"{folder} did not score above {least}"
numbers = " ".join(read_submission("wheat", WHEAT)["PredictionString"]).split()
scores, x, y, width, height = np.array(numbers, float).reshape(-1, 5).T
assert 0.5 < scores.max() <= 1 and (x + width < 128.01).all() and (y + height < 96.01).all()
assert read_submission("melanoma", MELANOMA)["target"].astype(float).between(0, 1).all()

# A short run on few real images seldom finds an outline well enough for the competition's metric.
result = json.loads(Path("salt/result.json").read_text(encoding="utf-8"))
dice = scd.score(result["dataset"], "salt/validation.csv", metric="dice").score
print(f"salt: {result['score']:.3f}, Dice {dice:.3f}; no salt at all: {result['empty_score']:.3f}")
assert dice > result["empty_score"] + 0.05, "salt did not beat an empty prediction"
read_submission("salt", SALT)

submission = read_submission("notebook", Path("hidden", CASSAVA.name))
accuracy = (submission["label"] == pd.read_csv("answers.csv", dtype=str)["label"]).mean()
print(f"notebook: {accuracy:.3f}")
assert accuracy > 0.75, "the notebook's models fail on the hidden test set"
