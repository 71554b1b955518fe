"""Several labels: any number of classes for each image, stored as 0 or 1 for each class."""

from __future__ import annotations

import collections
import functools
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow_datasets as tfds

from sartorius_cassava_datasets.io.table_values import quoted
from sartorius_cassava_datasets.tasks.classes import Classes
from sartorius_cassava_datasets.tasks.scorers.plain import LabelsScorer
from sartorius_cassava_datasets.tasks.task import Example, RecordView, Size, Task
from sartorius_cassava_datasets.wording import listed


class MultiLabelTask(Task):
    """An example gives the vector, or the names of its classes, which stay light."""

    NAME = "labels"
    BALANCE = "labels"
    WEIGHS = True

    @classmethod
    def find(
        cls, features: Mapping[str, Any], masks: Sequence[str], named: Sequence[str]
    ) -> list[str]:
        feature = features.get("labels")
        if not isinstance(feature, tfds.features.Tensor) or feature.np_dtype != np.uint8:
            return []
        return ["labels"] if len(feature.shape) == 1 and feature.shape[0] else []

    @functools.cached_property
    def names(self) -> tuple[str, ...]:
        return self.names_of(self.features[self.feature].shape[0])

    @functools.cached_property
    def titles(self) -> tuple[str, ...]:
        titles = self.traits.class_titles
        has_label = any(isinstance(f, tfds.features.ClassLabel) for f in self.features.values())
        return tuple(titles) if len(titles) == len(self.names) and not has_label else self.names

    @functools.cached_property
    def _numbers(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.names)}

    def _classes(self, value: Any) -> list[int]:
        if isinstance(value, list | tuple | set) and all(isinstance(v, str) for v in value):
            if unknown := sorted(name for name in value if name not in self._numbers):
                raise ValueError(
                    f"its labels hold {quoted(unknown[0])}, which is not one of the classes "
                    f"{listed(self.names)}"
                )
            return sorted({self._numbers[name] for name in value})
        vector = np.asarray(value)
        if vector.shape != (len(self.names),) or ((vector != 0) & (vector != 1)).any():
            raise ValueError(
                f"its labels are {quoted(str(value))}: neither a list of class names, nor 0 or 1 "
                f"for each of the {len(self.names)} classes"
            )
        return np.flatnonzero(vector).tolist()

    def normalise(self, example: Example) -> Example:
        classes = self._classes(example[self.feature]) if self.has_truth(example) else []
        return {self.feature: tuple(self.names[number] for number in classes)}

    def complete(self, example: Example, size: Size) -> Example:
        vector = np.zeros(len(self.names), np.uint8)
        vector[self._classes(example[self.feature])] = 1
        return {self.feature: vector}

    def stratum(self, example: Example, size: Size) -> tuple[int, ...]:
        return self.facts(example)

    def facts(self, example: Example) -> tuple[int, ...]:
        return tuple(np.flatnonzero(example[self.feature]).tolist())

    def summarise(self, facts: Sequence[tuple[int, ...]]) -> dict[str, Any]:
        counts = collections.Counter(number for numbers in facts for number in numbers)
        return {
            "label_counts": [counts[number] for number in range(len(self.names))],
            "without_labels": facts.count(()),
            "with_labels": len(facts) - facts.count(()),
        }

    def batch(self, view: RecordView, targets: Collection[str]) -> Example:
        import tensorflow as tf

        return {"labels": tf.cast(view.record[self.feature], tf.float32)}

    def even_weight(self, record: Example) -> Any:
        """Each class, and having none, shares out an equal weight among its images."""
        import tensorflow as tf

        counts = np.array([*self.summary["label_counts"], self.summary["without_labels"]])
        total = self.summary["with_labels"] + self.summary["without_labels"]
        shares = np.float32(total / np.count_nonzero(counts) / np.maximum(counts, 1))
        labels = tf.cast(record[self.feature], tf.float32)
        return tf.reduce_sum(
            tf.concat([labels, 1 - tf.reduce_max(labels, -1, True)], -1) * shares, -1
        )

    def plain(self, value: np.ndarray) -> tuple[str, ...]:
        return tuple(sorted(self.names[number] for number in np.flatnonzero(value)))

    def caption(self, value: np.ndarray) -> str:
        return ", ".join(self.titles[number] for number in np.flatnonzero(value)) or "No label"

    def scorer(self) -> LabelsScorer:
        return LabelsScorer(Classes(self.names, self.titles), self.traits.separator)
