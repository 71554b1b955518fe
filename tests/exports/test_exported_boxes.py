"""Exports of boxes, read by pycocotools, as plain text, and by `create` again."""

import json

import numpy as np
import pandas as pd
import pytest
from pycocotools.coco import COCO

import sartorius_cassava_datasets as scd
from tests.box_toys import CLASSES, build_box_toy, some_boxes
from tests.toys import build_config


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    data_dir = tmp_path_factory.mktemp("boxes")
    return build_box_toy(data_dir), data_dir


def rows(boxes, names=CLASSES):
    """Each box as its corners, its class and its two flags."""
    labels = [names[label] for label in boxes.labels]
    flags = boxes.is_crowd.tolist(), boxes.is_difficult.tolist()
    return sorted(zip(boxes.to("xyxy").round(3).tolist(), labels, *flags, strict=True))


def stored_rows(name, data_dir):
    prepared = scd.open_prepared(name, data_dir)
    task = prepared.schema.target
    return {
        int(row.image_id.rpartition("/")[2].partition(".")[0]): rows(
            task.boxes(prepared.read(row.index, task.truth_features)), task.names
        )
        for row in prepared.examples
        if prepared.has_truth(row)
    }


@pytest.mark.parametrize(("config", "scale"), [("original", (1, 1)), ("24x8px", (0.5, 2))])
def test_coco_holds_the_boxes_at_the_exported_size(toy, export, config, scale):
    name, data_dir = toy
    out, summary = export(build_config(name, config, data_dir), data_dir, "coco")
    seen = 0
    for split in ("train", "validation"):
        coco = COCO(out / f"annotations/{split}.json")
        for key, image in coco.imgs.items():
            boxes, found = some_boxes(int(image["file_name"][0])), coco.imgToAnns[key]
            assert [a["bbox"] for a in found] == (boxes.xywh * np.tile(scale, 2)).tolist()
            assert [coco.cats[a["category_id"]]["name"] for a in found] == [
                CLASSES[label] for label in boxes.labels
            ]
            assert [a["iscrowd"] for a in found] == boxes.is_ignored.tolist()
            seen += len(found)
    assert seen == summary["counts"]["objects"] == 13


def test_a_coco_export_reads_back_the_same_and_keeps_its_ids(toy, export, tmp_path):
    out, _ = export(*toy, "coco")
    files = sorted((out / "annotations").glob("*.json"))
    ids = {}
    for file in files:
        content = json.loads(file.read_text())
        for record in content["images"]:
            record["id"] = ids[record["file_name"]] = record["id"] + 500
        for record in content["annotations"]:
            record["image_id"] += 500
        file.write_text(json.dumps(content))
    scd.create("again", images=out / "images", target=scd.Coco(files), data_dir=tmp_path / "data")
    assert stored_rows("again", tmp_path / "data") == {n: rows(some_boxes(n)) for n in range(10)}

    second, _ = export("again/original", tmp_path / "data", "coco")
    images = json.loads((second / "annotations/train.json").read_text())["images"]
    assert len(images) == 8
    assert all(image["id"] == ids[image["file_name"]] for image in images)


def test_a_yolo_export_reads_back_but_for_what_it_says_it_left_out(toy, export, tmp_path):
    out, summary = export(*toy, "yolo")
    line = next(out.glob("labels/*/1.txt")).read_text().split()
    np.testing.assert_allclose(np.array(line, float), [1, 4 / 16, 4 / 12, 6 / 16, 4 / 12])
    assert summary["counts"] == {"objects": 13, "crowds_left_out": 1, "difficult_left_out": 1}
    scd.create("again", images=out, target=scd.Yolo(out / "data.yaml"), data_dir=tmp_path / "data")
    expected = {n: rows(some_boxes(n)[~some_boxes(n).is_ignored]) for n in range(10)}
    assert stored_rows("again", tmp_path / "data") == expected


def test_a_tile_holds_its_part_of_a_box(toy, export):
    name, data_dir = toy
    out, _ = export(build_config(name, "original_tile8", data_dir), data_dir, "folders")
    table = pd.read_csv(out / "boxes.csv")
    table["tile"] = table["file"].str.extract(r"/2_(y\d_x\d)")
    parts = table[table["label_name"] == "cat"].dropna().set_index("tile")
    assert parts[["xmin", "ymin", "xmax", "ymax"]].T.to_dict("list") == {
        "y0_x0": [7, 5, 8, 8],
        "y0_x8": [0, 5, 8, 8],
        "y8_x0": [7, 0, 8, 4],
        "y8_x8": [0, 0, 8, 4],
    }
