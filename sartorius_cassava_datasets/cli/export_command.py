"""`scd export`."""

from __future__ import annotations

from typing import Annotated

import typer

from sartorius_cassava_datasets.cli import record_options
from sartorius_cassava_datasets.cli.common import DataDir, Json, Name, print_json


def command(
    name: Name,
    layout: Annotated[
        str, typer.Option("--layout", metavar="LAYOUT", help="kaggle, raw, jpeg, dense or tensor.")
    ],
    out: Annotated[str, typer.Option(metavar="DIR", help="The folder to write to.")],
    split: Annotated[
        str | None,
        typer.Option(
            "--split",
            metavar="SPLIT",
            help="One split, such as test. Default: the labelled images.",
        ),
    ] = None,
    float_max: Annotated[
        int, typer.Option(metavar="1|255", help="White, in the float images of dense and tensor.")
    ] = 1,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace the folder's files of this layout.")
    ] = False,
    data_dir: DataDir = None,
    as_json: Json = False,
) -> None:
    """Write plain TFRecord files in a layout that existing notebooks read."""
    from sartorius_cassava_datasets.records.exporting import export_records
    from sartorius_cassava_datasets.wording import counted

    with record_options.progress("Writing", " records") as bar:

        def advance(total: int) -> None:
            bar.total = total
            bar.update()

        result = export_records(
            name,
            layout,
            out,
            data_dir=data_dir,
            split=split,
            float_max=float_max,
            overwrite=overwrite,
            on_record=advance,
        )
    if as_json:
        files = [{"path": str(path), "records": count} for path, count in result.files.items()]
        removed = [str(path) for path in result.removed]
        print_json({"source": result.source, "layout": layout, "files": files, "removed": removed})
        return
    lines = [f"Exported {result.source} in the {layout} layout:"]
    lines += [f"  {path}: {counted(count, 'record')}" for path, count in result.files.items()]
    lines += [f"Removed {path}, which was left from an earlier export." for path in result.removed]
    record_options.print_text("\n".join(lines))
