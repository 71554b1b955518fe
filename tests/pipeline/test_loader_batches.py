"""What the loader's batches hold, against the graph, TensorFlow's ops and the stored examples."""

import collections
import io
import random

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
import tensorflow_datasets as tfds
from PIL import Image

import sartorius_cassava_datasets as scd
from sartorius_cassava_datasets.io import jpeg, png, stored_png
from sartorius_cassava_datasets.pipeline import pixels, placed_example
from sartorius_cassava_datasets.tfrecord_tools.import_records import import_records
from tests.helpers import image_bytes
from tests.pipeline.batches import CASSAVA, HUBMAP, SARTORIUS, indexes, orientations, stored
from tests.pipeline.loader_checks import (
    ALL,
    assert_evaluations_agree,
    assert_same_outline,
    first_rows,
)
from tests.toys import SIZE, build_config, build_toy, labels_feature, noise, value_feature

TILES = "hubmap_organs/original_tile64_fold0"
OBJECTS = ("instances", "instance_map", "mask", "label")
LABEL = {"label": tfds.features.ClassLabel(num_classes=2)}
UNRELATED = {"SEARCH": scd.Search(near_duplicates=False), "test": 0}


def train(name, data_dir, batch_size=6, arguments=None, **fields):
    arguments = {"data_dir": data_dir, "preprocess": scd.Preprocess(**fields), **(arguments or {})}
    return scd.train_loader(name, batch_size=batch_size, **arguments)


@pytest.mark.parametrize(
    ("name", "levels", "fields", "arguments"),
    [
        (CASSAVA, 0.001, {"scaling": "imagenet", "one_hot": True}, {"split": "test"}),
        (CASSAVA, 1.1, {"image_size": (70, 41), "central_crop": 0.8}, {"as_supervised": True}),
        (CASSAVA, 0, {"scaling": "none"}, {"host": scd.Host(7, 8), "batch_size": 8}),
        (SARTORIUS, 1, {"rgb": True, "dtype": "bfloat16", "targets": OBJECTS}, {}),
        (SARTORIUS, 1.1, {"image_size": (31, 200), "targets": OBJECTS, "max_instances": 5}, {}),
        (HUBMAP, 1.1, {"image_size": 48, "fit": "pad", "scaling": "centered"}, {}),
        (HUBMAP, 1.1, {"weights_for": "pixels"}, {"as_supervised": True}),
        (TILES, 1.1, {"image_size": 40}, {"host": scd.Host(1, 2)}),
        (TILES, 0.001, {}, {"as_supervised": True, "static_shapes": True, "batch_size": 11}),
    ],
    ids=str,
)
def test_evaluation_agrees_with_the_graph(data_dir, prepare, name, levels, fields, arguments):
    preprocess = scd.Preprocess(drop_extra_instances=True, **fields)
    assert_evaluations_agree(
        name, levels, data_dir=prepare(name), preprocess=preprocess, **arguments
    )


def test_16_bits_and_a_mask_that_no_png_holds_agree_whole_and_in_tiles(tmp_path):
    features = {
        "mask": tfds.features.Tensor(shape=(*SIZE, 5), dtype=np.uint8),
        "image": tfds.features.Image(shape=(None, None, 3), dtype=np.uint16),
    }
    images = [noise(n).astype(np.uint16) * (n + 1) for n in range(5)]
    examples = [{"image": i, "mask": np.uint8(np.dstack([i, i])[..., :5] > 200)} for i in images]
    name = build_toy(tmp_path, features, examples, test=0)
    where = {"split": ALL, "data_dir": tmp_path}
    assert_evaluations_agree(name, 0.01, preprocess=scd.Preprocess((9, 20)), **where)
    tiled = build_config(name, "original_tile10_raw", tmp_path)
    assert_evaluations_agree(tiled, 0.01, **where)
    preprocess = scd.Preprocess(quarter_turns=True, color_jitter=0.2, stain_jitter=0.1)
    batch = assert_same_outline(tiled, batch_size=20, preprocess=preprocess, **where).batch(0)
    assert batch["image"].min() >= 0 and 0.9 < batch["image"].max() <= 1.00001


