"""Captioned tiles on one sheet, and the file that it is saved to."""

from __future__ import annotations

import dataclasses
import io
import math
from collections.abc import Sequence

from etils import epath
from PIL import Image, ImageDraw, ImageFont

from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.io.paths import PathLike, is_local, to_path, write_file
from sartorius_cassava_datasets.pictures.overlays import Pixels, to_picture

_PAPER, _INK, _FAINT_INK = "#ffffff", "#1c2430", "#667085"
_MARGIN, _GAP, _LINE, _TITLE_LINE = 16, 10, 18, 34


@dataclasses.dataclass(frozen=True)
class Tile:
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
    rows = [range(len(tiles))[start : start + columns] for start in range(0, len(tiles), columns)]
    picture_heights = [max(pictures[tile].height for tile in row) for row in rows]
    caption_height = _LINE * max(map(len, captions))
    top = _MARGIN + (_TITLE_LINE if title else 0)
    width = 2 * _MARGIN + columns * (side + _GAP) - _GAP
    height = top + sum(picture_heights) + len(rows) * (caption_height + _GAP) - _GAP + _MARGIN

    sheet = Image.new("RGB", (width, height), _PAPER)
    draw = ImageDraw.Draw(sheet)
    font, title_font = ImageFont.load_default(14), ImageFont.load_default(19)
    draw.text((_MARGIN, _MARGIN), _cut(title, title_font, width - 2 * _MARGIN), _INK, title_font)
    for row, picture_height in zip(rows, picture_heights, strict=True):
        for column, tile in enumerate(row):
            left = _MARGIN + column * (side + _GAP)
            sheet.paste(pictures[tile], (left, top + picture_height - pictures[tile].height))
            for number, line in enumerate(captions[tile]):
                place = (left, top + picture_height + 3 + number * _LINE)
                draw.text(place, _cut(line, font, side), _FAINT_INK if number else _INK, font)
        top += picture_height + caption_height + _GAP
    return sheet


def _cut(text: str, font: ImageFont.FreeTypeFont | ImageFont.ImageFont, width: int) -> str:
    """Shortens text in the middle, since file names often differ only at their ends."""
    text = " ".join(text.split())
    shown, keep = text, min(len(text) // 2, width // 4)
    while keep and (len(shown) > width or font.getlength(shown) > width):
        shown = f"{text[:keep]}...{text[-keep:]}"
        keep -= 1
    return shown


def output_path(out: PathLike, extensions: Sequence[str], flag: str = "--out") -> epath.Path:
    """Checks a file name before the work. The extension also keeps a slip from overwriting data."""
    path = to_path(out)
    if path.is_dir() or path.suffix.lower() not in extensions:
        raise UsageError(f"{flag} must name a {' or '.join(extensions)} file, not {str(out)!r}.")
    parents = path.parents if is_local(path) else ()
    if file := next((parent for parent in parents if parent.is_file()), None):
        raise UsageError(f"{flag} cannot lie in {str(file)!r}, which is a file and not a folder.")
    return path


def picture_path(out: PathLike) -> epath.Path:
    return output_path(out, (".png", ".jpg", ".jpeg"))


def save_picture(picture: Image.Image, out: PathLike) -> None:
    """Writes a PNG or a JPEG, as the name says, and makes its folder."""
    path, buffer = picture_path(out), io.BytesIO()
    kind = "PNG" if path.suffix.lower() == ".png" else "JPEG"
    picture.save(buffer, kind, quality=90, compress_level=3)
    write_file(path, buffer.getvalue())
