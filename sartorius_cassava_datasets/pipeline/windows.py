"""DICOM's linear window, which shows a range of an image's values from black to white."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from sartorius_cassava_datasets.errors import UsageError

Windows: TypeAlias = tuple[tuple[float, float], ...]
"""A centre and a width for each."""
GivenWindows: TypeAlias = Sequence[float] | Sequence[Sequence[float]]
"""As users give them: one such pair, or several."""

_STEP_GAIN = 2.0**64
"""So steep that a ramp is a step."""
_LARGEST = 1e30


class Ramp(NamedTuple):
    """A window on stored values: clip((value - origin) * gain + base, 0, 1)."""

    origin: float
    gain: float
    base: float


def checked_windows(given: object) -> Windows:
    """Accepts None, one (centre, width), or any sequence of such pairs."""
    if given is None:
        return ()
    items = _items(given)
    is_one_pair = all(isinstance(item, numbers.Real) for item in items)
    windows = []
    for pair in [items] if is_one_pair else map(_items, items):
        values = [float(n) for n in pair if isinstance(n, numbers.Real) and not isinstance(n, bool)]
        if len(pair) != 2 or sum(abs(value) < _LARGEST for value in values) != 2:
            raise UsageError(
                "window must be a (centre, width) or a list of them, such as "
                f"[(40, 80), (80, 200)], not {given!r:.80}."
            )
        centre, width = values
        if width < 1:
            raise UsageError(
                f"The window ({centre:g}, {width:g}) is illegal: DICOM's width is 1 or more. To "
                "show the values from `low` to `high`, give ((low + high + 1) / 2, high - low + 1)."
            )
        windows.append((centre, width))
    return tuple(windows)


def _items(given: object) -> list[object]:
    if isinstance(given, np.ndarray):
        given = given.tolist()
    if isinstance(given, str | bytes | set | dict) or not isinstance(given, Iterable):
        return []
    return list(given)


def window_ends(centre: float, width: float) -> tuple[float, float]:
    """The file's values up to the first are black, and those above the second are white."""
    return centre - width / 2, centre + width / 2 - 1


def ramps_of(windows: Windows, mirror: float | None) -> list[Ramp]:
    """With `mirror`, the file's own value is that less the stored one, and the result inverted."""
    ramps = []
    for centre, width in windows:
        low, gain = window_ends(centre, width)[0], 1 / (width - 1) if width > 1 else _STEP_GAIN
        ramps.append(Ramp(low, gain, 0) if mirror is None else Ramp(mirror - low, gain, 1))
    return ramps


def write_ramp(
    values: np.ndarray, ramp: Ramp, out: np.ndarray, black: float = 0, white: float = 1
) -> None:
    """Writes one window of float32 `values`, from `black` to `white`. NaN stays NaN.

    On CT slices these passes take half the time of a lookup table, and they serve floats too.
    """
    with np.errstate(over="ignore"):
        np.subtract(values, np.float32(ramp.origin), out)
        out *= np.float32(ramp.gain * (white - black))
    if shift := white if ramp.base else black:
        out += np.float32(shift)
    np.clip(out, np.float32(black), np.float32(white), out)


def apply_ramps(image: np.ndarray, ramps: Sequence[Ramp], white: float = 1) -> np.ndarray:
    """Float32 from 0 to `white`: every window of the first channel, then those of the next."""
    values = image.astype(np.float32, copy=False)
    planes = np.empty((len(ramps), *image.shape), np.float32)
    for ramp, plane in zip(ramps, planes, strict=True):
        write_ramp(values, ramp, plane, 0, white)
    return np.stack(list(planes), -1).reshape(*image.shape[:2], -1)
