"""Folds that balance several labels at once, and keep groups whole.

The imbalance is the weighted sum of every fold's squared count of every label, which is least when
the counts are equal. Only hashes and integers decide, so the folds are the same on every machine.
"""

from __future__ import annotations

import hashlib
import itertools
import math
from collections.abc import Hashable, Sequence

import numpy as np

from sartorius_cassava_datasets.folds.seeded_order import (
    seeded_hash,
    shuffled_folds,
    shuffled_groups,
)

_ATTEMPTS = 24
_LOOKS = 1500  # How many times, in all attempts together, two folds may look for trades.
_OFFERS = 96


def assign_folds_multilabel(
    ids: Sequence[str],
    label_sets: Sequence[Sequence[int]],
    groups: Sequence[Hashable],
    num_folds: int,
    seed: int,
    *,
    repeats: bool = False,
) -> list[int]:
    """Gives each image a fold. Images with equal `groups` values share one.

    `label_sets` holds the numbers of each image's labels. With `repeats`, each counts as often as
    it is listed. Every label, the images without any, and the folds' sizes are evened together.
    Neither the order of the images nor the names of the groups and labels matter.
    """
    if not repeats:
        label_sets = [list(set(labels)) for labels in label_sets]
    members = shuffled_groups(ids, groups, num_folds, seed)
    table = _LabelCounts(members, label_sets)
    looks = _LOOKS
    results = []
    for attempt in range(_ATTEMPTS):
        places, counts = _assign_greedily(table, num_folds, seeded_hash(seed, f"attempt {attempt}"))
        looks -= _trade_until_settled(table, places, counts, looks)
        results.append((int((counts**2 @ table.weights).sum()), attempt, places))
        if np.ptp(counts, axis=0).max() <= 1 or looks <= 0 or len(members) > _LOOKS:
            break
    names = shuffled_folds(num_folds, seed)
    folds = [0] * len(ids)
    for images, place in zip(members, min(results)[2].tolist(), strict=True):
        for image in images:
            folds[image] = names[place]
    return folds


class _LabelCounts:
    """How many images of each group have each label, in compressed sparse rows.

    Label 0 is on every image, and so stands for the size. Label 1 is on those that have no other.
    """

    def __init__(self, members: list[list[int]], label_sets: Sequence[Sequence[int]]) -> None:
        names = sorted({label for labels in label_sets for label in labels})
        numbers = {name: number for number, name in enumerate(names, 2)}
        width = len(names) + 2
        cells = (
            group * width + label
            for group, images in enumerate(members)
            for image in images
            for label in (0, *([numbers[name] for name in label_sets[image]] or (1,)))
        )
        keys, self.counts = np.unique(np.fromiter(cells, np.int64), return_counts=True)
        rows, self.labels = np.divmod(keys, width)
        self.starts = np.searchsorted(rows, np.arange(len(members) + 1))
        totals = np.zeros(width, np.int64)
        np.add.at(totals, self.labels, self.counts)
        # An image of a rare label counts for more. The scale keeps every sum within int64.
        scale = 2**57 // (width * math.isqrt(int(totals.max())))
        weights = [1 + scale // max(math.isqrt(total**3), 1) for total in totals.tolist()]
        self.weights = np.array(weights, np.int64)
        self.weights[0] *= width  # The size counts as much as all labels together.
        self.loads = np.add.reduceat(self.counts**2 * self.weights[self.labels], self.starts[:-1])

    def entries(self, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Columns of (position in `groups`, label, count)."""
        lengths = self.starts[groups + 1] - self.starts[groups]
        rows = np.repeat(np.arange(len(groups)), lengths)
        entries = (self.starts[groups + 1] - lengths.cumsum())[rows] + np.arange(len(rows))
        return rows, self.labels[entries], self.counts[entries]


def _assign_greedily(
    table: _LabelCounts, num_folds: int, shuffle: bytes
) -> tuple[np.ndarray, np.ndarray]:
    """Gives each group, large ones and rare labels first, to the fold with least of its labels.

    Returns each group's fold, and each fold's count of each label.
    """
    noise = np.frombuffer(hashlib.shake_128(shuffle).digest(len(table.loads)), np.uint8)
    order = np.argsort(-(table.loads // 512) * (256 + noise.astype(np.int64)), kind="stable")
    weighted = table.counts * table.weights[table.labels]
    starts = table.starts.tolist()
    places = np.zeros(len(order), np.int64)
    counts = np.zeros((num_folds, len(table.weights)), np.int64)
    for group in order.tolist():
        row = slice(starts[group], starts[group + 1])
        labels = table.labels[row]
        places[group] = fold = (counts.take(labels, axis=1) @ weighted[row]).argmin()
        counts[fold][labels] += table.counts[row]
    return places, counts


def _trade_until_settled(
    table: _LabelCounts, places: np.ndarray, counts: np.ndarray, limit: int
) -> int:
    """Lets pairs of folds trade groups while that helps. Returns how often a pair looked."""
    looks = idle_rounds = 0
    # A large fold offers other groups in each round, so one idle round does not settle it.
    for turn in itertools.count():
        idle_rounds += 1
        for a, b in itertools.combinations(range(len(counts)), 2):
            if looks >= limit:
                return looks
            looks += 1
            offers = [np.flatnonzero(places == fold) for fold in (a, b)]
            first = (turn * len(counts) + a + b) * _OFFERS
            gives, takes = (np.roll(groups, -first)[:_OFFERS] for groups in offers)
            if _trade(table, places, counts, gives, takes):
                idle_rounds = 0
        if idle_rounds * _OFFERS * len(counts) >= len(places) or np.ptp(counts, axis=0).max() <= 1:
            break
    return looks


def _trade(
    table: _LabelCounts,
    places: np.ndarray,
    counts: np.ndarray,
    gives: np.ndarray,
    takes: np.ndarray,
) -> bool:
    """Moves or swaps the offered groups of two folds, the best first, while that helps."""
    a, b = places[gives[0]], places[takes[0]]
    groups = np.concatenate([gives, takes])
    rows, labels, amounts = table.entries(groups)
    labels, columns = np.unique(labels, return_inverse=True)
    # What each offer carries from fold a to b. The last row is the offer of nothing.
    moved = np.zeros((len(groups) + 1, len(labels)), np.int64)
    moved[rows, columns] = np.where(rows < len(gives), amounts, -amounts)
    weighted = moved * table.weights[labels]
    sides = np.r_[-1, : len(gives)], np.r_[-1, len(gives) : len(groups)]
    shared = np.flatnonzero(moved[sides[0]].any(axis=0) & moved[sides[1]].any(axis=0))
    overlaps = 2 * weighted[np.ix_(sides[0], shared)] @ moved[np.ix_(sides[1], shared)].T
    # Half of what each offer alone would add to the imbalance.
    alone = np.append(table.loads[groups], 0) + weighted @ (counts[b] - counts[a])[labels]
    traded = False
    while True:
        changes = alone[sides[0], None] + alone[sides[1]] + overlaps
        give, take = divmod(int(changes.argmin()), changes.shape[1])
        if changes[give, take] >= 0:
            return traded
        traded = True
        net = moved[sides[0][give]] + moved[sides[1][take]]
        counts[a, labels] -= net
        counts[b, labels] += net
        alone += 2 * weighted[:, net != 0] @ net[net != 0]
        if give:
            places[gives[give - 1]], overlaps[give] = b, 2**62
        if take:
            places[takes[take - 1]], overlaps[:, take] = a, 2**62
