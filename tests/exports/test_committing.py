"""An export lands whole or changes nothing, and spares what is the user's."""

import errno
import os
import shutil
import uuid

import pytest

from sartorius_cassava_datasets.errors import DataError, UsageError
from sartorius_cassava_datasets.exports.export_files import export_files
from sartorius_cassava_datasets.io.paths import to_path
from tests.helpers import CASSAVA, SARTORIUS, tree

NAME = f"{SARTORIUS}/original"
FOLDS = "fold0+fold1+fold2+fold3+fold4"


@pytest.fixture
def write(prepare, tmp_path):
    def run(layout="yolo", fold="_fold0", out=tmp_path / "out", **options):
        return export_files(NAME + fold, layout, out, data_dir=prepare(NAME), **options)

    return run


def relative(folder):
    return {path.relative_to(folder): data for path, data in tree(folder).items()}


def test_overwriting_leaves_nothing_of_the_earlier_export_and_all_else(write, tmp_path):
    out, fresh = tmp_path / "out", tmp_path / "fresh"
    for folder in (out, fresh):
        (folder / "runs").mkdir(parents=True)
        (folder / "runs/best.pt").write_text("weights")
    write(fold="", split=FOLDS)
    before = tree(out)
    with pytest.raises(UsageError, match=r"already holds an export.*--overwrite"):
        write("coco")
    assert tree(out) == before
    assert "fold4.yaml" in write("coco", overwrite=True).removed
    write("coco", out=fresh)
    (out / "export.json").unlink(), (fresh / "export.json").unlink()
    assert relative(out) == relative(fresh)


def test_a_users_file_needs_overwrite_and_a_users_folder_is_never_replaced(write, tmp_path):
    out = tmp_path / "out"
    (out / "train").mkdir(parents=True)
    (out / "train/source.png").write_text("mine")
    (out / "data.yaml").write_text("mine")
    before = tree(out)
    with pytest.raises(UsageError, match=r"data\.yaml exists"):
        write()
    with pytest.raises(UsageError, match="train is a folder that no export made"):
        write("folders", overwrite=True)
    assert tree(out) == before
    write(overwrite=True)
    assert "names" in (out / "data.yaml").read_text() and (out / "train/source.png").exists()


def test_a_failed_rename_at_any_step_changes_nothing(write, tmp_path, monkeypatch):
    write(fold="", split=FOLDS)
    before, rename = tree(tmp_path), os.rename
    for step in range(100):
        calls = iter(range(1000))

        def failing(*paths, calls=calls, step=step):
            if next(calls) == step:
                raise OSError(errno.ENOSPC, "No space left on device")
            rename(*paths)

        monkeypatch.setattr(os, "rename", failing)
        try:
            write("folders", split="validation", overwrite=True)
            break
        except OSError:
            assert tree(tmp_path) == before
    assert 10 < step < 99


def test_an_interruption_or_a_damaged_record_leaves_no_folder(write, prepare, tmp_path):
    def interrupt(total):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write(on_image=interrupt)
    assert not tree(tmp_path)
    shutil.copytree(f"{prepare(NAME)}/{NAME}", tmp_path / "data" / NAME)
    shard = next((tmp_path / "data").rglob("*fold4.tfrecord*"))
    shard.write_bytes(shard.read_bytes()[:-9] + bytes(9))
    with pytest.raises(DataError, match=shard.name):
        export_files(NAME, "coco", tmp_path / "out", data_dir=tmp_path / "data")
    assert not (tmp_path / "out").exists()


def test_a_bucket_gets_the_same_files_and_is_never_overwritten(write, tmp_path):
    bucket = f"ram://tests/{uuid.uuid4().hex}"
    write(split="validation"), write(split="validation", out=bucket)
    for path, data in relative(tmp_path / "out").items():
        assert data is False or to_path(f"{bucket}/{path}").read_bytes() == data
    with pytest.raises(UsageError, match="cannot be replaced safely"):
        write(out=bucket, overwrite=True)


@pytest.mark.parametrize(
    ("name", "flags", "message"),
    [
        (CASSAVA, ["--layout", "yolo"], "has neither. Use --layout folders"),
        (SARTORIUS, ["--layout", "voc"], "coco, yolo and folders for image files"),
        (SARTORIUS, ["--layout", "coco", "--split", "valid"], "no split 'valid', only fold0"),
        (SARTORIUS, ["--layout", "coco", "--float-max", "255"], "no float images"),
    ],
)
def test_a_wrong_call_is_refused(name, flags, message, prepare, run_scd, tmp_path):
    data_dir = prepare(name := f"{name}/original")
    run = run_scd("export", name, "--out", tmp_path / "out", "--data-dir", data_dir, *flags)
    assert run.code and message in run.stderr and not tree(tmp_path)
