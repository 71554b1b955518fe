"""One of the processes that feed a job, and its part of the data."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Sequence
from typing import Any

from sartorius_cassava_datasets.checks import whole_number
from sartorius_cassava_datasets.errors import UsageError


@dataclasses.dataclass(frozen=True)
class Host:
    """Process `index` of `count`. In JAX: `Host(jax.process_index(), jax.process_count())`."""

    index: int = 0
    count: int = 1

    def __post_init__(self) -> None:
        object.__setattr__(self, "index", whole_number("A host's index", self.index, 0))
        object.__setattr__(self, "count", whole_number("The host count", self.count, 1))
        if self.index >= self.count:
            raise UsageError(
                f"There is no host {self.index} among {self.count}: the index counts from 0."
            )

    @classmethod
    def from_input_context(cls, context: Any) -> Host:
        """Converts the `tf.distribute.InputContext` that a dataset function is given."""
        return cls(context.input_pipeline_id, context.num_input_pipelines)

    def batch_size(self, global_batch_size: int) -> int:
        """The number of rows that this host adds to each step."""
        size = whole_number("batch_size", global_batch_size, 1)
        if size % self.count:
            raise UsageError(
                f"batch_size is global, so it must divide evenly among the {self.count} hosts; "
                f"{size} does not."
            )
        return size // self.count

    def share(self, example_count: int) -> range:
        """This host's positions in a split. The shares of two hosts differ by at most one."""
        each, extra = divmod(example_count, self.count)
        start = self.index * each + min(self.index, extra)
        return range(start, start + each + (self.index < extra))

    def span(self, positions: Sequence[int]) -> range:
        """From the first to the last of this host's share of some positions, which ascend."""
        own = self.share(len(positions))
        return range(positions[own[0]], positions[own[-1]] + 1) if own else range(0)


def as_host(host: Any) -> Host:
    if hasattr(host, "input_pipeline_id"):
        host = Host.from_input_context(host)
    if not isinstance(host, Host):
        raise UsageError(f"host must be a Host or a tf.distribute.InputContext, not {host!r}.")
    if host.count > 1 and _keras_would_shard():
        raise UsageError(
            f"Keras would shard this host's share again, and drop most of it. With {host}, make "
            "the distribution with auto_shard_dataset=False, as in "
            "keras.distribution.DataParallel(auto_shard_dataset=False)."
        )
    return host


def _keras_would_shard() -> bool:
    """Keras pays no heed to a dataset's own `auto_shard_policy`."""
    module = getattr(sys.modules.get("keras"), "distribution", None)
    distribution = module.distribution() if module else None
    if not getattr(distribution, "auto_shard_dataset", False):
        return False
    # A Keras that does not say how many processes there are has as many as there are hosts.
    return getattr(distribution, "num_processes", None) != 1
