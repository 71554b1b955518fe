"""What a competition's `audit` module hands to the report.

The module has one name, `AUDIT`. A competition without the module gets the generic sections only.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

Example = Mapping[str, Any]


@dataclasses.dataclass(frozen=True)
class Suspect:
    """An annotation that is legal, and so is kept, but that deserves a look."""

    kind: str
    detail: str
    instance: int | None = None
    """Its id in the instance map, counted from 1; None for the image's annotation as a whole."""


@dataclasses.dataclass(frozen=True)
class Measure:
    name: str
    title: str
    logarithmic: bool = False


@dataclasses.dataclass(frozen=True)
class Audit:
    keys: tuple[str, ...]
    """The features that the functions below read, beside `original_size`."""
    measures: tuple[Measure, ...]
    checks: Mapping[str, str]
    """Each kind of suspect, with its rule in a sentence."""
    measure: Callable[[Example], Mapping[str, Sequence[float]]]
    find_suspects: Callable[[Example], list[Suspect]]
    draw_suspect: Callable[[Example, int | None], np.ndarray]
    """The (height, width) mask of an instance, at the original size."""
    resized_keys: tuple[str, ...] = ()
    """More features for `find_suspects`, read only from a config that is resized."""
    group_key: str = "table entry"
    """What the images of a group share when their pixels do not match."""
