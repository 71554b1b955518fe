"""Decides what separates the labels in a cell, and refuses cells that can be split in two ways."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Collection, Sequence

from sartorius_cassava_datasets.creation.readers.class_names import (
    CLASSES_ARGUMENT,
    ClassIndex,
)
from sartorius_cassava_datasets.creation.source_images import SourceImages
from sartorius_cassava_datasets.errors import DataError
from sartorius_cassava_datasets.io.table_labels import (
    SEPARATORS,
    class_name,
    flag_in,
    listed_items,
    split_labels,
)
from sartorius_cassava_datasets.io.table_values import (
    number_in,
    quoted,
)

SEPARATOR_ARGUMENT = "--separator (separator=)"
_RARE_SEPARATORS = "/+&"


def labels_in(text: str, separator: str) -> list[str]:
    """A cell's class names. A faulty cell has none here: reading its row reports it."""
    with contextlib.suppress(ValueError):
        return [class_name(part) or part for part in split_labels(text, separator)]
    return []


def find_separator(inputs: SourceImages, column: str, given: str, classes: Sequence[str]) -> str:
    """The separator: the `given` one, unless that is the default, a space, and cells use another.

    Raises:
        DataError: The cells can be split in two ways, or are not lists of labels.
    """
    place, cells = inputs.describe(column), sorted(filter(class_name, inputs.cells(column)))
    plain = [text for text in cells if listed_items(text) is None]
    # A column of 3,0 and 12,0 holds single labels, saved with decimal commas.
    has_lists = any(class_name(text) == " ".join(text.split()) for text in plain)
    marks = [mark for mark in SEPARATORS if has_lists and any(mark in text for text in plain)]
    separator = marks[0] if given == " " and marks else given
    _refuse_vectors([labels_in(text, separator) for text in cells], cells, place)
    if classes:
        index = ClassIndex(classes)
        names = (name for text in plain for name in labels_in(text, given))
        return given if all(map(index.find, names)) else separator
    is_used = any(separator in text for text in plain)
    others = [*marks, " "] if separator != given or not is_used else marks
    _refuse_other_separators(plain, separator, others, place)
    if separator == " " and is_used:
        _refuse_names_with_spaces(inputs, column, plain)
    return separator


def _refuse_vectors(lists: Sequence[list[str]], cells: Sequence[str], place: str) -> None:
    """Refuses cells such as "0 1 0", which hold a flag for each class."""
    items = {item for labels in lists for item in labels}
    are_flags = all(number_in(item) is not None and flag_in(item) is not None for item in items)
    repeats = any(len(set(labels)) < len(labels) for labels in lists)
    if are_flags and repeats and len(set(map(len, lists))) == 1:
        raise DataError(
            f"{place} holds a 0 or 1 for each class, as in {quoted(cells[0])}, and so does not "
            "name the classes. Give each class a column, and name those as the target's columns."
        )


def _refuse_other_separators(
    cells: Sequence[str], separator: str, others: Sequence[str], place: str
) -> None:
    """Refuses a class whose name seems to be several, joined by another separator."""
    names = {name for text in cells for name in labels_in(text, separator)}
    for name in sorted(names):
        for mark in (*others, *_RARE_SEPARATORS):
            parts = labels_in(name, mark) if mark != separator and mark in name else []
            if mark in _RARE_SEPARATORS and len(parts) < 2:  # A+ may stand beside A.
                continue
            if parts and (mark == "|" or names.issuperset(parts)):
                raise DataError(
                    f"{place}, split at {separator!r}, gives the class {quoted(name)}, in which "
                    f"{mark!r} seems to be a separator. Use one separator throughout, and give it "
                    f"as {SEPARATOR_ARGUMENT}; or list the classes with {CLASSES_ARGUMENT}."
                )


def _likely_name(spaced: Sequence[str], cells: Collection[str]) -> str | None:
    """A cell such as No Finding, whose words nothing shows to be labels of their own."""
    uses = collections.Counter(word for text in cells for word in set(text.split()))
    are_never_alone = {word for text in spaced for word in text.split()}.isdisjoint(cells)
    for text in spaced:
        words = text.split()
        if all(word.isalpha() and len(word) > 1 for word in words):
            is_title = are_never_alone and text.istitle()
            if is_title or words[0].lower() in ("no", "not") or all(uses[w] == 1 for w in words):
                return text
    return None


def _refuse_names_with_spaces(inputs: SourceImages, column: str, cells: Collection[str]) -> None:
    """Refuses to split at spaces that may be part of a name, as where each label has a row."""
    spaced = [text for text in cells if " " in text]
    words = {word for text in spaced for word in text.split()}
    if name := _likely_name(spaced, cells):
        raise DataError(
            f"In the column {column!r} of {inputs.table.file}, {quoted(name)} may be one class or "
            f"several. If each cell is one class, give '|' as {SEPARATOR_ARGUMENT}; else list the "
            f"classes with {CLASSES_ARGUMENT}."
        )
    if not words.isdisjoint(cells) or all(number_in(word) is not None for word in words):
        return
    by_image = collections.defaultdict(set)
    for row in inputs.table.rows:
        by_image[row[inputs.id_column]].add(row[column])
    if any(len(texts) > 1 for texts in by_image.values()):
        raise DataError(
            f"{inputs.describe(column)} gives an image several rows, so {quoted(spaced[0])} may be "
            f"one class or several. If each cell is one class, give '|' as {SEPARATOR_ARGUMENT}; "
            f"else list the classes with {CLASSES_ARGUMENT}."
        )
