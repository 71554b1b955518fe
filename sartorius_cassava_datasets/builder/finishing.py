"""Turns written shards into a folder that TFDS loads and `scd verify` checks."""

from __future__ import annotations

import collections
import dataclasses
import hashlib
import json
import os
from collections.abc import Iterable, Mapping, Sequence

import tensorflow_datasets as tfds
from etils import epath

from sartorius_cassava_datasets import tfds_internals
from sartorius_cassava_datasets.builder.definition import Definition
from sartorius_cassava_datasets.builder.shards import (
    SpooledRecord,
    WrittenShard,
    plan_shards,
    wait_for_disk,
    write_shards,
)
from sartorius_cassava_datasets.errors import DataError, FaultEntry, UsageError
from sartorius_cassava_datasets.io import tfrecord
from sartorius_cassava_datasets.io.paths import PathLike
from sartorius_cassava_datasets.io.tables import write_table
from sartorius_cassava_datasets.parallel import ThreadRunner
from sartorius_cassava_datasets.store import manifest as files
from sartorius_cassava_datasets.store.configs import Config
from sartorius_cassava_datasets.store.dataset_card import dataset_card
from sartorius_cassava_datasets.store.dataset_folders import data_root, dataset_folder
from sartorius_cassava_datasets.store.manifest import (
    ExampleRow,
    Manifest,
    ShardEntry,
    StoredSettings,
)
from sartorius_cassava_datasets.store.prepared import Prepared
from sartorius_cassava_datasets.store.transaction import Transaction, check_replaceable

_SPOOL_BYTES = 64 << 20


def finish_folder(
    folder: epath.Path,
    manifest: Manifest,
    shards: Sequence[WrittenShard],
    rows: Sequence[ExampleRow],
    info: Mapping[str, object],
    definition: Definition | None = None,
) -> None:
    """Names the shards in a staged folder, and writes everything that describes them."""
    by_split: dict[str, list[WrittenShard]] = collections.defaultdict(list)
    for shard in shards:
        by_split[shard.split].append(shard)
    records = {
        split: [r for s in group for r in zip(s.indexes, s.lengths, s.checksums, strict=True)]
        for split, group in by_split.items()
    }
    manifest = dataclasses.replace(
        manifest,
        fingerprint=files.data_fingerprint(manifest, records),
        folds_fingerprint=files.folds_fingerprint(rows),
        libraries=files.library_versions(),
        splits={},
        files={},
    )
    places = {}
    for split, group in by_split.items():
        template = tfds_internals.shard_template(manifest, folder, split)
        for shard, path in zip(group, template.sharded_filepaths(len(group)), strict=True):
            epath.Path(shard.path).replace(path)
            size = sum(shard.lengths) + tfrecord.FRAMING_BYTES * len(shard.lengths)
            entry = ShardEntry(
                file=path.name, records=len(shard.lengths), bytes=size, sha256=shard.sha256
            )
            manifest.splits.setdefault(split, []).append(entry)
            places[path.name] = {"indexes": shard.indexes, "lengths": shard.lengths}

    label = definition.schema.label if definition else None
    header = ["image_id", "index", "split", "group", label.feature if label else "class"]
    (folder / files.EXAMPLES).write_bytes(write_table(header, (row[:5] for row in rows)))
    (folder / files.RECORDS).write_bytes(json.dumps({"examples": rows, "shards": places}).encode())
    _describe_folder(folder, manifest, rows, info, definition)


def restage_folder(
    prepared: Prepared, folder: epath.Path, info: Mapping[str, object], definition: Definition
) -> None:
    """Stages the same records and folds under a new description."""
    kept = prepared.manifest.files.keys() & {files.EXAMPLES, files.RECORDS, files.GEOMETRY}
    for name in (*prepared.shards, files.SOURCE, *kept):
        try:
            os.link(prepared.path / name, folder / name)
        except OSError:
            (prepared.path / name).copy(folder / name)
    # Only the source tells what its test images lack.
    lacking = prepared.schema.traits.train_only if prepared.schema else ()
    traits = dataclasses.replace(definition.schema.traits, train_only=lacking)
    schema = dataclasses.replace(definition.schema, traits=traits)
    manifest = dataclasses.replace(prepared.manifest, schema=schema.to_json(), files={})
    _describe_folder(folder, manifest, prepared.examples, info, definition)


