"""The metrics of boxes: their names, their rules, and what they keep of a split."""

from __future__ import annotations

import dataclasses
import functools
import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from sartorius_cassava_datasets.errors import DataError, UsageError, warn
from sartorius_cassava_datasets.geometry.placement import Size
from sartorius_cassava_datasets.tasks.boxes.average_precision import (
    SIZES,
    Averaging,
    PrecisionCurves,
)
from sartorius_cassava_datasets.tasks.boxes.box_matching import BoxMatcher, MatchRule
from sartorius_cassava_datasets.tasks.boxes.detections import NO_FINDING, Detections
from sartorius_cassava_datasets.tasks.boxes.image_boxes import ImageBoxes
from sartorius_cassava_datasets.tasks.boxes.iou_thresholds import Ious, describe_ious, iou_range
from sartorius_cassava_datasets.tasks.sweeps import Curves, Sweep, grid, mean_of_sums, ratio
from sartorius_cassava_datasets.tasks.totals import Function, Mean, Metric, SummedTotals, Totals
from sartorius_cassava_datasets.wording import counted

_AVERAGES: Mapping[str, tuple[Averaging, str]] = {
    "map": ("coco", "mAP"),
    "mar": ("recall", "mAR"),
    "voc_map": ("voc", "VOC mAP"),
    "voc07_map": ("voc07", "VOC 2007 mAP"),
}
_AVERAGE_NAME = re.compile(rf"({'|'.join(_AVERAGES)})(?:50_95|[@_]?([1-9]\d)|@(0?\.\d*[1-9]\d*))?")
_COCO_MOST = 100
_IMAGES_AT_ONCE = 256


class TrueBoxes(NamedTuple):
    """An image's truth."""

    boxes: ImageBoxes
    size: Size
    coco_id: int = -1


BoxAnswer = TrueBoxes | Detections
Pair = tuple[TrueBoxes, Detections]


def _pair(truth: TrueBoxes, guess: Detections) -> Pair:
    return truth, guess


def _matcher(pairs: Sequence[Pair], rule: MatchRule) -> BoxMatcher:
    _check_sizes_are_no_corners(pairs)
    return BoxMatcher([truth.boxes for truth, _ in pairs], [guess for _, guess in pairs], rule)


def _check_sizes_are_no_corners(pairs: Sequence[Pair]) -> None:
    """Corners that are read as sizes make valid boxes, so only many of them show the mistake."""
    outside = 0
    for truth, guess in pairs:
        if guess.sizes_assumed:
            starts, sides, limits = guess.xywh[:, :2], guess.xywh[:, 2:], np.flip(truth.size)
            if (sides < starts).any():
                return
            is_outside = (starts + sides > 1.1 * limits) & (sides <= 1.1 * limits)
            outside += is_outside.any(axis=1).sum()
    if outside >= 3:
        raise DataError(
            f"The predictions seem to hold corners: read as x, y, width and height, {outside:,} "
            "boxes leave their image, and none is narrower or lower than its x and y. Give "
            "--box-format xyxy (box_format=), or xywh if they are sizes after all."
        )


# Average precision


def average_metric(name: str, ious: Ious | None, class_names: Sequence[str]) -> Metric | None:
    """Such as "map", "map50", "map:top300" or "voc_map40:no_finding". None for another name."""
    head, _, tail = name.partition(":")
    if not (found := _AVERAGE_NAME.fullmatch(head)):
        return None
    if found[2] or found[3]:
        if ious is not None:
            raise UsageError(f"{head!r} has its own IoU. Give iou_thresholds with {found[1]!r}.")
        ious = (int(found[2]) / 100 if found[2] else float(found[3]),)
    averaging, title = _AVERAGES[found[1]]
    if averaging in ("voc", "voc07"):
        rule = MatchRule(ious or (0.5,), above=True, nearest_only=True)
    else:
        rule = MatchRule(ious or iou_range(0.5, 0.95), last_wins=True, most=_COCO_MOST)
    title, with_no_finding = f"{title} at IoU {describe_ious(rule.thresholds)}", False
    for option in filter(None, tail.split(",")):
        if top := re.fullmatch(r"top([1-9]\d{0,8})", option):
            rule = dataclasses.replace(rule, most=int(top[1]))
            title += f", best {top[1]}"
        elif option == NO_FINDING:
            title, with_no_finding = f"{title}, with no finding", True
        else:
            raise UsageError(
                f"{name!r} is not a metric. After the colon comes {NO_FINDING!r}, or the most "
                "predictions that count for an image and class, as in 'map:top300'."
            )

    def gather(pairs: Sequence[Pair]) -> Totals:
        if not with_no_finding:
            return _AveragePrecision(pairs, rule, averaging, class_names)
        pairs = [_with_no_finding(*pair, len(class_names)) for pair in pairs]
        return _AveragePrecision(pairs, rule, averaging, [*class_names, "no finding"])

    return Metric(title, _pair, gather=gather)


