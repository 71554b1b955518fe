import io
import struct
import zlib

import numpy as np
import pytest
import tensorflow as tf
import tifffile
from PIL import Image, ImageFile

from sartorius_cassava_datasets.geometry import resizing
from sartorius_cassava_datasets.io.images import decode_stored, load_image, load_mask
from sartorius_cassava_datasets.io.png import encode_png
from sartorius_cassava_datasets.io.refusals import Unsupported
from tests.helpers import image_bytes

PIXELS = np.asarray(
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)).resize((64, 48))
)
PICTURE = Image.fromarray(PIXELS)
GREY = np.asarray(PICTURE.convert("L"))[..., None]
CUT_OUT = np.pad(np.full((28, 44), 255, np.uint8), 10)
PLANES = PIXELS.transpose(2, 0, 1)
PADDED_JPEG = image_bytes(PICTURE, "JPEG").replace(b"\xff\xdb", b"\0\0\0\xff\xdb", 1)


def tiff(pixels, **options):
    buffer = io.BytesIO()
    tifffile.imwrite(buffer, pixels, **options)
    return buffer.getvalue()


def turned(kind, orientation, picture=PICTURE):
    exif = Image.Exif()
    exif[274] = orientation
    return image_bytes(picture, kind, exif=exif)


def png_16(pixels):
    return tf.io.encode_png(pixels.astype(np.uint16)).numpy()


@pytest.mark.parametrize(
    "data",
    [
        image_bytes(PICTURE, "PNG"),
        image_bytes(Image.fromarray(np.dstack([PIXELS, CUT_OUT])), "PNG"),
        png_16(PIXELS.astype(np.uint16) * 257),
        image_bytes(PICTURE, "TIFF", compression="tiff_lzw"),
        tiff(PIXELS),
        tiff(PIXELS, tile=(16, 16), compression="zlib"),
        tiff(PIXELS, bigtiff=True),
        tiff(PIXELS.astype(np.uint16) * 257),
        tiff(PLANES, photometric="rgb", planarconfig="separate"),
    ],
    ids=["png", "alpha", "16-bit", "lzw", "tiff", "tiled", "bigtiff", "16-bit tiff", "planar"],
)
def test_lossless_forms_give_the_same_pixels(data):
    np.testing.assert_array_equal(load_image(data, 3).pixels, PIXELS)


@pytest.mark.parametrize(
    "data",
    [
        image_bytes(Image.fromarray(np.repeat(GREY, 3, axis=2)), "PNG"),
        image_bytes(PICTURE.convert("L").convert("P"), "PNG"),
        image_bytes(PICTURE.convert("LA"), "PNG"),
        png_16(GREY.astype(np.uint16) * 257),
        tiff(GREY[..., 0].astype(">u2") * 257),
    ],
    ids=["rgb", "palette", "alpha", "16-bit", "16-bit tiff"],
)
def test_grey_in_other_forms_gives_the_same_pixels(data):
    loaded = load_image(data, 1)
    np.testing.assert_array_equal(loaded.pixels, GREY)
    assert loaded.keep_as is None


@pytest.mark.parametrize(
    ("data", "kept"),
    [
        (image_bytes(PICTURE, "JPEG"), "jpeg"),
        (image_bytes(PICTURE, "JPEG", progressive=True), "jpeg"),
        (image_bytes(PICTURE.convert("L"), "JPEG"), "jpeg"),
        (image_bytes(PICTURE, "JPEG") + b"a trailer", "jpeg"),
        (image_bytes(PICTURE.convert("CMYK"), "JPEG"), None),
        (PADDED_JPEG, None),
        (image_bytes(PICTURE.convert("P"), "PNG", transparency=3), None),
    ],
    ids=["plain", "progressive", "grey", "trailer", "cmyk", "padded header", "palette"],
)
def test_pixels_are_pillows_and_kept_bytes_are_the_same_to_tensorflow(data, kept):
    loaded = load_image(data, 3)
    expected = Image.open(io.BytesIO(data)).convert("RGBA").convert("RGB")
    np.testing.assert_array_equal(loaded.pixels, expected)
    assert loaded.keep_as == kept
    if kept:
        theirs = tf.io.decode_jpeg(data, 3, dct_method="INTEGER_ACCURATE")
        np.testing.assert_array_equal(theirs, loaded.pixels)


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
@pytest.mark.parametrize(
    ("orientation", "expected"),
    [
        (2, PIXELS[:, ::-1]),
        (3, PIXELS[::-1, ::-1]),
        (4, PIXELS[::-1]),
        (5, PIXELS.swapaxes(0, 1)),
        (6, np.rot90(PIXELS, -1)),
        (7, PIXELS.swapaxes(0, 1)[::-1, ::-1]),
        (8, np.rot90(PIXELS)),
    ],
)
def test_an_orientation_tag_is_applied(kind, orientation, expected):
    loaded = load_image(turned(kind, orientation), 3)
    np.testing.assert_array_equal(loaded.pixels, expected)
    assert loaded.keep_as is None


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_turn_can_be_undone(kind, orientation):
    loaded = load_image(turned(kind, orientation), 3)
    np.testing.assert_array_equal(loaded.unturned().pixels, PIXELS)
    fitted = load_image(turned(kind, orientation), 3, PIXELS.shape[:2])
    np.testing.assert_array_equal(fitted.pixels, PIXELS if orientation > 4 else loaded.pixels)


