"""Facts about a split that a training loop needs. They come from the index, not the records."""

from __future__ import annotations

import collections
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from sartorius_cassava_datasets.builders.loading import open_builder
from sartorius_cassava_datasets.checks import whole_number
from sartorius_cassava_datasets.errors import DataWarning, UsageError
from sartorius_cassava_datasets.store.configs import fold_of

if TYPE_CHECKING:
    from sartorius_cassava_datasets.store.prepared import ExampleRow


def open_split(name: str, split: Any, data_dir: Any) -> tuple[Any, list[ExampleRow]]:
    """Returns the dataset's TFDS builder, and the split's examples in the order of its records."""
    if split is None or isinstance(split, list | tuple | dict):
        raise UsageError(f"split must be one expression, such as 'fold1+fold2', not {split!r}.")
    builder = open_builder(name, data_dir)
    rows = builder.prepared.rows(split)
    if not rows:
        raise UsageError(f"The split {split!r} of {name} has no examples.")
    return builder, rows


def warn_of_missing_truth(split: Any, rows: Sequence[ExampleRow]) -> None:
    """TFDS's "all" takes in the test and unlabeled images, whose empty masks look like truth."""
    lacking = sum(fold_of(row.split) < 0 for row in rows)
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
    builder, rows = open_split(name, split, data_dir)
    return dict(enumerate(even_weights(class_counts(builder, rows))))


def class_counts(builder: Any, rows: Sequence[ExampleRow]) -> list[int]:
    counts = collections.Counter(row.class_name for row in rows)
    if unknown := counts[""]:
        raise UsageError(
            f"Classes cannot be balanced: {unknown} of the examples have none. "
            "Choose a split without test or unlabeled images."
        )
    return [counts[name] for name in builder.prepared.competition.class_names]


def even_weights(counts: Sequence[int]) -> list[float]:
    present = sum(count > 0 for count in counts)
    return [sum(counts) / (present * count) if count else 0.0 for count in counts]
