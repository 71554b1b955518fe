"""The one way to commit folders: they are built aside, and all are put in place or none is."""

from __future__ import annotations

import contextlib
import ctypes
import dataclasses
import errno
import hashlib
import json
import os
import re
import secrets
import shutil
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TypedDict, TypeVar

import filelock
from etils import epath

from sartorius_cassava_datasets.io.paths import PathLike, is_local, to_path, write_file
from sartorius_cassava_datasets.store import bucket_commit
from sartorius_cassava_datasets.store.manifest import MANIFEST

Result = TypeVar("Result")

_STAGING = ".building"
_TRIES = 1000
_LOCK = ".building.lock"
_MARKER = ".building.pid"
"""Stands in for the lock where the file system has none: whoever makes this file holds it."""
_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP)
_PATIENCE = 500
"""How often a reader looks at a commit, 10 ms apart, before it says that it is waiting."""
_JOURNAL = ".building.json"
"""Lists the steps of a commit. Whoever finds it under a free lock undoes them."""
_CANNOT_WRITE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES)
# Exact, since an export's folder holds the user's files too. `write_file` adds a dot and `.part`.
_REMAINS = re.compile(r"\.?\.building(-[0-9a-f]{8}(\.landed)?|\.json)?(\.[0-9a-f]{8}\.part)?")


class _Journal(TypedDict):
    """The content of a folder's `_JOURNAL`."""

    steps: list[Step]
    receipt: str
    """The file whose presence shows that the commit was completed, relative to the folder."""


@dataclasses.dataclass
class _Destination:
    """A folder that a transaction changes."""

    folder: epath.Path
    areas: list[epath.Path] = dataclasses.field(default_factory=list)
    moves: list[tuple[epath.Path | None, epath.Path]] = dataclasses.field(default_factory=list)


class Transaction:
    """Stages folders and files, and puts them in place together.

    On a clean exit everything added is committed. Otherwise nothing is, then or later.
    """

    def __init__(self) -> None:
        self._places: dict[str, _Destination] = {}
        self._cleanup = contextlib.ExitStack()

    def __enter__(self) -> Transaction:
        return self

    def staging_area(self, dataset_dir: PathLike) -> epath.Path:
        """Waits until nobody else writes this dataset, and gives a new empty folder to build in.

        Ask for several datasets in sorted order, or two commands may wait for each other.
        """
        folder = to_path(dataset_dir)
        key = os.path.realpath(folder) if is_local(folder) else os.fspath(folder)
        if key not in self._places:
            self._places[key] = _Destination(folder)
            if is_local(folder):
                self._cleanup.enter_context(_held(Path(folder)))
            else:
                bucket_commit.check_unclaimed(folder)
        area = folder / f"{_STAGING}-{secrets.token_hex(4)}"
        if not is_local(folder):
            self._cleanup.callback(_try_to_tidy, area.rmtree)
        area.mkdir(parents=True)
        self._places[key].areas.append(area)
        return area

    def add(self, staged: PathLike, final: PathLike) -> None:
        """Will put `staged`, a folder or file in a staging area, in the place of `final`."""
        source = to_path(staged)
        for place in self._places.values():
            if any(area in source.parents or area == source for area in place.areas):
                place.moves.append((source, to_path(final)))
                return
        raise ValueError(f"{staged} is not in a staging area of this transaction.")

    def remove(self, final: PathLike) -> None:
        """Will delete a file that lies directly in a folder with a staging area."""
        path = to_path(final)
        place = next(place for place in self._places.values() if place.folder == path.parent)
        place.moves.append((None, path))

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            with self._cleanup:
                if error is None:
                    self._commit()
        except OSError as failure:
            self._explain(failure)
            raise
        if isinstance(error, OSError):
            self._explain(error)

    def _explain(self, error: OSError) -> None:
        """Raises a clearer error in place of one that says that a folder cannot be written."""
        if error.errno in _CANNOT_WRITE and self._places:
            folders = ", ".join(os.fspath(place.folder) for place in self._places.values())
            raise OSError(
                error.errno,
                f"Cannot write in {folders}: {error.strerror or error}. Nothing there has changed. "
                "Make room, or choose a folder that you may write to.",
            ) from error

    def _commit(self) -> None:
        places = [place for place in self._places.values() if place.moves]
        with contextlib.ExitStack() as claims, contextlib.ExitStack() as undo:
            remote = [place for place in places if not is_local(place.folder)]
            for place in remote:
                claims.enter_context(bucket_commit.claimed(place.folder))
            bucket_commit.upload([move for place in remote for move in place.moves], undo)
            _commit_locally([place for place in places if is_local(place.folder)])
            undo.pop_all()


def check_replaceable(final: PathLike) -> None:
    """Refuses before the work what a commit would refuse after it."""
    if not is_local(final):
        bucket_commit.check_absent(to_path(final))


def recover_interrupted_commit(dataset_dir: PathLike) -> None:
    """Tidies up after a killed build, unless one is running or the folder is read-only.

    It waits for a commit to end, which takes a moment.
    """
    # Without a lock, as in a bucket, the remains could be another machine's work in progress.
    if not is_local(dataset_dir):
        return
    folder, looks = Path(dataset_dir), 0
    with contextlib.suppress(OSError):
        while _remains(folder) or (folder / _LOCK).exists() or (folder / _MARKER).exists():
            with contextlib.suppress(filelock.Timeout), _locked(folder, wait=False):
                return _recover(folder)
            if not (folder / _JOURNAL).exists():
                return
            looks += 1
            if looks == _PATIENCE:
                _announce_wait(folder)
            time.sleep(0.01)


