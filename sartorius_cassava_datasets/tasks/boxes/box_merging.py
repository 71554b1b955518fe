"""One set of boxes from several: those of flips and models, and those of neighbouring tiles."""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable, Iterable, Mapping, Sequence

import numpy as np

from sartorius_cassava_datasets import checks
from sartorius_cassava_datasets.errors import DataError, UsageError
from sartorius_cassava_datasets.tasks.boxes.detections import (
    Detections,
    box_iou,
    read_detections,
    shared_area,
)
from sartorius_cassava_datasets.tasks.boxes.image_boxes import convert_boxes

ModelPredictions = Mapping[Hashable, object] | Iterable[tuple[Hashable, object]]

MERGES = {"nms": 0.5, "wbf": 0.55}
"""Each method, with the IoU above which it takes two boxes for one object unless told otherwise."""
_SAME_ACROSS_TILES = 0.5


@dataclasses.dataclass(frozen=True)
class Merge:
    """Non-maximum suppression or weighted box fusion, class by class."""

    method: str
    iou: float

    @classmethod
    def of(cls, method: str, iou: float | None) -> Merge:
        """From a user's arguments."""
        checks.one_of("merge", method, MERGES)
        return cls(method, MERGES[method] if iou is None else checks.number("merge_iou", iou, 1))

    def __call__(
        self, parts: Sequence[Detections], weights: Sequence[float] | None = None
    ) -> Detections:
        """The parts are all of one image. A part's weight scales its scores."""
        shares = np.ones(len(parts)) if weights is None else np.divide(weights, max(weights))
        weighted = [
            dataclasses.replace(part, scores=part.scores * share)
            for part, share in zip(parts, shares, strict=True)
        ]
        boxes = Detections.joined(weighted).best_first()
        by_class = [boxes[boxes.labels == label] for label in np.unique(boxes.labels)]
        if self.method == "nms":
            merged = [_suppressed(own, self.iou) for own in by_class]
        else:
            merged = [_fused(own, self.iou, shares) for own in by_class]
        stated = [part.no_finding for part in parts if part.no_finding is not None]
        no_finding = None
        if stated:
            said = [float(not len(p)) if p.no_finding is None else p.no_finding for p in parts]
            no_finding = float(np.average(said, weights=shares))
        return dataclasses.replace(Detections.joined(merged), no_finding=no_finding).best_first()


def merge_boxes(
    predictions: Sequence[ModelPredictions],
    merge: str = "nms",
    *,
    merge_iou: float | None = None,
    weights: Sequence[float] | None = None,
) -> dict[Hashable, dict[str, np.ndarray]]:
    """Merges several models' boxes image by image, and gives them as `predict` does, in a dict.

    Args:
        predictions: Each model's: what `predict` yields, or a dict of it. All have the same images.
        merge: "nms" keeps the best of the boxes that overlap, and "wbf" averages them.
        merge_iou: Above it, two boxes are one object: 0.5 for "nms" and 0.55 for "wbf".
        weights: One for each model. Its scores are scaled by its share of the highest weight.
    """
    merger = Merge.of(merge, merge_iou)
    if not isinstance(predictions, list | tuple) or not predictions:
        raise UsageError("merge_boxes takes a list, with the predictions of each model.")
    if weights is not None:
        weights = [checks.number("A weight", weight, positive=True) for weight in weights]
        if len(weights) != len(predictions):
            raise UsageError(f"There are {len(weights)} weights for {len(predictions)} models.")
    models = [_by_image(own, number) for number, own in enumerate(predictions)]
    for number, model in enumerate(models):
        if odd := model.keys() ^ models[0].keys():
            raise DataError(
                f"Only one of the models 0 and {number} has a prediction for {odd.pop()!r}. "
                "Predict the same split with each."
            )
    return {key: merger([model[key] for model in models], weights).as_dict() for key in models[0]}


def _by_image(predictions: ModelPredictions, number: int) -> dict[Hashable, Detections]:
    boxes = {}
    for key, output in predictions.items() if isinstance(predictions, Mapping) else predictions:
        try:
            if key in boxes:
                raise ValueError("it is repeated")
            boxes[key] = read_detections(output, None)
        except ValueError as error:
            raise DataError(
                f"The prediction of model {number} (from 0) for {key!r} cannot be used: {error}."
            ) from None
    return boxes


def _suppressed(boxes: Detections, iou: float) -> Detections:
    """From the best down, each box that is left removes those that overlap it."""
    left, kept = np.arange(len(boxes)), []
    while len(left):
        best, left = left[0], left[1:]
        kept.append(best)
        left = left[box_iou(boxes.xywh[best], boxes.xywh[left]) <= iou]
    return boxes[np.array(kept)]


