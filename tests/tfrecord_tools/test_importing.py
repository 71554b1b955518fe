"""`scd import` beyond the five layouts: versions, splits, skipping, and awkward values."""

import json
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_datasets as tfds

import sartorius_cassava_datasets as scd
from sartorius_cassava_datasets.io.paths import write_file
from sartorius_cassava_datasets.tfrecord_tools.import_splits import splits_by_name
from tests.tfrecord_tools import plain
from tests.tfrecord_tools.helpers import assert_same, described, parsed

IMAGE = plain.photo(0, 24, 32)


@pytest.fixture
def run_import(run_scd, tmp_path):
    return lambda *arguments: run_scd("import", *arguments, "--data-dir", tmp_path / "data")


def load(tmp_path, name="mine", split="train"):
    config = tfds.ReadConfig(interleave_cycle_length=1)
    return tfds.load(name, split=split, data_dir=tmp_path / "data", read_config=config)


def test_features_are_typed(layout, run_import, tmp_path):
    run_import(layout("kaggle")[0], "--name", "mine")
    features = tfds.builder("mine", data_dir=tmp_path / "data").info.features
    assert isinstance(features["image"], tfds.features.Image)
    assert isinstance(features["image_name"], tfds.features.Text)
    assert features["target"].num_classes == 3


def test_awkward_values_come_back_as_every_reader_gives_them(run_import, tmp_path):
    rows, expected = [], []
    for n in (1, 2):
        tensors = {
            "ragged": IMAGE[:n, :n].astype(np.int16),
            "flag": np.array(n == 1),
            "strings": np.array([b"a", b"\xff"] * n, object),
            "nothing": np.zeros((0, 4), np.float32),
            "huge": np.array([2**64 - n], np.uint64),
        }
        same = {"floats": [0.5] * n, "words": [b"w"] * n, "blob": b"\0\xff" * n, "none": []}
        wide = IMAGE[..., :1].astype(np.uint16) * 200
        rows.append(same | {key: plain.tensor(value) for key, value in tensors.items()})
        rows[-1]["wide"] = plain.png(wide)
        expected.append(same | tensors | {"wide": wide})
    rows[0] |= {"label": 1, "mask": plain.png(IMAGE)}
    expected[0] |= {"label": 1, "mask": IMAGE}
    expected[1] |= {"label": -1, "mask": np.zeros((0, 0, 3), np.uint8)}
    path = plain.write(tmp_path / "a.tfrec", rows)
    assert run_import(path, "--name", "mine").code == 0
    with pytest.warns(scd.DataWarning):
        datasets = [load(tmp_path), scd.read_tfrecords(path), parsed(path)]
    for dataset in datasets:
        assert_same(dataset, expected)


def test_bad_records_stop_an_import_or_are_counted(run_import, run_scd, tmp_path):
    intact = plain.jpeg(plain.photo(0, 64, 64))
    ruined = intact[:-200] + b"\xff\xd9"  # Only decoding shows it.
    rows = [{"id": n, "image": ruined if n == 3 else intact} for n in range(6)]
    rows[4]["id"] = b"four"
    path = plain.write(tmp_path / "a.tfrec", rows)
    data = bytearray(path.read_bytes())
    data[100] ^= 1
    path.write_bytes(data)
    refused = run_import(path, "--name", "mine")
    assert (refused.code, "--skip-bad" in refused.stderr) == (1, True)
    assert not (tmp_path / "data").exists()

    result = json.loads(run_import(path, "--name", "mine", "--skip-bad", "--json").stdout)
    assert (result["examples"], result["skipped"]) == ({"train": 3}, 3)
    assert [int(row["id"]) for row in load(tmp_path)] == [1, 2, 5]
    folder = tmp_path / "data/mine/1.0.0"
    skipped = json.loads((folder / "manifest.json").read_text())["skipped"]
    assert [fault["problem"].split(" (")[0] for fault in skipped] == [
        "record 0",
        "record 3",
        "record 4",
    ]
    shard = next(folder.glob("*.tfrecord-*"))
    shard.write_bytes(shard.read_bytes()[:-1])
    assert run_scd("verify", "mine", "--data-dir", tmp_path / "data").code == 1


def test_an_import_is_replaced_only_on_request_and_versions_coexist(run_import, tmp_path):
    first, second = (plain.write(tmp_path / f"{n}.tfrec", [{"id": n}]) for n in (1, 2))
    assert run_import(first, "--name", "mine").code == 0
    assert run_import(second, "--name", "mine").code == 2
    assert run_import(second, "--name", "mine:2.0.0", "--split", "extra").code == 0
    assert_same(load(tmp_path, "mine:1.0.0"), [{"id": 1}])
    assert_same(load(tmp_path, "mine", "extra"), [{"id": 2}])
    assert run_import(second, "--name", "mine", "--overwrite").code == 0
    assert_same(load(tmp_path, "mine:1.0.0"), [{"id": 2}])


