"""The download and the calls from which releases prepared their folders of tests/released.

Those folders are never made again. The tests draw the same download to compare them with it.
"""

import csv
import json
import shutil

import numpy as np
from PIL import Image

import sartorius_cassava_datasets as scd

IDS = [f"im{number}" for number in range(4)]
HEIGHT, WIDTH = 12, 16


def picture(number):
    return np.random.RandomState(number).randint(0, 256, (HEIGHT, WIDTH, 3)).astype(np.uint8)


def regions(number):
    """0, with a rectangle of 1 and one of 2."""
    mask = np.zeros((HEIGHT, WIDTH), np.uint8)
    mask[1 : 5 + number, 2:6], mask[6:10, 8 + number : 14] = 1, 2
    return mask


def draw(top):
    def save(pixels, path):
        (top / path).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(top / path)

    objects = []
    for n, image_id in enumerate(IDS):
        save(picture(n), f"images/{image_id}.png")
        for folder, values in {
            "binary": [0, 255, 255],
            "classes": [0, 1, 2],
            "void": [0, 1, 255],
            "on_white": [(255, 255, 255), (255, 0, 0), (0, 0, 255)],
        }.items():
            save(np.uint8(values)[regions(n)], f"{folder}/{image_id}.png")
        for category, box in ((1, [2, 1, 4, 4 + n]), (2, [8 + n, 6, 6 - n, 4])):
            objects.append({"image_id": n, "category_id": category, "bbox": box})
    coco = {
        "images": [{"id": n, "file_name": f"{image_id}.png"} for n, image_id in enumerate(IDS)],
        "categories": [{"id": 1, "name": "cell"}, {"id": 2, "name": "dust"}],
        "annotations": objects,
    }
    (top / "coco.json").write_text(json.dumps(coco))
    columns = {
        "code": IDS,
        "grade": ["mild", "none", "mild", "none"],
        "typed": ["Cat", "cat", "dog", "dog"],
        "tags": ["a|b", "a", "b", "a|b"],
        "weight": [1.5, 2, 2.5, 4],
        "plot": "ppqq",
        "fold": [0, 1, 0, 1],
    }
    with open(top / "train.csv", "w", newline="") as file:
        csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])
    with open(top / "folds.csv", "w", newline="") as file:
        csv.writer(file).writerows([["id", "fold"], *zip(IDS, columns["fold"], strict=True)])
    return top


def calls(top):
    """The arguments of `create` for each dataset."""
    table = {"table": top / "train.csv"}
    return {
        "label": {"target": scd.Label("grade"), "seed": 3, **table},
        "labels": {"target": scd.MultiLabel("tags", separator="|"), **table},
        "value": {"target": scd.Value("weight"), "exclude": "im3", **table},
        "mask": {"target": scd.MaskFiles(top / "binary"), "resolutions": "original_tile8"},
        "class_map": {"target": scd.MaskFiles(top / "classes")},
        "instances": {"target": scd.Coco(top / "coco.json")},
        # What 4542060 got wrong.
        "void": {"target": scd.MaskFiles(top / "void")},
        "on_white": {"target": scd.MaskFiles(top / "on_white")},
        "two_cases": {"target": scd.Label("typed"), **table},
        "bars": {"target": scd.MultiLabel("tags"), **table},
        "parted": {
            "target": scd.Label("grade"),
            "group": "plot",
            "folds": top / "folds.csv",
            **table,
        },
    }


def create(name, top, data_dir, **more):
    options = {"images": top / "images", "data_dir": data_dir, "num_folds": 2, "num_shards": 1}
    return scd.create(f"old_{name}", **options | calls(top)[name] | more)


def create_revision(top, data_dir):
    """old_label with one more image."""
    grown = shutil.copytree(top, top.with_name("grown"))
    Image.fromarray(picture(4)).save(grown / "images/im4.png")
    with open(grown / "train.csv", "a") as file:
        file.write("im4,none,cat,a,1,r,0\n")
    options = {"data_dir": data_dir, "num_shards": 1, "version": "2.0.0"}
    return scd.create("old_label", like="old_label", source=grown, **options)


def create_later(name, top, data_dir):
    """The calls from which 98e1d01 prepared tests/released/98e1d01, in formats 3 and 4."""
    studies = "id,plot,grade,side,a,b\n" + "".join(
        f"im{n},p{n // 2},{'xy'[n // 2]},{'lr'[n // 2]},{n // 2},2.5\n" for n in range(4)
    )
    (top / "studies.csv").write_text(studies)
    (top / "boxes.csv").write_text(
        "id,x,y,w,h\n" + "".join(f"im{n},2,1,4,{4 + n}\n" for n in range(4))
    )
    table = {"table": top / "studies.csv", "id": "id", "group": "plot"}
    arguments = {
        "void": {"target": scd.MaskFiles(top / "void"), "resolutions": "original_tile8"},
        "boxes": {"target": scd.Boxes(["x", "y", "w", "h"], "xywh"), "table": top / "boxes.csv"},
        "studies": {"target": scd.Value(["a", "b"]), "per": "plot", **table},
        "two_labels": {"target": [scd.Label("grade"), scd.Label("side")], **table},
    }[name]
    options = {"images": top / "images", "data_dir": data_dir, "num_folds": 2, "num_shards": 1}
    return scd.create(name, **options, **arguments)
