"""Whether a builder, a source and settings are the ones that a prepared folder was built from."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
from collections.abc import Collection, Mapping, Sequence

import numpy as np
from etils import epath

from sartorius_cassava_datasets.builder.definition import Definition
from sartorius_cassava_datasets.builder.earlier_folds import EarlierFolds
from sartorius_cassava_datasets.builder.listing import NOT_FEATURES, Listing, group_of, key_of
from sartorius_cassava_datasets.builder.settings import Settings
from sartorius_cassava_datasets.errors import DataError, Fault, FaultEntry
from sartorius_cassava_datasets.folds.fold_tables import excluded_ids, read_folds
from sartorius_cassava_datasets.io.handles import (
    Blob,
    Channels,
    Deferred,
    File,
    digest_of,
    file_digest,
    files_of,
    handles_of,
    joined_digest,
    stamp_of,
)
from sartorius_cassava_datasets.io.paths import write_file
from sartorius_cassava_datasets.io.table_values import quoted
from sartorius_cassava_datasets.parallel import ThreadRunner
from sartorius_cassava_datasets.store import older_formats
from sartorius_cassava_datasets.store.configs import fold_of
from sartorius_cassava_datasets.store.manifest import (
    DISTRIBUTION,
    Manifest,
    library_versions,
    read_source_record,
)
from sartorius_cassava_datasets.store.prepared import Prepared
from sartorius_cassava_datasets.tasks.schema import Schema
from sartorius_cassava_datasets.tasks.task import Example
from sartorius_cassava_datasets.wording import counted, listed

_ACCEPTED = ".accepted-edits"
_accepted_here: set[str] = set()
"""The edits accepted in this process, since prepared data may be read-only."""


def values_digest(example: Example, schema: Schema) -> str:
    """Covers what a table's rows mean, so that saving it in another way changes nothing."""
    values = {
        name: value
        for name, value in example.items()
        if name not in NOT_FEATURES
        and not isinstance(value, File | Blob)
        and (not isinstance(value, Deferred) or value.arguments)
    }
    text = repr((_plain(example.get("original_size")), group_of(example, schema), _plain(values)))
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:16]


def _plain(value: object) -> object:
    """The value in a form whose `repr` is whole, and the same in every process."""
    if isinstance(value, str | bytes | int | float | None) and not isinstance(value, np.generic):
        return value
    if isinstance(value, Mapping):
        return [(key, _plain(value[key])) for key in sorted(value)]
    if isinstance(value, list):
        return list(map(_plain, value))
    if isinstance(value, tuple):
        return tuple(map(_plain, value))
    if isinstance(value, Deferred):
        return _plain(value.arguments)
    if isinstance(value, Channels):
        return value.bands, value.channel_axis
    if isinstance(value, os.PathLike):
        return os.path.basename(value)
    array = np.asarray(value)
    if array.dtype.kind == "O":
        return _plain(array.tolist()) if array.ndim else type(value).__name__
    return file_digest(array.tobytes()) if array.ndim else array.item()


class SourceComparison:
    """Compares one listed source with any number of prepared folders, reading no file twice."""

    def __init__(self, listing: Listing, schema: Schema) -> None:
        self._examples = {key_of(example): example for example in listing.examples}
        self._values = {key: values_digest(e, schema) for key, e in self._examples.items()}
        self._problems = listing.problems
        self._digests: dict[str, str] = {}

    def differences(
        self, folder: epath.Path, manifest: Manifest, split: str = "", *, values: bool = True
    ) -> list[str]:
        """With a `split`, the listing holds no other. Without `values`, only files count."""
        record, excluded = read_source_record(folder, manifest), set(manifest.excluded)
        record = {key: record[key] for key in record if not split or key.startswith(f"{split}/")}
        examples = {key: e for key, e in self._examples.items() if e["image_id"] not in excluded}
        shared = [key for key in examples if key in record]
        # Files are read only where the stamp has changed: a copied or touched file is no change.
        restamped = [key for key in shared if stamp_of(examples[key]) != record[key][2]]
        unread = [key for key in restamped if key not in self._digests]
        digests = ThreadRunner().map(lambda key: _digest(examples[key]), unread)
        self._digests.update(zip(unread, digests, strict=True))
        changes = {
            "new in the source": [
                e["image_id"] for key, e in examples.items() if key not in record
            ],
            "no longer in the source, or now with faults": [
                key.partition("/")[2] for key in record if key not in examples
            ],
            "with a changed file": [
                _changed_file(examples[key], record[key][2])
                for key in restamped
                if self._digests[key] != record[key][0]
            ],
            "with changed labels or annotations": [
                _with_row(examples[key])
                for key in shared
                if values and self._values[key] != record[key][1]
            ],
        }
        faults = [f"a new fault: {fault}" for fault in self._new_faults(manifest)]
        return [_count(names, what) for what, names in changes.items() if names] + faults[:5]

    def _new_faults(self, manifest: Manifest) -> list[Fault]:
        """A skipped image that now has another fault has been edited, perhaps to mend it."""
        same_wording = manifest.libraries.get(DISTRIBUTION) == library_versions()[DISTRIBUTION]

        def gist(fault: FaultEntry) -> tuple[str | None, str]:
            problem = re.sub(r"row \d+", "row", fault["problem"]) if same_wording else ""
            return fault["image_id"], problem

        known = set(map(gist, manifest.skipped))
        return [
            fault
            for fault in self._problems.faults
            if fault.image_id not in manifest.excluded
            and gist(self._problems.portable(fault)) not in known
        ]


def _digest(example: Example) -> str:
    try:
        return joined_digest([digest_of(handle) for handle in handles_of(example)])
    except OSError:
        return ""


