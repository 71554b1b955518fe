"""Checks a prepared folder against its manifest."""

from __future__ import annotations

import collections
import dataclasses
import functools
import hashlib
import os
from collections.abc import Iterator

from etils import epath
from google.protobuf.message import DecodeError

from sartorius_cassava_datasets.errors import DataError
from sartorius_cassava_datasets.io import tfrecord
from sartorius_cassava_datasets.io.paths import PathLike, file_size, is_local
from sartorius_cassava_datasets.io.tf_example import Example
from sartorius_cassava_datasets.parallel import ThreadRunner, progress_bar
from sartorius_cassava_datasets.store import manifest as files
from sartorius_cassava_datasets.store.configs import fold_of
from sartorius_cassava_datasets.store.dataset_folders import find_prepared
from sartorius_cassava_datasets.store.prepared import Prepared, Shard, warn_of_trial

_REMEDY = "Copy the file again, or rebuild with --overwrite."
_TRIES = 5


@dataclasses.dataclass(frozen=True)
class Verification:
    """What `verify` found: the dataset's fingerprints and counts, or its problems."""

    name: str
    path: str
    fingerprint: str | None
    """None unless everything is in order."""
    folds_fingerprint: str | None
    examples: dict[str, int]
    shards: int
    problems: list[str]

    @property
    def ok(self) -> bool:
        return not self.problems


def verify(name: str, data_dir: PathLike | None = None) -> Verification:
    """Reads every byte of a prepared dataset, and lists all that is wrong with it."""
    for _ in range(_TRIES):
        folder, config = find_prepared(name, data_dir)
        before = _identity(folder)
        try:
            prepared = Prepared.open(folder, config)
            result = _verify(prepared)
        except (DataError, OSError):
            if before and _identity(folder) == before:
                raise
            continue
        if result.ok or _identity(folder) == before:
            warn_of_trial(prepared.manifest)
            return result
    raise DataError(f"{name} is being rebuilt again and again. Verify it when that has ended.")


def _identity(folder: epath.Path) -> object:
    """A value that changes when a rebuild swaps the folder, which none does in a bucket."""
    if not is_local(folder):
        return folder
    try:
        status = os.stat(folder)
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_ctime_ns


def _verify(prepared: Prepared) -> Verification:
    manifest = prepared.manifest
    problems = list(_check_other_files(prepared))
    entries = [(split, entry) for split, group in manifest.splits.items() for entry in group]
    records: dict[str, list[tuple[int, int, int]]] = collections.defaultdict(list)
    results = ThreadRunner().map(functools.partial(_check_shard, prepared), entries)
    with progress_bar("Verifying", len(entries), "shards") as bar:
        for (split, _), (shard_records, shard_problems) in zip(entries, results, strict=True):
            records[split] += shard_records
            problems += shard_problems
            bar.update()
    problems += _check_folds(prepared)
    fingerprints = (
        files.data_fingerprint(manifest, records),
        files.folds_fingerprint(prepared.examples),
    )
    if not problems and fingerprints != (manifest.fingerprint, manifest.folds_fingerprint):
        place = prepared.path / files.MANIFEST
        problems.append(f"{place}: its fingerprints are not those of the records. {_REMEDY}")
    data, folds = (None, None) if problems else fingerprints
    path = str(prepared.path)
    return Verification(
        manifest.full_name, path, data, folds, manifest.counts, len(entries), problems
    )


def _check_other_files(prepared: Prepared) -> Iterator[str]:
    """The problems of the files beside the shards, and any shard that is not listed."""
    for name, digest in prepared.manifest.files.items():
        path = prepared.path / name
        if not path.exists():
            yield f"{path}: the file is missing. {_REMEDY}"
        elif hashlib.sha256(path.read_bytes()).hexdigest() != digest:
            yield f"{path}: its SHA-256 differs from the manifest's. {_REMEDY}"
    for path in sorted(prepared.path.iterdir()):
        if ".tfrecord" in path.name and path.name not in prepared.shards and path.name[0] != ".":
            yield f"{path}: the manifest does not list this shard. Remove it."
    if prepared.manifest.has_folds:
        try:
            files.read_source_record(prepared.path, prepared.manifest)
        except DataError as error:
            yield str(error)


