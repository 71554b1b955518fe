"""Stratified folds that keep groups whole.

Only hashes and exact arithmetic decide, so the folds are the same on every machine.
"""

from __future__ import annotations

import hashlib
import heapq
import itertools
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from sartorius_cassava_datasets.folds.seeded_order import (
    seeded_hash,
    shuffled_folds,
    shuffled_groups,
)

ClassMix = tuple[tuple[int, int], ...]
"""A group's classes, each with its number of images. Groups of one mix are interchangeable.

Classes are numbered from the last, and listed from the first, so that mixes sort as the full rows
of counts would. The released folds depend on that order.
"""

FoldContents = Counter[ClassMix]
"""How many groups of each mix a fold takes."""

_ATTEMPTS = 24
_TRADES = 1500  # How many times, in all attempts together, two folds may look for a trade.
_OFFERS = 40
_MOST_PAIRS = 10_000
_QUANTILES = 20


def assign_folds(
    ids: Sequence[str],
    classes: Sequence[int],
    groups: Sequence[Hashable],
    num_folds: int,
    seed: int,
) -> list[int]:
    """Gives each image a fold. Images with equal `groups` values share one.

    Each class is spread as evenly as the groups allow, and after that the folds' sizes are evened.
    Neither the order of the images nor the names of the groups matter.
    """
    numbers = {name: number for number, name in enumerate(sorted(set(classes), reverse=True))}
    by_mix = defaultdict(list)
    for images in shuffled_groups(ids, groups, num_folds, seed):
        by_mix[_merge((numbers[classes[image]], 1) for image in images)].append(images)
    stock = Counter({mix: len(by_mix[mix]) for mix in sorted(by_mix)})
    contents = _best_contents(stock, len(numbers), num_folds, seed)
    names = shuffled_folds(num_folds, seed)
    folds = [0] * len(ids)
    for mix, members in by_mix.items():
        # Each fold takes a run of the shuffled groups, so one image more or less moves few others.
        seats = (name for name, fold in zip(names, contents, strict=True) for _ in range(fold[mix]))
        for name, group in zip(seats, members, strict=True):
            for image in group:
                folds[image] = name
    return folds


