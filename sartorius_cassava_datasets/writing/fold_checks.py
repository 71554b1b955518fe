"""Checks that a validation score on a build's folds can be trusted."""

from __future__ import annotations

import collections
from collections.abc import Sequence

from sartorius_cassava_datasets.errors import DataError, Fault, warn
from sartorius_cassava_datasets.formats.table_values import quoted
from sartorius_cassava_datasets.graphs import join_groups
from sartorius_cassava_datasets.store.configs import HOLDOUT
from sartorius_cassava_datasets.store.manifest import ExampleRow, separated_groups
from sartorius_cassava_datasets.wording import counted, listed, span

_MOST_LISTED = 20
_LARGE_GROUP = 20
_ALLOW = "--allow-leaks (allow_leaks=True)"


def refuse_parted_groups(rows: Sequence[ExampleRow], cause: str, remedy: str) -> None:
    """`cause` names where the folds come from."""
    parted = separated_groups(rows)
    if parted:
        faults = [
            Fault(cause, listed([f"{quoted(r.image_id)} is in {r.split}" for r in group]), remedy)
            for group in parted[:_MOST_LISTED]
        ]
        raise DataError(
            f"The folds would part {counted(len(parted), 'set')} of images that belong together, "
            "as duplicates or by their group, so validation scores would be too high. Nothing was "
            f"written. To keep these folds all the same, pass {_ALLOW}.",
            faults,
        )


def refuse_leaky_holdout(
    rows: Sequence[ExampleRow],
    group_keys: Sequence[str],
    pairs: Sequence[tuple[int, int]],
    place: str,
) -> None:
    """`pairs` are the near-duplicates, by index. Every fold trains beside the holdout."""
    first_with_key: dict[str, int] = {}
    links = [(first_with_key.setdefault(key, n), n) for n, key in enumerate(group_keys) if key]
    counts = [row.group >= 0 or row.split == HOLDOUT for row in rows]
    groups = join_groups(
        len(rows), [(a, b) for a, b in (*pairs, *links) if counts[a] and counts[b]]
    )
    held_out = {groups[r.index]: r for r in rows if r.split == HOLDOUT}
    leaks = [row for row in rows if row.group >= 0 and groups[row.index] in held_out]
    if leaks:
        faults = [
            Fault(
                place,
                f"the training image {quoted(row.image_id)} belongs with "
                f"{quoted(held_out[groups[row.index]].image_id)} of the holdout",
                "Remove either, or --exclude it.",
                image_id=row.image_id,
            )
            for row in leaks
        ]
        raise DataError(
            f"The builder's validation split shares duplicates or groups with "
            f"{counted(len(leaks), 'training image')}, so its scores would be too high. Nothing "
            f"was written. To keep the splits all the same, pass {_ALLOW}.",
            faults,
        )


def warn_of_uneven_folds(rows: Sequence[ExampleRow]) -> None:
    """Scores stay honest, but a fold's own then rests on few images, or on one group."""
    in_folds = [row for row in rows if row.group >= 0]
    sizes = sorted(collections.Counter(row.split for row in in_folds).values())
    group, count = collections.Counter(row.group for row in in_folds).most_common(1)[0]
    if count >= _LARGE_GROUP and count > 2 * sizes[0] and sizes[-1] > 2 * sizes[0]:
        warn(
            f"The folds have {span(sizes[0], sizes[-1])} images, because {count:,} belong "
            f"together with {quoted(rows[group].image_id)}. `scd report` shows why. If they only "
            "look alike, pass --no-near-duplicates, or set Search(near_duplicates=False)."
        )
