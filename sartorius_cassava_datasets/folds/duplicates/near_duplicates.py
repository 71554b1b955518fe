"""Finds copies of a picture that were re-encoded, resized, mirrored, brightened or cropped."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sartorius_cassava_datasets.folds.duplicates.alignment import agreement, strict_agreement
from sartorius_cassava_datasets.folds.duplicates.arithmetic import UNIT
from sartorius_cassava_datasets.folds.duplicates.neighbours import Reach, candidate_pairs
from sartorius_cassava_datasets.folds.duplicates.orientations import (
    MIRRORS,
    MIRRORS_AND_TURNS,
    orient,
)
from sartorius_cassava_datasets.folds.duplicates.thumbnails import describe, grey_levels, unpack
from sartorius_cassava_datasets.graphs import join_groups
from sartorius_cassava_datasets.parallel import ThreadRunner


class Method(NamedTuple):
    views: int
    """Thumbnails an image."""
    reach: Reach
    agreement: Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


NARROW = Method(1, Reach(MIRRORS, cost=1, divisions=24, runner_up=0), agreement)
# Four times as many comparisons give more chance likenesses, and two views give a copy two chances.
WIDE = Method(
    2, Reach(MIRRORS_AND_TURNS, cost=4, divisions=16, runner_up=UNIT**2 * 8 // 10), strict_agreement
)

LEAST_AGREEMENT = 550
"""In thousandths. Copies score about 900, and images that differ in any part about 0."""

_BATCH = 64

Thumbnails = Callable[[int], bytes]
"""Gives a view by its number, so that all need not be copied at once. An image's are adjacent."""


def find_near_duplicates(
    thumbnail: Thumbnails, count: int, method: Method
) -> dict[tuple[int, int], int]:
    """The matching pairs among `count` images, with their agreement in thousandths."""
    if count < 2:
        return {}
    vectors = describe_all(thumbnail, count * method.views)
    owners = np.arange(count).repeat(method.views)
    views = np.flatnonzero(vectors.any(axis=1))
    groups = owners
    found: dict[tuple[int, int], int] = {}
    while len(np.unique(groups[views])) > 1:
        pairs = candidate_pairs(vectors[views], groups[views], method.reach)
        pairs[:, :2] = views[pairs[:, :2]]
        scores = score_pairs(thumbnail, pairs, method)
        matched = scores >= LEAST_AGREEMENT
        if not matched.any():
            break
        for first, second, score in np.column_stack([owners[pairs[:, :2]], scores])[
            matched
        ].tolist():
            found[first, second] = max(score, found.get((first, second), 0))
        # An image with many copies may have met only its closest, so grown groups search again.
        groups = np.array(join_groups(count, found))[owners]
        views = np.flatnonzero(np.isin(groups, groups[pairs[matched, 0]]))
    return found


def describe_all(thumbnail: Thumbnails, count: int) -> np.ndarray:
    batches = [range(count)[start : start + _BATCH] for start in range(0, count, _BATCH)]
    vectors = ThreadRunner().map(lambda batch: describe(unpack(map(thumbnail, batch))), batches)
    return np.concatenate(list(vectors))


def score_pairs(thumbnail: Thumbnails, pairs: np.ndarray, method: Method) -> np.ndarray:
    """The agreement of each row of (first, second, orientation)."""

    def score_batch(start: int) -> np.ndarray:
        firsts, seconds, orientations = pairs[start : start + _BATCH].T
        records = [unpack(map(thumbnail, side.tolist())) for side in (firsts, seconds)]
        first, second = map(grey_levels, records)
        noise = np.maximum(records[0]["noise"], records[1]["noise"])
        return method.agreement(first, orient(second, orientations), noise)

    scores = ThreadRunner().map(score_batch, range(0, len(pairs), _BATCH))
    return np.concatenate([np.zeros(0, np.int32), *scores])
