"""What a model predicts of one image: boxes, each with a class and a score."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping, Sequence

import numpy as np

from sartorius_cassava_datasets.geometry.placement import Size
from sartorius_cassava_datasets.tasks.arrays import as_array, as_numbers, check_probabilities
from sartorius_cassava_datasets.tasks.boxes.image_boxes import BOX_FORMATS, convert_boxes
from sartorius_cassava_datasets.tasks.classes import Classes
from sartorius_cassava_datasets.wording import listed

NO_FINDING = "no_finding"
"""The key under which a prediction may say how sure it is that the image has no object."""
FORMAT_KEYS = listed(list(map(repr, BOX_FORMATS)), "or")


@dataclasses.dataclass(frozen=True, eq=False)
class Detections:
    """Each array has a row a box. Like true boxes, they are held as COCO's scorer holds them."""

    xywh: np.ndarray
    scores: np.ndarray
    labels: np.ndarray
    no_finding: float | None = None
    """The score that it gives to there being no object, if it gives one."""
    sizes_assumed: bool = False
    """Whether a text's last two numbers were taken for sizes, which nothing in it confirms."""
    size: Size | None = None
    """That of its image, once it is matched to one."""

    @classmethod
    def joined(cls, parts: Sequence[Detections]) -> Detections:
        """All the parts' boxes, in their order."""
        stated = [part.no_finding for part in parts if part.no_finding is not None]
        return cls(
            np.concatenate([np.zeros((0, 4)), *(part.xywh for part in parts)]),
            np.concatenate([np.zeros(0), *(part.scores for part in parts)]),
            np.concatenate([np.zeros(0, np.int64), *(part.labels for part in parts)]),
            max(stated, default=None),
            any(part.sizes_assumed for part in parts),
        )

    @classmethod
    def of_corners(cls, xyxy: np.ndarray, scores: np.ndarray, labels: np.ndarray) -> Detections:
        return cls(convert_boxes(xyxy, "xyxy", "xywh"), scores, labels)

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, rows: np.ndarray | slice) -> Detections:
        """The boxes that a mask, a slice or an array of numbers picks."""
        picked = self.xywh[rows], self.scores[rows], self.labels[rows]
        return Detections(*picked, self.no_finding, self.sizes_assumed, self.size)

    def __array__(self) -> np.ndarray:
        """A row a box: x, y, width, height, label and score."""
        return np.column_stack([self.xywh, self.labels, self.scores])

    def to(self, box_format: str) -> np.ndarray:
        """Float64 (boxes, 4)."""
        return convert_boxes(self.xywh, "xywh", box_format)

    def best_first(self) -> Detections:
        """Boxes of equal score keep their order."""
        return self[np.argsort(-self.scores, kind="stable")]

    def as_dict(self) -> dict[str, np.ndarray]:
        """As `predict` yields it."""
        arrays = {"xyxy": self.to("xyxy"), "scores": self.scores, "labels": self.labels}
        return arrays | ({} if self.no_finding is None else {NO_FINDING: np.array(self.no_finding)})


def format_key(output: Mapping[str, object]) -> str | None:
    """The format under whose name a dict has its boxes."""
    keys = [key for key in BOX_FORMATS if key in output]
    if len(keys) > 1:
        raise ValueError(f"it has boxes under both {keys[0]!r} and {keys[1]!r}; keep one")
    return keys[0] if keys else None


def read_detections(output: object, classes: Classes | None) -> Detections:
    """From a user's dict, or a ValueError. Without `classes`, labels are any numbers."""
    if not isinstance(output, Mapping):
        if isinstance(output, list | tuple) and not output:
            return Detections.joined([])
        raise ValueError(
            f"it is of the type {type(output).__name__}, and not a dict of 'scores', 'labels' and "
            f"the boxes under their format's name ({FORMAT_KEYS})"
        )
    if (key := format_key(output)) is None:
        raise ValueError(
            f"it has the keys {listed(list(map(repr, output))) or 'of an empty dict'}, of which "
            f"none says how the boxes are written; put them under {FORMAT_KEYS}, in pixels of the "
            "original image (torchvision's are 'xyxy')"
        )
    xywh = checked_boxes(output[key], key)
    if len(xywh) and "scores" not in output:
        raise ValueError("it has no 'scores'; give each box one, such as 1")
    scores = checked_scores(output.get("scores", ()), len(xywh))
    if "labels" not in output and len(xywh) and classes is not None and len(classes) > 1:
        raise ValueError(f"it has no 'labels', and the dataset has {len(classes)} classes")
    labels = _labels(output.get("labels", np.zeros(len(xywh), np.int64)), len(xywh), classes)
    if output.get(NO_FINDING) is None:
        return Detections(xywh, scores, labels)
    return Detections(xywh, scores, labels, checked_scores(np.ravel(output[NO_FINDING]), 1).item())


