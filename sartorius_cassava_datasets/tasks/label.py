"""A label: one class for each image."""

from __future__ import annotations

import functools
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import tensorflow_datasets as tfds

from sartorius_cassava_datasets.io.table_values import parse_class, quoted
from sartorius_cassava_datasets.tasks.arrays import as_numbers
from sartorius_cassava_datasets.tasks.classes import Classes
from sartorius_cassava_datasets.tasks.scorers.plain import LabelScorer, class_number
from sartorius_cassava_datasets.tasks.task import Example, RecordView, Size, Task
from sartorius_cassava_datasets.wording import listed


class LabelTask(Task):
    NAME = "label"
    BALANCE = "class"

    @classmethod
    def find(
        cls, features: Mapping[str, Any], masks: Sequence[str], named: Sequence[str]
    ) -> list[str]:
        candidates = [name for name in (named[0], "label", *named[1:]) if name in features]
        return [n for n in candidates if isinstance(features[n], tfds.features.ClassLabel)][:1]

    @functools.cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(self.features[self.feature].names)

    @functools.cached_property
    def titles(self) -> tuple[str, ...]:
        titles = self.traits.class_titles
        return tuple(titles) if len(titles) == len(self.names) else self.names

    def has_truth(self, example: Example) -> bool:
        return example.get(self.feature) not in (None, -1)

    def normalise(self, example: Example) -> Example:
        value = example.get(self.feature)
        try:
            number = self.features[self.feature].encode_example(-1 if value is None else value)
            if number == int(number):
                return {self.feature: int(number)}
        except (KeyError, ValueError, TypeError):
            pass
        raise ValueError(
            f"its {self.feature} is {quoted(str(value))}, which is not one of the classes "
            f"{listed(self.names)}"
        )

    def stratum(self, example: Example, size: Size) -> int:
        return example[self.feature]

    @property
    def targets(self) -> tuple[str, ...]:
        return ("label",)

    def batch(self, view: RecordView, targets: Collection[str]) -> Example:
        import tensorflow as tf

        label = tf.cast(view.record[self.feature], tf.int32)
        return {"label": tf.one_hot(label, len(self.names)) if view.one_hot else label}

    @property
    def truth_features(self) -> tuple[str, ...]:
        return ()  # The table of examples has the class, which saves reading every record.

    def identity(self, truth: Example) -> str:
        return truth["class_name"]

    def caption(self, value: Any) -> str:
        return self.titles[value] if value >= 0 else "Class unknown"

    def scorer(self) -> LabelScorer:
        return LabelScorer(Classes(self.names, self.titles), ordered=self.traits.classes_ordered)


def to_class(value: Any, names: Sequence[str], titles: Sequence[str]) -> int:
    """Takes a class's number, its name, or a score for each class, of which the highest wins."""
    if isinstance(value, str):
        return parse_class(value, names, titles)
    array = as_numbers(value)
    return int(array.argmax()) if array.shape == (len(names),) else class_number(array, len(names))
