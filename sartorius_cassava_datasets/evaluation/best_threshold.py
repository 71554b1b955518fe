"""The threshold that scores best, with a score that does not flatter it."""

from __future__ import annotations

import collections
import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from sartorius_cassava_datasets.errors import DataError, UsageError
from sartorius_cassava_datasets.evaluation.prediction_tables import describe
from sartorius_cassava_datasets.evaluation.predictions import Columns, Predictions, map_answers
from sartorius_cassava_datasets.evaluation.score import coverage
from sartorius_cassava_datasets.evaluation.scored_split import ScoredSplit
from sartorius_cassava_datasets.evaluation.studies import Per, by_study, class_in_metric
from sartorius_cassava_datasets.io.paths import PathLike
from sartorius_cassava_datasets.store.manifest import ExampleRow
from sartorius_cassava_datasets.store.prepared import open_prepared
from sartorius_cassava_datasets.tasks.scoring import IouThresholds, ScoreSettings, Weights
from sartorius_cassava_datasets.tasks.sweeps import Curves, Formula

_PARTS_OF_ONE_FOLD = 5
_TIE = 1e-12


@dataclasses.dataclass(frozen=True)
class HeldOut:
    """A fold's score, with the threshold that the other folds chose."""

    threshold: float
    score: float
    images: int


@dataclasses.dataclass(frozen=True)
class BestThreshold:
    """What `best_threshold` found."""

    dataset: str
    split: str
    metric: str
    threshold: float
    """The best for all the images, and so the one to submit with."""
    score: float
    """Of all the images, each fold's with the threshold that the other folds chose."""
    fitted_score: float
    """Of all the images with `threshold`, as `score` gives it. They chose it, so it runs high."""
    images: int
    studies: int | None
    by_fold: dict[str, HeldOut]
    """Where the metric is defined. A single fold is cut into "part1", "part2" and so on."""
    columns: tuple[str, ...]

    def to_dict(self) -> dict[str, object]:
        return dataclasses.asdict(self)

    def __str__(self) -> str:
        lines = [
            f"{self.dataset}, {self.split}, {coverage(self.images, self.studies)}",
            f"threshold: {self.threshold}",
            f"{self.metric}: {self.score:.4f}, each row below with the threshold of the others",
            f"{self.metric}: {self.fitted_score:.4f} with {self.threshold} for all, which flatters",
        ]
        if self.columns:
            lines.append(f"scored: {describe(self.columns)}")
        width = max(map(len, self.by_fold), default=0)
        lines += ["", f"{'':{width}}  threshold   score  images"]
        for name, fold in self.by_fold.items():
            lines.append(f"{name:{width}}  {fold.threshold:9g}  {fold.score:.4f}  {fold.images:6}")
        return "\n".join(lines)


