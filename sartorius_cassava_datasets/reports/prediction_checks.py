"""For each kind of target: how wrong a prediction is, and when to doubt the truth instead."""

from __future__ import annotations

import abc
import collections
import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import numpy as np
import scipy.special

from sartorius_cassava_datasets.io import rle
from sartorius_cassava_datasets.store.manifest import ExampleRow
from sartorius_cassava_datasets.tasks.scorers.masks import Masks, MaskScorer, dice, shared_and_union
from sartorius_cassava_datasets.tasks.scorers.objects import Objects, ObjectScorer, match
from sartorius_cassava_datasets.tasks.scorers.plain import (
    Guess,
    LabelScorer,
    LabelsScorer,
    ValueScorer,
)
from sartorius_cassava_datasets.tasks.scorers.scorer import ANY_CLASS, Function, Scorer
from sartorius_cassava_datasets.wording import counted

_ROUNDING = 1e-6
_CLOSE = 0.9
"""From this score on, a model and the truth differ only in where they draw an edge."""
_OUTLIERS = "more than 1.5 interquartile ranges above the third quartile"


@dataclasses.dataclass(frozen=True)
class Verdict:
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


Verdicts = Mapping[ExampleRow, Verdict]


class Judge(abc.ABC):
    """Sees each image once, and keeps only sums."""

    ERROR: ClassVar[str]
    RULE: ClassVar[str] = f"The error is {_OUTLIERS}, among the images of its class."
    UNIT: ClassVar[str] = "images"

    def __init__(self, scorer: Any) -> None:
        self.scorer, self.names = scorer, list(scorer.classes.names)
        self.counts = np.zeros((3, max(len(self.names), 1)), np.int64)
        """For each class: found, true and predicted."""
        self.confusion: collections.Counter[tuple[int, int]] = collections.Counter()
        self.lacks_probabilities = False

    @abc.abstractmethod
    def judge(self, truth: Any, guess: Any, score: Function) -> Verdict:
        """`score` is a metric of one image. Only masks and objects are judged by it."""

    def doubts(self, verdicts: Verdicts) -> Iterator[tuple[ExampleRow, Any]]:
        """The images whose truth is likely wrong, each with the label that it might have."""
        errors = collections.defaultdict(list)
        for image, verdict in verdicts.items():
            if not verdict.blank:
                errors[image.class_name].append(verdict.error)
        fences = {name: np.percentile(e, [25, 75]) @ [-1.5, 2.5] for name, e in errors.items()}
        for image, verdict in verdicts.items():
            is_far = verdict.wrong and not verdict.close
            if is_far and verdict.error > fences[image.class_name] * (1 + _ROUNDING):
                yield image, verdict.labels and verdict.labels[1]

    def cell(self, label: Any) -> Any:
        """A label as a table of labels holds it."""
        return label

    def ids(self, answer: Any) -> np.ndarray | None:
        """An answer as a (height, width) map to draw, if it is one."""
        return None


class ValueJudge(Judge):
    ERROR = "The error is the distance between truth and prediction."
    RULE = f"The error is {_OUTLIERS}."

    def judge(self, truth: float, guess: float, score: Function) -> Verdict:
        wrong, stored = not self.scorer.agree(truth, guess), float(str(np.float32(truth)))
        return Verdict(f"{truth:.6g}", f"{guess:.6g}", abs(truth - guess), wrong, (stored, guess))


class ClassJudge(Judge):
    RULE = (
        "The model disagrees, and is at least as sure of its choice as it is, on average, "
        "where that choice is the stored label."
    )

    def __init__(self, scorer: Any) -> None:
        super().__init__(scorer)
        self._sums = np.zeros((2, 2, len(self.names)))
        """For absent and for present classes: the probabilities given to that, and their count."""

    def _tally(self, truth: Guess, guess: Guess) -> np.ndarray:
        """Gives the prediction's probabilities."""
        held, chosen = (self.scorer.scores(Guess(g.decided)) != 0 for g in (truth, guess))
        scores = self.scorer.scores(guess).astype(np.float64)
        if scores.min() < -_ROUNDING or scores.max() > 1 + _ROUNDING:
            scores = scipy.special.softmax(scores)
        self.counts += [held & chosen, held, chosen]
        self._sums += [[(1 - scores) * ~held, ~held], [scores * held, held]]
        self.lacks_probabilities |= guess.scores is None
        return scores

    def _sure(self, verdicts: Verdicts) -> Iterator[tuple[ExampleRow, Any, set[int]]]:
        """Images with their stored label, and the classes on which the model is sure to differ."""
        sums, counts = self._sums[:, 0], self._sums[:, 1]
        overall = sums.sum(1, keepdims=True) / counts.sum(1, keepdims=True).clip(1)
        usual = np.where(counts, sums / counts.clip(1), overall) - _ROUNDING
        for image, verdict in verdicts.items():
            stored: Any = verdict.labels and verdict.labels[0]
            claims = verdict.disputed.items()
            if sure := {n for n, p in claims if p >= usual[int(n not in np.ravel(stored)), n]}:
                yield image, stored, sure

    def _named(self, number: int, guess: Guess, scores: np.ndarray) -> str:
        name, titles = self.names[number], self.scorer.classes.titles
        name = titles[number] if titles and name.isdigit() else name
        return name + f" ({scores[number]:.2f})" * (guess.scores is not None)


