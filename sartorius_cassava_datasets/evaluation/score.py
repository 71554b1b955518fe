"""A metric over a split, as a whole and in parts."""

from __future__ import annotations

import collections
import dataclasses
import math
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypedDict

import numpy as np

from sartorius_cassava_datasets.errors import DataError, UsageError
from sartorius_cassava_datasets.evaluation.prediction_tables import describe
from sartorius_cassava_datasets.evaluation.predictions import Columns, Predictions, map_answers
from sartorius_cassava_datasets.evaluation.scored_split import ScoredSplit, Threshold
from sartorius_cassava_datasets.io.paths import PathLike
from sartorius_cassava_datasets.store.manifest import ExampleRow
from sartorius_cassava_datasets.store.prepared import open_prepared
from sartorius_cassava_datasets.tasks.scoring import Function, Metric
from sartorius_cassava_datasets.wording import counted

Watch = Callable[[ExampleRow, Any, Any], None]
"""Is shown each image with its truth and its prediction."""


@dataclasses.dataclass(frozen=True, eq=False)
class Measured:
    metric: Metric
    arrays: tuple[np.ndarray, ...]
    """The images' scores, or else their truths and predictions; in the split's order."""
    columns: tuple[str, ...]
    void: Sequence[int] = ()
    """The places of the images in which there is nothing to judge."""

    def judged(self, places: Any) -> np.ndarray:
        return places[~np.isin(places, self.void)] if self.void else places

    def _over(self, places: Any) -> float:
        if not len(places := self.judged(places)):
            return math.nan
        chosen = [array[places] for array in self.arrays]
        if self.metric.combine is None:
            return math.fsum(chosen[0].tolist()) / len(chosen[0])
        return float(self.metric.combine(*chosen))

    def whole(self) -> float:
        try:
            value = self._over(np.arange(len(self.arrays[0])))
        except (ValueError, TypeError) as error:
            shapes = " and ".join(f"{array.dtype} {array.shape}" for array in self.arrays)
            raise UsageError(f"{self.metric.title} failed on {shapes}: {error}") from error
        if not math.isfinite(value):
            raise DataError(
                f"{self.metric.title} is not defined for these images, as happens when all have "
                "one class. Score more images, or choose another metric."
            )
        return value

    def part(self, places: Any) -> float:
        """NaN where the metric is not defined, as AUC is not for the images of one class."""
        with warnings.catch_warnings(action="ignore"):
            try:
                return self._over(places)
            except ValueError:
                return math.nan


def measure(
    scored: ScoredSplit,
    metric: Metric,
    predictions: Predictions,
    columns: Columns,
    watch: Watch | None = None,
) -> Measured:
    if scored.prepared is None or not all(map(scored.prepared.has_truth, scored.images)):
        raise UsageError(
            f"The split {scored.split!r} has images without truth. Score a fold instead."
        )
    scored.prepared.check_scorable()

    void = set()

    def measure_image(image: ExampleRow, answer: Any) -> tuple[Any, ...]:
        found = metric.measure(truth := scored.truth(image), answer)
        if scored.scorer.is_void(truth, answer):
            void.add(image)
        if watch:
            watch(image, truth, answer)
        return found if metric.combine else (float(found),)

    results, reading = map_answers(measure_image, predictions, scored, columns)
    sides = list(zip(*(results[image] for image in scored.images), strict=True))
    if len(set(map(np.shape, sides[-1]))) > 1:
        raise DataError(f"{metric.title} needs all predictions as classes, or all as scores.")
    if len(void) == len(scored.images):
        raise DataError("These images hold nothing but void pixels or crowds. Score more images.")
    places = [place for place, image in enumerate(scored.images) if image in void]
    return Measured(metric, tuple(map(np.array, sides)), reading, places)


_MOST_CLASSES_PRINTED = 40


@dataclasses.dataclass(frozen=True)
class Mean:
    """The metric over some of the images."""

    score: float
    images: int

    def to_dict(self) -> MeanJson:
        return {"score": self.score, "images": self.images}


class MeanJson(TypedDict):
    """The fields of a `Mean`."""

    score: float
    images: int


