"""Tells a running graph whether this process's Python is there to be called.

The sign is a named variable. A data service, a remote worker or a process that loads a serialised
dataset does not have it, and it is destroyed before Python exits.
"""

from __future__ import annotations

import atexit
import contextlib
import functools
import os
import time
import uuid
from collections.abc import Iterator

import tensorflow as tf

from sartorius_cassava_datasets.feeding.maps import plain_map, untouched

_NAME = f"scd_{uuid.uuid4().hex}"
_HOST = "/job:localhost/device:CPU:0"
# For a callback that has just seen the sign to enter Python, and for a finished one to leave it.
_GRACE_SECONDS = 0.1
_callbacks: set[object] = set()


def here_or_elsewhere(here: tf.data.Dataset, elsewhere: tf.data.Dataset) -> tf.data.Dataset:
    """Chooses when an iterator starts, since nothing tells earlier where that will be."""
    _withdraw_at_exit()
    with tf.device(_HOST):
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


@contextlib.contextmanager
def delaying_exit() -> Iterator[None]:
    """An exiting Python kills a thread that is in a callback, and TensorFlow waits for it
    forever."""
    _callbacks.add(token := object())
    try:
        yield
    finally:
        _callbacks.remove(token)


def _sign() -> tf.Tensor:
    return tf.raw_ops.VarHandleOp(dtype=tf.bool, shape=[], shared_name=_NAME)


@functools.cache
def _withdraw_at_exit() -> None:
    process = os.getpid()

    @atexit.register
    def withdraw() -> None:
        if os.getpid() != process:  # A forked child has none of TensorFlow's threads.
            return
        with tf.device(_HOST):
            tf.raw_ops.DestroyResourceOp(resource=_sign())
        busy = True
        while busy or _callbacks:
            busy = bool(_callbacks)
            time.sleep(_GRACE_SECONDS)