@pytest.mark.parametrize(
    "name",
    ["mnist", "sartorius_cells", "MyData", "my-data", "../up", "a:1.*.*", "downloads", "a/.."],
)
def test_a_name_that_tfds_would_misread_is_refused(run_import, tmp_path, name):
    assert run_import(plain.write(tmp_path / "a.tfrec", [{"id": 1}]), "--name", name).code == 2
    assert not (tmp_path / "data").exists()


def test_another_tools_dataset_is_never_overwritten(run_import, tmp_path):
    (tmp_path / "data/mine/1.0.0").mkdir(parents=True)
    path = plain.write(tmp_path / "a.tfrec", [{"id": 1}])
    assert "not made by scd" in run_import(path, "--name", "mine", "--overwrite").stderr


@pytest.mark.parametrize(
    "splits",
    [
        {
            "train": ["d/ld_train00-9.tfrec", "d/ld_train01-8.tfrec"],
            "test": ["d/ld_test00-1.tfrec"],
        },
        {"train": ["test/fold0_train.tfrec"], "validation": ["test/fold0_valid.tfrec"]},
        {"fold0": ["d/train_fold0.tfrec"], "fold1": ["d/cells-fold1.tfrecord-00000-of-00008"]},
        {"train": ["test_run/0.tfrec", "test_run/1.tfrec"]},
        {"train": ["train_tfrecords/0.tfrec"], "test": ["test_tfrecords/0.tfrec"]},
        {"train": ["Split-train/data-0.gz"], "eval": ["Split-eval/data-0.gz"]},
        {"train": ["training.tfrecords"], "test": ["testing.tfrecords"]},
        {"train": ["coco_train2017.record"], "validation": ["coco_val2017.record"]},
        {"train": ["train/a/cats.tfrec", "train/b/dogs.tfrec"], "holdout": ["held-out/a/0.tfrec"]},
        {"train": ["train.tfrec"], "holdout": ["train_holdout.tfrec"]},
        {"train": ["myTrainSet.tfrec"], "validation": ["devset.tfrec"], "eval": ["myEval.tfrec"]},
        {"train": ["test_run-train.tfrec"], "test": ["test_run-test.tfrec"]},
        {"train": ["train_fold0.tfrec", "train_fold1.tfrec"], "eval": ["eval_fold2.tfrec"]},
        {"train": ["part-0-of-2-0a1b2c3d4e.tfrecord", "part-1-of-2-ffe09b7c1d.tfrecord.gz"]},
        {"train": ["train/cats.tfrec", "train/dogs.tfrec"]},
        {"train": ["2019/cells.tfrec", "2020/cells.tfrec"]},
        {"eval": ["Split-eval/part-0.tfrec", "Split-eval/part-1.tfrec"]},
    ],
)
def test_splits_follow_the_names(splits):
    assert splits_by_name([path for paths in splits.values() for path in paths]) == splits


@pytest.mark.parametrize(
    "paths",
    [
        "train.tfrec leaderboard.tfrec",
        "train.tfrec 0.tfrec",
        "train2014.tfrec minival2014.tfrec",
        "train.tfrec train_probe.tfrec",
        "train.tfrec val_from_train.tfrec",
        "train/0.tfrec eval/train-0.tfrec",
        "train/0.tfrec private/0.tfrec",
        "lernen.tfrec pruefen.tfrec",
        "a/x/0.tfrec b/x/0.tfrec",
        "fold0.tfrec rest.tfrec",
        "fold0_train.tfrec fold0_val.tfrec fold1_train.tfrec fold1_val.tfrec",
    ],
)
def test_files_that_may_be_held_out_never_join_train(paths):
    with pytest.raises(scd.UsageError, match=r"split is unclear for .*--split NAME=PATH"):
        splits_by_name(paths.split())


def test_files_are_given_their_splits_on_request(run_import, tmp_path):
    names = ["fit", "more", "probe"]
    files = [plain.write(tmp_path / f"in/{name}.tfrec", [{"id": len(name)}]) for name in names]
    arguments = [tmp_path / "in", "--name", "mine", "--split", f"probe={tmp_path}/in/p*"]
    stranger = plain.write(tmp_path / "other.tfrec", [{"id": 0}])
    for extra, words in [
        ([], "split is unclear"),
        (["--split", f"b={files[2]}"], "two splits"),
        (["--split", "a", "--split", "b"], "two splits"),
        (["--split", f"b={stranger}"], "not being imported"),
        (["--split", "all"], "not a valid split name"),
    ]:
        run = run_import(*arguments, *extra)
        assert (run.code, words in run.stderr) == (2, True)
    assert run_import(*arguments, "--split", "train").code == 0
    assert_same(load(tmp_path), [{"id": 3}, {"id": 4}])
    assert_same(load(tmp_path, split="probe"), [{"id": 5}])


