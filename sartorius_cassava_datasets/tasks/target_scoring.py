"""What scorers of several targets share: weights, and tables with a row for each target."""

from __future__ import annotations

import abc
import math
from collections.abc import Mapping, Sequence
from typing import ClassVar, Literal, Self

import numpy as np

from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.geometry.placement import Size
from sartorius_cassava_datasets.tasks.classes import Classes
from sartorius_cassava_datasets.tasks.scoring import (
    ANY_CLASS,
    Answer,
    Output,
    Part,
    Scorer,
    ScoreSettings,
)
from sartorius_cassava_datasets.wording import listed


class RowScorer(Scorer[Answer]):
    """Also reads a long table, which has a row for each of its `classes` in each image."""

    @abc.abstractmethod
    def parse_row(self, number: int, text: str, size: Size) -> Output:
        """Reads the cell of one of them."""

    @property
    def row_classes(self) -> Classes:
        """Those that a row may have a column each for, where the targets are labels."""
        return Classes()

    def parse_row_columns(self, number: int, cells: Sequence[str], size: Size) -> Output:
        """Reads the cells of one target, which are in the order of `row_classes`."""
        raise NotImplementedError

    def join_rows(self, parts: Sequence[Part], size: Size, thresholds: np.ndarray) -> Answer:
        """The answer from an image's rows, which must cover them all."""
        outputs = dict(parts)
        if lacking := [name for n, name in enumerate(self.classes.names) if n not in outputs]:
            raise ValueError(f"the image has no row for {listed(lacking)}")
        return self.accept([outputs[n] for n in range(len(self.classes))], size, thresholds)


class TargetsScorer(RowScorer[Answer]):
    """Scores several targets, whose names are its `classes`, each with a weight."""

    TAKES: ClassVar[tuple[Literal["weights"]]] = ("weights",)

    def __init__(self, names: Sequence[str]) -> None:
        self.classes, self.weights = Classes(tuple(names)), np.ones(len(names))

    @property
    def class_columns(self) -> Sequence[str]:
        """The names of a column for each class of each target, where targets have classes."""
        return ()

    def using(self, settings: ScoreSettings) -> Self:
        scorer = super().using(settings)
        if settings.weights is not None:
            scorer.weights = _checked_weights(settings.weights, self.classes.names)
        return scorer

    def parse_columns(self, cells: Sequence[str | float], size: Size) -> list[Part]:
        outputs = []
        for number, (name, cell) in enumerate(zip(self.classes.names, cells, strict=True)):
            try:
                is_text = isinstance(cell, str)
                outputs.append(self.parse_row(number, str(cell), size) if is_text else cell)
            except ValueError as error:
                raise ValueError(f"for {name}, {error}") from None
        return [(ANY_CLASS, outputs)]


def in_order(outputs: Mapping[str, Output], names: Sequence[str]) -> list[Output]:
    """A dict's outputs. It may have more, since a model may have heads that are not scored."""
    if lacking := [name for name in names if name not in outputs]:
        given = listed(list(map(repr, outputs)), most=8) or "nothing"
        raise ValueError(f"it has {given}, and lacks {listed(list(map(repr, lacking)))}")
    return [outputs[name] for name in names]


def by_name(given: Output) -> Output:
    """A pandas Series as a dict if its rows have names, since their order may be any."""
    if not hasattr(given, "to_dict"):
        return given
    named = given.to_dict()
    return named if all(isinstance(name, str) for name in named) else given


def _checked_weights(given: Output, names: Sequence[str]) -> np.ndarray:
    listed_weights = given = by_name(given)
    if isinstance(given, Mapping):
        listed_weights = [given[name] for name in names] if set(given) == set(names) else ()
    try:
        weights = np.array(listed_weights, np.float64)
    except (TypeError, ValueError):
        weights = np.zeros(0)
    if weights.shape != (len(names),) or not 0 < weights.sum() < math.inf or weights.min() < 0:
        raise UsageError(
            f"weights must be a dict or a list with a number for each of {listed(names, most=12)}, "
            f"none below 0 and not all 0; not {given!r:.200}."
        )
    return weights


def mean_title(title: str, weights: np.ndarray) -> str:
    return f"weighted mean {title}" if np.ptp(weights) else f"mean {title}"
