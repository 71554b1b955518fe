"""Builds of any channels and types: what plain TFDS reads of them, and what is refused."""

import hashlib
import itertools
import json

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_datasets as tfds
import tifffile
from PIL import Image

import sartorius_cassava_datasets as scd
from sartorius_cassava_datasets.builder.hidden_test_images import open_test_images
from sartorius_cassava_datasets.builder.stored_features import inversion_features
from sartorius_cassava_datasets.io.deflated_pixels import deflate_pixels
from sartorius_cassava_datasets.io.handles import Channels
from tests.dicom_files import dicom_bytes, dicom_dataset

VALUES = np.random.default_rng(0).integers(1, 200, (4, 20, 40, 5))
_NUMBERS = itertools.count()


def declare(images, channels, dtype, test=(), features=None, **attributes):
    """The name of a new dataset of these images."""

    def _info(self):
        image = tfds.features.Tensor(shape=(None, None, channels), dtype=dtype, encoding="zlib")
        declared = {"image": image, "label": tfds.features.ClassLabel(names=["a", "b"])}
        declared = tfds.features.FeaturesDict(declared | (features or {}))
        return tfds.core.DatasetInfo(builder=self, features=declared)

    def _split_generators(self, dl_manager):
        splits = {"train": images, "test": test}
        return {name: self._generate_examples(own) for name, own in splits.items() if len(own)}

    def _generate_examples(self, own):
        for number, image in enumerate(own):
            yield number, {"image": image, "label": number % 2}

    methods = {f.__name__: f for f in (_info, _split_generators, _generate_examples)}
    attributes |= {"VERSION": tfds.core.Version("1.0.0"), "__module__": __name__}
    return type(f"AnyPixels{next(_NUMBERS)}", (scd.ImageBuilder,), methods | attributes).name


def build(name, data_dir, config="original", **options):
    """The examples by id, as TensorFlow decodes them from the folder's own description."""
    scd.build(f"{name}/{config}", data_dir=data_dir, num_folds=2, **options)
    folder = data_dir / name / config / "1.0.0"
    features = tfds.features.FeatureConnector.from_config(folder)
    records = tf.data.TFRecordDataset(sorted(map(str, folder.glob("*fold*.tfrecord*"))))
    examples = [tfds.as_numpy(features.deserialize_example(record)) for record in records]
    return sorted(examples, key=lambda example: example["image_id"])


@pytest.mark.parametrize("dtype", [np.uint16, np.float16])
def test_original_keeps_every_value_for_plain_tfds(dtype, tmp_path):
    images = VALUES.astype(dtype)
    if images.dtype.kind == "f":
        images[:, 0, :3, 0] = np.nan, np.inf, -0.0
    is_nan = np.isnan(images)
    masked = np.ma.masked_array(np.where(is_nan, dtype(9), images), is_nan)
    name = declare(masked if is_nan.any() else images, 5, dtype)
    stored = np.stack([example["image"] for example in build(name, tmp_path)])
    assert (stored.dtype, stored.shape, stored.tobytes()) == (dtype, images.shape, images.tobytes())
    manifest = json.loads((tmp_path / name / "original/1.0.0/manifest.json").read_text())
    assert manifest["format"] == 5


def test_tiles_are_padded_with_no_data_and_a_hidden_image_is_read_alike(tmp_path):
    images = VALUES.astype(np.int16)
    name = declare(images, 5, np.int16, test=images[:1] + 1, NO_DATA=-9999)
    tiles = build(name, tmp_path, "original_tile32")
    assert all((tile["image"][20:] == -9999).all() for tile in tiles)
    hidden = open_test_images(f"{name}/original_tile32", tmp_path, tmp_path)
    np.testing.assert_array_equal(hidden.read(0)["image"], images[0] + 1)


