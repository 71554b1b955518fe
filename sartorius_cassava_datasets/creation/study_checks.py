"""Checks the studies of a source: each image has one, and its images agree on their truth."""

from __future__ import annotations

import collections
from collections.abc import Sequence

from sartorius_cassava_datasets.creation.entries import Entry
from sartorius_cassava_datasets.errors import Fault
from sartorius_cassava_datasets.io.table_labels import group_key
from sartorius_cassava_datasets.io.table_values import quoted
from sartorius_cassava_datasets.io.tables import Row
from sartorius_cassava_datasets.wording import listed


def study_key(row: Row, per: Sequence[str]) -> tuple[str, ...]:
    """What the spellings of one study share."""
    return tuple(group_key(row[column]) for column in per)


def refuse_unknown_study(entry: Entry, per: Sequence[str], table: str) -> None:
    """Notes a fault unless the image's rows name its study."""
    image = quoted(entry.image_id)
    if not entry.rows and entry.is_valid:
        problem = f"there is no row for image {image}, so its study is not known"
        entry.faults.append(Fault(table, problem, "Add its row.", None, entry.image_id))
    for row in () if entry.is_unreadable else entry.rows[:1]:
        for column in per:
            if not group_key(row[column]):
                problem = f"in column {column!r}, {quoted(row[column])} names no study for {image}"
                entry.refuse(row, problem, "Fill it in.")


def refuse_disagreements(
    truths: Sequence[tuple[Entry, str]], per: Sequence[str], columns: Sequence[str]
) -> None:
    """Notes a fault for each image of a study whose truths differ, so that none is built."""
    studies: dict[tuple[str, ...], list[tuple[Entry, str]]] = collections.defaultdict(list)
    for entry, truth in truths:
        if entry.is_valid:
            studies[study_key(entry.rows[0], per)].append((entry, truth))
    for members in studies.values():
        first_with_truth = {truth: entry for entry, truth in reversed(members)}
        if len(first_with_truth) == 1:
            continue
        for entry, truth in members:
            other = next(e for text, e in first_with_truth.items() if text != truth)
            row, other_row = entry.rows[0], other.rows[0]
            study = listed([f"{column} {quoted(row[column])}" for column in per])
            differing = [c for c in columns if row[c] != other_row[c]]
            what = "the target differs from that"
            if differing and len(entry.rows) == 1:
                name = differing[0]
                what = f"{name!r} is {quoted(row[name])} here and {quoted(other_row[name])}"
            entry.refuse(
                row,
                f"the images of the study with {study} disagree: {what} in row {other_row.line}",
                "Correct one, or add the column that tells such studies apart to --per (per=).",
            )
