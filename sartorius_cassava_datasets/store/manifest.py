"""The files beside a prepared dataset's shards. docs/releases.md describes them."""

from __future__ import annotations

import collections
import dataclasses
import functools
import hashlib
import importlib.metadata
import json
import zlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypedDict

from etils import epath

from sartorius_cassava_datasets.errors import DataError, FaultEntry
from sartorius_cassava_datasets.geometry.resizing import RESIZER
from sartorius_cassava_datasets.tasks.schema import Schema

MANIFEST = "manifest.json"
RECORDS = "records.json"
SOURCE = "source.json"
EXAMPLES = "examples.csv"
GEOMETRY = "geometry.json"
RECIPE = "recipe.json"
CARD = "README.md"

FORMAT = 5
"""Raised only when older code could misread these files. New keys do not raise it.

2 moved the fingerprint in the shards' names. 3 lets a class map hold void. 4 has studies, and
targets under their own names. 5 has images that are tensors, mirrored, slides or without some
values; relative runs; and labels that some images lack. A folder gets the lowest that holds it.
"""
STUDIES_FORMAT = 4
PLAIN_FORMAT = 3
DISTRIBUTION = "sartorius-cassava-datasets"

_LIBRARIES = (
    DISTRIBUTION,
    "tensorflow-datasets",
    "numpy",
    "pillow",
    "simplejpeg",
    "deflate",
    RESIZER,
)


SourceRecord = Mapping[str, Sequence[str]]
"""For each example's key: the digest of its files, the digest of its values, the files' stamp."""


class ExampleRow(NamedTuple):
    """One image of a prepared dataset, as `records.json` lists it."""

    image_id: str
    index: int  # type: ignore[assignment]
    split: str
    group: int
    """The smallest index among the images that belong together; -1 outside the folds."""
    class_name: str
    height: int
    width: int


class StoredSettings(TypedDict, total=False):
    """The options with which a folder was built. An import has `skip_bad` and the last two."""

    num_folds: int
    seed: int
    folds: str | None
    """The digest of the user's own table of folds."""
    like: str
    """The dataset whose folds were kept."""
    exclude: list[str]
    skip_bad: bool
    allow_leaks: bool
    num_shards: int | None
    max_examples_per_split: int | None
    imported_from: dict[str, list[str]]
    """The names of each split's record files."""
    guessed: list[str]
    """The keys whose dtype and shape were guessed."""


class MatchEntry(TypedDict):
    """Two images, by their indexes, that the search for duplicates joined."""

    first: int
    second: int
    kind: str
    score: float


class ShardEntry(TypedDict):
    """One shard, as the manifest lists it."""

    file: str
    records: int
    bytes: int
    sha256: str


@dataclasses.dataclass(frozen=True)
class Manifest:
    """The content of `manifest.json`: what a prepared folder holds, and how it was built."""

    name: str
    config: str | None
    version: str
    fingerprint: str = ""
    """Covers every record and its split, but not how records are cut into shards."""
    folds_fingerprint: str = ""
    """Covers only which id has which index and split, so all resolutions share it."""
    source_fingerprint: str = ""
    settings: StoredSettings = dataclasses.field(default_factory=lambda: StoredSettings())
    libraries: dict[str, str] = dataclasses.field(default_factory=dict)
    summary: dict[str, Any] = dataclasses.field(default_factory=dict)
    schema: dict[str, Any] = dataclasses.field(default_factory=dict)
    """The tasks and the traits. Empty for imported records."""
    definition: dict[str, dict[str, str]] = dataclasses.field(default_factory=dict)
    """Digests of the builder's declarations and code, by which an edited builder is noticed."""
    excluded: list[str] = dataclasses.field(default_factory=list)
    skipped: list[FaultEntry] = dataclasses.field(default_factory=list)
    matches: list[MatchEntry] = dataclasses.field(default_factory=list)
    splits: dict[str, list[ShardEntry]] = dataclasses.field(default_factory=dict)
    """Each split's shards."""
    files: dict[str, str] = dataclasses.field(default_factory=dict)
    """The SHA-256 of the other files."""
    format: int = PLAIN_FORMAT

    @property
    def full_name(self) -> str:
        return "/".join(filter(None, (self.name, self.config))) + f":{self.version}"

    @property
    def is_trial(self) -> bool:
        return self.settings.get("max_examples_per_split") is not None

    @property
    def allows_leaks(self) -> bool:
        return bool(self.settings.get("allow_leaks"))

    @property
    def has_folds(self) -> bool:
        """Whether it was built from a source. Imported records have no folds."""
        return bool(self.source_fingerprint)

    @property
    def counts(self) -> dict[str, int]:
        return {name: sum(s["records"] for s in shards) for name, shards in self.splits.items()}

    @property
    def num_bytes(self) -> int:
        return sum(shard["bytes"] for shards in self.splits.values() for shard in shards)

    def to_json(self) -> bytes:
        return (json.dumps(vars(self), indent=1) + "\n").encode()


