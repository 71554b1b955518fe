"""Ultralytics's layout for segmentation: a text file an image, and one polygon an object.

Trainers disagree on what a polygon covers. Ultralytics rounds its corners down and includes the
outline, while pycocotools takes the pixels whose centres are inside. A path along the pixels' edges
and a little within them gives the same pixels by both rules. Contour libraries trace through the
centres or between them, which is right by one rule only.

A hole or a further piece is reached by a path of no width, there and back.
"""

from __future__ import annotations

import collections
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from sartorius_cassava_datasets.exports.exported_images import (
    Counts,
    FileLayout,
    Files,
    Item,
    object_task,
)
from sartorius_cassava_datasets.store.configs import TEST, TRAIN, fold_of
from sartorius_cassava_datasets.tasks.schema import Schema

_INSET = 0.1


def outline(mask: np.ndarray) -> np.ndarray:
    """The (x, y) corners of one polygon around a boolean mask that is not empty."""
    path, *others = sorted(_pieces(mask), key=len, reverse=True)
    for piece in others:
        path = _joined(path, piece)
    return path[:, ::-1] // 2 + np.where(path[:, ::-1] % 2, 1 - _INSET, _INSET)


def drawn(polygon: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The pixels that Ultralytics takes a polygon to cover."""
    image = Image.new("1", (shape[1], shape[0]))
    corners = polygon.astype(int).ravel().tolist()
    draw = ImageDraw.Draw(image)
    draw.polygon(corners, fill=1)
    draw.line(corners + corners[:2], fill=1)
    return np.asarray(image)


def _corners(mask: np.ndarray) -> np.ndarray:
    """Where the outline turns, as sorted (y, x) in half pixels: each is a quarter of a pixel."""
    height, width = mask.shape
    padded = np.zeros((height + 2, width + 2), bool)
    padded[1:-1, 1:-1] = mask
    turns = np.empty((2 * height, 2 * width), bool)
    for low, right in itertools.product((0, 1), repeat=2):
        rows, columns = slice(2 * low, 2 * low + height), slice(2 * right, 2 * right + width)
        upright, beside = padded[rows, 1:-1], padded[1:-1, columns]
        convex, concave = ~(upright | beside), upright & beside & ~padded[rows, columns]
        turns[low::2, right::2] = mask & (convex | concave)
    return np.argwhere(turns)


def _pieces(mask: np.ndarray) -> list[np.ndarray]:
    """A closed path for each piece, through its holes. Pixels that share a corner are joined."""
    corners = _corners(mask)
    # Along any row or column, the sides join the first corner to the second, the third to the
    # fourth, and so on.
    keys = corners[:, 1] * 2 * len(mask) + corners[:, 0]
    by_column = np.argsort(keys)
    keys, upright = keys[by_column], np.empty_like(by_column)
    upright[by_column] = by_column.reshape(-1, 2)[:, ::-1].ravel()
    points = [(y, x) for y, x in corners.tolist()]
    numbers = {point: number for number, point in enumerate(points)}
    across = [
        numbers.get((y + y % 2 * 2 - 1, x + x % 2 * 2 - 1), n) for n, (y, x) in enumerate(points)
    ]

    holes: dict[tuple[int, int], list[tuple[int, int]]] = collections.defaultdict(list)
    outer, seen = [], set()
    for first in range(0, len(points), 2):
        loop, at = [], first
        while at // 2 not in seen:
            seen.add(at // 2)
            turn = across[at ^ 1]
            loop += [at, at ^ 1, turn, upright[turn]]
            at = across[upright[turn]]
        path = [points[number] for number, _ in itertools.groupby(loop)]
        y, x = points[first]
        if path and y % 2:  # It starts on a pixel's lower side, so it is a hole's.
            # Going left stays within the object, up to a side of a loop that was found before.
            left = 2 * np.flatnonzero(np.append(True, ~mask[y // 2, : x // 2]))[-1]
            entry = points[by_column[np.searchsorted(keys, left * 2 * len(mask) + y)]]
            holes[entry] += [(y, left), *path, path[0], (y, left), entry]
        elif path:
            outer.append(path)

    pieces = []
    for path in outer:
        waiting, whole = path[::-1], []
        while waiting:
            whole.append(waiting.pop())
            waiting += holes.pop(whole[-1], [])[::-1]
        pieces.append(np.array([point for point, _ in itertools.groupby(whole)]))
    return pieces


def _joined(path: np.ndarray, piece: np.ndarray) -> np.ndarray:
    """Joins them at their nearest corners, with level and upright sides, which all draw alike."""
    entry = int(np.argmin([np.abs(path - corner).sum(axis=1).min() for corner in piece]))
    leaving = int(np.abs(path - piece[entry]).sum(axis=1).argmin())
    bend = [[path[leaving, 0], piece[entry, 1]]]
    around = piece[entry:], piece[: entry + 1]
    return np.concatenate([path[: leaving + 1], bend, *around, bend, path[leaving:]])


# Ultralytics adds points along each side. With fewer digits than its float32 keeps, some of those
# on a side through two pixels' common corner fall in a third pixel.
_NUMBER = " %.8f"


class YoloLayout(FileLayout):
    def __init__(self, schema: Schema, source: str) -> None:
        self.task = task = object_task(schema)
        assert task  # `export_files` has refused a dataset without one.
        self.classes = dict(enumerate(task.object_classes(schema.class_names)))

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