def quantile_classes(values: Sequence[float], num_folds: int) -> list[int]:
    """Classes for `assign_folds` that spread a value evenly. Equal values share a class."""
    ordered = np.sort(values)
    quantiles = min(max(len(values) // max(num_folds, 1), 1), _QUANTILES)
    # By the middle of its ranks, a very common value gets a class to itself.
    ranks = np.searchsorted(ordered, values, "left") + np.searchsorted(ordered, values, "right")
    return [rank * quantiles // (2 * len(values)) for rank in ranks.tolist()]


def area_classes(shares: Sequence[float], num_folds: int) -> list[int]:
    """From the share of each image that its mask covers: 0 if empty, and quantiles from 1."""
    quantiles = iter(quantile_classes([share for share in shares if share], num_folds))
    return [1 + next(quantiles) if share else 0 for share in shares]


def _merge(parts: Iterable[tuple[int, int]]) -> ClassMix:
    """Adds up (class, count) pairs into one mix."""
    counts: dict[int, int] = {}
    for label, count in parts:
        counts[label] = counts.get(label, 0) + count
    return tuple(sorted(counts.items(), reverse=True))


def _size(mix: ClassMix) -> int:
    return sum([count for _, count in mix])


def _class_counts(groups: Counter[ClassMix], num_classes: int) -> list[int]:
    counts = [0] * num_classes
    for mix, times in groups.items():
        for label, count in mix:
            counts[label] += count * times
    return counts


def _best_contents(
    stock: Counter[ClassMix], num_classes: int, num_folds: int, seed: int
) -> list[FoldContents]:
    """Assigns and trades, several times over if the classes cannot be spread perfectly."""
    totals = _class_counts(stock, num_classes)
    trades = _TRADES
    results = []
    for attempt in range(_ATTEMPTS):
        shuffle = seeded_hash(seed, f"attempt {attempt}") if attempt else None
        contents = _assign_greedily(stock, totals, num_folds, shuffle)
        counts = np.array([_class_counts(fold, num_classes) for fold in contents], np.int64)
        trades -= _trade_until_settled(contents, counts, trades)
        results.append((_imbalance(counts), attempt, contents))
        if _is_even(counts) or trades <= 0 or stock.total() > _TRADES:
            break
    return min(results)[2]


def _assign_greedily(
    stock: Counter[ClassMix], totals: list[int], num_folds: int, shuffle: bytes | None
) -> list[FoldContents]:
    """Gives each group, large ones first, to the fold that has least of its classes."""
    scale = max(totals) ** 2 * 1024
    weights = [scale // total**2 for total in totals]
    order = sorted(stock.elements(), key=_size, reverse=True)
    if shuffle is not None:
        noise = hashlib.shake_128(shuffle).digest(len(order))
        blurred = [(-_size(mix) * (32 + byte), mix) for mix, byte in zip(order, noise, strict=True)]
        order = [mix for _, mix in sorted(blurred)]
    contents: list[FoldContents] = [Counter() for _ in range(num_folds)]
    counts = [[0] * len(totals) for _ in range(num_folds)]
    sizes = [0] * num_folds
    for mix, run in itertools.groupby(order):
        step = sum(count * count * weights[label] for label, count in mix)
        costs = [sum(held[label] * n * weights[label] for label, n in mix) for held in counts]
        for _ in run:
            *_, fold = min(zip(costs, sizes, range(num_folds), strict=True))
            contents[fold][mix] += 1
            costs[fold] += step
            for label, count in mix:
                counts[fold][label] += count
                sizes[fold] += count
    return contents


def _is_even(counts: np.ndarray) -> bool:
    """Whether no class, and no fold's size, differs by more than one between the folds."""
    return bool(np.ptp(counts, axis=0).max() <= 1 and np.ptp(counts.sum(axis=1)) <= 1)


def _deviations(squares: np.ndarray, totals: np.ndarray, num_folds: int) -> np.ndarray:
    """scikit-learn's measure, scaled to whole numbers: the deviation of each class's shares.

    `squares` holds each class's sum of squared counts. IEEE 754 fixes every bit of a root and of a
    quotient.
    """
    return (np.sqrt(num_folds * squares - totals**2) * 2.0**40 / totals).astype(np.int64)


def _imbalance(counts: np.ndarray) -> tuple[int, int]:
    """How uneven the folds are: in their classes, and then in their sizes."""
    by_class = _deviations((counts**2).sum(axis=0), counts.sum(axis=0), len(counts))
    return int(by_class.sum()), int((counts.sum(axis=1) ** 2).sum())


def _trade_until_settled(contents: list[FoldContents], counts: np.ndarray, limit: int) -> int:
    """Lets pairs of folds trade groups while that helps. Returns how often a pair looked."""
    offers = [_Offers(fold) for fold in contents]
    looks = 0
    settled = False
    while not settled and not _is_even(counts):
        settled = True
        for a, b in itertools.combinations(range(len(contents)), 2):
            if looks >= limit:
                return looks
            if _is_even(counts[[a, b]]):
                continue
            looks += 1
            give, take = _best_trade(counts, counts[b] - counts[a], offers[a], offers[b])
            if give or take:
                settled = False
                given, taken = offers[a].bundle(give), offers[b].bundle(take)
                for source, target, groups in ((a, b, given), (b, a, taken)):
                    _move(groups, source, target, contents, counts)
                offers[a], offers[b] = _Offers(contents[a]), _Offers(contents[b])
    return looks


def _move(
    groups: Counter[ClassMix],
    source: int,
    target: int,
    contents: list[FoldContents],
    counts: np.ndarray,
) -> None:
    for mix, times in groups.items():
        contents[target][mix] += times
        contents[source][mix] -= times
        if not contents[source][mix]:
            del contents[source][mix]
        for label, count in mix:
            counts[source, label] -= count * times
            counts[target, label] += count * times


def _best_trade(
    counts: np.ndarray, gap: np.ndarray, gives: _Offers, takes: _Offers
) -> tuple[int, int]:
    """The two offers whose exchange evens the folds most.

    `gap` is the taking fold less the giving one. Trade (0, 0) moves nothing and wins a tie.
    """
    squares, totals = (counts**2).sum(axis=0), counts.sum(axis=0)
    before = _deviations(squares, totals, len(counts))

    def change(labels: np.ndarray, moved: np.ndarray) -> np.ndarray:
        after = squares[labels] + 2 * moved * (moved + gap[labels])
        return _deviations(after, totals[labels], len(counts)) - before[labels]

    given, taken = change(gives.labels, gives.counts), change(takes.labels, -takes.counts)
    give_changes, take_changes = gives.sum_by_offer(given), takes.sum_by_offer(taken)

    def overlap(g: np.ndarray, t: np.ndarray) -> np.ndarray:
        """The two halves of a trade add up, except in the classes that both hold."""
        return change(gives.labels[g], gives.counts[g] - takes.counts[t]) - given[g] - taken[t]

    def best_of(give: np.ndarray, take: np.ndarray, changes: np.ndarray) -> tuple[int, int]:
        give, take = give[changes == changes.min()], take[changes == changes.min()]
        size_gaps = np.abs(gap.sum() + 2 * (gives.sizes[give] - takes.sizes[take]))
        best = np.lexsort((give, take, size_gaps))[0]
        return int(give[best]), int(take[best])

    give, take = np.arange(len(give_changes)), np.arange(len(take_changes))
    g, t = np.arange(len(given)), np.arange(len(taken))
    if len(give) * len(take) > _MOST_PAIRS:  # They grow as classes by classes.
        give, take = gives.contenders(give_changes, takes), takes.contenders(take_changes, gives)
        g, t = gives.same_whole_classes(takes)
        if len(g):
            swap = best_of(gives.offers[g], takes.offers[t], given[g] + taken[t] + overlap(g, t))
            give, take = np.union1d(give, swap[:1]), np.union1d(take, swap[1:])
        g = np.flatnonzero(np.isin(gives.offers, give))
        t = np.flatnonzero(np.isin(takes.offers, take))
    changes = take_changes[take, None] + give_changes[give]
    in_t, in_g = np.nonzero(takes.labels[t, None] == gives.labels[g])
    g, t = g[in_g], t[in_t]
    places = np.searchsorted(take, takes.offers[t]), np.searchsorted(give, gives.offers[g])
    np.add.at(changes, places, overlap(g, t))
    t, g = np.nonzero(changes == changes.min())
    return best_of(give[g], take[t], changes[t, g])


class _Offers:
    """What a fold can put into a trade: nothing, one to three small groups, or a whole class.

    `offers`, `labels` and `counts` form a table with a row for each class of each offer.
    """

    def __init__(self, fold: FoldContents) -> None:
        mixes = [
            mix for _, mix in heapq.nsmallest(_OFFERS, zip(map(_size, fold), fold, strict=True))
        ]
        small: dict[ClassMix, tuple[ClassMix, ...]] = {(): ()}
        for bundle in itertools.chain.from_iterable(
            itertools.combinations_with_replacement(mixes, size) for size in (1, 2, 3)
        ):
            if len(small) > _OFFERS:
                break
            if all(bundle.count(mix) <= fold[mix] for mix in bundle):
                small.setdefault(_merge(itertools.chain(*bundle)), bundle)
        pure: dict[int, dict[ClassMix, int]] = defaultdict(dict)
        for mix, times in fold.items():
            if len(mix) == 1:
                pure[mix[0][0]][mix] = times
        rows = [(offer, *part) for offer, mix in enumerate(small) for part in mix]
        self._bundles: list[Iterable[ClassMix]] = list(small.values())
        self._small_offers, self._small_rows = len(small), len(rows)
        for label in sorted(pure, reverse=True):
            count = sum([mix[0][1] * times for mix, times in pure[label].items()])
            rows.append((len(self._bundles), label, count))
            self._bundles.append(pure[label])
        self.offers, self.labels, self.counts = np.array(rows, np.int64).T.copy()
        self.sizes = self.sum_by_offer(self.counts)

    def contenders(self, changes: np.ndarray, other: _Offers) -> np.ndarray:
        """The offers that may be in the best trade with `other`, but for swaps within one class.

        A whole class meets one of the other's at most. So two of the best of each size are enough,
        beside those that the other's small offers hold.
        """
        whole = self.offers[self._small_rows :]
        is_met = np.isin(self.labels[self._small_rows :], other.labels[: other._small_rows])
        rest = whole[~is_met]
        if len(rest) > 2:
            rest = rest[changes[rest] <= np.partition(changes[rest], 1)[1]]
            rest = rest[np.lexsort((rest, self.sizes[rest], changes[rest]))]
            keys = np.stack([self.sizes[rest], changes[rest]], axis=1)
            rest = np.append(rest[:2], rest[2:][(keys[2:] != keys[:-2]).any(axis=1)])
        return np.sort(np.concatenate([np.arange(self._small_offers), whole[is_met], rest]))

    def same_whole_classes(self, other: _Offers) -> tuple[np.ndarray, np.ndarray]:
        """The rows of each, for the classes that both offer whole."""
        own, others = self.labels[self._small_rows :], other.labels[other._small_rows :]
        _, rows, other_rows = np.intersect1d(own, others, assume_unique=True, return_indices=True)
        return rows + self._small_rows, other_rows + other._small_rows

    def bundle(self, offer: int) -> Counter[ClassMix]:
        return Counter(self._bundles[offer])

    def sum_by_offer(self, values: np.ndarray) -> np.ndarray:
        sums = np.zeros(len(self._bundles), np.int64)
        np.add.at(sums, self.offers, values)
        return sums
