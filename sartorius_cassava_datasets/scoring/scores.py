"""A competition's metric over a split, as a whole and in parts."""

from __future__ import annotations

import collections
import dataclasses
import math
import os
from collections.abc import Iterable, Sequence
from typing import Any

from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.formats.paths import PathLike
from sartorius_cassava_datasets.kinds.base import Kind
from sartorius_cassava_datasets.scoring.predictions import read_predictions
from sartorius_cassava_datasets.store.configs import fold_of
from sartorius_cassava_datasets.store.manifest import ExampleRow
from sartorius_cassava_datasets.store.prepared import Prepared, open_prepared
from sartorius_cassava_datasets.wording import counted


@dataclasses.dataclass(frozen=True)
class Mean:
    """The metric over some of the images."""

    score: float
    images: int


@dataclasses.dataclass(frozen=True)
class Score:
    """What `score` found, with what is needed to repeat the figure."""

    dataset: str
    version: str
    fingerprint: str
    folds_fingerprint: str
    fold: int | None
    split: str
    metric: str
    score: float
    images: int
    by_class: dict[str, Mean]
    by_fold: dict[str, Mean]
    by_image: dict[str, float] = dataclasses.field(repr=False)

    def __float__(self) -> float:
        return self.score

    def to_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    def __str__(self) -> str:
        parts = {**self.by_class, **(self.by_fold if len(self.by_fold) > 1 else {})}
        width = max(map(len, parts), default=0)
        return "\n".join([
            f"{self.dataset}, {self.split}, {counted(self.images, 'image')}",
            f"{self.metric}: {self.score:.4f}",
            "",
            f"{'':{width}}   score  images",
            *(f"{name:{width}}  {m.score:.4f}  {m.images:6}" for name, m in parts.items()),
        ])  # fmt: skip


def score(
    name: str,
    predictions: PathLike,
    *,
    split: str | None = None,
    data_dir: PathLike | None = None,
) -> Score:
    """Scores a CSV file in the form of a Kaggle submission against the original-size truth.

    Args:
        name: A prepared config, such as "sartorius_cells/256px_fold0".
        predictions: The file. It must cover exactly the images of the split.
        split: By default "validation", or all folds together if the config names no fold.
        data_dir: Where the dataset was prepared.

    Raises:
        DataError: An id is missing, unknown or repeated, or a prediction is malformed or overlaps
            another.
    """
    if not isinstance(predictions, str | os.PathLike):
        raise UsageError("predictions is the path of a CSV file, which write_submission can write.")
    prepared = open_prepared(name, data_dir)
    kind = prepared.target
    split, images = _labelled_images(prepared, split)
    parsed = read_predictions(predictions, kind, prepared, images)
    values = [
        kind.score_image(_truth(prepared, kind, image), parsed[image.index]) for image in images
    ]
    return Score(
        dataset=prepared.full_name,
        version=prepared.version,
        fingerprint=prepared.manifest.fingerprint,
        folds_fingerprint=prepared.manifest.folds_fingerprint,
        fold=prepared.config.fold if prepared.config else None,
        split=split,
        metric=kind.METRIC,
        score=math.fsum(values) / len(values),
        images=len(values),
        by_class=_means((image.class_name for image in images), values),
        by_fold=_means((image.split for image in images), values),
        by_image={image.image_id: value for image, value in zip(images, values, strict=True)},
    )


def _labelled_images(prepared: Prepared, split: str | None) -> tuple[str, list[ExampleRow]]:
    if split is None and "validation" not in prepared.splits:
        return "out-of-fold", [image for image in prepared.examples if fold_of(image.split) >= 0]
    split = "validation" if split is None else split
    images = sorted(set(prepared.rows(split)), key=lambda image: image.index)
    if not images:
        raise UsageError(f"The split {split!r} has no images to score.")
    if not all(map(prepared.has_truth, images)):
        raise UsageError(f"The split {split!r} has images without truth. Score a fold instead.")
    return split, images


def _truth(prepared: Prepared, kind: Kind, image: ExampleRow) -> dict[str, Any]:
    stored = prepared.read(image.index, kind.truth_features) if kind.truth_features else {}
    return {**stored, "original_size": (image.height, image.width), "class_name": image.class_name}


def _means(keys: Iterable[str], values: Sequence[float]) -> dict[str, Mean]:
    parts = collections.defaultdict(list)
    for key, value in zip(keys, values, strict=True):
        parts[key].append(value)
    return {
        key: Mean(math.fsum(part) / len(part), len(part))
        for key, part in sorted(parts.items())
        if key
    }
