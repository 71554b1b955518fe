"""Keeps Python's garbage collector from freeing anything on the feed's threads.

An iterator that is freed waits for its callbacks, so on one of their threads it would wait forever.
A collection cannot be moved to another thread or called off, but it can be left nothing to free.
"""

from __future__ import annotations

import _thread
import functools
import gc
import itertools
import operator
import threading
import time
from typing import Any

_OLDEST = 2
_feeding_threads: set[int] = set()
_spared: list[list[Any]] = []


def spare_garbage_on_this_thread() -> None:
    if (thread := threading.get_ident()) != threading.main_thread().ident:
        _feeding_threads.add(thread)
    if _on_collection not in gc.callbacks:
        gc.callbacks.append(_on_collection)


def _on_collection(phase: str, info: dict[str, int]) -> None:
    if threading.get_ident() not in _feeding_threads:
        return
    if phase == "start":
        _spared.append(_all_but_tuples(info["generation"]))
    elif _spared:
        # `threading` takes locks, which the code that was interrupted may hold.
        _thread.start_new_thread(_free_elsewhere, (_spared.pop(), info["generation"]))


def _all_but_tuples(generation: int) -> list[Any]:
    """Holding a tuple that another thread is still building makes that thread fail.

    Tuples alone form no cycle, so they need no holding.
    """
    found: list[Any] = []
    kept: list[Any] = []
    objects = itertools.chain.from_iterable(map(gc.get_objects, range(generation + 1)))
    wanted = map(operator.is_not, map(type, found), itertools.repeat(tuple))
    steps: list[Any] = [
        functools.partial(found.extend, objects),
        functools.partial(kept.extend, itertools.compress(found, wanted)),
        found.clear,
    ]
    list(map(operator.call, steps))  # With no bytecode between them, no other thread gets a turn.
    return kept


def _free_elsewhere(spared: list[Any], generation: int) -> None:
    _feeding_threads.discard(threading.get_ident())  # A finished thread's number is used again.
    spared.clear()
    # Younger garbage has moved up a generation, and the oldest has no later chance.
    if generation == _OLDEST:
        time.sleep(0.01)  # For the collection that started this thread to end.
        gc.collect()
