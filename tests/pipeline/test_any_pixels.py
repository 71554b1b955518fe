"""Windows, the training folds' statistics, missing values and padding in batches."""

import dataclasses
import json
import shutil

import cv2
import numpy as np
import pydicom
import pytest
import tensorflow_datasets as tfds

import sartorius_cassava_datasets as scd
from sartorius_cassava_datasets.pipeline import channel_statistics
from tests.dicom_files import dicom_bytes, dicom_dataset
from tests.toys import build_config, build_toy

WINDOWS = [(40, 80), (80.5, 200), (20.5, 1)]
NO_DATA = -9999
LABEL = {"label": tfds.features.ClassLabel(names=["a", "b"])}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("pixels")


@pytest.fixture(scope="module")
def scans(folder):
    """CT slices, of which every other is MONOCHROME1."""
    for number, path in enumerate([*(f"train/{n}" for n in range(6)), "test/6", "test/7"]):
        values = np.random.default_rng(number).integers(950, 1250, (10, 12), np.uint16)
        values[0, :3] = 1043, 1044, 1045  # Around the step.
        shade = f"MONOCHROME{1 + number % 2}"
        tags = {"BitsStored": 12, "RescaleSlope": 1, "RescaleIntercept": -1024}
        file = folder / "scans" / f"{path}.dcm"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(
            dicom_bytes(dicom_dataset(values, PhotometricInterpretation=shade, **tags))
        )
    table = folder / "scans/train.csv"
    table.write_text("id,label\n" + "".join(f"{n},{n // 3}\n" for n in range(6)))
    scd.create(
        "windowed",
        images=folder / "scans/train",
        test=folder / "scans/test",
        table=table,
        target=scd.Label("label"),
        resolutions=["original"],
        num_folds=2,
        data_dir=folder,
    )
    return "windowed/original_fold0"


def viewed(folder, image_id):
    """What pydicom and a viewer make of a file in each of the windows, from 0 to 1."""
    [path] = (folder / "scans").glob(f"*/{image_id.removesuffix('.dcm')}.dcm")
    file, planes = pydicom.dcmread(path), []
    units = pydicom.pixels.apply_modality_lut(file.pixel_array, file)
    for file.WindowCenter, file.WindowWidth in WINDOWS:
        shades = (pydicom.pixels.apply_windowing(units, file) + 1024) / 4095
        planes.append(1 - shades if file.PhotometricInterpretation == "MONOCHROME1" else shades)
    return np.dstack(planes)


def band_image(number):
    """Four bands: noise, noise far from 0, a constant, and one value on each side of a gap."""
    image = np.random.default_rng(number).normal([-20, 1e4, 0, 0], [5, 1, 0, 0], (10, 12, 4))
    image += [0, 0, 0.1, -7]
    image[2:6, 2:6], image[8, 9, 0], image[0, 0, 3] = np.nan, NO_DATA, np.inf
    return image.astype(np.float32)


def build_bands(folder, images):
    image = tfds.features.Tensor(shape=(None, None, 4), dtype=np.float32, encoding="zlib")
    rows = [{"image": pixels, "label": number % 2} for number, pixels in enumerate(images)]
    return build_toy(folder, LABEL | {"image": image}, rows, 0, NO_DATA=NO_DATA) + "_fold0"


@pytest.fixture(scope="module")
def bands(folder):
    return build_bands(folder, map(band_image, range(10)))


@pytest.fixture(scope="module")
def band_tiles(bands, folder):
    return build_config(bands, "original_tile8", folder) + "_fold0"


def known(number):
    image = band_image(number).astype(np.float64)
    return np.ma.masked_where(~np.isfinite(image) | (image == NO_DATA), image)


def numbers_in(name, folder, split):
    return [int(row.image_id[:-4]) for row in scd.open_prepared(name, folder).rows(split)]


def evaluated(name, folder, split="validation", loader=None, **options):
    """The whole split as one batch."""
    size = len(scd.open_prepared(name, folder).rows(split))
    arguments = {"split": split, "data_dir": folder, "preprocess": scd.Preprocess(**options)}
    return scd.eval_loader(name, batch_size=size, **arguments, **loader or {}).batch(0)


