"""One set of predictions, reduced to what a metric needs to score any choice of the images."""

from __future__ import annotations

import dataclasses
import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sartorius_cassava_datasets.errors import DataError, UsageError
from sartorius_cassava_datasets.kinds.scorers.base import Metric
from sartorius_cassava_datasets.scoring.predictions import Columns, Predictions, map_answers
from sartorius_cassava_datasets.scoring.task import Task
from sartorius_cassava_datasets.store.manifest import ExampleRow

Watch = Callable[[ExampleRow, Any, Any], None]
"""Is shown each image with its truth and its prediction."""


@dataclasses.dataclass(frozen=True, eq=False)
class Measured:
    metric: Metric
    arrays: tuple[np.ndarray, ...]
    """The images' scores, or else their truths and predictions; in the task's order."""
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
    task: Task,
    metric: Metric,
    predictions: Predictions,
    columns: Columns,
    watch: Watch | None = None,
) -> Measured:
    if task.prepared is None or not all(map(task.prepared.has_truth, task.images)):
        raise UsageError(
            f"The split {task.split!r} has images without truth. Score a fold instead."
        )
    task.prepared.check_scorable()

    void = set()

    def measure_image(image: ExampleRow, answer: Any) -> tuple[Any, ...]:
        found = metric.measure(truth := task.truth(image), answer)
        if task.scorer.is_void(truth, answer):
            void.add(image)
        if watch:
            watch(image, truth, answer)
        return found if metric.combine else (float(found),)

    results, reading = map_answers(measure_image, predictions, task, columns)
    sides = list(zip(*(results[image] for image in task.images), strict=True))
    if len(set(map(np.shape, sides[-1]))) > 1:
        raise DataError(f"{metric.title} needs all predictions as classes, or all as scores.")
    if len(void) == len(task.images):
        raise DataError("These images hold nothing but void pixels or crowds. Score more images.")
    places = [place for place, image in enumerate(task.images) if image in void]
    return Measured(metric, tuple(map(np.array, sides)), reading, places)