def _fused(boxes: Detections, iou: float, shares: np.ndarray) -> Detections:
    """Weighted box fusion (Solovyev, Wang and Gabruseva, 2021).

    From the best down, a box joins the cluster whose mean it overlaps most, or starts one. The
    mean is weighted by scores. A cluster's score is its boxes' mean, less for each part that
    has not found it.
    """
    means, totals, counts = np.zeros((len(boxes), 4)), np.zeros(len(boxes)), np.zeros(len(boxes))
    clusters = 0
    for box, score in zip(boxes.xywh, boxes.scores.tolist(), strict=True):
        overlaps = box_iou(box, means[:clusters])
        if overlaps.max(initial=0) > iou:
            own = int(overlaps.argmax())
            if score > 0:
                means[own] += (box - means[own]) * (score / (totals[own] + score))
        else:
            own, clusters = clusters, clusters + 1
            means[own] = box
        totals[own] += score
        counts[own] += 1
    totals, counts = totals[:clusters], counts[:clusters]
    scores = totals / counts * np.minimum(counts, len(shares)) / shares.sum()
    return Detections(means[:clusters], np.minimum(scores, 1), boxes.labels[:clusters])


def stitch_tiles(parts: Sequence[Detections], windows: np.ndarray, method: str) -> Detections:
    """Joins what overlapping tiles have seen of one object. `windows` are the tiles as `xywh`.

    Of the tiles that show all of an object, "nms" takes the best box and "wbf" the weighted mean.
    Where none does, its box is the one around all its pieces. It has the best of their scores.
    """
    boxes = Detections.joined(parts)
    count, owners = _objects(parts, windows)
    corners, joined = boxes.to("xyxy"), np.tile([np.inf, np.inf, -np.inf, -np.inf], (count, 1))
    np.minimum.at(joined[:, :2], owners, corners[:, :2])
    np.maximum.at(joined[:, 2:], owners, corners[:, 2:])

    tiles = np.repeat(convert_boxes(windows, "xywh", "xyxy"), list(map(len, parts)), axis=0)
    margins = (joined[owners] - tiles) * [1, 1, -1, -1]
    whole = np.flatnonzero((margins.min(axis=1) > -1e-6) & (boxes.scores > 0))
    if method == "nms":
        whole = whole[np.argsort(-boxes.scores[whole], kind="stable")]
        objects, firsts = np.unique(owners[whole], return_index=True)
        joined[objects] = corners[whole[firsts]]
    else:
        totals = np.bincount(owners[whole], boxes.scores[whole], count)
        shares = boxes.scores[whole] / totals[owners[whole]]
        joined[owners[whole]] = 0
        np.add.at(joined, owners[whole], corners[whole] * shares[:, None])

    scores, labels = np.zeros(count), np.zeros(count, np.int64)
    np.maximum.at(scores, owners, boxes.scores)
    labels[owners] = boxes.labels
    return Detections.of_corners(joined, scores, labels).best_first()


def _objects(parts: Sequence[Detections], windows: np.ndarray) -> tuple[int, np.ndarray]:
    """How many objects the tiles' boxes show, and which one each box shows.

    A tile's edge cuts an object's box, and the piece has too low an IoU with the whole for a merge
    to remove it. So two tiles' boxes are compared only within the area that both show.
    """
    import scipy.sparse.csgraph

    starts = np.cumsum([0, *map(len, parts)])
    has_boxes = np.diff(starts) > 0
    pairs = [np.zeros((2, 0), np.int64)]
    for first in np.flatnonzero(has_boxes).tolist():
        is_near = has_boxes & (shared_area(windows[first], windows) > 0)
        for second in (first + 1 + np.flatnonzero(is_near[first + 1 :])).tolist():
            common = _within(windows[first], windows[second])
            same = _same_objects(parts[first], parts[second], common)
            pairs.append(same + starts[[first, second], None])
    links = np.concatenate(pairs, axis=1)
    graph = scipy.sparse.coo_array((np.ones(links.shape[1]), tuple(links)), (starts[-1],) * 2)
    return scipy.sparse.csgraph.connected_components(graph, directed=False)


def _same_objects(first: Detections, second: Detections, common: np.ndarray) -> np.ndarray:
    """(2, pairs): the places of boxes that show one object. Each box is in one pair at most."""
    ours, theirs = (np.flatnonzero(shared_area(side.xywh, common) > 0) for side in (first, second))
    first, second = first[ours], second[theirs]
    overlaps = box_iou(_within(first.xywh, common)[:, None], _within(second.xywh, common))
    rows, columns = np.nonzero(
        (overlaps > _SAME_ACROSS_TILES) & (first.labels[:, None] == second.labels)
    )
    order = np.argsort(-overlaps[rows, columns], kind="stable")
    partners: dict[int, int] = {}
    taken = set()
    for row, column in zip(rows[order].tolist(), columns[order].tolist(), strict=True):
        if row not in partners and column not in taken:
            partners[row] = column
            taken.add(column)
    return np.array([ours[list(partners)], theirs[list(partners.values())]], np.int64)


def _within(xywh: np.ndarray, window: np.ndarray) -> np.ndarray:
    starts = np.maximum(xywh[..., :2], window[:2])
    ends = np.minimum(xywh[..., :2] + xywh[..., 2:], window[:2] + window[2:])
    return np.concatenate([starts, np.maximum(ends - starts, 0)], axis=-1)
