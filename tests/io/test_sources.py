"""A download in any ordinary form gives the same shards."""

import random
import shutil
import zipfile

import pytest
import tensorflow_datasets as tfds
from PIL import Image

import sartorius_cassava_datasets as scd
from sartorius_cassava_datasets.datasets import kaggle
from sartorius_cassava_datasets.io import sources as sources
from tests.helpers import (
    CASSAVA,
    HUBMAP,
    NAMES,
    SARTORIUS,
    read_csv,
    shard_hashes,
    splits_of,
    tree,
    write_csv,
)


@pytest.fixture
def same_as_clean(prepare, tmp_path):
    def check(name, source, **options):
        (built,) = scd.build(f"{name}/32px", source=source, data_dir=tmp_path / "data", **options)
        assert shard_hashes(built.path) == shard_hashes(
            f"{prepare(f'{name}/32px')}/{name}/32px/1.0.0"
        )

    return check


def zip_up(folder, archive, prefix="", extra=()):
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as file:
        for path in sorted(folder.rglob("*"), reverse=True):
            file.write(path, prefix + path.relative_to(folder).as_posix())
        for name in extra:
            file.writestr(name, b"\0\5\26\7")
    return archive


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("prefix", ["", "my download/"])
def test_a_zip(name, prefix, download, tmp_path, same_as_clean):
    litter = ["__MACOSX/train.csv", f"{prefix}test/._a.png", f"{prefix}test_images/.DS_Store"]
    same_as_clean(name, zip_up(download(name), tmp_path / "a.zip", prefix, litter))


def test_zips_inside_zips(download, tmp_path, same_as_clean):
    source = download(CASSAVA)
    zip_up(source / "train_images", source / "train_images.zip", "train_images/")
    zip_up(source / "test_images", source / "test_images.zip")
    for folder in ("train_images", "test_images"):
        shutil.rmtree(source / folder)
    same_as_clean(CASSAVA, source)
    (tmp_path / "outer").mkdir()
    zip_up(source, tmp_path / "outer/leaves.zip")
    same_as_clean(CASSAVA, zip_up(tmp_path / "outer", tmp_path / "outer.zip"), overwrite=True)


def test_a_zip_in_the_manual_dir(download, tmp_path):
    (tmp_path / "downloads/manual").mkdir(parents=True)
    zip_up(download(CASSAVA), tmp_path / "downloads/manual/archive (1).zip")
    assert len(tfds.load(f"{CASSAVA}/16px", split="all", data_dir=tmp_path)) == 33


def test_kaggles_input_folder(dummy_data, tmp_path, monkeypatch):
    (tmp_path / "input").mkdir()
    (tmp_path / "input/competitions").symlink_to(dummy_data)
    monkeypatch.setattr(kaggle, "KAGGLE_INPUT", tmp_path / "input")
    assert len(tfds.load(f"{HUBMAP}/16px", split="all", data_dir=tmp_path)) == 28


def test_a_parent_with_the_folder_and_its_zip(download, same_as_clean):
    source = download(CASSAVA)
    zip_up(source, source.with_suffix(".zip"))
    same_as_clean(CASSAVA, source.parent)


def test_an_odd_path_through_home_and_a_link(download, tmp_path, monkeypatch, same_as_clean):
    source = download(SARTORIUS).rename(tmp_path / "mes données [1]")
    (tmp_path / "link*").symlink_to(source)
    monkeypatch.setenv("HOME", str(tmp_path))
    before = tree(source)
    same_as_clean(SARTORIUS, "~/link*")
    assert tree(source) == before


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("workers", [1, 5])
def test_any_row_order_and_worker_count(name, workers, download, same_as_clean):
    source = download(name)
    rows = read_csv(source / "train.csv")
    first = next(iter(rows[0]))
    place = {row[first]: random.Random(row[first] + str(workers)).random() for row in rows}
    write_csv(source / "train.csv", sorted(rows, key=lambda row: place[row[first]]))
    same_as_clean(name, source, workers=workers)


def test_a_table_that_went_through_a_spreadsheet(download, same_as_clean):
    source = download(CASSAVA)
    names = ["cbb", "CBSD", "Cassava Green Mottle (CGM)", "3,0", "Healthy"]
    rows = read_csv(source / "train.csv")
    lines = [f"{n};{names[int(r['label'])]};{r['image_id'][:-4]}" for n, r in enumerate(rows)]
    text = "\r\n".join(["My labels", "", "; Label ;Image_ID", *lines, lines[0], ";;"])
    (source / "train.csv").write_bytes(text.encode("utf-16"))
    for path in (source / "train_images").iterdir():
        path.rename(path.with_suffix(".JPG"))
    (source / "test_images/Thumbs.db").write_bytes(b"litter")
    same_as_clean(CASSAVA, source)