def test_imported_records_agree_and_need_truth_to_train(tmp_path):
    with tf.io.TFRecordWriter(str(tmp_path / "train.tfrec")) as writer:
        for n, label in enumerate([0, 1, 1, 0, 1, -1]):
            file = image_bytes(Image.fromarray(noise(n)[:, n:]), "JPEG")
            features = {
                "image/encoded": tf.train.Feature(bytes_list={"value": [file]}),
                "target": tf.train.Feature(int64_list={"value": [label]}),
            }
            example = tf.train.Example(features=tf.train.Features(feature=features))
            writer.write(example.SerializeToString())
    import_records([tmp_path / "train.tfrec"], "theirs", data_dir=tmp_path)
    preprocess = scd.Preprocess(8, inception_crop=True)
    assert_evaluations_agree("theirs", split="train", data_dir=tmp_path, preprocess=preprocess)
    batch = train("theirs", tmp_path, 5, {"split": "train[:5]"}, image_size=4).batch(0)
    assert batch["label"][np.argsort(batch["index"])].tolist() == [0, 1, 1, 0, 1]
    with pytest.raises(scd.UsageError, match="records without truth"):
        train("theirs", tmp_path, image_size=8).batch(0)


@pytest.mark.parametrize(
    ("name", "fields", "as_supervised"),
    [
        (CASSAVA, {"balance": "weights", "mixup": 1, "dtype": "bfloat16"}, False),
        (SARTORIUS, {"targets": OBJECTS, "crop_size": 40, "scale_jitter": 0.2}, False),
        (HUBMAP, {"fit": "pad", "balance": "weights", "scaling": "none"}, True),
    ],
    ids=str,
)
def test_training_has_the_graphs_keys_shapes_and_dtypes(data_dir, name, fields, as_supervised):
    arguments = {"preprocess": scd.Preprocess(**fields), "as_supervised": as_supervised}
    assert_same_outline(name, batch_size=3, data_dir=data_dir, **arguments)


@pytest.mark.parametrize("config", ["original", "original_raw"])
@pytest.mark.parametrize(("side", "scaling", "levels"), [(160, "unit", 0.01), (90, "none", 1)])
def test_an_inception_crop_is_its_window_resized(ramps, monkeypatch, config, side, scaling, levels):
    name, windows, draw = (
        f"cassava_leaf_disease/{config}_fold0",
        [],
        placed_example._inception_window,
    )
    loader = train(name, ramps, 24, image_size=side, scaling=scaling, quarter_turns=True)
    monkeypatch.setattr(
        placed_example, "_inception_window", lambda *a: windows.append(draw(*a)) or windows[-1]
    )
    batch, examples, seen = loader.batch(3), stored(name, ramps), set()
    for image, index, window in zip(batch["image"], batch["index"], windows, strict=True):
        whole = examples[index]["image"]
        assert window.height * window.width >= 0.08 * whole[..., 0].size
        assert 0.7 < window.width / window.height < 1.4
        expected = tf.image.resize(whole[window.slices], (side, side)).numpy()
        image = image * (255.0 if scaling == "unit" else 1.0)
        errors = [np.abs(image - turned).max() for turned in orientations(expected)]
        assert min(errors) <= levels
        seen.add(np.argmin(errors))
    assert len(seen) > 5


def test_inception_windows_have_tensorflows_areas():
    def area(seed):
        return tf.reduce_prod(
            tf.image.stateless_sample_distorted_bounding_box(
                [60, 80, 1], tf.zeros([0, 0, 4]), [seed, 0], 0, (3 / 4, 4 / 3), (0.08, 1), 100, True
            )[1][:2]
        )

    draws = random.Random(0)
    ours = [
        np.prod(placed_example._inception_window((60, 80), 0.08, draws)[2:]) for _ in range(600)
    ]
    theirs, quartiles = [area(seed) for seed in range(600)], [25, 50, 75]
    np.testing.assert_allclose(
        np.percentile(ours, quartiles), np.percentile(theirs, quartiles), rtol=0.15
    )


def test_a_jpeg_at_a_smaller_scale_shows_the_same_window(ramps):
    scaled, raw = (
        train(f"cassava_leaf_disease/{config}_fold0", ramps, 24, image_size=12).batch(0)
        for config in ("original", "original_raw")
    )
    # Red and green are ramps, so they tell the place.
    assert 0 < np.abs(scaled["image"] - raw["image"])[..., :2].max() < 0.05


