"""The readers of what a whole image has: one class, or any number of them."""

from __future__ import annotations

import dataclasses
import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
import tensorflow_datasets as tfds

from sartorius_cassava_datasets.creation.entries import Entry
from sartorius_cassava_datasets.creation.readers.class_folders import (
    class_folder_names,
    classes_of_folders,
    image_folders,
    unsorted_folders,
)
from sartorius_cassava_datasets.creation.readers.class_names import (
    CLASSES_ARGUMENT,
    ClassIndex,
    Columns,
    GivenClasses,
    TitledClasses,
    class_decisions,
    declared_classes,
    given_classes,
    survey_classes,
)
from sartorius_cassava_datasets.creation.readers.label_separators import (
    SEPARATOR_ARGUMENT,
    find_separator,
    labels_in,
)
from sartorius_cassava_datasets.creation.readers.long_rows import FlagRows, survey_flags
from sartorius_cassava_datasets.creation.readers.target_reader import (
    Decision,
    TargetDetails,
    TargetSurvey,
    WholeImageReader,
)
from sartorius_cassava_datasets.creation.source_images import SourceImages
from sartorius_cassava_datasets.errors import DataError, UsageError
from sartorius_cassava_datasets.io.table_labels import (
    class_key,
    class_name,
    flag_in,
    parse_flag,
    split_labels,
)
from sartorius_cassava_datasets.io.table_values import (
    is_missing,
    number_in,
    quoted,
)
from sartorius_cassava_datasets.tasks.task import Example


def as_columns(column: object) -> Columns:
    if isinstance(column, str):
        return column
    names = tuple(map(str, column)) if isinstance(column, Iterable) else ()
    if not names or len(set(names)) < len(names):
        raise UsageError(f"Give a column's name, or a list of different names, not {column!r}.")
    return names


def _decisions(survey: TargetSurvey, column: Columns | None) -> list[Decision]:
    if isinstance(column, tuple):
        return class_decisions(survey, "the order of the columns")
    return class_decisions(survey)


def _are_ordered(survey: TargetSurvey, column: Columns | None) -> bool:
    """Whether the user or their numbers ordered the classes, and not just the alphabet."""
    is_given = isinstance(column, tuple) or bool(survey.titles)
    numbers = [n for name in survey.classes if (n := number_in(class_key(name))) is not None]
    # A revision puts a new class last, whatever its number.
    return is_given or (len(numbers) == len(survey.classes) and numbers == sorted(numbers))


