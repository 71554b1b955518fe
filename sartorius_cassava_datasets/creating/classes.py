"""Decides a target's classes from the names that a source uses, and finds a name among them."""

from __future__ import annotations

import collections
from collections.abc import Collection, Iterable, Sequence

from sartorius_cassava_datasets.creating.columns import sorted_classes
from sartorius_cassava_datasets.creating.target import Decision, Found
from sartorius_cassava_datasets.errors import DataError
from sartorius_cassava_datasets.formats.table_labels import class_key, class_name, is_blank
from sartorius_cassava_datasets.formats.table_values import is_missing, number_in, quoted
from sartorius_cassava_datasets.wording import listed, shortened

CLASSES_ARGUMENT = "--classes (classes=)"
_PAIRS_IN_AN_ALPHABET = 3


def found_classes(
    feature: str, names: Iterable[str], place: str, given: Sequence[tuple[str, str]] | None = None
) -> Found:
    """The `given` names and titles, or else `names` in order, each in its commonest spelling."""
    counts = collections.Counter(filter(None, names))
    if given:
        classes, titles = [name for name, _ in given], [title for _, title in given]
    else:
        classes, titles = sorted_classes(_one_spelling_each(feature, counts, place)), []
    if not classes:
        raise DataError(f"{place} holds no class. Check that it is the right one.")
    index = ClassIndex(classes)
    merged = {name: own for name in sorted(counts) if (own := index.find(name)) and own != name}
    return Found(feature, classes, titles, details={"spellings": merged} if merged else {})


def _one_spelling_each(feature: str, counts: collections.Counter[str], place: str) -> list[str]:
    names = sorted(counts, key=lambda name: (-counts[name], name))
    filled = [name for name in names if not is_missing(name) and name not in ("?", ".")]
    if filled and all(number_in(class_key(name)) is not None for name in filled):
        names = filled  # Among words, "none" and "-" may be classes.
    by_key, by_value = collections.defaultdict(list), collections.defaultdict(list)
    for name in names:
        by_key[class_key(name)].append(name)
    short = [each for key, each in by_key.items() if len(each) > 1 and _is_symbol(key)]
    if len(short) >= _PAIRS_IN_AN_ALPHABET:
        return names
    for key, spellings in by_key.items():
        if (value := number_in(key)) is not None:
            by_value[value].append(spellings[0])
    if doubtful := short + [each for each in by_value.values() if len(each) > 1]:
        both = listed([quoted(name) for name in doubtful[0]])
        remedy = "Spell one class one way, and give different classes clearly different names."
        if feature in ("label", "labels"):
            remedy = f"Spell it one way; or, if they differ, list each with {CLASSES_ARGUMENT}."
        raise DataError(f"{place} holds {both}, which may be one class or not. {remedy}")
    return [spellings[0] for spellings in by_key.values()]


def _is_symbol(key: str) -> bool:
    """Case tells letters, chess pieces and genotypes apart (a and A; Aa and AA), but not words."""
    return 0 < sum(map(str.isalpha, key)) <= 2 and key not in ("no", "ok")


class ClassIndex:
    """Finds a cell's or a folder's class among those that were decided."""

    def __init__(self, classes: Collection[str]) -> None:
        self._numbers = {name: number for number, name in enumerate(classes)}
        by_key = {class_key(name): name for name in classes}
        # Where two classes differ only in spelling, every spelling counts.
        self._by_key = by_key if len(by_key) == len(classes) else {}

    def find(self, text: str) -> str | None:
        if text in self._numbers:
            return text
        if (name := class_name(text)) in self._numbers:
            return name
        return self._by_key.get(class_key(name)) if name else None

    def number(self, text: str) -> int:
        if (name := self.find(text)) is not None:
            return self._numbers[name]
        if not text:
            raise ValueError("the cell is empty where a class is needed")
        if is_blank(text) or is_missing(text):
            raise ValueError(
                f"the cell is empty where a class is needed: {quoted(text)} counts as empty, "
                "unless it is among the classes that you give"
            )
        classes = listed([quoted(known) for known in self._numbers])
        raise ValueError(f"{quoted(text)} is not one of the dataset's classes, {classes}")


def class_decisions(found: Found, override: str = CLASSES_ARGUMENT) -> list[Decision]:
    names = listed([shortened(name) for name in found.classes], most=12)
    decisions = [Decision("classes", f"{len(found.classes):,}, in this order: {names}", override)]
    if spellings := found.details.get("spellings"):
        merged = [f"{quoted(text)} is {quoted(name)}" for text, name in spellings.items()]
        decisions.append(Decision("spellings", listed(merged), override))
    return decisions
