"""Which images belong together, and what follows from that."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from sartorius_cassava_datasets.folds import prepared_duplicates
from sartorius_cassava_datasets.graphs import join_groups
from sartorius_cassava_datasets.store.configs import fold_of
from sartorius_cassava_datasets.store.prepared import Prepared
from sartorius_cassava_datasets.tasks.protocols import Classifying, Drawn, Moved

Json = dict[str, Any]


def describe_image(prepared: Prepared, index: int) -> Json:
    row = prepared.examples[index]
    targets = {"targets": describe_targets(prepared, index)} if other_targets(prepared) else {}
    return {
        "image_id": row.image_id,
        "index": row.index,
        "split": row.split,
        "class": row.class_name or None,
        **targets,
    }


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


def find_relations(prepared: Prepared, group_key: str) -> Json:
    """The groups, and the sets of matching images that disagree or that reach into `test`."""
    rows, matches = prepared.examples, prepared.manifest.matches
    labelled = [fold_of(row.split) >= 0 for row in rows]
    within_folds = [m for m in matches if labelled[m["first"]] and labelled[m["second"]]]
    lookalikes = join_groups(len(rows), ((m["first"], m["second"]) for m in matches))

    groups = []
    for found in _sets(prepared, [row.group for row in rows], within_folds):
        indexes = [image["index"] for image in found["images"]]
        if len({lookalikes[index] for index in indexes}) > 1:
            found["reasons"].append(f"same {group_key}")
        groups.append({"group": rows[indexes[0]].group, **found})
    matching = _sets(prepared, lookalikes, matches)
    return {
        "groups": groups,
        "separated_groups": [group for group in groups if _differ(group["images"], "split")],
        "conflicting_labels": [
            found for found in matching if _differ(found["images"], "class", "targets")
        ],
        "test_matches": [
            found
            for found in matching
            if len({labelled[image["index"]] for image in found["images"]}) > 1
        ],
    }


def find_wide_matches(prepared: Prepared) -> list[Json]:
    """The sets of copies, each with a labelled image, that the build did not already join."""
    rows, firsts = prepared.examples, dict[int, int]()
    known = [(firsts.setdefault(r.group, r.index), r.index) for r in rows if r.group >= 0]
    known += [(match["first"], match["second"]) for match in prepared.manifest.matches]
    joined = join_groups(len(rows), known)
    matches = [vars(match) for match in prepared_duplicates.find_copies([prepared], save=False)]
    copies = join_groups(len(rows), ((match["first"], match["second"]) for match in matches))
    return [
        {
            **found,
            "spans_folds": _differ(found["images"], "split"),
            "conflicting": _differ(found["images"], "class", "targets"),
        }
        for found in _sets(prepared, copies, matches)
        if len({joined[image["index"]] for image in found["images"]}) > 1
        and any(fold_of(image["split"]) >= 0 for image in found["images"])
    ]


def _differ(images: Iterable[Json], *keys: str) -> bool:
    return len({tuple(map(i.get, keys)) for i in images if fold_of(i["split"]) >= 0}) > 1


def facts(image: Json) -> list[str]:
    return [text for text in (image["class"], image.get("targets"), image["split"]) if text]


def _sets(
    prepared: Prepared, labels: Sequence[int], matches: Sequence[Mapping[str, Any]]
) -> list[Json]:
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
