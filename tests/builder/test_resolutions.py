"""The resolutions of one version have the same images, truth and folds."""

import shutil

import pytest

import sartorius_cassava_datasets as scd
from tests.helpers import CASSAVA, edit_row, read_csv, splits_of, tree, write_csv

FIRST, SECOND = f"{CASSAVA}/16px", f"{CASSAVA}/8px"


@pytest.fixture
def source(download):
    return download(CASSAVA)


@pytest.fixture
def build(source, tmp_path):
    def call(name, **options):
        return scd.build(name, source=source, data_dir=tmp_path / "data", num_shards=1, **options)

    return call


@pytest.fixture
def choices(source, tmp_path):
    ids = [row["image_id"] for row in read_csv(source / "train.csv")]
    write_csv(tmp_path / "own.csv", [{"id": i, "fold": n % 3} for n, i in enumerate(ids)])
    return {"seed": 7, "num_folds": 3, "folds": tmp_path / "own.csv", "exclude": ids[:2]}


def relabel(source):
    label = int(read_csv(source / "train.csv")[0]["label"])
    return edit_row(source / "train.csv", 0, label=(label + 1) % 5)


@pytest.mark.filterwarnings("ignore:As before")
@pytest.mark.parametrize("setting", ["seed", "num_folds", "folds", "exclude"])
def test_a_setting_holds_for_later_resolutions_and_rebuilds(build, choices, setting):
    (first,) = build(FIRST, **{setting: choices[setting]})
    folds = splits_of(first.path)
    choices["folds"].unlink()
    assert splits_of(build(FIRST, overwrite=True)[0].path) == folds
    assert splits_of(build(SECOND)[0].path) == folds
    assert [splits_of(each.path) for each in build(SECOND, overwrite=True)] == [folds]


@pytest.mark.parametrize("setting", ["seed", "num_folds", "folds", "exclude"])
def test_another_setting_is_refused_and_overwrite_gives_it_to_all(
    build, choices, setting, tmp_path
):
    (first,) = build(FIRST)
    folds, before = splits_of(first.path), tree(tmp_path / "data")
    with pytest.raises(scd.DataError, match=rf"(?s){setting} .*--overwrite"):
        build(SECOND, **{setting: choices[setting]})
    assert tree(tmp_path / "data") == before
    second, first = build(SECOND, **{setting: choices[setting]}, overwrite=True)
    assert splits_of(first.path) == splits_of(second.path) != folds


def test_an_edited_table_reaches_all_resolutions_or_none(build, source, tmp_path):
    build(FIRST)
    row = relabel(source)
    with pytest.raises(scd.DataError, match=r"(?s)changed labels.*--overwrite"):
        build(SECOND)
    build(SECOND, overwrite=True)
    for name in (FIRST, SECOND):
        labels = scd.to_frame(name, tmp_path / "data").set_index("image_id")["label"]
        assert labels[row["image_id"]] == row["label"]


def test_an_empty_list_brings_excluded_images_back(build, choices):
    build(FIRST, exclude=choices["exclude"])
    with pytest.warns(scd.DataWarning, match="2 images will be excluded"):
        build(FIRST, overwrite=True)
    assert (
        set(choices["exclude"])
        < splits_of(build(FIRST, overwrite=True, exclude=[""])[0].path).keys()
    )


@pytest.mark.filterwarnings("ignore:Left out")
def test_a_skipped_image_stays_skipped(build, source):
    min((source / "train_images").iterdir()).write_bytes(b"")
    (first,) = build(FIRST, skip_bad=True)
    assert splits_of(build(SECOND)[0].path) == splits_of(first.path)


@pytest.mark.filterwarnings("ignore:As before")
def test_a_revision_keeps_exclusions_and_follows_renumbered_files(build, source, choices, tmp_path):
    (first,) = build(FIRST, exclude=choices["exclude"])
    folds, options = splits_of(first.path), {"like": FIRST, "data_dir": tmp_path / "data"}
    assert splits_of(scd.create("same", source=source, **options)[0].path) == folds

    moved = shutil.copytree(source, tmp_path / "moved")
    ids = [row["image_id"] for row in read_csv(source / "train.csv")]
    now = dict(zip(ids, [*ids[1:], ids[0]], strict=True))
    for old, new in now.items():
        shutil.copy(source / "train_images" / old, moved / "train_images" / new)
    with pytest.raises(scd.DataError, match=r"renamed.*--exclude"):
        scd.create("moved", source=moved, **options)
    exclude = [now[image_id] for image_id in choices["exclude"]]
    after = splits_of(scd.create("moved", source=moved, exclude=exclude, **options)[0].path)
    assert after == {now.get(image_id, image_id): fold for image_id, fold in folds.items()}
