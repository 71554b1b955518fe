"""The OpenCV kernel against TensorFlow's own ops, and both against the first release's batches."""

import concurrent.futures
import gc
import io
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_datasets as tfds
from PIL import Image

import sartorius_cassava_datasets as scd
from sartorius_cassava_datasets.io import jpeg, png, stored_png
from sartorius_cassava_datasets.pipeline import (
    buffers,
    caching,
    fetching,
    graph_reading,
    jpeg_windows,
    painter,
)
from sartorius_cassava_datasets.pipeline.plans import Plan
from sartorius_cassava_datasets.store.prepared import Prepared, open_prepared
from tests.pipeline.batches import CASSAVA, HUBMAP, SARTORIUS, assert_same_batches, joined, take
from tests.toys import SIZE, build_config, build_toy, labels_feature, noise, value_feature

RELEASED = Path(__file__).parent.parent / "released"
RAMPS = "cassava_leaf_disease/original_fold0"
ALL = "fold0+fold1+fold2+fold3+fold4"


@pytest.fixture
def reads(monkeypatch):
    """The index of each record that the kernel reads. It starts with an empty cache."""
    indexes, record = [], Prepared.record_view
    monkeypatch.setattr(fetching, "CACHE", caching.Cache())
    monkeypatch.setattr(
        Prepared, "record_view", lambda s, i, *rest: indexes.append(i) or record(s, i, *rest)
    )
    return indexes


def assert_paths_agree(name, data_dir, reads, levels, split="train", **fields):
    """Images may differ by `levels` of 255, and nothing else at all."""
    options = {"split": split, "data_dir": data_dir, "preprocess": scd.Preprocess(**fields)}
    options |= {"batch_size": 14, "seed": 5, "start_step": 1, "host": scd.Host(1, 2)}
    graph = joined(scd.train_dataset(name, pure_graph=True, **options), 8)
    reads.clear()
    kernel = joined(scd.train_dataset(name, cache_bytes=0, **options), 8)
    assert len(reads) >= 56
    assert {k: (v.dtype, v.shape) for k, v in kernel.items()} == {
        k: (v.dtype, v.shape) for k, v in graph.items()
    }
    for key in graph.keys() - {"image"}:
        np.testing.assert_array_equal(kernel[key], graph[key], key)
    level = {"none": 1, "unit": 1 / 255, "centered": 1 / 128, "imagenet": 1 / 255 / 0.224}
    errors = np.abs(np.float32(kernel["image"]) - np.float32(graph["image"]))
    assert errors.max() <= levels * level[fields.get("scaling", "unit")] * 1.0001


@pytest.mark.parametrize(
    ("name", "levels", "fields"),
    [
        (CASSAVA, 1, {"image_size": (70, 56), "scaling": "imagenet", "balance": "weights"}),
        (CASSAVA, 1, {"image_size": 14, "balance": "sampling", "quarter_turns": True}),
        (CASSAVA, 0.01, {"image_size": 64, "quarter_turns": True, "scaling": "centered"}),
        (SARTORIUS, 1, {"targets": "label", "inception_crop": True, "scaling": "none"}),
        (SARTORIUS, 1, {"targets": "label", "inception_crop": True, "rgb": True}),
        (CASSAVA, 3, {"image_size": 40, "color_jitter": 0.2, "mixup": 0.4, "cutmix": 1}),
        (SARTORIUS, 1, {"targets": "label", "mixup": 1, "scaling": "none", "crop_size": 30}),
        (SARTORIUS, 0, {"targets": "label", "cutmix": 1, "crop_size": (30, 41)}),
        (SARTORIUS, 0, {"scaling": "imagenet", "rgb": True, "dtype": "bfloat16"}),
        (SARTORIUS, 1, {"crop_size": 40, "color_jitter": 0.2, "scaling": "none"}),
        (SARTORIUS, 1.1, {"image_size": (31, 200), "crop_size": 40, "scaling": "centered"}),
        (HUBMAP, 1.1, {"image_size": 48, "fit": "pad", "scale_jitter": 0.5}),
        (HUBMAP, 1, {"crop_size": 120, "stain_jitter": 0.1, "targets": ("mask", "label")}),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, dict) else str(value),
)
def test_both_paths_give_the_same_batches(data_dir, reads, name, levels, fields):
    assert_paths_agree(name, data_dir, reads, levels, **fields)


