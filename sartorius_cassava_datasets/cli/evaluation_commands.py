"""`scd score`, `scd compare` and `scd best-threshold`."""

from __future__ import annotations

from typing import Annotated, Literal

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
    Weights,
    parse_weights,
    run_imports,
)
from sartorius_cassava_datasets.cli.printing import print_result
from sartorius_cassava_datasets.errors import UsageError

_Per = Annotated[
    str | None,
    typer.Option(
        metavar="COLUMNS",
        help="Those that name a study, as A,B, whose images are scored as one. "
        "Default: those given to `scd create`.",
    ),
]
_ByImage = Annotated[bool, typer.Option("--by-image", help="Score images, and not studies.")]
_Reduce = Annotated[
    str, typer.Option(metavar="HOW", help="Pools a study's images: mean, max, min or median.")
]
_IouThresholds = Annotated[
    str | None,
    typer.Option(metavar="NUMBERS", help="For boxes: 0.5, or 0.5,0.75, or a range 0.4:0.75."),
]
_BoxFormat = Annotated[
    str | None,
    typer.Option(metavar="FORMAT", help="A box in a cell, such as xywh or 'class score xyxy'."),
]


def score_command(
    name: Name,
    predictions: Annotated[
        str,
        typer.Argument(metavar="PREDICTIONS.csv", help="In the form of a Kaggle submission."),
    ],
    split: Split = None,
    metric: MetricName = None,
    columns: Columns = None,
    threshold: Threshold = None,
    per: _Per = None,
    by_image: _ByImage = False,
    reduce: _Reduce = "mean",
    weights: Weights = None,
    iou_thresholds: _IouThresholds = None,
    box_format: _BoxFormat = None,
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
        per=_studies(per, by_image),
        reduce=reduce,
        weights=parse_weights(weights),
        iou_thresholds=iou_thresholds,
        box_format=box_format,
    )
    print_result(result, as_json)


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
    threshold: Threshold = None,
    per: _Per = None,
    by_image: _ByImage = False,
    reduce: _Reduce = "mean",
    weights: Weights = None,
    iou_thresholds: _IouThresholds = None,
    box_format: _BoxFormat = None,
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
        per=_studies(per, by_image),
        reduce=reduce,
        weights=parse_weights(weights),
        iou_thresholds=iou_thresholds,
        box_format=box_format,
        columns_b=columns_b,
        confidence=confidence,
        resamples=resamples,
        seed=seed,
    )
    print_result(result, as_json)


def threshold_command(
    name: Name,
    predictions: Annotated[
        str, typer.Argument(metavar="PREDICTIONS.csv", help="Probabilities, best out of fold.")
    ],
    metric: MetricName = None,
    split: Split = None,
    columns: Columns = None,
    per: _Per = None,
    by_image: _ByImage = False,
    reduce: _Reduce = "mean",
    weights: Weights = None,
    iou_thresholds: _IouThresholds = None,
    box_format: _BoxFormat = None,
    data_dir: DataDir = None,
    imports: Imports = None,
    as_json: Json = False,
) -> None:
    """Find the threshold that scores best.

    Its score is that of each fold with the threshold that the other folds chose.
    """
    from sartorius_cassava_datasets.evaluation.best_threshold import best_threshold

    run_imports(imports)
    result = best_threshold(
        name,
        predictions,
        metric=metric,
        split=split,
        data_dir=data_dir,
        columns=columns,
        per=_studies(per, by_image),
        reduce=reduce,
        weights=parse_weights(weights),
        iou_thresholds=iou_thresholds,
        box_format=box_format,
    )
    print_result(result, as_json)


def _studies(per: str | None, by_image: bool) -> str | Literal[False] | None:
    if per and by_image:
        raise UsageError("Give either --per or --by-image.")
    return False if by_image else per
