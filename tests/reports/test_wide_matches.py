"""What the wide search finds in datasets that were built with the narrow one."""

import json
import shutil

import pytest
from PIL import Image

import sartorius_cassava_datasets as scd
from sartorius_cassava_datasets import reports
from sartorius_cassava_datasets.folds import prepared_duplicates
from tests.helpers import CASSAVA, write_csv
from tests.reports.browser import observe
from tests.reports.planted import audit, copy_download


@pytest.fixture(scope="module")
def turned(dummy_data, tmp_path_factory):
    """Image 0 is turned into another fold, 1 into its own, 2 into test. 3 is just copied."""
    folder = tmp_path_factory.mktemp("turned")
    source, rows = copy_download(CASSAVA, dummy_data, folder)
    images, folds = source / "train_images", {r["image_id"]: n % 3 for n, r in enumerate(rows)}
    for row, name in zip(rows, ("far.jpg", "near.jpg", "../test_images/t.jpg"), strict=False):
        with Image.open(images / row["image_id"]) as image:
            image.transpose(Image.Transpose.ROTATE_90).save(images / name, quality=90)
    shutil.copy(images / rows[3]["image_id"], images / "same.jpg")
    for number, name, fold in ((0, "far.jpg", 2), (1, "near.jpg", 1), (3, "same.jpg", 0)):
        rows.append({**rows[number], "image_id": name})
        folds[name] = fold
    rows[-2]["label"] = (int(rows[1]["label"]) + 1) % 5
    write_csv(folder / "folds.csv", [{"id": key, "fold": fold} for key, fold in folds.items()])
    return audit(f"{CASSAVA}/original", source, rows, folds=folder / "folds.csv", allow_leaks=True)


def test_only_new_sets_are_shown_and_those_across_folds_are_marked(turned, tmp_path):
    names, sets = [row["image_id"] for row in turned.rows], turned.findings["wide_matches"]
    assert {frozenset(i["image_id"] for i in s["images"]): s["spans_folds"] for s in sets} == {
        frozenset({names[0], "far.jpg"}): True,
        frozenset({names[1], "near.jpg"}): False,
        frozenset({names[2], "t.jpg"}): False,
    }
    conflicting = [{i["image_id"] for i in s["images"]} for s in sets if s["conflicting"]]
    assert conflicting == [{names[1], "near.jpg"}]
    assert "3  further matches by the wide search, 1 across" in reports.as_text(turned.findings)
    for view in observe([turned.page], tmp_path):
        text = view["text"]["wide_matches"]
        assert text.index("spans folds\n") < text.index("far.jpg") < text.index("near.jpg")
        assert view["overflow"] == 0 and "conflicting labels" in text


def test_the_report_writes_nothing_beside_the_dataset(turned, run_scd, monkeypatch):
    monkeypatch.setattr(prepared_duplicates, "_remembered", {})
    before = sorted(turned.data_dir.rglob("*"))
    run = run_scd("report", f"{CASSAVA}/original", "--data-dir", turned.data_dir, "--json")
    assert json.loads(run.stdout) == turned.findings
    assert sorted(turned.data_dir.rglob("*")) == before and not any(
        ".twins" in str(p) for p in before
    )
    prepared_duplicates.find_copies(
        [turned.prepared]
    )  # Training still saves what a report has found.
    assert len(list(turned.data_dir.rglob(".twins/*.json"))) == 1


def test_a_dataset_that_had_the_wide_search_is_not_searched_again(toy):
    prepared = scd.open_prepared(toy("names").name, toy("names").data_dir)
    assert reports.report(prepared)["wide_matches"] is None


def test_the_page_says_where_images_are_too_small_to_search(planted_cells, turned):
    pages = [planted.page.read_text("utf-8") for planted in (planted_cells, turned)]
    assert ["misses some" in page for page in pages] == [True, False]
