"""The reader of numbers: one an image, or several, from columns or from a row each."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Sequence

import numpy as np
import tensorflow_datasets as tfds

from sartorius_cassava_datasets.creation.entries import Entry
from sartorius_cassava_datasets.creation.readers.class_names import (
    ClassIndex,
    Columns,
    survey_classes,
)
from sartorius_cassava_datasets.creation.readers.label_readers import as_columns
from sartorius_cassava_datasets.creation.readers.long_rows import names_in_rows
from sartorius_cassava_datasets.creation.readers.target_reader import (
    Decision,
    TargetDetails,
    TargetSurvey,
    WholeImageReader,
)
from sartorius_cassava_datasets.creation.source_images import SourceImages
from sartorius_cassava_datasets.errors import DataError, Fault, UsageError
from sartorius_cassava_datasets.io import long_ids
from sartorius_cassava_datasets.io.table_labels import class_name
from sartorius_cassava_datasets.io.table_values import (
    decimal_mark,
    is_missing,
    number_in,
    parse_float,
    quoted,
)
from sartorius_cassava_datasets.io.tables import Row
from sartorius_cassava_datasets.tasks.task import Example
from sartorius_cassava_datasets.wording import counted, listed, shortened

VALUES = "values"
MOST_VALUES = 10_000

_FLOAT32_MAX = float(np.finfo(np.float32).max)
_ALLOW = "--allow-missing-rows (allow_missing_rows=True)"

Parser = Callable[[str], float]


@dataclasses.dataclass(frozen=True, init=False)
class Value(WholeImageReader):
    """A number an image; or several, from a list of columns or from a row each.

    `by` is the column that says which value a row holds; it may be that of the ids, where those end
    in the values' names. An empty cell among several values is a
    missing one. An image that lacks one of the rows is refused, unless `allow_missing_rows`.
    """

    column: Columns
    by: str | None
    allow_missing_rows: bool

    def __init__(
        self, column: str | Sequence[str], by: str | None = None, allow_missing_rows: bool = False
    ) -> None:
        columns = as_columns(column)
        if by is not None and not (isinstance(by, str) and isinstance(columns, str)):
            raise UsageError("With `by`, Value takes one column of numbers and one of their names.")
        if by == columns:
            raise UsageError(f"`by` must be the column of the values' names, not {by!r} again.")
        if allow_missing_rows and not by:
            raise UsageError(f"{_ALLOW} needs --value-by (by=).")
        self._set(column=columns, by=by, allow_missing_rows=bool(allow_missing_rows))

    @property
    def _number_columns(self) -> Sequence[str]:
        return [self.column] if isinstance(self.column, str) else self.column

    @property
    def columns(self) -> Sequence[str]:
        return [*self._number_columns, self.by] if self.by else self._number_columns

    @property
    def names_column(self) -> str | None:
        return self.by

    @property
    def has_several_rows(self) -> bool:
        return self.allow_missing_rows

    def survey(self, inputs: SourceImages) -> TargetSurvey:
        details: TargetDetails = {}
        if decimal := self._decimal_mark(inputs):
            details["decimal"] = decimal
        if isinstance(self.column, str) and not self.by:
            _refuse_several_numbers(inputs, self.column)
            return TargetSurvey("value", details=details)
        by = self.by and names_in_rows(inputs, self.by)
        if by != self.by:
            details["named_by"] = "ids"
        survey = self._survey_rows(inputs, by) if by else self._survey_columns(inputs)
        filled = sum(
            len({row[by or column] for row in entry.rows if not is_missing(row[column])})
            for entry in inputs.entries
            for column in self._number_columns
        )
        if (missing := len(inputs.entries) * len(survey.classes) - filled) > 0:
            details["missing"] = missing
        return dataclasses.replace(survey, details=survey.details | details)

    def _survey_columns(self, inputs: SourceImages) -> TargetSurvey:
        for column in self._number_columns:
            if all(is_missing(row[column]) for row in inputs.table.rows):
                raise DataError(f"{inputs.describe(column)} holds no number. Leave it out.")
        return TargetSurvey(VALUES, list(self._number_columns))

    def _survey_rows(self, inputs: SourceImages, by: str) -> TargetSurvey:
        """The values' names. One that few images have is a slip, which would make all lack it."""
        names = (class_name(row[by]) for row in inputs.table.rows)
        survey = survey_classes(VALUES, names, inputs.describe(by))
        if len(survey.classes) > MOST_VALUES:
            raise DataError(
                f"{inputs.describe(by)} names {len(survey.classes):,} values, and the limit is "
                f"{MOST_VALUES:,}. Check that it is the right column."
            )
        if self.allow_missing_rows:
            return survey
        index = ClassIndex(survey.classes)
        uses = collections.Counter(index.find(row[by]) for row in inputs.table.rows)
        usual = [name for name in survey.classes if 2 * uses[name] >= len(inputs.entries)]
        if not usual:
            raise DataError(
                f"{inputs.describe(by)} has no name that half of the images have. Check that it is "
                f"the right column, and that {inputs.id_column!r} is that of the images' ids; or "
                f"pass {_ALLOW}."
            )
        return dataclasses.replace(survey, classes=usual)

    def _decimal_mark(self, inputs: SourceImages) -> str:
        """One for all the columns, so that any of them may show it."""
        table = inputs.table
        cells = {column: inputs.cells(column) for column in self._number_columns}
        with contextlib.suppress(ValueError):
            return decimal_mark(set().union(*cells.values()), table.delimiter)
        for column, texts in cells.items():
            try:
                decimal_mark(texts, table.delimiter)
            except ValueError as error:
                line = next(row.line for row in table.rows if "." in row[column])
                remedy = (
                    "If the points set off thousands, save the table without them. If they are "
                    "decimal points, add a 0 to one such number, as in 1.2000."
                )
                fault = Fault(table.file, f"in column {column!r}, {error}", remedy, line)
                raise DataError("The values can be read in two ways.", [fault]) from None
        return ""

    def revised(self, inputs: SourceImages, earlier: TargetSurvey) -> TargetSurvey:
        """The values keep their places, but the table may have another decimal mark."""
        later = self.survey(inputs)
        return dataclasses.replace(earlier.with_classes_of(later), details=later.details)

    def decisions(self, survey: TargetSurvey) -> list[Decision]:
        decisions = []
        if survey.feature == VALUES:
            names = listed([shortened(name) for name in survey.classes], most=12)
            override = "" if self.by else "the order of the columns"
            choice = f"{len(survey.classes):,}, in this order: {names}"
            decisions.append(Decision("values", choice, override))
        if missing := survey.details.get("missing"):
            choice = (
                f"{counted(missing, 'value')}, stored as NaN. Scores leave them out, and "
                "as_supervised gives them a weight of 0"
            )
            decisions.append(Decision("missing", choice))
        if decimal := survey.details.get("decimal"):
            thousands = "." if decimal == "," else ","
            choice = f"1{decimal}250 is 1.25, and 1{thousands}250 is 1250"
            decisions.append(Decision("numbers", choice))
        return decisions

    def features(self, survey: TargetSurvey) -> dict[str, tfds.features.FeatureConnector]:
        if survey.feature != VALUES:
            doc = f"The table's column {self.column!r}."
            return {"value": tfds.features.Scalar(dtype=np.float32, doc=doc)}
        doc = f"{listed(survey.classes, most=20)}; NaN where one is missing."
        shape = (len(survey.classes),)
        return {VALUES: tfds.features.Tensor(shape=shape, dtype=np.float32, doc=doc)}

    def reader(self, inputs: SourceImages, survey: TargetSurvey) -> Callable[[Entry], Example]:
        parse = functools.partial(_parse_value, decimal=survey.details.get("decimal", ""))
        columns, index = self._number_columns, ClassIndex(survey.classes)
        if survey.feature != VALUES:
            return lambda entry: {"value": entry.value(columns[0], parse)}

        by = self.by and names_in_rows(inputs, self.by)

        def read(entry: Entry) -> Example:
            if by:
                values = self._from_rows(entry, by, survey.classes, index, parse)
            else:
                values = [entry.optional(column, parse, math.nan) for column in columns]
            if entry.rows and entry.is_valid and all(map(math.isnan, values)):
                problem = f"every value of image {quoted(entry.image_id)} is missing"
                entry.refuse(entry.rows[0], problem, "Give it one, or delete its rows.")
            return {VALUES: values}

        return read

    def _from_rows(
        self, entry: Entry, by: str, names: Sequence[str], index: ClassIndex, parse: Parser
    ) -> list[float]:
        (column,), image = self._number_columns, quoted(entry.image_id)
        values = [math.nan] * len(names)
        first_rows: dict[int, Row] = {}
        for row in entry.rows:
            if index.find(row[by]) is None:
                problem = f"in column {by!r} of image {image}, {quoted(row[by])} is not one of the"
                remedy = "Correct it."
                if class_name(row[by]) and not self.allow_missing_rows:
                    remedy = f"Correct it; or, if few images have that value, pass {_ALLOW}."
                entry.refuse(row, f"{problem} values {listed(list(map(quoted, names)))}", remedy)
                continue
            place = index.number(row[by])
            first = first_rows.setdefault(place, row)
            if by == long_ids.NAMES and first is not row and first[column] == row[column]:
                continue  # The whole id is the same, so this is no second measurement.
            if first is not row:
                entry.refuse(
                    row,
                    f"image {image} has a second row for {quoted(names[place])}: {column!r} is "
                    f"{quoted(row[column])} here and {quoted(first[column])} in row {first.line}",
                    "Delete one of them.",
                )
            elif not is_missing(row[column]):
                value = entry.parse(row, column, parse)
                values[place] = math.nan if value is None else value
        lacking = [quoted(name) for place, name in enumerate(names) if place not in first_rows]
        if lacking and entry.rows and entry.is_valid and not self.allow_missing_rows:
            entry.refuse(
                entry.rows[0],
                f"image {image} has no row for {listed(lacking)}",
                f"Add it, with an empty {column!r} if the value is missing; or pass {_ALLOW}.",
            )
        return values


def _refuse_several_numbers(inputs: SourceImages, column: str) -> None:
    """Where most images have several, the table is a long one, and not a faulty one."""
    several = [
        e for e in inputs.entries if len({number_in(row[column]) for row in e.rows} - {None}) > 1
    ]
    if 2 * len(several) > len(inputs.entries):
        raise DataError(
            f"{inputs.describe(column)} holds several numbers for an image, as for "
            f"{quoted(several[0].image_id)}. Give the column that names each as --value-by (by=)."
        )


def _parse_value(text: str, decimal: str) -> float:
    if abs(value := parse_float(text, decimal)) > _FLOAT32_MAX:
        raise ValueError(f"{quoted(text)} is too large a number")
    return value
