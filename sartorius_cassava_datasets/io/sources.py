"""A download, read in place from a folder or a zip.

In both, `NAME.zip` stands for the file or folder `NAME` where that is absent.
"""

from __future__ import annotations

import abc
import collections
import contextlib
import functools
import io
import lzma
import os
import stat
import struct
import tempfile
import threading
import weakref
import zipfile
import zlib
from collections.abc import Collection, Iterator
from typing import IO

from sartorius_cassava_datasets.errors import DataError
from sartorius_cassava_datasets.io.file_window import FileWindow
from sartorius_cassava_datasets.io.ids import id_stem
from sartorius_cassava_datasets.io.paths import file_size, is_local, open_to_read, to_path
from sartorius_cassava_datasets.io.signatures import START_BYTES, name_format

MAX_FILE_BYTES = 512 << 20
"""Eight times HuBMAP's largest image, uncompressed."""
MAX_ZIP_EXPANSION = 200
"""The real downloads expand less than twofold. Zips that expand to under 2 GiB are exempt."""
MAX_ZIP_DEPTH = 3
"""A zip, the download in it, and that download's train.zip. Deeper zips are ordinary files."""

_OTHER_ARCHIVES = (".7z", ".rar", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".gz")
_ENCRYPTED, _UTF8_NAME = 0x1, 0x800
_BLOCK = 1 << 20
_MEMBER_HEADER = struct.Struct("<26xHH")
"""It ends with the lengths of the name and the extra field, which the data follows."""
# zipfile puts no bound on what a piece of bzip2 or LZMA expands to, so those pieces are small.
_PIECE_BYTES = {
    zipfile.ZIP_STORED: _BLOCK,
    zipfile.ZIP_DEFLATED: _BLOCK,
    zipfile.ZIP_BZIP2: 256,
    zipfile.ZIP_LZMA: 4096,
}


def is_system_file(path: str) -> bool:
    """Whether a system left the file: "._name.jpg", ".ipynb_checkpoints", "Thumbs.db"."""
    return "/." in f"/{path}" or path.rpartition("/")[2].lower() in ("thumbs.db", "desktop.ini")


