"""A subclass is a dataset of its own, an edit is noticed, and old versions stay readable."""

import collections
import shutil
import warnings
from pathlib import Path

import numpy as np
import pytest
import tensorflow_datasets as tfds

import sartorius_cassava_datasets as scd
from sartorius_cassava_datasets.builder import freshness
from tests.helpers import CASSAVA, HUBMAP, NAMES, SARTORIUS, read_csv, shard_hashes, splits_of, tree

RELEASED = Path(__file__).parents[1] / "released"
LEAVES = """
import tensorflow_datasets as tfds
import sartorius_cassava_datasets as scd

DROPPED = {dropped}

def is_kept(example):
    return example["label"] {test} DROPPED  {comment}

class Leaves(scd.CassavaLeafDisease):
    VERSION = tfds.core.Version("{version}")
    {more}

    def _generate_examples(self, *arguments):
        for key, example in super()._generate_examples(*arguments):
            if is_kept(example):
                yield key, example
"""


@pytest.fixture
def define(forget):
    """Runs the class's text, as a notebook's cell is run."""

    def run(version="1.0.0", dropped=(4,), test="not in", comment="", more=""):
        forget()
        exec(LEAVES.format(**locals()), {"__name__": "__main__"})

    return run


def labels(examples):
    return collections.Counter(int(example["label"]) for example in examples)


def test_a_subclass_filters_relabels_and_adds_without_touching_its_parent(dummy_data, tmp_path):
    class Sick(scd.CassavaLeafDisease):
        def _info(self):
            info = super()._info()
            features = tfds.features.FeaturesDict({**info.features, "bytes": np.int64})
            return tfds.core.DatasetInfo(builder=self, features=features)

        def _generate_examples(self, *arguments):
            for key, example in super()._generate_examples(*arguments):
                if example["label"] not in (4, -1):
                    yield (
                        key,
                        {**example, "label": "cmd", "bytes": len(example["image"].read_bytes())},
                    )

    scd.build(f"{CASSAVA}/16px", source=dummy_data, data_dir=tmp_path)
    before = tree(tmp_path / CASSAVA)
    options = {"builder_kwargs": {"source": dummy_data, "overwrite": True}, "data_dir": tmp_path}
    found = tfds.load("sick/16px", split="all", **options).as_numpy_iterator()
    folder = dummy_data / "cassava-leaf-disease-classification"
    assert {e["image_id"].decode(): (e["label"], e["bytes"]) for e in found} == {
        row["image_id"]: (3, (folder / "train_images" / row["image_id"]).stat().st_size)
        for row in read_csv(folder / "train.csv")
        if row["label"] != "4"
    }
    assert tree(tmp_path / CASSAVA) == before


def test_masks_follow_the_runs_that_a_subclass_changes(dummy_data, tmp_path):
    class FirstCell(scd.SartoriusCells):
        def _generate_examples(self, *arguments):
            for key, example in super()._generate_examples(*arguments):
                if example["instances"]:
                    first = {"runs": np.array([[130, 3]]), "run_count": np.array([1])}
                    yield key, {**example, "instances": example["instances"] | first}

    scd.build("first_cell", source=dummy_data, data_dir=tmp_path)
    example = scd.data_source("first_cell", split="all", data_dir=tmp_path)[0]
    assert np.argwhere(example["instance_map"][..., 0]).tolist() == [[1, 1], [1, 2], [1, 3]]
    assert example["instances"]["box"].tolist() == [[1, 1, 2, 4]]


def test_a_subclass_may_not_take_its_parents_name():
    with pytest.raises(scd.UsageError, match="dataset of its own"):
        type("HubmapOrgans", (scd.HubmapOrgans,), {})


