"""Facts about a split that a training loop needs. They come from the index, not the records."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sartorius_cassava_datasets.builder.by_name import open_dataset
from sartorius_cassava_datasets.checks import one_of, whole_number
from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.pipeline import leak_guard
from sartorius_cassava_datasets.pipeline.contents import contents_of
from sartorius_cassava_datasets.pipeline.feed import Feed, make_feed
from sartorius_cassava_datasets.pipeline.mixture import make_mixture
from sartorius_cassava_datasets.pipeline.preprocess import Preprocess
from sartorius_cassava_datasets.pipeline.stored_columns import read_columns
from sartorius_cassava_datasets.store.manifest import ExampleRow
from sartorius_cassava_datasets.store.prepared import Prepared
from sartorius_cassava_datasets.tasks.protocols.batching import Batched
from sartorius_cassava_datasets.tasks.protocols.storing import Classifying
from sartorius_cassava_datasets.tasks.task import Task


def open_split(name: str, split: Any, data_dir: Any) -> tuple[Prepared, list[ExampleRow]]:
    """Returns the dataset, and the split's examples in the order of its records."""
    if split is None or isinstance(split, list | tuple | dict):
        raise UsageError(f"split must be one expression, such as 'fold1+fold2', not {split!r}.")
    prepared = open_dataset(name, data_dir)
    rows = prepared.rows(split)
    if not rows:
        raise UsageError(f"The split {split!r} of {name} has no examples.")
    return prepared, rows


def needed_tasks(feed: Feed) -> list[Task]:
    """Those whose truth a training example must have."""
    if feed.balanced and feed.balanced not in feed.tasks:
        return [*feed.tasks, feed.balanced]
    return list(feed.tasks)


def steps_per_epoch(
    name: str,
    *,
    batch_size: int,
    split: Any = "train",
    data_dir: Any = None,
    preprocess: Preprocess | None = None,
    extra: Mapping[str, Any] | None = None,
    labels: Any = None,
) -> int:
    """The number of whole global batches that `train_dataset` makes of the split, and at least 1.

    It is the same on every host. With `extra`, an epoch holds every image of every dataset.
    """
    batch_size = whole_number("batch_size", batch_size, 1)
    prepared, rows = open_split(name, split, data_dir)
    tasks = _trained_tasks(prepared, preprocess)
    if extra or labels is not None:
        count = make_mixture(prepared, split, extra, labels, tasks, data_dir).length
    else:
        left_out = leak_guard.left_out_of_training(prepared, split, tasks)
        count = sum(row.index not in left_out for row in rows)
    return max(1, count // batch_size)


def class_weights(
    name: str,
    *,
    split: Any = "train",
    data_dir: Any = None,
    preprocess: Preprocess | None = None,
    extra: Mapping[str, Any] | None = None,
    labels: Any = None,
    target: str | None = None,
) -> dict[int, float]:
    """Weights under which every class counts alike, as Keras's `class_weight` takes them.

    They average 1 over the examples that `train_dataset` gives. A class that has none gets 0.
    Where several labels are trained on, `target` names one.
    """
    prepared, rows = open_split(name, split, data_dir)
    tasks = _trained_tasks(prepared, preprocess)
    choices = {task.key: task for task in Classifying.among(tasks) or [label_of(prepared)]}
    if target is not None or len(choices) > 1:
        one_of("target", target, choices)
    label = choices[target or next(iter(choices))]
    if label not in tasks:
        tasks = [*tasks, label]
    if extra or labels is not None:
        mixture = make_mixture(prepared, split, extra, labels, tasks, data_dir)
        return dict(enumerate(even_weights(mixture.class_shares(label))))
    left_out = leak_guard.left_out_of_training(prepared, split, tasks)
    classes = classes_of(prepared, [row for row in rows if row.index not in left_out], label)
    return dict(enumerate(even_weights(class_counts(classes, label))))


def _trained_tasks(prepared: Prepared, preprocess: Preprocess | None) -> list[Task]:
    if preprocess is not None:
        return needed_tasks(make_feed(contents_of(prepared), preprocess, training=True))
    return prepared.schema.usual_tasks if prepared.schema else []


def label_of(prepared: Prepared) -> Classifying:
    if (label := contents_of(prepared).schema.label) is None:
        raise UsageError(
            f"Classes cannot be balanced: the images of {prepared.name} do not have one each."
        )
    return label


def stored_key(prepared: Prepared, feature: str) -> str:
    return (contents_of(prepared).stored_keys or {}).get(feature, feature)


def classes_of(prepared: Prepared, rows: Sequence[ExampleRow], label: Classifying) -> list[int]:
    if prepared.schema is None:  # Only the records of an import have its classes.
        key = stored_key(prepared, "label")
        classes = [int(prepared.read(row.index, [key])[key]) for row in rows]
    elif prepared.schema.label and label.feature != prepared.schema.label.feature:
        column = read_columns(prepared, [label.feature])[label.feature]
        classes = column[[row.index for row in rows]].tolist()
    else:  # The table of examples has the first label.
        numbers = {name: number for number, name in enumerate(label.names)}
        classes = [numbers.get(row.class_name, -1) for row in rows]
    may_lack = isinstance(label, Batched) and label.has_gaps
    if not may_lack and (unknown := classes.count(-1)):
        raise UsageError(
            f"Classes cannot be balanced: {unknown} of the examples have none. "
            "Choose a split without test or unlabeled images."
        )
    return classes


def class_counts(classes: Sequence[int], label: Classifying) -> list[int]:
    """Missing labels count for nothing."""
    return np.bincount([n for n in classes if n >= 0], minlength=len(label.names)).tolist()


def even_weights(counts: Sequence[float]) -> list[float]:
    present, total = sum(count > 0 for count in counts), sum(counts)
    return [total / (present * count) if count else 0.0 for count in counts]
