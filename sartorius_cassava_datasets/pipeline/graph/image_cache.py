"""Keeps parsed records, with their images and masks decoded, in memory inside the graph.

`Dataset.cache` would not do: it keeps all or nothing, fixes the order in which shards are read,
and goes into every checkpoint. This cache is a hash table that the preprocessing looks into
before it reads a record.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from typing import TypeVar

import numpy as np
import tensorflow as tf

from sartorius_cassava_datasets.pipeline.planning import DatasetPlan

Tensors = TypeVar("Tensors")

# For each tensor: its header, its part of the table's entry, and what the allocator wastes.
_OVERHEAD_BYTES = 512


class CachedRecord:
    """One record's place in the cache. Make it in the function that `Dataset.map` traces.

    A table without a name belongs to the op that made it. So each iterator has its own, which is
    freed with it, and is neither in a checkpoint nor in a serialized dataset.
    """

    def __init__(self, number: tf.Tensor, capacity: int) -> None:
        """It is for the records that are numbered under `capacity`."""
        self._number, self._capacity = number, capacity
        self._table = tf.raw_ops.MutableHashTableV2(key_dtype=tf.int64, value_dtype=tf.variant)
        self._slots: dict[Hashable, int] = {}

    def get(self, name: Hashable, make: Callable[[], Tensors]) -> Tensors:
        """What `make` gave for this record and name before: a tensor, or a dict of them."""
        slot = self._slots.setdefault(name, len(self._slots))
        key = self._number + slot * self._capacity if slot else self._number
        # An optional value refers to its tensors, so nothing is copied in or out.
        found = tf.raw_ops.LookupTableFindV2(
            table_handle=self._table, keys=key, default_value=tf.raw_ops.OptionalNone()
        )
        specs = None

        def make_and_keep() -> tf.Tensor:
            nonlocal specs
            made = make()
            specs = tf.nest.map_structure(tf.TensorSpec.from_tensor, made)
            entry = tf.raw_ops.OptionalFromValue(components=tf.nest.flatten(made))
            tf.raw_ops.LookupTableInsertV2(table_handle=self._table, keys=key, values=entry)
            return entry

        entry = tf.cond(tf.raw_ops.OptionalHasValue(optional=found), lambda: found, make_and_keep)
        tensors = tf.raw_ops.OptionalGetValue(
            optional=entry,
            output_types=[spec.dtype for spec in tf.nest.flatten(specs)],
            output_shapes=[spec.shape for spec in tf.nest.flatten(specs)],
        )
        return tf.nest.pack_sequence_as(specs, tensors)


def bytes_beside_pictures(plan: DatasetPlan) -> int | None:
    """What a parsed record holds beside its image and masks; None where that has no fixed size."""
    feed, total = plan.feed, 0
    for name in feed.features - {"image", *feed.schema.masks}:
        if name in plan.values:
            specs = [tf.TensorSpec(plan.values[name].shape[1:], plan.values[name].dtype)]
        elif name in feed.schema.features:
            specs = tf.nest.flatten(feed.schema.features[name].get_tensor_spec())
        else:  # An imported record's index.
            specs = [tf.TensorSpec([], tf.int32)]
        for spec in specs:
            if spec.dtype == tf.string or not spec.shape.is_fully_defined():
                return None
            total += spec.shape.num_elements() * spec.dtype.size + _OVERHEAD_BYTES
    return total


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
    sizes = np.full(len(rows), bytes_beside_pictures(plan) or 0, np.int64)
    for ratio in feed.jpeg_ratios:
        pixels = -(-heights // ratio) * -(-widths // ratio)
        sizes += pixels * pixel_bytes("image") + _OVERHEAD_BYTES
    for name in feed.features & set(feed.schema.masks):
        sizes += heights * widths * pixel_bytes(name) + _OVERHEAD_BYTES
    sizes[[row.index in plan.left_out for row in rows]] = 0
    capacity = int(np.searchsorted(np.cumsum(sizes), budget, side="right"))
    used = int(sizes[:capacity].sum())
    return (capacity, used) if used else (0, 0)
