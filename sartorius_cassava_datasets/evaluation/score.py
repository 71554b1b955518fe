"""A metric over a split, as a whole and in parts."""

from __future__ import annotations

import collections
import dataclasses
import math
import warnings
from collections.abc import Callable, Iterable

import numpy as np

from sartorius_cassava_datasets.errors import DataError, UsageError
from sartorius_cassava_datasets.evaluation.prediction_tables import describe
from sartorius_cassava_datasets.evaluation.predictions import Columns, Predictions, map_answers
from sartorius_cassava_datasets.evaluation.scored_split import ScoredSplit, Threshold
from sartorius_cassava_datasets.evaluation.studies import Per, by_study, class_in_metric
from sartorius_cassava_datasets.io.paths import PathLike
from sartorius_cassava_datasets.store.manifest import ExampleRow
from sartorius_cassava_datasets.store.prepared import open_prepared
from sartorius_cassava_datasets.tasks.scoring import IouThresholds, ScoreSettings, Weights
from sartorius_cassava_datasets.tasks.totals import Function, Mean, Metric, MetricFailure, Totals
from sartorius_cassava_datasets.wording import counted

_MOST_CLASSES_PRINTED = 40

Watch = Callable[[ExampleRow, object, object], None]
"""Is shown each image with its truth and its prediction."""


@dataclasses.dataclass(frozen=True, eq=False)
class Measured:
    """What a metric keeps of each image, from which any sample of them can be scored."""

    title: str
    totals: Totals
    is_judged: np.ndarray
    """For each image in the split's order. False where void leaves nothing to judge."""
    columns: tuple[str, ...] = ()

    def whole(self) -> float:
        """The score of all the images. Refuses a metric that fails or is not defined."""
        try:
            value = self.totals.score(self.is_judged.astype(np.int64))
        except MetricFailure as failure:
            raise UsageError(str(failure)) from failure.__cause__
        if not math.isfinite(value):
            raise DataError(
                f"{self.title} is not defined for these images, as happens when all have "
                "one class. Score more images, or choose another metric."
            )
        return value

    def sample(self, times: np.ndarray) -> float:
        """The score with each image counted so many times. NaN where it is not defined."""
        with warnings.catch_warnings(action="ignore"):
            try:
                return self.totals.score(times * self.is_judged)
            except MetricFailure:
                return math.nan


def measure(
    scored: ScoredSplit,
    metric: Metric,
    predictions: Predictions,
    columns: Columns,
    watch: Watch | None = None,
) -> Measured:
    """Holds each prediction against its truth, in one pass."""
    scored.check_truth()
    void = set()

    def measure_image(image: ExampleRow, answer: object) -> object:
        truth = scored.truth(image)
        measurement = metric.measure(truth, answer)
        if scored.scorer.is_void(truth, answer):
            void.add(image)
        if watch:
            watch(image, truth, answer)
        return measurement

    results, columns_read = map_answers(measure_image, predictions, scored, columns)
    if len(void) == len(scored.images):
        raise DataError("These images hold nothing but void pixels or crowds. Score more images.")
    totals = metric.totals([results[image] for image in scored.images])
    is_judged = np.array([image not in void for image in scored.images])
    return Measured(metric.title, totals, is_judged, columns_read)


@dataclasses.dataclass(frozen=True)
class Score:
    """What `score` found, with what is needed to repeat the figure."""

    dataset: str
    version: str
    fingerprint: str
    folds_fingerprint: str
    fold: int | None
    split: str
    metric: str
    score: float
    images: int
    studies: int | None
    per: list[str]
    """The columns that name a study. Empty where each image is scored."""
    by_class: dict[str, Mean]
    by_fold: dict[str, Mean]
    by_image: dict[str, float] = dataclasses.field(repr=False)
    """Or by study. Empty where the metric is not a mean of such scores."""
    by_target: dict[str, float]
    by_size: dict[str, Mean]
    columns: tuple[str, ...] = ()
    """Those of the table that were scored."""
    reading: str = ""
    """How their cells were taken, where there is a choice."""

    def __float__(self) -> float:
        return self.score

    def to_dict(self) -> dict[str, object]:
        """Its fields, as `scd score --json` prints them."""
        return dataclasses.asdict(self)

    def __str__(self) -> str:
        lines = [
            f"{self.dataset}, {self.split}, {coverage(self.images, self.studies)}",
            f"{self.metric}: {self.score:.4f}",
        ]
        if self.columns:
            lines.append(f"scored: {describe(self.columns)} {self.reading}".rstrip())
        if 0 < len(self.by_target) <= _MOST_CLASSES_PRINTED:
            width = max(map(len, self.by_target))
            lines += ["", *(f"{name:{width}}  {s:7.4f}" for name, s in self.by_target.items())]
        parts = [*self.by_size.items(), *(self.by_fold.items() if len(self.by_fold) > 1 else ())]
        if len(self.by_class) <= _MOST_CLASSES_PRINTED:
            parts = [*self.by_class.items(), *parts]
        if parts:
            width = max(len(name) for name, _ in parts)
            lines += ["", f"{'':{width}}   score  images"]
            lines += [f"{name:{width}}  {mean.score:.4f}  {mean.images:6}" for name, mean in parts]
        return "\n".join(lines)


