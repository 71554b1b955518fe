"""Several labels, several values and very many classes in batches."""

import numpy as np
import pandas as pd
import pytest
import tensorflow_datasets as tfds
from sklearn.utils.class_weight import compute_class_weight

import sartorius_cassava_datasets as scd
from tests.pipeline.loader_checks import assert_evaluations_agree
from tests.toys import build_toy, noise

COUNT = 20
ROOTS, VOWELS = ("a", "b", "c"), ("x", "y")


def labels_of(number):
    return {"root": number % 3, "vowel": int(number % 5 == 0)}


def values_of(number):
    return [number, np.nan if number % 3 == 0 else -number]


def build_labels(folder, first=0, **names):
    features = {key: tfds.features.ClassLabel(names=own) for key, own in names.items()}
    rows = [labels_of(number) | {"image": noise(first + number)} for number in range(COUNT)]
    return build_toy(folder, features, rows, 0, TARGETS=tuple(names))


def build_values(folder, names, rows, first=0):
    features = {"values": tfds.features.Tensor(shape=(len(names),), dtype=np.float32)}
    rows = [{"values": row, "image": noise(first + n)} for n, row in enumerate(rows)]
    return build_toy(folder, features, rows, 0, TARGETS={"values": {"classes": names}})


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("several")


@pytest.fixture(scope="module")
def labelled(folder):
    return build_labels(folder, root=ROOTS, vowel=VOWELS) + "_fold0"


@pytest.fixture(scope="module")
def valued(folder):
    return build_values(folder, ["up", "down"], map(values_of, range(COUNT))) + "_fold0"


def batch_of(name, folder, options=None, batch_size=16, **arguments):
    options = scd.Preprocess(augment=False, **options or {})
    arguments |= {"data_dir": folder, "preprocess": options, "batch_size": batch_size}
    return scd.train_loader(name, **arguments).batch(0)


def numbers_of(name, folder, indexes):
    examples = scd.open_prepared(name, folder).examples
    return np.array([int(examples[index].image_id.removesuffix(".png")) for index in indexes])


def test_supervised_batches_hold_several_labels_by_name(labelled, folder):
    numbers = numbers_of(labelled, folder, batch_of(labelled, folder)["index"])
    _, targets = batch_of(labelled, folder, as_supervised=True)
    assert pd.DataFrame(targets).to_dict("records") == list(map(labels_of, numbers))
    _, alone = batch_of(labelled, folder, {"targets": "vowel"}, as_supervised=True)
    assert np.array_equal(alone, targets["vowel"])


def test_mixup_mixes_every_label_at_one_ratio(labelled, folder):
    batch = batch_of(labelled, folder, {"mixup": 5})
    truth = pd.DataFrame(map(labels_of, numbers_of(labelled, folder, batch["index"])))
    row = np.flatnonzero(truth["root"] != np.roll(truth["root"], 1))[0]
    ratio = batch["root"][row, truth["root"][row]]
    own = np.eye(2)[truth["vowel"]]
    assert np.allclose(batch["vowel"], ratio * own + (1 - ratio) * np.roll(own, 1, 0), atol=1e-6)


def test_the_first_label_asked_for_is_balanced(labelled, folder):
    options = {"targets": ("vowel", "root"), "balance": "weights"}
    batch = batch_of(labelled, folder, options)
    expected = compute_class_weight("balanced", classes=np.arange(2), y=batch["vowel"])
    assert batch["weight"] == pytest.approx(expected[batch["vowel"]])
    weights = scd.class_weights(labelled, data_dir=folder, target="vowel")
    assert list(weights.values()) == pytest.approx(expected)
    assert batch_of(labelled, folder, options | {"balance": "sampling"})["vowel"].sum() == 8
    with pytest.raises(scd.UsageError, match="target must be one of 'root', 'vowel'"):
        scd.class_weights(labelled, data_dir=folder)


def test_a_table_corrects_some_of_several_labels(labelled, folder):
    ids = [f"{number}.png" for number in range(COUNT)]
    table = pd.DataFrame({"id": ids, "vowel": "y"})
    batch = batch_of(labelled, folder, labels=table)
    assert batch["vowel"].all()
    assert np.array_equal(batch["root"], numbers_of(labelled, folder, batch["index"]) % 3)

    table = table.assign(root_a=0.5, root_b=0.25, root_c=0.25)
    batch = batch_of(labelled, folder, labels=table)
    assert (batch["root"].tolist(), batch["vowel"].tolist()) == (
        [[0.5, 0.25, 0.25]] * 16,
        [[0, 1]] * 16,
    )
    item = scd.data_source(labelled, split="train", data_dir=folder, labels=table)[0]
    assert (item["root"].tolist(), item["vowel"]) == ([0.5, 0.25, 0.25], 1)
    with pytest.raises(scd.DataError, match="must have a column 'root' or 'vowel'"):
        batch_of(labelled, folder, labels=pd.DataFrame({"id": ids, "label": "y"}))


def test_an_extra_datasets_labels_are_matched_by_name(labelled, folder):
    other = build_labels(folder, 100, vowel=("y", "z"), root=("c", "b", "a"))
    with pytest.raises(scd.UsageError, match=r"classes=\{'vowel': \{'z': 'x'"):
        batch_of(labelled, folder, extra={other: 0.5})
    batch = batch_of(labelled, folder, extra={other: scd.Extra(0.5, {"vowel": {"z": "x"}})})
    is_extra = batch["index"] < 0
    numbers = numbers_of(other, folder, -2 - batch["index"][is_extra])
    assert np.array_equal(batch["root"][is_extra], 2 - numbers % 3)
    assert np.array_equal(batch["vowel"][is_extra], numbers % 5 != 0)


