"""`scd show` and `scd report`."""

from __future__ import annotations

from typing import Annotated

import typer

from sartorius_cassava_datasets.cli.display_options import (
    ShownChannels,
    Window,
    parse_channels,
    parse_windows,
)
from sartorius_cassava_datasets.cli.options import (
    Columns,
    DataDir,
    Imports,
    Json,
    MetricName,
    Name,
    Split,
    Threshold,
    Weights,
    parse_weights,
    run_imports,
)
from sartorius_cassava_datasets.cli.printing import (
    print_json,
)


def show_command(
    name: Name,
    out: Annotated[str, typer.Option(metavar="FILE.png", help="The picture to write.")],
    split: Annotated[
        str | None,
        typer.Option(
            "--split",
            metavar="SPLIT",
            help="Such as fold0, test or train[:10]. Default: every fold.",
        ),
    ] = None,
    count: Annotated[
        int | None,
        typer.Option(metavar="N", help="How many examples. Default: 20, or 6 with masks."),
    ] = None,
    ids: Annotated[
        list[str] | None,
        typer.Option("--id", metavar="ID", help="Draw this image. May be given several times."),
    ] = None,
    window: Window = None,
    channels: ShownChannels = None,
    data_dir: DataDir = None,
    imports: Imports = None,
) -> None:
    """Draw a grid of examples: labelled images, or image, mask and overlay."""
    from sartorius_cassava_datasets.pictures.example_sheet import draw_examples
    from sartorius_cassava_datasets.pictures.output_files import picture_path, save_picture
    from sartorius_cassava_datasets.store.prepared import open_prepared

    run_imports(imports)
    path = picture_path(out)
    sheet = draw_examples(
        open_prepared(name, data_dir),
        split,
        count,
        ids or (),
        window=parse_windows(window),
        channels=parse_channels(channels),
    )
    save_picture(sheet, path)
    print(path)


def report_command(
    name: Name,
    out: Annotated[
        str | None, typer.Option(metavar="FILE.html", help="Write the report as one page.")
    ] = None,
    as_json: Json = False,
    data_dir: DataDir = None,
    imports: Imports = None,
    predictions: Annotated[
        str | None,
        typer.Option(metavar="FILE.csv", help="Add scores, mistakes and doubtful labels."),
    ] = None,
    split: Split = None,
    metric: MetricName = None,
    columns: Columns = None,
    threshold: Threshold = None,
    weights: Weights = None,
    doubtful_labels: Annotated[
        str | None,
        typer.Option(
            metavar="FILE.csv",
            help="Write the labels most likely wrong, for --exclude or train_dataset(labels=).",
        ),
    ] = None,
    wide_search: Annotated[
        bool, typer.Option(help="Look for turned and cropped copies, if the build did not.")
    ] = True,
) -> None:
    """Audit the data and its folds: balance, duplicates, leaks and suspect annotations."""
    from sartorius_cassava_datasets import reports
    from sartorius_cassava_datasets.store.prepared import open_prepared

    run_imports(imports)
    findings = reports.report(
        open_prepared(name, data_dir),
        out,
        predictions=predictions,
        split=split,
        metric=metric,
        threshold=threshold,
        columns=columns,
        weights=parse_weights(weights),
        doubtful_labels=doubtful_labels,
        wide_search=wide_search,
    )
    if as_json:
        print_json(findings)
    else:
        print(reports.as_text(findings))
        print(f"Wrote {out}" if out else "For details, add --out FILE.html or --json.")
        if doubtful_labels:
            print(f"Wrote {doubtful_labels}")
