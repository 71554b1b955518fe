"""A download, read in place from a folder or a zip."""

from __future__ import annotations

import abc
import functools
import os
import stat
import zipfile
import zlib
from typing import Any

from etils import epath

from sartorius_cassava_datasets.errors import DataError
from sartorius_cassava_datasets.formats.paths import is_local

MAX_FILE_BYTES = 512 << 20
"""Eight times HuBMAP's largest image, uncompressed."""
MAX_ZIP_EXPANSION = 200
"""The real downloads expand less than twofold. Zips that expand to under 2 GiB are exempt."""


class Source(abc.ABC):
    """Files by their path within the download, with `/` between its parts."""

    @abc.abstractmethod
    def describe(self, path: str = "") -> str:
        """The file's place, for a message."""

    @abc.abstractmethod
    def files(self, folder: str) -> list[str] | None:
        """The names in a folder, or None if there is no such folder."""

    @abc.abstractmethod
    def stamp(self, path: str) -> str:
        """Text that is quick to get and changes whenever the file's content may have."""

    @abc.abstractmethod
    def head(self, path: str, count: int) -> bytes:
        """The file's first bytes."""

    @abc.abstractmethod
    def _size(self, path: str) -> int: ...

    def read(self, path: str) -> bytes:
        """Reads a whole file; raises OSError if it cannot be read or is past the limit."""
        size = self._size(path)
        if size > MAX_FILE_BYTES:
            raise OSError(f"it holds {size:,} bytes, and the limit is {MAX_FILE_BYTES:,}")
        return self.head(path, size + 1)


class FolderSource(Source):
    def __init__(self, root: str) -> None:
        self._root = root

    def describe(self, path: str = "") -> str:
        return f"{self._root}/{path}" if path else self._root

    def files(self, folder: str) -> list[str] | None:
        path = epath.Path(self.describe(folder))
        if not path.is_dir():
            return None
        # Making a path object for each of 21,397 names would double the time of a source check.
        return os.listdir(path) if is_local(path) else [child.name for child in path.iterdir()]

    def stamp(self, path: str) -> str:
        if not is_local(self._root):
            remote = epath.Path(self.describe(path)).stat()
            return f"{remote.length}:{remote.mtime}"
        status = os.stat(self.describe(path))
        # The change time shows an edit even when the modification time was put back.
        return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"

    def head(self, path: str, count: int) -> bytes:
        place = self.describe(path)
        with open(place, "rb") if is_local(place) else epath.Path(place).open("rb") as file:
            return file.read(count)

    def _size(self, path: str) -> int:
        if not is_local(self._root):
            return epath.Path(self.describe(path)).stat().length
        status = os.stat(self.describe(path))
        if not stat.S_ISREG(status.st_mode):
            raise OSError("it is not a regular file")
        return status.st_size


class ZipSource(Source):
    """The files under `prefix` in a zip. Nothing is extracted, so no name becomes a real path."""

    def __init__(self, archive: str, prefix: str = "") -> None:
        self._archive = archive
        self._prefix = prefix

    def __reduce__(self) -> tuple[Any, ...]:
        return ZipSource, (self._archive, self._prefix)

    @functools.cached_property
    def _zip(self) -> zipfile.ZipFile:
        path = self._archive
        try:
            return zipfile.ZipFile(path if is_local(path) else epath.Path(path).open("rb"))
        except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
            raise DataError(
                f"{path} is not a whole zip file ({error}). If its download was cut short, download"
                " it again; otherwise give the competition's folder or zip as the source."
            ) from error

    @functools.cached_property
    def _members(self) -> dict[str, zipfile.ZipInfo]:
        members: dict[str, zipfile.ZipInfo] = {}
        for info in self._zip.infolist():
            name = info.filename.replace("\\", "/").removeprefix("./")
            if name.endswith("/") or "__MACOSX/" in name:
                continue
            if members.setdefault(name, info).CRC != info.CRC:
                raise DataError(
                    f"{self._archive} holds two different files named {name!r}. "
                    "Unzip it, keep the right one, and give the folder as the source."
                )
        expanded = sum(info.file_size for info in members.values())
        packed = epath.Path(self._archive).stat().length
        if expanded > max(2 << 30, MAX_ZIP_EXPANSION * packed):
            raise DataError(
                f"{self._archive} would expand from {packed:,} to {expanded:,} bytes; the limit is"
                f" {MAX_ZIP_EXPANSION} times. If you trust it, unzip it and give the folder."
            )
        return members

    def folders_with(self, name: str) -> list[ZipSource]:
        """A source for each folder of the zip that holds a file of this name."""
        found = []
        for member in sorted(self._members):
            if member == name or member.endswith(f"/{name}"):
                source = ZipSource(self._archive, member.removesuffix(name))
                source._zip, source._members = self._zip, self._members
                found.append(source)
        return found

    def describe(self, path: str = "") -> str:
        return f"{self._archive}/{self._prefix}{path}".rstrip("/")

    def files(self, folder: str) -> list[str] | None:
        start = f"{self._prefix}{folder}/" if folder else self._prefix
        names = (name[len(start) :] for name in self._members if name.startswith(start))
        return list({name.partition("/")[0] for name in names}) or None

    def stamp(self, path: str) -> str:
        info = self._info(path)
        return f"{info.file_size}:{info.CRC:08x}"

    def head(self, path: str, count: int) -> bytes:
        info = self._info(path)
        # zipfile puts no bound on what its other methods expand to.
        if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise OSError("the zip uses a rare compression method, so it must be unzipped first")
        try:
            with self._zip.open(info) as file:
                return file.read(count)
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
            raise OSError(f"the zip is damaged or encrypted: {error}") from error

    def _size(self, path: str) -> int:
        return self._info(path).file_size

    def _info(self, path: str) -> zipfile.ZipInfo:
        try:
            return self._members[self._prefix + path]
        except KeyError:
            raise FileNotFoundError("there is no such file") from None
