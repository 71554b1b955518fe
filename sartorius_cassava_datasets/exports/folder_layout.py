"""Plain folders: one for each class, as timm reads them, or masks beside images for Cellpose."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from sartorius_cassava_datasets.errors import DataError
from sartorius_cassava_datasets.exports.exported_images import (
    Counts,
    FileLayout,
    Files,
    Item,
    object_task,
)
from sartorius_cassava_datasets.exports.safe_names import class_folders
from sartorius_cassava_datasets.io.png import encode_png
from sartorius_cassava_datasets.io.tables import write_table
from sartorius_cassava_datasets.tasks.instances.instance_runs import instance_map, join_runs
from sartorius_cassava_datasets.tasks.protocols.exporting import ExportedAsMasks, ExportedObject
from sartorius_cassava_datasets.tasks.protocols.storing import Classifying
from sartorius_cassava_datasets.tasks.schema import Schema
from sartorius_cassava_datasets.wording import backticked

_FEWEST_CELLS = 5
"""Cellpose does not train on an image with fewer, unless it is told to."""

_ObjectRows = list[tuple[str, int, int]]
"""The file, the id and the label of each of an image's objects."""


class FolderLayout(FileLayout[_ObjectRows]):
    """A folder for each split, with class folders in it or with a mask beside each image."""

    HOLDS_MASKS = True

    def __init__(self, schema: Schema, source: str) -> None:
        self._label = schema.target if isinstance(schema.target, Classifying) else None
        self._folders = class_folders(self._label.names) if self._label else []
        # Among the images of a class, a mask would be taken for one more.
        self.task = None if self._label else object_task(schema)
        self.classes = dict(enumerate(self._label.names)) if self._label else {}
        if self.task:
            self.classes = self.task.folder_classes()

    def image_path(self, item: Item) -> str:
        label = item.values.get(self._label.feature, -1) if self._label else -1
        folder = f"{item.split}/{self._folders[label]}" if label >= 0 else item.split
        return f"{folder}/{item.file_name}"

    def class_paths(self, split: str) -> list[str]:
        return [f"{split}/{folder}" for folder in self._folders]

    def add(self, item: Item, counts: Counts) -> tuple[Files, _ObjectRows]:
        task = self.task
        if task is None or not item.has_truth:
            return {}, []
        stem = f"{item.split}/{item.stem}"
        if not isinstance(task, ExportedAsMasks):
            ids, objects = _numbered(item, counts)
            path = f"{stem}_masks.png"
            lines = [(path, number, instance.label) for number, instance in enumerate(objects, 1)]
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

    def finish(self, parts: Mapping[str, Sequence[_ObjectRows]]) -> Files:
        if self._folders:
            return {"classes.txt": "".join(f"{folder}\n" for folder in self._folders).encode()}
        objects = [
            (path, number, label, self.classes.get(label, ""))
            for split in parts.values()
            for lines in split
            for path, number, label in lines
        ]
        header = ["file", "id", "label", "label_name"]
        return {"objects.csv": write_table(header, objects)} if objects else {}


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
