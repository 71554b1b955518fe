"""`scd build`."""

from __future__ import annotations

import re
import runpy
import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from sartorius_cassava_datasets.builders.loading import build
from sartorius_cassava_datasets.cli.common import DataDir, Json, describe, print_json, summary


def command(
    names: Annotated[
        list[str],
        typer.Argument(
            metavar="NAME[/CONFIG]...", help="Such as cassava_leaf_disease/224px. See `scd list`."
        ),
    ],
    source: Annotated[
        str | None,
        typer.Option(metavar="PATH", help="The download: its folder, parent folder or zip."),
    ] = None,
    data_dir: DataDir = None,
    workers: Annotated[int | None, typer.Option(min=1, help="Default: one a core.")] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Rebuild, and swap with the prepared copy.")
    ] = False,
    skip_bad: Annotated[
        bool, typer.Option("--skip-bad", help="Leave out images with faults, and record them.")
    ] = False,
    num_shards: Annotated[
        int | None, typer.Option(min=1, help="Shards in each split. Default: by size, from 8.")
    ] = None,
    num_folds: Annotated[int | None, typer.Option(min=2, help="Default: 5.")] = None,
    seed: Annotated[int | None, typer.Option(min=0, help="Seed of the folds. Default: 0.")] = None,
    folds: Annotated[
        str | None, typer.Option(metavar="CSV", help="Your own table of id and fold.")
    ] = None,
    exclude: Annotated[
        list[str] | None,
        typer.Option(metavar="IDS|FILE", help="Ids, with commas, or a file of them. May repeat."),
    ] = None,
    like: Annotated[
        str | None, typer.Option(metavar="NAME", help="A prepared dataset whose folds are kept.")
    ] = None,
    beam_options: Annotated[
        str | None,
        typer.Option(metavar="FLAGS", help="Build on Apache Beam: '--runner=NAME --flag=VALUE'."),
    ] = None,
    imports: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE.py", help="A file that defines your own builder. May repeat."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Build datasets from their downloads, decoding each image once."""
    for file in imports or ():
        _run_file(file)
    results = build(
        *names,
        source=source,
        data_dir=data_dir,
        overwrite=overwrite,
        workers=workers,
        beam_options=None if beam_options is None else _beam_flags(beam_options),
        num_folds=num_folds,
        seed=seed,
        folds=folds,
        exclude=exclude or None,
        skip_bad=skip_bad or None,
        num_shards=num_shards,
        like=like,
    )
    if as_json:
        print_json([{**summary(r.manifest, r.path), "built": r.built} for r in results])
        return
    for result in results:
        print(f"{'Built' if result.built else 'Already prepared:'} {describe(result.manifest)}")
        print(f"  {result.path}")


def _run_file(file: str) -> None:
    """Runs it as `import` would, so that the part under `if __name__ == "__main__"` does not."""
    path = Path(file).expanduser().with_suffix(".py").resolve()
    if not path.is_file():
        raise typer.BadParameter(f"there is no file {path}", param_hint="--imports")
    sys.path.insert(0, str(path.parent))
    runpy.run_path(str(path), run_name=path.stem)


def _beam_flags(text: str) -> list[str]:
    """Takes Beam's own "--a=1 --b=2", and "a=1,b=2" as `tfds build` writes it."""
    if text.lstrip().startswith("--"):
        try:
            return shlex.split(text)
        except ValueError as error:
            raise typer.BadParameter(str(error), param_hint="--beam-options") from error
    return [f"--{option}" for option in re.split(r",(?=\w+=)", text) if option]
