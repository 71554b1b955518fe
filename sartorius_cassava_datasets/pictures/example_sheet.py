"""The sheet that `scd show` writes: chooses examples of a prepared dataset, and draws them."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import TypeVar

import numpy as np
from PIL import Image

from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.geometry.resizing import resize_mask
from sartorius_cassava_datasets.io.ids import IdMatcher
from sartorius_cassava_datasets.pictures.overlays import (
    mask_picture,
    overlay,
    stretch_contrast,
    to_picture,
)
from sartorius_cassava_datasets.pictures.picture_grid import Tile, grid
from sartorius_cassava_datasets.store.configs import fold_of
from sartorius_cassava_datasets.store.prepared import Prepared
from sartorius_cassava_datasets.tasks.arrays import painted_ids, to_ids
from sartorius_cassava_datasets.tasks.outlines import Marks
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

# What the keys of imported records are recognised by.
_MASK_WORDS = ("instance", "mask", "seg", "label", "annotation", "target")
_CLASS_WORDS = ("label", "target", "class")


@dataclasses.dataclass(frozen=True)
class DrawnExample:
    """An example's picture with its caption and its annotation."""

    picture: Image.Image
    caption: str
    labels: Marks | None = None
    """Outlines, or ids at the picture's size. None where the image is not annotated."""
    labels_name: str = ""


def take_turns(items: Iterable[T], key: Callable[[T], Hashable]) -> list[T]:
    """The first item of each key, then the second of each, and so on."""
    seen: collections.Counter[Hashable] = collections.Counter()

    def turn(item: T) -> int:
        seen[key(item)] += 1
        return seen[key(item)]

    return sorted(items, key=turn)


def choose_examples(prepared: Prepared, split: str | None, count: int) -> list[int]:
    """The indexes of each class's first records, so that rare classes are seen. Labelled first."""
    rows = prepared.rows("all" if split is None else split)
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


def is_stretched(prepared: Prepared) -> bool:
    """Whether this dataset's pictures get more contrast than its pixels have."""
    schema = prepared.schema
    return schema is not None and schema.channels == 1 and schema.dtype == np.uint8


def scale_note(prepared: Prepared) -> str:
    """How the pictures' brightness differs from the pixels', if it does."""
    if prepared.schema and prepared.schema.dtype == np.uint16:
        return "16 bits, each image scaled from 0 to its own maximum"
    return "contrast stretched" if is_stretched(prepared) else ""


def read_picture(prepared: Prepared, index: int, side: int | None = None) -> Image.Image:
    """An image, with `side` as its longer side if that is given."""
    return _picture(prepared, prepared.read(index, ["image"])["image"], side)


def _picture(prepared: Prepared, pixels: np.ndarray, side: int | None) -> Image.Image:
    picture = to_picture(pixels, side)
    return stretch_contrast(picture) if is_stretched(prepared) else picture


def read_sample(prepared: Prepared, index: int, side: int) -> DrawnExample:
    """One example, already made small: a record's arrays can be hundreds of megabytes."""
    schema, row = prepared.schema, prepared.examples[index]
    if schema is None:
        return _imported_sample(prepared, index, side)
    schema.check_imported()
    tasks = Drawn.among(schema.tasks)
    keys = {key for task in tasks for key in task.drawn_features}
    values = prepared.read(index, ["image", *keys])
    captions = [task.caption(values) for task in tasks]
    if not prepared.has_truth(row) and not schema.label:
        captions = []  # A blank target would read as "No label".
    caption = "\n".join([*filter(None, captions), f"{row.image_id} ({row.split})"])
    sample = DrawnExample(_picture(prepared, values["image"], side), caption)
    if prepared.has_truth(row):
        for task in tasks:
            marks = task.overlay(values)
            if isinstance(marks, list):
                return dataclasses.replace(sample, labels=marks)
            if marks is not None:
                return _with_labels(sample, marks, task.drawn_features[0], task.OVERLAY_NOUN)
    return sample


def _with_labels(
    sample: DrawnExample, labels: np.ndarray, name: str, noun: str = "instances"
) -> DrawnExample:
    """The sample with a mask or an instance map, fitted to its picture."""
    ids = to_ids(labels) if labels.size else np.zeros((1, 1), np.uint8)
    count = np.count_nonzero(np.unique(ids))
    small = resize_mask(ids, sample.picture.height, sample.picture.width)
    facts = f"{count:,} {noun}" if count > 1 else f"covers {np.count_nonzero(ids) / ids.size:.1%}"
    return dataclasses.replace(sample, labels=small, labels_name=f"{name}\n{facts}")


