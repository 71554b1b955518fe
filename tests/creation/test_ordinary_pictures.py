"""Folders of ordinary pictures need no extra, and are not disturbed by other files in them."""

import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import sartorius_cassava_datasets as scd
from sartorius_cassava_datasets.creation.places import Place
from tests.creation.making import block, save, write_rows
from tests.creation.pixel_layouts import noise, save_array, save_dicom, write


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("files", "images"),
    [
        ("a.png a.npy a_depth.npy a_mask.npy", "a.png"),
        ("a.png b.png mean.npy IM1", "a.png b.png"),
        ("a.npy b.npy preview.png", "a.npy b.npy preview.png"),
        ("a.dcm IM1 a_mask.npy", "IM1 a.dcm"),
    ],
)
def test_what_accompanies_pictures_is_no_image(files, images, tmp_path):
    for name in files.split():
        save_dicom(name, noise(0))
    assert sorted(Place(str(tmp_path)).names) == images.split()


def test_a_table_that_names_arrays_never_gets_their_previews():
    for number in range(2):
        save(Path(f"train/{number}.png"), noise(number))
        save_array(f"train/{number}.npy", noise(number, dtype=np.float32))
    write_rows(Path("train.csv"), ["file", "y"], [["0.npy", 0], ["1.npy", 1]])
    arguments = {"table": "train.csv", "target": scd.Label("y"), "data_dir": "data", "num_folds": 2}
    with pytest.raises(scd.DataError, match=r"pattern such as \*\*/\*\.npy"):
        scd.create("arrays", images="train", **arguments)
    scd.create("arrays", images="train/**/*.npy", **arguments)
    assert scd.open_prepared("arrays/original", data_dir="data").schema.dtype == np.float32


def test_tiffs_that_pillow_reads_need_no_imagecodecs(monkeypatch):
    for number in range(2):
        for folder, values in (("train", noise(number)), ("masks", block(number).astype(np.int32))):
            write(f"{folder}/{number}.tif", b"")
            Image.fromarray(values).save(f"{folder}/{number}.tif", compression="tiff_lzw")
    monkeypatch.setitem(sys.modules, "imagecodecs", None)
    scd.create("lzw", images="train", target=scd.MaskFiles("masks"), data_dir="data", num_folds=2)
    assert len(scd.to_frame("lzw/original", data_dir="data")) == 2
