"""Masks as runs give what their arrays give."""

import numpy as np
import pytest

from sartorius_cassava_datasets.geometry.placement import Window, tile_windows
from sartorius_cassava_datasets.geometry.resizing import resize_mask
from sartorius_cassava_datasets.geometry.run_masks import RunMask
from sartorius_cassava_datasets.io import rle


@pytest.mark.parametrize("seed", range(12))
def test_runs_agree_with_arrays(seed):
    rng = np.random.default_rng(seed)
    size, scaled = map(tuple, rng.integers(1, 30, (2, 2)).tolist())
    coarse = rng.choice([0, 1, 3, 255], (*rng.integers(1, 20, 2), 2)).astype(np.uint8)
    array = resize_mask(coarse, *size)
    by_rows = RunMask.of_bands(size, np.array_split(array, min(3, size[0])))
    for order in "CF":
        mask = RunMask.from_bytes(by_rows.in_order(order).to_bytes())
        np.testing.assert_array_equal(np.asarray(mask), array, strict=True)
        first, second = array[..., 0] > 0, array[..., 1] == 3
        np.testing.assert_array_equal(mask.where(0), rle.encode(first, order))
        rest = rle.without(mask.where(0), mask.where(1, 3))
        np.testing.assert_array_equal(rest, rle.encode(first & ~second, order))
        for window in tile_windows(scaled, 8):
            expected = resize_mask(array, *scaled)[window.slices]
            np.testing.assert_array_equal(mask.cut(scaled, window), expected)


def test_runs_count_past_two_to_the_31():
    size = (50_000, 60_000)
    runs = rle.parse("2999949999 2 2999999999 2", size[0] * size[1])
    mask = RunMask(size, "F", 1, {(0, 1): runs}).in_order("C")
    assert rle.to_text(mask.where()) == "2999939999 2 2999999999 2"
    corner = RunMask.from_bytes(mask.to_bytes()).cut(size, Window(49_997, 59_997, 3, 3))
    assert corner[..., 0].tolist() == [[0, 0, 0], [0, 1, 1], [0, 1, 1]]
    with pytest.raises(ValueError, match="too large for an array"):
        np.asarray(mask)
