"""One example of a prepared dataset as small pictures, with its caption and its annotation."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Mapping, Sequence

import numpy as np
from PIL import Image

from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.geometry.resizing import resize_mask
from sartorius_cassava_datasets.pictures.display import Display, ShownChannel, mirror_of
from sartorius_cassava_datasets.pictures.overlays import (
    channels_note,
    overlay,
    stretch_contrast,
    to_picture,
)
from sartorius_cassava_datasets.pictures.picture_grid import Tile
from sartorius_cassava_datasets.store.overviews import read_overview
from sartorius_cassava_datasets.store.prepared import Prepared
from sartorius_cassava_datasets.tasks.arrays import painted_ids, to_ids
from sartorius_cassava_datasets.tasks.outlines import Marks, Outline
from sartorius_cassava_datasets.tasks.protocols.reporting import Drawn
from sartorius_cassava_datasets.tasks.task import Example
from sartorius_cassava_datasets.wording import counted

_LEFT_OUT_COLOUR = (205, 215, 225)
_PICTURES_OF_A_SLIDE = 6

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
    details: Sequence[Tile] = ()
    """What the one picture cannot show: each channel, or some of a slide's tiles."""


def _is_stretched(prepared: Prepared) -> bool:
    """Whether this dataset's ordinary pictures get more contrast than its pixels have."""
    schema = prepared.schema
    return schema is not None and schema.channels == 1 and schema.dtype == np.uint8


def scale_note(prepared: Prepared, display: Display | None = None) -> str:
    """How the pictures differ from the pixels, if they do."""
    if (schema := prepared.schema) is None:
        return ""
    display = display or Display.of(schema)
    if display.is_plain and schema.dtype == np.uint16:
        return "16 bits, each image scaled from 0 to its own maximum"
    if display.is_plain:
        return "contrast stretched" if _is_stretched(prepared) else ""
    notes = [display.blend_note]
    if not display.keeps_values(schema.dtype):
        notes.append(display.range_note)
    if prepared.has_tiled_slides and schema.traits.min_tissue:
        notes.append("blank tiles, which are not stored, in grey")
    return "; ".join(filter(None, notes))


