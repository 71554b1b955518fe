"""Runs one function in a fresh process, and watches the memory of its whole process tree.

This process imports no large library: Linux starts a child's peak memory at its parent's.
"""

from __future__ import annotations

import contextlib
import dataclasses
import importlib.util
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import psutil

from benchmarks.worker import Result

ROOT = Path(__file__).resolve().parent.parent
OUTPUT = "<output>"
"""As an argument, stands for an empty folder that is deleted after the run."""

_SAMPLE_SECONDS = 0.5
_ENVIRONMENT = {
    "CUDA_VISIBLE_DEVICES": "",
    "HF_DATASETS_DISABLE_PROGRESS_BARS": "1",
    "HF_DATASETS_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "TF_CPP_MIN_LOG_LEVEL": "3",
}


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

    def missing(self) -> list[str]:
        return [name for name in self.needs if importlib.util.find_spec(name) is None]


def run(contender: Contender, scratch: Path) -> Result:
    """Returns the function's result. A timed one gains `whole_seconds`, start-up included."""
    with tempfile.TemporaryDirectory(dir=scratch) as name:
        folder = Path(name)
        (output := folder / "output").mkdir()
        arguments = {
            key: output if value == OUTPUT else value for key, value in contender.arguments.items()
        }
        request = {**vars(contender), "arguments": arguments}
        (folder / "request.json").write_text(json.dumps(request, default=os.fspath))
        started_at = time.time()
        with (folder / "log").open("wb") as log:
            process = psutil.Popen(
                [sys.executable, "-m", "benchmarks.worker", str(folder / "request.json")],
                cwd=ROOT,
                env={**os.environ, **_ENVIRONMENT, "HF_HOME": str(folder / "hf")},
                stdout=log,
                stderr=subprocess.STDOUT,
            )
            samples = _watch(process)
        if process.returncode:
            tail = (folder / "log").read_text(errors="replace")[-3000:]
            raise RunFailed(f"{contender.name} ended with status {process.returncode}:\n{tail}")
        result: Result = json.loads((folder / "result.json").read_bytes())
    if stopped_at := result.pop("stopped_at", None):
        result["whole_seconds"] = stopped_at - started_at
        peaks = [size for moment, size in samples if moment <= stopped_at]
        result["peak_bytes"] = max([result["peak_bytes"], *peaks])
    return result


def _watch(process: psutil.Popen) -> list[tuple[float, int]]:
    samples = []
    try:
        while True:
            try:
                process.wait(_SAMPLE_SECONDS)
                return samples
            except psutil.TimeoutExpired:
                with contextlib.suppress(psutil.Error):
                    samples.append((time.time(), _tree_bytes(process)))
    except BaseException:
        with contextlib.suppress(psutil.Error):
            for each in (*process.children(recursive=True), process):
                each.kill()
        raise


def _tree_bytes(process: psutil.Process) -> int:
    """0 for a lone process, which reports its own exact peak."""
    children = process.children(recursive=True)
    if not children:
        return 0
    if sys.platform != "linux":
        return sum(each.memory_info().rss for each in (process, *children))
    # Proportional sizes, or the pages that forked workers share would count once for each.
    return sum(each.memory_full_info().pss for each in (process, *children))
