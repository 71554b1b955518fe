"""Commits to a bucket, which has no rename and no lock: things are added there, never replaced."""

from __future__ import annotations

import contextlib
import secrets
from collections.abc import Iterator, Sequence

from etils import epath

from sartorius_cassava_datasets.errors import DataError, UsageError
from sartorius_cassava_datasets.store.manifest import MANIFEST

_CLAIM = ".landing-"  # Other releases that share the bucket look for this name.
# Readers find the shards through these, so they go last.
_ENTRY_FILES = ("dataset_info.json", MANIFEST)


def check_absent(final: epath.Path) -> None:
    """Refuses to replace a file, or a folder that has a manifest."""
    if (final / MANIFEST).exists() or (final.exists() and not final.is_dir()):
        raise UsageError(
            f"{final} cannot be replaced safely: a bucket has no rename, so an interruption would "
            "leave neither copy whole. Write to another folder, or delete that one first."
        )


def check_unclaimed(folder: epath.Path, own_claim: epath.Path | None = None) -> None:
    """Refuses a folder that another command has claimed."""
    if not folder.is_dir():
        return
    for path in folder.iterdir():
        if path.name.startswith(_CLAIM) and path != own_claim:
            raise DataError(
                f"Another command is putting its files in {folder}, or was killed doing so. Wait "
                f"for it to end. If none is running, delete {path}."
            )


@contextlib.contextmanager
def claimed(folder: epath.Path) -> Iterator[None]:
    """Claims a folder for the length of a commit, or raises DataError.

    Of two commands that each write a claim and then look, at least one sees the other's.
    """
    claim = folder / f"{_CLAIM}{secrets.token_hex(4)}"
    try:
        claim.write_bytes(b"\n")
        check_unclaimed(folder, claim)
        yield
    finally:
        claim.unlink(missing_ok=True)


def upload(
    moves: Sequence[tuple[epath.Path | None, epath.Path]], undo: contextlib.ExitStack
) -> None:
    """Copies staged folders and files into place, and leaves in `undo` how to take them out."""
    files: dict[epath.Path, epath.Path] = {}
    stale: list[epath.Path] = []
    for staged, final in moves:
        check_absent(final)
        if staged and staged.is_dir():
            files |= {final / path.name: path for path in staged.iterdir()}
            if final.is_dir():
                stale += final.iterdir()
        elif staged:
            files[final] = staged
    for path in stale:  # Of a killed upload.
        if path not in files and not path.is_dir():
            path.unlink()
    for folder in {target.parent for target in files}:
        folder.mkdir(parents=True, exist_ok=True)
    for target in sorted(files, key=lambda path: (path.name in _ENTRY_FILES, path.name)):
        if target not in stale:
            undo.callback(target.unlink, missing_ok=True)
        files[target].copy(target, overwrite=True)
