"""Series, no-data and masks, where they meet test sets, fingerprints and each other."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image
from scipy import ndimage

import sartorius_cassava_datasets as scd
from sartorius_cassava_datasets.builder.hidden_test_images import open_test_images
from sartorius_cassava_datasets.cli import main
from sartorius_cassava_datasets.folds.duplicates.search import find_matches, fingerprint
from sartorius_cassava_datasets.io.series import Slice, order_slices, order_what_fits
from tests.creation.making import examples, save, write_rows
from tests.creation.pixel_layouts import AXIAL, SIZE, noise, save_array, save_dicom


def plane(number):
    return noise([number], SIZE, np.uint8)


def save_series(folder, heights, first=0):
    for number, height in enumerate(heights):
        tags = {"ImageOrientationPatient": AXIAL, "ImagePositionPatient": [0, 0, height]}
        save_dicom(f"{folder}/{number}.dcm", plane(first + height), **tags)


def test_a_hidden_series_is_read_from_the_slices_that_fit(create, source, data_dir):
    for number, folder in enumerate(["train/a", "train/b", "test/t"]):
        save_series(folder, range(3), 10 * number)
    write_rows(source / "train.csv", ["id", "size"], [["a", 1], ["b", 2]])
    create(
        scd.Value("size"),
        table="train.csv",
        images="train/{id}/*.dcm",
        test="test/{id}/*.dcm",
        slices=4,
    )
    save_series("test/t", [0, 1, 2, 4, 4])
    save_dicom("test/t/9.dcm", plane(9)[:4])
    with pytest.warns(UserWarning, match="1 of the test series.*t/9.dcm"):
        hidden = open_test_images("things", source, data_dir)
    assert_array_equal(hidden.read(0)["image"], np.dstack([plane(n) for n in (0, 1, 2, 4)]))


@pytest.mark.parametrize(("heights", "is_read"), [([0, 1, 2, 4], True), ([0, 0, 1, 1], False)])
def test_a_gap_is_passed_over_but_not_a_second_echo(heights, is_read):
    slices = [Slice(f"{n}.dcm", None, (0, 0, z), AXIAL) for n, z in enumerate(heights)]
    series, passed_over = order_what_fits(slices)
    assert (bool(passed_over), not series.faults) == (is_read, is_read)


def test_overlapping_slices_do_not_hide_a_skipped_number():
    slices = [Slice(f"{n}.dcm", None, (0, 0, 2.5 * n), AXIAL, 5, n) for n in (1, 2, 4, 5)]
    (fault,) = order_slices(slices).faults
    assert "missing between 2.dcm and 4.dcm" in fault.problem


@pytest.mark.parametrize("view", [AXIAL, (1, 0, 0, 0, 0, -1), (0, 1, 0, 0, 0, -1)])
def test_positions_alone_order_a_series_as_its_usual_view_does(view):
    normal = np.cross(view[:3], view[3:])
    slices = [Slice(name, centre=normal * z) for name, z in zip("abc", (2, 0, 1), strict=True)]
    assert [part.name for part in order_slices(slices).slices] == ["b", "c", "a"]


def test_the_masks_of_slices_are_not_joined(create, data_dir):
    for number, key in enumerate("abcd"):
        save_series(f"train/{key}", range(2), 10 * number)
        for height in range(2):
            save(Path(f"masks/{key}/{height}.png"), np.eye(*SIZE, height, np.uint8))
    with pytest.raises(scd.DataError, match="its series has 2 masks"):
        create(scd.MaskFiles("masks/{id}/*.png"), images="train/{id}/*.dcm", slices=1)
    with pytest.warns(UserWarning, match="ids hold the folder too"):
        create(scd.MaskFiles("masks"))
    assert len(examples("things", data_dir)) == 8


def test_array_masks_need_the_later_recipe_and_no_data_is_in_the_fingerprint(create, data_dir):
    for number in range(2):
        save(Path(f"train/{number}.png"), plane(number))
        save_array(f"masks/{number}.npy", np.eye(*SIZE, dtype=np.uint8))
    create(scd.MaskFiles("masks"))
    assert json.loads(next(data_dir.rglob("recipe.json")).read_text())["format"] == 4
    fingerprints = set()
    for no_data in (3, 4):
        create(scd.MaskFiles("masks"), no_data=no_data, overwrite=True)
        fingerprints.add(scd.open_prepared("things", data_dir).manifest.fingerprint)
    assert len(fingerprints) == 2


@pytest.mark.parametrize("fill", [-3.4e38, -9999, 9.97e36])
def test_an_unmarked_fill_does_not_make_images_alike(fill):
    random = np.random.default_rng(0)
    images = [ndimage.gaussian_filter(random.random((96, 96, 1), np.float32), 3) for _ in range(3)]
    images.append(images[0] * 1.1)
    sea = ndimage.gaussian_filter(random.random((96, 96)), 5) < 0.5
    for image in images:
        image[sea] = fill
    matches = find_matches([fingerprint(i, same_field=False) for i in images], same_field=False)
    assert [(match.first, match.second) for match in matches] == [(0, 3)]


def test_a_label_is_not_taken_for_the_number_of_a_slice(source, capsys):
    for key in "abcd":
        save_series(f"train/{key}", range(3))
    write_rows(source / "train.csv", ["id", "ill"], zip("abcd", [0, 1, 0, 1], strict=True))
    with pytest.raises(SystemExit):
        main(["create", "things", "--images", "train", "--table", "train.csv"])
    assert "{id}/*.dcm' --slices 3" in "".join(capsys.readouterr())


@pytest.fixture
def planar_arrays(source):
    """Two arrays of (2, 24, 40), each with a bright rectangle, as a box and as runs along rows."""
    for number in range(2):
        planes = noise([number], (2, 24, 40), np.uint8).reshape(2, 24, 40) // 8
        planes[:, 4:20, 22:38] += 200
        save_array(f"train/{number}.npy", planes)
    runs = " ".join(f"{row * 40 + 23} 16" for row in range(4, 20))
    rows = [[number, "22 4 16 16", runs] for number in range(2)]
    write_rows(source / "train.csv", ["id", "box", "runs"], rows)
    return {"table": "train.csv", "near_duplicates": False}


def test_boxes_are_checked_against_arrays_whose_channels_come_first(
    create, planar_arrays, data_dir
):
    create(scd.Boxes("box", "xywh"), **planar_arrays)
    stored = scd.data_source("things", split="all", data_dir=data_dir)[0]
    np.testing.assert_allclose(stored["objects"]["bbox"], [[4 / 24, 22 / 40, 20 / 24, 38 / 40]])


def test_the_order_of_runs_is_checked_on_arrays_whose_channels_come_first(create, planar_arrays):
    with pytest.raises(scd.DataError, match="fit the order 'rows'"):
        create(scd.Runs("runs", order="columns"), **planar_arrays)


@pytest.mark.parametrize("channels", [["a", "b", "c"], ["b"], [3, 1, 2], [2]])
def test_channels_of_jpeg_files_are_not_compressed_again(channels, create, source, data_dir):
    (source / "train").mkdir()
    for number in range(2):
        colours = np.dstack([plane(3 * number + band) for band in range(3)])
        Image.fromarray(colours).save(f"train/{number}.jpeg")
        for band, name in enumerate("abc"):
            Image.fromarray(colours[..., band]).save(f"train/{number}_{name}.jpg")
    write_rows(source / "train.csv", ["id", "size"], [[0, 1], [1, 2]])
    if isinstance(channels[0], str):
        images = "train/{id}_{channel}.jpg"
        wanted = np.dstack([Image.open(f"train/0_{name}.jpg") for name in channels])
    else:
        images = "train/*.jpeg"
        wanted = np.asarray(Image.open("train/0.jpeg"))[..., np.subtract(channels, 1)]
    create(scd.Value("size"), table="train.csv", images=images, channels=channels)
    stored = {e["image_id"]: e for e in scd.data_source("things", split="all", data_dir=data_dir)}
    assert_array_equal(stored[b"0"]["image"], wanted)
