"""The numbers of the report's tables of counts, and the shapes of its histograms."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping

from sartorius_cassava_datasets.reports.finding_types import (
    Distribution,
    MeasureEntry,
    ReportFindings,
)
from sartorius_cassava_datasets.reports.markup import colour, number
from sartorius_cassava_datasets.store.configs import fold_of

MOST_CLASSES = 12
"""Past this, classes get a row each, and no column or colour."""
_ROWS_UNFOLDED = 20
# A histogram's size and margins, in pixels.
_WIDTH, _HEIGHT = 520, 210
_LEFT, _TOP, _BOTTOM, _RIGHT = 48, 10, 24, 26


@dataclasses.dataclass(frozen=True)
class SplitCounts:
    """A row of the table of splits: its images by class, and in all."""

    name: str
    counts: list[int]
    images: int
    is_sum: bool = False


@dataclasses.dataclass(frozen=True)
class FoldCounts:
    """A table of the images in each fold, with a row for each class or label."""

    header: list[str]
    rows: list[list[str | int]]
    summary: str
    """Empty for a table that is too short to fold away."""
    absent: int
    """How many of its rows are absent from some fold."""
    untrained: int
    """How many are in one fold alone, so that the model which is scored on them saw none."""


@dataclasses.dataclass(frozen=True)
class Bar:
    """A rectangle of a histogram, in the SVG's pixels."""

    x: float
    y: float
    width: float
    height: float
    colour: str
    title: str


@dataclasses.dataclass(frozen=True)
class StackedBars:
    """A histogram, ready to be drawn as SVG."""

    bars: list[Bar]
    levels: list[tuple[int, float]]
    """The count and the y of each grid line."""
    ticks: list[tuple[float, float]]
    """The value and the x of each label on the axis."""
    width: int = _WIDTH
    height: int = _HEIGHT
    left: int = _LEFT
    right: int = _WIDTH - _RIGHT


def split_counts(findings: ReportFindings, classes: list[str]) -> list[SplitCounts]:
    """A row for each fold, then their sum, then the splits outside the folds."""
    splits = findings["splits"]
    rows = [
        SplitCounts(
            f"{name} (validation)" if name == findings["validation_split"] else name,
            [split["classes"][class_name] for class_name in classes],
            split["images"],
        )
        for name, split in splits.items()
    ]
    folds = [split for name, split in splits.items() if fold_of(name) >= 0]
    sums = [sum(split["classes"][name] for split in folds) for name in classes]
    total = sum(split["images"] for split in folds)
    rows.insert(len(folds), SplitCounts("all folds", sums, total, is_sum=True))
    return rows


def fold_counts(findings: ReportFindings) -> list[FoldCounts]:
    """A table with a row for each class, if they are many, and one with a row for each label."""
    folds = {name: split for name, split in findings["splits"].items() if fold_of(name) >= 0}
    many = findings["classes"] if len(findings["classes"]) > MOST_CLASSES else {}
    classes = {name: {f: split["classes"][name] for f, split in folds.items()} for name in many}
    tables = []
    for noun, counts in (("Class", classes), ("Label", findings["labels"])):
        rows: list[list[str | int]] = [
            [name, *by_fold.values(), sum(by_fold.values())] for name, by_fold in counts.items()
        ]
        summary = ""
        if len(rows) > _ROWS_UNFOLDED:
            rows.sort(key=lambda row: row[-1])
            summary = f"Images by {noun.lower()}, {len(rows):,} in all, the rarest first"
        if rows:
            absent = sum(not all(by_fold.values()) for by_fold in counts.values())
            untrained = sum(sum(map(bool, by_fold.values())) == 1 for by_fold in counts.values())
            tables.append(FoldCounts([noun, *folds, "All folds"], rows, summary, absent, untrained))
    return tables


def histogram(measure: MeasureEntry, parts: Mapping[str, Distribution]) -> StackedBars:
    """A measure's histogram, stacked by its parts: classes or folds."""
    edges, totals = measure["bin_edges"], measure["histogram"]
    floor, peak = _HEIGHT - _BOTTOM, max(*totals, 1)
    step, scale = (_WIDTH - _LEFT - _RIGHT) / len(totals), (floor - _TOP) / peak
    bars = []
    for place in range(len(totals)):
        top = float(floor)
        for layer, (name, part) in enumerate(parts.items()):
            if count := part["histogram"][place]:
                top -= count * scale
                span = f"{number(edges[place])} to under {number(edges[place + 1])}"
                bar = Bar(
                    x=round(_LEFT + place * step + 0.5, 1),
                    y=round(top, 2),
                    width=round(step - 1, 1),
                    height=round(count * scale, 2),
                    colour=colour(layer),
                    title=f"{name}: {count:,} from {span}",
                )
                bars.append(bar)
    levels = [(count, round(floor - count * scale, 1)) for count in sorted({0, peak // 2, peak})]
    # An even stride, so that the labels of a logarithmic axis are whole powers of two.
    labelled = range(0, len(edges), 2 * math.ceil(len(edges) / 16))
    ticks = [(edges[place], round(_LEFT + place * step, 1)) for place in labelled]
    return StackedBars(bars, levels, ticks)
