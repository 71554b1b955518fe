"""Which images belong together, and what follows from that."""

from __future__ import annotations

import collections
from collections.abc import Mapping, Sequence
from typing import Any

from sartorius_cassava_datasets.folds import prepared_duplicates
from sartorius_cassava_datasets.graphs import join_groups
from sartorius_cassava_datasets.reports.finding_types import (
    ImageEntry,
    ImageSet,
    Relations,
)
from sartorius_cassava_datasets.store.configs import fold_of
from sartorius_cassava_datasets.store.prepared import Prepared
from sartorius_cassava_datasets.tasks.protocols.reporting import Drawn
from sartorius_cassava_datasets.tasks.protocols.storing import Classifying, Moved


def describe_image(prepared: Prepared, index: int) -> ImageEntry:
    """An image's entry in the findings."""
    row = prepared.examples[index]
    image: ImageEntry = {
        "image_id": row.image_id,
        "index": row.index,
        "split": row.split,
        "class": row.class_name or None,
    }
    if other_targets(prepared):
        image["targets"] = describe_targets(prepared, index)
    return image


def facts(image: ImageEntry) -> list[str]:
    """What a caption says of an image: its class, other targets and split."""
    return [text for text in (image["class"], image.get("targets"), image["split"]) if text]


def describe_targets(prepared: Prepared, index: int) -> str:
    """An image's targets in words, but for its class and its masks."""
    tasks = other_targets(prepared)
    if not tasks or not prepared.has_truth(prepared.examples[index]):
        return ""
    values = prepared.read(index, [name for task in tasks for name in task.drawn_features])
    return "; ".join(filter(None, (task.caption(values) for task in tasks)))


def other_targets(prepared: Prepared) -> list[Drawn]:
    """The tasks that the table of examples does not hold, and that no picture shows."""
    tasks = prepared.schema.tasks if prepared.schema else ()
    return [task for task in Drawn.among(tasks) if not isinstance(task, Moved | Classifying)]


def find_relations(prepared: Prepared, group_key: str) -> Relations:
    """The groups, and the sets of matching images that disagree or that reach into `test`."""
    rows, matches = prepared.examples, prepared.manifest.matches
    labelled = [fold_of(row.split) >= 0 for row in rows]
    within_folds = [m for m in matches if labelled[m["first"]] and labelled[m["second"]]]
    duplicate_of = join_groups(len(rows), ((m["first"], m["second"]) for m in matches))

    groups: list[ImageSet] = []
    for image_set in _image_sets(prepared, [row.group for row in rows], within_folds):
        indexes = [image["index"] for image in image_set["images"]]
        if len({duplicate_of[index] for index in indexes}) > 1:
            image_set["reasons"].append(f"same {group_key}")
        groups.append({"group": rows[indexes[0]].group, **image_set})
    matching = _image_sets(prepared, duplicate_of, matches)
    return {
        "groups": groups,
        "separated_groups": [group for group in groups if _spans_folds(group)],
        "conflicting_labels": [image_set for image_set in matching if _has_conflict(image_set)],
        "test_matches": [
            image_set
            for image_set in matching
            if len({labelled[image["index"]] for image in image_set["images"]}) > 1
        ],
    }


def find_wide_matches(prepared: Prepared) -> list[ImageSet]:
    """The sets of copies, each with a labelled image, that the build did not already join."""
    rows = prepared.examples
    first_of_group: dict[int, int] = {}
    known = [
        (first_of_group.setdefault(row.group, row.index), row.index)
        for row in rows
        if row.group >= 0
    ]
    known += [(match["first"], match["second"]) for match in prepared.manifest.matches]
    joined = join_groups(len(rows), known)
    matches = [vars(match) for match in prepared_duplicates.find_copies([prepared], save=False)]
    copies = join_groups(len(rows), ((match["first"], match["second"]) for match in matches))
    new_sets = []
    for image_set in _image_sets(prepared, copies, matches):
        is_new = len({joined[image["index"]] for image in image_set["images"]}) > 1
        if is_new and _labelled(image_set):
            image_set["spans_folds"] = _spans_folds(image_set)
            image_set["conflicting"] = _has_conflict(image_set)
            new_sets.append(image_set)
    return new_sets


def _labelled(image_set: ImageSet) -> list[ImageEntry]:
    return [image for image in image_set["images"] if fold_of(image["split"]) >= 0]


def _spans_folds(image_set: ImageSet) -> bool:
    return len({image["split"] for image in _labelled(image_set)}) > 1


def _has_conflict(image_set: ImageSet) -> bool:
    return len({(image["class"], image.get("targets")) for image in _labelled(image_set)}) > 1


def _image_sets(
    prepared: Prepared, labels: Sequence[int], matches: Sequence[Mapping[str, Any]]
) -> list[ImageSet]:
    """Each label that two or more images have, with those images and their matches."""
    members, links = collections.defaultdict(list), collections.defaultdict(list)
    for index, label in enumerate(labels):
        members[label].append(index)
    for match in matches:
        links[labels[match["first"]]].append(dict(match))
    return [
        {
            "images": [describe_image(prepared, index) for index in indexes],
            "reasons": sorted({match["kind"] for match in links[label]}),
            "matches": links[label],
        }
        for label, indexes in members.items()
        if label >= 0 and len(indexes) > 1
    ]
