"""Exports are read by plain TensorFlow, and compared with the download itself."""

import csv
import json

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import sartorius_cassava_datasets as scd
from sartorius_cassava_datasets.exports.export_records import export_records
from sartorius_cassava_datasets.io.serialized_tensors import parse_tensor, serialize_tensor
from sartorius_cassava_datasets.store.prepared import open_prepared
from tests.tfrecord_tools import plain
from tests.tfrecord_tools.helpers import described

CASSAVA = "cassava-leaf-disease-classification"
SARTORIUS = "sartorius-cell-instance-segmentation"


@pytest.fixture
def export(prepare, run_scd, tmp_path):
    def run(name, layout, *options):
        out = tmp_path / "out [1]"
        arguments = [name, "--layout", layout, "--out", out, "--data-dir", prepare(name)]
        result = run_scd("export", *arguments, *options)
        assert result.code == 0, result.stderr
        return out

    return run


def table(folder):
    with open(folder / "train.csv", newline="") as file:
        return list(csv.DictReader(file))


def labels(dummy_data):
    return {row["image_id"]: int(row["label"]) for row in table(dummy_data / CASSAVA)}


def resized(path, side):
    return np.asarray(Image.open(path).convert("RGB").resize((side, side), Image.BICUBIC), float)


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_kaggle_has_a_file_a_fold_with_its_count_in_the_name(export, dummy_data):
    out = export("cassava_leaf_disease/512px", "kaggle")
    assert names(out) == [f"ld_train0{fold}-6.tfrec" for fold in range(5)]
    rows = {row["image_name"].numpy().decode(): row for row in plain.read_kaggle(out.iterdir())}
    assert {name: int(row["target"]) for name, row in rows.items()} == labels(dummy_data)
    assert plain.count_from_names(out.iterdir()) == len(rows)
    for name in sorted(rows)[:5]:
        wanted = resized(dummy_data / CASSAVA / "train_images" / name, 512)
        assert np.abs(rows[name]["image"].numpy() - wanted).mean() < 2

    export("cassava_leaf_disease/512px", "kaggle", "--split", "test")
    unlabelled = plain.read_kaggle([out / "ld_test00-3.tfrec"], labelled=False)
    found = sorted(row["image_name"].numpy().decode() for row in unlabelled)
    assert found == names(dummy_data / CASSAVA / "test_images")


def test_raw_keeps_the_folds_and_names_the_one_that_validates(export, prepare, dummy_data):
    name = "cassava_leaf_disease/64px_raw_fold2"
    out = export(name, "raw")
    assert names(out) == [*(f"train0{fold}-6.tfrec" for fold in (0, 1, 3, 4)), "valid02-6.tfrec"]
    folds = {row.image_id: row.split for row in open_prepared(name, prepare(name)).examples}
    for path in out.iterdir():
        for row in plain.read_raw([path], 64):
            image_id = row["image_name"].numpy().decode()
            assert folds[image_id] == f"fold{path.name[6]}"
            assert row["target"] == labels(dummy_data)[image_id]
            wanted = resized(dummy_data / CASSAVA / "train_images" / image_id, 64)
            assert np.abs(row["image"].numpy() * 255 - wanted).mean() < 1


@pytest.mark.parametrize("config", ["original", "original_fold3"])
def test_jpeg_holds_the_sources_own_bytes_in_four_and_four_shards(export, dummy_data, config):
    out = export(f"cassava_leaf_disease/{config}", "jpeg")
    parts = [sorted(out.glob(pattern)) for pattern in ("train-*", "valid-*")]
    train, valid = (list(plain.read_jpeg(files)) for files in parts)
    assert (len(parts[0]), len(parts[1]), len(train), len(valid)) == (4, 4, 24, 6)
    images = dummy_data / CASSAVA / "train_images"
    wanted = {(images / name).read_bytes(): label for name, label in labels(dummy_data).items()}
    assert {row["image"].numpy(): int(row["label"]) for row in train + valid} == wanted
    for row in train + valid:
        assert row["pixels"].shape == [int(row[key]) for key in ("height", "width", "depth")]


