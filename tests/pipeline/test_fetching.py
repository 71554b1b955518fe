"""What the kernel keeps between reads: where a record's values are, and open shards."""

import os
import shutil

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_datasets as tfds

import sartorius_cassava_datasets as scd
from sartorius_cassava_datasets.io import tfrecord
from sartorius_cassava_datasets.pipeline import parsing, shard_files
from sartorius_cassava_datasets.store.prepared import open_prepared
from tests.pipeline.batches import CASSAVA

FEATURES = {
    "label": tfds.features.ClassLabel(num_classes=1000),
    "value": tfds.features.Tensor(shape=(2,), dtype=np.float32),
}


def stored(label):
    """The picture's place and length depend on the label."""
    example = tf.train.Example()
    features = example.features.feature
    features["a"].bytes_list.value.append(bytes(label))
    features["image"].bytes_list.value.append(b"%d" % label * label)
    features["label"].int64_list.value.append(label)
    features["value"].float_list.value.extend([label, 0.5])
    header, footer = tfrecord.frame(record := example.SerializeToString())
    return tfrecord.unframe(header + record + footer, "here")


def make_parser():
    parser = parsing.Parser(FEATURES, {"image": b"image"}, ["label", "value"], 9)

    def check(numbers, labels):
        parsed = parser.parse(numbers, [stored(label) for label in labels])
        assert [(bytes(r["image"]), r["label"], r["value"].tolist()) for r in parsed] == [
            (b"%d" % label * label, label, [label, 0.5]) for label in labels
        ]

    return check


def test_a_record_is_parsed_again_only_if_it_has_changed(monkeypatch):
    check, walks, walk = make_parser(), [], parsing.entry_spans
    monkeypatch.setattr(parsing, "entry_spans", lambda record: walks.append(1) or walk(record))
    check([0, 8], [1, 200])
    check([8, 3, 0], [200, 7, 1])
    assert len(walks) == 3
    check([8, 0], [5, 1])
    assert len(walks) == 4


def test_more_records_than_the_parser_remembers_stay_apart(monkeypatch):
    monkeypatch.setattr(parsing, "_MOST_BYTES", 40)
    check = make_parser()
    for numbers in np.random.default_rng(0).integers(0, 9, (30, 4)).tolist():
        check(numbers, [30 * number for number in numbers])


@pytest.mark.parametrize("damage", ["a changed byte", "a cut"])
def test_damage_after_the_first_epoch_is_caught(data_dir, tmp_path, damage):
    folder = open_prepared(CASSAVA, data_dir).path
    shutil.copytree(folder, tmp_path / os.path.relpath(folder, data_dir))
    prepared = open_prepared(CASSAVA, tmp_path)
    rows = prepared.rows("train")
    dataset = scd.train_dataset(CASSAVA, batch_size=len(rows), data_dir=tmp_path, cache_bytes=0)
    next(running := iter(dataset))
    shard, _ = prepared.places[rows[0].index, 0]
    with open(prepared.path / shard.file, "r+b") as file:
        file.seek(shard.size - 200)
        file.truncate() if damage == "a cut" else file.write(b"damage")
    with pytest.raises(tf.errors.DataLossError), pytest.warns(Warning, match=shard.file):
        for _ in range(20):
            next(running)


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="Counts Linux's open files.")
def test_few_shards_stay_open_and_only_while_they_are_in_use(tmp_path, monkeypatch):
    def count_open():
        links = (os.path.realpath(f"/proc/self/fd/{name}") for name in os.listdir("/proc/self/fd"))
        return sum(link.startswith(str(tmp_path)) for link in links)

    monkeypatch.setattr(shard_files, "_MOST_OPEN", 3)
    monkeypatch.setattr(shard_files, "_in_use", type(shard_files._in_use)())
    files = shard_files.shard_files("reader")
    for number in [*range(5)] * 2:
        (path := tmp_path / str(number)).write_bytes(b"ab%dcd" % number)
        assert shard_files.shard_files("reader").read_range(str(path), 2, 2) == b"%dc" % number
    assert count_open() == 3
    del files
    assert count_open() == 0
