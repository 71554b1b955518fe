"""Any file as (height, width, channels), against the arrays that were written."""

import io

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from sartorius_cassava_datasets.creation.readers.mask_planes import Plane
from sartorius_cassava_datasets.io.image_headers import common_format, read_header
from sartorius_cassava_datasets.io.image_values import StoredPixels, load_as, read_image
from sartorius_cassava_datasets.io.images import load_mask, turn, turn_back
from sartorius_cassava_datasets.io.no_data import is_missing
from sartorius_cassava_datasets.io.pixel_types import converted
from tests.dicom_files import dicom_bytes, dicom_dataset
from tests.helpers import image_bytes

BANDS = np.random.default_rng(0).integers(1, 9000, (40, 48, 13)).astype(np.uint16)
BYTES = BANDS.astype(np.uint8)
GREY = BANDS[..., :1]


def tiff(values, **options):
    file = io.BytesIO()
    tifffile.imwrite(file, values, **options)
    return file.getvalue()


def npy(values):
    file = io.BytesIO()
    np.save(file, values)
    return file.getvalue()


def appended(planes):
    file = io.BytesIO()
    with tifffile.TiffWriter(file) as writer:
        for plane in planes:
            writer.write(plane)
    return file.getvalue()


def first(values):
    return np.moveaxis(values, 2, 0)


def no_data(text):
    return {"extratags": [(42113, "s", 0, text, True)]}


TIFFS = {
    "infrared as alpha": (tiff(BANDS[..., :4], photometric="rgb"), BANDS[..., :4]),
    "premultiplied": (tiff(BYTES[..., :4], photometric="rgb", extrasamples=[1]), BYTES[..., :4]),
    "two bands": (tiff(BYTES[..., :2], planarconfig="contig"), BYTES[..., :2]),
    "planes": (tiff(first(BANDS), planarconfig="separate", compression="zlib"), BANDS),
    "16-bit colour in planes": (
        tiff(first(BANDS[..., :3]), photometric="rgb", planarconfig="separate"),
        BANDS[..., :3],
    ),
    "a page for each row": (tiff(BANDS), BANDS),
    "a page for each band": (tiff(first(BANDS)), BANDS),
    "pages written in turn": (appended(first(BYTES[..., :5])), BYTES[..., :5]),
    "a stack with one header": (tiff(first(BYTES), imagej=True, truncate=True), BYTES),
    "signed bytes": (tiff(BYTES[..., 0].view(np.int8)), BYTES[..., :1].view(np.int8)),
    "big-endian BigTIFF": (tiff(GREY[..., 0], bigtiff=True, byteorder=">"), GREY),
    "0 for white": (tiff(GREY[..., 0], photometric="miniswhite"), 65535 - GREY),
    "turned": (
        tiff(BANDS, planarconfig="contig", extratags=[(274, "H", 1, 6)]),
        np.rot90(BANDS, -1),
    ),
}


@pytest.mark.parametrize(("data", "expected"), TIFFS.values(), ids=TIFFS)
def test_a_tiff_gives_all_its_values_as_its_header_said(data, expected, caplog):
    header = read_header(data)
    pixels = load_as(data, StoredPixels(header.channels, np.dtype(header.dtype))).pixels
    np.testing.assert_array_equal(pixels, expected)
    assert header.size in (None, expected.shape[:2])
    assert not caplog.records


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize("data", [data for data, _ in TIFFS.values()], ids=TIFFS)
def test_a_cut_tiff_is_refused(data):
    header = read_header(data)
    for share in (0.3, 0.6, 0.9):
        with pytest.raises(ValueError, match=r"^the "):
            load_as(
                data[: int(len(data) * share)],
                StoredPixels(header.channels, np.dtype(header.dtype)),
            )


