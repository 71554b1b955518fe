"""A metric over a split, as a whole and in parts."""

from __future__ import annotations

import collections
import dataclasses
import math
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import TypedDict

import numpy as np
import numpy.typing as npt

from sartorius_cassava_datasets.errors import DataError, UsageError
from sartorius_cassava_datasets.evaluation.prediction_tables import describe
from sartorius_cassava_datasets.evaluation.predictions import Columns, Predictions, map_answers
from sartorius_cassava_datasets.evaluation.scored_split import ScoredSplit, Threshold
from sartorius_cassava_datasets.io.paths import PathLike
from sartorius_cassava_datasets.store.manifest import ExampleRow
from sartorius_cassava_datasets.store.prepared import open_prepared
from sartorius_cassava_datasets.tasks.scoring import Function, Metric
from sartorius_cassava_datasets.wording import counted

_MOST_CLASSES_PRINTED = 40

Watch = Callable[[ExampleRow, object, object], None]
"""Is shown each image with its truth and its prediction."""


@dataclasses.dataclass(frozen=True, eq=False)
class Measured:
    """What a metric keeps of each image, from which any subset of them can be scored."""

    metric: Metric
    arrays: tuple[np.ndarray, ...]
    """The images' scores, or else their truths and predictions; in the split's order."""
    columns: tuple[str, ...]
    void: Sequence[int] = ()
    """The places of the images in which there is nothing to judge."""

    def judged(self, places: np.ndarray) -> np.ndarray:
        """These places, less those of void images."""
        return places[~np.isin(places, self.void)] if self.void else places

    def _over(self, places: np.ndarray) -> float:
        places = self.judged(places)
        if not len(places):
            return math.nan
        selected = [array[places] for array in self.arrays]
        if self.metric.combine is None:
            return math.fsum(selected[0].tolist()) / len(selected[0])
        return float(self.metric.combine(*selected))

    def whole(self) -> float:
        """The score of all the images. Refuses a metric that fails or is not defined."""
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

    def part(self, places: np.ndarray) -> float:
        """The score of some images. NaN where it is not defined, as AUC is not for one class."""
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
    """Holds each prediction against its truth, in one pass."""
    if scored.prepared is None or not all(map(scored.prepared.has_truth, scored.images)):
        raise UsageError(
            f"The split {scored.split!r} has images without truth. Score a fold instead."
        )
    scored.prepared.check_scorable()

    void = set()

    def measure_image(image: ExampleRow, answer: object) -> tuple[npt.ArrayLike, ...]:
        truth = scored.truth(image)
        measurement = metric.measure(truth, answer)
        if scored.scorer.is_void(truth, answer):
            void.add(image)
        if watch:
            watch(image, truth, answer)
        return measurement if metric.combine else (float(measurement),)

    results, columns_read = map_answers(measure_image, predictions, scored, columns)
    sides = list(zip(*(results[image] for image in scored.images), strict=True))
    if len(set(map(np.shape, sides[-1]))) > 1:
        raise DataError(f"{metric.title} needs all predictions as classes, or all as scores.")
    if len(void) == len(scored.images):
        raise DataError("These images hold nothing but void pixels or crowds. Score more images.")
    places = [place for place, image in enumerate(scored.images) if image in void]
    return Measured(metric, tuple(map(np.array, sides)), columns_read, places)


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
        lines = [
            f"{self.dataset}, {self.split}, {counted(self.images, 'image')}",
            f"{self.metric}: {self.score:.4f}",
        ]
        if self.columns:
            lines.append(f"scored: {describe(self.columns)}")
        parts: dict[str, Mean] = {}
        if len(self.by_class) <= _MOST_CLASSES_PRINTED:
            parts |= self.by_class
        if len(self.by_fold) > 1:
            parts |= self.by_fold
        if parts:
            width = max(map(len, parts))
            lines += ["", f"{'':{width}}   score  images"]
            for name, mean in parts.items():
                lines.append(f"{name:{width}}  {mean.score:.4f}  {mean.images:6}")
        return "\n".join(lines)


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
    """`score` for a split that is already open."""
    measured = measure(scored, scored.scorer.metric(metric), predictions, columns, watch)
    prepared = scored.prepared
    assert prepared is not None  # Without one, `measure` has refused.
    images, is_mean = scored.images, measured.metric.combine is None
    # Within one true class, a metric that compares the classes means nothing.
    by_class = is_mean or scored.schema.label is not scored.schema.target
    judged = measured.judged(np.arange(len(images)))
    by_image = {}
    if is_mean:
        by_image = {images[place].image_id: float(measured.arrays[0][place]) for place in judged}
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
        by_image=by_image,
        columns=measured.columns,
    )


def _parts(keys: Iterable[str], measured: Measured) -> dict[str, Mean]:
    """The score of the images under each key, where it is defined."""
    places = collections.defaultdict(list)
    for place, key in enumerate(keys):
        places[key].append(place)
    return {
        key: Mean(value, len(measured.judged(np.array(part))))
        for key, part in sorted(places.items())
        if key and math.isfinite(value := measured.part(np.array(part)))
    }
