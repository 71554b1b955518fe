"""Runs each command of docs/create.md, and reads its source again with other libraries."""

import ast
import functools
import json
import re
import shlex
import shutil
import types
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from pycocotools import mask as coco_mask

import sartorius_cassava_datasets as scd
from tests.creation import look_alikes
from tests.creation.making import classes_of, objects_of, save, training_examples

PAGE = (Path(__file__).parents[2] / "docs/create.md").read_text()
COMMANDS = {
    words[2]: words[1:]
    for line in re.search(r"```sh\n(.*?)```", PAGE, re.S)[1].replace("\\\n", "").splitlines()
    if (words := shlex.split(line, comments=True))
}


def table(file="train.csv"):
    return pd.read_csv(file, dtype=str, keep_default_na=False)


def painted(text, example, order):
    height, width = example["original_size"]
    flat = np.zeros(height * width, np.uint8)
    for start, length in np.array(text.split(), int).reshape(-1, 2):
        flat[start - 1 : start - 1 + length] = 1
    return flat.reshape((height, width), order=order)


def rows_of(stored, frame):
    """Pairs each example with its row, and checks that neither side has more."""
    assert sorted(stored) == sorted(frame.iloc[:, 0])
    return [(stored[row.iloc[0]], row) for _, row in frame.iterrows()]


def check_salt(stored, classes):
    for example, row in rows_of(stored, table()):
        assert (example["mask"][..., 0] == painted(row["rle_mask"], example, "F")).all()
        file = np.asarray(Image.open(f"train/masks/{row['id']}.png"))
        assert (example["mask"][..., 0] == (file > 0)).all()
        assert (example["image"] == Image.open(f"train/images/{row['id']}.png")).all()


def check_nuclei(stored, classes):
    assert sorted(stored) == sorted(folder.name for folder in Path("stage1_train").iterdir())
    for key, example in stored.items():
        files = sorted(Path("stage1_train", key, "masks").iterdir())
        for mask, file in zip(objects_of(example), files, strict=True):
            assert np.array_equal(mask, np.asarray(Image.open(file)) > 0)
        pixels = np.asarray(Image.open(f"stage1_train/{key}/images/{key}.png"))
        assert (example["image"] == pixels[..., :3]).all()
    assert max(example["instance_map"].max() for example in stored.values()) > 255


def check_ships(stored, classes):
    groups = table("train_ship_segmentations_v2.csv").groupby("ImageId")["EncodedPixels"]
    assert len(stored) == len(groups)
    for key, texts in groups:
        wanted = [painted(text, stored[key], "F") for text in texts if text]
        assert np.array_equal(objects_of(stored[key]), wanted)


def check_tract(stored, classes):
    assert classes == ["large_bowel", "small_bowel", "stomach"]
    assert len(table()) == 3 * len(stored)
    for key, organ, text in table().itertuples(index=False):
        example = stored[key]
        assert (example["mask"][..., classes.index(organ)] == painted(text, example, "C")).all()
        (file,) = Path("train").glob(f"*/{key[:-11]}/scans/{key[-10:]}_*")
        assert example["image"].dtype == np.uint16
        assert (example["image"][..., 0] == np.asarray(Image.open(file))).all()
    check_groups(stored, "case")


def check_coco(stored, classes):
    files = [json.loads(file.read_text()) for file in Path("annotations").rglob("*.json")]
    assert len(stored) == sum(len(data["images"]) for data in files)
    for data in files:
        names = {category["id"]: category["name"] for category in data["categories"]}
        assert classes == [names[number] for number in sorted(names)]
        records = data["annotations"]
        records = list(records.values()) if isinstance(records, dict) else records
        for image in data["images"]:
            example = stored[Path(image["file_name"]).stem]
            own = [record for record in records if record["image_id"] == image["id"]]
            for record, mask in zip(own, objects_of(example), strict=True):
                parts = coco_mask.frPyObjects(record["segmentation"], *mask.shape)
                whole = coco_mask.merge(parts) if isinstance(parts, list) else parts
                assert (mask == coco_mask.decode(whole)).all()
            labels = [classes[number] for number in example["instances"]["label"]]
            assert labels == [names[record["category_id"]] for record in own]
            assert list(example["instances"]["is_crowd"]) == [record["iscrowd"] for record in own]


def check_one_hot(stored, classes):
    assert classes == list(table().columns[1:])
    for example, row in rows_of(stored, table()):
        assert row[classes[example["label"]]] == "1"


def check_lists(stored, classes, file="train.csv"):
    for example, row in rows_of(stored, table(file)):
        assert {classes[n] for n in np.flatnonzero(example["labels"])} == set(row.iloc[1].split())


