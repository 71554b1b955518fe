"""A lock between processes that the system frees when its holder dies.

The `filelock` library leaves its file behind, and a refused build must write nothing.
"""

from __future__ import annotations

import contextlib
import errno
import os
import sys
import time
from collections.abc import Iterator

from etils import epath

from sartorius_cassava_datasets.formats.paths import is_local

_POLL_SECONDS = 0.05
_NO_LOCKS_HERE = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)


@contextlib.contextmanager
def exclusive_lock(path: epath.Path, *, wait: bool) -> Iterator[None]:
    """Holds the lock, or raises BlockingIOError if told not to wait. A bucket has no locks."""
    if not is_local(path):
        yield
        return
    announced = False
    while (descriptor := _try_lock(path)) is None:
        if not wait:
            raise BlockingIOError(f"{path} is locked")
        if not announced:
            print(f"Waiting for another build in {path.parent} to end.", file=sys.stderr)
            announced = True
        time.sleep(_POLL_SECONDS)
    try:
        yield
    finally:
        if sys.platform == "win32":  # Windows cannot delete an open file.
            os.close(descriptor)
        with contextlib.suppress(OSError):
            os.unlink(path)
        if sys.platform != "win32":
            os.close(descriptor)


def _try_lock(path: epath.Path) -> int | None:
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        descriptor = os.open(path, os.O_CREAT | os.O_RDWR, 0o666)
    except FileNotFoundError:  # A failed build has just removed the folder.
        return None
    try:
        _lock(descriptor)
        # The last holder may have deleted the file between our opening and locking it.
        if os.path.samestat(os.fstat(descriptor), os.stat(path)):
            return descriptor
    except (BlockingIOError, PermissionError, FileNotFoundError):
        pass
    except OSError as error:
        if error.errno in _NO_LOCKS_HERE:
            return descriptor
        os.close(descriptor)
        raise
    os.close(descriptor)
    return None


def _lock(descriptor: int) -> None:
    if sys.platform == "win32":
        import msvcrt

        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
    else:
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
