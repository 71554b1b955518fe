"""Someone's TFRecords as a versioned dataset that plain `tfds.load` opens."""

from __future__ import annotations

import dataclasses
import os
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import tensorflow_datasets as tfds

from sartorius_cassava_datasets.errors import DataError, Fault, UsageError
from sartorius_cassava_datasets.formats.examples import encode_example
from sartorius_cassava_datasets.formats.paths import PathLike
from sartorius_cassava_datasets.records import decoding
from sartorius_cassava_datasets.records.files import Paths, find_files
from sartorius_cassava_datasets.records.hints import Overrides
from sartorius_cassava_datasets.records.inspection import Inspection, inspect_records, refusal
from sartorius_cassava_datasets.records.roles import find_roles
from sartorius_cassava_datasets.records.splits import assign_splits
from sartorius_cassava_datasets.records.stream import Unreadable
from sartorius_cassava_datasets.records.text_report import how_to_choose
from sartorius_cassava_datasets.records.typed_features import TypedKey, typed_keys
from sartorius_cassava_datasets.store.layout import (
    TRIALS,
    DatasetName,
    data_root,
    dataset_folder,
)
from sartorius_cassava_datasets.store.manifest import MANIFEST
from sartorius_cassava_datasets.store.prepared import Prepared
from sartorius_cassava_datasets.wording import counted, quoted
from sartorius_cassava_datasets.writing.release import publish_records

_NAME = re.compile(r"[a-z][a-z0-9]*(_[a-z0-9]+)*")
_VERSION = re.compile(r"(0|[1-9][0-9]*)(\.(0|[1-9][0-9]*)){2}")


@dataclasses.dataclass(frozen=True)
class Imported:
    prepared: Prepared
    inspection: Inspection


def import_records(
    paths: Paths,
    name: str,
    *,
    data_dir: PathLike | None = None,
    split: str | Sequence[str] | None = None,
    overrides: Overrides | None = None,
    skip_bad: bool = False,
    overwrite: bool = False,
    on_record: Callable[[int], object] = lambda size: None,
) -> Imported:
    """Imports the files as `NAME[/CONFIG][:VERSION]`, reading them twice.

    `split` is what `--split` takes. Without it, the splits are taken from the files' names.
    """
    target = _target(name, data_dir, overwrite)
    paths = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    files = find_files(paths).records
    splits = assign_splits(files, [split] if isinstance(split, str) else split or ())
    inspection = inspect_records(paths, overrides=overrides, on_record=on_record)
    inspection.require_examples()
    if inspection.faults and not skip_bad:
        headline = "Nothing was imported, as some records are bad. --skip-bad leaves them out."
        raise refusal(headline, inspection.faults)
    inspection.require_shapes(how_to_choose)
    keys = typed_keys(inspection.fields, inspection.survey)
    skipped = [
        dataclasses.asdict(Fault(os.path.basename(fault.file), fault.problem, fault.remedy))
        for fault in inspection.faults
        if fault.file and fault.kind in ("too-few", "absent-shards")
    ]

    def records(split_files: Sequence[str]) -> Iterator[bytes]:
        for item in (item for path in split_files for item in _converted(path, keys, on_record)):
            if isinstance(item, bytes):
                yield item
            elif skip_bad:
                skipped.append(_skip_entry(item))
            else:
                raise DataError(f"{item.place}: {item.problem}. --skip-bad leaves it out.")

    prepared = publish_records(
        name=target.name,
        config=target.config_name,
        version=target.version or "",
        data_dir=data_dir,
        features=tfds.features.FeaturesDict({key.field.key: key.feature for key in keys}),
        splits={split_name: records(split_files) for split_name, split_files in splits.items()},
        description=f"Imported from {counted(len(files), 'TFRecord file')} by `scd import`.",
        supervised_keys=_supervised_keys(inspection),
        settings={
            "imported_from": {key: [os.path.basename(f) for f in fs] for key, fs in splits.items()},
            "guessed": [field.key for field in inspection.fields if field.guessed],
            "skip_bad": skip_bad,
        },
        skipped=skipped,
        overwrite=overwrite,
    )
    return Imported(prepared, inspection)


def _target(name: str, data_dir: PathLike | None, overwrite: bool) -> DatasetName:
    """Checks the name and its place before any record is read."""
    target = DatasetName.parse(name)
    version = target.version or "1.0.0"
    if not _NAME.fullmatch(target.name) or not _VERSION.fullmatch(version):
        raise UsageError(f"{name!r} is not like my_data or my_data:1.0.0, in lower case.")
    if target.name in (*tfds.list_builders(with_community_datasets=False), "downloads", TRIALS):
        raise UsageError(
            f"The name {target.name!r} is taken: tfds.load would give other data under it. "
            f"Choose another, such as my_{target.name}."
        )
    place = target.name, target.config_name, version
    folder = dataset_folder(data_root(data_dir, *place), *place)
    if folder.exists() and not (folder / MANIFEST).exists():
        raise UsageError(f"{folder} exists, and was not made by scd. Choose another name.")
    if folder.exists() and not overwrite:
        raise UsageError(
            f"{folder} exists. Give a new version, as in --name {target.name}:2.0.0, or pass "
            "--overwrite to replace it."
        )
    return dataclasses.replace(target, version=version)


def _converted(
    path: str, keys: Sequence[TypedKey], on_record: Callable[[int], object]
) -> Iterator[bytes | Unreadable]:
    for item in decoding.decode_file(path, [key.field for key in keys]):
        if isinstance(item, Unreadable):
            yield item
            continue
        on_record(len(item.example.serialized))
        entries: dict[str, Any] = {}
        for key in keys:
            try:
                entries |= key.entries(item.values[key.field.key])
            except ValueError as error:
                problem = f"in {quoted(key.field.key)}, {error}"
                yield Unreadable(item.example.place, "misfit", problem, "Write the record again.")
                break
        else:
            yield encode_example(entries)


def _skip_entry(item: Unreadable) -> dict[str, Any]:
    """A fault as the manifest lists it. Only the file's name is kept: a manifest is shared."""
    where = "" if item.whole_file else f"record {item.place.record} (byte {item.place.offset}): "
    fault = Fault(os.path.basename(item.place.file), where + item.problem, item.remedy)
    return dataclasses.asdict(fault)


def _supervised_keys(inspection: Inspection) -> tuple[str, str] | None:
    roles = find_roles(inspection.fields)
    targets = [*roles.masks, *roles.labels]
    return (roles.image.key, targets[0].key) if roles.image and targets else None
