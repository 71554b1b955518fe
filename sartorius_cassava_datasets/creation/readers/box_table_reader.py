"""The reader of boxes in a table."""

from __future__ import annotations

import contextlib
import dataclasses
import re
from collections.abc import Iterable, Sequence

from sartorius_cassava_datasets import checks
from sartorius_cassava_datasets.creation.readers.box_checks import Evidence, Notation
from sartorius_cassava_datasets.creation.readers.box_reader import (
    Annotations,
    BoxReader,
    gather_evidence,
)
from sartorius_cassava_datasets.creation.readers.class_names import ClassIndex, survey_classes
from sartorius_cassava_datasets.creation.readers.target_reader import Decision, TargetSurvey
from sartorius_cassava_datasets.creation.source_images import SourceImages
from sartorius_cassava_datasets.errors import DataError, UsageError
from sartorius_cassava_datasets.io import box_cells
from sartorius_cassava_datasets.io.box_records import ROTATED_REMEDY, BoxRecord, BoxRecords
from sartorius_cassava_datasets.io.refusals import remedy_for
from sartorius_cassava_datasets.io.table_labels import class_name, listed_items
from sartorius_cassava_datasets.io.table_values import (
    decimal_mark,
    is_missing,
    name_key,
    number_in,
    parse_int,
    quoted,
)
from sartorius_cassava_datasets.io.tables import Row
from sartorius_cassava_datasets.tasks.boxes.box_storing import OBJECTS
from sartorius_cassava_datasets.tasks.boxes.image_boxes import BOX_FORMATS, convert_boxes
from sartorius_cassava_datasets.tasks.task import Size
from sartorius_cassava_datasets.wording import counted, listed

ONLY_CLASS = "object"
_PLACEHOLDERS = ([0, 0, 0, 0], [-1, -1, -1, -1])
_FIRST_PIXEL = [0, 0, 1, 1]
"""VinBigData's way to write that there is no box."""
_CLASS_COLUMN = re.compile("(class|label|category)(id|name|title)?")
_NAMED_FORMAT = re.compile("xyxy|yxyx|cxcywh")
"""In a column's name. Ultralytics calls centres `xywh`, so that name says nothing."""
_SMALL_SIDE = 128
"""Percents would fill most of such an image, and nobody annotates a smaller copy of it."""
_SIZE_PREFIXES = ("image", "img", "im", "")


