"""The readers of what a whole image has: a label, several labels or a value."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow_datasets as tfds

from sartorius_cassava_datasets.creation.places import absolute, open_file
from sartorius_cassava_datasets.creation.readers.class_folders import (
    class_folder_names,
    classes_of_folders,
    image_folders,
    unsorted_folders,
)
from sartorius_cassava_datasets.creation.readers.class_names import (
    CLASSES_ARGUMENT,
    ClassIndex,
    class_decisions,
    found_classes,
    read_class_list,
)
from sartorius_cassava_datasets.creation.readers.target_reader import (
    Decision,
    TargetReader,
    TargetSurvey,
)
from sartorius_cassava_datasets.creation.source_images import Entry, SourceImages
from sartorius_cassava_datasets.errors import DataError, Fault, UsageError
from sartorius_cassava_datasets.io.table_labels import (
    SEPARATORS,
    class_key,
    class_name,
    flag_in,
    listed_items,
    parse_flag,
    split_labels,
)
from sartorius_cassava_datasets.io.table_values import (
    decimal_mark,
    is_missing,
    number_in,
    parse_float,
    quoted,
)
from sartorius_cassava_datasets.tasks.task import Example

SEPARATOR_ARGUMENT = "--separator (separator=)"
_RARE_SEPARATORS = "/+&"


def labels_in(text: str, separator: str) -> list[str]:
    """A cell's class names. A faulty cell has none here: reading its row reports it."""
    with contextlib.suppress(ValueError):
        return [class_name(part) or part for part in split_labels(text, separator)]
    return []


