import functools

import keras
import numpy as np
import pytest
import tensorflow as tf

import sartorius_cassava_datasets as scd
from tests.pipeline.batches import CASSAVA, HUBMAP, SARTORIUS, indexes, joined, rows, stored, take


@pytest.mark.parametrize(
    ("split", "hosts", "batch_size", "steps"),
    [
        ("all", 1, 11, 3),
        ("train[1:8]+validation[:4]+test", 3, 6, 3),
        ("train[:5]+train[:4]", 2, 4, 3),
        ("test", 5, 5, 1),
    ],
)
def test_hosts_see_every_example_once_in_equal_steps(ramps, split, hosts, batch_size, steps):
    name = "cassava_leaf_disease/original_fold0"
    seen = []
    for index in range(hosts):
        dataset = scd.eval_dataset(
            name,
            batch_size=batch_size,
            split=split,
            data_dir=ramps,
            preprocess=scd.Preprocess(image_size=4),
            host=scd.Host(index, hosts),
        )
        batch = joined(dataset)
        assert len(dataset) == steps
        assert batch["image"].shape == (steps * batch_size // hosts, 4, 4, 3)
        assert (batch["index"][~batch["valid"]] == -1).all()
        assert not batch["image"][~batch["valid"]].any()
        seen += batch["index"][batch["valid"]].tolist()
    assert seen == indexes(name, ramps, split)


@pytest.mark.parametrize("raw", ["", "_raw"])
def test_evaluation_gives_the_stored_pixels_and_targets(prepare, raw):
    data_dir = prepare(f"sartorius_cells/original{raw}")
    name = f"sartorius_cells/original{raw}_fold0"
    examples = stored(name, data_dir)
    preprocess = scd.Preprocess(
        scaling="none", targets=("mask", "instance_map", "label"), crop_size=8, color_jitter=1
    )
    dataset = scd.eval_dataset(
        name, batch_size=4, split="all", data_dir=data_dir, preprocess=preprocess
    )
    seen = rows(dataset)
    assert len(seen) == len(examples)
    for row in seen:
        example = examples[row["index"]]
        assert row["label"] == example["cell_type"]
        for key in ("image", "mask", "instance_map", "original_size"):
            np.testing.assert_array_equal(row[key], example[key])


def test_resized_originals_have_the_masks_of_the_stored_resolution(prepare):
    data_dir = prepare("hubmap_organs/original", "hubmap_organs/64px")
    small, originals = stored("hubmap_organs/64px", data_dir), stored(HUBMAP, data_dir)
    preprocess = scd.Preprocess(image_size=64, scaling="none")
    dataset = scd.eval_dataset(
        HUBMAP, batch_size=7, split="all", data_dir=data_dir, preprocess=preprocess
    )
    seen = rows(dataset)
    assert len({tuple(row["original_size"]) for row in seen}) > 3
    for row in seen:
        np.testing.assert_array_equal(row["mask"], small[row["index"]]["mask"])
        expected = tf.image.resize(originals[row["index"]]["image"], (64, 64), antialias=True)
        np.testing.assert_array_equal(row["image"], np.round(expected))


@pytest.mark.parametrize(("static", "metrics"), [(False, "metrics"), (True, "weighted_metrics")])
def test_the_keras_score_of_a_classifier_equals_one_computed_by_hand(data_dir, static, metrics):
    arguments = {"batch_size": 8, "split": "train[:11]", "data_dir": data_dir}
    arguments["preprocess"] = scd.Preprocess(image_size=2)
    # It always answers class 0, as padding is labelled, so that counted padding would show.
    scores = np.array([0.4, 0.1, 0.1, 0.3, 0.1])
    head = keras.layers.Dense(5, None, True, "zeros", keras.initializers.Constant(scores))
    model = keras.Sequential([keras.Input((2, 2, 3)), keras.layers.Flatten(), head])
    loss = "sparse_categorical_crossentropy"
    model.compile(loss=loss, **{metrics: ["accuracy", loss]})
    dataset = scd.eval_dataset(CASSAVA, as_supervised=True, static_shapes=static, **arguments)
    assert [len(images) for images, _, _ in dataset] == [8, 8 if static else 3]
    result = model.evaluate(dataset, verbose=0, return_dict=True)

    examples = stored(CASSAVA, data_dir)
    labels = np.array([examples[at]["label"] for at in indexes(CASSAVA, data_dir, "train[:11]")])
    assert result["accuracy"] == pytest.approx((labels == 0).mean())
    expected_loss = -np.log(scores[labels]).mean()
    assert result[loss] == pytest.approx(expected_loss, rel=1e-5)
    if not static:
        assert result["loss"] == pytest.approx(expected_loss, rel=1e-5)


def test_several_hosts_pad_at_no_weight_and_count_only_images_with_truth(data_dir):
    arguments = {"batch_size": 4, "data_dir": data_dir, "as_supervised": True}
    split, counted = "test[:1]+train[:5]+test[1:]", []
    for index in range(2):
        with pytest.warns(scd.DataWarning, match="Left out 3 images .* without a target"):
            dataset = scd.eval_dataset(CASSAVA, split=split, host=scd.Host(index, 2), **arguments)
        assert dataset.element_spec[1].shape == (2,) and len(dataset) == 2
        counted += [label for _, label, weight in take(dataset.unbatch()) if weight]
    examples = stored(CASSAVA, data_dir)
    assert counted == [examples[at]["label"] for at in indexes(CASSAVA, data_dir, "train[:5]")]
    with pytest.raises(scd.UsageError, match=r"No image in the split 'test' .* has truth"):
        scd.eval_dataset(CASSAVA, split="test", **arguments)


@pytest.mark.parametrize("pipeline", ["train_dataset", "eval_dataset"])
def test_keras_may_not_shard_a_hosts_share_again(data_dir, pipeline):
    class OfTwoProcesses(keras.distribution.DataParallel):
        num_processes = 2

    make = functools.partial(
        getattr(scd, pipeline), CASSAVA, batch_size=4, data_dir=data_dir, host=scd.Host(0, 2)
    )
    with (
        OfTwoProcesses(devices=["cpu:0", "cpu:1"]).scope(),
        pytest.raises(scd.UsageError, match="auto_shard_dataset=False"),
    ):
        make()
    with OfTwoProcesses(devices=["cpu:0", "cpu:1"], auto_shard_dataset=False).scope():
        assert make().element_spec["index"].shape == (2,)


def test_the_pipelines_make_tfds_log_no_deprecation(data_dir, monkeypatch):
    notices = []
    monkeypatch.setattr("absl.logging.log_first_n", lambda level, text, n: notices.append(text))
    take(scd.eval_dataset(SARTORIUS, batch_size=1, data_dir=data_dir), 1)
    assert not [text for text in notices if "deprecated" in text]


@pytest.mark.filterwarnings("ignore:You are passing weight")
def test_the_keras_score_of_masks_equals_one_computed_by_hand(data_dir):
    model = keras.Sequential([keras.Input((None, None, 1)), keras.layers.Identity()])
    iou = keras.metrics.BinaryIoU(target_class_ids=[0], name="background")
    model.compile(loss="binary_crossentropy", weighted_metrics=["binary_accuracy", iou])
    dataset = scd.eval_dataset(
        SARTORIUS, batch_size=4, split="train[:5]", data_dir=data_dir, as_supervised=True
    )
    result = model.evaluate(dataset, verbose=0, return_dict=True)

    examples = stored(SARTORIUS, data_dir)
    chosen = [examples[index] for index in indexes(SARTORIUS, data_dir, "train[:5]")]
    dark = np.array([example["image"] < 128 for example in chosen])
    background = np.array([example["mask"] == 0 for example in chosen])
    assert result["binary_accuracy"] == pytest.approx((dark == background).mean())
    expected_iou = (dark & background).sum() / (dark | background).sum()
    assert result["background"] == pytest.approx(expected_iou)


def test_images_without_a_class_keep_the_unknown_label(data_dir):
    [batch] = take(scd.eval_dataset(CASSAVA, batch_size=4, split="test", data_dir=data_dir))
    assert batch["label"].tolist() == [-1, -1, -1, 0]
    assert batch["valid"].tolist() == [True, True, True, False]


@pytest.mark.parametrize(("weights_for", "count"), [("any", 2), ("images", 3)])
def test_a_dice_loss_for_each_image_gives_padding_no_weight(data_dir, weights_for, count):
    model = keras.Sequential([keras.Input((None, None, 1)), keras.layers.Identity()])
    model.compile(loss=keras.losses.Dice(axis=(1, 2, 3)))
    split, options = f"train[:{count}]", scd.Preprocess(weights_for=weights_for)
    dataset = scd.eval_dataset(
        SARTORIUS,
        batch_size=4,
        split=split,
        data_dir=data_dir,
        preprocess=options,
        as_supervised=True,
        static_shapes=True,
    )
    examples = stored(SARTORIUS, data_dir)
    chosen = [examples[index] for index in indexes(SARTORIUS, data_dir, split)]
    pairs = [(example["image"] / 255, example["mask"]) for example in chosen]
    losses = [1 - 2 * (guess * mask).sum() / (guess.sum() + mask.sum()) for guess, mask in pairs]
    # Keras divides by all four rows.
    assert model.evaluate(dataset, verbose=0) == pytest.approx(sum(losses) / 4, rel=1e-4)


def test_class_weights_of_masks_never_pass_for_their_mean(data_dir):
    options = scd.Preprocess(8, balance="weights")
    dataset = scd.train_dataset(
        HUBMAP, batch_size=3, data_dir=data_dir, preprocess=options, as_supervised=True
    )
    assert dataset.element_spec[2].shape == (3, 8, 8)
