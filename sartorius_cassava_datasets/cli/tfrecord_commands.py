"""`scd inspect` and `scd import`, for other people's TFRecords."""

from __future__ import annotations

import sys
from typing import Annotated

import typer

from sartorius_cassava_datasets.cli.options import (
    DataDir,
    Json,
)
from sartorius_cassava_datasets.cli.printing import (
    describe,
    print_json,
    print_text,
    progress,
    summary,
)

_SKIPPED_SHOWN = 10

Paths = Annotated[
    list[str],
    typer.Argument(metavar="PATH...", help="TFRecord files, folders of them, or glob patterns."),
]
Shapes = Annotated[
    list[str] | None,
    typer.Option(
        "--shape",
        metavar="KEY=H,W,C",
        help="A key's shape, in place of a guess; -1 for a size that varies. May repeat.",
    ),
]
Dtypes = Annotated[
    list[str] | None,
    typer.Option(
        "--dtype",
        metavar="KEY=DTYPE",
        help="A key's dtype, such as float32; `bytes` leaves it undecoded. May repeat.",
    ),
]
Drop = Annotated[
    list[str] | None, typer.Option("--drop", metavar="KEY", help="A key to leave out. May repeat.")
]


def inspect_command(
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
    from sartorius_cassava_datasets.pictures.output_files import picture_path, save_picture
    from sartorius_cassava_datasets.tfrecord_tools.hints import Overrides
    from sartorius_cassava_datasets.tfrecord_tools.inspection import inspect_records
    from sartorius_cassava_datasets.tfrecord_tools.inspection_report import summarise, text_report
    from sartorius_cassava_datasets.tfrecord_tools.preview import draw_records
    from sartorius_cassava_datasets.wording import counted

    picture = picture_path(out) if out else None
    overrides = Overrides.from_options(shape or (), dtype or (), drop or ())
    with progress("Reading", "B") as bar:
        inspection = inspect_records(paths, limit=limit, overrides=overrides, on_record=bar.update)
    if as_json:
        print_json(summarise(inspection))
    else:
        print_text(text_report(inspection))
    sys.stdout.flush()
    if picture and inspection.survey.examples.count:
        save_picture(draw_records(inspection, count), picture)
        print(f"Drew {picture}", file=sys.stderr)
    if faults := inspection.faults:
        raise DataError(f"{counted(len(faults), 'fault')} found. The first:\n  {faults[0]}")


def import_command(
    paths: Paths,
    name: Annotated[
        str,
        typer.Option(
            "--name",
            metavar="NAME[:VERSION]",
            help="The new dataset. The version defaults to 1.0.0.",
        ),
    ],
    split: Annotated[
        list[str] | None,
        typer.Option(
            "--split",
            metavar="SPLIT[=PATH]",
            help="The split of these files, or of all the rest. May repeat. Default: by file name.",
        ),
    ] = None,
    shape: Shapes = None,
    dtype: Dtypes = None,
    drop: Drop = None,
    skip_bad: Annotated[
        bool, typer.Option("--skip-bad", help="Leave out damaged and odd records, and count them.")
    ] = False,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace an import of this name and version.")
    ] = False,
    data_dir: DataDir = None,
    as_json: Json = False,
) -> None:
    """Turn anyone's TFRecords into a dataset that tfds.load opens."""
    from sartorius_cassava_datasets.tfrecord_tools.hints import Overrides
    from sartorius_cassava_datasets.tfrecord_tools.import_records import import_records
    from sartorius_cassava_datasets.wording import printable, shortened

    overrides = Overrides.from_options(shape or (), dtype or (), drop or ())
    with progress("Reading twice", "B") as bar:
        result = import_records(
            paths,
            name,
            data_dir=data_dir,
            split=split,
            overrides=overrides,
            skip_bad=skip_bad,
            overwrite=overwrite,
            on_record=bar.update,
        )
    prepared, manifest = result.prepared, result.prepared.manifest
    for finding in result.inspection.findings:
        if not finding.fault:
            print(f"note: {finding}", file=sys.stderr)
    for fault in manifest.skipped[:_SKIPPED_SHOWN]:
        print(f"skipped: {printable(fault['file'])}: {fault['problem']}", file=sys.stderr)
    features = {
        field.key: {
            "feature": type(prepared.features[field.key]).__name__,
            "dtype": field.dtype,
            "shape": field.decoded_shape,
            "guess": field.guessed,
        }
        for field in result.inspection.fields
    }
    if as_json:
        print_json({**summary(manifest, str(prepared.path)), "features": features})
        return
    lines = [f"Imported {describe(manifest)}", f"  {prepared.path}"]
    for key, facts in features.items():
        guess = " (a guess; --shape and --dtype override it)" if facts["guess"] else ""
        lines.append(
            f"  {shortened(key)}: {facts['feature']}, {facts['dtype']} {facts['shape']}{guess}"
        )
    if manifest.skipped:
        lines.append(f"Skipped {len(manifest.skipped):,}; manifest.json lists them.")
    where = f", data_dir={data_dir!r}" if data_dir else ""
    lines.append(f"Load it with: tfds.load({manifest.full_name!r}{where})")
    print_text("\n".join(lines))