class LabelJudge(ClassJudge):
    ERROR = "The error is the highest probability of another class, less that of the true one."

    def judge(self, truth: Guess, guess: Guess, score: Function) -> Verdict:
        scores, true, chosen = self._tally(truth, guess), truth.decided, guess.decided
        self.confusion[true, chosen] += 1
        return Verdict(
            self._named(true, guess, scores),
            self._named(chosen, guess, scores),
            float(np.delete(scores, true).max(initial=0) - scores[true]),
            true != chosen,
            (true, chosen),
            {chosen: scores[chosen]} if true != chosen else {},
        )

    def doubts(self, verdicts: Verdicts) -> Iterator[tuple[ExampleRow, Any]]:
        return ((image, sure.pop()) for image, _, sure in self._sure(verdicts))

    def cell(self, label: int) -> str:
        return self.names[label]


class LabelsJudge(ClassJudge):
    ERROR = "The error is the sum, over the wrong labels, of the probability of the wrong choice."
    RULE = f"{ClassJudge.RULE} A label is taken away only if its recall is a half or more."
    _MOST_NAMED = 12

    def judge(self, truth: Guess, guess: Guess, score: Function) -> Verdict:
        scores = self._tally(truth, guess)
        held, chosen = (np.flatnonzero(side.decided).tolist() for side in (truth, guess))
        disputed = {n: abs((n in held) - scores[n]) for n in sorted({*held} ^ {*chosen})}

        def text(numbers: list[int]) -> str:
            names = [self._named(n, guess, scores) for n in numbers[: self._MOST_NAMED]]
            rest = len(numbers) - len(names)
            return ", ".join(names) + f" and {rest:,} more" * bool(rest) or "no label"

        error = float(sum(disputed.values()))
        return Verdict(text(held), text(chosen), error, bool(disputed), (held, chosen), disputed)

    def doubts(self, verdicts: Verdicts) -> Iterator[tuple[ExampleRow, Any]]:
        # A model is always sure of the absence of a rare label that it never learnt.
        learnt = 2 * self.counts[0] >= self.counts[1]
        for image, held, sure in self._sure(verdicts):
            if changed := {n for n in sure if learnt[n] or n not in held}:
                yield image, sorted({*held} ^ changed)

    def cell(self, label: list[int]) -> str:
        return " ".join(map(self._word, label))

    def _word(self, number: int) -> str:
        """Spaces part the labels, so a name that holds one needs another spelling."""
        word = "_".join(self.names[number].split())
        return word if self.scorer.classes.find(word) == number else str(number)


class MaskJudge(Judge):
    ERROR = "The error is 1 less the image's score."
    RULE = (
        f"The error is {_OUTLIERS}, among the images of its class in which anything is true or "
        f"predicted; and the score is below {_CLOSE}, for masks the Dice of some class."
    )
    UNIT = "pixels"

    def judge(self, truth: Masks, guess: Masks, score: Function) -> Verdict:
        guess = guess.outside(truth.void)
        pairs = [shared_and_union(*p, truth.size) for p in zip(truth.runs, guess.runs, strict=True)]
        shared, unions = zip(*pairs, strict=True)
        areas = [[int(runs[:, 1].sum()) for runs in side.runs] for side in (truth, guess)]
        self.counts += [shared, *areas]
        error = 1 - float(score(truth, guess))
        true, predicted = (counted(sum(side), "pixel") for side in areas)
        close = min(map(dice, shared, unions)) >= _CLOSE
        return Verdict(true, predicted, error, error > 0, blank=not any(unions), close=close)

    def ids(self, answer: Masks) -> np.ndarray:
        return _painted(answer, self.scorer.order)


class ObjectJudge(Judge):
    ERROR, RULE = MaskJudge.ERROR, MaskJudge.RULE
    UNIT = "objects, found at an IoU above 0.5"

    def judge(self, truth: Objects, guess: Objects, score: Function) -> Verdict:
        if len(self.names) > 1 and ANY_CLASS in guess.classes:
            self.names, self.counts = [], self.counts.sum(1, keepdims=True)
        if len(self.names) > 1:
            numbers = {*truth.classes, *guess.classes}
            parts = {n: (truth.of_class(n), guess.of_class(n)) for n in numbers}
        else:
            parts = {0: (truth, guess)}
        for number, (true, predicted) in parts.items():
            found, counts = match(true, predicted)
            self.counts[:, number] += found[0].sum(), len(true.runs), counts[0].sum()
        error = 1 - float(score(truth, guess))
        first, second = (counted(len(side.runs), "object") for side in (truth, guess))
        blank = not truth.runs and not error
        return Verdict(first, second, error, error > 0, blank=blank, close=1 - error >= _CLOSE)

    def ids(self, answer: Objects) -> np.ndarray:
        return _painted(answer, "C")


def _painted(answer: Masks | Objects, order: rle.Order) -> np.ndarray:
    """The largest first, so that none is hidden whole."""
    ids = np.zeros(answer.size[0] * answer.size[1], np.int32)
    for number, runs in sorted(enumerate(answer.runs, 1), key=lambda part: -part[1][:, 1].sum()):
        ids[rle.pixel_indices(runs)] = number
    return ids.reshape(answer.size, order=order)


_JUDGES: dict[type[Scorer], Any] = {
    LabelScorer: LabelJudge,
    LabelsScorer: LabelsJudge,
    ValueScorer: ValueJudge,
    MaskScorer: MaskJudge,
    ObjectScorer: ObjectJudge,
}


def judge_for(scorer: Scorer) -> Judge:
    return _JUDGES[type(scorer)](scorer)
