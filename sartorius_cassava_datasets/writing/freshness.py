"""Whether a source and settings are the ones that a prepared folder was built from."""

from __future__ import annotations

import hashlib
import itertools
import json
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from etils import epath

from sartorius_cassava_datasets.building.competition import Item
from sartorius_cassava_datasets.errors import DataError
from sartorius_cassava_datasets.folds.tables import excluded_ids, read_folds
from sartorius_cassava_datasets.formats.table_values import quoted
from sartorius_cassava_datasets.parallel import ThreadRunner
from sartorius_cassava_datasets.sources.files import Source
from sartorius_cassava_datasets.sources.listing import Listing
from sartorius_cassava_datasets.store.configs import fold_of
from sartorius_cassava_datasets.store.manifest import SOURCE, Manifest
from sartorius_cassava_datasets.store.prepared import Prepared
from sartorius_cassava_datasets.writing.encoding import file_digest
from sartorius_cassava_datasets.writing.settings import DEFAULT_FOLDS, DEFAULT_SEED, Settings

SourceRecord = Mapping[str, Sequence[str]]
"""For each image's key: the digest of its file, the digest of its rows, and the file's stamp."""


def rows_digest(item: Item) -> str:
    """Covers what the rows mean, so that saving the table in another way changes nothing."""
    text = repr((item.size, item.group_key, _plain(item.fields)))
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return [(key, _plain(value[key])) for key in sorted(value)]
    return file_digest(value.tobytes()) if isinstance(value, np.ndarray) else value


def source_fingerprint(record: SourceRecord) -> str:
    content = sorted((key, entry[0], entry[1]) for key, entry in record.items())
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()


def read_source_record(folder: epath.Path, manifest: Manifest) -> SourceRecord:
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


class SourceComparison:
    """Compares one listed source with any number of prepared folders, reading no file twice."""

    def __init__(self, listing: Listing) -> None:
        self._listing = listing
        self._rows = {item.key: rows_digest(item) for item in listing.items}
        self._digests: dict[str, str] = {}

    def differences(self, folder: epath.Path, manifest: Manifest) -> list[str]:
        record = read_source_record(folder, manifest)
        source, excluded = self._listing.source, set(manifest.excluded)
        items = {item.key: item for item in self._listing.items if item.image_id not in excluded}
        shared = [item for key, item in items.items() if key in record]
        # Files are read only where the stamp has changed: a copied or touched file is no change.
        restamped = [item for item in shared if _stamp(source, item) != record[item.key][2]]
        unread = [item.path for item in restamped if item.path not in self._digests]
        digests = ThreadRunner().map(lambda path: _digest(source, path), unread)
        self._digests.update(zip(unread, digests, strict=True))
        lost = [key.partition("/")[2] for key in record if key not in items]
        found = {
            "new in the source": [
                item.image_id for key, item in items.items() if key not in record
            ],
            "no longer in the source, or now with faults": lost,
            "with a changed file": [
                item.path for item in restamped if self._digests[item.path] != record[item.key][0]
            ],
            "with changed labels or annotations": [
                f"{item.image_id} ({(item.table or '').rpartition('/')[2]}, row {item.row})"
                for item in shared
                if self._rows[item.key] != record[item.key][1]
            ],
        }
        known = {fault["image_id"] for fault in manifest.skipped} | excluded
        return [_count(names, what) for what, names in found.items() if names] + [
            f"a new fault: {fault}" for fault in self._listing.faults if fault.image_id not in known
        ][:5]


def _stamp(source: Source, item: Item) -> str:
    try:
        return source.stamp(item.path)
    except OSError:
        return ""


def _digest(source: Source, path: str) -> str:
    try:
        return file_digest(source.read(path))
    except OSError:
        return ""


def _count(names: Collection[str], what: str) -> str:
    examples = ", ".join(quoted(name, 100) for name in sorted(names)[:3])
    more = ", ..." if len(names) > 3 else ""
    return f"{len(names)} image{'s' * (len(names) > 1)} {what}: {examples}{more}"


def setting_differences(settings: Settings, folder: epath.Path, manifest: Manifest) -> list[str]:
    """Compares only the settings that are given."""
    differences = []
    for name in ("num_folds", "seed", "num_shards"):
        given, used = getattr(settings, name), manifest.settings[name]
        if given is not None and given != used:
            shown = "chosen automatically" if used is None else used
            differences.append(f"{name} (--{name.replace('_', '-')}) is {given}; it was {shown}")
    if settings.seed is not None and settings.folds is None and manifest.settings["folds"]:
        differences.append(f"seed (--seed) is {settings.seed}; the folds came from a table")
    if settings.skip_bad is False and manifest.skipped:
        differences.append(f"skip_bad is off; {len(manifest.skipped)} faults were skipped")
    if settings.exclude is None and settings.folds is None:
        return differences
    rows = Prepared.open(folder).examples
    left_out = {*manifest.excluded, *(f["image_id"] for f in manifest.skipped if f["image_id"])}
    if settings.exclude is not None:
        excluded = excluded_ids(settings.exclude, {row.image_id for row in rows} | left_out)
        if changed := set(excluded) ^ set(manifest.excluded):
            differences.append(
                f"exclude (--exclude) differs: {_count(changed, 'in one list only')}"
            )
    if settings.folds is not None and not differences:
        used = {row.image_id: fold_of(row.split) for row in rows if fold_of(row.split) >= 0}
        table = read_folds(settings.folds, used, left_out)
        if moved := [image_id for image_id in used if table.folds[image_id] != used[image_id]]:
            differences.append(f"folds (--folds) differs: {_count(moved, 'in another fold')}")
    return differences


def forgotten_settings(settings: Settings, manifest: Manifest) -> list[str]:
    """The choices behind a prepared copy's folds that are not made again, as `scd` spells them."""
    used, forgotten = manifest.settings, []
    if used["folds"] and settings.folds is None:
        forgotten.append("--folds")
    for name, default in (("num_folds", DEFAULT_FOLDS), ("seed", DEFAULT_SEED)):
        by_table = used["folds"] or settings.folds is not None
        if used[name] != default and getattr(settings, name) is None and not by_table:
            forgotten.append(f"--{name.replace('_', '-')} {used[name]}")
    if manifest.excluded and settings.exclude is None:
        forgotten.append(f"--exclude ({len(manifest.excluded)} ids)")
    return forgotten


def check_shards_present(folder: epath.Path, manifest: Manifest) -> None:
    """Catches a copy that was cut short now, not hours into training."""
    for shard in itertools.chain(*manifest.splits.values()):
        path = folder / shard["file"]
        if not path.exists() or path.stat().length != shard["bytes"]:
            raise DataError(
                f"{path} is missing or has the wrong size; `scd verify` lists all damage. "
                "Copy the folder again, or rebuild with --overwrite."
            )