def model_inputs(name, folder, preprocess, **arguments):
    seen = []

    def model(images):
        seen.append(images[0].copy())
        return np.zeros((1, 2), np.float32)

    outputs = scd.predict(
        model, name, preprocess=preprocess, batch_size=1, data_dir=folder, **arguments
    )
    return dict(zip([image_id for image_id, _ in outputs], seen, strict=True))


# Windows


def test_windows_are_pydicoms_in_the_loader_and_in_predict(scans, folder):
    ids = [row.image_id for row in scd.open_prepared(scans, folder).rows("train+validation")]
    expected = np.array([viewed(folder, image_id) for image_id in ids])
    where = scans, folder, "train+validation"
    np.testing.assert_allclose(evaluated(*where, window=WINDOWS)["image"], expected, atol=1e-6)
    first = evaluated(*where, {"channels_first": True}, window=WINDOWS, scaling="centered")
    centred = np.moveaxis(expected * 255 / 128 - 1, 3, 1)
    np.testing.assert_allclose(first["image"], centred, atol=1e-6)
    grey = evaluated(*where, window=WINDOWS[0], rgb=True, scaling="none")["image"]
    np.testing.assert_allclose(grey, 255 * expected[..., [0, 0, 0]], atol=0.501)

    hidden = model_inputs(scans, folder, scd.Preprocess(window=WINDOWS), source=folder / "scans")
    assert len(hidden) == 2
    for image_id, image in hidden.items():
        np.testing.assert_allclose(image, viewed(folder, image_id), atol=1e-6)


def test_each_channel_gets_every_window_in_turn(bands, folder):
    image = evaluated(bands, folder, window=[(-20, 11), (0.5, 21)])["image"][0]
    values = known(numbers_in(bands, folder, "validation")[0])
    shades = np.ma.stack([(values + 20.5) / 10 + 0.5, values / 20 + 0.5], -1).clip(0, 1)
    np.testing.assert_allclose(image, shades.filled(0).reshape(10, 12, 8), atol=1e-6)


@pytest.mark.parametrize(
    "window", [(40, 0.5), (-600, -1500), [], (40,), [(40, 80), 3], "40,80", (np.nan, 80), (True, 2)]
)
def test_an_illegal_window_is_refused(window):
    with pytest.raises(scd.UsageError, match="window"):
        scd.Preprocess(window=window)


# The default rule, padding and missing values


def test_an_image_and_its_tiles_run_from_its_lowest_value_to_its_highest(bands, band_tiles, folder):
    values = known(numbers_in(bands, folder, "validation")[0])
    expected = ((values - values.min()) / np.ptp(values.compressed())).filled(0)
    batch = evaluated(bands, folder)
    np.testing.assert_allclose(batch["image"][0], expected, atol=1e-6)
    np.testing.assert_array_equal(batch["valid_pixels"][0, ..., 0], ~values.mask.any(2))

    tiles = evaluated(band_tiles, folder)
    padded = np.pad(expected, [(0, 6), (0, 4), (0, 0)])
    for image, (top, left, _, _) in zip(tiles["image"][:4], tiles["window"], strict=False):
        np.testing.assert_allclose(image, padded[top : top + 8, left : left + 8], atol=1e-6)
    assert tiles["valid_pixels"][:4].sum() == batch["valid_pixels"][0].sum()


def test_padding_is_black_though_a_stored_zero_is_not(scans, folder):
    options = {"image_size": (12, 12), "fit": "pad", "scaling": "centered"}
    for window in (None, (-500, 10)):
        image = evaluated(scans, folder, window=window, **options)["image"]
        assert (image[:, 10:] == -1).all() and image[:, :10].max() > 0.9


@pytest.mark.parametrize("size", [5, 23])
def test_a_resize_mixes_in_neither_missing_values_nor_a_tiles_padding(band_tiles, folder, size):
    batch = evaluated(band_tiles, folder, image_size=size, scaling="none")
    constant, is_valid = batch["image"][..., 3], batch["valid_pixels"][..., 0] == 1
    assert batch["image"].dtype == np.float32 and 0.3 < is_valid.mean() < 0.5
    np.testing.assert_allclose(constant[is_valid], -7, rtol=1e-6)
    assert set(constant[~is_valid].round(4).tolist()) <= {0, -7}