@pytest.mark.parametrize(
    ("flips", "turns", "count"), [("none", True, 4), ("both", False, 4), ("both", True, 8)]
)
def test_a_crop_and_its_mask_take_each_allowed_orientation(prepare, flips, turns, count):
    data_dir, seen = prepare(TILES), set()
    tiles = first_rows(scd.eval_loader(TILES, split="train", batch_size=200, data_dir=data_dir), 1)
    batch = train(TILES, data_dir, 60, flips=flips, quarter_turns=turns).batch(0)
    tiles, ours = (
        np.concatenate([b["image"], b["mask"], b["valid_pixels"]], 3) for b in (tiles, batch)
    )
    known = {t.tobytes(): n for tile in tiles for n, t in enumerate(orientations(tile))}
    seen = {known[row.tobytes()] for row in ours}
    assert len(seen) == count and (flips == "both" or seen == {0, 1, 2, 3})


def test_scale_jitter_keeps_masks_and_padding_on_the_image(tmp_path):
    mask = np.uint8(np.indices(SIZE)[1, ..., None] >= 6)
    examples = [
        {"image": np.dstack([100 + 100 * mask, noise(n)[..., 1:]]), "mask": mask} for n in range(5)
    ]
    features = {"mask": tfds.features.Image(shape=(None, None, 1))}
    name = build_toy(tmp_path, features, examples, **UNRELATED)
    fields = {"image_size": 48, "fit": "pad", "scale_jitter": 0.5, "flips": "both"}
    batch = train(name, tmp_path, 30, {"split": ALL}, scaling="none", **fields).batch(0)
    shown = batch["image"][..., :1]
    np.testing.assert_array_equal(batch["valid_pixels"], shown > 0)
    assert (shown[batch["mask"] == 1] >= 149).all() and (shown[batch["mask"] == 0] <= 151).all()
    assert len(set(batch["valid_pixels"].sum(axis=(1, 2, 3)))) > 10


def test_boxes_of_crops_are_those_of_the_masks_written_out_in_full(data_dir):
    examples = stored(SARTORIUS, data_dir)
    batch = train(SARTORIUS, data_dir, 12, targets=OBJECTS, crop_size=40, scaling="none").batch(0)
    for row, index in enumerate(batch["index"]):
        whole = np.dstack([examples[index]["image"], scd.instance_masks(examples[index])])
        [masks] = [
            turned[y : y + 40, x : x + 40, 1:]
            for turned in orientations(whole)
            for y, x in np.argwhere(turned[..., 0] == batch["image"][row, 0, 0, 0])
            if np.array_equal(turned[y : y + 40, x : x + 40, :1], batch["image"][row])
        ]
        count = batch["num_instances"][row]
        assert (batch["box_ids"][row, :count] - 1).tolist() == np.flatnonzero(
            masks.any((0, 1))
        ).tolist()
        for at, number in enumerate(batch["box_ids"][row, :count]):
            places = np.argwhere(masks[..., number - 1])
            top, left, bottom, right = box = [*places.min(0), *places.max(0) + 1]
            assert batch["boxes"][row, at].tolist() == box
            cell = Image.fromarray(masks[top:bottom, left:right, number - 1]).resize((28, 28), 0)
            assert (batch["box_masks"][row, at] == cell).mean() > 0.85


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_jitter_follows_its_definition(dtype):
    image, draws = noise(0).astype(dtype), random.Random(1)
    saturation, contrast, brightness = (draws.uniform(0.7, 1.3) for _ in range(3))
    grey = (image @ [0.299, 0.587, 0.114])[..., None]
    colored = grey + saturation * (image - grey)
    expected = brightness * (image.mean() + contrast * (colored - image.mean()))
    got = pixels.jitter_colors(image, 0.3, random.Random(1))
    error = 1 if dtype == np.uint8 else 1e-2  # OpenCV multiplies bytes in fixed point.
    np.testing.assert_allclose(got, expected.clip(0, 255), atol=error)

    stains, draws = (
        np.array([[0.65, 0.7, 0.29], [0.07, 0.99, 0.11], [0.27, 0.57, 0.78]]),
        random.Random(1),
    )
    scales, shifts = np.reshape([draws.uniform(-0.1, 0.1) for _ in range(6)], (2, 3))
    amounts = -np.log((image + 1.0) / 256) @ np.linalg.inv(stains)
    expected = 256 * np.exp(-(amounts * (1 + scales) + shifts) @ stains) - 1
    got = pixels.jitter_stains(image, 0.1, random.Random(1))
    np.testing.assert_allclose(got, expected.clip(0, 255), atol=error)


