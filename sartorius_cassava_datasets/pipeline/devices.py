"""Keeps TensorFlow, which only feeds here, from taking the GPU's memory away from the model."""

from __future__ import annotations

import contextlib
import os
import sys

import tensorflow as tf


def spare_gpu_memory() -> None:
    """Stops TensorFlow from reserving nearly all of each GPU as it starts.

    The GPUs are hidden only if the model is known to run elsewhere. That JAX or PyTorch has been
    imported proves nothing, since TensorFlow itself imports JAX. Otherwise they stay visible and
    memory is taken as it is needed, which suits a TensorFlow model too.
    """
    gpus = tf.config.get_visible_devices("GPU")
    # TensorFlow refuses both calls once it has started, or if the user has set memory limits.
    with contextlib.suppress(RuntimeError, ValueError):
        if gpus and _keras_backend() in ("jax", "torch"):
            tf.config.set_visible_devices([], "GPU")
        elif not any(tf.config.get_logical_device_configuration(gpu) for gpu in gpus):
            for gpu in gpus:
                tf.config.experimental.set_memory_growth(gpu, True)


def _keras_backend() -> str | None:
    config = getattr(sys.modules.get("keras"), "config", None)
    return config.backend() if config else os.environ.get("KERAS_BACKEND")
