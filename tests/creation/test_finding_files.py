"""Folders, zips, patterns and ids, as downloads really have them."""

import shutil
import warnings

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import sartorius_cassava_datasets as scd
from tests.creation.making import SIZE, classes_of, examples, save, write_rows

STATE = scd.Label("state")
pytestmark = pytest.mark.filterwarnings("error::sartorius_cassava_datasets.DataWarning")


def splits(data_dir, name="things"):
    found = {}
    for row in scd.open_prepared(name, data_dir).examples:
        found.setdefault(row.split.rstrip("01"), []).append(row.image_id)
    return {split: sorted(ids) for split, ids in found.items()}


def fingerprint(results):
    return results[0].manifest.fingerprint


def double(source):
    shutil.move(source / "train", source / "inner")
    shutil.move(source / "inner", source / "train/train")


def litter(source):
    for name in (
        "train/._leaf0.png",
        "train/__MACOSX/leaf1.png",
        "train/.ipynb_checkpoints/leaf2.png",
        "train/.DS_Store",
        "test/Thumbs.db",
        "test/._new0.png",
    ):
        (source / name).parent.mkdir(exist_ok=True)
        (source / name).write_bytes(b"litter")


def inner_zips(source):
    for name in ("train", "train.csv"):
        shutil.make_archive(name, "zip", source, name)
    shutil.rmtree("train")
    (source / "train.csv").unlink()


def one_zip(source):
    inner_zips(source)
    shutil.make_archive(source.parent / "whole", "zip", source)
    return {
        name: f"../whole.zip/{path}"
        for name, path in {"images": "train.zip", "test": "test", "table": "train.csv"}.items()
    }


def named_zips(source):
    inner_zips(source)
    return {"images": "train.zip", "table": "train.csv.zip"}


def inside_train(source):
    shutil.move("test", "train/held")
    return {"test": "train/held"}


def one_folder(source):
    shutil.copytree("test", "train", dirs_exist_ok=True)
    return {"test": "train"}


@pytest.mark.parametrize(
    "change",
    [
        double,
        litter,
        inner_zips,
        named_zips,
        one_zip,
        inside_train,
        one_folder,
        lambda source: {"images": "."},
        lambda source: {"table": pd.read_csv("train.csv").set_index("id")},
        lambda source: one_folder(source) | {"test": "train/new*.png"},
        lambda source: one_folder(source) | {"images": "train/leaf*", "test": "train/*.PNG"},
        lambda source: one_folder(source) | {"images": "train/leaf*"},
    ],
)
def test_every_layout_gives_the_same_data(create, leaves, source, change):
    plain = {"table": "train.csv", "test": "test"}
    wanted = fingerprint(create(STATE, **plain, data_dir=source.parent / "plain"))
    assert fingerprint(create(STATE, **plain | (change(source) or {}))) == wanted


def test_the_sample_submission_tells_test_images_from_spare_ones(create, leaves, source, data_dir):
    one_folder(source)
    write_rows(source / "sample_submission.csv", ["id", "state"], [["new1", "ill"]])
    create(STATE, table="train.csv", test="train", unlabeled="train")
    assert splits(data_dir) == {
        "fold": [name for name, _ in leaves],
        "test": ["new1"],
        "unlabeled": ["new0"],
    }


def test_what_is_left_out_is_told(create, leaves, source):
    save(source / "train/extra.png")
    (source / "test/new2.npy").write_bytes(b"")
    with pytest.warns(scd.DataWarning) as caught:
        create(STATE, table="train.csv", test="test")
    assert [
        name in str(w.message) for name, w in zip(("extra.png", "new2.npy"), caught, strict=True)
    ] == [True] * 2


@pytest.mark.parametrize("extension", ["", ".png"])
def test_ids_stay_text(create, source, data_dir, extension):
    ids = ["007", "7", "1e5", "100000", "1.2.826", "1.20", "NA", "é"]
    files = {key + extension: save(source / f"train/{key}.png") for key in ids}
    save(source / "test/08.png")
    write_rows(source / "t.csv", ["state", "id"], [[n % 2, key] for n, key in enumerate(files)])
    create(STATE, table="t.csv", test="test")
    stored = examples("things", data_dir)
    assert set(stored) == {*files, "08" + extension}
    assert all((stored[key]["image"] == Image.open(file)).all() for key, file in files.items())


@pytest.mark.parametrize(
    "spelling", ["{}/0.png", "train/{}/0", "/elsewhere/train/{}/0.png", ".\\{}\\0.png"]
)
def test_paths_tell_files_of_one_name_apart(create, source, data_dir, spelling):
    files = {key: save(source / f"train/{key}/0.png") for key in "abcd"}
    frame = pd.DataFrame(
        {"id": list(files), "file": map(spelling.format, files), "state": [0, 1] * 2}
    )
    create(STATE, table=frame, id="id", path="file")
    stored = examples("things", data_dir)
    assert all((stored[key]["image"] == Image.open(file)).all() for key, file in files.items())