def test_the_cache_keeps_every_value(bands, folder):
    options = {"preprocess": scd.Preprocess(scaling="none", augment=False), "data_dir": folder}
    loader = scd.train_loader(bands, batch_size=8, **options)
    examples = scd.open_prepared(bands, folder).examples
    for batch in (loader.batch(0), loader.batch(1)):
        numbers = [int(examples[index].image_id[:-4]) for index in batch["index"]]
        np.testing.assert_array_equal(batch["image"], [known(n).filled(0) for n in numbers])


@pytest.mark.parametrize("mix", ["mixup", "cutmix"])
def test_mixed_images_mark_the_missing_values_of_both(bands, folder, mix):
    preprocess = scd.Preprocess(scaling="none", flips="both", **{mix: 5.0})
    batch = scd.train_loader(bands, batch_size=8, preprocess=preprocess, data_dir=folder).batch(0)
    is_valid = batch["valid_pixels"][..., 0] == 1
    np.testing.assert_allclose(batch["image"][..., 3][is_valid], -7, rtol=1e-6)
    assert is_valid.mean() > 0.5


def test_missing_values_follow_a_transform_that_never_sees_them(bands, folder):
    def flip(image, masks):
        assert image.min() >= 0 and image.max() <= 1
        return {"image": image[::-1], "masks": masks[:, ::-1]}

    plain = evaluated(bands, folder, scaling="dataset")
    flipped = evaluated(bands, folder, loader={"transform": flip}, scaling="dataset")
    np.testing.assert_array_equal(flipped["valid_pixels"], plain["valid_pixels"][:, ::-1])
    np.testing.assert_allclose(flipped["image"], plain["image"][:, ::-1], atol=2e-3)
    assert not flipped["image"][:, 4:8, 2:6].any()
    with pytest.raises(scd.UsageError, match="must take `masks`"):
        evaluated(bands, folder, loader={"transform": lambda image: {"image": image}})


def test_a_transform_changes_each_channel_in_proportion_to_its_deviation(bands, folder):
    def darken(image, masks):
        return {"image": image * 0.9, "masks": masks}

    plain = evaluated(bands, folder, scaling="dataset")
    darker = evaluated(bands, folder, loader={"transform": darken}, scaling="dataset")["image"][0]
    scores, is_valid = plain["image"][0], plain["valid_pixels"][0, ..., 0] == 1
    expected = 0.9 * scores + 0.1 * scores.min()
    np.testing.assert_allclose(darker[is_valid], expected[is_valid], atol=2e-3)


def test_the_padding_of_a_large_crop_stays_invalid_under_a_transform(folder):
    features = {
        "image": tfds.features.Tensor(shape=(None, None, 1), dtype=np.float32, encoding="zlib"),
        "mask": tfds.features.Image(shape=(None, None, 1)),
    }
    images = np.random.default_rng(0).random((5, 4, 6, 1), np.float32)
    rows = [{"image": image, "mask": np.uint8(image > 0.5)} for image in images]
    name, preprocess = build_toy(folder, features, rows, 0), scd.Preprocess(crop_size=8)
    arguments = {"preprocess": preprocess, "transform": lambda **given: given, "data_dir": folder}
    loader = scd.train_loader(f"{name}_fold0", batch_size=1, **arguments)
    assert loader.batch(0)["valid_pixels"].sum() == 4 * 6


# Statistics


def test_statistics_are_those_of_the_training_folds_known_values(bands, band_tiles, folder):
    values = np.ma.stack([known(n) for n in numbers_in(bands, folder, "train")]).reshape(-1, 4)
    mean, std = values.mean(0), [*values.std(0)[:2], 1, 1]
    for name in (bands, band_tiles):
        statistics = scd.channel_statistics(name, data_dir=folder)
        np.testing.assert_allclose([statistics.mean, statistics.std], [mean, std], rtol=1e-6)
    expected = (known(numbers_in(bands, folder, "validation")[0]) - statistics.mean) / std
    image = evaluated(bands, folder, scaling="dataset")["image"][0]
    np.testing.assert_allclose(image, expected.filled(0), atol=1e-3)
    assert not image[..., 2:].any()