@pytest.mark.parametrize("config", ["original", "original_raw"])
def test_they_agree_on_many_sizes_and_on_more_records_than_the_buffer(
    ramps, reads, monkeypatch, config
):
    monkeypatch.setattr(graph_reading, "SHUFFLE_BYTES", 1)
    monkeypatch.setattr(graph_reading, "_OPEN_SHARDS", 3)
    name = f"cassava_leaf_disease/{config}_fold0"
    assert_paths_agree(name, ramps, reads, 1, "train[1:]+validation[:3]", image_size=16)


def test_they_agree_on_tiles_of_a_mask_that_no_png_holds(tmp_path, reads):
    masks = [np.uint8(noise(seed)[..., :2] > 250) for seed in range(8)]
    features = {"mask": tfds.features.Tensor(shape=(*SIZE, 2), dtype=np.uint8)}
    name = build_toy(tmp_path, features, [{"mask": mask} for mask in masks])
    name = build_config(name, "original_tile10", tmp_path)
    assert_paths_agree(name, tmp_path, reads, 0, ALL, foreground=0.5, quarter_turns=True)


@pytest.mark.parametrize("target", ["labels", "value"])
def test_they_agree_on_the_weights_of_labels_and_values(tmp_path, reads, target):
    values = {"labels": np.uint8(noise(0)[:, :3, 0] > 150), "value": np.float32(noise(0)[:, 0, 0])}
    features = labels_feature(3) if target == "labels" else value_feature()
    name = build_toy(tmp_path, features, [{target: value} for value in values[target]])
    assert_paths_agree(name, tmp_path, reads, 0, ALL, balance="weights")


@pytest.mark.parametrize("pure_graph", [False, True])
def test_order_crops_and_masks_are_those_of_the_first_release(tmp_path, pure_graph):
    """tests/released/batches.npz holds what 8e28925 gave for these calls."""
    calls = {
        "cassava_leaf_disease": {"image_size": 12, "balance": "sampling", "color_jitter": 0.2},
        "sartorius_cells": {"crop_size": 9},
    }
    for name, fields in calls.items():
        shutil.copytree(RELEASED / name, tmp_path / name)
        options = {"batch_size": 6, "seed": 3, "data_dir": tmp_path, "pure_graph": pure_graph}
        preprocess = scd.Preprocess(scaling="none", **fields)
        batch = joined(scd.train_dataset(f"{name}/16px_fold0", preprocess=preprocess, **options), 8)
        with np.load(RELEASED / "batches.npz") as then:
            for key, value in batch.items():
                errors = np.abs(value.astype(int) - then[f"{name}/{key}"]).reshape(48, -1)
                # That release decoded JPEG with TensorFlow's inexact transform.
                assert errors.mean(axis=1).max() <= 3 * (key == "image" and "cassava" in name), key


