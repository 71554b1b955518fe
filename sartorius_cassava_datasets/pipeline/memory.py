"""How much memory a pipeline may fill with decoded images."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from sartorius_cassava_datasets.checks import whole_number

CACHE_SHARE = 0.25
"""Of the memory that the process may use. The model and the batches need the rest."""

_ASSUMED_MEMORY = 4 << 30
# How many of a job's processes run on this machine, as torchrun, Slurm and Open MPI say it.
_LOCAL_PROCESSES = ("LOCAL_WORLD_SIZE", "SLURM_NTASKS_PER_NODE", "OMPI_COMM_WORLD_LOCAL_SIZE")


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