def _with_no_finding(truth: TrueBoxes, guess: Detections, label: int) -> Pair:
    """Makes the lack of objects one more class, with a box that always matches."""
    box = np.array([[0.0, 0, 1, 1]])
    if not len(truth.boxes):
        truth = truth._replace(boxes=ImageBoxes.of(box, "xywh", label))
    if (score := guess.no_finding) is None and len(guess):
        return truth, guess
    scores = np.array([1.0 if score is None else score])
    return truth, Detections.joined([guess, Detections(box, scores, np.array([label]))])


class _AveragePrecision(Totals):
    """The mean over the classes that have true boxes."""

    def __init__(
        self, pairs: Sequence[Pair], rule: MatchRule, averaging: Averaging, names: Sequence[str]
    ) -> None:
        # COCO's scorer ranks predictions of equal score by their images' ids.
        self._order = np.argsort([truth.coco_id for truth, _ in pairs], kind="stable")
        self._matcher = _matcher([pairs[place] for place in self._order], rule)
        self._curves = PrecisionCurves(self._matcher)
        self._averaging, self._names = averaging, names
        self._once = np.ones(len(pairs), np.int64)
        if not len(self._curves.classes):
            raise DataError("These images have no true box to find. Score more images.")
        most = self._matcher.most_true_boxes()
        if rule.most == _COCO_MOST < most:
            warn(
                f"An image has {counted(most, 'true box')} of one class, and as in COCO only the "
                f"best {rule.most} predictions count. The metric 'map:top{most}' counts more."
            )

    def _mean(self, curves: PrecisionCurves, times: np.ndarray) -> float:
        values = curves.by_class(times, self._averaging)
        values = values[~np.isnan(values)]
        return float(values.mean()) if len(values) else math.nan

    def score(self, times: np.ndarray) -> float:
        return self._mean(self._curves, times[self._order].astype(np.int64))

    def by_class(self) -> Mapping[str, Mean]:
        curves = self._curves
        columns = curves.by_class(self._once, self._averaging), curves.images_by_class()
        return {
            self._names[label]: Mean(float(value), int(images))
            for label, value, images in zip(curves.classes, *columns, strict=True)
        }

    def by_size(self) -> Mapping[str, Mean]:
        by_size = ((size, PrecisionCurves(self._matcher, areas)) for size, areas in SIZES.items())
        return {
            size: Mean(self._mean(curves, self._once), len(np.unique(curves.truth_images)))
            for size, curves in by_size
            if len(curves.classes)
        }


# Hits and misses


