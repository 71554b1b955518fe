import hashlib
import json
import shutil
from pathlib import Path

import pytest
import tensorflow as tf

import sartorius_cassava_datasets as scd
from tests.helpers import CASSAVA, manifest_of, read_csv, shard_hashes

NAME = f"{CASSAVA}/16px"


@pytest.fixture
def folder(dummy_data, tmp_path):
    return Path(scd.build(NAME, source=dummy_data, data_dir=tmp_path, num_shards=1)[0].path)


def shard(folder, split):
    return next(path for path in folder.iterdir() if f"-{split}." in path.name)


def test_the_folder_describes_itself(folder):
    manifest = manifest_of(folder)
    listed = {s["file"]: s["sha256"] for shards in manifest["splits"].values() for s in shards}
    assert listed == shard_hashes(folder)
    assert {"numpy", "pillow", "tensorflow-datasets"} <= set(manifest["libraries"])
    rows = read_csv(folder / "examples.csv")
    assert list(rows[0]) == ["image_id", "index", "split", "group", "label"]
    assert [row["index"] for row in rows] == [str(index) for index in range(33)]
    card = (folder / "README.md").read_text()
    for expected in (manifest["fingerprint"], "| fold0 | 6 |", "Makerere", "/rules", "tfds.load("):
        assert expected in card


def test_the_fingerprint_follows_data_and_folds_but_not_shards(folder, dummy_data, tmp_path):
    def fingerprint(**settings):
        scd.build(NAME, source=dummy_data, data_dir=tmp_path / "other", overwrite=True, **settings)
        return scd.verify(f"{NAME}_fold1", tmp_path / "other").fingerprint

    assert (
        scd.verify(NAME, tmp_path).fingerprint == fingerprint(num_shards=3) != fingerprint(seed=1)
    )


def test_all_damage_is_named_by_file_and_record(folder, tmp_path, run_scd):
    records = list(tf.data.TFRecordDataset(str(shard(folder, "fold0"))).as_numpy_iterator())
    data = bytearray(shard(folder, "fold0").read_bytes())
    for number in (2, 4):
        data[data.index(records[number]) + 50] ^= 1
    shard(folder, "fold0").write_bytes(data)
    with pytest.raises(scd.DataError, match="record 2"):
        list(scd.data_source(NAME, split="fold0", data_dir=tmp_path))
    shard(folder, "fold1").write_bytes(shard(folder, "fold1").read_bytes()[:-10])
    shard(folder, "fold2").write_bytes(shard(folder, "fold2").read_bytes() * 2)
    names = [shard(folder, f"fold{fold}").name for fold in range(4)]
    shard(folder, "fold3").rename(folder / "stray.tfrecord")
    (folder / "examples.csv").write_text("image_id\n")
    run = run_scd("verify", NAME, "--data-dir", tmp_path, "--json")
    assert (run.code, json.loads(run.stdout)["fingerprint"]) == (1, None)
    for expected in [
        f"{names[0]}, record 2 ",
        f"{names[0]}, record 4 ",
        f"{names[1]}, record 5 ",
        f"{names[2]}: it should hold 6 records",
        f"{names[3]}: the shard is missing",
        "stray.tfrecord: the manifest does not list",
        "examples.csv: its SHA-256",
    ]:
        assert expected in run.stderr


def test_a_fold_copied_over_another_is_caught_though_the_hashes_were_updated(folder, tmp_path):
    shutil.copy(shard(folder, "fold0"), shard(folder, "fold1"))
    manifest, data = manifest_of(folder), shard(folder, "fold1").read_bytes()
    manifest["splits"]["fold1"][0].update(sha256=hashlib.sha256(data).hexdigest(), bytes=len(data))
    (folder / "manifest.json").write_text(json.dumps(manifest))
    assert "record 0 (byte 0): its id, index and fold" in scd.verify(NAME, tmp_path).problems[0]


@pytest.mark.parametrize("name", ["manifest.json", "records.json", "source.json", "features.json"])
@pytest.mark.parametrize("content", ["", "{}", "[1]"])
def test_a_damaged_description_is_named(name, content, folder, tmp_path, run_scd):
    (folder / name).write_text(content)
    run = run_scd("verify", NAME, "--data-dir", tmp_path)
    assert run.code == 1
    assert name in run.stderr
