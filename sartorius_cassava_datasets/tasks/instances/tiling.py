"""An image's objects as each of its tiles shows them, worked out from their runs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from sartorius_cassava_datasets.geometry.placement import Size, Window
from sartorius_cassava_datasets.geometry.resizing import centres
from sartorius_cassava_datasets.tasks.instances.instance_runs import make_instances
from sartorius_cassava_datasets.tasks.instances.shapes import expand


def tile_instances(
    instances: Mapping[str, np.ndarray],
    original: Size,
    scaled: Size,
    windows: Sequence[Window],
    side: int,
) -> Iterator[dict[str, np.ndarray]]:
    """Every object keeps its place, and so its id. One that a tile does not show is empty there."""
    count = len(instances["run_count"])
    owner, row, left, right = _scaled_segments(instances, original, scaled)
    for window in windows:
        start = np.maximum(left - window.left, 0)
        length = np.minimum(right - window.left, window.width) - start
        shown = (length > 0) & (row >= window.top) & (row < window.top + window.height)
        runs = np.stack([(row - window.top) * side + start + 1, length], axis=1)[shown]
        run_count = np.bincount(owner[shown], minlength=count).astype(np.int32)
        yield {**instances, **make_instances(runs.astype(np.int32), run_count, side)}


def _scaled_segments(
    instances: Mapping[str, np.ndarray], original: Size, scaled: Size
) -> tuple[np.ndarray, ...]:
    """The object, row, left and right of each stretch of pixels, sampled as masks are."""
    width, runs = original[1], instances["runs"].astype(np.int64)
    first, past = runs[:, 0] - 1, runs.sum(axis=1) - 1
    run, row = expand(first // width, (past - 1) // width + 1)
    rows, columns = centres(scaled[0], original[0]), centres(scaled[1], width)
    left, right = (np.searchsorted(columns, edge[run] - row * width) for edge in (first, past))
    part, new_row = expand(np.searchsorted(rows, row), np.searchsorted(rows, row + 1))
    owners = np.repeat(np.arange(len(instances["run_count"])), instances["run_count"])
    segments = np.stack([owners[run][part], new_row, left[part], right[part]])
    return tuple(segments[:, np.lexsort(segments[2::-1])])
