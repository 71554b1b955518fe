"""`scd score` and `scd compare`."""

from __future__ import annotations

from typing import Annotated

import typer

from sartorius_cassava_datasets.cli.options import (
    Columns,
    DataDir,
    Imports,
    Json,
    MetricName,
    Name,
    Split,
    Threshold,
    run_imports,
)
from sartorius_cassava_datasets.cli.printing import (
    print_json,
)


def score_command(
    name: Name,
    predictions: Annotated[
        str,
        typer.Argument(metavar="PREDICTIONS.csv", help="In the form of a Kaggle submission."),
    ],
    split: Split = None,
    metric: MetricName = None,
    columns: Columns = None,
    threshold: Threshold = 0.5,
    data_dir: DataDir = None,
    imports: Imports = None,
    as_json: Json = False,
) -> None:
    """Score predictions with the dataset's metric, or another.

    A config with a fold is scored on its validation split, one without on all folds together
    (the out-of-fold score). The truth is always that of the original images.
    """
    from sartorius_cassava_datasets.evaluation.score import score

    run_imports(imports)
    result = score(
        name,
        predictions,
        split=split,
        data_dir=data_dir,
        metric=metric,
        threshold=threshold,
        columns=columns,
    )
    if as_json:
        print_json(result.to_dict())
    else:
        print(result)


def compare_command(
    name: Name,
    a: Annotated[str, typer.Argument(metavar="A.csv", help="The predictions to beat.")],
    b: Annotated[str, typer.Argument(metavar="B.csv", help="The new predictions.")],
    metric: MetricName = None,
    split: Split = None,
    columns: Columns = None,
    columns_b: Annotated[
        str | None, typer.Option(metavar="NAMES", help="Those of B.csv. Default: --columns.")
    ] = None,
    threshold: Threshold = 0.5,
    confidence: Annotated[float, typer.Option(help="That of the interval.")] = 0.95,
    resamples: Annotated[int, typer.Option(help="How many times the groups are drawn.")] = 1000,
    seed: Annotated[int, typer.Option(help="Decides the draws.")] = 0,
    data_dir: DataDir = None,
    imports: Imports = None,
    as_json: Json = False,
) -> None:
    """Give B's score minus A's, with an interval that tells a gain from luck."""
    from sartorius_cassava_datasets.evaluation.compare import compare

    run_imports(imports)
    result = compare(
        name,
        a,
        b,
        metric=metric,
        split=split,
        data_dir=data_dir,
        threshold=threshold,
        columns=columns,
        columns_b=columns_b,
        confidence=confidence,
        resamples=resamples,
        seed=seed,
    )
    if as_json:
        print_json(result.to_dict())
    else:
        print(result)
