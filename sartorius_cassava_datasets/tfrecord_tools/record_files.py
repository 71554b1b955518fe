"""Reads TFRecord files of unknown origin: compressed, damaged, or something else entirely.

`identify` tells what a file is, `scan` yields its records and its damaged stretches, and
`read_examples` parses each record or says why it is no example.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import os
import zlib
from collections.abc import Callable, Iterator, Mapping
from typing import IO, NamedTuple

import google_crc32c
import numpy as np
from google.protobuf.message import DecodeError

from sartorius_cassava_datasets.io import signatures
from sartorius_cassava_datasets.io.paths import open_to_read
from sartorius_cassava_datasets.io.serialized_tensors import delimited_fields, parse_tensor
from sartorius_cassava_datasets.io.tf_example import Feature, SequenceExample
from sartorius_cassava_datasets.io.tfrecord import (
    FOOTER_BYTES,
    HEADER_BYTES,
    MAX_RECORD_BYTES,
    checksum,
    header_problem,
    mask_crc,
    stated_length,
)
from sartorius_cassava_datasets.wording import backticked, counted, listed, printable

Features = Mapping[str, Feature]
"""A parsed example: each key's `tf.train.Feature`."""

_COPY_AGAIN = "Copy or write the file again, or import the intact records with --skip-bad."

_WINDOW_BITS = {"GZIP": 16 + zlib.MAX_WBITS, "ZLIB": zlib.MAX_WBITS}
_INPUT_BYTES = 1 << 16

_TRUSTED_BYTES = 8 << 20
"""A longer record is checked piece by piece before any memory is spent on it."""
_PIECE_BYTES = 1 << 20
_SEARCH_BYTES = 1 << 16
_CUT_SHORT = "the file ends inside the record"


class Record(NamedTuple):
    """A record whose checksums hold."""

    number: int
    """Counted from 0. A damaged stretch counts as one record."""
    offset: int
    """Where the record's header starts; in a compressed file, among the inflated bytes."""
    data: bytes


class Damage(NamedTuple):
    """A stretch of a file that holds no intact record."""

    number: int
    offset: int
    problem: str
    rest_lost: bool = False
    """More of the file follows, and cannot be read."""


class Identity(NamedTuple):
    """What a file is, as its content shows."""

    compression: str
    """GZIP, ZLIB or empty, as `tf.data.TFRecordDataset` takes it."""
    starts_with_record: bool
    other: str = ""
    """What the file is instead, where that is plain: "empty", "a zip archive"."""


class RecordPlace(NamedTuple):
    """Where a record is: its file, its number there, and its first byte."""

    file: str
    record: int
    offset: int

    def __str__(self) -> str:
        return f"{printable(self.file)}, record {self.record} (byte {self.offset})"


class StoredExample(NamedTuple):
    """A record that holds a `tf.train.Example`."""

    place: RecordPlace
    features: Features
    serialized: bytes


@dataclasses.dataclass(frozen=True)
class Unreadable:
    """A record, a stretch of a file or a whole file that yields no example."""

    place: RecordPlace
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


def read_examples(file: RecordFile) -> Iterator[StoredExample | Unreadable]:
    """Yields what a file holds, and keeps the counts in `file` up to date."""
    for item in _items(file):
        if isinstance(item, StoredExample):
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
        with open_to_read(file.path) as handle:
            identity = identify(handle)
        file.compression = identity.compression
        file.intact_start = None if identity.starts_with_record else 0


def _items(file: RecordFile) -> Iterator[StoredExample | Unreadable]:
    with open_to_read(file.path) as handle:
        identity = identify(handle)
        file.compression = identity.compression
        if identity.other:
            yield _other_file(file.path, identity.other)
            return
        items = scan(handle, identity.compression)
        if not identity.starts_with_record:
            first = list(itertools.islice(items, 2))
            if len(first) < 2:
                yield _other_file(file.path, "", identity.compression)
                return
            items = itertools.chain(first, items)
        for item in items:
            place = RecordPlace(file.path, item.number, item.offset)
            if isinstance(item, Record):
                file.bytes_read += len(item.data)
                yield _parse(place, item.data)
            else:
                lost = "; nothing after it can be read" if item.rest_lost else ""
                yield Unreadable(place, "damage", item.problem + lost, _COPY_AGAIN)


def _other_file(path: str, name: str, compression: str = "") -> Unreadable:
    place = RecordPlace(path, 0, 0)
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


