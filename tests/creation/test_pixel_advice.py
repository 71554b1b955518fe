"""What `scd create` suggests for medical and scientific downloads."""

import shlex
from pathlib import Path

import numpy as np
import pytest

from tests.creation import pixel_layouts
from tests.creation.making import write_rows

SERIES = "{study}/{id}/*.dcm"


def draw_contrails():
    for record in range(3):
        for band in ("band_9", "band_10", "human_pixel_masks"):
            pixel_layouts.save_array(f"train/{record}77/{band}.npy", np.zeros((4, 4), "f4"))
    write_rows(Path("train.csv"), ["record_id", "label"], [[f"{n}77", n % 2] for n in range(3)])


def draw_lungs():
    for patient in range(3):
        for number in range(3):
            pixel_layouts.write(f"train/ID{patient}/{number}.dcm", b"")
    write_rows(Path("train.csv"), ["Patient", "label"], [[f"ID{n}", n] for n in range(3)])


def draw_scanner():
    for patient in range(3):
        for number in range(3):
            pixel_layouts.save_dicom(f"train/p{patient}/IM{number}", np.zeros((4, 4), "u2"))
    write_rows(Path("train.csv"), ["id", "label"], [[f"p{n}", n] for n in range(3)])


def draw_clouds():
    for chip in range(3):
        for path in (f"train/c{chip}/B02.npy", f"train/c{chip}/B03.npy", f"labels/c{chip}.npy"):
            pixel_layouts.save_array(path, np.zeros((4, 4)))


@pytest.fixture
def suggested(run_scd, tmp_path, monkeypatch):
    def suggest(name, typed):
        monkeypatch.chdir(tmp_path)
        globals().get(f"draw_{name}", lambda: pixel_layouts.draw(name))()
        result = run_scd("create", name, *typed.split())
        assert result.code == 0, result.stderr
        return shlex.split(result.stdout.partition("Try:\n")[2].splitlines()[0])[1:]

    return suggest


@pytest.mark.parametrize(
    ("name", "typed", "wanted"),
    [
        (
            "proteins",
            "train train.csv",
            "train/{id}_{channel}.png --channels red,green,blue,yellow",
        ),
        ("contrails", "train train.csv", "train/{id}/{channel}.npy --channels band_9,band_10 "),
        ("contrails", "train", "train/{id}/human_pixel_masks.npy --num-folds 3"),
        ("clouds", "train", "--channels B02,B03 --dtype float32 --mask-files"),
        ("scanner", "train train.csv", "train/{id}/* --slices 3"),
        ("spines", "train_images train_series_descriptions.csv", "*/{id}/*.dcm --slices 3"),
        ("signals", ". train_labels.csv", "--label target --num-folds 4"),
        ("lungs", "train train.csv", "train/{id}/*.dcm --slices 3"),
        ("lungs", "train/{id}/*.dcm train.csv", "--slices 3 --id Patient"),
        ("bleeds", "stage_2_train stage_2_train.csv", "--multi-label Label --label-by ID"),
        ("pneumothorax", "dicom-images-train train-rle.csv", "--runs EncodedPixels"),
        ("mammograms", "train_images train.csv", "csv --id image_id --group patient_id"),
        ("slides", "slides train.csv", "--min-tissue 0.05"),
        ("digits_hub", "data", "--images data --label label"),
        ("digits", ".", "train.csv --shape 28,28 --label label"),
        ("floods", ".", "LabelHand/{id}_LabelHand.tif"),
    ],
)
def test_the_suggestion_fits_the_layout(name, typed, wanted, suggested):
    flags = zip(("--images", "--table"), typed.split(), strict=False)
    assert wanted in " ".join(suggested(name, " ".join(map(" ".join, flags))))


@pytest.mark.parametrize(
    ("name", "typed", "wanted"),
    [
        ("spines", "--images train_images --test test_images --table train.csv", SERIES),
        ("floods", "--images S2Hand", "S2Hand/{id}_S2Hand.tif"),
    ],
)
def test_the_suggestion_builds(name, typed, wanted, suggested, run_scd, tmp_path):
    command = suggested(name, typed)
    assert command[command.index("--images") + 1].endswith(wanted)
    result = run_scd(*command, "--data-dir", tmp_path / "data")
    assert result.code == 0, result.stderr


def test_a_table_without_a_header_gets_no_command(run_scd, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pixel_layouts.draw_signals()
    Path("bare.csv").write_text(Path("train_labels.csv").read_text().partition("\n")[2])
    printed = run_scd("create", "bare", "--images", "train", "--table", "bare.csv").stdout
    assert "Put a header above it" in printed
    assert "Try:" not in printed