@dataclasses.dataclass(frozen=True, init=False)
class Boxes(BoxReader):
    """Boxes in a table: in four columns, or in one whose cells hold a box or a list of boxes.

    `format` is "xywh", "xyxy", "yxyx" or "cxcywh": in pixels, or with `fractions` in shares of
    the image's sides. One that the boxes contradict is refused, unless `check_format` is false.
    `classes` is the column with their classes. An image without a row has no box, unless
    `unlisted` is "skip".
    """

    column: tuple[str, ...]
    format: str
    classes: str | None
    fractions: bool
    unlisted: str | None
    check_format: bool

    def __init__(
        self,
        column: str | Sequence[str],
        format: str | None = None,
        classes: str | None = None,
        fractions: bool = False,
        unlisted: str | None = None,
        check_format: bool = True,
    ) -> None:
        is_list = isinstance(column, Iterable) and not isinstance(column, str)
        names = tuple(map(str, column)) if is_list else (column,)
        if (
            len(names) not in (1, 4)
            or len(set(names)) < len(names)
            or not isinstance(names[0], str)
        ):
            raise UsageError(f"Boxes takes one column or four different ones, not {column!r}.")
        if format is None:
            raise UsageError(
                "Say what the four numbers of a box are, with --box-format (format=): xywh (left, "
                "top, width, height), xyxy (left, top, right, bottom), yxyx (top, left, bottom, "
                "right) or cxcywh (centre, width, height)."
            )
        checks.one_of("format", format, BOX_FORMATS)
        checks.one_of("unlisted", unlisted, (None, "empty", "skip"))
        if not isinstance(classes, str | None):
            raise UsageError("The `classes` of Boxes names the column with each box's class.")
        self._set(column=names, format=format, classes=classes, unlisted=unlisted)
        self._set(fractions=bool(fractions), check_format=bool(check_format))

    @classmethod
    def fitting_formats(cls, inputs: SourceImages, column: str | Sequence[str]) -> list[Notation]:
        """What suits these columns' boxes and names best."""
        reader = cls(column, "xywh", unlisted="skip")
        inputs = inputs.with_arguments(dataclasses.replace(inputs.arguments, targets=(reader,)))
        evidence, _ = gather_evidence(inputs, reader.annotations(inputs))
        return reader._preferred(inputs, evidence.best_fitting())

    @property
    def notation(self) -> Notation:
        return Notation(self.format, self.fractions)

    @property
    def columns(self) -> Sequence[str]:
        return [*self.column, self.classes] if self.classes else self.column

    @property
    def has_several_rows(self) -> bool:
        return True

    @property
    def unlisted_images(self) -> str | None:
        return self.unlisted or "empty"

    @property
    def sorts_classes(self) -> bool:
        return True

    def _read(self, inputs: SourceImages) -> Annotations:
        rows = _RowReader(self, inputs)
        annotations = {}
        for entry in inputs.entries:
            if entry.rows and entry.image:
                annotations[entry.name] = rows.records(entry.rows)
        names = {box.name for records in annotations.values() for box in records.boxes}
        for records, row in rows.blank:
            if self.classes and class_name(row[self.classes]) in names:
                problem = f"the row has the class {quoted(row[self.classes])}, and no box"
                records.refuse(problem, "Give its box, or empty its class.", row.line)
        if not self.fractions:
            _add_stated_sizes(inputs, self, annotations)
        return annotations

    def survey(self, inputs: SourceImages) -> TargetSurvey:
        annotations = self.annotations(inputs)
        unlisted = [entry.name for entry in inputs.entries if entry.image and not entry.rows]
        lists_empty = any(not each.boxes and not each.faults for each in annotations.values())
        if self.unlisted is None and lists_empty and len(unlisted) > len(annotations):
            raise DataError(
                f"{inputs.table.file} lists images without boxes, yet has no row for most images, "
                f"such as {quoted(unlisted[0], 200)}. Pass --unlisted empty (unlisted='empty') if "
                "those have no boxes either, or --unlisted skip to leave them out."
            )
        self._refuse_angles(inputs)
        return super().survey(inputs)

    def _refuse_angles(self, inputs: SourceImages) -> None:
        for column in _unused_columns(inputs, box_cells.ANGLE):
            if any(number_in(row[column]) for row in inputs.read_columns([column]).rows):
                raise DataError(
                    f"{inputs.describe(column)} seems to make them rotated boxes. {ROTATED_REMEDY} "
                    f"If it means something else, store it with --keep (keep=), or rename it."
                )

    def _survey_classes(self, inputs: SourceImages, boxes: Sequence[BoxRecord]) -> TargetSurvey:
        place = inputs.describe(self.classes or self.column[0])
        survey = survey_classes(OBJECTS, (box.name for box in boxes), place)
        spellings = [list(survey.classes), *self._other_spellings(inputs, survey.classes)]
        numbered = [names for names in spellings if all(name.isdecimal() for name in names)]
        worded = [names for names in spellings if names not in numbered]
        if numbered:  # A submission may ask for the number of a class that is read by its name.
            ids = dict(zip(survey.classes, map(int, numbered[0]), strict=True))
            survey = dataclasses.replace(survey, details=survey.details | {"class_ids": ids})
        if worded and worded[0] is not spellings[0]:
            survey = dataclasses.replace(survey, titles=worded[0])
        return survey

    def _other_spellings(self, inputs: SourceImages, classes: Sequence[str]) -> list[list[str]]:
        """The classes as each column such as `class_id` has them, if it matches them one to one."""
        if self.classes is None:
            return []
        index, found = ClassIndex(classes), []
        for column in inputs.header:
            if name_key(column) != name_key(self.classes) and _CLASS_COLUMN.fullmatch(
                name_key(column)
            ):
                rows = inputs.read_columns([self.classes, column]).rows
                texts = {(row[self.classes], row[column]) for row in rows}
                pairs = {(index.find(own), class_name(other)) for own, other in texts}
                twins = {own: other for own, other in pairs if own and other}
                is_unique = sum(own is not None for own, _ in pairs) == len(classes)
                if is_unique and len(set(twins.values())) == len(classes):
                    found.append([twins[name] for name in classes])
        return found

    def _number_names(self, inputs: SourceImages) -> Sequence[str]:
        """The four columns, or the keys of the first dict in a cell."""
        if len(self.column) == 4:
            return self.column
        cells = box_cells.CellReader(self.format)
        for text in (row[self.column[0]] for row in inputs.table.rows):
            try:
                if boxes := cells.boxes(text):
                    return boxes[0].keys
            except ValueError:
                continue
        return ()

    def _preferred(self, inputs: SourceImages, fitting: Sequence[Notation]) -> list[Notation]:
        """Of notations that fit equally well, those that the numbers' names suit."""
        named = box_cells.formats_named(self._number_names(inputs))
        return [notation for notation in fitting if notation.format in named] or list(fitting)

    def _check_notation(
        self,
        inputs: SourceImages,
        evidence: Evidence,
        owners: Sequence[tuple[BoxRecords, BoxRecord]],
    ) -> None:
        if not self.check_format:
            return
        override = f"If {self.format} is right, add --no-check-format (check_format=False)."
        if found := evidence.contradiction(self.notation):
            fitting = self._preferred(inputs, found[1])
            remedy = f"Pass {listed(list(map(_arguments, fitting)), 'or')}. {override}"
            raise self._contradicted(found[0], fitting, owners, remedy)
        doubt = self._doubt_of_numbers(inputs, evidence) or self._doubt_of_names(inputs, evidence)
        if doubt:
            raise DataError(f"In {inputs.table.file}, {doubt} {override}")

    def _doubt_of_numbers(self, inputs: SourceImages, evidence: Evidence) -> str | None:
        """What speaks against a format in which the boxes do fit their images."""
        if self.notation == Notation("xywh") and evidence.has_centres():
            return (
                "x and y end in a half just where the side is odd, as centres do. "
                f"Pass {_arguments(Notation('cxcywh'))}."
            )
        if self.format == "xywh" and evidence.has_corners(self.fractions):
            return (
                "some boxes reach past the image's edge as xywh, and all fit as corners. "
                f"Pass {_arguments(Notation('xyxy', self.fractions))}."
            )
        if not evidence.is_lopsided(self.notation):
            return None
        remedy = "If they are percents, or were drawn on smaller images, scale them to pixels."
        sizes = Notation("xywh", self.fractions)
        named = box_cells.formats_named(self._number_names(inputs))
        is_small = evidence.sizes.max() <= _SMALL_SIDE
        if self.format in ("xyxy", "yxyx") and not (is_small and self.format in named):
            remedy = f"If they have a width and a height, pass {_arguments(sizes)}. {remedy}"
        elif is_small:
            return None
        return f"as {self.notation}, all the boxes lie in the top left of their images. {remedy}"

    def _doubt_of_names(self, inputs: SourceImages, evidence: Evidence) -> str | None:
        """Names may lie, so they count only where the numbers do not speak for the format."""
        names = self._number_names(inputs)
        ordered = box_cells.in_order(names, self.format)
        formats, reordered, order = box_cells.formats_named(names), evidence, ""
        if not formats and ordered:
            formats = box_cells.formats_named(ordered)
            numbers = evidence.numbers[:, list(map(names.index, ordered))]
            reordered = Evidence(numbers, evidence.sizes)
            order = f", with the columns as {', '.join(ordered)}"
        elif not names:
            names = self.column
            formats = _NAMED_FORMAT.findall(name_key(names[0]))
        # In pixels, a bare x and y are nearly always the corner.
        if "xywh" in formats and not (
            self.fractions or reordered.has_centres() or reordered.contradiction(Notation("xywh"))
        ):
            formats = ["xywh"]
        if not formats or (self.format in formats and not order):
            return None
        meant = Notation(self.format if self.format in formats else formats[0], self.fractions)
        if reordered.misfits(meant, 0.05).sum() > evidence.misfits(self.notation, 0.05).sum():
            return None
        return (
            f"boxes with the names {quoted(', '.join(names))} are seldom {self.format}, and these "
            f"fit {meant.format} no worse. Pass {_arguments(meant)}{order}."
        )

    def attributes(self, survey: TargetSurvey) -> dict[str, object]:
        return super().attributes(survey) | {"BOX_FORMAT": self.format}

    def decisions(self, survey: TargetSurvey) -> list[Decision]:
        override = "--box-format, --box-fractions (format=, fractions=)"
        return [
            Decision("box format", str(self.notation), override),
            *self._box_decisions(survey, "--box-classes COLUMN (classes=)"),
        ]