def _describe_folder(
    folder: epath.Path,
    manifest: Manifest,
    rows: Sequence[ExampleRow],
    info_arguments: Mapping[str, object],
    definition: Definition | None,
) -> None:
    """Writes TFDS's files, the card and, last of all, the manifest with the hashes of the rest."""
    config_description, release_notes, further_files = None, None, {}
    if definition:
        needed = files.format_for(definition.schema, manifest.summary)
        if needed > files.PLAIN_FORMAT:
            manifest = dataclasses.replace(manifest, format=needed)
        config_description = Config.parse(manifest.config or "").description
        release_notes, further_files = definition.release_notes, dict(definition.files)
    identity = tfds.core.DatasetIdentity(
        name=manifest.name,
        version=tfds.core.Version(manifest.version),
        data_dir=os.fspath(folder),
        module_name="sartorius_cassava_datasets",
        config_name=manifest.config,
        config_description=config_description,
        release_notes=release_notes,
    )
    info = tfds.core.DatasetInfo(builder=identity, **info_arguments)
    info.set_file_format("tfrecord")
    info.set_splits(tfds_internals.split_dict(manifest, folder))
    info.write_to_directory(folder)
    (folder / files.CARD).write_bytes(dataset_card(manifest, rows, info).encode())
    for name, content in further_files.items():
        (folder / name).write_bytes(content)
    shards = {shard["file"] for group in manifest.splits.values() for shard in group}
    others = sorted(path for path in folder.iterdir() if path.name not in shards)
    for path in others:
        # The source file holds time stamps; its content has a fingerprint of its own.
        if path.name != files.SOURCE:
            manifest.files[path.name] = hashlib.sha256(path.read_bytes()).hexdigest()
    (folder / files.MANIFEST).write_bytes(manifest.to_json())
    wait_for_disk([*others, folder / files.MANIFEST])


def publish_records(
    *,
    name: str,
    features: tfds.features.FeaturesDict,
    splits: Mapping[str, Iterable[bytes]],
    description: str,
    config: str | None = None,
    version: str = "1.0.0",
    data_dir: PathLike | None = None,
    supervised_keys: tuple[str, str] | None = None,
    settings: StoredSettings | None = None,
    skipped: Sequence[FaultEntry] = (),
    overwrite: bool = False,
) -> Prepared:
    """Makes a dataset of serialized examples, in the order given. Empty splits are left out.

    `settings` and `skipped` are read after the splits, so these may add to them as they run.
    """
    root = data_root(data_dir, name, config, version)
    final = dataset_folder(root, name, config, version)
    check_replaceable(final)
    with Transaction() as transaction:
        staging = transaction.staging_area(root / name)
        if final.exists() and not overwrite:
            raise UsageError(f"{final} exists. Pass --overwrite to replace it.")
        folder = staging / "dataset"
        folder.mkdir()
        rows: list[ExampleRow] = []
        tasks = []
        for split, records in splits.items():
            pieces = _spool(records, staging, first_index=len(rows))
            rows += [ExampleRow("", p.example_index, split, -1, "", 0, 0) for p in pieces]
            if pieces:
                tasks += plan_shards(folder, split, pieces, fold=None, count=None)
        if not rows:
            raise DataError(f"There is no record to make {name} from.")
        order = {piece.file: piece.example_index for task in tasks for piece in task.pieces}
        shards = write_shards(tasks, order, ThreadRunner(), os.fspath(staging))
        manifest = Manifest(name, config, version, settings=settings or {}, skipped=list(skipped))
        info = {
            "description": description,
            "features": features,
            "supervised_keys": supervised_keys,
        }
        finish_folder(folder, manifest, shards, rows, info)
        transaction.add(folder, final)
    return Prepared.open(final)


def _spool(records: Iterable[bytes], folder: epath.Path, first_index: int) -> list[SpooledRecord]:
    """Writes records end to end in several files, so that each can go once it is in a shard."""
    pieces: list[SpooledRecord] = []
    remaining = iter(records)
    while (record := next(remaining, None)) is not None:
        path, offset = os.fspath(folder / f"spool-{first_index + len(pieces)}"), 0
        with epath.Path(path).open("wb") as file:
            while record is not None:
                file.write(record)
                pieces.append(SpooledRecord(path, offset, len(record), first_index + len(pieces)))
                offset += len(record)
                record = next(remaining, None) if offset < _SPOOL_BYTES else None
    return pieces
