"""The images of one container, or of its shards, as if they were the files of a folder."""

from __future__ import annotations

import bisect
import collections
import dataclasses
import functools
import io
import itertools
import re
import threading
from collections.abc import Collection, Iterator, Sequence
from typing import IO

from sartorius_cassava_datasets.io.containers.container import BadRow, Container, Reading
from sartorius_cassava_datasets.io.containers.csv_container import CsvContainer
from sartorius_cassava_datasets.io.containers.hdf5_container import Hdf5Container
from sartorius_cassava_datasets.io.containers.parquet_container import ParquetContainer
from sartorius_cassava_datasets.io.handles import File
from sartorius_cassava_datasets.io.ids import ID_ALIASES, id_stem
from sartorius_cassava_datasets.io.sources import Source, ZipSource
from sartorius_cassava_datasets.io.table_values import name_key, quoted

FORMATS: dict[str, type[Container]] = {
    "parquet": ParquetContainer,
    "pq": ParquetContainer,
    "hdf5": Hdf5Container,
    "h5": Hdf5Container,
    "hdf": Hdf5Container,
    "csv": CsvContainer,
    "tsv": CsvContainer,
}
OWN_IDS = "ImageId"
"""The column of ids that a container gets if it has none."""


def format_of(path: str) -> type[Container] | None:
    """What reads a container of this name, zipped or not."""
    _, dot, extension = path.lower().removesuffix(".zip").rpartition(".")
    return FORMATS.get(extension) if dot else None


def in_natural_order(names: Collection[str]) -> list[str]:
    """Sorted with part_9 before part_10, since the shards' order numbers their rows."""
    return sorted(names, key=lambda name: re.sub("[0-9]+", lambda m: m[0].zfill(20), name))


class _Members(Source):
    """Files that are only read whole, and among which there is no folder and no zip."""

    def head(self, path: str, count: int) -> bytes:
        return self.read(path)[:count]

    def open(self, path: str) -> IO[bytes]:
        return io.BytesIO(self.read(path))

    def size(self, path: str) -> int:
        return len(self.read(path))

    def _find(self, path: str) -> tuple[Source, str]:
        return self, path

    def _exists(self, path: str) -> bool:
        return True

    def _names(self, folder: str) -> Collection[str] | None:
        return None

    def _status(self, path: str) -> tuple[int, str]:
        return self.size(path), self.stamp(path)

    def _head(self, path: str, count: int) -> bytes:
        return self.head(path, count)

    def _pieces(self, path: str) -> Iterator[bytes]:
        yield self.read(path)

    def _open_zip(self, path: str) -> ZipSource:
        raise FileNotFoundError("there is no such file")