@dataclasses.dataclass(frozen=True, init=False)
class Label(WholeImageReader):
    """One class an image: from a column, from one-hot columns, or else from its folder's name.

    `classes` fixes the classes and their order: a list, a dict of titles, or a file's path.
    """

    column: Columns | None
    classes: TitledClasses | None

    def __init__(
        self, column: str | Sequence[str] | None = None, classes: GivenClasses | None = None
    ) -> None:
        columns = None if column is None else as_columns(column)
        if isinstance(columns, tuple) and len(columns) == 1:
            columns = columns[0]
        self._set(column=columns, classes=given_classes(classes, columns))

    @property
    def columns(self) -> Sequence[str]:
        return [self.column] if isinstance(self.column, str) else self.column or ()

    @property
    def sorts_classes(self) -> bool:
        return self.classes is None and not isinstance(self.column, tuple)

    def survey(self, inputs: SourceImages) -> TargetSurvey:
        if isinstance(self.column, str):
            names = (class_name(row[self.column]) for row in inputs.table.rows)
            classes = self.classes or declared_classes(inputs, self.column)
            survey = survey_classes("label", names, inputs.describe(self.column), classes)
            missing = sum(self._is_left_blank(inputs, entry) for entry in inputs.entries)
            details: TargetDetails = {**survey.details, "missing": missing}
            return dataclasses.replace(survey, details=details) if missing else survey
        if self.column:
            self._check_one_hot(inputs)
            return TargetSurvey("label", self.column)
        place = inputs.images.path
        folders = [] if self.classes else class_folder_names(inputs.entries, place)
        if len(set(folders)) < 2 and not self.classes:
            raise DataError(
                f"{place} does not have a folder for each of several classes. "
                "Give the folder above those, or a table and its column of labels."
            )
        return survey_classes("label", folders, place, self.classes)

    def revised(self, inputs: SourceImages, earlier: TargetSurvey) -> TargetSurvey:
        later = self.survey(inputs)
        details = earlier.details.copy()
        details.pop("missing", None)
        if missing := later.details.get("missing"):
            details["missing"] = missing
        return dataclasses.replace(earlier.with_classes_of(later), details=details)

    def decisions(self, survey: TargetSurvey) -> list[Decision]:
        return _decisions(survey, self.column)

    def attributes(self, survey: TargetSurvey) -> dict[str, object]:
        return {"CLASSES_ORDERED": _are_ordered(survey, self.column)}

    def features(self, survey: TargetSurvey) -> dict[str, tfds.features.FeatureConnector]:
        doc = "The class; -1 if unknown."
        return {"label": tfds.features.ClassLabel(names=list(survey.classes), doc=doc)}

    def reader(self, inputs: SourceImages, survey: TargetSurvey) -> Callable[[Entry], Example]:
        if isinstance(column := self.column, str):
            index = ClassIndex(survey.classes)
            has_blanks = "missing" in survey.details

            def read(entry: Entry) -> Example:
                is_blank = has_blanks and self._is_left_blank(inputs, entry)
                return {"label": -1 if is_blank else entry.value(column, index.number)}

            return read
        if column:
            return lambda entry: {"label": self._one_hot(entry)}
        classes = classes_of_folders(image_folders(inputs.entries), survey.classes)
        return lambda entry: _from_folder(entry, classes)

    def test_reader(
        self, inputs: SourceImages, entries: Sequence[Entry], survey: TargetSurvey
    ) -> Callable[[Entry], Example]:
        """Test images have labels if they are sorted into the classes' folders."""
        if self.column is not None:
            return super().test_reader(inputs, entries, survey)
        folders = image_folders(entries)
        classes = classes_of_folders(folders, survey.classes)
        unsorted = unsorted_folders(folders) - classes.keys()
        others = folders - unsorted - classes.keys()
        # One folder alone, such as test/0, suits a loader; and numbered ones may be mere parts.
        are_parts = len(others) > len(classes) and all(map(str.isdigit, classes.values()))
        if not classes or len(set(classes.values())) + len(others) < 2 or are_parts:
            return lambda entry: {}
        return lambda entry: {} if entry.folder in unsorted else _from_folder(entry, classes)

    def _is_left_blank(self, inputs: SourceImages, entry: Entry) -> bool:
        """Whether the image lacks this label, and has another of several."""

        def is_filled(label: Label) -> bool:
            given = [name for name, _ in label.classes or ()]
            cells = (row[column] for row in entry.rows for column in label.columns)
            return any(class_name(text) or text in given for text in cells)

        labels = (target for target in inputs.arguments.targets if isinstance(target, Label))
        return not is_filled(self) and any(map(is_filled, labels))

    def _check_one_hot(self, inputs: SourceImages) -> None:
        """Spares a fault for every row where the columns are something else altogether."""
        rows = inputs.table.rows
        for column in self.columns:
            others = [row[column] for row in rows if row[column] and flag_in(row[column]) is None]
            if 2 * len(others) > len(rows):
                raise DataError(
                    f"{inputs.describe(column)} holds {quoted(others[0])}, and one-hot columns "
                    "hold 0 or 1. If each column has classes of its own, pass --labels "
                    f"{shlex.quote(','.join(self.columns))} (a list of scd.Label, one a column)."
                )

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