def test_the_same_records_under_another_no_data_value_have_their_own_numbers(tmp_path):
    for number in range(4):
        (folder := tmp_path / "in" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        np.save(
            folder / f"{number}.npy", np.tile(np.int16([[-10, 10], [30, 30]]), (4 + 4 * number, 4))
        )
    source = {"images": tmp_path / "in", "target": scd.Label(), "near_duplicates": False}
    name = "twice/original_tile8_fold0"
    for no_data, mean, shade in ((30, 0, 1), (False, 15, 0.5)):
        folder = tmp_path / str(no_data)
        options = {"resolutions": ["original_tile8"], "num_folds": 2, "data_dir": folder}
        scd.create("twice", no_data=no_data, **source, **options)
        assert scd.channel_statistics(name, data_dir=folder).mean == (mean,)
        assert evaluated(name, folder)["image"][0, 0, 1, 0] == pytest.approx(shade)


@pytest.mark.parametrize("most_records", [3, 100])
def test_a_change_to_the_validation_fold_moves_nothing(bands, folder, monkeypatch, most_records):
    monkeypatch.setattr(channel_statistics, "_MOST_RECORDS", most_records)
    monkeypatch.setattr(channel_statistics, "_KNOWN", {})
    held_out = numbers_in(bands, folder, "validation")
    other = build_bands(folder, [band_image(n + 50 * (n in held_out)) for n in range(10)])
    assert numbers_in(other, folder, "validation") == held_out

    def statistics(name, fold, **options):
        return scd.channel_statistics(name.replace("fold0", fold), data_dir=folder, **options)

    assert statistics(other, "fold0") == statistics(bands, "fold0")
    assert statistics(other, "fold1", exact=True) != statistics(bands, "fold1", exact=True)
    is_sample = statistics(bands, "fold0") != statistics(bands, "fold0", exact=True)
    assert is_sample == (most_records == 3)


def test_a_hidden_test_set_is_scaled_by_the_training_folds_or_by_given_numbers(
    scans, folder, tmp_path
):
    rows = scd.open_prepared(scans, folder).rows("train")
    shades = np.array([viewed(folder, row.image_id) for row in rows]).reshape(-1, 3)
    preprocess = scd.Preprocess(window=WINDOWS, scaling="dataset")
    hidden = model_inputs(scans, folder, preprocess, source=folder / "scans")
    for image_id, image in hidden.items():
        expected = (viewed(folder, image_id) - shades.mean(0)) / shades.std(0)
        np.testing.assert_allclose(image, expected, atol=1e-5)

    saved = json.dumps(
        dataclasses.asdict(scd.channel_statistics(scans, preprocess, data_dir=folder))
    )
    shutil.copytree(
        folder / "windowed",
        tmp_path / "windowed",
        ignore=lambda _, names: [n for n in names if "tfrecord" in n],
    )
    given = dataclasses.replace(preprocess, scaling=json.loads(saved))
    np.testing.assert_equal(model_inputs(scans, tmp_path, given, source=folder / "scans"), hidden)


def test_statistics_of_all_folds_are_refused_where_one_is_held_out(bands, folder):
    name = bands.removesuffix("_fold0")
    options = {"preprocess": scd.Preprocess(scaling="dataset"), "data_dir": folder}
    with pytest.raises(scd.UsageError, match="config 'original_fold0'"):
        scd.train_loader(name, split="fold1+fold2+fold3+fold4", batch_size=2, **options)
    with pytest.raises(scd.UsageError, match="each fold's model"):
        scd.predict([np.sum, np.sum], name, "fold0", **options)
    images = scd.train_loader(name, split="all", batch_size=10, **options).batch(0)["image"]
    np.testing.assert_allclose(images[..., 0].mean(), 0, atol=1e-5)


# The graph


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("scans", {"window": WINDOWS, "image_size": 13, "fit": "pad", "scaling": "imagenet"}),
        ("band_tiles", {"image_size": 5, "scaling": "centered"}),
        ("bands", {"image_size": 15, "fit": "pad", "window": WINDOWS[:2], "scaling": "dataset"}),
    ],
)
def test_the_graph_gives_the_loaders_evaluation(name, options, folder, request):
    name = request.getfixturevalue(name)
    wanted = evaluated(name, folder, **options)
    arguments = {"preprocess": scd.Preprocess(**options), "data_dir": folder}
    [batch] = scd.eval_dataset(name, batch_size=len(wanted["index"]), **arguments)
    assert batch.keys() == wanted.keys()
    for key, values in wanted.items():
        np.testing.assert_allclose(batch[key].numpy(), values, atol=1e-4, strict=True)


