"""Precision over IoU thresholds, the metric of instances.

An object is its row-major runs throughout, so the work grows with the objects' area and not with
their count.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from sartorius_cassava_datasets.geometry.resizing import resize_mask
from sartorius_cassava_datasets.io import rle
from sartorius_cassava_datasets.tasks import arrays
from sartorius_cassava_datasets.tasks.instances.instance_runs import map_to_runs

# In twentieths: 0.50, 0.55 ... 0.95. In floats, an IoU right on a threshold could fall either way.
IOU_TWENTIETHS = np.arange(10, 20)


def mean_precision(truths: Iterable[Any], predictions: Iterable[Any]) -> float:
    """The mean over images, and over IoU thresholds 0.50 to 0.95, of TP / (TP + FP + FN).

    Each item holds one image's cells: an integer instance map, a list of masks, or masks as
    (height, width, cells), which is what `instance_masks` gives. A predicted map or list of another
    size is resized to its truth's. True cells may overlap and count in full. Predicted cells may
    overlap only in an image whose true cells do.
    """

    def score_arrays(truth: Any, prediction: Any) -> float:
        if isinstance(truth, list | tuple) and truth and np.ndim(truth[0]) < 2:
            truth = arrays.as_numbers(truth)  # An instance map's rows, and not masks.
        given = _shape(truth)
        if given[:1] == (1,) and given[1:] == _shape(prediction)[-2:] and given[2] > 1:
            truth = arrays.as_plane(truth)  # A map with its one channel first.
        predicted_size = _shape(prediction)[:2]
        shape = _shape(truth) or predicted_size or (1, 1)
        size = shape[0], shape[1]
        if size != predicted_size == shape[1:]:
            raise ValueError(
                f"the truth's shape is {shape}, which seems to count the cells first; "
                "give it as a list of masks, or as (height, width, cells)"
            )
        true, predicted = to_runs(truth, size), to_runs(prediction, size)
        if (overlap := find_overlap(predicted)) and not find_overlap(true):
            raise ValueError("the predicted cells {} and {} (from 0) overlap".format(*overlap))
        true, predicted = ([runs for runs in side if len(runs)] for side in (true, predicted))
        hits = matches(true, predicted, size).sum(axis=1)
        return float(np.mean([from_counts(count, len(true), len(predicted)) for count in hits]))

    arrays.refuse_single_image(truths, stacks=True)
    return arrays.mean_over_images(score_arrays, truths, predictions)


def _shape(cells: Any) -> tuple[int, ...]:
    """The shape of a map or a stack, or that of a list's masks. An empty list has none."""
    if isinstance(cells, list | tuple):
        return arrays.as_plane(cells[0]).shape if cells else ()
    shape = tuple(np.shape(cells))
    if len(shape) not in (2, 3):
        raise ValueError(f"its shape is {shape}, which is not one image's")
    return shape


def from_counts(hits: int, true: int, predicted: int) -> float:
    """TP / (TP + FP + FN). Nothing on both sides scores 1."""
    return hits / (true + predicted - hits) if true or predicted else 1.0


def matches(
    truth: Sequence[np.ndarray], predicted: Sequence[np.ndarray], size: tuple[int, int]
) -> np.ndarray:
    """Bool (thresholds, predictions): whether each finds a true cell.

    As in COCO's evaluation, each in its turn takes the free cell with the highest IoU. The order
    matters only among predictions that overlap, since a match covers over half of its true cell.
    """
    guesses, cells, shared = _shared_pixels(predicted, truth, size)
    union = _areas(predicted)[guesses] + _areas(truth)[cells] - shared
    order = np.lexsort((-shared / union, guesses))
    found = np.zeros((len(IOU_TWENTIETHS), len(predicted)), bool)
    for row, step in zip(found, IOU_TWENTIETHS, strict=True):
        close, taken = order[(20 * shared > step * union)[order]], set()
        for guess, cell in zip(guesses[close].tolist(), cells[close].tolist(), strict=True):
            if not row[guess] and cell not in taken:
                row[guess] = True
                taken.add(cell)
    return found


def in_crowds(
    crowds: Sequence[np.ndarray], predicted: Sequence[np.ndarray], size: tuple[int, int]
) -> np.ndarray:
    """Bool (thresholds, predictions): whether more than that share of each lies in one crowd."""
    guesses, _, shared = _shared_pixels(predicted, crowds, size)
    most = np.zeros(len(predicted), np.int64)
    np.maximum.at(most, guesses, shared)
    return 20 * most > IOU_TWENTIETHS[:, None] * _areas(predicted)