def _check_shard(
    prepared: Prepared, task: tuple[str, files.ShardEntry]
) -> tuple[list[tuple[int, int, int]], list[str]]:
    """Gives the (index, length, checksum) of a shard's records, and its problems."""
    split, entry = task
    shard: Shard = prepared.shards[entry["file"]]
    path = prepared.path / shard.file
    if not path.exists():
        return [], [f"{path}: the shard is missing. {_REMEDY}"]
    digest, records, problems = hashlib.sha256(), [], []
    with path.open("rb") as file:
        for number, (offset, index) in enumerate(zip(shard.offsets, shard.indexes, strict=True)):
            place = f"{path}, record {number} (byte {offset})"
            try:
                file.seek(offset)
                record = tfrecord.read_record(file, place)
            except DataError as error:
                problems.append(str(error))
                continue
            if record is None:
                count = len(shard.offsets)
                problems.append(f"{place}: the file ends before its {count} records do. {_REMEDY}")
                break
            header, footer = tfrecord.frame(record)
            for part in (header, record, footer):
                digest.update(part)
            records.append((index, len(record), int.from_bytes(footer, "little")))
            if not prepared.manifest.has_folds:
                continue
            if problem := _misplaced(prepared, record, index, split):
                problems.append(f"{place}: {problem}. {_REMEDY}")
    size = file_size(path)
    if size != entry["bytes"] or len(shard.offsets) != entry["records"]:
        problems.append(
            f"{path}: it should hold {entry['records']} records in {entry['bytes']} bytes, "
            f"and holds {len(records)} intact ones in {size} bytes. {_REMEDY}"
        )
    elif not problems and digest.hexdigest() != shard.sha256:
        problems.append(f"{path}: its SHA-256 differs from the manifest's. {_REMEDY}")
    return records, problems


def _misplaced(prepared: Prepared, record: bytes, index: int, split: str) -> str | None:
    """What is wrong with a record's id, index or fold, as a clause; None if nothing is."""
    try:
        stored = Example.FromString(record).features.feature
        image_id = stored["image_id"].bytes_list.value[0].decode()
        actual = image_id, stored["index"].int64_list.value[0], stored["fold"].int64_list.value[0]
    except (DecodeError, IndexError, UnicodeError):
        return "it is not one of this dataset's examples"
    row = prepared.examples[index]
    expected = row.image_id, index, fold_of(split)
    if actual != expected or row.split != split:
        return f"its id, index and fold are {actual}, where {expected} belongs"
    return None


def _check_folds(prepared: Prepared) -> Iterator[str]:
    """The images that are stored too often or too seldom, and the groups that span folds."""
    place = prepared.path / files.RECORDS
    seen = collections.Counter(i for shard in prepared.shards.values() for i in shard.indexes)
    tile = prepared.config.tile if prepared.config else None
    for row in prepared.examples:
        expected = len(prepared.tile_numbers(row.index)) if tile else 1
        if seen[row.index] != expected:
            yield f"{place}: image {row.image_id!r} is in {seen[row.index]} records. {_REMEDY}"
    if not prepared.manifest.has_folds:
        return
    ids = collections.Counter(r.image_id for r in prepared.examples if fold_of(r.split) >= 0)
    for image_id in (image_id for image_id, count in ids.items() if count > 1):
        yield f"{place}: the folds are not disjoint; {image_id!r} repeats. {_REMEDY}"
    # A user's own table, or kept folds, may separate a group, and the build has warned of that.
    settings = prepared.manifest.settings
    were_given = settings.get("folds") or settings.get("like")
    if not were_given and not prepared.manifest.is_trial:
        for group in files.separated_groups(prepared.examples):
            yield f"{place}: the group of {group[0].image_id!r} spans folds. {_REMEDY}"
