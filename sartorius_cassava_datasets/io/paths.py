"""Paths that may be local or in a bucket."""

from __future__ import annotations

import contextlib
import errno
import os
import re
import secrets
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from etils import epath

from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.io import buckets

PathLike = str | os.PathLike[str]


def is_local(path: PathLike) -> bool:
    """Whether a path is on this machine, and not in a bucket."""
    return "://" not in os.fspath(path)


def to_path(path: PathLike) -> epath.Path:
    """Expands `~` and makes a local path absolute, so that it survives a change of directory."""
    text = os.fspath(path)
    if re.match(r"(s3|gs):/(?!/)", text):
        raise UsageError(f"{text} has lost a slash, as URLs do in pathlib. Give it as a string.")
    try:
        return epath.Path(os.path.abspath(os.path.expanduser(text)) if is_local(text) else text)
    except KeyError:
        raise UsageError(f"{text} is not a local, gs:// or s3:// path.") from None


def file_size(path: PathLike) -> int:
    """A file's size in bytes.

    epath's `stat` looks up the owner's name, which a container's user may not have.
    """
    return os.path.getsize(path) if is_local(path) else to_path(path).stat().length


def open_to_read(path: PathLike) -> IO[bytes]:
    """A file that may be kept open. In Google's buckets, epath's `open` only serves a `with`."""
    return open(path, "rb") if is_local(path) else buckets.open_to_read(to_path(path))


def read_range(path: PathLike, start: int, length: int) -> bytes:
    """Part of a file, or less if it ends early. Safe in threads and forked workers."""
    if not is_local(path):
        return buckets.read_range(to_path(path), start, length)
    # `open` would make twice the system calls, and each hands over the interpreter's lock.
    file = os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
    try:
        os.lseek(file, start, os.SEEK_SET)
        data = os.read(file, length)
        while len(data) < length and (more := os.read(file, length - len(data))):
            data += more
        return data
    finally:
        os.close(file)


@contextlib.contextmanager
def open_durably(path: PathLike) -> Iterator[IO[bytes]]:
    """Opens a staged file for writing. What a swap publishes must survive a power cut."""
    with to_path(path).open("wb") as file:
        yield file
        if is_local(path):
            file.flush()
            os.fsync(file.fileno())


def make_durable(path: PathLike) -> None:
    """Waits until a closed file is on the disk. An object in a bucket already is."""
    if is_local(path):
        with open(path, "r+b") as file:
            os.fsync(file.fileno())


def write_file(path: PathLike, data: bytes) -> None:
    """The one way to commit a file: it is written whole or not at all. Makes its folder."""
    target = to_path(path)
    if not is_local(target):
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(data)  # An object appears when its upload is complete.
        return
    if _is_stream(target):
        with open(target, "ab") as stream:
            stream.write(data)
        return
    real = Path(os.path.realpath(target))
    created = [folder for folder in real.parents if not folder.exists()]
    try:
        real.parent.mkdir(parents=True, exist_ok=True)
        _replace(real, data)
    except BaseException as error:
        for folder in created:
            with contextlib.suppress(OSError):
                folder.rmdir()
        if isinstance(error, OSError) and error.errno:
            raise OSError(error.errno, error.strerror, os.fspath(target)) from error
        raise


def _is_stream(path: epath.Path) -> bool:
    """Whether a path must be written in place.

    A pipe or a device cannot be replaced, nor can the file that /dev/stdout was sent to.
    """
    names_descriptor = os.fspath(path).startswith(("/dev/std", "/dev/fd/", "/proc/"))
    return names_descriptor or (path.exists() and not os.path.isfile(path))


def _replace(path: Path, data: bytes) -> None:
    """Replaces a file in one step, and clears what killed writers left beside it."""
    if path.exists():
        open(path, "ab").close()  # A rename would ignore that the file is read-only.
    prefix = f".{path.name[:40]}."
    while not _write_and_rename(path.with_name(f"{prefix}{secrets.token_hex(4)}.part"), path, data):
        pass
    # A killed writer's file cannot be told from a running one's, which therefore starts again.
    partial_name = re.compile(re.escape(prefix) + r"[0-9a-f]{8}\.part")
    with contextlib.suppress(OSError):
        for name in filter(partial_name.fullmatch, os.listdir(path.parent)):
            path.with_name(name).unlink(missing_ok=True)


def _write_and_rename(partial: Path, path: Path, data: bytes) -> bool:
    """Writes `partial` and renames it. False if another writer has removed it."""
    opened = False
    try:
        with open(partial, "xb") as file:
            opened = True
            if path.exists():
                os.chmod(partial, stat.S_IMODE(path.stat().st_mode))
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, path)
    except BaseException as error:
        removed = opened and not partial.exists()
        partial.unlink(missing_ok=True)
        if removed and isinstance(error, OSError) and error.errno in (errno.ENOENT, errno.ESTALE):
            return False
        raise
    return True
