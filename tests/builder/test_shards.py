"""Records reach the disk as TensorFlow would have written them."""

import hashlib
import os

import pytest
import tensorflow as tf

import sartorius_cassava_datasets as scd
from sartorius_cassava_datasets.builder.shards import ShardTask, SpooledRecord, write_shard
from sartorius_cassava_datasets.builder.stored_features import encode_pictures
from tests.helpers import CASSAVA


@pytest.mark.parametrize("key", ["image", "máscara" * 20])
def test_a_picture_is_serialized_as_protobuf_does_it(key):
    # Each of the four nested lengths crosses the sizes at which it takes one more byte.
    for size in [*range(140), *range(2**14 - 200, 2**14 + 2), 2**21]:
        feature = tf.train.Feature(bytes_list=tf.train.BytesList(value=[b"\xff" * size]))
        theirs = tf.train.Features(feature={key: feature}).SerializeToString()
        assert encode_pictures({}, {key: b"\xff" * size}) == theirs


@pytest.mark.parametrize("sizes", [[1], [100_000] * 7, [5, 600_000, 5], [5, 600_000]])
def test_a_shard_of_any_number_of_blocks_is_tensorflows(sizes, tmp_path):
    pieces = []
    with tf.io.TFRecordWriter(str(tmp_path / "theirs")) as writer:
        for index, size in enumerate(sizes):
            writer.write(record := bytes([index]) * size)
            (spool := tmp_path / f"spool-{index}").write_bytes(record)
            pieces.append(SpooledRecord(str(spool), 0, size, index))
    shard = write_shard(ShardTask(str(tmp_path / "ours"), "train", pieces, None))
    theirs = (tmp_path / "theirs").read_bytes()
    assert (tmp_path / "ours").read_bytes() == theirs
    assert (shard.sha256, shard.lengths) == (hashlib.sha256(theirs).hexdigest(), sizes)


def test_every_file_is_whole_on_the_disk_before_it_is_published(dummy_data, tmp_path, monkeypatch):
    folder, synced = tmp_path / CASSAVA / "16px" / "1.0.0", set()

    def fsync(descriptor):
        if not folder.exists():
            status = os.fstat(descriptor)
            synced.add((status.st_ino, status.st_size))

    monkeypatch.setattr(os, "fsync", fsync)
    scd.build(f"{CASSAVA}/16px", source=dummy_data, data_dir=tmp_path)
    published = {(path.stat().st_ino, path.stat().st_size) for path in folder.iterdir()}
    assert len(published) > 30 and published <= synced