@pytest.mark.parametrize("feed", ["eval_loader", "eval_dataset"])
def test_a_missing_value_has_no_weight_in_supervised_batches(valued, folder, feed):
    arguments = {"data_dir": folder, "split": "train", "batch_size": 18, "static_shapes": True}
    batches = getattr(scd, feed)(valued, as_supervised=True, **arguments)
    _, values, weights = map(np.asarray, next(iter(batches)))
    indexes = [row.index for row in scd.open_prepared(valued, folder).rows("train")]
    truth = np.array([*map(values_of, numbers_of(valued, folder, indexes)), *[[np.nan] * 2] * 2])
    assert np.array_equal(values, np.nan_to_num(truth))
    assert np.array_equal(weights, ~np.isnan(truth))
    assert (values.dtype, weights.dtype) == (np.float32, np.float32)


def test_values_from_a_table_or_an_extra_dataset_may_be_missing(valued, folder):
    whole = build_values(folder, ["down", "up"], [[1, 2]] * 5, 200) + "_fold0"
    assert len(batch_of(whole, folder, as_supervised=True)) == 2
    table = pd.DataFrame({"id": [f"{n}.png" for n in range(5)], "up": 7.5, "down": np.nan})
    table = table.assign(stored_up=2, stored_down=1)
    _, values, weights = batch_of(whole, folder, batch_size=3, labels=table, as_supervised=True)
    assert (values.tolist(), weights.tolist()) == ([[0, 7.5]] * 3, [[0, 1]] * 3)
    with pytest.raises(scd.UsageError, match="Choose another batch_size"):
        batch_of(valued, folder, batch_size=2, as_supervised=True)

    batch = batch_of(valued, folder, extra={whole: 0.5})
    assert batch["values"][batch["index"] < 0].tolist() == [[2, 1]] * 8
    with pytest.raises(scd.UsageError, match="Classes cannot be balanced"):
        batch_of(valued, folder, {"balance": "weights"})


def test_fifteen_thousand_classes(folder):
    names = [str(number) for number in range(15_000)]
    rows = [{"label": number // 2 * 1400} for number in range(COUNT)]
    name = build_toy(folder, {"label": tfds.features.ClassLabel(names=names)}, rows, 0) + "_fold0"
    table = pd.DataFrame({"id": [f"{n}.png" for n in range(COUNT)], "label": [14_999, 3] * 10})
    batch = batch_of(name, folder, {"balance": "sampling", "mixup": 1}, labels=table)
    assert batch["label"].shape == (16, 15_000)
    assert batch["label"][:, [3, 14_999]].sum(axis=0) == pytest.approx([8, 8])
    assert len(scd.class_weights(name, data_dir=folder)) == 15_000


def test_a_column_that_spells_out_all_the_labels_is_no_input(folder):
    features = {
        "root": tfds.features.ClassLabel(names=ROOTS),
        "vowel": tfds.features.ClassLabel(names=VOWELS),
        "grapheme": tfds.features.Text(),
    }
    rows = [row | {"grapheme": str(row)} for row in map(labels_of, range(COUNT))]
    name = build_toy(folder, features, rows, 0, TARGETS=("root", "vowel")) + "_fold0"
    with pytest.raises(scd.UsageError, match="'grapheme': it is 'root, vowel' in other words"):
        batch_of(name, folder, {"inputs": "grapheme"})
    with pytest.raises(scd.UsageError, match="'vowel' is a target"):
        batch_of(name, folder, {"inputs": "vowel", "targets": "root"})


def test_a_missing_label_has_no_weight(folder):
    features = {key: tfds.features.ClassLabel(names=VOWELS) for key in ("left", "right")}
    rows = [{"left": n % 3 - 1, "right": n % 2} for n in range(COUNT)]
    name = build_toy(folder, features, rows, 0, TARGETS=tuple(features)) + "_fold0"
    numbers = numbers_of(name, folder, batch_of(name, folder)["index"])
    left = numbers % 3 - 1
    _, labels, weights = batch_of(name, folder, as_supervised=True)
    np.testing.assert_equal(labels, {"left": np.maximum(left, 0), "right": numbers % 2})
    np.testing.assert_equal(weights, {"left": np.float32(left >= 0), "right": np.ones(16)})
    one_hot = {"targets": "left", "one_hot": True}
    np.testing.assert_equal(batch_of(name, folder, one_hot, as_supervised=True)[2], left >= 0)
    assert_evaluations_agree(name, data_dir=folder, as_supervised=True)

    table = pd.DataFrame({"id": [f"{numbers[0]}.png"], "right": ["y"]})
    assert sorted(batch_of(name, folder, labels=table)["left"]) == sorted(left)
    with pytest.raises(scd.UsageError, match="class_weights"):
        batch_of(name, folder, {"balance": "weights"})
    expected = compute_class_weight("balanced", classes=np.arange(2), y=left[left >= 0])
    assert scd.class_weights(name, data_dir=folder, target="left") == dict(enumerate(expected))
