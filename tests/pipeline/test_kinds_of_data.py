"""Deep images, every kind of target, mixed files and imported records, in batches."""

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_datasets as tfds
from PIL import Image

import sartorius_cassava_datasets as scd
from sartorius_cassava_datasets.tfrecord_tools.import_records import import_records
from tests.helpers import image_bytes
from tests.pipeline.batches import HUBMAP, indexes, joined, rows, stored, take
from tests.toys import SIZE, build_config, build_toy, labels_feature, noise, value_feature

ALL = "fold0+fold1+fold2+fold3+fold4"
LABEL = {"label": tfds.features.ClassLabel(num_classes=2)}


def evaluated(name, data_dir, **fields):
    """Pairs of a batch's row and the stored example."""
    arguments = {"split": ALL, "data_dir": data_dir, "preprocess": scd.Preprocess(**fields)}
    seen, examples = rows(scd.eval_dataset(name, batch_size=4, **arguments)), stored(name, data_dir)
    assert len(seen) >= 5
    return [(row, examples[row["index"]]) for row in seen]


def test_a_16_bit_image_is_scaled_by_its_own_maximum(tmp_path):
    images = [noise(n)[..., :1].astype(np.uint16) * k for n, k in enumerate([0, 2, 9, 57, 257])]
    features = {**LABEL, "image": tfds.features.Image(shape=(None, None, 1), dtype=np.uint16)}
    name = build_toy(tmp_path, features, [{"image": i, "label": 0} for i in images], test=0)
    for config, scaling, expected, error in [
        ("", "unit", lambda unit: unit, 1e-6),
        ("_raw", "none", lambda unit: 255 * unit, 0.5001),
        ("", "centered", lambda unit: (255 * unit - 128) / 128, 1e-6),
        ("", "imagenet", lambda unit: (unit - 0.449) / 0.226, 1e-5),
    ]:
        for row, example in evaluated(
            build_config(name, f"original{config}", tmp_path), tmp_path, scaling=scaling
        ):
            unit = example["image"] / max(example["image"].max(), 1)
            np.testing.assert_allclose(row["image"], expected(unit), atol=error)
    options = scd.Preprocess(8, inception_crop=True, color_jitter=0.1, rgb=True)
    dataset = scd.train_dataset(
        name, batch_size=5, split=ALL, data_dir=tmp_path, preprocess=options
    )
    brightest = np.sort(joined(dataset, 1)["image"].max(axis=(1, 2, 3)))
    assert brightest[0] == 0 and brightest[1] > 0.5 and brightest[4] <= 1


def test_the_tiles_of_a_16_bit_image_share_its_scale(tmp_path):
    images = [noise(n)[..., :1].astype(np.uint16) * (n + 1) for n in range(5)]
    for image in images:
        image[:, :8] *= 20
    features = {
        "mask": tfds.features.Image(shape=(None, None, 1)),
        "image": tfds.features.Image(shape=(None, None, 1), dtype=np.uint16),
    }
    train = [{"image": image, "mask": np.uint8(image % 2)} for image in images]
    name = build_config(build_toy(tmp_path, features, train, test=0), "original_tile8", tmp_path)
    unit = {index: e["image"] / e["image"].max() for index, e in stored(name, tmp_path).items()}
    arguments = {"batch_size": 20, "split": ALL, "data_dir": tmp_path}
    for make in (scd.train_dataset, scd.eval_dataset):
        batch = joined(make(name, **arguments), 1)
        for index, image in unit.items():
            tiles = batch["image"][batch["index"] == index]
            assert tiles.sum() == pytest.approx(image.sum(), rel=1e-4)
    outputs = [output for _, output in scd.predict(lambda images: images, name, **arguments)]
    for output, index in zip(outputs, dict.fromkeys(indexes(name, tmp_path, ALL)), strict=True):
        np.testing.assert_allclose(output, unit[index], atol=1e-5)


def test_a_declared_target_that_cannot_be_fed_is_refused_by_name(tmp_path):
    features = {"nutrients": tfds.features.Tensor(shape=(3,), dtype=np.float32), **LABEL}
    name = build_toy(tmp_path, features, [{"nutrients": [1, 2, 3], "label": 1}] * 5, test=0)
    arguments = {"batch_size": 5, "split": ALL, "data_dir": tmp_path}
    for make in (scd.train_dataset, scd.eval_dataset):
        with pytest.raises(scd.UsageError, match=r"'nutrients'.*among label"):
            make(name, **arguments)
    assert {row["label"] for row, _ in evaluated(name, tmp_path, targets="label")} == {1}
    source = scd.data_source(name, split=ALL, data_dir=tmp_path)
    assert source[0]["nutrients"].tolist() == [1, 2, 3]