@dataclasses.dataclass(frozen=True, init=False)
class MultiLabel(WholeImageReader):
    """Any number of classes an image: listed in a cell, or as columns of 0 and 1.

    Several rows of one image add up. Cells that use `|`, `;` or `,`, or are lists in brackets, need
    no `separator`. `classes` is as for `Label`. With `by`, each row holds 0 or 1 for the class that
    this column names. It may be that of the ids, where those end in the classes' names.
    """

    column: Columns
    separator: str
    classes: TitledClasses | None
    by: str | None

    def __init__(
        self,
        column: str | Sequence[str],
        separator: str = " ",
        classes: GivenClasses | None = None,
        by: str | None = None,
    ) -> None:
        if not isinstance(separator, str) or not separator:
            raise UsageError(f"The separator must be some text, not {separator!r}.")
        columns = as_columns(column)
        if by is not None and not (
            isinstance(by, str) and isinstance(columns, str) and by != columns
        ):
            raise UsageError("With `by`, MultiLabel takes one column of 0 and 1, and one of names.")
        self._set(
            column=columns, separator=separator, classes=given_classes(classes, columns), by=by
        )

    @property
    def columns(self) -> Sequence[str]:
        own = [self.column] if isinstance(self.column, str) else self.column
        return [*own, self.by] if self.by else own

    @property
    def names_column(self) -> str | None:
        return self.by

    @property
    def sorts_classes(self) -> bool:
        return self.classes is None and not isinstance(self.column, tuple)

    def survey(self, inputs: SourceImages) -> TargetSurvey:
        if not isinstance(self.column, str):
            return TargetSurvey("labels", self.column)
        if self.by:
            return survey_flags(inputs, self.column, self.by, self.classes)
        classes = self.classes or declared_classes(inputs, self.column)
        given = [name for name, _ in classes or ()]
        separator = find_separator(inputs, self.column, self.separator, given)
        cells = (row[self.column] for row in inputs.table.rows)
        names = (name for text in cells for name in labels_in(text, separator))
        survey = survey_classes("labels", names, inputs.describe(self.column), classes)
        if separator == self.separator:
            return survey
        return dataclasses.replace(survey, details={**survey.details, "separator": separator})

    def revised(self, inputs: SourceImages, earlier: TargetSurvey) -> TargetSurvey:
        """The earlier classes keep their numbers, but the table may be spelt in a new way."""
        later = self.survey(inputs)
        return dataclasses.replace(earlier.with_classes_of(later), details=later.details)

    def decisions(self, survey: TargetSurvey) -> list[Decision]:
        decisions = _decisions(survey, self.column)
        if isinstance(self.column, str) and not self.by:
            separator = self._separator(survey)
            choice = "a space" if separator == " " else repr(separator)
            decisions.append(Decision("separator", choice, SEPARATOR_ARGUMENT))
        return decisions

    def attributes(self, survey: TargetSurvey) -> dict[str, object]:
        return {
            "SEPARATOR": self._separator(survey),
            "CLASSES_ORDERED": _are_ordered(survey, self.column),
        }

    def features(self, survey: TargetSurvey) -> dict[str, tfds.features.FeatureConnector]:
        doc = "1 for each class that the image has."
        return {
            "labels": tfds.features.Tensor(shape=(len(survey.classes),), dtype=np.uint8, doc=doc)
        }

    def reader(self, inputs: SourceImages, survey: TargetSurvey) -> Callable[[Entry], Example]:
        if self.by and isinstance(self.column, str):
            rows = FlagRows(inputs, self.column, self.by, survey.classes)
            return lambda entry: {"labels": rows.classes_of(entry)}
        index, separator = ClassIndex(survey.classes), self._separator(survey)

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
            return {"labels": tuple(survey.classes[number] for number in sorted(held))}

        return read

    def _separator(self, survey: TargetSurvey) -> str:
        return survey.details.get("separator", self.separator)
