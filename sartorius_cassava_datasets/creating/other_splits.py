"""A source's test and unlabelled images. A place of their own needs no training file."""

from __future__ import annotations

import collections

from sartorius_cassava_datasets.creating.inputs import Entry, Inputs, folder_entries
from sartorius_cassava_datasets.creating.labels import Label
from sartorius_cassava_datasets.creating.matching import Finder
from sartorius_cassava_datasets.creating.places import Place, open_file
from sartorius_cassava_datasets.creating.recipe import Survey
from sartorius_cassava_datasets.errors import DataError
from sartorius_cassava_datasets.formats.tables import Column, Table, read_table, table_columns


def test_names(inputs: Inputs) -> list[str]:
    """Where one folder holds both splits: those that the sample lists, or else that have no row."""
    if inputs.arguments.test is None:
        return []
    place = inputs.place(inputs.arguments.test)
    if not place.same_as(inputs.images):
        return inputs.names_in(place)
    listed = set(map(inputs.finder.find_or_none, inputs.sample.get("ids", ())))
    return [name for name in inputs.image_names if name in listed] or inputs.unlisted


def unlabeled_names(inputs: Inputs) -> list[str]:
    said = inputs.arguments
    if said.unlabeled is None:
        return []
    place = inputs.place(said.unlabeled)
    names = inputs.unlisted if place.same_as(inputs.images) else inputs.names_in(place)
    taken = set(test_names(inputs) if said.test and place.same_as(inputs.place(said.test)) else ())
    return [name for name in names if name not in taken]


def unused_names(inputs: Inputs) -> list[str]:
    """The files among the training images that are in no split."""
    said = inputs.arguments
    if said.unlabeled and inputs.place(said.unlabeled).same_as(inputs.images):
        return []
    shares_folder = said.test and inputs.place(said.test).same_as(inputs.images)
    test = set(test_names(inputs) if shares_folder else ())
    return [name for name in inputs.unlisted if name not in test]


def test_entries(inputs: Inputs, place: Place, survey: Survey) -> list[Entry]:
    """With their rows, if a `test.csv` stands beside `train.csv` and has columns that are kept."""
    names = test_names(inputs)
    has_classes = any(isinstance(t, Label) and t.column is None for t in inputs.arguments.targets)
    entries = folder_entries(
        place, names, survey.ids_have_folders or has_classes, survey.ids_have_extension
    )
    if survey.id_column and (table := _test_table(inputs, survey.id_column)):
        finder, rows = Finder(place, names), collections.defaultdict(list)
        path = inputs.arguments.path if inputs.arguments.path in table.columns else None
        for row in table.rows:
            rows[finder.find_or_none(row[path or survey.id_column])].append(row)
        for entry in entries:
            entry.file, entry.rows = table.file, rows[entry.name]
            if path and entry.rows:
                entry.image_id = entry.value(survey.id_column, str) or entry.image_id
        inputs.problems.faults += table.faults
    return entries


def _test_table(inputs: Inputs, id_column: str) -> Table | None:
    said = inputs.arguments
    folder, _, name = inputs.absolute(said.table or "").rpartition("/")
    wanted = [name for name in dict.fromkeys(said.other_columns) if name != id_column]
    if not said.table or "train" not in name or not wanted:
        return None
    try:
        file = open_file(f"{folder}/{name.replace('train', 'test')}")
    except DataError:
        return None
    columns = [Column(name, required=False) for name in (id_column, *wanted)]
    header = table_columns(data := file.read_bytes(), str(file))
    return read_table(data, str(file), columns) if id_column in header else None
