"""Joins a download's tables to its image files."""

from __future__ import annotations

import collections
import dataclasses
import unicodedata
from collections.abc import Iterator, Sequence

from sartorius_cassava_datasets.errors import DataError, Fault
from sartorius_cassava_datasets.io.handles import File
from sartorius_cassava_datasets.io.ids import IdMatcher, UnknownId, check_id, id_stem
from sartorius_cassava_datasets.io.image_rows import ImageRows, stray_rows
from sartorius_cassava_datasets.io.problems import Problems
from sartorius_cassava_datasets.io.sources import Source, is_system_file
from sartorius_cassava_datasets.io.table_values import quoted
from sartorius_cassava_datasets.io.tables import Column, Row, Table, read_table
from sartorius_cassava_datasets.wording import counted, listed


class Download:
    """A folder or zip as a generator reads it. Faults go to `problems`, and reading goes on."""

    def __init__(self, source: Source, problems: Problems) -> None:
        self.source = source
        self.problems = problems
        self._paths: set[str] = set()
        self._ids: set[tuple[str, str]] = set()
        problems.place, problems.source = source.describe(), source

    def table(self, name: str, columns: Sequence[Column]) -> Table:
        file = self.source.describe(name)
        try:
            return read_table(self.source.read(name), file, columns)
        except OSError as error:
            remedy = "Check its permissions, or download it again."
            raise DataError(f"{file} cannot be read: {error}. {remedy}") from error

    def image_files(self, folder: str) -> list[str]:
        """The names of the images directly in a folder, sorted."""
        names = self.source.files(folder) or []
        if folder in names:
            place = self.source.describe(folder)
            raise DataError(f"{place} has another {folder} inside it. Move its images up a level.")
        # Hidden files include the "._name.jpg" that macOS writes beside each image.
        return sorted(name for name in names if id_stem(name) != name and name[0] != ".")

    def table_images(
        self,
        table: Table,
        id_column: str,
        folder: str,
        *,
        split: str = "train",
        with_extension: bool = False,
        several_rows: bool = False,
        has_runs: bool = False,
    ) -> Iterator[ImageRows]:
        """Yields the rows of each image that a table names, for the caller to read.

        Invalid ones come too, so that all their faults are found: ask `is_valid` after reading.

        Args:
            table: The table.
            id_column: Its column of ids.
            folder: Where the images are.
            split: The split that the images are for.
            with_extension: Whether the dataset's ids end in the file's extension.
            several_rows: Whether each of an image's rows adds to it, so that none may be lost.
            has_runs: Whether it holds masks, as `several_rows` implies. Then an image without
                a row is a fault: its mask may be empty, or its row lost.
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
                check_id(text)
                texts_by_file[matcher.match(text)].append(text)
            except ValueError as error:
                lost = ImageRows(table.file, text, rows)
                remedy = f"Correct the id, or restore its file in {self.source.describe(folder)}."
                missing = "the image is missing: " if isinstance(error, UnknownId) else ""
                lost.refuse(rows[0], f"{missing}{error}", remedy)
                yield lost
                self.problems.faults += lost.faults
        ragged = _ragged_rows(table, matcher)
        nameless = ragged.pop(None, [])
        self.problems.faults += nameless
        if several_rows and (nameless or sum(map(len, texts_by_file.values())) < len(rows_by_text)):
            owners = {text: name for name, texts in texts_by_file.items() for text in texts}
            for name, fault in stray_rows(table.file, rows_by_text, owners, nameless):
                ragged[name].append(fault)
        for name in files:
            texts = texts_by_file.get(name, [])
            image_id = _spell_id(name, min(texts, default=""), with_extension)
            faults = [dataclasses.replace(f, image_id=image_id) for f in ragged.get(name, [])]
            if not texts:
                self.problems.faults += faults
                continue
            rows = sorted((r for t in texts for r in rows_by_text[t]), key=lambda r: r.line)
            image = File(self.source, f"{folder}/{name}", table.file, rows[0].line)
            if self._claim(split, image_id, image):
                reader = ImageRows(table.file, image_id, rows, image)
                reader.faults += faults
                yield reader
                self.problems.faults += reader.faults
                if reader.faults:
                    example = {"image": image, "original_size": reader.stated_size}
                    self.problems.invalid.append((split, image_id, example))
        if split == "train":
            unlisted = [name for name in files if name not in texts_by_file and name not in ragged]
            if has_runs or several_rows:
                self._refuse_unlisted(table, unlisted, with_extension)
            elif unlisted:
                self._note_unlisted(table, folder, unlisted)

    def _refuse_unlisted(self, table: Table, names: Sequence[str], with_extension: bool) -> None:
        for name in names:
            image_id = _spell_id(name, "", with_extension)
            problem = f"there is no row for the image {quoted(image_id)}"
            remedy = "Download the table again if it is truncated, or --exclude the image."
            self.problems.faults.append(Fault(table.file, problem, remedy, None, image_id))

    def _note_unlisted(self, table: Table, folder: str, names: Sequence[str]) -> None:
        self.problems.notes.append(
            f"{len(names)} of the images in {self.source.describe(folder)} have no row in "
            f"{table.file} and are left out, such as {quoted(names[0])}. "
            "If that is not meant, the table may be truncated."
        )

    def folder_images(
        self, folder: str, split: str, *, with_extension: bool = False
    ) -> Iterator[tuple[str, File]]:
        """Yields the id and the file of a folder's images that no table has named."""
        images = self.image_files(folder)
        for name in images:
            image_id = _spell_id(name, "", with_extension)
            image = File(self.source, f"{folder}/{name}")
            if image.path not in self._paths and self._claim(split, image_id, image):
                yield image_id, image
        others = set(self.source.files(folder) or ()) - set(images)
        if names := sorted(name for name in others if not is_system_file(name)):
            self.problems.notes.append(
                f"Left out {counted(len(names), 'name')} in {self.source.describe(folder)} without "
                f"an image's extension: {listed([quoted(name) for name in names])}. If these are "
                "images, or folders of images, rename or move them."
            )

    def _claim(self, split: str, image_id: str, image: File) -> bool:
        """Whether the id is usable and new."""
        self._paths.add(image.path)
        try:
            check_id(image_id)
            image_id.encode()
            if (split, image_id) in self._ids:
                raise ValueError(f"another file also has the id {quoted(image_id)}")
        except ValueError as error:
            problem = "the name is not UTF-8" if isinstance(error, UnicodeError) else str(error)
            file = str(image).encode(errors="backslashreplace").decode()
            self.problems.faults.append(Fault(file, problem, "Rename or remove the file."))
            return False
        self._ids.add((split, image_id))
        return True


def _ragged_rows(table: Table, matcher: IdMatcher) -> dict[str | None, list[Fault]]:
    """The faults of rows that could not be split, by the file of the image that each belongs to."""
    by_file: dict[str | None, list[Fault]] = collections.defaultdict(list)
    for fault in table.faults:
        try:
            by_file[matcher.match(fault.image_id or "")].append(fault)
        except ValueError:
            by_file[None].append(fault)
    return by_file


def _spell_id(file_name: str, text: str, with_extension: bool) -> str:
    """The table's spelling, with or without an extension as is the dataset's custom."""
    stem = id_stem(text)
    file_stem = id_stem(file_name)
    if stem != file_stem:
        file_stem = unicodedata.normalize("NFC", file_stem)
        if unicodedata.normalize("NFC", stem).casefold() != file_stem.casefold():
            stem = text = file_stem
    if not with_extension:
        return stem
    return text if text != stem else f"{stem}.{file_name.rpartition('.')[2].lower()}"