def test_a_file_a_channel_and_the_odd_one_is_named(tmp_path):
    files = [[tmp_path / f"{n}_{c}.png" for c in range(5)] for n in range(4)]
    for image, paths in zip(VALUES.astype(np.uint8), files, strict=True):
        for channel, path in enumerate(paths):
            Image.fromarray(image[..., channel]).save(path)
    name = declare(files, 5, np.uint8)
    np.testing.assert_array_equal([e["image"] for e in build(name, tmp_path)], VALUES)
    Image.new("L", (40, 20)).save(files[1][3])
    with pytest.raises(scd.DataError, match=r"1 image with a changed file: '1_3.png'"):
        scd.build(name, source=tmp_path, data_dir=tmp_path)
    Image.new("L", (9, 9)).save(files[1][0])
    with pytest.raises(scd.DataError, match=r"1_0.png.*is 9 wide and 9 high, but 1_1.png"):
        build(name, tmp_path, overwrite=True)


def test_bands_are_picked_and_floats_rounded_only_on_request(tmp_path):
    images = [Channels((np.moveaxis(v / 7, 2, 0),), (4, 0), channel_axis=0) for v in VALUES]
    with pytest.raises(scd.DataError, match="float32 would round"):
        build(declare(images, 2, np.float32), tmp_path)
    examples = build(declare(images, 2, np.float32, ROUND_FLOATS=True), tmp_path)
    expected = (VALUES[..., [4, 0]] / 7).astype(np.float32)
    np.testing.assert_array_equal([example["image"] for example in examples], expected)


def test_a_mirrored_file_is_flagged_or_refused(tmp_path):
    planes = VALUES[..., 0].astype(np.uint16)
    files = [
        dicom_bytes(dicom_dataset(plane, PhotometricInterpretation=f"MONOCHROME{1 + number % 2}"))
        for number, plane in enumerate(planes)
    ]
    with pytest.raises(scd.DataError, match="shows low values as white"):
        build(declare(files, 1, np.uint16), tmp_path)
    examples = build(declare(files, 1, np.uint16, features=inversion_features()), tmp_path)
    assert [example["inverted"] for example in examples] == [True, False, True, False]
    own = [e["mirror"] - e["image"] if e["inverted"] else e["image"] for e in examples]
    np.testing.assert_array_equal(np.squeeze(own), planes)

    (tmp_path / "hidden.dcm").write_bytes(files[0])
    name = declare(files[1::2], 1, np.uint16, test=[tmp_path / "hidden.dcm"])
    hidden = open_test_images(name, tmp_path, tmp_path).read(0, ["image", "inverted"])
    assert hidden["inverted"]
    np.testing.assert_array_equal(hidden["image"][..., 0], 65535 - planes[0])


def test_a_files_no_data_is_not_taken_for_a_measurement_unasked(tmp_path):
    paths = [tmp_path / f"{number}.tif" for number in range(4)]
    for path, values in zip(paths, VALUES.astype(np.int16), strict=True):
        tifffile.imwrite(
            path, values, planarconfig="contig", extratags=[(42113, "s", 0, "7", True)]
        )
    with pytest.raises(scd.DataError, match="without data as 7"):
        build(declare(paths, 5, np.int16), tmp_path)
    assert len(build(declare(paths, 5, np.int16, NO_DATA=False), tmp_path)) == 4


@pytest.mark.parametrize(
    ("image", "attributes", "cause"),
    [
        (tfds.features.Image(encoding_format="jpeg"), {"NO_DATA": 0}, "JPEG would not keep"),
        (tfds.features.Tensor(shape=(8, 8, 4), dtype=np.float64), {}, "It must be"),
        (tfds.features.Tensor(shape=(8, 8), dtype=np.int16), {}, "It must be"),
        (tfds.features.Image(), {"NO_DATA": -1}, "cannot hold"),
    ],
)
def test_a_declaration_that_makes_no_sense_is_refused(image, attributes, cause, tmp_path):
    with pytest.raises(scd.UsageError, match=cause):
        build(declare(VALUES, 1, np.uint8, features={"image": image}, **attributes), tmp_path)


def test_a_size_past_the_limit_is_refused_before_the_work(tmp_path):
    with pytest.raises(scd.UsageError, match="Choose a smaller size"):
        build(declare(VALUES, 5, np.float32), tmp_path, "8192px")


def test_deflated_bytes_stay_as_they_were_released():
    """Another libdeflate could change every fingerprint of such a dataset."""
    pixels = (np.arange(60_000) ** 2 // 977 % 900).astype(np.int16).reshape(100, 200, 3)
    assert hashlib.sha256(deflate_pixels(pixels)).hexdigest()[:16] == "a9434f324c2954f6"
