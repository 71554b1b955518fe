"""Gives each image its index, group and split."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from sartorius_cassava_datasets.building.competition import TRAIN, Competition, Item
from sartorius_cassava_datasets.folds.similarity import find_matches, join_groups
from sartorius_cassava_datasets.store.manifest import ExampleRow
from sartorius_cassava_datasets.writing.encoding import Outcome


def match_images(competition: Competition, outcomes: Sequence[Outcome]) -> list[dict[str, Any]]:
    """The pairs that belong together, by index. Unlabelled images come last and take no part."""
    fingerprints = [outcome.fingerprint for outcome in outcomes if outcome.fingerprint]
    return [
        {"first": match.first, "second": match.second, "kind": match.kind, "score": match.score}
        for match in find_matches(fingerprints, same_field=competition.same_field)
    ]


def group_images(labelled: Sequence[Item], matches: Sequence[Mapping[str, Any]]) -> list[int]:
    """Joins matches and shared keys. A test image joins nothing, so it cannot change the folds."""
    pairs = [(m["first"], m["second"]) for m in matches if m["second"] < len(labelled)]
    by_key = collections.defaultdict(list)
    for index, item in enumerate(labelled):
        if item.group_key:
            by_key[item.group_key].append(index)
    for indexes in by_key.values():
        pairs += itertools.pairwise(indexes)
    return join_groups(len(labelled), pairs)


def example_rows(
    competition: Competition,
    items: Sequence[Item],
    outcomes: Sequence[Outcome],
    groups: Sequence[int],
    folds: Sequence[int],
) -> list[ExampleRow]:
    rows = []
    for index, (item, outcome) in enumerate(zip(items, outcomes, strict=True)):
        label = item.fields[competition.class_feature]
        class_name = competition.class_names[label] if label >= 0 else ""
        split, group = (
            (f"fold{folds[index]}", groups[index]) if item.kind == TRAIN else (item.kind, -1)
        )
        rows.append(ExampleRow(item.image_id, index, split, group, class_name, *outcome.size))
    return rows


def separated_groups(rows: Sequence[ExampleRow]) -> list[list[ExampleRow]]:
    """The groups whose images are in more than one fold."""
    members = collections.defaultdict(list)
    for row in rows:
        if row.group >= 0:
            members[row.group].append(row)
    return [group for group in members.values() if len({row.split for row in group}) > 1]
