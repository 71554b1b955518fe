"""Files that give several channels each, or differ in their types and no-data values."""

import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image

import sartorius_cassava_datasets as scd
from sartorius_cassava_datasets.builder.hidden_test_images import open_test_images
from tests.creation.making import block, examples, save
from tests.creation.pixel_layouts import SIZE, noise, save_array, save_bands

KEYS = range(4)


def test_radar_and_optical_bands_join_with_their_own_no_data(create, data_dir):
    for key in KEYS:
        optical = noise(key, (3, *SIZE), np.int16, 5000) + 1
        optical[:, 0] = 0
        radar = noise(key + 9, (2, *SIZE), np.float32)
        radar[:, 1], radar[:, 2] = np.nan, 0
        mask = block(key)
        mask[-1] = 15
        save_bands(f"S1/{key}.tif", radar, no_data="nan")
        save_bands(f"S2/{key}.tif", optical, no_data=0)
        save_bands(f"masks/{key}.tif", mask, no_data=15)
    create(scd.MaskFiles("masks"), images="{channel}/{id}.tif", channels="S1,S2")
    expected = np.concatenate([radar, np.where(optical == 0, np.nan, optical)]).astype(np.float32)
    assert_array_equal(examples("things", data_dir)["3"]["image"], np.dstack(expected), strict=True)
    traits = scd.open_prepared("things", data_dir).schema.traits
    assert list(traits.channel_names) == ["S1 1", "S1 2", "S2 1", "S2 2", "S2 3"]
    assert len(traits.classes) == 2


def test_colour_and_grey_pictures_join(create, data_dir):
    for key in KEYS:
        colours, infrared = noise(key, (*SIZE, 3), np.uint8), noise(key + 9, SIZE, np.uint8)
        save(Path(f"train/{key % 2}/{key}_rgb.png"), colours * np.uint8(key > 0))
        save(Path(f"train/{key % 2}/{key}_nir.png"), np.dstack([infrared] * 3))
    create(scd.Label(), images="train/*/{id}_{channel}.png", channels=["nir", "rgb"])
    stored = examples("things", data_dir)
    assert_array_equal(stored["3"]["image"], np.dstack([infrared, colours]))
    assert not stored["0"]["image"][..., 1:].any()


def test_one_channel_of_floats_widens_the_others(create, data_dir):
    for key in KEYS:
        planes = [noise(key + n, SIZE, np.uint16) for n in (0, 9)] + [np.full(SIZE, 0.5, "f4")]
        for channel, plane in zip("abc", planes, strict=True):
            save_bands(f"train/{key % 2}/{key}_{channel}.tif", plane)
    create(scd.Label(), images="train/*/{id}_{channel}.tif", channels="a,b,c")
    assert_array_equal(examples("things", data_dir)["3"]["image"], np.dstack(planes), strict=True)


def test_a_screenshot_among_measurements_is_the_odd_one(create):
    for key in KEYS:
        save_array(f"train/{key % 2}/{key}.npy", noise(key, SIZE, np.int16))
    save_array("train/0/report.npy", noise(0, (*SIZE, 3), np.uint8))
    with pytest.raises(scd.DataError, match=r"report.npy: the image has 3 channels") as caught:
        create(scd.Label())
    assert len(caught.value.faults) == 1


def test_later_files_with_another_tag_keep_their_gaps(create, source, data_dir):
    def save_tagged(path, tag):
        values = noise(len(path) + ord(path[-5]), SIZE, np.int16) + 1
        values[0] = -9 if tag is None else tag
        save_bands(path, values, no_data=tag)

    for key in KEYS:
        save_tagged(f"train/{key % 2}/{key}.tif", -9)
    save_tagged("test/t.tif", None)
    with pytest.raises(scd.DataError, match=r"t.tif has none. Pass --no-data=-9 "):
        create(scd.Label(), test="test")
    create(scd.Label(), test="test", no_data=-9)
    save_tagged("test/t.tif", -32768)
    assert (open_test_images("things", source, data_dir).read(0)["image"][0] == -9).all()


def test_nan_in_a_mask_may_be_its_background(create, data_dir):
    for key in KEYS:
        save(Path(f"train/{key}.png"), noise(key, SIZE, np.uint8))
        save_bands(f"masks/{key}.tif", np.where(block(key, SIZE), 1, np.nan).astype(np.float32))
    with pytest.raises(scd.DataError, match="--background=-1"):
        create(scd.MaskFiles("masks"))
    create(scd.MaskFiles("masks", background=-1))
    assert_array_equal(examples("things", data_dir)["3"]["mask"][..., 0], block(3, SIZE))


def test_a_tiff_with_zero_for_white_is_stored_mirrored(create, data_dir):
    for key in KEYS:
        Path(f"train/{key % 2}").mkdir(parents=True, exist_ok=True)
        tifffile.imwrite(f"train/{key % 2}/{key}.tif", noise(key, SIZE, np.uint16), photometric=0)
    create(scd.Label())
    example = examples("things", data_dir)["3"]
    assert example["inverted"]
    assert_array_equal(example["image"][..., 0], 65535 - noise(3, SIZE, np.uint16))


def test_no_file_is_skipped_for_a_missing_codec(create, monkeypatch):
    for key in KEYS:
        save_bands(f"train/{key % 2}/{key}.tif", noise(key, SIZE, np.float32))
    Image.new("F", SIZE).save("train/0/packed.tif", compression="tiff_lzw")
    monkeypatch.setitem(sys.modules, "imagecodecs", None)
    with pytest.raises(scd.UsageError, match=f"pip install imagecodecs numpy=={np.__version__}$"):
        create(scd.Label(), skip_bad=True)