def _parse(place: RecordPlace, data: bytes) -> StoredExample | Unreadable:
    """A record as an example, or else what it holds instead."""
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
        return StoredExample(place, features, data)
    if count := _examples_within(data):
        problem = f"the record is not an Example but a list of {counted(count, 'Example')}"
        remedy = "Ranking data is stored so (ExampleListWithContext). Write one Example a record."
        return Unreadable(place, "not-example", problem, remedy)
    if valid and lists:
        names, context = (
            listed(sorted(map(backticked, part))) or "none" for part in (lists, features)
        )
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


def storage_of(feature: Feature) -> str | None:
    """The list that a feature uses: bytes, int64 or float. One without a list counts as absent."""
    kind = feature.WhichOneof("kind")
    return kind and kind.removesuffix("_list")


def numbers_of(feature: Feature) -> np.ndarray:
    """A feature's numbers. Long lists are taken from their packed form, which is far faster."""
    if feature.HasField("float_list"):
        floats = feature.float_list
        size = 4 * len(floats.value)
        if size > 256:
            floats.DiscardUnknownFields()
            return np.frombuffer(floats.SerializeToString()[-size:], "<f4")
        return np.array(floats.value, np.float32)
    return np.fromiter(feature.int64_list.value, np.int64, len(feature.int64_list.value))


def inflated(data: bytes) -> bytes:
    """A deflated value. A damaged or endless one stays as it is, and so fits no shape."""
    stream = zlib.decompressobj()
    try:
        content = stream.decompress(data, MAX_RECORD_BYTES)
    except zlib.error:
        return data
    return content if stream.eof else data


def announced_compression(start: bytes) -> str:
    """The compression that a file's first bytes announce, as TensorFlow names it; else ""."""
    if start.startswith(b"\x1f\x8b\x08"):
        return "GZIP"
    if len(start) > 1 and start[0] & 0x8F == 8 and int.from_bytes(start[:2], "big") % 31 == 0:
        return "ZLIB"
    return ""


class Inflater:
    """A compressed file, read from its position on. The `gzip` module has no ZLIB and no rewind.

    A broken stream reads as if it ended there, and `problem` then says what is wrong with it.
    """

    def __init__(self, file: IO[bytes], compression: str) -> None:
        self.problem = ""
        self._file = file
        self._compression = compression
        self._stream = zlib.decompressobj(_WINDOW_BITS[compression])
        self._input = b""

    def read(self, size: int) -> bytes:
        parts = []
        while size and not self.problem:
            data = self._input or self._file.read(_INPUT_BYTES)
            if self._stream.eof:
                if not data:
                    break
                if self._compression != "GZIP":  # Only GZIP files may be joined end to end.
                    self.problem = f"other bytes follow the {self._compression} stream"
                    break
                self._stream = zlib.decompressobj(_WINDOW_BITS[self._compression])
            try:
                part = self._stream.decompress(data, size)
            except zlib.error as error:
                reason = str(error).rpartition(": ")[2]
                self.problem = f"the {self._compression} stream is corrupt ({reason})"
                break
            ended = self._stream.eof
            self._input = self._stream.unused_data if ended else self._stream.unconsumed_tail
            if not (data or part or ended):
                self.problem = (
                    f"the {self._compression} stream is cut short, as when a writer is not closed"
                )
            parts.append(part)
            size -= len(part)
        return b"".join(parts)

    def bookmark(self) -> Callable[[], None]:
        """Returns a function that comes back to the present position."""
        position, state = self._file.tell(), (self._stream.copy(), self._input, self.problem)

        def rewind() -> None:
            self._file.seek(position)
            self._stream, self._input, self.problem = state

        return rewind


def identify(file: IO[bytes]) -> Identity:
    """Tells by content what a file is, and leaves it at its start."""
    start = file.read(signatures.START_BYTES)
    file.seek(0)
    # This comes first, as the length of a record of 35,615 bytes looks like GZIP's signature.
    if stated_length(start) is not None:
        return Identity("", True)
    if not start:
        return Identity("", False, "empty")
    if compression := announced_compression(start):
        inflater = Inflater(file, compression)
        inner = inflater.read(HEADER_BYTES)
        if stated_length(inner) is not None:
            file.seek(0)
            return Identity(compression, True)
        inner += inflater.read(signatures.START_BYTES)
        file.seek(0)
        if not inner and not inflater.problem:
            return Identity(compression, False, "empty")
        if name := signatures.name_format(inner):
            return Identity(compression, False, f"{name}, compressed with {compression}")
        # One file in 500 starts like ZLIB by chance.
        if compression == "GZIP" or not inflater.problem:
            return Identity(compression, False)
    return Identity("", False, signatures.name_format(start))


def scan(file: IO[bytes], compression: str) -> Iterator[Record | Damage]:
    """Yields every record whose two checksums hold, and every damaged stretch between them."""
    return _scan_compressed(Inflater(file, compression)) if compression else _scan_plain(file)


