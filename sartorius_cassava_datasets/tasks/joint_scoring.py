"""Scoring and checking several labels, each with the scorer and the check of one."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Self

import numpy as np

from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.geometry.placement import Size
from sartorius_cassava_datasets.io.table_labels import class_key
from sartorius_cassava_datasets.io.table_values import quoted
from sartorius_cassava_datasets.tasks.arrays import as_array, as_numbers
from sartorius_cassava_datasets.tasks.auditing import Image, PredictionCheck, Verdict
from sartorius_cassava_datasets.tasks.classes import Classes
from sartorius_cassava_datasets.tasks.scoring import (
    ColumnInDoubt,
    Function,
    Metric,
    Output,
    Part,
    Reduce,
    Scorer,
    ScoreSettings,
    flag_or_number,
)
from sartorius_cassava_datasets.tasks.sweeps import Sweep, WeightedSweep
from sartorius_cassava_datasets.tasks.target_scoring import (
    TargetsScorer,
    by_name,
    in_order,
    mean_title,
)
from sartorius_cassava_datasets.tasks.task import Example
from sartorius_cassava_datasets.tasks.totals import Mean, Totals
from sartorius_cassava_datasets.wording import listed

Answers = tuple[object, ...]
"""An answer for each target. A truth has None for a missing one."""


class JointScorer(TargetsScorer[Answers]):
    """Scores each target with its own scorer, and takes the weighted mean."""

    DEFAULT_METRIC = ""  # That of its parts.
    POOLS = True

    def __init__(self, parts: Mapping[str, Scorer]) -> None:
        super().__init__(list(parts))
        self.parts = list(parts.values())

    def using(self, settings: ScoreSettings) -> Self:
        scorer, own = super().using(settings), dataclasses.replace(settings, weights=None)
        scorer.parts = [part.using(own) for part in self.parts]
        return scorer

    @functools.cached_property
    def class_columns(self) -> Sequence[str]:
        pairs = zip(self.classes.names, self.parts, strict=True)
        return [f"{name}_{own}" for name, part in pairs for own in part.classes.names]

    @functools.cached_property
    def row_classes(self) -> Classes:
        """All the labels' classes; none if a label has two that are spelt almost alike."""
        own = [{class_key(name): name for name in part.classes.names} for part in self.parts]
        if list(map(len, own)) != [len(part.classes) for part in self.parts]:
            return Classes()
        names = {key: name for each in own for key, name in each.items()}
        return Classes(tuple(names.values()))

    @functools.cached_property
    def row_places(self) -> list[list[int]]:
        """For each target, where its classes stand among `row_classes`."""
        places = {class_key(name): place for place, name in enumerate(self.row_classes.names)}
        return [[places[class_key(name)] for name in part.classes.names] for part in self.parts]

    def parse_row_columns(self, number: int, cells: Sequence[str], size: Size) -> Output:
        own = self.row_places[number]
        for place, (name, cell) in enumerate(zip(self.row_classes.names, cells, strict=True)):
            if place not in own and cell and flag_or_number(cell):
                raise ValueError(
                    f"{quoted(name)} has the score {cell}, and is no class of this target; give "
                    "it 0, or create the dataset with all of each label's classes (classes=)"
                )
        return np.array([flag_or_number(cells[place]) for place in own], float)

    def _thresholds(self, thresholds: np.ndarray) -> list[np.ndarray]:
        pairs = zip(self.parts, thresholds, strict=True)
        return [np.full(max(len(part.classes), 1), threshold) for part, threshold in pairs]

    def truth(self, example: Example) -> Answers:
        truths = ((part, part.truth(example)) for part in self.parts)
        return tuple(None if part.is_void(own, own) else own for part, own in truths)

    def _outputs(self, output: Output) -> Sequence[Output]:
        """From a dict, a list with an output for each, or all heads' scores side by side."""
        names, counts = self.classes.names, [len(part.classes) for part in self.parts]
        if isinstance(output, Mapping):
            return in_order(output, names)
        if isinstance(output, list | tuple) and len(output) == len(names):
            return output
        array = as_array(output)
        if array.shape[:1] == (len(names),):
            return list(array)
        if array.shape == (sum(counts),):
            return np.split(as_numbers(array), np.cumsum(counts)[:-1])
        raise ValueError(
            f"its shape is {array.shape}: not an output for each of {listed(names)}, nor their "
            f"{sum(counts)} scores side by side"
        )

    def accept(self, output: Output, size: Size, thresholds: np.ndarray) -> Answers:
        answers = []
        each = zip(
            self.parts, self._outputs(by_name(output)), self._thresholds(thresholds), strict=True
        )
        for number, (part, own, limits) in enumerate(each):
            try:
                read = self.parse_row(number, own.strip(), size) if isinstance(own, str) else own
                answers.append(part.accept(read, size, limits))
            except ValueError as error:
                raise ValueError(f"for {self.classes.names[number]}, {error}") from None
        return tuple(answers)

    def parse(self, text: str, size: Size) -> Output:
        raise ValueError(f"it is one cell, and the targets are {listed(self.classes.names)}")

    def parse_row(self, number: int, text: str, size: Size) -> Output:
        output = self.parts[number].parse(text, size)
        if isinstance(output, float):
            try:
                self.parts[number].check_unnamed_probability(self.classes.names[number])
            except ColumnInDoubt as doubt:
                raise ValueError(f"{doubt.problem}, so each class needs a column") from None
        return output

    def parse_columns(self, cells: Sequence[str | float], size: Size) -> list[Part]:
        if len(cells) == len(self.parts):
            return super().parse_columns(cells, size)
        return Scorer.parse_columns(self, cells, size)

    def agree(self, first: Answers, second: Answers) -> bool:
        each = zip(self.parts, first, second, strict=True)
        return all(b is None or (a is not None and part.agree(a, b)) for part, a, b in each)

    def has_scores(self, answer: Answers) -> bool:
        return any(part.has_scores(own) for part, own in zip(self.parts, answer, strict=True))

    def pool(self, answers: Sequence[Answers], reduce: Reduce, thresholds: np.ndarray) -> Answers:
        each = zip(
            self.parts, zip(*answers, strict=True), self._thresholds(thresholds), strict=True
        )
        return tuple(part.pool(own, reduce, limits) for part, own, limits in each)

    def metrics(self, beta: float) -> dict[str, Metric]:
        return {}  # `metric` asks the parts, which have the same names.

    def metric(self, choice: str | Function | None) -> Metric:
        if isinstance(choice, str) and choice.lower().startswith("map@") and ":" in choice:
            raise UsageError("A label for unseen classes is for datasets of one label. Use map@5.")
        metrics = [part.metric(choice) for part in self.parts]

        def measure(truth: Answers, guess: Answers) -> list[object]:
            each = zip(metrics, truth, guess, strict=True)
            return [None if t is None else m.measure(t, g) for m, t, g in each]

        def gather(rows: Sequence[Sequence[object]]) -> Totals:
            totals = map(_totals_of_known, metrics, zip(*rows, strict=True))
            return _WeightedTotals(
                dict(zip(self.classes.names, totals, strict=True)), self.weights, len(rows)
            )

        title = min((metric.title for metric in metrics), key=len).removeprefix("mean ")
        return Metric(mean_title(title, self.weights), measure, gather=gather)

    def sweep(self, choice: str | None) -> Sweep:
        parts = [part.sweep(choice) for part in self.parts]
        return WeightedSweep(self.metric(choice).title, parts, self.weights)


