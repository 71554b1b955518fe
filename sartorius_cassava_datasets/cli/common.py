"""Options and output that the commands share."""

from __future__ import annotations

import json
from typing import Annotated, Any

import typer

Name = Annotated[
    str, typer.Argument(metavar="NAME[/CONFIG]", help="A dataset, such as sartorius_cells/original.")
]
DataDir = Annotated[
    str | None,
    typer.Option(
        metavar="DIR",
        help="Where prepared datasets live. Default: $TFDS_DATA_DIR, else ~/tensorflow_datasets.",
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


def print_json(result: Any) -> None:
    print(json.dumps(result, indent=2, allow_nan=False))
