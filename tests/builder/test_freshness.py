"""Prepared data is never served for another source, other settings, or a trial."""

import os
import shutil

import pytest
import tensorflow_datasets as tfds

import sartorius_cassava_datasets as scd
from sartorius_cassava_datasets.io.sources import Source
from tests.helpers import CASSAVA, SARTORIUS, edit_row, read_csv, write_csv

NAME = f"{CASSAVA}/16px"


@pytest.fixture
def source(download, tmp_path):
    folder = download(CASSAVA)
    scd.build(NAME, source=folder, data_dir=tmp_path)
    return folder


def load(tmp_path, name=NAME, config=None, **options):
    return tfds.load(
        name,
        split="all",
        data_dir=tmp_path,
        builder_kwargs=options,
        download_and_prepare_kwargs=config and {"download_config": config},
    )


def relabel(source):
    row = read_csv(source / "train.csv")[0]
    edit_row(source / "train.csv", 0, label=(int(row["label"]) + 1) % 5)


def edit_in_place(source):
    """Keeps the size and the modification time."""
    path = next((source / "train_images").iterdir())
    status, data = path.stat(), bytearray(path.read_bytes())
    data[30] += 1
    path.write_bytes(data)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def add_image(source):
    shutil.copy(next((source / "train_images").iterdir()), source / "test_images/new.jpg")


def drop_row(source):
    write_csv(source / "train.csv", read_csv(source / "train.csv")[1:])


@pytest.mark.filterwarnings("ignore:1 of the images")
@pytest.mark.parametrize(
    ("change", "named"),
    [
        (relabel, r"changed labels.*train.csv, row 2"),
        (edit_in_place, "changed file: 'train_images/"),
        (add_image, "new in the source: 'new.jpg'"),
        (drop_row, "no longer in the source"),
    ],
)
def test_a_changed_source_is_refused_on_every_way_in(change, named, source, tmp_path):
    change(source)
    for attempt in [
        lambda: scd.build(NAME, source=source, data_dir=tmp_path),
        lambda: load(tmp_path, source=source),
        lambda: load(tmp_path, f"{NAME}_fold0:1.0.0", source=source),
        lambda: load(tmp_path, config=tfds.download.DownloadConfig(manual_dir=source)),
        lambda: load(tmp_path, f"{NAME}:1.0.0", tfds.download.DownloadConfig(manual_dir=source)),
        lambda: load(tmp_path, f"{NAME}:1.*.*", tfds.download.DownloadConfig(manual_dir=source)),
        lambda: tfds.builder(NAME, data_dir=tmp_path, source=source).as_dataset(),
        lambda: tfds.data_source(NAME, data_dir=tmp_path, builder_kwargs={"source": source}),
    ]:
        with pytest.raises(scd.DataError, match=rf"(?s){named}.*--overwrite"):
            attempt()
    assert len(load(tmp_path)) == 33
    old = scd.verify(NAME, tmp_path).fingerprint
    load(tmp_path, source=source, overwrite=True)
    load(tmp_path, source=source)
    assert change is add_image or scd.verify(NAME, tmp_path).fingerprint not in (old, None)


def test_a_changed_cell_is_a_change(download, tmp_path):
    source = download(SARTORIUS)
    scd.build(f"{SARTORIUS}/16px", source=source, data_dir=tmp_path)
    edit_row(source / "train.csv", 1, annotation="1 1")
    with pytest.raises(scd.DataError, match="changed labels or annotations"):
        scd.build(f"{SARTORIUS}/16px", source=source, data_dir=tmp_path)


def test_changed_settings_are_refused_and_equal_ones_are_not(source, tmp_path):
    ids = [row["image_id"] for row in read_csv(source / "train.csv")]
    write_csv(tmp_path / "folds.csv", [{"id": i, "fold": n % 5} for n, i in enumerate(ids)])
    changed = {
        "seed": 1,
        "num_folds": 4,
        "num_shards": 1,
        "exclude": ids[0],
        "folds": tmp_path / "folds.csv",
    }
    for name, value in changed.items():
        with pytest.raises(scd.DataError, match=rf"(?s){name} .*--overwrite"):
            load(tmp_path, **{name: value})
    with pytest.raises(scd.DataError, match="num_shards"):
        load(tmp_path, config=tfds.download.DownloadConfig(num_shards=1))
    with pytest.raises(scd.DataError, match=r"(?s)num_folds .*--overwrite"):
        load(tmp_path, f"{NAME}_fold7", num_folds=8)
    own_table = tmp_path / NAME / "1.0.0/examples.csv"
    assert len(load(tmp_path, seed=0, num_folds=5, exclude=[], folds=own_table)) == 33


def test_a_copied_zipped_or_resaved_source_is_no_change(source, tmp_path):
    copy = shutil.copytree(source, tmp_path / "copy", copy_function=shutil.copy)
    write_csv(copy / "train.csv", read_csv(copy / "train.csv")[::-1], delimiter=";")
    for other in (copy, shutil.make_archive(tmp_path / "archive", "zip", source)):
        assert not scd.build(NAME, source=other, data_dir=tmp_path)[0].built


def test_an_unchanged_source_is_checked_without_reading_an_image(source, tmp_path, monkeypatch):
    read, paths = Source.read, []
    monkeypatch.setattr(Source, "read", lambda self, path: paths.append(path) or read(self, path))
    load(tmp_path, source=source)
    assert paths == ["train.csv"]


def test_prepared_data_outlives_its_source(source, tmp_path):
    shutil.rmtree(source)
    with pytest.warns(scd.DataWarning, match="not compared"):
        assert len(load(tmp_path, source=source)) == 33
    with pytest.raises(scd.DataError, match="does not exist"):
        scd.build(NAME, source=source, data_dir=tmp_path)


def test_a_copy_that_lacks_a_shard_does_not_load(source, tmp_path):
    shard = next((tmp_path / NAME / "1.0.0").glob("*fold3*"))
    shard.unlink()
    with pytest.raises(scd.DataError, match=f"{shard.name} is missing"):
        load(tmp_path, f"{NAME}:1.0.0")


def test_a_seed_is_not_satisfied_by_someone_elses_folds(source, tmp_path):
    scd.build(
        NAME, source=source, data_dir=tmp_path / "b", folds=tmp_path / NAME / "1.0.0/examples.csv"
    )
    with pytest.raises(scd.DataError, match="came from a table"):
        load(tmp_path / "b", seed=0)


def test_a_trial_is_never_taken_for_the_full_dataset(dummy_data, tmp_path):
    trial = tfds.download.DownloadConfig(max_examples_per_split=2)
    with pytest.warns(scd.DataWarning, match="is a trial"):
        assert len(load(tmp_path, config=trial, source=dummy_data)) == 12
    for name in (NAME, f"{NAME}:1.0.0", f"{NAME}_fold0"):
        with pytest.raises(scd.DataError, match="Found no download"):
            load(tmp_path, name)
    with pytest.raises(scd.DataError, match="only a trial"):
        scd.verify(NAME, tmp_path)
    assert len(load(tmp_path, source=dummy_data)) == 33
    with pytest.warns(scd.DataWarning, match="is a trial"):
        load(tmp_path, config=trial, source=dummy_data)
    assert len(load(tmp_path)) == 33


def test_a_builder_that_refused_stale_data_refuses_it_again(source, tmp_path):
    relabel(source)
    builder = tfds.builder(NAME, data_dir=tmp_path, source=source)
    for _ in range(2):
        with pytest.raises(scd.DataError, match="changed labels"):
            builder.as_dataset()
