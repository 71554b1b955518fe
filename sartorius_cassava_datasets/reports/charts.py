"""The report's tables of counts and its histograms."""

from __future__ import annotations

import math
from collections.abc import Sequence

from markupsafe import Markup

from sartorius_cassava_datasets.reports.markup import join, number, table, table_row, tag
from sartorius_cassava_datasets.reports.relations import Json
from sartorius_cassava_datasets.store.configs import fold_of

_COLOURS = ("#3b74c4", "#e08a2e", "#2f9e83", "#9467bd", "#d1607a", "#8a8f3c", "#4bb3d4", "#8c6d5a")
MOST_CLASSES = 12
"""Past this, classes get a row each, and no column or colour."""
_WIDTH, _HEIGHT, _LEFT, _TOP, _BOTTOM, _RIGHT = 520, 210, 48, 10, 24, 26


def _colour(place: int) -> str:
    return _COLOURS[place % len(_COLOURS)]


def _key(place: int, name: str) -> Markup:
    return join(tag("i", class_="key", style=f"background:{_colour(place)}"), name)


def class_table(findings: Json) -> Markup:
    """A row for each fold, then their sum, then the splits outside the folds."""
    classes, splits = findings["classes"], findings["splits"]
    classes = classes if len(classes) <= MOST_CLASSES else {}
    folds = {name: split for name, split in splits.items() if fold_of(name) >= 0}

    def row(name: object, counts: Sequence[int], total: int) -> Markup:
        shares = [
            tag("i", style=f"width:{count / total:.2%};background:{_colour(place)}")
            for place, count in enumerate(counts)
        ]
        cells = counts if any(counts) else [""] * len(counts)
        return table_row(
            [name, *cells, total, tag("div", *shares, class_="shares") if classes else ""]
        )

    rows = [
        row(
            f"{name} (validation)" if name == findings["validation_split"] else name,
            [split["classes"][name] for name in classes],
            split["images"],
        )
        for name, split in splits.items()
    ]
    sums = [sum(split["classes"][name] for split in folds.values()) for name in classes]
    total = sum(split["images"] for split in folds.values())
    rows.insert(len(folds), row(tag("b", "all folds"), sums, total))
    keys = [tag("span", _key(i, name), title=classes[name]) for i, name in enumerate(classes)]
    return table(["Split", *keys, "Images", "Shares" * bool(classes)], rows, "numbers")


def measure_card(measure: Json) -> Markup:
    """A histogram stacked by class or fold, over the range of each."""
    if not 1 < len(parts := measure["classes"]) <= MOST_CLASSES:
        parts = {}
    named = [(_key(i, name), found) for i, (name, found) in enumerate(parts.items())]
    rows = [
        table_row([name, *(found[key] for key in ("count", "min", "median", "max"))])
        for name, found in [*named, (tag("b", "all"), measure)]
        if found["count"]
    ]
    return tag(
        "div",
        tag("h3", measure["title"]),
        _histogram({**measure, "classes": parts or {"all": measure}}),
        table(["", "Count", "Least", "Median", "Greatest"], rows, "numbers"),
        class_="card",
    )


def _histogram(measure: Json) -> Markup:
    edges, totals = measure["bin_edges"], measure["histogram"]
    floor, peak = _HEIGHT - _BOTTOM, max(*totals, 1)
    step, scale = (_WIDTH - _LEFT - _RIGHT) / len(totals), (floor - _TOP) / peak
    parts = []
    for count in sorted({0, peak // 2, peak}):
        y = round(floor - count * scale, 1)
        parts.append(tag("line", x1=_LEFT, x2=_WIDTH - _RIGHT, y1=y, y2=y))
        parts.append(tag("text", number(count), x=_LEFT - 6, y=y + 4, text_anchor="end"))
    for place in range(len(totals)):
        top = float(floor)
        for colour, (name, found) in enumerate(measure["classes"].items()):
            if count := found["histogram"][place]:
                top -= count * scale
                span = f"{number(edges[place])} to under {number(edges[place + 1])}"
                bar = tag(
                    "rect",
                    tag("title", f"{name}: {count:,} from {span}"),
                    x=round(_LEFT + place * step + 0.5, 1),
                    y=round(top, 2),
                    width=round(step - 1, 1),
                    height=round(count * scale, 2),
                    fill=_colour(colour),
                )
                parts.append(bar)
    # An even stride, so that the labels of a logarithmic axis are whole powers of two.
    for place in range(0, len(edges), 2 * math.ceil(len(edges) / 16)):
        x = round(_LEFT + place * step, 1)
        parts.append(tag("text", number(edges[place]), x=x, y=_HEIGHT - 6, text_anchor="middle"))
    box = f"0 0 {_WIDTH} {_HEIGHT}"
    return tag("svg", *parts, viewBox=box, role="img", aria_label=measure["title"])