class _Shown:
    """An example that has been read, with the ranges in which all its pictures are drawn."""

    def __init__(
        self, prepared: Prepared, index: int, keys: Collection[str], display: Display | None
    ) -> None:
        assert prepared.schema
        self.prepared, self.index = prepared, index
        self.display = display or Display.of(prepared.schema)
        self.mirror, self.is_stored = mirror_of(prepared, index), None
        if prepared.has_tiled_slides:
            self.values, self.is_stored = read_overview(prepared, index, ["image", *keys])
        else:
            self.values = prepared.read(index, ["image", *keys])
        self.pixels: np.ndarray = self.values["image"]
        self.planes = [] if self.display.is_plain else self.display.planes(self.pixels, self.mirror)

    def picture(self, side: int | None) -> Image.Image:
        if self.display.is_plain:
            picture = to_picture(self.pixels, side)
            return stretch_contrast(picture) if _is_stretched(self.prepared) else picture
        colours = self.display.picture(self.pixels, self.planes)
        if self.is_stored is not None:
            colours[~self.is_stored] = _LEFT_OUT_COLOUR
        return to_picture(colours, side)

    def facts(self) -> list[str]:
        """The lines that the picture's caption gains."""
        display = self.display
        lines: list[str] = []
        if display.is_plain:
            return lines
        if display.has_panels:
            lines.append(display.blend_note)
        elif not display.keeps_values(self.pixels.dtype) and not display.windows:
            ranges = set(map(self._range, self.planes))
            if len(ranges) == 1:  # Three would not fit.
                lines += ranges
        if self.is_stored is not None:
            height, width = self.prepared.stored_size(self.prepared.examples[self.index])
            count = len(self.prepared.tile_numbers(self.index))
            lines.append(f"{width:,} x {height:,} pixels, {counted(count, 'tile')} stored")
        return [*lines, *self._no_data(self.planes)]

    def _range(self, plane: ShownChannel) -> str:
        """From black to white, in the file's own values."""
        ends = [plane.black, plane.white]
        if self.mirror is not None:
            ends = [self.mirror - end for end in ends]
        text = " to ".join(f"{end:.0f}" if 100 <= abs(end) < 1e6 else f"{end:.3g}" for end in ends)
        return text if self.mirror is None else f"{text}, inverted"

    def _no_data(self, planes: Sequence[ShownChannel]) -> list[str]:
        missing = self.display.missing(self.pixels, planes)
        share = (missing if self.is_stored is None else missing & self.is_stored).mean()
        return [f"magenta: no data, {100 * share:.3g}%"] if share else []

    def panels(self, side: int) -> list[Tile]:
        """Each plane in grey."""
        return [
            Tile(
                to_picture(self.display.panel(self.pixels, plane), side),
                "\n".join([plane.title, self._range(plane), *self._no_data([plane])]),
            )
            for plane in self.planes
        ]

    def tiles(self, count: int, side: int, task: Drawn | None) -> tuple[list[Tile], list[Outline]]:
        """Some tiles of a slide under their annotation, and their places in the overview."""
        prepared, index = self.prepared, self.index
        assert prepared.config and prepared.config.tile
        windows, size = prepared.windows(index), prepared.stored_size(prepared.examples[index])
        # Of one small part of the overview each, the annotated first and then the least plain.
        interest = self._interest(task)
        scale = np.divide(interest.shape, size)
        parts = (np.multiply(window, [*scale, *scale]).astype(int) for window in windows)
        scores = [interest[y : y + h + 1, x : x + w + 1].mean() for y, x, h, w in parts]
        better = np.sort(np.argsort(scores)[-max(count, len(scores) // 4) :])
        places = np.linspace(0, len(better) - 1, min(count, len(better))).round().astype(int)
        tiles, outlines = [], []
        for name, number in zip("ABCDEF", better[places].tolist(), strict=False):
            window = windows[number]
            values = prepared.read_tile(
                index, number, ["image", *(task.drawn_features if task else ())]
            )
            colours = self.display.picture(values["image"], self.planes)
            colours[window.height :] = colours[:, window.width :] = _LEFT_OUT_COLOUR
            marks = task.overlay(values) if task else None
            picture = to_picture(colours, side) if marks is None else overlay(colours, marks, side)
            tiles.append(Tile(picture, f"tile {name}\nat x {window.left:,}, y {window.top:,}"))
            corners = (*window[:2], window.top + window.height, window.left + window.width)
            outlines.append(Outline(np.divide(corners, size * 2).tolist(), name, 1))
        return tiles, outlines

    def _interest(self, task: Drawn | None) -> np.ndarray:
        """For each pixel of the overview: how unlike the usual one it is, and more if annotated."""
        grey = self.display.picture(self.pixels, self.planes).mean(axis=2, dtype=np.float32)
        interest = np.abs(np.diff(grey, axis=1, append=grey[:, -1:])) / 255
        marks = task.overlay(self.values) if task else None
        return interest + (to_ids(marks) > 0) if isinstance(marks, np.ndarray) else interest


def read_picture(prepared: Prepared, index: int, side: int | None = None) -> Image.Image:
    """An image as one picture, with `side` as its longer side if that is given."""
    return _Shown(prepared, index, (), None).picture(side)


def read_sample(
    prepared: Prepared, index: int, side: int, display: Display | None = None
) -> DrawnExample:
    """One example, already made small: a record's arrays can be hundreds of megabytes."""
    schema, row = prepared.schema, prepared.examples[index]
    if schema is None:
        return _imported_sample(prepared, index, side)
    schema.check_imported()
    tasks = Drawn.among(schema.tasks)
    shown = _Shown(prepared, index, {key for task in tasks for key in task.drawn_features}, display)
    captions = [task.caption(shown.values) for task in tasks]
    if not prepared.has_truth(row) and not schema.label:
        captions = []  # A blank target would read as "No label".
    lines = [*filter(None, captions), f"{row.image_id} ({row.split})", *shown.facts()]
    sample = DrawnExample(shown.picture(side), "\n".join(lines))
    sample, task = _annotated(sample, tasks if prepared.has_truth(row) else (), shown.values)
    if prepared.has_tiled_slides:
        count = _PICTURES_OF_A_SLIDE - (3 if isinstance(sample.labels, np.ndarray) else 1)
        tiles, places = shown.tiles(count, side, task)
        return dataclasses.replace(sample, picture=overlay(sample.picture, places), details=tiles)
    if shown.display.has_panels:
        return dataclasses.replace(sample, details=shown.panels(side))
    return sample


def _annotated(
    sample: DrawnExample, tasks: Sequence[Drawn], values: Example
) -> tuple[DrawnExample, Drawn | None]:
    """The sample with the marks of the first task that has any, and that task."""
    for task in tasks:
        marks = task.overlay(values)
        if isinstance(marks, list):
            return dataclasses.replace(sample, labels=marks), task
        if marks is not None:
            return _with_labels(sample, marks, task.drawn_features[0], task.OVERLAY_NOUN), task
    return sample, None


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
    sample = DrawnExample(to_picture(pixels, side), f"{caption}\n{channels_note(pixels)}".strip())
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