def check_imet(stored, classes):
    assert classes == [str(number) for number in range(3474)]
    check_lists(stored, classes, "train-from-kaggle.csv")


def check_groups(stored, name):
    pairs = {(example[name], int(example["fold"])) for example in stored.values()}
    assert len(pairs) == len(dict(pairs))


def check_catheters(stored, classes):
    assert sorted(classes) == sorted(table().columns[1:-1])
    for example, row in rows_of(stored, table()):
        assert list(example["labels"]) == [int(row[name]) for name in classes]
        assert example["PatientID"].decode() == row["PatientID"]
    check_groups(stored, "PatientID")


def check_retinas(stored, classes):
    for example, row in rows_of(stored, table()):
        assert classes[example["label"]] == row["diagnosis"]


def check_melanoma(stored, classes):
    for example, row in rows_of(stored, table()):
        assert classes[example["label"]] == row["target"]
        assert example["sex"].decode() == row["sex"]
        np.testing.assert_equal(example["age_approx"], float(row["age_approx"] or "nan"))
    check_groups(stored, "patient_id")


def check_pets(stored, classes):
    for example, row in rows_of(stored, table()):
        assert example["value"] == int(row["Pawpularity"])


def check_folders(stored, classes):
    wanted = {file.stem: file.parent.name for file in Path("train").rglob("*.jpg")}
    assert {key: classes[example["label"]] for key, example in stored.items()} == wanted
    assert classes == sorted(classes)


def check_biomass(stored, classes):
    wide = pd.read_csv("train.csv").pivot(
        index="image_path", columns="target_name", values="target"
    )
    assert classes == list(wide.columns)
    for example, row in rows_of(stored, wide.reset_index()):
        assert list(example["values"]) == list(row[classes].astype(np.float32))


def check_values(stored, classes, file="train.csv"):
    for example, row in rows_of(stored, table(file)):
        assert list(example["values"]) == [np.float32(row[name]) for name in classes]


def check_traits(stored, classes):
    assert classes == [f"X{number}_mean" for number in (4, 11, 18, 26, 50, 3112)]
    check_values(stored, classes)
    inputs = table("test.csv").columns[1:]
    for example, row in rows_of(stored, table()):
        assert [example[name] for name in inputs] == [np.float32(row[name]) for name in inputs]
        assert "X4_sd" not in example


def check_sea_lions(stored, classes):
    assert classes == list(table("Train/train.csv").columns[1:])
    check_values(stored, classes, "Train/train.csv")


def check_graphemes(stored, classes):
    for name in ("grapheme_root", "vowel_diacritic", "consonant_diacritic"):
        names = sorted(set(table()[name]), key=int)
        assert all(names[example[name]] == row[name] for example, row in rows_of(stored, table()))


def check_breasts(stored, classes):
    for example, row in rows_of(stored, table().set_index("image_id").reset_index()):
        assert classes[example["label"]] == row["cancer"]
        assert example["laterality"].decode() == row["laterality"]
    check_groups(stored, "patient_id")


def check_lesions(stored, classes):
    for example, row in rows_of(stored, table("train-metadata.csv")):
        assert classes[example["label"]] == row["target"]
        assert example["sex"].decode() == row["sex"]
        assert "iddx_1" not in example
    check_groups(stored, "patient_id")


def check_whales(stored, classes):
    for example, row in rows_of(stored, table()):
        assert classes[example["label"]] == row.iloc[-1]


def check_boxes(stored, corners):
    """`corners` has the left, top, right and bottom of each image's boxes, in pixels."""
    assert set(corners) <= set(stored)
    for key, example in stored.items():
        size = np.tile(example["original_size"], 2)
        wanted = np.reshape(corners.get(key, []), (-1, 4))[:, [1, 0, 3, 2]].astype(float)
        found = np.reshape(example["objects"]["bbox"], (-1, 4)) * size
        np.testing.assert_allclose(found, wanted.clip(0, size), atol=0.01)


def corners_of(boxes):
    return [[x, y, x + width, y + height] for x, y, width, height in boxes]


def check_wheat(stored, classes):
    assert len(stored) == len(list(Path("train").iterdir()))
    cells = table().groupby("image_id")["bbox"]
    check_boxes(stored, {key: corners_of(map(json.loads, texts)) for key, texts in cells})


def check_chests(stored, classes):
    groups = pd.read_csv("train.csv").dropna().groupby("image_id")
    check_boxes(stored, {key: rows.iloc[:, -4:].to_numpy() for key, rows in groups})
    for key, rows in groups:
        assert [classes[n] for n in stored[key]["objects"]["label"]] == list(rows["class_name"])


