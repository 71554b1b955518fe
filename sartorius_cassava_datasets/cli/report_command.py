"""`scd report`."""

from __future__ import annotations

from typing import Annotated

import typer

from sartorius_cassava_datasets.cli.common import DataDir, Json, Name, print_json
from sartorius_cassava_datasets.cli.score_command import Columns, MetricName, Split, Threshold


def command(
    name: Name,
    out: Annotated[
        str | None, typer.Option(metavar="FILE.html", help="Write the report as one page.")
    ] = None,
    as_json: Json = False,
    data_dir: DataDir = None,
    predictions: Annotated[
        str | None,
        typer.Option(metavar="FILE.csv", help="Add scores, mistakes and doubtful labels."),
    ] = None,
    split: Split = None,
    metric: MetricName = None,
    columns: Columns = None,
    threshold: Threshold = 0.5,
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

    findings = reports.report(
        open_prepared(name, data_dir),
        out,
        predictions=predictions,
        split=split,
        metric=metric,
        threshold=threshold,
        columns=columns,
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
