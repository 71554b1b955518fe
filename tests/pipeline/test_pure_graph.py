"""The datasets are TensorFlow's ops alone: they travel, and leave the process as they found it."""

import gc
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

import sartorius_cassava_datasets as scd
from tests.pipeline.batches import CASSAVA, assert_same_batches, joined, take

RELEASED = Path(__file__).parent.parent / "released"


def test_order_crops_and_masks_are_those_of_the_first_release(tmp_path):
    """tests/released/batches.npz holds what 8e28925 gave for these calls."""
    calls = {
        "cassava_leaf_disease": {"image_size": 12, "balance": "sampling", "color_jitter": 0.2},
        "sartorius_cells": {"crop_size": 9},
    }
    for name, fields in calls.items():
        shutil.copytree(RELEASED / name, tmp_path / name)
        options = {"batch_size": 6, "seed": 3, "data_dir": tmp_path}
        preprocess = scd.Preprocess(scaling="none", **fields)
        batch = joined(scd.train_dataset(f"{name}/16px_fold0", preprocess=preprocess, **options), 8)
        with np.load(RELEASED / "batches.npz") as then:
            for key, value in batch.items():
                errors = np.abs(value.astype(int) - then[f"{name}/{key}"]).reshape(48, -1)
                # That release decoded JPEG with TensorFlow's inexact transform.
                assert errors.mean(axis=1).max() <= 3 * (key == "image" and "cassava" in name), key


def test_a_data_service_gives_the_same_batches(data_dir):
    service = tf.data.experimental.service
    dispatcher = service.DispatchServer()
    address = dispatcher.target.partition("://")[2]
    worker = service.WorkerServer(service.WorkerConfig(address))
    options = {"batch_size": 4, "data_dir": data_dir, "preprocess": scd.Preprocess(image_size=20)}
    dataset = scd.train_dataset(CASSAVA, **options).map(dict)
    served = take(dataset.apply(service.distribute("parallel_epochs", dispatcher.target)), 3)
    del worker, dispatcher
    assert_same_batches(served, take(scd.train_dataset(CASSAVA, **options), 3))


def test_an_iterator_outlives_its_dataset_and_keras_clear_session(data_dir):
    options = {"batch_size": 4, "data_dir": data_dir}
    running = scd.train_dataset(CASSAVA, **options).as_numpy_iterator()
    tf.keras.backend.clear_session()
    gc.collect()
    expected = take(scd.train_dataset(CASSAVA, **options), 9)
    assert_same_batches([next(running) for _ in range(9)], expected)


def test_another_process_runs_a_serialised_dataset_and_exits_in_mid_stream(data_dir, tmp_path):
    dataset = scd.train_dataset(CASSAVA, batch_size=4, data_dir=data_dir)
    (tmp_path / "graph").write_bytes(dataset._as_serialized_graph().numpy())
    script = f"""
import tensorflow as tf, sartorius_cassava_datasets as scd
own = scd.train_dataset({CASSAVA!r}, batch_size=4, data_dir={data_dir!r})
variant = tf.raw_ops.DatasetFromGraph(graph_def=open({str(tmp_path / "graph")!r}, "rb").read())
copied = next(iter(tf.data.experimental.from_variant(variant, own.element_spec)))
running = [iter(own) for _ in range(6)]
firsts = [next(each) for each in running * 2]
print(copied["index"].numpy(), firsts[0]["index"].numpy())
"""
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, timeout=200
    )
    first = take(dataset, 1)[0]["index"]
    assert (done.returncode, done.stdout) == (0, f"{first} {first}\n"), done.stderr
    assert "Traceback" not in done.stderr