def format_for(schema: Schema, summary: Mapping[str, object]) -> int:
    """The lowest format that holds a dataset."""
    is_plain = schema.is_picture and not schema.has_inverted and not schema.can_lack_values
    lacks_labels = any(key.endswith("_unlabelled") for key in summary)
    if not is_plain or lacks_labels or schema.traits.slides or schema.traits.relative_runs:
        return FORMAT
    return STUDIES_FORMAT if schema.traits.per or schema.traits.targets else PLAIN_FORMAT


def read_manifest(folder: epath.Path) -> Manifest | None:
    """Reads and checks a folder's manifest; None if nothing is prepared there."""
    path = folder / MANIFEST
    if not path.exists():
        return None
    try:
        values = json.loads(path.read_bytes())
        if values["format"] > FORMAT:
            raise DataError(f"{path} was written by a later release of this package. Upgrade it.")
        known = {field.name for field in dataclasses.fields(Manifest)}
        manifest = Manifest(**{key: value for key, value in values.items() if key in known})
        for shards in manifest.splits.values():
            for shard in shards:
                _ = shard["sha256"], int(shard["records"]), int(shard["bytes"])
                if "/" in shard["file"] or "\\" in shard["file"]:
                    raise ValueError(f"{shard['file']!r} is not a plain file name")
    except FileNotFoundError:  # A rebuild has just taken the folder out.
        return None
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise DataError(
            f"{path} is damaged ({error!r}). Copy the folder again, or rebuild with --overwrite."
        ) from error
    return manifest


def read_source_record(folder: epath.Path, manifest: Manifest) -> SourceRecord:
    """Reads `source.json`, and checks it against the manifest's fingerprint."""
    try:
        record = json.loads((folder / SOURCE).read_bytes())
        if source_fingerprint(record) == manifest.source_fingerprint:
            return record
    except (OSError, ValueError, TypeError, LookupError, AttributeError):
        pass
    raise DataError(
        f"{folder / SOURCE} is missing or differs from its fingerprint in the manifest. "
        "Copy the folder again, or rebuild with --overwrite."
    )


def separated_groups(rows: Sequence[ExampleRow]) -> list[list[ExampleRow]]:
    """The groups whose images are in more than one fold."""
    members = collections.defaultdict(list)
    for row in rows:
        if row.group >= 0:
            members[row.group].append(row)
    return [group for group in members.values() if len({row.split for row in group}) > 1]


def library_versions() -> dict[str, str]:
    """The libraries that decide a shard's bytes."""
    versions = {name: _installed_version(name) for name in _LIBRARIES}
    return dict(sorted({"zlib": zlib.ZLIB_RUNTIME_VERSION, **versions}.items()))


@functools.cache
def _installed_version(library: str) -> str:
    try:
        return importlib.metadata.version(library)
    except importlib.metadata.PackageNotFoundError:
        return "unknown"


def data_fingerprint(manifest: Manifest, records: Mapping[str, list[tuple[int, int, int]]]) -> str:
    """Sums up the (index, length, checksum) of each split's records, and the no-data value."""
    parts: list[object] = [manifest.full_name, sorted(records.items())]
    if (no_data := manifest.schema.get("traits", {}).get("no_data")) is not None:
        parts.append(no_data)
    return _short_digest(parts)


def declared_digest(value: object) -> str:
    """One of a builder's declarations, as `Manifest.definition` holds it."""
    return hashlib.sha256(repr(value).encode()).hexdigest()[:12]


def folds_fingerprint(rows: Iterable[ExampleRow]) -> str:
    """Sums up which id has which index and split."""
    return _short_digest([(row.image_id, row.index, row.split) for row in rows])


def source_fingerprint(record: SourceRecord) -> str:
    """Sums up each example's files and values, but not the files' stamps."""
    content = sorted((key, entry[0], entry[1]) for key, entry in record.items())
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()


def _short_digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:12]
