"""From a model's outputs to the file that Kaggle and `score` take."""

from __future__ import annotations

import operator
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

from sartorius_cassava_datasets.errors import DataError, DataWarning, UsageError
from sartorius_cassava_datasets.formats.paths import PathLike, write_file
from sartorius_cassava_datasets.formats.table_values import quoted
from sartorius_cassava_datasets.formats.tables import write_table
from sartorius_cassava_datasets.scoring.predictions import some_of
from sartorius_cassava_datasets.store.prepared import open_prepared


def write_submission(
    name: str,
    predictions: Mapping[int, Any] | Iterable[tuple[int, Any]],
    path: PathLike,
    *,
    split: str = "test",
    data_dir: PathLike | None = None,
) -> None:
    """Writes predictions as a Kaggle submission: by id, at the original size, without overlaps.

    Nothing is written unless every image of the split has exactly one valid prediction.

    Args:
        name: A prepared config, such as "hubmap_organs/512px_fold0".
        predictions: Pairs of an example's `index` and the model's output for the whole image, or a
            dict of them. A generator keeps only one output in memory. docs/scoring.md lists what
            an output may be.
        path: The CSV file to write.
        split: The images to cover. "validation" gives a file for `score`.
        data_dir: Where the dataset was prepared.
    """
    prepared = open_prepared(name, data_dir)
    kind = prepared.target
    images = {image.index: image for image in prepared.rows(split)}
    if not images:
        raise UsageError(f"The split {split!r} has no images to write predictions for.")
    texts: dict[int, list[str]] = {}
    for pair in predictions.items() if isinstance(predictions, Mapping) else predictions:
        index, prediction = _unpack(pair)
        if index not in images:
            raise DataError(
                f"The index {index} is not in the split {split!r} of {prepared.full_name}. "
                "Name the right split, and leave out the rows of a batch whose `valid` is false."
            )
        label = f"{quoted(images[index].image_id)} (index {index})"
        if index in texts:
            raise DataError(f"The prediction for {label} is repeated. Give each image one.")
        try:
            texts[index] = kind.to_texts(prediction, (images[index].height, images[index].width))
        except ValueError as error:
            raise DataError(f"The prediction for {label} cannot be written: {error}.") from None
    if missing := [images[index].image_id for index in sorted(images.keys() - texts.keys())]:
        raise DataError(
            f"{len(missing)} of the {len(images)} images in the split {split!r} are missing: "
            f"{some_of(missing)}. Give each a prediction; with several hosts, gather them first."
        )
    if split == "test" and (left_out := prepared.manifest.summary["test_left_out"]):
        warnings.warn(
            f"The build left out {len(left_out)} test images, so the submission has no row for "
            f"{some_of(left_out)}, and Kaggle will refuse it.",
            DataWarning,
            stacklevel=2,
        )
    rows = ((images[index].image_id, text) for index in sorted(texts) for text in texts[index])
    write_file(path, write_table(kind.submission_columns, rows))


def _unpack(pair: Any) -> tuple[int, Any]:
    try:
        index, prediction = pair
        return operator.index(index), prediction
    except (TypeError, ValueError):
        raise UsageError(
            "Predictions are pairs of an example's integer `index` and the model's output for it, "
            "such as zip(batch['index'], outputs)."
        ) from None
