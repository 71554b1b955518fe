"""The Sartorius score to beat: each patch that differs from the background's grey is a cell.

It needs neither TensorFlow nor Keras. The threshold is chosen on the training split.
"""

from collections.abc import Iterator

import common
import numpy as np
from scipy import ndimage

import sartorius_cassava_datasets as scd

THRESHOLDS = (4, 6, 8, 10, 12, 16, 20, 24)  # Grey levels.
SMALLEST_CELL = 20  # Pixels.


def find_cells(image: np.ndarray, threshold: int) -> np.ndarray:
    contrast = ndimage.gaussian_filter(np.abs(image[..., 0] - np.median(image)), 1)
    cells, _ = ndimage.label(ndimage.binary_fill_holes(contrast > threshold))
    return cells * (np.bincount(cells.ravel())[cells] >= SMALLEST_CELL)


def main() -> None:
    options = common.parse_and_build(common.make_parser(__doc__, "sartorius_cells/original_fold0"))

    def examples(split: str) -> Iterator[dict]:
        return iter(scd.data_source(options.name, split=split, data_dir=options.data_dir))

    def training_score(threshold: int) -> float:
        truths = (example["instance_map"] for example in examples("train"))
        guesses = (find_cells(example["image"], threshold) for example in examples("train"))
        return scd.mean_precision(truths, guesses)

    def predict(split: str) -> Iterator[tuple[int, np.ndarray]]:
        for example in examples(split):
            yield example["index"], find_cells(example["image"], best)

    best = max(THRESHOLDS, key=training_score)
    common.score_and_submit(options, predict, threshold=best)


if __name__ == "__main__":
    common.run(main)
