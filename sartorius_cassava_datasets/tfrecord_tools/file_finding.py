"""Finds the record files that a user names: in folders, by patterns, and in buckets."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from etils import epath

from sartorius_cassava_datasets.errors import DataError, UsageError
from sartorius_cassava_datasets.io.paths import PathLike, is_local, open_to_read, to_path
from sartorius_cassava_datasets.tfrecord_tools.record_files import identify
from sartorius_cassava_datasets.wording import counted, printable

Paths = PathLike | Iterable[PathLike]

_RECORD_NAME = re.compile(
    r"(\.(tfrec\w*|tfr|records?)|-\d+-of-\d+)(\.(gz|gzip|z|zz|zlib))?$|tfrecord-\d+-of-\d+", re.I
)

_SHARD = re.compile(r"(?P<start>.*\D)(?P<number>\d+)-of-(?P<total>\d{1,5})(?P<end>(\.[a-z]+)*)")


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
