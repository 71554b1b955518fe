"""`scd croissant`."""

from __future__ import annotations

import json
from typing import Annotated

import typer

from sartorius_cassava_datasets.cli.common import DataDir, Name
from sartorius_cassava_datasets.describing.croissant import croissant
from sartorius_cassava_datasets.formats.paths import write_file
from sartorius_cassava_datasets.pictures.files import output_path


def command(
    name: Name,
    out: Annotated[str, typer.Option(metavar="FILE.json", help="The record to write.")],
    url: Annotated[
        str | None,
        typer.Option("--url", metavar="URL", help="Where the folder is published. Default: here."),
    ] = None,
    data_dir: DataDir = None,
) -> None:
    """Write a release's Croissant record."""
    path = output_path(out, (".json", ".jsonld"))
    write_file(path, json.dumps(croissant(name, data_dir, url=url), indent=1).encode())
    print(path)
