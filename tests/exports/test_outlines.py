"""One polygon for any mask, drawn back by both of the rules that trainers use."""

import numpy as np
from scipy import ndimage

from sartorius_cassava_datasets.exports.polygons import drawn, outline
from sartorius_cassava_datasets.io import rle
from sartorius_cassava_datasets.tasks.instances.shapes import split_pieces
from tests.exports.readers import by_centres, with_outline


def masks(count):
    random = np.random.default_rng(0)
    for _ in range(count):
        mask = random.random(random.integers(1, 15, 2)) < random.uniform(0.1, 0.95)
        if mask.any():
            yield mask, *ndimage.label(mask, np.ones((3, 3)))


def test_any_connected_mask_comes_back_exactly_with_its_holes():
    with_holes = 0
    for _, pieces, _ in masks(400):
        mask = pieces == np.bincount(pieces[pieces > 0]).argmax()
        polygon = outline(mask)
        with_holes += (ndimage.binary_fill_holes(mask) != mask).any()
        np.testing.assert_array_equal(by_centres(polygon, *mask.shape), mask)
        np.testing.assert_array_equal(with_outline(polygon, *mask.shape), mask)
        np.testing.assert_array_equal(drawn(polygon, mask.shape), mask)
    assert with_holes > 100


def test_pieces_lose_nothing_and_gain_only_what_is_measured():
    for mask, _, count in masks(300):
        polygon = outline(mask)
        back = with_outline(polygon, *mask.shape)
        np.testing.assert_array_equal(by_centres(polygon, *mask.shape), mask)
        np.testing.assert_array_equal(drawn(polygon, mask.shape), back)
        assert back[mask].all() and back[~mask].any() == (count > 1)


def test_a_mask_splits_into_the_regions_that_scipy_finds():
    assert split_pieces(rle.NO_RUNS, 3, 4) == []
    for mask, pieces, count in masks(200):
        found = split_pieces(rle.encode(mask, "C"), *mask.shape)
        assert len(found) == count
        for number, runs in enumerate(found, 1):
            np.testing.assert_array_equal(rle.decode(runs, mask.shape, "C"), pieces == number)
