"""What scoring asks of a task. An *answer* is one image's truth or prediction, once it is read."""

from __future__ import annotations

import abc
import copy
import dataclasses
import re
from collections.abc import Callable, Collection, Mapping, Sequence, Set
from typing import Any, ClassVar, Generic, Literal, Self, TypeAlias, TypeVar

import numpy as np
import numpy.typing as npt

from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.geometry.placement import Size
from sartorius_cassava_datasets.io.table_labels import flag_in, listed_items
from sartorius_cassava_datasets.io.table_values import parse_float
from sartorius_cassava_datasets.tasks.classes import Classes
from sartorius_cassava_datasets.tasks.sweeps import Sweep
from sartorius_cassava_datasets.tasks.task import Example
from sartorius_cassava_datasets.tasks.totals import Function as Function
from sartorius_cassava_datasets.tasks.totals import Metric as Metric

Answer = TypeVar("Answer")
Output: TypeAlias = npt.ArrayLike | Collection[object]
"""What a model gives for one image: any framework's array, a list of names or masks, or a dict."""
Weights = Sequence[float] | Mapping[str, float]
"""One for each target: in their order, or by their names."""
IouThresholds = float | str | Sequence[float]
Reduce = Callable[[np.ndarray], np.ndarray]
"""From the numbers of a study's images, (images, ...), to the study's, (...)."""

Part = tuple[int, Any]
"""The class that a cell is about, or `ANY_CLASS`, and what `parse` gave for it."""
ANY_CLASS = -1
_BETA = re.compile(r"(?<![a-z])f(?![0.]*$)([0-9]{1,3}(\.[0-9]+)?)$")


@dataclasses.dataclass(frozen=True)
class ScoreSettings:
    """What the caller of `score` asks for, beside the metric. The scorer checks what it takes."""

    weights: Weights | None = None
    iou_thresholds: IouThresholds | None = None
    box_format: str | None = None
    has_threshold: bool = False
    """Whether the caller gave a threshold, which is a wish for decisions and not probabilities."""
    is_sweep: bool = False
    """Whether answers are read for a `Sweep`, and so must keep their scores."""
    sought: str = ""
    """A class or a column's name, which may say whose probability a study's images pool."""


@dataclasses.dataclass(frozen=True)
class CellForm:
    """How a task's predictions lie in a table."""

    pattern: re.Pattern[str] = re.compile(r"\d")
    """A column in which this is found may hold predictions, even if they cannot be read."""
    are_numbers: bool = True
    """Whether a cell that is one number means that number. If not, cells have a form of their own,
    which tells a column of predictions from any other."""
    may_be_blank: bool = False
    """Whether an empty cell predicts that nothing is there."""
    row_per_class: bool = False
    """Whether a column may say which class each of an image's rows is about."""
    row_per_object: bool = False
    """Whether an image may have any number of rows."""
    noun: str = ""
    """What cells are filled with, for the message about a sample that does not fit."""


@dataclasses.dataclass(frozen=True)
class ListedImage:
    """An image of the split, as a `ResultsFile` sees it."""

    image_id: str
    index: int
    size: Size
    stored_size: Size
    """That of the whole image in this config."""
    has_truth: bool
    read: Callable[[Collection[str]], Example]
    """Gives some of its stored features."""


class ResultsFile(abc.ABC, Generic[Answer]):
    """All images' predictions in one file that is not a table, such as COCO's results."""

    SUFFIX: ClassVar[str]
    """The files whose names end so are read and written by it."""

    @abc.abstractmethod
    def read(self, data: bytes, file: str, images: Sequence[ListedImage]) -> Mapping[str, Output]:
        """The output for each of the images, by its `image_id`. Raises DataError."""

    def unpack(self, content: object, images: Sequence[ListedImage]) -> Mapping[str, Output] | None:
        """`read` for such a file's content in memory. None for predictions of any other form."""
        return None

    @abc.abstractmethod
    def write(self, answers: Sequence[tuple[ListedImage, Answer]]) -> bytes:
        """The file's content."""


