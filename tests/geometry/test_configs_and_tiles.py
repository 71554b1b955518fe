"""Every geometry against Pillow, and against masks painted one pixel at a time."""

import itertools

import numpy as np
import pytest
import tensorflow_datasets as tfds
from PIL import Image

import sartorius_cassava_datasets as scd
from sartorius_cassava_datasets.builder.hidden_test_images import (
    check_test_is_current,
    open_test_images,
)
from tests.helpers import CASSAVA, HUBMAP, SARTORIUS, edit_row, paint_runs, read_csv, tree


def by_id(name, data_dir, split="all"):
    examples = scd.data_source(name, split=split, data_dir=data_dir)
    groups = itertools.groupby(examples, lambda example: example["image_id"].decode())
    return {image_id: list(group) for image_id, group in groups}


def sample_centres(mask, height, width):
    rows = [int((y + 0.5) * mask.shape[0] / height + 1e-9) for y in range(height)]
    columns = [int((x + 0.5) * mask.shape[1] / width + 1e-9) for x in range(width)]
    return mask[np.ix_(rows, columns)]


def reassemble(tiles, key):
    height, width = (max(t["window"][a] + t["window"][a + 2] for t in tiles) for a in (0, 1))
    whole, covered = (
        np.zeros((height, width, tiles[0][key].shape[2]), int),
        np.zeros((height, width)),
    )
    for tile in tiles:
        top, left, high, wide = tile["window"]
        whole[top : top + high, left : left + wide] = tile[key][:high, :wide]
        covered[top : top + high, left : left + wide] += 1
        assert not tile[key][high:].any() and not tile[key][:, wide:].any()
    assert (covered == 1).all()
    return whole


@pytest.mark.parametrize("config", ["24x40px", "max50px", "max500px", "0.7um", "0.25um_raw"])
def test_an_image_and_its_mask_have_the_size_that_the_name_asks_for(config, prepare, dummy_data):
    name, folder = f"{HUBMAP}/{config}", dummy_data / "hubmap-organ-segmentation"
    examples = by_id(name, prepare(name))
    for row in read_csv(folder / "train.csv")[:6]:
        height, width = int(row["img_height"]), int(row["img_width"])
        scale = {"max50px": 50 / max(height, width), "max500px": 1, "24x40px": None}.get(
            config, "um" in config and float(row["pixel_size"]) / float(config.partition("um")[0])
        )
        size = (round(height * scale), round(width * scale)) if scale else (24, 40)
        (example,) = examples[row["id"]]
        truth = paint_runs(row["rle"], height, width, down_columns=True)
        np.testing.assert_array_equal(example["mask"][..., 0], sample_centres(truth, *size))
        image = Image.open(folder / f"train_images/{row['id']}.tiff")
        expected = np.asarray(image.resize(size[::-1], Image.Resampling.BICUBIC), int)
        assert np.abs(example["image"] - expected).mean() < 1


@pytest.mark.parametrize(
    "whole", [f"{HUBMAP}/original", f"{HUBMAP}/0.25um", f"{SARTORIUS}/max70px", f"{SARTORIUS}/20px"]
)
def test_tiles_reassemble_exactly_and_stay_in_their_images_fold(whole, prepare):
    tiled = f"{whole}_tile48"
    data_dir = prepare(whole, tiled)
    images, prepared = by_id(whole, data_dir), scd.open_prepared(tiled, data_dir)
    found = by_id(tiled, data_dir)
    assert found.keys() == images.keys() and scd.verify(tiled, data_dir).ok
    for image_id, tiles in found.items():
        (image,) = images[image_id]
        assert {(t["index"], t["fold"]) for t in tiles} == {(image["index"], image["fold"])}
        joined = prepared.read(int(image["index"]))
        for key in {"image", "mask", "instance_map"} & image.keys():
            np.testing.assert_array_equal(reassemble(tiles, key), image[key])
            np.testing.assert_array_equal(joined[key], image[key])
        np.testing.assert_equal(*(e.get("instances", e.get("runs")) for e in (joined, image)))
    records = scd.data_source(tiled, split="fold1[1:]", data_dir=data_dir)
    assert prepared.foreground("fold1[1:]") == [bool(tile["mask"].any()) for tile in records]
    loaded = tfds.load(f"{tiled}_fold1", split="validation", data_dir=data_dir)
    assert loaded.element_spec["image"].shape[:2] == (48, 48) and len(loaded) == len(records) + 1


