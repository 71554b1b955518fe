"""What counts for no score: a label that is missing, and pixels without data."""

import numpy as np
import pytest
import sklearn.metrics

import sartorius_cassava_datasets as scd
from tests.creation.making import SIZE, block, runs_text, save, write_rows
from tests.helpers import read_csv

GRADES = ["Normal/Mild", "Moderate", "Severe"]
COLUMNS = ["normal_mild", "moderate", "severe"]
LEVELS = ["canal_l1_l2", "canal_l2_l3"]
STUDIES = [str(100 + number) for number in range(8)]
TRUTH = np.array([[0, 1, 2, 0, 1, 2, -1, 0], [0, -1, 1, 1, -1, 0, 1, 0]]).T
"""The second level is never severe."""


@pytest.fixture(scope="module")
def spines(tmp_path_factory):
    """Two series a study. Gives the arguments that find the dataset."""
    root = tmp_path_factory.mktemp("spines")
    rows = [
        (f"{study}{series}", study, *([*GRADES, ""][grade] for grade in grades))
        for study, grades in zip(STUDIES, TRUTH, strict=True)
        for series in "ab"
    ]
    for name in [*(f"train/{row[0]}" for row in rows), "test/900a", "test/900b"]:
        save(root / f"{name}.png")
    write_rows(root / "train.csv", ["id", "study_id", *LEVELS], rows)
    write_rows(root / "test.csv", ["id", "study_id"], [("900a", 900), ("900b", 900)])
    sample = [(f"900_{level}", *[1 / 3] * 3) for level in reversed(LEVELS)]
    write_rows(root / "sample_submission.csv", ["row_id", *COLUMNS], sample)
    scd.create(
        "spines",
        images=root / "train",
        test=root / "test",
        table=root / "train.csv",
        test_table=root / "test.csv",
        target=list(map(scd.Label, LEVELS)),
        per="study_id",
        num_folds=2,
        data_dir=root / "data",
    )
    return {"data_dir": root / "data"}


def test_a_submission_has_a_row_a_target_and_a_column_a_class(spines, tmp_path):
    # The dataset has its classes by the alphabet: Moderate, Normal/Mild, Severe.
    outputs = {"900a": [[0.5, 0.25, 0.25], [1.0, 0]], "900b": [[0.5, 0.5, 0], [0.5, 0.5]]}
    scd.write_submission("spines/original", outputs, tmp_path / "out.csv", **spines)
    assert (tmp_path / "out.csv").read_text().splitlines() == [
        "row_id,normal_mild,moderate,severe",
        "900_canal_l2_l3,0.25,0.75,0",
        "900_canal_l1_l2,0.375,0.5,0.125",
    ]


def test_such_a_file_is_scored_without_the_missing_labels(spines, tmp_path):
    random, name, path = np.random.default_rng(0), "spines/original", tmp_path / "out.csv"
    scores = [random.dirichlet(np.ones(count), 8) for count in (3, 2)]
    by_alphabet = [scores[0][:, [1, 0, 2]], scores[1][:, [1, 0]]]
    outputs = dict(zip(STUDIES, map(list, zip(*by_alphabet, strict=True)), strict=True))
    scd.write_submission(name, outputs, path, split=None, **spines)
    assert list(read_csv(path)[0]) == ["row_id", *COLUMNS]
    expected = [
        sklearn.metrics.log_loss(true[true >= 0], own[true >= 0])
        for true, own in zip(TRUTH.T, scores, strict=True)
    ]
    for given in (outputs, path):
        score = scd.score(name, given, metric="log_loss", **spines)
        assert list(score.by_target.values()) == pytest.approx(expected)
        assert score.score == pytest.approx(np.mean(expected))
    assert scd.compare(name, outputs, path, resamples=100, **spines).difference == 0


def test_a_score_for_a_class_that_its_target_lacks_is_refused(spines, tmp_path):
    rows = [(f"{study}_{level}", 0.5, 0.25, 0.25) for study in STUDIES for level in LEVELS]
    path = write_rows(tmp_path / "out.csv", ["row_id", *COLUMNS], rows)
    with pytest.raises(scd.DataError, match=r"canal_l2_l3, 'Severe' has the score 0\.25"):
        scd.score("spines/original", path, **spines)


@pytest.mark.parametrize("instances", [False, True])
def test_pixels_without_data_are_neither_truth_nor_error(tmp_path, instances):
    masks = {str(number): block(number) for number in range(4)}
    (tmp_path / "train").mkdir()
    for key in masks:
        pixels = np.random.default_rng(int(key)).normal(size=(*SIZE, 2)).astype(np.float32)
        pixels[6:, :, 0] = np.nan
        np.save(tmp_path / f"train/{key}.npy", pixels)
    rows = [(key, runs_text(mask, "rows")) for key, mask in masks.items()]
    write_rows(tmp_path / "train.csv", ["id", "rle"], rows)
    data = {"data_dir": tmp_path / "data"}
    scd.create(
        "radar",
        images=tmp_path / "train",
        table=tmp_path / "train.csv",
        target=scd.Runs("rle", "rows", instances=instances, check_order=False),
        resolutions=["original", "8px"],
        num_folds=2,
        **data,
    )
    wrong_below = {key: np.vstack([mask[:6], 1 - mask[6:]]) for key, mask in masks.items()}
    wrong_above = {key: np.vstack([1 - mask[:6], mask[6:]]) for key, mask in masks.items()}
    for name in ("radar/original", "radar/8px"):
        assert scd.score(name, wrong_below, **data).score == 1
        assert scd.score(name, wrong_above, **data).score == 0
    with pytest.raises(scd.DataError, match="NaN"):
        scd.score(name, {key: np.full(SIZE, np.nan) for key in masks}, **data)
