"""Finds the images that belong in one fold."""

from __future__ import annotations

import dataclasses
import hashlib
from collections.abc import Sequence

import numpy as np

from sartorius_cassava_datasets.building.similarity.groups import join_groups

__all__ = ["Match", "find_matches", "fingerprint", "join_groups"]


@dataclasses.dataclass(frozen=True, order=True)
class Match:
    first: int
    second: int
    kind: str
    score: float


def fingerprint(pixels: np.ndarray, *, same_field: bool) -> bytes:
    return hashlib.sha256(repr(pixels.shape).encode() + pixels.tobytes()).digest()


def find_matches(fingerprints: Sequence[bytes], *, same_field: bool) -> list[Match]:
    seen: dict[bytes, int] = {}
    firsts = [seen.setdefault(value, i) for i, value in enumerate(fingerprints)]
    return sorted(Match(first, i, "identical", 1.0) for i, first in enumerate(firsts) if first < i)
