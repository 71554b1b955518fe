"""`scd export`, `scd diff` and `scd croissant`."""

from __future__ import annotations

import dataclasses
import json
from typing import Annotated

import typer

from sartorius_cassava_datasets.cli.display_options import (
    ShownChannels,
    Window,
    parse_channels,
    parse_windows,
)
from sartorius_cassava_datasets.cli.options import (
    DataDir,
    Imports,
    Json,
    Name,
    run_imports,
)
from sartorius_cassava_datasets.cli.printing import (
    print_json,
    print_result,
    print_text,
    progress,
)
from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.exports.croissant import croissant
from sartorius_cassava_datasets.exports.dataset_diff import diff
from sartorius_cassava_datasets.io.paths import write_file
from sartorius_cassava_datasets.pictures.output_files import output_path
from sartorius_cassava_datasets.wording import backticked, counted, listed


def export_command(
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
    allow_missing_classes: Annotated[
        bool,
        typer.Option(
            "--allow-missing-classes", help="Write class folders though a split lacks a class."
        ),
    ] = False,
    keep_values: Annotated[
        bool,
        typer.Option(
            "--keep-values", "--keep-16-bits", help="Write image files with the stored values."
        ),
    ] = False,
    window: Window = None,
    channels: ShownChannels = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace an earlier export in the folder.")
    ] = False,
    data_dir: DataDir = None,
    imports: Imports = None,
    as_json: Json = False,
) -> None:
    """Write image files for other trainers, or TFRecord files for existing notebooks."""
    from sartorius_cassava_datasets.exports import export_files as files
    from sartorius_cassava_datasets.exports import export_records as records

    run_imports(imports)
    as_files = layout in files.LAYOUTS
    if not as_files and layout not in records.LAYOUTS:
        raise UsageError(
            f"There is no layout {layout!r}, only {listed(list(records.LAYOUTS))} for records, "
            f"and {listed(list(files.LAYOUTS))} for image files."
        )
    if as_files and float_max != 1:
        raise UsageError(f"The {layout} layout has no float images. Leave out --float-max.")
    if keep_values and not as_files:
        raise UsageError(
            f"The {layout} layout has no 16-bit images or TIFFs. "
            "Leave out --keep-16-bits or --keep-values."
        )
    windows, chosen = parse_windows(window), parse_channels(channels)
    with progress("Writing", " images" if as_files else " records") as bar:

        def advance(total: int) -> None:
            bar.total = total
            bar.update()

        if as_files:
            written = files.export_files(
                name,
                layout,
                out,
                data_dir=data_dir,
                split=split,
                overwrite=overwrite,
                allow_missing_classes=allow_missing_classes,
                keep_values=keep_values,
                window=windows,
                channels=chosen,
                on_image=advance,
            )
            source, removed = written.source, written.removed
            as_dict = dataclasses.asdict(written)
            lines = [f"  {key}: {counted(count, 'image')}" for key, count in written.splits.items()]
            lines += [f"{out} holds {listed(written.entries, most=12)}.", *written.notes]
        else:
            result = records.export_records(
                name,
                layout,
                out,
                data_dir=data_dir,
                split=split,
                overwrite=overwrite,
                float_max=float_max,
                window=windows,
                channels=chosen,
                on_record=advance,
            )
            source, removed = result.source, [str(path) for path in result.removed]
            as_dict = {
                "source": source,
                "layout": layout,
                "files": [{"path": str(path), "records": n} for path, n in result.files.items()],
                "removed": removed,
                "classes": result.classes,
                "notes": result.notes,
            }
            lines = [f"  {path}: {counted(n, 'record')}" for path, n in result.files.items()]
            if result.classes:
                numbered = [f"{n} for {backticked(text)}" for n, text in result.classes.items()]
                lines.append(f"The labels are {listed(numbered, most=12)}.")
            lines += result.notes
    if as_json:
        print_json(as_dict)
        return
    lines += [f"Removed {path}, which was left from an earlier export." for path in removed]
    print_text("\n".join([f"Exported {source} in the {layout} layout:", *lines]))


def diff_command(
    first: Annotated[str, typer.Argument(metavar="A", help="Such as leaves/original:1.0.0.")],
    second: Annotated[str, typer.Argument(metavar="B", help="Such as leaves/original:2.0.0.")],
    data_dir: DataDir = None,
    imports: Imports = None,
    as_json: Json = False,
) -> None:
    """Say which images were added, removed, relabelled, repainted or moved from A to B."""
    run_imports(imports)
    result = diff(first, second, data_dir)
    print_result(result, as_json)


def croissant_command(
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
