"""Tells a column that gives a target away from one that only predicts it well.

A giveaway follows the target without one exception, on enough images that luck does not explain
it. Images of one group count once, so a patient's id is no giveaway of the patient's diagnosis.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Sequence

import numpy as np

_LUCK = 0.01
"""A pattern is put down to luck if shuffled targets would show it more often than this."""
_LUCK_IF_SUSPECT = 0.5
_LEAST_REPEATS = 4
"""A text that fewer groups than this share, on average, is an id and not a diagnosis."""
_LEAST_STEPS = 10
"""Numbers with fewer values than this may well sort the targets, as a sex may sort heights."""


@dataclasses.dataclass(frozen=True, eq=False)
class Cells:
    """A column, or one target, of the images that have truth."""

    name: str
    numbers: np.ndarray
    """Float64, with NaN where empty. For text, each cell's place in `texts`."""
    texts: Sequence[str] | None = None

    @functools.cached_property
    def is_filled(self) -> np.ndarray:
        return ~np.isnan(self.numbers)

    @functools.cached_property
    def codes(self) -> np.ndarray:
        """Each cell's rank among the distinct ones. The empty ones share the last."""
        return np.unique(self.numbers, return_inverse=True)[1]


def giveaway(column: Cells, target: Cells, groups: np.ndarray, *, is_suspect: bool) -> str | None:
    """How the column gives the target away, as a clause; or None.

    Less evidence counts against a column that `is_suspect`, as one is that the test images lack.
    """
    known, luck = target.is_filled, math.log(_LUCK_IF_SUSPECT if is_suspect else _LUCK)
    both = known & column.is_filled
    if not both.any():
        return None
    x, y = column.codes[both], target.codes[both]
    values, answers = np.count_nonzero(np.bincount(x)), np.count_nonzero(np.bincount(y))
    # Numbers that differ in every image determine the target too, and say nothing by that.
    if (values == answers or column.texts is not None) and _determines(x, y):
        if _is_copy(column, target, both) and _log_luck_of_order(y) < luck:
            return f"it is a copy of {target.name!r}"
        x_once, y_once = _once_a_group(groups[both], x, y)
        recurs = len(x_once) >= _LEAST_REPEATS * values
        # Two measurements are both all but unique, and agree wherever one thing is shown twice.
        may_be_recoded = values == answers and (recurs or is_suspect or target.texts is not None)
        if may_be_recoded and _log_luck_of_recoding(y_once) < luck:
            return f"it is {target.name!r} in other words or numbers"
        if column.texts is not None:
            is_finer = recurs and _log_luck_of_sorting(x_once, y_once) < luck
            # With few images no text recurs, and a diagnosis is not told from an id by that.
            names_groups = values < len(x) and len(x_once) == values
            is_doubted = is_suspect and target.texts is not None and answers > 1
            if is_finer or (is_doubted and not names_groups):
                return f"each of its texts goes with one {target.name!r} only"
    is_ranking = column.texts is None and target.texts is None and _rises_or_falls_with(x, y)
    if is_ranking and _log_luck_of_ranking(*_once_a_group(groups[both], x, y)) < math.log(_LUCK):
        return f"it puts the images in the very order of {target.name!r}"
    if both.sum() == known.sum():
        return None
    is_filled, y = _once_a_group(groups[known], column.is_filled[known], target.codes[known])
    if _determines(is_filled, y) and np.bincount(is_filled).min() > 1:
        luck = math.log(_LUCK_IF_SUSPECT)  # Chance gaps seldom take in all of the other class.
    if _log_luck_of_one_answer(is_filled == 1, y) < luck:
        return f"it is filled for one {target.name!r} only"
    # A few gaps in one class are no giveaway; a column that is there for every sick patient is.
    is_sparse = is_suspect and is_filled.mean() < 0.5
    if is_sparse and _log_luck_of_one_answer(is_filled == 0, y) < math.log(_LUCK):
        return f"it is empty for one {target.name!r} only"
    return None


