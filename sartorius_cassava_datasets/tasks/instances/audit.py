"""Checks of instances, for the report."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from sartorius_cassava_datasets.io import rle
from sartorius_cassava_datasets.tasks.auditing import Audit, Measure, Suspect
from sartorius_cassava_datasets.tasks.instances.instance_runs import instance_map, split_runs
from sartorius_cassava_datasets.tasks.instances.shapes import describe_shapes
from sartorius_cassava_datasets.tasks.task import Example

Crowds = Callable[[Mapping[str, np.ndarray]], np.ndarray]
"""From an image's instances to whether each is a crowd."""

TINY_AREA = 20
# Holes of a pixel or two are common in the real masks, and harmless.
UNFILLED_PERCENT = 5

_CHECKS = {
    "repeated": "The same pixels as an earlier {noun} of the image.",
    "empty": "An annotation with no pixels.",
    "tiny": f"Fewer than {TINY_AREA} pixels.",
    "in pieces": "Parts that do not touch, even at a corner.",
    "unfilled": f"Holes take {UNFILLED_PERCENT}% or more of the area within the outline.",
    "lost to overlap": "Wholly under other {noun}s, so absent from instance_map at any size.",
    "lost to resizing": "Absent from instance_map at this size, though not at the original one.",
}


def _measure(noun: str, crowds: Crowds, example: Example) -> dict[str, Sequence[float]]:
    areas = example["instances"]["area"][~crowds(example["instances"])]
    return {f"{noun}s_per_image": [len(areas)], f"{noun}_area": areas[areas > 0].tolist()}


def _find_suspects(crowds: Crowds, example: Example) -> list[Suspect]:
    instances = example["instances"]
    height, width = map(int, example["original_size"])
    areas, shapes = instances["area"].tolist(), describe_shapes(instances, height, width)
    shown = uncovered = _present(example["instance_map"], len(areas))
    if not shown.all():
        uncovered = _present(instance_map(instances, (height, width)), len(areas))

    suspects: list[Suspect] = []
    seen: dict[bytes, int] = {}
    for cell in np.flatnonzero(~crowds(instances)).tolist():
        area = areas[cell]
        if not area:
            found = [("empty", "no pixels", 0)]
        elif (first := seen.setdefault(shapes.keys[cell], cell)) < cell:
            found = [("repeated", f"repeats no. {first + 1}", area)]
        else:
            size, holes = f"{area:,} px", int(shapes.hole_area[cell])
            unfilled = 100 * holes // (area + holes)
            pieces = int(shapes.pieces[cell])
            checks = (
                (area < TINY_AREA, "tiny", size, TINY_AREA - area),
                (pieces > 1, "in pieces", f"{pieces} pieces", pieces),
                (unfilled >= UNFILLED_PERCENT, "unfilled", f"{unfilled}% holes", unfilled),
                (not uncovered[cell], "lost to overlap", size, area),
                (uncovered[cell] and not shown[cell], "lost to resizing", size, area),
            )
            found = [(kind, detail, severity) for met, kind, detail, severity in checks if met]
        suspects += [Suspect(kind, detail, cell + 1, severity) for kind, detail, severity in found]
    return suspects


def _present(ids: np.ndarray, count: int) -> np.ndarray:
    return np.bincount(ids.ravel(), minlength=count + 1)[1:] > 0


def _draw_suspect(example: Example, instance: int | None) -> np.ndarray:
    height, width = example["original_size"]
    return rle.decode(split_runs(example["instances"])[(instance or 1) - 1], (height, width), "C")


def make_audit(noun: str, crowds: Crowds) -> Audit:
    """`noun` is what the dataset calls an object, such as "cell"."""
    title = noun.capitalize()
    return Audit(
        keys=("instances", "instance_map"),
        measures=(
            Measure(f"{noun}s_per_image", f"{title}s per image"),
            Measure(f"{noun}_area", f"{title} area in pixels, at the original size", True),
        ),
        checks={kind: rule.format(noun=noun) for kind, rule in _CHECKS.items()},
        measure=functools.partial(_measure, noun, crowds),
        find_suspects=functools.partial(_find_suspects, crowds),
        draw_suspect=_draw_suspect,
    )
