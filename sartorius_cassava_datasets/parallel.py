"""Runs one function over many tasks. The same tasks run on threads here or on Beam."""

from __future__ import annotations

import collections
import concurrent.futures
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol, TypeVar

from tqdm.auto import tqdm

Task = TypeVar("Task")
Result = TypeVar("Result")

# Past this, threads wait for the interpreter's lock and only add memory.
_MOST_THREADS = 16


class Runner(Protocol):
    def map(
        self, function: Callable[[Task], Result], tasks: Sequence[Task], scratch: str
    ) -> Iterator[Result]:
        """Yields the results in the order of the tasks. `scratch` is a folder that it may use."""


def default_workers() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MOST_THREADS)


class ThreadRunner:
    """Threads suffice, since the codecs release the interpreter's lock. Unlike processes, they
    start at once, work in notebooks and need no `__main__` guard in the user's script."""

    def __init__(self, workers: int | None = None) -> None:
        self._workers = workers or default_workers()

    def map(
        self, function: Callable[[Task], Result], tasks: Sequence[Task], scratch: str = ""
    ) -> Iterator[Result]:
        pool = concurrent.futures.ThreadPoolExecutor(self._workers)
        try:
            pending = collections.deque(pool.submit(function, task) for task in tasks)
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)


def progress_bar(description: str, total: int, unit: str) -> Any:
    """A bar on stderr, shown only to a terminal or a notebook."""
    return tqdm(desc=description, total=total, unit=f" {unit}", disable=None, leave=False)
