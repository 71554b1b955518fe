"""A raw buffer's dtype and shape are guessed from evidence, asked for without, and overridable."""

import json

import numpy as np
import pytest
from PIL import Image

import sartorius_cassava_datasets as scd
from tests.tfrecord_tools import plain
from tests.tfrecord_tools.helpers import assert_same, described, parsed, shapes_of

pytestmark = pytest.mark.filterwarnings("ignore:.* a guess, from")

CONVERSIONS = {
    "uint8": lambda pixels: pixels,
    "float32": lambda pixels: pixels / 255,
    "float64": lambda pixels: pixels / 255,
    "float16": lambda pixels: pixels / 255,
    "uint16": lambda pixels: pixels * 15.7,
    "int32": lambda pixels: pixels,
    "int64": lambda pixels: pixels,
}


def noise(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def stored(rows):
    return [{k: v.tobytes() if hasattr(v, "shape") else v for k, v in row.items()} for row in rows]


def guess(tmp_path, rows, key, **overrides):
    found = described(plain.write(tmp_path / "a.tfrec", stored(rows)), **overrides)["keys"][key]
    return found["dtype"], tuple(found["shape"])


@pytest.mark.parametrize("shape", [(48, 64, 3), (64, 48, 3), (48, 64, 1), (61, 37, 3)])
@pytest.mark.parametrize("dtype", CONVERSIONS)
def test_pixels_give_away_dtype_and_shape(tmp_path, dtype, shape):
    rows = [{"x": CONVERSIONS[dtype](plain.photo(n, *shape)).astype(dtype)} for n in range(2)]
    assert guess(tmp_path, rows, "x") == (dtype, shape)


def test_rgba_is_not_taken_for_a_wider_type(tmp_path):
    image = np.dstack([plain.photo(0, 48, 64), np.full((48, 64), 255, np.uint8)])
    assert guess(tmp_path, [{"x": image}], "x") == ("uint8", (48, 64, 4))


@pytest.mark.parametrize(("dtype", "planes"), [("uint8", 4), ("uint8", 2), ("int32", 1), ("f4", 1)])
def test_a_stack_of_masks_is_told_from_one_wide_mask(tmp_path, dtype, planes):
    mask = np.zeros((24, 32, planes), dtype)
    mask[3:9, 4:20, 0] = mask[12:14, 5:9, planes // 2] = 1
    rows = [{"image": plain.png(noise(24, 32, 3)), "masks": mask}]
    assert guess(tmp_path, rows, "masks") == (mask.dtype.name, mask.shape)


def test_pixels_that_happen_to_be_printable_are_not_text(tmp_path):
    rows = [{"image": plain.photo(n, 48, 64) // 4 + 40} for n in range(2)]
    assert guess(tmp_path, rows, "image") == ("uint8", (48, 64, 3))


def test_pixels_overrule_a_known_layout_and_swapped_size_keys(tmp_path):
    image = plain.photo(0, 32, 128)
    assert guess(tmp_path, [{"image": image, "image_name": b"a"}], "image")[1] == (32, 128, 3)
    assert guess(tmp_path, [{"x": image, "height": 128, "width": 32}], "x")[1] == (32, 128, 3)


@pytest.mark.parametrize(
    "sizes",
    [
        lambda h, w: {"height": h, "width": w},
        lambda h, w: {"image/Height": h, "image/Width": w, "channels": 3},
        lambda h, w: {"img_h": h, "img_w": w},
        lambda h, w: {"image_shape": [h, w, 3]},
        lambda h, w: {"size": [h, w]},
    ],
)
def test_size_keys_give_each_record_its_shape(tmp_path, sizes):
    rows = [{"image": noise(h, 7, 3), **sizes(h, 7)} for h in (4, 5, 9)]
    path = plain.write(tmp_path / "a.tfrec", stored(rows))
    for dataset in (scd.read_tfrecords(path), parsed(path)):
        assert shapes_of(dataset)["image"] == (None, 7, 3)
        assert_same(dataset, rows)


def test_each_buffer_takes_the_size_keys_that_are_named_after_it(tmp_path):
    sizes = {"image_height": 4, "image_width": 6, "mask_height": 6, "mask_width": 4}
    rows = [{"image": noise(4, 6, 3), "mask": noise(6, 4, 1) // 128, **sizes}]
    assert guess(tmp_path, rows, "image") == ("uint8", (4, 6, 3))
    assert guess(tmp_path, rows, "mask") == ("uint8", (6, 4, 1))


@pytest.mark.parametrize("cells", [(0, 2, 4, 8), (4, 4, 8), (12, 12), (0, 3, 3), (1, 1)])
@pytest.mark.parametrize("sizes", [{}, {"height": 24, "width": 32, "depth": 3}])
def test_a_stack_of_masks_takes_the_size_of_its_image(tmp_path, cells, sizes):
    image = plain.photo(0, 24, 32).astype(np.float32)
    labels = [np.zeros((24, 32, count), np.uint8) for count in cells]
    for label in labels:
        label[3:9, 4:20, :1] = 1
    rows = [{"image": image, "label": label, **sizes} for label in labels]
    assert_same(scd.read_tfrecords(plain.write(tmp_path / "a.tfrec", stored(rows))), rows)


@pytest.mark.parametrize("cells", [2, 4])
def test_dense_masks_are_bytes_even_where_they_could_be_one_wide_mask(tmp_path, cells):
    label = np.zeros((520, 704, cells), np.uint8)
    label[200:300, 100:150, 0] = 1
    rows = [{"image": np.zeros((520, 704, 3), np.float32), "label": label}]
    assert guess(tmp_path, rows, "label") == ("uint8", label.shape)


@pytest.mark.parametrize("image", [noise(48, 64, 3), noise(32, 32, 3), np.zeros((8, 8, 3), "f4")])
def test_equally_likely_shapes_are_asked_about(tmp_path, run_scd, image):
    path = plain.write(tmp_path / "a.tfrec", stored([{"image": image}] * 2))
    with pytest.raises(scd.UsageError, match=r"could as well be .* or .*shapes=\{'image': \("):
        scd.read_tfrecords(path)
    asked = run_scd("import", path, "--name", "a", "--data-dir", tmp_path / "data")
    assert (asked.code, "--shape image=" in asked.stderr) == (2, True)
    assert "--shape image=" in run_scd("inspect", path).stdout
    assert shapes_of(parsed(path)) == {"image": (image.nbytes,)}
    assert_same(scd.read_tfrecords(path, shapes={"image": image.shape}), [{"image": image}] * 2)


def test_images_of_many_sizes_without_size_keys_are_asked_about(tmp_path):
    rows = [{"image": noise(height, 8, 3)} for height in (4, 5, 6)]
    path = plain.write(tmp_path / "a.tfrec", stored(rows))
    with pytest.raises(scd.UsageError, match="length varies"):
        scd.read_tfrecords(path)
    assert_same(scd.read_tfrecords(path, shapes={"image": (None, 8, 3)}), rows)


def test_digests_stay_bytes_and_embeddings_become_vectors(tmp_path):
    vector = np.random.default_rng(0).normal(size=256).astype(np.float32)
    rows = [{"sha": noise(32).tobytes(), "embedding": vector, "words": [b"a", b"b"]}] * 2
    assert_same(scd.read_tfrecords(plain.write(tmp_path / "a.tfrec", stored(rows))), rows)


def test_overrides_replace_guesses(tmp_path, run_scd):
    image = plain.photo(0, 24, 32)
    row = {"a=b": image, "jpeg": plain.jpeg(image), "box": [1, 2, 3, 4], "junk": 1}
    path = plain.write(tmp_path / "a.tfrec", stored([row]))
    options = ["--shape", "a=b=12x96", "--dtype", "a=b=int16", "--dtype", "jpeg=bytes"]
    options += ["--shape", "box=-1,2", "--dtype", "box=int32", "--drop", "junk"]
    report = json.loads(run_scd("inspect", path, "--json", *options).stdout)
    assert not report["keys"]["a=b"]["guess"]
    overrides = {
        "shapes": {"a=b": (12, 96), "box": (-1, 2)},
        "dtypes": {"a=b": np.int16, "jpeg": bytes, "box": "int32"},
        "drop": ["junk"],
    }
    assert report == described(str(path), **overrides)
    expected = {"a=b": image.reshape(12, -1).view(np.int16), "jpeg": row["jpeg"]}
    for dataset in (scd.read_tfrecords(path, **overrides), parsed(path, **overrides)):
        assert_same(dataset, [{**expected, "box": np.array([[1, 2], [3, 4]], np.int32)}])


@pytest.mark.parametrize(
    ("option", "value", "words"),
    [
        ("--shape", "imgae=1,2", "No record has the key `imgae`. They have `count`, `image`"),
        ("--shape", "image=25,32,3", "it has 2,304 bytes"),
        ("--shape", "image=-1,-1,3", "only one size can be left open"),
        ("--shape", "image=0,3", "is not a valid shape"),
        ("--shape", "image=big", "is not a valid shape"),
        ("--shape", "24,32,3", "takes KEY=VALUE"),
        ("--shape", "png=5,5,3", "states its own type and shape"),
        ("--dtype", "image=float", "is not a valid dtype"),
        ("--dtype", "count=uint8", "which uint8 cannot hold"),
    ],
)
def test_an_override_that_cannot_be_right_is_refused(tmp_path, run_scd, option, value, words):
    row = {"image": noise(24, 32, 3), "png": plain.png(noise(2, 2, 3)), "count": 300}
    run = run_scd("inspect", plain.write(tmp_path / "a.tfrec", stored([row])), option, value)
    assert (run.code, words in run.stderr) == (2, True), run.stderr


@pytest.mark.parametrize("folder", ["cassava*/train_images", "sartorius*/train"])
def test_real_images_give_away_their_shape(real_data, tmp_path, folder):
    for file in sorted(real_data.glob(f"{folder}/*"))[:8]:
        pixels = np.atleast_3d(np.asarray(Image.open(file)))
        assert guess(tmp_path, [{"x": pixels}], "x") == ("uint8", pixels.shape)
