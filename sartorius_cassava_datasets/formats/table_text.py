"""From a table file's bytes to lines of text, and from lines to cells."""

from __future__ import annotations

import codecs
import csv
import itertools
import json
import re
import threading
import unicodedata
from collections.abc import Sequence

from bs4 import UnicodeDammit

from sartorius_cassava_datasets.errors import DataError, Fault
from sartorius_cassava_datasets.formats.signatures import START_BYTES, name_format

_REMEDIES = {
    "a Git LFS pointer": "Run `git lfs pull`.",
    "a web page": "Download the file itself.",
}
_FIELD_LIMIT_LOCK = threading.Lock()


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
) -> list[tuple[int, int, list[str]]]:
    """Gives each row's first and last line, counted from 1, and its cells.

    Raises:
        DataError: A quote is never closed, or text follows it.
    """
    edge, padding = f"[^{re.escape(delimiter)}]", "[{}]*+".format(" \t".replace(delimiter, ""))
    padded = re.compile(f'(?<!{edge}){padding}("(?:[^"]++|"")*+"?)(?:{padding}(?!{edge}))?')

    def unpadded(line: str) -> str:
        """Strict parsing allows no padding around a quoted cell."""
        if start + reader.line_num > last:  # The line starts within quotes.
            return padded.sub(r"\1", '"' + line)[1:] + "\n"
        return (padded.sub(r"\1", line) if '"' in line else line) + "\n"

    reader = csv.reader(map(unpadded, lines[start:]), delimiter=delimiter, strict=True)
    rows, last = [], start
    # A mask's runs pass the limit on a field, which the whole process shares, so it is put back.
    with _FIELD_LIMIT_LOCK:
        limit = csv.field_size_limit(2**31 - 1)
        try:
            for cells in itertools.islice(reader, most):
                rows.append((last + 1, last := start + reader.line_num, cells or [""]))
        except csv.Error as error:
            end = "never closed" if "end of data" in str(error) else "not closed at its cell's end"
            remedy = 'Close or remove it, and write a quote inside a quoted cell as "".'
            raise refusal(file, f"a quote opens here and is {end}", remedy, last + 1) from None
        finally:
            csv.field_size_limit(limit)
    return rows