def retry_after_commit(dataset_dir: PathLike, look: Callable[[], Result]) -> Result:
    """Calls `look`, and again after any running commit if it finds nothing.

    A commit takes old folders out before the new ones come.
    """
    if result := look():
        return result
    recover_interrupted_commit(dataset_dir)
    return look()


def _commit_locally(places: list[_Destination]) -> None:
    """Writes a journal in each folder, takes the steps, and seals them by making one file."""
    if not places:
        return
    roots = [Path(place.folder) for place in places]
    name = f"{_STAGING}-{secrets.token_hex(4)}"
    receipt = roots[0] / f"{name}.landed"
    plans = []
    for root, place in zip(roots, places, strict=True):
        (root / name).mkdir()
        moves = [(staged and Path(staged), Path(final)) for staged, final in place.moves]
        plans.append(plan_steps(root, root / name, moves))
        journal = _Journal(steps=plans[-1], receipt=os.path.relpath(receipt, root))
        write_file(root / _JOURNAL, json.dumps(journal).encode())
    for root, steps in zip(roots, plans, strict=True):
        take_steps(root, steps)
    write_file(receipt, json.dumps([os.path.relpath(root, roots[0]) for root in roots]).encode())


@contextlib.contextmanager
def _held(folder: Path) -> Iterator[None]:
    """Holds a folder's lock, and leaves no remains: not even the folder, if it stays empty."""
    created = [path for path in (folder, *folder.parents) if not path.exists()]
    try:
        with _locked(folder, wait=True):
            _recover(folder)
            try:
                yield
            finally:
                _try_to_tidy(lambda: _recover(folder))
    finally:
        for path in created:
            _try_to_tidy(path.rmdir)


@contextlib.contextmanager
def _locked(folder: Path, *, wait: bool) -> Iterator[None]:
    """Holds a folder's lock. Without `wait`, raises `filelock.Timeout` if another has it."""
    lock: filelock.BaseFileLock = filelock.FileLock(folder / _LOCK, fallback_to_soft=False)
    announced, tries = False, _TRIES
    while not lock.is_locked:
        try:
            folder.mkdir(parents=True, exist_ok=True)  # A failed build removes the one it made.
            lock.acquire(timeout=0.1 if wait else 0)
        except (FileNotFoundError, FileExistsError):
            # Others remove and make the folder at any moment, so only a lasting error is one.
            tries -= 1
            if not tries:
                raise
        except filelock.Timeout:
            if not wait:
                raise
            if not announced:
                _announce_wait(folder)
            announced = True
        except OSError as error:
            if error.errno not in _NO_LOCKS or isinstance(lock, filelock.SoftFileLock):
                raise
            _try_to_tidy((folder / _LOCK).unlink)
            lock = filelock.SoftFileLock(folder / _MARKER)
    with contextlib.ExitStack() as held:
        held.callback(lock.release)
        # While it is held: filelock notices that a file it has won is deleted, and starts again.
        held.callback(_try_to_tidy, (folder / _LOCK).unlink)
        yield


def _announce_wait(folder: Path) -> None:
    message = f"Waiting for another command in {folder} to end."
    if (folder / _MARKER).exists():  # It outlives a command that another machine killed.
        message += f" If none is running, delete {folder / _MARKER}."
    print(message, file=sys.stderr)


def _try_to_tidy(tidy: Callable[[], object]) -> None:
    """Calls `tidy`, and ignores an OSError.

    What cannot be tidied now is left to the next command, and is not this one's failure.
    """
    with contextlib.suppress(OSError):
        tidy()


def _recover(folder: Path) -> None:
    """Undoes a commit that has no receipt, and removes all that was staged. Needs the lock."""
    if journal := _read_journal(folder):
        # In this order, because a receipt is removed after the journals that rely on it.
        if not (folder / journal["receipt"]).exists() and (folder / _JOURNAL).exists():
            undo_steps(folder, [Step(*step) for step in journal["steps"]])
        (folder / _JOURNAL).unlink(missing_ok=True)
    for path in _remains(folder):
        if path.suffix == ".landed":
            for other in json.loads(path.read_bytes()):
                journal = _read_journal(folder / other)
                if journal and journal["receipt"].endswith(path.name):
                    (folder / other / _JOURNAL).unlink(missing_ok=True)
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink()


def _read_journal(folder: Path) -> _Journal | None:
    try:
        return json.loads((folder / _JOURNAL).read_bytes())
    except FileNotFoundError:
        return None


def _remains(folder: Path) -> list[Path]:
    """What commands have staged or journalled in a folder."""
    return [path for path in folder.iterdir() if _REMAINS.fullmatch(path.name)]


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
    """Renames and swaps as planned."""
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
    """A digest that tells a staged folder from the one that it replaces.

    The manifest holds the other files' hashes; the sizes tell a damaged copy from its repair.
    """
    sizes = sorted((path.name, path.lstat().st_size) for path in folder.iterdir())
    manifest = (folder / MANIFEST).read_bytes() if (folder / MANIFEST).exists() else b""
    return hashlib.sha256(repr(sizes).encode() + manifest).hexdigest()


def _can_exchange(folder: Path) -> bool:
    """Whether the file system can swap two folders. Windows and NFS cannot."""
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
