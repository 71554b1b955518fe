"""An image of a source with its id and its rows, and the listing of those from files or a table."""

from __future__ import annotations

import collections
import dataclasses
import posixpath
import unicodedata
from collections.abc import Mapping, Sequence

from sartorius_cassava_datasets.creation.arguments import SourceArguments, SourceNeeds
from sartorius_cassava_datasets.creation.image_finder import ImageFinder, SeveralFiles
from sartorius_cassava_datasets.creation.places import Place
from sartorius_cassava_datasets.errors import DataError, Fault
from sartorius_cassava_datasets.io.handles import File
from sartorius_cassava_datasets.io.ids import UnknownId, id_stem, is_path
from sartorius_cassava_datasets.io.image_rows import ImageRows, stray_rows
from sartorius_cassava_datasets.io.problems import Problems
from sartorius_cassava_datasets.io.table_labels import class_name
from sartorius_cassava_datasets.io.table_values import quoted
from sartorius_cassava_datasets.io.tables import Row, Table


class Entry(ImageRows):
    """An image, with its rows if there is a table. `image` is None if its file is not found."""

    def __init__(
        self,
        file: str,
        image_id: str,
        rows: Sequence[Row],
        name: str = "",
        image: File | None = None,
    ) -> None:
        super().__init__(file, image_id, rows, image)
        self.name = name
        """The file's path below its place."""

    @property
    def folder(self) -> str:
        return self.name.rpartition("/")[0]

    def refuse_file(self, problem: str, remedy: str) -> None:
        """Notes a fault of the image's file, as opposed to one of its rows."""
        self.faults.append(Fault(str(self.image), problem, remedy, None, self.image_id))


def folder_entries(
    place: Place, names: Sequence[str], with_folders: bool, with_extension: bool = False
) -> list[Entry]:
    """Images whose ids come from their files. Two files of one id are both invalid."""

    def spell(name: str, depth: int) -> str:
        text = "/".join([*name.split("/")[-1 - depth : -1], place.id_in(name)])
        return unicodedata.normalize("NFC", text if with_extension else id_stem(text))

    # As few of the folders as tell the files apart, so that a doubled top folder changes no id.
    deepest = max((name.count("/") for name in names), default=0) if with_folders else 0
    depth = max(range(deepest + 1), key=lambda depth: len({spell(name, depth) for name in names}))
    by_id = collections.defaultdict(list)
    for name in names:
        by_id[spell(name, depth)].append(name)
    entries = []
    for image_id, files in by_id.items():
        entry = Entry(place.path, image_id, [], files[0], place.file(files[0]))
        entries.append(entry)
        if len(files) > 1:
            entry.refuse_file(str(SeveralFiles(image_id, files)), "Rename or remove one.")
    return entries


def lost_entry(
    place: Place, file: str, image_id: str, rows: Sequence[Row], error: ValueError
) -> Entry:
    """The invalid entry of an id whose file was not found."""
    entry = Entry(file, image_id, rows)
    problem, remedy = str(error), f"Correct it, or restore its file in {place.path}."
    if isinstance(error, SeveralFiles):
        remedy = "Remove the copy, narrow --images, or give a column of paths as --path."
    elif isinstance(error, UnknownId):
        problem = f"the image is missing: {problem}"
    entry.faults.append(Fault(file, problem, remedy, rows[0].line if rows else None, image_id))
    return entry


@dataclasses.dataclass(frozen=True)
class TableJoin:
    """Joins the rows of the training table to the files that they name."""

    table: Table
    id_column: str
    arguments: SourceArguments[SourceNeeds]
    images: Place
    finder: ImageFinder
    problems: Problems
    """Takes the faults of the rows that belong to no image."""

    def entries(self) -> list[Entry]:
        """One for each image that a row names, and then an invalid one for each other id."""
        table, path = self.table, self.arguments.path
        self._refuse_named_companions()
        rows_by_id: dict[str, list[Row]] = collections.defaultdict(list)
        for row in table.rows:
            rows_by_id[row[self.id_column]].append(row)
        lost, ids_by_name, owners = [], collections.defaultdict(list), {}
        for text, rows in rows_by_id.items():
            try:
                if not text:
                    raise ValueError("the id is empty")
                owners[text] = self.finder.find(self.arguments.path_in(rows[0]) if path else text)
                ids_by_name[owners[text]].append(text)
            except ValueError as error:
                lost.append(lost_entry(self.images, table.file, text, rows, error))
        entries = {}
        for name, ids in ids_by_name.items():
            rows = sorted((row for text in ids for row in rows_by_id[text]), key=lambda r: r.line)
            image = self.images.file(name, table.file, rows[0].line)
            image_id = min(ids) if path else _spelling(min(ids), self.images.id_in(name))
            entries[name] = entry = Entry(table.file, image_id, rows, name, image)
            if path:
                for column in self.arguments.path_columns:
                    entry.value(column, self.finder.find if column == path else class_name)
                entry.value(self.id_column, str)
        self._assign_row_faults(entries, rows_by_id, owners, has_lost_rows=bool(lost))
        return [*entries.values(), *lost]

    def _refuse_named_companions(self) -> None:
        """An id finds its image under any extension, so `a.npy` would get its preview `a.png`."""
        left_out = {posixpath.basename(n) for n in self.images.other_names if id_stem(n) != n}
        if not left_out:
            return
        for row in self.table.rows:
            text = self.arguments.path_in(row) if self.arguments.path else row[self.id_column]
            if posixpath.basename(text) in left_out:
                raise DataError(
                    f"{self.table.file} names {quoted(text, 200)}, which lies among pictures. "
                    "To say which are the images, end --images (images=) with a pattern such as "
                    f"**/*{text.removeprefix(id_stem(text))}."
                )

    def _assign_row_faults(
        self,
        entries: Mapping[str, Entry],
        rows_by_id: Mapping[str, Sequence[Row]],
        owners: Mapping[str, str],
        has_lost_rows: bool,
    ) -> None:
        """Gives the faults of unreadable and stray rows to the images that they may belong to."""
        table = self.table
        nameless = []
        for fault in table.faults:
            text = fault.image_id or ""
            if owner := entries.get(owners.get(text) or self.finder.find_or_none(text) or ""):
                owner.faults.append(dataclasses.replace(fault, image_id=owner.image_id))
            else:
                nameless.append(fault)
        self.problems.faults += nameless
        needs_all_rows = any(target.has_several_rows for target in self.arguments.targets)
        if needs_all_rows and (has_lost_rows or nameless):
            unsplit = [fault for fault in nameless if not fault.image_id]
            for name, fault in stray_rows(table.file, rows_by_id, owners, unsplit):
                entries[name].faults.append(
                    dataclasses.replace(fault, image_id=entries[name].image_id)
                )


def _spelling(text: str, file_name: str) -> str:
    """An id as the table spells it, unless that is 123.0 for 123, or '007 for 007."""
    stem = unicodedata.normalize("NFC", id_stem(file_name))
    return text if is_path(text) or id_stem(text).casefold() == stem.casefold() else stem