@dataclasses.dataclass(frozen=True)
class CountedMetric:
    """The mean over images of TP / (TP + FP + FN); or, with `beta`, F of all images' counts."""

    rule: MatchRule
    beta: float | None = None

    @classmethod
    def precision(cls, ious: Ious | None) -> CountedMetric:
        return cls(MatchRule(ious or iou_range(0.5, 0.75), above=True))

    @classmethod
    def f_beta(cls, ious: Ious | None, beta: float) -> CountedMetric:
        return cls(MatchRule(ious or iou_range(0.3, 0.8)), beta)

    @property
    def title(self) -> str:
        name = "mean precision" if self.beta is None else f"F{self.beta:g}"
        return f"{name} at IoU {describe_ious(self.rule.thresholds)}"

    def metric(self) -> Metric:
        def gather(pairs: Sequence[Pair]) -> Totals:
            counts = self.counts(pairs, np.array([-np.inf]))[:, 0]
            return (_ImageMeans if self.beta is None else SummedTotals)(counts, self.formula)

        return Metric(self.title, _pair, gather=gather)

    def counts(self, pairs: Sequence[Pair], cuts: np.ndarray) -> np.ndarray:
        """(images, cuts, k): what `formula` takes, from the predictions above each cut.

        A cut removes only predictions that were matched later, so one matching serves all cuts.
        """
        matcher = _matcher(pairs, self.rule)
        is_ignored = matcher.truth.is_ignored
        levels, matched, is_hit = matcher.match(is_ignored)
        cuts_passed = np.searchsorted(cuts, matcher.guesses.scores)
        shape = len(pairs), len(cuts) + 1, len(self.rule.thresholds)

        def count(guesses: np.ndarray, levels: np.ndarray | int) -> np.ndarray:
            places = np.ravel_multi_index(
                (matcher.guess_images[guesses], cuts_passed[guesses], levels), shape
            )
            counts = np.bincount(places, minlength=math.prod(shape)).reshape(shape)
            return counts[:, :0:-1].cumsum(axis=1)[:, ::-1]

        hits = count(matched[is_hit], levels[is_hit])
        predicted = count(np.arange(len(matcher.guesses)), 0)[..., :1]
        predicted = predicted - count(matched[~is_hit], levels[~is_hit])
        true = np.bincount(matcher.truth_images[~is_ignored], minlength=len(pairs))[:, None, None]
        if self.beta is not None:
            weight = self.beta**2
            return np.concatenate([(1 + weight) * hits, weight * true + predicted], axis=2)
        # An image with nothing true and nothing predicted is left out.
        judged = true + predicted - hits
        means = ratio(ratio(hits, judged, 0).sum(axis=2), (judged > 0).sum(axis=2), 0)
        return np.stack([means, judged.any(axis=2)], axis=2)

    def formula(self, sums: np.ndarray) -> np.ndarray:
        if self.beta is None:
            return mean_of_sums(sums)
        above, below = np.split(sums, 2, axis=-1)
        return ratio(ratio(above, below, 0).sum(axis=-1), (below > 0).sum(axis=-1))


class _ImageMeans(SummedTotals):
    def by_image(self) -> np.ndarray:
        return mean_of_sums(self.counts)


class BoxSweep(Sweep[BoxAnswer]):
    """Matches a few hundred images at a time, and keeps only each fold's sums."""

    def __init__(self, metric: CountedMetric) -> None:
        super().__init__(metric.title, metric.formula)
        self._metric, self._cuts = metric, grid(100)
        self._waiting: list[tuple[int, Pair]] = []
        self._sums: dict[int, np.ndarray] = {}

    def add(self, fold: int, truth: BoxAnswer, guess: BoxAnswer) -> None:
        assert isinstance(truth, TrueBoxes) and isinstance(guess, Detections)
        if len(self._waiting) == _IMAGES_AT_ONCE:
            self._count()
        self._waiting.append((fold, (truth, guess)))

    def _count(self) -> None:
        folds, pairs = zip(*self._waiting, strict=True)
        counts, self._waiting = self._metric.counts(pairs, self._cuts), []
        for fold in set(folds):
            self._sums[fold] = counts[np.equal(folds, fold)].sum(axis=0) + self._sums.get(fold, 0)

    def curves(self, folds: int) -> Curves:
        if self._waiting:
            self._count()
        none = np.zeros_like(next(iter(self._sums.values())))
        return Curves(self._cuts, np.stack([self._sums.get(n, none) for n in range(folds)]))


# A user's own


def function_metric(title: str, function: Function) -> Metric:
    """A function of two lists, with a dict for each image: the truths and the predictions."""

    def as_dicts(truth: TrueBoxes, guess: Detections) -> tuple[object, object]:
        boxes = truth.boxes
        flags = {"is_crowd": boxes.is_crowd, "is_difficult": boxes.is_difficult}
        return {"xyxy": boxes.to("xyxy"), "labels": boxes.labels, **flags}, guess.as_dict()

    return Metric(title, as_dicts, gather=functools.partial(_FunctionTotals, function))


@dataclasses.dataclass(frozen=True)
class _FunctionTotals(Totals):
    function: Callable[[list[object], list[object]], float]
    pairs: Sequence[tuple[object, object]]

    def score(self, times: np.ndarray) -> float:
        drawn = [self.pairs[place] for place in np.repeat(np.arange(len(times)), times).tolist()]
        if not drawn:
            return math.nan
        return float(self.function([truth for truth, _ in drawn], [guess for _, guess in drawn]))
