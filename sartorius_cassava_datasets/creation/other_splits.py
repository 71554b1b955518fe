"""A source's test and unlabelled images. A place of their own needs no training file."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Iterator, Sequence

from sartorius_cassava_datasets.creation.arguments import SourceArguments, SourceNeeds
from sartorius_cassava_datasets.creation.entries import Entry, folder_entries
from sartorius_cassava_datasets.creation.image_finder import ImageFinder
from sartorius_cassava_datasets.creation.places import Place, open_file, open_source
from sartorius_cassava_datasets.creation.readers.label_readers import Label
from sartorius_cassava_datasets.creation.recipe import SourceSurvey
from sartorius_cassava_datasets.creation.source_images import SourceImages
from sartorius_cassava_datasets.creation.study_tables import StudyImages, StudyTable
from sartorius_cassava_datasets.creation.tag_rows import add_tags
from sartorius_cassava_datasets.errors import DataError, Fault
from sartorius_cassava_datasets.io.handles import File
from sartorius_cassava_datasets.io.problems import Problems
from sartorius_cassava_datasets.io.table_labels import group_column_key
from sartorius_cassava_datasets.io.table_values import name_key, quoted
from sartorius_cassava_datasets.io.tables import (
    Column,
    Row,
    Table,
    TableFile,
    read_table,
    table_columns,
)
from sartorius_cassava_datasets.wording import counted


def test_names(inputs: SourceImages) -> list[str]:
    """The test images' files.

    Where one folder holds both splits, they are those that the sample submission lists, or else
    those without a row.
    """
    if inputs.arguments.test is None:
        return []
    place = inputs.place(inputs.arguments.test)
    if not place.same_as(inputs.images):
        return inputs.names_in(place)
    sampled = set(map(inputs.finder.find_or_none, inputs.sample_ids))
    return [name for name in inputs.image_names if name in sampled] or inputs.unlisted


def unlabeled_names(inputs: SourceImages) -> list[str]:
    """The unlabelled images' files, without any that another split has."""
    arguments = inputs.arguments
    if arguments.unlabeled is None:
        return []
    place = inputs.place(arguments.unlabeled)
    names = inputs.unlisted if place.same_as(inputs.images) else inputs.names_in(place)
    if not (arguments.test and place.same_as(inputs.place(arguments.test))):
        return names
    taken = set(test_names(inputs))
    return [name for name in names if name not in taken]


def other_images(inputs: SourceImages) -> Iterator[tuple[str, Place, list[str]]]:
    """For the test and the unlabelled images, if given: the split, its place and its files."""
    if inputs.arguments.test is not None:
        yield "test", inputs.place(inputs.arguments.test), test_names(inputs)
    if inputs.arguments.unlabeled is not None:
        yield "unlabeled", inputs.place(inputs.arguments.unlabeled), unlabeled_names(inputs)


def unused_names(inputs: SourceImages) -> list[str]:
    """The files among the training images that are in no split."""
    arguments = inputs.arguments
    if arguments.unlabeled and inputs.place(arguments.unlabeled).same_as(inputs.images):
        return []
    shares_folder = arguments.test and inputs.place(arguments.test).same_as(inputs.images)
    test = set(test_names(inputs) if shares_folder else ())
    return [name for name in inputs.unlisted if name not in test]


@dataclasses.dataclass
class SplitEntries:
    """The images of a split other than `train`, and what their tables gave."""

    entries: list[Entry]
    columns: set[str] = dataclasses.field(default_factory=set)
    """Those of the wanted columns that their rows have."""
    file: str = ""
    """The table of their rows, if there is one."""
    delimiter: str = ","
    problems: Problems = dataclasses.field(default_factory=Problems)

    def cells(self, column: str) -> set[str]:
        return {row[column] for entry in self.entries for row in entry.rows}


