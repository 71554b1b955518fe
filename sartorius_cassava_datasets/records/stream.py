"""The examples in a list of files, one after another, with whatever could not be read."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError

from sartorius_cassava_datasets.formats import record_scanning, signatures
from sartorius_cassava_datasets.formats.examples import SequenceExample
from sartorius_cassava_datasets.formats.serialized_tensors import delimited_fields, parse_tensor
from sartorius_cassava_datasets.records.files import open_file
from sartorius_cassava_datasets.wording import counted, listed, printable, quoted

Features = Mapping[str, Any]
"""A parsed example: each key's `tf.train.Feature`."""

_COPY_AGAIN = "Copy or write the file again, or import the intact records with --skip-bad."


class Place(NamedTuple):
    file: str
    record: int
    offset: int

    def __str__(self) -> str:
        return f"{printable(self.file)}, record {self.record} (byte {self.offset})"


class Example(NamedTuple):
    place: Place
    features: Features
    serialized: bytes


@dataclasses.dataclass(frozen=True)
class Unreadable:
    """A record, a stretch of a file or a whole file that yields no example."""

    place: Place
    kind: str
    """One of: damage, not-example, sequence-example; for a whole file, empty or not-tfrecord."""
    problem: str
    remedy: str

    @property
    def whole_file(self) -> bool:
        return self.kind in ("empty", "not-tfrecord")


@dataclasses.dataclass
class RecordFile:
    """One file, and what has been learnt of it so far."""

    path: str
    compression: str = ""
    examples: int = 0
    unreadable: int = 0
    intact_start: int | None = None
    """How many examples come before the first thing that is not one; None if nothing is amiss."""
    bytes_read: int = 0
    finished: bool = False


def read_examples(file: RecordFile) -> Iterator[Example | Unreadable]:
    """Yields what a file holds, and keeps the counts in `file` up to date."""
    for item in _items(file):
        if isinstance(item, Example):
            file.examples += 1
        else:
            file.unreadable += 1
            if file.intact_start is None:
                file.intact_start = file.examples
        yield item
    file.finished = True


def identify_unread(file: RecordFile) -> None:
    """Finds out how a file would be read, if a limit kept it from being read."""
    if not (file.examples or file.unreadable):
        with open_file(file.path) as handle:
            identity = record_scanning.identify(handle)
        file.compression = identity.compression
        file.intact_start = None if identity.starts_with_record else 0


def _items(file: RecordFile) -> Iterator[Example | Unreadable]:
    with open_file(file.path) as handle:
        identity = record_scanning.identify(handle)
        file.compression = identity.compression
        if identity.other:
            yield _other_file(file.path, identity.other)
            return
        items = record_scanning.scan(handle, identity.compression)
        if not identity.starts_with_record:
            first = list(itertools.islice(items, 2))
            if len(first) < 2:
                yield _other_file(file.path, "", identity.compression)
                return
            items = itertools.chain(first, items)
        for item in items:
            place = Place(file.path, item.number, item.offset)
            if isinstance(item, record_scanning.Record):
                file.bytes_read += len(item.data)
                yield _parse(place, item.data)
            else:
                lost = "; nothing after it can be read" if item.rest_lost else ""
                yield Unreadable(place, "damage", item.problem + lost, _COPY_AGAIN)


def _other_file(path: str, name: str, compression: str = "") -> Unreadable:
    place = Place(path, 0, 0)
    if name == "empty":
        remedy = "If it should hold records, see that its writer was closed."
        return Unreadable(place, "empty", "the file is empty", remedy)
    if name:
        packed = name.partition(",")[0].endswith(("archive", "stream"))
        remedy = "Unpack it first." if packed else "Leave it out."
        return Unreadable(place, "not-tfrecord", f"this is not a TFRecord file but {name}", remedy)
    where = f"its {compression} stream starts with no" if compression else "it holds no"
    problem = f"this is not a TFRecord file, or is damaged from its start: {where} intact record"
    return Unreadable(place, "not-tfrecord", problem, "Copy it again, or leave it out.")


def _parse(place: Place, data: bytes) -> Example | Unreadable:
    # On the wire an Example is a SequenceExample's context, so one parse serves for both.
    try:
        message = SequenceExample.FromString(data)
    except DecodeError:
        message = SequenceExample()
    features, lists = message.context.feature, message.feature_lists.feature_list
    # Protobuf parses other messages too, but then finds no values, and their bytes for keys.
    keys = [*features, *lists]
    valid = any(map(storage_of, features.values())) or (all(keys) and "".join(keys).isprintable())
    if (valid and features and not lists) or data in (b"", b"\n\0"):
        return Example(place, features, data)
    if count := _examples_within(data):
        problem = f"the record is not an Example but a list of {counted(count, 'Example')}"
        remedy = "Ranking data is stored so (ExampleListWithContext). Write one Example a record."
        return Unreadable(place, "not-example", problem, remedy)
    if valid and lists:
        names, context = (listed(sorted(map(quoted, part))) or "none" for part in (lists, features))
        problem = f"the record is a SequenceExample (feature lists: {names}; context: {context})"
        remedy = "Read it with tf.io.parse_single_sequence_example."
        return Unreadable(place, "sequence-example", problem, remedy)
    if tensor := parse_tensor(data):
        problem = f"the record is only a serialized {tensor.dtype} tensor {tensor.shape}"
        return Unreadable(place, "not-example", problem, "Read it with tf.io.parse_tensor.")
    name = signatures.name_format(data[: signatures.START_BYTES]) or "other bytes"
    problem = f"the record is not a tf.train.Example but {name}"
    return Unreadable(place, "not-example", problem, "tf.data.TFRecordDataset gives it as it is.")


def _examples_within(data: bytes) -> int:
    """How many Examples a message holds, if it holds nothing else."""
    try:
        parts = [
            SequenceExample.FromString(bytes(part)).context.feature
            for _, part in delimited_fields(memoryview(data))
        ]
    except (DecodeError, ValueError, IndexError):
        return 0
    return len(parts) if any(storage_of(f) for part in parts for f in part.values()) else 0


def storage_of(feature: Any) -> str | None:
    """The list that a feature uses: bytes, int64 or float. One without a list counts as absent."""
    kind = feature.WhichOneof("kind")
    return kind and kind.removesuffix("_list")


def numbers_of(feature: Any) -> np.ndarray:
    """A feature's numbers. Long lists are taken from their packed form, which is far faster."""
    if feature.HasField("float_list"):
        floats = feature.float_list
        size = 4 * len(floats.value)
        if size > 256:
            floats.DiscardUnknownFields()
            return np.frombuffer(floats.SerializeToString()[-size:], "<f4")
        return np.array(floats.value, np.float32)
    return np.fromiter(feature.int64_list.value, np.int64, len(feature.int64_list.value))
