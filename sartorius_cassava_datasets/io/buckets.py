"""Teaches `etils.epath`, and with it TFDS, the buckets that it lacks. Uses epath's internals.

With TensorFlow installed, epath hands `s3://` to it, and TensorFlow has no S3 file system.
"""

from __future__ import annotations

import contextlib
import errno
import functools
import importlib.util
import os
import sys
import threading
from collections.abc import Iterator
from typing import IO, TYPE_CHECKING, Any

from etils import epath
from etils.epath import backend, gpath, stat_utils

from sartorius_cassava_datasets.errors import UsageError

if TYPE_CHECKING:
    import tensorflow as tf
    from s3fs import S3FileSystem

# s3fs would read 50 MB ahead of every seek.
_READ_AHEAD_BYTES = 1 << 20
# A forked worker keeps its parent's client, since dropping it would close it, with a traceback.
_CLIENTS: dict[int, S3FileSystem] = {}
_KNOWN_BUCKETS: set[str] = set()


def _tensorflow_reads(path: str | os.PathLike[str]) -> bool:
    import tensorflow as tf

    scheme, separator, _ = os.fspath(path).partition("://")
    return not separator or scheme in tf.io.gfile.get_registered_schemes()


def require_tensorflow_reads(path: str | os.PathLike[str], instead: str = "") -> None:
    """Refuses a path for which TensorFlow has no file system.

    Call it before `tf.data` is given files: it would fail at the first batch.
    """
    if not _tensorflow_reads(path):
        raise UsageError(
            f"TensorFlow cannot read {path}, for it has no file system of that kind. Copy the "
            f"files to a local or gs:// folder, as with `aws s3 sync`{instead}."
        )


@contextlib.contextmanager
def _s3(path: epath.PathLike) -> Iterator[S3FileSystem]:
    """The S3 file system. Its failures become OSErrors that name the path."""
    import botocore.exceptions
    import s3fs

    try:
        # s3fs keeps one for each process. A cached listing would hide other machines' work.
        files = s3fs.S3FileSystem(use_listings_cache=False)
        _CLIENTS[os.getpid()] = files
        yield files
    except (botocore.exceptions.BotoCoreError, PermissionError) as error:
        raise OSError(
            f"Cannot reach {path}: {error}. Check your AWS credentials, and AWS_ENDPOINT_URL if "
            "the bucket is not at Amazon."
        ) from error


def no_such_bucket(path: str | os.PathLike[str]) -> FileNotFoundError:
    """The error for a path whose bucket does not exist."""
    bucket = "/".join(os.fspath(path).split("/")[:3])
    return FileNotFoundError(errno.ENOENT, "There is no such bucket. Check its spelling", bucket)


def _first_key(files: S3FileSystem, path: epath.PathLike, suffix: str) -> str | None:
    """The first key that starts with the path's and `suffix`. A right to that prefix is enough."""
    bucket, key, _ = files.split_path(os.fspath(path).rstrip("/"))
    prefix = key + suffix if key else ""
    try:
        listing = files.call_s3("list_objects_v2", Bucket=bucket, Prefix=prefix, MaxKeys=1)
    except FileNotFoundError:
        raise no_such_bucket(path) from None
    _KNOWN_BUCKETS.add(bucket)
    return next((f"s3://{bucket}/{entry['Key']}" for entry in listing.get("Contents", ())), None)


def _require_bucket(files: S3FileSystem, path: epath.PathLike) -> None:
    """Raises if the bucket does not exist. s3fs would report that as an absent key."""
    if files.split_path(os.fspath(path))[0] not in _KNOWN_BUCKETS:
        _first_key(files, path, "/")


