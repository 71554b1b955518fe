"""`scd diff`."""

from __future__ import annotations

from typing import Annotated

import typer

from sartorius_cassava_datasets.cli.common import DataDir, Json, print_json
from sartorius_cassava_datasets.describing.diffing import diff


def command(
    first: Annotated[str, typer.Argument(metavar="A", help="Such as leaves/original:1.0.0.")],
    second: Annotated[str, typer.Argument(metavar="B", help="Such as leaves/original:2.0.0.")],
    data_dir: DataDir = None,
    as_json: Json = False,
) -> None:
    """Say which images were added, removed, relabelled, repainted or moved from A to B."""
    result = diff(first, second, data_dir)
    if as_json:
        print_json(result.to_dict())
    else:
        print(result)
