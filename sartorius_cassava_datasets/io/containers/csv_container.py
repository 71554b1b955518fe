"""A CSV file of flat pixels, of any size. Its text is read by the rules of every other table."""

from __future__ import annotations

import array
import codecs
import collections
import dataclasses
import functools
import itertools
import json
import operator
from collections.abc import Iterator

from sartorius_cassava_datasets.errors import DataError, Fault
from sartorius_cassava_datasets.io.containers.container import Container, ContainerRows
from sartorius_cassava_datasets.io.containers.flat_pixels import (
    FEWEST_VALUES,
    image_of_texts,
    pixel_columns,
    shape_of_rows,
    split_field,
    values_in_field,
)
from sartorius_cassava_datasets.io.sources import MAX_FILE_BYTES
from sartorius_cassava_datasets.io.table_parsing import (
    DELIMITERS,
    SEARCHED_LINES,
    Header,
    decode_lines,
    guess_header,
    split_rows,
)
from sartorius_cassava_datasets.io.table_values import name_key, number_in, quoted
from sartorius_cassava_datasets.io.tables import COMMENTS
from sartorius_cassava_datasets.wording import counted, listed

_ROWS_TO_SAMPLE = 20
_MOST_LINES_IN_A_ROW = 1000
_TRUNCATED = "It may be truncated: copy it again."


@dataclasses.dataclass(frozen=True)
class _Layout:
    """Which cells of a row are pixels."""

    header: Header
    pixels: list[int]
    """The places of their columns, or that of their one field."""
    count: int


