"""The datasets are TensorFlow's ops alone: they travel, and leave the process as they found it."""

import gc
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
import tensorflow_datasets as tfds

import sartorius_cassava_datasets as scd
from sartorius_cassava_datasets.pipeline.loader import Loader
from sartorius_cassava_datasets.store.prepared import Prepared
from tests.helpers import IMPORT_TENSORFLOW
from tests.pipeline.batches import CASSAVA, SARTORIUS, assert_same_batches, joined, take
from tests.toys import build_config, build_toy, noise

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


def operations(dataset):
    graph = tf.compat.v1.GraphDef.FromString(dataset._as_serialized_graph().numpy())
    functions = graph.library.function
    return {node.op for nodes in (graph.node, *(f.node_def for f in functions)) for node in nodes}


def callbacks(dataset):
    return [op for op in operations(dataset) if "PyFunc" in op or op == "GeneratorDataset"]


def test_no_mode_calls_back_into_python(data_dir, tmp_path):
    features = {
        "mask": tfds.features.Image(shape=(None, None, 1)),
        "image": tfds.features.Image(shape=(None, None, 1), dtype=np.uint16),
    }
    planes = [noise(n)[..., :1] for n in range(5)]
    train = [{"image": np.uint16(p) * 9, "mask": np.uint8([0, 1, 255])[p % 3]} for p in planes]
    deep = build_toy(tmp_path, features, train, test=0, VOID=255)
    tiles = {
        "name": build_config(deep, "original_tile8", tmp_path) + "_fold0",
        "data_dir": tmp_path,
    }
    image_id = scd.open_prepared(CASSAVA, data_dir).rows("train")[0].image_id
    relabelled = {
        "name": CASSAVA,
        "data_dir": data_dir,
        "labels": pd.DataFrame({"image_id": [image_id], "label": [1]}),
        "extra": {SARTORIUS: scd.Extra(0.5, classes={"astro": 0, "cort": 1, "shsy5y": 2})},
    }
    datasets = [
        scd.train_dataset(batch_size=2, preprocess=scd.Preprocess(foreground=0.5), **tiles),
        scd.eval_dataset(batch_size=2, **tiles),
        scd.train_dataset(
            batch_size=2, preprocess=scd.Preprocess(balance="sampling", cutmix=1), **relabelled
        ),
        scd.train_dataset(
            SARTORIUS,
            batch_size=2,
            data_dir=data_dir,
            preprocess=scd.Preprocess(targets="instances", balance="weights"),
            as_supervised=True,
        ),
    ]
    assert "valid_pixels" in datasets[0].element_spec
    for dataset in datasets:
        assert operations(dataset) & {"TFRecordDataset", "TFRecordDatasetV2"}
        assert not callbacks(dataset)


@pytest.mark.parametrize("as_supervised", [False, True])
def test_without_the_pure_graph_the_batches_are_the_loaders(data_dir, as_supervised):
    options = {
        "batch_size": 20,
        "data_dir": data_dir,
        "preprocess": scd.Preprocess(8, dtype="bfloat16", balance="weights"),
        "host": scd.Host(1, 2),
        "seed": 2,
        "start_step": 1,
        "as_supervised": as_supervised,
    }
    dataset = scd.train_dataset(CASSAVA, pure_graph=False, **options)
    assert callbacks(dataset) and dataset.cardinality() == tf.data.INFINITE_CARDINALITY
    loader = scd.train_loader(CASSAVA, **options)
    for _ in range(2):
        np.testing.assert_equal(take(dataset, 4), [loader.batch(step) for step in range(1, 5)])


def test_a_hook_runs_in_the_graph_whatever_is_asked(data_dir):
    def blacken(example, seed):
        return {**example, "image": 0 * example["image"]}

    options = {"batch_size": 2, "data_dir": data_dir, "preprocess": scd.Preprocess(8, hook=blacken)}
    dataset = scd.train_dataset(CASSAVA, pure_graph=False, **options)
    assert not callbacks(dataset) and not take(dataset, 1)[0]["image"].any()


@pytest.mark.parametrize(("pure_graph", "kinds"), [(True, object), (False, (Loader, Prepared))])
def test_a_dropped_pipeline_is_freed(data_dir, pure_graph, kinds):
    """TensorFlow keeps a generator's function for ever, and so the arguments that it holds."""

    def objects_after(calls):
        for _ in range(calls):
            take(
                scd.train_dataset(CASSAVA, batch_size=2, data_dir=data_dir, pure_graph=pure_graph),
                1,
            )
        gc.collect()
        ours = (o for o in gc.get_objects() if str(type(o).__module__).startswith(scd.__name__))
        return sum(isinstance(each, kinds) for each in ours)

    before = objects_after(1)
    assert objects_after(2) <= before


PROGRAM = """
import gc, json, sys, cv2
cv2.setNumThreads(3)
import tensorflow as tf, sartorius_cassava_datasets as scd

name, data_dir, graph = sys.argv[1:]
callbacks = list(gc.callbacks)
own = scd.train_dataset(name, batch_size=4, data_dir=data_dir)
variant = tf.raw_ops.DatasetFromGraph(graph_def=open(graph, "rb").read())
copied = tf.data.experimental.from_variant(variant, own.element_spec)
others = [
    scd.eval_dataset(name, batch_size=4, data_dir=data_dir),
    scd.train_dataset(name, batch_size=4, data_dir=data_dir, pure_graph=False),
]
running = [iter(dataset) for dataset in (copied, own, *others)]
print(json.dumps({
    "firsts": [next(iterator)["index"].numpy().tolist() for iterator in running],
    "threads": cv2.getNumThreads(),
    "new_callbacks": [str(callback) for callback in gc.callbacks if callback not in callbacks],
}))
"""


@pytest.fixture(scope="module")
def new_process(data_dir, tmp_path_factory):
    """What a process reports that runs each kind of dataset, and exits in mid-stream."""
    dataset = scd.train_dataset(CASSAVA, batch_size=4, data_dir=data_dir)
    graph = tmp_path_factory.mktemp("serialized") / "graph"
    graph.write_bytes(dataset._as_serialized_graph().numpy())
    command = [sys.executable, "-c", IMPORT_TENSORFLOW + PROGRAM, CASSAVA, data_dir, graph]
    done = subprocess.run(command, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
    return json.loads(done.stdout) | {"expected": take(dataset, 1)[0]["index"].tolist()}


def test_another_process_runs_a_serialized_dataset(new_process):
    assert new_process["firsts"][:2] == [new_process["expected"]] * 2


def test_opencv_keeps_the_users_thread_count(new_process):
    assert new_process["threads"] == 3


def test_the_garbage_collector_gets_no_callback(new_process):
    assert new_process["new_callbacks"] == []
