"""Boxes in pictures, in the report's audit and in exports."""

from __future__ import annotations

import collections
from collections.abc import Mapping, Sequence

import numpy as np

from sartorius_cassava_datasets.geometry.placement import Size
from sartorius_cassava_datasets.tasks.auditing import Audit, FoldTally, Measure, Suspect
from sartorius_cassava_datasets.tasks.boxes.box_storing import COCO_ID, OBJECTS, StoredBoxes
from sartorius_cassava_datasets.tasks.boxes.image_boxes import ImageBoxes
from sartorius_cassava_datasets.tasks.outlines import Outline
from sartorius_cassava_datasets.tasks.protocols.exporting import ExportedAsBoxes, ExportedBox
from sartorius_cassava_datasets.tasks.protocols.reporting import Audited, Drawn, Tallied
from sartorius_cassava_datasets.tasks.task import Example
from sartorius_cassava_datasets.wording import counted

_Objects = Example | np.ndarray
"""An image's `objects`, by their parts' names. Other tasks tally a plain array."""

_LEAST_SIDE = 2
_MOST_ASPECT = 20
_GIANT_FACTOR, _GIANT_HOLDS = 10, 3
_FULL_PERCENT = 99
_CHECKS = {
    "repeated": "The same corners and class as an earlier box of the image.",
    "two classes": "The same corners as an earlier box of another class.",
    "tiny": f"A side of less than {_LEAST_SIDE} pixels.",
    "thin": f"Over {_MOST_ASPECT} times as long as it is wide.",
    "giant": (
        f"Over {_GIANT_FACTOR} times the median area of its class in the image, and around the "
        f"centres of {_GIANT_HOLDS} other boxes of that class, or more."
    ),
    "full": f"Covers over {_FULL_PERCENT}% of the image.",
}


