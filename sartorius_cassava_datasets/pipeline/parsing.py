"""Finds the values in stored records, and remembers where they were for the next epoch."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sartorius_cassava_datasets.io.tf_example import entry_spans, example_prefix, value_span
from sartorius_cassava_datasets.io.tfrecord import checksum_after
from sartorius_cassava_datasets.pipeline.preprocess import Example
from sartorius_cassava_datasets.store.record_decoding import make_decoder

_MOST_BYTES = 32 << 20
_NUMBER, _CHECKSUM = "record/number", "record/checksum"


class Parser:
    """Parsing holds the interpreter's lock, and so holds up the other threads.

    A record that has the number and the checksum of an earlier one is not parsed again.
    """

    def __init__(
        self, features: Any, pictures: Mapping[str, bytes], others: Sequence[str], records: int
    ) -> None:
        """`pictures` has the key of each one's bytes. The others have a fixed shape."""
        self._pictures, self._others = pictures, others
        self._other_keys = [name.encode() for name in others]
        self._decode_others = make_decoder(features, others)
        row = np.dtype(
            [(_NUMBER, np.int32), (_CHECKSUM, np.uint32)]
            + [(name, np.int32, (2,)) for name in pictures]
            + [(name, features[name].np_dtype, features[name].shape) for name in others]
        )
        # Past the limit, records share rows and push each other out.
        self._known = np.zeros(min(records, 1 + _MOST_BYTES // row.itemsize), row)
        self._known[_NUMBER] = -1
        self._lock = threading.Lock()

    def parse(self, numbers: Sequence[int], records: Sequence[memoryview]) -> list[Example]:
        """Takes what `tfrecord.unframe` gave. Pictures stay encoded, and are not copied."""
        slots = [number % len(self._known) for number in numbers]
        with self._lock:
            rows = self._known.take(slots)
        keys = [*zip(numbers, map(checksum_after, records), strict=True)]
        known = zip(rows[_NUMBER].tolist(), rows[_CHECKSUM].tolist(), strict=True)
        if new := [at for at, key in enumerate(known) if key != keys[at]]:
            for at, values in zip(new, self._find([records[at] for at in new]), strict=True):
                rows[at] = *keys[at], *values
            with self._lock:
                self._known[slots] = rows
        columns: list[Any] = [rows[name] for name in self._others]
        for name in self._pictures:
            spans = zip(records, rows[name].tolist(), strict=True)
            columns.append([record[start:end] for record, (start, end) in spans])
        names = (*self._others, *self._pictures)
        return [dict(zip(names, values, strict=True)) for values in zip(*columns, strict=True)]

    def _find(self, records: Sequence[memoryview]) -> list[list[Any]]:
        """For each record, the spans of its pictures and then its other values."""
        spans, bodies = [], []
        for record in records:
            entries = entry_spans(record)
            spans.append([value_span(record, entries[key][0]) for key in self._pictures.values()])
            body = b"".join([record[slice(*entries[key])] for key in self._other_keys])
            bodies.append(example_prefix(len(body)) + body)
        others = self._decode_others(bodies)
        return [[*own, *values.values()] for own, values in zip(spans, others, strict=True)]