def best_threshold(
    name: str,
    predictions: Predictions,
    *,
    metric: str | None = None,
    split: str | None = None,
    data_dir: PathLike | None = None,
    columns: Columns = None,
    per: Per = None,
    reduce: str = "mean",
    weights: Weights | None = None,
    iou_thresholds: IouThresholds | None = None,
    box_format: str | None = None,
) -> BestThreshold:
    """The threshold that gives the highest score, and the score to expect of it on new images.

    The predictions are probabilities, and are read once. The arguments are those of `score`.
    Out-of-fold predictions are best. Those of a single fold are cut into five parts of whole
    groups, which then stand in for folds.
    """
    if callable(metric):
        raise UsageError("best_threshold takes a metric's name, such as 'f1', and no function.")
    prepared = open_prepared(name, data_dir)
    settings = ScoreSettings(weights, iou_thresholds, box_format, is_sweep=True)
    scored = by_study(
        ScoredSplit.of(prepared, split, None, settings), per, reduce, class_in_metric(metric)
    )
    sweep = scored.scorer.sweep(metric)
    scored.check_truth()
    folds = _folds(scored.images)
    numbers = {fold: number for number, fold in enumerate(sorted(set(folds.values())))}

    def add(image: ExampleRow, answer: object) -> bool:
        truth = scored.truth(image)
        sweep.add(numbers[folds[image]], truth, answer)
        return not scored.scorer.is_void(truth, answer)

    is_judged, columns_read = map_answers(add, predictions, scored, columns)
    curves = sweep.curves(len(numbers))
    threshold, place = _best(curves, curves.counts.sum(axis=0), sweep.formula)
    fitted_score = float(sweep.formula(curves.counts[:, place].sum(axis=0)))
    sizes: collections.Counter[str] = collections.Counter()
    for image, count in zip(scored.images, scored.image_counts.tolist(), strict=True):
        sizes[folds[image]] += count * is_judged[image]
    by_fold, held_out = {}, []
    for fold, number in numbers.items():
        others = sum(counts for other, counts in enumerate(curves.counts) if other != number)
        chosen, place = _best(curves, np.asarray(others), sweep.formula)
        held_out.append(curves.counts[number, place])
        if math.isfinite(value := float(sweep.formula(held_out[-1]))):
            by_fold[fold] = HeldOut(chosen, value, sizes[fold])
    honest_score = float(sweep.formula(np.sum(held_out, axis=0)))
    if not math.isfinite(honest_score + fitted_score):
        raise DataError(
            f"{sweep.title} is not defined for these images, as happens when all have one class. "
            "Give more images, or choose another metric."
        )
    return BestThreshold(
        dataset=prepared.full_name,
        split=scored.split,
        metric=sweep.title,
        threshold=threshold,
        score=honest_score,
        fitted_score=fitted_score,
        images=sizes.total(),
        studies=len(scored.images) if scored.per else None,
        by_fold=by_fold,
        columns=columns_read,
    )


def _folds(images: Sequence[ExampleRow]) -> dict[ExampleRow, str]:
    """Each image's fold. A single fold is cut into parts, each with its share of every class."""
    if len({image.split for image in images}) > 1:
        return {image: image.split for image in images}
    groups = collections.defaultdict(list)
    for image in images:
        groups[image.index if image.group < 0 else image.group].append(image)
    if len(groups) < 2:
        raise DataError(
            "These images are all one group, so none is left to test a threshold on. "
            "Give the predictions of more folds."
        )
    sizes = collections.Counter(image.class_name for image in images)
    by_rarest_class = sorted(
        groups.values(), key=lambda group: min((sizes[i.class_name], i.class_name) for i in group)
    )
    return {
        image: f"part{number % _PARTS_OF_ONE_FOLD + 1}"
        for number, group in enumerate(by_rarest_class)
        for image in group
    }


def _best(curves: Curves, counts: np.ndarray, formula: Formula) -> tuple[float, int]:
    """The best threshold for these counts, and its place among the curves'.

    Of equally good ones, it is the middle of the widest stretch. That is the safest for new images,
    and does not depend on where the predictions of a held-out fold happen to lie.
    """
    thresholds = curves.thresholds
    scores = np.nan_to_num(formula(counts), nan=-np.inf, neginf=-np.inf)
    is_best = np.concatenate([[False], scores >= scores.max() - _TIE, [False]])
    starts, stops = np.flatnonzero(np.diff(is_best)).reshape(-1, 2).T
    lows, highs = thresholds[starts], np.append(thresholds, 1.0)[stops]
    widest = int(np.argmax(np.round(highs - lows, 12)))
    if not curves.are_steps:
        place = int(starts[widest] + stops[widest] - 1) // 2
        return float(thresholds[place]), place
    threshold = _round_number_amid(float(lows[widest]), float(highs[widest]))
    return threshold, int(np.searchsorted(thresholds, threshold, "right")) - 1


def _round_number_amid(low: float, high: float) -> float:
    """The shortest decimal in the middle half of the way from `low` to just below `high`.

    It is never 0.5, which as the default would not make a submission's decisions.
    """
    middle, reach = (low + high) / 2, (high - low) / 4
    for digits in range(1, 18):
        for near in (middle, middle + reach / 2):
            number = float(f"{near:.{digits}g}")
            if abs(number - middle) <= reach and low <= number < high and number != 0.5:
                return number
    return low
