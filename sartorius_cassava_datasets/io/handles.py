"""What an example holds in place of pixels: a file to read, or a value to compute, on a worker."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import hashlib
import io
import math
import os
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import IO, Any

import numpy as np
from PIL import Image

from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.io.paths import is_local
from sartorius_cassava_datasets.io.sources import FolderSource, Source


def file_digest(data: bytes) -> str:
    """The digest by which a change in a file's content is noticed."""
    return hashlib.sha256(data).hexdigest()[:32]


@dataclasses.dataclass(frozen=True, slots=True)
class File:
    """A file of a folder or a zip, and the row of a table that names it."""

    source: Source
    path: str
    table: str | None = None
    row: int | None = None

    def __fspath__(self) -> str:
        return self.source.describe(self.path)

    __str__ = __fspath__

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    def stamp(self) -> str:
        return self.source.stamp(self.path)

    def read_bytes(self) -> bytes:
        return self.source.read(self.path)


@dataclasses.dataclass(frozen=True, slots=True)
class Blob:
    """Bytes or an array that a generator yielded. They wait in a spool, not in memory."""

    path: str
    """What to call it in a message."""
    digest: str
    array: tuple[np.dtype, tuple[int, ...]] | None
    """The dtype and the shape, if it is an array."""
    read_bytes: Callable[[], bytes]
    table = row = None

    def __str__(self) -> str:
        return self.path

    def __reduce__(self) -> tuple[type[Blob], tuple[object, ...]]:
        # A Beam worker cannot reach the driver's spool.
        read = functools.partial(bytes, self.read_bytes())
        return Blob, (self.path, self.digest, self.array, read)

    def stamp(self) -> str:
        return self.digest


Handle = File | Blob


@dataclasses.dataclass(frozen=True, slots=True)
class Channels:
    """An image that is put together from files' channels."""

    files: tuple[Handle, ...]
    """One file with all the channels, or a file for each. A file may come twice."""
    bands: tuple[int, ...] = ()
    """Which of each file's channels to keep, counted from 0. Empty for all."""
    channel_axis: int = -1
    """Where an array of three axes has its channels."""
    widths: tuple[int, ...] = ()
    """How many channels each file gives. Empty for one each, or for all if just those fit."""

    def __str__(self) -> str:
        return str(self.files[0])

    @property
    def path(self) -> str:
        return self.files[0].path

    @property
    def table(self) -> str | None:
        return self.files[0].table

    @property
    def row(self) -> int | None:
        return self.files[0].row


def files_of(image: Handle | Channels) -> tuple[Handle, ...]:
    """The files of an example's image, each once."""
    return tuple(dict.fromkeys(image.files)) if isinstance(image, Channels) else (image,)


@dataclasses.dataclass(frozen=True, slots=True)
class Deferred:
    """A feature's value that needs the image's size, or that is too slow to compute while listing.

    A worker calls `function(size, contents, *arguments)`, with the bytes of `files` as contents.
    It may raise a ValueError that holds a clause. Changed `arguments` or `files` make data stale.
    """

    function: Callable[..., Any]
    arguments: tuple[object, ...] = ()
    files: tuple[File, ...] = ()


_READ_LATER = (File, Blob, Channels, Deferred)


def array_of(handle: Handle, data: bytes) -> np.ndarray | None:
    """The array that a generator yielded, from its handle's bytes; None for a file."""
    if not isinstance(handle, Blob) or handle.array is None:
        return None
    # `np.load` parses its header with `ast`, which fails at random on threads in Python 3.11.
    dtype, shape = handle.array
    return np.ndarray(shape, dtype, data, len(data) - dtype.itemsize * math.prod(shape))


def handles_of(example: Mapping[str, object]) -> Iterator[Handle]:
    """Everything that must be read for an example, its image first."""
    names = [name for name, value in example.items() if isinstance(value, _READ_LATER)]
    for name in sorted(names, key=lambda name: (name != "image", name)):
        if isinstance(value := example[name], Deferred | Channels):
            yield from value.files
        elif isinstance(value, Handle):
            yield value


