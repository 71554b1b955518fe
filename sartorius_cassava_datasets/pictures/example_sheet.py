"""The sheet that `scd show` writes: chooses examples of a prepared dataset, and draws them."""

from __future__ import annotations

import collections
import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

import numpy as np
from PIL import Image

from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.io.ids import IdMatcher
from sartorius_cassava_datasets.pictures.display import Display, GivenChannels
from sartorius_cassava_datasets.pictures.drawn_examples import (
    DrawnExample,
    read_sample,
    scale_note,
)
from sartorius_cassava_datasets.pictures.overlays import (
    mask_picture,
    overlay,
)
from sartorius_cassava_datasets.pictures.picture_grid import Tile, grid
from sartorius_cassava_datasets.pipeline.windows import GivenWindows
from sartorius_cassava_datasets.store.configs import fold_of
from sartorius_cassava_datasets.store.prepared import Prepared
from sartorius_cassava_datasets.tasks.protocols.reporting import Drawn

T = TypeVar("T")

MAX_COUNT = 100

# The layout of a sheet of plain images, and of one with masks.
_SIDE, _COLUMNS, _COUNT = 256, 5, 20
_MASKED_SIDE, _MASKED_COUNT = 440, 6
_OUTLINED_COUNT = 12
_OUTLINED_CHOICE = 200
"""From about how many images, spread over the split, those with outlines are chosen."""
_MOST_IN_ONE_COLUMN = 6

# The layout of a sheet on which each example has rows of its own, for its channels or tiles.
_PANEL_SIDE, _PANEL_COLUMNS, _PANELS, _SLIDE_COUNT = 200, 8, 42, 3
_MOST_LARGE_PANELS = 400
_MOST_LINES = 8


def take_turns(items: Iterable[T], key: Callable[[T], Hashable]) -> list[T]:
    """The first item of each key, then the second of each, and so on."""
    seen: collections.Counter[Hashable] = collections.Counter()

    def turn(item: T) -> int:
        seen[key(item)] += 1
        return seen[key(item)]

    return sorted(items, key=turn)


def choose_examples(prepared: Prepared, split: str | None, count: int) -> list[int]:
    """The indexes of each class's first records, so that rare classes are seen. Labelled first."""
    rows = list(dict.fromkeys(prepared.rows("all" if split is None else split)))  # Tiles repeat.
    if split is None and prepared.schema:
        rows = [row for row in rows if fold_of(row.split) >= 0]
    if not rows:
        raise UsageError(f"The split {split!r} of {prepared.full_name} has no examples.")
    by_class = sorted(rows, key=lambda row: (fold_of(row.split) < 0, row.class_name))
    return [row.index for row in take_turns(by_class, lambda row: row.class_name)[:count]]


