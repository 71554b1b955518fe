"""Plain folders: one for each class, as timm reads them, or masks beside images for Cellpose."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from sartorius_cassava_datasets.errors import DataError
from sartorius_cassava_datasets.exports.exported_images import (
    BOX_DIGITS,
    Counts,
    FileLayout,
    Files,
    Item,
    object_tasks,
)
from sartorius_cassava_datasets.exports.safe_names import class_folders
from sartorius_cassava_datasets.io.png import encode_png
from sartorius_cassava_datasets.io.tables import write_table
from sartorius_cassava_datasets.tasks.instances.instance_runs import instance_map, join_runs
from sartorius_cassava_datasets.tasks.protocols.exporting import (
    Cell,
    ExportedAsMasks,
    ExportedObject,
)
from sartorius_cassava_datasets.tasks.protocols.storing import Classifying
from sartorius_cassava_datasets.tasks.schema import Schema
from sartorius_cassava_datasets.wording import backticked

_FEWEST_CELLS = 5
"""Cellpose does not train on an image with fewer, unless it is told to."""

_ObjectRows = list[tuple[Cell, ...]]
"""An image's rows of the table of objects, or of boxes."""
_OBJECT_COLUMNS = ("file", "id", "label", "label_name")
_BOX_COLUMNS = (
    "file",
    "xmin",
    "ymin",
    "xmax",
    "ymax",
    "label",
    "label_name",
    "is_crowd",
    "is_difficult",
)


class FolderLayout(FileLayout[_ObjectRows]):
    """A folder for each split, with class folders in it or with a mask beside each image."""

    HOLDS_MASKS = True
    HOLDS_ANY_PIXELS = True

    def __init__(self, schema: Schema, source: str) -> None:
        self._label = schema.target if isinstance(schema.target, Classifying) else None
        self._folders = class_folders(self._label.names) if self._label else []
        self.task, self.box_task = object_tasks(schema)
        if self._label:  # Among the images of a class, a mask would be taken for one more.
            self.task = None
        self.classes = dict(enumerate(self._label.names)) if self._label else {}
        if self.task:
            self.classes = self.task.folder_classes()
        elif self.box_task and not self._label:
            self.classes = dict(enumerate(self.box_task.box_classes.values()))

    def image_path(self, item: Item) -> str:
        label = item.values.get(self._label.feature, -1) if self._label else -1
        folder = f"{item.split}/{self._folders[label]}" if label >= 0 else item.split
        return f"{folder}/{item.file_name}"

    def class_paths(self, split: str) -> list[str]:
        return [f"{split}/{folder}" for folder in self._folders]

    def add(self, item: Item, counts: Counts) -> tuple[Files, _ObjectRows]:
        if self.box_task:
            return {}, self._box_rows(item, list(self.box_task.box_classes.values()))
        task = self.task
        if task is None or not item.has_truth:
            return {}, []
        stem = f"{item.split}/{item.stem}"
        if not isinstance(task, ExportedAsMasks):
            ids, objects = _numbered(item, counts)
            path = f"{stem}_masks.png"
            lines: _ObjectRows = [
                (path, number, instance.label, self.classes.get(instance.label, ""))
                for number, instance in enumerate(objects, 1)
            ]
            return {path: encode_png(ids)}, lines if self.classes else []
        try:
            masks = task.mask_files(item.values)
        except ValueError as error:
            raise DataError(
                f"The mask of {backticked(item.row.image_id)} {error}. Use --layout coco."
            ) from None
        stems = [f"{stem}_{number}" for number in range(len(masks))] if len(masks) > 1 else [stem]
        return {
            f"{name}_masks.png": encode_png(mask) for name, mask in zip(stems, masks, strict=True)
        }, []

    def _box_rows(self, item: Item, names: Sequence[str]) -> _ObjectRows:
        return [
            (
                self.image_path(item),
                *(round(corner, BOX_DIGITS) for corner in box.corners),
                box.label,
                names[box.label],
                int(box.is_crowd),
                int(box.is_difficult),
            )
            for box in item.boxes
        ]

    def finish(self, parts: Mapping[str, Sequence[_ObjectRows]]) -> Files:
        files = {}
        rows = [row for split in parts.values() for lines in split for row in lines]
        if self._folders:
            files["classes.txt"] = "".join(f"{folder}\n" for folder in self._folders).encode()
        if self.box_task:
            files["boxes.csv"] = write_table(_BOX_COLUMNS, rows)
        elif rows:
            files["objects.csv"] = write_table(_OBJECT_COLUMNS, rows)
        return files


def _numbered(item: Item, counts: Counts) -> tuple[np.ndarray, list[ExportedObject]]:
    """The objects as 1, 2 and so on without a gap, and those that have a number.

    Where they overlap, the smallest wins. A crowd is no object.
    """
    objects = [instance for instance in item.objects if not instance.is_crowd]
    crowds = [instance.area for instance in item.objects if instance.is_crowd]
    areas = np.array([instance.area for instance in objects], int)
    runs, _ = join_runs([instance.runs for instance in objects])
    ids = instance_map({"runs": runs, "area": areas}, item.size)
    kept = np.bincount(ids.ravel(), minlength=len(areas) + 1)[1:]
    counts.update(
        overlapped_objects=int((kept < areas).sum()),
        hidden_objects=int((kept == 0).sum()),
        lost_pixels=int((areas - kept).sum()) + sum(crowds),
        crowds_left_out=len(crowds),
        sparse_images=int(np.count_nonzero(kept) < _FEWEST_CELLS),
    )
    numbers = np.append(0, np.cumsum(kept > 0)).astype(np.uint16)
    return numbers[ids][..., None], list(itertools.compress(objects, kept))
