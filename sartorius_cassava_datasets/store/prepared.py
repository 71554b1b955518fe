"""A prepared dataset, opened for reading single records. Needs neither source nor TensorFlow."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import itertools
import json
import os
import warnings
from collections.abc import Collection
from typing import Any

import tensorflow_datasets as tfds
from etils import epath

from sartorius_cassava_datasets import tfds_internals
from sartorius_cassava_datasets.building.competition import REGISTERED, Competition
from sartorius_cassava_datasets.errors import DataError, DataWarning, UsageError
from sartorius_cassava_datasets.formats import tfrecord
from sartorius_cassava_datasets.formats.paths import PathLike
from sartorius_cassava_datasets.store.configs import Config
from sartorius_cassava_datasets.store.decoding import decode_record
from sartorius_cassava_datasets.store.layout import (
    TRIALS,
    DatasetName,
    data_root,
    prepared_versions,
)
from sartorius_cassava_datasets.store.manifest import (
    RECORDS,
    ExampleRow,
    Manifest,
    read_manifest,
)
from sartorius_cassava_datasets.store.staging import clear_remains


@dataclasses.dataclass(frozen=True)
class Shard:
    file: str
    sha256: str
    offsets: tuple[int, ...]
    """The byte at which each record starts."""
    indexes: tuple[int, ...]


@dataclasses.dataclass(frozen=True, eq=False)
class Prepared:
    path: epath.Path
    manifest: Manifest
    config: Config | None
    """None for an imported dataset."""
    examples: list[ExampleRow] = dataclasses.field(repr=False)
    """In the order of their index, which counts from 0 without a gap."""
    shards: dict[str, Shard] = dataclasses.field(repr=False)

    @classmethod
    def open(cls, folder: epath.Path, config: Config | None = None) -> Prepared:
        manifest, records = _read_records_file(folder)
        shards = {}
        for entry in itertools.chain(*manifest.splits.values()):
            if (place := records["shards"].get(entry["file"])) is None:
                raise DataError(
                    f"The manifest in {folder} names {entry['file']}, which the build did not "
                    "write. Copy the folder again, or rebuild with --overwrite."
                )
            sizes = (length + tfrecord.FRAMING_BYTES for length in place["lengths"][:-1])
            offsets = itertools.accumulate(sizes, initial=0)
            shards[entry["file"]] = Shard(
                entry["file"], entry["sha256"], tuple(offsets), tuple(place["indexes"])
            )
        if config is None and manifest.name in REGISTERED and manifest.config:
            config = Config.parse(manifest.config)
        prepared = cls(
            folder, manifest, config, [ExampleRow(*r) for r in records["examples"]], shards
        )
        _ = prepared.splits  # Refuses a fold that is not there.
        return prepared

    def __reduce__(self) -> tuple[Any, ...]:
        return Prepared, (self.path, self.manifest, self.config, self.examples, self.shards)

    @property
    def name(self) -> str:
        return self.manifest.name

    @property
    def version(self) -> str:
        return self.manifest.version

    @property
    def full_name(self) -> str:
        """Such as "sartorius_cells/256px_fold0:1.0.0"."""
        if self.config is None:
            return self.manifest.full_name
        return f"{self.name}/{self.config.name}:{self.version}"

    @property
    def competition(self) -> Competition | None:
        return REGISTERED.get(self.name) if self.config else None

    @functools.cached_property
    def features(self) -> Any:
        return tfds.features.FeatureConnector.from_config(os.fspath(self.path))

    @functools.cached_property
    def _view(self) -> dict[str, list[str]]:
        return (self.config or Config(None)).view(list(self.manifest.splits))

    @functools.cached_property
    def splits(self) -> dict[str, tuple[Shard, ...]]:
        stored = self.manifest.splits
        return {
            split: tuple(self.shards[entry["file"]] for part in parts for entry in stored[part])
            for split, parts in self._view.items()
        }

    def rows(self, split: Any) -> list[ExampleRow]:
        """The examples of any TFDS split expression, in the order of their records."""
        try:
            splits = tfds_internals.split_dict(self.manifest, self.path, self._view)
            instructions = splits[split].file_instructions
        except (ValueError, KeyError, AssertionError, AttributeError, TypeError) as error:
            lacks_fold = self.config is not None and self.config.fold is None
            hint = " A config that ends in _fold<k> has train and validation." * lacks_fold
            raise UsageError(
                f"{self.full_name} has no split {str(split)!r}. Its splits are "
                f"{', '.join(self.splits)}.{hint}"
            ) from error
        rows = []
        for part in instructions:
            indexes = self.shards[os.path.basename(part.filename)].indexes[part.skip :]
            rows += [self.examples[i] for i in (indexes if part.take < 0 else indexes[: part.take])]
        return rows

    @functools.cached_property
    def _places(self) -> dict[int, tuple[Shard, int]]:
        shards = self.shards.values()
        return {i: (shard, number) for shard in shards for number, i in enumerate(shard.indexes)}

    def record(self, index: int) -> bytes:
        """The serialized example with this index, its checksums checked."""
        shard, number = self._places[index]
        path = self.path / shard.file
        place = f"{path}, record {number} (byte {shard.offsets[number]})"
        try:
            # No handle is kept, so threads and forked workers cannot disturb each other.
            with path.open("rb") as file:
                file.seek(shard.offsets[number])
                record = tfrecord.read_record(file, place)
        except FileNotFoundError:
            raise DataError(
                f"{path} is missing. If the dataset was rebuilt meanwhile, open it again; "
                "otherwise copy the folder again, or rebuild with --overwrite."
            ) from None
        if record is None:
            raise DataError(f"{place}: the file ends here. Copy it again, or rebuild it.")
        return record

    def read(
        self, index: int, keys: Collection[str] | None = None, *, decode: bool = True
    ) -> dict[str, Any]:
        """The example with this index as NumPy values. Without `decode`, images stay encoded."""
        return decode_record(self.record(index), self.features, keys, decode=decode)


def _read_records_file(folder: epath.Path) -> tuple[Manifest, Any]:
    # A second try, because a rebuild may swap the folder between the two reads.
    for _ in range(2):
        manifest = read_manifest(folder)
        if manifest is None:
            raise DataError(f"{folder} holds no prepared dataset. Build it with `scd build`.")
        data = (folder / RECORDS).read_bytes() if (folder / RECORDS).exists() else b""
        if hashlib.sha256(data).hexdigest() == manifest.files.get(RECORDS):
            return manifest, json.loads(data)
    raise DataError(
        f"{folder / RECORDS} is missing or differs from its hash in the manifest. "
        "Copy the folder again, or rebuild with --overwrite."
    )


def find_prepared(name: str, data_dir: PathLike | None = None) -> tuple[epath.Path, Config | None]:
    """The folder that holds `NAME[/CONFIG][:VERSION]`, by default in its latest version."""
    parsed = DatasetName.parse(name)
    config = parsed.config if parsed.name in REGISTERED else None
    stored = config.stored if config else parsed.config_name
    root = data_root(data_dir, parsed.name, stored)
    clear_remains(root / parsed.name)
    folder = root / parsed.name / (stored or "")
    versions = prepared_versions(folder)
    if matching := [version for version in versions if parsed.matches_version(version)]:
        return folder / matching[-1], config
    if versions:
        raise DataError(f"{folder} holds version {', '.join(versions)}, not {parsed.version}.")
    remedy = f"Build it with: scd build {parsed.competition.name}/{stored} --source PATH"
    if (root / TRIALS / parsed.name / (stored or "")).exists():
        remedy = f"There is only a trial, in {root / TRIALS}. {remedy}"
    raise DataError(f"{name} is not prepared in {root}. {remedy}")


def open_prepared(name: str, data_dir: PathLike | None = None) -> Prepared:
    """Opens a prepared or imported dataset by name. It never builds."""
    prepared = Prepared.open(*find_prepared(name, data_dir))
    warn_of_trial(prepared.manifest)
    return prepared


def warn_of_trial(manifest: Manifest) -> None:
    if manifest.is_trial:
        message = f"{manifest.full_name} is a trial (max_examples_per_split), not the full dataset."
        warnings.warn(message, DataWarning, stacklevel=3)