@pytest.mark.parametrize("edit", [{"dropped": (3,)}, {"test": "in"}])
def test_an_edited_generator_is_never_served_in_silence(edit, define, dummy_data, tmp_path):
    define()
    scd.build("leaves/16px", source=dummy_data, data_dir=tmp_path)
    define(comment="# Only a comment.\n\n", more="TITLE = 'Leaves'")
    with warnings.catch_warnings(action="error", category=scd.DataWarning):
        tfds.load("leaves/16px", data_dir=tmp_path)
    define(**edit)
    for load in (tfds.load, scd.data_source):
        with pytest.raises(scd.DataError, match="code of leaves has changed"):
            load("leaves/16px", split="all", data_dir=tmp_path)
    with pytest.raises(scd.DataError, match=r"(?s)new in the source.*raise its VERSION"):
        tfds.load("leaves/16px", data_dir=tmp_path, builder_kwargs={"source": dummy_data})
    define(more="SEARCH = scd.Search()")
    with pytest.raises(scd.DataError, match="its VERSION has not: SEARCH"):
        tfds.load("leaves/16px", data_dir=tmp_path)


@pytest.mark.parametrize("by", ["the source", "the user's word"])
def test_a_harmless_edit_is_accepted_once(by, define, dummy_data, tmp_path, monkeypatch):
    define()
    scd.build("leaves/16px", source=dummy_data, data_dir=tmp_path)
    define(dropped=(4, 9))
    monkeypatch.setattr(freshness, "_accepted_here", set())
    with pytest.raises(scd.DataError) as refusal:
        tfds.load("leaves/16px", data_dir=tmp_path)
    if by == "the source":
        scd.build("leaves/16px", source=dummy_data, data_dir=tmp_path)
    else:
        eval(str(refusal.value).partition("say so once: ")[2])
    freshness._accepted_here.clear()  # As in a later process.
    assert 4 not in labels(scd.data_source("leaves/16px", split="all", data_dir=tmp_path))


def test_a_changed_manual_dir_is_noticed_behind_a_wrapped_is_prepared(download, tmp_path):
    class Wrapped(scd.CassavaLeafDisease):
        def is_prepared(self):
            return super().is_prepared()

    config = tfds.download.DownloadConfig(manual_dir=(source := download(CASSAVA)))
    options = {"data_dir": tmp_path, "download_and_prepare_kwargs": {"download_config": config}}
    tfds.load("wrapped/16px", **options)
    min((source / "test_images").iterdir()).unlink()
    with pytest.raises(scd.DataError, match="no longer in the source"):
        tfds.load("wrapped/16px", **options)


def test_a_validation_split_with_a_training_images_copy_is_refused(dummy_data, tmp_path):
    class Held(scd.CassavaLeafDisease):
        def _split_generators(self, dl_manager):
            train = list(super()._split_generators(dl_manager)["train"])
            return {"train": train[1:], "validation": [train[0], ("copy", train[1][1])]}

    with pytest.raises(scd.DataError, match=r"(?s)--allow-leaks.*belongs with 'copy'") as refusal:
        scd.build("held/16px", source=dummy_data, data_dir=tmp_path)
    (fault,) = refusal.value.faults
    scd.build("held/16px", source=dummy_data, data_dir=tmp_path, exclude=fault.image_id)
    scd.build("held/16px", source=dummy_data, data_dir=tmp_path / "kept", allow_leaks=True)


def test_a_pinned_version_works_everywhere_after_the_next_exists(
    define, dummy_data, tmp_path, run_scd
):
    define()
    scd.build("leaves/16px", source=dummy_data, data_dir=tmp_path)
    define(version="2.0.0", dropped=(0,))
    scd.build("leaves/16px", source=dummy_data, data_dir=tmp_path)
    here = {"data_dir": tmp_path}
    for version, absent in ((":1.0.0", 4), (":1.*.*", 4), (":2.0.0", 0), ("", 0)):
        name = f"leaves/16px_fold0{version}"
        train = scd.data_source(name, split="train", **here)
        assert set(labels(train)) == set(range(5)) - {absent}
        loaded = tfds.load(name, split="train", builder_kwargs={"source": dummy_data}, **here)
        assert (
            labels(loaded) == labels(tfds.data_source(name, split="train", **here)) == labels(train)
        )
        for pipeline in (scd.train_dataset, scd.eval_dataset):
            batch = next(iter(pipeline(name, split="train", batch_size=len(train), **here)))
            assert collections.Counter(batch["label"].numpy().tolist()) == labels(train)
        truth = {
            int(e["index"]): e["label"] for e in scd.data_source(name, split="validation", **here)
        }
        scd.write_submission(name, truth, tmp_path / "p.csv", split="validation", **here)
        assert scd.score(name, tmp_path / "p.csv", **here).score == 1
    for command in ("verify", "report", "build"):
        run = run_scd(command, "leaves/16px:1.0.0", "--data-dir", tmp_path)
        assert (run.code, run.stderr) == (0, "") and ":1.0.0" in run.stdout
    for name, options in (("leaves/16px:1.0.0", {"overwrite": True}), ("leaves/8px:1.0.0", {})):
        with pytest.raises(scd.UsageError, match=r"builds version 2\.0\.0"):
            scd.build(name, source=dummy_data, **here, **options)


