"""Boxes in prepared records."""

import numpy as np
import pytest
import tensorflow_datasets as tfds

import sartorius_cassava_datasets as scd
from sartorius_cassava_datasets.builder.stored_features import encode_others
from sartorius_cassava_datasets.io.tf_example import sorted_entries
from sartorius_cassava_datasets.tasks.boxes.image_boxes import convert_boxes
from tests.box_toys import build_box_toy, some_boxes
from tests.toys import build_config, build_toy

ONE_BOX = {
    "xywh": [1, 2, 6, 4],
    "xyxy": [1, 2, 7, 6],
    "yxyx": [2, 1, 6, 7],
    "cxcywh": [4, 4, 6, 4],
}


def test_every_format_converts_to_every_other():
    for source, numbers in ONE_BOX.items():
        for target, wanted in ONE_BOX.items():
            assert convert_boxes([numbers], source, target).tolist() == [wanted]


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    data_dir = tmp_path_factory.mktemp("boxes")
    return build_box_toy(data_dir), data_dir


@pytest.mark.parametrize("config", ["original", "8px", "original_tile8"])
def test_every_config_gives_back_the_very_numbers(toy, config):
    prepared = scd.open_prepared(build_config(toy[0], config, toy[1]), toy[1])
    task = prepared.target
    for number in range(10):
        found = task.boxes(prepared.read(number, task.truth_features))
        for name, wanted in vars(some_boxes(number)).items():
            assert getattr(found, name).tolist() == wanted.tolist()


def test_plain_tfds_reads_the_objects(toy):
    prepared = scd.open_prepared(*toy)
    features = tfds.builder_from_directory(prepared.path).info.features
    assert isinstance(features["objects"]["bbox"], tfds.features.BBoxFeature)
    objects = features.deserialize_example_np(prepared.record(3))["objects"]
    assert objects["bbox"][0] == pytest.approx([2 / 12, 1 / 16, 6 / 12, 7 / 16])
    assert [features["objects"]["label"].int2str(n) for n in objects["label"]] == [
        "cat",
        "dog",
        "bird",
    ]
    assert list(objects["is_crowd"]) == [False, False, True]


@pytest.mark.parametrize("index", [0, 3])
def test_boxes_are_written_as_tfds_would_write_them(toy, index):
    features = tfds.features.FeaturesDict(scd.box_features(["a", "b", "c"]))
    values = scd.open_prepared(*toy).read(index, list(features))
    assert encode_others(features, values) == sorted_entries(features.serialize_example(values))


def test_a_tile_holds_the_parts_that_it_shows(toy):
    name = build_config(toy[0], "max8px_tile4", toy[1])
    tiles = scd.data_source(name, split="all", data_dir=toy[1])
    found = {
        tuple(tile["window"][:2]): (
            (tile["objects"]["bbox"] * 4).tolist(),
            tile["objects"]["visible"].round(4).tolist(),
        )
        for tile in tiles
        if tile["image_id"] == b"2.png"
    }
    # At half the size, the boxes are [1, 0.5, 3, 3.5] and [2.5, 3.5, 6, 8].
    assert found == {
        (0, 0): ([[1, 0.5, 3, 3.5], [2.5, 3.5, 4, 4]], pytest.approx([1, 0.0476])),
        (0, 4): ([[2.5, 0, 4, 4]], pytest.approx([0.381])),
        (4, 0): ([[0, 3.5, 2, 4]], pytest.approx([0.0635])),
        (4, 4): ([[0, 0, 2, 4]], pytest.approx([0.5079])),
    }


def test_a_generator_may_yield_objects_as_it_would_to_tfds(tmp_path):
    row = {"bbox": tfds.features.BBox(0.25, 0.5, 0.75, 1.0), "label": "b", "is_difficult": True}
    train = [{"objects": [row] * (number % 2)} for number in range(5)]
    prepared = scd.open_prepared(build_toy(tmp_path, scd.box_features("ab"), train), tmp_path)
    boxes = prepared.target.boxes(prepared.read(1))
    assert boxes.xywh.tolist() == [[8, 3, 8, 6]]
    assert (boxes.labels.tolist(), boxes.is_difficult.tolist()) == ([1], [True])


def test_a_builder_s_own_objects_stay_its_own(tmp_path):
    objects = tfds.features.Sequence(
        {"bbox": tfds.features.BBoxFeature(), "label": tfds.features.ClassLabel(num_classes=2)}
    )
    train = [{"objects": [{"bbox": tfds.features.BBox(0.0, 0.5, 0.0, 1.0), "label": 1}]}] * 5
    prepared = scd.open_prepared(build_toy(tmp_path, {"objects": objects}, train, 0), tmp_path)
    assert prepared.schema.tasks == ()
    found = prepared.read(0)["objects"]
    assert {key: value.tolist() for key, value in found.items()} == {
        "bbox": [[0, 0.5, 0, 1]],
        "label": [1],
    }


def test_a_generator_s_bad_boxes_are_faults(tmp_path):
    boxes = [
        scd.ImageBoxes.of([[20, 1, 2, 2]], "xywh"),
        scd.ImageBoxes.of([[5, 1, 2, 2]], "xyxy"),
        scd.ImageBoxes.of([[1, 1, 2, 2]], "xywh", 3),
        scd.ImageBoxes.of(np.ones((50_001, 4)), "xywh"),
        *map(some_boxes, range(5)),
    ]
    with pytest.raises(scd.DataError) as caught:
        build_box_toy(tmp_path, boxes)
    found = {fault.image_id: fault.problem for fault in caught.value.faults}
    wanted = ["covers nothing", "covers nothing", "class 3", "limit is 50,000"]
    assert len(found) == 4
    assert all(text in found[f"{number}.png"] for number, text in enumerate(wanted))