@pytest.mark.parametrize("ratio", [1, 2, 4, 8])
@pytest.mark.parametrize(
    "options", [{}, {"subsampling": 1}, {"progressive": True}, {"restart_marker_rows": 1}], ids=str
)
def test_the_top_of_a_jpeg_is_that_of_the_whole(ratio, options):
    pixels = np.random.default_rng(0).integers(0, 256, (83, 61, 3), np.uint8)
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=90, **options)
    whole = tf.io.decode_jpeg(file.getvalue(), ratio=ratio, dct_method="INTEGER_ACCURATE").numpy()
    for rows in range(1, len(whole) + 1):
        top = jpeg.decode_top(file.getbuffer(), 3, ratio, rows)
        np.testing.assert_array_equal(top[:rows], whole[:rows])


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(
    "options",
    [{}, {"subsampling": 0}, {"subsampling": 1}, {"progressive": True}, {"restart_marker_rows": 1}],
    ids=str,
)
def test_a_window_of_a_jpeg_is_that_of_the_whole(channels, options):
    random = np.random.default_rng(0)
    pixels = random.integers(0, 256, (83, 61, 3), np.uint8)
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=90, **options)
    (image := Image.open(file)).draft("L" if channels == 1 else "RGB", None)
    whole = np.atleast_3d(image)
    corners = random.integers(0, (83, 61), (400, 2))
    windows = np.hstack([corners, random.integers(1, (84, 62) - corners)]).tolist()
    jobs = [(memoryview(file.getvalue()), 61, Plan(window=window)) for window in windows]
    decoded = jpeg_windows.decode_windows(jobs, channels)
    for (y, x, height, width), window in zip(windows, decoded, strict=True):
        np.testing.assert_array_equal(window, whole[y : y + height, x : x + width], strict=True)


def test_the_choice_of_jpeg_decoder_changes_no_bit(ramps, monkeypatch):
    jobs, decode, runs = [], jpeg_windows.decode_windows, []
    monkeypatch.setattr(jpeg_windows, "decode_windows", lambda j, c: jobs.extend(j) or decode(j, c))
    monkeypatch.setattr(jpeg_windows, "_GROUP_PIXELS", 0)
    dataset = scd.train_dataset(RAMPS, batch_size=8, data_dir=ramps, preprocess=scd.Preprocess(50))
    for pixels in (10**9, 0):
        monkeypatch.setattr(jpeg_windows, "_CALL_PIXELS", pixels)
        runs.append(take(dataset, 8))
        assert (len(jobs) > 8) == (pixels == 0)
    assert_same_batches(*runs)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("channels", [1, 3])
def test_the_quick_png_decoder_reads_our_files_and_tensorflows(dtype, channels):
    random = np.random.default_rng(0)
    for height in (1, 2, 3, 4, 15, 16, 17, 50):
        pixels = random.integers(0, np.iinfo(dtype).max, (height, 5, channels), dtype)
        for data in (png.encode_png(pixels), tf.io.encode_png(pixels).numpy()):
            decoded = stored_png.decode_png(memoryview(data), channels)
            np.testing.assert_array_equal(decoded, pixels, strict=True)


def test_memory_is_used_again_only_when_no_part_of_its_batch_is_held():
    def make():
        return buffers.empty_batch((3, 500_001), np.dtype(np.float32))

    row = make()[1][2:]
    assert not np.shares_memory(row, second := make())
    address = row.ctypes.data - 4 * 500_003
    del row
    assert make().ctypes.data == address != second.ctypes.data and address % 64 == 0


def test_batches_that_are_kept_are_never_overwritten(data_dir):
    options = {"batch_size": 8, "data_dir": data_dir, "preprocess": scd.Preprocess(128)}
    running = scd.train_dataset(CASSAVA, **options).as_numpy_iterator()
    kept = [(image := next(running)["image"], image.copy()) for _ in range(20)]
    assert all(np.array_equal(*pair) for pair in kept)


def test_the_cache_spares_reading_and_changes_no_bit(data_dir, reads):
    count = len(open_prepared(CASSAVA, data_dir).rows("train"))
    pixels, runs = count * 64 * 64 * 3, []
    for cache_bytes, cached in [(0, False), (pixels, False), (2 * pixels, True)]:
        reads.clear()
        options = {"data_dir": data_dir, "cache_bytes": cache_bytes}
        runs.append(take(scd.train_dataset(CASSAVA, batch_size=count, **options), 20))
        assert (fetching.CACHE.bytes > 0, len(reads) < 20 * count) == (cached, cached)
        assert_same_batches(runs[-1], runs[0])