def _imported_sample(prepared: Prepared, index: int, side: int) -> DrawnExample:
    """Draws an imported record. Nothing says what its keys mean, so shapes and names decide."""
    example = prepared.read(index)
    planes = {key: array for key in example if (array := _as_planes(example[key])) is not None}
    masks = [key for word in _MASK_WORDS for key in planes if word in key.lower()]
    images = sorted(planes, key=lambda key: (key in masks, "image" not in key.lower(), key))
    if not images:
        raise UsageError(
            f"{prepared.full_name} has no feature that looks like an image, only "
            f"{', '.join(example)}. If one of them holds pixels, import it again with its --shape."
        )
    pixels = planes[images[0]]
    caption = _imported_caption(example) or f"record {index}"
    if not pixels.size:
        return DrawnExample(to_picture(np.zeros((1, 1), np.uint8), side), f"No image\n{caption}")
    sample = DrawnExample(to_picture(pixels, side), caption)
    mask = next((key for key in masks if key != images[0]), None)
    if mask is None:
        return sample
    labels = planes[mask]
    if encoding := getattr(prepared.features[mask], "encoding_format", None):
        labels = painted_ids(labels, lossy=encoding == "jpeg")
    return _with_labels(sample, labels, mask)


def _as_planes(value: object) -> np.ndarray | None:
    """The value as (height, width, channels), if it can be a picture."""
    if not isinstance(value, np.ndarray) or value.dtype.kind not in "buif":
        return None
    if value.ndim == 3:
        channels_first = value.shape[0] in (1, 3) and value.shape[2] > 4
        return np.moveaxis(value, 0, 2) if channels_first else value
    # Boxes and points are (N, 4) and (N, 2).
    return value[..., None] if value.ndim == 2 and value.shape[1] > 4 else None


def _imported_caption(example: Mapping[str, object]) -> str:
    """Up to three single values: classes, then text, then other numbers."""
    single = {key: value for key, value in example.items() if isinstance(value, bytes | np.number)}

    def rank(key: str) -> tuple[bool, bool, str]:
        is_class = any(word in key.lower() for word in _CLASS_WORDS)
        return not is_class, not isinstance(single[key], bytes), key

    def text(value: object) -> str:
        words = value[:200].decode(errors="replace") if isinstance(value, bytes) else str(value)
        return " ".join(words.split())

    return "\n".join(f"{key}: {text(single[key])}" for key in sorted(single, key=rank)[:3])


def draw_examples(
    prepared: Prepared, split: str | None = None, count: int | None = None, ids: Sequence[str] = ()
) -> Image.Image:
    """Draws labelled images or, where they are annotated, image, mask and overlay.

    Args:
        prepared: A competition's dataset, or an imported one.
        split: Any TFDS split expression. By default, all the folds.
        count: The most examples to draw. By default 20, or 12 with boxes, or 6 with masks.
        ids: The images to draw, from any split, in place of `split` and `count`.
    """
    if count is not None and not 1 <= count <= MAX_COUNT:
        raise UsageError(f"The count must be from 1 to {MAX_COUNT}, not {count}.")
    if ids and (split or count or len(ids) > MAX_COUNT):
        raise UsageError(f"Name at most {MAX_COUNT} ids, and no split or count beside them.")
    indexes = find_examples(prepared, ids) or choose_examples(prepared, split, count or _COUNT)
    count = len(indexes) if ids else count
    title = ", ".join(filter(None, [prepared.full_name, split]))
    if note := scale_note(prepared):
        title += f" ({note})"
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
        tiles = [_one_view(read_sample(prepared, index, side)) for index in indexes]
        return grid(tiles, columns=columns, side=side, title=title)
    indexes = indexes[: count or _MASKED_COUNT]
    columns, side = (3, _MASKED_SIDE) if len(indexes) <= _MOST_IN_ONE_COLUMN else (6, _SIDE)
    tiles = [tile for index in indexes for tile in _three_views(read_sample(prepared, index, side))]
    return grid(tiles, columns=columns, side=side, title=title)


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
