"""Mask files of any size, read a band of rows at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from sartorius_cassava_datasets.geometry.placement import Size
from sartorius_cassava_datasets.geometry.run_masks import RunMask
from sartorius_cassava_datasets.io.refusals import Unsupported
from sartorius_cassava_datasets.io.slides import Regions, Slide
from sartorius_cassava_datasets.parallel import ThreadRunner, default_workers

Result = TypeVar("Result")

MAX_EDGES = 20_000_000
"""How often a slide's mask may change its value along the rows. Its runs are held in memory."""
_BAND_PIXELS = 4 << 20


def map_bands(
    masks: Sequence[Slide], function: Callable[[int, list[np.ndarray]], Result]
) -> Iterator[Result]:
    """From the top down, calls `function` with a row's number and each mask's band from there."""
    height, width = masks[0].size
    regions = [Regions(mask.levels[0]) for mask in masks]
    rows = max(1, _BAND_PIXELS // width)

    def call(top: int) -> Result:
        return function(top, [r.read(top, 0, min(rows, height - top), width) for r in regions])

    # More threads would only wait for the one that takes the results.
    yield from ThreadRunner(min(4, default_workers())).map_ahead(call, range(0, height, rows))


def runs_of_files(
    masks: Sequence[Slide], size: Size, join: Callable[[list[np.ndarray]], np.ndarray]
) -> RunMask:
    """One mask, whose (rows, width, channels) bands `join` makes from those of the files."""
    for height, width in (mask.size for mask in masks):
        if (height, width) != tuple(size):
            raise Unsupported(
                f"the mask is {width} wide and {height} high, and the image {size[1]} wide and "
                f"{size[0]} high",
                "Save the mask at the size of the slide's largest level.",
            )

    def with_edges(top: int, bands: list[np.ndarray]) -> tuple[np.ndarray, int]:
        band = join(bands)
        return band, int(np.count_nonzero(band[:, 1:] != band[:, :-1]))

    def checked_bands() -> Iterator[np.ndarray]:
        total = 0
        for band, edges in map_bands(masks, with_edges):
            if (total := total + edges) > MAX_EDGES:
                raise Unsupported(
                    f"the mask changes its value more than {MAX_EDGES:,} times along its rows",
                    "Remove its speckles, or cut the slide into parts.",
                )
            yield band

    return RunMask.of_bands(size, checked_bands())
