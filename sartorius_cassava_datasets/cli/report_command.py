"""`scd report`."""

from __future__ import annotations

from typing import Annotated

import typer

from sartorius_cassava_datasets.cli.common import DataDir, Json, Name, print_json


def command(
    name: Name,
    out: Annotated[
        str | None, typer.Option(metavar="FILE.html", help="Write the report as one page.")
    ] = None,
    as_json: Json = False,
    data_dir: DataDir = None,
) -> None:
    """Audit the data and its folds: balance, duplicates, leaks and suspect annotations."""
    from sartorius_cassava_datasets import reports
    from sartorius_cassava_datasets.store.prepared import open_prepared

    findings = reports.report(open_prepared(name, data_dir), out)
    if as_json:
        print_json(findings)
    else:
        print(reports.as_text(findings))
        print(f"Wrote {out}" if out else "For details, add --out FILE.html or --json.")
