import dataclasses
import html
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest

from sartorius_cassava_datasets import reports
from sartorius_cassava_datasets.reports import page
from sartorius_cassava_datasets.store.manifest import ExampleRow
from sartorius_cassava_datasets.store.prepared import Prepared
from tests.reports.planted import MARKUP_ID, MARKUP_LABEL

# The report runs no script, so a page around it looks inside and writes down what it sees.
OBSERVER = """<!doctype html><meta charset="utf-8"><pre id="seen"></pre>%s<script>
onload = () => seen.textContent = JSON.stringify([...document.querySelectorAll("iframe")].map(f => {
  const page = f.contentDocument, all = selector => [...page.querySelectorAll(selector)];
  return {
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    pictures: all("img").map(image => image.naturalWidth),
    bars: all("svg rect").filter(bar => bar.getBoundingClientRect().height > 0).length,
    addresses: all("[src], [href]").map(e => e.getAttribute("src") ?? e.getAttribute("href")),
    active: all("script, link, iframe, [onload], [onerror]").length,
    text: Object.fromEntries(all("section").map(section => [section.id, section.innerText])),
    pair: all("#conflicting_labels img").map(image => [image.alt, image.offsetTop]),
  };
}));
</script>"""


@pytest.fixture(scope="module")
def seen(planted_leaves, planted_cells, tmp_path_factory):
    """What Chromium makes of the two pages on a laptop's screen, then on a phone's."""
    names = ("chromium", "chromium-browser", "google-chrome")
    browser = next(filter(None, map(shutil.which, names)), None)
    if browser is None:
        pytest.skip("there is no Chromium on PATH to open the report in")
    folder = tmp_path_factory.mktemp("browser")
    frames = [
        f'<iframe src="{planted.page.as_uri()}" width="{width}" height="800"></iframe>'
        for width in (1280, 390)
        for planted in (planted_leaves, planted_cells)
    ]
    (folder / "observer.html").write_text(OBSERVER % "".join(frames), "utf-8")
    flags = [
        "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync",
        "--disable-background-networking", "--disable-component-update",
        "--allow-file-access-from-files", f"--user-data-dir={folder / 'profile'}", "--dump-dom",
    ]  # fmt: skip
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("--no-sandbox")
    command = [browser, *flags, (folder / "observer.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, timeout=120, check=True).stdout.decode()
    return json.loads(html.unescape(re.search('<pre id="seen">(.*?)</pre>', dom, re.DOTALL)[1]))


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
    assert sum(page.PICTURE_KILOBYTES.values()) + 8 * page.LIST_KILOBYTES <= 9_500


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
    large = dataclasses.replace(small, manifest=manifest, examples=rows)

    findings = reports.report(large, tmp_path / "large.html")

    text = (tmp_path / "large.html").read_text("utf-8")
    assert (tmp_path / "large.html").stat().st_size < 10_000_000
    for key in ("groups", "conflicting_labels", "separated_groups", "test_matches"):
        assert len(findings[key]) == pairs
    assert len(re.findall(r"Pictured: [1-9][0-9]* of 10,698", text)) == 4
    assert text.count("Not listed: ") == 6
    assert len(reads) < text.count("<img") + 12
