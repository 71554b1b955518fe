"""One run lists every fault, and writes nothing."""

import shutil

import pytest
from PIL import Image

import sartorius_cassava_datasets as scd
from tests.helpers import (
    CASSAVA,
    HUBMAP,
    SARTORIUS,
    edit_row,
    manifest_of,
    read_csv,
    splits_of,
    write_csv,
)


def faults_of(name, source, tmp_path):
    with pytest.raises(scd.DataError, match="--skip-bad") as error:
        scd.build(f"{name}/16px", source=source, data_dir=tmp_path / "data")
    assert not (tmp_path / "data").exists()
    return [str(fault) for fault in error.value.faults]


def assert_listed(faults, expected):
    assert len(faults) == len(expected)
    for parts in expected:
        assert any(all(part in fault for part in parts) for fault in faults), (parts, faults)


@pytest.fixture
def broken_cassava(download):
    source = download(CASSAVA)
    rows = read_csv(source / "train.csv")
    ids = [row["image_id"] for row in rows[:6]]
    paths = [source / "train_images" / image_id for image_id in ids]
    paths[0].unlink()
    paths[1].write_bytes(b"")
    paths[2].write_bytes(paths[2].read_bytes()[:-300])
    rows[3]["label"] = rows[5]["label"] = "7"
    paths[5].write_bytes(b"not an image")
    write_csv(source / "train.csv", [*rows, {**rows[4], "label": (int(rows[4]["label"]) + 1) % 5}])
    return source, ids


def test_all_faults_are_listed_with_file_and_row(broken_cassava, tmp_path):
    source, ids = broken_cassava
    assert_listed(
        faults_of(CASSAVA, source, tmp_path),
        [
            ("train.csv, row 2:", ids[0], "missing"),
            (f"train_images/{ids[1]}", "empty", "train.csv, row 3"),
            (f"train_images/{ids[2]}", "truncated", "train.csv, row 4"),
            ("train.csv, row 5:", "'7' is not a known class"),
            ("train.csv, row 32:", "conflicting", "row 6"),
            ("train.csv, row 7:", "'7' is not a known class"),
            (f"train_images/{ids[5]}", "not a JPEG", "train.csv, row 7"),
        ],
    )


def test_skip_bad_goes_on_and_records_them(broken_cassava, tmp_path):
    source, ids = broken_cassava
    options = {"source": source, "data_dir": tmp_path}
    with pytest.warns(scd.DataWarning, match="7 faults"):
        (built,) = scd.build(f"{CASSAVA}/16px", skip_bad=True, **options)
    skipped = manifest_of(built.path)["skipped"]
    assert {fault["image_id"] for fault in skipped} == set(ids)
    assert str(tmp_path) not in str(skipped)
    assert len(splits_of(built.path)) == 33 - 6
    assert not set(ids) & set(splits_of(built.path))
    assert not scd.build(f"{CASSAVA}/16px", **options)[0].built
    Image.new("RGB", (9, 9)).save(source / "train_images" / ids[1])
    with pytest.raises(scd.DataError, match=f"changed file: 'train_images/{ids[1]}'"):
        scd.build(f"{CASSAVA}/16px", skip_bad=True, **options)


def test_excluding_the_faulty_images_is_a_remedy(broken_cassava, tmp_path):
    source, ids = broken_cassava
    for built in (True, False):
        (result,) = scd.build(f"{CASSAVA}/16px", source=source, data_dir=tmp_path, exclude=ids)
        assert (result.built, result.manifest.excluded) == (built, sorted(ids))