INK = np.dstack([0 * PIXELS, CUT_OUT])


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (image_bytes(Image.fromarray(np.dstack([PIXELS, GREY])), "PNG"), "4 bands"),
        (tiff(np.dstack([PIXELS, GREY]), photometric="rgb", extrasamples=[0]), "4 bands"),
        (tiff(np.dstack([PIXELS, GREY]).astype(np.uint16), photometric="rgb"), "4 bands"),
        (tiff(GREY.repeat(13, 2), photometric="minisblack", planarconfig="contig"), "13 bands"),
        (image_bytes(Image.fromarray(INK), "PNG"), "lies in the image's alpha"),
        (image_bytes(Image.fromarray(INK[..., 2:]), "PNG"), "lies in the image's alpha"),
        (image_bytes(Image.fromarray(INK).quantize(), "PNG"), "lies in the image's alpha"),
    ],
    ids=range(7),
)
def test_no_band_is_dropped(data, cause):
    with pytest.raises(Unsupported, match=cause):
        load_image(data, 3, dtype=np.uint16)


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "BMP", "WebP", "GIF"])
def test_a_file_cut_anywhere_is_refused_even_if_pillow_is_told_to_accept_it(kind, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    data = image_bytes(PICTURE, kind)
    first = 32 if kind in ("BMP", "WebP") else 9  # Less does not tell their format.
    for end in [*range(first, len(data) - 3, len(data) // 40), len(data) - 3]:
        with pytest.raises(ValueError, match=r"truncated|damaged"):
            load_image(data[:end], 3)
        with pytest.raises(ValueError, match=r"truncated|damaged"):
            load_mask(data[:end])


def with_compression(number):
    tag = struct.pack("<HHI", 259, 3, 1)
    return tiff(PIXELS).replace(tag + b"\1\0", tag + struct.pack("<H", number))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", "HEIC"),
        (image_bytes(PICTURE, "AVIF"), "AVIF"),
        (image_bytes(PICTURE, "JPEG2000"), "JPEG 2000"),
        (bytes(128) + b"DICM\2\0\0\0", "DICOM"),
        (image_bytes(PICTURE, "PDF"), "PDF"),
        (image_bytes(PICTURE, "JPEG").replace(b"\xc0\0\x11\x08", b"\xc1\0\x11\x0c"), "12 bits"),
        (with_compression(34712), "compression"),
        (tiff(PIXELS.astype(np.float32), photometric="rgb"), r"\(32, 32, 32\) bits"),
    ],
    ids=range(8),
)
def test_an_intact_file_that_is_not_read_is_not_called_damaged(data, cause):
    with pytest.raises(ValueError, match=cause) as caught:
        load_image(data, 3)
    assert "damaged" not in str(caught.value)


def png_of_size(width, height):
    data = bytearray(image_bytes(PICTURE, "PNG"))
    data[16:24] = struct.pack(">II", width, height)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    return bytes(data)


def flipped(data, position):
    return data[:position] + bytes([data[position] ^ 1]) + data[position + 1 :]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b"<html>Not found</html>", "a web page, not a JPEG"),
        (image_bytes(PICTURE, "JPEG")[:-200] + b"\xff\xd9", "damaged"),
        (flipped(image_bytes(PICTURE, "PNG"), -14), "checksum"),
        (png_of_size(64, 49), "truncated"),
        (png_of_size(9_000, 9_000), "limit"),
        (png_of_size(100_000, 100_000), "limit"),
        (png_16(GREY), "16-bit"),
        (png_16(PIXELS.astype(np.uint16) * 16), "16-bit"),
        (tiff(GREY[..., 0].astype(np.float32)), "floating-point"),
        (tiff(np.stack([GREY[..., 0]] * 2), photometric="minisblack"), "several pages"),
        (tiff(GREY[..., 0].astype(np.int8)), "signed"),
        (tiff(GREY[..., 0].astype(np.uint16) * 257, photometric="miniswhite"), "0 for white"),
        (
            tiff(PLANES.astype(np.uint16) * 257, photometric="rgb", planarconfig="separate"),
            "planes",
        ),
        (
            tiff(PLANES, photometric="minisblack", planarconfig="separate", compression="zlib"),
            "colours|rare kind",
        ),
        (PADDED_JPEG[:-200] + b"\xff\xd9", "damaged"),
        (
            image_bytes(PICTURE, "JPEG").replace(b"JFIF\0\1", b"JFIF\0\2")[:-200] + b"\xff\xd9",
            "damaged",
        ),
    ],
    ids=range(17),
)
def test_a_bad_or_ambiguous_file_names_its_cause(data, cause):
    with pytest.raises(ValueError, match=cause):
        load_image(data, 3)


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_whatever_is_kept_after_random_damage_decodes_in_tensorflow(kind):
    random, intact = np.random.default_rng(0), image_bytes(PICTURE, kind)
    refused = 0
    for _ in range(400):
        data = bytearray(intact)
        data[random.integers(len(data))] = random.integers(256)
        try:
            loaded = load_image(bytes(data), 3)
        except ValueError:
            refused += 1
            continue
        if loaded.keep_as:
            assert tf.io.decode_image(bytes(data), 3).shape == loaded.pixels.shape
    assert refused > 20


