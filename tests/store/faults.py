"""Calls a hook before every change to a file, through Python's audit events."""

import contextlib
import os
import shutil
import sys
from pathlib import Path

from sartorius_cassava_datasets.store import transaction

_CHANGES = ("os.rename", "os.remove", "os.rmdir", "os.mkdir", "os.chmod", "test.change")
_hooks = []


def _audit(event, arguments):
    if not _hooks:
        return
    if event in _CHANGES or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)):
        hook = _hooks.pop()  # The hook's own changes do not count.
        try:
            hook()
        finally:
            _hooks.append(hook)


sys.addaudithook(_audit)


@contextlib.contextmanager
def before_each_change(hook, monkeypatch):
    def audited(function):
        return lambda *arguments: (sys.audit("test.change"), function(*arguments))[1]

    with monkeypatch.context() as patch:
        patch.setattr(transaction, "exchange", audited(transaction.exchange))
        patch.setattr(os, "fsync", audited(lambda descriptor: None))
        _hooks.append(hook)
        try:
            yield
        finally:
            _hooks.clear()


class FailAt:
    """A hook that raises at one change."""

    def __init__(self, number, error):
        self.left, self.error = number, error

    def __call__(self):
        self.left -= 1
        if self.left == -1:
            raise self.error

    @property
    def fired(self):
        return self.left < 0


def contents(folder):
    """Every file's bytes, and None for every folder."""
    found = {}
    for parent, folders, files in os.walk(folder):
        prefix = f"{parent}/"[len(str(folder)) + 1 :]
        found |= {prefix + name: None for name in folders}
        found |= {prefix + name: Path(parent, name).read_bytes() for name in files}
    return found


def objects(folder, prefix=""):
    """The bytes of every file in a bucket's folder."""
    if str(folder).startswith("s3://"):
        # One listing of the keys. A walk may meet an emptied folder as SeaweedFS removes it.
        client = folder._backend.fs(folder)
        bucket, key, _ = client.split_path(str(folder))
        listing = client.call_s3("list_objects_v2", Bucket=bucket, Prefix=f"{key}/")
        assert not listing["IsTruncated"]
        names = [entry["Key"].removeprefix(f"{key}/") for entry in listing.get("Contents", ())]
        return {name: (folder / name).read_bytes() for name in names}
    found = {}
    for path in folder.iterdir() if folder.is_dir() else ():
        if path.is_dir():
            found |= objects(path, f"{prefix}{path.name}/")
        else:
            found[prefix + path.name] = path.read_bytes()
    return found


def files(root):
    return {name: data for name, data in contents(root).items() if data is not None}


def snapshots(work, root, out, monkeypatch):
    """Copies of the root as `kill -9` would leave it, before each change."""
    copies = []

    def copy():
        if not copies or contents(copies[-1]) != contents(root):
            copies.append(shutil.copytree(root, out / str(len(copies))))

    with before_each_change(copy, monkeypatch):
        work()
    return copies
