"""One exported image or tile, read from a prepared dataset, and what a layout does with it."""

from __future__ import annotations

import abc
import collections
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import ClassVar, Generic, TypeVar

import numpy as np

from sartorius_cassava_datasets.errors import DataError
from sartorius_cassava_datasets.exports.exported_pixels import ExportedPixels, Treatment
from sartorius_cassava_datasets.geometry.placement import (
    MAX_SLIDE_TILES,
    MAX_TILES,
    Size,
    Window,
    cut_tile,
)
from sartorius_cassava_datasets.io import jpeg, tiff
from sartorius_cassava_datasets.io.png import encode_png
from sartorius_cassava_datasets.io.tiff_bands import encode_tiff
from sartorius_cassava_datasets.store.manifest import ExampleRow
from sartorius_cassava_datasets.store.prepared import Prepared
from sartorius_cassava_datasets.store.record_decoding import decode_record
from sartorius_cassava_datasets.tasks.protocols.exporting import (
    Exported,
    ExportedAsBoxes,
    ExportedAsMasks,
    ExportedAsObjects,
    ExportedBox,
    ExportedObject,
)
from sartorius_cassava_datasets.tasks.protocols.storing import Masked
from sartorius_cassava_datasets.tasks.schema import Schema
from sartorius_cassava_datasets.tasks.task import Example
from sartorius_cassava_datasets.wording import backticked

BOX_DIGITS = 4
"""The decimals of a box's pixels. A stored fraction has no more."""

Files = dict[str, bytes]
"""By their paths in the export."""
Counts = collections.Counter[str]
"""Of objects and pixels, and of what a layout loses."""
Entry = TypeVar("Entry")
"""What a layout keeps of each item for the files that describe whole splits."""


@dataclasses.dataclass(frozen=True)
class Item:
    """An image or a tile with its truth, ready to be written."""

    row: ExampleRow
    split: str
    number: int
    """Unique in the dataset: the image's index, unless it is tiled."""
    stem: str
    image: bytes
    size: Size
    window: Window | None
    has_truth: bool
    values: Example
    """Its stored tasks' `exported_features`."""
    objects: Sequence[ExportedObject]
    void: ExportedObject | None
    """The void pixels of a mask that is written as objects."""
    boxes: Sequence[ExportedBox]
    coco_id: int
    """A whole image's id in the COCO file that its boxes came from, or -1."""

    @property
    def file_name(self) -> str:
        if self.image.startswith(tiff.SIGNATURES):
            return f"{self.stem}.tif"
        return self.stem + (".jpg" if self.image.startswith(jpeg.SIGNATURE) else ".png")


class FileLayout(abc.ABC, Generic[Entry]):
    """How a trainer wants its files. `add` runs on several threads at once, so it keeps nothing."""

    HOLDS_MASKS: ClassVar[bool] = False
    """Whether it takes a mask as it is, and not as objects."""
    HOLDS_ANY_PIXELS: ClassVar[bool] = False
    """False where its trainers take every image for an 8-bit picture."""

    task: ExportedAsObjects | None
    """The task that it writes as objects or masks."""
    box_task: ExportedAsBoxes | None
    """The task that it writes as boxes. Of the two, it has at most one."""
    classes: dict[int, str]
    """The name of each number that its files give a class."""

    @abc.abstractmethod
    def __init__(self, schema: Schema, source: str) -> None: ...

    @abc.abstractmethod
    def image_path(self, item: Item) -> str: ...

    @abc.abstractmethod
    def add(self, item: Item, counts: Counts) -> tuple[Files, Entry]:
        """The files beside an item's image, and its part of those that `finish` gives."""

    def finish(self, parts: Mapping[str, Sequence[Entry]]) -> Files:
        """The files that describe whole splits, from the parts of each."""
        return {}

    def folders(self, splits: Sequence[str]) -> Sequence[str]:
        """The folders at the top of the export, so that a clash is found before the work."""
        return splits

    def class_paths(self, split: str) -> list[str]:
        """A folder for each class in turn, where trainers number the classes by their folders."""
        return []