def _changed_file(example: Example, old_stamp: str) -> str:
    """The image's file. Of several, the one with another stamp; and else the image's id."""
    if len(files_of(example["image"])) == 1:
        return example["image"].path
    stamps = zip(handles_of(example), stamp_of(example).split(), old_stamp.split(), strict=False)
    paths = {handle.path for handle, new, old in stamps if new != old}
    return paths.pop() if len(paths) == 1 else example["image_id"]


def _with_row(example: Example) -> str:
    image = example["image"]
    row = f" ({image.table.rpartition('/')[2]}, row {image.row})" if image.table else ""
    return example["image_id"] + row


def _count(names: Collection[str], what: str) -> str:
    examples = ", ".join(quoted(name, 100) for name in sorted(names)[:3])
    more = ", ..." if len(names) > 3 else ""
    return f"{counted(len(names), 'image')} {what}: {examples}{more}"


def declaration_differences(definition: Definition, manifest: Manifest) -> list[str]:
    """Names the builder's declarations that have changed since the folder was built."""
    before = older_formats.recorded_declarations(manifest)
    if not before:
        return []
    keys = sorted({*before, *definition.declared})
    changed = [key for key in keys if before.get(key) != definition.declared.get(key)]
    advice = "the builder has changed, and its VERSION has not"
    return [f"{advice}: {listed(changed)}"] if changed else []


def setting_differences(settings: Settings, folder: epath.Path, manifest: Manifest) -> list[str]:
    """Compares only the settings that are given."""
    differences = []
    for name, given, used in (
        ("num_folds", settings.num_folds, manifest.settings["num_folds"]),
        ("seed", settings.seed, manifest.settings["seed"]),
        ("num_shards", settings.num_shards, manifest.settings["num_shards"]),
    ):
        if given is not None and given != used:
            shown = "chosen automatically" if used is None else used
            differences.append(f"{name} (--{name.replace('_', '-')}) is {given}; it was {shown}")
    if settings.seed is not None and settings.folds is None and manifest.settings["folds"]:
        differences.append(f"seed (--seed) is {settings.seed}; the folds came from a table")
    if settings.skip_bad is False and manifest.skipped:
        differences.append(f"skip_bad is off; {len(manifest.skipped)} faults were skipped")
    if settings.allow_leaks not in (None, manifest.allows_leaks):
        differences.append(f"allow_leaks (--allow-leaks) was {manifest.allows_leaks}")
    if settings.exclude is None and settings.folds is None:
        return differences
    prepared = Prepared.open(folder)
    rows = prepared.examples
    id_column = prepared.schema.traits.id_column if prepared.schema else None
    left_out = {*manifest.excluded, *(f["image_id"] for f in manifest.skipped if f["image_id"])}
    if settings.exclude is not None:
        known = {row.image_id for row in rows} | left_out
        excluded = excluded_ids(settings.exclude_entries, known, id_column=id_column)
        if changed := set(excluded) ^ set(manifest.excluded):
            differences.append(
                f"exclude (--exclude) differs: {_count(changed, 'in one list only')}"
            )
    if settings.folds is not None and not differences:
        fold_by_id = {row.image_id: fold_of(row.split) for row in rows if fold_of(row.split) >= 0}
        table = read_folds(settings.folds, fold_by_id, left_out, id_column=id_column)
        moved = [image_id for image_id, fold in fold_by_id.items() if table.folds[image_id] != fold]
        if moved:
            differences.append(f"folds (--folds) differs: {_count(moved, 'in another fold')}")
    return differences


def moved_images(earlier: EarlierFolds | None, folder: epath.Path) -> list[str]:
    """Names the images that the folder has in another fold than `like=` asks for."""
    if earlier is None:
        return []
    now = EarlierFolds.of(Prepared.open(folder))
    moved = [
        image_id
        for image_id, fold in now.by_id.items()
        if earlier.fold(image_id, now.digests[image_id]) not in (None, fold)
    ]
    return [f"like (--like) differs: {_count(moved, 'in another fold')}"] if moved else []


def refuse_stale(
    definition: Definition, manifest: Manifest, root: epath.Path, differences: Sequence[str]
) -> None:
    if differences:
        lines = "".join(f"\n  {difference}" for difference in differences)
        raise DataError(
            f"{manifest.full_name} in {root} was prepared from another source or with "
            f"other settings:{lines}\n{definition.rebuild}"
        )


def check_code(
    definition: Definition, manifest: Manifest, dataset_dir: epath.Path, *, accept: bool
) -> None:
    """Refuses data whose builder has been edited since.

    With `accept`, the edit is known to be harmless, and later loads do not ask about it.
    """
    before = older_formats.recorded_code(manifest)
    ways = [way for way in definition.code if way in before]  # The most exact digest first.
    if not ways or before[ways[0]] == definition.code[ways[0]]:
        return
    mark = f"{manifest.source_fingerprint[:16]}-{definition.code[ways[0]]}"
    if mark in _accepted_here or (dataset_dir / _ACCEPTED / mark).exists():
        return
    if not accept:
        raise DataError(
            f"The code of {definition.name} has changed since {manifest.full_name} was prepared, "
            "and its VERSION has not. Raise VERSION, rebuild with overwrite=True, or give the "
            "source to have the two compared. If the edit changes no example, say so once: "
            f"scd.build({manifest.full_name!r}, data_dir={str(dataset_dir.parent)!r}, "
            "allow_edits=True)"
        )
    _accepted_here.add(mark)
    with contextlib.suppress(OSError):
        write_file(dataset_dir / _ACCEPTED / mark, b"")
