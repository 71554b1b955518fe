"""What the report asks of a task: measures, checks of annotations, and checks of predictions."""

from __future__ import annotations

import abc
import collections
import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Generic, Protocol, TypeVar

import numpy as np

from sartorius_cassava_datasets.tasks.outlines import Marks
from sartorius_cassava_datasets.tasks.scoring import Answer, Function, Scorer
from sartorius_cassava_datasets.tasks.task import Example

ROUNDING = 1e-6
OUTLIERS = "more than 1.5 interquartile ranges above the third quartile"


class ClassedImage(Protocol):
    """An image as checks know it."""

    @property
    def class_name(self) -> str: ...


Image = TypeVar("Image", bound=ClassedImage)


@dataclasses.dataclass(frozen=True)
class Suspect:
    """An annotation that is legal, and so is kept, but that deserves a look."""

    kind: str
    detail: str
    instance: int | None = None
    """Its id in the instance map, counted from 1; None for the image's annotation as a whole."""
    severity: float = 0.0
    """Higher is worse, among suspects of one kind."""


@dataclasses.dataclass(frozen=True)
class Measure:
    """A quantity of which the report draws a histogram."""

    name: str
    title: str
    logarithmic: bool = False


@dataclasses.dataclass(frozen=True)
class Audit:
    """The measures and the checks of a task's annotations."""

    keys: tuple[str, ...]
    """The features that the functions below read, beside `original_size`."""
    measures: tuple[Measure, ...]
    checks: Mapping[str, str]
    """Each kind of suspect, with its rule in a sentence."""
    measure: Callable[[Example], Mapping[str, Sequence[float]]]
    find_suspects: Callable[[Example], list[Suspect]]
    draw_suspect: Callable[[Example, int | None], np.ndarray]
    """The (height, width) mask of an instance, at the original size."""
    resized_keys: tuple[str, ...] = ()
    """More features for `find_suspects`, read only from a config that is resized."""
    normal_if_common: tuple[str, ...] = ()
    """Kinds of suspect that are the dataset's nature, and no slip, where many images have them."""


@dataclasses.dataclass(frozen=True)
class FoldTally:
    """How a task's values are spread over the folds."""

    measure: Measure | None
    values: Mapping[str, Sequence[float]]
    """The measure's, by fold."""
    labels: Mapping[str, Mapping[str, int]] = dataclasses.field(default_factory=dict)
    """The number of images, by label and then by fold."""


@dataclasses.dataclass(frozen=True)
class Verdict:
    """How one image's prediction compares with its truth."""

    truth: str
    predicted: str
    error: float
    wrong: bool
    labels: tuple[Any, Any] | None = None
    """The stored label and the predicted one. Masks and objects have none."""
    disputed: Mapping[int, float] = dataclasses.field(default_factory=dict)
    """For each class on which the model differs, its probability for its own choice."""
    blank: bool = False
    """Nothing is true and nothing predicted, which says nothing of the model's usual error."""
    close: bool = False
    mistakes: Mapping[str, int] = dataclasses.field(default_factory=dict)
    """How many it has of each of `PredictionCheck.MISTAKES`."""


class PredictionCheck(abc.ABC, Generic[Answer]):
    """Tells how wrong each prediction is, and when to doubt the truth. It keeps only sums."""

    ERROR: ClassVar[str]
    RULE: ClassVar[str] = f"The error is {OUTLIERS}, among the images of its class."
    UNIT: ClassVar[str] = "images"
    SUGGESTS_LABELS: ClassVar[bool] = True
    """Whether its verdicts have `labels`. If not, its answers are drawn from their `ids`."""
    MISTAKES: ClassVar[Mapping[str, str]] = {}
    """The kinds of mistake that it tells apart, each with its rule in a sentence."""

    def __init__(self, scorer: Scorer[Answer]) -> None:
        self.scorer, self.names = scorer, list(scorer.classes.names)
        self.counts = np.zeros((3, max(len(self.names), 1)), np.int64)
        """For each class: found, true and predicted."""
        self.confusion: collections.Counter[tuple[int, int]] = collections.Counter()
        self.lacks_probabilities = False
        self.label_columns: Sequence[str] = ("label",)
        """Those of a table of labels. Where they are targets' names, `cell` gives a list."""
        self.thresholds = np.array([0.5])
        """Above which a score counts: one for each class, or just one. The report sets them."""

    @abc.abstractmethod
    def verdict(self, truth: Answer, guess: Answer, score: Function) -> Verdict:
        """`score` is a metric of one image. Only masks and objects are judged by it."""

    def doubts(self, verdicts: Mapping[Image, Verdict]) -> Iterator[tuple[Image, object]]:
        """The images whose truth is likely wrong, each with the label that it might have."""
        errors = collections.defaultdict(list)
        for image, verdict in verdicts.items():
            if not verdict.blank:
                errors[image.class_name].append(verdict.error)
        fences = {name: np.percentile(e, [25, 75]) @ [-1.5, 2.5] for name, e in errors.items()}
        for image, verdict in verdicts.items():
            is_far = verdict.wrong and not verdict.close
            if is_far and verdict.error > fences[image.class_name] * (1 + ROUNDING):
                yield image, verdict.labels[1] if verdict.labels else None

    def cell(self, label: Any) -> object:
        """A label as a table of labels holds it."""
        return label

    def ids(self, answer: Answer) -> np.ndarray | None:
        """An answer as a (height, width) map to draw, if it is one."""
        return None

    def marks(self, truth: Answer, guess: Answer) -> tuple[Marks, Marks] | None:
        """What to lay over the image to show its truth, and its prediction."""
        true, predicted = self.ids(truth), self.ids(guess)
        return None if true is None or predicted is None else (true, predicted)