def test_class_folders_may_repeat_names_and_label_the_test_images(create, source, data_dir):
    for path in ("train/10/0", "train/10/1", "train/9/0", "train/9/1", "test/10/0", "test/9/0"):
        save(source / f"{path}.png")
    with pytest.warns(scd.DataWarning, match="ids hold the folder"):
        create(scd.Label(), test="test")
    assert classes_of("things", data_dir) == ["9", "10"]
    assert splits(data_dir)["fold"] == ["10/0", "10/1", "9/0", "9/1"]
    assert {k: e["label"] for k, e in examples("things", data_dir, "test").items()} == {
        "9/0": 0,
        "10/0": 1,
    }


def test_an_image_beside_the_class_folders_is_a_fault(create, source):
    for path in ("a/0", "b/1", "stray"):
        save(source / f"train/train/{path}.png")
    with pytest.raises(
        scd.DataError, match=r"stray.png: the image is not in the folder of a class"
    ):
        create(scd.Label())


def test_one_run_reports_every_fault(create, leaves, source, data_dir):
    save(source / "train/copy/leaf0.png")
    save(source / "train/leaf1.jpg")
    save(source / "test/new0.jpg")
    (source / "train/leaf2.png").write_bytes(b"not an image")
    for name in ("more0", "more1", "more2"):
        leaves.append([save(source / f"train/{name}.png").stem, "ill"])
    leaves[3][1] = ""
    rows = [*leaves, ["leaf4", "well"], ["gone", "ill"], ["../leaf5", "well", "surplus"]]
    write_rows(source / "train.csv", ["id", "state"], rows)
    with pytest.raises(scd.DataError) as caught, warnings.catch_warnings(action="ignore"):
        create(STATE, table="train.csv", test="test")
    found = {
        (fault.file.rpartition("/")[2], fault.row): fault.problem for fault in caught.value.faults
    }
    wanted = {
        ("train.csv", 2): "has 2 files",
        ("train.csv", 3): "ambiguous",
        ("train.csv", 5): "is empty",
        ("train.csv", 11): "conflicting rows",
        ("train.csv", 12): "missing",
        ("train.csv", 13): "3 cells",
        ("leaf2.png", None): "not a JPEG",
        ("new0.jpg", None): "has 2 files",
    }
    assert found.keys() == wanted.keys()
    assert all(wanted[place] in problem for place, problem in found.items())
    assert not data_dir.exists()
    with pytest.warns(scd.DataWarning):
        create(STATE, table="train.csv", test="test", skip_bad=True)
    assert splits(data_dir) == {"fold": ["more0", "more1", "more2"], "test": ["new1"]}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"images": "trian"}, "trian does not exist"),
        ({"images": "train.csv"}, "holds no pixels.*give it as --table"),
        ({"images": "train/*.jpg"}, "holds no images"),
        ({"images": "test"}, "No column of .*train.csv names"),
        ({"images": "test", "id": "id"}, "None of the images"),
        ({"test": "tset"}, "tset does not exist"),
        ({"table": "tarin.csv"}, "There is no file"),
        ({"group": "patient"}, "there is no column 'patient'"),
    ],
)
def test_a_wrong_path_or_column_is_named(create, leaves, data_dir, arguments, message):
    with pytest.raises(scd.DataError, match=message):
        create(STATE, **{"table": "train.csv"} | arguments)
    assert not data_dir.exists()


@pytest.mark.parametrize(
    ("last", "channels"), [("leaf5.tif", 1), ("leaf5.jpg", 3), ("leaf5.png", 3)]
)
def test_one_colour_image_keeps_its_colour(create, leaves, source, data_dir, last, channels):
    shutil.rmtree("train")
    for name, _ in leaves[:5]:
        save(source / f"train/{name}.png", mode="L")
    file = save(source / "train" / last, mode={"tif": "L", "jpg": "RGB", "png": "RGBA"}[last[-3:]])
    create(STATE, table="train.csv")
    wanted = np.atleast_3d(Image.open(file))[..., :channels].astype(int)
    assert np.abs(examples("things", data_dir)["leaf5"]["image"] - wanted).max() <= 1


def test_one_deep_image_keeps_its_depth(create, leaves, source, data_dir):
    save(source / "train/leaf5.png", np.full(SIZE, 1234, np.uint16))
    create(STATE, table="train.csv")
    stored = examples("things", data_dir)
    assert (stored["leaf5"]["image"] == 1234).all()
    assert (stored["leaf0"]["image"] == np.asarray(Image.open("train/leaf0.png"), int) * 257).all()
