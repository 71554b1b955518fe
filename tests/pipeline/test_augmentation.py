import numpy as np
import pytest
import tensorflow as tf
import tensorflow_datasets as tfds
from numpy.lib.stride_tricks import sliding_window_view

import sartorius_cassava_datasets as scd
from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.geometry import tensors as geometry
from sartorius_cassava_datasets.pipeline.contents import Contents
from sartorius_cassava_datasets.pipeline.graph import color_ops
from sartorius_cassava_datasets.pipeline.levels import levels_of
from sartorius_cassava_datasets.store.configs import Config
from sartorius_cassava_datasets.tasks.schema import Schema
from sartorius_cassava_datasets.tasks.task import Traits
from tests.pipeline.batches import CASSAVA, HUBMAP, SARTORIUS, joined, orientations, rows, stored


def train(name, data_dir, batch_size, split="train", **fields):
    preprocess = scd.Preprocess(**fields)
    return scd.train_dataset(
        name, batch_size=batch_size, split=split, data_dir=data_dir, preprocess=preprocess
    )


def locate(crop, image):
    """The orientation and corner at which the crop lies in the image."""
    for number, turned in enumerate(orientations(image)):
        windows = sliding_window_view(turned[..., 0], crop.shape[:2])
        for y, x in np.argwhere((windows[:, :, 0, :4] == crop[0, :4, 0]).all(axis=-1)):
            if np.array_equal(windows[y, x], crop[..., 0]):
                return number, y, x
    raise AssertionError("The crop is nowhere in the stored image.")


@pytest.mark.parametrize(
    ("name", "size", "expected"),
    [(SARTORIUS, (40, 40), set(range(8))), (HUBMAP, (40, 56), {0, 2, 4, 6})],
)
def test_crops_flips_and_turns_move_the_image_and_its_masks_alike(data_dir, name, size, expected):
    examples = stored(name, data_dir)
    places = []
    for row in rows(train(name, data_dir, 60, crop_size=size, scaling="none"), 1):
        example = examples[row["index"]]
        number, y, x = locate(row["image"], example["image"])
        places.append((number, y, x))
        for key in row.keys() - {"index"}:
            window = orientations(example[key])[number][y : y + size[0], x : x + size[1]]
            np.testing.assert_array_equal(row[key], window)
    assert {number for number, _, _ in places} == expected
    assert len(set(places)) > 55


@pytest.mark.parametrize(
    ("flips", "turns", "size", "expected"),
    [
        ("horizontal", False, (3, 3), {0, 4}),
        ("both", False, (3, 3), {0, 2, 4, 6}),
        ("none", True, (3, 3), {0, 1, 2, 3}),
        ("none", True, (2, 3), {0, 2}),
        ("horizontal", True, (3, 3), set(range(8))),
    ],
)
def test_only_the_orientations_asked_for_occur(flips, turns, size, expected):
    image = np.arange(size[0] * size[1] * 3).reshape(*size, 3)
    known = {each.tobytes(): number for number, each in enumerate(orientations(image))}
    drawn = (geometry.random_orientation(flips, turns, size, [7, seed]) for seed in range(50))
    results = (geometry.orient(tf.constant(image), orientation).numpy() for orientation in drawn)
    assert {known[result.tobytes()] for result in results} == expected


@pytest.mark.filterwarnings("ignore:Left out .* without a target")
def test_a_crop_larger_than_the_image_is_padded_with_zeros(data_dir):
    examples = stored(HUBMAP, data_dir)
    dataset = train(HUBMAP, data_dir, 28, "all", crop_size=128, scaling="none", augment=False)
    for row in rows(dataset, 1):
        for key in ("image", "mask"):
            pixels = examples[row["index"]][key]
            widths = [(0, 128 - pixels.shape[0]), (0, 128 - pixels.shape[1]), (0, 0)]
            np.testing.assert_array_equal(row[key], np.pad(pixels, widths))


def test_scaling_a_small_window_before_its_resize_changes_only_the_rounding(data_dir):
    early = joined(train(CASSAVA, data_dir, 20, image_size=56, scaling="centered"), 1)
    late = joined(train(CASSAVA, data_dir, 20, image_size=56, scaling="none"), 1)
    np.testing.assert_allclose(early["image"] * 128 + 128, late["image"], atol=0.501)


@pytest.mark.parametrize("config", ["original", "original_raw"])
def test_inception_crops_have_the_recipes_areas_aspects_and_flips(ramps, config):
    name = f"cassava_leaf_disease/{config}_fold0"
    examples = stored(name, ramps)
    batch = joined(train(name, ramps, 400, image_size=16), 1)
    sizes = np.array([examples[index]["original_size"] for index in batch["index"]])
    # The ramps' values say which part of the image is in view.
    red, green = batch["image"][..., 0].mean(axis=1), batch["image"][..., 1].mean(axis=2)
    across, down = (red[:, 13] - red[:, 2]) * 16 / 11, (green[:, 13] - green[:, 2]) * 16 / 11
    area = np.abs(across) * down
    aspect = np.abs(across) * sizes[:, 1] / (down * sizes[:, 0])
    assert 0.07 < area.min() < 0.12 and 0.8 < area.max() < 1.02
    assert 0.7 < aspect.min() < 0.8 and 1.25 < aspect.max() < 1.43
    assert 0.4 < (across < 0).mean() < 0.6
    assert red.mean() == pytest.approx(0.5, abs=0.03) and red.mean(axis=1).std() > 0.08


