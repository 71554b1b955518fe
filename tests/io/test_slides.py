"""Regions of large TIFFs in every layout, their scale, and what is refused."""

import contextlib
import struct

import numpy as np
import pytest
import tifffile
from PIL import Image

from sartorius_cassava_datasets.geometry import resizing, scaled_slides
from sartorius_cassava_datasets.geometry.placement import Window, tile_windows
from sartorius_cassava_datasets.geometry.scaled_slides import ScaledSlide, tissue_share
from sartorius_cassava_datasets.io import slides
from sartorius_cassava_datasets.io.handles import File
from sartorius_cassava_datasets.io.slides import opened_slide
from sartorius_cassava_datasets.io.sources import FolderSource
from tests.slide_files import damage_chunk, drawn, write_pyramid

PIXELS = drawn(0)
PLANES = np.moveaxis(PIXELS, 2, 0)
PLANAR = {"photometric": "rgb", "planarconfig": "separate"}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "slide.tiff"


def opened(path):
    return opened_slide(File(FolderSource(str(path.parent)), path.name))


def in_tiles(path, size=(150, 200), side=37):
    with opened(path) as slide:
        assert not slide.why_no_picture
        scaled, pixels = ScaledSlide(slide, size, 3, slide.dtype), np.zeros((*size, 3), slide.dtype)
        for window in tile_windows(size, side):
            pixels[window.slices] = scaled.read(window)
    return pixels


@pytest.mark.parametrize(
    "storage",
    [{}, {"rowsperstrip": 7}, {"rowsperstrip": 7, "compression": "zlib"}, {"tile": (48, 80)}],
)
@pytest.mark.parametrize(
    ("arrays", "options"),
    [
        ([PIXELS], {}),
        ([PLANES], PLANAR),
        ([PLANES[None, None]], PLANAR),
        ([PLANES], {"photometric": "minisblack"}),
        ([PLANES[None, None]], {"photometric": "minisblack", "ome": True}),
        (list(PLANES), {}),
        (list(PLANES), {"metadata": None}),
    ],
)
def test_every_layout_of_axes_and_chunks_gives_the_same_pixels(path, arrays, options, storage):
    options = {**options, **storage}
    with tifffile.TiffWriter(path, bigtiff=True, ome=options.pop("ome", False)) as writer:
        for array in arrays:
            writer.write(array, **options)
    np.testing.assert_array_equal(in_tiles(path), PIXELS)


def test_a_level_far_below_the_last_is_found_and_a_label_is_not(path):
    with tifffile.TiffWriter(write_pyramid(path, PIXELS, steps=(1, 10)), append=True) as writer:
        writer.write(PIXELS[:9, :12], subfiletype=1, description="label", metadata=None)
    with opened(path) as slide:
        assert [level.size for level in slide.levels] == [(150, 200), (15, 20)]


def test_a_slide_in_a_bucket_is_read_in_blocks(path, monkeypatch):
    monkeypatch.setattr(slides, "_BLOCK_BYTES", 3000)
    monkeypatch.setattr(slides, "is_local", lambda path: False)
    np.testing.assert_array_equal(in_tiles(write_pyramid(path, PIXELS)), PIXELS)


def test_big_endian_16_bits_keep_their_values(path):
    tifffile.imwrite(path, PIXELS * np.uint16(251), byteorder=">")
    np.testing.assert_array_equal(in_tiles(path), PIXELS * np.uint16(251))


def test_transparent_and_absent_tiles_are_white(path):
    clear = np.dstack([PIXELS, np.full((150, 200), 255, np.uint8)])
    clear[:, :32, 3] = 0
    tiles = (None if w.top >= 96 else clear[w.slices] for w in tile_windows((150, 200), 32))
    options = {"tile": (32, 32), "extrasamples": ["unassalpha"], "compression": "zlib"}
    tifffile.imwrite(path, tiles, shape=clear.shape, dtype=np.uint8, photometric="rgb", **options)
    expected = PIXELS.copy()
    expected[:, :32] = expected[96:] = 255
    np.testing.assert_array_equal(in_tiles(path), expected)


@pytest.mark.parametrize("colours", ["ycbcr", "rgb"])
def test_jpeg_levels_equal_openslide(path, colours):
    openslide = pytest.importorskip("openslide")
    pytest.importorskip("imagecodecs")
    coding = {"compressionargs": {"outcolorspace": "rgb"}} if colours == "rgb" else {}
    write_pyramid(path, PIXELS, compression="jpeg", photometric="rgb", **coding)
    with openslide.OpenSlide(path) as reference:
        for level, (width, height) in enumerate(reference.level_dimensions):
            expected = np.asarray(reference.read_region((0, 0), level, (width, height)))[..., :3]
            np.testing.assert_array_equal(in_tiles(path, (height, width)), expected)
    assert level == 1


