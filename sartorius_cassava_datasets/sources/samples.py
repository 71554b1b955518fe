"""A download's sample_submission.csv, which shows the form that a submission must have."""

from __future__ import annotations

import re
from typing import Any

from sartorius_cassava_datasets.errors import DataError
from sartorius_cassava_datasets.formats.tables import Column, read_table, table_columns
from sartorius_cassava_datasets.sources.files import Source

_NAME = re.compile(r"(.*[_ -])?sample[_ -]?submission([_ -].*)?\.csv(\.zip)?", re.IGNORECASE)


def find_sample(source: Source) -> dict[str, Any] | None:
    """The sample at the top of a download, as plain data; None unless there is just one."""
    names = {name.removesuffix(".zip") for name in source.files("") or () if _NAME.fullmatch(name)}
    names = {name for name in names if name[0] != "."}
    if len(names) > 1:
        names = {name for name in names if name.lower() == "sample_submission.csv"}
    if len(names) != 1:
        return None
    return read_sample(source.read(*names), source.describe(*names))


def read_sample(data: bytes, file: str) -> dict[str, Any]:
    """Its `columns`, `ids` and `first_row`; and its `second_column` where the ids repeat."""
    columns = table_columns(data, file)
    table = read_table(data, file, [Column(name) for name in columns])
    if table.faults:
        raise DataError("The sample submission cannot be read:", table.faults)
    ids = [row[columns[0]] for row in table.rows]
    first = [table.rows[0][name] for name in columns] if ids else []
    sample = {"columns": columns, "ids": ids, "first_row": first}
    if len(set(ids)) < len(ids) and columns[1:]:
        sample["second_column"] = [row[columns[1]] for row in table.rows]
    return sample
