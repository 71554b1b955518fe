"""From a table file's bytes to lines of text, and from lines to cells.

The `csv` module is not used: its limit on a field's length is global to the process, and it does
not say where an unclosed quote began.
"""

from __future__ import annotations

import codecs
import functools
import re
import unicodedata
from collections.abc import Iterator, Sequence

from sartorius_cassava_datasets.errors import DataError, Fault

_SAVE_AS_CSV = "Save or export it as CSV."
_OTHER_FORMATS = {
    b"PK\x03\x04": ("an Excel workbook or a zip archive", "Save it as CSV, or unpack it."),
    b"\xd0\xcf\x11\xe0": ("an Excel workbook", _SAVE_AS_CSV),
    b"\x1f\x8b": ("compressed with gzip", "Unpack it."),
    b"PAR1\x15": ("a Parquet file", _SAVE_AS_CSV),
    b"\x93NUMPY": ("a NumPy array", _SAVE_AS_CSV),
    b"%PDF-": ("a PDF document", _SAVE_AS_CSV),
    b"{\\rtf": ("a rich-text document", "Save it as plain text."),
    b"version https://git-lfs": ("a Git LFS pointer", "Run `git lfs pull`."),
    b"<!DOCTYPE": ("a web page", "Download the file itself."),
    b"<!doctype": ("a web page", "Download the file itself."),
    b"<html": ("a web page", "Download the file itself."),
}
# UTF-32 comes first because its little-endian mark begins with UTF-16's.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


class BadQuotes(ValueError):
    """A quoted cell that does not end properly. Nothing after it can be trusted."""

    def __init__(self, line: int, problem: str) -> None:
        super().__init__(problem)
        self.line = line


def refusal(file: str, problem: str, remedy: str, row: int | None = None) -> DataError:
    """The error for a problem that spoils the whole table."""
    return DataError("A table cannot be read.", [Fault(file, problem, remedy, row)])


def decode_lines(data: bytes, file: str) -> list[str]:
    """Splits a file into lines. The last one is empty if the file ends with a line break."""
    for magic, (kind, remedy) in _OTHER_FORMATS.items():
        if data[:256].lstrip().startswith(magic):
            raise refusal(file, f"this is {kind}, not a text table", remedy)
    text = _decode(data, file)
    if "\0" in text:
        row = text.count("\n", 0, text.index("\0")) + 1
        problem = "the file holds zero bytes, so it is binary or damaged, not a text table"
        raise refusal(file, problem, "Copy it again, or save it as CSV.", row)
    # Joined files have byte-order marks in the middle; pasted ids bring zero-width spaces.
    text = text.replace("\ufeff", "").replace("\u200b", "").removesuffix("\x1a")
    # One name must be one text, however its accents and spaces were typed.
    text = unicodedata.normalize("NFC", text).replace("\xa0", " ")
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    return text.split("\n")


def _decode(data: bytes, file: str) -> str:
    encoding = _wide_encoding(data)
    try:
        return data.decode(encoding or "utf-8")
    except UnicodeDecodeError:
        if encoding:
            problem = f"the {encoding.upper()} text is cut short or damaged"
            raise refusal(file, problem, "Copy it again, or save it as UTF-8.") from None
    # Line by line, because rows added on Windows to a UTF-8 file leave it with both encodings.
    lines = data.removeprefix(codecs.BOM_UTF8).splitlines(keepends=True)
    return "".join(_decode_line(line, file, row) for row, line in enumerate(lines, 1))


def _decode_line(line: bytes, file: str, row: int) -> str:
    for encoding in ("utf-8", "cp1252"):
        try:
            return line.decode(encoding)
        except UnicodeDecodeError:
            continue
    problem = "the file is binary, or its text is not UTF-8, UTF-16 or Windows-1252"
    raise refusal(file, problem, "Save it as CSV in UTF-8.", row)


def _wide_encoding(data: bytes) -> str | None:
    for mark, encoding in _MARKS.items():
        if data.startswith(mark):
            return encoding
    even, odd = data[0:400:2], data[1:400:2]
    for zeros, letters, encoding in ((odd, even, "utf-16-le"), (even, odd, "utf-16-be")):
        if zeros.count(0) > len(zeros) // 2 and letters.count(0) <= len(letters) // 10:
            return encoding
    return None


def split_rows(
    lines: Sequence[str], delimiter: str, start: int = 0
) -> Iterator[tuple[int, int, list[str]]]:
    """Yields each row's first and last line, counted from 1, and its cells.

    Raises:
        BadQuotes: A quote is never closed, or text follows it.
    """
    position = start
    while position < len(lines):
        line = lines[position]
        first = position = position + 1
        if '"' in line:
            cells, position = _split_quoted(lines, position, delimiter)
        else:
            cells = line.split(delimiter)
        yield first, position, cells


@functools.cache
def _padding(delimiter: str) -> re.Pattern[str]:
    return re.compile("[{}]*".format(" \t".replace(delimiter, "")))


def _split_quoted(lines: Sequence[str], number: int, delimiter: str) -> tuple[list[str], int]:
    """Splits the row that begins on line `number`. Also returns the line on which it ends."""

    def after_padding(at: int) -> int:
        match = _padding(delimiter).match(line, at)
        return match.end() if match else at

    line, at, cells = lines[number - 1], 0, []
    while at <= len(line):
        at = after_padding(at)
        if not line.startswith('"', at):
            end = line.find(delimiter, at)
            end = len(line) if end < 0 else end
            cells.append(line[at:end])
            at = end + 1
            continue
        opened, pieces = number, []
        at += 1
        while (end := line.find('"', at)) < 0 or line.startswith('""', end):
            if end >= 0:
                pieces.append(line[at : end + 1])
                at = end + 2
            elif number < len(lines):
                pieces.append(line[at:] + "\n")
                line, at, number = lines[number], 0, number + 1
            else:
                raise BadQuotes(opened, "a quote opens here and is never closed")
        cells.append("".join([*pieces, line[at:end]]))
        at = after_padding(end + 1)
        if at < len(line) and line[at] != delimiter:
            raise BadQuotes(opened, "a quote opens here and is not closed at the end of its cell")
        at += 1
    return cells, number
