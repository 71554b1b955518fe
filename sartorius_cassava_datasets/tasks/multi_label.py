"""Several labels: any number of classes for each image, stored as 0 or 1 for each class."""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import tensorflow_datasets as tfds

from sartorius_cassava_datasets.geometry.placement import Size
from sartorius_cassava_datasets.io.table_labels import listed_items, split_labels
from sartorius_cassava_datasets.io.table_values import is_missing, number_in, quoted
from sartorius_cassava_datasets.io.tables import Table
from sartorius_cassava_datasets.tasks.arrays import as_numbers, check_probabilities
from sartorius_cassava_datasets.tasks.auditing import FoldTally, Image, Measure, Verdict
from sartorius_cassava_datasets.tasks.classes import Classes
from sartorius_cassava_datasets.tasks.classification import (
    ClassCheck,
    ClassScorer,
    Guess,
    columns_layout,
    listed_numbers,
    may_stand_in,
    mean_auc,
    separator_in,
)
from sartorius_cassava_datasets.tasks.label_sweeps import labels_sweep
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
from sartorius_cassava_datasets.tasks.scoring import (
    Function,
    Metric,
    Output,
    f_beta,
    flag_or_number,
    sklearn_metric,
)
from sartorius_cassava_datasets.tasks.submitting import (
    SampleSubmission,
    SubmissionLayout,
    Wishes,
    class_order,
    class_spellings,
)
from sartorius_cassava_datasets.tasks.sweeps import Sweep
from sartorius_cassava_datasets.tasks.target_layouts import LongSample, as_long, named_layout
from sartorius_cassava_datasets.tasks.target_scoring import RowScorer
from sartorius_cassava_datasets.tasks.task import Example, Features, Summary
from sartorius_cassava_datasets.wording import listed

if TYPE_CHECKING:
    import tensorflow as tf


