import io

import numpy as np
import pytest
import tensorflow as tf
import tifffile
from PIL import Image

from sartorius_cassava_datasets.geometry import resizing
from sartorius_cassava_datasets.io.images import load_image, load_mask
from tests.helpers import image_bytes

DEEP = np.random.default_rng(0).integers(0, 1 << 16, (32, 48, 3), np.uint16)
GREY = DEEP[..., :1] >> 5
CLASSES = (DEEP[..., 0] % 4).astype(np.uint8)
OPAQUE = np.full_like(GREY, 65535)


def png(pixels):
    return tf.io.encode_png(pixels).numpy()


def tiff(pixels, **options):
    buffer = io.BytesIO()
    tifffile.imwrite(buffer, pixels.squeeze(), **options)
    return buffer.getvalue()


def with_palette(kind, **options):
    image = Image.fromarray(CLASSES)
    image.putpalette([9, 9, 9, 255, 0, 0, 0, 0, 0, 0, 200, 0])
    return image_bytes(image, kind, **options)


DEEP_FILES = {
    "png": (png(DEEP), DEEP),
    "png with alpha": (png(np.dstack([DEEP, OPAQUE])), DEEP),
    "grey png": (png(GREY), GREY),
    "grey png with alpha": (png(np.dstack([GREY, OPAQUE])), GREY),
    "tiff": (tiff(DEEP), DEEP),
    "big-endian tiff": (tiff(DEEP, byteorder=">"), DEEP),
    "tiled tiff": (tiff(DEEP, tile=(32, 32)), DEEP),
    "deflated tiff": (tiff(DEEP, compression="zlib", predictor=True, byteorder=">"), DEEP),
    "grey tiff": (tiff(GREY, byteorder=">"), GREY),
    "turned tiff": (tiff(DEEP, extratags=[(274, "H", 1, 3)]), DEEP[::-1, ::-1]),
}


@pytest.mark.parametrize("name", DEEP_FILES)
def test_16_bit_values_stay_as_they_are(name):
    data, expected = DEEP_FILES[name]
    loaded = load_image(data, expected.shape[2], dtype=np.uint16)
    np.testing.assert_array_equal(loaded.pixels, expected, strict=True)
    assert loaded.keep_as == ("png" if name in ("png", "grey png") else None)
    np.testing.assert_array_equal(load_mask(data), expected, strict=True)


def test_16_bit_grey_and_colour_convert_to_each_other():
    colour = GREY.repeat(3, axis=2)
    np.testing.assert_array_equal(load_image(png(GREY), 3, dtype=np.uint16).pixels, colour)
    np.testing.assert_array_equal(load_image(png(colour), 1, dtype=np.uint16).pixels, GREY)


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_8_bit_files_are_scaled_to_16_bits(kind):
    data = image_bytes(Image.fromarray((DEEP >> 8).astype(np.uint8)), kind)
    loaded = load_image(data, 3, dtype=np.uint16)
    expected = np.asarray(Image.open(io.BytesIO(data))).astype(np.uint16) * 257
    np.testing.assert_array_equal(loaded.pixels, expected, strict=True)
    assert loaded.keep_as is None


def test_what_pillow_cuts_to_8_bits_is_refused():
    planes = DEEP.transpose(2, 0, 1)
    data = tiff(planes, photometric="rgb", planarconfig="separate", compression="zlib")
    with pytest.raises(ValueError, match="planes"):
        load_image(data, 3, dtype=np.uint16)


@pytest.mark.parametrize("simd", [True, False])
@pytest.mark.parametrize("channels", [1, 3])
def test_16_bit_images_are_resized_at_16_bits(simd, channels, monkeypatch):
    if not simd:
        monkeypatch.setattr(resizing, "simd", None)
    pixels = DEEP[..., :channels] // 2 + 16384
    resized = resizing.ImageResizer(pixels).resize(20, 60)
    assert resized.dtype == np.uint16
    expected = tf.image.resize(pixels, (20, 60), "bicubic", antialias=True)
    np.testing.assert_allclose(resized, expected, atol=1.5)


MASKS = {
    "grey": (png(CLASSES[..., None]), CLASSES),
    "palette": (with_palette("PNG", transparency=0), CLASSES),
    "gif": (with_palette("GIF", optimize=False), CLASSES),
    "bmp": (with_palette("BMP"), CLASSES),
    "1-bit": (image_bytes(Image.fromarray(CLASSES > 1), "PNG"), CLASSES // 2),
    "1-bit tiff": (tiff(CLASSES > 1), CLASSES // 2),
    "0 for white": (tiff(CLASSES, photometric="miniswhite"), CLASSES),
    "int32": (tiff(CLASSES * np.int32(70_000) - 1), CLASSES * np.int32(70_000) - 1),
    "uint32": (tiff(CLASSES * np.uint32(2**30)), CLASSES * np.uint32(2**30)),
    "whole floats": (tiff(CLASSES.astype(np.float32)), CLASSES),
    "alpha in use": (png(np.dstack([CLASSES] * 4)), np.dstack([CLASSES] * 4)),
}


@pytest.mark.parametrize("name", MASKS)
def test_a_mask_gives_its_own_numbers(name):
    data, expected = MASKS[name]
    mask = load_mask(data)
    assert mask.dtype.kind in "iu"
    np.testing.assert_array_equal(mask, np.atleast_3d(expected))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (with_palette("PNG")[:-20], "truncated"),
        (with_palette("GIF")[:-50], "truncated"),
        (with_palette("GIF", save_all=True, append_images=[Image.new("L", (48, 32))]), "frames"),
        (tiff(CLASSES / np.float32(2)), "whole numbers"),
    ],
    ids=range(4),
)
def test_an_invalid_mask_names_its_cause(data, cause):
    with pytest.raises(ValueError, match=cause):
        load_mask(data)
