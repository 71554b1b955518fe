"""Folds for a revision of a dataset: what stays keeps its fold, so that scores stay comparable."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence

from sartorius_cassava_datasets.folds.seeded_order import shuffled_folds, shuffled_groups


def keep_folds(
    ids: Sequence[str],
    kept: Sequence[int | None],
    strata: Sequence[Sequence[int]],
    groups: Sequence[Hashable],
    num_folds: int,
    seed: int,
) -> list[int]:
    """Gives a fold to each image whose `kept` is None, and moves no other.

    A new image joins the fold that most of its group is in. A wholly new group goes where its
    strata are scarcest, large groups first.
    """
    folds, new_groups = [0] * len(ids), []
    stratum_counts: list[Counter[int]] = [Counter() for _ in range(num_folds)]
    sizes = [0] * num_folds

    def place(image: int, fold: int) -> None:
        folds[image] = fold
        stratum_counts[fold].update(strata[image])
        sizes[fold] += 1

    for group in shuffled_groups(ids, groups, num_folds, seed):
        votes = Counter(fold for image in group if (fold := kept[image]) is not None)
        if not votes:
            new_groups.append(group)
            continue
        usual = min(votes, key=lambda fold: (-votes[fold], fold))
        for image in group:
            fold = kept[image]
            place(image, usual if fold is None else fold)
    totals = Counter(stratum for own_strata in strata for stratum in own_strata)
    order = shuffled_folds(num_folds, seed)
    for group in sorted(new_groups, key=len, reverse=True):
        own_strata = [stratum for image in group for stratum in strata[image]]
        costs = [
            sum((stratum_counts[f][s] << 40) // totals[s] ** 2 for s in own_strata)
            for f in range(num_folds)
        ]
        fold = min(order, key=lambda fold: (costs[fold], sizes[fold]))
        for image in group:
            place(image, fold)
    return folds