def _arguments(notation: Notation) -> str:
    if notation.fractions:
        python = f"format={notation.format!r}, fractions=True"
        return f"--box-format {notation.format} --box-fractions ({python})"
    return f"--box-format {notation.format} (format={notation.format!r})"


def _unused_columns(inputs: SourceImages, pattern: re.Pattern[str]) -> list[str]:
    """The columns of such a name to which no argument gives another meaning."""
    taken = set(map(name_key, inputs.arguments.columns))
    return [name for name in box_cells.named(pattern, inputs.header) if name_key(name) not in taken]


def _texts_by_line(inputs: SourceImages, pattern: re.Pattern[str]) -> dict[int, str]:
    if not (columns := _unused_columns(inputs, pattern)):
        return {}
    return {row.line: row[columns[0]] for row in inputs.read_columns(columns[:1]).rows}


class _RowReader:
    """Turns an image's rows into its boxes."""

    def __init__(self, reader: Boxes, inputs: SourceImages) -> None:
        self._reader, self._file = reader, inputs.table.file
        self._cells = box_cells.CellReader(reader.format)
        self._decimal = _decimal_mark(inputs, reader.column) if len(reader.column) == 4 else ""
        self._placeholders = _PLACEHOLDERS if reader.fractions else (*_PLACEHOLDERS, _FIRST_PIXEL)
        self._separator = self._class_separator(inputs.table.rows)
        self._crowds = _texts_by_line(inputs, box_cells.CROWD)
        self._difficult = _texts_by_line(inputs, box_cells.DIFFICULT)
        self.blank: list[tuple[BoxRecords, Row]] = []
        """The rows whose four cells are empty."""

    def records(self, rows: Sequence[Row]) -> BoxRecords:
        records = BoxRecords(self._file)
        if records.refuse_too_many(len(rows), rows[0].line):
            return records
        for row in rows:
            try:
                boxes = self._boxes(row)
                names = self._names(row, boxes)
                crowds = _flags(self._crowds.get(row.line), len(boxes))
                difficult = _flags(self._difficult.get(row.line), len(boxes))
            except ValueError as error:
                records.refuse(str(error), remedy_for(error, "Correct the row."), row.line)
                continue
            if not boxes and len(self._reader.column) == 4:
                self.blank.append((records, row))
            for place, box in enumerate(boxes):
                flags = box.is_crowd or crowds[place], box.is_difficult or difficult[place]
                records.boxes.append(BoxRecord(box.numbers, names[place], row.line, *flags))
                records.size = box.size or records.size
        if all(box.numbers in self._placeholders for box in records.boxes):
            records.boxes.clear()
        return records

    def _boxes(self, row: Row) -> list[box_cells.CellBox]:
        columns = self._reader.column
        texts = [row[column] for column in columns]
        if all(map(is_missing, texts)):
            return []
        numbers = []
        for column, text in zip(columns, texts, strict=True):
            try:
                if len(columns) == 1:
                    return self._cells.boxes(text)
                items = listed_items(text) if text.startswith("[") else None
                if items is None:
                    numbers.append([box_cells.parse_number(text, self._decimal)])
                else:
                    numbers.append([box_cells.parse_number(item) for item in items if item])
            except ValueError as error:
                error.args = (f"in column {column!r}, {error}",)
                raise
        if len(set(map(len, numbers))) > 1:
            raise ValueError("the lists in the row's four columns differ in length")
        return [box_cells.CellBox(list(box)) for box in zip(*numbers, strict=True)]

    def _class_separator(self, rows: Sequence[Row]) -> str:
        """What parts a cell's classes. A name may hold a comma or a space, so the counts decide."""
        column = self._reader.classes
        if column is None or len(self._reader.column) == 4:
            return ""
        for mark in ";|, ":
            agree = disagree = 0
            for row in rows:
                if mark in row[column] and listed_items(row[column]) is None:
                    with contextlib.suppress(ValueError):
                        count = len(self._boxes(row))
                        agree += count == row[column].count(mark) + 1
                        disagree += count not in (0, row[column].count(mark) + 1)
            if agree > (disagree if mark in ";|" else 10 * disagree):
                return mark
        return ""

    def _names(self, row: Row, boxes: Sequence[box_cells.CellBox]) -> list[str]:
        """One class for all the row's boxes, or a list with one for each."""
        if self._reader.classes is None or not boxes:
            return [class_name(box.name) or ONLY_CLASS for box in boxes]
        text = row[self._reader.classes]
        is_list = len(self._reader.column) == 1 or row[self._reader.column[0]].startswith("[")
        names = listed_items(text) if is_list else None
        if names is None and self._separator and self._separator in text:
            names = text.split(self._separator)
        if names is None:
            return [class_name(text)] * len(boxes)
        if len(names) != len(boxes):
            raise ValueError(f"the row has {counted(len(names), 'label')} for {len(boxes):,} boxes")
        return [class_name(name.strip()) for name in names]