def coverage(images: int, studies: int | None) -> str:
    """Writes "8 images" or "8 images of 3 studies"."""
    if studies is None:
        return counted(images, "image")
    return f"{counted(images, 'image')} of {studies:,} {'study' if studies == 1 else 'studies'}"


def score(
    name: str,
    predictions: Predictions,
    *,
    split: str | None = None,
    data_dir: PathLike | None = None,
    metric: str | Function | None = None,
    threshold: Threshold | None = None,
    columns: Columns = None,
    per: Per = None,
    reduce: str = "mean",
    weights: Weights | None = None,
    iou_thresholds: IouThresholds | None = None,
    box_format: str | None = None,
) -> Score:
    """Scores predictions against the original-size truth. docs/scoring.md has their forms.

    Args:
        name: A prepared config, such as "sartorius_cells/256px_fold0".
        predictions: A CSV file, a DataFrame, a dict, or pairs of an example's `index` or
            `image_id` and the model's output. They must cover exactly the images of the split.
        split: By default "validation", or all folds together if the config names no fold.
        data_dir: Where the dataset was prepared.
        metric: A name such as "auc", "f2:melanoma" or "quadratic_kappa:mild,moderate,severe", or
            a function of (truths, predictions). By default, that of the dataset's task.
        threshold: Probabilities count above it: by default 0.5, and all boxes count. A dict or a
            list gives each class its own.
        columns: Those of a table that hold the predictions: one, or one for each class. By
            default, the columns' names decide.
        per: The columns that name a study, whose images are scored as one. By default those given
            to `create`; False scores each image. Predictions may be by image or by study.
        reduce: How a study's images are pooled: "mean", "max", "min" or "median".
        weights: One for each of several targets, in their order or by their names.
        iou_thresholds: For boxes: one, a list, or a range in steps of 0.05, such as "0.4:0.75".
        box_format: What a cell holds for each box, such as "xywh" or "class score xyxy".

    Raises:
        DataError: An id is missing, unknown or repeated, a prediction is malformed or overlaps
            another, or a table's names do not tell which columns are the predictions; or a
            study lies in two folds, or its images differ in their truth.
    """
    scored = ScoredSplit.of(
        open_prepared(name, data_dir),
        split,
        threshold,
        ScoreSettings(weights, iou_thresholds, box_format),
    )
    scored = by_study(scored, per, reduce, class_in_metric(metric))
    return score_split(scored, predictions, metric, columns)


def score_split(
    scored: ScoredSplit,
    predictions: Predictions,
    metric: str | Function | None,
    columns: Columns,
    watch: Watch | None = None,
) -> Score:
    """`score` for a split that is already open."""
    measured = measure(scored, scored.scorer.metric(metric), predictions, columns, watch)
    prepared = scored.prepared
    assert prepared is not None  # Without one, `measure` has refused.
    images, totals = scored.images, measured.totals
    value, each = measured.whole(), totals.by_image()
    by_class = totals.by_class()
    # Within one true class, a metric that compares the classes means nothing.
    if by_class is None and (each is not None or scored.schema.label not in scored.target.parts):
        by_class = _parts((image.class_name for image in images), measured, scored.image_counts)
    by_image = {}
    if each is not None:
        places = np.flatnonzero(measured.is_judged & ~np.isnan(each)).tolist()
        by_image = {images[place].image_id: float(each[place]) for place in places}
    return Score(
        dataset=prepared.full_name,
        version=prepared.version,
        fingerprint=prepared.manifest.fingerprint,
        folds_fingerprint=prepared.manifest.folds_fingerprint,
        fold=prepared.config.fold if prepared.config else None,
        split=scored.split,
        metric=measured.title,
        score=value,
        images=int(scored.image_counts[measured.is_judged].sum()),
        studies=len(images) if scored.per else None,
        per=list(scored.per),
        by_class=dict(by_class or {}),
        by_fold=_parts((image.split for image in images), measured, scored.image_counts),
        by_image=by_image,
        by_target={name: float(s) for name, s in totals.by_target().items() if math.isfinite(s)},
        by_size=dict(totals.by_size()),
        columns=measured.columns,
        reading=scored.scorer.reading if measured.columns else "",
    )


def _parts(keys: Iterable[str], measured: Measured, sizes: np.ndarray) -> dict[str, Mean]:
    """The score of the images under each key, where it is defined."""
    places = collections.defaultdict(list)
    for place, key in enumerate(keys):
        if key:
            places[key].append(place)
    parts, each = {}, measured.totals.by_image()
    for key, part in sorted(places.items()):
        judged = np.array(part)[measured.is_judged[part]]
        if each is None:
            value = measured.sample(np.bincount(judged, minlength=len(measured.is_judged)))
        else:  # Without a pass over all the images for each of thousands of classes.
            judged = judged[~np.isnan(each[judged])]
            value = math.fsum(each[judged].tolist()) / len(judged) if len(judged) else math.nan
        if math.isfinite(value):
            parts[key] = Mean(value, int(sizes[judged].sum()))
    return parts
