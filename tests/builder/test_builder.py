"""The builders as TFDS users meet them."""

import os
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_datasets as tfds

import sartorius_cassava_datasets as scd
from tests.helpers import CASSAVA, HUBMAP, IMPORT_TENSORFLOW, NAMES, SARTORIUS, tree


def indexes(dataset):
    return sorted(int(example["index"]) for example in dataset)


@pytest.mark.parametrize(
    ("name", "resolutions"),
    [
        (CASSAVA, ["512px", "384px", "256px", "224px", "192px", "original"]),
        (SARTORIUS, ["original", "512px", "256px"]),
        (HUBMAP, ["640px", "512px", "768px", "1024px", "original"]),
    ],
)
def test_a_builder_describes_itself_without_data_or_a_bucket(
    name, resolutions, tmp_path, monkeypatch
):
    monkeypatch.delattr(tfds.core.utils.gcs_utils, "gcs_dataset_info_files")
    builder = tfds.builder(name, data_dir=tmp_path)
    assert isinstance(builder, tfds.core.GeneratorBasedBuilder)
    assert builder.info.full_name == f"{name}/{resolutions[0]}/1.0.0"
    assert [c.name for c in builder.BUILDER_CONFIGS if "fold" not in c.name] == resolutions
    info = builder.info
    assert all([info.description, info.homepage, info.citation, info.release_notes])
    assert all(feature.doc.desc for feature in info.features.values())
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("config", ["512", "0px", "64px_fold", "64px_fold0_raw", "99999px", "../x"])
def test_a_wrong_config_is_refused(config, tmp_path):
    with pytest.raises(scd.UsageError, match=r"is not a valid config|too large"):
        scd.CassavaLeafDisease(config=config, data_dir=tmp_path)


def test_a_fold_view_stores_nothing_and_takes_every_split_expression(prepare):
    data_dir = prepare(f"{CASSAVA}/32px")
    before = tree(data_dir)
    stored = tfds.load(f"{CASSAVA}/32px", data_dir=data_dir)
    view, info = tfds.load(f"{CASSAVA}/32px_fold2:1.0.0", data_dir=data_dir, with_info=True)
    assert list(stored) == ["fold0", "fold1", "fold2", "fold3", "fold4", "test"]
    assert list(view) == ["train", "validation", "test"]
    assert indexes(view["validation"]) == indexes(stored["fold2"])
    assert sorted(indexes(view["train"]) + indexes(view["validation"])) == list(range(30))
    assert info.splits["train"].num_examples == 24
    assert "validation" in repr(info)
    builder = tfds.builder(f"{CASSAVA}/32px_fold2", data_dir=data_dir)
    halves = builder.as_dataset(split=tfds.even_splits("train", 2))
    assert sorted(indexes(halves[0]) + indexes(halves[1])) == indexes(view["train"])
    assert len(indexes(builder.as_dataset(split="train[:25%]"))) == 6
    assert indexes(builder.as_dataset(split="all")) == list(range(33))
    image, label = next(iter(builder.as_dataset(split="train", as_supervised=True)))
    assert (image.shape, label.shape) == ((32, 32, 3), ())
    assert tree(data_dir) == before
    with pytest.raises(scd.UsageError, match="the folds are 0 to 4"):
        tfds.load(f"{CASSAVA}/32px_fold5", data_dir=data_dir)


def test_hosts_can_share_a_small_split(prepare):
    builder = tfds.builder(f"{CASSAVA}/32px_fold0", data_dir=prepare(f"{CASSAVA}/32px"))
    contexts = [tf.distribute.InputContext(2, host, 2) for host in range(2)]
    parts = [
        builder.as_dataset("validation", read_config=tfds.ReadConfig(input_context=context))
        for context in contexts
    ]
    assert sorted(indexes(parts[0]) + indexes(parts[1])) == indexes(
        builder.as_dataset("validation")
    )


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("resolution", ["original", "32px"])
def test_raw_and_the_data_source_give_what_tfds_load_gives(prepare, name, resolution):
    names = [f"{name}/{resolution}", f"{name}/{resolution}_raw"]
    data_dir = prepare(*names)
    encoded, raw = (tfds.load(n, split="fold1+test", data_dir=data_dir) for n in names)
    assert encoded.element_spec == raw.element_spec
    expected = {example["index"]: example for example in raw.as_numpy_iterator()}
    sources = [
        scd.data_source(n, split="fold1+test", data_dir=data_dir, training=False) for n in names
    ]
    for examples in (list(encoded.as_numpy_iterator()), *sources):
        assert len(examples) == len(expected)
        for example in examples:
            other = dict(expected[example["index"]])
            if name == CASSAVA:
                assert np.abs(example.pop("image") - other.pop("image").astype(int)).mean() < 8
            tf.nest.assert_same_structure(example, other)
            for ours, theirs in zip(*map(tf.nest.flatten, (example, other)), strict=True):
                np.testing.assert_array_equal(ours, theirs, strict=True)


