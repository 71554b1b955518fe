"""Files that plain TensorFlow wrote are explained, read and imported without any help."""

import json

import numpy as np
import pytest
import tensorflow_datasets as tfds
from PIL import Image

import sartorius_cassava_datasets as scd
from tests.tfrecord_tools import plain
from tests.tfrecord_tools.helpers import assert_same, run_parser, shapes_of

ARRAYS = {
    "kaggle": {"image": ("JPEG", "uint8", (512, 512, 3), False)},
    "raw": {"image": ("raw", "uint8", (192, 192, 3), True)},
    "jpeg": {"image": ("JPEG", "uint8", (60, 80, 3), False)},
    "dense": {
        "image": ("raw", "float32", (520, 704, 3), True),
        "label": ("raw", "uint8", (520, 704, None), True),
    },
    "tensor": {
        "image": ("tensor", "float32", (640, 640, 3), False),
        "mask": ("tensor", "float32", (640, 640, 1), False),
    },
}
every_layout = pytest.mark.parametrize("name", plain.WRITERS)


def static_shapes(name, expected):
    return dict.fromkeys(expected[0], ()) | {key: facts[2] for key, facts in ARRAYS[name].items()}


@every_layout
def test_inspect_explains_the_layout_and_its_parser_reads_it(name, layout, run_scd):
    folder, expected = layout(name)
    run = run_scd("inspect", folder, "--json")
    report = json.loads(run.stdout)
    assert (run.code, report["records"], report["findings"]) == (0, len(expected), [])
    assert report["keys"].keys() == expected[0].keys()
    for key, facts in ARRAYS[name].items():
        found = report["keys"][key]
        assert (found["encoding"], found["dtype"], tuple(found["shape"]), found["guess"]) == facts
    dataset = run_parser(report["parser"])
    assert shapes_of(dataset) == static_shapes(name, expected)
    assert_same(dataset, expected)


@every_layout
def test_read_tfrecords_decodes_the_layout(name, layout):
    folder, expected = layout(name)
    dataset = scd.read_tfrecords(f"{folder}/*")
    assert shapes_of(dataset) == static_shapes(name, expected)
    assert len(dataset) == len(expected)
    assert_same(dataset, expected)


@pytest.mark.parametrize(
    ("name", "splits", "supervised"),
    [
        ("kaggle", {"train": 4}, ("image", "target")),
        ("raw", {"train": 5}, ("image", "target")),
        ("jpeg", {"train": 4, "validation": 4}, ("image", "label")),
        ("dense", {"train": 2}, ("image", "label")),
        ("tensor", {"train": 2}, ("image", "mask")),
    ],
)
def test_an_import_loads_with_tfds_and_verifies(
    name, splits, supervised, layout, run_scd, tmp_path
):
    folder, expected = layout(name)
    assert run_scd("import", folder, "--name", "theirs", "--data-dir", tmp_path).code == 0
    config = tfds.ReadConfig(interleave_cycle_length=1)
    dataset, info = tfds.load(
        "theirs:1.0.0",
        split="+".join(splits),
        data_dir=tmp_path,
        with_info=True,
        read_config=config,
    )
    assert {split: facts.num_examples for split, facts in info.splits.items()} == splits
    assert info.supervised_keys == supervised
    assert shapes_of(dataset) == static_shapes(name, expected)
    assert_same(dataset, expected)
    assert run_scd("verify", "theirs", "--data-dir", tmp_path).code == 0
    first = scd.data_source("theirs", split="train", data_dir=tmp_path)[0]
    assert first["image"].shape == expected[0]["image"].shape


def test_the_text_names_the_label_counts_it_and_ends_in_a_parser(layout, run_scd):
    folder, expected = layout("raw")
    text = run_scd("inspect", folder).stdout
    assert "5 records (0.6 MB) in 5 files" in text
    assert "int64  in 5 of 5 records, range 0 to 4" in text
    assert "counts: 0: 1, 1: 1, 2: 1, 3: 1, 4: 1" in text
    assert "raw buffer, uint8 (192, 192, 3)" in text
    assert "a guess, from the `raw` layout" in text
    assert_same(run_parser(text[text.index("# A parser to paste") :]), expected)


def test_the_grid_shows_the_images(layout, run_scd, tmp_path):
    folder, expected = layout("raw")
    assert run_scd("inspect", folder, "--out", tmp_path / "grid.png").code == 0
    sheet = np.asarray(Image.open(tmp_path / "grid.png"))
    for column, row in enumerate(expected):
        tile = sheet[50:306, 16 + 266 * column :][:, :256]
        assert np.abs(tile.mean(axis=(0, 1)) - row["image"].mean(axis=(0, 1))).max() < 2


def test_the_grid_shows_masks_where_they_are(layout, run_scd, tmp_path):
    folder, expected = layout("dense")
    assert run_scd("inspect", folder, "--out", tmp_path / "grid.png", "--count", 1).code == 0
    drawn = np.asarray(Image.open(tmp_path / "grid.png"))[50:239, 282:538].any(axis=2)
    wanted = Image.fromarray(expected[0]["label"].any(axis=2)).resize((256, 189))
    assert np.mean(drawn == np.asarray(wanted)) > 0.99