def assert_dense_matches(out, download, white):
    cells = {}
    for row in table(download):
        cells.setdefault(row["id"], []).append([int(word) for word in row["annotation"].split()])
    images = {key: np.asarray(Image.open(download / "train" / f"{key}.png")) for key in cells}
    by_pixels = {image.tobytes(): key for key, image in images.items()}
    height, width = next(iter(images.values())).shape
    count = 0
    for row in plain.read_dense(out.iterdir(), height, width):
        pixels = np.rint(row["image"].numpy() * (255 / white)).astype(np.uint8)
        assert (pixels == pixels[..., :1]).all()
        annotations = cells[by_pixels[pixels[..., 0].tobytes()]]
        wanted = np.zeros((height * width, len(annotations)), np.uint8)
        for cell, runs in enumerate(annotations):
            for start, length in zip(runs[::2], runs[1::2], strict=True):
                wanted[start - 1 : start - 1 + length, cell] = 1
        assert np.array_equal(row["label"], wanted.reshape(height, width, -1))
        count += 1
    assert count == len(cells)


@pytest.mark.parametrize(
    ("config", "white", "files"),
    [
        ("original", 1, ["sartorius.tfrec"]),
        ("original_raw_fold0", 255, ["sartorius_train.tfrec", "sartorius_valid.tfrec"]),
    ],
)
def test_dense_holds_every_cell_whole(export, dummy_data, config, white, files):
    out = export(f"sartorius_cells/{config}", "dense", "--float-max", white)
    assert names(out) == files
    assert_dense_matches(out, dummy_data / SARTORIUS, white)


def test_tensor_holds_whole_images_with_their_masks(export, dummy_data):
    out = export("hubmap_organs/640px", "tensor", "--split", "fold1")
    assert names(out) == ["train01-5.tfrecords"]
    download = dummy_data / "hubmap-organ-segmentation"
    for row in plain.read_tensor(out.iterdir()):
        facts = (row["organ"].numpy().decode(), row["sex"].numpy().decode(), float(row["age"]))
        sources = [r for r in table(download) if (r["organ"], r["sex"], float(r["age"])) == facts]
        images = [resized(download / "train_images" / f"{r['id']}.tiff", 640) for r in sources]
        errors = [np.abs(row["image"].numpy() * 255 - image).mean() for image in images]
        assert min(errors) < 1
        source = sources[np.argmin(errors)]
        height, width = int(source["img_height"]), int(source["img_width"])
        mask, runs = np.zeros(height * width, np.uint8), list(map(int, source["rle"].split()))
        for start, length in zip(runs[::2], runs[1::2], strict=True):
            mask[start - 1 : start - 1 + length] = 1
        mask = tf.image.resize(mask.reshape(width, height).T[..., None], [640, 640], "nearest")
        assert np.mean(row["mask"].numpy() == mask.numpy()) > 0.999
    assert described(out)["findings"] == []


@pytest.mark.parametrize(
    ("name", "layout", "suggestion"),
    [
        ("cassava_leaf_disease/224px_fold1", "kaggle", "Export cassava_leaf_disease/512px_fold1 "),
        ("cassava_leaf_disease/original", "raw", "Export cassava_leaf_disease/512px "),
        ("cassava_leaf_disease/512px_fold0", "jpeg", "Export cassava_leaf_disease/original_fold0 "),
        ("cassava_leaf_disease/original_raw", "jpeg", "Export cassava_leaf_disease/original "),
        ("sartorius_cells/256px", "dense", "Export sartorius_cells/original "),
        ("hubmap_organs/512px", "tensor", "Export hubmap_organs/640px "),
        ("sartorius_cells", "tensor", "suits hubmap_organs/640px. For this dataset use sartorius"),
        ("hubmap_organs", "kaggle", "suits cassava_leaf_disease/512px."),
        ("hubmap_organs", "tensors", "only kaggle, raw, jpeg, dense and tensor"),
    ],
)
def test_an_unsuited_config_is_told_one_that_suits(run_scd, tmp_path, name, layout, suggestion):
    run = run_scd(
        "export", name, "--layout", layout, "--out", tmp_path / "o", "--data-dir", tmp_path
    )
    assert (run.code, suggestion in run.stderr) == (2, True), run.stderr
    assert names(tmp_path) == []


