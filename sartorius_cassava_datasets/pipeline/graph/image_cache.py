"""Keeps decoded images and masks in memory, inside the graph.

`Dataset.cache` would not do: it keeps all or nothing, fixes the order in which shards are read,
and goes into every checkpoint. This cache is a hash table that the preprocessing looks into
before it decodes. Records are read, checked and shuffled as they are without it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable

import numpy as np
import tensorflow as tf

from sartorius_cassava_datasets.pipeline.planning import DatasetPlan

# The table's entry, the tensor's header, and what the allocator wastes.
_OVERHEAD_BYTES = 512


class CachedRecord:
    """One record's place in the cache. Make it in the function that `Dataset.map` traces.

    A table without a name belongs to the op that made it. So each iterator has its own, which is
    freed with it, and is neither in a checkpoint nor in a serialized dataset.
    """

    def __init__(self, number: tf.Tensor, capacity: int) -> None:
        """The records that are numbered under `capacity` are kept."""
        self._number, self._capacity = number, capacity
        self._table = tf.raw_ops.MutableHashTableV2(key_dtype=tf.int64, value_dtype=tf.variant)
        self._slots: dict[Hashable, int] = {}

    @property
    def has_room(self) -> tf.Tensor:
        return self._number < self._capacity

    def get(
        self, name: Hashable, decode: Callable[[], tf.Tensor], spec: tf.TensorSpec
    ) -> tf.Tensor:
        """What `decode` gave for this record and name before. Call it only where `has_room`."""
        slot = self._slots.setdefault(name, len(self._slots))
        key = self._number + slot * self._capacity
        # An optional value refers to its tensor, so nothing is copied in or out.
        entry = tf.raw_ops.LookupTableFindV2(
            table_handle=self._table, keys=key, default_value=tf.raw_ops.OptionalNone()
        )

        def kept() -> tf.Tensor:
            return tf.raw_ops.OptionalGetValue(
                optional=entry, output_types=[spec.dtype], output_shapes=[spec.shape]
            )[0]

        def decode_and_keep() -> tf.Tensor:
            pixels = decode()
            value = tf.raw_ops.OptionalFromValue(components=[pixels])
            tf.raw_ops.LookupTableInsertV2(table_handle=self._table, keys=key, values=value)
            return pixels

        return tf.cond(tf.raw_ops.OptionalHasValue(optional=entry), kept, decode_and_keep)


def cache_capacity(plan: DatasetPlan, budget: int) -> tuple[int, int]:
    """How many of the host's first records fit in `budget` once decoded, and in what bytes."""
    feed, prepared = plan.feed, plan.prepared
    is_raw = not feed.image_formats
    sizes_unknown = plan.stored_keys is not None and feed.stored_size is None
    if is_raw or sizes_unknown:
        return 0, 0

    def pixel_bytes(name: str) -> int:
        feature = feed.schema.features[name]
        return math.prod(feature.shape[2:]) * np.dtype(feature.np_dtype).itemsize

    rows = [plan.rows[position] for position in plan.positions]
    heights, widths = np.array(
        [feed.stored_size or prepared.stored_size(row) for row in rows], np.int64
    ).T
    sizes = np.zeros(len(rows), np.int64)
    for ratio in feed.jpeg_ratios:
        pixels = -(-heights // ratio) * -(-widths // ratio)
        sizes += pixels * pixel_bytes("image") + _OVERHEAD_BYTES
    for name in feed.features & set(feed.schema.masks):
        sizes += heights * widths * pixel_bytes(name) + _OVERHEAD_BYTES
    sizes[[row.index in plan.left_out for row in rows]] = 0
    capacity = int(np.searchsorted(np.cumsum(sizes), budget, side="right"))
    used = int(sizes[:capacity].sum())
    return (capacity, used) if used else (0, 0)
