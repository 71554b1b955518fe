"""All randomness, derived from one seed and a position, so that no thread's timing matters."""

from __future__ import annotations

import dataclasses
import hashlib

import tensorflow as tf

from sartorius_cassava_datasets.pipeline.hosts import Host


@dataclasses.dataclass(frozen=True)
class Seeds:
    seed: int
    host: Host

    def at(self, purpose: str, position: tf.Tensor) -> tf.Tensor:
        """An int64 pair for `tf.random.stateless_*`, unique to the purpose, host and position."""
        digest = hashlib.sha256(f"{self.seed}/{self.host.index}/{purpose}".encode()).digest()
        key = int.from_bytes(digest[:4], "little") >> 1
        return tf.stack([tf.constant(key, tf.int64), position])

    def integers(self, purpose: str, position: tf.Tensor, count: int) -> tf.Tensor:
        """`count` int64 numbers from 0 to 2**31 - 1."""
        return tf.random.stateless_uniform([count], self.at(purpose, position), 0, 2**31, tf.int64)
