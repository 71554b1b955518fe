"""The graph's cache spares reading and decoding, and changes nothing else."""

import io
import shutil

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_datasets as tfds
from PIL import Image

import sartorius_cassava_datasets as scd
from tests.pipeline.batches import CASSAVA, SARTORIUS, assert_same_batches, indexes, stored, take
from tests.toys import build_toy


@pytest.fixture
def decoded(monkeypatch):
    """The bytes of each whole image or mask that the graph decodes, as it runs."""
    sizes = []

    def counting(decode):
        def count(*arguments, **options):
            pixels = decode(*arguments, **options)
            tf.numpy_function(lambda array: sizes.append(array.nbytes), [pixels], [])
            return pixels

        return count

    for name in ("decode_png", "decode_jpeg"):
        monkeypatch.setattr(tf.io, name, counting(getattr(tf.io, name)))
    return sizes


def test_what_fits_is_decoded_once_and_no_bit_changes(data_dir, decoded):
    examples, train = stored(SARTORIUS, data_dir), indexes(SARTORIUS, data_dir, "train")
    whole = sum(examples[i][key].nbytes for i in train for key in ("image", "instance_map"))
    epochs, runs, work = 40, [], []
    for cache_bytes in (0, whole // 2, None):
        decoded.clear()
        dataset = scd.train_dataset(
            SARTORIUS,
            batch_size=len(train),
            data_dir=data_dir,
            preprocess=scd.Preprocess(crop_size=9),
            cache_bytes=cache_bytes,
        )
        runs.append(take(dataset, epochs))
        work.append(sum(decoded) / whole)
        assert_same_batches(runs[-1], runs[0])
    # A few epochs are made ahead, and may decode a record at the same moment.
    assert work[0] >= epochs and epochs / 2 <= work[1] < 0.8 * epochs and work[2] < 4


def test_windows_of_any_jpeg_are_the_same_when_cut_from_the_cache(tmp_path, decoded):
    styles = [{}, {"subsampling": 0}, {"subsampling": 1}, {"progressive": True}]
    train = []
    for number, style in enumerate([*styles, {"restart_marker_rows": 1}] * 2):
        size = (83, 61, 3) if number < 5 else (21, 30, 3)
        pixels = np.random.default_rng(number).integers(0, 256, size, np.uint8)
        Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=90, **style)
        train.append({"image": file.getvalue(), "label": 0})
    name = build_toy(tmp_path, {"label": tfds.features.ClassLabel(num_classes=2)}, train, test=0)
    options = {"batch_size": 500, "split": "all", "data_dir": tmp_path}
    # At this size, windows are decoded at each of the four scales.
    preprocess = scd.Preprocess(6, inception_crop=True)
    plain, partly, cached = (
        take(scd.train_dataset(name, preprocess=preprocess, cache_bytes=size, **options), 1)
        for size in (0, 50_000, None)
    )
    assert_same_batches(partly, plain)
    assert_same_batches(cached, plain)
    assert {3 * -(-83 // ratio) * -(-61 // ratio) for ratio in (2, 4, 8)} <= set(decoded)


def test_a_cached_record_is_not_read_again_and_keeps_its_place(data_dir, tmp_path):
    prepared = scd.open_prepared(CASSAVA, data_dir)
    copy = shutil.copytree(prepared.path, tmp_path / prepared.path.relative_to(data_dir))
    preprocess = scd.Preprocess(48, balance="sampling")
    options = {"batch_size": 24, "data_dir": tmp_path, "preprocess": preprocess}
    expected = take(scd.train_dataset(CASSAVA, cache_bytes=0, **options), 60)
    running = scd.train_dataset(CASSAVA, **options).as_numpy_iterator()
    batches = [next(running) for _ in range(30)]
    for shard in copy.glob("*.tfrecord*"):
        shard.unlink()
    assert_same_batches(batches + [next(running) for _ in range(30)], expected)


def test_a_full_cache_is_in_no_checkpoint_and_no_serialized_dataset(data_dir, tmp_path):
    count = len(indexes(CASSAVA, data_dir, "train"))
    options = {"batch_size": count, "data_dir": data_dir, "preprocess": scd.Preprocess(2)}
    dataset = scd.train_dataset(CASSAVA, **options)
    graph = dataset._as_serialized_graph().numpy()
    running = dataset.as_numpy_iterator()
    for _ in range(20):
        next(running)
    assert len(dataset._as_serialized_graph().numpy()) == len(graph)
    tf.train.Checkpoint(batches=running).write(tmp_path / "saved")
    saved = sum(file.stat().st_size for file in tmp_path.iterdir())
    assert saved < count * 64 * 64 * 3 / 2
