"""Runs one function over many tasks. The same tasks run on threads here or on Beam."""

from __future__ import annotations

import collections
import concurrent.futures
import contextlib
import functools
import math
import os
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Protocol, TypeVar

import numpy as np
from tqdm.auto import tqdm

Item = TypeVar("Item")
Result = TypeVar("Result")

# Past this, threads wait for the interpreter's lock and only add memory.
_MOST_THREADS = 16
_MOST_BATCHES = 256
_OWN_CGROUPS = Path("/proc/self/cgroup")
_CGROUPS = Path("/sys/fs/cgroup")


class Runner(Protocol):
    """Something that calls a function on many tasks at once."""

    def map(
        self, function: Callable[[Item], Result], tasks: Sequence[Item], scratch: str
    ) -> Generator[Result, None, None]:
        """Yields the results in the order of the tasks. `scratch` is a folder that it may use."""


def usable_cores() -> int:
    """The cores that this process may use: its CPU affinity, within its cgroups' quotas."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min([cores or 1, *_quotas()])


def _quotas() -> Iterator[int]:
    """The quota of this process's cgroup and of each one above it, in cgroup versions 2 and 1."""
    if not _OWN_CGROUPS.exists():
        return
    for line in _OWN_CGROUPS.read_text().splitlines():
        _, controllers, name = line.split(":", 2)
        files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        group = Path(name.lstrip("/"))
        for folder in (_CGROUPS / controllers / part for part in (group, *group.parents)):
            with contextlib.suppress(OSError, ValueError):  # No such file, or "max".
                text = " ".join((folder / file).read_text() for file in files)
                quota, period = map(int, text.split())
                if quota > 0:
                    yield math.ceil(quota / period)


def default_workers() -> int:
    """The number of threads to use where the user has not said."""
    return min(usable_cores(), _MOST_THREADS)


class ThreadRunner:
    """A `Runner` on threads, which suffice since the codecs release the interpreter's lock.

    Unlike processes, they start at once, work in notebooks and need no `__main__` guard in the
    user's script.
    """

    def __init__(self, workers: int | None = None) -> None:
        self.workers = workers or default_workers()

    def map(
        self, function: Callable[[Item], Result], tasks: Iterable[Item], scratch: str = ""
    ) -> Generator[Result, None, None]:
        return self._map(function, tasks, ahead=math.inf)

    def map_ahead(
        self, function: Callable[[Item], Result], tasks: Iterable[Item]
    ) -> Generator[Result, None, None]:
        """`map` for large results: it runs only a few tasks ahead of the one that was taken."""
        return self._map(function, tasks, ahead=2 * self.workers)

    def _map(
        self, function: Callable[[Item], Result], tasks: Iterable[Item], ahead: float
    ) -> Generator[Result, None, None]:
        pool = concurrent.futures.ThreadPoolExecutor(self.workers)
        pending: collections.deque[concurrent.futures.Future[Result]] = collections.deque()
        try:
            for task in tasks:
                pending.append(pool.submit(function, task))
                if len(pending) > ahead:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)


def map_in_batches(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Maps on threads, where one item, such as a file's header, takes less time than a task."""
    step = len(items) // _MOST_BATCHES + 1
    batches = [items[start : start + step] for start in range(0, len(items), step)]
    results = ThreadRunner().map(lambda batch: list(map(function, batch)), batches)
    return [result for batch in results for result in batch]


@functools.cache
def keep_image_buffers_mapped() -> None:
    """Makes the allocator reuse the memory of large arrays.

    glibc unmaps each image-sized buffer until it has once freed a larger one. Touching fresh pages
    for every image then takes a quarter of a build's time.
    """
    np.empty(30 << 20, np.uint8)


def progress_bar(description: str, total: int, unit: str) -> tqdm:
    """A bar on stderr, shown only to a terminal or a notebook."""
    return tqdm(desc=description, total=total, unit=f" {unit}", disable=None, leave=False)
