"""Cassava's classes, in the order in which Kaggle numbers them, and its metric."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from sartorius_cassava_datasets.kinds.arrays import as_numbers, mean_over_images
from sartorius_cassava_datasets.kinds.label import to_class

LABELS = ("cbb", "cbsd", "cgm", "cmd", "healthy")
TITLES = (
    "Cassava Bacterial Blight (CBB)",
    "Cassava Brown Streak Disease (CBSD)",
    "Cassava Green Mottle (CGM)",
    "Cassava Mosaic Disease (CMD)",
    "Healthy",
)


def accuracy(truths: Iterable[Any], predictions: Iterable[Any]) -> float:
    """The share of images whose class is predicted rightly.

    Each item is one image's class: its number, its name, or five scores of which the highest wins.
    """

    def score_classes(truth: Any, prediction: Any) -> float:
        true_class = to_class(truth, LABELS, TITLES)
        if np.size(truth) > 1 and not as_numbers(truth).any():
            raise ValueError("its truth is a row of zeros, as that of padding or a test image is")
        return float(true_class == to_class(prediction, LABELS, TITLES))

    return mean_over_images(score_classes, truths, predictions)
