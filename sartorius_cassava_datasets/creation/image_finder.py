"""Finds the image that a table's id or path names."""

from __future__ import annotations

import collections
from collections.abc import Sequence
from typing import TypeVar

from sartorius_cassava_datasets.creation.places import Place
from sartorius_cassava_datasets.io.ids import IdMatcher, is_path
from sartorius_cassava_datasets.io.table_values import quoted
from sartorius_cassava_datasets.io.tables import Row
from sartorius_cassava_datasets.wording import listed

Item = TypeVar("Item")

ROWS_TO_TRY = 200


def spread_sample(rows: Sequence[Item]) -> Sequence[Item]:
    """About `ROWS_TO_TRY` rows or cells from all over a table, on which to try a guess."""
    return rows[:: max(1, len(rows) // ROWS_TO_TRY)]


class SeveralFiles(ValueError):
    """An id that names more than one file."""

    def __init__(self, text: str, names: Sequence[str]) -> None:
        files = listed([quoted(name, 200) for name in names], most=3)
        super().__init__(f"the id {quoted(text)} has {len(names)} files: {files}")
        self.names = names


class ImageFinder:
    """Finds the file that an id or a path names, among a place's images."""

    def __init__(self, place: Place, names: Sequence[str]) -> None:
        self.names = names
        self._by_id: dict[str, list[str]] = collections.defaultdict(list)
        for name in names:
            self._by_id[place.id_in(name)].append(name)
        self._ids, self._paths = IdMatcher(self._by_id), IdMatcher(names)

    def find(self, text: str) -> str:
        """The file's name. Raises a ValueError that holds a clause, unless exactly one fits."""
        names = (
            self._paths.candidates(text) if is_path(text) else self._by_id[self._ids.match(text)]
        )
        if len(names) > 1:
            raise SeveralFiles(text, names)
        return names[0]

    def find_or_none(self, text: str) -> str | None:
        try:
            return self.find(text)
        except ValueError:
            return None

    def column_of_ids(self, rows: Sequence[Row], columns: Sequence[str]) -> str | None:
        """The first of the columns that name the most images; None if none names any."""
        rows = spread_sample(rows)
        hits = {c: len({self.find_or_none(row[c]) for row in rows} - {None}) for c in columns}
        return max(hits, key=hits.__getitem__) if any(hits.values()) else None