class Source(abc.ABC):
    """Files by their path within the download, with `/` between its parts."""

    def __init__(self, root: str, prefix: str = "", depth: int = 0) -> None:
        self._root = root
        self._prefix = prefix.rstrip("/")
        self._depth = depth
        self._inner: dict[str, ZipSource] = {}
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[type[Source], tuple[object, ...]]:
        return type(self), (self._root, self._prefix)

    def describe(self, path: str = "") -> str:
        """The file's place, for a message."""
        return _join(self._root, self._prefix, path)

    def files(self, folder: str) -> list[str] | None:
        """The names in a folder, or None if there is no such folder."""
        source, folder = self._find(folder)
        names = source._names(folder)
        if names is None:
            return None
        if source._depth >= MAX_ZIP_DEPTH:
            return list(names)
        stems = {name: name.removesuffix(".zip") or name for name in names}
        return [name if stem in stems else stem for name, stem in stems.items()]

    def walk(self, folder: str = "") -> list[str]:
        """The files at any depth under a folder, sorted, as the paths that `read` takes."""
        paths = []
        for name in self.files(folder) or ():
            path = _join(folder, name)
            # Asking whether each image is a folder would cost a request in a bucket.
            if (id_stem(name) != name and "://" in self._root) or self.files(path) is None:
                paths.append(path)
            elif name != "__MACOSX":
                paths += self.walk(path)
        return sorted(paths)

    def stamp(self, path: str) -> str:
        """Text that is quick to get and changes whenever the file's content may have."""
        source, path = self._find(path)
        return ":".join(map(str, source._status(path)))

    def head(self, path: str, count: int) -> bytes:
        """The file's first bytes."""
        source, path = self._find(path)
        return source._head(path, count)

    def read(self, path: str) -> bytes:
        """Reads a whole file; raises OSError if it cannot be read or is past the limit."""
        source, path = self._find(path)
        size = source._status(path)[0]
        if size > MAX_FILE_BYTES:
            raise OSError(f"it holds {size:,} bytes, and the limit is {MAX_FILE_BYTES:,}")
        return source._head(path, size + 1)

    def pieces(self, path: str) -> Iterator[bytes]:
        """A file of any size, a piece at a time."""
        source, path = self._find(path)
        return source._pieces(path)

    def size(self, path: str) -> int:
        """The file's size in bytes."""
        source, path = self._find(path)
        return source._status(path)[0]

    def open(self, path: str) -> IO[bytes]:
        """A file of any size that can be sought in, for the caller to close.

        One that a zip compresses is first unpacked to a nameless temporary file.
        """
        source, path = self._find(path)
        return source._open(path)

    def local_path(self, path: str) -> str | None:
        """The file's path on this machine; None if it is in a zip or a bucket."""
        source, path = self._find(path)
        is_plain = isinstance(source, FolderSource) and is_local(source._root)
        return _join(source._root, path) if is_plain else None

    def _find(self, path: str) -> tuple[Source, str]:
        """The source that holds a path, which may be a zip on its way, and the path in there."""
        path = _join(self._prefix, path)
        if not path or self._exists(path):
            return self, path
        parts = path.split("/")
        count = next(n for n in range(1, len(parts) + 1) if not self._exists(_join(*parts[:n])))
        absent = _join(*parts[:count])
        if self._depth < MAX_ZIP_DEPTH and self._exists(f"{absent}.zip"):
            with self._lock:
                if absent not in self._inner:
                    self._inner[absent] = self._open_zip(f"{absent}.zip")._inside(parts[count - 1])
            inner, rest = self._inner[absent], parts[count:]
            # A path may spell the folder train inside train.zip, or leave it out.
            if rest and rest[0] == inner._prefix and not inner._exists(_join(rest[0], rest[0])):
                rest = rest[1:]
            return inner._find(_join(*rest))
        for suffix in _OTHER_ARCHIVES:
            if self._exists(absent + suffix):
                archive = _join(self._root, absent + suffix)
                raise DataError(f"{archive} is not a zip. Unpack it where it is.")
        return self, path

    def _open(self, path: str) -> IO[bytes]:
        with contextlib.ExitStack() as on_error:
            file = on_error.enter_context(tempfile.TemporaryFile())
            file.writelines(self._pieces(path))
            file.seek(0)
            on_error.pop_all()
        return file

    @abc.abstractmethod
    def _exists(self, path: str) -> bool: ...

    @abc.abstractmethod
    def _names(self, folder: str) -> Collection[str] | None: ...

    @abc.abstractmethod
    def _status(self, path: str) -> tuple[int, str]:
        """The file's size, and text that changes with its content."""

    @abc.abstractmethod
    def _head(self, path: str, count: int) -> bytes: ...

    @abc.abstractmethod
    def _pieces(self, path: str) -> Iterator[bytes]: ...

    @abc.abstractmethod
    def _open_zip(self, path: str) -> ZipSource: ...