def check_reef(stored, classes):
    cells = table().set_index("image_id")["annotations"].map(ast.literal_eval)
    check_boxes(stored, {key: corners_of(map(dict.values, boxes)) for key, boxes in cells.items()})
    check_groups(stored, "sequence")


def check_pneumonia(stored, classes):
    groups = pd.read_csv("stage_2_train_labels.csv").groupby("patientId")
    check_boxes(
        stored, {k: corners_of(rows.dropna().iloc[:, 1:5].to_numpy()) for k, rows in groups}
    )


def check_voc(stored, classes):
    sides = {"xmin": 1, "ymin": 1, "xmax": 0, "ymax": 0}
    corners = {}
    for file in Path("Annotations").iterdir():
        boxes = ElementTree.parse(file).findall("object/bndbox")
        corners[file.stem] = [[float(b.findtext(k)) - n for k, n in sides.items()] for b in boxes]
    check_boxes(stored, corners)


def check_cones(stored, classes):
    assert classes == ["cone", "cube"]
    corners = {}
    for file in (*Path("train/labels").iterdir(), *Path("valid/labels").iterdir()):
        boxes = np.array(file.read_text().split(), float).reshape(-1, 5)[:, 1:]
        boxes *= np.tile(stored[file.stem]["original_size"][::-1], 2)
        corners[file.stem] = corners_of(np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, 2:]]))
    check_boxes(stored, corners)
    videos = {(key.partition("_mp4")[0], int(example["fold"])) for key, example in stored.items()}
    assert len(videos) == len(dict(videos))


LAYOUTS = {
    "salt": (look_alikes.salt, "other/tgs-salt", check_salt),
    "salt_files": (look_alikes.salt, "other/tgs-salt", check_salt),
    "nuclei": (look_alikes.nuclei, "other/data-science-bowl-2018", check_nuclei),
    "ships": (look_alikes.ships, "other/airbus-ships", check_ships),
    "coco_val": (look_alikes.coco, "other/coco", check_coco),
    "cells": (look_alikes.cells, "livecell/LIVECell_dataset_2021", check_coco),
    "apples_2020": (look_alikes.apples_2020, "other/plant-pathology-2020", check_one_hot),
    "apples_2021": (look_alikes.apples_2021, "other/plant-pathology-2021", check_lists),
    "imet": (look_alikes.imet, "other/imet-2021", check_imet),
    "catheters": (look_alikes.catheters, "other/ranzcr-clip", check_catheters),
    "retinas": (look_alikes.retinas, "other/aptos-2019", check_retinas),
    "melanoma": (look_alikes.melanoma, "other/siim-isic-melanoma", check_melanoma),
    "pets": (look_alikes.pets, "other/petfinder-pawpularity", check_pets),
    "cassava_2019": (look_alikes.cassava_2019, "cassava-disease", check_folders),
    "tract": (look_alikes.tract, "other/uw-madison", check_tract),
    "biomass": (look_alikes.biomass, "other/csiro-biomass", check_biomass),
    "traits": (look_alikes.traits, "other/planttraits2024", check_traits),
    "sea_lions": (look_alikes.sea_lions, "other/sea-lions", check_sea_lions),
    "graphemes": (look_alikes.graphemes, "other/bengaliai-cv19", check_graphemes),
    "breasts": (look_alikes.breasts, "other/rsna-breast-patients", check_breasts),
    "lesions": (look_alikes.lesions, "other/isic-2024", check_lesions),
    "humpbacks": (look_alikes.humpbacks, "other/humpback-whale", check_whales),
    "whales": (look_alikes.whales, "other/happy-whale", check_whales),
    "wheat": (look_alikes.wheat, "other/global-wheat-detection", check_wheat),
    "chests": (look_alikes.chests, "other/vinbigdata", check_chests),
    "reef": (look_alikes.reef, "other/great-barrier-reef", check_reef),
    "pneumonia": (look_alikes.pneumonia, "other/rsna-pneumonia", check_pneumonia),
    "pascal": (look_alikes.voc, "other/pascal-voc", check_voc),
    "cones": (look_alikes.cones, "other/yolo-cones", check_cones),
}
# The images that a real sample lacks: a table, and where each of its rows has its image.
SAMPLE = "sample_submission.csv"
TO_DRAW = {
    "biomass": [("test.csv", "{image_path}")],
    "traits": [("train.csv", "train_images/{id}.jpeg"), ("test.csv", "test_images/{id}.jpeg")],
    "sea_lions": [(SAMPLE, "Test/{test_id}.jpg")],
    "graphemes": [("test.csv", "test/{image_id}.png")],
    "breasts": [("test.csv", "test_images/{patient_id}/{image_id}.png")],
    "lesions": [("test-metadata.csv", "test-image/{isic_id}.jpg")],
    "humpbacks": [(SAMPLE, "test/{Image}")],
    "whales": [("train.csv", "train_images/{image}"), (SAMPLE, "test_images/{image}")],
    "reef": [("train.csv", look_alikes.REEF_IMAGE, (720, 1280))],
}


