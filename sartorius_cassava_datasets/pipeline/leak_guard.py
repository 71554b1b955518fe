"""The guard that every training example passes: it has truth, and leaks nothing held out."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from sartorius_cassava_datasets.errors import UsageError, warn
from sartorius_cassava_datasets.io.table_values import quoted
from sartorius_cassava_datasets.pipeline import related_images
from sartorius_cassava_datasets.store.configs import HOLDOUT, fold_of
from sartorius_cassava_datasets.store.manifest import ExampleRow
from sartorius_cassava_datasets.store.prepared import Prepared
from sartorius_cassava_datasets.tasks.protocols.batching import Batched
from sartorius_cassava_datasets.tasks.protocols.storing import Classifying
from sartorius_cassava_datasets.tasks.task import Task
from sartorius_cassava_datasets.wording import counted, listed


def left_out_of_training(
    prepared: Prepared, split: Any, tasks: Sequence[Task] | None = None
) -> frozenset[int]:
    """The indexes of the split's images that must not be trained on. It warns of their number.

    `tasks` are the targets to be learnt, by default the dataset's usual ones.
    """
    if prepared.schema is None:  # Imported records have no folds, groups or ids.
        return frozenset()
    rows = prepared.rows(split)
    tasks = prepared.schema.usual_tasks if tasks is None else tasks
    lacking = without_truth(prepared, split, tasks)
    [leaking] = find_leaks([prepared], [{row.index for row in rows} - lacking], {})
    return frozenset(lacking | leaking)


def without_truth(prepared: Prepared, split: Any, tasks: Sequence[Task]) -> frozenset[int]:
    """The indexes of the split's images whose targets are only blanks. Raises if that is all."""
    if prepared.schema is None:
        return frozenset()
    rows = prepared.rows(split)
    outside = (row for row in rows if row.group < 0)
    lacking = {row.index for row in outside if not all(has_truth(prepared, row, k) for k in tasks)}
    if lacking and all(row.index in lacking for row in rows):
        raise UsageError(
            f"No image in the split {str(split)!r} of {prepared.name} has truth: they are test or "
            "unlabelled images. Choose a split that has truth. scd.predict runs a model on these, "
            "and train_dataset(labels=) takes pseudo labels for them."
        )
    warn_of_missing_truth(prepared, lacking)
    return frozenset(lacking)


def has_truth(prepared: Prepared, row: ExampleRow, task: Task | None) -> bool:
    """An image outside the folds may have a class though it has no mask, or others have none."""
    if not isinstance(task, Classifying):
        return prepared.has_truth(row)
    # `class_name` is that of the first label, which an image with others may lack.
    first = prepared.schema.label if prepared.schema else None
    may_lack_first = isinstance(first, Batched) and first.has_gaps
    return bool(row.class_name) or (may_lack_first and prepared.has_truth(row))


def warn_of_missing_truth(prepared: Prepared, lacking: Collection[int]) -> None:
    if lacking:
        warn(f"Left out {counted(len(lacking), 'image')} of {prepared.name} without a target.")


def find_leaks(
    datasets: Sequence[Prepared], candidates: Sequence[set[int]], given_groups: Mapping[str, str]
) -> list[set[int]]:
    """Of each dataset's candidates for training, those related to an image that is held out.

    The first dataset is the one that is evaluated. Its folds and holdout are judged by what its
    build found, so they need no search, and stay the same whatever is added to them.
    """
    main = datasets[0]
    leaks: list[set[int]] = [set() for _ in datasets]
    if not (held_out := _held_out(main, candidates[0])):
        return leaks
    own = set() if main.manifest.settings.get("allow_leaks") else candidates[0]
    assigned = {index for index in own if related_images.is_assigned(main.examples[index])}
    if assigned:
        leaks[0] = _parted(main, assigned, held_out)
    added = [own - assigned, *candidates[1:]]
    if any(added):
        groups = related_images.groups_across(datasets, given_groups)
        forbidden = {groups[0][row.index] for row in held_out}
        for found, indexes, own_groups in zip(leaks, added, groups, strict=True):
            found.update(index for index in indexes if own_groups[index] in forbidden)
    for prepared, indexes, found in zip(datasets, candidates, leaks, strict=True):
        _report(main, prepared, indexes, found)
    if unchecked := added[0] - leaks[0]:
        _warn_of_unknown_groups(main, unchecked & related_images.without_group(main, given_groups))
    return leaks


def _warn_of_unknown_groups(main: Prepared, indexes: set[int]) -> None:
    if indexes and main.schema:
        ids = listed([quoted(main.examples[index].image_id) for index in sorted(indexes)], most=3)
        column = main.schema.traits.group
        warn(
            f"Training on {counted(len(indexes), 'image')} of {main.name} whose {column!r} is "
            f"unknown: {ids}. They are no near-duplicates of held-out images, but may share a "
            f"group with one. To have that checked, give `labels` a column {column!r}."
        )


def _held_out(main: Prepared, trained: set[int]) -> list[ExampleRow]:
    """The holdout, and the view's validation or else every fold, less what is asked to train."""
    fold = main.config.fold if main.config else None
    splits = {HOLDOUT, f"fold{fold}"}
    if fold is None:
        splits = {HOLDOUT, *(split for split in main.manifest.splits if fold_of(split) >= 0)}
    return [row for row in main.examples if row.split in splits and row.index not in trained]


def _parted(main: Prepared, trained: Iterable[int], held_out: Sequence[ExampleRow]) -> set[int]:
    """The images of folds and holdout whose group is also held out."""
    rows, groups = main.examples, related_images.groups_within(main)
    held_in: dict[int, set[str]] = {}
    for row in held_out:
        held_in.setdefault(groups[row.index], set()).add(row.split)
    parted = {index for index in trained if groups[index] in held_in}
    if main.config and main.config.fold is not None:
        return parted
    # Without a view, "fold1[:10]" asks for a few images, and not to validate on the rest of fold 1.
    return {index for index in parted if held_in[groups[index]] != {rows[index].split}}


def _report(main: Prepared, prepared: Prepared, candidates: set[int], leaks: set[int]) -> None:
    if not leaks:
        return
    ids = listed([quoted(prepared.examples[index].image_id) for index in sorted(leaks)], most=3)
    cause = f"a near-duplicate or a group in the validation or holdout of {main.full_name}: {ids}."
    if leaks == candidates:
        remedy = (
            "Train on another split, or build the dataset again with folds that keep its groups."
            if prepared is main
            else "Take it out of `extra`."
        )
        raise UsageError(
            f"No image of {prepared.full_name} is left to train on, since each has {cause} {remedy}"
        )
    warn(f"Left out {counted(len(leaks), 'image')} of {prepared.name} with {cause}")