class ShownBoxes(StoredBoxes, Drawn, Audited, Tallied, ExportedAsBoxes):
    """Crowds and difficult objects are drawn faintly, and are neither counted nor checked."""

    def caption(self, example: Example) -> str:
        objects = example[OBJECTS]
        ignored = int((objects["is_crowd"] | objects["is_difficult"]).sum())
        words = counted(len(objects["label"]) - ignored, "box")
        return f"{words}, and {ignored:,} ignored" if ignored else words

    def overlay(self, example: Example) -> list[Outline]:
        objects = example[OBJECTS]
        outlines = []
        for place, label in enumerate(objects["label"].tolist()):
            words = [self.names[label]] if len(self.names) > 1 else []
            flags = [flag for flag in ("crowd", "difficult") if objects[f"is_{flag}"][place]]
            fractions = objects["bbox"][place].tolist()
            outlines.append(Outline(fractions, ", ".join(words + flags), label, bool(flags)))
        return outlines

    def tally(self, by_fold: Mapping[str, Sequence[_Objects]]) -> FoldTally:
        labels = {fold: list(map(_counted_labels, images)) for fold, images in by_fold.items()}
        images_with = {
            fold: collections.Counter(label for image in images for label in set(image))
            for fold, images in labels.items()
        }
        return FoldTally(
            Measure("boxes_per_image", "Boxes per image, by fold"),
            {fold: list(map(len, images)) for fold, images in labels.items()},
            {
                name: {fold: counts[label] for fold, counts in images_with.items()}
                for label, name in enumerate(self.names)
            },
        )

    def tallies(self, by_fold: Mapping[str, Sequence[_Objects]]) -> Sequence[FoldTally]:
        percents: dict[str, list[float]] = {name: [] for name in self.names}
        for objects in (objects for images in by_fold.values() for objects in images):
            corners = objects["bbox"][_is_counted(objects)]
            shares = (corners[:, 2:] - corners[:, :2]).prod(axis=1)
            for label, share in zip(_counted_labels(objects), shares.tolist(), strict=True):
                percents[self.names[label]].append(max(100 * share, 1e-9))
        measure = Measure(
            "box_percent", "Boxes by class, and the % of their image they cover", True
        )
        return [self.tally(by_fold), FoldTally(measure, percents)]

    def audit(self) -> Audit:
        return Audit(
            keys=self.truth_features,
            measures=(
                Measure("box_width", "Box width in pixels, at the original size", True),
                Measure("box_height", "Box height in pixels, at the original size", True),
            ),
            checks=_CHECKS,
            measure=self._sides,
            find_suspects=self._find_suspects,
            draw_suspect=self._draw_suspect,
        )

    def _shown(self, example: Example) -> ImageBoxes:
        height, width = map(int, example["original_size"])
        return self.boxes(example).clipped((height, width))

    def _sides(self, example: Example) -> dict[str, Sequence[float]]:
        boxes = self._shown(example)
        widths, heights = boxes.xywh[~boxes.is_ignored, 2:].T.tolist()
        return {"box_width": widths, "box_height": heights}

    def _find_suspects(self, example: Example) -> list[Suspect]:
        boxes, pixels = self._shown(example), int(np.prod(example["original_size"], dtype=np.int64))
        giants, suspects = _giants(boxes), []
        firsts: dict[tuple[object, ...], int] = {}
        for place in np.flatnonzero(~boxes.is_ignored).tolist():
            numbers, label = tuple(boxes.xywh[place].tolist()), int(boxes.labels[place])
            short, long = sorted(numbers[2:])
            size, percent = f"{numbers[2]:.4g} x {numbers[3]:.4g} px", 100 * short * long / pixels
            same = firsts.setdefault((numbers, label), place)
            other = firsts.setdefault((numbers,), place)
            classes = f"{self.names[label]}, and {self.names[boxes.labels[other]]}"
            checks = (
                (same < place, "repeated", f"repeats no. {same + 1}", percent),
                (same == place > other, "two classes", classes, percent),
                (short < _LEAST_SIDE, "tiny", size, -short),
                (_LEAST_SIDE <= short < long / _MOST_ASPECT, "thin", size, long / short),
                (place in giants, "giant", size, percent),
                (percent > _FULL_PERCENT, "full", size, percent),
            )
            suspects += [
                Suspect(kind, detail, place + 1, severity)
                for is_met, kind, detail, severity in checks
                if is_met
            ]
        return suspects

    def _draw_suspect(self, example: Example, number: int | None) -> np.ndarray:
        corners = self._shown(example).to("yxyx")[(number or 1) - 1]
        (top, left), (bottom, right) = corners[:2].astype(int), np.ceil(corners[2:]).astype(int)
        mask = np.zeros(example["original_size"], np.uint8)
        mask[top:bottom, left:right] = 1
        return mask

    @property
    def exported_features(self) -> tuple[str, ...]:
        return self.truth_features

    @property
    def box_classes(self) -> Mapping[int, str]:
        return dict(zip(self.category_ids, self.names, strict=True))

    @property
    def coco_id_feature(self) -> str | None:
        return COCO_ID if COCO_ID in self.features else None

    def exported_boxes(self, example: Example, frame: Size, size: Size) -> list[ExportedBox]:
        boxes = self.boxes(example).clipped(frame).scaled(frame, size)
        columns = (boxes.to("xyxy"), boxes.area, boxes.labels, boxes.is_crowd, boxes.is_difficult)
        return list(map(ExportedBox, *(column.tolist() for column in columns)))


def _giants(boxes: ImageBoxes) -> set[int]:
    """The places of boxes that were drawn around several objects, as by a slip of the mouse."""
    giants, corners = set(), boxes.to("xyxy")
    areas, centres = boxes.xywh[:, 2:].prod(axis=1), boxes.to("cxcywh")[:, :2]
    for label in np.unique(boxes.labels):
        alike = np.flatnonzero((boxes.labels == label) & ~boxes.is_ignored)
        if len(alike) <= _GIANT_HOLDS:
            continue
        for place in alike[areas[alike] > _GIANT_FACTOR * np.median(areas[alike])].tolist():
            is_inside = (centres[alike] > corners[place, :2]) & (
                centres[alike] < corners[place, 2:]
            )
            if is_inside.all(axis=1).sum() > _GIANT_HOLDS:  # Its own centre is one of them.
                giants.add(place)
    return giants


def _is_counted(objects: _Objects) -> np.ndarray:
    return ~(objects["is_crowd"] | objects["is_difficult"])


def _counted_labels(objects: _Objects) -> list[int]:
    return objects["label"][_is_counted(objects)].tolist()
