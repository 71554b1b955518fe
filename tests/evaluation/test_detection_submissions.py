"""Boxes are submitted in the sample's own form, which is read back as it was written."""

import json

import numpy as np
import pytest
from PIL import Image

import sartorius_cassava_datasets as scd

TRAIN = [f"a{number}" for number in range(6)]
BOXES = {"xyxy": [[10, 20, 15.5, 26], [2, 3, 12, 9]], "scores": [0.25, 0.00005], "labels": [1, 0]}
NOTHING = {"xyxy": [], "scores": [], "labels": []}


def create(folder, table, target, cell, resolutions="original"):
    """From six images of 40 x 40, two test images, and a sample with this cell."""
    for number, file in enumerate([*(f"train/{name}" for name in TRAIN), "test/t0", "test/t1"]):
        (folder / file).parent.mkdir(exist_ok=True)
        pixels = np.random.default_rng(number).integers(256, size=(40, 40, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(folder / f"{file}.png")
    (folder / "train.csv").write_text(table)
    (folder / "sample_submission.csv").write_text(sample_text(cell))
    sources = {"images": folder / "train", "test": folder / "test", "table": folder / "train.csv"}
    scd.create(
        "found",
        target=target,
        data_dir=folder / "data",
        num_folds=2,
        resolutions=resolutions,
        **sources,
    )
    return folder


def sample_text(cell):
    return f"image_id,PredictionString\nt1,{cell}\nt0,{cell}\n"


@pytest.fixture(scope="module")
def heads(tmp_path_factory):
    table = "image_id,bbox\n" + "".join(f'{name},"[20, 25, 15, 10]"\n' for name in TRAIN[:5])
    target = scd.Boxes("bbox", "xywh")
    return create(
        tmp_path_factory.mktemp("heads"), table, target, "1.0 0 0 50 50", ["original", "20px"]
    )


@pytest.fixture(scope="module")
def chests(tmp_path_factory):
    rows = ["Cardiomegaly,3,10,20,16,26", "Lung Opacity,7,2,3,12,9", "No finding,14,,,,"] * 2
    table = "image_id,class_name,class_id,x_min,y_min,x_max,y_max\n"
    table += "".join(f"{name},{row}\n" for name, row in zip(TRAIN, rows, strict=True))
    target = scd.Boxes(["x_min", "y_min", "x_max", "y_max"], "xyxy", "class_name")
    return create(tmp_path_factory.mktemp("chests"), table, target, "14 1 0 0 1 1")


def submit(folder, boxes, cell=None, file="out.csv", **arguments):
    """The cells of t1, which has no boxes, and of t0."""
    if cell is not None:
        arguments["sample"] = folder / "other.csv"
        arguments["sample"].write_text(sample_text(cell))
    predictions, path = {"t0": boxes, "t1": NOTHING}, folder / file
    scd.write_submission("found/original", predictions, path, data_dir=folder / "data", **arguments)
    return [line.partition(",")[2] for line in path.read_text().splitlines()[1:]]


def score(folder, cells, **arguments):
    lines = "".join(f"{name},{cell}\n" for name, cell in zip(TRAIN, cells, strict=True))
    (folder / "oof.csv").write_text(f"image_id,PredictionString\n{lines}")
    return scd.score("found/original", folder / "oof.csv", data_dir=folder / "data", **arguments)


def test_one_class_is_written_with_the_tables_sizes(heads):
    boxes, expected = BOXES | {"labels": [0, 0]}, ["", "0.25 10 20 5.5 6 0.00005 2 3 10 6"]
    assert submit(heads, boxes) == expected
    assert submit(heads, boxes, source=heads) == expected
    assert submit(heads, boxes, threshold=0.1) == ["", "0.25 10 20 5.5 6"]
    assert submit(heads, boxes, "head 1 0 0 5 5", threshold=0.1) == ["", "head 0.25 10 20 5.5 6"]


def test_a_score_has_no_more_digits_than_it_holds(heads):
    boxes = {"xywh": [[1, 2, 3, 4]] * 2, "scores": [float(np.float32(0.8)), 0.1 + 0.2]}
    assert submit(heads, boxes)[1] == "0.8 1 2 3 4 0.3 1 2 3 4"


def test_classes_have_the_sources_numbers_and_an_empty_image_has_no_finding(chests):
    text = "7 0.25 10 20 15.5 26 3 0.00005 2 3 12 9"
    assert submit(chests, BOXES) == ["14 1 0 0 1 1", text]
    assert submit(chests, BOXES | {"no_finding": 0.5})[1] == f"{text} 14 0.5 0 0 1 1"
    named = submit(chests, BOXES, "none 1 0 0 1 1", threshold=0.1)
    assert named == ["none 1 0 0 1 1", "Lung_Opacity 0.25 10 20 15.5 26"]


@pytest.mark.parametrize(
    ("cell", "box_format", "expected"),
    [
        ("", "name score xywh", "Lung_Opacity 0.25 10 20 5.5 6"),
        ("0.5 3 0 0 9 9", "score class xyxy", "0.25 7 10 20 15.5 26"),
        ("3 1 9 9 2 2", "xywh", "7 0.25 10 20 5.5 6"),
        ("1 0 0 9 9", "index xyxy", "1 10 20 15.5 26"),
        ("3 1 0.1 0.1 0.5 0.5", "xyxy fractions", "7 0.25 0.25 0.5 0.3875 0.65"),
    ],
)
def test_an_uncertain_form_is_asked_for(chests, cell, box_format, expected):
    with pytest.raises(scd.DataError, match=r"leave open.*box_format="):
        submit(chests, BOXES, cell)
    assert submit(chests, BOXES, cell, box_format=box_format, threshold=0.1) == ["", expected]


def test_a_table_is_scored_in_the_samples_form(heads, chests):
    found = score(heads, ["0.01 20 25 15 10"] * 5 + [""], metric="precision")
    assert (found.score, len(found.by_image)) == (1, 5)
    assert "as score x y width height" in str(found)
    cells = ["3 0.9 10 20 16 26", "7 0.9 2 3 12 9 14 0.6 0 0 1 1", "14 0.5 0 0 1 1"] * 2
    assert score(chests, cells).score == 1
    by_class = score(chests, cells, metric="voc_map40:no_finding").by_class
    assert {name: mean.score for name, mean in by_class.items()} == {
        "Cardiomegaly": 1,
        "Lung Opacity": 1,
        "no finding": 0.5,
    }


def test_corners_and_sizes_are_not_mixed_up_in_silence(heads, chests):
    corners = ["0.9 20 25 35 35"] * 5 + [""]
    with pytest.raises(scd.DataError, match=r"seem to hold corners.*--box-format xyxy"):
        score(heads, corners)
    assert score(heads, corners, box_format="xyxy").score == 1
    sizes = ["3 0.9 10 20 6 6", "7 0.9 2 3 10 6", ""] * 2
    with pytest.raises(scd.DataError, match=r"oof.csv.*2.*ends before it starts.*'xywh'"):
        score(chests, sizes)
    assert score(chests, sizes, box_format="xywh").score == 1


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("0.9 10 20 16 26", "5 values, and a box takes 6"),
        ("1 0.9 10 20 16 26", r"'1' is not a known class \(3 or 7\)"),
        ("3 10 20 16 26 0.9", "not probabilities"),
        ("3 0.9 10 20 x 26", "'x'"),
    ],
)
def test_a_malformed_cell_is_refused(chests, cell, message):
    with pytest.raises(scd.DataError, match=message):
        score(chests, [cell] + [""] * 5)


def test_results_name_a_test_image_by_its_id(chests):
    submit(chests, BOXES, file="out.json", threshold=0.1)
    [entry] = json.loads((chests / "out.json").read_text())
    assert entry.pop("image_id").startswith("t0")
    assert entry == {"category_id": 7, "bbox": [10, 20, 5.5, 6], "score": 0.25}


def test_results_in_a_resized_configs_pixels_are_refused(heads):
    def scored(box):
        results = [{"image_id": n, "category_id": 1, "bbox": box, "score": 1} for n in TRAIN[:5]]
        return scd.score("found/20px", results, data_dir=heads / "data").score

    with pytest.raises(scd.DataError, match="fit the truth in this config's resized pixels"):
        scored([10, 12.5, 7.5, 5])
    assert (scored([20, 25, 15, 10]), scored([0, 0, 5, 5])) == (1, 0)
