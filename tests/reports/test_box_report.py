"""Boxes in `scd show` and in the report."""

import numpy as np
import pytest

import sartorius_cassava_datasets as scd
from sartorius_cassava_datasets import pictures, reports
from sartorius_cassava_datasets.pictures import example_sheet
from sartorius_cassava_datasets.pictures.example_sheet import read_sample
from tests.box_toys import build_box_toy

CLASSES = ("cat", "<b>dog</b>")
SMALL = [[4 + 10 * place, 4, 6, 6] for place in range(4)]
BOXES = [
    scd.ImageBoxes.of([[8, 16, 24, 16], [40, 8, 16, 32]], "xywh", [0, 1]),
    scd.ImageBoxes.of([[8, 8, 16, 16]] * 3, "xywh", [0, 0, 1]),
    scd.ImageBoxes.of([[8, 8, 1, 9], [2, 30, 60, 2], [0, 0, 64, 48]], "xywh"),
    scd.ImageBoxes.of([*SMALL, [2, 2, 50, 30]], "xywh"),
    scd.ImageBoxes.of([[0, 0, 64, 48]], "xywh", is_crowd=True),
]


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    data_dir = tmp_path_factory.mktemp("boxes")
    images = np.random.default_rng(0).integers(0, 40, (len(BOXES), 48, 64, 3), np.uint8)
    return scd.open_prepared(build_box_toy(data_dir, BOXES, CLASSES, list(images)), data_dir)


def test_outlines_lie_on_their_boxes(prepared):
    [row] = [row for row in prepared.examples if row.image_id == "0.png"]
    sample = read_sample(prepared, row.index, 256)
    wordless = [outline._replace(text="") for outline in sample.labels]
    drawn = np.asarray(pictures.overlay(sample.picture, wordless)).max(axis=2) > 128
    expected = np.zeros((192, 256), bool)
    for left, top, right, bottom in (4 * BOXES[0].to("xyxy")).astype(int):
        expected[top:bottom, left:right] = True
        expected[top + 2 : bottom - 2, left + 2 : right - 2] = False
    np.testing.assert_array_equal(drawn, expected)
    assert [outline.text for outline in sample.labels] == list(CLASSES)
    assert np.asarray(pictures.draw_examples(prepared, ids=["0.png"])).shape[1] > 256


def test_a_sheet_shows_each_class_before_images_without_boxes(prepared, monkeypatch):
    monkeypatch.setattr(example_sheet, "grid", lambda tiles, **_: [tile.caption for tile in tiles])
    ids = [caption.split("\n")[1][0] for caption in pictures.draw_examples(prepared)]
    assert sorted(number in "01" for number in ids[:2]) == [False, True]
    assert ids[4:] == ["4"]


def test_a_mask_in_nested_lists_is_not_taken_for_outlines():
    image, mask = np.zeros((2, 2, 3), np.uint8), [[0, 1], [0, 0]]
    drawn = np.asarray(pictures.overlay(image, mask))
    assert drawn.any(axis=2).tolist() == [[False, True], [False, False]]


def test_the_audit_counts_and_checks_boxes_but_not_crowds(prepared, tmp_path):
    findings = reports.report(prepared, tmp_path / "page.html")
    assert sorted((s["image_id"], s["kind"], s["instance"]) for s in findings["suspects"]) == [
        ("1.png", "repeated", 2),
        ("1.png", "two classes", 3),
        ("2.png", "full", 3),
        ("2.png", "thin", 2),
        ("2.png", "tiny", 1),
        ("3.png", "giant", 5),
    ]
    by_class = findings["measures"]["box_percent"]["classes"]
    assert [by_class[name]["count"] for name in CLASSES] == [11, 2]
    assert [sum(findings["labels"][name].values()) for name in CLASSES] == [4, 2]
    assert findings["measures"]["box_width"]["max"] == 64
    assert CLASSES[1] not in (tmp_path / "page.html").read_text()


def test_errors_are_told_apart(prepared, tmp_path):
    def predicted(boxes, labels, scores):
        return {"xywh": boxes, "labels": labels, "scores": scores}

    predictions = {
        f"{n}.png": predicted(boxes.xywh, boxes.labels, [0.8] * len(boxes))
        for n, boxes in enumerate(BOXES)
    }
    # A cat taken for a dog, and half of the dog.
    predictions["0.png"] = predicted([[8, 16, 24, 16], [40, 8, 16, 12]], [1, 1], [0.95, 0.6])
    # The first twice, the second too unsure to count, and the fifth not at all.
    predictions["3.png"] = predicted([SMALL[0], *SMALL], [0] * 5, [0.8, 0.7, 0.2, 0.8, 0.8])
    predictions["4.png"] = predicted([[5, 5, 9, 9]], [0], [0.99])  # Inside the crowd.
    found = reports.report(prepared, tmp_path / "page.html", predictions=predictions)
    review = found["predictions"]
    assert {kind: entry["found"] for kind, entry in review["mistakes"].items()} == {
        "missed": 2,
        "false": 1,
        "wrong class": 1,
        "badly placed": 1,
    }
    assert [(image["image_id"], image["error"]) for image in review["worst"]] == [
        ("3.png", 3),
        ("0.png", 2),
    ]
    assert [image["image_id"] for image in review["doubtful_labels"]] == ["0.png"]
    cats = review["classes"]["cat"]
    assert (cats["true"], cats["predicted"], cats["found"]) == (11, 9, 8)
    assert "Errors by kind" in (tmp_path / "page.html").read_text()
