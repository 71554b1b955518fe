"""From a table file's bytes to cells: its text, its delimiter, its header row and its columns."""

from __future__ import annotations

import codecs
import collections
import csv
import dataclasses
import itertools
import json
import re
import statistics
import threading
import unicodedata
from collections.abc import Iterator, Sequence

from bs4 import UnicodeDammit

from sartorius_cassava_datasets.errors import DataError, Fault
from sartorius_cassava_datasets.io.signatures import START_BYTES, name_format
from sartorius_cassava_datasets.io.table_values import name_key, number_in

_REMEDIES = {
    "a Git LFS pointer": "Run `git lfs pull`.",
    "a web page": "Download the file itself.",
}
_FIELD_LIMIT_LOCK = threading.Lock()

SplitRows = list[tuple[int, int, list[str]]]
"""Each row's first and last line, and its cells."""

DELIMITERS = ",;\t|"
SEARCHED_LINES = 100
"""The header must be among this many of the first lines that are not blank."""

_DIGIT = re.compile("[0-9]")
_DELIMITER_HINT = re.compile(r'"?sep=([^"])"?[,;\s]*', re.IGNORECASE)


def refusal(file: str, problem: str, remedy: str, row: int | None = None) -> DataError:
    """The error for a problem with the whole table."""
    return DataError("A table cannot be read.", [Fault(file, problem, remedy, row)])


def check_start(start: bytes, file: str) -> None:
    """Refuses a file whose first bytes are those of an archive, an image or another format."""
    kind = name_format(start.lstrip())
    if kind not in ("", "text"):
        remedy = _REMEDIES.get(kind, "Give the table itself, unpacked and saved as CSV.")
        kind = kind.replace("a zip", "an Excel workbook or a zip")
        raise refusal(file, f"this is {kind}, not a text table", remedy)


def decode_lines(data: bytes, file: str) -> list[str]:
    """Splits a file into lines. The last one is empty if the file ends with a line break."""
    check_start(data[:START_BYTES], file)
    if not data.strip(b"\xef\xbb\xbf\xfe\xff"):  # UnicodeDammit logs a warning for empty text.
        return [""]
    decoded = UnicodeDammit(data, user_encodings=[json.detect_encoding(data), "cp1252"])
    text = decoded.unicode_markup or ""
    if decoded.original_encoding == "cp1252":  # Rows pasted from two files may differ in theirs.
        rows = data.removeprefix(codecs.BOM_UTF8).splitlines(keepends=True)
        text = "".join(UnicodeDammit(row, ["utf-8", "cp1252"]).unicode_markup or "" for row in rows)
    if "\0" in text:
        row = text.count("\n", 0, text.index("\0")) + 1
        problem = "the file holds zero bytes, so it is binary, cut short or damaged"
        raise refusal(file, problem, "Copy it again, or save it as CSV.", row)
    if decoded.contains_replacement_characters or decoded.detector.chardet_encoding:
        problem = "the file is binary, or its text is not UTF-8, UTF-16 or Windows-1252"
        raise refusal(file, problem, "Save it as CSV in UTF-8.")
    # Joined files have byte-order marks in the middle; pasted ids bring zero-width spaces.
    text = text.replace("\ufeff", "").replace("\u200b", "").removesuffix("\x1a")
    # One name must be one text, however its accents and spaces were typed.
    text = unicodedata.normalize("NFC", text).replace("\xa0", " ")
    return text.replace("\r\n", "\n").replace("\r", "\n").split("\n")


def split_rows(
    lines: Sequence[str], file: str, delimiter: str, start: int = 0, most: int | None = None
) -> SplitRows:
    """Gives each row's first and last line, counted from 1, and its cells.

    Raises:
        DataError: A quote is never closed, or text follows it.
    """
    padded = _padded_cell_pattern(delimiter)

    def unpadded(line: str) -> str:
        """Strict parsing allows no padding around a quoted cell. The reader below calls this."""
        starts_inside_quotes = start + reader.line_num > last
        if starts_inside_quotes:
            return padded.sub(r"\1", '"' + line)[1:] + "\n"
        return (padded.sub(r"\1", line) if '"' in line else line) + "\n"

    rest = itertools.islice(lines, start, None)
    reader = csv.reader(map(unpadded, rest), delimiter=delimiter, strict=True)
    rows, last = [], start
    # A mask's runs pass the limit on a field, which the whole process shares, so it is put back.
    with _FIELD_LIMIT_LOCK:
        limit = csv.field_size_limit(2**31 - 1)
        try:
            for cells in itertools.islice(reader, most):
                first, last = last + 1, start + reader.line_num
                rows.append((first, last, cells or [""]))
        except csv.Error as error:
            end = "never closed" if "end of data" in str(error) else "not closed at its cell's end"
            remedy = 'Close or remove it, and write a quote inside a quoted cell as "".'
            raise refusal(file, f"a quote opens here and is {end}", remedy, last + 1) from None
        finally:
            csv.field_size_limit(limit)
    return rows