def test_faults_of_cells(download, tmp_path):
    source = download(SARTORIUS)
    table = source / "train.csv"
    for number, runs in enumerate(["1 2 3", "-5 2", f"{96 * 128} 2"]):
        edit_row(table, number, annotation=runs)
    rows = read_csv(table)
    rows[-1]["cell_type"] = "cort" if rows[-1]["cell_type"] == "astro" else "astro"
    write_csv(table, rows)
    turned = rows[len(rows) // 2]["id"]
    Image.new("L", (96, 128)).save(source / f"train/{turned}.png")
    unlabeled = next((source / "train_semi_supervised").iterdir())
    unlabeled.write_bytes(unlabeled.read_bytes()[:-20])
    assert_listed(
        faults_of(SARTORIUS, source, tmp_path),
        [
            ("row 2:", "odd"),
            ("row 3:", "negative"),
            ("row 4:", "out of range"),
            (f"row {len(rows) + 1}:", "conflicting", "cell_type"),
            (f"{turned}.png", "96 wide and 128 high, but the table says 128 wide and 96 high"),
            (unlabeled.name, "truncated"),
        ],
    )


def test_a_broken_row_costs_its_whole_image_and_never_just_one_cell(download, tmp_path):
    source = download(SARTORIUS)
    header, first, *rest = (source / "train.csv").read_text().splitlines()
    (source / "train.csv").write_text("\n".join([header, first[:30], *rest]))
    with pytest.warns(scd.DataWarning, match="row 2"):
        (built,) = scd.build(f"{SARTORIUS}/16px", source=source, data_dir=tmp_path, skip_bad=True)
    assert first.split(",")[0] not in splits_of(built.path)


@pytest.mark.filterwarnings("ignore:3 of the images")
def test_faults_of_ids_and_numbers(download, tmp_path):
    source = download(HUBMAP)
    table = source / "train.csv"
    outside = tmp_path / "outside.tiff"
    shutil.copy(next((source / "train_images").iterdir()), outside)
    edit_row(table, 0, id="../../../outside")
    edit_row(table, 1, id=str(outside))
    edit_row(table, 2, id="1.2E+11")
    edit_row(table, 3, organ="liver", age="old")
    edit_row(table, 4, img_height=10**6, img_width=10**6)
    assert_listed(
        faults_of(HUBMAP, source, tmp_path),
        [
            ("row 2:", "is a path"),
            ("row 3:", "is a path"),
            ("row 4:", "spreadsheet"),
            ("row 5:", "'liver'"),
            ("row 5:", "'old' is not a number"),
            ("row 6:", "80,000,000 pixels"),
            *[("there is no row for the image",)] * 3,
        ],
    )


def test_an_image_without_a_row_is_not_dropped_in_silence(download, tmp_path):
    source = download(CASSAVA)
    first, *rest = read_csv(source / "train.csv")
    write_csv(source / "train.csv", rest)
    with pytest.warns(scd.DataWarning, match=f"no row.*{first['image_id']}"):
        scd.build(f"{CASSAVA}/16px", source=source, data_dir=tmp_path)


@pytest.mark.parametrize(
    ("table", "cause"),
    [("image_id,label\n", "has no rows"), ("name,class\n1.jpg,2\n", "no column 'image_id'")],
)
def test_a_useless_table_is_refused(table, cause, download, tmp_path):
    source = download(CASSAVA)
    (source / "train.csv").write_text(table)
    with pytest.raises(scd.DataError, match=cause):
        scd.build(CASSAVA, source=source, data_dir=tmp_path)


def test_dates_that_a_spreadsheet_rewrote_are_pointed_out(download, tmp_path):
    source = download(SARTORIUS)
    rows = [{**row, "sample_date": "6/16/2019"} for row in read_csv(source / "train.csv")]
    write_csv(source / "train.csv", rows)
    with pytest.warns(scd.DataWarning, match="sample_date holds '6/16/2019'"):
        scd.build(f"{SARTORIUS}/16px", source=source, data_dir=tmp_path)


@pytest.mark.parametrize("number", [0, 2])
@pytest.mark.parametrize("damage", [lambda text: "", lambda text: "f" + text[1:]])
def test_a_damaged_id_costs_the_image_that_it_belonged_to(number, damage, download, tmp_path):
    source = download(SARTORIUS)
    image_id = read_csv(source / "train.csv")[number]["id"]
    edit_row(source / "train.csv", number, id=damage(image_id))
    with pytest.warns(scd.DataWarning, match="may belong to"):
        (built,) = scd.build(f"{SARTORIUS}/16px", source=source, data_dir=tmp_path, skip_bad=True)
    assert image_id not in splits_of(built.path)
    assert len(splits_of(built.path)) == 31 - 1


def test_a_missing_image_costs_none_of_its_neighbours(download, tmp_path):
    source = download(SARTORIUS)
    sorted((source / "train").iterdir())[5].unlink()
    assert_listed(faults_of(SARTORIUS, source, tmp_path), [("missing",)])
