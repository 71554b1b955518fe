"""Turns the patterns among the columns to keep, such as "SOIL_*", into the table's names."""

from __future__ import annotations

import re
from collections.abc import Sequence

from sartorius_cassava_datasets.creation.other_splits import open_test_table
from sartorius_cassava_datasets.creation.source_images import SourceImages
from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.io.table_values import is_missing, name_key, quoted
from sartorius_cassava_datasets.io.tables import Row
from sartorius_cassava_datasets.wording import listed


def columns_to_keep(inputs: SourceImages) -> tuple[str, ...]:
    """`keep`, with each pattern replaced by its columns, in the table's order."""
    names: list[str] = []
    for text in inputs.arguments.keep:
        if "*" in text and not inputs.arguments.has_table:
            raise UsageError(
                f"The pattern {text!r} of --keep (keep=) is for a table's columns. Name each DICOM "
                "tag, since a header may hold a patient's name."
            )
        if "*" not in text or text in inputs.header:
            names.append(text)
            continue
        matches = [_spelling(inputs, name) for name in matching_columns(inputs, text)]
        if not matches:
            shared = ", and that the test rows have too" if text == "*" else ""
            raise UsageError(
                f"The pattern {text!r} of --keep (keep=) matches no column that has one value an "
                f"image, that is neither the id nor a target{shared}. The table has "
                f"{listed([quoted(name) for name in inputs.header], most=12)}."
            )
        names += [name for name in matches if name not in names]
    return tuple(names)


def _spelling(inputs: SourceImages, column: str) -> str:
    """As another argument spells the column, unless that is another column of the table."""
    given = inputs.arguments.spelling_of(column)
    return column if given in inputs.header or "*" in given else given


def column_regex(pattern: str) -> re.Pattern[str]:
    """Matches the names that a pattern with `*` means, in any case."""
    return re.compile(".*".join(map(re.escape, pattern.split("*"))), re.IGNORECASE | re.DOTALL)


def matching_columns(inputs: SourceImages, pattern: str) -> list[str]:
    """The columns that could be inputs. A lone `*` leaves out those that the test rows lack."""
    arguments = inputs.arguments
    regex = column_regex(pattern)
    taken = [inputs.id_column, arguments.path or ""]
    taken += [column for target in arguments.targets for column in target.columns]
    keys = set(map(name_key, inputs.header)) - set(map(name_key, taken))
    if pattern == "*" and (test := open_test_table(inputs)):
        keys &= set(map(name_key, test.column_names()))
    columns = [name for name in inputs.header if name_key(name) in keys and regex.fullmatch(name)]
    varying = varying_columns(inputs, columns)
    return [name for name in columns if name not in varying]


def varying_columns(inputs: SourceImages, columns: Sequence[str]) -> set[str]:
    """Those that tell an image's rows apart, in most images that have several."""
    table = inputs.read_by_image(columns)
    first_rows: dict[str, Row] = {}
    pairs: dict[int, tuple[Row, Row]] = {}
    for row in table.rows:
        first = first_rows.setdefault(row[inputs.id_column], row)
        if first is not row:
            pairs.setdefault(first.line, (first, row))
    return {
        name
        for name in columns
        if 2 * sum(a[name] != b[name] and not is_missing(b[name]) for a, b in pairs.values())
        > len(pairs)
    }
