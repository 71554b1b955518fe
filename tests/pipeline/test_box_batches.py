"""Boxes lie on their pixels. Each is drawn in the colour channel of its class."""

import albumentations
import numpy as np
import pytest

import sartorius_cassava_datasets as scd
from sartorius_cassava_datasets.tasks.boxes.image_boxes import ImageBoxes
from tests.box_toys import build_box_toy
from tests.toys import build_config

HEIGHT, WIDTH, COUNT = 40, 56, 15
PASCAL = albumentations.BboxParams("pascal_voc")


def corners(number):
    """Of image `number`: a box of each of `number % 4` classes, as top, left, bottom, right."""
    rng = np.random.default_rng(number)
    sides = rng.integers(8, 20, (number % 4, 2))
    starts = rng.integers(0, (HEIGHT, WIDTH) - sides + 1)
    return np.hstack([starts, starts + sides])


def drawn(number, boxes):
    """The background is noise of up to 60, so that no two images are near-duplicates."""
    image = np.random.default_rng(number).integers(1, 60, (HEIGHT, WIDTH, 3), np.uint8)
    for channel, (top, left, bottom, right) in enumerate(boxes):
        image[top:bottom, left:right, channel] = 255
    return image


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("boxes")


def build(folder, rows, first=0, classes=("red", "green", "blue"), **flags):
    boxes = [
        ImageBoxes.of(
            own, "yxyx", np.arange(len(own)), **{k: v[: len(own)] for k, v in flags.items()}
        )
        for own in map(np.asarray, rows)
    ]
    images = [drawn(first + number, own) for number, own in enumerate(rows)]
    return build_box_toy(folder, boxes, classes, images)


@pytest.fixture(scope="module")
def plain(folder):
    name = build(folder, [corners(number) for number in range(COUNT)])
    build_config(name, "original_tile32", folder)
    return name


@pytest.fixture(scope="module")
def crowded(folder):
    """Each image has a true red box, a green crowd around it, and a difficult blue one."""
    rows = [[[4, 4, 12, 12], [0, 0, 20, 24], [28, 30 + n, 36, 40 + n]] for n in range(5)]
    classes = ("rouge", "green", "blue")
    return build(folder, rows, 100, classes, is_crowd=[0, 1, 0], is_difficult=[0, 0, 1])


def batches(feed, name, folder, steps=3, **arguments):
    options = scd.Preprocess(scaling="none", **arguments.pop("options", {}))
    arguments |= {"data_dir": folder, "preprocess": options, "batch_size": 6}
    if feed == "graph":
        return list(scd.train_dataset(f"{name}_fold0", **arguments).take(steps).as_numpy_iterator())
    return list(map(scd.train_loader(f"{name}_fold0", workers=0, **arguments).batch, range(steps)))


def check_boxes_are_on_their_pixels(batches, slack=1.0):
    """Bright pixels lie in a box of their class, and the pixels within a box are bright."""
    count = 0
    for batch in batches:
        rows = zip(
            *(batch[k] for k in ("image", "boxes", "box_labels", "num_instances")), strict=True
        )
        for image, boxes, labels, used in rows:
            assert (boxes[used:] == -1).all()
            assert (labels[used:] == -1).all()
            assert ((boxes[:used] >= 0) & (boxes[:used] <= np.tile(image.shape[:2], 2))).all()
            y, x = np.indices(image.shape[:2]) + 0.5
            unboxed = image > 160
            for (top, left, bottom, right), label in zip(boxes[:used], labels[:used], strict=True):
                depth = np.minimum.reduce([y - top, bottom - y, x - left, right - x])
                assert (image[depth > slack, label] > 160).all()
                unboxed[depth > -slack, label] = False
            assert not unboxed.any()
            count += used
    assert count >= 10


EVERYTHING = {"flips": "both", "quarter_turns": True, "min_box_visibility": 0}
GEOMETRIES = {
    "crop": ("", {"crop_size": 28}, 0),
    "pad": ("", {"image_size": 48, "fit": "pad", "scale_jitter": 0.4}, 1),
    "tiles": ("_tile32", {"crop_size": 24}, 0),
    "stretch": ("", {"image_size": (30, 70)}, 1),
}


@pytest.mark.parametrize(
    ("feed", "geometry"),
    [*(("loader", each) for each in GEOMETRIES), ("graph", "pad"), ("graph", "tiles")],
)
def test_boxes_follow_their_pixels(plain, folder, feed, geometry):
    config, options, slack = GEOMETRIES[geometry]
    found = batches(feed, plain + config, folder, 6, options=EVERYTHING | options)
    check_boxes_are_on_their_pixels(found, slack)


