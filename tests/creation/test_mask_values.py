"""What the values and the names of mask files are taken to mean. Nothing is built."""

import dataclasses
import io
import json
import re
import shlex

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFilter

import sartorius_cassava_datasets as scd
from sartorius_cassava_datasets.creation.argument_checks import rooted_arguments
from sartorius_cassava_datasets.creation.decisions import _agree
from sartorius_cassava_datasets.creation.readers.target_reader import TargetSurvey
from sartorius_cassava_datasets.creation.source_images import SourceImages
from sartorius_cassava_datasets.io.refusals import remedy_for
from sartorius_cassava_datasets.store.older_formats import (
    _are_shades_of_classes,
    upgrade_recipe,
    with_format,
)
from tests.creation.making import save

SIZE = (48, 64)
BLACK, WHITE, RED, GREEN = (0, 0, 0), (255, 255, 255), (255, 0, 0), (0, 255, 0)
PURPLE, YELLOW = (68, 1, 84), (253, 231, 37)


def regions(number, scale=1):
    """A disc of class 1 that touches a triangle of class 2."""
    picture = Image.new("L", (SIZE[1] * scale, SIZE[0] * scale))
    draw = ImageDraw.Draw(picture)
    draw.ellipse([scale * n for n in (5 + number, 7, 31 + number, 35)], 1)
    draw.polygon([scale * n for n in (27, 20, 58, 6 + number, 52, 41)], 2)
    return np.array(picture)


MAPS = [regions(number) for number in range(4)]
BINARY = [np.minimum(classes, 1) for classes in MAPS]


def painted(colours, maps=MAPS, dtype=np.uint8):
    return [np.array(colours, dtype)[classes] for classes in maps]


def smooth(colours, scale=4):
    large = [Image.fromarray(np.uint8(colours)[regions(n, scale)]) for n in range(4)]
    return [np.array(picture.reduce(scale)) for picture in large]


def with_palette(indexes, colours):
    image = Image.fromarray(np.uint8(indexes))
    image.putpalette(np.ravel(colours).tolist())
    return image


def through_jpeg(pixels, quality):
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=quality)
    return np.array(Image.open(file))


def outlined(classes, void):
    near = [np.roll(classes, shift, axis) for shift in (-1, 1) for axis in (0, 1)]
    return np.where((np.array(near) != classes).any(axis=0), void, classes)


def opened(target):
    root, arguments = rooted_arguments(images="train", target=target)
    return arguments.targets[0], SourceImages(arguments, root)


def truths(target, found=None):
    """What the survey finds, after a trip through JSON, and each image's truth."""
    target, inputs = opened(target)
    found = TargetSurvey(
        **json.loads(json.dumps(dataclasses.asdict(found or target.survey(inputs))))
    )
    read, drawn = target.reader(inputs, found), []
    for entry in inputs.entries:
        deferred = read(entry)[found.feature]
        if entry.faults:
            raise scd.DataError("Faults:", entry.faults)
        drawn.append(deferred.function(SIZE, [file.read_bytes() for file in deferred.files]))
    return found, drawn


@pytest.fixture
def read(source):
    def call(masks, extension="png", found=None, **options):
        for number, mask in enumerate(masks):
            save(source / f"train/{number}.png", size=(2, 2))
            save(source / f"masks/{number}.{extension}", mask)
        return truths(scd.MaskFiles("masks", **options), found)

    return call


SHADED = smooth([0, 255, 255])
HARD = painted([0, 255, 255])
CUT = [shades > 127 for shades in SHADED]


def cracks():
    large = Image.new("L", (8 * SIZE[1], 8 * SIZE[0]))
    ImageDraw.Draw(large).line([0, 40, 512, 300], 255, 9)
    return [np.array(large.resize(SIZE[::-1], Image.Resampling.LANCZOS))]


@pytest.mark.parametrize(
    "masks",
    [
        SHADED,
        smooth([0, 255, 255], 2),
        cracks(),
        [np.array(Image.fromarray(mask).filter(ImageFilter.GaussianBlur(3))) for mask in HARD],
        *([through_jpeg(mask, quality) for mask in HARD] for quality in (20, 50, 75, 95, 100)),
    ],
    ids=range(9),
)
def test_shades_along_edges_are_cut_at_half(read, masks):
    found, drawn = read(masks)
    assert (found.feature, found.details) == ("mask", {})
    np.testing.assert_array_equal(drawn, np.array(masks) > 127)


