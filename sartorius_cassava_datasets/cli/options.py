"""The options and the output that several commands share."""

from __future__ import annotations

import json
import os
import re
import shlex
import sys
import tempfile
from collections.abc import Sequence
from typing import Annotated, Any

import typer
from tqdm import tqdm

from sartorius_cassava_datasets.builder.by_name import BuildResult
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


def import_tensorflow_quietly() -> None:
    """Its native code logs before it reads any log level, so the descriptor itself is diverted."""
    with tempfile.TemporaryFile() as log:
        saved = os.dup(2)
        os.dup2(log.fileno(), 2)
        try:
            import tensorflow as tf

            tf.constant(0)  # The first operation looks for GPUs, and logs about that too.
        finally:
            os.dup2(saved, 2)
            os.close(saved)


Workers = Annotated[int | None, typer.Option(min=1, help="Default: one a core.")]
Overwrite = Annotated[
    bool, typer.Option("--overwrite", help="Rebuild, and swap with the prepared copy.")
]
SkipBad = Annotated[
    bool, typer.Option("--skip-bad", help="Leave out images with faults, and record them.")
]
NumShards = Annotated[
    int | None, typer.Option(min=1, help="Shards in each split. Default: by size, from 8.")
]
NumFolds = Annotated[int | None, typer.Option(min=2, help="Default: 5.")]
Seed = Annotated[int | None, typer.Option(min=0, help="Seed of the folds. Default: 0.")]
Folds = Annotated[str | None, typer.Option(metavar="CSV", help="Your own table of id and fold.")]
Exclude = Annotated[
    list[str] | None,
    typer.Option(metavar="IDS|FILE", help="Ids, with commas, or a file of them. May repeat."),
]
Like = Annotated[
    str | None, typer.Option(metavar="NAME", help="A prepared dataset whose folds are kept.")
]
AllowLeaks = Annotated[
    bool,
    typer.Option("--allow-leaks", help="Keep given folds that part duplicates or groups."),
]
BeamOptions = Annotated[
    str | None,
    typer.Option(metavar="FLAGS", help="Build on Apache Beam: '--runner=NAME --flag=VALUE'."),
]


def beam_flags(text: str | None) -> list[str] | None:
    """Takes Beam's own "--a=1 --b=2", and "a=1,b=2" as `tfds build` writes it."""
    if text is None:
        return None
    if text.lstrip().startswith("--"):
        try:
            return shlex.split(text)
        except ValueError as error:
            raise typer.BadParameter(str(error), param_hint="--beam-options") from error
    return [f"--{option}" for option in re.split(r",(?=\w+=)", text) if option]


def print_results(results: Sequence[BuildResult], as_json: bool) -> None:
    if as_json:
        print_json([{**summary(r.manifest, r.path), "built": r.built} for r in results])
        return
    for result in results:
        print(f"{'Built' if result.built else 'Already prepared:'} {describe(result.manifest)}")
        print(f"  {result.path}")


Paths = Annotated[
    list[str],
    typer.Argument(metavar="PATH...", help="TFRecord files, folders of them, or glob patterns."),
]
Shapes = Annotated[
    list[str] | None,
    typer.Option(
        "--shape",
        metavar="KEY=H,W,C",
        help="A key's shape, in place of a guess; -1 for a size that varies. May repeat.",
    ),
]
Dtypes = Annotated[
    list[str] | None,
    typer.Option(
        "--dtype",
        metavar="KEY=DTYPE",
        help="A key's dtype, such as float32; `bytes` leaves it undecoded. May repeat.",
    ),
]
Drop = Annotated[
    list[str] | None, typer.Option("--drop", metavar="KEY", help="A key to leave out. May repeat.")
]


def progress(description: str, unit: str) -> tqdm:
    """A bar on stderr, shown only on a terminal and for work that lasts."""
    return tqdm(desc=description, unit=unit, unit_scale=True, delay=1, disable=None, leave=False)


def print_text(text: str) -> None:
    """Prints a stranger's keys and file names, even where the terminal cannot encode them."""
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding))
