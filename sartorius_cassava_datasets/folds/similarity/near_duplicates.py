"""Finds copies of a picture that were re-encoded, resized, mirrored, brightened or cropped."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from sartorius_cassava_datasets.folds.similarity.alignment import agreement
from sartorius_cassava_datasets.folds.similarity.groups import join_groups
from sartorius_cassava_datasets.folds.similarity.neighbours import candidate_pairs
from sartorius_cassava_datasets.folds.similarity.thumbnails import describe, grey_levels, unpack
from sartorius_cassava_datasets.parallel import ThreadRunner

LEAST_AGREEMENT = 550
"""In thousandths. Copies score about 900, and images that differ in any part about 0."""

_BATCH = 64

Thumbnails = Callable[[int], bytes]
"""Gives an image's thumbnail, so that all of them need not be copied at once."""


def find_near_duplicates(thumbnail: Thumbnails, count: int) -> dict[tuple[int, int], int]:
    """The matching pairs among `count` images, with their agreement in thousandths."""
    vectors = _describe_all(thumbnail, count)
    images = np.flatnonzero(vectors.any(axis=1))
    groups = np.arange(count)
    found: dict[tuple[int, int], int] = {}
    while len(np.unique(groups[images])) > 1:
        pairs = candidate_pairs(vectors[images], groups[images])
        pairs[:, :2] = images[pairs[:, :2]]
        scores = score_pairs(thumbnail, pairs)
        matched = scores >= LEAST_AGREEMENT
        if not matched.any():
            break
        for first, second, score in np.column_stack([pairs[:, :2], scores])[matched].tolist():
            found[first, second] = max(score, found.get((first, second), 0))
        # An image with many copies may have met only its closest, so grown groups search again.
        groups = np.array(join_groups(count, found))
        images = np.flatnonzero(np.isin(groups, groups[pairs[matched, 0]]))
    return found


def _describe_all(thumbnail: Thumbnails, count: int) -> np.ndarray:
    batches = [range(count)[start : start + _BATCH] for start in range(0, count, _BATCH)]
    vectors = ThreadRunner().map(lambda batch: describe(unpack(map(thumbnail, batch))), batches)
    return np.concatenate(list(vectors))


def score_pairs(thumbnail: Thumbnails, pairs: np.ndarray) -> np.ndarray:
    """The agreement of each row of (first, second, mirror)."""

    def score_batch(start: int) -> np.ndarray:
        firsts, seconds, mirrors = pairs[start : start + _BATCH].T
        records = [unpack(map(thumbnail, side.tolist())) for side in (firsts, seconds)]
        first, second = map(grey_levels, records)
        noise = np.maximum(records[0]["noise"], records[1]["noise"])
        across, down = mirrors & 1 > 0, mirrors & 2 > 0
        second[across] = second[across, :, ::-1]
        second[down] = second[down, ::-1]
        return agreement(first, second, noise)

    scores = ThreadRunner().map(score_batch, range(0, len(pairs), _BATCH))
    return np.concatenate([np.zeros(0, np.int32), *scores])
