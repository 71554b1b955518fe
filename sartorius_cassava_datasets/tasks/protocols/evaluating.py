"""How a task is scored and submitted, and how truth from elsewhere stands in for its own."""

from __future__ import annotations

import abc
from collections.abc import Callable, Sequence
from typing import ClassVar

import numpy as np

from sartorius_cassava_datasets.io.tables import Row, Table
from sartorius_cassava_datasets.tasks.protocols.batching import Batched
from sartorius_cassava_datasets.tasks.protocols.storing import Masked
from sartorius_cassava_datasets.tasks.scoring import Scorer
from sartorius_cassava_datasets.tasks.submitting import SampleSubmission, SubmissionLayout, Wishes
from sartorius_cassava_datasets.tasks.task import Task


class Scored(Task):
    """Has metrics, for `score` and `compare`."""

    @abc.abstractmethod
    def scorer(self) -> Scorer:
        """How its predictions are read and scored."""


class Submitted(Scored):
    """Fills a submission, for `write_submission`."""

    @abc.abstractmethod
    def submission_layout(
        self, sample: SampleSubmission, wishes: Wishes
    ) -> SubmissionLayout | None:
        """How an answer fills the sample's columns; None if it cannot."""

    def default_columns(self, wishes: Wishes) -> Sequence[str]:
        """The header where there is no sample to follow."""
        return wishes.own_columns

    def adapt_sample(self, sample: SampleSubmission, wishes: Wishes) -> SampleSubmission:
        """The sample as `submission_layout` is to see it."""
        return sample


class Relabelled(Batched, Scored):
    """Has a value of fixed shape, which `labels=` may replace and `extra=` may supply."""

    ROWS_ADD_UP: ClassVar[bool] = False
    """Whether an image's rows of a table may each add classes. Otherwise they must agree."""

    @abc.abstractmethod
    def label_parser(self, table: Table, column: str) -> Callable[[str], float | np.ndarray]:
        """What reads a cell of this column as the feature's value."""

    def columns_parser(
        self, table: Table, columns: Sequence[str]
    ) -> Callable[[Row], np.ndarray] | None:
        """What reads a row with a column for each of the scorer's classes; None if of shares."""
        return None

    def reordered(self, value: np.ndarray, numbers: Sequence[int]) -> np.ndarray:
        """Another dataset's vector in these classes. `numbers` has one for each of the other's."""
        return np.isin(range(len(self.scorer().classes)), np.compress(value, numbers))


class Mixed(Masked, Batched, Scored):
    """Has masks that `extra=` may supply from a dataset with other classes."""

    @property
    def mask_class_count(self) -> int:
        """How many classes its masks in a batch tell apart."""
        return 1

    def channels_from(
        self, other: Mixed, renumber: Callable[[], Sequence[int]]
    ) -> np.ndarray | None:
        """Bool (the other's channels, its own): which goes into which. None for no change.

        `renumber` gives its own number for each of the other's classes.
        """
        if self.mask_class_count > 1 or other.mask_class_count > 1:
            raise ValueError("its masks have other classes")
        return None