def test_transparency_is_dropped_unless_the_dataset_has_a_fourth_band():
    values = np.dstack([BYTES[..., :3], np.full((40, 48), 255, np.uint8)])
    for data in (tiff(values, photometric="rgb"), image_bytes(Image.fromarray(values), "PNG")):
        assert read_header(data).channels == 3
        np.testing.assert_array_equal(read_image(data).pixels, values[..., :3])
        np.testing.assert_array_equal(
            load_as(data, StoredPixels(4, np.dtype(np.uint8))).pixels, values
        )


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (tiff(np.zeros((2, 5, 8, 8), np.uint8)), "more than one axis"),
        (tiff(np.zeros((20, 30, 18), np.uint8)), "does not say where its bands are"),
        (tiff(BANDS[..., :4], photometric="separated"), "SEPARATED"),
        (tiff(np.zeros((8, 8), np.complex64)), "not real numbers"),
    ],
    ids=["volume of channels", "any axis", "CMYK", "complex"],
)
def test_a_tiff_that_holds_no_one_image_is_refused(data, cause):
    with pytest.raises(ValueError, match=cause):
        load_as(data, StoredPixels(1, np.dtype(np.float32)))


def test_a_tiff_that_claims_too_much_is_refused_by_its_header():
    data = bytearray(tiff(BANDS.astype(np.float32), planarconfig="contig", metadata=None))
    with tifffile.TiffFile(io.BytesIO(data)) as file:
        places = [file.pages[0].tags[tag].valueoffset for tag in (256, 257, 278)]
    for place in places:
        data[place : place + 4] = (8000).to_bytes(4, "little")
    with pytest.raises(ValueError, match="the limit is 1,073,741,824"):
        read_image(bytes(data))


@pytest.mark.parametrize("orientation", range(2, 9))
def test_turning_is_pillows(orientation):
    picture = Image.fromarray(BYTES[..., :3])
    picture.getexif()[274] = orientation
    upright = turn(BYTES[..., :3], orientation)
    np.testing.assert_array_equal(upright, ImageOps.exif_transpose(picture))
    np.testing.assert_array_equal(turn_back(upright, orientation), BYTES[..., :3])


def scan(values, **tags):
    return dicom_bytes(dicom_dataset(values[..., 0], **tags))


@pytest.mark.parametrize(
    ("files", "dtype"),
    [
        ([scan(GREY % 4096, BitsStored=12, HighBit=11), scan(-GREY.view(np.int16))], "int16"),
        ([scan(GREY * 7), scan(-GREY.view(np.int16))], "float32"),
        ([scan(BYTES), scan(GREY)], "uint16"),
        ([npy(BYTES[..., 0] > 99), npy(GREY.astype(np.float16))], "float16"),
        ([npy(GREY), npy(GREY.astype(np.float16))], "float32"),
        ([npy(GREY.astype(np.int64)), npy(GREY / 4)], "float32"),
    ],
)
def test_mixed_types_widen_and_keep_their_values(files, dtype):
    assert common_format({str(n): read_header(f) for n, f in enumerate(files)}).dtype == dtype
    for data in files:
        pixels = load_as(data, StoredPixels(1, np.dtype(dtype))).pixels
        assert pixels.dtype == dtype
        np.testing.assert_array_equal(pixels, read_image(data).pixels)


@pytest.mark.parametrize(
    ("value", "dtype", "cause"),
    [
        (0.1, "float32", "would round"),
        (2**24 + 1, "float32", "would round"),
        (2**53 + 1, "float32", "would round"),
        (1e39, "float32", "cannot hold"),
        (70_000.0, "float16", "cannot hold"),
        (40_000, "int16", "cannot hold"),
        (np.nan, "int16", "cannot hold"),
        (-1, "uint8", "cannot hold"),
    ],
)
def test_no_value_changes_unasked(value, dtype, cause):
    values = np.array([0, value])
    with pytest.raises(ValueError, match=cause):
        converted(values, np.dtype(dtype))
    if cause == "would round":
        assert converted(values, np.dtype(dtype), round_floats=True)[1] == np.float32(value)
    else:
        with pytest.raises(ValueError, match=cause):
            converted(values, np.dtype(dtype), round_floats=True)


