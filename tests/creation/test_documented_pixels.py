"""Runs the documented commands for medical and scientific files, and reads each source again."""

import io
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pydicom
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image

import sartorius_cassava_datasets as scd
from tests.creation import pixel_layouts
from tests.creation import test_documented_layouts as plain
from tests.creation.making import examples
from tests.creation.test_documented_layouts import PAGE, check_groups, rows_of, table

BLOCK = re.search(r"### Medical.*?```sh\n(.*?)```", PAGE, re.S)[1]
COMMANDS = {
    words[2]: words[1:]
    for line in BLOCK.replace("\\\n", "").splitlines()
    if (words := shlex.split(line, comments=True))
}


def trained(stored):
    return {key: example for key, example in stored.items() if example["fold"] >= 0}


def dicom_values(path):
    dataset = pydicom.dcmread(path)
    return pydicom.pixels.apply_rescale(dataset.pixel_array, dataset)


def check_dicom(stored):
    files = {path.stem: path for path in Path().rglob("*.dcm")}
    assert sorted(stored) == sorted(files)
    for key, example in stored.items():
        pixels = example["image"][..., 0]
        is_inverted = pydicom.dcmread(files[key]).PhotometricInterpretation == "MONOCHROME1"
        assert example.get("inverted", False) == is_inverted
        assert_array_equal(4095 - pixels if is_inverted else pixels, dicom_values(files[key]))


def check_pneumothorax(stored, target):
    check_dicom(stored)
    masks = {key: np.zeros(example["image"].size, bool) for key, example in stored.items()}
    for key, text in table("train-rle.csv").itertuples(index=False):
        ends = np.cumsum(np.array(text.replace("-1", "").split(), int))
        for start, end in ends.reshape(-1, 2):
            masks[key][start:end] = True
    assert any(mask.any() for mask in masks.values())
    for key, example in stored.items():
        assert_array_equal(example["mask"].ravel("F"), masks[key])


def check_bleeds(stored, target):
    check_dicom(stored)
    for cell, flag in table("stage_2_train.csv").itertuples(index=False):
        key, _, kind = cell.rpartition("_")
        assert stored[key]["labels"][target.names.index(kind)] == int(flag)


def check_opacities(stored, target):
    check_dicom(stored)
    plain.check_pneumonia(trained(stored), ())


def check_mammograms(stored, target):
    check_dicom(stored)
    plain.check_breasts(stored, target.names)


def check_spines(stored, target):
    studies = table().set_index("study_id")
    series = pd.concat(map(table, sorted(Path().glob("*_series_descriptions.csv"))))
    assert sorted(stored) == sorted(series["series_id"])
    for study, key, description in series.itertuples(index=False):
        example = stored[key]
        slices = list(map(pydicom.dcmread, Path().glob(f"*_images/{study}/{key}/*")))
        normal = np.cross(*np.reshape(slices[0].ImageOrientationPatient, (2, 3)))
        slices.sort(key=lambda dataset: normal @ np.array(dataset.ImagePositionPatient))
        taken = [slices[round(n * (len(slices) - 1) / 15)].pixel_array for n in range(16)]
        assert_array_equal(example["image"], np.dstack(taken))
        assert example["series_description"].decode() == description
        assert example["study_id"].decode() == study
        assert (example["fold"] >= 0) == (study in studies.index)
        for task in target.members if study in studies.index else ():
            assert (*task.names, "")[example[task.feature]] == studies.loc[study, task.feature]
    assert [task.feature for task in target.members] == list(studies.columns)
    check_groups(stored, "study_id")


def check_proteins(stored, target):
    plain.check_lists(stored, target.names)
    for key, example in stored.items():
        planes = [Image.open(f"train/{key}_{colour}.png") for colour in pixel_layouts.COLOURS]
        assert_array_equal(example["image"], np.dstack(planes), strict=True)


def check_amazon(stored, target):
    plain.check_lists(stored, target.names, "train_v2.csv")
    for key, example in stored.items():
        bands = tifffile.imread(f"train-tif-v2/{key}.tif")
        assert_array_equal(example["image"], bands[..., [2, 1, 0, 3]], strict=True)