class CsvContainer(Container):
    """Pixels in a column each, or in one field, beside any other columns."""

    def _contents(self) -> ContainerRows:
        header, pixels = self._layout.header, set(self._layout.pixels)
        others = [(n, name) for n, name in enumerate(header.cells) if name and n not in pixels]
        if len({name for _, name in others}) < len(others):
            name, _ = collections.Counter(name for _, name in others).most_common(1)[0]
            problem = f"two columns are named {quoted(name)}"
            raise self.refusal(problem, "Delete or rename one.", header.first_line)
        columns: dict[str, list[str]] = {name: [] for _, name in others}
        lines, faults = array.array("q"), {}
        for line, cells, problem in self._rows(header):
            if problem:
                remedy = "Correct it. Deleting it would renumber rows that have no id."
                faults[len(lines)] = Fault(str(self.file), problem, remedy, line)
            for place, name in others:
                # Only the first cell is sure to be in its column.
                columns[name].append("" if problem and place else cells[place].strip())
            lines.append(line)
        return ContainerRows(
            len(lines),
            columns,
            lines=lines,
            faults=faults,
            flat_values=self._layout.count,
            pixel_names=[header.cells[place] for place in self._layout.pixels],
            delimiter=header.delimiter,
        )

    def _images(self) -> Iterator[bytes | str]:
        layout, header = self._layout, self._layout.header
        shape = shape_of_rows(self.reading.shape, self.contents, str(self.file))
        pixels_in = operator.itemgetter(*layout.pixels)
        names = self.contents.pixel_names
        for _, cells, problem in self._rows(header):
            if problem:
                yield problem
            elif len(layout.pixels) == 1:
                yield image_of_texts(split_field(pixels_in(cells)), shape)
            else:
                yield image_of_texts(pixels_in(cells), shape, header.delimiter, names)

    @functools.cached_property
    def _layout(self) -> _Layout:
        header = self._header()
        pixels = pixel_columns(header.cells)
        layouts = [_Layout(header, pixels, len(pixels))]
        rows = itertools.islice(self._rows(header), _ROWS_TO_SAMPLE)
        sample = [cells for _, cells, problem in rows if not problem]
        for place in sorted(set(range(header.named_width)) - set(pixels)):
            layouts.append(_Layout(header, [place], values_in_field([r[place] for r in sample])))
        layout = max(layouts, key=lambda layout: layout.count)
        names = [header.cells[place] for place in layout.pixels]
        if self._is_data(header) or len(set(names)) < len(names):
            problem = "this row does not name each pixel's column once, so it is no header"
            remedy = "Start the file with a header such as label,pixel0,pixel1 and so on."
            raise self.refusal(problem, remedy, header.first_line)
        if not layout.count:
            columns = listed([quoted(name) for name in header.cells], most=12)
            raise self.refusal(
                f"it holds no pixels, only the columns {columns}",
                "Pixels are numbered columns, such as pixel0 and pixel1, or one field of numbers. "
                "If its rows name image files, give it as --table, and their folder as --images.",
            )
        return layout

    def _header(self) -> Header:
        lines = list(itertools.islice(self._lines(), SEARCHED_LINES))
        # Rows are long, and a few of them show which line is as wide as most.
        long = [n for n, line in enumerate(lines) if len(line) > 10_000][:4]
        header = guess_header(lines[: long[-1] + 1] if len(long) == 4 else lines)
        if header is None:
            raise self.refusal("the file is empty", "Check that it was saved or copied whole.")
        for number, line in enumerate(lines[: header.first_line - 1], 1):
            if _is_numbers(line.split(header.delimiter)):
                problem = f"this looks like data, but the header is in row {header.first_line}"
                raise self.refusal(problem, "Move the header to the top.", number)
        return header

    @staticmethod
    def _is_data(header: Header) -> bool:
        """Whether the first line holds an image. Columns that are only numbered all differ."""
        if any(values_in_field([cell]) for cell in header.cells):
            return True
        numbers = [n for n in map(number_in, header.cells) if n is not None]
        return len(numbers) >= FEWEST_VALUES and len(set(numbers)) < len(numbers)

    def _rows(self, header: Header) -> Iterator[tuple[int, list[str], str]]:
        """Each row's line and cells, and a clause if it has too few or too many of them."""
        width, keys = header.named_width, [name_key(cell) for cell in header.cells]
        first_names = {cell.casefold() for cell in header.cells if number_in(cell) is None} - {""}
        lines = enumerate(self._lines(), 1)
        cut_short = None
        for number, line in itertools.islice(lines, header.last_line, None):
            cut_short = None
            if not line.strip(DELIMITERS + ' "') or line.lstrip(' "').startswith(COMMENTS):
                continue
            cells = self._cells(line, number, lines, header)
            names = {cell.strip().casefold() for cell in cells[:2]}
            if cells[:width] == header.cells[:width] or names & first_names:
                row_keys = [name_key(cell) for cell in cells]
                if row_keys[:width] == keys[:width]:  # Files that were joined end to end.
                    continue
                if set(row_keys) == set(keys):
                    problem = f"a second header has another order than row {header.first_line}"
                    raise self.refusal(problem, "Give every row the same order.", number)
            problem = ""
            if len(cells) < width or "".join(cells[len(header.cells) :]).strip():
                problem = f"the row has {counted(len(cells), 'cell')} in a table of {width:,}"
                cut_short = (problem, number) if len(cells) < width else None
            yield number, cells, problem
        if cut_short:  # No line break follows it.
            problem = f"the file ends in the middle of a row: {cut_short[0]}"
            raise self.refusal(problem, _TRUNCATED, cut_short[1])

    def _cells(
        self, line: str, number: int, later: Iterator[tuple[int, str]], header: Header
    ) -> list[str]:
        """A row's cells. One that is quoted may take some of the `later` lines."""
        if '"' not in line:
            return line.split(header.delimiter)
        lines = [line]
        while True:
            try:
                return split_rows(lines, str(self.file), header.delimiter)[0][2]
            except DataError as error:
                fault = error.faults[0]
            before = len(lines)
            for _, text in itertools.islice(later, _MOST_LINES_IN_A_ROW - before):
                lines.append(text)
                if '"' in text:
                    break
            rows = sum(text.count(header.delimiter) >= header.named_width - 1 for text in lines)
            if len(lines) == before or rows > 1 or "never closed" not in fault.problem:
                raise self.refusal(fault.problem, fault.remedy, number)

    def _lines(self) -> Iterator[str]:
        """The file's lines. The last one is empty if the file ends with a line break."""
        count, rest = 0, b""
        for piece in self._pieces():
            rest += piece
            # A \r at the very end may be half of a \r\n.
            if end := max(rest.rfind(b"\n"), rest.rfind(b"\r", 0, -1)) + 1:
                lines = self._decoded(rest[:end], count)[:-1]
                count, rest = count + len(lines), rest[end:]
                yield from lines
            elif len(rest) > MAX_FILE_BYTES // 8:
                problem = f"a line is longer than the limit of {MAX_FILE_BYTES // 8:,} bytes"
                raise self.refusal(problem, "Check that it is the right file.", count + 1)
        yield from self._decoded(rest, count)

    def _pieces(self) -> Iterator[bytes]:
        """The file's bytes, in an encoding in which a line break is the byte that it seems."""
        source, path = self.file.source, self.file.path
        encoding = json.detect_encoding(source.head(path, 4))
        if encoding.startswith("utf-8") or not source.head(path, 2).strip(b"\xff\xfe\0").isascii():
            yield from source.pieces(path)
            return
        try:
            yield from map(str.encode, codecs.iterdecode(source.pieces(path), encoding))
        except UnicodeError:
            raise self.refusal(f"the file is not whole {encoding} text", _TRUNCATED) from None

    def _decoded(self, data: bytes, lines_before: int) -> list[str]:
        try:
            return decode_lines(data, str(self.file))
        except DataError as error:
            fault = error.faults[0]
            row = fault.row and fault.row + lines_before
            raise self.refusal(fault.problem, fault.remedy, row) from None


def _is_numbers(cells: list[str]) -> bool:
    numbers = sum(number_in(cell.strip('" ')) is not None for cell in cells)
    return numbers >= FEWEST_VALUES or any(values_in_field([cell.strip('"')]) > 8 for cell in cells)
