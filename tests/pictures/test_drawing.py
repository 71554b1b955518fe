import numpy as np
import pytest

from sartorius_cassava_datasets.pictures import Tile, grid, mask_picture, overlay, to_picture


def two_cells():
    ids = np.zeros((20, 30, 1), np.uint16)
    ids[2:9, 3:12], ids[9:18, 3:25] = 1, 300
    return ids


def test_an_overlay_changes_the_cells_and_nothing_else():
    ids = two_cells()
    drawn = np.asarray(overlay(np.full((20, 30, 1), 100, np.uint8), ids))
    np.testing.assert_array_equal((drawn != 100).any(axis=2), ids[..., 0] > 0)
    inside_first, inside_second, edge_of_first = drawn[5, 6], drawn[13, 6], drawn[8, 6]
    assert len({tuple(inside_first), tuple(inside_second), tuple(edge_of_first)}) == 3


def test_an_overlay_follows_its_picture_to_another_size():
    ids = two_cells()
    drawn = np.asarray(overlay(np.zeros((20, 30, 3), np.uint8), ids, side=90))
    np.testing.assert_array_equal(drawn.any(axis=2), np.kron(ids[..., 0] > 0, np.ones((3, 3))))


def test_a_stack_of_masks_is_drawn_like_its_instance_map():
    ids = np.minimum(two_cells(), 2)
    stack = np.concatenate([ids == 1, ids == 2], axis=2).astype(np.float32)
    assert mask_picture(stack) == mask_picture(ids)
    assert len(mask_picture(ids).getcolors()) == 3


def test_a_mask_is_white_on_black():
    mask = two_cells() > 0
    np.testing.assert_array_equal(mask_picture(mask), np.repeat(mask * 255, 3, axis=2))


@pytest.mark.parametrize(
    "values",
    [
        np.float32([[0, 0.2, 1]]),
        np.float32([[0, 51, 255]]),
        np.float32([[-1, -0.6, 1]]),
        np.uint16([[0, 13107, 65535]]),
    ],
)
def test_other_types_of_pixels_fill_the_range(values):
    assert np.asarray(to_picture(values))[0, :, 0].tolist() == [0, 51, 255]


def test_tiles_keep_their_order_and_shape_and_long_captions_stay_under_them():
    red = np.full((10, 20, 3), (255, 0, 0), np.uint8)
    tiles = [Tile(red, "W" * 100_000 + "\nsecond line"), Tile(red[..., ::-1])]
    sheet = np.asarray(grid(tiles, columns=2, side=100))
    rows, columns = np.nonzero((sheet == (255, 0, 0)).all(axis=2))
    assert (np.ptp(rows) + 1, np.ptp(columns) + 1) == (50, 100)
    assert np.nonzero((sheet == (0, 0, 255)).all(axis=2))[1].min() > columns.max()
    below = sheet[rows.max() + 1 :]
    assert below[:, : columns.max()].min() < 128
    assert below[:, columns.max() + 2 :].min() == 255