@pytest.mark.parametrize("resolution", ["original", "61x200px"])
def test_a_tile_holds_its_part_of_every_cell_with_a_tight_box(resolution, prepare, dummy_data):
    name = f"{SARTORIUS}/{resolution}_tile40"
    table = read_csv(dummy_data / "sartorius-cell-instance-segmentation/train.csv")
    for image_id, tiles in list(by_id(name, prepare(name), "fold0").items())[:3]:
        cells = [paint_runs(r["annotation"], 96, 128) for r in table if r["id"] == image_id]
        if resolution != "original":
            cells = [sample_centres(cell, 61, 200) for cell in cells]
        for tile in tiles:
            top, left, height, width = tile["window"]
            masks, instances = scd.instance_masks(tile), tile["instances"]
            assert masks.shape == (40, 40, len(cells))
            for number, cell in enumerate(cells):
                part = cell[top : top + height, left : left + width]
                np.testing.assert_array_equal(masks[:height, :width, number], part)
                ys, xs = np.nonzero(part)
                box = [ys.min(), xs.min(), ys.max() + 1, xs.max() + 1] if len(ys) else [0] * 4
                assert instances["box"][number].tolist() == box
                assert instances["area"][number] == len(ys) == masks[..., number].sum()


def test_instance_masks_of_a_tile_in_a_graph(prepare):
    name = f"{SARTORIUS}/original_tile40"
    tiles = tfds.load(name, split="fold0[:3]", data_dir=prepare(name))
    for masks, mask in tiles.map(lambda tile: (scd.instance_masks(tile), tile["mask"])):
        np.testing.assert_array_equal(masks.numpy().any(axis=2), mask[..., 0])


def test_the_real_sections_reassemble(real_data, tmp_path):
    whole, tiled = names = f"{HUBMAP}/2um", f"{HUBMAP}/2um_tile256"
    scd.build(*names, source=real_data, data_dir=tmp_path)
    images = by_id(whole, tmp_path)
    for image_id, tiles in by_id(tiled, tmp_path).items():
        for key in ("image", "mask"):
            np.testing.assert_array_equal(reassemble(tiles, key), images[image_id][0][key])


@pytest.mark.parametrize(
    ("name", "message"),
    [
        (f"{CASSAVA}/1um", "this dataset has none"),
        (f"{HUBMAP}/0.0001um", "the limit is 80,000,000 pixels"),
        (f"{HUBMAP}/0um", "not a valid config"),
        (f"{HUBMAP}/original_tile99999", "too large"),
        (f"{CASSAVA}/8000px_tile8", "the limit is 10,000 for one image"),
    ],
)
def test_an_impossible_geometry_is_refused_before_the_work(name, message, dummy_data, tmp_path):
    with pytest.raises(scd.UsageError, match=message):
        scd.build(name, source=dummy_data, data_dir=tmp_path)
    assert not list(tmp_path.iterdir())


def test_an_unknown_pixel_size_is_a_fault_of_its_row(download, tmp_path):
    source = download(HUBMAP)
    edit_row(source / "train.csv", 2, pixel_size="")
    with pytest.raises(scd.DataError, match=r"pixel size is unknown.*row 4"):
        scd.build(f"{HUBMAP}/1um", source=source, data_dir=tmp_path)


@pytest.mark.parametrize(
    "name",
    [
        f"{CASSAVA}/32px",
        f"{CASSAVA}/max50px_tile32",
        f"{HUBMAP}/0.7um_tile48",
        f"{SARTORIUS}/original",
    ],
)
def test_unbuilt_test_images_are_the_prepared_ones(name, prepare, download, tmp_path):
    prepared, source = scd.open_prepared(name, prepare(name)), download(name.partition("/")[0])
    for path in list(source.glob("train*")):
        path.rename(tmp_path / path.name)
    before = tree(tmp_path)
    unbuilt = open_test_images(name, source, tmp_path / "data")
    rows = sorted(set(prepared.rows("test")))
    assert [(r.image_id, *r[4:]) for r in unbuilt.rows] == [(r.image_id, *r[4:]) for r in rows]
    for ours, theirs in zip(unbuilt.rows, rows, strict=True):
        assert unbuilt.stored_size(ours) == prepared.stored_size(theirs)
        np.testing.assert_array_equal(
            unbuilt.read(ours.index)["image"], prepared.read(theirs.index)["image"]
        )
    assert unbuilt.sample_submission == prepared.manifest.summary["sample_submission"]
    assert tree(tmp_path) == before


def test_a_swapped_test_set_in_the_usual_place_is_noticed(download, tmp_path):
    name, manual = f"{CASSAVA}/16px", tmp_path / "data/downloads/manual"
    source = download(CASSAVA)
    scd.build(name, source=source, data_dir=tmp_path / "data")
    prepared = scd.open_prepared(name, tmp_path / "data")
    check_test_is_current(prepared)
    manual.mkdir(parents=True)
    source = source.rename(manual / source.name)
    check_test_is_current(prepared)
    next((source / "train_images").iterdir()).rename(source / "test_images/hidden.jpg")
    with pytest.raises(scd.DataError, match=r"(?s)new in the source: 'hidden.jpg'.*source="):
        check_test_is_current(prepared)
