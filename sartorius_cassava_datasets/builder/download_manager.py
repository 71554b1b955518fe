"""The `dl_manager` that generators are given, and the unpacking of a zip for them.

TFDS's `extract` cannot reach S3, and would reuse the files of any earlier zip of the same name.
"""

from __future__ import annotations

import functools
import hashlib
import json
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tensorflow_datasets as tfds
from etils import epath

from sartorius_cassava_datasets.errors import DataError
from sartorius_cassava_datasets.io.paths import is_local, to_path
from sartorius_cassava_datasets.io.sources import ZipSource
from sartorius_cassava_datasets.store.transaction import Transaction


def unpacked(archive: epath.Path, download_dir: epath.Path) -> epath.Path:
    """A local folder with the zip's files. It is kept, under a name that follows their content."""
    source = ZipSource(os.fspath(archive))
    stamps = {path: source.stamp(path) for path in source.members()}
    digest = hashlib.sha256(json.dumps(stamps, sort_keys=True).encode()).hexdigest()[:16]
    parent = download_dir / "extracted" if is_local(download_dir) else to_path(_scratch().name)
    final = parent / f"{archive.stem[:40]}-{digest}"
    if final.exists():
        return final
    with Transaction() as transaction:
        staged = transaction.staging_area(parent)
        if not final.exists():  # Another process may have unpacked it while this one waited.
            for path in stamps:
                _unpack_file(source, path, Path(staged))
            transaction.add(staged, final)
    return final


def _unpack_file(source: ZipSource, path: str, folder: Path) -> None:
    target = Path(os.path.normpath(folder / path))
    if folder not in target.parents:
        raise DataError(f"{source.describe()} holds {path!r}, which lies outside it. Zip it again.")
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        with open(target, "wb") as file:
            file.writelines(source.pieces(path))
    except OSError as error:
        if error.errno:
            raise
        raise DataError(f"{source.describe(path)} cannot be unpacked: {error}.") from error


@functools.cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    """Removed when the program ends."""
    return tempfile.TemporaryDirectory(prefix="scd-unpacked-")


class Downloads:
    """TFDS's `DownloadManager`, made only when it is used: making one creates folders."""

    def __init__(
        self,
        make: Callable[[], tfds.download.DownloadManager],
        place: epath.Path,
        is_given: bool,
        only_split: str | None,
        find_manual_dir: Callable[[Downloads], epath.Path],
    ) -> None:
        """`place` is the source if that `is_given`, and else TFDS's default `manual_dir`."""
        self._make = functools.cache(make)
        self.place, self.is_given, self.only_split = place, is_given, only_split
        self._find_manual_dir = find_manual_dir

    @functools.cached_property
    def manual_dir(self) -> epath.Path:
        return self._find_manual_dir(self)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._make(), name)