def test_entries(inputs: SourceImages, place: Place, survey: SourceSurvey) -> SplitEntries:
    """The test images, with their rows in `test_table`, or in a `test.csv` beside `train.csv`."""
    arguments, names = inputs.arguments, test_names(inputs)
    has_classes = any(isinstance(t, Label) and t.column is None for t in arguments.targets)
    with_folders = survey.ids_have_folders or has_classes or arguments.has_studies
    entries = folder_entries(place, names, with_folders, survey.ids_have_extension)
    finder, id_column = ImageFinder(place, names), survey.id_column
    if id_column is None or not entries:
        return SplitEntries(entries)
    table = _read_test_table(inputs, id_column, finder, survey.test_ids_respelled)
    if table is None:
        return SplitEntries(entries)
    split = SplitEntries(entries, set(table.columns), table.file, delimiter=table.delimiter)
    split.problems.faults += table.faults
    rows = _rows_by_name(arguments, table, id_column, finder)
    for entry in entries:
        entry.file, entry.rows = table.file, rows[entry.name]
        if _has_paths(arguments, table) and entry.rows:
            entry.image_id = entry.value(id_column, str) or entry.image_id
    _check_test_rows(inputs, split, rows[None], place)
    return split


def _check_test_rows(
    inputs: SourceImages, split: SplitEntries, strays: Sequence[Row], place: Place
) -> None:
    """Refuses an image that a given table lacks. One that was only found may list a few."""
    lacking = [entry for entry in split.entries if not entry.rows]
    if not inputs.arguments.has_test_table:
        kept = set(inputs.arguments.kept_columns) - set(inputs.arguments.tags)
        if lacking and split.columns & kept:
            split.problems.notes.append(
                f"{split.file} has no row for {counted(len(lacking), 'test image')}, such as "
                f"{quoted(lacking[0].image_id)}, so their kept columns are stored as unknown."
            )
        return
    for entry in lacking:
        problem = f"there is no row for the test image {quoted(entry.name, 200)}"
        remedy = f"Add its row, or remove its file from {place.path}."
        entry.faults.append(Fault(split.file, problem, remedy, None, entry.image_id))
    if strays:
        split.problems.notes.append(
            f"Left out {counted(len(strays), 'row')} of {split.file}, such as row "
            f"{strays[0].line}, for want of such a test image in {place.path}."
        )


def add_groups(
    inputs: SourceImages, place: Place, split: SplitEntries, survey: SourceSurvey
) -> None:
    """Gives rows to the images that lack a group, from such tables as test_metadata.csv."""
    arguments, entries = inputs.arguments, split.entries
    if not (arguments.group and arguments.table and survey.id_column and entries):
        return
    if arguments.group in arguments.tags:
        return
    finder = ImageFinder(place, [entry.name for entry in entries])
    for file in _tables_beside(inputs.absolute(arguments.table), place):
        lacking = [e for e in entries if not any(row[arguments.group] for row in e.rows)]
        if not lacking:
            return
        if table := _table_of_groups(
            file, survey.id_column, arguments.group, arguments.other_columns
        ):
            rows = _rows_by_name(arguments, table, survey.id_column, finder)
            for entry in lacking:
                if entry.rows and rows[entry.name]:
                    group = rows[entry.name][0][arguments.group]
                    entry.rows = [row.with_cell(arguments.group, group) for row in entry.rows]
                    split.columns.add(arguments.group)
                elif rows[entry.name]:
                    entry.file, entry.rows = table.file, rows[entry.name]
                    split.columns |= table.columns


def add_header_tags(inputs: SourceImages, split: SplitEntries) -> None:
    """Gives the images the columns that are DICOM tags. It comes after all their tables."""
    add_tags(split.entries, inputs.headers, inputs.arguments, gives_rows=True)
    split.columns.update(inputs.arguments.tags)


def _tables_beside(table: str, place: Place) -> list[File]:
    """The tables that may describe a place's images.

    Those of the training images are left out, since a test image may share their ids.
    """
    folder, _, table_name = table.rpartition("/")
    source, inner = open_source(folder)
    words = ("test", "unlabel", "meta", name_key(place.folder.rpartition("/")[2]))
    return [
        File(source, f"{inner}/{name}" if inner else name)
        for name in sorted(source.files(inner) or ())
        if name.lower().endswith((".csv", ".tsv"))
        and name not in (table_name, place.path.rpartition("/")[2])
        and not name.startswith(".")
        if "train" not in name.lower() and any(word in name_key(name) for word in words)
    ]