def test_the_cache_drops_its_oldest_records_for_new_ones():
    cache, size = caching.Cache(), 5000 + caching.RECORD_OVERHEAD
    for key in (0, 1, 2, 2, 3, 4):
        cache.add(key, {"image": np.zeros(5000, np.uint8)}, 3 * size + 1)
    assert [key for key in range(5) if cache.get(key)] == [2, 3, 4] and cache.bytes == 3 * size


def test_a_data_service_gets_the_graph_unasked(data_dir, reads):
    service = tf.data.experimental.service
    dispatcher = service.DispatchServer()
    address = dispatcher.target.partition("://")[2]
    worker = service.WorkerServer(service.WorkerConfig(address))
    options = {"batch_size": 4, "data_dir": data_dir, "preprocess": scd.Preprocess(image_size=20)}
    dataset = scd.train_dataset(CASSAVA, **options).map(dict)
    served = take(dataset.apply(service.distribute("parallel_epochs", dispatcher.target)), 3)
    del worker, dispatcher
    assert not reads
    assert_same_batches(served, take(scd.train_dataset(CASSAVA, pure_graph=True, **options), 3))


def test_an_iterator_outlives_its_dataset_and_keras_clear_session(data_dir):
    options = {"batch_size": 4, "data_dir": data_dir}
    running = scd.train_dataset(CASSAVA, **options).as_numpy_iterator()
    tf.keras.backend.clear_session()
    gc.collect()
    expected = take(scd.train_dataset(CASSAVA, **options), 9)
    assert_same_batches([next(running) for _ in range(9)], expected)


def test_training_goes_on_when_python_has_closed_the_pool(data_dir, monkeypatch):
    dataset = scd.train_dataset(CASSAVA, batch_size=5, data_dir=data_dir)
    expected = take(dataset, 3)
    (closed := concurrent.futures.ThreadPoolExecutor()).shutdown()
    monkeypatch.setattr(painter, "_threads", lambda _: closed)
    assert_same_batches(take(dataset, 3), expected)


def test_a_pure_graph_holds_no_callback(data_dir, monkeypatch):
    def operations(**options):
        dataset = scd.train_dataset(CASSAVA, batch_size=4, data_dir=data_dir, **options)
        graph = tf.compat.v1.GraphDef.FromString(dataset._as_serialized_graph().numpy())
        return {node.op for function in graph.library.function for node in function.node_def}

    assert "PyFunc" in operations()
    with monkeypatch.context() as patch:
        names = [f"/job:{job}/replica:0/task:0/device:CPU:0" for job in ("localhost", "worker")]
        cluster = [tf.config.LogicalDevice(name, "CPU") for name in names]
        patch.setattr(tf.config, "list_logical_devices", lambda: cluster)
        assert "PyFunc" not in operations()
    assert not [name for name in operations(pure_graph=True) if "PyFunc" in name]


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


def test_a_forked_child_feeds_and_no_collection_frees_an_iterator_on_its_own_threads(data_dir):
    script = f"""
import gc, multiprocessing, threading, time, weakref, sartorius_cassava_datasets as scd
from sartorius_cassava_datasets.pipeline import kernel

def make():
    return scd.train_dataset({CASSAVA!r}, batch_size=4, data_dir={data_dir!r})

next(iter(make()))
child = multiprocessing.get_context("fork").Process(target=lambda: next(iter(make())), daemon=True)
child.start()
child.join(60)

gc.disable()
gc.freeze()
dropped, freed, paint = threading.Event(), threading.Event(), kernel.paint_image
cycle = [iter(make())]
cycle.append(cycle)
weakref.finalize(cycle[0], freed.set)
next(cycle[0])
painting = threading.Event()
def collect_and_paint(*arguments):
    if not painting.is_set():
        painting.set()
        dropped.wait()
        gc.collect()
    paint(*arguments)
kernel.paint_image = collect_and_paint
next(cycle[0])
painting.wait()
del cycle
dropped.set()
print(child.exitcode, freed.wait(60))
"""
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, timeout=200
    )
    assert (done.returncode, done.stdout) == (0, "0 True\n"), done.stderr
