"""The audit of a prepared dataset and its folds."""

from __future__ import annotations

from pathlib import Path

from sartorius_cassava_datasets.pictures.files import output_path, write_file
from sartorius_cassava_datasets.reports.findings import find
from sartorius_cassava_datasets.reports.page import render
from sartorius_cassava_datasets.reports.relations import Json
from sartorius_cassava_datasets.reports.summary import as_text
from sartorius_cassava_datasets.store.prepared import Prepared

__all__ = ["as_text", "report"]


def report(prepared: Prepared, out: str | Path | None = None) -> Json:
    """Returns the findings, and writes them to `out` as an HTML page if it is given."""
    path = None if out is None else output_path(out, (".html", ".htm"))
    findings = find(prepared)
    if path:
        write_file(path, render(prepared, findings))
    return findings
