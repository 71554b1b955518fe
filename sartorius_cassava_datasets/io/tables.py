"""The one reader of tables (labels, folds, exclusions, predictions), and the writer of ours."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable, Iterable, Sequence

from sartorius_cassava_datasets.errors import DataError, Fault
from sartorius_cassava_datasets.io.ids import looks_like_id
from sartorius_cassava_datasets.io.paths import PathLike, file_size, to_path
from sartorius_cassava_datasets.io.signatures import START_BYTES
from sartorius_cassava_datasets.io.table_parsing import (
    DELIMITERS,
    Column,
    Header,
    SplitRows,
    check_start,
    decode_lines,
    find_header,
    guess_header,
    locate,
    refusal,
    split_rows,
)
from sartorius_cassava_datasets.io.table_values import quoted
from sartorius_cassava_datasets.wording import counted

MAX_TABLE_BYTES = 1 << 30
"""Forty times Sartorius's train.csv."""

# Apostrophes count, so that text which already looks escaped survives a round trip.
_FORMULA = re.compile(r"['\s]*[=+\-@]")
_TEXT_FORMULA = re.compile(r'="([^"]*)"')
_NEEDS_QUOTES = re.compile(r'[",;\t|\r\n]')
# A table copied from a forum comes with its code fence.
COMMENTS = ("# ", "```")


class Row:
    """One row. `row[name]` is its text without padding, or "" if an optional column is absent."""

    __slots__ = ("_cells", "_places", "line")

    def __init__(self, line: int, cells: list[str], places: dict[str, int | None]) -> None:
        self.line = line
        self._cells = cells
        self._places = places

    def __getitem__(self, name: str) -> str:
        place = self._places[name]
        if place is None:
            return ""
        text = self._cells[place].strip()
        return _unescaped(text) if text.startswith(("'", "=")) else text

    def with_cell(self, name: str, text: str) -> Row:
        """A copy with another text in one column."""
        return Row(self.line, [*self._cells, text], {**self._places, name: len(self._cells)})

    @staticmethod
    def extender(names: Sequence[str]) -> Callable[[Row, Sequence[str]], Row]:
        """`with_cell` for many rows, which then share one map of their columns."""
        maps: dict[tuple[int, int], tuple[Row, dict[str, int | None]]] = {}

        def extend(row: Row, texts: Sequence[str]) -> Row:
            width = len(row._cells)
            if (key := (id(row._places), width)) not in maps:
                added = {name: width + place for place, name in enumerate(names)}
                maps[key] = row, row._places | added  # The row keeps that `id` in use.
            return Row(row.line, [*row._cells, *texts], maps[key][1])

        return extend


@dataclasses.dataclass(frozen=True)
class Table:
    """The rows of a table, as `read_table` gives them."""

    file: str
    columns: frozenset[str]
    """The names of the wanted columns that the file has."""
    rows: list[Row]
    faults: list[Fault]
    """Rows with too few or too many cells. They are not among `rows`."""
    delimiter: str = ","


def table_bytes(path: PathLike) -> bytes:
    """Reads a table's file, unless its first bytes or its size show that it is something else.

    Raises:
        DataError: It is an archive, an image or the like, or past `MAX_TABLE_BYTES`.
        OSError: It is absent or cannot be opened.
    """
    file = to_path(path)
    with file.open("rb") as stream:
        start = stream.read(START_BYTES)
        check_start(start, str(file))
        if (size := file_size(file)) > MAX_TABLE_BYTES:
            problem = f"the file holds {size:,} bytes, and a table's limit is {MAX_TABLE_BYTES:,}"
            raise refusal(str(file), problem, "Check that this is the right file.")
        return start + stream.read()


def read_table_file(
    path: PathLike, columns: Sequence[Column], *, header_optional: bool = False
) -> Table:
    """`read_table` on `table_bytes`."""
    file = str(to_path(path))
    return read_table(table_bytes(file), file, columns, header_optional=header_optional)


def table_columns(data: bytes, file: str, known: Column | None = None) -> list[str]:
    """A table's named columns, in order and as its header spells them, for `read_table`.

    A row that names the column `known`, and others beside it, is the header.
    """
    return TableFile(data, file).column_names(known)


