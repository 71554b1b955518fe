"""Tells a running graph whether this process's Python is there to be called.

The sign is a named variable. A data service, a remote worker or a process that loads a serialised
dataset does not have it, and it is destroyed before Python exits.
"""

from __future__ import annotations

import atexit
import functools
import os
import time
import uuid
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from sartorius_cassava_datasets.pipeline.garbage import spare_garbage_on_this_thread
from sartorius_cassava_datasets.pipeline.maps import plain_map, untouched

_NAME = f"scd_{uuid.uuid4().hex}"
# For a callback that has just seen the sign to enter Python, and for a finished one to leave it.
_GRACE_SECONDS = 0.1
_callbacks: list[Callable[..., Any]] = []
_running: set[object] = set()


def may_run_here() -> bool:
    """False for a dataset that is made while tracing, or with the devices of a cluster at hand."""
    if not tf.executing_eagerly():
        return False
    places = (tf.DeviceSpec.from_string(each.name) for each in tf.config.list_logical_devices())
    return len({(place.job, place.task) for place in places}) == 1


def here_or_elsewhere(here: tf.data.Dataset, elsewhere: tf.data.Dataset) -> tf.data.Dataset:
    """Chooses when an iterator starts, since nothing tells earlier where that will be."""
    _withdraw_at_exit(os.getpid())
    with tf.device("CPU"):
        tf.raw_ops.AssignVariableOp(resource=_sign(), value=True)

    def choose(_: tf.Tensor) -> tf.Tensor:
        return tf.cast(tf.raw_ops.VarIsInitializedOp(resource=_sign()), tf.int64)

    choice = plain_map(tf.data.Dataset.from_tensors(0), choose, calls=None)
    always = choice.flat_map(
        untouched(lambda number: tf.data.Dataset.from_tensors(number).repeat())
    )
    return tf.data.Dataset.choose_from_datasets([elsewhere, here], always)


def require_python() -> tf.Tensor:
    """An op for a callback to depend on. It fails once Python has begun to exit."""
    return tf.raw_ops.ReadVariableOp(resource=_sign(), dtype=tf.bool)


def as_callback(function: Callable[..., Any]) -> Callable[..., Any]:
    def callback(*arguments: Any) -> Any:
        spare_garbage_on_this_thread()
        _running.add(token := object())
        try:
            return function(*arguments)
        finally:
            _running.remove(token)

    # TensorFlow lets go of its callbacks at `clear_session`, though an iterator may need them.
    _callbacks.append(callback)
    return callback


def _sign() -> tf.Tensor:
    return tf.raw_ops.VarHandleOp(dtype=tf.bool, shape=[], shared_name=_NAME)


@functools.cache
def _withdraw_at_exit(process: int) -> None:
    """An exiting Python kills a thread in a callback, and TensorFlow then waits for it forever."""
    _running.clear()  # In a forked child, those of its parent.

    @atexit.register
    def withdraw() -> None:
        if os.getpid() != process:  # A forked child has none of TensorFlow's threads.
            return
        with tf.device("CPU"):
            tf.raw_ops.DestroyResourceOp(resource=_sign())
        busy = True
        while busy or _running:
            busy = bool(_running)
            time.sleep(_GRACE_SECONDS)
