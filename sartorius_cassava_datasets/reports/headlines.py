"""The findings in a few lines, for the top of the page and for the terminal."""

from __future__ import annotations

import dataclasses

from sartorius_cassava_datasets.reports.related_groups import Json
from sartorius_cassava_datasets.store.configs import fold_of
from sartorius_cassava_datasets.wording import counted


@dataclasses.dataclass(frozen=True)
class Headline:
    key: str
    title: str
    count: float
    tone: str
    """How much it matters: "good", "bad", "warn" or "plain"."""
    when_none: str = ""
    remark: str = ""

    @property
    def figure(self) -> str:
        return f"{self.count:,}" if isinstance(self.count, int) else f"{self.count:.4f}"


def overview(findings: Json) -> str:
    sizes = {name: split["images"] for name, split in findings["splits"].items()}
    folds = [size for name, size in sizes.items() if fold_of(name) >= 0]
    others = [f"{size:,} in {name}" for name, size in sizes.items() if fold_of(name) < 0]
    return ", ".join([f"{counted(sum(folds), 'labelled image')} in {len(folds)} folds", *others])


def headlines(findings: Json) -> list[Headline]:
    """One for each list of findings, the gravest first."""

    def headline(key: str, title: str, tone: str, when_none: str) -> Headline:
        count = len(findings[key])
        return Headline(key, title, count, tone if count or tone == "plain" else "good", when_none)

    tested = "test" in findings["splits"]
    lines = [
        headline(
            "separated_groups",
            "Groups split across folds",
            "bad",
            "Every group lies within one fold.",
        ),
        headline(
            "conflicting_labels",
            "Conflicting labels",
            "bad",
            "No matching images differ in their target.",
        ),
        headline(
            "test_matches",
            "Matches between test and training",
            "warn" if tested else "plain",
            "No test image matches a labelled one." if tested else "There are no test images.",
        ),
        headline("suspects", "Suspect annotations", "warn", ""),
        headline("groups", "Groups of related images", "plain", "No related images were found."),
        headline("skipped", "Faults skipped", "warn", "Nothing was skipped."),
        headline("excluded", "Images excluded", "plain", "Nothing was excluded."),
    ]
    if findings["wide_matches"] is not None:
        lines.insert(3, _wide_matches(findings))
    return [line for line in lines if line.key != "suspects" or findings["checks"]]


def _wide_matches(findings: Json) -> Headline:
    sets = findings["wide_matches"]
    spanning = sum(found["spans_folds"] for found in sets)
    return Headline(
        "wide_matches",
        "Further matches by the wide search" + f", {spanning:,} across folds" * bool(sets),
        len(sets),
        "bad" if spanning else "warn" if sets else "good",
        "It finds no copy that the build's search missed.",
        " This config's images are so small that it misses some." * findings["too_small_to_search"],
    )


def prediction_headlines(findings: Json) -> list[Headline]:
    if not (found := findings.get("predictions")):
        return []
    count = len(found["doubtful_labels"])
    return [
        Headline("scores", f"{found['metric']}, {found['split']}", found["score"], "plain"),
        Headline("doubtful_labels", "Labels most likely wrong", count, "warn" if count else "good"),
    ]


def as_text(findings: Json) -> str:
    found = [*prediction_headlines(findings), *headlines(findings)]
    lines = [f"{line.figure:>8}  {line.title.lower()}" for line in found]
    return "\n".join([f"{findings['dataset']}: {overview(findings)}", *lines])