def read_table(
    data: bytes, file: str, columns: Sequence[Column], *, header_optional: bool = False
) -> Table:
    """Reads `columns` from a text table, whatever its encoding, delimiter and other columns.

    Args:
        data: The file's bytes.
        file: Its name, for messages.
        columns: What to read. The first is the id, which faults carry as their `image_id`.
        header_optional: Also accept a bare list of ids, one a line.

    Raises:
        DataError: The file as a whole cannot be read, or can be read in two ways.
    """
    return TableFile(data, file).read(columns, header_optional=header_optional)


class TableFile:
    """A table's text, which is split into cells once however many times its columns are read."""

    def __init__(self, data: bytes, file: str) -> None:
        self.file = file
        self._lines = decode_lines(data, file)
        self._split: dict[tuple[str, int], SplitRows] = {}

    def column_names(self, known: Column | None = None) -> list[str]:
        """As `table_columns`."""
        header = find_header(self._lines, [known]) if known else None
        if not (header and header.places and header.named_width > 1):
            header = guess_header(self._lines)
        if header is None:
            raise _empty(self.file)
        return list(dict.fromkeys(filter(None, header.cells)))

    def read(self, columns: Sequence[Column], *, header_optional: bool = False) -> Table:
        """As `read_table`."""
        lines, file = self._lines, self.file
        header = find_header(lines, columns)
        if header_optional and not (header and header.places):
            header = _list_header(header, columns)
        if header is None:
            raise _empty(file)
        if not header.places or header.missing(columns):
            raise _missing_columns(file, header, columns)
        _check_title_rows(lines, file, header, columns)
        if (key := (header.delimiter, header.last_line)) not in self._split:
            self._split[key] = split_rows(lines, file, *key)
        return _read_rows(lines, self._split[key], file, header, columns)


def _empty(file: str) -> DataError:
    return refusal(file, "the file is empty", "Check that it was saved or copied whole.")


def _list_header(closest: Header | None, columns: Sequence[Column]) -> Header | None:
    """The header that a bare list leaves out, unless the file has several columns."""
    if closest and sum(map(bool, closest.cells)) > 1 and not closest.cells[0].startswith(COMMENTS):
        return closest
    name = columns[0].name
    return Header(0, 0, closest.delimiter if closest else ",", [name], {name: [0]})


def _missing_columns(file: str, header: Header, columns: Sequence[Column]) -> DataError:
    missing = header.missing(columns) or columns
    wanted = " and no column ".join(map(_all_names, missing))
    seen = ", ".join(map(quoted, header.cells[:12]))
    if len(header.cells) > 12:
        seen += ", ..."
    example = ",".join(column.name for column in columns if column.required)
    remedy = f"Check that this is the right file, and that it has a header row such as: {example}"
    problem = f"there is no column {wanted}; this row holds {seen}"
    return refusal(file, problem, remedy, header.first_line)


def _all_names(column: Column) -> str:
    first, *others = dict.fromkeys((column.preferred or column.name, column.name, *column.aliases))
    return repr(first) + (f" (or {', '.join(others)})" if others else "")


def _looks_like_data(line: str, header: Header, columns: Sequence[Column]) -> bool:
    cells = [cell.strip('" \t') for cell in line.split(header.delimiter)]
    return len(cells) >= header.named_width and looks_like_id(_id_of(cells, header, columns))


def _id_of(cells: Sequence[str], header: Header, columns: Sequence[Column]) -> str:
    places = header.places.get(columns[0].name)
    return _unescaped(cells[places[0]].strip()) if places and places[0] < len(cells) else ""


def _check_title_rows(
    lines: Sequence[str], file: str, header: Header, columns: Sequence[Column]
) -> None:
    """Refuses data above the header.

    Sorting a file moves its header down. The rows above it must not pass for titles.
    """
    for number, line in enumerate(lines[: max(header.first_line - 1, 0)], 1):
        if _looks_like_data(line, header, columns):
            problem = f"this looks like data, but the header is below it in row {header.first_line}"
            raise refusal(file, problem, "Move the header to the top.", number)


