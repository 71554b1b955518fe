"""What a task lays over a picture: a map of ids, or rectangles with words."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np


class Outline(NamedTuple):
    """A rectangle to draw."""

    fractions: Sequence[float]
    """Top, left, bottom and right, as fractions of the image."""
    text: str = ""
    shade: int = 0
    """Outlines with one number have one colour."""
    is_faint: bool = False
    """Drawn thin and grey, as for what is neither truth nor error."""


Marks: TypeAlias = np.ndarray | list[Outline]
"""(height, width) ids with 0 for nothing, or outlines."""
