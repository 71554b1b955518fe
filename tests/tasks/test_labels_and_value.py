"""The kinds "several labels" and "value": stored, dealt, batched, weighted and drawn."""

import numpy as np
import pytest
import tensorflow_datasets as tfds

import sartorius_cassava_datasets as scd
from sartorius_cassava_datasets.pictures.example_sheet import read_sample
from sartorius_cassava_datasets.store.prepared import open_prepared
from tests.toys import build_toy, labels_feature, value_feature

CLASSES = ("rust", "scab", "mildew")
VECTORS = np.repeat([[1, 0, 0], [1, 1, 0], [0, 0, 0], [1, 0, 0], [0, 1, 1]], 5, axis=0)
VALUES = np.float32(np.arange(25) ** 2 / 4 - 1)


@pytest.fixture(scope="module")
def data_dir(tmp_path_factory):
    return tmp_path_factory.mktemp("kinds")


@pytest.fixture(scope="module")
def labels(data_dir):
    named = [[CLASSES[n] for n in np.flatnonzero(vector)] for vector in VECTORS]
    train = [{"labels": named[n] if n % 2 else VECTORS[n]} for n in range(25)]
    return build_toy(data_dir, labels_feature(3), train, CLASSES=CLASSES)


@pytest.fixture(scope="module")
def value(data_dir):
    return build_toy(data_dir, value_feature(), [{"value": v} for v in VALUES])


def stored(name, data_dir, key, split):
    examples = tfds.as_numpy(tfds.load(name, data_dir=data_dir, split=split))
    return {example["image_id"].decode(): example[key] for example in examples}


def test_names_and_vectors_are_stored_alike_and_dealt_evenly(labels, data_dir):
    for fold in range(5):
        found = stored(labels, data_dir, "labels", f"fold{fold}")
        assert all((v == VECTORS[int(i[:-4])]).all() for i, v in found.items())
        assert sum(found.values()).tolist() == [3, 2, 1]
    assert not np.any(list(stored(labels, data_dir, "labels", "test").values()))


def test_values_are_stored_and_blank_for_test_images(value, data_dir):
    found = stored(value, data_dir, "value", "all")
    assert [found[f"{n}.png"] for n in range(25)] == VALUES.tolist()
    assert np.isnan(found["t0.png"])


@pytest.mark.parametrize(("key", "truth"), [("labels", VECTORS), ("value", VALUES)])
def test_batches_hold_floats_and_weights_average_one(key, truth, data_dir, request):
    name = request.getfixturevalue(key) + "_fold0"
    prepared = open_prepared(name, data_dir)
    batch = next(iter(scd.eval_dataset(name, batch_size=5, data_dir=data_dir)))
    numbers = [int(prepared.examples[i].image_id[:-4]) for i in batch["index"]]
    assert batch[key].dtype == np.float32
    assert np.array_equal(batch[key], truth[numbers])
    weights = [prepared.target.even_weight({key: target}) for target in truth]
    assert np.mean(weights) == pytest.approx(1)
    assert weights[-1] > weights[0]


def test_captions_name_the_truth_only(labels, value, data_dir):
    def captions(name):
        prepared = open_prepared(name, data_dir)
        return {
            read_sample(prepared, row.index, 8).caption.split(" (")[0] for row in prepared.examples
        }

    assert {"rust, scab\n5.png", "No label\n10.png", "t0.png"} <= captions(labels)
    assert {"value -0.75\n1.png", "t0.png"} <= captions(value)


@pytest.mark.parametrize(
    ("features", "given", "message"),
    [
        (labels_feature(3), {"labels": ["blight"]}, "'blight', which is not one of"),
        (labels_feature(3), {"labels": [0, 2]}, "neither a list of class names"),
        (labels_feature(3), {"labels": [0, 2, 1]}, "neither a list of class names"),
        (labels_feature(3), {"labels": "rust"}, "neither a list of class names"),
        (value_feature(), {"value": float("nan")}, "it has no value"),
        (value_feature(), {"value": 1e60}, "not a finite float32"),
        (value_feature(), {"value": "high"}, "not a finite float32"),
    ],
)
def test_an_invalid_target_is_a_fault(features, given, message, tmp_path):
    with pytest.raises(scd.DataError, match=message):
        build_toy(tmp_path, features, [given], CLASSES=CLASSES)


def test_a_sequence_of_class_labels_passes_through(tmp_path):
    features = {"labels": tfds.features.Sequence(tfds.features.ClassLabel(names=CLASSES))}
    name = build_toy(tmp_path, features, [{"labels": ["mildew", "rust"]}] * 5, test=0)
    assert open_prepared(name, tmp_path).schema.tasks == ()
    assert stored(name, tmp_path, "labels", "all")["3.png"].tolist() == [2, 0]
