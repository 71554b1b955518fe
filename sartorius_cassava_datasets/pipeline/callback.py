"""Calls a `Painter` from TensorFlow's graph."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
import tensorflow as tf

from sartorius_cassava_datasets.errors import warn
from sartorius_cassava_datasets.pipeline import interpreter
from sartorius_cassava_datasets.pipeline.fetching import DamagedShard
from sartorius_cassava_datasets.pipeline.maps import untouched
from sartorius_cassava_datasets.pipeline.painter import Painter
from sartorius_cassava_datasets.pipeline.plans import Mix, Plan
from sartorius_cassava_datasets.pipeline.preprocess import Example


def call_painter(painter: Painter, numbers: tf.Tensor, plans: Example, mix: Mix | None) -> Example:
    """`plans` has a column for each of `Plan`'s fields that is in use."""
    specs, steps = painter.specs, list(plans)

    @interpreter.as_callback
    def paint(numbers: np.ndarray, *drawn: np.ndarray) -> list[Any]:
        """Gives a damaged shard's path, length and message, or blanks; and then the batch."""
        columns, mixing = drawn[: len(steps)], Mix(*drawn[len(steps) :]) if mix else None
        lists = {
            step: column if column.ndim > 2 else column.tolist()
            for step, column in zip(steps, columns, strict=True)
        }
        unused = itertools.repeat(None)
        each = list(map(Plan, *(lists.get(step, unused) for step in Plan._fields)))
        try:
            batch = painter.paint(numbers.tolist(), each, mixing)
            return ["", 0, "", *batch.values()]
        except DamagedShard as damage:
            warn(str(damage))
            blanks = (np.zeros(0, dtype) for _, dtype in specs.values())
            return [damage.path, damage.records, str(damage), *blanks]

    dtypes = [tf.string, tf.int64, tf.string, *(tf.as_dtype(dtype) for _, dtype in specs.values())]
    inputs = [numbers, *plans.values(), *(mix or ())]
    with tf.control_dependencies(inputs), tf.control_dependencies([interpreter.require_python()]):
        path, records, message, *arrays = tf.numpy_function(paint, inputs, dtypes)
    path = tf.reshape(path, [])
    intact = tf.cond(path == "", lambda: True, lambda: _fail(path, records, message))
    with tf.control_dependencies([intact]):
        return {
            name: tf.ensure_shape(array, (numbers.shape[0], *shape))
            for (name, (shape, _)), array in zip(specs.items(), arrays, strict=True)
        }


def _fail(path: tf.Tensor, records: tf.Tensor, message: tf.Tensor) -> tf.Tensor:
    """Has TensorFlow read the shard, since a callback cannot raise its `DataLossError`."""
    shard = tf.data.TFRecordDataset(path)
    shard = shard.apply(tf.data.experimental.assert_cardinality(records))
    read = shard.reduce(0, untouched(lambda n, _: n))
    with tf.control_dependencies([tf.raw_ops.Assert(condition=read < 0, data=[message])]):
        return tf.identity(False)
