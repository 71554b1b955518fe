"""Pictures of CT, bands, series and mirrored files, against values worked out here."""

import numpy as np
import pytest

from sartorius_cassava_datasets.pictures import to_picture
from sartorius_cassava_datasets.pictures.display import Display, numbered
from sartorius_cassava_datasets.pictures.value_ranges import content_range

MAGENTA = [255, 0, 255]


def shown(pixels, mirror=None, **options):
    display = Display(**{"names": numbered(pixels.shape[2]), **options})
    return display.picture(pixels, display.planes(pixels, mirror))


def scan():
    """Values from -1000 to 1000 in a circle, and -3024 around it."""
    rows, columns = np.mgrid[:96, :96] - 48
    values = np.random.default_rng(0).integers(-1000, 1001, (96, 96))
    return np.where(np.hypot(rows, columns) < 48, values, -3024).astype(np.int16)


@pytest.mark.parametrize("border", [0, 40])
def test_padding_and_a_border_of_zeros_do_not_set_the_range(border):
    low, high = content_range([np.pad(scan(), border)])
    assert -1000 <= low < -950 and 950 < high <= 1000


@pytest.mark.parametrize("blank", [np.nan, np.inf, -9999])
def test_no_data_is_marked_and_does_not_set_the_range(blank):
    pixels = np.float32([[-30, -24, 0, blank]])[..., None]
    assert shown(pixels, no_data=-9999)[0].tolist() == [[0] * 3, [51] * 3, [255] * 3, MAGENTA]


@pytest.mark.parametrize("value", [np.nan, 0, -5, 3e38])
def test_an_image_of_one_value_is_drawn_in_one_colour(value):
    assert len(to_picture(np.full((20, 20, 5), value, np.float32)).getcolors()) == 1


def test_half_floats_do_not_overflow():
    assert shown(np.float16([[[-60000], [0], [60000]]]))[0, :, 0].tolist() == [0, 128, 255]


@pytest.mark.parametrize(("centre", "width"), [(40, 80), (40.5, 1)])
def test_a_window_means_the_files_values_and_is_inverted_afterwards(centre, width):
    own = np.arange(-10, 100).reshape(1, -1, 1)
    wanted = np.clip((own - centre + 0.5) / max(width - 1, 1e-9) + 0.5, 0, 1) * 255
    if width == 1:
        wanted = (own > centre - 0.5) * 255
    windows = [(centre, width)]
    np.testing.assert_allclose(shown(own.astype("i2"), windows=windows)[..., :1], wanted, atol=0.51)
    mirrored = shown((4095 - own).astype("u2"), 4095, windows=windows)
    np.testing.assert_allclose(mirrored[..., :1], 255 - wanted, atol=0.51)


def test_channels_named_as_colours_get_them_in_any_order():
    pixels = (np.eye(3, dtype=np.uint8) * 90)[None]
    picture = shown(pixels, names=["green", "yellow", "red"])
    assert picture[0].tolist() == [[0, 255, 0], [255, 255, 0], [255, 0, 0]]


def test_three_slices_are_no_colours_and_share_a_range():
    pixels = np.uint8([[[0, 20, 0], [0, 40, 100]]])
    assert shown(pixels, is_series=True)[0].tolist() == [[51] * 3, [102] * 3]


def test_of_many_channels_the_first_and_the_last_are_among_those_shown():
    display = Display(numbered(200))
    assert (len(display.channels), display.channels[0], display.channels[-1]) == (16, 0, 199)
    assert display.blend_note == "mean of 16 channels out of 200"
