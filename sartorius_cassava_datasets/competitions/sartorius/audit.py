"""Checks of Sartorius's cell annotations, for the report."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from sartorius_cassava_datasets.building.auditing import Audit, Example, Measure, Suspect
from sartorius_cassava_datasets.building.similarity import join_groups
from sartorius_cassava_datasets.competitions.sartorius.cells import instance_map, split_runs
from sartorius_cassava_datasets.formats import rle

TINY_AREA = 20

_CHECKS = {
    "repeated": "The same pixels as an earlier cell of the image.",
    "empty": "An annotation with no pixels.",
    "tiny": f"Fewer than {TINY_AREA} pixels.",
    "in pieces": "Parts that do not touch, even at a corner.",
    "holed": "Background enclosed by the cell, as a faulty polygon fill leaves it.",
    "lost to overlap": "Wholly under other cells, so absent from instance_map at any size.",
    "lost to resizing": "Absent from instance_map at this size, though not at the original one.",
}


def _measure(example: Example) -> dict[str, Sequence[float]]:
    areas = example["instances"]["area"]
    return {"cells_per_image": [len(areas)], "cell_area": areas[areas > 0].tolist()}


def _find_suspects(example: Example) -> list[Suspect]:
    instances = example["instances"]
    height, width = map(int, example["original_size"])
    areas = instances["area"].tolist()
    owner, start, end = _row_segments(instances["runs"], instances["run_count"], height, width)
    pieces, holes = _pieces_and_holes(owner, start, end, width + 1, len(areas))
    shown = _present(example["instance_map"], len(areas))
    uncovered = (
        shown if shown.all() else _present(instance_map(instances, (height, width)), len(areas))
    )
    bounds = np.searchsorted(owner, np.arange(len(areas) + 1))
    outlines = np.stack([start, end], axis=1) - (owner * (height + 1) * (width + 1))[:, None]

    suspects: list[Suspect] = []
    seen: dict[bytes, int] = {}
    for cell, area in enumerate(areas):
        first = seen.setdefault(outlines[bounds[cell] : bounds[cell + 1]].tobytes(), cell)
        size = _counted(area, "pixel")
        if not area:
            found = {"empty": "no pixels"}
        elif first < cell:
            found = {"repeated": f"repeats cell {first + 1}"}
        else:
            checks = (
                ("tiny", area < TINY_AREA, size),
                ("in pieces", pieces[cell] > 1, f"{pieces[cell]} pieces"),
                ("holed", holes[cell] > 0, _counted(holes[cell], "hole")),
                ("lost to overlap", not uncovered[cell], size),
                ("lost to resizing", uncovered[cell] and not shown[cell], size),
            )
            found = {kind: detail for kind, applies, detail in checks if applies}
        suspects += [Suspect(kind, detail, cell + 1) for kind, detail in found.items()]
    return suspects


def _present(ids: np.ndarray, count: int) -> np.ndarray:
    return np.bincount(ids.ravel(), minlength=count + 1)[1:] > 0


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _row_segments(
    runs: np.ndarray, run_count: np.ndarray, height: int, width: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Cuts runs at the ends of rows and joins those that touch: (cell, start, end past the last).

    Positions are on one tall sheet that holds cell after cell, with a blank column after each row
    and a blank row after each cell, so that nothing touches across those borders.
    """
    first = runs[:, 0].astype(np.int64) - 1
    past = first + runs[:, 1]
    run, row = _expand(first // width, (past - 1) // width + 1)
    owner = np.repeat(np.arange(len(run_count)), run_count)[run]
    origin = (owner * (height + 1) + row) * (width + 1)
    start = origin + np.maximum(first[run] - row * width, 0)
    end = origin + np.minimum(past[run] - row * width, width)
    opens = start != np.roll(end, 1)
    return owner[opens], start[opens], end[np.roll(opens, -1)]


def _expand(starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every pair (i, j) with starts[i] <= j < stops[i]."""
    counts = stops - starts
    which = np.repeat(np.arange(len(counts)), counts)
    return which, np.arange(len(which)) - (np.cumsum(counts) - counts - starts)[which]


def _pieces_and_holes(
    owner: np.ndarray, start: np.ndarray, end: np.ndarray, stride: int, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Counts, for each cell, the components and the loops among segments that touch."""
    upper, lower = _expand(
        np.searchsorted(end, start + stride), np.searchsorted(start, end + stride, side="right")
    )
    roots = join_groups(len(owner), zip(upper.tolist(), lower.tolist(), strict=True))
    pieces = np.bincount(owner[np.arange(len(owner)) == roots], minlength=count)
    segments = np.bincount(owner, minlength=count)
    contacts = np.bincount(owner[upper], minlength=count)
    return pieces, contacts - segments + pieces


def _draw_suspect(example: Example, instance: int | None) -> np.ndarray:
    height, width = example["original_size"]
    return rle.decode(split_runs(example["instances"])[(instance or 1) - 1], (height, width), "C")


AUDIT = Audit(
    keys=("instances", "instance_map"),
    measures=(
        Measure("cells_per_image", "Cells per image"),
        Measure("cell_area", "Cell area in pixels, at the original size", logarithmic=True),
    ),
    checks=_CHECKS,
    measure=_measure,
    find_suspects=_find_suspects,
    draw_suspect=_draw_suspect,
    group_key="sample_id",
)
