"""Decoded records, kept from one epoch to the next."""

from __future__ import annotations

import collections
import threading
from collections.abc import Hashable

from sartorius_cassava_datasets.pipeline.preprocess import Example

CACHE_BYTES = 1 << 30
RECORD_OVERHEAD = 1 << 10
"""About what Python's objects add to a record's pixels."""


class Cache:
    """Drops its oldest records to stay within the limit."""

    def __init__(self) -> None:
        self._records: collections.OrderedDict[Hashable, Example] = collections.OrderedDict()
        self._lock = threading.Lock()
        self.bytes = 0

    def get(self, key: Hashable) -> Example | None:
        return self._records.get(key)

    def add(self, key: Hashable, record: Example, limit: int) -> None:
        with self._lock:
            if self._records.setdefault(key, record) is record:
                self.bytes += _bytes_of(record)
            while self.bytes > limit:
                self.bytes -= _bytes_of(self._records.popitem(last=False)[1])


def _bytes_of(record: Example) -> int:
    return RECORD_OVERHEAD + sum(value.nbytes for value in record.values())


CACHE = Cache()
"""One for the process: TensorFlow never frees a callback, nor so a cache that it held."""