def check_floods(stored, target):
    assert len(stored) == len(list(Path("S2Hand").iterdir()))
    for key, example in stored.items():
        bands = tifffile.imread(f"S2Hand/{key}_S2Hand.tif")
        assert_array_equal(example["image"], bands.transpose(1, 2, 0), strict=True)
        mask = tifffile.imread(f"LabelHand/{key}_LabelHand.tif")
        assert_array_equal(example["class_map"][..., 0], np.where(mask < 0, 255, mask))
    assert target.traits.no_data == 0


def check_signals(stored, target):
    for example, row in rows_of(trained(stored), table("train_labels.csv")):
        assert target.names[example["label"]] == row["target"]
    for file in Path().rglob("*.npy"):
        panels = np.load(file).transpose(1, 2, 0)
        assert_array_equal(stored[file.stem]["image"], panels, strict=True)


def check_moles(stored, target):
    import h5py

    for example, row in rows_of(trained(stored), table("train-metadata.csv")):
        assert target.names[example["label"]] == row["target"]
    for path in Path().glob("*.hdf5"):
        with h5py.File(path) as file:
            for key in file:
                assert_array_equal(stored[key]["image"], Image.open(io.BytesIO(file[key][()])))
    check_groups(trained(stored), "patient_id")


def in_row_order(stored):
    return [stored[key] for key in sorted(stored, key=lambda key: (len(key), key))]


def check_digits_hub(stored, target):
    frame = pd.read_parquet("data/test-00000-of-00001.parquet")
    wanted = [
        (str(label), Image.open(io.BytesIO(cell["bytes"])).tobytes())
        for cell, label in zip(frame["image"], frame["label"], strict=True)
    ]
    found = [(target.names[e["label"]], e["image"].tobytes()) for e in stored.values()]
    assert sorted(found) == sorted(wanted)


def check_digits(stored, target):
    rows = pd.read_csv("train.csv").to_numpy()
    for example, row in zip(in_row_order(stored), rows, strict=True):
        assert target.names[example["label"]] == str(row[0])
        assert_array_equal(example["image"], row[1:].reshape(28, 28, 1))


def check_slides(tiles, target):
    runs = table().set_index("id")["encoding"]
    assert {tile["image_id"].decode() for tile in tiles} == set(runs.index)
    for key, text in runs.items():
        pixels = tifffile.imread(f"slides/{key}.svs")
        mask = plain.painted(text, {"original_size": pixels.shape[:2]}, "F")
        for tile in (tile for tile in tiles if tile["image_id"].decode() == key):
            top, left, height, width = tile["window"]
            part = np.s_[top : top + height, left : left + width]
            assert_array_equal(tile["image"][:height, :width], pixels[part])
            assert_array_equal(tile["mask"][:height, :width, 0], mask[part])


def run_and_check(name, run_scd, data_dir):
    run = run_scd(*COMMANDS[name], "--data-dir", data_dir, "--num-folds", 2, "--num-shards", 1)
    assert run.code == 0, run.stderr
    if name == "slides":
        stored = list(scd.data_source(name, split="all", data_dir=data_dir))
    else:  # The rows of a container have the same numbers in each split.
        stored = examples(name, data_dir, "fold0+fold1" if name == "digits" else "all")
    globals()[f"check_{name}"](stored, scd.open_prepared(name, data_dir).target)


def test_every_documented_command_is_run():
    assert list(COMMANDS) == list(pixel_layouts.SAMPLES)


@pytest.mark.parametrize("name", COMMANDS)
def test_look_alike(name, run_scd, source, data_dir):
    pixel_layouts.draw(name)
    run_and_check(name, run_scd, data_dir)


@pytest.mark.parametrize("name", COMMANDS)
def test_real_folder(name, run_scd, source, data_dir, real_data):
    pytest.importorskip("imagecodecs")
    if not (real_data / "other" / pixel_layouts.SAMPLES[name]).exists():
        pytest.skip(f"there is no sample of {name}")
    pixel_layouts.copy_sample(name, real_data / "other")
    run_and_check(name, run_scd, data_dir)