class MultiLabelTask(
    Stored[tuple[int, ...]],
    Weighted,
    Relabelled,
    Loaded,
    Submitted,
    Reviewed,
    Drawn,
    Tallied,
    Exported,
):
    """An example gives the vector, or the names of its classes, which stay light."""

    NAME = "labels"
    BALANCE = "labels"
    ROWS_ADD_UP = True

    @classmethod
    def find(cls, features: Features, masks: Sequence[str], named: Sequence[str]) -> list[str]:
        return ["labels"] if cls.can_hold(features.get("labels")) else []

    @classmethod
    def can_hold(cls, feature: tfds.features.FeatureConnector) -> bool:
        if not isinstance(feature, tfds.features.Tensor) or feature.np_dtype != np.uint8:
            return False
        return len(feature.shape) == 1 and bool(feature.shape[0])

    @functools.cached_property
    def names(self) -> tuple[str, ...]:
        return self.traits.class_names(self.features[self.feature].shape[0])

    @functools.cached_property
    def titles(self) -> tuple[str, ...]:
        titles = self.traits.class_titles
        has_label = any(isinstance(f, tfds.features.ClassLabel) for f in self.features.values())
        has_label &= "class_titles" not in self.traits.targets.get(self.feature, ())
        return tuple(titles) if len(titles) == len(self.names) and not has_label else self.names

    @functools.cached_property
    def _numbers(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.names)}

    @property
    def _prefix(self) -> str:
        """Keeps its entries in the summary and in the report apart from those of another."""
        return "" if self.feature == self.NAME else f"{self.feature}: "

    def _classes(self, value: object) -> list[int]:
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

    def summarise(self, facts: Sequence[tuple[int, ...]]) -> Summary:
        counts = collections.Counter(number for numbers in facts for number in numbers)
        return {
            f"{self._prefix}label_counts": [counts[number] for number in range(len(self.names))],
            f"{self._prefix}without_labels": facts.count(()),
            f"{self._prefix}with_labels": len(facts) - facts.count(()),
        }

    def batch(self, view: RecordView, targets: Collection[str]) -> Batch:
        import tensorflow as tf

        return {self.feature: tf.cast(view.record[self.feature], tf.float32)}

    def load(self, view: ArrayView, targets: Collection[str]) -> Arrays:
        return {self.feature: view.record[self.feature].astype(np.float32)}

    @property
    def _weight_shares(self) -> np.ndarray:
        """Each class, and having none, shares out an equal weight among its images."""
        counts = np.array(
            [
                *self.summary[f"{self._prefix}label_counts"],
                self.summary[f"{self._prefix}without_labels"],
            ]
        )
        total = (
            self.summary[f"{self._prefix}with_labels"]
            + self.summary[f"{self._prefix}without_labels"]
        )
        return (total / np.count_nonzero(counts) / np.maximum(counts, 1)).astype(np.float32)

    def loaded_weight(self, example: Example) -> float:
        labels = example[self.feature].astype(np.float32)
        return float(np.append(labels, 1 - labels.max()) @ self._weight_shares)

    def even_weight(self, record: Batch) -> tf.Tensor:
        import tensorflow as tf

        labels = tf.cast(record[self.feature], tf.float32)
        return tf.reduce_sum(
            tf.concat([labels, 1 - tf.reduce_max(labels, -1, True)], -1) * self._weight_shares, -1
        )

    def frame_cell(self, value: np.ndarray) -> tuple[str, ...]:
        return tuple(sorted(self.names[number] for number in np.flatnonzero(value)))

    def identity(self, truth: Example) -> object:
        return self.frame_cell(truth[self.feature])

    def caption(self, example: Example) -> str:
        value = example[self.feature]
        return ", ".join(self.titles[number] for number in np.flatnonzero(value)) or "No label"

    def scorer(self) -> LabelsScorer:
        return LabelsScorer(Classes(self.names, self.titles), self.traits.separator, self.feature)

    def label_parser(self, table: Table, column: str) -> Callable[[str], np.ndarray]:
        classes = Classes(self.names, self.titles)
        return lambda text: _given_labels(text, classes, self.traits.separator)

    def prediction_check(self) -> LabelsCheck:
        return LabelsCheck(self.scorer())

    def tally(self, by_fold: Mapping[str, Sequence[np.ndarray]]) -> FoldTally:
        per_image = {
            fold: [int(np.count_nonzero(v)) for v in vectors] for fold, vectors in by_fold.items()
        }
        totals = {fold: np.count_nonzero(vectors, axis=0) for fold, vectors in by_fold.items()}
        labels = {
            self._prefix + name: {fold: int(totals[fold][number]) for fold in by_fold}
            for number, name in enumerate(self.names)
        }
        return FoldTally(
            Measure(f"{self.feature}_per_image", f"{self._prefix}Labels of an image, by fold"),
            per_image,
            labels,
        )

    def cells(self, example: Example) -> Mapping[str, Cell]:
        vector = example.get(self.feature)
        return {
            f"{self.feature}/{name}": "" if vector is None else int(vector[number])
            for number, name in enumerate(self.names)
        }

    def default_columns(self, wishes: Wishes) -> Sequence[str]:
        has_choice = len(wishes.own_columns) <= 2 and len(self.names) > 1
        cannot_be_listed = any(self.traits.separator in name for name in self.names)
        if has_choice and (wishes.probabilities or cannot_be_listed):
            return [wishes.own_columns[0], *self.names]
        return wishes.own_columns

    def adapt_sample(self, sample: SampleSubmission, wishes: Wishes) -> SampleSubmission:
        return as_long(sample, self.names, wishes) if len(self.names) > 1 else sample

    def submission_layout(
        self, sample: SampleSubmission, wishes: Wishes
    ) -> SubmissionLayout | None:
        wishes.refuse_positive()
        scorer = self.scorer()
        by_class = functools.partial(columns_layout, scorer, wishes=wishes)
        if isinstance(sample, LongSample) or (wishes.sample_names and len(self.names) > 1):
            return named_layout(sample, self.names, wishes, by_class)
        if order := class_order(scorer.classes, sample.columns[1:]):
            return by_class(order, sample)
        if len(sample.columns) != 2 or wishes.probabilities:
            return None
        shown = [cell for cell in sample.cells() if not is_missing(cell)]
        return _labels_layout(scorer, shown, wishes)


def _given_labels(text: str, classes: Classes, separator: str) -> np.ndarray:
    """A cell lists its classes, or holds a number from 0 to 1 for each, as in [0, 1, 0]."""
    items = split_labels(text, separator)
    numbers = [number for number in map(number_in, items) if number is not None]
    is_vector = (
        len(numbers) == len(items) == len(classes) and 0 <= min(numbers) <= max(numbers) <= 1
    )
    # Of two classes, "0 1" names both.
    names_all = len(classes) <= 2 and (set(numbers) == set(classes.values) or "[" not in text)
    if is_vector and not names_all:
        return np.array(numbers, np.float32)
    return np.isin(range(len(classes)), classes.parse_several(text, separator)).astype(np.float32)


