"""How a task shows in pictures and in the report."""

from __future__ import annotations

import abc
from collections.abc import Mapping, Sequence
from typing import ClassVar

import numpy as np

from sartorius_cassava_datasets.tasks.auditing import Audit, FoldTally, PredictionCheck
from sartorius_cassava_datasets.tasks.outlines import Marks
from sartorius_cassava_datasets.tasks.protocols.evaluating import Scored
from sartorius_cassava_datasets.tasks.task import Example, Task


class Drawn(Task):
    """Shows in the pictures of `scd show`, as words or as an overlay."""

    OVERLAY_NOUN: ClassVar[str] = "classes"
    """What the ids or the outlines of an overlay count."""

    @property
    def drawn_features(self) -> tuple[str, ...]:
        """What `caption` and `overlay` read. The first gives the overlay its title."""
        return (self.feature,)

    def caption(self, example: Example) -> str:
        """Its value in words, for below a picture."""
        return ""

    def overlay(self, example: Example) -> Marks | None:
        """What to lay over `example["image"]`: ids or outlines."""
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

    def tallies(self, by_fold: Mapping[str, Sequence[np.ndarray]]) -> Sequence[FoldTally]:
        """All that the report shows, for a task with more than one measure."""
        return [self.tally(by_fold)]


class Reviewed(Scored):
    """Tells `scd report --predictions` how wrong a prediction is, and when to doubt the truth."""

    @abc.abstractmethod
    def prediction_check(self) -> PredictionCheck: ...
