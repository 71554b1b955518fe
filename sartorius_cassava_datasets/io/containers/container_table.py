"""A container's other columns, read as any table is."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence

from sartorius_cassava_datasets.io.containers.container_source import OWN_IDS, ContainerSource
from sartorius_cassava_datasets.io.table_parsing import Column, locate, refusal
from sartorius_cassava_datasets.io.table_values import name_key, quoted
from sartorius_cassava_datasets.io.tables import Row, Table, TableFile
from sartorius_cassava_datasets.wording import listed


class ContainerTable(TableFile):
    """The columns beside a container's images. Its rows are counted through all its shards.

    Where it `lists_images`, its first column has the name that the source gives each.
    """

    def __init__(self, source: ContainerSource, *, lists_images: bool = True) -> None:
        self.source, self._lists_images = source, lists_images
        shards = source.shards
        self.file = str(shards[0].file) if len(shards) == 1 else source.describe()

    @functools.cached_property
    def id_column(self) -> str:
        if column := self.source.id_column or self.source.given_id_column:
            return column
        is_taken = name_key(OWN_IDS) in map(name_key, self.source.columns)
        return f"Own{OWN_IDS}" if is_taken else OWN_IDS

    def column_names(self, known: Column | None = None) -> list[str]:
        ids = [self.id_column] if self._lists_images else []
        return list(dict.fromkeys([*ids, *self.source.columns]))

    def classes(self, column: str) -> list[str]:
        """The classes that the container declares for a column in any spelling."""
        header = self.column_names()
        places = locate(header, [Column(column)]).get(column)
        return self.source.classes(header[places[0]]) if places else []

    def read(self, columns: Sequence[Column], *, header_optional: bool = False) -> Table:
        source, header = self.source, self.column_names()
        found = {name: header[places[0]] for name, places in locate(header, columns).items()}
        found |= {name: name for name in found if name in header}
        if missing := [c.name for c in columns if c.required and c.name not in found]:
            names = listed([quoted(name) for name in header], most=12)
            problem = f"there is no column {missing[0]!r}, only {names}"
            raise refusal(self.file, problem, "Name one of those, or give a table as --table.")
        places: dict[str, int | None] = dict.fromkeys(column.name for column in columns)
        places.update({name: place for place, name in enumerate(found)})
        cells = list(map(self._cells, found.values()))
        rows, faults = [], []
        for image_id, row in source.rows.items():
            shard, index = source.locate(row)
            if fault := shard.contents.faults.get(index):
                faults.append(dataclasses.replace(fault, image_id=image_id))
            else:
                line = shard.contents.line(index) if len(source.shards) == 1 else row + 1
                rows.append(Row(line, [column[row] for column in cells], places))
        return Table(self.file, frozenset(found), rows, faults, source.shards[0].contents.delimiter)

    def _cells(self, column: str) -> list[str]:
        if self._lists_images and column == self.id_column:
            return list(self.source.rows)
        return self.source.cells(column)
