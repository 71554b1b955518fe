"""A command that fails or is refused changes nothing, then or later."""

import errno
import os
import warnings

import pytest
import tensorflow_datasets as tfds

import sartorius_cassava_datasets as scd
from sartorius_cassava_datasets.exports.export_records import export_records
from sartorius_cassava_datasets.io import tfrecord
from sartorius_cassava_datasets.store import verify
from sartorius_cassava_datasets.store.transaction import Transaction, exchange
from tests.helpers import CASSAVA
from tests.store.faults import contents, files, snapshots

NAMES = (f"{CASSAVA}/16px", f"{CASSAVA}/24px")
SMALL = {"num_folds": 2, "num_shards": 1}


@pytest.fixture
def data_dir(dummy_data, tmp_path):
    scd.build(*NAMES, source=dummy_data, data_dir=tmp_path / "data", **SMALL)
    return tmp_path / "data"


@pytest.fixture
def rebuild(dummy_data, data_dir):
    def run(*names, source=dummy_data, seed=1):
        scd.build(*names, source=source, data_dir=data_dir, overwrite=True, seed=seed, **SMALL)

    return run


def test_a_copy_that_cannot_be_replaced_stops_every_swap(rebuild, data_dir, monkeypatch):
    def refuse(first, second, exchange=exchange):
        if second.name == "1.0.0":
            raise PermissionError(errno.EACCES, "Permission denied")
        exchange(first, second)

    before = contents(data_dir)
    monkeypatch.setattr("sartorius_cassava_datasets.store.transaction.exchange", refuse)
    with pytest.raises(PermissionError, match="Nothing there has changed"):
        rebuild(*NAMES)
    assert contents(data_dir) == before


def test_a_bad_image_of_the_second_dataset_keeps_the_first(rebuild, download, data_dir):
    download(CASSAVA)
    cells = download("sartorius_cells")
    next((cells / "train").iterdir()).write_bytes(b"not a picture")
    before = contents(data_dir)
    with pytest.raises(scd.DataError):
        rebuild(*NAMES, "sartorius_cells/16px", source=cells.parent)
    assert contents(data_dir) == before


def test_a_warning_turned_into_an_error_lands_nothing(dummy_data, data_dir):
    before = contents(data_dir)
    trial = tfds.download.DownloadConfig(manual_dir=dummy_data, max_examples_per_split=6)
    with warnings.catch_warnings():
        warnings.simplefilter("error", scd.DataWarning)
        with pytest.raises(scd.DataWarning, match="is a trial"):
            tfds.builder(NAMES[0], data_dir=data_dir).download_and_prepare(download_config=trial)
    assert contents(data_dir) == before


def test_rebuilding_one_resolution_with_other_folds_rebuilds_all(rebuild, data_dir):
    before = scd.verify(NAMES[1], data_dir).folds_fingerprint
    rebuild(NAMES[0])
    first, second = (scd.verify(name, data_dir).folds_fingerprint for name in NAMES)
    assert first == second != before


def test_after_a_kill_all_resolutions_have_the_same_folds(rebuild, data_dir, tmp_path, monkeypatch):
    def folds(root, name):
        return tuple(tfds.builder(name, data_dir=root).prepared.rows("fold0"))

    def commit(transaction, original=Transaction._commit):
        kills.extend(snapshots(lambda: original(transaction), data_dir, tmp_path, monkeypatch))

    old, kills = folds(data_dir, NAMES[0]), []
    monkeypatch.setattr(Transaction, "_commit", commit)
    rebuild(*NAMES)
    assert folds(data_dir, NAMES[0]) != old
    assert any(not (killed / NAMES[1] / "1.0.0").exists() for killed in kills)
    for killed in kills:
        assert {folds(killed, name) for name in NAMES} == {old}
        assert sorted(os.listdir(killed / CASSAVA)) == [".config", "16px", "24px"]


def test_verify_starts_again_after_a_rebuild(rebuild, data_dir, monkeypatch):
    def after_a_rebuild(prepared):
        monkeypatch.undo()
        rebuild(*NAMES)
        return verify._check_other_files(prepared)

    old = scd.verify(NAMES[0], data_dir)
    monkeypatch.setattr(verify, "_check_other_files", after_a_rebuild)
    new = scd.verify(NAMES[0], data_dir)
    assert (new.problems, new.fingerprint == old.fingerprint) == ([], False)


def test_the_next_export_clears_what_a_killed_one_left(data_dir, tmp_path, monkeypatch):
    def export(out, name, **options):
        export_records(name, "raw", out, data_dir=data_dir, **options)

    out = tmp_path / "out"
    export(out, f"{NAMES[0]}_fold0")
    (out / ".building-notes").write_text("mine")
    old = files(out)
    kills = snapshots(lambda: export(out, NAMES[1], overwrite=True), out, tmp_path, monkeypatch)
    new = files(out)
    assert len(kills) > 10
    for killed in kills:
        visible = {k: v for k, v in files(killed).items() if not k.startswith(".")}.items()
        assert visible <= old.items() or visible <= new.items()
        with pytest.raises(scd.UsageError, match="already holds"):
            export(killed, NAMES[1])
        assert contents(killed) in (old, new)


def test_a_dense_record_past_the_limit_is_refused_before_the_work(prepare, tmp_path, monkeypatch):
    name, written = "sartorius_cells/original", []
    options = {"data_dir": prepare(name), "on_record": written.append}
    examples = scd.data_source(name, split="all", data_dir=options["data_dir"])
    largest = max(
        example["image"].size * 12 + scd.instance_masks(example).size
        for example in examples
        if example["fold"] >= 0
    )
    monkeypatch.setattr(tfrecord, "MAX_RECORD_BYTES", largest)
    with pytest.raises(scd.DataError, match=f"the limit is {largest:,}"):
        export_records(name, "dense", tmp_path / "out", **options)
    assert (written, contents(tmp_path)) == ([], {})


@pytest.mark.parametrize("writer", ["submission", "report", "show", "inspect"])
def test_a_full_disk_keeps_the_earlier_file(writer, prepare, run_scd, tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left")

    name, data_dir = NAMES[0], prepare(NAMES[0])
    out = tmp_path / {"submission": "out.csv", "report": "out.html"}.get(writer, "out.png")
    out.write_bytes(good := b"good" * 100)
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        if writer == "submission":
            with pytest.raises(OSError, match="No space left"):
                scd.write_submission(name, dict.fromkeys(range(30, 33), 1), out, data_dir=data_dir)
        else:
            what = [f"{data_dir}/{name}"] if writer == "inspect" else [name, "--data-dir", data_dir]
            assert "No space left" in run_scd(writer, *what, "--out", out).stderr
    assert contents(tmp_path) == {out.name: good}
