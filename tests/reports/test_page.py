import dataclasses
import re

import numpy as np
import pytest

from sartorius_cassava_datasets import reports
from sartorius_cassava_datasets.folds import prepared_duplicates
from sartorius_cassava_datasets.folds.duplicates import Match
from sartorius_cassava_datasets.reports import page, review_sections
from sartorius_cassava_datasets.store.configs import Config
from sartorius_cassava_datasets.store.manifest import ExampleRow
from sartorius_cassava_datasets.store.prepared import Prepared
from tests.reports.browser import observe
from tests.reports.planted import MARKUP_ID, MARKUP_LABEL


@pytest.fixture(scope="module")
def seen(planted_leaves, planted_cells, tmp_path_factory):
    """What Chromium makes of the two pages on a laptop's screen, then on a phone's."""
    return observe([planted_leaves.page, planted_cells.page], tmp_path_factory.mktemp("browser"))


def test_every_picture_shows_and_nothing_is_fetched_or_run(seen):
    assert len(seen) == 4
    for view in seen:
        assert len(view["pictures"]) > 15 and min(view["pictures"]) > 0
        targets = {f"#{section}" for section in view["text"]}
        assert all(a.startswith("data:image/jpeg") or a in targets for a in view["addresses"])
        assert (view["active"], view["overflow"]) == (0, 0)


def test_text_from_the_users_files_stays_text(seen):
    assert MARKUP_ID in seen[0]["text"]["conflicting_labels"]
    assert MARKUP_LABEL in seen[0]["text"]["skipped"]


def test_matching_images_stand_side_by_side(seen, planted_leaves):
    (first, top), (second, other_top) = seen[0]["pair"]
    assert (first, second, top) == (planted_leaves.rows[0]["image_id"], MARKUP_ID, other_top)


def test_cells_get_histograms_and_a_picture_of_each_kind_of_suspect(seen):
    assert seen[1]["bars"] > 10
    for caption in ("no. 4: repeats no. 1", "no. 5: no pixels", "no. 8: 25% holes", "no. 9: 40 px"):
        assert caption in seen[1]["text"]["suspects"]


def test_the_budgets_leave_room_for_the_rest_of_the_page():
    pictures = sum(size for key, size in page.PICTURE_KILOBYTES.items() if key != "groups")
    lists = 16 * page.LIST_KILOBYTES
    assert pictures + review_sections.WORST_KILOBYTES + lists <= 9_500 < page.PAGE_KILOBYTES < 9_900


def test_thousands_of_groups_at_full_cassava_size_stay_under_10_mb(
    planted_leaves, monkeypatch, tmp_path
):
    """Every pair conflicts, is separated and matches a test image, and every picture is noise."""
    pairs, small = 10_698, planted_leaves.prepared
    labelled = 2 * pairs + 1
    rows = [
        ExampleRow(f"{i}{'&' * 99}", i, f"fold{i % 2}", i // 2 * 2, ("cbb", "cmd")[i % 2], i + 1, 9)
        for i in range(labelled)
    ]
    rows += [ExampleRow(f"t{i}", labelled + i, "test", -1, "", 9, 9) for i in range(pairs)]
    matches = [
        {"first": 2 * i, "second": second, "kind": "near-duplicate", "score": 0.9}
        for i in range(pairs)
        for second in (2 * i + 1, labelled + i)
    ]
    manifest = dataclasses.replace(
        small.manifest,
        matches=matches,
        skipped=small.manifest.skipped * 20_000,
        excluded=[f"{i}.jpg" for i in range(20_000)],
    )
    noise, reads = np.random.default_rng(0).integers(0, 256, (168, 168, 3), np.uint8), []
    monkeypatch.setattr(
        Prepared, "read", lambda *call: reads.append(call) or {"image": noise, "label": 0}
    )
    large = dataclasses.replace(
        small, manifest=manifest, examples=rows, config=Config.parse("96px")
    )
    copies = [Match(4 * i, 4 * i + 3, "near-duplicate", 0.9) for i in range(pairs // 2)]
    monkeypatch.setattr(prepared_duplicates, "find_copies", lambda *_, **__: copies)
    wrong = {row.index: "cgm" for row in rows[:labelled]}

    findings = reports.report(large, tmp_path / "large.html", predictions=wrong)

    text = (tmp_path / "large.html").read_text("utf-8")
    assert (tmp_path / "large.html").stat().st_size < 10_000_000
    for key in ("groups", "conflicting_labels", "separated_groups", "test_matches"):
        assert len(findings[key]) == pairs
    assert len(re.findall(r"Pictured: [1-9][0-9]* of 10,698", text)) == 4
    assert len(findings["wide_matches"]) == pairs // 2
    assert len(findings["predictions"]["doubtful_labels"]) == labelled
    assert text.count("Not listed: ") == 8
    # Each of the five sections of sets makes one card that does not fit.
    assert len(reads) < text.count("<img") + 14