class _S3Backend(backend._FileSystemSpecBackend):
    """epath's file operations on S3, through s3fs."""

    def fs(self, path: epath.PathLike) -> S3FileSystem:
        with _s3(path) as files:
            return files

    def open(self, path: epath.PathLike, mode: str) -> IO[Any]:
        with _s3(path) as files:
            if "r" not in mode:
                return files.open(path, mode)
            try:
                return files.open(path, mode, block_size=_READ_AHEAD_BYTES)
            except FileNotFoundError:
                _require_bucket(files, path)
                raise

    def exists(self, path: epath.PathLike) -> bool:
        with _s3(path) as files:
            try:
                if files.exists(path):
                    return True
            except PermissionError:
                # With a right to one prefix only, S3 will not say whether a key is absent.
                if _first_key(files, path, "/"):
                    return True
                with contextlib.suppress(PermissionError):  # The path is that prefix itself.
                    return _first_key(files, path, "") == os.fspath(path)
            _require_bucket(files, path)
            return False

    def isdir(self, path: epath.PathLike) -> bool:
        with _s3(path) as files:
            if files.isdir(path):
                return True
            _require_bucket(files, path)
            return False

    def listdir(self, path: epath.PathLike) -> list[str]:
        with _s3(path) as files:
            # Web consoles mark a folder with an empty object of its own name, and some servers
            # go on listing a folder whose last object is gone.
            folder = os.fspath(path).removeprefix("s3://").rstrip("/")
            listed = files.ls(path, detail=True)
            names = {e["name"] for e in listed if e["type"] == "file" or files.isdir(e["name"])}
            return sorted(n.rpartition("/")[2] for n in {n.rstrip("/") for n in names} - {folder})

    def makedirs(self, path: epath.PathLike, **_: object) -> None:
        """A bucket has no folders. s3fs would create the bucket, however it was misspelt."""
        with _s3(path) as files:
            _require_bucket(files, path)

    def mkdir(self, path: epath.PathLike, **_: object) -> None:
        pass

    # s3fs's own `copy`, `mv` and `rm` take brackets in a name for a pattern.
    def copy(self, path: epath.PathLike, dst: epath.PathLike, overwrite: bool) -> None:
        if not overwrite or not all(os.fspath(p).startswith("s3://") for p in (path, dst)):
            return super().copy(path, dst, overwrite)
        with _s3(dst) as files:
            files.cp_file(path, dst)

    def replace(self, path: epath.PathLike, dst: epath.PathLike) -> None:
        self.copy(path, dst, overwrite=True)
        self.remove(path)

    def remove(self, path: epath.PathLike) -> None:
        with _s3(path) as files:
            files.rm_file(path)

    def rmtree(self, path: epath.PathLike) -> None:
        with _s3(path) as files:
            for name in files.find(path):
                files.rm_file(name)

    def stat(self, path: epath.PathLike) -> stat_utils.StatResult:
        with _s3(path) as files:
            info = files.info(path)
        changed = int(info["LastModified"].timestamp()) if "LastModified" in info else 0
        folder = info["type"] == "directory"
        return stat_utils.StatResult(folder, info["size"], changed, None, None, None)


_S3_BACKEND = _S3Backend()


@epath.register_path_cls("s3://")
class S3Path(gpath.PosixGPath):
    """The class of `epath.Path("s3://...")`."""

    @property
    def _backend(self) -> backend.Backend:
        if "s3fs" in sys.modules or importlib.util.find_spec("s3fs"):
            return _S3_BACKEND
        if _tensorflow_reads(self):  # With the tensorflow-io plugin.
            return backend.tf_backend
        raise UsageError(f"{self} needs s3fs: pip install 'sartorius-cassava-datasets[s3]'")


def open_to_read(path: epath.Path) -> IO[bytes] | tf.io.gfile.GFile:
    """An object in a bucket, as a file that may be kept open."""
    if not (isinstance(path, gpath.PosixGPath) and isinstance(path._backend, backend._TfBackend)):
        return path.open("rb")
    import tensorflow as tf

    path.stat()  # Raises FileNotFoundError, where a GFile would raise TensorFlow's own, later.
    return tf.io.gfile.GFile(os.fspath(path), "rb")


def read_range(path: epath.Path, start: int, length: int) -> bytes:
    """Part of an object, without opening it anew each time."""
    if isinstance(path, S3Path) and path._backend is _S3_BACKEND:
        with _s3(path) as files:
            return bytes(files.cat_file(os.fspath(path), start=start, end=start + length))
    import tensorflow as tf

    try:
        file = _kept_open(os.fspath(path), os.getpid(), threading.get_ident())
        file.seek(start)
        return bytes(file.read(length))
    except tf.errors.NotFoundError:
        raise FileNotFoundError(errno.ENOENT, "There is no such object", os.fspath(path)) from None
    except tf.errors.OutOfRangeError:
        return b""


@functools.lru_cache(maxsize=256)
def _kept_open(path: str, process: int, thread: int) -> IO[bytes]:
    """An open object. It has a position, so each thread of each process has its own."""
    return open_to_read(epath.Path(path))
