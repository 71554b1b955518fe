"""What the records state comes before a guess, and no guess is made in silence."""

import base64
import io
import re
import warnings

import numpy as np
import pytest
import tensorflow_datasets as tfds
from PIL import Image

import sartorius_cassava_datasets as scd
from sartorius_cassava_datasets.tfrecord_tools.import_records import import_records
from sartorius_cassava_datasets.tfrecord_tools.inspection import inspect_records
from sartorius_cassava_datasets.tfrecord_tools.preview import draw_records
from tests.tfrecord_tools import plain
from tests.tfrecord_tools.helpers import assert_same, described, parsed, write_raw

RNG = np.random.default_rng(0)


def read(path, **overrides):
    """The dataset, and the keys that were warned of."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        dataset = scd.read_tfrecords(path, **overrides)
    ours = [str(w.message) for w in caught if w.category is scd.DataWarning]
    return dataset, {re.match("`(.*?)`", message)[1] for message in ours}


def assert_read(tmp_path, rows, expected=None, **overrides):
    path = write_raw(tmp_path, rows)
    dataset, warned = read(path, **overrides)
    assert_same(dataset, expected or rows)
    assert_same(parsed(path, **overrides), expected or rows)
    return warned


def imported(path):
    import_records(path, "mine", data_dir=path.parent / "data")
    return tfds.load("mine", split="train", data_dir=path.parent / "data")


def stack(planes, height=48, width=64, dtype="uint8", value=1):
    masks = np.zeros((planes, height, width), dtype)
    for n in range(planes):
        masks[n, 4 + 4 * n : 16 + 4 * n, 8 + 4 * n : 24 + 4 * n] = value
    return masks


def palette_png(indexes, colours=256):
    image, buffer = Image.fromarray(indexes), io.BytesIO()
    image.putpalette([(200 + 67 * n) % 256 for n in range(3 * colours)])
    image.save(buffer, "PNG")
    return buffer.getvalue()


SPELLINGS = {
    "base64": base64.b64encode,
    "url-safe": lambda data: base64.urlsafe_b64encode(data).rstrip(b"="),
    "mime": base64.encodebytes,
    "data-uri": lambda data: b"data:image/png;base64," + base64.b64encode(data),
    "base32": base64.b32encode,
    "hex": lambda data: data.hex().encode(),
    "decimal": lambda data: b"".join(b"%03d " % byte for byte in data),
    "base85": base64.b85encode,
}


@pytest.mark.parametrize("sizes", [{}, {"height": 48, "width": 64, "channels": 3}])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_pixels_spelled_as_text_stay_text(tmp_path, spelling, sizes):
    texts = [SPELLINGS[spelling](plain.photo(n, 48, 64).tobytes()) for n in range(2)]
    warned = assert_read(tmp_path, [{"image": text, **sizes} for text in texts])
    assert warned == (set() if spelling == "base85" else {"image"})


@pytest.mark.parametrize("planes", [(2, 2), (3, 3), (4, 4), (8, 8), (1, 0, 5)])
@pytest.mark.parametrize(("dtype", "value"), [("uint8", 1), ("uint8", 255), ("float32", 1)])
@pytest.mark.parametrize("axis", [0, 2])
def test_a_stack_of_masks_keeps_the_order_of_its_axes(tmp_path, planes, dtype, value, axis):
    image = plain.png(plain.photo(0, 48, 64))
    masks = [np.moveaxis(stack(count, dtype=dtype, value=value), 0, axis) for count in planes]
    for sizes in ({}, {"height": 48, "width": 64, "depth": 3}):
        path = write_raw(tmp_path, [{"image": image, "masks": mask, **sizes} for mask in masks])
        found = described(path)["keys"]["masks"]
        wanted = [None if len({*s}) > 1 else s[0] for s in zip(*map(np.shape, masks), strict=True)]
        assert (found["dtype"], found["shape"]) == (dtype, wanted)


@pytest.mark.parametrize("sizes", [lambda h, w: {"h": h, "w": w}, lambda h, w: {"size": [w, h]}])
def test_planes_come_first_where_every_record_has_its_own_size(tmp_path, sizes):
    rows = [
        {"image": plain.photo(n, h, w).transpose(2, 0, 1), "masks": stack(n, h, w), **sizes(h, w)}
        for n, h, w in [(2, 48, 64), (5, 64, 40), (3, 40, 72)]
    ]
    assert assert_read(tmp_path, rows) == {"image", "masks"}
    assert_same(imported(tmp_path / "a.tfrec"), rows)
    draw_records(inspect_records(tmp_path / "a.tfrec"))


@pytest.mark.parametrize("shape", [(3, None, None), (None, None, 3)])
def test_a_given_order_of_axes_holds_whatever_the_pixels_show(tmp_path, shape):
    rows = [{"image": plain.photo(0, h, w), "h": h, "w": w} for h, w in [(48, 64), (40, 72)]]
    if shape[0]:
        rows = [row | {"image": row["image"].reshape(3, row["h"], -1)} for row in rows]
    assert not assert_read(tmp_path, rows, shapes={"image": shape}, dtypes={"image": "uint8"})


def test_a_grey_gradient_stored_as_colour_is_not_taken_for_planes(tmp_path):
    image = np.arange(48, dtype=np.uint8).repeat(64 * 3).reshape(48, 64, 3)
    assert_read(tmp_path, [{"image": image, "height": 48, "width": 64}])


@pytest.mark.parametrize("colours", [2, 3, 16, 256])
def test_a_palette_gives_a_mask_its_classes_and_an_image_its_colours(tmp_path, colours):
    classes = (np.arange(35).reshape(5, 7, 1) * 51 % colours).astype(np.uint8)
    png = palette_png(classes[..., 0], colours)
    painted = np.asarray(Image.open(io.BytesIO(png)).convert("RGB"))
    rows = [{"image": png, "mask": mask} for mask in (png, plain.png(classes))]
    expected = [{"image": painted, "mask": classes}] * 2
    assert assert_read(tmp_path, rows, expected) == {"image", "mask"}
    assert_same(imported(tmp_path / "a.tfrec"), expected)
    shapes = {"image": (-1, -1, 1), "mask": (-1, -1, 3)}
    assert not assert_read(tmp_path, rows[:1], [{"image": classes, "mask": painted}], shapes=shapes)


@pytest.mark.parametrize("lengths", [(100, 100), (4, 9, 6), (2, 2), (1, 1), (4800, 4800)])
@pytest.mark.parametrize("dtype", ["uint8", "int16", "int32", "int64", "float32", "float64"])
def test_a_shape_of_one_number_is_a_shape(tmp_path, dtype, lengths):
    vectors = [(np.arange(n) * 7 % 23 + 1).astype(dtype) for n in lengths]
    if dtype == "int16":
        vectors = [-vector - 1 for vector in vectors]
    rows = [{"label/encoded": vector, "label/shape": len(vector)} for vector in vectors]
    assert assert_read(tmp_path, rows) == {"label/encoded"}


@pytest.mark.parametrize("name", ["shape", "vector_dim", "vectorShape", "vector_length", "size"])
def test_a_vectors_length_goes_by_many_names(tmp_path, name):
    assert_read(tmp_path, [{"vector": RNG.normal(size=6400).astype("f4"), name: 6400}] * 2)


@pytest.mark.parametrize("other", [{"size": 9216}, {"image/length": 9216}, {"label/shape": 2304}])
def test_a_count_of_bytes_or_another_keys_shape_does_not_flatten_an_image(tmp_path, other):
    assert_read(tmp_path, [{"image": plain.photo(0, 48, 64), **other}])


def test_a_stated_shape_and_dtype_are_not_a_guess_and_outrank_the_pixels(tmp_path):
    image = plain.photo(0, 48, 64).view(np.int8).reshape(64, 48, 3)
    assert not assert_read(tmp_path, [{"x": image, "x/shape": [64, 48, 3], "x/dtype": b"int8"}])
    assert_read(tmp_path, [{"x": image.view(np.uint8).reshape(96, 32, 3), "h": 96, "w": 32}])


def test_the_sizes_of_a_thumbnail_do_not_give_a_grey_image_four_channels(tmp_path):
    assert_read(tmp_path, [{"image": plain.photo(0, 48, 64, 1), "thumb_h": 24, "thumb_w": 32}])


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("sizes", [{}, {"height": 48, "width": 64}])
def test_16_bit_values_whose_two_bytes_are_equal(tmp_path, channels, sizes):
    image = plain.photo(0, 48, 64, channels) * np.uint16(257)
    mask = stack(1, dtype="uint16", value=65535).reshape(48, 64, 1)
    assert assert_read(tmp_path, [{"image": image, "mask": mask, **sizes}]) == {"image", "mask"}


@pytest.mark.parametrize("sizes", [{}, {"height": 96, "width": 128}])
def test_a_grey_picture_enlarged_twice_stays_8_bit(tmp_path, sizes):
    image = plain.photo(0, 48, 64, 1).repeat(2, axis=0).repeat(2, axis=1)
    assert_read(tmp_path, [{"image": image, **sizes}])


def test_the_advice_of_a_warning_silences_it(tmp_path):
    rows = [{"image": plain.photo(0, 48, 64).astype("f4"), "label": np.array(3, "i8"), "id": b"a"}]
    assert assert_read(tmp_path, rows) == {"image", "label"}
    with pytest.warns(scd.DataWarning, match=r"shapes=\{'image': \(48, 64, 3\)\}, dtypes="):
        scd.read_tfrecords(tmp_path, drop="label")
    shapes, dtypes = {"image": (48, 64, 3), "label": ()}, {"image": "float32", "label": "int64"}
    assert assert_read(tmp_path, rows, shapes=shapes) == {"image", "label"}
    assert not assert_read(tmp_path, rows, shapes=shapes, dtypes=dtypes)


@pytest.mark.parametrize("numbers", [(1,), (1, 1, 1), (1, 1, 2), (2, 1), (2,)])
@pytest.mark.parametrize("row", [{"item": b"red"}, {"a": 1.5, "b": [300, 4]}, {"x": b"y" * 90}])
def test_a_list_of_examples_is_called_what_it_is(tmp_path, numbers, row):
    body = plain.example(row)
    record = b"".join(bytes([number << 3 | 2, len(body)]) + body for number in numbers)
    report = described(plain.write(tmp_path / "a.tfrec", [record]))
    assert report["records"] == 0
    assert f"but a list of {len(numbers)} Example" in report["findings"][0]["problem"]


def test_small_real_photographs_keep_their_channels(real_data, tmp_path):
    for file in sorted(real_data.glob("cassava-leaf*/train_images/*"))[:12]:
        pixels = np.asarray(Image.open(file).resize((64, 48)))
        assert described(write_raw(tmp_path, [{"x": pixels}]))["keys"]["x"]["shape"] == [48, 64, 3]