def find_separator(inputs: SourceImages, column: str, given: str, classes: Sequence[str]) -> str:
    """The `given` one, unless that is the default, a space, and the cells use another.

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
    """Where each label of an image has a row, a space is more likely part of a name."""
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


_FLOAT32_MAX = float(np.finfo(np.float32).max)


def _as_columns(column: Any) -> str | tuple[str, ...]:
    if isinstance(column, str):
        return column
    names = tuple(map(str, column)) if isinstance(column, Iterable) else ()
    if not names or len(set(names)) < len(names):
        raise UsageError(f"Give a column's name, or a list of different names, not {column!r}.")
    return names


def _as_classes(classes: Any, column: Any) -> tuple[tuple[str, str], ...] | None:
    """(name, title) pairs from a list, a dict, or a file that lists them."""
    if classes is None:
        return None
    if isinstance(column, tuple):
        raise UsageError("A list of columns names the classes itself. Leave out `classes`.")
    if isinstance(classes, str | os.PathLike):
        file = open_file(absolute(classes))
        classes = read_class_list(file.read_bytes(), str(file), column)
    items = classes.items() if isinstance(classes, Mapping) else classes
    pairs = [item if isinstance(item, list | tuple) else (item, item) for item in items]
    named = {class_name(str(name)) or str(name): str(title) for name, title in pairs}
    if len(named) < len(pairs) or not named or "" in named:
        raise UsageError("`classes` must name each class once, and none may be blank.")
    return tuple(named.items())


def _decisions(found: TargetSurvey, column: str | Sequence[str] | None) -> list[Decision]:
    if isinstance(column, tuple):
        return class_decisions(found, "the order of the columns")
    return class_decisions(found)


def _are_ordered(found: TargetSurvey, column: str | Sequence[str] | None) -> bool:
    """Whether the user or their numbers ordered the classes, and not just the alphabet."""
    is_given = isinstance(column, tuple) or bool(found.titles)
    numbers = [n for name in found.classes if (n := number_in(class_key(name))) is not None]
    # A revision puts a new class last, whatever its number.
    return is_given or (len(numbers) == len(found.classes) and numbers == sorted(numbers))


@dataclasses.dataclass(frozen=True)
class Label(TargetReader):
    """One class an image: from a column, from one-hot columns, or else from its folder's name.

    `classes` fixes the classes and their order: a list, a dict of titles, or a file's path.
    """

    column: str | Sequence[str] | None = None
    classes: Any = None

    def __post_init__(self) -> None:
        column = None if self.column is None else _as_columns(self.column)
        column = column[0] if isinstance(column, tuple) and len(column) == 1 else column
        self._set(column=column, classes=_as_classes(self.classes, column))

    @property
    def columns(self) -> Sequence[str]:
        return [self.column] if isinstance(self.column, str) else self.column or ()

    @property
    def sorts_classes(self) -> bool:
        return self.classes is None and not isinstance(self.column, tuple)

    def survey(self, inputs: SourceImages) -> TargetSurvey:
        if isinstance(self.column, str):
            names = (class_name(row[self.column]) for row in inputs.table.rows)
            return found_classes("label", names, inputs.describe(self.column), self.classes)
        if self.column:
            return TargetSurvey("label", self.column)
        place = inputs.images.path
        folders = [] if self.classes else class_folder_names(inputs.entries, place)
        if len(set(folders)) < 2 and not self.classes:
            raise DataError(
                f"{place} does not have a folder for each of several classes. "
                "Give the folder above those, or a table and its column of labels."
            )
        return found_classes("label", folders, place, self.classes)

    def revised(self, inputs: SourceImages, earlier: TargetSurvey) -> TargetSurvey:
        return earlier.with_classes_of(self.survey(inputs))

    def decisions(self, found: TargetSurvey) -> list[Decision]:
        return _decisions(found, self.column)

    def attributes(self, found: TargetSurvey) -> dict[str, Any]:
        return {"CLASSES_ORDERED": _are_ordered(found, self.column)}

    def features(self, found: TargetSurvey) -> dict[str, Any]:
        doc = "The class; -1 if unknown."
        return {"label": tfds.features.ClassLabel(names=list(found.classes), doc=doc)}

    def reader(self, inputs: SourceImages, found: TargetSurvey) -> Callable[[Entry], Example]:
        if isinstance(column := self.column, str):
            index = ClassIndex(found.classes)
            return lambda entry: {"label": entry.value(column, index.number)}
        if column:
            return lambda entry: {"label": self._one_hot(entry)}
        classes = classes_of_folders(image_folders(inputs.entries), found.classes)
        return lambda entry: _from_folder(entry, classes)

    def test_reader(
        self, entries: Sequence[Entry], found: TargetSurvey
    ) -> Callable[[Entry], Example]:
        """Test images have labels if they are sorted into the classes' folders."""
        folders = image_folders(entries) if self.column is None else set()
        classes = classes_of_folders(folders, found.classes)
        unsorted = unsorted_folders(folders) - classes.keys()
        others = folders - unsorted - classes.keys()
        # One folder alone, such as test/0, suits a loader; and numbered ones may be mere parts.
        are_parts = len(others) > len(classes) and all(map(str.isdigit, classes.values()))
        if not classes or len(set(classes.values())) + len(others) < 2 or are_parts:
            return lambda entry: {}
        return lambda entry: {} if entry.folder in unsorted else _from_folder(entry, classes)

    def _one_hot(self, entry: Entry) -> int | None:
        flags = [entry.value(column, parse_flag) for column in self.columns]
        if None not in flags and flags.count(1) != 1:
            entry.refuse(
                entry.rows[0],
                f"{flags.count(1)} of the one-hot columns of image {quoted(entry.image_id)} hold 1",
                "Correct the row, or read the columns as several labels (--multi-label).",
            )
        return flags.index(1) if 1 in flags else None


def _from_folder(entry: Entry, classes: Mapping[str, str]) -> Example:
    if entry.folder in classes:
        return {"label": classes[entry.folder]}
    if entry.image:
        entry.refuse_file(
            "the image is not in the folder of a class",
            f"Move or remove it; or, if its folder is a class, list all with {CLASSES_ARGUMENT}.",
        )
    return {}


