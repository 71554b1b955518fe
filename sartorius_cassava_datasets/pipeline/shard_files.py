"""Shards stay open while batches overlap, since each system call hands over Python's lock.

They close when the feed rests: a finished pipeline must hold no deleted dataset's disk space.
"""

from __future__ import annotations

import os
import weakref
from collections.abc import Hashable

from sartorius_cassava_datasets.io.paths import read_range

# Well within the 256 that macOS allows a process. Windows cannot read at an offset.
_MOST_OPEN = 64 if hasattr(os, "pread") else 0
_in_use: weakref.WeakValueDictionary[Hashable, ShardFiles] = weakref.WeakValueDictionary()


class ShardFiles:
    """Its files close when nothing refers to it any more."""

    def __init__(self) -> None:
        self._open: dict[str, int] = {}

    def read_range(self, path: str, start: int, length: int) -> bytes:
        """As `paths.read_range`, for local files."""
        file = self._open.get(path)
        if file is None and len(self._open) * len(_in_use) < _MOST_OPEN:
            file = self._open[path] = os.open(path, os.O_RDONLY)
            weakref.finalize(self, os.close, file).atexit = False
        data = b"" if file is None else os.pread(file, length, start)
        return data if len(data) == length else read_range(path, start, length)


def shard_files(reader: Hashable) -> ShardFiles:
    """Those that this reader has in use, or new ones."""
    return _in_use.setdefault(reader, ShardFiles())