def object_tasks(schema: Schema) -> tuple[ExportedAsObjects | None, ExportedAsBoxes | None]:
    """The one task that a layout writes: as objects or masks, or else as boxes."""
    for task in schema.tasks:
        if isinstance(task, ExportedAsObjects):
            return task, None
        if isinstance(task, ExportedAsBoxes):
            return None, task
    return None, None


def object_classes(schema: Schema) -> Sequence[str]:
    """The names of the labels of that task's objects."""
    task, box_task = object_tasks(schema)
    if task:
        return task.object_classes(schema.class_names)
    return list(box_task.box_classes.values()) if box_task else ()


def read_items(
    prepared: Prepared,
    layout: FileLayout,
    row: ExampleRow,
    split: str,
    stem: str,
    counts: Counts,
    pixels: ExportedPixels,
) -> Iterator[Item]:
    """An image, or each of its tiles."""
    assert prepared.schema and prepared.config
    schema, side, task = prepared.schema, prepared.config.tile, layout.task
    scaled, has_truth = prepared.stored_size(row), prepared.has_truth(row)
    windows = prepared.windows(row.index)
    first_number = row.index * (MAX_SLIDE_TILES if schema.traits.slides else MAX_TILES)
    size = (side, side) if side else scaled
    other_tasks = [other for other in Exported.among(schema.tasks) if not isinstance(other, Masked)]
    keys = [
        key for other in Exported.among([*other_tasks, task]) for key in other.exported_features
    ]
    cuts, convert, coco_id = None, pixels.converter(row.index), -1
    if layout.box_task and (key := layout.box_task.coco_id_feature) and not side:
        coco_id = int(prepared.read(row.index, [key])[key])
    seen: set[int] = set()
    if has_truth and task and task.whole_features:
        whole = prepared.read(row.index, task.whole_features)
        whole["original_size"] = row.height, row.width
        cuts = task.cut(whole, scaled, windows, size[1])
    for tile, window in enumerate(windows):
        record = prepared.record(row.index, tile)
        is_kept = pixels.treatment == Treatment.KEPT
        image = decode_record(record, prepared.features, ["image"], decode=not is_kept)["image"]
        if not is_kept:
            image = convert(image)
            image = cut_tile(image, Window(0, 0, *window[2:]), side) if side else image
        values = decode_record(record, prepared.features, keys) if has_truth else {}
        objects, void, boxes = [], None, []
        if layout.box_task and has_truth:
            frame = size if side else (row.height, row.width)
            boxes = layout.box_task.exported_boxes(values, frame, size)
        as_masks = layout.HOLDS_MASKS and isinstance(task, ExportedAsMasks)
        if task and has_truth and not as_masks:
            example = values | next(cuts) if cuts else values
            image_class = int(values[schema.label.feature]) if schema.label else 0
            objects, void = task.objects(example, image_class), task.void_object(example)
            seen.update(instance.number for instance in objects)
        if not layout.HOLDS_MASKS and any(
            instance.label < 0 and not instance.is_crowd for instance in objects
        ):
            raise DataError(
                f"The objects of {backticked(row.image_id)} have no class. Give the image one, or "
                "leave its split out with --split."
            )
        yield Item(
            row,
            split,
            first_number + tile if side else row.index,
            f"{stem}_y{window.top}_x{window.left}" if side else stem,
            _encoded(image, pixels),
            size,
            window if side else None,
            has_truth,
            values,
            objects,
            void,
            boxes,
            coco_id,
        )
    if task and cuts:
        counts["empty_objects"] += len(task.crowd_flags(whole)) - len(seen)


def _encoded(image: bytes | np.ndarray, pixels: ExportedPixels) -> bytes:
    if isinstance(image, bytes):
        return image
    return encode_png(image) if pixels.is_picture else encode_tiff(image, pixels.display.no_data)
