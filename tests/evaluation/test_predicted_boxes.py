"""A detector's boxes come back at the original size, through tiles, turns and several models."""

import itertools

import numpy as np
import pytest
import scipy.ndimage

import sartorius_cassava_datasets as scd
from sartorius_cassava_datasets.tasks.boxes.box_merging import merge_boxes, stitch_tiles
from sartorius_cassava_datasets.tasks.boxes.detections import Detections
from sartorius_cassava_datasets.tasks.boxes.image_boxes import ImageBoxes, convert_boxes
from tests.box_toys import build_box_toy
from tests.toys import build_config

# xyxy in 48 x 80. A box of class n is painted in channel n, and the last spans several tiles.
BOXES = np.array([[4, 4, 16, 12], [20, 20, 36, 28], [68, 36, 80, 48], [8, 32, 64, 44]])
LABELS = [0, 1, 0, 2]


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    folder = tmp_path_factory.mktemp("boxes")
    pixels = np.zeros((48, 80, 3), np.uint8)
    for (left, top, right, bottom), label in zip(BOXES, LABELS, strict=True):
        pixels[top:bottom, left:right, label] = 255
    truth = [ImageBoxes.of(BOXES, "xyxy", LABELS), *[ImageBoxes.of([], "xyxy")] * 4]
    name = build_box_toy(folder, truth, images=[pixels])
    [fold] = [row.split for row in scd.open_prepared(name, folder).examples if row.height == 48]
    for config in ("24x20px", "original_tile32", "max40px_tile24"):
        build_config(name, config, folder)

    def predict(model, config="original", **arguments):
        if config == "original":
            arguments.setdefault("preprocess", scd.Preprocess(image_size=(48, 80)))
        full_name = f"{name.partition('/')[0]}/{config}"
        [(_, found)] = scd.predict(model, full_name, fold, data_dir=folder, **arguments)
        return found

    return predict


def detector(images, first=0):
    """Finds the painted boxes, and answers as torchvision does."""
    outputs = []
    for image in np.asarray(images):
        rows = [
            [x.start, y.start, x.stop, y.stop, label + first]
            for label in range(3)
            for y, x in scipy.ndimage.find_objects(scipy.ndimage.label(image[..., label] > 0.5)[0])
        ]
        rows = np.reshape(rows, (-1, 5))
        outputs.append({"boxes": rows[:, :4], "labels": rows[:, 4], "scores": [0.8] * len(rows)})
    return outputs


def padded(images, key="cxcywh", box_format="cxcywh"):
    boxes, labels = np.ones((len(images), 9, 4)), np.full((len(images), 9), -1.0)
    for row, output in enumerate(detector(images)):
        count = len(output["labels"])
        boxes[row, :count] = convert_boxes(output["boxes"], "xyxy", box_format)
        labels[row, :count] = output["labels"]
    return {key: boxes, "labels": labels, "scores": np.full(labels.shape, 0.8)}


def assert_is_truth(found):
    order, expected = np.argsort(found["xyxy"][:, 0]), np.argsort(BOXES[:, 0])
    np.testing.assert_allclose(found["xyxy"][order], BOXES[expected], atol=1e-6)
    assert found["labels"][order].tolist() == np.take(LABELS, expected).tolist()
    np.testing.assert_allclose(found["scores"], 0.8)


@pytest.mark.parametrize(
    ("config", "options"),
    [
        ("original", {"image_size": (48, 80)}),
        ("24x20px", {}),
        ("original", {"image_size": 40, "fit": "pad"}),
        ("original_tile32", {}),
        ("original_tile32", {"image_size": (64, 96), "fit": "pad"}),
        ("max40px_tile24", {"image_size": 48}),
    ],
)
@pytest.mark.parametrize(
    ("model", "arguments"),
    [
        (detector, {}),
        (padded, {"tta": "dihedral", "batch_size": 3}),
        ([detector, padded], {"tta": "flips", "merge": "wbf"}),
    ],
)
def test_boxes_come_back_on_their_pixels(toy, config, options, model, arguments):
    assert_is_truth(toy(model, config, preprocess=scd.Preprocess(**options), **arguments))


def test_fusion_lowers_the_score_of_what_only_one_model_finds(toy):
    def blind(images):
        return detector(np.zeros_like(images))

    assert toy([detector, blind], merge="wbf")["scores"].tolist() == [0.4] * 4
    assert_is_truth(toy([detector, blind]))


def test_labels_in_torchvisions_form_show_where_they_start(toy):
    def from_1(images):
        return detector(images, first=1)

    assert_is_truth(toy(from_1))
    # The first tiles show neither the label 0 nor 3, so they wait for one that does.
    assert_is_truth(toy([from_1, detector], "max40px_tile24", batch_size=1))
    assert_is_truth(toy([detector, from_1], "original_tile32", batch_size=1, tta="flips"))


def with_labels(*labels, key="boxes"):
    """A model that finds one box an image, with each label in turn."""
    stream = itertools.cycle(labels)
    return lambda images: [
        {key: [[0, 0, 9, 9]], "scores": [0.5], "labels": [next(stream)]} for _ in images
    ]


