"""Ways of writing records that are outside the five layouts, and are read rightly all the same."""

import gzip
import io

import numpy as np
import pytest
from PIL import Image

import sartorius_cassava_datasets as scd
from sartorius_cassava_datasets.pictures.example_sheet import read_sample
from sartorius_cassava_datasets.store.prepared import open_prepared
from sartorius_cassava_datasets.tfrecord_tools.import_records import import_records
from sartorius_cassava_datasets.tfrecord_tools.inspection import inspect_records
from sartorius_cassava_datasets.tfrecord_tools.preview import draw_records
from tests.tfrecord_tools import plain
from tests.tfrecord_tools.helpers import assert_same, described, parsed, write_raw

pytestmark = pytest.mark.filterwarnings("ignore:.* a guess, from")


def encoded(pixels, kind="PNG"):
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, kind)
    return buffer.getvalue()


@pytest.mark.parametrize(
    "sizes", [lambda h, w: {"size": [w, h]}, lambda h, w: {"height": w, "width": h}]
)
def test_sizes_given_width_first_do_not_scramble_images_or_their_masks(tmp_path, sizes):
    rows = [
        {"image": plain.photo(h, h, w), "mask": np.zeros((h, w, 1), np.uint8), **sizes(h, w)}
        for h, w in [(48, 64), (64, 48), (40, 72)]
    ]
    path = write_raw(tmp_path, rows)
    assert_same(scd.read_tfrecords(path), rows)
    assert_same(parsed(path), rows)
    prepared = import_records(path, "turned", data_dir=tmp_path / "data").prepared
    np.testing.assert_array_equal(prepared.read(2)["image"], rows[2]["image"])


def test_colour_planes_beside_size_keys_are_read_channels_first(tmp_path):
    images = [plain.photo(seed, 48, 64).transpose(2, 0, 1) for seed in range(3)]
    rows = [{"image": image, "height": 48, "width": 64, "depth": 3} for image in images]
    assert_same(scd.read_tfrecords(write_raw(tmp_path, rows)), rows)


@pytest.mark.parametrize("dtype", ["uint8", "int32", "int64", "float32", "float64"])
def test_a_label_written_with_tobytes_is_one_number(tmp_path, dtype):
    rows = [{"label": np.array(label, dtype)} for label in (0, 3, 10, 3)]
    path = write_raw(tmp_path, rows)
    assert_same(scd.read_tfrecords(path), rows)
    label = described(path)["keys"]["label"]
    assert label["sample_range"] is None
    assert label["value_counts"] == (None if "float" in dtype else {"0": 1, "3": 2, "10": 1})
    prepared = import_records(path, "numbers", data_dir=tmp_path / "data").prepared
    assert prepared.read(2)["label"] == 10


def test_one_hot_bytes_are_not_taken_for_one_number(tmp_path):
    path = write_raw(tmp_path, [{"label": np.eye(4, dtype=np.uint8)[n]} for n in (0, 0, 0, 0, 1)])
    assert described(path)["keys"]["label"]["dtype"] != "int32"


def test_lists_of_labels_get_no_counts_from_their_shortest(tmp_path):
    path = write_raw(tmp_path, [{"labels": [1]}, {"labels": [2, 2, 3]}])
    assert described(path)["keys"]["labels"]["value_counts"] is None


def test_grey_among_colour_is_not_said_to_prevent_batching(tmp_path):
    colour = plain.photo(0, 8, 8)
    path = write_raw(tmp_path, [{"image": encoded(p)} for p in (colour, colour, colour[..., 0])])
    assert [f["remedy"] for f in described(path)["findings"]] == ["All are decoded as (8, 8, 3)."]


def test_a_bmp_and_a_binary_name_are_not_taken_for_pixels(tmp_path):
    row = {"image": encoded(plain.photo(0, 12, 16), "BMP"), "image_name": b"caf\xe9" * 25}
    keys = described(write_raw(tmp_path, [row, row]))["keys"]
    assert keys["image"]["contents"] == {"a BMP image": 2}
    assert keys["image"]["encoding"] == keys["image_name"]["encoding"] == "bytes"


def test_numbers_about_labels_are_not_imported_as_the_label(tmp_path):
    row = {"image": encoded(plain.photo(0, 8, 8)), "class_weight": 2, "num_classes": 5, "target": 1}
    prepared = import_records(
        write_raw(tmp_path, [row]), "weights", data_dir=tmp_path / "d"
    ).prepared
    kinds = {key: type(prepared.features[key]).__name__ for key in row}
    assert [key for key, kind in kinds.items() if kind == "ClassLabel"] == ["target"]
    assert "class_weight" not in (prepared.path / "dataset_info.json").read_text()


def test_a_mask_painted_in_rgba_is_drawn_like_its_ids(tmp_path):
    ids = np.zeros((16, 16), np.uint8)
    ids[2:6, 2:6], ids[9:14, 8:12] = 1, 2
    painted = np.array([[0, 0, 0, 255], [128, 0, 0, 255], [128, 128, 0, 255]], np.uint8)[ids]
    image = encoded(plain.photo(0, 16, 16))
    drawn = [
        draw_records(
            inspect_records(write_raw(tmp_path, [{"image": image, "mask": encoded(mask)}]))
        )
        for mask in (ids, painted)
    ]
    np.testing.assert_array_equal(*drawn)
    import_records(tmp_path / "a.tfrec", "painted", data_dir=tmp_path / "data")
    sample = read_sample(open_prepared("painted", tmp_path / "data"), 0, 16)
    np.testing.assert_array_equal(sample.labels, ids)


def test_float_max_is_refused_where_it_would_do_nothing(tmp_path, run_scd):
    options = ["--layout", "raw", "--float-max", "255", "--out", str(tmp_path)]
    result = run_scd("export", "cassava_leaf_disease/64px", *options)
    assert result.code == 2 and "no float images" in result.stderr


def test_a_picture_under_a_file_is_a_wrong_call(tmp_path, run_scd):
    path = write_raw(tmp_path, [{"label": 1}])
    result = run_scd("inspect", str(path), "--out", str(path / "grid.png"))
    assert result.code == 2 and "is a file and not a folder" in result.stderr


def test_a_file_compressed_twice_is_to_be_unpacked(tmp_path):
    path = write_raw(tmp_path, [{"label": 1}])
    path.write_bytes(gzip.compress(gzip.compress(path.read_bytes())))
    assert [f["remedy"] for f in described(path)["findings"]] == ["Unpack it first."]
