"""`scd verify`."""

from __future__ import annotations

import dataclasses

from sartorius_cassava_datasets.cli.common import DataDir, Json, Name, print_json
from sartorius_cassava_datasets.errors import DataError
from sartorius_cassava_datasets.store.verifying import verify


def command(name: Name, data_dir: DataDir = None, as_json: Json = False) -> None:
    """Check prepared data against its manifest, and print its fingerprint."""
    result = verify(name, data_dir)
    if as_json:
        print_json({"ok": result.ok, **dataclasses.asdict(result)})
    if not result.ok:
        raise DataError("\n  ".join([f"{result.name} is damaged:", *result.problems]))
    if not as_json:
        examples = sum(result.examples.values())
        print(f"{result.name} is whole: {examples:,} examples in {result.shards} shards.")
        print(f"Fingerprint: {result.fingerprint}")
