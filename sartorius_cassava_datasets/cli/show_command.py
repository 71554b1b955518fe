"""`scd show`."""

from __future__ import annotations

from typing import Annotated

import typer

from sartorius_cassava_datasets.cli.common import DataDir, Name


def command(
    name: Name,
    out: Annotated[str, typer.Option(metavar="FILE.png", help="The picture to write.")],
    split: Annotated[
        str | None,
        typer.Option(
            "--split",
            metavar="SPLIT",
            help="Such as fold0, test or train[:10]. Default: every fold.",
        ),
    ] = None,
    count: Annotated[
        int | None,
        typer.Option(metavar="N", help="How many examples. Default: 20, or 6 with masks."),
    ] = None,
    ids: Annotated[
        list[str] | None,
        typer.Option("--id", metavar="ID", help="Draw this image. May be given several times."),
    ] = None,
    data_dir: DataDir = None,
) -> None:
    """Draw a grid of examples: labelled images, or image, mask and overlay."""
    from sartorius_cassava_datasets.pictures.files import picture_path, save_picture
    from sartorius_cassava_datasets.pictures.sheet import draw_examples
    from sartorius_cassava_datasets.store.prepared import open_prepared

    path = picture_path(out)
    save_picture(draw_examples(open_prepared(name, data_dir), split, count, ids or ()), path)
    print(path)