def _scan_plain(file: IO[bytes]) -> Iterator[Record | Damage]:
    file.seek(0, os.SEEK_END)
    size = file.tell()
    file.seek(0)
    number = offset = wasted = 0
    while offset < size:
        header = file.read(HEADER_BYTES)
        length = stated_length(header)
        end = offset + HEADER_BYTES + (length or 0) + FOOTER_BYTES
        if length is None:
            problem = header_problem(header)
            following = _find_header(file, offset + 1, size, size)
        else:
            body: bytes | str = f"{_CUT_SHORT}, which claims {length:,} bytes"
            if end <= size:
                rewind = functools.partial(file.seek, offset + HEADER_BYTES)
                body = _read_body(file.read, length, rewind)
            if isinstance(body, bytes):
                yield Record(number, offset, body)
                number, offset = number + 1, end
                continue
            problem = body
            # Where bytes were lost, the next record starts before the place that this one names.
            following = _find_header(file, offset + HEADER_BYTES, min(end, size), size)
            wasted += length if end <= size else 0
        # Overlapping false headers would have the file read over and over.
        if wasted > 4 * size:
            yield Damage(number, offset, f"{problem}, like too many before it", rest_lost=True)
            return
        if length is None and len(header) == HEADER_BYTES:
            problem += f", and {following - offset:,} bytes from there hold no intact record"
        yield Damage(number, offset, problem)
        number, offset = number + 1, following
        file.seek(offset)


def _scan_compressed(stream: Inflater) -> Iterator[Record | Damage]:
    number = offset = 0
    while (header := stream.read(HEADER_BYTES)) or stream.problem:
        length = stated_length(header)
        if length is None:
            yield Damage(number, offset, stream.problem or header_problem(header), rest_lost=True)
            return
        rewind = stream.bookmark() if length > _TRUSTED_BYTES else None
        body = _read_body(stream.read, length, rewind)
        if isinstance(body, bytes):
            yield Record(number, offset, body)
        elif stream.problem:
            yield Damage(number, offset, stream.problem, rest_lost=True)
            return
        else:
            yield Damage(number, offset, body)
        number, offset = number + 1, offset + HEADER_BYTES + length + FOOTER_BYTES


def _read_body(
    read: Callable[[int], bytes], length: int, rewind: Callable[[], object] | None
) -> bytes | str:
    """Reads past a record and its footer. Returns the record, or what is wrong with it."""
    if rewind and length > _TRUSTED_BYTES:
        crc, left = 0, length
        while left and (piece := read(min(left, _PIECE_BYTES))):
            crc, left = google_crc32c.extend(crc, piece), left - len(piece)
        if problem := _footer_problem(read(FOOTER_BYTES), mask_crc(crc), length):
            return problem
        if length > MAX_RECORD_BYTES:
            return f"the record has {length:,} bytes; the limit is {MAX_RECORD_BYTES:,}"
        rewind()
    data = read(length)
    return _footer_problem(read(FOOTER_BYTES), checksum(data), length) or data


def _footer_problem(footer: bytes, expected: int, length: int) -> str:
    if len(footer) < FOOTER_BYTES:
        return f"{_CUT_SHORT}, which claims {length:,} bytes"
    return "" if int.from_bytes(footer, "little") == expected else "the record's checksum is wrong"


def _find_header(file: IO[bytes], start: int, stop: int, size: int) -> int:
    """The first offset from `start` at which an intact header lies; `stop` if none is before it."""
    for base in range(start, stop, _SEARCH_BYTES):
        file.seek(base)
        data = file.read(min(_SEARCH_BYTES, stop - base) + HEADER_BYTES - 1)
        if len(data) < HEADER_BYTES:
            break
        # The 32-bit word at every byte offset: a header is a length, a zero and a checksum.
        words = np.ndarray((len(data) - 3,), "<u4", data, strides=(1,)).copy()
        found = np.flatnonzero((words[4:-4] == 0) & (words[8:] != 0) & (words[:-8] < size - base))
        lengths = words[found]
        crcs = np.full(len(found), google_crc32c.value(bytes(8)), np.uint32)
        for position, table in enumerate(_length_tables()):
            crcs ^= table[(lengths >> 8 * position) & 0xFF]
        intact = found[mask_crc(crcs) == words[found + 8]]
        if len(intact):
            return base + int(intact[0])
    return stop


@functools.cache
def _length_tables() -> np.ndarray:
    """What each byte of a length adds to its CRC. CRCs are linear, so thousands are had at once."""
    crcs = [
        [google_crc32c.value((byte << 8 * position).to_bytes(8, "little")) for byte in range(256)]
        for position in range(4)
    ]
    return np.array(crcs, np.uint32) ^ np.uint32(crcs[0][0])
