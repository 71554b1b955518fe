import json
import shutil

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_datasets as tfds
from PIL import Image, ImageDraw

import sartorius_cassava_datasets as scd
from tests.helpers import HUBMAP, edit_row, paint_runs, read_csv

SLUG = "hubmap-organ-segmentation"


def test_runs_go_down_the_columns(download, tmp_path):
    source = download(HUBMAP)
    row = edit_row(
        source / "train.csv", 0, img_height=3, img_width=5, rle="2 3 15 1", age="", sex="Female",
        organ="Large Intestine", pixel_size="0,4945",
    )  # fmt: skip
    Image.new("RGB", (5, 3)).save(source / f"train_images/{row['id']}.tiff")
    examples = tfds.load(
        f"{HUBMAP}/original", split="all", data_dir=tmp_path, builder_kwargs={"source": source}
    )
    example = next(e for e in examples.as_numpy_iterator() if e["image_id"].decode() == row["id"])
    assert example["mask"][..., 0].tolist() == [[0, 1, 0, 0, 0], [1, 0, 0, 0, 0], [1, 0, 0, 0, 1]]
    assert example["runs"].tolist() == [[2, 3], [15, 1]]
    assert (example["organ"], example["sex"], example["age"]) == (1, 0, -1)
    assert example["pixel_size"] == np.float32(0.4945)


def test_resized_masks_and_images_keep_one_geometry(prepare, dummy_data):
    rows = {row["id"]: row for row in read_csv(dummy_data / SLUG / "train.csv")}
    data_dir = prepare(f"{HUBMAP}/64px")
    for example in tfds.load(f"{HUBMAP}/64px", split="fold0+fold1", data_dir=data_dir):
        row = rows[example["image_id"].numpy().decode()]
        size = int(row["img_height"]), int(row["img_width"])
        mask = paint_runs(row["rle"], *size, down_columns=True)[..., None]
        np.testing.assert_array_equal(example["mask"], tf.image.resize(mask, (64, 64), "nearest"))
        picture = Image.open(dummy_data / SLUG / f"train_images/{row['id']}.tiff")
        expected = np.asarray(picture.resize((64, 64), Image.Resampling.BICUBIC), float)
        assert np.abs(example["image"].numpy() - expected).mean() < 0.5
        assert tuple(example["original_size"]) == size


def test_test_images_have_the_columns_of_test_csv(prepare, dummy_data):
    rows = {row["id"]: row for row in read_csv(dummy_data / SLUG / "test.csv")}
    organs = ["kidney", "largeintestine", "lung", "prostate", "spleen"]
    for example in scd.data_source(
        f"{HUBMAP}/64px", split="test", data_dir=prepare(f"{HUBMAP}/64px")
    ):
        row = rows.pop(example["image_id"].decode())
        assert organs[example["organ"]] == row["organ"]
        assert (example["sex"], example["age"], example["fold"]) == (-1, -1, -1)
    assert not rows


def test_runs_that_a_spreadsheet_cut_are_refused(download, tmp_path):
    source = download(HUBMAP)
    edit_row(source / "train.csv", 3, rle=("1 1 " * 9000)[:32767])
    with pytest.raises(scd.DataError, match=r"row 5: .*where a spreadsheet cuts"):
        scd.build(f"{HUBMAP}/32px", source=source, data_dir=tmp_path / "data")


def test_real_rows_agree_with_their_polygons(real_data, tmp_path):
    tables, source = real_data / "hubmap-tables", tmp_path / "source"
    (source / "train_images").mkdir(parents=True)
    shutil.copyfile(tables / "train.csv", source / "train.csv")
    rows = read_csv(tables / "train.csv")
    for number, row in enumerate(rows):
        picture = Image.new("L", (int(row["img_width"]), int(row["img_height"])), number)
        picture.save(source / f"train_images/{row['id']}.tiff", compression="packbits")
    scd.build(f"{HUBMAP}/original", source=source, data_dir=tmp_path)
    only = tfds.decode.PartialDecoding({"image_id", "mask"})
    examples = tfds.data_source(f"{HUBMAP}/original", split="all", data_dir=tmp_path, decoders=only)
    assert len(examples) == len(rows) == 23
    for example in examples:
        mask = example["mask"][..., 0] > 0
        drawn = Image.new("1", mask.shape[::-1])
        polygons = tables / f"train_annotations/{example['image_id'].decode()}.json"
        for polygon in json.loads(polygons.read_text()):
            ImageDraw.Draw(drawn).polygon([tuple(point) for point in polygon], fill=1)
        assert np.count_nonzero(mask & drawn) / np.count_nonzero(mask | drawn) >= 0.97
