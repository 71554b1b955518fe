"""Plain folders: one for each class, as timm reads them, or masks beside images for Cellpose."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sartorius_cassava_datasets.errors import DataError
from sartorius_cassava_datasets.exports.items import Counts, Files, Item, Layout
from sartorius_cassava_datasets.exports.names import class_folders
from sartorius_cassava_datasets.exports.objects import mask_classes
from sartorius_cassava_datasets.formats.png import encode_png
from sartorius_cassava_datasets.kinds.instances.runs import instance_map, join_runs
from sartorius_cassava_datasets.kinds.label import Label
from sartorius_cassava_datasets.kinds.mask import Mask
from sartorius_cassava_datasets.kinds.schema import Schema
from sartorius_cassava_datasets.wording import quoted

_FEWEST_CELLS = 5
"""Cellpose does not train on an image with fewer, unless it is told to."""


class Folders(Layout):
    HOLDS_MASKS = True

    def __init__(self, schema: Schema, source: str) -> None:
        self._label = schema.target if isinstance(schema.target, Label) else None
        self._folders = class_folders(self._label.names) if self._label else []
        # Among the images of a class, a mask would be taken for one more.
        self.spatial = None if self._label else schema.spatial
        self.classes = dict(enumerate(self._label.names)) if self._label else {}
        if isinstance(kind := self.spatial, Mask) and (kind.is_binary or kind.channels == 1):
            self.classes = mask_classes(kind)

    def image_path(self, item: Item) -> str:
        label = item.values.get(self._label.feature, -1) if self._label else -1
        folder = f"{item.split}/{self._folders[label]}" if label >= 0 else item.split
        return f"{folder}/{item.file_name}"

    def class_paths(self, split: str) -> list[str]:
        return [f"{split}/{folder}" for folder in self._folders]

    def add(self, item: Item, counts: Counts) -> tuple[Files, Any]:
        kind = self.spatial
        if kind is None or not item.has_truth:
            return {}, None
        if not isinstance(kind, Mask):
            masks = [_numbered(item, counts)]
        elif kind.is_binary:
            masks = np.dsplit((item.values[kind.feature] != 0).view(np.uint8), kind.channels)
        else:
            masks = _as_png_holds(item.values[kind.feature], item)
        stem = f"{item.split}/{item.stem}"
        stems = [f"{stem}_{number}" for number in range(len(masks))] if masks[1:] else [stem]
        return {f"{s}_masks.png": encode_png(m) for s, m in zip(stems, masks, strict=True)}, None

    def finish(self, parts: Mapping[str, Sequence[Any]]) -> Files:
        lines = "".join(f"{folder}\n" for folder in self._folders)
        return {"classes.txt": lines.encode()} if lines else {}


def _numbered(item: Item, counts: Counts) -> np.ndarray:
    """The objects as 1, 2 and so on without a gap. Where they overlap, the smallest wins."""
    areas = np.array([found.area for found in item.objects], int)
    runs, _ = join_runs([found.runs for found in item.objects])
    ids = instance_map({"runs": runs, "area": areas}, item.size)
    kept = np.bincount(ids.ravel(), minlength=len(areas) + 1)[1:]
    counts.update(
        overlapped_objects=int((kept < areas).sum()),
        hidden_objects=int((kept == 0).sum()),
        lost_pixels=int((areas - kept).sum()),
        crowds_as_objects=sum(found.is_crowd for found in item.objects),
        sparse_images=int(np.count_nonzero(kept) < _FEWEST_CELLS),
    )
    return np.append(0, np.cumsum(kept > 0)).astype(np.uint16)[ids][..., None]


def _as_png_holds(mask: np.ndarray, item: Item) -> list[np.ndarray]:
    """A class map or colours in one file, and any other number of channels in a file each."""
    pixels = mask if mask.dtype == np.uint8 else mask.astype(np.uint16)
    if (pixels != mask).any():
        raise DataError(
            f"The mask of {quoted(item.row.image_id)} has values outside 0 to 65,535, which a PNG "
            "cannot hold. Use --layout coco."
        )
    return [pixels] if mask.shape[2] == 3 else np.dsplit(pixels, mask.shape[2])
