"""A value: one number for each image."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import tensorflow_datasets as tfds

from sartorius_cassava_datasets.errors import DataError
from sartorius_cassava_datasets.geometry.placement import Size
from sartorius_cassava_datasets.io.table_values import (
    decimal_mark,
    parse_float,
    quoted,
)
from sartorius_cassava_datasets.io.tables import Table
from sartorius_cassava_datasets.tasks.auditing import (
    FoldTally,
    Measure,
)
from sartorius_cassava_datasets.tasks.protocols.batching import (
    Arrays,
    ArrayView,
    Loaded,
    RecordView,
    Weighted,
)
from sartorius_cassava_datasets.tasks.protocols.evaluating import Relabelled, Submitted
from sartorius_cassava_datasets.tasks.protocols.exporting import Cell, Exported
from sartorius_cassava_datasets.tasks.protocols.reporting import Drawn, Reviewed, Tallied
from sartorius_cassava_datasets.tasks.protocols.storing import Batch, Stored
from sartorius_cassava_datasets.tasks.submitting import SampleSubmission, SubmissionLayout, Wishes
from sartorius_cassava_datasets.tasks.task import Example, Features, Summary
from sartorius_cassava_datasets.tasks.value_scoring import ValueCheck, ValueScorer, numbers_layout

if TYPE_CHECKING:
    import tensorflow as tf

_BINS = 10
LARGEST = float(np.finfo(np.float32).max)


class ValueTask(
    Stored[float], Weighted, Relabelled, Loaded, Submitted, Reviewed, Drawn, Tallied, Exported
):
    """An image without truth stores NaN, since any other number could pass for one."""

    NAME = "value"
    BALANCE = "quantile"

    @classmethod
    def find(cls, features: Features, masks: Sequence[str], named: Sequence[str]) -> list[str]:
        held = [name for name in (named[0], "value") if cls.can_hold(features.get(name))]
        return held[:1]

    @classmethod
    def can_hold(cls, feature: tfds.features.FeatureConnector) -> bool:
        is_tensor = isinstance(feature, tfds.features.Tensor)
        return is_tensor and not feature.shape and feature.np_dtype == np.float32

    def has_truth(self, example: Example) -> bool:
        value = example.get(self.feature)
        return value is not None and bool(np.all(value == value))

    def normalise(self, example: Example) -> Example:
        if not self.has_truth(example):
            return {self.feature: math.nan}
        value = example[self.feature]
        try:
            if abs(number := float(value)) <= LARGEST:
                return {self.feature: float(np.float32(number))}
        except (ValueError, TypeError, OverflowError):
            pass
        raise ValueError(f"its {self.feature} is {quoted(str(value))}, not a finite float32")

    def complete(self, example: Example, size: Size) -> Example:
        return self.normalise(example)

    def stratum(self, example: Example, size: Size) -> float:
        if not self.has_truth(example):
            return 0.0
        return example[self.feature]

    def facts(self, example: Example) -> float:
        return example[self.feature]

    def summarise(self, facts: Sequence[float]) -> Summary:
        values = [value for value in facts if not math.isnan(value)] or [0.0]
        edges = np.linspace(min(values), max(values), _BINS + 1)[1:-1].astype(np.float32)
        counts = np.bincount(np.searchsorted(edges, values, "right"), minlength=_BINS)
        return {f"{self.key}_edges": edges.tolist(), f"{self.key}_counts": counts.tolist()}

    @property
    def targets(self) -> tuple[str, ...]:
        return (self.key,)

    def batch(self, view: RecordView, targets: Collection[str]) -> Batch:
        return {self.key: view.record[self.feature]}

    def load(self, view: ArrayView, targets: Collection[str]) -> Arrays:
        return {self.key: view.record[self.feature]}

    @property
    def _weight_shares(self) -> np.ndarray:
        """Each tenth of the values' range shares out an equal weight among its images."""
        counts = np.array(self.summary[f"{self.key}_counts"])
        return (counts.sum() / np.count_nonzero(counts) / np.maximum(counts, 1)).astype(np.float32)

    def loaded_weight(self, example: Example) -> float:
        edges = np.array(self.summary[f"{self.key}_edges"], np.float32)
        return float(self._weight_shares[np.count_nonzero(example[self.feature] >= edges)])

    def even_weight(self, record: Batch) -> tf.Tensor:
        import tensorflow as tf

        place = tf.math.count_nonzero(
            record[self.feature][..., None] >= self.summary[f"{self.key}_edges"], -1
        )
        return tf.gather(self._weight_shares, place)

    @property
    def spreads(self) -> Sequence[float]:
        """The standard deviation of its values, as near as the summary's ten bins tell."""
        edges, counts = (self.summary[f"{self.key}_{part}"] for part in ("edges", "counts"))
        centres = (edges[1] - edges[0]) * np.arange(_BINS)
        return [math.sqrt(np.cov(centres, fweights=counts, ddof=0))]

    def identity(self, truth: Example) -> object:
        return truth[self.feature]

    def caption(self, example: Example) -> str:
        value = example[self.feature]
        return "" if math.isnan(value) else f"{self.feature} {value:.6g}"

    def scorer(self) -> ValueScorer:
        return ValueScorer(self.feature)

    def label_parser(self, table: Table, column: str) -> Callable[[str], float]:
        return number_parser(table, column)

    def prediction_check(self) -> ValueCheck:
        return ValueCheck(self.scorer())

    def tally(self, by_fold: Mapping[str, Sequence[np.ndarray]]) -> FoldTally:
        known = {
            fold: [float(value) for value in values if not np.isnan(value)]
            for fold, values in by_fold.items()
        }
        return FoldTally(Measure(self.feature, f"The {self.feature}, by fold"), known)

    def cells(self, example: Example) -> Mapping[str, Cell]:
        value = example.get(self.feature, math.nan)
        return {self.feature: "" if math.isnan(value) else value}

    def submission_layout(
        self, sample: SampleSubmission, wishes: Wishes
    ) -> SubmissionLayout | None:
        wishes.refuse_probabilities()
        return numbers_layout([0], sample) if len(sample.columns) == 2 else None


def number_parser(table: Table, column: str) -> Callable[[str], float]:
    """Reads a column's cells by the decimal mark that the column shows."""
    try:
        decimal = decimal_mark((row[column] for row in table.rows), table.delimiter)
    except ValueError as error:
        raise DataError(
            f"In the column {column!r} of {table.file}, {error}. Write thousands without a "
            "point, or add a 0 to one decimal number, as in 1.2000."
        ) from None
    return lambda text: parse_float(text, decimal)
