"""HuBMAP's metric, mean Dice, and its submissions: a row an image, with column-major runs."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from sartorius_cassava_datasets.formats import rle
from sartorius_cassava_datasets.scoring import masks
from sartorius_cassava_datasets.scoring.rules import Rules

if TYPE_CHECKING:
    from sartorius_cassava_datasets.store.manifest import ExampleRow
    from sartorius_cassava_datasets.store.prepared import Prepared


def mean_dice(truths: Iterable[Any], predictions: Iterable[Any]) -> float:
    """The mean over images of 2 |truth and prediction| / (|truth| + |prediction|).

    Each item is one image's (height, width) or (height, width, 1) mask. Floats are probabilities
    and count above 0.5. A prediction of another size is resized to its truth's. Two empty masks
    score 1.
    """

    def score_masks(truth: Any, prediction: Any) -> float:
        truth = masks.to_mask(truth)
        return _dice(truth, masks.to_mask(prediction, truth.shape))

    masks.refuse_single_image(truths)
    return masks.mean_over_images(score_masks, truths, predictions)


def _dice(truth: np.ndarray, prediction: np.ndarray) -> float:
    total = np.count_nonzero(truth) + np.count_nonzero(prediction)
    return float(2 * np.count_nonzero(truth & prediction) / total) if total else 1.0


def _score_image(prepared: Prepared, image: ExampleRow, rows: Sequence[np.ndarray]) -> float:
    truth = prepared.read(image.index, keys=["runs"])["runs"]
    size = (image.height, image.width)
    return _dice(rle.decode(truth, size, "F"), rle.decode(rows[0], size, "F"))


def _to_texts(prediction: Any, image: ExampleRow) -> list[str]:
    return [rle.to_text(rle.encode(masks.to_mask(prediction, (image.height, image.width)), "F"))]


RULES = Rules(
    metric="mean Dice",
    header=("id", "rle"),
    parse=lambda text, image: masks.parse_runs(text, image.height * image.width),
    score_image=_score_image,
    to_texts=_to_texts,
)
