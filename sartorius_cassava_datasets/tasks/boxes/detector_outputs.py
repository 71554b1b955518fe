"""A detector's outputs in `predict`: read from a batch, and taken back to the original image."""

from __future__ import annotations

import dataclasses
import itertools
import operator
from collections.abc import Iterable, Mapping

import numpy as np

from sartorius_cassava_datasets import checks
from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.tasks.arrays import as_array
from sartorius_cassava_datasets.tasks.boxes.box_merging import Merge, stitch_tiles
from sartorius_cassava_datasets.tasks.boxes.detections import (
    FORMAT_KEYS,
    Detections,
    check_in_pixels,
    checked_boxes,
    checked_scores,
    format_key,
    whole_labels,
)
from sartorius_cassava_datasets.tasks.boxes.image_boxes import convert_boxes
from sartorius_cassava_datasets.tasks.protocols.predicting import (
    Joiner,
    JoinOptions,
    ModelView,
    Turn,
)

_COUNT_KEYS = ("num_instances", "num_detections")
_LABEL_KEYS = ("labels", "box_labels")
_FORMS = (
    "A detector returns a list with a dict of 'boxes', 'scores' and 'labels' for each image, as "
    "torchvision's do; or one dict of padded arrays: 'scores' and 'labels' of (batch, boxes), and "
    f"(batch, boxes, 4) under {FORMAT_KEYS}. Boxes are in pixels of the model's input."
)


