"""The findings in a few lines, for the top of the page and for the terminal."""

from __future__ import annotations

import dataclasses
from collections.abc import Sized
from typing import Literal

from sartorius_cassava_datasets.reports.finding_types import (
    ImageSet,
    ReportFindings,
)
from sartorius_cassava_datasets.store.configs import fold_of
from sartorius_cassava_datasets.wording import counted

Tone = Literal["good", "bad", "warn", "plain"]
"""How much a finding matters."""


@dataclasses.dataclass(frozen=True)
class Headline:
    """One figure of the summary. Its `key` names its section of the page."""

    key: str
    title: str
    count: float
    tone: Tone
    when_none: str = ""
    remark: str = ""

    @property
    def figure(self) -> str:
        return f"{self.count:,}" if isinstance(self.count, int) else f"{self.count:.4f}"


def overview(findings: ReportFindings) -> str:
    """The number of images in the folds and in each other split, in words."""
    sizes = {name: split["images"] for name, split in findings["splits"].items()}
    folds = [size for name, size in sizes.items() if fold_of(name) >= 0]
    others = [f"{size:,} in {name}" for name, size in sizes.items() if fold_of(name) < 0]
    return ", ".join([f"{counted(sum(folds), 'labelled image')} in {len(folds)} folds", *others])


def headlines(findings: ReportFindings) -> list[Headline]:
    """One for each list of findings, the gravest first."""
    has_test = "test" in findings["splits"]
    lines = [
        _count_line(
            "separated_groups",
            findings["separated_groups"],
            "Groups split across folds",
            "bad",
            "Every group lies within one fold.",
        ),
        _count_line(
            "conflicting_labels",
            findings["conflicting_labels"],
            "Conflicting labels",
            "bad",
            "No matching images differ in their target.",
        ),
        _count_line(
            "test_matches",
            findings["test_matches"],
            "Matches between test and training",
            "warn" if has_test else "plain",
            "No test image matches a labelled one." if has_test else "There are no test images.",
        ),
    ]
    if findings["wide_matches"] is not None:
        lines.append(_wide_matches(findings["wide_matches"], findings["too_small_to_search"]))
    if findings["checks"]:
        lines.append(
            _count_line("suspects", findings["suspects"], "Suspect annotations", "warn", "")
        )
    return [
        *lines,
        _count_line(
            "groups",
            findings["groups"],
            "Groups of related images",
            "plain",
            "No related images were found.",
        ),
        _count_line(
            "skipped", findings["skipped"], "Faults skipped", "warn", "Nothing was skipped."
        ),
        _count_line(
            "excluded", findings["excluded"], "Images excluded", "plain", "Nothing was excluded."
        ),
    ]


def _count_line(key: str, entries: Sized, title: str, tone: Tone, when_none: str) -> Headline:
    """The headline of a list. An empty list of faults is good news."""
    if not entries and tone != "plain":
        tone = "good"
    return Headline(key, title, len(entries), tone, when_none)


def _wide_matches(sets: list[ImageSet], is_too_small: bool) -> Headline:
    spanning = sum(image_set["spans_folds"] for image_set in sets)
    title = "Further matches by the wide search"
    tone: Tone = "good"
    if sets:
        title += f", {spanning:,} across folds"
        tone = "bad" if spanning else "warn"
    when_none = "It finds no copy that the build's search missed."
    remark = " This config's images are so small that it misses some." if is_too_small else ""
    return Headline("wide_matches", title, len(sets), tone, when_none, remark)


def prediction_headlines(findings: ReportFindings) -> list[Headline]:
    """The score and the number of doubtful labels, if there are predictions."""
    if "predictions" not in findings:
        return []
    review = findings["predictions"]
    count = len(review["doubtful_labels"])
    return [
        Headline("scores", f"{review['metric']}, {review['split']}", review["score"], "plain"),
        Headline("doubtful_labels", "Labels most likely wrong", count, "warn" if count else "good"),
    ]


def as_text(findings: ReportFindings) -> str:
    """The headlines, as `scd report` prints them."""
    lines = [f"{findings['dataset']}: {overview(findings)}"]
    for line in [*prediction_headlines(findings), *headlines(findings)]:
        lines.append(f"{line.figure:>8}  {line.title.lower()}")
    return "\n".join(lines)
