"""Stratified folds that keep groups whole.

Only hashes and exact arithmetic decide, so the folds are the same on every machine.
"""

from __future__ import annotations

import hashlib
import itertools
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence

import numpy as np

from sartorius_cassava_datasets.errors import DataError, UsageError

Kind = tuple[int, ...]
"""A group's number of images in each class. Groups of one kind are interchangeable."""

Plan = list[Counter[Kind]]
"""For each fold, how many groups of each kind it takes."""

_ATTEMPTS = 24
_TRADES = 1500  # How many times, in all attempts together, two folds may look for a trade.
_OFFERS = 40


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
    if num_folds < 2:
        raise UsageError(f"Cross-validation needs at least 2 folds, not {num_folds}.")
    by_kind = _groups_by_kind(ids, classes, groups, seed)
    stock = Counter({kind: len(by_kind[kind]) for kind in sorted(by_kind)})
    if stock.total() < num_folds:
        raise DataError(
            f"Cannot make {num_folds} folds: there are fewer groups ({stock.total()}, from "
            f"{len(ids)} images) than folds, and a group of related images is never split. "
            "Ask for fewer with --num-folds (num_folds= in Python), or add images."
        )
    plan = _best_plan(stock, num_folds, seed)
    names = sorted(range(num_folds), key=lambda fold: _hash(seed, f"fold {fold}"))
    folds = [0] * len(ids)
    for kind, members in by_kind.items():
        # Each fold takes a run of the shuffled groups, so one image more or less moves few others.
        seats = (name for name, fold in zip(names, plan, strict=True) for _ in range(fold[kind]))
        for name, group in zip(seats, members, strict=True):
            for image in group:
                folds[image] = name
    return folds


def _hash(seed: int, text: str) -> bytes:
    return hashlib.sha256(f"{seed}:{text}".encode(errors="surrogatepass")).digest()


def _groups_by_kind(
    ids: Sequence[str], classes: Sequence[int], groups: Sequence[Hashable], seed: int
) -> dict[Kind, list[list[int]]]:
    """The positions of each group's images; the groups of a kind are in the seed's order."""
    members = defaultdict(list)
    for image, group in enumerate(groups):
        members[group].append(image)
    labels = sorted(set(classes))
    by_kind = defaultdict(list)
    for images in sorted(members.values(), key=lambda g: _hash(seed, min(ids[i] for i in g))):
        by_kind[tuple(map([classes[i] for i in images].count, labels))].append(images)
    return by_kind


def _best_plan(stock: Counter[Kind], num_folds: int, seed: int) -> Plan:
    """Deals and trades, several times over if the classes cannot be spread perfectly."""
    trades = _TRADES
    results = []
    for attempt in range(_ATTEMPTS):
        plan = _deal(stock, num_folds, _hash(seed, f"attempt {attempt}") if attempt else None)
        counts = np.array([_class_counts(fold) for fold in plan])
        trades -= _trade_until_settled(plan, counts, trades)
        results.append((_imbalance(counts), attempt, plan))
        if _is_even(counts) or trades <= 0 or stock.total() > _TRADES:
            break
    return min(results)[2]


