"""How boxes are stored: as TFDS's own detection datasets store them, and once more exactly.

`objects/bbox` holds fractions in float32. Those do not give back the source's pixels, and a score
depends on the last digit wherever an IoU or an area lies on a threshold. So `exact_boxes` holds
the source's own numbers.
"""

from __future__ import annotations

import collections
import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow_datasets as tfds

from sartorius_cassava_datasets.geometry.placement import Size, Window
from sartorius_cassava_datasets.io.box_records import MAX_BOXES
from sartorius_cassava_datasets.tasks.boxes.image_boxes import ImageBoxes
from sartorius_cassava_datasets.tasks.protocols.storing import Moved, Stored
from sartorius_cassava_datasets.tasks.task import Example, Features, Summary

OBJECTS, EXACT = "objects", "exact_boxes"
COCO_ID = "coco_id"
"""The feature with an image's number in its COCO file, or -1. Other sources do not have it."""
_LEAST_PIXELS = 0.01
"""A tile that shows less of a box's side holds none of it: an export would round it to nothing."""


def box_features(classes: Sequence[str] = ("object",)) -> dict[str, tfds.features.FeatureConnector]:
    """The features by which a builder declares boxes. Its examples give only `objects`."""
    parts = {
        "bbox": tfds.features.BBoxFeature(doc="Top, left, bottom and right, from 0 to 1."),
        "label": tfds.features.ClassLabel(names=list(classes)),
        "is_crowd": tfds.features.Scalar(np.bool_, doc="One box around many objects."),
        "is_difficult": tfds.features.Scalar(np.bool_, doc="Neither a hit nor a miss counts."),
        "visible": tfds.features.Scalar(
            np.float32, doc="The share of the box that a tile shows; 1 in a whole image."
        ),
    }
    return {
        OBJECTS: tfds.features.Sequence(parts),
        EXACT: tfds.features.Tensor(
            shape=(None, 5),
            dtype=np.float64,
            encoding="bytes",
            doc="Each object's x, y, width, height and area, in the original's or a tile's pixels.",
        ),
    }


class BoxFacts(NamedTuple):
    """What the summary counts of one image's boxes."""

    labels: tuple[int, ...]
    """Of those that are not ignored."""
    boxes: int
    crowds: int
    difficult: int


