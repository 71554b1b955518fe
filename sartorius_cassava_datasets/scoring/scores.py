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
from sartorius_cassava_datasets.scoring.predictions import read_predictions
from sartorius_cassava_datasets.scoring.rules import rules_of
from sartorius_cassava_datasets.store.manifest import ExampleRow
from sartorius_cassava_datasets.store.prepared import Prepared, open_prepared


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
        width = max(map(len, parts))
        return "\n".join([
            f"{self.dataset}, {self.split}, {self.images} image{'s' if self.images > 1 else ''}",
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
    rules = rules_of(prepared)
    split, images = _labelled_images(prepared, split)
    parsed = read_predictions(predictions, rules, prepared, images)
    values = [rules.score_image(prepared, image, parsed[image.index]) for image in images]
    return Score(
        dataset=prepared.full_name,
        version=prepared.version,
        fingerprint=prepared.manifest.fingerprint,
        folds_fingerprint=prepared.manifest.folds_fingerprint,
        fold=prepared.config.fold if prepared.config else None,
        split=split,
        metric=rules.metric,
        score=math.fsum(values) / len(values),
        images=len(values),
        by_class=_means((image.class_name for image in images), values),
        by_fold=_means((image.split for image in images), values),
        by_image={image.image_id: value for image, value in zip(images, values, strict=True)},
    )


def _labelled_images(prepared: Prepared, split: str | None) -> tuple[str, list[ExampleRow]]:
    if split is None and "validation" not in prepared.splits:
        return "out-of-fold", [image for image in prepared.examples if _is_labelled(image)]
    split = "validation" if split is None else split
    images = sorted(set(prepared.rows(split)), key=lambda image: image.index)
    if not images:
        raise UsageError(f"The split {split!r} has no images to score.")
    if not all(map(_is_labelled, images)):
        raise UsageError(f"The split {split!r} has images without truth. Only folds can be scored.")
    return split, images


def _is_labelled(image: ExampleRow) -> bool:
    # Not by its class: HuBMAP names the organs of its test images.
    return image.split.startswith("fold")


def _means(keys: Iterable[str], values: Sequence[float]) -> dict[str, Mean]:
    parts = collections.defaultdict(list)
    for key, value in zip(keys, values, strict=True):
        parts[key].append(value)
    return {
        key: Mean(math.fsum(part) / len(part), len(part)) for key, part in sorted(parts.items())
    }