def _totals_of_known(metric: Metric, measurements: Sequence[object]) -> Totals:
    known = [measured for measured in measurements if measured is not None]
    if len(known) == len(measurements):
        return metric.totals(known)
    is_known = np.array([measured is not None for measured in measurements])
    return _KnownTotals(metric.totals(known) if known else None, is_known)


@dataclasses.dataclass(frozen=True, eq=False)
class _KnownTotals(Totals):
    """Of a target that some images lack."""

    known: Totals | None
    is_known: np.ndarray

    def score(self, times: np.ndarray) -> float:
        return self.known.score(times[self.is_known]) if self.known else math.nan


@dataclasses.dataclass(frozen=True, eq=False)
class _WeightedTotals(Totals):
    parts: Mapping[str, Totals]
    weights: np.ndarray
    count: int
    """Of the images."""

    def _mean(self, values: Sequence[float | np.ndarray]) -> np.ndarray:
        return np.average(np.array(values), 0, self.weights[self.weights > 0])

    @property
    def _counted(self) -> list[Totals]:
        return [part for part, w in zip(self.parts.values(), self.weights, strict=True) if w]

    def score(self, times: np.ndarray) -> float:
        """A target that none of these images has is left out."""
        counted = [
            (part.score(times), weight)
            for part, weight in zip(self.parts.values(), self.weights, strict=True)
            if weight and (not isinstance(part, _KnownTotals) or times[part.is_known].any())
        ]
        scores, weights = np.reshape(counted, (-1, 2)).T
        return float(np.average(scores, weights=weights)) if counted else math.nan

    def by_image(self) -> np.ndarray | None:
        own = [scores for part in self._counted if (scores := part.by_image()) is not None]
        return self._mean(own) if len(own) == len(self._counted) else None

    def by_class(self) -> Mapping[str, Mean]:
        return {}  # Or the first label's classes would part the score of them all.

    def by_target(self) -> Mapping[str, float]:
        everything = np.ones(self.count, np.int64)
        return {name: part.score(everything) for name, part in self.parts.items()}