def _flags(text: str | None, count: int) -> list[bool]:
    """One flag for all the row's boxes, or a list with one for each."""
    if text is None or not count:
        return [False] * count
    items = listed_items(text) or [text] * count
    if len(items) != count:
        raise ValueError(f"the row has {counted(len(items), 'flag')} for {count:,} boxes")
    try:
        return list(map(box_cells.is_set, items))
    except ValueError as error:
        raise ValueError(f"in the column of crowds or of difficult objects, {error}") from None


def _decimal_mark(inputs: SourceImages, columns: Sequence[str]) -> str:
    """Whether 1.135 is a thousand and more, as the other cells tell."""
    texts = {row[column] for row in inputs.table.rows for column in columns}
    try:
        return decimal_mark(texts, inputs.table.delimiter)
    except ValueError as error:
        raise DataError(
            f"In the boxes of {inputs.table.file}, {error}. Write the numbers without marks for "
            "thousands, or else one of them with a fourth decimal."
        ) from None


def _add_stated_sizes(inputs: SourceImages, reader: Boxes, annotations: Annotations) -> None:
    """Takes the images' sizes from such columns as `width` and `height`.

    The build holds each image to its size, which shows resized images and settles EXIF turns.
    """
    own = set(map(name_key, reader.column))
    free = {name_key(column): column for column in inputs.header if name_key(column) not in own}
    pairs = ((f"{prefix}height", f"{prefix}width") for prefix in _SIZE_PREFIXES)
    columns = next(([free[h], free[w]] for h, w in pairs if h in free and w in free), None)
    if columns is None:
        return
    rows = inputs.read_columns(columns).rows
    texts = {row.line: (row[columns[0]], row[columns[1]]) for row in rows}
    sizes, like_boxes = {}, 0
    for name, records in annotations.items():
        spellings = {texts[box.row or 0] for box in records.boxes}
        stated = {size for pair in spellings if (size := _size(*pair))}
        if len(stated) > 1:
            return
        for height, width in stated:
            sizes[name] = height, width
            box = convert_boxes(records.boxes[0].numbers, reader.format, "xywh")
            like_boxes += abs(box[2] - width) <= 1 and abs(box[3] - height) <= 1
    if 2 * like_boxes < len(sizes):  # Else they are the boxes' own sides.
        for name, size in sizes.items():
            annotations[name].size = size


def _size(height: str, width: str) -> Size | None:
    try:
        size = parse_int(height), parse_int(width)
    except ValueError:
        return None
    return size if min(size) > 1 else None
