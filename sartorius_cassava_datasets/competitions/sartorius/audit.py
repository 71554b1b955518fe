"""Checks of Sartorius's cell annotations, for the report."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from sartorius_cassava_datasets.building.auditing import Audit, Example, Measure, Suspect
from sartorius_cassava_datasets.competitions.sartorius.cells import instance_map, split_runs
from sartorius_cassava_datasets.competitions.sartorius.shapes import describe_shapes
from sartorius_cassava_datasets.formats import rle

TINY_AREA = 20
# Holes of a pixel or two are common in the real masks, and harmless.
UNFILLED_PERCENT = 5

_CHECKS = {
    "repeated": "The same pixels as an earlier cell of the image.",
    "empty": "An annotation with no pixels.",
    "tiny": f"Fewer than {TINY_AREA} pixels.",
    "in pieces": "Parts that do not touch, even at a corner.",
    "unfilled": f"Holes take {UNFILLED_PERCENT}% or more of the area within the outline.",
    "lost to overlap": "Wholly under other cells, so absent from instance_map at any size.",
    "lost to resizing": "Absent from instance_map at this size, though not at the original one.",
}


def _measure(example: Example) -> dict[str, Sequence[float]]:
    areas = example["instances"]["area"]
    return {"cells_per_image": [len(areas)], "cell_area": areas[areas > 0].tolist()}


def _find_suspects(example: Example) -> list[Suspect]:
    instances = example["instances"]
    height, width = map(int, example["original_size"])
    areas, shapes = instances["area"].tolist(), describe_shapes(instances, height, width)
    shown = uncovered = _present(example["instance_map"], len(areas))
    if not shown.all():
        uncovered = _present(instance_map(instances, (height, width)), len(areas))

    suspects: list[Suspect] = []
    seen: dict[bytes, int] = {}
    for cell, area in enumerate(areas):
        if not area:
            found = {"empty": "no pixels"}
        elif (first := seen.setdefault(shapes.keys[cell], cell)) < cell:
            found = {"repeated": f"repeats no. {first + 1}"}
        else:
            size, holes = f"{area:,} px", int(shapes.hole_area[cell])
            unfilled = 100 * holes // (area + holes)
            checks = (
                ("tiny", area < TINY_AREA, size),
                ("in pieces", shapes.pieces[cell] > 1, f"{shapes.pieces[cell]} pieces"),
                ("unfilled", unfilled >= UNFILLED_PERCENT, f"{unfilled}% holes"),
                ("lost to overlap", not uncovered[cell], size),
                ("lost to resizing", uncovered[cell] and not shown[cell], size),
            )
            found = {kind: detail for kind, applies, detail in checks if applies}
        suspects += [Suspect(kind, detail, cell + 1) for kind, detail in found.items()]
    return suspects


def _present(ids: np.ndarray, count: int) -> np.ndarray:
    return np.bincount(ids.ravel(), minlength=count + 1)[1:] > 0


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