def test_nothing_is_overwritten_or_mixed_unasked(export, prepare, run_scd):
    name = "cassava_leaf_disease/64px_raw"
    out = export(f"{name}_fold2", "raw")
    (out / "notes.txt").write_text("mine")
    before = {path.name: path.read_bytes() for path in out.iterdir()}
    arguments = ["export", name, "--layout", "raw", "--out", out, "--data-dir", prepare(name)]
    refused = run_scd(*arguments)
    assert (refused.code, "--overwrite" in refused.stderr) == (2, True)
    assert {path.name: path.read_bytes() for path in out.iterdir()} == before

    result = json.loads(run_scd(*arguments, "--overwrite", "--json").stdout)
    assert result["removed"] == [str(out / "valid02-6.tfrec")]
    assert names(out) == ["notes.txt", *(f"train0{fold}-6.tfrec" for fold in range(5))]
    assert (out / "train02-6.tfrec").read_bytes() == before["valid02-6.tfrec"]


def test_splits_share_a_folder_only_if_they_share_no_image(export, prepare):
    name = "cassava_leaf_disease/64px_raw"
    out = export(f"{name}_fold2", "raw", "--split", "validation")
    for other, split in [(f"{name}_fold1", "train"), (name, "fold2")]:
        with pytest.raises(scd.UsageError, match=r"valid02-6\.tfrec already holds .*two splits"):
            export_records(other, "raw", out, data_dir=prepare(name), split=split)
    export(f"{name}_fold2", "raw", "--split", "train")
    assert names(out) == [*(f"train0{fold}-6.tfrec" for fold in (0, 1, 3, 4)), "valid02-6.tfrec"]


def test_an_interrupted_export_leaves_things_as_they_were(export, prepare, tmp_path):
    name = "cassava_leaf_disease/64px_raw"
    out = export(f"{name}_fold2", "raw")
    before = names(out)
    for folder in (out, tmp_path / "new/deeper"):
        steps = iter(range(20))

        def interrupt(total, steps=steps):
            if next(steps, None) is None:
                raise KeyboardInterrupt

        with pytest.raises(KeyboardInterrupt):
            export_records(
                name, "raw", folder, data_dir=prepare(name), overwrite=True, on_record=interrupt
            )
    assert (names(out), names(tmp_path)) == (before, [out.name])


def test_an_unknown_split_is_refused(prepare, tmp_path):
    name = "cassava_leaf_disease/64px_raw"
    with pytest.raises(scd.UsageError, match="only fold0"):
        export_records(name, "raw", tmp_path, data_dir=prepare(name), split="../x")


@pytest.mark.parametrize("shape", [(), (0, 3), (200,), (2, 3, 130)])
@pytest.mark.parametrize("dtype", ["float32", "uint8", "int64", "bool", "float16"])
def test_serialized_tensors_are_tensorflows_to_the_byte(shape, dtype):
    array = np.random.default_rng(0).integers(-9, 9, shape).astype(dtype)
    theirs = plain.tensor(array)
    assert serialize_tensor(array) == theirs
    np.testing.assert_array_equal(parse_tensor(theirs).to_array(), array, strict=True)
    assert parse_tensor(theirs[:-1]) is parse_tensor(theirs + b"\0") is None


@pytest.mark.parametrize("value", [-7, 2.5, True])
def test_tensors_from_make_tensor_proto_are_read_too(value):
    assert parse_tensor(tf.make_tensor_proto(value).SerializeToString()).to_array() == value
