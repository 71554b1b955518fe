"""A created dataset is known by its name, from its folder alone."""

import json
import pickle
import shutil
import subprocess
import sys

import pandas as pd
import pytest
import tensorflow_datasets as tfds

import sartorius_cassava_datasets as scd
from sartorius_cassava_datasets.builder.hidden_test_images import open_test_images
from tests.creation.making import classes_of, examples, save, write_rows
from tests.helpers import tree

STATE = scd.Label("state")
pytestmark = pytest.mark.usefixtures("leaves")


def folds(name, data_dir):
    return {key: int(example["fold"]) for key, example in examples(name, data_dir).items()}


def test_tfds_and_the_pipelines_know_it_in_the_default_data_dir(create, data_dir, monkeypatch):
    monkeypatch.setattr(tfds.core.constants, "DATA_DIR", str(data_dir))
    create(STATE, table="train.csv", test="test", resolutions=("16px", "original"), data_dir=None)
    counts = {split: len(data) for split, data in tfds.load("things/16px_fold0").items()}
    assert counts == {"train": 3, "validation": 3, "test": 2}
    assert tfds.builder("things").builder_config.name == "16px"
    batch = next(iter(scd.train_dataset("things/8px_fold1", batch_size=2)))
    assert batch["image"].shape == (2, 8, 8, 3)
    builder = pickle.loads(pickle.dumps(tfds.builder("things/8px_fold1")))
    assert len(builder.as_data_source("validation")) == 3


def test_a_later_process_builds_from_a_remembered_frame(create, source, data_dir):
    create(STATE, table=pd.read_csv("train.csv"), num_folds=3, seed=5, exclude=["leaf0"])
    (source / "train.csv").unlink()
    code = f"""
import tensorflow_datasets as tfds
assert tfds.builder("things/original", data_dir={str(data_dir)!r}).info.splits["fold2"].num_examples
import sartorius_cassava_datasets as scd
scd.build("things/8px", data_dir={str(data_dir)!r})
"""
    run = subprocess.run([sys.executable, "-c", code], cwd="/", capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert (data_dir / "things/8px").exists()
    assert folds("things/8px", data_dir) == folds("things/original", data_dir)


def test_the_same_call_again_does_nothing(create, leaves, source, data_dir):
    create(STATE, table="train.csv")
    before = tree(data_dir)
    write_rows(source / "train.csv", ["id", "state"], leaves[::-1])
    assert [result.built for result in create(STATE, table=source / "train.csv")] == [False]
    assert tree(data_dir) == before
    added = create(STATE, table="train.csv", resolutions=["8px", "original"])
    assert [result.built for result in added] == [True, False]
    assert tfds.builder("things", data_dir=data_dir).builder_config.name == "original"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda source, rows: {"test": "test"}, "test is 'test'; it was not given"),
        (lambda source, rows: {"num_folds": 3}, "num_folds"),
        (lambda source, rows: rows[0].__setitem__(1, "well"), "changed labels"),
        (lambda source, rows: rows[0].__setitem__(1, "dead"), "'dead' is not one of"),
        (lambda source, rows: save(source / "train/leaf1.png", mode="L") and None, "changed file"),
    ],
)
def test_a_change_is_told_and_overwrite_rebuilds_all(
    create, leaves, source, data_dir, change, message
):
    create(STATE, table="train.csv", resolutions=["original", "8px"])
    before = tree(data_dir)
    arguments = {"table": "train.csv", "resolutions": "4px", **(change(source, leaves) or {})}
    write_rows(source / "train.csv", ["id", "state"], leaves)
    with pytest.raises(scd.DataError, match=f"(?s){message}.*--overwrite"):
        create(STATE, **arguments)
    assert tree(data_dir) == before
    assert [result.built for result in create(STATE, **arguments, overwrite=True)] == [True] * 3
    assert not create(STATE, **arguments)[0].built


def test_a_failed_overwrite_changes_nothing(create, source, data_dir):
    create(STATE, table="train.csv")
    before = tree(data_dir)
    (source / "test/new0.png").write_bytes(b"")
    with pytest.raises(scd.DataError, match=r"new0\.png"):
        create(STATE, table="train.csv", test="test", overwrite=True)
    assert tree(data_dir) == before


def test_each_version_and_each_data_dir_has_its_own_recipe(create, data_dir, tmp_path):
    create(STATE, table="train.csv")
    create(scd.Label("state", classes=["well", "ill"]), table="train.csv", version="2.0.0")
    create(scd.MultiLabel("state"), table="train.csv", data_dir=tmp_path / "other")
    assert examples("things/8px:1.0.0", data_dir)["leaf0"]["label"] == 0
    assert examples("things/8px", data_dir)["leaf0"]["label"] == 1
    assert list(examples("things/8px", tmp_path / "other")["leaf0"]["labels"]) == [1, 0]


def test_the_recipe_travels_with_a_folder(create, run_scd, source, data_dir, tmp_path):
    create(STATE, table="train.csv", resolutions=["original", "8px"])
    shutil.copytree(data_dir / "things/8px", (copy := tmp_path / "copy") / "things/8px")
    moved = shutil.move(source, tmp_path / "moved")
    assert classes_of("things", copy) == ["ill", "well"]
    assert run_scd("verify", "things/8px", "--data-dir", copy).code == 0
    listed = json.loads(run_scd("list", "--json", "--data-dir", copy).stdout)["datasets"]
    assert [each["configs"] for each in listed if each["name"] == "things"] == [["8px"]]
    with pytest.raises(scd.DataError, match=r"which is not there.*--source"):
        scd.build("things/4px", data_dir=copy)
    scd.build("things/4px", source=moved, data_dir=copy)
    assert folds("things/4px", copy) == folds("things/original", data_dir)


@pytest.mark.parametrize("in_frame", [False, True])
def test_hidden_test_images_need_no_training_file(create, source, data_dir, tmp_path, in_frame):
    for split in ("train", "test"):
        shutil.move(split, source / "png" / split)
    table = pd.read_csv("train.csv") if in_frame else "train.csv"
    create(STATE, images="png/train", test="png/test", table=table)
    save(tmp_path / "hidden/png/test/secret.png")
    write_rows(tmp_path / "hidden/sample_submission.csv", ["id", "state"], [["secret", "ill"]])
    images = open_test_images("things", tmp_path / "hidden", data_dir)
    assert [row.image_id for row in images.rows] == ["secret"]
    assert images.sample_submission["ids"] == ["secret"]


@pytest.mark.parametrize(
    "name", ["sartorius_cells", "mnist", "mine", "downloads", "My Set", "a/8px"]
)
def test_a_name_that_is_taken_or_invalid_is_refused(create, data_dir, name):
    save(data_dir / "mine/holiday.png")
    before = tree(data_dir)
    with pytest.raises(scd.UsageError, match=r"is taken|not a valid name"):
        create(STATE, name, table="train.csv", overwrite=True)
    assert tree(data_dir) == before


def test_a_damaged_recipe_is_named(create, data_dir):
    create(STATE, table="train.csv")
    (data_dir / "things/original/1.0.0/recipe.json").write_text("{}")
    with pytest.raises(scd.DataError, match=r"recipe\.json is damaged"):
        examples("things", data_dir)
    assert create(STATE, table="train.csv", overwrite=True)[0].built
