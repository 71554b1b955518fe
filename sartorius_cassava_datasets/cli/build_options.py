"""The options and the output that `scd build` and `scd create` share."""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence
from typing import Annotated

import typer

from sartorius_cassava_datasets.builders.loading import BuildResult
from sartorius_cassava_datasets.cli.common import describe, print_json, summary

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
