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
    is_one_hot = len(names) == len(classes) and set(map(number_in, names)) <= {0, 1}
    return names if names and not is_one_hot else None


def ranked_guess(names: Sequence[str], classes: Classes) -> Guess:
    """One of the names may be no class. Its number is then the one after the last class's."""
    numbers = [classes.find(name) for name in names]
    unseen = list(
        dict.fromkeys(n for n, found in zip(names, numbers, strict=True) if found is None)
    )
    if len(unseen) > 1:
        classes.parse(
            next(name for name in unseen if not _NEW.fullmatch(name) or name != unseen[0])
        )
    ranking = tuple(len(classes) if number is None else number for number in numbers)
    return Guess(ranking[0], ranking=ranking, unseen=unseen[0] if unseen else "")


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
    last = max(len(guess.scores) - count, 0)
    # Sorting only those at or above the last place is much faster among thousands of classes.
    least = np.partition(guess.scores, last)[last]
    rivals = np.flatnonzero(guess.scores >= least)
    return rivals[np.argsort(-guess.scores[rivals], kind="stable")[:count]].tolist()
