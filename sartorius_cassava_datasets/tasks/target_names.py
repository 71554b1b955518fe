"""Which of several targets a column or a row of a table is about."""

from __future__ import annotations

import collections
import itertools
import re
from collections.abc import Container, Iterator, Mapping, Sequence
from typing import NamedTuple

from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.io.table_values import quoted
from sartorius_cassava_datasets.tasks.classes import words_of
from sartorius_cassava_datasets.tasks.column_names import Role, role_of
from sartorius_cassava_datasets.wording import listed

Words = tuple[str, ...]
_JOINT = re.compile("__|[-_:|/. ]")


class NamedSet(NamedTuple):
    """A column for each target, in the targets' order."""

    columns: tuple[str, ...]
    affix: str
    """The words that each has around its target's name, such as "pred"."""


def _spellings(names: Sequence[str]) -> list[Words]:
    """Each name's words; or the whole name where only signs or case tell the names apart."""
    words = [tuple(words_of(name)) for name in names]
    return words if all(words) and len(set(words)) == len(names) else [(name,) for name in names]


def short_names(names: Sequence[str]) -> list[str]:
    """The names without the parts that all start or end with, as X4 is for X4_mean."""
    start = "".join(_shared([re.split(r"(?<=[_ .-])", name) for name in names]))
    backwards = [re.split(r"(?=[_ .-])", name.removeprefix(start))[::-1] for name in names]
    end = "".join(reversed(_shared(backwards)))
    short = [name.removeprefix(start).removesuffix(end) for name in names]
    return short if all(short) else list(names)


def _shared(lists: Sequence[Sequence[str]]) -> list[str]:
    """The items with which all the lists start."""
    alike = itertools.takewhile(lambda items: len(set(items)) == 1, zip(*lists, strict=False))
    return [items[0] for items in alike]


def _affixed_sets(columns: Sequence[str], names: Sequence[str]) -> Iterator[NamedSet]:
    """Each set of columns that have the same words around the names."""
    if set(names) <= set(columns):
        yield NamedSet(tuple(names), "")
    wanted = _spellings(names)
    by_words = {tuple(words_of(column)): column for column in columns}
    length = len(wanted[0])
    for words in by_words:
        for start in range(len(words) - length + 1):
            before, after = words[:start], words[start + length :]
            is_first = words[start : start + length] == wanted[0]
            if is_first and all(before + name + after in by_words for name in wanted):
                found = tuple(by_words[before + name + after] for name in wanted)
                if found != tuple(names):
                    yield NamedSet(found, " ".join(before + after))


def named_sets(columns: Sequence[str], names: Sequence[str]) -> list[NamedSet]:
    """Each set of a table's columns that has one for every target, by their names.

    Short names count only bare or as predictions or truth, since X4_sd does not hold X4_mean.
    Numbers count only as in pred_0 and pred_1, with no more such columns than targets.
    """
    sets = list(_affixed_sets(columns, names))
    roles = (Role.PREDICTION, Role.PROBABILITY, Role.TRUTH)
    counts = [[str(start + n) for n in range(len(names))] for start in (0, 1)]
    numbered = collections.Counter(
        " ".join(word for word in words if not word.isdecimal())
        for words in map(words_of, columns)
        if any(map(str.isdecimal, words))
    )
    for spelling in (short_names(names), *counts):
        taken = {column for found in sets for column in found.columns}
        free = [column for column in columns if column not in taken]
        for found in _affixed_sets(free, spelling):
            is_predicted = role_of(found.affix, ()) in roles
            if spelling not in counts:
                sets += [found] if is_predicted or not found.affix else []
            elif is_predicted and numbered[found.affix] == len(names):
                sets.append(found)
    return sets


def targets_of(
    given: Sequence[str], names: Sequence[str], chosen: Mapping[str, str]
) -> list[int] | None:
    """The target that each name of a sample submission means. None unless that is certain.

    It is where each is a target's name, or where one side only adds the same words to the other.
    `chosen` is the user's word on any of them.
    """
    places = {words: place for place, words in enumerate(_spellings(names))}
    places_of_names = {name: place for place, name in enumerate(names)}
    for text, name in chosen.items():
        if name not in places_of_names:
            raise UsageError(
                f"sample_names gives {quoted(str(name))} for {quoted(str(text))}, and the targets "
                f"are {listed(names, most=12)}."
            )
    found = [
        places_of_names.get(chosen.get(text, text), places.get(tuple(words_of(text))))
        for text in given
    ]
    known = [place for place in found if place is not None]
    if len(known) == len(given):
        return known if len(set(known)) == len(known) else None
    if len(given) != len(names) or chosen:
        return None
    longer = [[s.columns.index(text) for text in given] for s in _affixed_sets(given, names)]
    shorter = [[places_of_names[name] for name in s.columns] for s in _affixed_sets(names, given)]
    orders = longer + shorter
    return orders[0] if len(orders) == 1 else None


class PartedId(NamedTuple):
    """A row's id, such as ID12__Dry_Total_g, in its three parts."""

    image: str
    joint: str
    name: str


def part_id(text: str, names: Container[str]) -> PartedId | None:
    """Parts an id before the longest of the names that it ends in. They are in lower case."""
    for joint in _JOINT.finditer(text, 1):
        if (name := text[joint.end() :]).lower() in names:
            return PartedId(text[: joint.start()], joint[0], name)
    return None
