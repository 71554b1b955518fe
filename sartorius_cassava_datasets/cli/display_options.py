"""`--window` and `--channels`, by which `scd show` and `scd export` make pictures of values."""

from __future__ import annotations

import re
from typing import Annotated

import typer

from sartorius_cassava_datasets.errors import UsageError

Window = Annotated[
    list[str] | None,
    typer.Option(
        "--window",
        metavar="CENTRE,WIDTH",
        help="The values from black to white, such as 40,80. Three make red, green and blue.",
    ),
]
ShownChannels = Annotated[
    str | None,
    typer.Option(
        "--channels",
        metavar="A,B,C",
        help="By name, or by number from 1. Three make red, green and blue.",
    ),
]


def parse_windows(texts: list[str] | None) -> list[tuple[float, float]] | None:
    """Reads each "40,80", or "40/80" as the captions write it."""
    windows = []
    for text in texts or ():
        try:
            centre, width = map(float, re.split("[,/]", text))
        except ValueError:
            raise UsageError(
                f"--window is a centre and a width, such as 40,80, and not {text!r}. For several, "
                "give it several times."
            ) from None
        windows.append((centre, width))
    return windows or None


def parse_channels(text: str | None) -> list[str] | None:
    return None if text is None else [name.strip() for name in text.split(",")]