def _choose_outlined(prepared: Prepared, split: str | None, count: int) -> list[int]:
    """Images by turns of their rarest colour of outline. Those without any come last."""
    tasks = Drawn.among(prepared.schema.tasks if prepared.schema else ())
    everything = choose_examples(prepared, split, len(prepared.examples))
    shades: dict[int, set[int]] = {}
    for index in everything[:: max(len(everything) // _OUTLINED_CHOICE, 1)]:
        shades[index] = set()
        for task in tasks:
            marks = task.overlay(prepared.read(index, task.drawn_features))
            if isinstance(marks, list):
                shades[index].update(mark.shade for mark in marks if not mark.is_faint)
    uses = collections.Counter(shade for own in shades.values() for shade in own)
    rarest = {index: min(own, key=uses.__getitem__) for index, own in shades.items() if own}
    blank = [index for index in shades if index not in rarest]
    return [*take_turns(rarest, rarest.get), *blank][:count]


def find_examples(prepared: Prepared, ids: Iterable[str]) -> list[int]:
    """The indexes of the images with these ids. Two splits may each have one of an id."""
    matcher = IdMatcher(row.image_id for row in prepared.examples)
    try:
        wanted = dict.fromkeys(map(matcher.match, ids))
    except ValueError as error:
        raise UsageError(f"In {prepared.full_name}, {error}.") from None
    return [row.index for key in wanted for row in prepared.examples if row.image_id == key]


def draw_examples(
    prepared: Prepared,
    split: str | None = None,
    count: int | None = None,
    ids: Sequence[str] = (),
    *,
    window: GivenWindows | None = None,
    channels: GivenChannels | None = None,
) -> Image.Image:
    """Draws labelled images or, where they are annotated, image, mask and overlay.

    Args:
        prepared: A competition's dataset, or an imported one.
        split: Any TFDS split expression. By default, all the folds.
        count: The most examples to draw. By default 20, or 12 with boxes, or 6 with masks,
            and fewer where channels or a slide's tiles are drawn too.
        ids: The images to draw, from any split, in place of `split` and `count`.
        window: The centre and the width of the values to show, or several such pairs.
        channels: Those to show, by name or by number from 1. Three make red, green and blue.
    """
    if count is not None and not 1 <= count <= MAX_COUNT:
        raise UsageError(f"The count must be from 1 to {MAX_COUNT}, not {count}.")
    if ids and (split or count or len(ids) > MAX_COUNT):
        raise UsageError(f"Name at most {MAX_COUNT} ids, and no split or count beside them.")
    indexes = find_examples(prepared, ids) or choose_examples(prepared, split, count or _COUNT)
    count = len(indexes) if ids else count
    title = ", ".join(filter(None, [prepared.full_name, split]))
    display = Display.of(prepared.schema, window, channels) if prepared.schema else None
    if display is None and not (window is None and channels is None):
        raise UsageError(
            f"{prepared.full_name} was imported, so nothing says what its values mean. Leave out "
            "--window and --channels."
        )
    if note := scale_note(prepared, display):
        title += f" ({note})"
    if display and (display.has_panels or prepared.has_tiled_slides):
        return _draw_in_rows(prepared, indexes, count, display, title)
    # Named images may come from any split. Of the others, the first tells whether there are masks.
    probed = indexes[: len(ids) or 1]
    marks = [read_sample(prepared, index, 1).labels for index in probed]
    if not any(isinstance(mark, np.ndarray) for mark in marks):
        columns, side = _COLUMNS if len(indexes) <= 40 else 10, _SIDE
        if any(mark is not None for mark in marks):
            if not ids:
                indexes = _choose_outlined(prepared, split, count or _OUTLINED_COUNT)
            if len(indexes) <= _OUTLINED_COUNT:
                columns, side = 3, _MASKED_SIDE
        tiles = [_one_view(read_sample(prepared, index, side, display)) for index in indexes]
        return grid(tiles, columns=columns, side=side, title=title)
    indexes = indexes[: count or _MASKED_COUNT]
    columns, side = (3, _MASKED_SIDE) if len(indexes) <= _MOST_IN_ONE_COLUMN else (6, _SIDE)
    tiles = [
        tile
        for index in indexes
        for tile in _three_views(read_sample(prepared, index, side, display))
    ]
    return grid(tiles, columns=columns, side=side, title=title)


def _draw_in_rows(
    prepared: Prepared, indexes: Sequence[int], count: int | None, display: Display, title: str
) -> Image.Image:
    """Gives each example whole rows: its picture and annotation, then its channels or tiles."""
    if prepared.has_tiled_slides:
        indexes, side, most_columns = indexes[: count or _SLIDE_COUNT], _MASKED_SIDE, 3
    else:
        indexes = indexes[: count or max(2, _PANELS // (len(display.channels) + 2))]
        is_crowded = len(indexes) * len(display.channels) > _MOST_LARGE_PANELS
        side, most_columns = _PANEL_SIDE // 2 if is_crowded else _PANEL_SIDE, _PANEL_COLUMNS
    examples = [_all_views(read_sample(prepared, index, side, display)) for index in indexes]
    longest = max(map(len, examples))
    columns = math.ceil(longest / math.ceil(longest / most_columns))
    examples = [_with_spread_caption(views, columns) for views in examples]
    gap = Tile(np.full((1, side), 255, np.uint8))
    tiles = [tile for views in examples for tile in [*views, *[gap] * (-len(views) % columns)]]
    return grid(tiles, columns=columns, side=side, title=title)


def _with_spread_caption(views: list[Tile], columns: int) -> list[Tile]:
    """Spreads the first tile's caption under its row, if many targets make it long."""
    lines = views[0].caption.splitlines()
    if len(lines) <= _MOST_LINES:
        return views
    targets, own = lines[:-2], "\n".join(lines[-2:])
    row = [Tile(views[0].image, own), *views[1:columns]]
    step = math.ceil(len(targets) / len(row))
    spread = [
        Tile(tile.image, "\n".join([tile.caption, *targets[place * step : (place + 1) * step]]))
        for place, tile in enumerate(row)
    ]
    return [*spread, *views[columns:]]


def _all_views(sample: DrawnExample) -> list[Tile]:
    """The tiles of the image, its annotation and its details."""
    has_mask = isinstance(sample.labels, np.ndarray)
    return [*(_three_views(sample) if has_mask else [_one_view(sample)]), *sample.details]


def _one_view(sample: DrawnExample) -> Tile:
    """The tile of the image, under its outlines if it has any."""
    picture = sample.picture if sample.labels is None else overlay(sample.picture, sample.labels)
    return Tile(picture, sample.caption)


def _three_views(sample: DrawnExample) -> list[Tile]:
    """The tiles of the image, its mask and their overlay."""
    image = Tile(sample.picture, sample.caption)
    if not isinstance(sample.labels, np.ndarray):
        blank = np.full((sample.picture.height, sample.picture.width), 235, np.uint8)
        return [image, Tile(blank, "not annotated"), Tile(blank)]
    mask = Tile(mask_picture(sample.labels), sample.labels_name)
    return [image, mask, Tile(overlay(sample.picture, sample.labels), "overlay")]
