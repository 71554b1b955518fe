"""What plain `tfds.load` decodes, and features that point into the image."""

import io

import numpy as np
import pytest
import tensorflow_datasets as tfds
from PIL import Image

import sartorius_cassava_datasets as scd
from tests.builder.ordinary import picture
from tests.builder.test_ordinary_builders import arrays

BOX = tfds.features.BBox(0.1, 0.1, 0.5, 0.5)


def file_of(image, kind, **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def test_tfds_load_gives_pillows_pixels(tmp_path):
    squares = Image.fromarray(np.uint8((np.indices((32, 32)) // 4).sum(axis=0) % 2 * 255))
    files = [file_of(squares.convert("RGB"), "JPEG", quality=90)]
    files += [file_of(picture(n), "PNG" if n % 2 else "JPEG") for n in range(1, 10)]
    arrays({"image": tfds.features.Image()}, lambda number: {"image": files[number]})
    for decoders in (None, tfds.decode.PartialDecoding({"image", "image_id"})):
        loaded = tfds.load("arrays", split="all", data_dir=tmp_path, decoders=decoders)
        images = {int(e["image_id"]): e["image"] for e in loaded.as_numpy_iterator()}
        for number, data in enumerate(files):
            np.testing.assert_array_equal(images[number], Image.open(io.BytesIO(data)))


@pytest.mark.parametrize(
    ("feature", "value", "config"),
    [
        (tfds.features.Sequence({"mask": tfds.features.Image()}), [], "original_tile16"),
        (tfds.features.Tensor(shape=(1, 2), dtype=np.int32), [[3, 4]], "original_tile16"),
        (tfds.features.BBoxFeature(bbox_format="XYWH"), np.float32([1, 2, 3, 4]), "16px"),
    ],
    ids=["nested", "named", "in pixels"],
)
def test_a_config_that_would_leave_coordinates_behind_is_refused(tmp_path, feature, value, config):
    features = {"image": tfds.features.Image(), "points": feature}
    arrays(features, lambda number: {"image": picture(number), "points": value})
    with pytest.raises(scd.UsageError, match="'points"):
        scd.build(f"arrays/{config}", data_dir=tmp_path)


def test_a_box_is_clipped_to_each_tile(tmp_path):
    features = {
        "image": tfds.features.Image(),
        "box": tfds.features.BBoxFeature(),
        "objects": tfds.features.Sequence(
            {"at": tfds.features.BBoxFeature(bbox_format="REL_XYXY"), "size": np.int32}
        ),
    }

    def make(number):
        """Rows 4 to 12 and columns 8 to 24 of 16 x 48."""
        at = np.float32([8 / 48, 4 / 16, 24 / 48, 12 / 16])
        objects = [{"at": at, "size": 7}] if number % 2 else {"at": [at], "size": [7]}
        box = tfds.features.BBox(4 / 16, 8 / 48, 12 / 16, 24 / 48)
        return {"image": picture(number).resize((48, 16)), "box": box, "objects": objects}

    arrays(features, make)
    scd.build("arrays/original_tile16", data_dir=tmp_path)
    wanted = {0: [0.25, 0.5, 0.75, 1], 16: [0.25, 0, 0.75, 0.5], 32: [0, 0, 0, 0]}
    tiles = scd.data_source("arrays/original_tile16", split="all", data_dir=tmp_path)
    assert len(tiles) == 30
    for tile in tiles:
        top, left, bottom, right = wanted[tile["window"][1]]
        assert tile["box"] == pytest.approx([top, left, bottom, right])
        assert tile["objects"]["at"][0] == pytest.approx([left, top, right, bottom])
        assert list(tile["objects"]["size"]) == [7]
    whole = scd.open_prepared("arrays/original_tile16", tmp_path).read(0, ["box", "objects"])
    assert whole["box"] == pytest.approx(make(0)["box"])
    assert whole["objects"]["at"][0] == pytest.approx(make(0)["objects"]["at"][0])


def test_a_box_on_a_tagged_image_is_refused(tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    features = {"image": tfds.features.Image(), "box": tfds.features.BBoxFeature()}
    arrays(features, lambda n: {"image": file_of(picture(n), "JPEG", exif=exif), "box": BOX})
    with pytest.raises(scd.DataError, match="orientation tag"):
        scd.build("arrays", data_dir=tmp_path)