def _deal(stock: Counter[Kind], num_folds: int, shuffle: bytes | None) -> Plan:
    """Gives each group, large ones first, to the fold that has least of its classes."""
    totals = _class_counts(stock).tolist()
    weights = [max(totals) ** 2 * 1024 // total**2 for total in totals]
    order = sorted(stock.elements(), key=sum, reverse=True)
    if shuffle is not None:
        noise = hashlib.shake_128(shuffle).digest(len(order))
        blurred = [
            (-sum(kind) * (32 + byte), kind) for kind, byte in zip(order, noise, strict=True)
        ]
        order = [kind for _, kind in sorted(blurred)]
    plan: Plan = [Counter() for _ in range(num_folds)]
    counts = [[0] * len(totals) for _ in range(num_folds)]
    sizes = [0] * num_folds
    for kind, run in itertools.groupby(order):
        parts = [(label, count) for label, count in enumerate(kind) if count]
        step = sum(count * count * weights[label] for label, count in parts)
        costs = [sum(held[label] * n * weights[label] for label, n in parts) for held in counts]
        for _ in run:
            *_, fold = min(zip(costs, sizes, range(num_folds), strict=True))
            plan[fold][kind] += 1
            costs[fold] += step
            sizes[fold] += sum(kind)
            for label, count in parts:
                counts[fold][label] += count
    return plan


def _class_counts(groups: Counter[Kind]) -> np.ndarray:
    return np.array(list(groups.values()), np.int64) @ np.array(list(groups), np.int64)


def _is_even(counts: np.ndarray) -> bool:
    return bool(np.ptp(counts, axis=0).max() <= 1 and np.ptp(counts.sum(axis=1)) <= 1)


def _class_imbalance(squares: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """scikit-learn's measure, scaled: the deviation of a class's shares, summed over classes.

    `squares` holds each class's sum of squared counts. IEEE 754 fixes every bit of a root and of a
    quotient, and the sum is of integers.
    """
    totals = counts.sum(axis=0)
    deviations = np.sqrt(len(counts) * squares - totals**2) * 2.0**40 / totals
    return deviations.astype(np.int64).sum(axis=-1)


def _imbalance(counts: np.ndarray) -> tuple[int, int]:
    """Of the classes, then of the sizes."""
    by_class = _class_imbalance((counts**2).sum(axis=0), counts)
    return int(by_class), int((counts.sum(axis=1) ** 2).sum())


def _trade_until_settled(plan: Plan, counts: np.ndarray, limit: int) -> int:
    """Lets pairs of folds trade groups while that helps. Returns how often a pair looked."""
    offers = [_Offers(fold) for fold in plan]
    looks = 0
    settled = False
    while not settled and not _is_even(counts):
        settled = True
        for a, b in itertools.combinations(range(len(plan)), 2):
            if looks >= limit:
                return looks
            if _is_even(counts[[a, b]]):
                continue
            looks += 1
            give, take = _best_trade(counts, a, b, offers[a].counts - offers[b].counts[:, None])
            if give or take:
                settled = False
                given, taken = offers[a].bundles[give], offers[b].bundles[take]
                for fold, lost, won in ((a, given, taken), (b, taken, given)):
                    plan[fold] = plan[fold] - lost + won
                    counts[fold] = _class_counts(plan[fold])
                    offers[fold] = _Offers(plan[fold])
    return looks


def _best_trade(counts: np.ndarray, a: int, b: int, moved: np.ndarray) -> tuple[int, int]:
    """`moved[take, give]` goes from fold a to b. Trade (0, 0) moves nothing and wins a tie."""
    gap = counts[b] - counts[a]
    by_class = _class_imbalance((counts**2).sum(axis=0) + 2 * moved * (moved + gap), counts)
    takes, gives = np.nonzero(by_class == by_class.min())
    best = np.abs(gap.sum() + 2 * moved[takes, gives].sum(axis=1)).argmin()
    return int(gives[best]), int(takes[best])


class _Offers:
    """What a fold can put into a trade: nothing, a whole class, or one to three small groups."""

    def __init__(self, fold: Counter[Kind]) -> None:
        kinds = sorted(fold, key=lambda kind: (sum(kind), kind))[:_OFFERS]
        nothing = (0,) * len(kinds[0])
        found: dict[Kind, tuple[Kind, ...]] = {nothing: ()}
        for bundle in itertools.chain.from_iterable(
            itertools.combinations_with_replacement(kinds, size) for size in (1, 2, 3)
        ):
            if len(found) > _OFFERS:
                break
            if all(bundle.count(kind) <= fold[kind] for kind in bundle):
                found.setdefault(tuple(map(sum, zip(*bundle, strict=True))), bundle)
        self.bundles = [Counter(bundle) for bundle in found.values()]
        counts = list(found)
        for label in range(len(nothing)):
            if pure := Counter({kind: n for kind, n in fold.items() if kind[label] == sum(kind)}):
                self.bundles.append(pure)
                counts.append(tuple(_class_counts(pure)))
        self.counts = np.array(counts, np.int64)