def run_and_check(name, run_scd, data_dir):
    """Two folds, since the smallest real samples have two images."""
    if name in COMMANDS:
        run = run_scd(*COMMANDS[name], "--data-dir", data_dir, "--num-folds", 2, "--num-shards", 1)
        assert run.code == 0, run.stderr
        assert "Decisions for" in run.stderr
    else:
        create = functools.partial(scd.create, data_dir=data_dir, num_folds=2)
        package = types.SimpleNamespace(create=create, Runs=scd.Runs)
        code = re.search(r"```python\n(# UW-Madison.*?)```", PAGE, re.S)[1]
        exec(code, {"scd": package, "pd": pd, "Path": Path})
    LAYOUTS[name][2](training_examples(name, data_dir), classes_of(name, data_dir))


def test_every_documented_command_is_run():
    assert set(COMMANDS) == set(LAYOUTS) - {"tract"}


@pytest.mark.parametrize("name", LAYOUTS)
def test_look_alike(name, run_scd, source, data_dir):
    LAYOUTS[name][0](source)
    run_and_check(name, run_scd, data_dir)


@pytest.mark.parametrize("name", LAYOUTS)
def test_real_folder(name, run_scd, source, data_dir, real_data, monkeypatch):
    folder = real_data / LAYOUTS[name][1]
    if not folder.exists():
        pytest.skip(f"there is no {folder}")
    if [path.name for path in folder.iterdir()] == ["train.csv"]:  # Real rows, drawn images.
        (source / "train.csv").write_bytes((folder / "train.csv").read_bytes())
        for key in table().iloc[:, 0]:
            save(source / f"train/{key}.jpg")
    elif name in TO_DRAW:
        for file in (path for path in folder.rglob("*") if path.is_file()):
            (copy := source / file.relative_to(folder)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)
        if TO_DRAW[name][0][0] == "train.csv":  # No image is real, so some of the rows will do.
            table().iloc[::12].to_csv("train.csv", index=False)
        for arguments in TO_DRAW[name]:
            look_alikes.draw_missing(source, *arguments)
    else:
        monkeypatch.chdir(folder)
    run_and_check(name, run_scd, data_dir)


@pytest.mark.parametrize(
    "name",
    ["salt", "ships", "apples_2020", "apples_2021", "imet", "catheters", "retinas", "melanoma",
     "pets", "cassava_2019"],
)  # fmt: skip
def test_the_suggested_command_builds_the_same(name, run_scd, source, data_dir):
    LAYOUTS[name][0](source)
    words = COMMANDS[name]
    kept = [
        n for n, word in enumerate(words) if word in ("--images", "--table", "--keep", "--classes")
    ]
    given = [word for n in kept for word in words[n : n + 2] if words[n] != "--classes"]
    run = run_scd("create", name, *given, "--data-dir", data_dir, "--num-folds", 2)
    assert run.code == 0
    assert not data_dir.exists()
    (command,) = re.findall(r"^  scd (.*)", run.stdout, re.M)
    assert run_scd(*shlex.split(command)).code == 0
    check = functools.partial(check_lists, file=given[3]) if name == "imet" else LAYOUTS[name][2]
    check(training_examples(name, data_dir), classes_of(name, data_dir))


@pytest.mark.parametrize("name", list(LAYOUTS)[list(LAYOUTS).index("biomass") :])
def test_the_suggested_command_has_the_documented_flags(name, run_scd, source):
    LAYOUTS[name][0](source)
    documented = dict(zip(COMMANDS[name][2::2], COMMANDS[name][3::2], strict=True))
    places = {flag: documented.get(flag) for flag in ("--images", "--table", "--test")}
    places["--images"] = places["--images"] or ("JPEGImages" if name == "pascal" else ".")
    given = [word for pair in places.items() if pair[1] for word in pair]
    (command,) = re.findall(r"^  scd (.*)", run_scd("create", name, *given).stdout, re.M)
    words = shlex.split(command.replace(f"{source}/", ""))
    assert documented.items() <= dict(zip(words[2::2], words[3::2], strict=True)).items()
