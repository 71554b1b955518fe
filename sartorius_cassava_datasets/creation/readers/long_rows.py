"""Tables with a row for each of an image's targets."""

from __future__ import annotations

import collections
import dataclasses
import functools
from collections.abc import Sequence

from sartorius_cassava_datasets.creation.entries import Entry
from sartorius_cassava_datasets.creation.readers.class_names import (
    ClassIndex,
    TitledClasses,
    survey_classes,
)
from sartorius_cassava_datasets.creation.readers.target_reader import TargetSurvey
from sartorius_cassava_datasets.creation.source_images import SourceImages
from sartorius_cassava_datasets.errors import DataError
from sartorius_cassava_datasets.io import long_ids
from sartorius_cassava_datasets.io.table_labels import class_name, flag_in, parse_flag
from sartorius_cassava_datasets.io.table_values import name_key, quoted
from sartorius_cassava_datasets.io.tables import Row
from sartorius_cassava_datasets.wording import listed


def names_in_rows(inputs: SourceImages, by: str) -> str:
    """The column of the rows that holds the targets' names: `by`, unless the ids end in them."""
    is_of_ids = inputs.arguments.has_table and name_key(by) == name_key(inputs.id_column)
    return long_ids.NAMES if is_of_ids else by


def survey_flags(
    inputs: SourceImages, column: str, by: str, classes: TitledClasses | None
) -> TargetSurvey:
    """The classes of rows that each hold 0 or 1 for one. A name that few images have is a slip."""
    key, rows = names_in_rows(inputs, by), inputs.table.rows
    flags = collections.Counter(row[column] for row in rows)
    odd = [text for text in flags if flag_in(text) is None]
    if 2 * sum(flags[text] for text in odd) > len(rows):
        raise DataError(
            f"{inputs.describe(column)} holds {quoted(odd[0])}, and with --label-by (by=) it must "
            f"hold 0 or 1. For numbers, give --value {column} --value-by {by} (scd.Value)."
        )
    names = [class_name(row[key]) for entry in inputs.entries if entry.image for row in entry.rows]
    survey = survey_classes("labels", names, inputs.describe(by), classes)
    if not classes:
        index, uses = ClassIndex(survey.classes), collections.Counter[str | None]()
        for name, count in collections.Counter(names).items():
            uses[index.find(name)] += count
        least = sum(1 for entry in inputs.entries if entry.image) / 2
        usual = [name for name in survey.classes if uses[name] >= least]
        if not usual:
            raise DataError(
                f"{inputs.describe(by)} has no name that half of the images have. If an image has "
                f"rows only for its own classes, give --multi-label {by} without --label-by."
            )
        survey = dataclasses.replace(survey, classes=usual)
    named_by = "column" if key == by else "ids"
    return dataclasses.replace(survey, details=survey.details | {"named_by": named_by})


class FlagRows:
    """Reads an image's classes from its rows. It needs one for each, and repeats must agree."""

    def __init__(self, inputs: SourceImages, column: str, by: str, classes: Sequence[str]) -> None:
        self._column, self._key, self._classes = column, names_in_rows(inputs, by), classes
        self._find = functools.cache(ClassIndex(classes).find)

    def classes_of(self, entry: Entry) -> tuple[str, ...]:
        """The classes whose rows hold 1. Faults go to the entry."""
        seen: dict[str, tuple[Row, int | None]] = {}
        for row in entry.rows if entry.image else ():
            if (name := self._find(row[self._key])) is None:
                entry.refuse(
                    row,
                    f"image {quoted(entry.image_id)} has a row for {quoted(row[self._key])}, which "
                    f"is not one of the classes {listed(list(map(quoted, self._classes)))}",
                )
                continue
            flag = entry.parse(row, self._column, parse_flag)
            first, first_flag = seen.setdefault(name, (row, flag))
            if flag != first_flag and None not in (flag, first_flag):
                entry.refuse(
                    row,
                    f"conflicting rows: {quoted(name)} of image {quoted(entry.image_id)} is "
                    f"{flag} here and {first_flag} in row {first.line}",
                    "Correct or delete one of them.",
                )
        if entry.rows and entry.is_valid and len(seen) < len(self._classes):
            lacking = listed([quoted(name) for name in self._classes if name not in seen])
            problem = f"image {quoted(entry.image_id)} has no row for {lacking}"
            entry.refuse(entry.rows[0], problem, "Add it.")
        return tuple(name for name in self._classes if name in seen and seen[name][1])
