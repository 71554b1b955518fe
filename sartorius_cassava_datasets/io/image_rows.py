"""Reads the values of one image from its rows, and notes every fault instead of stopping."""

from __future__ import annotations

import bisect
import difflib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeVar

import numpy as np

from sartorius_cassava_datasets.errors import Fault
from sartorius_cassava_datasets.io.handles import File
from sartorius_cassava_datasets.io.limits import MAX_PIXELS
from sartorius_cassava_datasets.io.table_values import is_missing, parse_int, quoted
from sartorius_cassava_datasets.io.tables import Row

T = TypeVar("T")


class ImageRows:
    """The rows of a table that name one image."""

    tag_columns: Sequence[str] = ()
    """The columns that come from the image's header."""
    tags: Row | None = None
    """Their cells, where the table has no row to hold them."""
    is_unreadable = False
    """Whether a fault already tells that the header is damaged, so that its tags are empty."""

    def __init__(
        self, file: str, image_id: str, rows: Sequence[Row], image: File | None = None
    ) -> None:
        self.file = file
        self.image = image
        self.image_id = image_id
        self.rows = rows
        self.faults: list[Fault] = []
        self.stated_size: tuple[int, int] | None = None

    @property
    def is_valid(self) -> bool:
        """Whether the image is there, and nothing that was read of its rows so far has a fault."""
        return not self.faults

    def refuse(self, row: Row, problem: str, remedy: str = "Correct the row.") -> None:
        """Notes a fault in one of the rows."""
        file = self.file if row.line else str(self.image)  # Without a table, it is the header.
        self.faults.append(Fault(file, problem, remedy, row.line or None, self.image_id))

    def parse(self, row: Row, column: str, parser: Callable[[str], T]) -> T | None:
        """One cell's value; None after a fault."""
        try:
            return parser(row[column])
        except ValueError as error:
            if column not in self.tag_columns:
                self.refuse(row, f"in column {column!r} of image {quoted(self.image_id)}, {error}")
            elif not self.is_unreadable:
                problem, remedy = f"in the tag {column!r}, {error}", "Correct it, or give a table."
                self.faults.append(Fault(str(self.image), problem, remedy, None, self.image_id))
            return None

    def value(self, column: str, parser: Callable[[str], T]) -> T | None:
        """The value that all the rows agree on; None after a fault."""
        if len(self.rows) == 1:
            return self.parse(self.rows[0], column, parser)
        return self._agreed(column, parser, list(self._spellings(column).values()))

    def optional(self, column: str, parser: Callable[[str], T], default: T) -> T:
        """Like `value`, for a column whose cells may be empty."""
        if len(self.rows) == 1:
            is_empty = is_missing(self.rows[0][column])
            value = None if is_empty else self.parse(self.rows[0], column, parser)
        else:
            rows = [row for text, row in self._spellings(column).items() if not is_missing(text)]
            value = self._agreed(column, parser, rows)
        return default if value is None else value

    def size(self, height_column: str, width_column: str) -> tuple[int, int] | None:
        """The (height, width) that the rows state; None after a fault."""
        height, width = self.value(height_column, parse_int), self.value(width_column, parse_int)
        if height is None or width is None:
            return None
        if min(height, width) < 1 or height * width > MAX_PIXELS:
            problem = f"the size {width} x {height} is not between 1 and {MAX_PIXELS:,} pixels"
            self.refuse(self.rows[0], problem)
            return None
        self.stated_size = height, width
        return self.stated_size

    def _spellings(self, column: str) -> dict[str, Row]:
        """The first row of each different text, so that 790 equal rows are not 790 faults."""
        first: dict[str, Row] = {}
        for row in [self.tags] if self.tags and column in self.tag_columns else self.rows:
            first.setdefault(row[column], row)
        return first

    def _agreed(self, column: str, parser: Callable[[str], T], rows: Sequence[Row]) -> T | None:
        first: tuple[Row, T] | None = None
        for row in rows:
            if (value := self.parse(row, column, parser)) is None:
                continue
            if first is None:
                first = row, value
            elif not _same(value, first[1]):
                self.refuse(
                    row,
                    f"conflicting rows: {column!r} of image {quoted(self.image_id)} is "
                    f"{quoted(row[column])} here and {quoted(first[0][column])} in row "
                    f"{first[0].line}",
                    "Correct or delete one of them.",
                )
        return None if first is None else first[1]


def _same(first: object, second: object) -> bool:
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
        return first.tolist() == second.tolist()
    return first == second


def stray_rows(
    file: str,
    rows_by_id: Mapping[str, Sequence[Row]],
    owners: Mapping[str, str],
    unsplit: Sequence[Fault],
) -> Iterator[tuple[str, Fault]]:
    """Finds the images that may have lost a row to a damaged id. Skipping it would lose a cell.

    Args:
        file: The table's name.
        rows_by_id: The rows, by the text of their id.
        owners: The image file that each valid id names.
        unsplit: The faults of rows that have no id at all.
    """
    valid = sorted((row.line, text) for text in owners for row in rows_by_id[text])
    strays = [(fault.row or 0, "", True) for fault in unsplit] + [
        (row.line, text, len(rows) == 1)
        for text, rows in rows_by_id.items()
        if text not in owners
        for row in rows
    ]
    stray_lines: dict[str, int] = {}
    for line, text, alone in sorted(strays):
        place = bisect.bisect(valid, (line, ""))
        beside = [other for _, other in valid[max(place - 1, 0) : place + 1]]
        within = len(beside) == 2 and owners[beside[0]] == owners[beside[1]]
        for other in beside:
            slip = alone and difflib.SequenceMatcher(None, text, other).ratio() >= 0.8
            if within or slip or not text:
                stray_lines.setdefault(owners[other], line)
    for name, line in stray_lines.items():
        problem = f"this row has no valid id, and may belong to {quoted(name)} beside it"
        yield name, Fault(file, problem, "Correct or delete the row.", line)
