"""`transform=`: albumentations and plain functions, with masks, padding and boxes."""

import os

import numpy as np
import pytest
import tensorflow_datasets as tfds

import sartorius_cassava_datasets as scd
from tests.pipeline.batches import CASSAVA, HUBMAP, SARTORIUS
from tests.pipeline.loader_checks import ALL, first_rows
from tests.toys import build_toy, noise

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # Or its import asks PyPI for a newer release.
A = pytest.importorskip("albumentations")


def loader(name, data_dir, transform, make=scd.eval_loader, arguments=None, **fields):
    arguments = {"batch_size": 6, "split": "train", "data_dir": data_dir, **(arguments or {})}
    return make(name, preprocess=scd.Preprocess(**fields), transform=transform, **arguments)


def test_its_draws_depend_on_the_seed_and_the_step_alone(data_dir):
    steps = [A.Affine(rotate=(-30, 30)), A.OneOf([A.GaussNoise(), A.Blur()]), A.CoarseDropout()]
    transform = A.Compose([*steps, A.RandomCrop(40, 50)])

    def rows(**arguments):
        return first_rows(loader(SARTORIUS, data_dir, transform, scd.train_loader, arguments), 8)

    expected = rows(workers=0)
    assert expected["image"].shape == expected["instance_map"].shape == (48, 40, 50, 1)
    np.testing.assert_equal(rows(workers=4), expected)
    np.testing.assert_equal(rows(start_step=5)["image"][:18], expected["image"][30:])
    assert len({image.tobytes() for image in [*expected["image"], *rows(seed=1)["image"]]}) == 96


def test_its_steps_draw_apart_and_a_function_may_ask_for_a_generator(data_dir):
    def corners(transform):
        batches = loader(
            CASSAVA, data_dir, transform, scd.train_loader, {"split": "train[:1]"}, augment=False
        )
        return first_rows(batches, 8)["image"][:, 0, 0].tolist()

    flips = A.Compose([A.HorizontalFlip(), A.VerticalFlip()])
    assert len(set(map(tuple, corners(flips)))) == 4

    def fill(image, rng):
        image[:] = image // 2 + rng.integers(128)  # In place, which must not reach the cache.
        return {"image": image}

    assert corners(fill) == corners(fill) and len(set(map(tuple, corners(fill)))) > 20


def test_masks_and_padding_move_with_the_image(data_dir):
    fields = {"fit": "pad", "image_size": (40, 56), "scaling": "none"}
    plain = loader(HUBMAP, data_dir, None, **fields).batch(0)
    transform = A.Compose([A.Transpose(p=1), A.Pad((0, 2, 0, 0))])
    moved = loader(HUBMAP, data_dir, transform, **fields).batch(0)
    assert not plain["valid_pixels"].all()
    for key in ("image", "mask", "valid_pixels"):
        expected = np.pad(plain[key].swapaxes(1, 2), [(0, 0), (2, 0), (0, 0), (0, 0)])
        np.testing.assert_array_equal(moved[key], expected, strict=True)


@pytest.mark.parametrize("step", [A.RandomCrop(50, 60), A.Rotate((35, 35), p=1), A.D4()], ids=type)
def test_boxes_and_their_masks_lie_on_the_moved_objects(data_dir, step):
    boxes = A.BboxParams("pascal_voc", label_fields=["classes"])
    fields = {"targets": ("instances", "instance_map"), "crop_size": 80, "box_mask_size": 96}
    transform = A.Compose([step], bbox_params=boxes)
    batch = loader(SARTORIUS, data_dir, transform, scd.train_loader, **fields).batch(0)
    assert batch["num_instances"].sum() > 10
    for row, ids in enumerate(batch["instance_map"][..., 0]):
        kept = batch["box_ids"][row].tolist()
        assert set(np.unique(ids)) - {0} <= set(kept)
        for at, number in enumerate(kept[: batch["num_instances"][row]]):
            box, cell = batch["boxes"][row, at], batch["box_masks"][row, at]
            # Objects may overlap, so the instance map shows only a part of some.
            places = (np.argwhere(ids == number) + 0.5 - box[:2]) / (box[2:] - box[:2])
            assert ((places > -0.05) & (places < 1.05)).all()
            assert cell[tuple((places * 96).astype(int).clip(0, 95).T)].all()
            centres = box[:2] + (np.argwhere(cell) + 0.5) / 96 * (box[2:] - box[:2])
            assert (ids[tuple(centres.astype(int).T)] > 0).sum() >= 0.9 * len(centres)


def test_a_deep_image_reaches_it_between_0_and_1(tmp_path):
    features = {
        "label": tfds.features.ClassLabel(num_classes=2),
        "image": tfds.features.Image(shape=(None, None, 3), dtype=np.uint16),
    }
    examples = [{"label": 0, "image": noise(n).astype(np.uint16) * 9} for n in range(5)]
    name, arguments = (
        build_toy(tmp_path, features, examples, test=0),
        {"split": ALL, "batch_size": 5},
    )
    plain, inverted = (
        loader(name, tmp_path, transform, arguments=arguments).batch(0)["image"]
        for transform in (None, A.InvertImg(p=1))
    )
    np.testing.assert_allclose(inverted, 1 - plain, atol=1e-6)


def test_it_may_normalise_where_preprocess_does_not(data_dir):
    theirs = loader(CASSAVA, data_dir, A.Normalize(), scaling="none").batch(0)["image"]
    ours = loader(CASSAVA, data_dir, None, scaling="imagenet").batch(0)["image"]
    np.testing.assert_allclose(theirs, ours, atol=1e-5, strict=True)


@pytest.mark.parametrize(
    ("transform", "fields", "message"),
    [
        ([A.Blur()], {}, "must be callable"),
        (A.Normalize(), {}, "would scale them again"),
        (lambda image, mask: image, {}, "dict with the keys image, mask"),
        (lambda image, mask: {"image": [0], "mask": mask}, {}, "channels_first=True"),
        (lambda image, mask: {"image": image[1:], "mask": mask}, {}, "must move `mask`"),
        (A.RandomScale(0.5, p=1), {}, "one size"),
        (A.Compose([A.Blur()]), {"targets": "instances"}, r"BboxParams\('pascal_voc'\)"),
        (None, {"hook": lambda example, seed: example}, "transform="),
        (None, {"eval_hook": lambda example, seed: example}, "transform="),
    ],
)
@pytest.mark.parametrize("make", [scd.train_loader, scd.eval_loader])
def test_what_would_go_wrong_is_refused(data_dir, transform, fields, message, make):
    with pytest.raises(scd.UsageError, match=message):
        loader(SARTORIUS, data_dir, transform, make, **fields).batch(0)