def _areas(cells: Sequence[np.ndarray]) -> np.ndarray:
    return np.array([runs[:, 1].sum() for runs in cells], np.int64)


def _shared_pixels(
    first: Sequence[np.ndarray], second: Sequence[np.ndarray], size: tuple[int, int]
) -> tuple[np.ndarray, ...]:
    """For each pair of cells that meet: its place in `first`, that in `second`, and its pixels."""
    import scipy.sparse

    if not first or not second:
        return tuple(np.zeros((3, 0), np.int64))

    def matrix(cells: Sequence[np.ndarray]) -> scipy.sparse.csr_matrix:
        pixels = rle.pixel_indices(np.concatenate(cells))
        parts = np.ones(len(pixels), np.int32), pixels, np.append(0, _areas(cells).cumsum())
        return scipy.sparse.csr_matrix(parts, (len(cells), int(size[0]) * int(size[1])))

    shared = (matrix(first) @ matrix(second).T).tocoo()
    return shared.row, shared.col, shared.data.astype(np.int64)


def _runs_and_cells(cells: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    return np.concatenate(cells), np.repeat(np.arange(len(cells)), [len(runs) for runs in cells])


def find_overlap(cells: Sequence[np.ndarray]) -> tuple[int, int] | None:
    """The places of two cells that share a pixel, if any do."""
    if not cells:
        return None
    runs, owners = _runs_and_cells(cells)
    order = np.argsort(runs[:, 0], kind="stable")
    # If any two runs overlap, then two that are neighbours in this order do.
    clashes = np.flatnonzero(runs[order[1:], 0] < runs[order[:-1]].sum(axis=1))
    if not len(clashes):
        return None
    first, second = sorted(owners[order[clashes[0] : clashes[0] + 2]].tolist())
    return first, second


def to_runs(cells: Any, size: tuple[int, int], threshold: float = 0.5) -> list[np.ndarray]:
    """Finds each cell's runs at `size`, from an instance map, a stack or a list of masks."""
    if not isinstance(cells, list | tuple):
        array = arrays.as_numbers(cells)
        if array.ndim == 4 and array.shape[1] == 1:  # As torchvision's Mask R-CNN gives them.
            return to_runs(list(array), size, threshold)
        array = arrays.channels_last(array, size, [1])
        if array.shape[1:] == size != array.shape[:2]:
            array = np.moveaxis(array, 0, 2)
        is_stack = array.ndim == 3 and (array.shape[2] != 1 or array.dtype == bool)
        if not is_stack:
            return _map_to_cells(arrays.as_plane(array), size)
        if array.shape[:2] != size:
            # At any other size, nothing says whether the first axis or the last counts cells.
            raise ValueError(
                f"its shape is {array.shape}, not ({size[0]}, {size[1]}, cells); "
                "give masks of another size as a list, one for each cell"
            )
        cells = np.moveaxis(array, 2, 0)
    return [_mask_to_cell(arrays.as_plane(mask), size, threshold) for mask in cells]


def _mask_to_cell(mask: np.ndarray, size: tuple[int, int], threshold: float) -> np.ndarray:
    if mask.dtype.kind in "iu" and (most := mask.max()) > 1 and mask[mask != 0].min() < most:
        raise ValueError(
            "one cell's mask holds several numbers beside 0; give an instance map on its own, "
            "outside a list, and probabilities as floats"
        )
    return rle.encode(arrays.to_mask(mask, size, threshold), "C")


def _map_to_cells(instance_map: np.ndarray, size: tuple[int, int]) -> list[np.ndarray]:
    if instance_map.dtype.kind not in "iu" or instance_map.min() < 0:
        raise ValueError(
            "an instance map holds integers, 0 for the background and a number of its own for "
            f"each cell, but this holds {instance_map.dtype} from {instance_map.min()} to "
            f"{instance_map.max()}; a mask must be split into cells first"
        )
    return map_to_runs(resize_mask(instance_map, *size))


def without_overlaps(cells: list[np.ndarray], size: tuple[int, int]) -> list[np.ndarray]:
    """Gives each pixel to the first that claims it. A cell that is hidden whole has no runs."""
    if not find_overlap(cells):
        return cells
    first_claims = np.zeros(size[0] * size[1], np.int32)
    for number in reversed(range(len(cells))):
        first_claims[rle.pixel_indices(cells[number])] = number + 1
    left = {first_claims[runs[0, 0] - 1] - 1: runs for runs in map_to_runs(first_claims)}
    return [left.get(number, rle.NO_RUNS) for number in range(len(cells))]