@pytest.mark.parametrize("key", ["labels", "value"])
def test_mixing_blends_targets_and_weights_as_it_blends_the_images(tmp_path, key):
    targets = np.array([[1, 0], [1, 0], [1, 0], [1, 1], [0, 0]], np.uint8)
    targets = targets if key == "labels" else np.array([0, 0, 0, 5, 10], np.float32)
    examples = [
        {key: t, "image": np.full((*SIZE, 3), 50 * n, np.uint8)} for n, t in enumerate(targets)
    ]
    name = build_toy(tmp_path, labels_feature(2) if key == "labels" else value_feature(), examples)
    arguments = {"batch_size": 5, "split": ALL, "data_dir": tmp_path}
    plain = {"preprocess": scd.Preprocess(balance="weights"), **arguments}
    batch = next(scd.train_dataset(name, **plain).as_numpy_iterator())
    weights, pastes = batch["weight"][np.argsort(batch["index"])], set()
    loader = scd.train_loader(
        name, preprocess=scd.Preprocess(mixup=1, cutmix=1, balance="weights"), **arguments
    )
    for batch in map(loader.batch, range(12)):
        own, other = batch["index"], np.roll(batch["index"], 1)
        share = (batch["image"].mean(axis=(1, 2, 3)) * 255 / 50 - other) / (own - other)
        pastes.add(np.ptp(batch["image"][0]) > 0.01)
        for got, values in [(batch[key], targets), (batch["weight"], weights)]:
            expected = share * values[own].T + (1 - share) * values[other].T
            np.testing.assert_allclose(got, expected.T, atol=1e-3)
    assert pastes == {True, False}


def test_balancing_evens_out_the_classes(data_dir):
    arguments = {"split": "train[:11]"}
    batch = train(CASSAVA, data_dir, 11, arguments, balance="weights").batch(0)
    weights = scd.class_weights(CASSAVA, data_dir=data_dir, **arguments)
    np.testing.assert_allclose(batch["weight"], [weights[n] for n in batch["label"]], rtol=1e-6)
    natural = collections.Counter(batch["label"])
    assert np.ptp(list(natural.values())) > 1
    rows = first_rows(train(CASSAVA, data_dir, 11, arguments, balance="sampling"), 20)
    for labels in rows["label"].reshape(20, 11):
        counts = collections.Counter(labels)
        assert counts.keys() == natural.keys() and np.ptp(list(counts.values())) <= 1
    assert set(rows["index"]) == set(batch["index"])


@pytest.mark.parametrize(("name", "fields"), [(TILES, {}), (HUBMAP, {"crop_size": 8})])
@pytest.mark.parametrize("share", [0.25, 1])
def test_foreground_is_the_share_of_rows_with_some_mask(prepare, name, fields, share):
    rows = first_rows(train(name, prepare(name), 20, foreground=share, **fields), 12)
    assert rows["mask"].any(axis=(1, 2, 3)).mean() == pytest.approx(share, abs=0.08)


