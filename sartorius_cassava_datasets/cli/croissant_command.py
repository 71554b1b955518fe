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
    creator: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Who made the data. Default: its citation's authors."),
    ] = None,
    license: Annotated[
        str | None,
        typer.Option(metavar="TEXT", help="The licence's URL or name. Default: its terms."),
    ] = None,
    date_published: Annotated[
        str | None,
        typer.Option(metavar="YYYY-MM-DD", help="Default: the day the folder was written."),
    ] = None,
    data_dir: DataDir = None,
) -> None:
    """Write a release's Croissant record."""
    path = output_path(out, (".json", ".jsonld"))
    record = croissant(
        name, data_dir, url=url, creator=creator, license=license, date_published=date_published
    )
    write_file(path, json.dumps(record, indent=1).encode())
    print(path)