@pytest.mark.parametrize(
    ("masks", "extension"),
    [
        ([shades * np.uint16(257) for shades in SHADED], "png"),
        ([np.dstack([shades] * 3) for shades in SHADED], "png"),
        ([np.dstack([shades, 0 * shades, 0 * shades]) for shades in SHADED], "png"),
        ([np.dstack([np.full((*SIZE, 3), 255, np.uint8), shades]) for shades in SHADED], "png"),
        ([Image.fromarray(shades).quantize() for shades in SHADED], "png"),
        ([shades / np.float32(255) for shades in SHADED], "tif"),
        ([*SHADED[:2], np.uint8(CUT[2]), SHADED[3] * np.uint16(257)], "png"),
    ],
    ids=["16 bits", "rgb", "red", "alpha", "palette", "floats", "mixed"],
)
def test_soft_edges_in_any_form_give_the_same_mask(read, masks, extension):
    found, drawn = read(masks, extension)
    assert found.feature == "mask"
    np.testing.assert_array_equal(drawn, CUT)


@pytest.mark.parametrize("colours", [[0, 128, 255], [BLACK, GREEN, RED], [WHITE, PURPLE, RED]])
def test_soft_edges_between_classes_go_to_a_neighbour(read, colours):
    found, drawn = read(smooth(colours))
    assert len(found.classes) == 3
    for number, classes in enumerate(drawn):
        cover = np.eye(3)[regions(number, 4)].reshape(48, 4, 64, 4, 3).mean(axis=(1, 3))
        chosen = np.take_along_axis(cover, classes[..., None].astype(int), 2)
        assert np.mean(chosen < cover.max(axis=2, keepdims=True) - 0.01) < 0.01


def test_smoothed_class_numbers_are_refused(read):
    with pytest.raises(scd.DataError, match=r"soft edges.*nearest"):
        read(smooth([0, 3, 255], 8))


def test_thin_classes_are_not_shades(read):
    lanes = np.zeros(SIZE, np.uint8)
    lanes[5], lanes[15], lanes[25], lanes[35:45] = 1, 2, 3, 4
    found, drawn = read(painted([0, 60, 120, 180, 255], [lanes]))
    assert found.classes == ["0", "60", "120", "180", "255"]
    np.testing.assert_array_equal(drawn, [lanes])


@pytest.mark.parametrize("colours", [[0, 255], [0, 100], [BLACK, RED], [PURPLE, YELLOW]])
def test_two_valued_jpegs_give_a_mask(read, colours):
    found, drawn = read(painted(colours, BINARY), "jpg")
    assert found.feature == "mask"
    assert np.mean(np.array(drawn) != BINARY) < 0.005


@pytest.mark.parametrize(
    "masks",
    [
        painted([0, 150, 255]),
        painted([BLACK, RED, GREEN]),
        [*painted([BLACK, RED], BINARY[:2]), *painted([BLACK, GREEN], BINARY[2:])],
        painted([0, 5, 9]),
    ],
    ids=["greys", "colours", "a colour a file", "numbers"],
)
def test_classes_in_jpegs_are_refused(read, masks):
    with pytest.raises((scd.DataError, ValueError), match="JPEG"):
        read(masks, "jpg")


@pytest.mark.parametrize(
    ("colours", "classes"),
    [
        ([0, 128, 255], ["0", "128", "255"]),
        ([0, 38, 75], ["0", "38", "75"]),
        ([WHITE, GREEN, RED], ["#ffffff", "#00ff00", "#ff0000"]),
        ([255, 80, 160], ["255", "80", "160"]),
    ],
)
def test_shades_and_colours_are_numbered_from_the_background(read, colours, classes):
    found, drawn = read(painted(colours))
    assert found.classes == classes
    np.testing.assert_array_equal(drawn, MAPS)


def test_class_numbers_with_gaps_stay_as_they_are(read):
    found, drawn = read(painted([7, 0, 26]))
    assert (len(found.classes), found.details) == (27, {})
    np.testing.assert_array_equal(drawn, painted([7, 0, 26]))


def test_files_of_1_and_files_of_255_are_one_mask(read):
    found, drawn = read([*BINARY[:2], *HARD[2:]])
    assert found.feature == "mask"
    np.testing.assert_array_equal(drawn, BINARY)


VOC = [BLACK, (0, 128, 0), (128, 0, 0), *[(0, 0, 128)] * 252, (224, 224, 192)]


