"""Options and output that the commands on other people's records share."""

from __future__ import annotations

import sys
from typing import Annotated

import typer
from tqdm import tqdm

Paths = Annotated[
    list[str],
    typer.Argument(metavar="PATH...", help="TFRecord files, folders of them, or glob patterns."),
]
Shapes = Annotated[
    list[str] | None,
    typer.Option(
        "--shape",
        metavar="KEY=H,W,C",
        help="A key's shape, in place of a guess; -1 for a size that varies. May repeat.",
    ),
]
Dtypes = Annotated[
    list[str] | None,
    typer.Option(
        "--dtype",
        metavar="KEY=DTYPE",
        help="A key's dtype, such as float32; `bytes` leaves it undecoded. May repeat.",
    ),
]
Drop = Annotated[
    list[str] | None, typer.Option("--drop", metavar="KEY", help="A key to leave out. May repeat.")
]


def progress(description: str, unit: str) -> tqdm:
    """A bar on stderr, shown only on a terminal and for work that lasts."""
    return tqdm(desc=description, unit=unit, unit_scale=True, delay=1, disable=None, leave=False)


def print_text(text: str) -> None:
    """Prints a stranger's keys and file names, even where the terminal cannot encode them."""
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding))