def checked_boxes(boxes: object, box_format: str) -> np.ndarray:
    """Float64 (boxes, 4) `xywh`. Refuses boxes that cannot be in their format."""
    given = as_numbers(boxes)
    if given.size and (given.ndim != 2 or given.shape[1] != 4):
        raise ValueError(f"its boxes have the shape {given.shape}, not (boxes, 4)")
    given = given.reshape(-1, 4)
    if not np.isfinite(given).all():
        raise ValueError("a box has an infinite number")
    xywh = convert_boxes(given, box_format, "xywh")
    if xywh[:, 2:].min(initial=0) < 0:
        first = given[(xywh[:, 2:] < 0).any(axis=1)][0]
        numbers = " ".join(f"{number:g}" for number in first)
        hint = "; if its last numbers are sizes, it is 'xywh'" if "w" not in box_format else ""
        raise ValueError(f"the box {numbers}, read as {box_format!r}, ends before it starts{hint}")
    return xywh


def checked_scores(scores: object, count: int) -> np.ndarray:
    """Float64 (count,), from 0 to 1."""
    values = as_numbers(scores).astype(np.float64)
    if values.shape not in ((count,), (count, 1)):
        raise ValueError(f"it has {count} boxes, and scores of the shape {values.shape}")
    if count:
        check_probabilities(values)
    return values.reshape(count)


def whole_labels(labels: object) -> np.ndarray:
    """Int64, also from the floats in which padded arrays hold classes."""
    numbers = as_numbers(labels)
    if numbers.dtype.kind == "f" and not (np.isfinite(numbers).all() and not (numbers % 1).any()):
        raise ValueError("its labels are not whole numbers")
    return numbers.astype(np.int64)


def _labels(given: object, count: int, classes: Classes | None) -> np.ndarray:
    """A text is a class's name, and a number its place, as in batches."""
    array = as_array(given)
    if array.shape not in ((count,), (count, 1)):
        raise ValueError(f"it has {count} boxes, and labels of the shape {array.shape}")
    array = array.reshape(count)
    if classes is not None and array.dtype.kind in "OSU":
        names, places = np.unique(array.astype(str), return_inverse=True)
        return np.array([classes.parse(name) for name in names.tolist()], np.int64)[places]
    labels, limit = whole_labels(array), math.inf if classes is None else len(classes)
    if count and labels.min() < 0:
        raise ValueError(f"a box has the label {labels.min()}; leave out the rows that are padding")
    if count and labels.max() >= limit:
        raise ValueError(
            f"a box has the label {labels.max()}, and the classes count from 0 to {limit - 1}; "
            "subtract 1 if the model keeps 0 for the background, or give the classes' names"
        )
    return labels


def check_in_pixels(xywh: np.ndarray, size: Size) -> None:
    """Refuses boxes that all lie in the first pixel, give or take, as fractions of the image do."""
    if len(xywh) and min(size) > 4 and xywh.max() <= 1.05 and (xywh % 1).any():
        raise ValueError(
            "no number of its boxes is above 1, so they are fractions; multiply them by the "
            f"image's width and height, {size[1]} and {size[0]}"
        )


def shared_area(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Of `xywh` boxes, pair by pair as NumPy broadcasts them."""
    ends = np.minimum(first[..., :2] + first[..., 2:], second[..., :2] + second[..., 2:])
    sides = np.maximum(ends - np.maximum(first[..., :2], second[..., :2]), 0)
    return sides[..., 0] * sides[..., 1]


def box_iou(
    first: np.ndarray, second: np.ndarray, is_crowd: np.ndarray | bool = False
) -> np.ndarray:
    """Of `xywh` boxes, pair by pair. Where `second` is a crowd, the share of `first` inside it."""
    shared, area = shared_area(first, second), first[..., 2] * first[..., 3]
    union = np.where(is_crowd, area, area + second[..., 2] * second[..., 3] - shared)
    return np.divide(shared, union, out=np.zeros(shared.shape), where=shared > 0)
