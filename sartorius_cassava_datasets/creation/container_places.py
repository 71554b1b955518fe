"""Containers as places of images or masks, and as tables."""

from __future__ import annotations

import dataclasses
import functools
import posixpath
import re
from collections.abc import Sequence

from sartorius_cassava_datasets.creation.arguments import SourceArguments, SourceNeeds
from sartorius_cassava_datasets.creation.places import Place, open_file, open_source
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
from sartorius_cassava_datasets.io.containers.hdf5_container import Hdf5Container
from sartorius_cassava_datasets.io.handles import File
from sartorius_cassava_datasets.io.paths import to_path
from sartorius_cassava_datasets.io.sources import is_system_file

_TRAINING = "train_"
_INSIDE = re.compile(r"(.*\.(?:h5|hdf5?|parquet|pq))/([^*{]+)", re.IGNORECASE)


def is_container(path: str) -> bool:
    """Whether an absolute path or pattern names containers, or a group, array or column in one."""
    files, _ = _files_and_inner(path)
    return "{" not in files.rpartition("/")[2] and bool(format_of(files)) and not _is_folder(files)


def is_binary_table(path: str) -> bool:
    """Whether a table is a Parquet or an HDF5 file."""
    return format_of(_files_and_inner(path)[0]) not in (None, CsvContainer)


def _files_and_inner(path: str) -> tuple[str, str]:
    """Parts such as "data.h5/train/x" into the file and the name inside it, if it has one."""
    inside = _INSIDE.fullmatch(path)
    return (inside[1], inside[2].strip("/")) if inside and not _is_folder(inside[1]) else (path, "")


def _is_folder(path: str) -> bool:
    """Whether it is only named like a container. A zip of one container counts as that."""
    if Place(path).pattern:
        return False
    source, inner = open_source(path)
    if (names := source.files(inner)) is None:
        return False
    names = [name for name in names if not is_system_file(name) and name != "__MACOSX"]
    return not (len(names) == 1 and format_of(names[0]) and not to_path(path).is_dir())


def prefix_of_rows(path: str, arguments: SourceArguments[SourceNeeds]) -> str:
    """What stands before a row's number in its id, so that excluding row 5 spares other splits'.

    A sample submission, or a table beside the container, has the bare numbers.
    """
    if path != arguments.images and path in (arguments.test, arguments.unlabeled):
        return "" if path == arguments.test else "unlabeled_"
    return "" if arguments.has_table and arguments.table != arguments.images else _TRAINING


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
        self._files, inner = _files_and_inner(self.path)
        self._is_in_order = format_of(self._files) is Hdf5Container and any(
            map(format_of, arguments.images.split("/"))
        )
        self._reading = Reading(arguments.shape, inner, has_images)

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
        """The images' ids, less those of malformed training rows, which the table reports."""
        faults = self.table.read([]).faults if self._prefix == _TRAINING else ()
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