@pytest.mark.parametrize("maps", [MAPS, BINARY], ids=["two classes", "one"])
@pytest.mark.parametrize(
    ("draw", "extension", "options"),
    [
        (lambda mask: mask, "png", {}),
        (lambda mask: with_palette(mask, VOC), "png", {}),
        (lambda mask: np.uint8(VOC)[mask], "png", {}),
        (lambda mask: mask.view(np.int8).astype(np.int32), "tif", {}),
        (lambda mask: np.minimum(mask, 9), "png", {"ignore": "9"}),
        (lambda mask: with_palette(mask, VOC), "png", {"ignore": (224, 224, 192)}),
    ],
    ids=["grey", "palette", "rgb", "-1", "given", "given colour"],
)
def test_void_is_255_and_no_class(read, maps, draw, extension, options):
    wanted = [outlined(classes, 255) for classes in maps]
    found, drawn = read(list(map(draw, wanted)), extension, **options)
    assert len(found.classes) == maps[0].max() + 1
    assert scd.MaskFiles("masks").attributes(found) == {"VOID": 255}
    np.testing.assert_array_equal(drawn, wanted)


def test_255_is_a_class_if_nothing_is_ignored(read):
    found, drawn = read(painted([0, 1, 255]), ignore=False)
    assert (found.classes, found.details) == (["0", "1", "255"], {})
    np.testing.assert_array_equal(drawn, MAPS)


@pytest.mark.parametrize(
    ("masks", "first", "second"),
    [
        (painted([255, 0, 0]), BINARY, 1 - np.array(BINARY)),
        ([Image.fromarray(mask == 0) for mask in MAPS], BINARY, 1 - np.array(BINARY)),
        (smooth([255, 0, 0]), np.array(smooth([255, 0, 0])) < 128, None),
        (painted([WHITE, BLACK, RED]), MAPS, painted([2, 0, 1])),
        (painted([2, 1, 3]), MAPS, painted([2, 1, 3])),
    ],
    ids=["black on white", "one bit", "soft", "a black class", "from 1"],
)
def test_an_unclear_background_is_asked_for_and_each_answer_works(read, masks, first, second):
    with pytest.raises(scd.DataError, match="unclear which is the background") as caught:
        read(masks)
    answers = re.findall(r"--background (\S+)", str(caught.value))
    np.testing.assert_array_equal(read(masks, background=shlex.split(answers[0])[0])[1], first)
    second = ~first if second is None else second
    np.testing.assert_array_equal(read(masks, background=answers[1])[1], second)


def test_a_scene_without_a_background_keeps_all_its_classes(read):
    thirds = np.indices(SIZE)[1] // 22
    found, drawn = read(painted([GREEN, YELLOW, WHITE], [thirds]))
    assert found.classes == ["#000000", "#00ff00", "#fde725", "#ffffff"]
    np.testing.assert_array_equal(drawn, [thirds + 1])
    np.testing.assert_array_equal(read([np.uint8(thirds)], background=False)[1], [thirds + 1])


def test_spellings_of_a_value_are_one_argument():
    for spellings in (["#FFFFFF", "255, 255,255", (255, 255, 255), "white"], [0, "0"]):
        assert len({scd.MaskFiles("m", background=each) for each in spellings}) == 1
    assert scd.MaskFiles("m", ignore="False") == scd.MaskFiles("m", ignore=False)
    for wrong in ("pink", True, 1.5, (1, 2), "0,0,256"):
        with pytest.raises(scd.UsageError, match="ignore"):
            scd.MaskFiles("m", ignore=wrong)


@pytest.mark.parametrize("options", [{"ignore": 7}, {"background": "#010203"}, {"ignore": 255}])
def test_a_value_that_does_not_fit_the_files_is_refused(read, options):
    with pytest.raises(scd.DataError, match=f"--{next(iter(options))}"):
        read(HARD, **options)


@pytest.mark.parametrize("extension", ["png", "gif", "bmp"])
def test_palettes_in_different_orders_are_read_by_colour(read, extension):
    masks = [with_palette(classes, [BLACK, GREEN, RED]) for classes in MAPS]
    masks[1] = masks[1].remap_palette([2, 0, 1])
    found, drawn = read(masks, extension)
    assert found.classes == ["#000000", "#00ff00", "#ff0000"]
    np.testing.assert_array_equal(drawn, MAPS)