@pytest.mark.parametrize("geometry", GEOMETRIES)
def test_a_mosaic_holds_the_boxes_of_its_four_images(plain, folder, geometry):
    config, options, slack = GEOMETRIES[geometry]
    found = batches("loader", plain + config, folder, options=EVERYTHING | options | {"mosaic": 1})
    check_boxes_are_on_their_pixels(found, slack)
    assert found[0]["boxes"].shape == (6, 12, 4)
    assert max(batch["num_instances"].max() for batch in found) > 3
    for batch in found:
        if geometry == "tiles":  # Only padding is black.
            assert np.array_equal(batch["valid_pixels"][..., 0], batch["image"].any(axis=3))


@pytest.mark.parametrize("mosaic", [0, 1])
def test_boxes_follow_albumentations(plain, folder, mosaic):
    steps = [albumentations.RandomCrop(30, 30), albumentations.D4(), albumentations.Resize(60, 45)]
    transform = albumentations.Compose(steps, bbox_params=PASCAL)
    options = EVERYTHING | {"mosaic": mosaic}
    found = batches("loader", plain, folder, options=options, transform=transform)
    assert found[0]["image"].shape == (6, 60, 45, 3)
    check_boxes_are_on_their_pixels(found)


def test_a_mosaic_depends_on_its_step_alone_and_shows_no_validation_image(plain, folder):
    name, options = f"{plain}_fold0", scd.Preprocess(scaling="none", mosaic=1, augment=False)
    arguments = {"data_dir": folder, "preprocess": options, "batch_size": 4}
    threaded = list(scd.train_loader(name, workers=2, **arguments))
    again = scd.train_loader(name, workers=0, cache_bytes=0, **arguments)
    for step in (2, 0):
        assert all(np.array_equal(v, threaded[step][k]) for k, v in again.batch(step).items())

    def patches(split):
        source = scd.data_source(name, split=split, data_dir=folder)
        views = (np.lib.stride_tricks.sliding_window_view(e["image"], (2, 2, 3)) for e in source)
        return {patch.tobytes() for view in views for patch in view.reshape(-1, 12)}

    trained = patches("train")
    only_held_out = patches("validation") - trained
    for image in np.concatenate([batch["image"] for batch in threaded]):
        for patch in (image[:2, :2], image[:2, -2:], image[-2:, :2], image[-2:, -2:]):
            assert patch.tobytes() in trained - only_held_out


def evaluated(name, folder, feed=scd.eval_loader, **options):
    arguments = {"data_dir": folder, "split": "all", "batch_size": 20}
    options = scd.Preprocess(**options)
    return {
        k: np.array(v) for k, v in next(iter(feed(name, preprocess=options, **arguments))).items()
    }


def first_row(batch):
    return int(np.flatnonzero(batch["index"] == 0)[0])


@pytest.mark.parametrize(
    ("box_format", "expected"),
    [
        ("yxyx", [8, 2, 24, 6]),
        ("xyxy", [2, 8, 6, 24]),
        ("xywh", [2, 8, 4, 16]),
        ("cxcywh", [4, 16, 4, 16]),
    ],
)
def test_box_format(crowded, folder, box_format, expected):
    batch = evaluated(crowded, folder, image_size=(80, 28), box_format=box_format)
    assert np.allclose(batch["boxes"][0], [expected, [-1] * 4, [-1] * 4])
    assert (batch["boxes"][-1] == -1).all()


def test_instances_take_the_box_format_too(prepare):
    name = "sartorius_cells/original"
    folder = prepare(name)
    yxyx = evaluated(name, folder, targets="instances")["boxes"][0, 0]
    xywh = evaluated(name, folder, targets="instances", box_format="xywh")["boxes"][0, 0]
    assert xywh.tolist() == [yxyx[1], yxyx[0], yxyx[3] - yxyx[1], yxyx[2] - yxyx[0]]


@pytest.mark.parametrize("feed", ["eval_loader", "eval_dataset"])
def test_crowds_and_difficult_objects_get_no_row_and_no_weight(crowded, folder, feed):
    batch = evaluated(crowded, folder, getattr(scd, feed), box_format="xywh")
    row, expected = first_row(batch), np.ones((HEIGHT, WIDTH), np.uint8)
    expected[:20, :24] = expected[28:36, 30:40] = 0
    expected[4:12, 4:12] = 1
    assert batch["box_labels"][row].tolist() == [0, -1, -1]
    assert np.allclose(batch["boxes"][row, 0], [4, 4, 8, 8])
    assert np.array_equal(batch["valid_pixels"][row, ..., 0], expected)


@pytest.fixture(scope="module")
def slivers(folder):
    """Tiles of 32 cut a twentieth off the first box, and a quarter off the second."""
    name = build(folder, [[[0, 13, 8, 33], [10, 20, 18, 36], [2, 2, 3, 3]]] * 5, 200)
    build_config(name, "original_tile32", folder)
    return name


