"""Ultralytics's layout: a text file an image, and in it a box or a polygon for each object."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from sartorius_cassava_datasets.exports.exported_images import (
    Counts,
    FileLayout,
    Files,
    Item,
    object_classes,
    object_tasks,
)
from sartorius_cassava_datasets.exports.polygons import drawn, outline
from sartorius_cassava_datasets.store.configs import TEST, TRAIN, fold_of
from sartorius_cassava_datasets.tasks.schema import Schema

# Ultralytics adds points along each side. With fewer digits than its float32 keeps, some of those
# on a side through two pixels' common corner fall in a third pixel.
_NUMBER = " %.8f"


class YoloLayout(FileLayout[None]):
    """Folders of images and of labels, and a YAML file for each way to train on them."""

    def __init__(self, schema: Schema, source: str) -> None:
        self.task, self.box_task = object_tasks(schema)
        self.classes = dict(enumerate(object_classes(schema)))

    def folders(self, splits: Sequence[str]) -> Sequence[str]:
        return "images", "labels"

    def image_path(self, item: Item) -> str:
        return f"images/{item.split}/{item.file_name}"

    def add(self, item: Item, counts: Counts) -> tuple[Files, None]:
        if not item.has_truth:
            return {}, None
        height, width = item.size
        lines = []
        for box in item.boxes:
            if box.is_crowd or box.is_difficult:
                counts["crowds_left_out" if box.is_crowd else "difficult_left_out"] += 1
                continue
            left, top, right, bottom = np.divide(box.corners, (width, height) * 2)
            centre_and_size = ((left + right) / 2, (top + bottom) / 2, right - left, bottom - top)
            lines.append(f"{box.label}{_NUMBER * 4 % centre_and_size}\n")
        if item.void:
            counts["void_left_out"] += item.void.area
        for instance in item.objects:
            if instance.is_crowd:
                counts.update(crowds_left_out=1, lost_pixels=instance.area)
                continue
            mask = instance.cropped(width)
            polygon = outline(mask)
            redrawn = drawn(polygon, mask.shape)
            lost, added = np.count_nonzero(mask & ~redrawn), np.count_nonzero(redrawn & ~mask)
            if lost or added:
                counts.update(joined_objects=1, lost_pixels=int(lost), added_pixels=int(added))
            shares = ((polygon + instance.box[1::-1]) / (width, height)).ravel().tolist()
            lines.append(f"{instance.label}{_NUMBER * len(shares) % tuple(shares)}\n")
        return {f"labels/{item.split}/{item.stem}.txt": "".join(lines).encode()}, None

    def finish(self, parts: Mapping[str, Sequence[None]]) -> Files:
        folds = [split for split in parts if fold_of(split) >= 0]
        runs = {fold: ([other for other in folds if other != fold], fold) for fold in folds}
        if {TRAIN, "validation"} <= parts.keys():
            runs["data"] = [TRAIN], "validation"
        return {
            f"{name}.yaml": self._yaml(train, validation, has_test=TEST in parts)
            for name, (train, validation) in runs.items()
            if train
        }

    def _yaml(self, train: Sequence[str], validation: str, *, has_test: bool) -> bytes:
        """The file that names one run's splits and the classes."""
        # Without a `path`, Ultralytics looks beside this file, so the folder can be moved.
        folders = ", ".join(f"images/{split}" for split in train)
        lines = [f"train: [{folders}]", f"val: images/{validation}"]
        if has_test:
            lines.append(f"test: images/{TEST}")
        lines.append("names:")
        lines += [f"  {number}: {_in_quotes(name)}" for number, name in self.classes.items()]
        return "".join(f"{line}\n" for line in lines).encode()


def _in_quotes(text: str) -> str:
    """A YAML string. YAML has Python's escapes, and lacks JSON's pairs of surrogates."""
    return '"' + text.encode("unicode_escape").decode().replace('"', '\\"') + '"'
