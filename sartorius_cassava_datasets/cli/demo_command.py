"""`scd demo`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from sartorius_cassava_datasets.cli.quiet import import_tensorflow_quietly


def command(
    folder: Annotated[
        Path, typer.Option("--dir", metavar="DIR", help="The folder for all that the demo makes.")
    ] = Path("scd-demo"),
    out: Annotated[
        str | None, typer.Option(metavar="FILE.png", help="The picture. Default: DIR/demo.png.")
    ] = None,
    data_dir: Annotated[
        str | None,
        typer.Option(
            metavar="DIR", help="Default: DIR/data, so that it is never taken for your real data."
        ),
    ] = None,
) -> None:
    """Make synthetic downloads, build and load all three datasets, and draw them."""
    from sartorius_cassava_datasets import demo
    from sartorius_cassava_datasets.pictures.files import picture_path, save_picture

    folder = folder.expanduser()
    picture = picture_path(out or folder / "demo.png")
    data_dir = data_dir or str(folder / "data")
    import_tensorflow_quietly()
    for loaded in demo.build_and_load(folder / "downloads", data_dir):
        splits = ", ".join(f"{split} {count}" for split, count in loaded.examples.items())
        shapes = ", ".join(f"{key} {shape}" for key, shape in loaded.batch.items())
        print(f"{loaded.name}: {splits}\n  a batch: {shapes}")
    save_picture(demo.draw(data_dir), picture)
    print(f"Downloads: {folder / 'downloads'}\nPrepared data: {data_dir}\nPicture: {picture}")
