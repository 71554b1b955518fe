"""The IoU thresholds that a metric of boxes averages over, as users write them."""

from __future__ import annotations

import math

import numpy as np

from sartorius_cassava_datasets.errors import UsageError

Ious = tuple[float, ...]
"""Ascending."""

_STEP = 0.05
_MOST = 100


def iou_range(low: float, high: float, step: float = _STEP) -> Ious:
    """With both ends."""
    steps = (high - low) / step
    if not 0 <= steps < _MOST or not math.isclose(steps, round(steps), abs_tol=1e-6):
        raise ValueError(f"steps of {step:g} do not lead from {low:g} to {high:g}")
    return tuple(round(low + step * number, 6) for number in range(round(steps) + 1))


def parse_ious(given: object) -> Ious:
    """One number; a list or "0.5,0.75"; or a range, as (low, high) or "low:high", with any step."""
    try:
        if isinstance(given, str):
            numbers = [float(word) for word in given.split(":" if ":" in given else ",")]
            is_range = ":" in given
        else:
            numbers = np.atleast_1d(np.asarray(given, np.float64)).tolist()
            has_step = len(numbers) == 3 and numbers[2] < numbers[0] < numbers[1]
            is_range = has_step or (isinstance(given, tuple) and len(numbers) == 2)
        # Rounded, since np.arange gives 0.7500000000000002, which an IoU of 3/4 would miss.
        ious = iou_range(*numbers) if is_range else tuple(sorted({round(n, 6) for n in numbers}))
        if not 0 < len(ious) <= _MOST or not all(0 < iou <= 1 for iou in ious):
            raise ValueError(f"there must be 1 to {_MOST}, each above 0 and at most 1")
    except (ValueError, TypeError, ZeroDivisionError) as error:
        raise UsageError(
            f"iou_thresholds cannot be {given!r:.80}: {error}. Give one number, a list such as "
            "[0.5, 0.75], or a range in steps of 0.05 such as (0.4, 0.75) or '0.4:0.75'."
        ) from None
    return ious


def describe_ious(ious: Ious) -> str:
    """For a metric's title: "0.5", "0.5 to 0.95" or "0.5, 0.75"."""
    if len(ious) > 2 and np.allclose(np.diff(ious), step := ious[1] - ious[0]):
        by = "" if math.isclose(step, _STEP) else f" by {step:g}"
        return f"{ious[0]:g} to {ious[-1]:g}{by}"
    return ", ".join(f"{iou:g}" for iou in ious)
