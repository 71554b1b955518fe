"""How a task shows in pictures and in the report."""

from __future__ import annotations

import abc
from collections.abc import Mapping, Sequence
from typing import (
    TYPE_CHECKING,
    ClassVar,
)

import numpy as np

from sartorius_cassava_datasets.tasks.auditing import Audit, FoldTally, PredictionCheck
from sartorius_cassava_datasets.tasks.protocols.evaluating import Scored
from sartorius_cassava_datasets.tasks.task import Example, Task

if TYPE_CHECKING:
    pass


class Drawn(Task):
    """Shows in the pictures of `scd show`, as words or as an overlay."""

    OVERLAY_NOUN: ClassVar[str] = "classes"
    """What the ids of an overlay count."""

    @property
    def drawn_features(self) -> tuple[str, ...]:
        """What `caption` and `overlay` read. The first gives the overlay its title."""
        return (self.feature,)

    def caption(self, example: Example) -> str:
        """Its value in words, for below a picture."""
        return ""

    def overlay(self, example: Example) -> np.ndarray | None:
        """(height, width) ids to lay over `example["image"]`, with 0 for nothing."""
        return None


class Audited(Task):
    """Has annotations that `scd report` measures and checks."""

    @abc.abstractmethod
    def audit(self) -> Audit: ...


class Tallied(Task):
    """Has a value whose spread over the folds `scd report` shows."""

    @abc.abstractmethod
    def tally(self, by_fold: Mapping[str, Sequence[np.ndarray]]) -> FoldTally:
        """Takes its feature's values in each fold."""


class Reviewed(Scored):
    """Tells `scd report --predictions` how wrong a prediction is, and when to doubt the truth."""

    @abc.abstractmethod
    def prediction_check(self) -> PredictionCheck: ...
