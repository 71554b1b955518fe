"""Finds the file that an id or a path means. Neither ever becomes a real path."""

from __future__ import annotations

import collections
from collections.abc import Sequence

from sartorius_cassava_datasets.creating.places import Place
from sartorius_cassava_datasets.formats.ids import IdMatcher, is_path
from sartorius_cassava_datasets.formats.table_values import quoted
from sartorius_cassava_datasets.wording import listed


class SeveralFiles(ValueError):
    def __init__(self, text: str, names: Sequence[str]) -> None:
        files = listed([quoted(name, 200) for name in names], most=3)
        super().__init__(f"the id {quoted(text)} has {len(names)} files: {files}")
        self.names = names


class Finder:
    def __init__(self, place: Place, names: Sequence[str]) -> None:
        self.names = names
        self._by_id: dict[str, list[str]] = collections.defaultdict(list)
        for name in names:
            self._by_id[place.id_in(name)].append(name)
        self._ids, self._paths = IdMatcher(self._by_id), IdMatcher(names)

    def find(self, text: str) -> str:
        """The file's name. Raises a ValueError that holds a clause, unless exactly one fits."""
        found = (
            self._paths.candidates(text) if is_path(text) else self._by_id[self._ids.match(text)]
        )
        if len(found) > 1:
            raise SeveralFiles(text, found)
        return found[0]

    def find_or_none(self, text: str) -> str | None:
        try:
            return self.find(text)
        except ValueError:
            return None