@dataclasses.dataclass(frozen=True)
class _JointVerdict(Verdict):
    parts: Sequence[Verdict] = ()


_MISSING = Verdict("missing", "not judged", 0, False)


class JointCheck(PredictionCheck[Answers]):
    """Checks each label on its own. Their classes are counted one label after the other."""

    ERROR = "The error is the sum of the targets' errors."
    RULE = "For one of the targets, the model disagrees and is at least as sure as it usually is."

    def __init__(self, scorer: JointScorer, parts: Sequence[PredictionCheck]) -> None:
        super().__init__(scorer)
        self.label_columns, self._parts = scorer.classes.names, parts
        pairs = zip(self.label_columns, parts, strict=True)
        self.names = [f"{name}: {own}" for name, part in pairs for own in part.names]
        self.counts = np.zeros((3, len(self.names)), np.int64)
        self._starts = np.cumsum([0, *(len(part.names) for part in parts[:-1])]).tolist()
        for part, start in zip(parts, self._starts, strict=True):
            part.counts = self.counts[:, start : start + len(part.names)]

    def verdict(self, truth: Answers, guess: Answers, score: Function) -> Verdict:
        each = zip(self._parts, truth, guess, strict=True)
        own = [_MISSING if t is None else part.verdict(t, g, score) for part, t, g in each]
        for part, start in zip(self._parts, self._starts, strict=True):
            self.confusion.update(
                {(start + t, start + p): n for (t, p), n in part.confusion.items()}
            )
            part.confusion.clear()
            self.lacks_probabilities |= part.lacks_probabilities
        named = list(zip(self.label_columns, own, strict=True))
        labels = [verdict.labels or (None, None) for verdict in own]
        return _JointVerdict(
            "; ".join(f"{name} {verdict.truth}" for name, verdict in named),
            "; ".join(f"{name} {verdict.predicted}" for name, verdict in named),
            sum(verdict.error for verdict in own if verdict.wrong),
            any(verdict.wrong for verdict in own),
            ([stored for stored, _ in labels], [chosen for _, chosen in labels]),
            parts=own,
        )

    def doubts(self, verdicts: Mapping[Image, Verdict]) -> Iterator[tuple[Image, object]]:
        joint = {image: v for image, v in verdicts.items() if isinstance(v, _JointVerdict)}
        suggested: dict[Image, list[object]] = {}
        for number, part in enumerate(self._parts):
            own = {i: v.parts[number] for i, v in joint.items() if v.parts[number] is not _MISSING}
            for image, label in part.doubts(own):
                stored = joint[image].labels
                assert stored
                suggested.setdefault(image, list(stored[0]))[number] = label
        return iter(suggested.items())

    def cell(self, label: Sequence[object]) -> list[object]:
        each = zip(self._parts, label, strict=True)
        return ["" if own is None else part.cell(own) for part, own in each]
