"""Folders of ordinary pictures need no extra, and are not disturbed by other files in them."""

import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import sartorius_cassava_datasets as scd
from sartorius_cassava_datasets.creation.places import Place
from sartorius_cassava_datasets.io import images
from tests.creation.making import block, save, write_rows
from tests.creation.pixel_layouts import noise, save_array, save_dicom, write


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("files", "wanted"),
    [
        ("a.png a.npy a_depth.npy a_mask.npy", "a.png"),
        ("a.png b.png mean.npy IM1", "a.png b.png"),
        ("a.npy b.npy preview.png", "a.npy b.npy preview.png"),
        ("a.dcm IM1 a_mask.npy", "IM1 a.dcm"),
    ],
)
def test_what_accompanies_pictures_is_no_image(files, wanted, tmp_path):
    for name in files.split():
        save_dicom(name, noise(0))
    assert sorted(Place(str(tmp_path)).names) == wanted.split()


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


def test_a_thumbnail_keeps_the_id_of_its_slide():
    for number, folder in enumerate(("train", "train", "test")):
        save(Path(f"{folder}/{number}.svs.png"), noise(number))
    write_rows(Path("train.csv"), ["slide", "y"], [["0.svs", 0], ["1.svs", 1]])
    places = {"images": "train", "test": "test", "table": "train.csv", "data_dir": "data"}
    scd.create("thumbnails", target=scd.Label("y"), num_folds=2, **places)
    ids = scd.to_frame("thumbnails/original", data_dir="data")["image_id"]
    assert sorted(ids) == ["0.svs", "1.svs", "2.svs"]


def test_a_skipped_file_stays_out_of_later_resolutions_though_it_can_be_read(monkeypatch):
    for number in range(3):
        save(Path(f"train/{'ab'[number % 2]}/{number}.png"), noise(number))
    load_image, odd = images.load_image, Path("train/a/2.png").read_bytes()
    with monkeypatch.context() as earlier, pytest.warns(scd.DataWarning):
        earlier.setattr(
            images,
            "load_image",
            lambda data, *rest: load_image(b"" if data == odd else data, *rest),
        )
        arguments = {"data_dir": "data", "num_folds": 2, "skip_bad": True}
        scd.create("skipped", images="train", target=scd.Label(), **arguments)
    (built,) = scd.build("skipped/8px", data_dir="data")
    assert [fault["image_id"] for fault in built.manifest.skipped] == ["2"]
    assert sum(built.manifest.counts.values()) == 2
