"""Precision over IoU thresholds, the metric of instances.

An object is its row-major runs throughout, so the work grows with the objects' area and not with
their count.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from sartorius_cassava_datasets.formats import rle
from sartorius_cassava_datasets.geometry.resizing import resize_mask
from sartorius_cassava_datasets.kinds import arrays
from sartorius_cassava_datasets.kinds.instances.runs import map_to_runs

# In twentieths: 0.50, 0.55 ... 0.95. In floats, an IoU right on a threshold could fall either way.
IOU_TWENTIETHS = np.arange(10, 20)


def mean_precision(truths: Iterable[Any], predictions: Iterable[Any]) -> float:
    """The mean over images, and over IoU thresholds 0.50 to 0.95, of TP / (TP + FP + FN).

    Each item holds one image's cells: an integer instance map, a list of masks, or masks as
    (height, width, cells), which is what `instance_masks` gives. A predicted map or list of another
    size is resized to its truth's. True cells may overlap and count in full; predicted cells may
    not.
    """

    def score_arrays(truth: Any, prediction: Any) -> float:
        if isinstance(truth, list | tuple) and truth and np.ndim(truth[0]) < 2:
            truth = arrays.as_numbers(truth)  # An instance map's rows, and not masks.
        predicted_size = _shape(prediction)[:2]
        shape = _shape(truth) or predicted_size or (1, 1)
        size = shape[0], shape[1]
        if size != predicted_size == shape[1:]:
            raise ValueError(
                f"the truth's shape is {shape}, which seems to count the cells first; "
                "give it as a list of masks, or as (height, width, cells)"
            )
        predicted = to_runs(prediction, size)
        if overlap := find_overlap(predicted):
            raise ValueError("the predicted cells {} and {} (from 0) overlap".format(*overlap))
        true, predicted = (
            [r for r in side if len(r)] for side in (to_runs(truth, size), predicted)
        )
        return float(np.mean(from_counts(hits(true, predicted, size), len(true), len(predicted))))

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


def from_counts(hits: np.ndarray, true: int, predicted: int) -> Any:
    return hits / (true + predicted - hits) if true or predicted else 1.0


def hits(
    truth: Sequence[np.ndarray], predicted: Sequence[np.ndarray], size: tuple[int, int]
) -> np.ndarray:
    """The number of matches at each threshold."""
    if not truth or not predicted:
        return np.zeros_like(IOU_TWENTIETHS)
    true_pixels, true_cells = _pixels_and_cells(truth)
    predicted_pixels, predicted_cells = _pixels_and_cells(predicted)
    owners = np.full(size[0] * size[1], -1)
    owners[predicted_pixels] = predicted_cells
    met = owners[true_pixels]
    pairs, shared = np.unique((met * len(truth) + true_cells)[met >= 0], return_counts=True)
    guess, cell = np.divmod(pairs, len(truth))
    union = np.bincount(true_cells)[cell] + np.bincount(predicted_cells)[guess] - shared
    # A match covers over half of a true cell, so that cell has no second one. A prediction can
    # match two true cells that overlap; it finds only one of them, so predictions are counted.
    return np.array([len(np.unique(guess[20 * shared > step * union])) for step in IOU_TWENTIETHS])


def _runs_and_cells(cells: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    return np.concatenate(cells), np.repeat(np.arange(len(cells)), [len(runs) for runs in cells])


def _pixels_and_cells(cells: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    runs, owners = _runs_and_cells(cells)
    return rle.pixel_indices(runs), np.repeat(owners, runs[:, 1])


def find_overlap(cells: Sequence[np.ndarray]) -> tuple[int, int] | None:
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
        is_stack = array.ndim == 3 and (array.shape[2] != 1 or array.dtype == bool)
        if not is_stack:
            return _map_to_cells(arrays.as_plane(array), size)
        if array.shape[:2] != size:
            # At any other size, nothing says whether the first axis or the last counts cells.
            raise ValueError(
                f"its shape is {array.shape}, not ({size[0]}, {size[1]}, cells); "
                "give masks of another size or layout as a list, one for each cell"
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
