"""Scoring and checking several labels, each with the scorer and the check of one."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Self

import numpy as np

from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.geometry.placement import Size
from sartorius_cassava_datasets.tasks.arrays import as_array, as_numbers
from sartorius_cassava_datasets.tasks.auditing import Image, PredictionCheck, Verdict
from sartorius_cassava_datasets.tasks.scoring import (
    ColumnInDoubt,
    Function,
    Metric,
    Output,
    Part,
    Reduce,
    Scorer,
    ScoreSettings,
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
"""An answer for each target."""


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

    def _thresholds(self, thresholds: np.ndarray) -> list[np.ndarray]:
        pairs = zip(self.parts, thresholds, strict=True)
        return [np.full(max(len(part.classes), 1), threshold) for part, threshold in pairs]

    def truth(self, example: Example) -> Answers:
        return tuple(part.truth(example) for part in self.parts)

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
        return all(p.agree(a, b) for p, a, b in zip(self.parts, first, second, strict=True))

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
            return [m.measure(t, g) for m, t, g in zip(metrics, truth, guess, strict=True)]

        def gather(rows: Sequence[Sequence[object]]) -> Totals:
            totals = [
                m.totals(own) for m, own in zip(metrics, zip(*rows, strict=True), strict=True)
            ]
            return _WeightedTotals(
                dict(zip(self.classes.names, totals, strict=True)), self.weights, len(rows)
            )

        title = min((metric.title for metric in metrics), key=len).removeprefix("mean ")
        return Metric(mean_title(title, self.weights), measure, gather=gather)

    def sweep(self, choice: str | None) -> Sweep:
        parts = [part.sweep(choice) for part in self.parts]
        return WeightedSweep(self.metric(choice).title, parts, self.weights)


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
        return float(self._mean([part.score(times) for part in self._counted]))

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
        own = [p.verdict(t, g, score) for p, t, g in zip(self._parts, truth, guess, strict=True)]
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
            for image, label in part.doubts({i: v.parts[number] for i, v in joint.items()}):
                stored = joint[image].labels
                assert stored
                suggested.setdefault(image, list(stored[0]))[number] = label
        return iter(suggested.items())

    def cell(self, label: Sequence[object]) -> list[object]:
        return [part.cell(own) for part, own in zip(self._parts, label, strict=True)]
