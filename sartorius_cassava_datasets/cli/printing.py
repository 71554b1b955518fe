"""The output that several commands share."""

from __future__ import annotations

import json
import os
import sys
import tempfile
from collections.abc import Mapping, Sequence
from typing import Protocol

from tqdm import tqdm

from sartorius_cassava_datasets.builder.by_name import BuildResult
from sartorius_cassava_datasets.store.manifest import Manifest


def print_json(result: object) -> None:
    print(json.dumps(result, indent=2, allow_nan=False))


class _Result(Protocol):
    def to_dict(self) -> Mapping[str, object]: ...


def print_result(result: _Result, as_json: bool) -> None:
    """Prints a result that has both a text and a dict of its own."""
    if as_json:
        print_json(result.to_dict())
    else:
        print(result)


def summary(manifest: Manifest, path: str) -> dict[str, object]:
    """A prepared dataset, for `--json`."""
    return {
        "name": manifest.name,
        "config": manifest.config,
        "version": manifest.version,
        "path": path,
        "examples": manifest.counts,
        "bytes": manifest.num_bytes,
        "fingerprint": manifest.fingerprint,
        "settings": manifest.settings,
        "skipped": len(manifest.skipped),
    }


def describe(manifest: Manifest) -> str:
    """A prepared dataset in one line."""
    splits = ", ".join(f"{split} {count:,}" for split, count in manifest.counts.items())
    size = tqdm.format_sizeof(manifest.num_bytes, "B")
    trial = " (a trial)" if manifest.is_trial else ""
    return f"{manifest.full_name}{trial}: {splits}; {size}; fingerprint {manifest.fingerprint}"


def import_tensorflow_quietly() -> None:
    """Imports TensorFlow with stderr diverted: its native code logs before it reads a level."""
    with tempfile.TemporaryFile() as log:
        saved = os.dup(2)
        os.dup2(log.fileno(), 2)
        try:
            import tensorflow as tf

            tf.constant(0)  # The first operation looks for GPUs, and logs about that too.
        finally:
            os.dup2(saved, 2)
            os.close(saved)


def print_results(results: Sequence[BuildResult], as_json: bool) -> None:
    """Prints what `build` or `create` did."""
    if as_json:
        print_json([{**summary(r.manifest, r.path), "built": r.built} for r in results])
        return
    for result in results:
        print(f"{'Built' if result.built else 'Already prepared:'} {describe(result.manifest)}")
        print(f"  {result.path}")


def progress(description: str, unit: str) -> tqdm:
    """A bar on stderr, shown only on a terminal and for work that lasts."""
    return tqdm(desc=description, unit=unit, unit_scale=True, delay=1, disable=None, leave=False)


def print_text(text: str) -> None:
    """Prints a stranger's keys and file names, even where the terminal cannot encode them."""
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding))
