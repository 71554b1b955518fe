"""Datasets of slides: their tiles, truth, scale, blank tiles and faults."""

import shutil
import types
import warnings
import zipfile

import numpy as np
import pytest
import tifffile
from PIL import Image

import sartorius_cassava_datasets as scd
from sartorius_cassava_datasets.builder.hidden_test_images import open_test_images
from sartorius_cassava_datasets.evaluation.scaled_images import TiledSlide
from sartorius_cassava_datasets.geometry import mask_bands, placement
from sartorius_cassava_datasets.io import slides, sources
from sartorius_cassava_datasets.store.prepared import open_prepared
from tests.creation.making import runs_text, save, write_rows
from tests.slide_files import damage_chunk, drawn, write_pyramid

SIZE = (150, 200)
NAMES = ("a", "b", "c")
RUNS = scd.Runs("runs", "columns")


def truth(number):
    """A block in the tissue, and in the first slide one on the glass too."""
    mask = np.zeros(SIZE, np.uint8)
    mask[20 + number : 90, 30 : 70 + number] = 1
    mask[5:9, 170:180] = number == 0
    return mask


def write_slides(folder, **options):
    rows = []
    for number, name in enumerate(NAMES):
        write_pyramid(folder / f"train/{name}.svs", drawn(number), **options)
        rows.append([name, runs_text(truth(number), "columns"), number % 2])
    write_rows(folder / "train.csv", ["id", "runs", "grade"], rows)


def padded(pixels, window, side=64):
    top, left, height, width = window
    part = np.atleast_3d(pixels)[top : top + height, left : left + width]
    return np.pad(part, [(0, side - height), (0, side - width), (0, 0)])


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """Three slides with runs and two test slides, one of them all glass. Gives the warnings too."""
    folder = tmp_path_factory.mktemp("slides")
    write_slides(folder / "source")
    write_pyramid(folder / "source/test/new.svs", drawn(7)[:, ::-1])
    glass = drawn(8, tissue_width=0)
    glass[:4, -4:] = 100
    write_pyramid(folder / "source/test/glass.svs", glass)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        scd.create(
            "tissue",
            images=folder / "source/train",
            test=folder / "source/test",
            table=folder / "source/train.csv",
            target=RUNS,
            min_tissue=0.2,
            resolutions=["original_tile64", "1um_tile64", "0.7um_tile64", "max50px"],
            num_folds=2,
            num_shards=2,
            data_dir=folder,
        )
    return folder, [str(warning.message) for warning in caught]


