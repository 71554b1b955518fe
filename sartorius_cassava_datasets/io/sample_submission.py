"""A download's sample_submission.csv, which shows the form that a submission must have."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence
from typing import TypedDict

from sartorius_cassava_datasets.errors import DataError
from sartorius_cassava_datasets.io.ids import ID_ALIASES, column_of_ids
from sartorius_cassava_datasets.io.sources import Source
from sartorius_cassava_datasets.io.table_parsing import decode_lines, guess_header
from sartorius_cassava_datasets.io.table_values import name_key
from sartorius_cassava_datasets.io.tables import Column, Row, read_table, table_columns
from sartorius_cassava_datasets.wording import listed

# From the likeliest name to the least.
_NAMES = (
    r"sample_submission",
    r"([^.].*[_ -])?sample[_ -]?submission([_ -].*)?",
    r"example[_ -]?submission|submission[_ -]?(format|sample|example)",
)
_MOST_ROWS_KEPT = 50
_LONGEST_ROW_KEPT = 300


class StoredSample(TypedDict, total=False):
    """A sample submission as a manifest holds it, with the column of ids moved to the front.

    It has either an `error` alone, or `columns`, `ids`, `first_row` and whichever others say more.
    """

    error: str
    columns: list[str]
    ids: list[str]
    first_row: list[str]
    id_place: int
    """From where the column of ids was moved."""
    delimiter: str
    """If it is not a comma."""
    other_rows: list[list[str]]
    """Some rows that differ from the first, without their ids."""
    second_column: list[str]
    """With `third_column`, where ids repeat: either may hold the classes of an id's rows."""
    third_column: list[str]
    images: dict[str, str]
    """Each id's image, where the ids only number the rows of test.csv."""


def find_sample(source: Source) -> StoredSample | None:
    """The sample at the top of a download, as plain data; only an `error` if there are several."""
    files = sorted({name.removesuffix(".zip") for name in source.files("") or ()})
    for pattern in _NAMES:
        names = [name for name in files if re.fullmatch(rf"({pattern})\.csv", name, re.IGNORECASE)]
        if len(names) > 1:
            return {"error": f"The download has several sample submissions: {listed(names)}."}
        if names:
            sample = read_sample_submission(source.read(names[0]), source.describe(names[0]))
            return with_test_rows(sample, source) if numbers_rows(sample) else sample
    return None


def numbers_rows(sample: StoredSample) -> bool:
    """Whether its ids count the rows from 0, under a name such as `row_num`."""
    if not sample.get("ids") or name_key(sample["columns"][0]) not in ("rownum", "rownumber"):
        return False
    return sample["ids"] == list(map(str, range(len(sample["ids"]))))


def with_test_rows(sample: StoredSample, source: Source) -> StoredSample:
    """A sample that numbers its rows, with the image in each row of the test.csv beside it."""
    problem = f"The sample submission's {sample['columns'][0]} counts the rows of test.csv"
    if not (names := [name for name in source.files("") or () if name.lower() == "test.csv"]):
        return {"error": f"{problem}, which is not beside it. Put it there."}
    try:
        table = read_table(source.read(names[0]), source.describe(names[0]), [column_of_ids(None)])
    except DataError as error:
        return {"error": f"{problem}. {error}"}
    if table.faults or len(table.rows) != len(sample["ids"]):
        counts = f"{len(table.rows):,} sound rows, and the sample {len(sample['ids']):,}"
        return {"error": f"{problem}, but that has {counts}. Download both again."}
    return {**sample, "images": {str(n): row["image_id"] for n, row in enumerate(table.rows)}}


def read_sample_submission(data: bytes, file: str) -> StoredSample:
    """Reads a sample submission's file, or raises DataError."""
    header = table_columns(data, file)
    table = read_table(data, file, [Column(name) for name in header])
    if table.faults:
        raise DataError("The sample submission cannot be read:", table.faults)
    spelt = guess_header(decode_lines(data, file))
    if spelt and "" in spelt.cells[: spelt.cells.index(header[-1])]:
        problem = f"The sample submission {file} has a column without a name, such as row numbers"
        return {"error": f"{problem}. Delete that column in a copy, or name it if it has the ids."}
    key = _id_column(header, table.rows)
    columns = [key, *(name for name in header if name != key)]
    ids = [row[key] for row in table.rows]
    first = [table.rows[0][name] for name in columns] if ids else []
    sample: StoredSample = {"columns": columns, "ids": ids, "first_row": first}
    if key != header[0]:
        sample["id_place"] = header.index(key)
    if table.delimiter != ",":
        sample["delimiter"] = table.delimiter
    if len(columns) not in (2, 3):
        return sample
    distinct = dict.fromkeys(tuple(row[name] for name in columns[1:]) for row in table.rows)
    others = (row for row in list(distinct)[1:] if sum(map(len, row)) <= _LONGEST_ROW_KEPT)
    if kept := list(map(list, itertools.islice(others, _MOST_ROWS_KEPT))):
        sample["other_rows"] = kept
    if len(columns) == 3 and len(set(ids)) < len(ids):
        sample["second_column"] = [row[columns[1]] for row in table.rows]
        sample["third_column"] = [row[columns[2]] for row in table.rows]
    return sample


def _id_column(header: Sequence[str], rows: Sequence[Row]) -> str:
    """The first, unless one that is named for ids tells more rows apart: `Id` may be a whale's.

    Where all columns but one hold a placeholder, it is that one.
    """
    keys = set(map(name_key, ("image_id", *ID_ALIASES)))
    first_is_named = name_key(header[0]) in keys or name_key(header[0]).endswith("id")
    if not first_is_named and (len(header) > 2 or len(rows) > 1):
        others = [name for name in header if not _holds_placeholder(name, rows)]
        if len(others) == 1:
            return others[0]
    named = [name for name in header[1:] if name_key(name) in keys]
    return max([header[0], *named], key=lambda name: len({row[name] for row in rows}))


def _holds_placeholder(column: str, rows: Sequence[Row]) -> bool:
    """Whether all its cells are one number such as 0 or 0.5, which stands for predictions."""
    if not rows or not re.fullmatch(r"0|[0-9]+\.[0-9]+", rows[0][column]):
        return False
    return all(row[column] == rows[0][column] for row in rows)