@pytest.mark.parametrize(("key", "channels", "values"), [("mask", 4, 2), ("class_map", 1, 7)])
def test_masks_of_several_classes_follow_the_image(tmp_path, key, channels, values):
    masks = [np.dstack([noise(n)] * 2)[..., :channels] % values for n in range(5)]
    features = {
        key: tfds.features.Tensor(shape=(None, None, channels), dtype=np.uint8, encoding="zlib")
    }
    name = build_toy(tmp_path, features, [{key: mask} for mask in masks])
    for row, example in evaluated(name, tmp_path, image_size=(24, 48), fit="pad"):
        np.testing.assert_array_equal(row[key][:, :32], example[key].repeat(2, 0).repeat(2, 1))
    options = scd.Preprocess(scaling="none", crop_size=8, flips="both", quarter_turns=True)
    dataset = scd.train_dataset(
        name, batch_size=20, split=ALL, data_dir=tmp_path, preprocess=options
    )
    batch = joined(dataset, 1)
    expected = np.concatenate([batch["image"]] * 2, axis=3)[..., :channels] % values
    np.testing.assert_array_equal(batch[key], expected)


def test_each_object_keeps_its_own_class(tmp_path):
    def objects(n):
        return {"runs": [[1, 3], [40, 2], [100, 5]], "run_count": [1] * 3, "label": [n, 7, n + 1]}

    features = scd.instance_features(labelled=True)
    name = build_toy(tmp_path, features, [{"instances": objects(n)} for n in range(5)])
    for row, example in evaluated(name, tmp_path, targets="instances", max_instances=4):
        assert row["box_labels"].tolist() == [*example["instances"]["label"], -1]


@pytest.mark.parametrize("key", ["labels", "value"])
def test_mixing_blends_any_plain_target_as_it_blends_the_images(tmp_path, key):
    targets = np.array([[1, 0], [1, 0], [1, 0], [1, 1], [0, 0]], np.uint8)
    targets = targets if key == "labels" else np.array([0, 0, 0, 5, 10], np.float32)
    train = [
        {key: t, "image": np.full((*SIZE, 3), 50 * n, np.uint8)} for n, t in enumerate(targets)
    ]
    name = build_toy(tmp_path, labels_feature(2) if key == "labels" else value_feature(), train)
    arguments = {"batch_size": 5, "split": ALL, "data_dir": tmp_path}
    plain = scd.train_dataset(name, preprocess=scd.Preprocess(balance="weights"), **arguments)
    [batch] = take(plain, 1)
    weights = batch["weight"][np.argsort(batch["index"])]
    assert weights.mean() == pytest.approx(1) and weights[0] < min(weights[3:])
    options = scd.Preprocess(mixup=1, cutmix=1, balance="weights")
    for batch in take(scd.train_dataset(name, preprocess=options, **arguments), 8):
        own, other = batch["index"], np.roll(batch["index"], 1)
        share = (batch["image"].mean(axis=(1, 2, 3)) * 255 / 50 - other) / (own - other)
        for got, values in [(batch[key], targets), (batch["weight"], weights)]:
            expected = share * values[own].T + (1 - share) * values[other].T
            np.testing.assert_allclose(got, expected.T, atol=1e-3)
    with pytest.raises(scd.UsageError, match="Use balance='weights'"):
        scd.train_dataset(name, preprocess=scd.Preprocess(balance="sampling"), **arguments)


def hard_edges(seed, size):
    return Image.fromarray(np.random.default_rng(seed).choice(np.uint8([0, 255]), (*size, 3)))


