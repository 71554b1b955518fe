"""Runs one function in a fresh process, and watches the memory of its whole process tree.

This process imports no large library: Linux starts a child's peak memory at its parent's.
"""

from __future__ import annotations

import contextlib
import dataclasses
import importlib.util
import json
import multiprocessing.connection
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

import psutil

from benchmarks import worker
from benchmarks.worker import Result

ROOT = Path(__file__).resolve().parent.parent
OUTPUT = "<output>"
"""As an argument, stands for an empty folder that is deleted after the run."""

_SAMPLE_SECONDS = 0.5
_POLL_SECONDS = 0.02
_ENVIRONMENT = {
    "CUDA_VISIBLE_DEVICES": "",
    "HF_DATASETS_DISABLE_PROGRESS_BARS": "1",
    "HF_DATASETS_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "NO_ALBUMENTATIONS_UPDATE": "1",
    "TF_CPP_MIN_LOG_LEVEL": "3",
}
_FORK_SERVER = multiprocessing.get_context("forkserver")
_FORK_SERVER.set_forkserver_preload(["tensorflow", "tensorflow_datasets.public_api"])
# Starting one process reads the exit status of the others, which can be read only once.
_FORK_LOCK = threading.Lock()

Wait = Callable[[float], int | None]
"""Waits some seconds for a process, and gives its exit status if it has ended."""


class RunFailed(Exception):
    """A contender crashed, or its output was wrong."""


@dataclasses.dataclass(frozen=True)
class Contender:
    name: str
    function: str
    """Such as "contenders.scd_builds:build", within this package."""
    arguments: Mapping[str, Any]
    needs: tuple[str, ...] = ()
    """Optional libraries, without which it is reported as skipped."""
    open_files: int | None = None
    checkout: Path = ROOT
    """Where it imports this package from."""
    forked: bool = False
    """Whether it is forked from a process that has only imported TensorFlow and TFDS, to save time.
    Its peak memory then leaves out the pages of TensorFlow's code that only the import touches."""

    def missing(self) -> list[str]:
        return [name for name in self.needs if not _is_installed(name)]


def _is_installed(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except ModuleNotFoundError:  # The parent of a dotted name.
        return False


class Process:
    """A contender at work. Leaving its context kills what is left of it, and deletes its output."""

    def __init__(self, contender: Contender, scratch: Path) -> None:
        self._name = contender.name
        self._folder = Path(tempfile.mkdtemp(dir=scratch))
        (output := self._folder / "output").mkdir()
        arguments = {
            key: output if value == OUTPUT else value for key, value in contender.arguments.items()
        }
        request = {**vars(contender), "arguments": arguments}
        (self._folder / "request.json").write_text(json.dumps(request, default=os.fspath))
        self._started_at = time.time()
        pid, self._wait = (_fork if contender.forked else _start)(self._folder)
        self._process = psutil.Process(pid)

    def __enter__(self) -> Process:
        return self

    def __exit__(self, *exception: object) -> None:
        with contextlib.suppress(psutil.Error):
            for process in (*self._process.children(recursive=True), self._process):
                process.kill()
        self._wait(_SAMPLE_SECONDS)
        shutil.rmtree(self._folder)

    def is_waiting(self) -> bool:
        """Whether it has stopped to wait for its turn, as `worker.time_batches` does."""
        if (status := self._wait(0)) is not None:
            raise self._failure(status)
        with contextlib.suppress(psutil.NoSuchProcess):
            return self._process.status() == psutil.STATUS_STOPPED
        return False

    def resume(self) -> None:
        with contextlib.suppress(psutil.NoSuchProcess):  # The next wait tells how it ended.
            self._process.resume()

    def take_turn(self) -> None:
        self.resume()
        wait_for_all_but([self], 0)

    def result(self) -> Result:
        """What the function returns. A timed result gains `whole_seconds`, start-up included."""
        samples = []
        while (status := self._wait(_SAMPLE_SECONDS)) is None:
            with contextlib.suppress(psutil.Error):
                samples.append((time.time(), _tree_bytes(self._process)))
        if status:
            raise self._failure(status)
        result: Result = json.loads((self._folder / "result.json").read_bytes())
        if stopped_at := result.pop("stopped_at", None):
            result["whole_seconds"] = stopped_at - self._started_at
            peaks = [size for moment, size in samples if moment <= stopped_at]
            result["peak_bytes"] = max([result["peak_bytes"], *peaks])
        return result

    def _failure(self, status: int) -> RunFailed:
        tail = (self._folder / "log").read_text(errors="replace")[-3000:]
        return RunFailed(f"{self._name} ended with status {status}:\n{tail}")


def wait_for_all_but(processes: Collection[Process], busy: int) -> None:
    """Waits until all but `busy` of the processes wait for their turn."""
    while sum(not process.is_waiting() for process in processes) > busy:
        time.sleep(_POLL_SECONDS)


def run(contender: Contender, scratch: Path) -> Result:
    with Process(contender, scratch) as process:
        return process.result()


def _start(folder: Path) -> tuple[int, Wait]:
    with (folder / "log").open("wb") as log:
        process = subprocess.Popen(
            [sys.executable, "-m", "benchmarks.worker", str(folder / "request.json")],
            cwd=ROOT,
            env={**os.environ, **_ENVIRONMENT, "HF_HOME": str(folder / "hf")},
            stdout=log,
            stderr=subprocess.STDOUT,
        )

    def wait(seconds: float) -> int | None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(seconds)
        return process.returncode

    return process.pid, wait


def _fork(folder: Path) -> tuple[int, Wait]:
    os.environ.update(_ENVIRONMENT)  # For the server, which the first call starts.
    process = _FORK_SERVER.Process(target=worker.main_with_log, args=(folder,))
    with _FORK_LOCK:
        process.start()

    def wait(seconds: float) -> int | None:
        multiprocessing.connection.wait([process.sentinel], seconds)
        with _FORK_LOCK:
            return process.exitcode

    assert process.pid
    return process.pid, wait


def _tree_bytes(process: psutil.Process) -> int:
    """0 for a lone process, which reports its own exact peak."""
    children = process.children(recursive=True)
    if not children:
        return 0
    if sys.platform != "linux":
        return sum(each.memory_info().rss for each in (process, *children))
    # Proportional sizes, or the pages that forked workers share would count once for each.
    return sum(each.memory_full_info().pss for each in (process, *children))
