"""Several targets of one kind, such as three labels, as the one target that a dataset has."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.geometry.placement import Size
from sartorius_cassava_datasets.io.table_values import is_missing
from sartorius_cassava_datasets.tasks.array_outputs import NamedArrays
from sartorius_cassava_datasets.tasks.auditing import PredictionCheck
from sartorius_cassava_datasets.tasks.joint_scoring import JointCheck, JointScorer
from sartorius_cassava_datasets.tasks.protocols.batching import (
    Arrays,
    ArrayView,
    Loaded,
    RecordView,
)
from sartorius_cassava_datasets.tasks.protocols.evaluating import Scored, Submitted
from sartorius_cassava_datasets.tasks.protocols.exporting import Cell, Exported
from sartorius_cassava_datasets.tasks.protocols.predicting import JoinOptions, Predicted
from sartorius_cassava_datasets.tasks.protocols.reporting import Reviewed
from sartorius_cassava_datasets.tasks.protocols.storing import Balance, Batch, Classifying, Stored
from sartorius_cassava_datasets.tasks.scoring import Scorer
from sartorius_cassava_datasets.tasks.several_values import SeveralValuesTask
from sartorius_cassava_datasets.tasks.submitting import (
    Rows,
    SampleSubmission,
    SubmissionLayout,
    Wishes,
    class_order,
)
from sartorius_cassava_datasets.tasks.target_layouts import (
    LongSample,
    as_long,
    default_header,
    named_layout,
    rows_layout,
)
from sartorius_cassava_datasets.tasks.target_scoring import TargetsScorer
from sartorius_cassava_datasets.tasks.task import Example, Task, Traits
from sartorius_cassava_datasets.tasks.value import ValueTask
from sartorius_cassava_datasets.tasks.value_scoring import (
    SeveralValuesCheck,
    SeveralValuesScorer,
    numbers_layout,
)

_BALANCES: Mapping[Balance, Balance] = {"class": "classes", "quantile": "quantiles"}


@dataclasses.dataclass(frozen=True)
class SeveralTargets(Stored[None], Loaded, Predicted, Submitted, Reviewed, Exported):
    """`Schema.target` where there are several. It is not among `Schema.tasks`: its parts are."""

    NAME = "targets"

    members: tuple[Task, ...] = ()

    @classmethod
    def of(cls, members: Sequence[Task], traits: Traits) -> SeveralTargets:
        first, title = members[0], ", ".join(task.feature for task in members)
        return cls(title, first.features, traits, first.summary, tuple(members))

    @property
    def parts(self) -> tuple[Task, ...]:
        return self.members

    @property
    def owned(self) -> tuple[str, ...]:
        return tuple(name for task in self.members for name in task.owned)

    def has_truth(self, example: Example) -> bool:
        """An image gives all of them or none. It may give a label as -1, for a missing one."""
        lacking = [task for task in self.members if not task.has_truth(example)]
        if len(lacking) == len(self.members):
            return False
        for task in lacking:
            if not isinstance(task, Classifying) or example.get(task.feature) is None:
                raise ValueError(f"it has no {task.feature}, though it has another target")
        return True

    @property
    def truth_features(self) -> tuple[str, ...]:
        return tuple(name for task in self.members for name in task.truth_features)

    def identity(self, truth: Example) -> object:
        return tuple(task.identity(truth) for task in self.members)

    @property
    def balance(self) -> Balance:
        own = Stored.require(self.members[0], "Choosing folds").balance
        return _BALANCES.get(own, own)

    def stratum(self, example: Example, size: Size) -> tuple[float, ...]:
        stored: list[Stored] = Stored.among(self.members)
        strata = [np.ravel(task.stratum(example, size)) for task in stored]
        if self.balance != "labels":
            return tuple(np.concatenate(strata).tolist())
        counts = [len(task.scorer().classes) for task in Scored.among(self.members)]
        starts = np.cumsum([0, *counts[:-1]])
        return tuple(
            int(start + n) for start, numbers in zip(starts, strata, strict=True) for n in numbers
        )

    @property
    def targets(self) -> tuple[str, ...]:
        return tuple(name for task in Loaded.among(self.members) for name in task.targets)

    def batch_features(self, targets: Collection[str]) -> set[str]:
        return {
            name for task in Loaded.among(self.members) for name in task.batch_features(targets)
        }

    def batch(self, view: RecordView, targets: Collection[str]) -> Batch:
        parts = (task.batch(view, targets) for task in Loaded.among(self.members))
        return {key: value for part in parts for key, value in part.items()}

    def load(self, view: ArrayView, targets: Collection[str]) -> Arrays:
        parts = (task.load(view, targets) for task in Loaded.among(self.members))
        return {key: value for part in parts for key, value in part.items()}

    def supervised(self, batch: Batch, target: str) -> Batch:
        """Those of its targets that the batch holds, by name."""
        if self.has_gaps:
            raise UsageError(
                f"Some of {self.feature} are missing, and as_supervised can leave those out of a "
                "loss only in one vector. Choose one with Preprocess(targets=...), or take dict "
                "batches, which hold NaN there, or -1 for a label."
            )
        return {name: batch[name] for name in self.targets if name in batch}

    @property
    def has_gaps(self) -> bool:
        return any(task.has_gaps for task in Loaded.among(self.members))

    def joiner(self, options: JoinOptions) -> NamedArrays:
        return NamedArrays(self.targets, options)

    @property
    def _numeric(self) -> list[ValueTask | SeveralValuesTask]:
        """Its members if they are numbers, which are scored as one row so that R2 can pool them."""
        return [task for task in self.members if isinstance(task, ValueTask | SeveralValuesTask)]

    def _values_scorer(self) -> SeveralValuesScorer:
        return SeveralValuesScorer(
            {task.feature: task.scorer().classes.names or [task.feature] for task in self._numeric}
        )

    def _joint_scorer(self) -> JointScorer:
        return JointScorer({t.feature: Scored.require(t, "Scoring").scorer() for t in self.members})

    def scorer(self) -> TargetsScorer:
        return self._values_scorer() if self._numeric else self._joint_scorer()

    def prediction_check(self) -> PredictionCheck:
        if self._numeric:
            spreads = [spread for task in self._numeric for spread in task.spreads]
            return SeveralValuesCheck(self._values_scorer(), spreads)
        parts = (Reviewed.require(task, "scd report --predictions") for task in self.members)
        return JointCheck(self._joint_scorer(), [task.prediction_check() for task in parts])

    @property
    def _submitted(self) -> list[Submitted]:
        return [Submitted.require(task, "write_submission") for task in self.members]

    def default_columns(self, wishes: Wishes) -> Sequence[str]:
        """A column for each target; or for each class of each, if one target needs that."""
        scorer, key = self.scorer(), wishes.own_columns[0]
        own = dataclasses.replace(wishes, own_columns=[key, ""])
        if not self._numeric and any(len(t.default_columns(own)) > 2 for t in self._submitted):
            return [key, *scorer.class_columns]
        return default_header(scorer.classes.names, wishes)

    def adapt_sample(self, sample: SampleSubmission, wishes: Wishes) -> SampleSubmission:
        return as_long(sample, self.scorer().classes.names, wishes, self.scorer().row_classes)

    def submission_layout(
        self, sample: SampleSubmission, wishes: Wishes
    ) -> SubmissionLayout | None:
        scorer = self.scorer()
        if self._numeric:
            wishes.refuse_probabilities()
            return named_layout(sample, scorer.classes.names, wishes, numbers_layout)
        if not any(_positive_class(task, wishes) for task in self._submitted):
            wishes.refuse_positive()
        if isinstance(sample, LongSample) and len(sample.columns) > 2:
            return self._class_rows_layout(wishes, sample)
        if len(sample.columns) - 1 == len(scorer.class_columns) > len(self.members):
            by_class = functools.partial(self._class_columns_layout, wishes)
            return named_layout(sample, scorer.class_columns, wishes, by_class)
        by_target = functools.partial(self._labels_layout, wishes, isinstance(sample, LongSample))
        return named_layout(sample, scorer.classes.names, wishes, by_target)

    def _labels_layout(
        self, wishes: Wishes, is_long: bool, order: Sequence[int], sample: SampleSubmission
    ) -> SubmissionLayout | None:
        """Each label fills its column as if it were the only one."""
        tasks = {number: self._submitted[number] for number in order}
        scorers = {number: task.scorer() for number, task in tasks.items()}
        if is_long and not all(
            is_missing(cell) or any(_reads(scorer, cell) for scorer in scorers.values())
            for cell in sample.cells()
        ):
            return None
        has_binary = any(len(scorer.classes) == 2 for scorer in scorers.values())
        layouts = {}
        for place, (number, task) in enumerate(tasks.items()):
            shown = list(dict.fromkeys(sample.cells(place)))
            if is_long:
                shown = _telling_cell(scorers[number], shown)
            columns = [sample.columns[0], sample.columns[1 + place]]
            own = SampleSubmission(columns, rows=[[cell] for cell in shown])
            asked = dataclasses.replace(
                wishes, positive=_positive_class(task, wishes), sample_names={}
            )
            if has_binary and len(scorers[number].classes) > 2:  # One cell holds only its class.
                asked = dataclasses.replace(asked, probabilities=None)
            if (layout := task.submission_layout(own, asked)) is None:
                return None
            layouts[number] = layout
        return SubmissionLayout(
            lambda answers: [[layout.fill(answers[n])[0][0] for n, layout in layouts.items()]]
        )

    def _class_columns_layout(
        self, wishes: Wishes, order: Sequence[int], sample: SampleSubmission
    ) -> SubmissionLayout | None:
        """A probability for each class of each label."""
        if (layouts := self._probability_layouts(wishes)) is None:
            return None

        def fill(answers: Sequence[object]) -> Rows:
            pairs = zip(layouts, answers, strict=True)
            cells = [cell for layout, answer in pairs for cell in layout.fill(answer)[0]]
            return [[cells[number] for number in order]]

        return SubmissionLayout(fill)

    def _class_rows_layout(self, wishes: Wishes, sample: LongSample) -> SubmissionLayout | None:
        """A row for each label, with a probability for each class that any of them has."""
        scorer = self._joint_scorer()
        order = class_order(scorer.row_classes, sample.columns[1:])
        if order is None or (layouts := self._probability_layouts(wishes)) is None:
            return None

        def cells(answers: Sequence[object], number: int) -> list[object]:
            own = layouts[number].fill(answers[number])[0]
            by_class = dict(zip(scorer.row_places[number], own, strict=True))
            return [by_class.get(place, 0) for place in order]

        return rows_layout(sample, len(layouts), lambda a: [cells(a, n) for n in sample.order])

    def _probability_layouts(self, wishes: Wishes) -> list[SubmissionLayout] | None:
        """For each label, that of a column for each of its classes."""
        layouts, asked = [], dataclasses.replace(wishes, positive=None, sample_names={})
        for task in self._submitted:
            own = SampleSubmission([wishes.own_columns[0], *task.scorer().classes.names])
            if (layout := task.submission_layout(own, asked)) is None:
                return None
            layouts.append(layout)
        return layouts

    @property
    def exported_features(self) -> tuple[str, ...]:
        return tuple(n for task in Exported.among(self.members) for n in task.exported_features)

    def cells(self, example: Example) -> Mapping[str, Cell]:
        parts = (task.cells(example) for task in Exported.among(self.members))
        return {column: cell for part in parts for column, cell in part.items()}


def _positive_class(task: Submitted, wishes: Wishes) -> str | None:
    """`positive` may list a class for each label of two classes, with commas between them."""
    classes = task.scorer().classes
    asked = [name.strip() for name in str(wishes.positive or "").split(",")]
    return next((name for name in asked if len(classes) == 2 and name in classes), None)


def _telling_cell(scorer: Scorer, cells: Sequence[str]) -> list[str]:
    """One that shows a label's form, from a column with all labels' cells; or none.

    A whole number tells least, since it may well be another label's.
    """
    readable = [cell for cell in cells if _reads(scorer, cell)]
    return [min(readable, key=str.isdigit)] if readable else []


def _reads(scorer: Scorer, cell: str) -> bool:
    try:
        scorer.parse(cell, (0, 0))
    except ValueError:
        return False
    return True
