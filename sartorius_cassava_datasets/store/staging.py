"""Builds beside the old copy and swaps, so that a prepared folder is always whole."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import json
import os
import sys
from collections.abc import Iterator

from etils import epath

from sartorius_cassava_datasets.formats.paths import is_local
from sartorius_cassava_datasets.store.locking import exclusive_lock
from sartorius_cassava_datasets.store.manifest import MANIFEST

_STAGING = ".building"
_LOCK = ".lock"
_MOVING = "moving.json"
_CANNOT_WRITE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES)
# Readers find the shards through these, so they go last.
_ENTRY_FILES = ("dataset_info.json", MANIFEST)


@contextlib.contextmanager
def staging_area(dataset_dir: epath.Path) -> Iterator[epath.Path]:
    """Waits until nobody else builds this dataset, and gives an empty folder to build in."""
    created = [folder for folder in (dataset_dir, *dataset_dir.parents[:2]) if not folder.exists()]
    try:
        with exclusive_lock(dataset_dir / _LOCK, wait=True):
            _clear(dataset_dir)
            try:
                (dataset_dir / _STAGING).mkdir(parents=True)
                yield dataset_dir / _STAGING
            finally:
                _clear(dataset_dir)
    except OSError as error:
        if error.errno not in _CANNOT_WRITE:
            raise
        raise OSError(
            error.errno,
            f"Cannot write in {dataset_dir}: {error.strerror}. What was prepared there is whole. "
            "Make room, or choose a data_dir that you may write to.",
        ) from error
    finally:
        for folder in created if is_local(dataset_dir) else ():
            with contextlib.suppress(OSError):
                os.rmdir(folder)  # Only succeeds if the build failed and left it empty.


def clear_remains(dataset_dir: epath.Path) -> None:
    """Tidies up after a killed build, unless one is running or the folder is read-only."""
    # Without a lock, as in a bucket, the remains could be another machine's work in progress.
    if is_local(dataset_dir) and any((dataset_dir / n).exists() for n in (_STAGING, _LOCK)):
        with contextlib.suppress(OSError), exclusive_lock(dataset_dir / _LOCK, wait=False):
            _clear(dataset_dir)


def _clear(dataset_dir: epath.Path) -> None:
    staging = dataset_dir / _STAGING
    if staging.exists():
        if (staging / _MOVING).exists():
            _finish_moving(staging)
        staging.rmtree()


def publish(staged: epath.Path, final: epath.Path, staging: epath.Path) -> None:
    """Puts the folder `staged`, which is in `staging`, in the place of `final`."""
    final.parent.mkdir(parents=True, exist_ok=True)
    if is_local(final):
        if not final.exists():
            os.rename(staged, final)
            return
        if exchange(staged, final):
            return
    # Windows, NFS and buckets cannot swap folders. There the new shards, whose names differ from
    # the old ones', go in first, and this note lets the next run finish the move.
    note = {
        "staged": staged.relative_to(staging).as_posix(),
        "final": final.relative_to(staging.parent).as_posix(),
        "files": [path.name for path in staged.iterdir()],
    }
    write_atomically(staging / _MOVING, json.dumps(note).encode())
    _finish_moving(staging)


def _finish_moving(staging: epath.Path) -> None:
    note = json.loads((staging / _MOVING).read_bytes())
    staged, final = staging / note["staged"], staging.parent / note["final"]
    final.mkdir(parents=True, exist_ok=True)
    for name in sorted(note["files"], key=lambda n: (n in _ENTRY_FILES, "tfrecord" not in n, n)):
        if (staged / name).exists():
            (staged / name).replace(final / name)
    for path in list(final.iterdir()):
        if path.name not in note["files"] and not path.is_dir():
            path.unlink()
    (staging / _MOVING).unlink()


def exchange(first: epath.Path, second: epath.Path) -> bool:
    """Swaps two folders in one step, and says whether the system could."""
    if sys.platform == "win32":
        return False
    libc, one, other = ctypes.CDLL(None), os.fsencode(first), os.fsencode(second)
    at_cwd, swap = -100, 2  # AT_FDCWD; RENAME_EXCHANGE on Linux and RENAME_SWAP on macOS.
    if hasattr(libc, "renameat2"):
        return libc.renameat2(at_cwd, one, at_cwd, other, swap) == 0
    return hasattr(libc, "renamex_np") and libc.renamex_np(one, other, swap) == 0


def write_atomically(path: epath.Path, data: bytes) -> None:
    partial = path.with_name(f"{path.name}.part")
    partial.write_bytes(data)
    partial.replace(path)