class FolderSource(Source):
    """The files under `prefix` in a folder, on this machine or in a bucket."""

    def __init__(self, root: str, prefix: str = "") -> None:
        super().__init__(root, prefix)
        if not is_local(root):
            # Each question to a bucket is a request, so it is asked once.
            self._names = functools.cache(self._names)  # type: ignore[method-assign]
            self._status = functools.cache(self._status)  # type: ignore[method-assign]

    def _exists(self, path: str) -> bool:
        if is_local(self._root):
            return os.path.lexists(_join(self._root, path))
        folder, _, name = path.rpartition("/")
        return name in (self._names(folder) or ())

    def _names(self, folder: str) -> Collection[str] | None:
        place = _join(self._root, folder)
        if is_local(place):
            return os.listdir(place) if os.path.isdir(place) else None
        remote = to_path(place)
        return dict.fromkeys(child.name for child in remote.iterdir()) if remote.is_dir() else None

    def _status(self, path: str) -> tuple[int, str]:
        place = _join(self._root, path)
        if not is_local(place):
            remote = to_path(place).stat()
            return remote.length, str(remote.mtime)
        status = os.stat(place)
        if not stat.S_ISREG(status.st_mode):
            raise OSError("it is not a regular file")
        # The change time shows an edit even when the modification time was put back.
        return status.st_size, f"{status.st_mtime_ns}:{status.st_ctime_ns}"

    def _head(self, path: str, count: int) -> bytes:
        with open_to_read(_join(self._root, path)) as file:
            return file.read(count)

    def _pieces(self, path: str) -> Iterator[bytes]:
        with open_to_read(_join(self._root, path)) as file:
            yield from iter(lambda: file.read(_BLOCK), b"")

    def _open(self, path: str) -> IO[bytes]:
        size, _ = self._status(path)
        file = open_to_read(_join(self._root, path))
        # A bucket's file lacks some of the methods that libraries call.
        return file if is_local(self._root) else io.BufferedReader(FileWindow(file, 0, size))

    def _open_zip(self, path: str) -> ZipSource:
        return ZipSource(_join(self._root, path))


