"""A folder, a zip and zips inside either show the same files."""

import collections
import io
import pickle
import shutil
import types
import zipfile
from pathlib import Path

import pytest

from sartorius_cassava_datasets.errors import DataError
from sartorius_cassava_datasets.io import paths, sources
from sartorius_cassava_datasets.io.sources import FolderSource, ZipSource

FILES = {
    "test/e\u0301te\u0301.jpg": b"decomposed",
    "train.csv": b"id\n1\n",
    "train/feuille_é.jpg": bytes(range(256)) * 5000,
    "train/葉/2.jpg": b"deep",
}


class Unflagged(zipfile.ZipInfo):
    """Writes its name as `zip -r` does."""

    encoding = "utf-8"

    def _encodeFilenameFlags(self):
        return self.filename.encode(self.encoding), self.flag_bits


def zipped(members, method=zipfile.ZIP_DEFLATED, info=zipfile.ZipInfo, **claims):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in members.items():
            archive.writestr(entry := info(name), data, method)
            for key, value in claims.items():
                setattr(entry, key, value)
    return buffer.getvalue()


def saved(members, folder):
    for name, data in members.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return str(folder)


def zip_source(data, folder):
    return ZipSource(saved({"a.zip": data}, folder) + "/a.zip")


PARTS = {
    "train.csv.zip": zipped({"train.csv": FILES["train.csv"], "__MACOSX/._train.csv": b""}),
    "train.zip": zipped({name: data for name, data in FILES.items() if "train/" in name}),
    "test.zip": zipped({"e\u0301te\u0301.jpg": b"decomposed"}),
}
ZIPS = {
    "zip -r": zipped(FILES, info=Unflagged),
    "bzip2": zipped(FILES, zipfile.ZIP_BZIP2),
    "lzma": zipped(FILES, zipfile.ZIP_LZMA),
    "the download in a zip": zipped({"in/leaves.zip": zipped(FILES)}),
    "zipped parts": zipped(PARTS),
    "both": zipped({"leaves.zip": zipped({f"leaves/{n}": data for n, data in PARTS.items()})}),
}


def check(source):
    assert sorted(source.files("")) == ["test", "train", "train.csv"]
    assert source.files("absent") is None
    assert {path: source.read(path) for path in source.walk()} == FILES
    assert source.walk("train") == ["train/feuille_é.jpg", "train/葉/2.jpg"]
    assert source.head("train.csv", 2) == b"id"
    assert source.stamp("train.csv") != source.stamp("train/葉/2.jpg")
    with pytest.raises(FileNotFoundError):
        source.read("train/absent.jpg")


@pytest.mark.parametrize("members", [FILES, PARTS], ids=["plain", "zipped parts"])
def test_a_folder(members, tmp_path):
    check(pickle.loads(pickle.dumps(FolderSource(saved(members, tmp_path)))))


@pytest.mark.parametrize("form", ZIPS)
def test_a_zip(form, tmp_path):
    (source,) = zip_source(ZIPS[form], tmp_path).folders_with("train.csv")
    check(source)
    check(pickle.loads(pickle.dumps(source)))


def test_an_unzipped_folder_is_taken_before_its_zip(tmp_path):
    source = FolderSource(saved({**PARTS, "train/new.jpg": b""}, tmp_path))
    assert source.files("train") == ["new.jpg"]


def test_names_in_the_old_encoding_of_zips(tmp_path):
    old = type("Old", (Unflagged,), {"encoding": "cp437"})
    assert zip_source(zipped({"été.jpg": b""}, info=old), tmp_path).walk() == ["été.jpg"]


def test_zips_are_opened_three_deep_and_no_further(tmp_path):
    data = b"end"
    for _ in range(5):
        data = zipped({"z.zip": data})
    assert zip_source(data, tmp_path).walk() == ["z/z/z.zip"]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"Rar!\x1a\x07\1\0", "RAR archive"),
        (b"7z\xbc\xaf\x27\x1c\0\4", "7z archive"),
        (zipped(FILES, flag_bits=1), "encrypted"),
        (zipped(FILES, compress_type=9), "Deflate64"),
        (zipped({"train.csv.7z": b""}), r"train\.csv\.7z is not a zip"),
    ],
    ids=range(5),
)
def test_an_intact_archive_that_is_not_read_is_not_called_damaged(data, cause, tmp_path):
    with pytest.raises((DataError, OSError), match=cause) as caught:
        zip_source(data, tmp_path).read("train.csv")
    assert "damaged" not in str(caught.value) and "cut short" not in str(caught.value)


@pytest.mark.parametrize(("kind", "cause"), [("tar", "a tar archive"), ("gztar", "GZIP")])
def test_a_tar_archive_is_named(kind, cause, tmp_path):
    archive = shutil.make_archive(tmp_path / "a", kind, saved(FILES, tmp_path / "leaves"))
    with pytest.raises(DataError, match=f"{cause}.*unpack"):
        ZipSource(archive).folders_with("train.csv")


@pytest.fixture
def requests(tmp_path, monkeypatch):
    """Serves tmp_path as the bucket mock://, and counts what is asked of it."""
    counts = collections.Counter()

    class Remote:
        def __init__(self, place):
            self.path = Path(place.replace("mock://bucket", str(tmp_path)))

        def __getattr__(self, method):
            counts[method, self.path.name] += 1
            if method != "stat":
                return getattr(self.path, method)
            return lambda: types.SimpleNamespace(length=self.path.stat().st_size, mtime=0)

    monkeypatch.setattr(sources, "to_path", Remote)
    monkeypatch.setattr(paths, "to_path", Remote)
    return counts


def test_a_zip_in_a_bucket_is_opened_once(requests, tmp_path):
    saved({"a.zip": ZIPS["both"]}, tmp_path)
    check(*ZipSource("mock://bucket/a.zip").folders_with("train.csv"))
    assert requests == {("open", "a.zip"): 1, ("stat", "a.zip"): 1}


def test_a_folder_in_a_bucket_is_listed_once(requests, tmp_path):
    source = FolderSource("mock://bucket/leaves")
    saved(FILES, tmp_path / "leaves")
    for path in source.walk():
        assert source.stamp(path) and source.read(path) == FILES[path]
    assert set(requests.values()) == {1}
    assert {method for method, name in requests if name == "2.jpg"} == {"stat", "open"}
