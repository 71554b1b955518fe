"""What every container gives: its rows without their images, and the image of any row."""

from __future__ import annotations

import abc
import array
import contextlib
import contextvars
import dataclasses
import functools
import io
import json
import re
import tempfile
import threading
import weakref
from collections.abc import Iterator, Sequence
from typing import IO

import numpy as np

from sartorius_cassava_datasets.errors import DataError, Fault
from sartorius_cassava_datasets.io.handles import File
from sartorius_cassava_datasets.io.refusals import Unsupported, unreadable
from sartorius_cassava_datasets.io.signatures import START_BYTES, name_format

Shape = Sequence[int]

MAX_ROWS = 50_000_000
"""A few bytes of a header can claim any number of rows."""
PART_BYTES = 32 << 20
"""About how much of a container is in memory at once."""
COPY_AGAIN = "If its download was cut short, download it again."

_SPLIT = re.compile(
    r"(?<![a-z])(train|test|val(id(ation)?)?|dev|unlabell?ed)(?![a-z])", re.IGNORECASE
)
_NARROW_TYPES = (np.uint8, np.uint16, np.int16)
_TEMPORARY_FILES = contextvars.ContextVar[contextlib.ExitStack]("temporary_files")


class BadRow(Unsupported, OSError):
    """Why one row gives no image, as a clause. To a reader of files it is an unreadable one."""

    def __init__(self, problem: str) -> None:
        super().__init__(problem, "Correct it in the container, or download that again.")


@dataclasses.dataclass
class ContainerRows:
    """A container's rows, without their images."""

    count: int
    columns: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    """Its other columns, as a CSV file would spell their cells."""
    classes: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    """The classes that it declares for some columns, in their order."""
    names: Sequence[str] = ()
    """What it calls its images, if it names them all."""
    lines: Sequence[int] = ()
    """Each row's line, in a text file."""
    faults: dict[int, Fault] = dataclasses.field(default_factory=dict)
    """The rows that cannot be split into cells, by their index."""
    flat_values: int | None = None
    """How many values an image has, if the file does not give their shape."""
    pixel_names: Sequence[str] = ()
    """Those of their columns, in the pixels' order."""
    delimiter: str = ","

    def line(self, index: int) -> int:
        """A row's number in messages."""
        return self.lines[index] if self.lines else index + 1


@contextlib.contextmanager
def temporary_files() -> Iterator[None]:
    """Removes those of the containers that are opened in the block, at its end.

    They go with their containers anyway, but a notebook keeps all that its last error refers to.
    """
    with contextlib.ExitStack() as block:
        block.callback(_TEMPORARY_FILES.reset, _TEMPORARY_FILES.set(block))
        yield


class Scratch:
    """A nameless temporary file, to which threads add bytes and from which they read."""

    def __init__(self) -> None:
        self._lock, self._closing = threading.Lock(), contextlib.ExitStack()
        close = weakref.finalize(self, self._closing.close)
        if block := _TEMPORARY_FILES.get(None):
            block.callback(close)

    @functools.cached_property
    def _file(self) -> IO[bytes]:
        return self._closing.enter_context(tempfile.TemporaryFile(buffering=0))

    def add(self, data: bytes) -> int:
        """Where the bytes start."""
        try:
            with self._lock:
                start, rest = self._file.seek(0, io.SEEK_END), memoryview(data)
                while rest:
                    rest = rest[self._file.write(rest) :]
                return start
        except OSError as error:
            raise DataError(
                f"A container's images cannot be unpacked into {tempfile.gettempdir()}: "
                f"{error.strerror}. Set TMPDIR to a folder with room for them."
            ) from error

    def read(self, start: int, length: int) -> bytes:
        with self._lock:
            self._file.seek(start)
            return self._file.read(length)


@dataclasses.dataclass(frozen=True)
class Reading:
    """How the files of one container are read."""

    shape: Shape | None = None
    """That of flat pixels."""
    inner: str = ""
    """The group, the array or the column that is meant, in a file that has several."""
    has_images: bool = True
    """False for a file that is only a table."""
    folders: Sequence[File] = ()
    """Where the files lie that rows name, and do not hold."""
    scratch: Scratch = dataclasses.field(default_factory=Scratch)


