"""The OpenCV kernel against TensorFlow's own ops, and both against the first release's batches."""

import concurrent.futures
import io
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


def test_training_goes_on_when_python_has_closed_the_pool(data_dir, monkeypatch):
    dataset = scd.train_dataset(CASSAVA, batch_size=5, data_dir=data_dir)
    expected = take(dataset, 3)
    (closed := concurrent.futures.ThreadPoolExecutor()).shutdown()
    monkeypatch.setattr(painter, "_threads", lambda _: closed)
    assert_same_batches(take(dataset, 3), expected)