class ContainerSource(_Members):
    """A container's images, each named by its id: a column's, the file's own, or its row's number.

    Args:
        path: The container, or the pattern of its shards, for messages.
        files: The shards, in order.
        reading: How each is read.
        id_column: The column of ids, where the container has one of this name.
        first_id: The number of the first row.
        prefix: What stands before a row's number in its id.
    """

    def __init__(
        self,
        path: str,
        files: Sequence[File],
        reading: Reading,
        id_column: str | None = None,
        first_id: int = 1,
        prefix: str = "",
    ) -> None:
        super().__init__(path)
        self.shards = [(format_of(file.path) or CsvContainer)(file, reading) for file in files]
        self.given_id_column, self._first_id, self._prefix_of_ids = id_column, first_id, prefix
        self._problems: dict[str, str] = {}
        self._last = threading.local()

    @functools.cached_property
    def columns(self) -> list[str]:
        """Those beside the images, which every shard must have."""
        first, *others = [s for s in self.shards if s.contents.count] or self.shards
        for shard in others:
            if odd := set(shard.contents.columns) ^ set(first.contents.columns):
                problem = f"only one of it and {first.file.name} has the column {quoted(min(odd))}"
                raise shard.refusal(problem, "Give a pattern for the shards of one split.")
        return list(first.contents.columns)

    def cells(self, column: str) -> list[str]:
        """A column of all the shards."""
        return [cell for shard in self.shards for cell in shard.contents.columns.get(column, ())]

    def classes(self, column: str) -> list[str]:
        """The classes that the shards declare for a column, in their order."""
        names = (name for shard in self.shards for name in shard.contents.classes.get(column, ()))
        return list(dict.fromkeys(names))

    @functools.cached_property
    def id_column(self) -> str | None:
        """The given column, or one with an id's usual name in which most cells differ."""
        by_key = {name_key(column): column for column in reversed(self.columns)}
        if given := by_key.get(name_key(self.given_id_column or "")):
            return given
        for column in filter(None, (by_key.get(name_key(n)) for n in ("image_id", *ID_ALIASES))):
            if 2 * len(set(self.cells(column)) - {""}) > self._starts[-1]:
                return column
        return None

    @property
    def is_numbered(self) -> bool:
        """Whether the ids only count the rows."""
        return not (self.id_column or self._own_names)

    @functools.cached_property
    def rows(self) -> dict[str, int]:
        """The index of each image's row, by its name.

        A row without an id of its own still gets a name, by which it is refused or skipped.
        """
        numbers = range(self._first_id, self._first_id + self._starts[-1])
        ids = self.cells(self.id_column) if self.id_column else self._own_names
        counts, rows = collections.Counter(ids), {}
        for row, text in enumerate(ids or (f"{self._prefix_of_ids}{n}" for n in numbers)):
            name = text
            if not text or counts[text] > 1:
                name = f"{text} (row {row + 1})".strip()
                problem = f"{counts[text]:,} rows have the id {quoted(text)}"
                self._problems[name] = problem if text else "the id is empty"
            rows[name] = row
        return rows

    def locate(self, row: int) -> tuple[Container, int]:
        """The shard that has a row, and the row's index there."""
        number = bisect.bisect_right(self._starts, row) - 1
        return self.shards[number], row - self._starts[number]

    def describe(self, path: str = "") -> str:
        if path not in self.rows:
            return self._root
        shard, index = self.locate(self.rows[path])
        if isinstance(shard, Hdf5Container) and shard.contents.names:
            return f"{shard.file}, dataset {quoted(shard.contents.names[index], 200)}"
        return f"{shard.file}, row {shard.contents.line(index)} (id {quoted(path)})"

    def stamp(self, path: str) -> str:
        shard, index = self._locate_name(path)
        return shard.stamp(index)

    def head(self, path: str, count: int) -> bytes:
        # A survey asks twice in a row: for the format, and then for its header.
        if getattr(self._last, "path", None) != path:
            self._last.image, self._last.path = self.read(path), path
        return bytes(self._last.image[:count])

    def read(self, path: str) -> bytes:
        shard, index = self._locate_name(path)
        if path in self._problems:
            raise BadRow(self._problems[path])
        return shard.read(index)

    def _locate_name(self, path: str) -> tuple[Container, int]:
        if path not in self.rows:
            raise FileNotFoundError("there is no such image")
        return self.locate(self.rows[path])

    @functools.cached_property
    def _starts(self) -> list[int]:
        return [0, *itertools.accumulate(shard.contents.count for shard in self.shards)]

    @functools.cached_property
    def _own_names(self) -> list[str]:
        """What the shards call their images, if that serves as ids."""
        names = [name for shard in self.shards for name in shard.contents.names]
        if len(names) < self._starts[-1]:
            return []
        if all(isinstance(shard, Hdf5Container) for shard in self.shards):
            return names
        # These are the paths that the files once had, on any machine.
        paths = [name.replace("\\", "/") for name in names]
        for depth in (1, 2):
            ends = ["/".join(path.split("/")[-depth:]).lstrip("/") for path in paths]
            if all(ends) and len(set(map(id_stem, ends))) == len(ends):
                return ends
        return []


class _Carried(_Members):
    """One image on its way to a Beam worker, or the clause that says why it cannot be read."""

    def __init__(self, description: str, stamp: str, image: bytes | str) -> None:
        super().__init__(description)
        self._stamp, self._image = stamp, image

    def __reduce__(self) -> tuple[type[Source], tuple[object, ...]]:
        return _Carried, (self._root, self._stamp, self._image)

    def describe(self, path: str = "") -> str:
        return self._root

    def stamp(self, path: str) -> str:
        return self._stamp

    def read(self, path: str) -> bytes:
        if isinstance(self._image, str):
            raise BadRow(self._image)
        return self._image


@dataclasses.dataclass(frozen=True, slots=True)
class Member(File):
    """An image in a container. It is pickled with its bytes, or each worker would unpack all."""

    def __reduce__(self) -> tuple[type[File], tuple[object, ...]]:
        try:
            image: bytes | str = self.read_bytes()
        except OSError as error:
            image = str(error.strerror or error)
        return File, (_Carried(str(self), self.stamp(), image), self.path, self.table, self.row)

    __str__ = File.__str__
