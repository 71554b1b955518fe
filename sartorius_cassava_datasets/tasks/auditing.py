"""What a kind of target hands to the report: its measures and its checks."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

Example = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Suspect:
    """An annotation that is legal, and so is kept, but that deserves a look."""

    kind: str
    detail: str
    instance: int | None = None
    """Its id in the instance map, counted from 1; None for the image's annotation as a whole."""
    severity: float = 0.0
    """Higher is worse, among suspects of one kind."""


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
    normal_if_common: tuple[str, ...] = ()
    """Kinds of suspect that are the dataset's nature, and no slip, where many images have them."""
