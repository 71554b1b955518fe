"""A failure or a kill at each step of a transaction commits all of it or none."""

import concurrent.futures
import errno
import itertools
import os
import shutil
import time

import filelock
import pytest

from sartorius_cassava_datasets.store.transaction import (
    Transaction,
    _can_exchange,
    recover_interrupted_commit,
)
from tests.store.faults import FailAt, before_each_change, contents, files, snapshots

OLD = ["a/16px/1.0.0", "a/32px/1.0.0", "b/16px/1.0.0"]
NEW = ["a/8px/1.0.0", *OLD]


def write(root, folders, text):
    with Transaction() as transaction:
        for number, folder in enumerate(folders):
            staged = transaction.staging_area(root / folder[0]) / str(number)
            staged.mkdir()
            (staged / "manifest.json").write_text(text)
            (staged / f"shard-{text}").write_text(folder)
            transaction.add(staged, root / folder)


def recover(root, order="ab"):
    for name in order:
        recover_interrupted_commit(root / name)


@pytest.fixture(params=["swaps", "cannot swap"])
def states(request, tmp_path, monkeypatch):
    """The contents before and after. The folder `old` holds the first."""
    if request.param == "cannot swap":
        monkeypatch.setattr(
            "sartorius_cassava_datasets.store.transaction._can_exchange", lambda folder: False
        )
    write(tmp_path / "old", OLD, "old")
    write(tmp_path / "new", NEW, "new")
    assert sorted(files(tmp_path / "new")) == sorted(
        f"{folder}/{name}" for folder in NEW for name in ("manifest.json", "shard-new")
    )
    return contents(tmp_path / "old"), contents(tmp_path / "new")


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space left"), KeyboardInterrupt()])
def test_a_failure_at_any_step_lands_nothing(error, states, tmp_path, monkeypatch):
    old, new = states
    outcomes = []
    for number in itertools.count():
        root = shutil.copytree(tmp_path / "old", tmp_path / str(number))
        hook = FailAt(number, error)
        try:
            with before_each_change(hook, monkeypatch):
                write(root, NEW, "new")
        except OSError as raised:
            assert "Nothing there has changed" in str(raised)
            assert contents(root) == old
        except KeyboardInterrupt:
            pass
        else:
            recover(root)
            assert contents(root) == new
        recover(root)
        outcomes.append([old, new].index(contents(root)))
        if not hook.fired:
            break
    assert outcomes.count(0) > 25
    assert isinstance(error, OSError) or outcomes == sorted(outcomes)


def assert_one_age_in_each_dataset(root):
    for name in "ab":
        assert len({path.read_text() for path in root.glob(f"{name}/*/1.0.0/manifest.json")}) <= 1


@pytest.mark.parametrize("order", ["ab", "ba"])
def test_a_kill_at_any_step_never_mixes_copies(order, states, tmp_path, monkeypatch):
    root, outcomes = tmp_path / "old", []
    for killed in snapshots(lambda: write(root, NEW, "new"), root, tmp_path / "kills", monkeypatch):
        assert_one_age_in_each_dataset(killed)
        recover(killed, order)
        outcomes.append([files(tmp_path / "new"), {k: v for k, v in states[0].items() if v}]
                        .index(files(killed)))  # fmt: skip
    assert outcomes == sorted(outcomes, reverse=True)
    assert outcomes.count(1) > 20
    assert outcomes.count(0) > 5


def test_a_kill_while_undoing_is_undone_too(states, tmp_path, monkeypatch):
    root = tmp_path / "old"
    old = files(root)
    kills = snapshots(lambda: write(root, NEW, "new"), root, tmp_path / "kills", monkeypatch)
    last = [killed for killed in kills if (killed / NEW[-1] / "shard-new").exists()][0]  # noqa: RUF015
    again = snapshots(lambda: recover(last), last, tmp_path / "again", monkeypatch)
    assert len(again) > 5
    for killed in again:
        assert_one_age_in_each_dataset(killed)
        recover(killed)
        assert files(killed) == old


def test_one_folder_is_replaced_without_a_gap(tmp_path, monkeypatch):
    if not _can_exchange(tmp_path):
        pytest.skip("this file system cannot exchange two folders")
    root, seen = tmp_path / "data", []
    write(root, OLD[:1], "old")
    with before_each_change(lambda: seen.append(sorted(os.listdir(root / OLD[0]))), monkeypatch):
        write(root, OLD[:1], "new")
    assert [names[1] for names, _ in itertools.groupby(seen)] == ["shard-old", "shard-new"]


def test_a_refused_first_build_leaves_no_folder(tmp_path):
    with pytest.raises(ValueError, match="not in a staging area"), Transaction() as transaction:
        transaction.staging_area(tmp_path / "deep/er/data/name")
        transaction.add(tmp_path / "elsewhere", tmp_path / "final")
    assert not contents(tmp_path)


@pytest.mark.parametrize("error", [FileNotFoundError, FileExistsError])
def test_a_folder_that_others_remove_and_make_again_is_waited_for(tmp_path, monkeypatch, error):
    acquire, errors = filelock.FileLock.acquire, [error()] * 3

    def acquire_late(lock, **options):
        if errors:
            raise errors.pop()
        return acquire(lock, **options)

    monkeypatch.setattr(filelock.FileLock, "acquire", acquire_late)
    with Transaction() as transaction:
        assert transaction.staging_area(tmp_path / "name").exists() and not errors


def test_a_folder_that_can_never_be_made_is_an_error(tmp_path):
    (tmp_path / "name").write_text("a file")
    with pytest.raises(FileExistsError), Transaction() as transaction:
        transaction.staging_area(tmp_path / "name")


def test_writers_of_one_dataset_take_turns(tmp_path):
    inside = []

    def work(number):
        with Transaction() as transaction:
            area = transaction.staging_area(tmp_path / "data/name")
            inside.append(number)
            recover_interrupted_commit(tmp_path / "data/name")
            time.sleep(0.005)
            assert area.exists()
            assert inside == [number]
            inside.clear()

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(24)))
    assert not (tmp_path / "data/name/.building.lock").exists()