def digest_of(handle: Handle) -> str:
    """The `file_digest` of a file of any size, which is read a piece at a time."""
    if isinstance(handle, Blob):
        return handle.digest
    digest = hashlib.sha256()
    for piece in handle.source.pieces(handle.path):
        digest.update(piece)
    return digest.hexdigest()[:32]


def joined_digest(digests: Sequence[str]) -> str:
    """One digest for all of an example's files."""
    return digests[0] if len(digests) == 1 else file_digest(";".join(digests).encode())


def stamp_of(example: Mapping[str, object]) -> str:
    """Text that is quick to get, and changes whenever one of the example's files may have.

    Where the image has several files, it has a word for each file, so that a change can be named.
    """
    try:
        stamps = [handle.stamp() for handle in handles_of(example)]
    except OSError:
        return ""
    if isinstance(image := example.get("image"), Channels) and len(image.files) > 1:
        return " ".join(file_digest(stamp.encode())[:8] for stamp in stamps)
    return joined_digest(stamps)


class Spool:
    """Turns whatever TFDS takes for an image into a handle. Its file goes with its last blob."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._folder = functools.cache(FolderSource)
        self._stamps: dict[str, tuple[int, int]] = {}

    @functools.cached_property
    def _file(self) -> IO[bytes]:
        return tempfile.TemporaryFile()

    def handle(self, value: object, description: str) -> Handle | Channels | Deferred:
        """The handle of a path, bytes, a binary file, an array, a Pillow image or a list of them.

        A file object is read at once, since an archive's members close as the next is opened.
        """
        if isinstance(value, Deferred):
            return value
        if isinstance(value, list | tuple) and value:
            value = Channels(tuple(value))
        if isinstance(value, Channels):
            files = tuple(self._one_handle(file, description) for file in value.files)
            return dataclasses.replace(value, files=files)
        return self._one_handle(value, description)

    def _one_handle(self, value: object, description: str) -> Handle:
        if isinstance(value, Handle):
            return value
        if isinstance(value, str | os.PathLike):
            path = os.fspath(value)
            if is_local(path):
                path = os.path.abspath(path)
                self._refuse_rewritten(path)
            folder, name = os.path.split(path)
            return File(self._folder(folder), name)
        if isinstance(value, Image.Image) and value.mode in ("L", "LA", "P", "RGBA"):
            # As a file, it keeps its palette and is converted to the declared channels.
            file = io.BytesIO()
            value.save(file, "PNG", compress_level=1)
            value = file.getvalue()
        elif isinstance(value, Image.Image):
            value = np.asarray(value)
        if isinstance(value, np.ma.MaskedArray) and value.dtype.kind == "f":
            value = value.filled(np.nan)
        if isinstance(value, np.ndarray):
            buffer = io.BytesIO()
            np.save(buffer, np.asarray(value, order="C"), allow_pickle=False)
            return self._add(buffer.getvalue(), description, (value.dtype, value.shape))
        if read := getattr(value, "read_bytes", None) or getattr(value, "read", None):
            value = read()
        if not isinstance(value, bytes | bytearray | memoryview):
            raise ValueError(
                f"{description} is {type(value).__name__}, not a path, bytes, a binary file "
                "or an array"
            )
        return self._add(bytes(value), description)

    def _refuse_rewritten(self, path: str) -> None:
        """Refuses a file that has changed since it was last yielded.

        Files are read later, so every example would get a scratch file's last content.
        """
        with contextlib.suppress(OSError):  # A missing file is reported when it is read.
            status = os.stat(path)
            stamp = status.st_size, status.st_mtime_ns
            if self._stamps.setdefault(path, stamp) != stamp:
                raise UsageError(
                    f"_generate_examples yields {path} again after rewriting it. Files are read "
                    "once the generators have finished, so yield its bytes instead."
                )

    def _add(
        self, data: bytes, description: str, array: tuple[np.dtype, tuple[int, ...]] | None = None
    ) -> Blob:
        with self._lock:
            offset = self._file.seek(0, os.SEEK_END)
            self._file.write(data)
        read = functools.partial(self._read, offset, len(data))
        return Blob(description, file_digest(data), array, read)

    def _read(self, offset: int, length: int) -> bytes:
        with self._lock:
            self._file.seek(offset)
            return self._file.read(length)

    def __del__(self) -> None:
        if "_file" in vars(self):
            self._file.close()
