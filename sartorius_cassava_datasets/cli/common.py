"""Options and output that the commands share."""

from __future__ import annotations

import json
from typing import Annotated, Any

import typer
from tqdm import tqdm

from sartorius_cassava_datasets.store.manifest import Manifest

Name = Annotated[
    str,
    typer.Argument(metavar="NAME[/CONFIG]", help="A dataset, such as sartorius_cells/original."),
]
DataDir = Annotated[
    str | None,
    typer.Option(
        metavar="DIR",
        help="Where prepared datasets live. Default: $TFDS_DATA_DIR, else ~/tensorflow_datasets.",
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


def print_json(result: Any) -> None:
    print(json.dumps(result, indent=2, allow_nan=False))


def summary(manifest: Manifest, path: str) -> dict[str, Any]:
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
