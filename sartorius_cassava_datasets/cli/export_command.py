"""`scd export`."""

from __future__ import annotations

import dataclasses
from typing import Annotated, Any

import typer

from sartorius_cassava_datasets.cli import record_options
from sartorius_cassava_datasets.cli.common import DataDir, Json, Name, print_json
from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.wording import counted, listed


def command(
    name: Name,
    layout: Annotated[
        str,
        typer.Option(
            "--layout",
            metavar="LAYOUT",
            help="Image files: coco, yolo or folders. Records: kaggle, raw, jpeg, dense or tensor.",
        ),
    ],
    out: Annotated[str, typer.Option(metavar="DIR", help="The folder to write to.")],
    split: Annotated[
        str | None,
        typer.Option(
            "--split",
            metavar="SPLIT",
            help="One split, such as test; for image files also train+test, or all. "
            "Default: the labelled images.",
        ),
    ] = None,
    float_max: Annotated[
        int, typer.Option(metavar="1|255", help="White, in the float images of dense and tensor.")
    ] = 1,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace an earlier export in the folder.")
    ] = False,
    data_dir: DataDir = None,
    as_json: Json = False,
) -> None:
    """Write image files for other trainers, or TFRecord files for existing notebooks."""
    from sartorius_cassava_datasets.exports import exporting as files
    from sartorius_cassava_datasets.records import exporting as records

    as_files = layout in files.LAYOUTS
    if not as_files and layout not in records.LAYOUTS:
        raise UsageError(
            f"There is no layout {layout!r}, only {listed(list(records.LAYOUTS))} for records, "
            f"and {listed(list(files.LAYOUTS))} for image files."
        )
    if as_files and float_max != 1:
        raise UsageError(f"The {layout} layout has no float images. Leave out --float-max.")
    options: dict[str, Any] = {"data_dir": data_dir, "split": split, "overwrite": overwrite}
    with record_options.progress("Writing", " images" if as_files else " records") as bar:

        def advance(total: int) -> None:
            bar.total = total
            bar.update()

        if as_files:
            export = files.export_files(name, layout, out, on_image=advance, **options)
            summary = dataclasses.asdict(export)
            lines = [f"  {key}: {counted(count, 'image')}" for key, count in export.splits.items()]
            lines += [f"{out} holds {listed(export.entries, most=12)}.", *export.notes]
        else:
            result = records.export_records(
                name, layout, out, float_max=float_max, on_record=advance, **options
            )
            summary = {
                "source": result.source,
                "layout": layout,
                "files": [{"path": str(path), "records": n} for path, n in result.files.items()],
                "removed": [str(path) for path in result.removed],
            }
            lines = [f"  {path}: {counted(n, 'record')}" for path, n in result.files.items()]
    if as_json:
        print_json(summary)
        return
    lines += [
        f"Removed {path}, which was left from an earlier export." for path in summary["removed"]
    ]
    title = f"Exported {summary['source']} in the {layout} layout:"
    record_options.print_text("\n".join([title, *lines]))
