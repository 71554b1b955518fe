"""Whatever stops a rebuild, the old copy or the new one is whole."""

import concurrent.futures
import errno
import os
import subprocess
import sys

import pytest
import tensorflow as tf
import tensorflow_datasets as tfds

import sartorius_cassava_datasets as scd
from sartorius_cassava_datasets.builder import preparation, shards
from tests.helpers import CASSAVA, tree

NAME = f"{CASSAVA}/16px"
SMALL = {"num_folds": 2, "num_shards": 1}


@pytest.fixture
def data_dir(dummy_data, tmp_path):
    scd.build(NAME, source=dummy_data, data_dir=tmp_path / "data", **SMALL)
    return tmp_path / "data"


def rebuild(dummy_data, data_dir, seed=1):
    return scd.build(NAME, source=dummy_data, data_dir=data_dir, overwrite=True, seed=seed, **SMALL)


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left")])
@pytest.mark.parametrize(
    ("module", "step"), [(shards, "read_pieces"), (preparation, "finish_folder"), (os, "fsync")]
)
def test_ctrl_c_and_a_full_disk_change_nothing(
    error, module, step, dummy_data, data_dir, monkeypatch
):
    def fail(*arguments, **options):
        raise error

    before = tree(data_dir)
    monkeypatch.setattr(module, step, fail)
    with pytest.raises(type(error)):
        rebuild(dummy_data, data_dir)
    assert tree(data_dir) == before


def test_a_rebuild_from_a_bad_source_keeps_the_good_copy(download, data_dir):
    source = download(CASSAVA)
    next((source / "train_images").iterdir()).write_bytes(b"")
    before = tree(data_dir)
    force = tfds.download.DownloadConfig(download_mode=tfds.GenerateMode.FORCE_REDOWNLOAD)
    with pytest.raises(scd.DataError, match="empty"):
        tfds.builder(NAME, data_dir=data_dir, source=source, **SMALL).download_and_prepare(
            download_config=force
        )
    assert tree(data_dir) == before


def test_two_processes_end_with_one_good_copy(dummy_data, tmp_path):
    command = [sys.executable, "-m", "sartorius_cassava_datasets", "build", f"{CASSAVA}/512px"]
    command += ["--source", dummy_data, "--data-dir", tmp_path]
    runs = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(2)]
    assert sorted(run.communicate()[0].split()[0] for run in runs) == ["Already", "Built"]
    assert scd.verify(f"{CASSAVA}/512px", tmp_path).ok
    assert {path.name for path in (tmp_path / CASSAVA).iterdir()} == {"512px", ".config"}


def test_a_reader_neither_disturbs_nor_sees_a_running_build(dummy_data, data_dir):
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        builds = [pool.submit(rebuild, dummy_data, data_dir, seed) for seed in range(4)]
        while not all(build.done() for build in builds):
            assert len(scd.data_source(NAME, split="all", data_dir=data_dir)) == 33
    assert all(build.result()[0].built for build in builds)
    assert scd.verify(NAME, data_dir).ok


def test_a_reader_that_outlives_a_rebuild_stops_instead_of_mixing_folds(dummy_data, data_dir):
    dataset = tfds.load(f"{NAME}_fold0", split="train", data_dir=data_dir)
    source = scd.data_source(f"{NAME}_fold0", split="train", data_dir=data_dir)
    rebuild(dummy_data, data_dir, seed=0)
    assert source[0]["fold"] == 1
    rebuild(dummy_data, data_dir, seed=1)
    with pytest.raises(tf.errors.NotFoundError):
        list(dataset)
    with pytest.raises(scd.DataError, match="rebuilt meanwhile"):
        source[0]


def test_half_a_copied_folder_is_not_loaded_or_replaced_unasked(dummy_data, data_dir):
    (data_dir / NAME / "1.0.0/manifest.json").unlink()
    with pytest.raises(scd.DataError, match=r"no manifest.json.*--overwrite"):
        tfds.load(NAME, data_dir=data_dir, builder_kwargs={"source": dummy_data})
    assert rebuild(dummy_data, data_dir)[0].built
