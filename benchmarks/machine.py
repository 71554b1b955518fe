"""The hardware and library versions that the figures belong to."""

from __future__ import annotations

import importlib.metadata
import os
import platform
import re
from pathlib import Path

import psutil

_LIBRARIES = (
    "sartorius-cassava-datasets", "tensorflow", "tensorflow-datasets", "numpy", "pillow",
    "simplejpeg", "cykooz-resizer", "datasets", "webdataset", "torch",
    "opencv-python-headless", "nvidia-dali-cuda120", "spdl", "albumentations",
)  # fmt: skip


def cores() -> int:
    """Those that this process may use, so `taskset` limits every contender alike."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def describe() -> dict[str, str]:
    return {
        "Processor": f"{_processor()}, {cores()} cores",
        "Memory": f"{psutil.virtual_memory().total / 1e9:.0f} GB",
        "System": f"{platform.system()} {platform.machine()}",
        "Load before the run": f"{os.getloadavg()[0]:.1f}",
        "Python": platform.python_version(),
        "Libraries": ", ".join(f"{name} {_version(name)}" for name in _LIBRARIES),
    }


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return found[1] if found else platform.processor() or "unknown"


def _version(name: str) -> str:
    try:
        return importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:
        return "(not installed)"