@pytest.mark.parametrize(("least", "labels"), [(0, [0, 1]), (0.1, [1]), (0.3, [])])
def test_a_sliver_is_dropped_and_a_small_whole_box_is_not(slivers, folder, least, labels):
    batch = evaluated(f"{slivers}_tile32", folder, min_box_visibility=least)
    assert batch["window"][:2].tolist() == [[0, 0, 32, 32], [0, 32, 32, 24]]
    assert batch["box_labels"][0].tolist() == [0, 1, 2]
    assert batch["box_labels"][1, : batch["num_instances"][1]].tolist() == labels


def test_the_rule_for_slivers_holds_in_a_transform(slivers, folder):
    def shifted(image, bboxes):
        return {"image": image[:, 32:], "bboxes": bboxes - [32, 0, 32, 0, 0]}

    crop = albumentations.Compose([albumentations.Crop(32, 0, WIDTH, HEIGHT)], bbox_params=PASCAL)
    for transform in (shifted, crop):
        [batch] = batches(
            "loader", slivers, folder, 1, transform=transform, options={"flips": "none"}
        )
        assert batch["box_labels"][0].tolist() == [1, -1, -1]
        assert np.allclose(batch["boxes"][0, 0], [10, 0, 18, 4], atol=1e-4)


def test_no_box_is_cut_off_in_silence(slivers, folder):
    with pytest.raises(scd.UsageError, match=r"max_instances is 2, but an image .* has 3"):
        evaluated(slivers, folder, max_instances=2)
    with pytest.raises(scd.UsageError, match="a mosaic may have 12"):
        evaluated(slivers, folder, max_instances=3, mosaic=0.5)
    batch = evaluated(slivers, folder, max_instances=2, drop_extra_instances=True)
    assert (batch["box_labels"][0].tolist(), batch["num_dropped"][0]) == ([0, 1], 1)

    def doubled(image, bboxes):
        return {"image": image, "bboxes": np.vstack([bboxes, bboxes])}

    with pytest.raises(scd.UsageError, match="transform has made 6 boxes"):
        batches("loader", slivers, folder, transform=doubled)
    [batch] = batches("loader", slivers, folder, 1, transform=doubled, options={"max_instances": 6})
    assert batch["num_instances"][0] == 6


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda image: {"image": image}, "must take `bboxes`"),
        (lambda image, bboxes: {"image": image, "bboxes": bboxes[:, :4]}, "fifth number"),
        (lambda image, bboxes: {"image": image, "bboxes": bboxes + 7}, "fifth number"),
        (
            lambda image, bboxes: {"image": image, "bboxes": bboxes[:, [2, 1, 0, 3, 4]]},
            "ends before",
        ),
    ],
)
def test_a_transform_cannot_lose_boxes_in_silence(slivers, folder, transform, message):
    with pytest.raises(scd.UsageError, match=message):
        batches("loader", slivers, folder, transform=transform)


def test_what_boxes_cannot_do_is_refused(plain, folder, prepare):
    with pytest.raises(scd.UsageError, match=r"mosaic .*train_loader"):
        batches("graph", plain, folder, options={"mosaic": 0.5})
    with pytest.raises(scd.UsageError, match="mixup works only"):
        batches("loader", plain, folder, options={"mixup": 0.5})
    name = "sartorius_cells/original"
    with pytest.raises(scd.UsageError, match="mosaic works only with targets='boxes'"):
        evaluated(name, prepare(name), targets="instances", mosaic=1)


@pytest.mark.parametrize("feed", ["loader", "graph"])
def test_extra_boxes_get_the_main_classes(crowded, slivers, folder, feed):
    extra = {slivers: scd.Extra(0.5, classes={"red": None, "green": "rouge"})}
    [batch] = batches(feed, crowded, folder, 1, extra=extra, options={"flips": "none"})
    is_extra = batch["index"] < -1
    assert batch["box_labels"][is_extra].tolist() == [[0, 2, -1]] * 3
    assert batch["num_instances"][is_extra].tolist() == [2] * 3
    assert np.allclose(batch["boxes"][is_extra], [[10, 20, 18, 36], [2, 2, 3, 3], [-1] * 4])
    assert batch["valid_pixels"].all(axis=(1, 2, 3)).tolist() == is_extra.tolist()


def test_a_data_source_gives_extra_boxes_the_main_classes(crowded, slivers, folder):
    extra = {slivers: scd.Extra(0.5, classes={"red": None, "green": "rouge"})}
    source = scd.data_source(f"{crowded}_fold0", split="train", data_dir=folder, extra=extra)
    item = next(item for item in source if item["index"] < -1)
    assert item["objects"]["label"].tolist() == [0, 2]
    assert item["exact_boxes"][:, :4].tolist() == [[20, 10, 16, 8], [2, 2, 1, 1]]


def test_supervised_batches_hold_the_boxes_as_a_dict(crowded, folder):
    [(_, target)] = batches("loader", crowded, folder, 1, as_supervised=True)
    assert set(target) == {"boxes", "box_labels", "num_instances", "num_dropped", "valid_pixels"}