@pytest.mark.parametrize(("config", "step"), [("original_tile64", 1), ("1um_tile64", 2)])
def test_tiles_hold_a_levels_own_pixels_and_their_part_of_the_mask(built, config, step):
    tiles = list(scd.data_source(f"tissue/{config}", split="fold0+fold1", data_dir=built[0]))
    assert len(tiles) == {1: 3 * 6, 2: 3 * 2}[step]
    for tile in tiles:
        number = NAMES.index(tile["image_id"].decode())
        level, mask = (
            drawn(number)[::step, ::step],
            truth(number)[step // 2 :: step, step // 2 :: step],
        )
        np.testing.assert_array_equal(tile["image"], padded(level, tile["window"]))
        np.testing.assert_array_equal(tile["mask"], padded(mask, tile["window"]))
        assert tile["pixel_size"] == 0.5 and tuple(tile["original_size"]) == SIZE
    assert len({(tile["image_id"], tile["fold"]) for tile in tiles}) == 3


@pytest.mark.parametrize("config", ["original_tile64", "0.7um_tile64", "max50px"])
def test_the_whole_truth_is_kept_whatever_is_left_out(built, config):
    prepared = open_prepared(f"tissue/{config}", built[0])
    stored = prepared.read(0, ["original/mask"])["original/mask"]
    np.testing.assert_array_equal(np.asarray(stored)[..., 0], truth(0))
    assert not scd.verify(f"tissue/{config}", data_dir=built[0]).problems


def test_left_out_tiles_are_told_of_and_are_not_counted(built):
    folder, messages = built
    prepared = open_prepared("tissue/original_tile64", folder)
    assert prepared.tile_numbers(0) == [0, 1, 4, 5, 8, 9]
    assert prepared.windows(3) == [(0, 192, 64, 8)]  # The glass keeps its fullest tile.
    assert sum(prepared.foreground("all")) == 3 * 4
    assert (
        scd.steps_per_epoch(
            "tissue/original_tile64", split="fold0+fold1", batch_size=2, data_dir=folder
        )
        == 9
    )
    joined = drawn(0)
    joined[:, 128:] = 255
    np.testing.assert_array_equal(prepared.read(0, ["image"])["image"], joined)
    assert any("original_tile64, every tile of 1 slide is blank" in text for text in messages)
    assert any("original_tile64, part of a mask lies in 1 tile" in text for text in messages)


@pytest.mark.parametrize("config", ["0.7um_tile64", "original_tile64", "max50px"])
def test_hidden_slides_give_the_tiles_that_a_build_stores(built, config):
    folder, name = built[0], f"tissue/{config}"
    prepared, hidden = (
        open_prepared(name, folder),
        open_test_images(name, folder / "source", folder),
    )
    for row, stored in zip(hidden.rows, prepared.examples[3:], strict=True):
        assert hidden.stored_size(row) == prepared.stored_size(stored)
        tiles = {
            number: tile["image"].tobytes()
            for place, number in enumerate(hidden.tile_numbers(row.index))
            if (tile := hidden.read_tile(row.index, place, ["image"]))
        }
        assert tiles == {
            number: prepared.read_tile(stored.index, place)["image"].tobytes()
            for place, number in enumerate(prepared.tile_numbers(stored.index))
        }


def test_a_zip_of_slides_past_the_limits_needs_no_arguments(
    create, source, data_dir, monkeypatch, capsys
):
    write_slides(source / "all")
    with zipfile.ZipFile(source / "train.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name in NAMES:
            with tifffile.TiffWriter(source / f"all/train/{name}.svs", append=True) as writer:
                writer.write(np.zeros((40, 40, 3), np.uint8), description="label", metadata=None)
            archive.write(source / f"all/train/{name}.svs", f"{name}.svs")
    shutil.copy(source / "all/train.csv", source)
    monkeypatch.setattr(sources, "MAX_FILE_BYTES", 10_000)
    monkeypatch.setattr(placement, "MAX_PIXELS", 10_000)
    (result,) = create(scd.Label("grade"), table="train.csv")
    assert "scale: 0.5 micrometres a pixel, from the files" in capsys.readouterr().err
    assert (result.manifest.config, result.manifest.format) == ("original_tile512", 5)
    for tile in scd.data_source("things", split="all", data_dir=data_dir):
        number = NAMES.index(tile["image_id"].decode())
        np.testing.assert_array_equal(tile["image"][:150, :200], drawn(number))
        assert tile["label"] == number % 2
    with pytest.raises(scd.UsageError, match="Choose tiles, as in 'original_tile512', or 'max1024"):
        create(scd.Label("grade"), table="train.csv", resolutions="original")


def test_without_a_scale_um_is_refused_until_one_is_given(create, source, data_dir):
    write_slides(source, pixel_size=None)
    arguments = {"table": "train.csv", "resolutions": "2um_tile64"}
    with pytest.raises(scd.UsageError, match=r"does not give its scale.*--pixel-size"):
        create(scd.Label("grade"), **arguments)
    create(scd.Label("grade"), pixel_size=1, **arguments)
    image = open_prepared("things", data_dir).read(1, ["image"])["image"]
    np.testing.assert_array_equal(image, drawn(1)[::2, ::2])


def test_a_damaged_slide_is_named_and_skipped_without_a_record(create, source, data_dir):
    write_slides(source)
    damage_chunk(source / "train/b.svs", 22)
    arguments = {"table": "train.csv", "resolutions": "original_tile64"}
    with pytest.raises(scd.DataError, match=r"b\.svs.*tile at x=32, y=144"):
        create(scd.Label("grade"), **arguments)
    with pytest.warns(UserWarning, match=r"b\.svs"):
        (result,) = create(scd.Label("grade"), skip_bad=True, **arguments)
    assert sum(result.manifest.counts.values()) == 2 * 12
    assert not scd.verify("things", data_dir=data_dir).problems


def test_copies_of_a_slide_share_a_fold(create, source):
    write_slides(source)
    write_pyramid(source / "train/c.svs", drawn(0), tile=(16, 16))
    (result,) = create(scd.Value("grade"), table="train.csv", resolutions="max50px")
    assert [(match["first"], match["second"]) for match in result.manifest.matches] == [(0, 2)]


def test_mask_files_give_their_red_channels_classes_band_by_band(
    create, source, data_dir, monkeypatch
):
    write_slides(source)
    Image.fromarray(drawn(3)).save(source / "train/d.svs", "PNG")  # It is read whole.
    maps = [
        truth(number) * (number + 2) + truth(9)[::-1] * (1 - truth(number)) for number in range(4)
    ]
    for name, classes in zip(NAMES, maps, strict=False):
        write_pyramid(source / f"masks/{name}_mask.tiff", classes[..., None] * np.uint8([1, 0, 0]))
    save(source / "masks/d_mask.png", Image.fromarray(maps[3]))
    monkeypatch.setattr(mask_bands, "_BAND_PIXELS", 200 * 17)
    create(scd.MaskFiles("masks"), resolutions="original_tile64")
    prepared = open_prepared("things", data_dir)
    for index, classes in enumerate(maps):
        stored = prepared.read(index, ["image", "class_map", "original/class_map"])
        np.testing.assert_array_equal(stored["image"], drawn(index))
        np.testing.assert_array_equal(stored["class_map"][..., 0], classes)
        np.testing.assert_array_equal(np.asarray(stored["original/class_map"])[..., 0], classes)
    damage_chunk(source / "masks/a_mask.tiff", 1)
    write_pyramid(source / "masks/b_mask.tiff", maps[1][:100])
    with pytest.raises(
        scd.DataError, match=r"(?s)a_mask.tiff cannot be read.*b_mask.tiff is 200 wide and 100"
    ):
        create(scd.MaskFiles("masks"), overwrite=True)


def test_instances_of_slides_are_refused(create, source):
    write_slides(source)
    with pytest.raises(scd.UsageError, match="Leave out --instances"):
        create(scd.Runs("runs", "columns", instances=True), table="train.csv")


def test_min_tissue_is_refused_for_measurements(create, source):
    write_slides(source)
    for name in NAMES:
        (source / f"train/{name}.svs").unlink()
        tifffile.imwrite(source / f"train/{name}.tif", np.ones(SIZE, np.float32))
    with pytest.raises(scd.UsageError, match=r"1 channel of float32\. Leave out --min-tissue"):
        create(scd.Label("grade"), table="train.csv", min_tissue=0.1)


def test_a_small_pyramid_stays_an_ordinary_image(create, source):
    write_slides(source)
    for name in NAMES:
        (source / f"train/{name}.svs").rename(source / f"train/{name}.tiff")
    (result,) = create(scd.Label("grade"), table="train.csv")
    assert (result.manifest.config, result.manifest.format) == ("original", 3)


def test_a_large_test_slide_among_small_images_is_read_by_region(
    create, source, data_dir, monkeypatch
):
    for number, name in enumerate(NAMES, 3):
        write_pyramid(source / f"train/{name}.tiff", drawn(number, (40, 50)))
        save(source / f"masks/{name}.png", Image.fromarray(truth(0)[:40, :50]))
    small = write_pyramid(source / "test/small.tiff", drawn(1, (40, 50)))
    arguments = {"test": source / "test", "resolutions": "original_tile64"}
    create(scd.MaskFiles("masks"), **arguments)
    write_pyramid(source / "test/large.tiff", drawn(2))
    monkeypatch.setattr(sources, "MAX_FILE_BYTES", small.stat().st_size + 1000)
    monkeypatch.setattr(slides, "MAX_FILE_BYTES", sources.MAX_FILE_BYTES)
    masks = scd.predict(
        lambda images: images[..., :1], "things", source=source, threshold=0.5, data_dir=data_dir
    )
    for (_, mask), pixels in zip(masks, [drawn(2), drawn(1, (40, 50))], strict=True):
        np.testing.assert_array_equal(np.asarray(mask), pixels[..., :1] > 127)
    (result,) = create(scd.MaskFiles("masks"), overwrite=True, **arguments)
    assert result.manifest.counts["test"] == 12 + 1


@pytest.mark.parametrize(("value", "blank"), [(150, 255), (30, 0)])
def test_a_model_sees_a_left_out_tile_as_glass_or_as_black(value, blank):
    tile = {"image": np.full((8, 8, 1), value, np.uint8)}
    tiles = types.SimpleNamespace(tile_numbers=lambda _: [1], read_tile=lambda *_: tile)
    pixels, _ = TiledSlide(tiles, 0, (8, 16), 8).read(placement.Window(0, 6, 8, 8))
    assert pixels[0, :, 0].tolist() == [blank] * 2 + [value] * 6


def write_masks(source, mask, tag=None):
    (source / "masks").mkdir()
    tags = [] if tag is None else [(42113, "s", 0, str(tag))]
    for name in NAMES:
        save(source / f"train/{name}.png", size=SIZE)
        tifffile.imwrite(source / f"masks/{name}.tif", mask, extratags=tags)


@pytest.mark.parametrize(
    ("values", "question"),
    [([9, 1, 1], "--background=9"), ([0, -1, 9], "Any of -1 and 9 may be void")],
)
def test_a_tagged_value_that_may_be_no_void_is_asked_about(create, source, values, question):
    write_masks(source, np.int16(values)[truth(1) + truth(9)], tag=9)
    with pytest.raises(scd.DataError, match=question):
        create(scd.MaskFiles("masks"))


@pytest.mark.parametrize(
    ("void", "tag", "min_tissue"),
    [
        (np.int16(-1), None, None),
        (np.finfo("float32").min, None, None),
        (np.float32("nan"), None, 0),
        (np.uint8(9), 9, 0),
    ],
)
def test_a_masks_void_is_found(create, source, data_dir, void, tag, min_tissue):
    mask = truth(1).astype(void.dtype)
    mask[:3] = void
    write_masks(source, mask, tag)
    create(scd.MaskFiles("masks"), min_tissue=min_tissue, resolutions="original")
    prepared = open_prepared("things", data_dir)
    assert prepared.schema.traits.void == 255
    stored = prepared.read(0, ["class_map"])["class_map"][..., 0]
    np.testing.assert_array_equal(stored, np.where(np.isin(mask, (0, 1)), mask, 255))
