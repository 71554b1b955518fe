"""`scd inspect`."""

from __future__ import annotations

import sys
from typing import Annotated

import typer

from sartorius_cassava_datasets.cli import record_options
from sartorius_cassava_datasets.cli.common import Json, print_json
from sartorius_cassava_datasets.cli.record_options import Drop, Dtypes, Paths, Shapes


def command(
    paths: Paths,
    limit: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Stop after this many records.")
    ] = None,
    shape: Shapes = None,
    dtype: Dtypes = None,
    drop: Drop = None,
    out: Annotated[
        str | None,
        typer.Option(metavar="FILE.png", help="Draw the first images, with labels or masks."),
    ] = None,
    count: Annotated[
        int | None,
        typer.Option(
            min=1, max=400, metavar="N", help="Images to draw. Default: 20, or 8 with masks."
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Say what is in anyone's TFRecords, and print a parser for them."""
    from sartorius_cassava_datasets.errors import DataError
    from sartorius_cassava_datasets.pictures.files import picture_path, save_picture
    from sartorius_cassava_datasets.records.hints import Overrides
    from sartorius_cassava_datasets.records.inspection import inspect_records
    from sartorius_cassava_datasets.records.preview import draw_records
    from sartorius_cassava_datasets.records.summary import summarise
    from sartorius_cassava_datasets.records.text_report import text_report
    from sartorius_cassava_datasets.wording import counted

    picture = picture_path(out) if out else None
    overrides = Overrides.from_options(shape or (), dtype or (), drop or ())
    with record_options.progress("Reading", "B") as bar:
        inspection = inspect_records(paths, limit=limit, overrides=overrides, on_record=bar.update)
    if as_json:
        print_json(summarise(inspection))
    else:
        record_options.print_text(text_report(inspection))
    sys.stdout.flush()
    if picture and inspection.survey.examples.count:
        save_picture(draw_records(inspection, count), picture)
        print(f"Drew {picture}", file=sys.stderr)
    if faults := inspection.faults:
        raise DataError(f"{counted(len(faults), 'fault')} found. The first:\n  {faults[0]}")