def test_our_own_shards_are_read_as_tfds_reads_them(prepare, run_import, tmp_path):
    data_dir = prepare("sartorius_cells/original_raw")
    folder = f"{data_dir}/sartorius_cells/original_raw"
    assert not any(key["guess"] for key in described(folder)["keys"].values())
    assert run_import(folder, "--name", "mine").code == 0
    ours = tfds.load("sartorius_cells/original_raw", split="fold0", data_dir=data_dir)
    wanted = {int(row["index"]): row for row in ours.as_numpy_iterator()}
    for dataset in (scd.read_tfrecords(f"{folder}/*/*fold0*"), load(tmp_path, split="fold0")):
        rows = {int(row["index"]): row for row in dataset.as_numpy_iterator()}
        assert rows.keys() == wanted.keys()
        for index, row in wanted.items():
            np.testing.assert_array_equal(rows[index]["instance_map/value"], row["instance_map"])
            np.testing.assert_array_equal(rows[index]["instances/runs"], row["instances"]["runs"])


def test_bfloat16_is_read_as_it_is_and_imported_as_float32(run_import, tmp_path):
    value = tf.constant([1.5, -300.0], tf.bfloat16)
    path = plain.write(tmp_path / "a.tfrec", [{"a": plain.tensor(value)}])
    run_import(path, "--name", "mine")
    assert_same(scd.read_tfrecords(path), [{"a": value.numpy()}])
    assert_same(load(tmp_path), [{"a": np.array([1.5, -300], np.float32)}])


def test_the_three_commands_do_not_import_tensorflow(layout, prepare, tmp_path):
    data_dir = prepare("sartorius_cells/original_raw")
    script = """
import json, sys
from sartorius_cassava_datasets import cli
for arguments in json.loads(sys.argv[1]):
    try:
        cli.main(arguments)
    except SystemExit as end:
        assert not end.code, arguments
    assert "tensorflow" not in sys.modules, arguments
"""
    folder, out = str(layout("jpeg")[0]), f"--out={tmp_path}"
    commands = [
        ["inspect", folder, f"{out}/grid.png"],
        ["import", folder, "--name", "mine", f"--data-dir={tmp_path}"],
        ["export", "sartorius_cells/original_raw", "--layout=dense", out, f"--data-dir={data_dir}"],
    ]
    run = subprocess.run([sys.executable, "-c", script, json.dumps(commands)], capture_output=True)
    assert run.returncode == 0, run.stderr.decode()


def test_signed_labels_are_not_taken_for_absent_ones(run_import, tmp_path):
    rows = [{"target": -1, "shift": -1}, {"target": 1, "shift": 4}, {"target": 1}]
    assert run_import(plain.write(tmp_path / "a.tfrec", rows), "--name", "mine").code == 0
    found = list(scd.data_source("mine", split="train", data_dir=tmp_path / "data"))
    assert [row["shift"].tolist() for row in found] == [[-1], [4], []]
    assert [row["target"] for row in found] == [-1, 1, 1]
    features = tfds.builder("mine", data_dir=tmp_path / "data").info.features
    assert not isinstance(features["target"], tfds.features.ClassLabel)


@pytest.mark.parametrize(
    ("counts", "words"),
    [
        ({"a00-2.tfrec": 2, "a01-2.tfrec": 1}, r"a01-2.tfrec: the name promises 2 records"),
        ({"a00-2.tfrec": 2, "a01-2.tfrec": 0}, r"a01-2.tfrec: the name promises 2 records"),
        ({"a-00-of-03.tfrec": 1, "a-01-of-03.tfrec": 1}, r"a-02-of-03.tfrec: the shard is not"),
        ({"a-1-of-3": 1, "a-3-of-3": 1}, r"a-2-of-3: the shard is not"),
    ],
)
def test_records_that_the_names_promise_are_missed(counts, words, run_import, tmp_path):
    for name, count in counts.items():
        plain.write(tmp_path / "in" / name, [{"id": 1}] * count)
    with pytest.raises(scd.DataError, match=words):
        scd.read_tfrecords(tmp_path / "in")
    assert words in run_import(tmp_path / "in", "--name", "mine").stderr
    run = run_import(tmp_path / "in", "--name", "mine", "--skip-bad", "--json")
    assert json.loads(run.stdout)["examples"] == {"train": sum(counts.values())}
    assert words.partition(": ")[2] in run.stderr


def test_shards_that_are_chosen_or_whole_are_not_missed(tmp_path):
    files = [plain.write(tmp_path / f"a-{n}-of-3.tfrec", [{"id": n}]) for n in (1, 2, 3)]
    assert not described(tmp_path)["findings"] + described(tmp_path / "a-[12]*")["findings"]
    files.pop().unlink()
    assert not described(files)["findings"]


def test_linked_folders_and_a_buckets_subfolders_are_searched(tmp_path):
    data = plain.write(tmp_path / "disk/b.tfrec", [{"id": 2}]).read_bytes()
    plain.write(tmp_path / "in/a.tfrec", [{"id": 1}])
    (tmp_path / "in/more").symlink_to(tmp_path / "disk")
    (tmp_path / "disk/back").symlink_to(tmp_path / "in")
    assert described(tmp_path / "in")["records"] == 2
    bucket = f"ram://tests/{tmp_path.name}"
    for name in ("a.tfrec", "more/b.tfrec", ".building-0/c.tfrec"):
        write_file(f"{bucket}/{name}", data)
    assert described(bucket)["records"] == 2
