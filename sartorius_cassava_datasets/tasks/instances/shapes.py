"""The shapes of all an image's cells at once, worked out from their runs without drawing them."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Mapping

import numpy as np

from sartorius_cassava_datasets.graphs import join_groups


@dataclasses.dataclass(frozen=True)
class Shapes:
    """The shapes of an image's cells. Each field has one entry a cell."""

    keys: list[bytes]
    """Equal for cells with the same pixels, however their runs are cut."""
    pieces: np.ndarray
    """The number of parts that do not touch, even at a corner."""
    hole_area: np.ndarray
    """The pixels of background that the cell encloses."""


def describe_shapes(instances: Mapping[str, np.ndarray], height: int, width: int) -> Shapes:
    # Positions are on one tall sheet that holds cell after cell, with a blank column after each row
    # and a blank row after each cell, so that nothing touches across those borders.
    count, stride = len(instances["run_count"]), width + 1
    page = (height + 1) * stride
    start, end = _row_segments(instances["runs"], instances["run_count"], width, page)
    owner = start // page
    on_page = np.stack([start % page, end % page], axis=1)
    bounds = np.searchsorted(owner, np.arange(count + 1))
    is_root = _components(start, end, stride, corners=True) == np.arange(len(start))
    hole_start, hole_end = _holes(start, end, stride)
    return Shapes(
        keys=[on_page[first:last].tobytes() for first, last in itertools.pairwise(bounds)],
        pieces=np.bincount(owner[is_root], minlength=count),
        hole_area=np.bincount(hole_start // page, hole_end - hole_start, count).astype(int),
    )


def split_pieces(runs: np.ndarray, height: int, width: int) -> list[np.ndarray]:
    """The runs of each part of a mask that touches no other, even at a corner."""
    stride = width + 1
    start, end = _row_segments(runs, np.array([len(runs)]), width, (height + 1) * stride)
    piece = _components(start, end, stride, corners=True)
    order = np.argsort(piece, kind="stable")
    segments = np.stack([start - start // stride + 1, end - start], axis=1)[order]
    return np.split(segments, np.unique(piece[order], return_index=True)[1])[1:]


def _row_segments(
    runs: np.ndarray, run_count: np.ndarray, width: int, page: int
) -> tuple[np.ndarray, np.ndarray]:
    """Cuts runs at the ends of rows and joins those that touch. An end is past the last pixel."""
    first = runs[:, 0].astype(np.int64) - 1
    past = first + runs[:, 1]
    run, row = expand(first // width, (past - 1) // width + 1)
    origin = np.repeat(np.arange(len(run_count)), run_count)[run] * page + row * (width + 1)
    start = origin + np.maximum(first[run] - row * width, 0)
    end = origin + np.minimum(past[run] - row * width, width)
    opens = start != np.roll(end, 1)
    return start[opens], end[np.roll(opens, -1)]


def expand(starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every pair (i, j) with starts[i] <= j < stops[i]."""
    counts = stops - starts
    which = np.repeat(np.arange(len(counts)), counts)
    return which, np.arange(len(which)) - (np.cumsum(counts) - counts - starts)[which]


def _components(start: np.ndarray, end: np.ndarray, stride: int, *, corners: bool) -> np.ndarray:
    """For each segment, the first of those that it is connected to."""
    upper, lower = expand(
        np.searchsorted(end, start + stride - corners, side="right"),
        np.searchsorted(start, end + stride + corners),
    )
    return np.array(join_groups(len(start), zip(upper.tolist(), lower.tolist(), strict=True)), int)


def _holes(start: np.ndarray, end: np.ndarray, stride: int) -> tuple[np.ndarray, np.ndarray]:
    """The gaps between a row's segments from which no way leads out of the cell."""
    row = start // stride
    inner = row[1:] == row[:-1]
    gap_start, gap_end = end[:-1][inner], start[1:][inner]
    leaks = np.zeros(len(gap_start), bool)
    for step in (-1, 1):
        # A gap opens to the outside unless the next row has pixels on or past both of its ends.
        next_row = row[1:][inner] + step
        first, past = np.searchsorted(row, next_row), np.searchsorted(row, next_row, side="right")
        leaks |= first == past
        leaks |= start[np.minimum(first, len(row) - 1)] > gap_start + step * stride
        leaks |= end[past - 1] < gap_end + step * stride
    component = _components(gap_start, gap_end, stride, corners=False)
    enclosed = ~np.isin(component, component[leaks])
    return gap_start[enclosed], gap_end[enclosed]
