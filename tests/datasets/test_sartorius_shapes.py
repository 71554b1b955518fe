"""Shapes worked out from runs, against SciPy on masks drawn in full."""

import numpy as np
import pytest
from scipy import ndimage

from sartorius_cassava_datasets.tasks.instances.shapes import describe_shapes


def instances_of(masks, rng):
    """Runs cut at random places, as well as where the mask ends."""
    cells = []
    for mask in masks:
        runs = []
        for pixel in np.flatnonzero(mask) + 1:
            if runs and sum(runs[-1]) == pixel and rng.random() < 0.9:
                runs[-1][1] += 1
            else:
                runs.append([pixel, 1])
        cells.append(np.array(runs, np.int32).reshape(-1, 2))
    return {"runs": np.concatenate(cells), "run_count": np.array(list(map(len, cells)))}


@pytest.mark.parametrize("seed", range(3))
def test_pieces_holes_and_repeats_of_random_masks(seed):
    rng = np.random.default_rng(seed)
    for _ in range(40):
        height, width = rng.integers(1, 14, 2).tolist()
        masks = [rng.random((height, width)) < rng.choice([0, 0.3, 0.6, 0.8, 1]) for _ in range(5)]
        masks.append(masks[1])
        shapes = describe_shapes(instances_of(masks, rng), height, width)
        assert shapes.pieces.tolist() == [ndimage.label(m, np.ones((3, 3)))[1] for m in masks]
        assert shapes.hole_area.tolist() == [
            (ndimage.binary_fill_holes(mask) & ~mask).sum() for mask in masks
        ]
        same = [[np.array_equal(a, b) for a in masks] for b in masks]
        assert [[a == b for a in shapes.keys] for b in shapes.keys] == same


def test_an_image_of_empty_cells_has_no_shapes():
    instances = {"runs": np.zeros((0, 2), np.int32), "run_count": np.zeros(2, np.int32)}
    shapes = describe_shapes(instances, 3, 4)
    assert (shapes.pieces.tolist(), shapes.hole_area.tolist()) == ([0, 0], [0, 0])