class Container(abc.ABC):
    """One file with many images.

    A build reads images in a shuffled order, and most formats can only be read from the start. So
    the first `read` unpacks them all to a temporary file, unless a subclass can do without.
    """

    def __init__(self, file: File, reading: Reading) -> None:
        self.file, self.reading = file, reading
        self._lock = threading.Lock()
        self._starts, self._lengths = array.array("q"), array.array("q")
        self._problems: dict[int, str] = {}
        self._is_unpacked = False
        self._refusal: DataError | None = None

    @functools.cached_property
    def contents(self) -> ContainerRows:
        """Raises DataError if the file as a whole cannot be read."""
        try:
            self.stamp(0)
            return self._contents()
        except OSError as error:
            raise self.refusal(unreadable(error)) from None

    def stamp(self, index: int) -> str:
        """Text that changes whenever a row's image may have."""
        return f"{self._file_stamp}:{index}"

    def read(self, index: int) -> bytes:
        """A row's image as a file: an array is a .npy. Raises OSError, with a clause."""
        with self._lock:
            if not self._is_unpacked and not self._refusal:
                try:
                    self._unpack()
                except DataError as error:
                    self._refusal = error
        if self._refusal:
            raise self._refusal
        if index in self._problems:
            raise BadRow(self._problems[index])
        return self.reading.scratch.read(self._starts[index], self._lengths[index])

    def refusal(self, problem: str, remedy: str = COPY_AGAIN, row: int | None = None) -> DataError:
        """The error for a problem with the whole file."""
        return DataError(
            "A container cannot be read.", [Fault(str(self.file), problem, remedy, row)]
        )

    def _check_format(self, expected: str) -> None:
        """Refuses a file that starts as another format does."""
        kind = name_format(self.file.source.head(self.file.path, START_BYTES))
        if kind not in ("", expected):
            is_pointer = kind == "a Git LFS pointer"
            remedy = "Run `git lfs pull`." if is_pointer else "Check that it is the right file."
            raise self.refusal(f"this is {kind}, not {expected}", remedy)

    def _check_count(self, count: int) -> None:
        if count > MAX_ROWS:
            problem = f"it claims {count:,} rows; the limit is {MAX_ROWS:,}"
            raise self.refusal(problem, "Split it into several files.")

    @functools.cached_property
    def _file_stamp(self) -> str:
        return self.file.stamp()

    def _unpack(self) -> None:
        starts, lengths = array.array("q"), array.array("q")
        try:
            for index, image in enumerate(self._images()):
                if isinstance(image, str):
                    self._problems[index], image = image, b""
                starts.append(self.reading.scratch.add(image))
                lengths.append(len(image))
            has_changed = self.file.stamp() != self._file_stamp
        except OSError as error:
            raise self.refusal(unreadable(error)) from None
        if has_changed or len(starts) != self.contents.count:
            raise self.refusal("it changed while it was read", "Try again once it is whole.")
        self._starts, self._lengths, self._is_unpacked = starts, lengths, True

    @abc.abstractmethod
    def _contents(self) -> ContainerRows: ...

    @abc.abstractmethod
    def _images(self) -> Iterator[bytes | str]:
        """Each row's image in turn, or a clause that says why it has none."""


def split_in(name: str) -> str:
    """The split that a file's or an array's name tells of; empty if none."""
    return split[0].lower() if (split := _SPLIT.search(name)) else ""


def narrowed(values: np.ndarray) -> np.ndarray:
    """Wide numbers in the narrowest type of pixels that holds each exactly, if there is one.

    CSV has no types, and pandas makes every column int64 or float64, so these tell nothing.
    """
    if values.dtype.kind == "b":
        return values.astype(np.uint8)
    if values.dtype.itemsize < (8 if values.dtype.kind == "f" else 4) or not values.size:
        return values
    low, high = values.min(), values.max()
    for dtype in _NARROW_TYPES:
        if np.iinfo(dtype).min <= low and high <= np.iinfo(dtype).max:
            narrow = values.astype(dtype)
            return narrow if values.dtype.kind != "f" or (narrow == values).all() else values
    return values


def as_npy(pixels: np.ndarray) -> bytes:
    """An array as the file that `np.save` writes."""
    file = io.BytesIO()
    np.lib.format.write_array(file, np.ascontiguousarray(narrowed(pixels)), allow_pickle=False)
    return file.getvalue()


def cell_text(value: object) -> str:
    """A value as a CSV file would spell it. Lists are JSON."""
    if value is None:
        return ""
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, list | dict):
        return json.dumps(value, default=str, ensure_ascii=False)
    return str(value)
