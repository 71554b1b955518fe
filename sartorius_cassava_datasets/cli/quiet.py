"""Keeps TensorFlow's start-up messages off the terminal."""

from __future__ import annotations

import os
import tempfile


def import_tensorflow_quietly() -> None:
    """Its native code logs before it reads any log level, so the descriptor itself is diverted."""
    with tempfile.TemporaryFile() as log:
        saved = os.dup(2)
        os.dup2(log.fileno(), 2)
        try:
            import tensorflow as tf

            tf.constant(0)  # The first operation looks for GPUs, and logs about that too.
        finally:
            os.dup2(saved, 2)
            os.close(saved)
