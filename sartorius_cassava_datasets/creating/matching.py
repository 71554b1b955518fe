"""Finds the file that an id or a path means. Neither ever becomes a real path."""

from __future__ import annotations

import collections
import functools
import unicodedata
from collections.abc import Sequence

from sartorius_cassava_datasets.creating.places import Place
from sartorius_cassava_datasets.formats.ids import IdMatcher, id_stem
from sartorius_cassava_datasets.formats.table_values import quoted
from sartorius_cassava_datasets.wording import listed


def is_path(text: str) -> bool:
    return "/" in text or "\\" in text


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
        self._matcher = IdMatcher(self._by_id)

    def find(self, text: str) -> str:
        """The file's name. Raises a ValueError that holds a clause, unless exactly one fits."""
        found = self._by_path(text) if is_path(text) else self._by_id[self._matcher.match(text)]
        if len(found) > 1:
            raise SeveralFiles(text, found)
        return found[0]

    def find_or_none(self, text: str) -> str | None:
        try:
            return self.find(text)
        except ValueError:
            return None

    def _by_path(self, text: str) -> list[str]:
        """A table may spell fewer of the folders above a file than there are, or more."""
        path = unicodedata.normalize("NFC", text).replace("\\", "/")
        parts = [part for part in path.split("/") if part not in ("", ".")]
        for start in range(len(parts)):
            ending = "/".join(parts[start:])
            found = self._endings.get(id_stem(ending), [])
            whole = [name for name in found if name.count("/") == ending.count("/")]
            if found := whole if start or whole else found:
                return [name for name in found if name.endswith(parts[-1])] or found
        raise ValueError(f"the path {quoted(text, 200)} matches no image")

    @functools.cached_property
    def _endings(self) -> dict[str, list[str]]:
        endings = collections.defaultdict(list)
        for name in self.names:
            parts = unicodedata.normalize("NFC", id_stem(name)).split("/")
            for start in range(len(parts)):
                endings["/".join(parts[start:])].append(name)
        return endings
