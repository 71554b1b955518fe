"""Downloads with habits of their own, from `create` to training and a submission."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

import sartorius_cassava_datasets as scd
from tests.creation.making import (
    SIZE,
    block,
    classes_of,
    runs_text,
    save,
    training_examples,
    write_rows,
)

pytestmark = pytest.mark.filterwarnings("ignore::sartorius_cassava_datasets.DataWarning")

NAME = "things/original_fold0"


@pytest.fixture
def numbered(source):
    """Training and test images that both count from 0."""
    for path in (*(f"train/{n}.png" for n in range(4)), "test/0.png", "test/9.png"):
        save(source / path)
    return pd.DataFrame({"id": range(4)})


def test_blank_values_of_test_images_are_not_relabelled(create, numbered, data_dir):
    create(scd.Value("age"), table=numbered.assign(age=[1, 2, 3, 4]), test="test")
    create(scd.Value("age"), "others", table=numbered.assign(age=[1, 2, 7, 4]), test="test")
    assert scd.diff("things", "others", data_dir).relabelled == ["2"]


def test_a_test_images_label_never_reaches_a_training_image(create, numbered, data_dir):
    create(scd.Value("age"), table=numbered.assign(age=[1, 2, 3, 4]), test="test")

    def values(split, image_id):
        labels = pd.DataFrame({"image_id": [image_id], "value": [50]})
        items = scd.data_source("things/original", split=split, data_dir=data_dir, labels=labels)
        return sorted(item["value"] for item in items)

    with pytest.raises(scd.DataError, match=r"lists '0'.*in 'test'.*another split"):
        values("all", 0)
    assert values("all", 9) == [1, 2, 3, 4, 50]
    assert values("fold0+fold1", 0) == [2, 3, 4, 50]


def test_several_labels_are_read_as_to_frame_gives_them(create, numbered, data_dir):
    table = numbered.assign(tags=["bare ground;road", "", "road", "bare ground"])
    create(scd.MultiLabel("tags", ";"), table=table)
    frame = scd.to_frame(NAME, data_dir)
    frame.at[frame.index[frame["image_id"] == "2"][0], "labels"] = ("bare ground",)
    items = scd.data_source("things/original", split="all", data_dir=data_dir, labels=frame)
    found = {item["image_id"]: item["labels"].tolist() for item in items}
    assert found == {b"0": [1, 1], b"1": [0, 0], b"2": [1, 0], b"3": [1, 0]}
    with pytest.warns(scd.DataWarning, match="has no rows"):
        scd.data_source(NAME, split="train", data_dir=data_dir, labels=frame[:0])


def test_extra_objects_get_the_main_datasets_classes(create, source, data_dir):
    for name, classes in (("things", ["cat", "dog"]), ("others", ["dog", "cat"])):
        files = [save(source / name / f"{n}.png").name for n in range(4)]
        dog = {"category_id": classes.index("dog"), "segmentation": [[1, 1, 9, 1, 9, 9, 1, 9]]}
        size = {"height": SIZE[0], "width": SIZE[1]}
        coco = {
            "images": [{"id": n, "file_name": file, **size} for n, file in enumerate(files)],
            "categories": [{"id": n, "name": each} for n, each in enumerate(classes)],
            "annotations": [{"id": n, "image_id": n, **dog} for n in range(4)],
        }
        (source / f"{name}.json").write_text(json.dumps(coco))
        create(scd.Coco(f"{name}.json"), name, images=name)
    items = scd.data_source(NAME, split="train", data_dir=data_dir, extra={"others/original": 0.5})
    assert {(item["index"] < 0, *item["instances"]["label"]) for item in items} == {(0, 1), (1, 1)}


def test_a_sample_that_joins_image_and_class(create, numbered, source, data_dir):
    classes = ["Fish", "Star_Fish"]
    table = numbered.assign(kind=classes * 2, runs=runs_text(block(1), "columns"))
    ids = [f"{image}.png_{name}" for image in (9, 0) for name in classes[::-1]]
    write_rows(source / "sample_submission.csv", ["Image_Label", "Runs"], [[i, "1 1"] for i in ids])
    create(scd.Runs("runs", order="columns", classes="kind"), table=table, test="test")
    mask = np.stack([block(2), 0 * block(2)], axis=2)
    scd.write_submission(NAME, {"0": mask, "9": mask}, "out.csv", data_dir=data_dir)
    runs = ["", runs_text(block(2), "columns")] * 2
    written = pd.read_csv("out.csv", keep_default_na=False).to_dict("list")
    assert written == {"Image_Label": ids, "Runs": runs}
    truth = {i: e["mask"] for i, e in training_examples(NAME, data_dir).items() if e["fold"] == 0}
    scd.write_submission(NAME, truth, "out.csv", split="validation", data_dir=data_dir)
    assert float(scd.score(NAME, "out.csv", data_dir=data_dir)) == 1


def test_an_empty_mask_is_spelled_as_in_the_sample(create, numbered, source, data_dir):
    write_rows(source / "sample_submission.csv", ["id", "runs"], [["0", "-1"], ["9", "-1"]])
    create(scd.Runs("runs", order="rows"), table=numbered.assign(runs="1 2"), test="test")
    scd.write_submission(NAME, {"0": block(0) * 0, "9": block(0)}, "out.csv", data_dir=data_dir)
    lines = (source / "out.csv").read_text().splitlines()
    assert lines == ["id,runs", "0,-1", f"9,{runs_text(block(0), 'rows')}"]


def test_images_without_a_row_may_be_empty_masks(create, numbered, data_dir):
    table = numbered.assign(kind=["1", "2", "1", ""], runs=["1 2", "1 2", "1 2", ""])
    target = scd.Runs("runs", order="rows", classes="kind")
    with pytest.raises(scd.DataError, match=r"'3.png'.*--unlisted empty"):
        create(target, "others", table=table[:3])
    create(target, table=table)
    mask = training_examples(NAME, data_dir)["3"]["mask"]
    assert mask.shape == (*SIZE, 2) and not mask.any()


@pytest.mark.parametrize("folder", ["", "masks/"])
def test_a_pattern_into_a_zip_in_a_zip(folder, create, numbered, source, data_dir):
    for n in range(4):
        save(source / f"masks/{n}_mask.gif", block(n) * 255)
    shutil.make_archive("masks", "zip", ".", "masks")
    shutil.rmtree("masks")
    whole = shutil.make_archive("../whole", "zip", ".")
    create(scd.MaskFiles(f"{whole}/masks.zip/{folder}{{id}}_mask.gif"), images=f"{whole}/train")
    found = training_examples(NAME, data_dir)
    assert all(np.array_equal(found[str(n)]["mask"][..., 0], block(n)) for n in range(4))


@pytest.mark.parametrize("values", [[255], [1, 2, 3]])
def test_gif_masks_whose_palettes_differ(values, create, numbered, source, data_dir):
    masks = [block(n) * values[n % len(values)] for n in range(3)]
    masks.append(np.full(SIZE, values[-1], np.uint8))
    for n, mask in enumerate(masks):
        save(source / f"masks/{n}.gif", mask)
    create(scd.MaskFiles("masks"))
    found = training_examples(NAME, data_dir)
    for n, mask in enumerate(masks):
        key, wanted = ("class_map", mask) if values[1:] else ("mask", mask > 0)
        assert np.array_equal(found[str(n)][key][..., 0], wanted)


def test_class_folders_with_a_folder_of_images_each(create, source, data_dir):
    for n in range(4):
        save(source / f"train/{('ill', 'well')[n % 2]}/images/{n}.png")
    create(scd.Label())
    labels = {key: e["label"] for key, e in training_examples(NAME, data_dir).items()}
    assert labels == {"0": 0, "1": 1, "2": 0, "3": 1}
    assert classes_of(NAME, data_dir) == ["ill", "well"]
