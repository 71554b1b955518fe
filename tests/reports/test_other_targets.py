"""Reports and pictures of datasets with many classes, with none, and with 16 bits."""

import json

import numpy as np
import pytest
import tensorflow_datasets as tfds
from PIL import Image

import sartorius_cassava_datasets as scd
from sartorius_cassava_datasets import pictures, reports
from sartorius_cassava_datasets.pictures.drawn_examples import read_picture, scale_note
from tests.toys import SIZE, build_toy, labels_feature, noise, value_feature


def reported(tmp_path, features, train, **attributes):
    prepared = scd.open_prepared(build_toy(tmp_path, features, train, **attributes), tmp_path)
    findings = reports.report(prepared, tmp_path / "report.html")
    json.dumps(findings, allow_nan=False)
    return prepared, findings, (tmp_path / "report.html").read_text()


def twins(train):
    """Images 0 and 1 are the same, and so are 2 and 3."""
    for number in range(4):
        picture = Image.fromarray(noise(number // 2)).resize((64, 48), Image.Resampling.BICUBIC)
        train[number]["image"] = np.asarray(picture)
    return train


def conflicts(findings):
    return [
        [(i["image_id"], i["targets"]) for i in s["images"]] for s in findings["conflicting_labels"]
    ]


def test_thousands_of_labels_are_counted_by_fold_within_the_budget(tmp_path):
    names = [f"<attribute {number}>" for number in range(3474)]
    held = [[1], [1, 2], [3], [3], *([n % 5, 3473] for n in range(20))]
    train = twins([{"labels": [names[n] for n in numbers]} for numbers in held])
    prepared, findings, page = reported(tmp_path, labels_feature(3474), train, CLASSES=names)
    for fold in range(5):
        numbers = [int(row.image_id[:-4]) for row in prepared.rows(f"fold{fold}")]
        for label in (1, 3, 7, 3473):
            expected = sum(label in held[number] for number in numbers)
            assert findings["labels"][names[label]][f"fold{fold}"] == expected
    assert conflicts(findings) == [[("0.png", names[1]), ("1.png", f"{names[1]}, {names[2]}")]]
    assert len(page) < 500_000 and "Not listed" in page and "<attribute" not in page


@pytest.mark.parametrize(
    ("low", "high"), [(-7.5, 3), (-9, -8), (1000, 1001), (-2, -2), (0, 0), (1e-9, 9e-9)]
)
def test_a_value_is_shown_by_fold(tmp_path, low, high):
    values = np.float32([high, *np.linspace(low, high, 14)])
    values[3] = values[2]
    _, findings, page = reported(tmp_path, value_feature(), twins([{"value": v} for v in values]))
    measure = findings["measures"]["value"]
    assert (measure["min"], measure["max"]) == (values.min(), values.max())
    assert sum(measure["histogram"]) == 15 and len(measure["histogram"]) < 30
    assert list(measure["classes"]) == [f"fold{fold}" for fold in range(5)]
    assert len(conflicts(findings)) == (low != high)
    assert "<td><b>all folds</b></td><td>15</td>" in page


def test_a_thousand_classes_get_a_row_each(tmp_path):
    features = {
        "mask": tfds.features.Image(shape=(None, None, 1)),
        "label": tfds.features.ClassLabel(names=[f"kind {n}" for n in range(1000)]),
    }
    train = [{"mask": np.ones((*SIZE, 1), np.uint8), "label": n} for n in [*range(20), None]]
    _, _, page = reported(tmp_path, features, train)
    assert len(page) < 1_500_000 and page.count("<th>") < 40 and "<td>kind 999</td>" in page


def test_16_bits_are_drawn_from_zero_to_the_images_maximum(tmp_path):
    pixels = np.full((*SIZE, 1), 100, np.uint16)
    pixels[0, 0] = 500
    features = {
        **value_feature(),
        "image": tfds.features.Image(shape=(None, None, 1), dtype=np.uint16),
    }
    train = [{"value": n, "image": pixels * (n + 1)} for n in range(10)]
    prepared, _, page = reported(tmp_path, features, train, test=0, SEARCH=scd.Search(wide=False))
    for index in (0, 9):
        assert np.unique(read_picture(prepared, index)).tolist() == [51, 255]
    assert "own maximum" in scale_note(prepared) and scale_note(prepared) in page


def test_images_are_drawn_by_id(prepare, run_scd, tmp_path):
    name = "hubmap_organs/64px"
    prepared = scd.open_prepared(name, prepare(name))
    row = prepared.rows("fold1")[0]
    by_id = np.asarray(pictures.draw_examples(prepared, ids=[f"{row.image_id}.tiff"]))
    assert np.array_equal(
        by_id[50:], np.asarray(pictures.draw_examples(prepared, "fold1[:1]"))[50:]
    )
    call = ("show", name, "--data-dir", prepare(name), "--out", tmp_path / "a.png")
    assert run_scd(*call, "--id", "22135", "--id", row.image_id).code == 0
    assert "'nobody' matches no image" in run_scd(*call, "--id", "nobody").stderr
