"""The seed's order of groups and of folds, which no library version or row order changes."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Hashable, Sequence

from sartorius_cassava_datasets.errors import DataError, UsageError


def seeded_hash(seed: int, text: str) -> bytes:
    """A key that sorts texts in the seed's order."""
    return hashlib.sha256(f"{seed}:{text}".encode(errors="surrogatepass")).digest()


def shuffled_groups(
    ids: Sequence[str], groups: Sequence[Hashable], num_folds: int, seed: int
) -> list[list[int]]:
    """The positions of each group's images. There must be a group for every fold."""
    if num_folds < 2:
        raise UsageError(f"Cross-validation needs at least 2 folds, not {num_folds}.")
    members = defaultdict(list)
    for image, group in enumerate(groups):
        members[group].append(image)
    if len(members) < num_folds:
        remedy = (
            f"Ask for fewer with --num-folds {len(members)} (num_folds=), or add images."
            if len(members) > 1
            else "Group by a finer column, or by none with --no-group (group=False); or add "
            "images that are unlike these."
        )
        raise DataError(
            f"Cannot make {num_folds} folds: there are fewer groups ({len(members)}, from "
            f"{len(ids)} images) than folds, and a group of related images is never split. {remedy}"
        )
    return sorted(members.values(), key=lambda g: seeded_hash(seed, min(ids[i] for i in g)))


def shuffled_folds(num_folds: int, seed: int) -> list[int]:
    """The numbers of the folds, in the seed's order."""
    return sorted(range(num_folds), key=lambda fold: seeded_hash(seed, f"fold {fold}"))
