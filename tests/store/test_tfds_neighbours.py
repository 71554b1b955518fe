"""What TFDS's other tools, containers and the shell expect of prepared data."""

import json
import os
import pwd
import shutil
from pathlib import Path

import pytest
import tensorflow_datasets as tfds
from tensorflow_datasets.core.utils import file_utils

import sartorius_cassava_datasets as scd
from sartorius_cassava_datasets.builder.folder_builder import FolderBuilder
from sartorius_cassava_datasets.store.prepared import open_prepared
from tests.helpers import CASSAVA

NAME = f"{CASSAVA}/16px"
VIEW = f"{NAME}_fold1"


@pytest.fixture
def data_dir(prepare):
    return prepare(NAME)


@pytest.fixture(params=["with its class", "without"])
def view(request, data_dir):
    if request.param == "without":
        return FolderBuilder(open_prepared(VIEW, data_dir))
    return tfds.builder(VIEW, data_dir=data_dir)


@pytest.fixture
def default_dir(tmp_path, monkeypatch):
    monkeypatch.setattr(tfds.core.constants, "DATA_DIR", str(tmp_path / "default"))
    monkeypatch.setattr(file_utils, "_REGISTERED_DATA_DIRS", set())
    return tmp_path / "default"


def test_the_usual_glob_and_tfds_parser_find_the_shards(data_dir):
    files = sorted(Path(data_dir, NAME, "1.0.0").glob("*-fold0.tfrecord-?????-of-?????"))
    parsed = [tfds.core.naming.FilenameInfo.from_str(file.name) for file in files]
    assert [(name.split, name.shard_index) for name in parsed] == [("fold0", n) for n in range(6)]


def test_beam_reads_a_fold_view(view):
    beam = pytest.importorskip("apache_beam")
    from apache_beam.runners.portability.fn_api_runner import FnApiRunner
    from apache_beam.testing.util import assert_that, equal_to

    split = "train[5:8]+validation[:2]+test[:1]"
    expected = [row.index for row in view.prepared.rows(split)]
    with beam.Pipeline(runner=FnApiRunner()) as pipeline:
        examples = pipeline | tfds.beam.ReadFromTFDS(view, split=split)
        assert_that(examples | beam.Map(lambda example: int(example["index"])), equal_to(expected))


def test_the_json_of_a_fold_view_has_its_own_splits(view):
    splits = json.loads(view.info.as_json)["splits"]
    counts = {split["name"]: sum(map(int, split["shardLengths"])) for split in splits}
    assert (len(splits), counts) == (3, {"train": 24, "validation": 6, "test": 3})


@pytest.mark.parametrize("prepared", [True, False])
def test_mock_data_covers_data_source(prepared, data_dir, tmp_path):
    with tfds.testing.mock_data(num_examples=3):
        source = tfds.data_source(VIEW, split="train", data_dir=data_dir if prepared else tmp_path)
        assert (len(source), source[2]["image"].shape) == (3, (16, 16, 3))
    assert not os.listdir(tmp_path)


def test_array_record_is_refused_wherever_it_would_be_written(dummy_data, tmp_path):
    options = {"source": dummy_data, "file_format": "array_record"}
    builder = tfds.builder(NAME, data_dir=tmp_path, source=dummy_data)
    for call in (
        lambda: tfds.builder(NAME, data_dir=tmp_path, **options),
        lambda: tfds.data_source(NAME, data_dir=tmp_path, builder_kwargs=options),
        lambda: builder.download_and_prepare(file_format=tfds.core.FileFormat.ARRAY_RECORD),
    ):
        with pytest.raises(scd.UsageError, match="TFRecord only, not as array_record"):
            call()
    assert not os.listdir(tmp_path)


def test_plain_data_source_builds_and_reads(default_dir, dummy_data):
    shutil.copytree(next(dummy_data.glob("cassava*")), default_dir / "downloads/manual/leaves")
    assert len(tfds.data_source(VIEW, split="train")) == 24
    asked = {"file_format": "array_record"}
    assert len(tfds.data_source(VIEW, split="test", builder_kwargs=asked)) == 3


def test_an_added_data_dir_serves_every_command(default_dir, data_dir, dummy_data, run_scd):
    tfds.core.add_data_dir(data_dir)
    assert scd.verify(NAME).path.startswith(data_dir)
    assert not scd.build(NAME, source=dummy_data)[0].built
    examples = scd.data_source(VIEW, split="validation")
    assert len(tfds.load(VIEW, split="validation")) == len(examples) == 6
    truth = [(example["index"], example["label"]) for example in examples]
    scd.write_submission(VIEW, truth, default_dir.parent / "truth.csv", split="validation")
    assert scd.score(VIEW, default_dir.parent / "truth.csv").score == 1
    listed = json.loads(run_scd("list", "--json").stdout)["prepared"]
    assert f"{data_dir}/{NAME}/1.0.0" in [entry["path"] for entry in listed]
    assert not default_dir.exists()


def test_different_copies_in_two_data_dirs_are_not_chosen_between(
    default_dir, data_dir, dummy_data
):
    scd.build(NAME, source=dummy_data, seed=5)
    tfds.core.add_data_dir(data_dir)
    with pytest.raises(scd.UsageError, match="different copies"):
        scd.verify(NAME)


def test_a_user_without_a_name_builds_and_verifies(download, tmp_path, monkeypatch):
    archive = shutil.make_archive(tmp_path / "leaves", "zip", source := download(CASSAVA))
    (tmp_path / "exclude.txt").write_text(next((source / "train_images").iterdir()).name)

    def unknown(uid):
        raise KeyError(f"getpwuid(): uid not found: {uid}")

    monkeypatch.setattr(pwd, "getpwuid", unknown)
    scd.build(NAME, source=archive, data_dir=tmp_path / "data", exclude=tmp_path / "exclude.txt")
    assert scd.verify(NAME, tmp_path / "data").ok
    assert len(list(tfds.load(NAME, split="all", data_dir=tmp_path / "data"))) == 32


@pytest.mark.parametrize(
    "arguments",
    [
        ("build", NAME, "--source", "a", "--source=b"),
        ("verify", NAME, "--data-dir", "a", "--data-dir", "b"),
        ("export", NAME, "--layout", "raw", "--out", "a", "--layout", "jpeg"),
    ],
)
def test_a_repeated_option_is_refused(arguments, run_scd):
    result = run_scd(*arguments)
    assert (result.code, f"{arguments[2]} takes one value" in result.stderr) == (2, True)
