"""Checks the names of the files that commands write, and saves pictures."""

from __future__ import annotations

import io
from collections.abc import Sequence

from etils import epath
from PIL import Image

from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.io.paths import PathLike, is_local, to_path, write_file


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
    """Checks the name of a picture's file."""
    return output_path(out, (".png", ".jpg", ".jpeg"))


def save_picture(picture: Image.Image, out: PathLike) -> None:
    """Writes a PNG or a JPEG, as the name says, and makes its folder."""
    path, buffer = picture_path(out), io.BytesIO()
    image_format = "PNG" if path.suffix.lower() == ".png" else "JPEG"
    picture.save(buffer, image_format, quality=90, compress_level=3)
    write_file(path, buffer.getvalue())