def _determines(x: np.ndarray, y: np.ndarray) -> bool:
    """Whether equal values of `x` always have equal values of `y`."""
    answers = np.empty(x.max() + 1, y.dtype)
    answers[x] = y
    return bool((answers[x] == y).all())


def _is_copy(column: Cells, target: Cells, rows: np.ndarray) -> bool:
    """Takes a column that determines the target in these rows."""
    if column.texts is None or target.texts is None:
        return column.texts is None and bool((column.numbers == target.numbers)[rows].all())
    firsts = np.flatnonzero(rows)[np.unique(column.numbers[rows], return_index=True)[1]]
    pairs = zip(column.numbers[firsts], target.numbers[firsts], strict=True)
    return all(column.texts[int(own)] == target.texts[int(other)] for own, other in pairs)


def _rises_or_falls_with(x: np.ndarray, y: np.ndarray) -> bool:
    """Whether no two images are ordered one way by `x`, and the other way by `y`."""
    # A few rows clear nearly every column, and save sorting all.
    if not (_is_monotonic(x[:32], y[:32]) and _is_monotonic(x, y)):
        return False
    fewer, more = sorted((len(np.unique(x)), len(np.unique(y))))
    return fewer >= max(min(more, _LEAST_STEPS), 3)


def _is_monotonic(x: np.ndarray, y: np.ndarray) -> bool:
    return any((np.diff(signed[np.lexsort((signed, x))]) >= 0).all() for signed in (y, -y))


def _once_a_group(
    groups: np.ndarray, x: np.ndarray, y: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    pairs = np.unique(_paired(x, y), return_inverse=True)[1]
    firsts = np.unique(_paired(groups, pairs), return_index=True)[1]
    return x[firsts].astype(np.int64), y[firsts]


def _paired(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """One number for each pair of codes, which is many times quicker to sort than rows."""
    return first.astype(np.int64) * (second.max() + 1) + second


# Each of these is the logarithm of the chance that shuffled targets show a pattern.


def _log_factorials(values: np.ndarray) -> float:
    """The ways to shuffle the rows that leave each value in its place."""
    counts = np.unique(values, return_counts=True)[1]
    return sum(math.lgamma(count + 1) for count in counts.tolist())


def _log_luck_of_order(y: np.ndarray) -> float:
    """One given order of the answers."""
    return _log_factorials(y) - math.lgamma(len(y) + 1)


def _log_luck_of_recoding(y: np.ndarray) -> float:
    """Answers that are equally common may swap their names, so ids never count as a recoding."""
    return _log_luck_of_order(y) + _log_factorials(np.unique(y, return_counts=True)[1])


def _log_luck_of_sorting(x: np.ndarray, y: np.ndarray) -> float:
    """That each value of `x` has one answer. It can only have one that is as common as itself."""
    sizes, counts = np.unique(x, return_counts=True)[1], np.sort(np.bincount(y))
    choices = len(counts) - np.searchsorted(counts, sizes)
    return _log_luck_of_order(y) + float(np.log(choices).sum())


def _log_luck_of_ranking(x: np.ndarray, y: np.ndarray) -> float:
    ties = _log_factorials(x) - _log_factorials(_paired(x, y))
    return math.log(2) + _log_luck_of_order(y) + ties


def _log_luck_of_one_answer(is_chosen: np.ndarray, y: np.ndarray) -> float:
    """That the chosen rows all have the answer that they do have; 0 if they have several."""
    chosen, counts = y[is_chosen], np.bincount(y)
    if (chosen != chosen[0]).any():
        return 0.0
    drawn = np.arange(len(chosen))
    rivals = np.count_nonzero(counts >= len(chosen))
    return float(np.log((counts[chosen[0]] - drawn) / (len(y) - drawn)).sum() + math.log(rivals))
