"""Resizing of any channels and types, against Pillow and against values written out."""

import numpy as np
import pytest
from PIL import Image

from sartorius_cassava_datasets.geometry import resizing
from sartorius_cassava_datasets.geometry.resizing import ImageResizer

VALUES = np.random.default_rng(0).integers(-1000, 1000, (30, 40, 7))


@pytest.fixture(params=["as installed", "pillow"], autouse=True)
def resizer(request, monkeypatch):
    if request.param == "pillow":
        monkeypatch.setattr(resizing, "simd", None)


@pytest.mark.parametrize(("dtype", "error"), [("int16", 1.1), ("float16", 0.3), ("float32", 1e-3)])
@pytest.mark.parametrize("size", [(11, 17), (45, 50)])
def test_measurements_are_weighted_means(dtype, error, size):
    planes = [Image.fromarray(VALUES[..., c].astype(np.float32)) for c in range(7)]
    expected = np.dstack([plane.resize(size[::-1], Image.Resampling.BILINEAR) for plane in planes])
    resized = ImageResizer(VALUES.astype(dtype)).resize(*size)
    assert resized.dtype == dtype
    np.testing.assert_allclose(resized, expected, atol=error, rtol=0)


@pytest.mark.parametrize("channels", [1, 5, 7])
@pytest.mark.parametrize(("height", "width"), [(15, 20), (10, 8), (30, 4), (2, 40)])
def test_whole_blocks_of_int16_become_their_means(channels, height, width):
    values = 32 * VALUES[..., :channels]
    expected = values.reshape(height, 30 // height, width, 40 // width, -1).mean(axis=(1, 3))
    resized = ImageResizer(values.astype(np.int16)).resize(height, width)
    assert (resized.dtype, resized.shape) == (np.int16, expected.shape)
    np.testing.assert_allclose(resized, expected, atol=0.501, rtol=0)


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_each_unsigned_channel_is_resized_as_a_grey_picture(dtype):
    pixels = VALUES.astype(dtype)
    expected = np.dstack([ImageResizer(pixels[..., [c]]).resize(11, 17) for c in range(7)])
    np.testing.assert_array_equal(ImageResizer(pixels).resize(11, 17), expected)


@pytest.mark.parametrize(
    ("dtype", "marker", "no_data"),
    [
        ("float16", np.nan, None),
        ("float32", np.inf, None),
        ("float32", np.finfo(np.float32).min, -3.40282e38),
        ("int16", -9999, -9999),
        ("uint8", 0, 0),
    ],
)
@pytest.mark.parametrize("side", [4, 16])
def test_no_data_is_neither_smeared_nor_mixed_in(dtype, marker, no_data, side):
    pixels, expected = np.full((8, 8, 2), 100, dtype), np.full((side, side, 2), 100, dtype)
    pixels[:, :4, 1], expected[:, : side // 2, 1] = marker, marker
    resized = ImageResizer(pixels, no_data=no_data).resize(side, side)
    np.testing.assert_allclose(resized, expected, rtol=1e-6)


def test_a_mean_never_becomes_no_data():
    pixels = np.tile(np.int16([-1, 1]), (8, 4))[..., None]
    assert ImageResizer(pixels, no_data=0).resize(4, 4).all()