class LabelsScorer(ClassScorer, RowScorer[Guess]):
    """Reads a list of names, or a probability for each class."""

    DEFAULT_METRIC = "f1"
    COLUMNS = ("image_id", "labels")

    def __init__(self, classes: Classes, separator: str = " ", feature: str = "labels") -> None:
        super().__init__(classes)
        self.separator, self._feature = separator, feature

    def truth(self, example: Example) -> Guess:
        return Guess(example[self._feature], example[self._feature])

    def accept(self, output: Output, size: Size, thresholds: np.ndarray) -> Guess:
        if isinstance(output, list | tuple | set) and all(isinstance(v, str) for v in output):
            decided = np.zeros(len(self.classes), np.uint8)
            decided[[self.classes.parse(name) for name in output]] = 1
            return Guess(decided)
        array = as_numbers(output)
        if array.shape != (len(self.classes),):
            raise ValueError(
                f"its shape is {array.shape}: not a list of names, nor a probability for each of "
                f"the {len(self.classes)} classes"
            )
        check_probabilities(array)
        # A copy, since a generator may fill one buffer again and again.
        scores = array.clip(0, 1).astype(array.dtype if array.dtype.kind == "f" else np.uint8)
        return Guess((scores > thresholds).view(np.uint8), scores)

    def parse(self, text: str, size: Size) -> Output:
        if text in self.classes:
            return [text]
        scores = listed_numbers(text)
        if scores is not None and len(scores) == len(self.classes) and scores.max() <= 1:
            return scores
        return [self.classes.names[n] for n in self.classes.parse_several(text, self.separator)]

    def parse_row(self, number: int, text: str, size: Size) -> float:
        return flag_or_number(text)

    def metrics(self, beta: float) -> dict[str, Metric]:
        def image_f(truth: Guess, guess: Guess) -> float:
            hits = int(np.count_nonzero(truth.decided & guess.decided))
            true, predicted = (int(np.count_nonzero(side.decided)) for side in (truth, guess))
            return f_beta(hits, true, predicted, beta=beta)

        def cells_log_loss(truths: np.ndarray, scores: np.ndarray) -> float:
            return sklearn_metric(
                "log_loss", truths.ravel(), scores.ravel().astype(float), labels=[0, 1]
            )

        return {
            "f<beta>": Metric(f"mean F{beta:g}", image_f),
            **self._pooled_f(beta),
            "accuracy": Metric("accuracy", lambda t, g: float((t.decided == g.decided).all())),
            "auc": self.custom_metric("mean AUC", mean_auc),
            "log_loss": self.custom_metric("log loss", cells_log_loss),
        }

    def sweep(self, choice: str | None) -> Sweep[Guess]:
        return labels_sweep(self, choice)

    def custom_metric(self, title: str, function: Function) -> Metric:
        return Metric(title, lambda truth, guess: (truth.decided, self.scores(guess)), function)


class LabelsCheck(ClassCheck):
    """Doubts each of an image's labels on its own."""

    ERROR = "The error is the sum, over the wrong labels, of the probability of the wrong choice."
    RULE = f"{ClassCheck.RULE} A label is taken away only if its recall is a half or more."
    _MOST_NAMED = 12

    def verdict(self, truth: Guess, guess: Guess, score: Function) -> Verdict:
        scores, has, gets = self._probabilities(guess), truth.decided != 0, guess.decided != 0
        self.counts += [has & gets, has, gets]
        self._sums += [[(1 - scores) * ~has, ~has], [scores * has, has]]
        held, chosen = (np.flatnonzero(side.decided).tolist() for side in (truth, guess))
        disputed = {n: abs((n in held) - scores[n]) for n in sorted({*held} ^ {*chosen})}

        def text(numbers: list[int]) -> str:
            names = [self._named(n, guess, scores) for n in numbers[: self._MOST_NAMED]]
            rest = len(numbers) - len(names)
            more = f" and {rest:,} more" if rest else ""
            return ", ".join(names) + more if names else "no label"

        error = float(sum(disputed.values()))
        return Verdict(text(held), text(chosen), error, bool(disputed), (held, chosen), disputed)

    def doubts(self, verdicts: Mapping[Image, Verdict]) -> Iterator[tuple[Image, list[int]]]:
        # A model is always sure of the absence of a rare label that it never learnt.
        learnt = 2 * self.counts[0] >= self.counts[1]
        for image, held, sure in self._sure(verdicts):
            if changed := {n for n in sure if learnt[n] or n not in held}:
                yield image, sorted({*held} ^ changed)

    def cell(self, label: list[int]) -> str:
        return " ".join(map(self._word, label))

    def _word(self, number: int) -> str:
        """Spaces part the labels, so a name that holds one needs another spelling."""
        word = "_".join(self.names[number].split())
        return word if self.scorer.classes.find(word) == number else str(number)


def _labels_layout(
    scorer: LabelsScorer, shown: Sequence[str], wishes: Wishes
) -> SubmissionLayout | None:
    classes = scorer.classes
    separator = separator_in(classes, shown, scorer.separator) or scorer.separator
    cells = [cell.split(separator) for cell in shown]
    parts = [part for cell in cells for part in cell]
    if any(len(set(cell)) < len(cell) for cell in cells):  # No list names a class twice.
        are_flags = set(parts) <= {"0", "1"} and {len(cell) for cell in cells} == {len(classes)}
        if not are_flags or wishes.for_score:
            return None
        return SubmissionLayout(lambda guess: [[separator.join(map(str, guess.decided))]])
    spellings = class_spellings(classes, parts)
    unknown = [part for part in parts if classes.find(part) is None]
    if spellings is None or not may_stand_in(unknown, classes):
        return None
    if any(listed_items(cell) is not None for cell in shown):
        return None
    if any(separator in text for text in spellings):
        return None
    return SubmissionLayout(
        lambda guess: [[separator.join(spellings[n] for n in guess.decided.nonzero()[0])]]
    )
