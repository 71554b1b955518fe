"""Reading, scoring and checking the predictions of one value, and of several."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence

import numpy as np

from sartorius_cassava_datasets.errors import UsageError, warn
from sartorius_cassava_datasets.geometry.placement import Size
from sartorius_cassava_datasets.io.table_values import is_missing, number_in, parse_float
from sartorius_cassava_datasets.tasks import metric_formulas
from sartorius_cassava_datasets.tasks.arrays import as_numbers
from sartorius_cassava_datasets.tasks.auditing import OUTLIERS, PredictionCheck, Verdict
from sartorius_cassava_datasets.tasks.scoring import Function, Metric, Output, Scorer
from sartorius_cassava_datasets.tasks.submitting import SampleSubmission, SubmissionLayout
from sartorius_cassava_datasets.tasks.target_scoring import (
    TargetsScorer,
    by_name,
    in_order,
    mean_title,
)
from sartorius_cassava_datasets.tasks.task import Example
from sartorius_cassava_datasets.tasks.totals import MetricFailure
from sartorius_cassava_datasets.wording import listed

_FORMULAS: Mapping[str, tuple[str, Function]] = {
    "rmse": ("RMSE", metric_formulas.rmse),
    "mae": ("absolute error", metric_formulas.mae),
    "r2": ("R2", metric_formulas.r2),
    "floored_r2": ("R2 floored at 0", metric_formulas.floored_r2),
    "pearson": ("Pearson correlation", metric_formulas.pearson),
    "spearman": ("Spearman correlation", metric_formulas.spearman),
}
_FLOAT32 = 1e-6
"""The truth is stored as float32, so a number agrees with it within this share."""


def as_stored(value: float) -> float:
    """The shortest number that gives the same float32."""
    return float(str(np.float32(value)))


class ValueScorer(Scorer[float]):
    """Reads one finite number."""

    DEFAULT_METRIC = "rmse"
    COLUMNS = ("image_id", "value")
    POOLS = True

    def __init__(self, feature: str) -> None:
        self._feature = feature

    def truth(self, example: Example) -> float:
        return float(example[self._feature])

    def accept(self, output: Output, size: Size, thresholds: np.ndarray) -> float:
        array = as_numbers(output)
        if array.size != 1:
            raise ValueError(f"its shape is {array.shape}, which is not one number")
        if not math.isfinite(number := float(array.item())):
            raise ValueError(f"it is {number}")
        return number

    def parse(self, text: str, size: Size) -> float:
        return parse_float(text)

    def agree(self, first: float, second: float) -> bool:
        return math.isclose(first, second, rel_tol=_FLOAT32)

    def metrics(self, beta: float) -> dict[str, Metric]:
        metrics = {name: self.custom_metric(*formula) for name, formula in _FORMULAS.items()}
        mae = Metric("mean absolute error", lambda truth, value: abs(truth - value))
        return metrics | {"mae": mae, "pooled_r2": metrics["r2"]}


class ValueCheck(PredictionCheck[float]):
    """Doubts a value that lies unusually far from its prediction."""

    ERROR = "The error is the distance between truth and prediction."
    RULE = f"The error is {OUTLIERS}."

    def verdict(self, truth: float, guess: float, score: Function) -> Verdict:
        wrong, labels = not self.scorer.agree(truth, guess), (as_stored(truth), guess)
        return Verdict(f"{truth:.6g}", f"{guess:.6g}", abs(truth - guess), wrong, labels)


class SeveralValuesScorer(TargetsScorer[np.ndarray]):
    """Reads a finite number for each target. A truth of NaN counts for no score."""

    DEFAULT_METRIC = "rmse"
    POOLS = True

    def __init__(self, features: Mapping[str, Sequence[str]]) -> None:
        """Takes the names of the numbers that each feature holds."""
        names = [name for own in features.values() for name in own]
        if len(set(names)) < len(names):
            names = [f"{feature}_{name}" for feature, own in features.items() for name in own]
        super().__init__(names)
        self._features = features

    def truth(self, example: Example) -> np.ndarray:
        return np.hstack([example[feature] for feature in self._features]).astype(np.float64)

    def accept(self, output: Output, size: Size, thresholds: np.ndarray) -> np.ndarray:
        names, output = self.classes.names, by_name(output)
        if isinstance(output, Mapping):
            by_feature = self._features.keys() <= output.keys()
            output = in_order(output, list(self._features) if by_feature else names)
        if isinstance(output, list | tuple) and not all(isinstance(v, float) for v in output):
            output = np.concatenate([as_numbers(own).ravel() for own in output])
        array = np.atleast_1d(as_numbers(output)).astype(np.float64)
        if array.shape != (len(names),):
            raise ValueError(
                f"its shape is {array.shape}, which is not a number for each of {listed(names)}"
            )
        if np.isinf(array).any():
            raise ValueError(f"its {names[int(np.isinf(array).argmax())]} is infinite")
        return array

    def parse_row(self, number: int, text: str, size: Size) -> float:
        return parse_float(text)

    def agree(self, first: np.ndarray, second: np.ndarray) -> bool:
        return bool(np.all(np.isclose(first, second, _FLOAT32, 0) | np.isnan(first + second)))

    def metrics(self, beta: float) -> dict[str, Metric]:
        metrics = {
            name: Metric(
                mean_title(title, self.weights),
                _both,
                functools.partial(self._mean, formula),
                functools.partial(self._by_target, formula),
            )
            for name, (title, formula) in _FORMULAS.items()
        }
        title = "weighted pooled R2" if np.ptp(self.weights) else "pooled R2"
        pooled = Metric(title, _both, self._pooled_r2, metrics["r2"].by_target)
        return metrics | {"pooled_r2": pooled, "mean_rmse": metrics["rmse"]}

    def custom_metric(self, title: str, function: Function) -> Metric:
        if self.settings.weights is not None:
            raise UsageError(
                "A function gets all the values at once, so it must weigh them itself. Leave out "
                "weights."
            )
        return super().custom_metric(title, function)

    def _by_target(
        self, formula: Function, truths: np.ndarray, values: np.ndarray
    ) -> dict[str, float]:
        """The score of each target that some image has."""
        known = ~np.isnan(truths)
        return {
            name: formula(truths[known[:, place], place], values[known[:, place], place])
            for place, name in enumerate(self.classes.names)
            if known[:, place].any()
        }

    def _mean(self, formula: Function, truths: np.ndarray, values: np.ndarray) -> float:
        scores = self._by_target(formula, truths, values)
        pairs = zip(self.classes.names, self.weights.tolist(), strict=True)
        weights = {name: weight for name, weight in pairs if weight}
        if lacking := [name for name in weights if name not in scores]:
            warn(f"The mean leaves out {listed(lacking)}, which none of these images has.")
        counted = [name for name in weights if name in scores]
        if undefined := [name for name in counted if math.isnan(scores[name])]:
            raise MetricFailure(
                f"The metric is not defined for {listed(undefined)}, where all the truths or all "
                "the predictions are equal. Give that a weight of 0, or choose another metric."
            )
        total = sum(weights[name] for name in counted)
        return sum(weights[name] * scores[name] for name in counted) / total if total else math.nan

    def _pooled_r2(self, truths: np.ndarray, values: np.ndarray) -> float:
        """One R2 over all the numbers, about their one weighted mean."""
        weights = np.broadcast_to(self.weights, truths.shape)
        counted = ~np.isnan(truths) & (weights > 0)
        if not counted.any():
            return math.nan
        return metric_formulas.r2(truths[counted], values[counted], weights[counted])


def _both(truth: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return truth, values


class SeveralValuesCheck(PredictionCheck[np.ndarray]):
    """Doubts the value of an image that lies unusually far from its prediction."""

    ERROR = (
        "The error is the largest distance between a truth and its prediction, in standard "
        "deviations of that target."
    )
    RULE = f"The error is {OUTLIERS}."

    def __init__(self, scorer: SeveralValuesScorer, spreads: Sequence[float]) -> None:
        super().__init__(scorer)
        self.label_columns = self.names
        self._spreads = np.array([spread or 1.0 for spread in spreads])

    def verdict(self, truth: np.ndarray, guess: np.ndarray, score: Function) -> Verdict:
        errors = np.nan_to_num(np.abs(truth - guess) / self._spreads)
        worst, stored = int(errors.argmax()), list(map(as_stored, truth))
        suggested = [*stored[:worst], float(guess[worst]), *stored[worst + 1 :]]
        return Verdict(
            f"{self.names[worst]} {truth[worst]:.6g}",
            f"{self.names[worst]} {guess[worst]:.6g}",
            float(errors[worst]),
            not self.scorer.agree(truth, guess),
            (stored, suggested),
        )

    def cell(self, label: Sequence[float]) -> list[object]:
        return ["" if math.isnan(value) else value for value in label]


def numbers_layout(order: Sequence[int], sample: SampleSubmission) -> SubmissionLayout | None:
    """A number in each column, unless the sample has words there."""
    shown = [cell for row in sample.rows for cell in row if not is_missing(cell)]
    if None in map(number_in, shown):
        return None
    return SubmissionLayout(lambda values: [np.ravel(values)[list(order)].tolist()])