class ScoreJson(TypedDict):
    """The fields of a `Score`, as `scd score --json` prints them."""

    dataset: str
    version: str
    fingerprint: str
    folds_fingerprint: str
    fold: int | None
    split: str
    metric: str
    score: float
    images: int
    by_class: dict[str, MeanJson]
    by_fold: dict[str, MeanJson]
    by_image: dict[str, float]
    columns: Sequence[str]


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
    by_class: dict[str, Mean]
    by_fold: dict[str, Mean]
    by_image: dict[str, float] = dataclasses.field(repr=False)
    """Empty where the metric is not a mean over the images."""
    columns: tuple[str, ...] = ()
    """Those of the table that were scored."""

    def __float__(self) -> float:
        return self.score

    def to_dict(self) -> ScoreJson:
        return {
            "dataset": self.dataset,
            "version": self.version,
            "fingerprint": self.fingerprint,
            "folds_fingerprint": self.folds_fingerprint,
            "fold": self.fold,
            "split": self.split,
            "metric": self.metric,
            "score": self.score,
            "images": self.images,
            "by_class": {name: mean.to_dict() for name, mean in self.by_class.items()},
            "by_fold": {name: mean.to_dict() for name, mean in self.by_fold.items()},
            "by_image": dict(self.by_image),
            "columns": self.columns,
        }

    def __str__(self) -> str:
        parts = dict(self.by_class) if len(self.by_class) <= _MOST_CLASSES_PRINTED else {}
        parts |= self.by_fold if len(self.by_fold) > 1 else {}
        width = max(map(len, parts), default=0)
        return "\n".join([
            f"{self.dataset}, {self.split}, {counted(self.images, 'image')}",
            f"{self.metric}: {self.score:.4f}",
            *([f"scored: {describe(self.columns)}"] if self.columns else []),
            *(["", f"{'':{width}}   score  images"] if parts else []),
            *(f"{name:{width}}  {m.score:.4f}  {m.images:6}" for name, m in parts.items()),
        ])  # fmt: skip


def score(
    name: str,
    predictions: Predictions,
    *,
    split: str | None = None,
    data_dir: PathLike | None = None,
    metric: str | Function | None = None,
    threshold: Threshold = 0.5,
    columns: Columns = None,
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
        threshold: Probabilities count above it. A dict or a list gives each class its own.
        columns: Those of a table that hold the predictions: one, or one for each class. By
            default, the columns' names decide.

    Raises:
        DataError: An id is missing, unknown or repeated, a prediction is malformed or overlaps
            another, or a table's names do not tell which columns are the predictions.
    """
    scored = ScoredSplit.of(open_prepared(name, data_dir), split, threshold)
    return score_split(scored, predictions, metric, columns)


def score_split(
    scored: ScoredSplit,
    predictions: Predictions,
    metric: str | Function | None,
    columns: Columns,
    watch: Watch | None = None,
) -> Score:
    measured = measure(scored, scored.scorer.metric(metric), predictions, columns, watch)
    prepared = scored.prepared
    assert prepared is not None  # Without one, `measure` has refused.
    images, is_mean = scored.images, measured.metric.combine is None
    # Within one true class, a metric that compares the classes means nothing.
    by_class = is_mean or scored.schema.label is not scored.schema.target
    judged = measured.judged(np.arange(len(images)))
    return Score(
        dataset=prepared.full_name,
        version=prepared.version,
        fingerprint=prepared.manifest.fingerprint,
        folds_fingerprint=prepared.manifest.folds_fingerprint,
        fold=prepared.config.fold if prepared.config else None,
        split=scored.split,
        metric=measured.metric.title,
        score=measured.whole(),
        images=len(judged),
        by_class=_parts((image.class_name for image in images), measured) if by_class else {},
        by_fold=_parts((image.split for image in images), measured),
        by_image={images[n].image_id: float(measured.arrays[0][n]) for n in judged}
        if is_mean
        else {},
        columns=measured.columns,
    )


def _parts(keys: Iterable[str], measured: Measured) -> dict[str, Mean]:
    places = collections.defaultdict(list)
    for place, key in enumerate(keys):
        places[key].append(place)
    return {
        key: Mean(value, len(measured.judged(np.array(part))))
        for key, part in sorted(places.items())
        if key and math.isfinite(value := measured.part(np.array(part)))
    }
