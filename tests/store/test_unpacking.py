"""A zip reaches an ordinary builder's generators as a folder."""

import io
import zipfile

import pytest

import sartorius_cassava_datasets as scd
from sartorius_cassava_datasets.builder.download_manager import unpacked
from sartorius_cassava_datasets.io.paths import to_path, write_file
from tests.store.faults import contents, files


def save_zip(path, members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    write_file(path, buffer.getvalue())
    return to_path(path)


def test_another_zip_of_the_same_name_gives_its_own_files(tmp_path):
    folders = []
    for data in (b"old", b"new", b"old"):
        members = {"train/é.jpg": data, "inner.zip": b"as it is"}
        folders.append(unpacked(save_zip(tmp_path / "a.zip", members), to_path(tmp_path)))
        assert files(folders[-1]) == members
    assert folders[0] == folders[2]


def test_zip_and_data_dir_may_be_in_a_bucket(bucket):
    assert files(unpacked(save_zip(bucket / "a.zip", {"a/b": b"1"}), bucket)) == {"a/b": b"1"}


def test_a_path_that_leaves_the_folder_is_refused(tmp_path):
    archive = save_zip(tmp_path / "a.zip", {"good": b"1", "../outside": b"2"})
    with pytest.raises(scd.DataError, match="lies outside"):
        unpacked(archive, to_path(tmp_path / "downloads"))
    assert list(contents(tmp_path)) == ["a.zip"]
