"""Stratified folds that keep groups whole."""

from __future__ import annotations

import hashlib
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence

from sartorius_cassava_datasets.errors import DataError


def assign_folds(
    ids: Sequence[str],
    classes: Sequence[int],
    groups: Sequence[Hashable],
    num_folds: int,
    seed: int,
) -> list[int]:
    """Gives each image a fold, whatever the order of the images."""
    members = defaultdict(list)
    for position, group in enumerate(groups):
        members[group].append(position)
    if len(members) < num_folds:
        raise DataError(
            f"Cannot make {num_folds} folds from {len(members)} groups of images. "
            "Ask for fewer folds with --num-folds (num_folds=), or add images."
        )

    def order(group: list[int]) -> tuple[int, bytes]:
        name = min(ids[i] for i in group)
        return -len(group), hashlib.sha256(f"{seed}:{name}".encode()).digest()

    held: list[Counter[int]] = [Counter() for _ in range(num_folds)]
    folds = [0] * len(ids)
    for group in sorted(members.values(), key=order):
        costs = [(sum(fold[classes[i]] for i in group), fold.total()) for fold in held]
        best = costs.index(min(costs))
        for i in group:
            folds[i] = best
            held[best][classes[i]] += 1
    return folds
