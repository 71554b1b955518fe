"""One of the processes that feed a job, and its part of the data."""

from __future__ import annotations

import dataclasses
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


def as_host(host: Any) -> Host:
    if isinstance(host, Host):
        return host
    if hasattr(host, "input_pipeline_id"):
        return Host.from_input_context(host)
    raise UsageError(f"host must be a Host or a tf.distribute.InputContext, not {host!r}.")