def test_an_unpinned_name_without_a_source_opens_the_newest_and_warns(define, dummy_data, tmp_path):
    for version, dropped in (("1.9.0", (4,)), ("1.10.0", (3,))):
        define(version=version, dropped=dropped)
        scd.build("leaves/16px", source=dummy_data, data_dir=tmp_path)
    define(version="2.0.0", dropped=(0,))
    options = {"split": "train+validation", "data_dir": tmp_path}
    for load in (tfds.load, tfds.data_source, scd.data_source):
        with pytest.warns(scd.DataWarning, match="version 1.10.0.*builder is at 2.0.0"):
            assert set(labels(load("leaves/16px_fold0", **options))) == {0, 1, 2, 4}
    with pytest.warns(scd.DataWarning, match="builder is at 2.0.0"):
        assert scd.verify("leaves/16px", tmp_path).name.endswith(":1.10.0")
    shutil.copytree(dummy_data, tmp_path / "downloads/manual")
    assert set(labels(tfds.load("leaves/16px_fold0", **options))) == {1, 2, 3, 4}


@pytest.mark.parametrize("name", NAMES)
def test_released_folders_open_after_our_own_version_moves(name, monkeypatch):
    monkeypatch.setattr(tfds.builder_cls(name), "VERSION", tfds.core.Version("2.0.0"))
    with warnings.catch_warnings(action="error", category=scd.DataWarning):
        batches = scd.eval_dataset(f"{name}/16px_fold0:1.0.0", batch_size=2, data_dir=RELEASED)
        loaded = tfds.load(f"{name}/16px_fold0:1.0.0", split="validation", data_dir=RELEASED)
    targets = {CASSAVA: {"label"}, HUBMAP: {"mask"}, SARTORIUS: {"mask", "instance_map"}}
    assert set(batches.element_spec) == {"image", "index", "original_size", "valid", *targets[name]}
    assert {int(example["fold"]) for example in loaded} == {0}


@pytest.mark.parametrize("name", NAMES)
def test_a_released_folder_is_current_and_a_rebuild_has_its_folds(name, dummy_data, tmp_path):
    with warnings.catch_warnings(action="error", category=scd.DataWarning):
        (old,) = scd.build(f"{name}/16px", source=dummy_data, data_dir=RELEASED)
    (new,) = scd.build(f"{name}/16px", source=dummy_data, data_dir=tmp_path)
    assert not old.built and old.manifest.source_fingerprint == new.manifest.source_fingerprint
    assert old.manifest.folds_fingerprint == new.manifest.folds_fingerprint


def test_updating_the_info_keeps_the_records_and_the_folds(define, dummy_data, tmp_path):
    define()
    (built,) = scd.build("leaves/16px", source=dummy_data, data_dir=tmp_path, seed=7, num_folds=3)
    before = shard_hashes(built.path), splits_of(built.path)
    define(more="CREDIT = 'The work of the growers.'")
    mode = tfds.GenerateMode.UPDATE_DATASET_INFO
    config = tfds.download.DownloadConfig(manual_dir=dummy_data, download_mode=mode)
    tfds.builder("leaves/16px_fold1", data_dir=tmp_path).download_and_prepare(
        download_config=config
    )
    assert (shard_hashes(built.path), splits_of(built.path)) == before
    assert "The work of the growers." in Path(built.path, "README.md").read_text()
    assert scd.verify("leaves/16px", tmp_path).fingerprint == built.manifest.fingerprint