def test_images_in_another_lossless_format(download, same_as_clean):
    source = download(SARTORIUS)
    for path in list((source / "train").iterdir()):
        Image.open(path).convert("RGBA").save(path.with_suffix(".TIF"), compression="tiff_lzw")
        path.unlink()
    same_as_clean(SARTORIUS, source)


def test_ids_stay_text_and_never_become_formulas(download, tmp_path):
    source = download(HUBMAP)
    rows = read_csv(source / "train.csv")
    ids = ["0030", "12e345678901", "=SUM(A1)", "é [1]", "NA"]
    for row, new in zip(rows, ids, strict=False):
        (source / f"train_images/{row['id']}.tiff").rename(source / f"train_images/{new}.tiff")
        row["id"] = new
    write_csv(source / "train.csv", rows)
    (built,) = scd.build(f"{HUBMAP}/16px", source=source, data_dir=tmp_path)
    examples = scd.data_source(f"{HUBMAP}/16px", split="all", data_dir=tmp_path)
    assert set(ids) <= {example["image_id"].decode() for example in examples}
    assert "'=SUM(A1)" in splits_of(built.path)
    scd.build(f"{HUBMAP}/8px", source=source, data_dir=tmp_path, folds=f"{built.path}/examples.csv")


def test_a_missing_source_says_what_where_and_how(tmp_path):
    with pytest.raises(scd.DataError) as error:
        tfds.load(SARTORIUS, data_dir=tmp_path)
    for expected in [
        "train.csv, train/",
        f"{tmp_path}/downloads/manual",
        "/kaggle/input",
        "kaggle competitions download -c sartorius-cell-instance-segmentation",
    ]:
        assert expected in str(error.value)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("name", "other"), [(CASSAVA, HUBMAP), (HUBMAP, SARTORIUS)])
def test_another_competitions_download_is_named(name, other, download, tmp_path):
    for source in (folder := download(other), zip_up(folder, tmp_path / "a.zip")):
        with pytest.raises(scd.DataError, match=f"another competition.*{other}"):
            scd.build(name, source=source, data_dir=tmp_path / "data")


def test_two_downloads_are_not_chosen_between(download, tmp_path):
    first = download(CASSAVA).rename(tmp_path / "downloads/old")
    shutil.copytree(first, tmp_path / "downloads/new")
    with pytest.raises(scd.DataError, match="more than one"):
        scd.build(CASSAVA, source=first.parent, data_dir=tmp_path / "data")


def test_a_cut_or_damaged_zip_is_named(download, tmp_path):
    archive = zip_up(download(CASSAVA), tmp_path / "a.zip")
    data = bytearray(archive.read_bytes())
    archive.write_bytes(data[:-500])
    with pytest.raises(scd.DataError, match="not a whole zip"):
        scd.build(CASSAVA, source=archive, data_dir=tmp_path / "data")
    data[1000] ^= 0xFF
    archive.write_bytes(data)
    with pytest.raises(scd.DataError, match=r"train_images/\d+.jpg: .*zip is damaged"):
        scd.build(f"{CASSAVA}/16px", source=archive, data_dir=tmp_path / "data")


@pytest.mark.parametrize(
    ("claimed", "cause"),
    [(sources.MAX_FILE_BYTES + 1, "the limit is 536"), (3 << 30, "would expand")],
)
def test_a_zip_that_expands_too_far_is_refused_unread(claimed, cause, download, tmp_path):
    archive = zip_up(download(CASSAVA), tmp_path / "a.zip")
    with zipfile.ZipFile(archive, "a") as file:
        file.writestr("test_images/1.jpg", b"")
        file.getinfo("test_images/1.jpg").file_size = claimed
    with pytest.raises(scd.DataError, match=cause):
        scd.build(f"{CASSAVA}/16px", source=archive, data_dir=tmp_path / "data")


@pytest.mark.parametrize("loose", ["PassengerId,Survived\n1,0\n", "image_id,label\n1.jpg,0\n"])
def test_clutter_in_a_downloads_folder_hides_nothing(loose, download, tmp_path, same_as_clean):
    source = download(CASSAVA)
    archive = zip_up(source, source.with_suffix(".zip"))
    shutil.rmtree(source)
    (source.parent / "train.csv").write_text(loose)
    (source.parent / f"{source.name} (1).zip").write_bytes(archive.read_bytes()[:5000])
    same_as_clean(CASSAVA, source.parent)
    archive.unlink()
    with pytest.raises(scd.DataError, match=r"\(1\).zip is not a whole zip"):
        scd.build(f"{CASSAVA}/8px", source=source.parent, data_dir=tmp_path / "data")


def test_an_image_folder_inside_itself_is_named(download, tmp_path):
    source = download(CASSAVA)
    (source / "test_images").rename(source / "moved")
    (source / "test_images").mkdir()
    (source / "moved").rename(source / "test_images/test_images")
    with pytest.raises(scd.DataError, match="another test_images inside"):
        scd.build(CASSAVA, source=source, data_dir=tmp_path)
