"""Padding, tiles, scale jitter and foreground, on images whose pixels tell where they came from."""

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_datasets as tfds
from PIL import Image

import sartorius_cassava_datasets as scd
from tests.pipeline.batches import assert_same_batches, joined, rows, stored, take
from tests.toys import build_config, build_toy

SIZES = [(40, 70), (70, 33), (20, 24), (64, 64), (50, 90), (37, 81), (45, 45), (66, 30)]
ALL = "fold0+fold1+fold2+fold3+fold4"


def scene(number):
    """Red is 255 in an object, green 255 in the image. The last two images have no object."""
    random = np.random.default_rng(number)
    height, width = SIZES[number]
    ids = np.zeros((height, width, 1), np.uint16)
    if number < 6:
        top, left = random.integers(0, height - 16), random.integers(0, width - 16)
        ids[top : top + 6, left : left + 9] = 1
        ids[top + 9 : top + 16, left + 8 : left + 14] = 2
    blue = random.integers(0, 256, ids.shape)
    image = np.dstack([255 * (ids > 0), 255 + 0 * blue, blue]).astype(np.uint8)
    return {"image": image, "instance_map": ids}


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    """Gives a config's name, and the arguments that find all its labelled images."""
    data_dir = tmp_path_factory.mktemp("scenes")
    features = {"instance_map": tfds.features.Image(shape=(None, None, 1), dtype=np.uint16)}
    name = build_toy(data_dir, features, list(map(scene, range(8))), test=1).split("/")[0]
    return lambda config: {
        "name": build_config(name, config, data_dir),
        "split": ALL,
        "data_dir": data_dir,
    }


def whole(arguments):
    return stored(arguments["name"], arguments["data_dir"])


def assert_boxes_fit_the_ids(row, slack):
    for box, number in zip(row["boxes"], row["box_ids"][: row["num_instances"]], strict=False):
        ys, xs = np.nonzero(row["instance_map"][..., 0] == number)
        if len(ys):
            tight = [ys.min(), xs.min(), ys.max() + 1, xs.max() + 1]
            np.testing.assert_allclose(box, tight, atol=slack)
    assert set(np.unique(row["instance_map"])) - {0} <= set(row["box_ids"])


def test_padding_keeps_the_aspect_and_equals_plain_tensorflow(toy):
    options = scd.Preprocess((48, 32), fit="pad")
    seen = rows(scd.eval_dataset(batch_size=3, preprocess=options, **toy("original")))
    assert len(seen) == 8
    examples = whole(toy("original"))
    for row in seen:
        example = examples[row["index"]]
        scale = min(np.divide((48, 32), example["original_size"]))
        height, width = (example["original_size"] * scale + 0.5).astype(int)
        image, ids, valid = np.zeros((48, 32, 3)), np.zeros((48, 32)), np.zeros((48, 32))
        image[:height, :width] = tf.image.resize(example["image"], (height, width), antialias=True)
        ids[:height, :width] = tf.image.resize(example["instance_map"], (height, width), "nearest")[
            ..., 0
        ]
        valid[:height, :width] = 1
        np.testing.assert_allclose(row["image"], image / 255, atol=1e-4)
        np.testing.assert_array_equal(row["valid_pixels"][..., 0], valid)
        assert (row["instance_map"][..., 0] != ids).mean() < 0.005  # Ties may fall either way.


@pytest.mark.parametrize(("config", "size"), [("original", (70, 90)), ("max64px_raw", (64, 64))])
def test_padding_without_a_size_scales_nothing(toy, config, size):
    options = scd.Preprocess(fit="pad", scaling="none")
    seen = rows(scd.eval_dataset(batch_size=4, preprocess=options, **toy(config)))
    examples = whole(toy(config))
    for row in seen:
        assert row["image"].shape == (*size, 3)
        inside = row["valid_pixels"][..., 0] > 0
        for key in ("image", "instance_map"):
            np.testing.assert_array_equal(
                row[key][inside].ravel(), examples[row["index"]][key].ravel()
            )
            assert not row[key][~inside].any()


