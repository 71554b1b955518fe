"""What the loader asks of PyTorch, JAX and Keras. It looks only at those that are imported."""

from __future__ import annotations

import os
import sys
from typing import TYPE_CHECKING

from sartorius_cassava_datasets.pipeline.hosts import Host

if TYPE_CHECKING:
    import keras

_MOST_RANKS, _MOST_WORKERS = 64, 256


def torch_dataset_class() -> type | None:
    return getattr(sys.modules.get("torch.utils.data"), "IterableDataset", None)


def keras_dataset_class() -> type[keras.utils.PyDataset] | None:
    return getattr(getattr(sys.modules.get("keras"), "utils", None), "PyDataset", None)


def launched_host() -> Host | None:
    """This process's rank in a job of PyTorch's or JAX's, or None if there is no such job yet."""
    torch = sys.modules.get("torch.distributed")
    if torch and torch.is_available() and torch.is_initialized():
        return Host(torch.get_rank(), torch.get_world_size())
    # torchrun sets these before the script has joined its process group.
    rank, size = os.environ.get("RANK", ""), os.environ.get("WORLD_SIZE", "")
    if rank.isdigit() and size.isdigit():
        return Host(int(rank), int(size))
    jax = sys.modules.get("jax")
    if jax and hasattr(jax, "distributed") and jax.distributed.is_initialized():
        return Host(jax.process_index(), jax.process_count())
    return None


def data_loader_worker() -> Host | None:
    """This process among the workers of a PyTorch `DataLoader`, if it is one."""
    data = sys.modules.get("torch.utils.data")
    worker = data.get_worker_info() if data else None
    return Host(worker.id, worker.num_workers) if worker else None


class WorkerPasses:
    """Counts the passes that the workers of a `DataLoader` begin, in memory that they share.

    Each gets a fresh copy of the loader for every pass, so all would repeat the first epoch. A
    worker counts in a cell of its own, and so needs no lock. So does each rank that was spawned
    with the same loader.
    """

    def __init__(self) -> None:
        self._counts = None
        if torch_dataset_class() is not None:
            torch = sys.modules["torch"]
            shape = _MOST_RANKS, _MOST_WORKERS
            self._counts = torch.zeros(shape, dtype=torch.int32, device="cpu").share_memory_()

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        if self._counts is not None:  # Only a spawned process gets the shared memory itself.
            self._counts.share_memory_()

    def count(self, host: Host) -> int:
        return 0 if self._counts is None else int(self._counts.numpy()[host.index % _MOST_RANKS, 0])

    def begin(self, host: Host, worker: Host | None) -> int:
        """The passes before this one. It is counted too, if it is a worker's."""
        if self._counts is None or worker is None:
            return self.count(host)
        counts = self._counts.numpy()[host.index % _MOST_RANKS]
        before = int(counts[worker.index])
        counts[worker.index] += 1
        if worker.index == 0:  # A later DataLoader may have more workers.
            counts[worker.count :] = before + 1
        return before

    def reset(self, host: Host) -> None:
        if self._counts is not None:
            self._counts.numpy()[host.index % _MOST_RANKS] = 0
