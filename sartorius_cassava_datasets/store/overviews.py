"""A slide made small, a tile at a time."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from sartorius_cassava_datasets.geometry.placement import Size, Window
from sartorius_cassava_datasets.geometry.resizing import centres
from sartorius_cassava_datasets.geometry.run_masks import RunMask
from sartorius_cassava_datasets.parallel import ThreadRunner
from sartorius_cassava_datasets.store.prepared import Prepared
from sartorius_cassava_datasets.tasks.task import ORIGINAL, Example

SIDE = 1024
_MOST_VALUES = 16 * SIDE * SIDE


class Overview(NamedTuple):
    """An example whose pixels are a regular sample of its tiles'."""

    values: Example
    is_stored: np.ndarray
    """(height, width): False where a blank tile was left out."""


def read_overview(prepared: Prepared, index: int, keys: Collection[str]) -> Overview:
    """As `Prepared.read`, but the image and its masks have at most `SIDE` pixels a side."""
    assert prepared.schema
    whole = prepared.stored_size(prepared.examples[index])
    size = _small_size(whole, prepared.schema.channels)
    rows, columns = centres(size[0], whole[0]), centres(size[1], whole[1])
    pixel_keys = [key for key in keys if key == "image" or key in prepared.schema.masks]
    values = prepared.read(index, [key for key in keys if key not in pixel_keys])
    # A slide's own masks also show what lies in the tiles that were left out.
    slide_masks = set(pixel_keys) - {"image"} if prepared.schema.traits.slides else set()
    for key in slide_masks:
        mask = prepared.read(index, [ORIGINAL + key])[ORIGINAL + key]
        if isinstance(mask, RunMask):
            values[key] = mask.cut(size, Window(0, 0, *size), prepared.features[key].np_dtype)
    pixel_keys = [key for key in pixel_keys if key not in values]
    for key in pixel_keys:
        feature = prepared.features[key]
        values[key] = np.zeros((*size, feature.shape[-1]), feature.np_dtype)
    is_stored = np.zeros(size, bool)

    def paste(job: tuple[int, Window]) -> None:
        number, window = job
        down = slice(*np.searchsorted(rows, [window.top, window.top + window.height]))
        across = slice(*np.searchsorted(columns, [window.left, window.left + window.width]))
        if is_stored[down, across].size:
            is_stored[down, across] = True
            sample = np.ix_(rows[down] - window.top, columns[across] - window.left)
            for key, pixels in prepared.read_tile(index, number, pixel_keys).items():
                values[key][down, across] = pixels[sample]

    for _ in ThreadRunner().map(paste, list(enumerate(prepared.windows(index)))):
        pass
    return Overview(values, is_stored)


def _small_size(whole: Size, channels: int) -> Size:
    scale = min(1, min(SIDE, (_MOST_VALUES / channels) ** 0.5) / max(whole))
    return max(1, round(whole[0] * scale)), max(1, round(whole[1] * scale))
