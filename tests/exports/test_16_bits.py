"""Twelve bits in sixteen, as scanners give them, show their picture in every layout."""

import io

import numpy as np
import pytest
import tensorflow_datasets as tfds
from PIL import Image

from sartorius_cassava_datasets.exports.export_records import export_records
from sartorius_cassava_datasets.pictures.value_ranges import range_of, to_bytes
from tests.exports.readers import pixels, read_records
from tests.helpers import read_csv
from tests.toys import build_config, build_toy

SIDE = 16


def scan(number):
    """Its right half is dark, and its maximum is its own."""
    image = np.random.default_rng(number).integers(100, 1000 + 700 * number, (SIDE, SIDE))
    image[:, SIDE // 2 :] //= 20
    return image.astype(np.uint16)


def shown(number):
    return scan(number) / scan(number).max()


def build(data_dir, feature, declared, value, *configs):
    deep = tfds.features.Image(shape=(None, None, 1), dtype=np.uint16)
    train = [{"image": scan(n)[..., None], feature: value} for n in range(5)]
    name = build_toy(data_dir, {feature: declared or deep, "image": deep}, train, test=0)
    return [name, *(build_config(name, config, data_dir) for config in configs)]


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    data_dir = tmp_path_factory.mktemp("scans")
    ids = np.pad(np.ones((2, 2, 1), np.uint16), [(1, SIDE - 3), (1, SIDE - 3), (0, 0)])
    cells = build(data_dir, "instance_map", None, ids, "original_tile8")
    classes = tfds.features.ClassLabel(names=["a"])
    return data_dir, cells, build(data_dir, "label", classes, 0, f"{SIDE}px_raw")


@pytest.mark.parametrize("layout", ["coco", "yolo", "folders"])
def test_image_files_and_their_tiles_are_on_their_images_scale(layout, scans, export):
    data_dir, (whole, tiled), _ = scans
    for name, count in [(whole, 5), (tiled, 20)]:
        out, summary = export(name, data_dir, layout)
        lines = read_csv(out / "images.csv")
        assert len(lines) == count and "--keep-16-bits" in summary["notes"][-1]
        for line in lines:
            seen = np.asarray(Image.open(out / line["file"]).convert("RGB"))[..., 0]
            top, left = int(line.get("top", 0)), int(line.get("left", 0))
            wanted = shown(int(line["image_id"][0]))[top:, left:][: len(seen), : len(seen)]
            np.testing.assert_allclose(seen, 255 * wanted, atol=0.501)


def test_an_offset_does_not_make_the_image_white():
    def in_8_bits(values):
        return to_bytes(np.uint16(values), *range_of(np.uint16(values))).tolist()

    assert in_8_bits([20000, 20256, 21280]) == [0, 51, 255]
    assert in_8_bits([20000, 20000]) == [255, 255]


def test_the_values_are_kept_on_request(scans, export):
    out, _ = export(scans[1][0], scans[0], "folders", "--keep-16-bits")
    found = {line["image_id"]: pixels(out / line["file"]) for line in read_csv(out / "images.csv")}
    np.testing.assert_equal(found, {f"{n}.png": scan(n) for n in range(5)})


@pytest.mark.parametrize(("layout", "error"), [("dense", 1e-6), ("raw", 0.002), ("jpeg", 0.05)])
def test_records_show_the_picture(layout, error, scans, tmp_path):
    data_dir, cells, labels = scans
    name = {"dense": cells[0], "jpeg": labels[0], "raw": labels[1]}[layout]
    export_records(name, layout, tmp_path, data_dir=data_dir)
    found = []
    for data in (row["image"] for row in read_records(tmp_path)):
        if layout == "jpeg":
            data = Image.open(io.BytesIO(data)).convert("RGB").tobytes()
        seen = np.frombuffer(data, "f4") if layout == "dense" else np.frombuffer(data, "u1") / 255
        errors = [np.abs(seen.reshape(SIDE, SIDE, 3) - shown(n)[..., None]).max() for n in range(5)]
        assert min(errors) < error and seen.max() <= 1
        found.append(np.argmin(errors))
    assert sorted(found) == [0, 1, 2, 3, 4]
