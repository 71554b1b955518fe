"""A table of studies, read as if it had a row for each image in a study's folder."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import functools
from collections.abc import Mapping, Sequence

from sartorius_cassava_datasets.creation.image_finder import spread_sample
from sartorius_cassava_datasets.creation.places import Place, open_source
from sartorius_cassava_datasets.errors import DataError
from sartorius_cassava_datasets.io.ids import IdMatcher, id_stem
from sartorius_cassava_datasets.io.table_values import name_key, quoted
from sartorius_cassava_datasets.io.tables import Column, Row, Table, TableFile
from sartorius_cassava_datasets.wording import listed

IMAGE_ID = "image_id"
"""The column that the rows gain."""


@dataclasses.dataclass(frozen=True)
class StudyImages:
    """The images of a pattern with `{study}`."""

    place: Place
    names: Sequence[str]

    @functools.cached_property
    def by_study(self) -> dict[str, dict[str, str]]:
        """Each image's id in the dataset, by what `{study}` and `{id}` stand for."""
        ids = [id_stem(self.place.id_in(name)) for name in self.names]
        are_unique = len(set(ids)) == len(ids)
        images: dict[str, dict[str, str]] = collections.defaultdict(dict)
        for name, own in zip(self.names, ids, strict=True):
            images[self.place.study_in(name)][own] = own if are_unique else id_stem(name)
        return dict(images)

    @functools.cached_property
    def _studies(self) -> IdMatcher:
        return IdMatcher(self.by_study)

    def of_study(self, text: str) -> Mapping[str, str]:
        """The images of the study that a cell names, if there is such a one."""
        with contextlib.suppress(ValueError):
            return self.by_study[self._studies.match(text)]
        return {}

    def column_of_studies(self, file: TableFile) -> str:
        """The first of a table's columns that name the most studies."""
        header = file.column_names()
        rows = spread_sample(file.read(list(map(Column, header))).rows)
        cells = {column: {row[column] for row in rows} for column in header}
        hits = {
            column: sum(bool(self.of_study(text)) for text in cells[column]) for column in header
        }
        if not any(hits.values()):
            raise DataError(
                f"No column of {file.file} names the studies of {self.place.path}, such as "
                f"{quoted(next(iter(self.by_study)))}. Its columns are "
                f"{listed([quoted(name) for name in header], most=12)}. Give --id; or, where its "
                "rows are images, write * in place of {study}."
            )
        return max(hits, key=hits.__getitem__)


class StudyTable(TableFile):
    """A study's row serves each of its images, and a table of the series may add columns."""

    def __init__(
        self,
        images: StudyImages,
        column: str,
        studies: TableFile | None,
        series: TableFile | None,
        *,
        is_test: bool = False,
        needs_rows: bool = True,
    ) -> None:
        """`column` names the studies.

        A test table may have a row a series. Unless `needs_rows`, the images' paths give rows too.
        """
        self.file = next((table.file for table in (studies, series) if table), images.place.path)
        self._images, self._column, self._needs_rows = images, column, needs_rows
        self._studies, self._series, self._is_test = studies, series, is_test

    def column_names(self, known: Column | None = None) -> list[str]:
        names = {name_key(name): name for name in (IMAGE_ID, self._column)}
        for table in filter(None, (self._studies, self._series)):
            for name in table.column_names(Column(self._column)):
                if name_key(name) not in (name_key(IMAGE_ID), name_key(self._column)):
                    names[name] = name
        return list(names.values())

    def read(self, columns: Sequence[Column], *, header_optional: bool = False) -> Table:
        wanted = [column for column in columns if column.name != IMAGE_ID]
        table = self._read_studies([c for c in wanted if not self._is_of_series(c)])
        if not (added := list(filter(self._is_of_series, wanted))):
            return table
        assert self._series
        series = self._by_image(self._series, added, by_series=True)
        by_image = collections.defaultdict(list)
        for row in series.rows:
            by_image[row[IMAGE_ID]].append({column.name: row[column.name] for column in added})
        blank = [{column.name: "" for column in added}]
        rows = [
            _with_cells(row, cells)
            for row in table.rows
            for cells in by_image.get(row[IMAGE_ID], blank)
        ]
        faults = [*table.faults, *series.faults]
        return Table(table.file, table.columns | series.columns, rows, faults, table.delimiter)

    def _is_of_series(self, column: Column) -> bool:
        key = name_key(column.name)
        in_studies, in_series = (
            table is not None and key in map(name_key, table.column_names(Column(self._column)))
            for table in (self._studies, self._series)
        )
        return in_series and not in_studies and key != name_key(self._column)

    def _read_studies(self, columns: Sequence[Column]) -> Table:
        if self._studies:
            table = self._by_image(self._studies, columns, by_series=self._is_test)
        else:
            table = Table(self.file, frozenset([IMAGE_ID, self._column]), [], [])
        if self._needs_rows:
            return table
        places: dict[str, int | None] = {column.name: None for column in columns}
        places |= {IMAGE_ID: 0, self._column: 1}
        with_rows = {row[IMAGE_ID] for row in table.rows}
        rows = [
            Row(0, [image, study], places)
            for study, images in self._images.by_study.items()
            for image in images.values()
            if image not in with_rows
        ]
        return dataclasses.replace(table, rows=[*table.rows, *rows])

    def _by_image(self, file: TableFile, columns: Sequence[Column], *, by_series: bool) -> Table:
        """Each row, once for each image that it serves."""
        series = self._column_of_series(file) if by_series else None
        keys = [Column(name) for name in (self._column, series) if name]
        table = file.read([*keys, *(c for c in columns if c.name not in (self._column, series))])
        rows = []
        for row in table.rows:
            study = row[self._column]
            images = self._images.of_study(study)
            served = [images[own] for own in images if not series or own == row[series]]
            # No image has such a path, so the row is reported as one whose image is missing.
            rows += [row.with_cell(IMAGE_ID, image) for image in served or [f"{study}/*"]]
        faults = [dataclasses.replace(f, image_id=f"{f.image_id}/*") for f in table.faults]
        return Table(table.file, table.columns | {IMAGE_ID}, rows, faults, table.delimiter)

    def _column_of_series(self, file: TableFile) -> str | None:
        """The column that names an image in a row's study, if the table has one."""
        names = [
            name
            for name in file.column_names(Column(self._column))
            if name_key(name) != name_key(self._column)
            if "series" in name_key(name) or name_key(name).endswith("id")
        ]
        rows = file.read(list(map(Column, [self._column, *names]))).rows
        hits = {
            name: sum(row[name] in self._images.of_study(row[self._column]) for row in rows)
            for name in names
        }
        return max(hits, key=hits.__getitem__) if any(hits.values()) else None


def _with_cells(row: Row, cells: Mapping[str, str]) -> Row:
    for name, text in cells.items():
        row = row.with_cell(name, text)
    return row


def series_table_beside(table: str, split: str, column: str) -> TableFile | None:
    """A table of a split's series beside that of studies, as train_series_descriptions.csv is."""
    source, inner = open_source(table.rpartition("/")[0])
    for name in sorted(source.files(inner) or ()):
        is_named = name.lower().startswith(split) and "series" in name.lower()
        if is_named and name.lower().endswith((".csv", ".tsv")) and not table.endswith(f"/{name}"):
            path = f"{inner}/{name}" if inner else name
            with contextlib.suppress(DataError, OSError):  # It was only a guess.
                file = TableFile(source.read(path), source.describe(path))
                if name_key(column) in map(name_key, file.column_names(Column(column))):
                    return file
    return None
