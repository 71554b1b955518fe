"""A source's test and unlabelled images. A place of their own needs no training file."""

from __future__ import annotations

import collections
from collections.abc import Sequence

from sartorius_cassava_datasets.creation.places import Place, open_file, open_source
from sartorius_cassava_datasets.creation.readers.label_readers import Label
from sartorius_cassava_datasets.creation.recipe import SourceSurvey
from sartorius_cassava_datasets.creation.source_images import (
    Entry,
    ImageFinder,
    SourceImages,
    folder_entries,
)
from sartorius_cassava_datasets.errors import DataError
from sartorius_cassava_datasets.io.handles import File
from sartorius_cassava_datasets.io.table_labels import group_column_key
from sartorius_cassava_datasets.io.table_values import name_key
from sartorius_cassava_datasets.io.tables import Column, Row, Table, read_table, table_columns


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


def unused_names(inputs: SourceImages) -> list[str]:
    """The files among the training images that are in no split."""
    arguments = inputs.arguments
    if arguments.unlabeled and inputs.place(arguments.unlabeled).same_as(inputs.images):
        return []
    shares_folder = arguments.test and inputs.place(arguments.test).same_as(inputs.images)
    test = set(test_names(inputs) if shares_folder else ())
    return [name for name in inputs.unlisted if name not in test]


def test_entries(inputs: SourceImages, place: Place, survey: SourceSurvey) -> list[Entry]:
    """The test images, with their rows if a `test.csv` beside `train.csv` has kept columns."""
    names = test_names(inputs)
    has_classes = any(isinstance(t, Label) and t.column is None for t in inputs.arguments.targets)
    entries = folder_entries(
        place, names, survey.ids_have_folders or has_classes, survey.ids_have_extension
    )
    if survey.id_column and (table := _test_table(inputs, survey.id_column)):
        path = inputs.arguments.path if inputs.arguments.path in table.columns else None
        rows = _rows_by_name(table, path or survey.id_column, ImageFinder(place, names))
        for entry in entries:
            entry.file, entry.rows = table.file, rows[entry.name]
            if path and entry.rows:
                entry.image_id = entry.value(survey.id_column, str) or entry.image_id
        inputs.problems.faults += table.faults
    return entries


def add_groups(
    inputs: SourceImages, place: Place, entries: Sequence[Entry], survey: SourceSurvey
) -> None:
    """Gives rows to the images that lack a group, from such tables as test_metadata.csv."""
    arguments = inputs.arguments
    if not (arguments.group and arguments.table and survey.id_column and entries):
        return
    finder = ImageFinder(place, [entry.name for entry in entries])
    for file in _tables_beside(inputs.absolute(arguments.table), place):
        lacking = [e for e in entries if not any(row[arguments.group] for row in e.rows)]
        if not lacking:
            return
        if table := _table_of_groups(
            file, survey.id_column, arguments.group, arguments.other_columns
        ):
            path = arguments.path if arguments.path in table.columns else None
            rows = _rows_by_name(table, path or survey.id_column, finder)
            for entry in lacking:
                if entry.rows and rows[entry.name]:
                    group = {arguments.group: rows[entry.name][0][arguments.group]}
                    entry.rows = [
                        _with_cells(row, arguments.other_columns, group) for row in entry.rows
                    ]
                elif rows[entry.name]:
                    entry.file, entry.rows = table.file, rows[entry.name]


def _with_cells(row: Row, columns: Sequence[str], cells: dict[str, str]) -> Row:
    texts = [cells[name] if name in cells else row[name] for name in columns]
    return Row(row.line, texts, {name: place for place, name in enumerate(columns)})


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
        and name != table_name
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


def _rows_by_name(table: Table, column: str, finder: ImageFinder) -> dict[str | None, list[Row]]:
    rows = collections.defaultdict(list)
    for row in table.rows:
        rows[finder.find_or_none(row[column])].append(row)
    return rows


def _test_table(inputs: SourceImages, id_column: str) -> Table | None:
    """The `test.csv` beside `train.csv`, if there is one with the ids."""
    arguments = inputs.arguments
    folder, _, name = inputs.absolute(arguments.table or "").rpartition("/")
    wanted = [name for name in dict.fromkeys(arguments.other_columns) if name != id_column]
    if not arguments.table or "train" not in name or not wanted:
        return None
    try:
        file = open_file(f"{folder}/{name.replace('train', 'test')}")
    except DataError:
        return None
    columns = [Column(name, required=False) for name in (id_column, *wanted)]
    data = file.read_bytes()
    header = table_columns(data, str(file))
    return read_table(data, str(file), columns) if id_column in header else None