@pytest.mark.parametrize("with_simd", [True, False])
@pytest.mark.parametrize(("size", "step"), [((111, 148), 1), ((46, 61), 2), ((201, 268), 1)])
def test_tiles_are_the_nearest_fine_level_resized_whole(path, size, step, with_simd, monkeypatch):
    if not with_simd:
        monkeypatch.setattr(resizing, "simd", None)
    level = Image.fromarray(PIXELS[::step, ::step])
    expected = np.asarray(level.resize(size[::-1], Image.Resampling.BICUBIC), int)
    assert abs(in_tiles(write_pyramid(path, PIXELS), size) - expected).max() <= 2


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"description": "Aperio Image Library\n200x150|AppMag = 20|MPP = 0.4990|X = 1"}, 0.499),
        ({"resolution": (40_000, 40_000), "resolutionunit": "centimeter"}, 0.25),
        ({"resolution": (50_800, 50_800), "resolutionunit": "inch"}, 0.5),
        ({"ome": True, "metadata": {"PhysicalSizeX": 650, "PhysicalSizeXUnit": "nm"}}, 0.65),
        ({"resolution": (72, 72), "resolutionunit": "inch"}, None),
        ({"resolution": (300, 300), "resolutionunit": "inch"}, None),
        ({"resolution": (40_000, 20_000), "resolutionunit": "centimeter"}, None),
        ({}, None),
    ],
)
def test_the_scale_is_a_microscopes_or_unknown(path, options, expected):
    tifffile.imwrite(path, PIXELS, **{"metadata": None, "tile": (48, 32), **options})
    with opened(path) as slide:
        assert slide.pixel_size == pytest.approx(expected)


@pytest.mark.parametrize("compression", ["zlib", "jpeg"])
def test_a_damaged_tile_is_named_by_its_place(path, compression):
    pytest.importorskip("imagecodecs")
    damage_chunk(write_pyramid(path, PIXELS, compression=compression), 8)
    with pytest.raises(ValueError, match="tile at x=32, y=48 of its level 200 pixels wide is dam"):
        in_tiles(path)


def test_a_cut_file_is_refused_by_its_header(path):
    data = write_pyramid(path, PIXELS).read_bytes()
    path.write_bytes(data[:-100])
    with pytest.raises(ValueError, match="truncated"), opened(path):
        pass


@pytest.mark.parametrize(
    ("tags", "value", "message"),
    [
        (("ImageWidth", "ImageLength"), 2_000_000_000, "header claims"),
        (("ImageWidth", "ImageLength"), 200_000, "truncated"),
        (("TileWidth", "TileLength"), 1 << 20, "too large to read by region"),
    ],
)
def test_absurd_sizes_are_refused_by_the_header(path, tags, value, message):
    data = bytearray(write_pyramid(path, PIXELS, steps=(1,)).read_bytes())
    with tifffile.TiffFile(path) as tiff:
        for name in tags:
            struct.pack_into("<HII", data, tiff.pages.first.tags[name].offset + 2, 4, 1, value)
    path.write_bytes(data)
    with pytest.raises(ValueError, match=message), contextlib.ExitStack() as stack:
        stack.enter_context(opened(path))


@pytest.mark.parametrize(
    ("colour", "dtype", "expected"),
    [
        ([255, 255, 255], np.uint8, 0),
        ([214, 210, 220], np.uint8, 0),
        ([3, 2, 5], np.uint8, 0),
        ([225, 212, 232], np.uint8, 1),
        ([120, 120, 120], np.uint8, 1),
        ([15], np.uint8, 1),
        ([900], np.uint16, 1),
        ([62_000], np.uint16, 0),
    ],
)
def test_even_glass_and_black_are_no_tissue_whatever_the_noise(colour, dtype, expected):
    noise = np.random.default_rng(0).integers(-2, 1, (30, 3, len(colour)))
    assert tissue_share((colour + noise).astype(dtype)) == expected


@pytest.mark.parametrize(("low", "high"), [(225, 240), (0, 7)])
def test_a_faint_stain_and_dim_fluorescence_are_tissue(low, high):
    cells = np.where(np.indices((8, 8)).sum(axis=0) % 2, low, high).astype(np.uint8)
    assert tissue_share(cells.repeat(4, 0).repeat(4, 1)[..., None]) > 0.9


def test_a_band_that_would_be_too_large_is_parted(path, monkeypatch):
    monkeypatch.setattr(scaled_slides, "_BAND_BYTES", 2 * 80 * 80 * 3)
    with opened(write_pyramid(path, PIXELS)) as slide:
        bands = ScaledSlide(slide, (150, 200), 3, slide.dtype).bands(tile_windows((150, 200), 80))
        assert [band for band, _ in bands][:2] == [Window(0, 0, 80, 160), Window(0, 160, 80, 40)]
