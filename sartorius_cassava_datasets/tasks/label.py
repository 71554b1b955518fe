"""A label: one class for each image."""

from __future__ import annotations

import collections
import dataclasses
import functools
from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np
import tensorflow_datasets as tfds

from sartorius_cassava_datasets.geometry.placement import Size
from sartorius_cassava_datasets.io.table_values import number_in, parse_class, quoted
from sartorius_cassava_datasets.io.tables import Table
from sartorius_cassava_datasets.tasks.arrays import as_numbers
from sartorius_cassava_datasets.tasks.auditing import FoldTally
from sartorius_cassava_datasets.tasks.classes import Classes
from sartorius_cassava_datasets.tasks.classification import (
    class_number,
    columns_layout,
)
from sartorius_cassava_datasets.tasks.column_names import (
    class_named,
)
from sartorius_cassava_datasets.tasks.label_layouts import label_layout, without_unseen
from sartorius_cassava_datasets.tasks.label_scoring import LabelCheck, LabelScorer
from sartorius_cassava_datasets.tasks.protocols.batching import (
    Arrays,
    ArrayView,
    Loaded,
    RecordView,
)
from sartorius_cassava_datasets.tasks.protocols.evaluating import Relabelled, Submitted
from sartorius_cassava_datasets.tasks.protocols.exporting import Cell, Exported
from sartorius_cassava_datasets.tasks.protocols.reporting import Drawn, Reviewed, Tallied
from sartorius_cassava_datasets.tasks.protocols.storing import Batch, Classifying, Stored
from sartorius_cassava_datasets.tasks.scoring import (
    Output,
)
from sartorius_cassava_datasets.tasks.submitting import (
    SampleSubmission,
    SubmissionLayout,
    Wishes,
    class_order,
)
from sartorius_cassava_datasets.tasks.task import Example, Features, Summary
from sartorius_cassava_datasets.wording import listed


class LabelTask(
    Stored[bool], Classifying, Relabelled, Loaded, Submitted, Reviewed, Drawn, Exported
):
    """An example gives its class by name or by number. An image without one stores -1."""

    NAME = "label"
    BALANCE = "class"

    @classmethod
    def find(cls, features: Features, masks: Sequence[str], named: Sequence[str]) -> list[str]:
        for name in (named[0], "label", *named[1:]):
            if isinstance(features.get(name), tfds.features.ClassLabel):
                return [name]
        return []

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
        return (self.key,)

    def batch(self, view: RecordView, targets: Collection[str]) -> Batch:
        import tensorflow as tf

        label = tf.cast(view.record[self.feature], tf.int32)
        return {self.key: tf.one_hot(label, len(self.names)) if view.one_hot else label}

    def load(self, view: ArrayView, targets: Collection[str]) -> Arrays:
        label = np.int32(view.record[self.feature])
        if view.one_hot:
            return {self.key: (np.arange(len(self.names)) == label).astype(np.float32)}
        return {self.key: label}

    @property
    def truth_features(self) -> tuple[str, ...]:
        return ()  # The table of examples has the class, which saves reading every record.

    def identity(self, truth: Example) -> str:
        return truth["class_name"]

    def caption(self, example: Example) -> str:
        number = example[self.feature]
        return self.titles[number] if number >= 0 else "Class unknown"

    def scorer(self) -> LabelScorer:
        return LabelScorer(
            self._classes,
            ordered=self.traits.classes_ordered,
            feature=self.feature if self.truth_features else "",
            in_sample=self._words_of_sample,
        )

    @functools.cached_property
    def _classes(self) -> Classes:
        return Classes(self.names, self.titles)

    @property
    def _words_of_sample(self) -> set[str]:
        """Those in the cells of the sample submission that the build saw."""
        stored = self.summary.get("sample_submission") or {}
        rows = [stored.get("first_row", [])[1:], *stored.get("other_rows", ())]
        return {word for row in rows for cell in row for word in cell.split()}

    def label_parser(self, table: Table, column: str) -> Callable[[str], int]:
        return self._classes.parse

    def prediction_check(self) -> LabelCheck:
        return LabelCheck(self.scorer())

    def cells(self, example: Example) -> Mapping[str, Cell]:
        number = int(example.get(self.feature, -1))
        if number < 0:
            return {self.feature: "", f"{self.feature}_name": ""}
        return {self.feature: number, f"{self.feature}_name": self.names[number]}

    def default_columns(self, wishes: Wishes) -> Sequence[str]:
        has_choice = len(wishes.own_columns) <= 2 and len(self.names) > 1
        if has_choice and wishes.probabilities and not self.scorer().takes_probability:
            return [wishes.own_columns[0], *self.names]
        return wishes.own_columns

    def adapt_sample(self, sample: SampleSubmission, wishes: Wishes) -> SampleSubmission:
        """With the class in the header of a lone probability, where `score` would ask for it."""
        scorer = self.scorer()
        if not wishes.for_score or len(sample.columns) != 2:
            return sample
        if not scorer.takes_probability or scorer.positive:
            return sample
        numbers = list(map(number_in, sample.cells()))
        is_number = wishes.probabilities or (numbers and None not in numbers)
        if not is_number or class_named(sample.columns[1], scorer.classes) is not None:
            return sample
        return dataclasses.replace(
            sample, columns=[sample.columns[0], f"p_{scorer.classes.names[1]}"]
        )

    def submission_layout(
        self, sample: SampleSubmission, wishes: Wishes
    ) -> SubmissionLayout | None:
        scorer = self.scorer()
        if len(self.names) != 2:
            wishes.refuse_positive()
        if order := class_order(scorer.classes, sample.columns[1:]):
            return without_unseen(columns_layout(scorer, order, sample, wishes), scorer)
        return label_layout(scorer, sample, wishes) if len(sample.columns) == 2 else None


