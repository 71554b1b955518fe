"""A value: one number for each image."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow_datasets as tfds

from sartorius_cassava_datasets.io.table_values import quoted
from sartorius_cassava_datasets.tasks.scorers.plain import ValueScorer
from sartorius_cassava_datasets.tasks.task import Example, RecordView, Size, Task

_BINS = 10
_LARGEST = float(np.finfo(np.float32).max)


class ValueTask(Task):
    """An image without truth stores NaN, since any other number could pass for one."""

    NAME = "value"
    BALANCE = "quantile"
    WEIGHS = True

    @classmethod
    def find(
        cls, features: Mapping[str, Any], masks: Sequence[str], named: Sequence[str]
    ) -> list[str]:
        return [
            name
            for name in (named[0], "value")
            if isinstance(feature := features.get(name), tfds.features.Tensor)
            and not feature.shape
            and feature.np_dtype == np.float32
        ][:1]

    def has_truth(self, example: Example) -> bool:
        value = example.get(self.feature)
        return value is not None and bool(np.all(value == value))

    def normalise(self, example: Example) -> Example:
        if not self.has_truth(example):
            return {self.feature: math.nan}
        value = example[self.feature]
        try:
            if abs(number := float(value)) <= _LARGEST:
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

    def summarise(self, facts: Sequence[float]) -> dict[str, Any]:
        values = [value for value in facts if not math.isnan(value)] or [0.0]
        edges = np.linspace(min(values), max(values), _BINS + 1)[1:-1].astype(np.float32)
        counts = np.bincount(np.searchsorted(edges, values, "right"), minlength=_BINS)
        return {"value_edges": edges.tolist(), "value_counts": counts.tolist()}

    @property
    def targets(self) -> tuple[str, ...]:
        return ("value",)

    def batch(self, view: RecordView, targets: Collection[str]) -> Example:
        return {"value": view.record[self.feature]}

    def even_weight(self, record: Example) -> Any:
        """Each tenth of the values' range shares out an equal weight among its images."""
        import tensorflow as tf

        counts = np.array(self.summary["value_counts"])
        shares = np.float32(counts.sum() / np.count_nonzero(counts) / np.maximum(counts, 1))
        place = tf.math.count_nonzero(
            record[self.feature][..., None] >= self.summary["value_edges"], -1
        )
        return tf.gather(shares, place)

    def caption(self, value: float) -> str:
        return "" if math.isnan(value) else f"{self.feature} {value:.6g}"

    def scorer(self) -> ValueScorer:
        return ValueScorer(self.feature)
