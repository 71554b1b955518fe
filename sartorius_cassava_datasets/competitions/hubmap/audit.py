"""Checks of HuBMAP's masks, for the report."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from sartorius_cassava_datasets.building.auditing import Audit, Example, Measure, Suspect
from sartorius_cassava_datasets.formats import rle

TINY_PERCENT = 0.05
FULL_PERCENT = 99


def _percent_covered(example: Example) -> float:
    height, width = map(int, example["original_size"])
    return 100 * int(example["runs"][:, 1].sum()) / (height * width)


def _measure(example: Example) -> dict[str, Sequence[float]]:
    return {"mask_percent": [_percent_covered(example)]}


def _find_suspects(example: Example) -> list[Suspect]:
    percent = _percent_covered(example)
    if not percent:
        return [Suspect("empty", "no pixels")]
    checks = {
        "tiny": percent < TINY_PERCENT,
        "full": percent > FULL_PERCENT,
        "lost to resizing": "mask" in example and not example["mask"].any(),
    }
    return [Suspect(kind, f"{percent:.3g}% of the image") for kind in checks if checks[kind]]


def _draw_suspect(example: Example, instance: int | None) -> np.ndarray:
    height, width = example["original_size"]
    return rle.decode(example["runs"], (height, width), "F")


AUDIT = Audit(
    keys=("runs",),
    resized_keys=("mask",),
    measures=(Measure("mask_percent", "Share of the image under the mask, in percent"),),
    checks={
        "empty": "A mask with no pixels.",
        "tiny": f"A mask over less than {TINY_PERCENT}% of the image.",
        "full": f"A mask over more than {FULL_PERCENT}% of the image.",
        "lost to resizing": "A mask that has pixels at the original size and none at this one.",
    },
    measure=_measure,
    find_suspects=_find_suspects,
    draw_suspect=_draw_suspect,
)