def test_the_graph_trains_on_crops_and_mixes_that_keep_missing_values_apart(bands, folder):
    preprocess = scd.Preprocess(scaling="none", inception_crop=True, flips="both", mixup=5.0)
    [batch] = scd.train_dataset(bands, batch_size=16, preprocess=preprocess, data_dir=folder).take(
        1
    )
    image, is_valid = batch["image"].numpy(), batch["valid_pixels"].numpy()[..., 0] == 1
    assert np.isfinite(image).all() and 0.3 < is_valid.mean() < 0.9
    np.testing.assert_allclose(image[..., 3][is_valid], -7, rtol=1e-5)


# Refusals


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("bands", {"scaling": "imagenet"}, "have 4. Give scaling='dataset'"),
        ("scans", {"scaling": "imagenet", "window": WINDOWS[:2]}, "2 after their windows"),
        ("bands", {"rgb": True}, "4 input channels"),
        ("bands", {"color_jitter": 0.1}, "saturation"),
        ("scans", {"color_jitter": 0.1}, r"clips .*int16.*window="),
        ("scans", {"stain_jitter": 0.1, "window": WINDOWS}, "needs colour"),
        ("bands", {"scaling": scd.ChannelStatistics([0, 0], [1, 1])}, "2 channels"),
        ("scans", {"scaling": scd.ChannelStatistics(120, 60), "window": (40, 80)}, "by 255"),
    ],
)
def test_what_makes_no_sense_is_refused_by_name(name, options, message, folder, request):
    arguments = {"preprocess": scd.Preprocess(**options), "data_dir": folder}
    with pytest.raises(scd.UsageError, match=message):
        scd.train_loader(request.getfixturevalue(name), batch_size=2, **arguments)


def test_stain_jitter_on_measurements_is_not_sent_to_a_window_which_it_refuses(folder):
    image = tfds.features.Tensor(shape=(None, None, 3), dtype=np.float32, encoding="zlib")
    rows = [{"image": band_image(number)[..., :3], "label": 0} for number in range(5)]
    name = build_toy(folder, LABEL | {"image": image}, rows, 0) + "_fold0"
    with pytest.raises(scd.UsageError, match=r"neither: leave it out\.$"):
        scd.train_loader(
            name, batch_size=2, preprocess=scd.Preprocess(stain_jitter=0.1), data_dir=folder
        )


def test_brightness_may_not_clip_stored_values_but_works_under_the_remedy(scans, folder):
    albumentations = pytest.importorskip("albumentations")
    unchanged = albumentations.RandomBrightnessContrast((0, 0), (0, 0), p=1)
    loader = {"transform": albumentations.Compose([albumentations.OneOf([unchanged], p=1)])}
    with pytest.raises(scd.UsageError, match="RandomBrightnessContrast clips"):
        evaluated(scans, folder, loader=loader, scaling="none")
    image = evaluated(scans, folder, loader=loader, scaling="dataset")["image"]
    np.testing.assert_allclose(
        image, evaluated(scans, folder, scaling="dataset")["image"], atol=1e-5
    )


def test_a_kernels_overshoot_is_clipped_and_normalize_is_refused(scans, folder):
    albumentations = pytest.importorskip("albumentations")
    lanczos = albumentations.Resize(40, 48, interpolation=cv2.INTER_LANCZOS4)

    def image(*steps):
        loader = {"transform": albumentations.Compose(list(steps))} if steps else None
        return evaluated(scans, folder, loader=loader, window=(70, 1))["image"][0, ..., 0]

    enlarged = cv2.resize(image(), (48, 40), interpolation=cv2.INTER_LANCZOS4)
    assert enlarged.max() > 1.25
    np.testing.assert_allclose(image(lanczos), enlarged.clip(0, 1), atol=1e-6)
    with pytest.raises(scd.UsageError, match="changed the pixels' scale"):
        image(lanczos, albumentations.Normalize(0.5, 0.2))
