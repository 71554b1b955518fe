"""Captioned tiles on one sheet."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence

from PIL import Image, ImageDraw, ImageFont

from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.pictures.overlays import Pixels, to_picture

_PAPER, _INK, _FAINT_INK = "#ffffff", "#1c2430", "#667085"
_MARGIN, _GAP, _LINE, _TITLE_LINE = 16, 10, 18, 34


@dataclasses.dataclass(frozen=True)
class Tile:
    """One picture of a grid."""

    image: Pixels
    caption: str = ""
    """Written below the image. Lines after the first are fainter."""


def grid(
    tiles: Sequence[Tile], *, columns: int | None = None, side: int = 256, title: str = ""
) -> Image.Image:
    """Lays tiles out in rows. Each keeps its shape, with `side` pixels as its longer side."""
    if not tiles:
        raise UsageError("There is nothing to draw.")
    columns = min(columns or math.ceil(math.sqrt(len(tiles))), len(tiles))
    pictures = [to_picture(tile.image, side) for tile in tiles]
    captions = [tile.caption.splitlines() for tile in tiles]
    rows = [
        range(start, min(start + columns, len(tiles))) for start in range(0, len(tiles), columns)
    ]
    picture_heights = [max(pictures[tile].height for tile in row) for row in rows]
    caption_height = _LINE * max(map(len, captions))
    top = _MARGIN + (_TITLE_LINE if title else 0)
    width = 2 * _MARGIN + columns * (side + _GAP) - _GAP
    height = top + sum(picture_heights) + len(rows) * (caption_height + _GAP) - _GAP + _MARGIN

    sheet = Image.new("RGB", (width, height), _PAPER)
    draw = ImageDraw.Draw(sheet)
    font, title_font = ImageFont.load_default(14), ImageFont.load_default(19)
    draw.text(
        (_MARGIN, _MARGIN), _shortened(title, title_font, width - 2 * _MARGIN), _INK, title_font
    )
    for row, picture_height in zip(rows, picture_heights, strict=True):
        for column, tile in enumerate(row):
            left = _MARGIN + column * (side + _GAP)
            sheet.paste(pictures[tile], (left, top + picture_height - pictures[tile].height))
            for number, line in enumerate(captions[tile]):
                place = (left, top + picture_height + 3 + number * _LINE)
                draw.text(place, _shortened(line, font, side), _FAINT_INK if number else _INK, font)
        top += picture_height + caption_height + _GAP
    return sheet


def _shortened(text: str, font: ImageFont.FreeTypeFont | ImageFont.ImageFont, width: int) -> str:
    """Shortens text in the middle, since file names often differ only at their ends."""
    text = " ".join(text.split())
    shown, keep = text, min(len(text) // 2, width // 4)
    while keep and (len(shown) > width or font.getlength(shown) > width):
        shown = f"{text[:keep]}...{text[-keep:]}"
        keep -= 1
    return shown