@pytest.mark.parametrize(
    ("labels", "key", "expected"),
    [
        ([1, 2], "boxes", {0, 1}),
        ([0, 3], "boxes", {2}),
        ([3, 0], "boxes", {2}),
        ([1, 3], "xyxy", {0, 2}),
    ],
)
def test_labels_that_do_not_show_it_are_refused_until_it_is_said(toy, labels, key, expected):
    arguments = {"tta": "flips", "batch_size": 1}
    with pytest.raises(scd.UsageError, match="first_label=1"):
        toy(with_labels(*labels, key=key), **arguments)
    found = toy(with_labels(*labels, key=key), first_label=1, **arguments)
    assert set(found["labels"].tolist()) == expected


@pytest.mark.parametrize(("method", "left"), [("nms", 12), ("wbf", 11.5)])
def test_an_object_that_two_tiles_show_whole_does_not_grow(method, left):
    windows = np.array([[0, 0, 20, 20], [8, 0, 20, 20], [14, 0, 20, 20]])
    seen = [([10, 2, 16, 8], 0.2), ([12, 2, 16, 8], 0.6), ([14, 2, 16, 8], 0.9)]
    parts = [Detections.of_corners([box], np.array([score]), np.array([0])) for box, score in seen]
    found = stitch_tiles(parts, windows, method)
    np.testing.assert_allclose(found.to("xyxy"), [[left, 2, 16, 8]])
    assert found.scores.tolist() == [0.9]


def test_padded_boxes_need_a_format_that_someone_has_chosen(toy):
    def model(images):
        return padded(images, "boxes", "xywh")

    with pytest.raises(scd.UsageError, match="'boxes' does not say how they are written"):
        toy(model)
    assert_is_truth(toy(model, preprocess=scd.Preprocess(image_size=(48, 80), box_format="xywh")))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda x: np.zeros((len(x), 5, 6)), "ndarray, and holds no dicts"),
        (lambda x: detector(x)[:1], "1 dicts for a batch of 8"),
        (lambda x: [d | {"boxes": d["boxes"] / 80} for d in detector(x)], "fractions"),
        (lambda x: [{"boxes": d["boxes"]} for d in detector(x)], "no 'scores'"),
    ],
)
def test_other_outputs_are_refused(toy, model, message):
    with pytest.raises(scd.UsageError, match=message):
        toy(model)


def test_a_transform_may_resize_but_not_move(toy):
    def doubled(image, bboxes):
        return {"image": image.repeat(2, 0).repeat(2, 1), "bboxes": bboxes * [2, 2, 2, 2, 1]}

    def mirrored(image, bboxes):
        left, top, right, bottom, number = bboxes.T
        return {
            "image": image[:, ::-1],
            "bboxes": np.c_[80 - right, top, 80 - left, bottom, number],
        }

    assert_is_truth(toy(detector, transform=doubled, tta="flips"))
    with pytest.raises(scd.UsageError, match=r"moved the pixels.*its boxes"):
        toy(detector, transform=mirrored)


def test_a_torchvision_detector_says_whether_it_has_a_background(toy):
    torch = pytest.importorskip("torch")

    class SSD(torch.nn.Module):
        __module__ = "torchvision.models.detection.ssd"

        def __init__(self, classes):
            super().__init__()
            self.head = torch.nn.ModuleDict({"classification_head": torch.nn.Identity()})
            self.head.classification_head.num_columns = self.classes = classes

        def forward(self, images):
            outputs = detector(images.permute(0, 2, 3, 1).numpy(), first=self.classes - 3)
            return [{key: torch.tensor(value) for key, value in own.items()} for own in outputs]

    assert_is_truth(toy(SSD(3)))
    assert_is_truth(toy(SSD(4)))
    with pytest.raises(scd.UsageError, match=r"91 classes and the dataset 3.*first_label"):
        toy(SSD(91))


def test_merging_follows_the_written_rules():
    first = {"xyxy": [[0, 0, 10, 10], [0, 0, 10, 10]], "scores": [0.9, 0.2], "labels": [0, 1]}
    second = {"xywh": [[1, 0, 10, 10], [6, 0, 10, 10]], "scores": [0.6, 0.5], "labels": [0, 0]}
    models = [{"a": first}, [("a", second)]]
    kept = merge_boxes(models)["a"]
    assert kept["xyxy"].tolist() == [[0, 0, 10, 10], [6, 0, 16, 10], [0, 0, 10, 10]]
    assert (kept["scores"].tolist(), kept["labels"].tolist()) == ([0.9, 0.5, 0.2], [0, 0, 1])
    assert merge_boxes(models, merge_iou=0.2)["a"]["scores"].tolist() == [0.9, 0.2]
    fused = merge_boxes(models, "wbf")["a"]
    np.testing.assert_allclose(fused["xyxy"][0], [0.4, 0, 10.4, 10])
    np.testing.assert_allclose(fused["scores"], [0.75, 0.25, 0.1])
    weighted = merge_boxes(models, "wbf", weights=[1, 3])["a"]
    np.testing.assert_allclose(weighted["xyxy"][0, 0], 1.8 / 2.7)
    np.testing.assert_allclose(weighted["scores"], [2.7 / 4, 1.5 / 4, 0.2 / 4])
    with pytest.raises(scd.DataError, match="Only one of the models 0 and 1"):
        merge_boxes([{"a": first}, {"b": first}])
