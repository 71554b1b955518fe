"""`scd compare`."""

from __future__ import annotations

from typing import Annotated

import typer

from sartorius_cassava_datasets.cli.common import DataDir, Json, Name, print_json
from sartorius_cassava_datasets.cli.score_command import (
    Columns,
    MetricName,
    Split,
    Threshold,
)


def command(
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
    json: Json = False,
) -> None:
    """Give B's score minus A's, with an interval that tells a gain from luck."""
    from sartorius_cassava_datasets.scoring import compare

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
    if json:
        print_json(result.to_dict())
    else:
        print(result)