class NamedLabelTask(LabelTask, Tallied):
    """A label that `TARGETS` lists. It is read from the records, as there may be several.

    Beside other labels it may be missing, which an example says with -1.
    """

    NAME = "named_label"

    @classmethod
    def find(cls, features: Features, masks: Sequence[str], named: Sequence[str]) -> list[str]:
        return []

    @classmethod
    def can_hold(cls, feature: tfds.features.FeatureConnector) -> bool:
        return isinstance(feature, tfds.features.ClassLabel)

    @property
    def truth_features(self) -> tuple[str, ...]:
        return (self.feature,)

    def facts(self, example: Example) -> bool:
        return example[self.feature] < 0

    def summarise(self, facts: Sequence[bool]) -> Summary:
        is_gap = any(facts) and len(self.traits.targets) > 1
        return {f"{self.feature}_unlabelled": sum(map(int, facts))} if is_gap else {}

    @property
    def has_gaps(self) -> bool:
        return f"{self.feature}_unlabelled" in self.summary

    def identity(self, truth: Example) -> str:
        return self.names[truth[self.feature]] if truth[self.feature] >= 0 else ""

    def caption(self, example: Example) -> str:
        number = example[self.feature]
        return f"{self.feature} {self.titles[number]}" if number >= 0 else ""

    def tally(self, by_fold: Mapping[str, Sequence[np.ndarray]]) -> FoldTally:
        counts = {fold: collections.Counter(map(int, numbers)) for fold, numbers in by_fold.items()}
        labels = {
            f"{self.feature}: {name}": {fold: counts[fold][number] for fold in by_fold}
            for number, name in enumerate(self.names)
        }
        return FoldTally(None, {}, labels)


def to_class(value: Output, names: Sequence[str], titles: Sequence[str]) -> int:
    """Takes a class's number, its name, or a score for each class, of which the highest wins."""
    if isinstance(value, str):
        return parse_class(value, names, titles)
    array = as_numbers(value)
    return int(array.argmax()) if array.shape == (len(names),) else class_number(array, len(names))