class Scorer(abc.ABC, Generic[Answer]):
    """Reads a task's predictions and scores them. It refuses a value with a ValueError."""

    DEFAULT_METRIC: ClassVar[str]
    COLUMNS: ClassVar[tuple[str, str]] = ("image_id", "prediction")
    """Those of a submission, where nothing else names them."""
    CELLS: ClassVar[CellForm] = CellForm()
    DEFAULT_THRESHOLD: ClassVar[float] = 0.5
    TAKES: ClassVar[Collection[Literal["weights", "iou_thresholds", "box_format"]]] = ()
    """The settings that mean something to it. Any other is refused."""
    classes = Classes()
    settings = ScoreSettings()

    def using(self, settings: ScoreSettings) -> Self:
        """A copy with these settings."""
        if settings.weights is not None and "weights" not in self.TAKES:
            raise UsageError("weights is for datasets with several values, or several targets.")
        if settings.iou_thresholds is not None and "iou_thresholds" not in self.TAKES:
            raise UsageError("iou_thresholds is for datasets of boxes.")
        if settings.box_format is not None and "box_format" not in self.TAKES:
            raise UsageError("box_format is for datasets of boxes.")
        scorer = copy.copy(self)
        scorer.settings = settings
        return scorer

    @abc.abstractmethod
    def truth(self, example: Example) -> Answer:
        """The answer from the task's `truth_features`, `original_size` and `class_name`.

        `is_new_class` says whether that class is in no fold but the image's own. For a task with
        a mask, `no_data` is a `RunMask` of the pixels at which the image has none, or None.
        """

    @abc.abstractmethod
    def accept(self, output: Output, size: Size, thresholds: np.ndarray) -> Answer:
        """The answer from a model's output. There is a threshold for each class, or just one."""

    def parse(self, text: str, size: Size) -> Output:
        """Reads one cell of a table, for `join`. By default it holds numbers."""
        return np.array([parse_float(word) for word in listed_items(text) or text.split()])

    def check_cells(self, cells: Sequence[str]) -> None:
        """Raises ColumnInDoubt if some of a column's cells, seen together, are of another form."""
        return

    def parse_columns(self, cells: Sequence[str | float], size: Size) -> list[Part]:
        """Reads a row that has a column for each class."""
        try:
            if np.isfinite(scores := np.array(cells, np.float64)).all():
                return [(ANY_CLASS, scores)]
        except (ValueError, TypeError):
            pass
        return [(ANY_CLASS, np.array([flag_or_number(str(cell)) for cell in cells], float))]

    def join(self, parts: Sequence[Part], size: Size, thresholds: np.ndarray) -> Answer:
        """The answer from an image's cells."""
        return self.accept(parts[0][1], size, thresholds)

    @property
    def reading(self) -> str:
        """How it takes a table's cells, where there is a choice: "as score x y width height"."""
        return ""

    def results_file(self) -> ResultsFile[Answer] | None:
        """A form of its predictions that is not a table."""
        return None

    def agree(self, first: Answer, second: Answer) -> bool:
        """Whether two answers say the same."""
        return np.array_equal(np.asarray(first), np.asarray(second))

    def has_scores(self, answer: Answer) -> bool:
        """Whether a prediction says how sure it is, and not only what it chose."""
        return False

    def is_void(self, truth: Answer, guess: Answer) -> bool:
        """Whether void leaves nothing to judge, so that the image counts for no score."""
        return False

    def find_overlap(self, parts: Sequence[Part]) -> tuple[int, int] | None:
        """Two of an image's cells that may not claim one pixel, and do."""
        return None

    @abc.abstractmethod
    def metrics(self, beta: float) -> dict[str, Metric]:
        """By name, in which "f<beta>" stands for f1, f2, f0.5 and so on."""

    def custom_metric(self, title: str, function: Function) -> Metric:
        """A user's function of (truths, predictions)."""
        return Metric(title, lambda truth, guess: (truth, guess), function)

    def metric(self, choice: str | Function | None) -> Metric:
        """The metric with this name, a user's function as a metric, or else the default."""
        if callable(choice):
            return self.custom_metric(getattr(choice, "__name__", "custom metric"), choice)
        key, beta = metric_key(str(self.DEFAULT_METRIC if choice is None else choice))
        metrics = self.metrics(beta)
        if metric := metrics.get(key):
            return metric
        betas = ", where f<beta> is such as f1 or f2" if "f<beta>" in metrics else ""
        raise UsageError(
            f"{choice!r} is not a metric for this dataset's target. Choose one of "
            f"{', '.join(metrics)}{betas}; or give a function."
        )

    def sweep(self, choice: str | None) -> Sweep[Answer]:
        """The metric at every threshold, for `best_threshold`."""
        raise UsageError("This dataset's target has no threshold to choose.")

    # Studies.

    POOLS: ClassVar[bool] = False
    """Whether a study's images can share one truth and one prediction."""

    def pool(self, answers: Sequence[Answer], reduce: Reduce, thresholds: np.ndarray) -> Answer:
        """A study's prediction from its images'. By default, answers are numbers."""
        return self.accept(reduce(np.array(answers, np.float64)), (0, 0), thresholds)

    # A lone column of numbers, which only tasks with classes read as more than numbers.

    @property
    def takes_logit(self) -> bool:
        """Whether one logit is a prediction."""
        return False

    def class_of_column(self, column: str) -> int | None:
        """The class whose probability a lone column holds, by its name. Raises ColumnInDoubt."""
        return None

    def check_unnamed_probability(self, column: str) -> None:
        """Raises ColumnInDoubt unless a probability that names no class can mean only one."""
        return

    def are_rival_guesses(self, columns: Mapping[str, Sequence[float]], seen: Set[float]) -> bool:
        """Whether columns such as pred1 and pred2 count models or ranks, and not classes."""
        return False


class ColumnInDoubt(Exception):
    """A column whose name leaves open what it holds."""

    def __init__(self, problem: str, remedy: str) -> None:
        super().__init__(problem, remedy)
        self.problem, self.remedy = problem, remedy


def flag_or_number(text: str) -> float:
    """Reads a number, or a word such as True as 0 or 1."""
    flag = flag_in(text)
    return parse_float(text) if flag is None else flag


def metric_key(name: str) -> tuple[str, float]:
    """A metric's key in `Scorer.metrics`, and the beta in its name."""
    name = re.sub(r"[ -]", "_", name.lower())
    beta = _BETA.search(name)
    return _BETA.sub("f<beta>", name), float(beta[1]) if beta else 1


def f_beta(hits: int, true: int, predicted: int, *, beta: float) -> float:
    """From the counts of matches, true things and predicted ones. Nothing in both scores 1."""
    return (1 + beta**2) * hits / (beta**2 * true + predicted) if true or predicted else 1.0


def sklearn_metric(
    name: str, truths: np.ndarray, predictions: np.ndarray, **options: object
) -> float:
    """Calls scikit-learn's metric of this name."""
    import sklearn.metrics  # It takes a second, and the default metrics of most tasks do without.

    return getattr(sklearn.metrics, name)(truths, predictions, **options)
