"""Paths that may be local or in a bucket."""

from __future__ import annotations

import os

from etils import epath

PathLike = str | os.PathLike[str]


def is_local(path: PathLike) -> bool:
    return "://" not in os.fspath(path)


def to_path(path: PathLike) -> epath.Path:
    """Expands `~` and makes a local path absolute, so that it survives a change of directory."""
    text = os.fspath(path)
    return epath.Path(os.path.abspath(os.path.expanduser(text)) if is_local(text) else text)


def write_file(path: PathLike, data: bytes) -> None:
    """Writes a whole file, and makes its folder."""
    target = to_path(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_bytes(data)
