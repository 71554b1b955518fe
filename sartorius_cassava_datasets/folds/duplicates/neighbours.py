"""Finds each image's most similar images, as candidates for a closer look."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sartorius_cassava_datasets.folds.duplicates.arithmetic import UNIT
from sartorius_cassava_datasets.folds.duplicates.thumbnails import (
    COMPOSED,
    INVERSE,
    orient_descriptors,
)
from sartorius_cassava_datasets.parallel import ThreadRunner

COMPARE_ALL_UP_TO = 4096
_SCORES_AT_ONCE = 1 << 19  # Small enough to stay in the cache.


class _Effort(NamedTuple):
    neighbours: int
    least_similarity: int


# Among many images, chance likenesses are common and each costs a closer look.
_AMONG_FEW = _Effort(8, UNIT**2 * 45 // 100)
_AMONG_MANY = _Effort(3, UNIT**2 * 60 // 100)


class Reach(NamedTuple):
    """How far a search looks."""

    ways: int
    """The orientations that are tried."""
    cost: int
    """Of comparing two images, against the narrow search. Fewer are then all compared."""
    divisions: int
    """How often many images are divided into buckets."""
    runner_up: int
    """The least similarity for a neighbour other than the closest."""


class Neighbours(NamedTuple):
    """Entries of a table of scores, as three parallel arrays."""

    rows: np.ndarray
    columns: np.ndarray
    scores: np.ndarray


def best_columns(scores: np.ndarray, count: int, least: int) -> Neighbours:
    """Each row's `count` highest scores from `least` up; the first on a tie. Changes `scores`."""
    rows = np.arange(len(scores))
    ranks = []
    for rank in range(count):
        columns = scores.argmax(axis=1)
        best = scores[np.arange(len(rows)), columns]
        keep = best >= least
        rows, columns = rows[keep], columns[keep]
        ranks.append((rows, columns, best[keep]))
        if not len(rows) or rank == count - 1:
            break
        scores = scores[keep]
        scores[np.arange(len(rows)), columns] = -np.inf
    return Neighbours(*map(np.concatenate, zip(*ranks, strict=True)))


def candidate_pairs(vectors: np.ndarray, groups: np.ndarray, reach: Reach) -> np.ndarray:
    """Distinct rows of (first, second, orientation) for similar descriptors in different groups.

    The orientation makes the second resemble the first.
    """
    ways = reach.ways
    few = len(vectors) <= COMPARE_ALL_UP_TO // reach.cost
    search = _compare_all if few else _compare_within_buckets
    first, second, way = search(vectors, groups, reach)
    way = np.where(first < second, way, INVERSE[way])
    low, high = np.minimum(first, second), np.maximum(first, second)
    pairs, way = np.divmod(np.unique((low * len(vectors) + high) * ways + way), ways)
    return np.stack([*np.divmod(pairs, len(vectors)), way], axis=1)


def _in_every_way(vectors: np.ndarray, ways: int) -> np.ndarray:
    """Row `ways * i + w` is vector i in orientation w."""
    return orient_descriptors(vectors.repeat(ways, axis=0), np.tile(np.arange(ways), len(vectors)))


def _products(vectors: np.ndarray, others: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """The similarity of `vectors` to `others`, a few rows at a time, each with its start."""
    step = max(_SCORES_AT_ONCE // len(others), 64)
    for start in range(0, len(vectors), step):
        yield start, vectors[start : start + step] @ others.T


def _nearest(
    vectors: np.ndarray, groups: np.ndarray, others: np.ndarray, effort: _Effort
) -> Neighbours:
    """Each vector's most similar `others` outside its own group.

    `others` holds the same number of views of each vector, one after another.
    """
    _, group, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    in_company = np.flatnonzero(sizes[group] > 1)
    batches = []
    for start, scores in _products(vectors, others):
        rows = np.arange(len(scores))
        by_vector = scores.reshape(len(rows), len(vectors), -1)
        by_vector[rows, start + rows] = 0
        group_rows, group_columns = np.nonzero(groups[start + rows, None] == groups[in_company])
        by_vector[group_rows, in_company[group_columns]] = 0
        best = best_columns(scores, *effort)
        batches.append(best._replace(rows=best.rows + start))
    return Neighbours(*map(np.concatenate, zip(*batches, strict=True)))


def _compare_all(vectors: np.ndarray, groups: np.ndarray, reach: Reach) -> tuple[np.ndarray, ...]:
    """Finds candidates by comparing every pair: columns of first, second and orientation."""
    others = _in_every_way(vectors, reach.ways)
    rows, columns, scores = _nearest(vectors, groups, others, _AMONG_FEW)
    best = scores >= reach.runner_up
    best[np.unique(rows, return_index=True)[1]] = True
    return rows[best], *np.divmod(columns[best], reach.ways)


def _compare_within_buckets(
    vectors: np.ndarray, groups: np.ndarray, reach: Reach
) -> tuple[np.ndarray, ...]:
    """As `_compare_all`, in time in proportion to N**1.5. It misses a rare, weak pair.

    The images are divided several times, each time among other leaders, and are compared only with
    those that chose the same leader. As leaders are images, a crowd of like images gets many.
    """
    count, ways = len(vectors), reach.ways
    closest = _AMONG_MANY._replace(neighbours=1)
    leaders = math.isqrt(count) // 2

    def divide(division: int) -> tuple[np.ndarray, ...]:
        by_bucket = []
        leader_rows = (
            (np.arange(leaders) * reach.divisions + division) * count // (leaders * reach.divisions)
        )
        choices = _products(vectors, _in_every_way(vectors[leader_rows], ways))
        leader, way = np.divmod(np.concatenate([s.argmax(axis=1) for _, s in choices]), ways)
        for bucket in _buckets(leader, largest=8 * count // leaders):
            turned = orient_descriptors(vectors[bucket], INVERSE[way[bucket]])
            rows, columns, scores = _nearest(turned, groups[bucket], turned, closest)
            first, second = bucket[rows], bucket[columns]
            between = COMPOSED[way[first], INVERSE[way[second]]]
            by_bucket.append(((first * count + second) * ways + between, scores))
        return tuple(map(np.concatenate, zip(*by_bucket, strict=True)))

    divisions = ThreadRunner().map(divide, range(reach.divisions))
    keys, scores = map(np.concatenate, zip(*divisions, strict=True))
    keys, once = np.unique(keys, return_index=True)
    order = np.lexsort((-scores[once], keys // (ways * count)))
    first, rest = np.divmod(keys[order], ways * count)
    rank = np.arange(len(first)) - np.searchsorted(first, first)
    best = (rank == 0) | (rank < _AMONG_MANY.neighbours) & (scores[once[order]] >= reach.runner_up)
    return first[best], *np.divmod(rest[best], ways)


def _buckets(leader: np.ndarray, largest: int) -> Iterator[np.ndarray]:
    """The images that chose each leader, cut into parts of at most `largest`."""
    order = np.argsort(leader, kind="stable")
    for bucket in np.split(order, np.flatnonzero(np.diff(leader[order])) + 1):
        yield from np.array_split(bucket, -(-len(bucket) // largest))