@pytest.mark.parametrize("formats", [["JPEG"], ["JPEG", "PNG"]])
def test_jpegs_with_hard_edges_decode_as_pillow_does_among_other_files(tmp_path, formats):
    y, x = np.mgrid[:32, :32]
    squares = Image.fromarray(((y // 4 + x // 4) % 2 * 255).astype(np.uint8)).convert("RGB")
    images = [squares, *(hard_edges(n, (32, 32) if n < 4 else (9, 20)) for n in range(5))]
    files = [image_bytes(i, formats[n % len(formats)], quality=95) for n, i in enumerate(images)]
    name = build_toy(tmp_path, LABEL, [{"image": file, "label": 0} for file in files], test=0)
    expected = {}
    for row, example in evaluated(name, tmp_path, scaling="none"):
        resized = tf.image.resize(example["image"], (32, 32), antialias=True)
        np.testing.assert_array_equal(row["image"], np.round(resized))
        expected[row["index"]] = example["image"]
    options = scd.Preprocess(32, "none", inception_crop=True, min_crop_area=1)
    dataset = scd.train_dataset(
        name, batch_size=6, split=ALL, data_dir=tmp_path, preprocess=options
    )
    for row in rows(dataset, 1):
        if expected[row["index"]].shape == (32, 32, 3):
            np.testing.assert_array_equal(row["image"], expected[row["index"]])


def test_stain_jitter_scales_and_shifts_each_stain_and_spares_evaluation(data_dir):
    stains = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11], [0.27, 0.57, 0.78]])
    arguments = {"batch_size": 6, "split": "train", "data_dir": data_dir}

    def images(make, strength):
        options = scd.Preprocess(16, augment=False, stain_jitter=strength)
        return joined(make(HUBMAP, preprocess=options, **arguments), 1)["image"].reshape(6, -1, 3)

    fits = []
    for pair in zip(images(scd.train_dataset, 0), images(scd.train_dataset, 0.05), strict=True):
        unclipped = (pair[1] < 1).all(axis=1)
        before, after = (
            -np.log((255 * p[unclipped] + 1) / 256) @ np.linalg.inv(stains) for p in pair
        )
        for x, y in zip(before.T, after.T, strict=True):
            fits.append(np.polyfit(x, y, 1))
            np.testing.assert_allclose(np.polyval(fits[-1], x), y, atol=1e-4)
    changes = np.abs(np.array(fits) - [1, 0]).max(axis=0)
    assert (changes > 0.03).all() and (changes < 0.0501).all()
    np.testing.assert_array_equal(images(scd.eval_dataset, 0.05), images(scd.eval_dataset, 0))


def imported(folder, records):
    def feature(value):
        if isinstance(value, bytes):
            return {"bytes_list": {"value": [value]}}
        return {"int64_list": {"value": [value]}}

    with tf.io.TFRecordWriter(str(folder / "train.tfrec")) as writer:
        for record in records:
            features = {key: feature(value) for key, value in record.items()}
            writer.write(tf.train.Example(features={"feature": features}).SerializeToString())
    import_records([folder / "train.tfrec"], "theirs", data_dir=folder)
    return {"name": "theirs", "split": "train", "data_dir": folder}


def test_imported_labels_train_whatever_their_keys(tmp_path):
    files = [image_bytes(hard_edges(n, (16, 20 + n)), "JPEG") for n in range(6)]
    records = [{"image/encoded": f, "target": int(n > 3), "index": 9} for n, f in enumerate(files)]
    arguments = imported(tmp_path, records) | {"batch_size": 6}
    with pytest.raises(scd.UsageError, match=r"differ in size\. Give Preprocess"):
        scd.train_dataset(**arguments)
    options = scd.Preprocess((16, 20), "none", balance="sampling", inception_crop=True)
    batch = joined(scd.train_dataset(preprocess=options, **arguments), 2)
    assert batch["label"].sum() == 6 and (batch["label"] == (batch["index"] > 3)).all()
    arguments["split"] = "train[2:]+train[:1]"
    seen = rows(scd.eval_dataset(preprocess=options, **arguments))
    assert [(r["index"], r["original_size"][1]) for r in seen] == [
        (n, 20 + n) for n in (2, 3, 4, 5, 0)
    ]
    np.testing.assert_array_equal(seen[-1]["image"], stored("theirs", tmp_path)[0]["image/encoded"])


def test_imported_tensors_give_images_and_masks(tmp_path):
    images = [noise(n)[..., 0] for n in range(3)]
    pairs = [{"img": image, "mask": image // 128} for image in images]
    records = [{k: tf.io.serialize_tensor(v).numpy() for k, v in pair.items()} for pair in pairs]
    dataset = scd.train_dataset(batch_size=3, **imported(tmp_path, records))
    for row in rows(dataset, 1):
        np.testing.assert_allclose(row["image"][..., 0], images[row["index"]] / 255, atol=1e-6)
        np.testing.assert_array_equal(row["mask"][..., 0], images[row["index"]] // 128)
