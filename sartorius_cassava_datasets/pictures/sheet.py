"""The picture that `scd show` writes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from PIL import Image

from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.pictures.examples import (
    Sample,
    choose_examples,
    find_examples,
    read_sample,
    scale_note,
)
from sartorius_cassava_datasets.pictures.layout import Tile, grid
from sartorius_cassava_datasets.pictures.masks import mask_picture, overlay
from sartorius_cassava_datasets.store.prepared import Prepared

MAX_COUNT = 100

_SIDE, _COLUMNS, _COUNT = 256, 5, 20
_MASKED_SIDE, _MASKED_COUNT = 440, 6
_MOST_IN_ONE_COLUMN = 6


def draw_examples(
    prepared: Prepared, split: str | None = None, count: int | None = None, ids: Sequence[str] = ()
) -> Image.Image:
    """Draws labelled images or, where they are annotated, image, mask and overlay.

    Args:
        prepared: A competition's dataset, or an imported one.
        split: Any TFDS split expression. By default, all the folds.
        count: The most examples to draw. By default 20, or 6 with masks.
        ids: The images to draw, from any split, in place of `split` and `count`.
    """
    if count is not None and not 1 <= count <= MAX_COUNT:
        raise UsageError(f"The count must be from 1 to {MAX_COUNT}, not {count}.")
    if ids and (split or count or len(ids) > MAX_COUNT):
        raise UsageError(f"Name at most {MAX_COUNT} ids, and no split or count beside them.")
    indexes = find_examples(prepared, ids) or choose_examples(prepared, split, count or _COUNT)
    count = len(indexes) if ids else count
    title = ", ".join(filter(None, [prepared.full_name, split]))
    title += f" ({note})" if (note := scale_note(prepared)) else ""
    if all(read_sample(prepared, index, 1).labels is None for index in indexes[: len(ids) or 1]):
        samples = [read_sample(prepared, index, _SIDE) for index in indexes]
        tiles = [Tile(sample.picture, sample.caption) for sample in samples]
        return grid(tiles, columns=_COLUMNS if len(tiles) <= 40 else 10, side=_SIDE, title=title)
    indexes = indexes[: count or _MASKED_COUNT]
    columns, side = (3, _MASKED_SIDE) if len(indexes) <= _MOST_IN_ONE_COLUMN else (6, _SIDE)
    tiles = [tile for index in indexes for tile in _three_views(read_sample(prepared, index, side))]
    return grid(tiles, columns=columns, side=side, title=title)


def _three_views(sample: Sample) -> list[Tile]:
    image = Tile(sample.picture, sample.caption)
    if sample.labels is None:
        blank = np.full((sample.picture.height, sample.picture.width), 235, np.uint8)
        return [image, Tile(blank, "not annotated"), Tile(blank)]
    mask = Tile(mask_picture(sample.labels), sample.labels_name)
    return [image, mask, Tile(overlay(sample.picture, sample.labels), "overlay")]
