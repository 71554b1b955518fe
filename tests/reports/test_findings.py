import collections
import json

import numpy as np
import pytest

from sartorius_cassava_datasets import reports
from sartorius_cassava_datasets.store.prepared import Prepared, open_prepared
from tests.helpers import CASSAVA, HUBMAP, SARTORIUS, read_csv
from tests.reports.planted import MARKUP_ID, MARKUP_LABEL, audit, copy_download


def ids(sets):
    return [{image["image_id"] for image in found["images"]} for found in sets]


def test_planted_copies_conflicts_and_leaks_are_found(planted_leaves):
    findings, names = planted_leaves.findings, [row["image_id"] for row in planted_leaves.rows]
    copy, mirror = {names[0], MARKUP_ID}, {names[1], "mirror.jpg"}
    reasons = [group["reasons"] for group in findings["groups"]]
    assert (ids(findings["groups"]), reasons) == (
        [copy, mirror],
        [["identical"], ["near-duplicate"]],
    )
    assert ids(findings["conflicting_labels"]) == [copy]
    assert ids(findings["separated_groups"]) == [mirror]
    assert ids(findings["test_matches"]) == [{names[2], "leak.jpg"}]


def test_skipped_and_excluded_images_are_listed(planted_leaves):
    (fault,), rows = planted_leaves.findings["skipped"], planted_leaves.rows
    assert (fault["image_id"], fault["row"]) == (rows[3]["image_id"], 5)
    assert MARKUP_LABEL in fault["problem"]
    assert planted_leaves.findings["excluded"] == [rows[4]["image_id"]]


def test_class_counts_are_those_of_examples_csv_also_through_a_fold_view(planted_leaves):
    rows = read_csv(planted_leaves.prepared.path / "examples.csv")
    splits = planted_leaves.findings["splits"]
    counts = {(s, name): n for s in splits for name, n in splits[s]["classes"].items() if n}
    assert counts == collections.Counter((r["split"], r["label"]) for r in rows if r["label"])
    assert {s: splits[s]["images"] for s in splits} == collections.Counter(r["split"] for r in rows)
    assert planted_leaves.findings["validation_split"] == "fold1"


def test_the_command_prints_the_findings_of_the_page(planted_leaves, run_scd, tmp_path):
    arguments = ["report", f"{CASSAVA}/96px_fold1", "--data-dir", planted_leaves.data_dir]
    run = run_scd(*arguments, "--json", "--out", tmp_path / "again.html")
    assert (run.code, json.loads(run.stdout)) == (0, planted_leaves.findings)
    assert (tmp_path / "again.html").read_bytes() == planted_leaves.page.read_bytes()
    assert "1  conflicting labels" in run_scd(*arguments).stdout
    assert run_scd(*arguments, "--out", tmp_path).code == 2


def test_findings_about_labels_need_no_record(planted_leaves, monkeypatch):
    monkeypatch.delattr(Prepared, "record")
    findings = reports.report(planted_leaves.prepared, wide_search=False)
    assert findings == planted_leaves.findings | {"wide_matches": None}


def test_each_kind_of_suspect_cell_is_found(planted_cells):
    image_id = planted_cells.rows[0]["id"]
    suspects = [s for s in planted_cells.findings["suspects"] if s["image_id"] == image_id]
    assert [(s["instance"], s["kind"], s["detail"]) for s in suspects] == [
        (3, "lost to overlap", "200 px"),
        (4, "repeated", "repeats no. 1"),
        (5, "empty", "no pixels"),
        (6, "tiny", "16 px"),
        (7, "in pieces", "2 pieces"),
        (8, "unfilled", "25% holes"),
        (9, "lost to resizing", "40 px"),
    ]


def test_cell_counts_and_areas_are_those_of_the_table(planted_cells):
    rows, measures = planted_cells.rows, planted_cells.findings["measures"]
    areas = [sum(map(int, row["annotation"].split()[1::2])) for row in rows if row["annotation"]]
    counts = list(collections.Counter(row["id"] for row in rows).values())
    for found, values in ((measures["cell_area"], areas), (measures["cells_per_image"], counts)):
        summary = [found[key] for key in ("count", "min", "median", "max")]
        assert summary == [len(values), min(values), np.median(values), max(values)]
        stacked = np.sum([part["histogram"] for part in found["classes"].values()], axis=0)
        assert stacked.tolist() == found["histogram"] and stacked.sum() == len(values)


def test_images_of_one_sample_are_a_group(planted_cells):
    samples = collections.defaultdict(set)
    for row in planted_cells.rows:
        samples[row["sample_id"]].add(row["id"])
    expected = [images for images in samples.values() if len(images) > 1]
    groups = planted_cells.findings["groups"]
    assert expected and sorted(map(sorted, ids(groups))) == sorted(map(sorted, expected))
    assert all("same sample_id" in group["reasons"] for group in groups)


def test_empty_tiny_and_full_organ_masks_are_found(dummy_data, tmp_path):
    source, rows = copy_download(HUBMAP, dummy_data, tmp_path)
    rows[0]["rle"], rows[1]["rle"] = "", "1 1"
    rows[2]["rle"] = f"1 {int(rows[2]['img_height']) * int(rows[2]['img_width'])}"
    suspects = audit(f"{HUBMAP}/32px", source, rows).findings["suspects"]
    assert {(s["image_id"], s["kind"]) for s in suspects} == {
        (rows[0]["id"], "empty"),
        (rows[1]["id"], "tiny"),
        (rows[1]["id"], "lost to resizing"),
        (rows[2]["id"], "full"),
    }


@pytest.mark.parametrize("annotation", ["", "1 1"])
def test_a_dataset_with_next_to_no_annotation_still_has_a_page(annotation, dummy_data, tmp_path):
    source, rows = copy_download(SARTORIUS, dummy_data, tmp_path)
    rows = [{**row, "annotation": annotation} for row in {r["id"]: r for r in rows}.values()]
    planted = audit(f"{SARTORIUS}/8px", source, rows)
    assert planted.findings["checks"]["tiny" if annotation else "empty"]["found"] == len(rows)
    assert "Cell area" in planted.page.read_text("utf-8")


def test_the_real_cells_are_all_counted_and_the_unfilled_ones_found(real_cells):
    findings = reports.report(open_prepared(f"{SARTORIUS}/original", real_cells))
    assert findings["measures"]["cell_area"]["count"] == 7755
    # Counted with scipy.ndimage.binary_fill_holes on each cell's mask.
    assert findings["checks"]["unfilled"]["found"] == 109
    assert findings["checks"]["lost to resizing"]["found"] == 0
