"""Facts about a split that a training loop needs. They come from the index, not the records."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from sartorius_cassava_datasets.builders.loading import open_dataset
from sartorius_cassava_datasets.checks import whole_number
from sartorius_cassava_datasets.errors import DataWarning, UsageError
from sartorius_cassava_datasets.feeding.contents import contents_of
from sartorius_cassava_datasets.kinds.label import Label
from sartorius_cassava_datasets.store.manifest import ExampleRow
from sartorius_cassava_datasets.store.prepared import Prepared


def open_split(name: str, split: Any, data_dir: Any) -> tuple[Prepared, list[ExampleRow]]:
    """Returns the dataset, and the split's examples in the order of its records."""
    if split is None or isinstance(split, list | tuple | dict):
        raise UsageError(f"split must be one expression, such as 'fold1+fold2', not {split!r}.")
    prepared = open_dataset(name, data_dir)
    rows = prepared.rows(split)
    if not rows:
        raise UsageError(f"The split {split!r} of {name} has no examples.")
    return prepared, rows


def warn_of_missing_truth(prepared: Prepared, split: Any, rows: Sequence[ExampleRow]) -> None:
    """TFDS's "all" takes in the test and unlabeled images, whose empty masks look like truth."""
    lacking = sum(not prepared.has_truth(row) for row in rows)
    if 0 < lacking < len(rows):
        warnings.warn(
            f"{lacking} of the {len(rows)} examples in the split {split!r} are test or unlabeled "
            "images, so their masks are empty and their labels may be -1. For the labelled images "
            "alone, use 'train+validation', or join the folds with '+'.",
            DataWarning,
            stacklevel=3,
        )


def steps_per_epoch(
    name: str, *, batch_size: int, split: Any = "train", data_dir: Any = None
) -> int:
    """The number of whole global batches in the split, and at least 1; the same on every host."""
    batch_size = whole_number("batch_size", batch_size, 1)
    return max(1, len(open_split(name, split, data_dir)[1]) // batch_size)


def class_weights(name: str, *, split: Any = "train", data_dir: Any = None) -> dict[int, float]:
    """Weights under which every class counts alike, as Keras's `class_weight` takes them.

    They average 1 over the split's examples. A class that the split lacks gets 0.
    """
    prepared, rows = open_split(name, split, data_dir)
    label = label_of(prepared)
    return dict(enumerate(even_weights(class_counts(classes_of(prepared, rows, label), label))))


def label_of(prepared: Prepared) -> Label:
    if (label := contents_of(prepared).schema.label) is None:
        raise UsageError(
            f"Classes cannot be balanced: the images of {prepared.name} do not have one each."
        )
    return label


def stored_key(prepared: Prepared, feature: str) -> str:
    return (contents_of(prepared).stored_keys or {}).get(feature, feature)


def classes_of(prepared: Prepared, rows: Sequence[ExampleRow], label: Label) -> list[int]:
    if prepared.schema is None:  # Only the records of an import have its classes.
        key = stored_key(prepared, "label")
        classes = [int(prepared.read(row.index, [key])[key]) for row in rows]
    else:
        numbers = {name: number for number, name in enumerate(label.names)}
        classes = [numbers.get(row.class_name, -1) for row in rows]
    if unknown := classes.count(-1):
        raise UsageError(
            f"Classes cannot be balanced: {unknown} of the examples have none. "
            "Choose a split without test or unlabeled images."
        )
    return classes


def class_counts(classes: Sequence[int], label: Label) -> list[int]:
    return np.bincount(classes, minlength=len(label.names)).tolist()


def even_weights(counts: Sequence[float]) -> list[float]:
    present = sum(count > 0 for count in counts)
    return [sum(counts) / (present * count) if count else 0.0 for count in counts]