@pytest.mark.parametrize("config", ["original_tile32", "max64px_tile32_raw"])
def test_evaluation_on_tiles_counts_each_pixel_once(toy, config):
    options = scd.Preprocess(scaling="none", targets=("instance_map", "instances"))
    examples = whole(toy(config))
    counts = {
        index: np.zeros(e["image"].shape[:2]) for index, e in examples.items() if e["fold"] >= 0
    }
    for row in rows(scd.eval_dataset(batch_size=5, preprocess=options, **toy(config))):
        top, left, height, width = row["window"]
        place = np.s_[top : top + height, left : left + width]
        counts[row["index"]][place] += row["valid_pixels"][:height, :width, 0]
        assert row["valid_pixels"].sum() == height * width
        for key in ("image", "instance_map"):
            np.testing.assert_array_equal(
                row[key][:height, :width], examples[row["index"]][key][place]
            )
        assert_boxes_fit_the_ids(row, 0)
    assert all((count == 1).all() for count in counts.values())
    weights = scd.eval_dataset(batch_size=5, as_supervised=True, **toy(config))
    assert sum(batch[2].sum() for batch in take(weights)) == sum(c.size for c in counts.values())


@pytest.mark.parametrize(
    ("config", "fields"),
    [
        ("original", {"image_size": 48, "fit": "pad", "scale_jitter": 0.4}),
        ("max64px", {"crop_size": 40, "scale_jitter": 0.3, "foreground": 0.5}),
        ("original_tile32", {"image_size": 48, "crop_size": 40}),
    ],
    ids=str,
)
def test_image_masks_boxes_and_padding_move_alike_and_resume(toy, config, fields):
    targets = ("mask", "instance_map", "instances")
    options = scd.Preprocess(targets=targets, flips="both", quarter_turns=True, **fields)
    dataset = scd.train_dataset(batch_size=8, preprocess=options, **toy(config))
    seen = rows(dataset, 8)
    for row in seen:
        red, green = row["image"][..., 0], row["image"][..., 1]
        assert green[row["valid_pixels"][..., 0] == 1].min() > 0.49
        assert green[row["valid_pixels"][..., 0] == 0].max(initial=0) < 0.51
        assert red[row["mask"][..., 0] == 1].min(initial=1) > 0.2
        assert red[row["mask"][..., 0] == 0].max(initial=0) < 0.8
        assert_boxes_fit_the_ids(row, 2)
    assert len({row["valid_pixels"].tobytes() for row in seen}) > 16
    resumed = scd.train_dataset(batch_size=8, preprocess=options, start_step=5, **toy(config))
    assert_same_batches(take(resumed, 3), take(dataset, 8)[5:])


def test_scale_jitter_spans_its_range(toy):
    options = scd.Preprocess(crop_size=140, scale_jitter=0.4)
    batch = joined(scd.train_dataset(batch_size=8, preprocess=options, **toy("original")), 12)
    examples = whole(toy("original"))
    areas = [examples[index]["mask"].size for index in batch["index"]]
    scales = np.sqrt(batch["valid_pixels"].sum(axis=(1, 2, 3)) / areas)
    assert 0.57 < scales.min() < 0.65 and 1.35 < scales.max() < 1.43


@pytest.mark.parametrize("share", [0.1, 0.75])
def test_foreground_is_the_share_of_tiles_with_a_mask_in_every_epoch(toy, share):
    arguments = toy("original_tile16")
    count = scd.steps_per_epoch(batch_size=1, **arguments)
    options = scd.Preprocess(foreground=share)
    epochs = take(scd.train_dataset(batch_size=count, preprocess=options, **arguments), 3)
    assert [e["mask"].any(axis=(1, 2, 3)).sum() for e in epochs] == [round(share * count)] * 3


@pytest.mark.parametrize(("share", "error"), [(0.3, 0.07), (1, 0)])
def test_foreground_is_the_share_of_crops_with_a_mask(toy, share, error):
    options = scd.Preprocess(crop_size=6, foreground=share)
    batch = joined(scd.train_dataset(batch_size=400, preprocess=options, **toy("original")), 1)
    assert batch["mask"].any(axis=(1, 2, 3)).mean() == pytest.approx(share, abs=error)
    assert len({image.tobytes() for image in batch["image"]}) > 250


def test_padded_crops_of_a_classifier_are_cut_before_they_are_fitted(ramps):
    options = scd.Preprocess(16, "none", fit="pad", central_crop=0.5)
    name = "cassava_leaf_disease/original_fold0"
    for row in rows(scd.eval_dataset(name, batch_size=6, data_dir=ramps, preprocess=options)):
        shown = Image.fromarray(row["image"]).crop(Image.fromarray(row["image"]).getbbox())
        height, width = row["original_size"]
        assert max(shown.size) == 16 and abs(shown.width / shown.height - width / height) < 0.08
        assert np.asarray(shown)[..., :2].min() > 60 and np.asarray(shown)[..., :2].max() < 196