def test_a_central_crop_is_the_middle_of_the_image(ramps):
    name = "cassava_leaf_disease/original_fold0"
    preprocess = scd.Preprocess(image_size=8, central_crop=0.5)
    ramp = 0.25 + (np.arange(8) + 0.5) / 16
    for row in rows(scd.eval_dataset(name, batch_size=9, data_dir=ramps, preprocess=preprocess)):
        np.testing.assert_allclose(row["image"][4, :, 0], ramp, atol=0.03)
        np.testing.assert_allclose(row["image"][:, 4, 1], ramp, atol=0.03)


@pytest.mark.parametrize("channels", [1, 3])
def test_each_scaling_follows_its_formula(channels):
    def finish(image, **options):
        options = scd.Preprocess(**options)
        schema = Schema({"image": tfds.features.Image(shape=image.shape)}, (), (), Traits())
        levels = levels_of(Contents("toy", schema, Config(), {}), options)
        return color_ops.finish(tf.constant(image), options, levels)

    image = np.arange(256 * 3).reshape(-1, 8, channels).astype(np.uint8)
    rgb = np.broadcast_to(image, (*image.shape[:2], 3)).astype(np.float32)
    formulas = {
        "none": rgb,
        "unit": rgb / 255,
        "centered": (rgb - 128) / 128,
        "imagenet": (rgb / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225],
    }
    for scaling, expected in formulas.items():
        result = finish(image, scaling=scaling, rgb=True)
        assert result.dtype == (tf.uint8 if scaling == "none" else tf.float32)
        np.testing.assert_allclose(result, expected, atol=1e-6)
    grey = finish(image[..., :1], scaling="imagenet")
    np.testing.assert_allclose(grey, (image[..., :1] / 255 - 0.449) / 0.226, atol=1e-5)
    halved = finish(image, dtype="bfloat16")
    assert halved.dtype == tf.bfloat16
    np.testing.assert_allclose(tf.cast(halved, tf.float32), image / 255, rtol=2**-8)


@pytest.mark.parametrize("channels", [1, 3])
def test_jitter_is_saturation_then_contrast_then_brightness(channels):
    image = np.random.default_rng(0).integers(0, 256, (5, 7, channels), np.uint8)
    saturation, contrast, brightness = tf.random.stateless_uniform([3], [1, 2], 0.2, 1.8).numpy()
    grey = (image @ [0.299, 0.587, 0.114])[..., None] if channels == 3 else image * 1.0
    expected = grey + saturation * (image - grey)
    expected = brightness * (image.mean() + contrast * (expected - image.mean()))
    result = color_ops.jitter_colors(tf.constant(image), 0.8, [1, 2])
    np.testing.assert_allclose(result, expected.clip(0, 255), atol=1e-3)


@pytest.mark.parametrize("kind", ["mixup", "cutmix"])
def test_mixing_gives_labels_and_weights_the_share_that_pixels_have(data_dir, kind):
    def paint(example, seed):
        """Channel 0 holds the label and channel 1 the weight, so their means show the mix."""
        label = tf.reduce_sum(example["label"] * tf.range(5.0))
        return {**example, "image": tf.zeros([12, 20, 2]) + tf.stack([label, example["weight"]])}

    dataset = train(CASSAVA, data_dir, 6, hook=paint, balance="weights", **{kind: 1.0})
    batch = joined(dataset, 30)
    means = batch["image"].mean(axis=(1, 2), dtype=np.float64)
    np.testing.assert_allclose(batch["label"] @ np.arange(5), means[:, 0], atol=1e-5)
    np.testing.assert_allclose(batch["weight"], means[:, 1], atol=1e-5)
    np.testing.assert_allclose(batch["label"].sum(axis=1), 1, atol=1e-6)
    assert len(np.unique(batch["label"].max(axis=1).round(3))) > 15
    patched = np.ptp(batch["image"][..., 0], axis=(1, 2)) > 0
    assert patched.any() == (kind == "cutmix")


def test_labels_are_one_hot_in_evaluation_when_training_mixes(data_dir):
    examples = stored(CASSAVA, data_dir)
    preprocess = scd.Preprocess(mixup=0.2)
    dataset = scd.eval_dataset(CASSAVA, batch_size=4, data_dir=data_dir, preprocess=preprocess)
    for row in rows(dataset):
        np.testing.assert_array_equal(row["label"], np.eye(5)[examples[row["index"]]["label"]])


def test_a_hook_gets_a_new_seed_for_every_example_epoch_and_host(data_dir):
    def keep_seed(example, seed):
        if example["index"] < 0:  # A branch on a tensor, which needs AutoGraph.
            seed = seed * 0
        return {**example, "seed": tf.cast(seed, tf.int32)}

    def draw(pipeline, preprocess, steps, **arguments):
        dataset = pipeline(
            CASSAVA, batch_size=30, data_dir=data_dir, preprocess=preprocess, **arguments
        )
        return [tuple(row["seed"]) for row in rows(dataset, steps)]

    training = scd.Preprocess(image_size=4, hook=keep_seed)
    seeds = [draw(scd.train_dataset, training, 3, host=scd.Host(index, 2)) for index in range(2)]
    assert len(set(seeds[0] + seeds[1])) == 90
    evaluation = scd.Preprocess(image_size=4, eval_hook=keep_seed)
    assert len(set(draw(scd.eval_dataset, evaluation, None, split="train[:9]"))) == 9


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda example: example["image"], "must return a dict"),
        (lambda example: {"image": example["image"]}, "at least the keys"),
        (lambda example: {**example, "name": tf.constant("a")}, "'name' is string"),
        (lambda example: {**example, "all": tf.range(example["index"])}, "ensure_shape"),
    ],
    ids=["no dict", "lost keys", "text", "unknown shape"],
)
def test_a_hook_cannot_break_what_a_batch_promises(data_dir, change, message):
    def hook(example, seed):
        return change(example)

    with pytest.raises(UsageError, match=message):
        train(CASSAVA, data_dir, 2, hook=hook)