class StoredBoxes(Stored[BoxFacts], Moved):
    """An example gives `objects` as `ImageBoxes`, or as it would to TFDS, with fractions."""

    NAME = "boxes"
    BALANCE = "objects"

    @classmethod
    def find(cls, features: Features, masks: Sequence[str], named: Sequence[str]) -> list[str]:
        # An `objects` that does not come from `box_features` is the builder's own affair.
        return [OBJECTS] if OBJECTS in features and EXACT in features else []

    @property
    def owned(self) -> tuple[str, ...]:
        return OBJECTS, EXACT

    @property
    def truth_features(self) -> tuple[str, ...]:
        return OBJECTS, EXACT

    @property
    def cut_features(self) -> tuple[str, ...]:
        return OBJECTS, EXACT

    @functools.cached_property
    def names(self) -> tuple[str, ...]:
        """The classes of the boxes."""
        return tuple(self.features[OBJECTS]["label"].names)

    @property
    def category_ids(self) -> tuple[int, ...]:
        """Each class's id in COCO files: the source's, or else its number counted from 1."""
        return tuple(self.traits.class_ids or range(1, len(self.names) + 1))

    @property
    def most_boxes(self) -> int:
        """Of any one image, ignored ones included."""
        return self.summary.get("max_boxes", 1)

    def boxes(self, example: Example) -> ImageBoxes:
        """The boxes of an example that has the `truth_features`, in the original's pixels.

        They are what scores go by. Those of a COCO file may reach past the edge, as they do for
        COCO's scorer: draw and export `clipped` ones.
        """
        objects, exact = example[OBJECTS], example[EXACT]
        flags = objects["is_crowd"], objects["is_difficult"]
        return ImageBoxes(exact[:, :4], objects["label"], *flags, exact[:, 4])

    def normalise(self, example: Example) -> Example:
        given = example.get(OBJECTS)
        # As plain arrays, which the digest of a source can see into.
        return {OBJECTS: dict(vars(given))} if isinstance(given, ImageBoxes) else {}

    def complete(self, example: Example, size: Size) -> Example:
        boxes = self._given(example.get(OBJECTS), size)
        if len(boxes) > MAX_BOXES:
            raise ValueError(f"it has {len(boxes):,} boxes, and the limit is {MAX_BOXES:,}")
        if (unknown := boxes.labels[(boxes.labels < 0) | (boxes.labels >= len(self.names))]).size:
            raise ValueError(f"a box has the class {unknown[0]}, not 0 to {len(self.names) - 1}")
        has_area = (boxes.clipped(size).xywh[:, 2:] > 0).all(axis=1)
        is_shown = has_area & np.isfinite(boxes.xywh).all(axis=1)
        if not is_shown.all():
            numbers = ", ".join(f"{number:g}" for number in boxes.xywh[~is_shown][0])
            raise ValueError(
                f"the box with x, y, width and height {numbers} covers nothing of the image, "
                f"which is {size[1]} wide and {size[0]} high"
            )
        return _stored(boxes, size, np.ones(len(boxes)))

    def _given(self, given: object, size: Size) -> ImageBoxes:
        if isinstance(given, ImageBoxes):
            return given
        if isinstance(given, Mapping) and "xywh" in given:
            return ImageBoxes(**given)
        if given is None or (isinstance(given, Sequence) and not given):
            return ImageBoxes.of([], "xywh")
        if isinstance(given, Sequence) and all(isinstance(row, Mapping) for row in given):
            names = {name for row in given for name in row}
            given = {
                n: [row.get(n, False) if "is_" in n else row[n] for row in given] for n in names
            }
        if not isinstance(given, Mapping) or "bbox" not in given:
            raise ValueError("its objects are neither scd.ImageBoxes nor dicts with a 'bbox'")
        parts = self.features[OBJECTS]
        for box in given["bbox"]:  # Refuses pixels where fractions belong.
            parts["bbox"].encode_example(np.array(box, np.float64))
        labels = given["label"] if len(self.names) > 1 else given.get("label")
        return ImageBoxes.of(
            np.reshape(given["bbox"], (-1, 4)) * np.tile(size, 2),
            "yxyx",
            0 if labels is None else [parts["label"].encode_example(label) for label in labels],
            is_crowd=given.get("is_crowd", False),
            is_difficult=given.get("is_difficult", False),
        )

    def cut(
        self, example: Example, scaled: Size, windows: Sequence[Window], side: int
    ) -> Iterator[Example]:
        """A tile holds every box of which it shows any part, and says how large a part."""
        size = example["original_size"]
        whole = self.boxes(example).clipped(size).scaled(size, scaled)
        for window in windows:
            moved = dataclasses.replace(whole, xywh=whole.xywh - (window.left, window.top, 0, 0))
            inside = moved.clipped((window.height, window.width))
            is_shown = inside.xywh[:, 2:].min(axis=1) > _LEAST_PIXELS
            visible = inside.xywh[:, 2:].prod(axis=1) / whole.xywh[:, 2:].prod(axis=1)
            yield _stored(inside[is_shown], (side, side), visible[is_shown])

    def stratum(self, example: Example, size: Size) -> tuple[int, ...]:
        return self.facts(example).labels

    def facts(self, example: Example) -> BoxFacts:
        boxes = self.boxes(example)
        return BoxFacts(
            labels=tuple(boxes.labels[~boxes.is_ignored].tolist()),
            boxes=len(boxes),
            crowds=int(boxes.is_crowd.sum()),
            difficult=int(boxes.is_difficult.sum()),
        )

    def summarise(self, facts: Sequence[BoxFacts]) -> Summary:
        counts = collections.Counter(label for image in facts for label in image.labels)
        return {
            "boxes": sum(image.boxes for image in facts),
            "max_boxes": max(image.boxes for image in facts),
            "crowd_boxes": sum(image.crowds for image in facts),
            "difficult_boxes": sum(image.difficult for image in facts),
            "boxes_by_class": [counts[label] for label in range(len(self.names))],
        }

    def identity(self, truth: Example) -> object:
        """The boxes' order does not count, nor a thousandth of a pixel."""
        boxes = self.boxes(truth)
        names = [self.names[label] for label in boxes.labels]
        corners, flags = boxes.to("xyxy").round(3).tolist(), (boxes.is_crowd, boxes.is_difficult)
        return sorted(zip(corners, names, *(flag.tolist() for flag in flags), strict=True))


def _stored(boxes: ImageBoxes, size: Size, visible: np.ndarray) -> Example:
    objects = {
        "bbox": boxes.fractions(size),
        "label": boxes.labels,
        "is_crowd": boxes.is_crowd,
        "is_difficult": boxes.is_difficult,
        "visible": visible.astype(np.float32),
    }
    return {OBJECTS: objects, EXACT: np.column_stack([boxes.xywh, boxes.area])}