def _table_of_groups(file: File, id_column: str, group: str, others: Sequence[str]) -> Table | None:
    """A file as a table of ids and groups; None if it is no such table."""
    try:
        data = file.read_bytes()
        header = table_columns(data, str(file))
    except DataError:  # It was only a guess that the file is a table.
        return None
    spellings = tuple(name for name in header if group_column_key(name) == group_column_key(group))
    if not spellings or name_key(id_column) not in map(name_key, header):
        return None
    rest = [name for name in dict.fromkeys(others) if name not in (id_column, group)]
    columns = [Column(id_column)]
    if group != id_column:
        columns.append(Column(group, spellings))
    return read_table(data, str(file), [*columns, *(Column(n, required=False) for n in rest)])


def _has_paths(arguments: SourceArguments[SourceNeeds], table: Table) -> bool:
    return bool(arguments.path) and table.columns.issuperset(arguments.path_columns)


def _rows_by_name(
    arguments: SourceArguments[SourceNeeds], table: Table, id_column: str, finder: ImageFinder
) -> dict[str | None, list[Row]]:
    """The rows of each image. Those that name none are under None."""
    rows, has_paths = collections.defaultdict(list), _has_paths(arguments, table)
    for row in table.rows:
        rows[finder.find_or_none(arguments.path_in(row) if has_paths else row[id_column])].append(
            row
        )
    return rows


def open_test_table(inputs: SourceImages) -> TableFile | None:
    """The table of the test images. Where their paths name their studies, there always is one."""
    arguments, file = inputs.arguments, _test_table_file(inputs)
    if not (arguments.has_studies and arguments.test):
        return file
    column = inputs.study_column
    if file and not arguments.has_test_table:
        file = file if name_key(column) in map(name_key, file.column_names()) else None
    images = StudyImages(inputs.place(arguments.test), test_names(inputs))
    series = inputs.series_table("test")
    return StudyTable(
        images, column, file, series, is_test=True, needs_rows=arguments.has_test_table
    )


def _test_table_file(inputs: SourceImages) -> TableFile | None:
    """The given table of the test images, or else the `test.csv` beside `train.csv`."""
    arguments = inputs.arguments
    if arguments.has_test_table:
        return inputs.open_table(arguments.test_table, arguments.test_frame)
    folder, slash, name = (arguments.table or "").rpartition("/")
    if not arguments.test or "train" not in name:
        return None
    path = folder + slash + name.replace("train", "test")
    try:
        open_file(inputs.absolute(path))
    except DataError:
        return None
    return inputs.open_table(path, None)


def are_test_ids_respelled(inputs: SourceImages) -> bool:
    """Whether the test table that was found heads its ids in another spelling.

    Earlier releases passed over such a table, and their datasets must stay as they are.
    """
    arguments = inputs.arguments
    if arguments.has_test_table or not arguments.other_columns:
        return False
    if not (file := open_test_table(inputs)):
        return False
    header = file.column_names(Column(inputs.id_column))
    return inputs.id_column not in header and name_key(inputs.id_column) in map(name_key, header)


def _read_test_table(
    inputs: SourceImages, id_column: str, finder: ImageFinder, is_respelled: bool
) -> Table | None:
    """The test rows. A table that was not given counts only if it has the ids, and is needed."""
    arguments = inputs.arguments
    wanted = [name for name in dict.fromkeys(arguments.other_columns) if name != id_column]
    is_needed = set(wanted) - set(arguments.tags) or arguments.has_test_table
    if not is_needed or not (file := open_test_table(inputs)):
        return None
    others = [Column(name, required=False) for name in wanted]
    header = file.column_names(Column(id_column))
    keys = set(map(name_key, header))
    if (
        id_column in header
        or is_respelled
        or (arguments.has_test_table and name_key(id_column) in keys)
    ):
        return file.read([Column(id_column), *others])
    if not arguments.has_test_table:
        return None
    if arguments.path and keys.issuperset(map(name_key, arguments.path_columns)):
        return file.read([*others, Column(id_column, required=False)])
    column = finder.column_of_ids(file.read(list(map(Column, header))).rows, header)
    if column is None:
        raise DataError(
            f"No column of {file.file} names the test images, such as "
            f"{quoted(finder.names[0], 200)}. Give it a column {id_column!r} with their ids."
        )
    return file.read([Column(id_column, preferred=column), *others])
