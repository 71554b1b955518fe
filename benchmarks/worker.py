"""The inside of one run: `python -m benchmarks.worker REQUEST.json` calls one function."""

from __future__ import annotations

import contextlib
import importlib
import json
import os
import resource
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

Result = dict[str, Any]

PACKAGE = "sartorius_cassava_datasets"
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


def time_batches(
    batches: Iterable[Any],
    check: Callable[[Any], None],
    *,
    batch_size: int,
    epoch: int,
    warm_up: float,
    seconds: float,
    fill_cache: bool = False,
) -> Result:
    """Takes batches for at least `seconds`, and then on to the end of a whole number of epochs.

    Nothing gets a head start from the warm-up. The consumer never pauses, so queues of finished
    batches are empty; and after whole epochs, buffers of records are as full as they were before.
    With `fill_cache`, the warm-up begins with a whole epoch.
    """
    iterator = iter(batches)
    check(next(iterator))
    for _ in range(epoch // batch_size if fill_cache else 0):
        next(iterator)
    warm_at = time.perf_counter() + warm_up
    while time.perf_counter() < warm_at:
        next(iterator)
    images = 0
    with stopwatch() as result:
        deadline = time.perf_counter() + seconds
        while True:
            batch = next(iterator)
            images += batch_size
            if images % epoch < batch_size and time.perf_counter() >= deadline:
                break
    check(batch)
    return {**result, "images": images}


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