@pytest.mark.filterwarnings("ignore::sartorius_cassava_datasets.DataWarning")
def test_extra_data_and_soft_labels_pass_the_same_guard_as_in_the_graph(data_dir):
    examples = stored(CASSAVA, data_dir)
    held_out = examples[indexes(CASSAVA, data_dir, "validation")[0]]["image"]
    theirs = [{"label": 0, "image": held_out[:, ::-1]}, *({"label": n % 2} for n in range(5))]
    extra = build_toy(data_dir, LABEL, theirs, test=0)
    corrected = indexes(CASSAVA, data_dir, "train")[0]
    labels = pd.DataFrame({"image_id": [examples[corrected]["image_id"].decode()]})
    labels[[f"c{n}" for n in range(5)]] = [0.25, 0, 0, 0.75, 0]
    arguments = {"extra": {extra: scd.Extra(0.25, {0: 4, 1: 2})}, "labels": labels}
    arguments |= {"batch_size": 4, "data_dir": data_dir, "preprocess": scd.Preprocess(8)}
    loader = assert_same_outline(CASSAVA, **arguments)
    assert len(loader) == scd.steps_per_epoch(CASSAVA, **arguments)
    rows = first_rows(loader, 3 * len(loader))
    assert ((rows["index"] < -1).reshape(-1, 4).sum(axis=1) == 1).all()
    expected = {n: np.eye(5)[examples[n]["label"]] for n in indexes(CASSAVA, data_dir, "train")}
    expected[corrected] = [0.25, 0, 0, 0.75, 0]
    for row in scd.open_prepared(extra, data_dir).examples:
        if row.image_id != "0.png":
            expected[-2 - row.index] = np.eye(5)[{"0": 4, "1": 2}[row.class_name]]
    np.testing.assert_equal(dict(zip(rows["index"].tolist(), rows["label"], strict=True)), expected)


def test_extra_masks_and_objects_get_the_main_datasets_classes(tmp_path):
    def build(features, example, classes):
        return build_toy(tmp_path, features, [example] * 5, CLASSES=classes, **UNRELATED)

    def extra_row(main, extra, **fields):
        arguments = {"split": ALL, "extra": {extra: 0.5}}
        batch = train(main, tmp_path, 2, arguments, **fields).batch(0)
        return {key: values[batch["index"].argmin()] for key, values in batch.items()}

    mask = np.uint8(noise(0)[..., :2] > 128)
    planes = {"mask": tfds.features.Tensor(shape=(*SIZE, 2), dtype=np.uint8)}
    names = [build(planes, {"mask": mask}, classes) for classes in (["a", "b"], ["b", "a"])]
    np.testing.assert_array_equal(extra_row(*names)["mask"], mask[..., ::-1])
    objects = {"instances": {"runs": [[1, 3], [40, 2]], "run_count": [1, 1], "label": [0, 1]}}
    features = scd.instance_features(labelled=True)
    names = [build(features, objects, classes) for classes in (["a", "b"], ["b", "a"])]
    assert extra_row(*names, targets="instances", max_instances=3)["box_labels"].tolist() == [
        1,
        0,
        -1,
    ]


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        (CASSAVA, {"image_size": (70, 50), "scaling": "imagenet", "mixup": 1, "cutmix": 1}),
        (CASSAVA, {"scaling": "none", "cutmix": 1}),
        (SARTORIUS, {"targets": OBJECTS, "scale_jitter": 0.2}),
    ],
)
def test_channels_first_moves_the_channels_of_images_and_masks_alone(data_dir, name, fields):
    last, first = (
        first_rows(train(name, data_dir, 3, {"channels_first": flag}, **fields), 4)
        for flag in (False, True)
    )
    for key, values in last.items():
        if key in ("image", "mask", "instance_map", "valid_pixels"):
            values = values.transpose(0, 3, 1, 2)
        np.testing.assert_allclose(first[key], values, atol=1e-5, strict=True)
    arguments = {"channels_first": True, "as_supervised": True}
    parts = train(HUBMAP, data_dir, 2, arguments, fit="pad", image_size=(8, 9)).batch(0)
    assert [part.shape for part in parts] == [(2, 3, 8, 9), (2, 1, 8, 9), (2, 1, 8, 9)]
    assert all(part.flags.c_contiguous and part.flags.writeable for part in parts)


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


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("channels", [1, 3])
def test_the_quick_png_decoder_reads_our_files_and_tensorflows(dtype, channels):
    random = np.random.default_rng(0)
    for height in (1, 2, 3, 4, 15, 16, 17, 50):
        pixels = random.integers(0, np.iinfo(dtype).max, (height, 5, channels), dtype)
        for data in (png.encode_png(pixels), tf.io.encode_png(pixels).numpy()):
            decoded = stored_png.decode_png(memoryview(data), channels)
            np.testing.assert_array_equal(decoded, pixels, strict=True)
