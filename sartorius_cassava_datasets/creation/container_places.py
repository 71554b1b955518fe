"""Containers as places of images and as tables, and the arguments that they settle."""

from __future__ import annotations

import dataclasses
import functools
import posixpath
import re
from collections.abc import Sequence

from sartorius_cassava_datasets.creation.arguments import SourceArguments, SourceNeeds
from sartorius_cassava_datasets.creation.places import HDF5_ENDINGS, Place, open_file, open_source
from sartorius_cassava_datasets.errors import SourceNotFound
from sartorius_cassava_datasets.io.containers.container import Reading
from sartorius_cassava_datasets.io.containers.container_source import (
    ContainerSource,
    Member,
    format_of,
    in_natural_order,
)
from sartorius_cassava_datasets.io.containers.container_table import ContainerTable
from sartorius_cassava_datasets.io.containers.csv_container import CsvContainer
from sartorius_cassava_datasets.io.containers.parquet_container import ParquetContainer
from sartorius_cassava_datasets.io.handles import File

_OWN_TABLE = "train_"
_HDF5 = "|".join(map(re.escape, HDF5_ENDINGS))
_INSIDE_HDF5 = re.compile(rf"(.*(?:{_HDF5}))/([^*{{]+)", re.IGNORECASE)


def is_container(path: str) -> bool:
    """Whether a path or a pattern names containers, or a group or an array in an HDF5 file."""
    return "{" not in path.rpartition("/")[2] and bool(
        format_of(path) or _INSIDE_HDF5.fullmatch(path)
    )


def is_binary_table(path: str) -> bool:
    """Whether a table is a Parquet or an HDF5 file."""
    return is_container(path) and format_of(path) is not CsvContainer


def prefix_of_rows(path: str, arguments: SourceArguments[SourceNeeds]) -> str:
    """What stands before a row's number in its id, so that excluding row 5 spares other splits'.

    A sample submission, or a table beside the container, has the bare numbers.
    """
    if path == arguments.images:
        return _OWN_TABLE if path == arguments.table else ""
    return "" if path == arguments.test else "unlabeled_"


class ContainerPlace(Place):
    """The images in a container, or in the shards that a pattern matches. Ids are their names."""

    def __init__(
        self,
        path: str,
        arguments: SourceArguments[SourceNeeds],
        prefix: str = "",
        *,
        has_images: bool = True,
    ) -> None:
        super().__init__(path)
        self._prefix = prefix
        self._id_column, self._first_id = arguments.id, arguments.first_id
        # The arrays of an HDF5 file go with a container's images by their order.
        self._is_in_order = (
            is_container(arguments.images) and format_of(path) is not ParquetContainer
        )
        self._reading = Reading(arguments.shape, has_images=has_images)
        self._files = self.path
        if inside := _INSIDE_HDF5.fullmatch(self.path):
            self._files = inside[1]
            self._reading = dataclasses.replace(self._reading, inner=inside[2].strip("/"))

    @functools.cached_property
    def shards(self) -> list[File]:
        place = Place(self._files)
        if not place.pattern:
            return [open_file(self._files)]
        names = [name for name in place.other_names if format_of(name)]
        if not names:
            raise SourceNotFound(f"No file matches {self._files}. Check the pattern.")
        return [place.file(name) for name in in_natural_order(names)]

    @functools.cached_property
    def source(self) -> ContainerSource:
        folder = posixpath.dirname(str(self.shards[0]))
        # Hugging Face keeps its shards in `data`, and paths start above that.
        above = [folder, folder.removesuffix("/data")]
        folders = [File(*open_source(path)) for path in dict.fromkeys(above) if path]
        reading = dataclasses.replace(self._reading, folders=folders)
        first_id = 1 if self._first_id is None else self._first_id
        return ContainerSource(
            self.path, self.shards, reading, self._id_column, first_id, self._prefix
        )

    @functools.cached_property
    def table(self) -> ContainerTable:
        has_ids = self._reading.has_images or (self._is_in_order and self.source.is_numbered)
        return ContainerTable(self.source, lists_images=has_ids)

    @functools.cached_property
    def names(self) -> list[str]:
        """But for training rows that cannot be split, which their table reports as faults."""
        faults = self.table.read([]).faults if self._prefix == _OWN_TABLE else ()
        ragged = {fault.image_id for fault in faults}
        return [name for name in self.source.rows if name not in ragged]

    @property
    def other_names(self) -> list[str]:
        return []

    @property
    def flat_values(self) -> int | None:
        """How many values an image has, if they need `shape`."""
        return self.source.shards[0].contents.flat_values

    def file(self, name: str, table: str | None = None, row: int | None = None) -> File:
        if table == self.table.file:  # The image names its own row.
            return Member(self.source, name)
        return Member(self.source, name, table, row)

    def same_as(self, other: Place) -> bool:
        return isinstance(other, ContainerPlace) and super().same_as(other)

    def encloses(self, other: Place) -> bool:
        return False

    def without(self, names: Sequence[str], other: Place) -> list[str]:
        return list(names)

    def overlap(self, other: ContainerPlace) -> File | None:
        """A shard from which both take the same images."""
        mine, theirs = (f"{place._reading.inner}/".lstrip("/") for place in (self, other))
        if not (mine.startswith(theirs) or theirs.startswith(mine)):
            return None
        taken = set(map(str, other.shards))
        return next((file for file in self.shards if str(file) in taken), None)