class ZipSource(Source):
    """The files under `prefix` in a zip. No name in it ever becomes a real path."""

    def __init__(self, archive: str, prefix: str = "", depth: int = 1) -> None:
        super().__init__(archive, prefix, depth)

    def folders_with(self, name: str) -> list[ZipSource]:
        """A source for each folder that holds a file of this name, in inner zips if none else."""
        paths = [path.removesuffix(".zip") for path in self._members]
        if not any(f"/{path}".endswith(f"/{name}") for path in paths):
            paths = self._under("").walk()
        folders = {path.removesuffix(name) for path in paths if f"/{path}".endswith(f"/{name}")}
        return [self._under(folder) for folder in sorted(folders)]

    def members(self) -> list[str]:
        """The paths of all its files, inner zips as they are."""
        return list(self._members)

    def _under(self, prefix: str) -> ZipSource:
        """A source for one of its folders, which shares the open file, index and inner zips."""
        source = ZipSource(self._root)
        vars(source).update(vars(self), _prefix=prefix.rstrip("/"))
        return source

    def _inside(self, name: str) -> ZipSource:
        """The source that a zip of this name stands for.

        A train.zip holds either the folder train or that folder's files.
        """
        visible = {entry for entry in self._names("") or () if not entry.startswith(".")}
        return self._under(name) if visible == {name} else self

    @functools.cached_property
    def _file(self) -> IO[bytes]:
        return open_to_read(self._root)

    @functools.cached_property
    def _packed_bytes(self) -> int:
        return file_size(self._root)

    @functools.cached_property
    def _zip(self) -> zipfile.ZipFile:
        kind = name_format(self._file.read(START_BYTES))
        try:
            archive = zipfile.ZipFile(self._file)
        except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
            if kind not in ("", "a zip archive"):
                raise DataError(
                    f"{self._root} is {kind}, not a zip. Give the download's folder or zip as the"
                    " source, and unpack any other archive first."
                ) from None
            raise DataError(
                f"{self._root} is not a whole zip file ({error}). If its download was cut short,"
                " download it again; otherwise give the competition's folder or zip as the source."
            ) from error
        weakref.finalize(archive, self._file.close)
        if any(info.volume for info in archive.infolist()):
            raise DataError(f"{self._root} is one part of a split zip. Unzip the parts first.")
        return archive

    @functools.cached_property
    def _members(self) -> dict[str, zipfile.ZipInfo]:
        members: dict[str, zipfile.ZipInfo] = {}
        for info in self._zip.infolist():
            name = info.filename
            if not info.flag_bits & _UTF8_NAME:
                # `zip -r` and macOS write UTF-8 without saying so.
                with contextlib.suppress(UnicodeError):
                    name = name.encode("cp437").decode()
            name = name.replace("\\", "/")
            if name.endswith("/") or "__MACOSX/" in name:
                continue
            name = _join(*name.removeprefix("./").split("/"))
            if members.setdefault(name, info).CRC != info.CRC:
                raise DataError(
                    f"{self._root} holds two different files named {name!r}. "
                    "Unzip it, keep the right one, and give the folder as the source."
                )
        expanded, packed = sum(info.file_size for info in members.values()), self._packed_bytes
        if expanded > max(2 << 30, MAX_ZIP_EXPANSION * packed):
            raise DataError(
                f"{self._root} would expand from {packed:,} to {expanded:,} bytes; the limit is"
                f" {MAX_ZIP_EXPANSION} times. If you trust it, unzip it and give the folder."
            )
        return members

    @functools.cached_property
    def _folders(self) -> dict[str, set[str]]:
        folders = collections.defaultdict(set)
        for path in self._members:
            while path:
                path, _, name = path.rpartition("/")
                folders[path].add(name)
        return dict(folders)

    def _exists(self, path: str) -> bool:
        return path in self._members or path in self._folders

    def _names(self, folder: str) -> Collection[str] | None:
        return self._folders.get(folder)

    def _status(self, path: str) -> tuple[int, str]:
        info = self._info(path)
        return info.file_size, f"{info.CRC:08x}"

    def _head(self, path: str, count: int) -> bytes:
        data = bytearray()
        for piece in self._pieces(path):
            data += piece
            if len(data) >= count:
                break
        return bytes(data[:count])

    def _open(self, path: str) -> IO[bytes]:
        info = self._info(path)
        if info.compress_type != zipfile.ZIP_STORED or self._depth > 1:
            return super()._open(path)
        self._head(path, 1)  # Refuses an encrypted member, and a damaged header.
        file = open_to_read(self._root)
        file.seek(info.header_offset)
        lengths = _MEMBER_HEADER.unpack(file.read(_MEMBER_HEADER.size))
        start = info.header_offset + _MEMBER_HEADER.size + sum(lengths)
        return io.BufferedReader(FileWindow(file, start, info.file_size))

    def _open_zip(self, path: str) -> ZipSource:
        """Unpacks it to a nameless temporary file, because compressed data cannot be sought in."""
        inner = ZipSource(_join(self._root, path), depth=self._depth + 1)
        inner._file, inner._packed_bytes = tempfile.TemporaryFile(), self._packed_bytes  # noqa: SIM115
        try:
            inner._file.writelines(self._pieces(path))
            inner._file.seek(0)
        except OSError as error:
            raise DataError(
                f"{inner._root} cannot be unpacked into {tempfile.gettempdir()}: {error}. "
                "Unzip the outer zip, and give its folder as the source."
            ) from error
        return inner

    def _pieces(self, path: str) -> Iterator[bytes]:
        info = self._info(path)
        if info.flag_bits & _ENCRYPTED:
            raise OSError("the zip is encrypted, so it must be unzipped with its password first")
        if not (size := _PIECE_BYTES.get(info.compress_type)):
            names = {9: "Deflate64", 93: "Zstandard", 95: "xz", 98: "PPMd"}
            method = names.get(info.compress_type, f"method {info.compress_type}")
            raise OSError(f"the zip is compressed with {method}, so it must be unzipped first")
        try:
            with self._zip.open(info) as file:
                file.MIN_READ_SIZE = size  # type: ignore[attr-defined]
                yield from iter(lambda: file.read(size), b"")
        except (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError) as error:
            raise OSError(f"the zip is damaged: {error}") from error

    def _info(self, path: str) -> zipfile.ZipInfo:
        if path not in self._members:
            raise FileNotFoundError("there is no such file")
        return self._members[path]


def _join(*parts: str) -> str:
    return "/".join(filter(None, parts))
