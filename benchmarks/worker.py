"""The inside of one run: `python -m benchmarks.worker REQUEST.json` calls one function."""

from __future__ import annotations

import contextlib
import importlib
import itertools
import json
import os
import resource
import signal
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import psutil

from benchmarks.machine import cores

Result = dict[str, Any]

PACKAGE = "sartorius_cassava_datasets"
_LEAST_BATCHES_A_CORE = 3
_MAXRSS_UNIT = 1 if sys.platform == "darwin" else 1024


def expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise AssertionError(f"{what}: {found!r}, where {wanted!r} was expected")


def folder_bytes(folder: str | Path) -> int:
    return sum(path.stat().st_size for path in Path(folder).rglob("*") if path.is_file())


@contextlib.contextmanager
def stopwatch() -> Iterator[Result]:
    """Fills in the result on the way out, so that later checks count for neither time nor peak."""
    result: Result = {}
    start, processor_start = time.perf_counter(), time.process_time()
    yield result
    result["seconds"] = time.perf_counter() - start
    result["main_process_cpu_seconds"] = time.process_time() - processor_start
    result["stopped_at"] = time.time()
    result["peak_bytes"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _MAXRSS_UNIT


def _wait_for_turn() -> None:
    """Stops this process and its workers, until `running.Process.take_turn` lets them go on."""
    workers = psutil.Process().children(recursive=True)
    for worker in workers:
        worker.suspend()
    # To this thread: another one might take the signal, and this one would run on for a moment.
    signal.raise_signal(signal.SIGSTOP)
    for worker in workers:
        worker.resume()


def time_batches(
    batches: Iterable[Any],
    check: Callable[[Any], None],
    *,
    batch_size: int,
    warm_up: float,
    seconds: float,
    turns: int,
    skip: int = 0,
    multiple: int = 1,
) -> Result:
    """Takes batches for `turns` turns of at least `seconds`, and gives a result for each.

    Nothing gets a head start: the consumer never pauses, and between turns every thread and worker
    is stopped, so no queue of batches fills. The warm-up first takes `skip` images, and a turn
    ends on a `multiple` of images.
    """
    iterator = iter(batches)

    def take(seconds: float, multiple: int) -> int:
        deadline = time.perf_counter() + seconds
        # Workers finish their batches at about the same moment, so a turn needs several from each.
        least = _LEAST_BATCHES_A_CORE * cores() if seconds else 1
        for count in itertools.count(1):
            next(iterator)
            is_whole = count * batch_size % multiple < batch_size
            if count >= least and is_whole and time.perf_counter() >= deadline:
                break
        return count * batch_size

    check(next(iterator))
    for _ in range(skip // batch_size):
        next(iterator)
    take(warm_up, multiple=1)
    results = []
    for _ in range(turns):
        _wait_for_turn()
        with stopwatch() as result:
            result["images"] = take(seconds, multiple)
        results.append(result)
    _wait_for_turn()
    check(next(iterator))
    # Private pages, or those that forked workers share would count once for each.
    workers = sum(child.memory_full_info().uss for child in psutil.Process().children(True))
    for result in results:
        result["peak_bytes"] += workers
    return {"turns": results}


def _expect_package_from(folder: Path) -> None:
    """Every module, because an editable install supplies those that an earlier release lacks."""
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == PACKAGE and folder not in Path(module.__file__ or "").parents:
            raise AssertionError(f"{name} was imported from {module.__file__}, not from {folder}")


def main(request_file: Path) -> None:
    request = json.loads(request_file.read_bytes())
    if limit := request["open_files"]:
        resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))
    sys.path.insert(0, request["checkout"])
    module, function = request["function"].split(":")
    result = getattr(importlib.import_module(f"benchmarks.{module}"), function)(
        **request["arguments"]
    )
    _expect_package_from(Path(request["checkout"], PACKAGE))
    request_file.with_name("result.json").write_text(json.dumps(result or {}))


def main_with_log(folder: Path) -> None:
    """For a forked process, which would write to its parent's streams."""
    with (folder / "log").open("wb") as log:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(log.fileno(), stream.fileno())
    main(folder / "request.json")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
