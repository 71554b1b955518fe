"""The renames that put staged folders in place, and their undoing."""

from __future__ import annotations

import contextlib
import ctypes
import hashlib
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from sartorius_cassava_datasets.store.manifest import MANIFEST


class Step(NamedTuple):
    """A rename or a swap. Its paths are relative, so that a copied folder can be repaired too."""

    source: str
    target: str
    swapped: str | None = None
    """For a swap, the signature of `source` before it, which tells whether it has happened."""


def plan_steps(root: Path, aside: Path, moves: Sequence[tuple[Path | None, Path]]) -> list[Step]:
    """Orders (staged, final) moves so that an old and a new folder are never in place together.

    One old folder is swapped with its new one, after the other old ones have gone to `aside` and
    before the other new ones arrive. A `staged` of None removes `final`.
    """

    def step(source: Path, target: Path, swapped: str | None = None) -> Step:
        return Step(os.path.relpath(source, root), os.path.relpath(target, root), swapped)

    rest, swaps = list(moves), []
    for staged, final in moves:
        if staged and (final / MANIFEST).exists() and _can_exchange(aside):
            swaps.append(step(staged, final, _signature(staged)))
            rest.remove((staged, final))
            break
    old = [final for _, final in rest if os.path.lexists(final)]
    leaving = [step(final, aside / str(number)) for number, final in enumerate(old)]
    return leaving + swaps + [step(staged, final) for staged, final in rest if staged]


def take_steps(root: Path, steps: Sequence[Step]) -> None:
    for step in steps:
        source, target = root / step.source, root / step.target
        if step.swapped:
            exchange(source, target)
        else:
            target.parent.mkdir(parents=True, exist_ok=True)
            os.rename(source, target)


def undo_steps(root: Path, steps: Sequence[Step]) -> None:
    """Takes back those steps that happened. It may be interrupted and run again."""
    for step in reversed(steps):
        source, target = root / step.source, root / step.target
        if step.swapped:
            if _signature(source) != step.swapped:
                exchange(source, target)
        elif os.path.lexists(target) and not os.path.lexists(source):
            source.parent.mkdir(parents=True, exist_ok=True)
            os.rename(target, source)
        for parent in Path(step.target).parents[:-1]:
            with contextlib.suppress(OSError):
                os.rmdir(root / parent)  # Only succeeds if the step made it.


def _signature(folder: Path) -> str:
    """The manifest holds the other files' hashes; the sizes tell a damaged copy from its repair."""
    sizes = sorted((path.name, path.lstat().st_size) for path in folder.iterdir())
    manifest = (folder / MANIFEST).read_bytes() if (folder / MANIFEST).exists() else b""
    return hashlib.sha256(repr(sizes).encode() + manifest).hexdigest()


def _can_exchange(folder: Path) -> bool:
    """Windows and NFS cannot."""
    for name in "ab":
        (folder / name).mkdir(exist_ok=True)
    try:
        exchange(folder / "a", folder / "b")
    except (OSError, AttributeError):
        return False
    return True


def exchange(first: Path, second: Path) -> None:
    """Swaps two folders in one step."""
    if sys.platform == "win32":
        raise OSError("Windows cannot swap folders.")
    libc, one, other = ctypes.CDLL(None, use_errno=True), os.fsencode(first), os.fsencode(second)
    at_cwd, swap = -100, 2  # AT_FDCWD; RENAME_EXCHANGE on Linux and RENAME_SWAP on macOS.
    if sys.platform == "darwin":
        failed = libc.renamex_np(one, other, swap)
    else:
        failed = libc.renameat2(at_cwd, one, at_cwd, other, swap)
    if failed:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), os.fspath(second))
