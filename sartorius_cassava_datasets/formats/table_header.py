"""Finds a table's header row, its delimiter, and where each wanted column is."""

from __future__ import annotations

import dataclasses
import itertools
import re
from collections.abc import Iterator, Sequence

from sartorius_cassava_datasets.formats.table_text import BadQuotes, split_rows
from sartorius_cassava_datasets.formats.table_values import name_key

DELIMITERS = ",;\t|"
SEARCHED_LINES = 100
"""The header must be among this many of the first lines that are not blank."""

_DELIMITER_HINT = re.compile(r'"?sep=(.)"?[,;\s]*', re.IGNORECASE)


@dataclasses.dataclass(frozen=True)
class Column:
    """A column to read. Case, spaces and punctuation in a header do not matter.

    A column with the name itself is taken before one with an alias.
    """

    name: str
    aliases: Sequence[str] = ()
    required: bool = True


@dataclasses.dataclass(frozen=True)
class Header:
    """One way to read a line as the header."""

    first_line: int
    last_line: int
    delimiter: str
    cells: list[str]
    places: dict[str, list[int]]
    """For each column found, the cells that name it: more than one if it is there twice."""

    def missing(self, columns: Sequence[Column]) -> list[Column]:
        return [column for column in columns if column.required and column.name not in self.places]


def find_header(lines: Sequence[str], columns: Sequence[Column]) -> Header | None:
    """The first line that names every required column, else the one that comes closest.

    None if the file is blank.
    """

    def merit(header: Header) -> tuple[int, int]:
        return len(header.places), sum(map(bool, header.cells))

    best = None
    for readings in _readings(lines, columns):
        header = max(readings, key=lambda header: (*merit(header), len(header.cells)))
        if header.places and not header.missing(columns):
            return header
        if best is None or merit(header) > merit(best):
            best = header
    return best


def _readings(lines: Sequence[str], columns: Sequence[Column]) -> Iterator[list[Header]]:
    """For each line that might be the header, its cells under each delimiter."""
    delimiters = DELIMITERS
    filled = (number for number, line in enumerate(lines) if line.strip(DELIMITERS + " "))
    for number in itertools.islice(filled, SEARCHED_LINES):
        if hint := _DELIMITER_HINT.fullmatch(lines[number]):
            delimiters = hint[1] + DELIMITERS
            continue
        readings = []
        for delimiter in delimiters:
            try:
                first, last, cells = next(split_rows(lines, delimiter, number))
            except BadQuotes:
                first = last = number + 1
                cells = lines[number].split(delimiter)
            cells = [cell.strip() for cell in cells]
            readings.append(Header(first, last, delimiter, cells, locate(cells, columns)))
        yield readings


def locate(cells: Sequence[str], columns: Sequence[Column]) -> dict[str, list[int]]:
    """Maps the name of each column that `cells` name to its positions."""
    # Cut short, because a row of data may hold megabytes of runs.
    keys = [name_key(cell[:200]) for cell in cells]
    names = {name_key(column.name) for column in columns}
    places = {}
    for column in columns:
        for wanted in ({name_key(column.name)}, set(map(name_key, column.aliases)) - names):
            if found := [place for place, key in enumerate(keys) if key in wanted]:
                places[column.name] = found
                break
    return places