class DetectorOutputs(Joiner[Detections]):
    """Reads torchvision's list of dicts, or padded arrays. Gives `xyxy` boxes, the best first."""

    def __init__(self, class_count: int, options: JoinOptions) -> None:
        self._class_count, self._options = class_count, options
        self._first_label = _stated_first_label(class_count, options)
        self._is_stated = self._first_label is not None
        self._held: list[Detections] = []
        """With the model's own labels, until it is known where those start."""
        self._merge = Merge.of("nms" if options.merge is None else options.merge, options.merge_iou)
        is_asked = options.merge is not None or options.merge_iou is not None
        self._merges = is_asked or options.outputs_per_view > 1

    def split(self, result: object, rows: int, used: int) -> list[Detections]:
        try:
            if isinstance(result, Mapping):
                images = self._unpadded(result, rows, used)
            elif isinstance(result, list | tuple) and all(isinstance(r, Mapping) for r in result):
                if len(result) != rows:
                    raise ValueError(f"it has {len(result)} dicts for a batch of {rows} images")
                images = list(result[:used])
            else:
                raise ValueError(f"it is of the type {type(result).__name__}, and holds no dicts")
            outputs = list(map(self._read, images))
            boxes = Detections.joined(outputs)
            check_in_pixels(boxes.xywh, self._options.input_size)
        except ValueError as error:
            raise UsageError(f"The model's output cannot be used: {error}. {_FORMS}") from None
        self._held += outputs
        if self._first_label is None:
            self._first_label = self._shown_first_label(boxes.labels, format_key(images[0]))
        if self._first_label is None and any(map(len, self._held)):
            return []
        held, self._held = self._held, []
        return list(map(self._counted_from_0, held))

    def _shown_first_label(self, labels: np.ndarray, key: str | None) -> int | None:
        """Under a format's name they count from 0, but torchvision's form leaves that open."""
        if (key is not None and self._class_count > 1) or 0 in labels:
            return 0
        return 1 if labels.max(initial=0) >= self._class_count else None

    def _counted_from_0(self, boxes: Detections) -> Detections:
        first, highest = self._first_label or 0, boxes.labels.max(initial=0)
        last = first + self._class_count - 1
        if highest > last:
            remedy = "" if first else " If it keeps 0 for the background, give first_label=1."
            raise UsageError(
                f"The model returned the label {highest}, and the dataset's classes count from "
                f"{first} to {last}.{remedy}"
            )
        if first and not self._is_stated and 0 in boxes.labels:
            raise UsageError(
                f"The model returned the labels 0 and {last}, and only one of them can be a class "
                "of the dataset. If it keeps 0 for the background, give first_label=1."
            )
        return dataclasses.replace(boxes, labels=boxes.labels - first)[boxes.labels >= first]

    def finish(self) -> None:
        if self._held:
            raise UsageError(
                f"The model returned neither the label 0 nor {self._class_count}, so it is not "
                "known where its labels start. Give first_label=0 if they count as box_labels "
                "does in batches, or first_label=1 if it keeps 0 for the background."
            )

    def _unpadded(
        self, result: Mapping[str, object], rows: int, used: int
    ) -> list[Mapping[str, object]]:
        """Padding lies past an image's count, or has a label below 0 or a score of 0 or less."""
        key = format_key(result)
        if key is None and "boxes" in result and self._options.box_format == "yxyx":
            # Another format was chosen on purpose, but the default says nothing of the model.
            raise ValueError(f"'boxes' does not say how they are written; call them {FORMAT_KEYS}")
        arrays = {key or self._options.box_format: _required(result, key or "boxes")}
        arrays["scores"] = scores = _required(result, "scores")
        for name in _LABEL_KEYS:
            if name in result:
                arrays["labels"] = as_array(result[name])
        shapes = [array.shape for array in arrays.values()]
        if scores.ndim != 2 or {shape[:2] for shape in shapes} != {(rows, scores.shape[1])}:
            raise ValueError(f"for {rows} images its shapes are {' and '.join(map(str, shapes))}")
        is_padding = scores <= 0
        if "labels" in arrays:
            is_padding |= arrays["labels"].reshape(scores.shape) < 0
        for name in _COUNT_KEYS:
            if name in result:
                is_padding |= np.arange(scores.shape[1]) >= as_array(result[name]).reshape(rows, 1)
        return [
            {name: array[row][~is_padding[row]] for name, array in arrays.items()}
            for row in range(used)
        ]

    def _read(self, output: Mapping[str, object]) -> Detections:
        key = format_key(output)
        xywh = checked_boxes(_required(output, key or "boxes"), key or "xyxy")
        scores = checked_scores(_required(output, "scores"), len(xywh))
        if self._class_count == 1 and "labels" not in output:
            return Detections(xywh, scores, np.full(len(xywh), self._first_label or 0))
        labels = whole_labels(_required(output, "labels")).reshape(-1)
        if len(labels) != len(xywh):
            raise ValueError(f"an image has {len(xywh)} boxes and {len(labels)} labels")
        return Detections(xywh, scores, labels)

    def join(self, outputs: Iterable[tuple[ModelView, Turn, Detections]]) -> dict[str, np.ndarray]:
        tiles, windows = [], []
        for view, group in itertools.groupby(outputs, operator.itemgetter(0)):
            view.check_unmoved("boxes")
            parts = [self._at_original(boxes, view, turn) for _, turn, boxes in group]
            tiles.append(self._merge(parts) if self._merges else parts[0].best_first())
            top, left, height, width = view.window
            scale = np.divide(view.original, view.scaled)[::-1]
            windows.append(np.multiply([left, top, width, height], np.tile(scale, 2)))
        if len(tiles) == 1:
            return tiles[0].as_dict()
        return stitch_tiles(tiles, np.array(windows), self._merge.method).as_dict()

    def _at_original(self, boxes: Detections, view: ModelView, turn: Turn) -> Detections:
        """Cut to what the view shows of the image. A box in the padding alone is left out."""
        options, window = self._options, view.window
        points = turn.undo_points(boxes.to("yxyx").reshape(-1, 2, 2), options.input_size)
        points = np.sort(points, axis=1) * options.placed_size / options.input_size
        frame = (options.tile, options.tile) if options.tile else view.scaled
        points = np.clip(points * frame / view.resized, 0, window[2:]) + window[:2]
        points = points * view.original / view.scaled
        xywh = convert_boxes(points.reshape(-1, 4), "yxyx", "xywh")
        return Detections(xywh, boxes.scores, boxes.labels)[xywh[:, 2:].min(axis=1) > 0]


def _required(output: Mapping[str, object], key: str) -> np.ndarray:
    if key not in output:
        raise ValueError(f"it has no {key!r} among {', '.join(map(repr, output)) or 'its keys'}")
    return as_array(output[key])


def _stated_first_label(class_count: int, options: JoinOptions) -> int | None:
    """The model's label for the first class, where the caller or the model says it."""
    if options.first_label is not None:
        return checks.whole_number("first_label", options.first_label, 0)
    if options.detector_classes is None:
        return None
    if options.detector_classes - class_count not in (0, 1):
        raise UsageError(
            f"The detector has {options.detector_classes} classes and the dataset {class_count}, "
            "so it is not known which is which. Give the model's label for the dataset's first "
            "class as first_label=."
        )
    return options.detector_classes - class_count
