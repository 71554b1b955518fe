"""NFS without its lock daemon, and some FUSE and cluster mounts, refuse `flock`."""

import errno
import os
import threading

import pytest

from sartorius_cassava_datasets.store import transaction as staging
from sartorius_cassava_datasets.store.transaction import Transaction
from tests.store.faults import files

fcntl = pytest.importorskip("fcntl")


@pytest.fixture(autouse=True, params=[errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOSYS])
def no_locks(request, monkeypatch):
    def refuse(*_):
        raise OSError(request.param, os.strerror(request.param))

    monkeypatch.setattr(fcntl, "flock", refuse)


def write(folder, text, during=lambda: None):
    with Transaction() as transaction:
        staged = transaction.staging_area(folder) / "file"
        staged.write_text(text)
        transaction.add(staged, folder / "file")
        during()


def test_a_second_writer_waits_and_a_reader_clears_nothing(tmp_path, monkeypatch):
    waiting = threading.Event()
    monkeypatch.setattr(staging, "_announce_wait", lambda folder: waiting.set())
    second = threading.Thread(target=write, args=(tmp_path, "second"))

    def meanwhile():
        staging.recover_interrupted_commit(tmp_path)
        second.start()
        assert waiting.wait(60)

    write(tmp_path, "first", meanwhile)
    second.join()
    assert files(tmp_path) == {"file": b"second"}


def test_the_marker_of_another_machine_is_named_and_deleting_it_helps(tmp_path, monkeypatch):
    (tmp_path / ".building.pid").write_text("1\nanother-machine\n")

    def follow(message, file):
        os.unlink(message.partition("If none is running, delete ")[2].removesuffix("."))

    monkeypatch.setattr(staging, "print", follow, raising=False)
    write(tmp_path, "new")
    assert files(tmp_path) == {"file": b"new"}
