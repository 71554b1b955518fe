"""`scd score`."""

from __future__ import annotations

from typing import Annotated

import typer

from sartorius_cassava_datasets.cli.common import DataDir, Json, Name, print_json


def command(
    name: Name,
    predictions: Annotated[
        str,
        typer.Argument(metavar="PREDICTIONS.csv", help="In the form of a Kaggle submission."),
    ],
    split: Annotated[
        str | None,
        typer.Option(help="Default: validation, or every fold when the config names none."),
    ] = None,
    data_dir: DataDir = None,
    json: Json = False,
) -> None:
    """Score predictions with the competition's metric.

    A config with a fold is scored on its validation split, one without on all folds together
    (the out-of-fold score). The truth is always that of the original images.
    """
    from sartorius_cassava_datasets.scoring import score

    result = score(name, predictions, split=split, data_dir=data_dir)
    if json:
        print_json(result.to_dict())
    else:
        print(result)