@dataclasses.dataclass(frozen=True)
class MultiLabel(TargetReader):
    """Any number of classes an image: listed in a cell, or as columns of 0 and 1.

    Several rows of one image add up. Cells that use `|`, `;` or `,`, or are lists in brackets, need
    no `separator`. `classes` is as for `Label`.
    """

    column: str | Sequence[str]
    separator: str = " "
    classes: Any = None

    def __post_init__(self) -> None:
        if not isinstance(self.separator, str) or not self.separator:
            raise UsageError(f"The separator must be some text, not {self.separator!r}.")
        column = _as_columns(self.column)
        self._set(column=column, classes=_as_classes(self.classes, column))

    @property
    def columns(self) -> Sequence[str]:
        return [self.column] if isinstance(self.column, str) else self.column

    @property
    def sorts_classes(self) -> bool:
        return self.classes is None and not isinstance(self.column, tuple)

    def survey(self, inputs: SourceImages) -> TargetSurvey:
        if not isinstance(self.column, str):
            return TargetSurvey("labels", self.column)
        given = [name for name, _ in self.classes or ()]
        separator = find_separator(inputs, self.column, self.separator, given)
        cells = (row[self.column] for row in inputs.table.rows)
        names = (name for text in cells for name in labels_in(text, separator))
        found = found_classes("labels", names, inputs.describe(self.column), self.classes)
        if separator == self.separator:
            return found
        return dataclasses.replace(found, details={**found.details, "separator": separator})

    def revised(self, inputs: SourceImages, earlier: TargetSurvey) -> TargetSurvey:
        """How the table is spelt is the revision's own affair."""
        later = self.survey(inputs)
        return dataclasses.replace(earlier.with_classes_of(later), details=later.details)

    def decisions(self, found: TargetSurvey) -> list[Decision]:
        decisions = _decisions(found, self.column)
        if isinstance(self.column, str):
            separator = self._separator(found)
            choice = "a space" if separator == " " else repr(separator)
            decisions.append(Decision("separator", choice, SEPARATOR_ARGUMENT))
        return decisions

    def attributes(self, found: TargetSurvey) -> dict[str, Any]:
        return {
            "SEPARATOR": self._separator(found),
            "CLASSES_ORDERED": _are_ordered(found, self.column),
        }

    def features(self, found: TargetSurvey) -> dict[str, Any]:
        doc = "1 for each class that the image has."
        return {
            "labels": tfds.features.Tensor(shape=(len(found.classes),), dtype=np.uint8, doc=doc)
        }

    def reader(self, inputs: SourceImages, found: TargetSurvey) -> Callable[[Entry], Example]:
        index, separator = ClassIndex(found.classes), self._separator(found)

        def numbers(text: str) -> list[int]:
            if index.find(text) == text:
                return [index.number(text)]
            if is_missing(text) and not index.find(text):
                return []
            return [index.number(name) for name in split_labels(text, separator)]

        def read(entry: Entry) -> Example:
            if not isinstance(self.column, str):
                return {"labels": tuple(c for c in self.column if entry.value(c, parse_flag))}
            held = {n for row in entry.rows for n in entry.parse(row, self.column, numbers) or ()}
            return {"labels": tuple(found.classes[number] for number in sorted(held))}

        return read

    def _separator(self, found: TargetSurvey) -> str:
        return found.details.get("separator", self.separator)


@dataclasses.dataclass(frozen=True)
class Value(TargetReader):
    """A number an image."""

    column: str

    def __post_init__(self) -> None:
        if not isinstance(self.column, str):
            raise UsageError(f"Value takes the name of one column, not {self.column!r}.")

    @property
    def columns(self) -> Sequence[str]:
        return [self.column]

    def survey(self, inputs: SourceImages) -> TargetSurvey:
        table = inputs.table
        try:
            decimal = decimal_mark(inputs.cells(self.column), table.delimiter)
        except ValueError as error:
            line = next(row.line for row in table.rows if "." in row[self.column])
            remedy = (
                "If the points set off thousands, save the table without them. If they are decimal "
                "points, add a 0 to one such number, as in 1.2000."
            )
            fault = Fault(table.file, f"in column {self.column!r}, {error}", remedy, line)
            raise DataError("The values can be read in two ways.", [fault]) from None
        return TargetSurvey("value", details={"decimal": decimal} if decimal else {})

    def revised(self, inputs: SourceImages, earlier: TargetSurvey) -> TargetSurvey:
        """A revised table may have been saved with another decimal mark."""
        return self.survey(inputs)

    def decisions(self, found: TargetSurvey) -> list[Decision]:
        if not (decimal := found.details.get("decimal")):
            return []
        thousands = "." if decimal == "," else ","
        return [Decision("numbers", f"1{decimal}250 is 1.25, and 1{thousands}250 is 1250")]

    def features(self, found: TargetSurvey) -> dict[str, Any]:
        doc = f"The table's column {self.column!r}."
        return {"value": tfds.features.Scalar(dtype=np.float32, doc=doc)}

    def reader(self, inputs: SourceImages, found: TargetSurvey) -> Callable[[Entry], Example]:
        def parse(text: str) -> float:
            if abs(value := parse_float(text, found.details.get("decimal", ""))) > _FLOAT32_MAX:
                raise ValueError(f"{quoted(text)} is too large a number")
            return value

        return lambda entry: {"value": entry.value(self.column, parse)}
