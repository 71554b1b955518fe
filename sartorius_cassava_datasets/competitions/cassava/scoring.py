"""Cassava's metric, accuracy, and its submissions: a row an image, with the class's number."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from sartorius_cassava_datasets.competitions.cassava.table import LABELS, TITLES
from sartorius_cassava_datasets.formats.table_values import parse_class
from sartorius_cassava_datasets.scoring.masks import as_numbers, mean_over_images
from sartorius_cassava_datasets.scoring.rules import Rules

if TYPE_CHECKING:
    from sartorius_cassava_datasets.store.manifest import ExampleRow
    from sartorius_cassava_datasets.store.prepared import Prepared


def accuracy(truths: Iterable[Any], predictions: Iterable[Any]) -> float:
    """The share of images whose class is predicted rightly.

    Each item is one image's class: its number, its name, or five scores of which the highest wins.
    """

    def score_classes(truth: Any, prediction: Any) -> float:
        true_class = _to_class(truth)
        if np.size(truth) > 1 and not as_numbers(truth).any():
            raise ValueError("its truth is a row of zeros, as that of padding or a test image is")
        return float(true_class == _to_class(prediction))

    return mean_over_images(score_classes, truths, predictions)


def _to_class(value: Any) -> int:
    if isinstance(value, str):
        return parse_class(value, LABELS, TITLES)
    array = as_numbers(value)
    if array.shape == (len(LABELS),):
        return int(array.argmax())
    if array.size != 1:
        raise ValueError(f"its shape is {array.shape}: not a class, nor {len(LABELS)} scores")
    if array.item() not in range(len(LABELS)):
        raise ValueError(f"{array.item()} is not a class from 0 to {len(LABELS) - 1}")
    return int(array.item())


def _score_image(prepared: Prepared, image: ExampleRow, rows: Sequence[int]) -> float:
    # The table of examples has the class, which saves reading every record.
    return float(LABELS[rows[0]] == image.class_name)


RULES = Rules(
    metric="accuracy",
    header=("image_id", "label"),
    parse=lambda text, image: _to_class(text),
    score_image=_score_image,
    to_texts=lambda prediction, image: [str(_to_class(prediction))],
)
