"""Finds the record files that a user names, and reads their examples one after another."""

from __future__ import annotations

import dataclasses
import glob
import itertools
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from etils import epath
from google.protobuf.message import DecodeError

from sartorius_cassava_datasets.errors import DataError, UsageError
from sartorius_cassava_datasets.io import signatures
from sartorius_cassava_datasets.io.paths import PathLike, is_local, open_to_read, to_path
from sartorius_cassava_datasets.io.serialized_tensors import delimited_fields, parse_tensor
from sartorius_cassava_datasets.io.tf_example import Feature, SequenceExample
from sartorius_cassava_datasets.tfrecord_tools import record_scanning
from sartorius_cassava_datasets.tfrecord_tools.record_scanning import identify
from sartorius_cassava_datasets.wording import counted, listed, printable, quoted

Paths = PathLike | Iterable[PathLike]

_RECORD_NAME = re.compile(
    r"(\.(tfrec\w*|tfr|records?)|-\d+-of-\d+)(\.(gz|gzip|z|zz|zlib))?$|tfrecord-\d+-of-\d+", re.I
)

_SHARD = re.compile(r"(?P<start>.*\D)(?P<number>\d+)-of-(?P<total>\d{1,5})(?P<end>(\.[a-z]+)*)")

Features = Mapping[str, Feature]
"""A parsed example: each key's `tf.train.Feature`."""

_COPY_AGAIN = "Copy or write the file again, or import the intact records with --skip-bad."


class Gap(NamedTuple):
    """The shards of one set that are absent, and those that are there."""

    absent: list[str]
    found: list[str]
    total: int
    """The number of shards in their set."""


class FoundFiles(NamedTuple):
    """What `find_files` found."""

    records: list[str]
    passed_over: list[str]
    """Files of other kinds that a folder or a pattern brought along."""
    gaps: list[Gap]
    """The shards that a folder or a pattern should have brought along."""


def find_files(paths: Paths) -> FoundFiles:
    """Expands folders and patterns, each in sorted order. No file is listed twice.

    A file that is named is always taken. Of the others, those are taken that start with a record
    or are named like record files, so that a damaged shard is reported and not passed over.
    """
    names = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    if not names:
        raise UsageError("No files were given. Name at least one file, folder or pattern.")
    taken: dict[str, str] = {}
    passed_over: dict[str, str] = {}
    for name in (os.path.expanduser(name) for name in names):
        files = _local_files(name) if is_local(name) else _remote_files(name)
        wanted = {file for file in files if file == name or _may_hold_records(file)}
        if not files and not os.path.isdir(name):
            raise UsageError(f"{printable(name)}: no such file or folder, and nothing matches it.")
        if not wanted:
            raise DataError(
                f"{printable(name)}: no TFRecords among its {counted(len(files), 'file')}. "
                "Name a file itself to be told what it is."
            )
        for file in files:
            identity = os.path.realpath(file) if is_local(file) else file
            (taken if file in wanted else passed_over).setdefault(identity, file)
    others = [file for identity, file in passed_over.items() if identity not in taken]
    named = {os.path.expanduser(name) for name in names}
    gaps = _gaps([file for file in taken.values() if file not in named])
    return FoundFiles(list(taken.values()), others, list(gaps))


def _gaps(paths: Sequence[str]) -> Iterator[Gap]:
    """The files that names such as `train-00002-of-00004` promise, and their folder lacks."""
    given, matches = set(paths), filter(None, map(_SHARD.fullmatch, paths))
    sets = {(m["start"], len(m["number"]), m["total"], m["end"]) for m in matches}
    for start, digits, total, end in sorted(sets):
        names = [f"{start}{number:0{digits}}-of-{total}{end}" for number in range(int(total) + 1)]
        absent = [name for name in names if name not in given and not to_path(name).exists()]
        unused = names[-1] if names[-1] in absent else names[0]  # Some writers count from 1.
        if absent := [name for name in absent if name != unused]:
            yield Gap(absent, [name for name in names if name in given], int(total))


def _remote_files(name: str) -> list[str]:
    path = to_path(name)
    if glob.has_magic(path.name):
        matches = sorted(path.parent.glob(path.name), key=str)
        return [file for match in matches for file in _walk_remote(match)]
    if path.is_dir():
        return list(_walk_remote(path))
    return [name] if path.exists() else []


def _walk_remote(path: epath.Path) -> Iterator[str]:
    if not path.is_dir():
        yield str(path)
        return
    for child in sorted(path.iterdir(), key=str):
        if not child.name.startswith("."):
            yield from _walk_remote(child)


def _local_files(name: str) -> list[str]:
    files: list[str] = []
    for path in [name] if os.path.exists(name) else _matches(name):
        if os.path.isdir(path):
            files.extend(_walk(path))
        elif os.path.isfile(path):
            files.append(path)
        elif path == name:
            raise UsageError(f"{printable(name)} is a pipe or a device. Save it to a file first.")
    return files


def _matches(pattern: str) -> list[str]:
    """Brackets stand for themselves where that finds something, and are a set of letters if not."""
    if paths := glob.glob(pattern.replace("[", "[[]"), recursive=True):
        return sorted(paths)
    root = next((parent for parent in Path(pattern).parents if os.path.isdir(parent)), None)
    if root is None:
        return []
    rest = str(Path(pattern).relative_to(root))
    return sorted(str(root / match) for match in glob.glob(rest, root_dir=root, recursive=True))


def _walk(folder: str) -> Iterator[str]:
    """Hidden files and folders are left out: unfinished writes live there."""

    def refuse(error: OSError) -> None:
        raise error

    seen = set()
    for parent, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
        if os.path.realpath(parent) in seen:  # Links may form a circle.
            folders.clear()
            continue
        seen.add(os.path.realpath(parent))
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        paths = (os.path.join(parent, name) for name in sorted(files) if not name.startswith("."))
        yield from filter(os.path.isfile, paths)


def _may_hold_records(path: str) -> bool:
    name = os.path.basename(path)
    if _RECORD_NAME.search(name):
        return True
    with open_to_read(path) as file:
        identity = identify(file)
    return identity.starts_with_record or ("." not in name and not identity.other)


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
            identity = record_scanning.identify(handle)
        file.compression = identity.compression
        file.intact_start = None if identity.starts_with_record else 0


def _items(file: RecordFile) -> Iterator[StoredExample | Unreadable]:
    with open_to_read(file.path) as handle:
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
            place = RecordPlace(file.path, item.number, item.offset)
            if isinstance(item, record_scanning.Record):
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
