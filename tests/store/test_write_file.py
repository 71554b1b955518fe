"""A file is written whole or not at all."""

import errno
import itertools
import os

import pytest

from sartorius_cassava_datasets.io.paths import write_file
from tests.store.faults import FailAt, before_each_change, contents


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space left"), KeyboardInterrupt()])
@pytest.mark.parametrize("name", ["good.csv", "new/folder/file.csv"])
def test_a_failure_at_any_step_changes_nothing(name, error, tmp_path, monkeypatch):
    (tmp_path / "good.csv").write_bytes(b"good")
    for number in itertools.count():
        try:
            with before_each_change(FailAt(number, error), monkeypatch):
                write_file(tmp_path / name, b"new")
            break
        except type(error) as raised:
            assert contents(tmp_path) == {"good.csv": b"good"}
            assert isinstance(raised, KeyboardInterrupt) or raised.filename == str(tmp_path / name)
    assert (tmp_path / name).read_bytes() == b"new"
    assert name != "good.csv" or os.listdir(tmp_path) == [name]


def test_links_and_modes_are_kept(tmp_path):
    real, link = tmp_path / ("r" * 255), tmp_path / "link"
    real.write_bytes(b"old")
    real.chmod(0o640)
    link.symlink_to(real)
    write_file(link, b"new")
    assert link.is_symlink()
    assert (real.read_bytes(), real.stat().st_mode & 0o777) == (b"new", 0o640)


def test_a_new_file_gets_the_usual_mode(tmp_path):
    (tmp_path / "plain").touch()
    write_file(tmp_path / "ours", b"")
    assert (tmp_path / "ours").stat().st_mode == (tmp_path / "plain").stat().st_mode


def test_standard_output_and_pipes_are_written_to(tmp_path, capfd):
    write_file("/dev/stdout", b"rows")
    assert capfd.readouterr().out == "rows"
    os.mkfifo(tmp_path / "pipe")
    reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    write_file(tmp_path / "pipe", b"rows")
    assert os.read(reader, 10) == b"rows"
    os.close(reader)


def test_a_killed_writers_partial_file_goes_with_the_next_write(tmp_path):
    kept = [".other.csv.0123abcd.part", ".s.csv.mine.part", "s.csv"]
    for name in (".s.csv.0123abcd.part", *kept):
        (tmp_path / name).write_bytes(b"half")
    write_file(tmp_path / "s.csv", b"whole")
    assert sorted(os.listdir(tmp_path)) == kept


def test_a_writer_that_another_overtakes_still_writes_its_file(tmp_path, monkeypatch):
    def overtake(descriptor):
        monkeypatch.undo()
        write_file(tmp_path / "s.csv", b"fast")

    monkeypatch.setattr(os, "fsync", overtake)
    write_file(tmp_path / "s.csv", b"slow")
    assert contents(tmp_path) == {"s.csv": b"slow"}
