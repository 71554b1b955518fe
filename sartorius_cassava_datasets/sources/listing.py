"""Joins a download's tables to its image files."""

from __future__ import annotations

import collections
import dataclasses
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from sartorius_cassava_datasets.building.competition import KINDS, TRAIN, Competition, Item
from sartorius_cassava_datasets.errors import DataError, Fault
from sartorius_cassava_datasets.formats.ids import IdMatcher, check_id, id_stem
from sartorius_cassava_datasets.formats.table_values import quoted
from sartorius_cassava_datasets.formats.tables import Column, Row, Table, read_table
from sartorius_cassava_datasets.sources.files import Source
from sartorius_cassava_datasets.sources.rows import Description, ImageRows, stray_rows


@dataclasses.dataclass
class Listing:
    """What a download holds. A competition's `list_images` fills it."""

    source: Source
    items: list[Item] = dataclasses.field(default_factory=list)
    faults: list[Fault] = dataclasses.field(default_factory=list)
    spoiled: list[Item] = dataclasses.field(default_factory=list)
    """Images whose rows have faults. Their files are still checked, so one run finds it all."""
    notes: list[str] = dataclasses.field(default_factory=list)
    """What the user should hear about, though it stops nothing."""
    _added: set[str] = dataclasses.field(default_factory=set)

    def table(self, name: str, columns: Sequence[Column]) -> Table:
        file = self.source.describe(name)
        try:
            return read_table(self.source.read(name), file, columns)
        except OSError as error:
            remedy = "Check its permissions, or download it again."
            raise DataError(f"{file} cannot be read: {error}. {remedy}") from error

    def image_files(self, folder: str) -> list[str]:
        names = self.source.files(folder) or []
        if folder in names:
            place = self.source.describe(folder)
            raise DataError(f"{place} has another {folder} inside it. Move its images up a level.")
        # Hidden files include the "._name.jpg" that macOS writes beside each image.
        return sorted(name for name in names if id_stem(name) != name and name[0] != ".")

    def add_rows(
        self,
        table: Table,
        id_column: str,
        folder: str,
        describe: Callable[[ImageRows], Description | None],
        *,
        kind: str = TRAIN,
        with_extension: bool = False,
        several_rows: bool = False,
    ) -> None:
        """Adds the images that a table names.

        Args:
            table: The table.
            id_column: Its column of ids.
            folder: Where the images are.
            describe: Reads one image's rows. It may return None once it has noted a fault.
            kind: Whether these are training or test images.
            with_extension: Whether the competition's ids end in the file's extension.
            several_rows: Whether each of an image's rows adds to it, so that none may be lost.
        """
        files = self.image_files(folder)
        if not files or not (table.rows or table.faults):
            empty = table.file if files else self.source.describe(folder)
            raise DataError(
                f"{empty} {'has no rows' if files else 'is missing or holds no images'}. "
                "Download or unzip the whole competition again."
            )
        # An id is only ever matched against the folder's names. It never becomes a path.
        matcher = IdMatcher(files)
        rows_by_text: dict[str, list[Row]] = collections.defaultdict(list)
        for row in table.rows:
            rows_by_text[row[id_column]].append(row)
        texts_by_file: dict[str, list[str]] = collections.defaultdict(list)
        for text, rows in rows_by_text.items():
            try:
                texts_by_file[matcher.match(text)].append(text)
            except ValueError as error:
                lost = ImageRows(table.file, text, rows)
                remedy = f"Correct the id, or restore its file in {self.source.describe(folder)}."
                missing = "the image is missing: " * str(error).endswith("matches no image")
                lost.refuse(rows[0], f"{missing}{error}", remedy)
                describe(lost)
                self.faults += lost.faults
        ragged = _ragged_rows(table, matcher)
        nameless = ragged.pop(None, [])
        self.faults += nameless
        if several_rows and (nameless or sum(map(len, texts_by_file.values())) < len(rows_by_text)):
            owners = {text: name for name, texts in texts_by_file.items() for text in texts}
            for name, fault in stray_rows(table.file, rows_by_text, owners, nameless):
                ragged[name].append(fault)
        for name in files:
            texts = texts_by_file.get(name, [])
            image_id = _spell_id(name, min(texts, default=""), with_extension)
            faults = [dataclasses.replace(f, image_id=image_id) for f in ragged.get(name, [])]
            self.faults += faults
            if texts:
                rows = sorted((r for t in texts for r in rows_by_text[t]), key=lambda r: r.line)
                reader = ImageRows(table.file, image_id, rows)
                found = describe(reader) or Description({})
                self.faults += reader.faults
                item = Item(
                    image_id, kind, f"{folder}/{name}", found.fields, found.group_key,
                    found.size, table.file, rows[0].line,
                )  # fmt: skip
                self._add(item, spoiled=bool(faults or reader.faults))
        unlisted = [name for name in files if name not in texts_by_file and name not in ragged]
        if unlisted and kind == TRAIN:
            self.notes.append(
                f"{len(unlisted)} of the images in {self.source.describe(folder)} have no row in "
                f"{table.file} and are left out, such as {quoted(unlisted[0])}. "
                "If that is not meant, the table may be truncated."
            )

    def add_folder(
        self,
        folder: str,
        kind: str,
        fields: Callable[[str], Mapping[str, Any]],
        *,
        with_extension: bool = False,
    ) -> None:
        """Adds a folder's images that no table named. `fields` describes one by its file name."""
        listed = {item.path for item in (*self.items, *self.spoiled)}
        for name in self.image_files(folder):
            if (path := f"{folder}/{name}") not in listed:
                self._add(Item(_spell_id(name, "", with_extension), kind, path, fields(name)))

    def _add(self, item: Item, *, spoiled: bool = False) -> None:
        try:
            check_id(item.image_id)
            item.image_id.encode()
            if item.key in self._added:
                raise ValueError(f"another file also has the id {quoted(item.image_id)}")
        except ValueError as error:
            problem = "the name is not UTF-8" if isinstance(error, UnicodeError) else str(error)
            file = self.source.describe(item.path).encode(errors="backslashreplace").decode()
            self.faults.append(Fault(file, problem, "Rename or remove the file."))
            return
        self._added.add(item.key)
        (self.spoiled if spoiled else self.items).append(item)


def list_source(competition: Competition, source: Source) -> Listing:
    """Lists a download. Its items come in the order that numbers them: by kind, then by id."""
    listing = Listing(source)
    competition.list_images(listing)
    listing.items.sort(key=lambda item: (KINDS.index(item.kind), item.image_id))
    return listing


def _ragged_rows(table: Table, matcher: IdMatcher) -> dict[str | None, list[Fault]]:
    """The faults of rows that could not be split, by the file of the image that each spoils."""
    by_file: dict[str | None, list[Fault]] = collections.defaultdict(list)
    for fault in table.faults:
        try:
            by_file[matcher.match(fault.image_id or "")].append(fault)
        except ValueError:
            by_file[None].append(fault)
    return by_file


def _spell_id(file_name: str, text: str, with_extension: bool) -> str:
    """The table's spelling, with or without an extension as is the competition's custom."""
    stem = id_stem(text)
    file_stem = id_stem(file_name)
    if stem != file_stem:
        file_stem = unicodedata.normalize("NFC", file_stem)
        if unicodedata.normalize("NFC", stem).casefold() != file_stem.casefold():
            stem = text = file_stem
    if not with_extension:
        return stem
    return text if text != stem else f"{stem}.{file_name.rpartition('.')[2].lower()}"
