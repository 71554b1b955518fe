"""Refuses data that was prepared before its builder's code was edited."""

from __future__ import annotations

import contextlib

from etils import epath

from sartorius_cassava_datasets.errors import DataError
from sartorius_cassava_datasets.formats.paths import write_file
from sartorius_cassava_datasets.store.manifest import Manifest
from sartorius_cassava_datasets.writing.definition import Definition

_ACCEPTED = ".accepted-edits"
_accepted_here: set[str] = set()
"""For prepared data that is read-only."""


def check_code(
    definition: Definition, manifest: Manifest, dataset_dir: epath.Path, *, accept: bool
) -> None:
    """With `accept`, the edit is known to be harmless, and later loads do not ask about it."""
    before = manifest.definition.get("code", {})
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
