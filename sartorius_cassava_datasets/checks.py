"""Checks of a caller's arguments, each with a message that names the argument."""

from __future__ import annotations

import inspect
import math
import numbers
from collections.abc import Collection

from sartorius_cassava_datasets.errors import UsageError


def whole_number(name: str, value: object, least: int) -> int:
    """Accepts an integer of `least` or more, but no bool."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise UsageError(f"{name} must be a whole number of {least} or more, not {value!r}.")
    return int(value)


def number(name: str, value: object, most: float = math.inf, *, positive: bool = False) -> float:
    """Accepts a finite number from 0 (or just above, if `positive`) to `most`."""
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        real = float(value)
        is_high_enough = real > 0 if positive else real >= 0
        if math.isfinite(real) and is_high_enough and real <= most:
            return real
    low = "above 0" if positive else "of 0 or more"
    high = "" if math.isinf(most) else f", and at most {most}"
    raise UsageError(f"{name} must be a number {low}{high}, not {value!r}.")


def one_of(name: str, value: object, choices: Collection[object]) -> None:
    """Accepts any of the `choices`."""
    if value not in list(choices):
        raise UsageError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def height_and_width(name: str, value: object) -> tuple[int, int]:
    """Accepts one side of a square, or (height, width)."""
    sides = value if isinstance(value, tuple | list) else (value, value)
    if len(sides) != 2:
        raise UsageError(f"{name} must be one number or (height, width), not {value!r}.")
    return whole_number(name, sides[0], 1), whole_number(name, sides[1], 1)


def takes_two(function: object) -> bool:
    """Whether it can be called with two arguments, as far as its signature tells."""
    if not callable(function):
        return False
    try:
        inspect.signature(function).bind(None, None)
    except TypeError:
        return False
    except ValueError:  # Compiled functions may have no signature.
        pass
    return True