@pytest.mark.parametrize(
    ("own", "tag", "stored", "expected"),
    [
        ("int16", -32768, StoredPixels(1, np.dtype("int16"), -9999), [-9999, 7]),
        ("int16", -32768, StoredPixels(1, np.dtype("float32")), [np.nan, 7]),
        ("int32", 2**31 - 1, StoredPixels(1, np.dtype("float32")), [np.nan, 7]),
        ("uint16", 65535, StoredPixels(1, np.dtype("uint16"), 0), [0, 7]),
        ("uint8", 255, StoredPixels(1, np.dtype("uint16"), 255), [255, 7 * 257]),
        ("int16", 5, StoredPixels(1, np.dtype("int16"), 7, ignores_no_data_tags=True), [5, 7]),
    ],
)
def test_a_files_no_data_becomes_the_datasets(own, tag, stored, expected):
    data = tiff(np.array([[tag, 7]], own), **no_data(str(tag)))
    np.testing.assert_array_equal(load_as(data, stored).pixels.ravel(), expected)


def test_a_measurement_is_not_taken_for_no_data():
    data = tiff(np.array([[-9999, 0]], np.int16), **no_data("-9999"))
    with pytest.raises(ValueError, match="measurements of 0, which the dataset has for no data"):
        load_as(data, StoredPixels(1, np.dtype("int16"), 0))


def test_a_sparse_stain_in_the_fourth_band_is_no_transparency():
    values = BYTES[..., :4].copy()
    values[8:, :, 3] = 0
    assert read_header(tiff(values, photometric="rgb")).channels == 4


def test_a_soft_shadow_in_a_png_is_transparency():
    values = BYTES[..., :4].copy()
    values[..., 3] = 0
    values[10:30, 10:30, 3], values[18:22, 18:22, 3] = 90, 255
    image = read_image(image_bytes(Image.fromarray(values), "PNG"))
    np.testing.assert_array_equal(image.pixels, values[..., :3])


@pytest.mark.parametrize("metadata", [None, {}])
def test_pages_of_other_types_and_compressions_keep_their_order(metadata):
    planes, file = [BANDS[..., 0], BANDS[..., 1], BANDS[..., 2] / np.float32(4)] * 2, io.BytesIO()
    with tifffile.TiffWriter(file) as writer:
        for number, plane in enumerate(planes):
            writer.write(plane, compression="zlib" if number % 2 else None, metadata=metadata)
    np.testing.assert_array_equal(read_image(file.getvalue()).pixels, np.dstack(planes))


def test_gaps_that_only_gdals_mask_tells_are_refused():
    def masked(gap):
        file = io.BytesIO()
        with tifffile.TiffWriter(file) as writer:
            writer.write(np.array([[gap, 1.5]], np.float32), metadata=None)
            writer.write(np.array([[False, True]]), subfiletype=4, photometric=4, metadata=None)
        return file.getvalue()

    np.testing.assert_array_equal(read_image(masked(np.nan)).pixels, [[[np.nan], [1.5]]])
    with pytest.raises(ValueError, match="in a mask, and not by a value"):
        read_image(masked(0))


def test_an_array_may_be_a_batch_of_one():
    np.testing.assert_array_equal(read_image(npy(BANDS[None])).pixels, BANDS)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_nan_and_infinities_always_count(dtype):
    lowest = np.finfo(dtype).min
    values = np.array([np.nan, np.inf, -np.inf, lowest, 0, np.finfo(dtype).max], dtype)
    assert is_missing(values, None).tolist() == [True, True, True, False, False, False]
    assert is_missing(values, float(f"{lowest:.6g}")).tolist() == [True] * 4 + [False] * 2


def test_a_no_data_value_past_float32_becomes_nan():
    lowest = np.finfo(np.float64).min
    data = tiff(np.array([[lowest, 1.5]]), **no_data(repr(float(lowest))))
    np.testing.assert_array_equal(
        load_as(data, StoredPixels(1, np.dtype("f4"))).pixels, [[[np.nan], [1.5]]]
    )


def test_a_mask_may_be_an_array_or_have_many_bands():
    mask = BYTES[..., :6] % 2
    np.testing.assert_array_equal(load_mask(npy(mask.astype(np.float16))), mask)
    np.testing.assert_array_equal(load_mask(tiff(first(mask), planarconfig="separate")), mask)


@pytest.mark.parametrize("write", [npy, tiff])
@pytest.mark.parametrize("classes", [2, 4, 5])
def test_a_one_hot_mask_is_not_read_as_paint_and_alpha(classes, write):
    with pytest.raises(ValueError, match="planes, and any could be the one"):
        Plane.read(write(np.eye(classes, dtype=np.uint8)[GREY[..., 0] % classes]), colours=False)
