"""`Dataset.map` as the pipelines call it."""

from __future__ import annotations

from collections.abc import Callable

import tensorflow as tf

untouched = tf.autograph.experimental.do_not_convert
"""AutoGraph would spend seconds rewriting code that has no control flow on tensors."""


def plain_map(
    dataset: tf.data.Dataset, function: Callable, calls: int | None = tf.data.AUTOTUNE
) -> tf.data.Dataset:
    return dataset.map(
        untouched(function), num_parallel_calls=calls, deterministic=True if calls else None
    )