@pytest.mark.parametrize("other", [with_palette(BINARY[1], [BLACK, RED]), None])
def test_optimised_files_keep_their_colours_apart(read, other):
    first = with_palette(BINARY[0], [BLACK, GREEN])
    second = other or np.uint8([BLACK, GREEN, RED])[MAPS[1]]
    wanted = [BINARY[0], 2 * BINARY[1] if other else MAPS[1]]
    np.testing.assert_array_equal(read([first, second])[1], wanted)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (BINARY, painted([0, 2, 2])),
        (HARD, painted([0, 128, 255])),
        (MAPS, painted([0, 1, 3])),
        (SHADED, smooth([0, 128, 255])),
        (SHADED, MAPS),
        (smooth([BLACK, RED, GREEN]), smooth([BLACK, RED, (0, 0, 255)])),
    ],
    ids=range(6),
)
def test_a_class_that_appears_later_is_a_fault(read, before, after):
    found, _ = read(before)
    with pytest.raises(ValueError, match=r"masks/0.png holds"):
        read(after, found=found)


@pytest.mark.parametrize(
    ("before", "after", "numbers"),
    [([0, 1, 2], [0, 1, 5], [0, 1, 5]), ([0, 128, 255], [0, 64, 255], [0, 3, 2])],
)
def test_a_revision_numbers_a_new_class_after_the_old_ones(read, before, after, numbers):
    earlier, _ = read(painted(before))
    read(painted(after))
    target, inputs = opened(scd.MaskFiles("masks"))
    _, drawn = read(painted(after), found=target.revised(inputs, earlier))
    np.testing.assert_array_equal(drawn, painted(numbers))


def test_objects_have_no_shades_no_background_and_void_as_a_crowd(read):
    def ids(objects):
        flat = np.zeros(SIZE[0] * SIZE[1], int)
        owners = np.arange(len(objects["run_count"])).repeat(objects["run_count"])
        for (start, length), owner in zip(objects["runs"], owners, strict=True):
            flat[start - 1 : start - 1 + length] = owner + 1
        return flat.reshape(SIZE)

    np.testing.assert_array_equal(list(map(ids, read(SHADED, instances=True)[1])), CUT)
    coloured = read(painted([WHITE, GREEN, RED]), instances=True)[1]
    np.testing.assert_array_equal(list(map(ids, coloured)), MAPS)
    with_void = read([outlined(classes, 255) for classes in MAPS], instances=True)[1][0]
    assert with_void["is_crowd"].tolist() == [0, 0, 1]
    np.testing.assert_array_equal(ids(with_void), outlined(MAPS[0], 3))


def test_many_small_objects_that_touch_are_not_shades(read):
    ids = np.zeros(SIZE, np.uint8)
    ids[:24, :40] = np.arange(1, 241, 4).reshape(6, 10).repeat(4, 0).repeat(4, 1)
    assert len(read([ids], instances=True)[1][0]["run_count"]) == 60


def test_the_decisions_say_what_was_read(read):
    found, _ = read([np.uint8([WHITE, *VOC[1:]])[outlined(classes, 255)] for classes in MAPS])
    assert {each.subject: each.choice for each in scd.MaskFiles("masks").decisions(found)} == {
        "masks": "a class map",
        "classes": "#008000 is 1 and #800000 is 2",
        "background": "#ffffff",
        "void": "#e0e0c0",
    }


def write_pairs(source, image, mask):
    for number, classes in enumerate(MAPS):
        names = {"n": 9 + number, "case": number // 2, "slice": number % 2}
        save(source / image.format(**names), size=(2, 2))
        save(source / mask.format(**names), classes)


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("a{n:02}.jpg", "a{n:02}_mask.png"),
        ("{n:02}_training.tif", "{n:02}_manual1.png"),
        ("img{n:02}.png", "mask{n:02}.png"),
        ("{n:02}_0000.png", "{n:02}.png"),
        ("{n:02}_leftImg8bit.png", "{n:02}_gtFine_labelIds.png"),
        ("case{case}/{slice}.png", "seg{case}/{slice}_gt.png"),
    ],
)
def test_names_that_differ_in_one_regular_way_are_matched(source, image, mask):
    write_pairs(source, f"train/{image}", f"masks/{mask}")
    np.testing.assert_array_equal(truths(scd.MaskFiles("masks"))[1], MAPS)


@pytest.mark.parametrize(("image", "mask"), [("train_{n}", "test_{n}"), ("{n}_2019", "{n}_2020")])
def test_the_masks_of_other_images_are_not_matched(source, image, mask):
    write_pairs(source, f"train/{image}.png", f"masks/{mask}.png")
    with pytest.raises(scd.DataError, match="No image has a mask"):
        truths(scd.MaskFiles("masks"))


