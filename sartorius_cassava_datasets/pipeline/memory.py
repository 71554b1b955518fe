"""How much memory a pipeline may fill with decoded images, and the loader's use of it."""

from __future__ import annotations

import collections
import contextlib
import math
import os
import weakref
from collections.abc import Hashable, Iterator
from pathlib import Path

import numpy as np

from sartorius_cassava_datasets.checks import whole_number
from sartorius_cassava_datasets.tasks.task import Example

CACHE_SHARE = 0.25
"""Of the memory that the process may use. The model and the batches need the rest."""

_RECORD_OVERHEAD = 1 << 10
"""About what Python's objects add to a cached record's pixels."""
_ALIGNMENT = 64
_WORTH_KEEPING = 1 << 20
_MOST_FREE_BUFFERS = 6
_ASSUMED_MEMORY = 4 << 30
# How many of a job's processes run on this machine, as torchrun, Slurm and Open MPI say it.
_LOCAL_PROCESSES = ("LOCAL_WORLD_SIZE", "SLURM_NTASKS_PER_NODE", "OMPI_COMM_WORLD_LOCAL_SIZE")
_SHARING: weakref.WeakValueDictionary[int, DecodedCache] = weakref.WeakValueDictionary()
"""The caches that were given no size. They have one budget between them."""


def cache_budget(cache_bytes: int | None) -> int:
    """The bytes that a cache may hold. None is `CACHE_SHARE`, split among this machine's ranks."""
    if cache_bytes is not None:
        return whole_number("cache_bytes", cache_bytes, 0)
    return int(usable_memory() * CACHE_SHARE) // _local_processes()


def usable_memory(root: Path = Path("/")) -> int:
    """The machine's memory, or the limit of this process's container or job if that is lower."""
    try:
        physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    except (AttributeError, OSError, ValueError):  # Windows has no sysconf.
        physical = _ASSUMED_MEMORY
    return min([physical, *_cgroup_limits(root)])


def _cgroup_limits(root: Path) -> Iterator[int]:
    """Those of this process's control group and of each one above it, in both versions."""
    try:
        lines = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    for line in lines:
        _, controllers, group = line.split(":", 2)
        if not controllers:
            mount, files = root / "sys/fs/cgroup", ["memory.max", "memory.high"]
        elif "memory" in controllers.split(","):
            mount, files = root / "sys/fs/cgroup/memory", ["memory.limit_in_bytes"]
        else:
            continue
        # A container may see its own group at the top of the mount, whatever its path says.
        path = Path(group.lstrip("/"))
        for folder in (path, *path.parents):
            for file in files:
                with contextlib.suppress(OSError, ValueError):  # "max" stands for no limit.
                    yield int((mount / folder / file).read_text())


def _local_processes() -> int:
    for name in _LOCAL_PROCESSES:
        if (count := os.environ.get(name, "")).isdigit():
            return max(int(count), 1)
    # Lightning's own launcher sets only the size of the whole job.
    if "LOCAL_RANK" in os.environ and (count := os.environ.get("WORLD_SIZE", "")).isdigit():
        return max(int(count), 1)
    return 1


class DecodedCache:
    """Decoded records, kept from one epoch to the next.

    What came first stays. Each epoch reads every record once, so evicting the oldest would miss
    every time, where a part that stays hits in proportion. It takes no lock, which a fork could
    copy while it is held, and so may pass its budget by a record for each thread.
    """

    def __init__(self, cache_bytes: int | None) -> None:
        self._budget = self._limit = cache_budget(cache_bytes)
        self._records: dict[Hashable, Example] = {}
        self._shares = cache_bytes is None
        self.bytes = 0
        if self._shares:
            _SHARING[id(self)] = self

    def __bool__(self) -> bool:
        return self._limit > 0

    def split_among(self, processes: int) -> None:
        """Keeps to its part of the budget, where several processes each have a copy of it."""
        self._limit = self._budget // processes

    def get(self, key: Hashable) -> Example | None:
        return self._records.get(key)

    def has_room(self, size: int) -> bool:
        used = self.bytes
        if self._shares:
            caches = [reference() for reference in _SHARING.valuerefs()]
            used = sum(cache.bytes for cache in caches if cache is not None)
        return used + size + _RECORD_OVERHEAD <= self._limit

    def add(self, key: Hashable, record: Example) -> None:
        size = _bytes_of(record)
        if self.has_room(size) and self._records.setdefault(key, record) is record:
            self.bytes += size + _RECORD_OVERHEAD


def _bytes_of(value: object) -> int:
    if isinstance(value, dict):
        return sum(map(_bytes_of, value.values()))
    if not isinstance(value, np.ndarray):
        return 0
    # An array that lies within its record keeps all of that alive.
    owner = value.base.obj if isinstance(value.base, memoryview) else value.base
    return len(owner) if isinstance(owner, bytes) else value.nbytes


class BufferPool:
    """Memory for batches. The system clears every page that it hands out, so this uses it again.

    Memory comes back only when nothing refers to its array, or to any view or tensor of it.
    """

    def __init__(self) -> None:
        self._free: collections.deque[np.ndarray] = collections.deque(maxlen=_MOST_FREE_BUFFERS)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        """An array that is aligned, so that TensorFlow and JAX take it over without a copy."""
        count = math.prod(shape)
        if count * dtype.itemsize < _WORTH_KEEPING:
            return np.empty(shape, dtype)
        memory = self._take(count * dtype.itemsize + _ALIGNMENT)
        # Through a memoryview, so that NumPy has every slice keep this array alive.
        array = np.frombuffer(memory.data, dtype, count, -memory.ctypes.data % _ALIGNMENT)
        weakref.finalize(array, _give_back, weakref.ref(self._free), memory).atexit = False
        return array.reshape(shape)

    def _take(self, size: int) -> np.ndarray:
        with contextlib.suppress(IndexError):  # Another thread may have taken the last.
            for _ in range(len(self._free)):
                if (memory := self._free.popleft()).size == size:
                    return memory
                self._free.append(memory)
        return np.empty(size, np.uint8)


def _give_back(pool: weakref.ref[collections.deque[np.ndarray]], memory: np.ndarray) -> None:
    if (free := pool()) is not None:
        free.append(memory)
