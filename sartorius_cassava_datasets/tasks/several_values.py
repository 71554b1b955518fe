"""Several values: a number under each of some names, any of which an image may lack."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np
import tensorflow_datasets as tfds

from sartorius_cassava_datasets.geometry.placement import Size
from sartorius_cassava_datasets.io.table_labels import listed_items
from sartorius_cassava_datasets.io.table_values import is_missing, parse_float, quoted
from sartorius_cassava_datasets.io.tables import Row, Table
from sartorius_cassava_datasets.tasks.array_outputs import NamedArrays
from sartorius_cassava_datasets.tasks.auditing import FoldTally, Measure
from sartorius_cassava_datasets.tasks.protocols.batching import (
    Arrays,
    ArrayView,
    Loaded,
    RecordView,
)
from sartorius_cassava_datasets.tasks.protocols.evaluating import Relabelled, Submitted
from sartorius_cassava_datasets.tasks.protocols.exporting import Cell, Exported
from sartorius_cassava_datasets.tasks.protocols.predicting import JoinOptions, Predicted
from sartorius_cassava_datasets.tasks.protocols.reporting import Drawn, Reviewed, Tallied
from sartorius_cassava_datasets.tasks.protocols.storing import Batch, Stored
from sartorius_cassava_datasets.tasks.submitting import SampleSubmission, SubmissionLayout, Wishes
from sartorius_cassava_datasets.tasks.target_layouts import as_long, default_header, named_layout
from sartorius_cassava_datasets.tasks.task import Example, Features, Summary
from sartorius_cassava_datasets.tasks.value import LARGEST, number_parser
from sartorius_cassava_datasets.tasks.value_scoring import (
    SeveralValuesCheck,
    SeveralValuesScorer,
    as_stored,
    numbers_layout,
)
from sartorius_cassava_datasets.wording import listed


class SeveralValuesTask(
    Stored[np.ndarray], Relabelled, Loaded, Predicted, Submitted, Reviewed, Drawn, Tallied, Exported
):
    """An example gives its numbers in order, or by name. A missing one is stored as NaN."""

    NAME = "values"
    BALANCE = "quantiles"

    @classmethod
    def find(cls, features: Features, masks: Sequence[str], named: Sequence[str]) -> list[str]:
        return []  # A vector may as well be an embedding, so only `TARGETS` makes it a target.

    @classmethod
    def can_hold(cls, feature: tfds.features.FeatureConnector) -> bool:
        if not isinstance(feature, tfds.features.Tensor) or feature.np_dtype != np.float32:
            return False
        return len(feature.shape) == 1 and bool(feature.shape[0])

    @functools.cached_property
    def names(self) -> tuple[str, ...]:
        return self.traits.class_names(self.features[self.feature].shape[0])

    def _numbers(self, example: Example) -> np.ndarray:
        given = example.get(self.feature)
        if given is None:
            return np.full(len(self.names), np.nan, np.float32)
        if isinstance(given, Mapping):
            if unknown := [name for name in given if name not in self.names]:
                raise ValueError(
                    f"its {self.feature} hold {quoted(str(unknown[0]))}, which is not one of "
                    f"{listed(self.names)}"
                )
            given = [given.get(name) for name in self.names]
        try:
            numbers = np.array(given, np.float64)
            if numbers.shape == (len(self.names),) and not (np.abs(numbers) > LARGEST).any():
                return numbers.astype(np.float32)
        except (ValueError, TypeError, OverflowError):
            pass
        raise ValueError(
            f"its {self.feature} are {quoted(str(given))}, not a finite float32 or NaN for each "
            f"of {listed(self.names)}"
        )

    def has_truth(self, example: Example) -> bool:
        try:
            return not np.isnan(self._numbers(example)).all()
        except ValueError:  # They are yet to be worked out, or `normalise` will refuse them.
            return True

    def normalise(self, example: Example) -> Example:
        return {self.feature: tuple(self._numbers(example).tolist())}

    def complete(self, example: Example, size: Size) -> Example:
        return {self.feature: self._numbers(example)}

    def stratum(self, example: Example, size: Size) -> tuple[float, ...]:
        return tuple(self._numbers(example).tolist())

    def facts(self, example: Example) -> np.ndarray:
        return self._numbers(example)

    def summarise(self, facts: Sequence[np.ndarray]) -> Summary:
        columns = np.array(facts, np.float64).reshape(-1, len(self.names)).T
        known = [column[~np.isnan(column)] for column in columns]
        return {
            f"{self.feature}_missing": [len(facts) - len(column) for column in known],
            f"{self.feature}_spreads": [as_stored(own.std()) if len(own) else 0 for own in known],
        }

    @property
    def spreads(self) -> Sequence[float]:
        """Each value's standard deviation."""
        return self.summary[f"{self.feature}_spreads"]

    @property
    def has_gaps(self) -> bool:
        return any(self.summary.get(f"{self.feature}_missing", ()))

    def batch(self, view: RecordView, targets: Collection[str]) -> Batch:
        return {self.feature: view.record[self.feature]}

    def load(self, view: ArrayView, targets: Collection[str]) -> Arrays:
        return {self.feature: view.record[self.feature]}

    def _known(self, values: np.ndarray) -> dict[str, float]:
        pairs = zip(self.names, np.asarray(values).tolist(), strict=True)
        return {name: value for name, value in pairs if not math.isnan(value)}

    def identity(self, truth: Example) -> object:
        return tuple(sorted(self._known(truth[self.feature]).items()))

    def caption(self, example: Example) -> str:
        return ", ".join(f"{n} {v:.4g}" for n, v in self._known(example[self.feature]).items())

    def joiner(self, options: JoinOptions) -> NamedArrays:
        return NamedArrays(self.names, options)

    def scorer(self) -> SeveralValuesScorer:
        return SeveralValuesScorer({self.feature: self.names})

    def label_parser(self, table: Table, column: str) -> Callable[[str], np.ndarray]:
        """A cell lists the values in order, as `to_frame` gives them."""

        def parse(text: str) -> np.ndarray:
            items = listed_items(f"[{text.strip('()[]')}]") or []
            numbers = [math.nan if is_missing(item) else parse_float(item) for item in items]
            return self._given(numbers)

        return parse

    def columns_parser(self, table: Table, columns: Sequence[str]) -> Callable[[Row], np.ndarray]:
        parsers = {column: number_parser(table, column) for column in columns}
        return lambda row: self._given(
            [
                math.nan if is_missing(row[name]) else read(row[name])
                for name, read in parsers.items()
            ]
        )

    def _given(self, numbers: Sequence[float]) -> np.ndarray:
        if np.isnan(values := self._numbers({self.feature: numbers})).all():
            raise ValueError(f"it has none of {listed(self.names)}")
        return values

    def reordered(self, value: np.ndarray, numbers: Sequence[int]) -> np.ndarray:
        own, places = np.full(len(self.names), np.nan, np.float32), np.array(numbers)
        own[places[places >= 0]] = value[places >= 0]
        return own

    def prediction_check(self) -> SeveralValuesCheck:
        return SeveralValuesCheck(self.scorer(), self.spreads)

    def default_columns(self, wishes: Wishes) -> Sequence[str]:
        return default_header(self.names, wishes)

    def adapt_sample(self, sample: SampleSubmission, wishes: Wishes) -> SampleSubmission:
        return as_long(sample, self.names, wishes)

    def submission_layout(
        self, sample: SampleSubmission, wishes: Wishes
    ) -> SubmissionLayout | None:
        wishes.refuse_probabilities()
        return named_layout(sample, self.names, wishes, numbers_layout)

    def tally(self, by_fold: Mapping[str, Sequence[np.ndarray]]) -> FoldTally:
        """How many images have each value."""
        known = {fold: (~np.isnan(rows)).sum(axis=0) for fold, rows in by_fold.items()}
        labels = {
            name: {fold: int(counts[place]) for fold, counts in known.items()}
            for place, name in enumerate(self.names)
        }
        return FoldTally(None, {}, labels)

    def tallies(self, by_fold: Mapping[str, Sequence[np.ndarray]]) -> Sequence[FoldTally]:
        spreads = [
            FoldTally(
                Measure(name, f"The {name}, by fold"),
                {
                    fold: [float(row[place]) for row in rows if not np.isnan(row[place])]
                    for fold, rows in by_fold.items()
                },
            )
            for place, name in enumerate(self.names)
        ]
        lacks_some = any(np.isnan(rows).any() for rows in by_fold.values())
        return [self.tally(by_fold), *spreads] if lacks_some else spreads

    def cells(self, example: Example) -> Mapping[str, Cell]:
        known = self._known(self._numbers(example))
        return {
            f"{self.feature}/{n}": as_stored(known[n]) if n in known else "" for n in self.names
        }

    def frame_cell(self, value: np.ndarray) -> tuple[float, ...]:
        return tuple(value.tolist())