def test_a_second_mask_is_not_left_out(source):
    write_pairs(source, "train/{n:02}.png", "masks/{n:02}_mask.png")
    save(source / "masks/09_mask_1.png", 0 * MAPS[0] + 2)
    with pytest.raises(scd.DataError, match=r"2 masks.*\* after \{id\}"):
        truths(scd.MaskFiles("masks"))
    assert (truths(scd.MaskFiles("masks/{id}_mask*.png"))[1][0] == 2).all()


def test_an_image_without_files_is_empty_unless_a_mask_has_no_image(source):
    write_pairs(source, "train/{n:02}.png", "masks/{n:02}/a.png")
    (source / "masks/09").rename(source / "masks/9")
    with pytest.raises(scd.DataError, match=r"'9/a.png' no image"):
        truths(scd.MaskFiles("masks/{id}/*.png"))
    (source / "masks/9").rename(source / "elsewhere")
    drawn = truths(scd.MaskFiles("masks/{id}/*.png"))[1]
    np.testing.assert_array_equal(drawn, [0 * MAPS[0], *MAPS[1:]])


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("{n:02}.png", "{n:02}_mask.png"),
        ("{n:02}_sat.jpg", "{n:02}_mask.png"),
        ("{case}/{n:02}.png", "{case}/gt-{n:02}.tif"),
        ("{n:02}.jpg", "{n:02}.png"),
    ],
)
def test_the_suggested_pattern_finds_masks_among_images(source, image, mask):
    write_pairs(source, f"train/{image}", f"train/{mask}")
    target, inputs = opened(scd.MaskFiles("train"))
    np.testing.assert_array_equal(truths(scd.MaskFiles(target.suggested_pattern(inputs)))[1], MAPS)


def test_white_beside_sparse_class_numbers_is_asked_about(read):
    masks = [np.uint8(outlined(mask, 255)) for mask in painted([0, 15, 59])]
    with pytest.raises(scd.DataError, match=r"--ignore 255.*--ignore none"):
        read(masks)
    assert np.array_equal(read(masks, ignore=255)[1], [outlined(each, 255) for each in MAPS])
    assert read(masks, ignore=False)[0].classes == ["0", "15", "59", "255"]


def test_254_beside_255_is_one_class(read):
    found, drawn = read(painted([0, 254, 255]))
    assert found.feature == "mask"
    assert np.array_equal(drawn, BINARY)


def test_lossy_webp_is_not_taken_as_exact(read):
    assert np.array_equal(read(painted([0, 255, 255]), "webp")[1], BINARY)
    with pytest.raises((scd.DataError, ValueError), match="lossy WebP"):
        read(MAPS, "webp")


def test_floats_of_three_values_are_told_to_be_whole_numbers(read):
    with pytest.raises(ValueError, match="third value") as caught:
        read(painted([0, 0.5, 1], dtype=np.float32), "tif")
    assert "whole number" in remedy_for(caught.value, "")


@pytest.mark.parametrize(
    ("shades", "is_right"),
    [([0, 100, 255, 255], True), ([0, 85, 170, 255], True), ([0, 15, 59, 255], False)],
)
def test_an_older_class_map_of_shades_stands(shades, is_right):
    mask = np.uint8(shades).repeat(4)[None, :, None].repeat(4, axis=0)
    values = sorted(set(shades) - {0})
    assert _are_shades_of_classes(values, lambda _: [{"class_map": mask}]) == is_right
    soft_edge = np.uint8([0, 0, 0, 85, 170, 255, 255, 255])[None, :, None].repeat(4, axis=0)
    assert not _are_shades_of_classes([85, 170, 255], lambda _: [{"class_map": soft_edge}])


def test_older_jpeg_masks_are_read_as_they_were(read):
    today, _ = read(painted([0, 255, 255]), "jpg")
    stored = {"format": 1, "name": "a", "version": "1.0.0", "root": "", "settings": {}}
    stored["arguments"] = {"targets": [{"reader": "MaskFiles"}]}
    stored["survey"] = {"targets": [{"feature": "mask", "encoding": ""}]}
    recipe = upgrade_recipe(stored)
    assert recipe["unconfirmed"]
    assert with_format(recipe)["format"] == 1
    older = TargetSurvey(**recipe["survey"]["targets"][0])
    assert _agree(older, today)
    assert np.array_equal(read(painted([0, 255, 255]), "jpg", older)[1], BINARY)
