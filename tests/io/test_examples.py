import io

import numpy as np
import pytest
import tensorflow as tf

from sartorius_cassava_datasets.errors import DataError
from sartorius_cassava_datasets.io import tfrecord
from sartorius_cassava_datasets.io.tf_example import encode_example


@pytest.mark.parametrize("length", [0, 100, 130, 20_000, 3_000_000])
def test_tensorflow_parses_our_examples(length):
    values = {"a": b"x" * length, "b": "é", "c": -1, "d": 0.5, "e": np.array([[1], [2]])}
    kinds = {"a": tf.string, "b": tf.string, "c": tf.int64, "d": tf.float32, "e": tf.int64}
    spec = {key: tf.io.RaggedFeature(kind) for key, kind in kinds.items()}
    parsed = tf.io.parse_single_example(encode_example(values), spec)
    found = {key: value.numpy().tolist() for key, value in parsed.items()}
    assert found == {"a": [b"x" * length], "b": ["é".encode()], "c": [-1], "d": [0.5], "e": [1, 2]}


def test_framing_is_tensorflows_and_any_flipped_bit_is_caught(tmp_path):
    with tf.io.TFRecordWriter(str(tmp_path / "theirs")) as writer:
        writer.write(b"a record")
    theirs = (tmp_path / "theirs").read_bytes()
    assert b"a record".join(tfrecord.frame(b"a record")) == theirs
    assert tfrecord.read_record(io.BytesIO(theirs), "here") == b"a record"
    for position in range(len(theirs)):
        damaged = bytearray(theirs)
        damaged[position] ^= 4
        for data in (damaged, theirs[: max(position, 1)]):
            with pytest.raises(DataError, match=r"^here: "):
                tfrecord.read_record(io.BytesIO(data), "here")
