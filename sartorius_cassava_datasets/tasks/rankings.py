"""Ranked predictions of one label: the best classes first, as MAP@k scores them."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence

import numpy as np

from sartorius_cassava_datasets.io.table_labels import listed_items
from sartorius_cassava_datasets.io.table_values import number_in, quoted
from sartorius_cassava_datasets.tasks.classes import Classes
from sartorius_cassava_datasets.tasks.classification import Guess, separator_in

_NEW = re.compile(r"new[_-][a-z]+", re.IGNORECASE)
"""Names such as new_individual need no introduction."""


def ranked_names(text: str, classes: Classes) -> list[str] | None:
    """The names that a cell lists, if it lists any class."""
    if _NEW.fullmatch(text):
        return [text]
    if number_in(text) is not None:  # 0,5 is a half.
        return None
    if (names := listed_items(text)) is None:
        separator = separator_in(classes, [text])
        names = text.split(separator.strip() or None) if separator else []
    names = [name.strip() for name in names]
    numbers = set(map(number_in, names))
    # A number for each class is one-hot or counts votes, unless each names another class.
    is_per_class = len(names) == len(classes) and None not in numbers
    if is_per_class and (len(numbers) < len(names) or numbers == {0, 1}):
        return None
    return names or None


def ranked_guess(names: Sequence[str], classes: Classes) -> Guess:
    """One of the names may be no class. Its number is then the one after the last class's."""
    numbers = [classes.find(name) for name in names]
    unseen = [name for name in dict.fromkeys(names) if classes.find(name) is None]
    if len(unseen) > 1:
        slips = [name for name in unseen if not _NEW.fullmatch(name)] or unseen[1:]
        classes.parse(slips[0])  # Refuses it.
    ranking = tuple(len(classes) if number is None else number for number in numbers)
    return Guess(ranking[0], ranking=ranking, unseen=unseen[0] if unseen else "")


def ranked_numbers(array: np.ndarray, count: int) -> Guess | None:
    """The best classes by number, as from `np.argsort(-scores)[:5]`. None for any other array."""
    if array.dtype.kind not in "iu" or array.ndim != 1 or not 1 < len(array) < count:
        return None
    ranking = tuple(array.tolist())
    is_ranking = len(set(ranking)) == len(ranking) and min(ranking) >= 0 and max(ranking) < count
    return Guess(ranking[0], ranking=ranking) if is_ranking and max(ranking) > 1 else None


def check_single(guess: Guess) -> None:
    """For a metric without ranks, to which "cat dog" may as well be two labels, or one's words."""
    if len(guess.ranking) > 1:
        raise ValueError(
            "it lists several classes, and the metric takes one; if the best comes first, use "
            "--metric map@5 (metric=), or map@1 for the accuracy of the first"
        )


def check_unseen(guess: Guess, introduced: Collection[str]) -> None:
    """Refuses a name that is no class, unless it is meant for images of none: it may be a slip."""
    if guess.unseen and guess.unseen not in introduced and not _NEW.fullmatch(guess.unseen):
        raise ValueError(
            f"{quoted(guess.unseen)} is not a known class, nor a label for unseen ones: such a "
            "label is named like new_individual, or is shown by the sample submission or the "
            "metric, as in map@5:LABEL"
        )


def best_classes(guess: Guess, count: int) -> Sequence[int]:
    """Up to so many, the best first. Of equal scores, the earlier class is the better."""
    if guess.scores is None:
        return guess.ranking[:count] or (guess.decided,)
    if _numbers_the_classes(guess.scores):
        raise ValueError(
            "it holds each class's number once, so it may be a ranking or scores; give the names "
            "of the best classes, or divide scores by their sum"
        )
    last = max(len(guess.scores) - count, 0)
    # Sorting only those at or above the last place is much faster among thousands of classes.
    least = np.partition(guess.scores, last)[last]
    rivals = np.flatnonzero(guess.scores >= least)
    return rivals[np.argsort(-guess.scores[rivals], kind="stable")[:count]].tolist()


def _numbers_the_classes(scores: np.ndarray) -> bool:
    """Whether they are the numbers from 0 or 1 in some order, as `np.argsort` gives."""
    count, least = len(scores), scores.min()
    if count < 3 or least not in (0, 1) or scores.max() != least + count - 1:
        return False
    return np.array_equal(np.sort(scores), least + np.arange(count))
