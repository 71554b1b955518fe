"""Writes what was drawn."""

from __future__ import annotations

import io
import os
from collections.abc import Sequence
from pathlib import Path

from PIL import Image

from sartorius_cassava_datasets.errors import UsageError


def output_path(out: str | Path, extensions: Sequence[str]) -> Path:
    """Checks a file name before the work. The extension also keeps a slip from overwriting data."""
    path = Path(os.path.expanduser(out))
    if path.is_dir() or path.suffix.lower() not in extensions:
        raise UsageError(f"--out must name a {' or '.join(extensions)} file, not {str(out)!r}.")
    if file := next((parent for parent in path.parents if parent.is_file()), None):
        raise UsageError(f"--out cannot lie in {str(file)!r}, which is a file and not a folder.")
    return path


def picture_path(out: str | Path) -> Path:
    return output_path(out, (".png", ".jpg", ".jpeg"))


def write_file(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)


def save_picture(picture: Image.Image, out: str | Path) -> None:
    """Writes a PNG or a JPEG, as the name says, and makes its folder."""
    path, buffer = picture_path(out), io.BytesIO()
    kind = "PNG" if path.suffix.lower() == ".png" else "JPEG"
    picture.save(buffer, kind, quality=90, compress_level=3)
    write_file(path, buffer.getvalue())