@pytest.mark.parametrize(
    ("dtype", "channels"), [(np.uint8, 1), (np.uint8, 3), (np.uint16, 1), (np.uint16, 3)]
)
def test_our_png_reads_back_exactly(dtype, channels):
    pixels = np.random.default_rng(0).integers(0, np.iinfo(dtype).max, (5, 7, channels), dtype)
    data = encode_png(pixels)
    np.testing.assert_array_equal(tf.io.decode_png(data, channels, dtype), pixels)
    np.testing.assert_array_equal(decode_stored(data, channels), pixels)


@pytest.mark.parametrize("simd", [True, False])
@pytest.mark.parametrize("size", [(20, 20), (100, 31)])
def test_resizing_is_antialiased_bicubic_with_either_library(simd, size, monkeypatch):
    if not simd:
        monkeypatch.setattr(resizing, "simd", None)
    noise = np.random.default_rng(0).integers(64, 192, (48, 64, 3), np.uint8)
    expected = tf.image.resize(noise, size, "bicubic", antialias=True)
    np.testing.assert_allclose(resizing.ImageResizer(noise).resize(*size), expected, atol=1.5)


def test_masks_are_sampled_at_pixel_centres():
    mask = np.arange(18).reshape(3, 6)
    assert resizing.resize_mask(mask, 1, 2).tolist() == [[7, 10]]
    ids = np.arange(520 * 704, dtype=np.int32).reshape(520, 704)
    expected = tf.image.resize(ids[..., None], (256, 256), "nearest")[..., 0]
    np.testing.assert_array_equal(resizing.resize_mask(ids, 256, 256), expected)


def test_damage_anywhere_in_a_deflated_tiff_is_refused():
    data = image_bytes(PICTURE, "TIFF", compression="tiff_adobe_deflate")
    for start in range(20, len(data) - 600, 200):
        with pytest.raises(ValueError, match="damaged"):
            load_image(data[:start] + bytes(300) + data[start + 300 :], 3)


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_invalid_exif_data_is_ignored(kind):
    data = image_bytes(PICTURE, kind, exif=b"Exif\0\0not a TIFF header", dpi=(72, 72))
    assert load_image(data, 3).keep_as == kind.lower()
