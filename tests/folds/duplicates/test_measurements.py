"""The search for duplicates among scans, bands and noise."""

import cv2
import numpy as np
import pytest

from sartorius_cassava_datasets.folds.duplicates import find_matches, fingerprint
from sartorius_cassava_datasets.folds.duplicates.arithmetic import to_8_bits
from sartorius_cassava_datasets.geometry.resizing import ImageResizer

Y, X = np.mgrid[-1:1:128j, -1:1:128j]


def pattern(random, channels=1):
    return np.atleast_3d(cv2.resize(random.normal(size=(16, 16, channels)), (128, 128)))


def head(random):
    """One skull for all, in padding. Only the brain differs, by a few Hounsfield units."""
    radius = np.hypot(Y / 0.8, X / 0.65)[..., None]
    units = np.where(radius < 0.9, 35 + 8 * pattern(random), np.where(radius < 1, 1200, -1000))
    blurred = cv2.GaussianBlur(units, (0, 0), 0.8)
    return np.where(np.hypot(Y, X) < 1, blurred, -3024).astype(np.int16)[..., None]


def radar(random):
    return np.where((X + Y < -0.5)[..., None], np.nan, 5 * pattern(random, 2) - 15).astype("f4")


def bands(random):
    """The first band is the same in all, and far larger than the others."""
    values = np.dstack([30_000 * X, 900 + 50 * pattern(random, 12)])
    return np.where((Y > 0.6)[..., None], -9999, values).astype(np.int16)


def signal(random):
    return (random.normal(size=(128, 128, 6)) + 8 * (abs(X) < 0.02)[..., None]).astype("f2")


@pytest.mark.parametrize("draw", [head, radar, bands, signal])
def test_copies_are_joined_and_nothing_else(draw):
    random, no_data = np.random.default_rng(0), -9999 if draw is bands else None
    images = [draw(random) for _ in range(8)]
    images += [np.rot90(images[0]), ImageResizer(images[1], no_data=no_data).resize(96, 96)]
    prints = [fingerprint(image, same_field=False, wide=True, no_data=no_data) for image in images]
    matches = find_matches(prints, same_field=False, wide=True)
    assert [(match.first, match.second) for match in matches] == [(0, 8), (1, 9)]


def test_images_without_data_are_no_copies_of_each_other():
    empty = fingerprint(np.full((32, 32, 2), np.nan, np.float32), same_field=False, wide=True)
    assert not find_matches([empty, empty], same_field=False, wide=True)


@pytest.mark.parametrize("power", [1, 8])
def test_16_bits_lose_one_value_in_10_000_at_each_end(power):
    pixels = (np.random.default_rng(0).random((400, 410, 1)) ** power * 65535).astype(np.uint16)
    low, high = np.sort(pixels, axis=None)[[16, -17]].astype(int)
    expected = (pixels.astype(int).clip(low, high) - low) * 255 // (high - low)
    np.testing.assert_array_equal(to_8_bits(pixels), expected)