def _read_rows(
    lines: Sequence[str], split: SplitRows, file: str, header: Header, columns: Sequence[Column]
) -> Table:
    places: dict[str, int | None] = dict.fromkeys(column.name for column in columns)
    places.update({name: positions[0] for name, positions in header.places.items()})
    width, named_width = len(header.cells), header.named_width
    key = next(iter(header.places.values()))[0]
    # Only a row whose id is blank, a comment or a column's name needs a closer look.
    names = [
        *header.cells,
        *(name for column in columns for name in (column.name, *column.aliases)),
    ]
    unusual = {name.lower() for name in names} | {""}
    doubled = [positions for positions in header.places.values() if len(positions) > 1]
    rows, faults = [], []
    for line, last_line, cells in split:
        if last_line > line:
            _check_swallowed_rows(lines, line, last_line, file, header, columns)
        if len(cells) != width or width == 1 or cells[key].strip().lower() in unusual:
            if _is_filler(cells, line, file, header, columns):
                continue
            if len(cells) < named_width or any(cell.strip() for cell in cells[width:]):
                faults.append(_ragged_row(cells, line, file, header, columns))
                if len(cells) < named_width and last_line == len(lines):
                    problem = f"the file ends in the middle of a row: {faults[-1].problem}"
                    raise refusal(file, problem, "It may be truncated: copy it again.", line)
                continue
        for positions in doubled:
            _check_doubled_column(cells, positions, line, file, header)
        rows.append(Row(line, cells, places))
    return Table(file, frozenset(header.places), rows, faults, header.delimiter)


def _is_filler(
    cells: list[str], line: int, file: str, header: Header, columns: Sequence[Column]
) -> bool:
    """Whether a row is blank, a comment, or the header again, as in files joined end to end."""
    if not any(cell.strip().strip(DELIMITERS) for cell in cells):
        return True
    if cells[0].lstrip().startswith(COMMENTS):
        return True
    places = locate(cells, columns)
    if places == header.places:
        return True
    if places and all(column.name in places for column in columns if column.required):
        problem = f"a second header has other columns than the one in row {header.first_line}"
        raise refusal(file, problem, "Give every row the same columns in the same order.", line)
    return False


def _ragged_row(
    cells: list[str], line: int, file: str, header: Header, columns: Sequence[Column]
) -> Fault:
    count = counted(len(cells), "cell")
    start = quoted(header.delimiter.join(cells))
    if len(cells) > len(header.cells):
        remedy = f"Put quotes around a cell that holds {header.delimiter!r}, or remove the surplus."
    else:
        remedy = f"Complete the row, with {header.delimiter!r} between its cells, or delete it."
    problem = f"the row {start} has {count} in a table of {len(header.cells)}"
    return Fault(file, problem, remedy, line, _id_of(cells, header, columns) or None)


def _check_swallowed_rows(
    lines: Sequence[str],
    first: int,
    last: int,
    file: str,
    header: Header,
    columns: Sequence[Column],
) -> None:
    """Refuses a quoted cell that holds what look like rows.

    Two stray quotes make one valid cell of all the rows between them.
    """
    if sum(_looks_like_data(line, header, columns) for line in lines[first - 1 : last]) > 1:
        problem = f"a quote opens here and takes in the rows down to {last}, which look like data"
        raise refusal(file, problem, "Close or remove the quote.", first)


def _check_doubled_column(
    cells: list[str], places: list[int], line: int, file: str, header: Header
) -> None:
    """Refuses a row whose cells differ under two headings for one column."""
    if len({cells[place].strip() for place in places}) > 1:
        names = " and ".join(f"{place + 1} ({quoted(header.cells[place])})" for place in places)
        problem = f"columns {names} name the same thing but hold different values"
        raise refusal(file, problem, "Delete or rename the column that should not be read.", line)


def _unescaped(text: str) -> str:
    """Undoes `write_table`'s escape, and the ="0030" with which people protect ids from Excel."""
    if text.startswith("'") and _FORMULA.match(text):
        return text[1:].strip()
    protected = _TEXT_FORMULA.fullmatch(text)
    return protected[1].strip() if protected else text


def write_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> bytes:
    """Writes UTF-8 CSV. Text that a spreadsheet would run as a formula gets an apostrophe first."""
    return "".join(",".join(map(_cell, row)) + "\n" for row in (header, *rows)).encode()


def _cell(value: object) -> str:
    text = "" if value is None else str(value)
    if isinstance(value, str) and _FORMULA.match(text):
        text = "'" + text
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text
