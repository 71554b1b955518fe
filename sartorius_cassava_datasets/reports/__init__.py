"""The audit of a prepared dataset, its folds, and predictions for it."""

from __future__ import annotations

import os

from sartorius_cassava_datasets.errors import UsageError, warn
from sartorius_cassava_datasets.evaluation.predictions import Columns, Predictions
from sartorius_cassava_datasets.evaluation.scored_split import ScoredSplit, Threshold
from sartorius_cassava_datasets.io.paths import PathLike, to_path, write_file
from sartorius_cassava_datasets.pictures.output_files import output_path
from sartorius_cassava_datasets.reports.finding_types import ReportFindings
from sartorius_cassava_datasets.reports.findings import find
from sartorius_cassava_datasets.reports.headlines import as_text
from sartorius_cassava_datasets.reports.page import render
from sartorius_cassava_datasets.reports.prediction_review import review
from sartorius_cassava_datasets.reports.review_sections import NO_PROBABILITIES
from sartorius_cassava_datasets.store.prepared import Prepared
from sartorius_cassava_datasets.tasks.scoring import Function, ScoreSettings, Weights

__all__ = ["as_text", "report"]


def report(
    prepared: Prepared,
    out: PathLike | None = None,
    *,
    predictions: Predictions | None = None,
    split: str | None = None,
    metric: str | Function | None = None,
    threshold: Threshold | None = None,
    columns: Columns = None,
    weights: Weights | None = None,
    doubtful_labels: PathLike | None = None,
    wide_search: bool = True,
) -> ReportFindings:
    """Returns the findings, and writes them to `out` as an HTML page if it is given.

    Args:
        prepared: The dataset.
        out: An HTML file.
        predictions: In any form that `scd.score` takes. So are the next five.
        split: The images that the predictions cover.
        metric: A name or a function.
        threshold: Probabilities count above it.
        columns: Those of a table that hold the predictions.
        weights: One for each of several targets.
        doubtful_labels: A CSV file for the labels most likely wrong.
        wide_search: Whether to look for turned and cropped copies, if the build did not. That
            decodes every image.
    """
    path = None if out is None else output_path(out, (".html", ".htm"))
    table = None
    if doubtful_labels is not None:
        table = output_path(doubtful_labels, (".csv",), "--doubtful-labels")
        source = to_path(predictions) if isinstance(predictions, str | os.PathLike) else None
        if source and os.path.realpath(source) == os.path.realpath(table):
            raise UsageError("--doubtful-labels would overwrite the predictions. Name a new file.")
    reviewed = None
    if predictions is not None:
        scored = ScoredSplit.of(prepared, split, threshold, ScoreSettings(weights))
        reviewed = review(scored, predictions, metric, columns)
    elif any(option is not None for option in (split, metric, threshold, columns, weights, table)):
        raise UsageError(
            "--split, --metric, --threshold, --columns, --weights and --doubtful-labels need "
            "--predictions."
        )
    findings = find(prepared, wide_search)
    if reviewed:
        findings["predictions"] = reviewed.findings
    if path:
        write_file(path, render(prepared, findings, reviewed))
    if table and reviewed:
        write_file(table, reviewed.doubtful_table())
        if reviewed.check.lacks_probabilities:
            warn(NO_PROBABILITIES)
    return findings
