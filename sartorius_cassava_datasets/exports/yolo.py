"""Ultralytics's layout for segmentation: a text file an image, and a polygon a line."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sartorius_cassava_datasets.exports.items import Counts, Files, Item, Layout
from sartorius_cassava_datasets.exports.objects import object_classes
from sartorius_cassava_datasets.exports.outlines import drawn, outline
from sartorius_cassava_datasets.kinds.schema import Schema
from sartorius_cassava_datasets.store.configs import TEST, TRAIN, fold_of

# Ultralytics adds points along each side. With fewer digits than its float32 keeps, some of those
# on a side through two pixels' common corner fall in a third pixel.
_NUMBER = " %.8f"


class Yolo(Layout):
    def __init__(self, schema: Schema, source: str) -> None:
        self.spatial = schema.spatial
        self.classes = dict(enumerate(object_classes(schema)))

    def folders(self, splits: Sequence[str]) -> Sequence[str]:
        return "images", "labels"

    def image_path(self, item: Item) -> str:
        return f"images/{item.split}/{item.file_name}"

    def add(self, item: Item, counts: Counts) -> tuple[Files, Any]:
        if not item.has_truth:
            return {}, None
        height, width = item.size
        lines = []
        if item.void:
            counts["void_left_out"] += item.void.area
        for found in item.objects:
            if found.is_crowd:
                counts.update(crowds_left_out=1, lost_pixels=found.area)
                continue
            mask = found.cropped(width)
            polygon = outline(mask)
            back = drawn(polygon, mask.shape)
            lost, added = np.count_nonzero(mask & ~back), np.count_nonzero(back & ~mask)
            if lost or added:
                counts.update(joined_objects=1, lost_pixels=int(lost), added_pixels=int(added))
            shares = ((polygon + found.box[1::-1]) / (width, height)).ravel().tolist()
            lines.append(f"{found.label}{_NUMBER * len(shares) % tuple(shares)}\n")
        return {f"labels/{item.split}/{item.stem}.txt": "".join(lines).encode()}, None

    def finish(self, parts: Mapping[str, Sequence[Any]]) -> Files:
        folds = [split for split in parts if fold_of(split) >= 0]
        runs = {fold: ([other for other in folds if other != fold], fold) for fold in folds}
        if {TRAIN, "validation"} <= parts.keys():
            runs["data"] = [TRAIN], "validation"
        # Without a `path`, Ultralytics looks beside this file, so the folder can be moved.
        return {
            f"{name}.yaml": (
                f"train: [{', '.join(f'images/{split}' for split in train)}]\n"
                f"val: images/{validation}\n"
                + (f"test: images/{TEST}\n" if TEST in parts else "")
                + "names:\n"
                + "".join(f"  {n}: {_in_quotes(text)}\n" for n, text in self.classes.items())
            ).encode()
            for name, (train, validation) in runs.items()
            if train
        }


def _in_quotes(text: str) -> str:
    """YAML has Python's escapes. It lacks JSON's pairs of surrogates."""
    return '"' + text.encode("unicode_escape").decode().replace('"', '\\"') + '"'