def test_tfds_data_source_reads_the_shards(prepare):
    name, data_dir = f"{CASSAVA}/32px_fold0", prepare(f"{CASSAVA}/32px")
    sources = tfds.data_source(name, data_dir=data_dir)
    assert {split: len(s) for split, s in sources.items()} == {
        "train": 24,
        "validation": 6,
        "test": 3,
    }
    copy = pickle.loads(pickle.dumps(sources["train"]))
    assert copy[-1]["index"] == sources["train"][23]["index"]
    with pytest.raises(IndexError):
        copy[24]
    skip = {"image": tfds.decode.SkipDecoding()}
    encoded = tfds.data_source(name, split="train", data_dir=data_dir, decoders=skip)
    assert encoded[0]["image"].startswith(b"\xff\xd8")
    for wrong in ("fold0", None, ["train"]):
        with pytest.raises(scd.UsageError, match="train, validation, test"):
            scd.data_source(name, split=wrong, data_dir=data_dir)


def test_a_builder_pickles_with_its_arguments(dummy_data, tmp_path):
    builder = tfds.builder(f"{CASSAVA}/16px", data_dir=tmp_path, source=dummy_data, num_folds=3)
    copy = pickle.loads(pickle.dumps(builder))
    info = copy.info
    copy.download_and_prepare()
    assert list(info.splits) == ["fold0", "fold1", "fold2", "test"]
    assert len(builder.as_dataset("fold0")) == 10


def test_a_copy_loads_read_only_and_without_this_package(prepare, tmp_path):
    data_dir = tmp_path / "données [copy]"
    folder = f"{SARTORIUS}/original"
    shutil.copytree(f"{prepare(folder)}/{folder}", data_dir / folder)
    before = tree(data_dir)
    for path in before:
        path.chmod(0o555)
    assert (
        len(list(tfds.load(f"{folder}_fold3", split="train+validation", data_dir=data_dir))) == 24
    )
    assert scd.verify(folder, data_dir).ok
    assert tree(data_dir) == before  # Permissions do not bind root.
    for path in before:
        path.chmod(0o755)
    plain = data_dir.rename(tmp_path / "copy")
    program = f"""
{IMPORT_TENSORFLOW}
import tensorflow_datasets as tfds
examples = list(tfds.load({folder!r}, split="all", data_dir={str(plain)!r}))
assert "sartorius_cassava_datasets" not in sys.modules
print(len(examples), examples[0]["instance_map"].shape, examples[0]["instance_map"].dtype.name)
"""
    output = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    assert output.strip() == "31 (96, 128, 1) uint16"


def test_building_and_random_access_never_import_tensorflow(dummy_data, tmp_path):
    program = f"""
import sys, tensorflow_datasets as tfds, sartorius_cassava_datasets as scd
from sartorius_cassava_datasets import cli
for name in {NAMES}:
    scd.build(name + "/16px", source={str(dummy_data)!r})
    assert scd.verify(name + "/16px").ok
    assert scd.data_source(name + "/16px_fold0", split="train")[0]["image"].shape[0] == 16
    assert len(tfds.data_source(name + "/16px", split="test")) == 3
assert "tensorflow" not in sys.modules
"""
    environment = {**os.environ, "TFDS_DATA_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", program], env=environment, check=True)
    assert {path.name for path in tmp_path.iterdir()} == set(NAMES)


def test_tfdss_mock_data_needs_no_download(tmp_path):
    with tfds.testing.mock_data(num_examples=2):
        examples = tfds.load(f"{CASSAVA}/224px_fold0", split="train", data_dir=tmp_path)
        assert [example["image"].shape for example in examples] == [(224, 224, 3)] * 2
    assert not list(tmp_path.iterdir())


def test_a_pinned_resolution_is_a_data_source_and_draws_in_a_notebook(prepare):
    name, data_dir = f"{SARTORIUS}/32px:1.0.0", prepare(f"{SARTORIUS}/32px")
    example = tfds.data_source(name, split="fold0", data_dir=data_dir)[0]
    feature = tfds.builder(name, data_dir=data_dir).info.features["instance_map"]
    assert feature.repr_html(example["instance_map"]).startswith("<img")
