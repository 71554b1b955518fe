"""`scd build`."""

from __future__ import annotations

import runpy
import sys
from pathlib import Path
from typing import Annotated

import typer

from sartorius_cassava_datasets.builders.loading import build
from sartorius_cassava_datasets.cli import build_options as options
from sartorius_cassava_datasets.cli.common import DataDir, Json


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
    workers: options.Workers = None,
    overwrite: options.Overwrite = False,
    skip_bad: options.SkipBad = False,
    num_shards: options.NumShards = None,
    num_folds: options.NumFolds = None,
    seed: options.Seed = None,
    folds: options.Folds = None,
    exclude: options.Exclude = None,
    like: options.Like = None,
    allow_leaks: options.AllowLeaks = False,
    allow_edits: Annotated[
        bool, typer.Option("--allow-edits", help="Your edits to the builder change no example.")
    ] = False,
    beam_options: options.BeamOptions = None,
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
        beam_options=options.beam_flags(beam_options),
        num_folds=num_folds,
        seed=seed,
        folds=folds,
        exclude=exclude or None,
        skip_bad=skip_bad or None,
        num_shards=num_shards,
        like=like,
        allow_leaks=allow_leaks or None,
        allow_edits=allow_edits,
    )
    options.print_results(results, as_json)


def _run_file(file: str) -> None:
    """Runs it as `import` would, so that the part under `if __name__ == "__main__"` does not."""
    path = Path(file).expanduser().with_suffix(".py").resolve()
    if not path.is_file():
        raise typer.BadParameter(f"there is no file {path}", param_hint="--imports")
    sys.path.insert(0, str(path.parent))
    runpy.run_path(str(path), run_name=path.stem)
