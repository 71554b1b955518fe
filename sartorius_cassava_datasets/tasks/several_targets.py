"""Several targets of one kind, such as three labels, as the one target that a dataset has."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from sartorius_cassava_datasets.geometry.placement import Size
from sartorius_cassava_datasets.tasks.protocols.batching import (
    Arrays,
    ArrayView,
    Loaded,
    RecordView,
)
from sartorius_cassava_datasets.tasks.protocols.evaluating import Scored
from sartorius_cassava_datasets.tasks.protocols.exporting import Cell, Exported
from sartorius_cassava_datasets.tasks.protocols.storing import Balance, Batch, Stored
from sartorius_cassava_datasets.tasks.task import Example, Task, Traits

_BALANCES: Mapping[Balance, Balance] = {"class": "classes", "quantile": "quantiles"}


@dataclasses.dataclass(frozen=True)
class SeveralTargets(Stored[None], Loaded, Exported):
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
        """An image has all of them or none, since a loss would take a blank for a class."""
        lacking = [task.feature for task in self.members if not task.has_truth(example)]
        if 0 < len(lacking) < len(self.members):
            raise ValueError(f"it has no {lacking[0]}, though it has another target")
        return not lacking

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
        strata = [np.ravel(task.stratum(example, size)) for task in Stored.among(self.members)]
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
        return {name: batch[name] for name in self.targets if name in batch}

    @property
    def exported_features(self) -> tuple[str, ...]:
        return tuple(n for task in Exported.among(self.members) for n in task.exported_features)

    def cells(self, example: Example) -> Mapping[str, Cell]:
        parts = (task.cells(example) for task in Exported.among(self.members))
        return {column: cell for part in parts for column, cell in part.items()}
