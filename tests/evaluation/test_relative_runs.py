"""Runs that count from the end of the last run, as in SIIM's Pneumothorax."""

import numpy as np
import pytest

import sartorius_cassava_datasets as scd
from sartorius_cassava_datasets.io import relative_runs
from tests.creation.making import block, examples, runs_text, save
from tests.helpers import read_csv

MASKS = {f"x{number}": block(number) * (number > 0) for number in range(6)}


def relative_text(mask):
    """One pixel at a time, down the columns."""
    numbers, gap = [], 0
    for value in mask.ravel(order="F"):
        if value and numbers and not gap:
            numbers[-1] += 1
        elif value:
            numbers += [gap, 1]
        gap = 0 if value else gap + 1
    return " ".join(map(str, numbers)) or "-1"


def absolute_text(mask):
    return runs_text(mask, "columns")


def create(root, write, **options):
    """The last image has two rows, and a space follows each comma."""
    left = MASKS["x5"] * (np.arange(26) < 13)
    rows = [*list(MASKS.items())[:5], ("x5", left), ("x5", MASKS["x5"] - left)]
    lines = [f"{key}, {write(mask)}" for key, mask in rows]
    for key in MASKS:
        save(root / f"train/{key}.png")
    (root / "train.csv").write_text("\n".join(["ImageId, EncodedPixels", *lines]))
    target = scd.Runs("EncodedPixels", "columns", **options)
    place = {"images": root / "train", "table": root / "train.csv", "data_dir": root / "data"}
    return scd.create("lungs", target=target, num_folds=2, **place)


def test_relative_runs_are_found_written_and_read_back(tmp_path):
    create(tmp_path, relative_text)
    name, data = "lungs/original", {"data_dir": tmp_path / "data"}
    stored = {key: e["mask"][..., 0] for key, e in examples(name, **data).items()}
    np.testing.assert_equal(stored, MASKS)
    scd.write_submission(name, MASKS, tmp_path / "out.csv", split=None, **data)
    written = {row["ImageId"]: row["EncodedPixels"] for row in read_csv(tmp_path / "out.csv")}
    assert written == {key: relative_text(mask) for key, mask in MASKS.items()}
    assert scd.score(name, tmp_path / "out.csv", **data).score == 1
    lines = [f"{key},{absolute_text(mask)}" for key, mask in MASKS.items()]
    (tmp_path / "absolute.csv").write_text("\n".join(["ImageId,EncodedPixels", *lines]))
    with pytest.raises(scd.DataError, match="its runs are absolute, and those of the dataset"):
        scd.score(name, tmp_path / "absolute.csv", **data)


def test_a_file_of_relative_runs_is_not_scored_as_absolute(tmp_path):
    create(tmp_path, absolute_text)
    lines = [f"{key},{relative_text(mask)}" for key, mask in MASKS.items()]
    (tmp_path / "out.csv").write_text("\n".join(["ImageId,EncodedPixels", *lines]))
    with pytest.raises(scd.DataError, match="its runs are relative"):
        scd.score("lungs/original", tmp_path / "out.csv", data_dir=tmp_path / "data")


@pytest.mark.parametrize(
    ("write", "relative", "remedy"),
    [
        (relative_text, False, "has relative runs.*--relative-runs"),
        (absolute_text, True, "has absolute runs.*--absolute-runs"),
        (lambda mask: "200 3 15 3", None, "out of order.*--relative-runs.*--absolute-runs"),
        (lambda mask: "200 3 15 3 14 3", None, "out of order.*--relative-runs"),
    ],
)
def test_a_choice_that_the_cells_contradict_or_leave_open_is_refused(
    tmp_path, write, relative, remedy
):
    with pytest.raises(scd.DataError, match=remedy):
        create(tmp_path, write, relative=relative)


def test_shuffled_or_doubled_absolute_runs_are_not_taken_for_relative():
    runs = [f"{start} 5" for start in np.random.default_rng(0).permutation(30) * 10 + 1]
    assert relative_runs.are_relative([" ".join(runs)]) is False
    assert relative_runs.are_relative([" ".join(runs * 2)]) is None


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("5 2 3", "odd count"),
        ("5 0", "no pixels"),
        ("5 2 -1 2", "negative gap"),
        ("9990 5 3 3", "out of range"),
        (" ".join(f"{10 * n} 2" for n in range(12)), "rise as absolute"),
    ],
)
def test_a_malformed_cell_is_refused(text, problem):
    with pytest.raises(ValueError, match=problem):
        relative_runs.parse(text, 10_000)