def _padded_cell_pattern(delimiter: str) -> re.Pattern[str]:
    """Matches a quoted cell with the blanks around it, as in `a, "b" ,c`. Group 1 is the cell."""
    not_delimiter = f"[^{re.escape(delimiter)}]"
    blanks = " \t".replace(delimiter, "")
    padding = f"[{blanks}]*+"
    # Possessive, so that a cell of a megabyte is never scanned twice.
    cell = '"(?:[^"]++|"")*+"?'
    return re.compile(f"(?<!{not_delimiter}){padding}({cell})(?:{padding}(?!{not_delimiter}))?")


@dataclasses.dataclass(frozen=True)
class Column:
    """A column to read. Case, spaces and punctuation in a header do not matter.

    A column with the name itself is taken before one with an alias.
    """

    name: str
    aliases: Sequence[str] = ()
    required: bool = True
    preferred: str | None = None
    """A name that is taken before even the column's own."""


@dataclasses.dataclass(frozen=True)
class Header:
    """One way to read a line as the header."""

    first_line: int
    last_line: int
    delimiter: str
    cells: list[str]
    places: dict[str, list[int]]
    """For each column found, the cells that name it: more than one if it is there twice."""

    @property
    def named_width(self) -> int:
        """The number of cells, but for empty ones at the end."""
        return max((place for place, cell in enumerate(self.cells, 1) if cell), default=0)

    def missing(self, columns: Sequence[Column]) -> list[Column]:
        return [column for column in columns if column.required and column.name not in self.places]


def find_header(lines: Sequence[str], columns: Sequence[Column]) -> Header | None:
    """The first line that names every required column, else the one that comes closest.

    None if the file is blank.
    """

    def merit(header: Header) -> tuple[int, int]:
        return len(header.places), sum(map(bool, header.cells))

    best = None
    for candidates in _candidate_headers(lines, columns):
        header = max(candidates, key=lambda header: (*merit(header), len(header.cells)))
        if header.places and not header.missing(columns):
            return header
        if best is None or merit(header) > merit(best):
            best = header
    return best


def guess_header(lines: Sequence[str]) -> Header | None:
    """For unknown columns: the first line that is as wide as most, which titles are not."""
    rows = list(_candidate_headers(lines, ()))
    splits = collections.defaultdict(list)
    for header in itertools.chain.from_iterable(rows):
        if header.named_width > 1:
            splits[header.delimiter].append(header)
    headers = max(splits.values(), key=len, default=[])
    if not headers or 2 * sum(headers[0].delimiter in line for line in lines) < len(rows):
        return rows[0][0] if rows else None  # One column.
    width = statistics.median_low(header.named_width for header in headers)
    first, *below = (header for header in headers if header.named_width >= width)
    return below[0] if _is_group_headings(first, below) else first


def _is_group_headings(first: Header, below: Sequence[Header]) -> bool:
    """Whether a row's merged cells span the next one's, which has words above numbers or ids."""
    if len(below) < 2:
        return False
    names, rows = below[0].cells, [header.cells for header in below[1:]]
    if len(set(first.cells[1:]) - {"", first.cells[0]}) >= len(set(names[1:]) - {""}):
        return False
    columns = [[row[place] for row in rows if place < len(row)] for place in range(len(names))]
    pairs = [(name, cells) for name, cells in zip(names, columns, strict=True) if name and cells]
    if any(name in cells or number_in(name) is not None for name, cells in pairs):
        return False
    return any(not _DIGIT.search(name) and all(map(_DIGIT.search, cells)) for name, cells in pairs)


def _candidate_headers(lines: Sequence[str], columns: Sequence[Column]) -> Iterator[list[Header]]:
    """For each line that might be the header, its cells under each delimiter."""
    delimiters = DELIMITERS
    filled = (number for number, line in enumerate(lines) if line.strip(DELIMITERS + " "))
    for number in itertools.islice(filled, SEARCHED_LINES):
        if hint := _DELIMITER_HINT.fullmatch(lines[number]):
            delimiters = hint[1] + DELIMITERS
            continue
        candidates = []
        for delimiter in delimiters:
            try:
                ((first, last, cells),) = split_rows(lines, "", delimiter, number, most=1)
            except DataError:
                first = last = number + 1
                cells = lines[number].split(delimiter)
            cells = [cell.strip() for cell in cells]
            candidates.append(Header(first, last, delimiter, cells, locate(cells, columns)))
        yield candidates


def locate(cells: Sequence[str], columns: Sequence[Column]) -> dict[str, list[int]]:
    """Maps the name of each column that `cells` name to its positions."""
    keys = [_key(cell) for cell in cells]
    names = {_key(column.name) for column in columns}
    spellings = {column.name for column in columns}
    places = {}
    for column in columns:
        # "C" and "C++" have one key, and are two columns if both are asked for.
        others = spellings - {column.name}
        preferred = {_key(column.preferred)} if column.preferred else set()
        for wanted in (preferred, {_key(column.name)}, set(map(_key, column.aliases)) - names):
            positions = [
                n for n, key in enumerate(keys) if key in wanted and cells[n] not in others
            ]
            if positions:
                places[column.name] = positions
                break
    return places


def _key(text: str) -> str:
    # Cut short, because a row of data may hold megabytes of runs.
    return name_key(text[:200]) or text
