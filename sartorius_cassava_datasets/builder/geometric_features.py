"""Features that point into the image, and that are neither masks nor a task that moves."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow_datasets as tfds

from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.geometry.placement import Size, Window
from sartorius_cassava_datasets.store.configs import Config
from sartorius_cassava_datasets.tasks.protocols.storing import Masked, Moved
from sartorius_cassava_datasets.tasks.schema import Schema
from sartorius_cassava_datasets.tasks.task import Example

_COORDINATES = re.compile(r"(^|_)(b?box(es)?|(key)?points?|landmarks?|polygons?)(_|$)", re.I)
_FRACTIONS = ("REL_YXYX", "REL_XYXY")


def geometric_features(schema: Schema) -> dict[str, tfds.features.FeatureConnector]:
    """The features that hold coordinates or pixels, by their paths, such as "objects/bbox"."""
    moved = {
        "image",
        *schema.masks,
        *(name for task in Moved.among(schema.tasks) for name in task.owned),
    }
    return {
        path: part
        for name, feature in schema.features.items()
        if name not in moved
        for path, part in _geometric_parts(name, feature)
    }


def has_coordinates(example: Example, schema: Schema) -> bool:
    """Whether anything but a mask points into the example's image."""
    tasks = [task for task in Moved.among(schema.tasks) if not isinstance(task, Masked)]
    return any(task.has_truth(example) for task in tasks) or any(
        example.get(path.partition("/")[0]) is not None for path in geometric_features(schema)
    )


def check_config(schema: Schema, config: Config) -> None:
    """Refuses a config in which such a feature would point at other pixels than it means."""
    for path, feature in geometric_features(schema).items():
        if config.tile and _box_format(feature) not in _FRACTIONS:
            raise UsageError(
                f"{config.name!r} cuts each image into tiles, and the feature {path!r} would "
                "still describe the whole image. Choose a config without tiles, or give the "
                "objects as masks, or as a BBoxFeature in its default format."
            )
        if config.is_scaled and _box_format(feature) not in (None, *_FRACTIONS):
            raise UsageError(
                f"{config.name!r} resizes each image, and the box {path!r} would still count the "
                "original's pixels. Choose 'original', or store it in BBoxFeature's default "
                "format, as fractions of the image."
            )


def boxes_in_tile(
    feature: tfds.features.FeatureConnector, value: Any, scaled: Size, window: Window, side: int
) -> Any:
    """The value with each box clipped to a tile, in fractions of that tile.

    A box outside it becomes four zeros, so that a list of boxes stays in step with its labels.
    """

    def move(feature: tfds.features.FeatureConnector, value: Any, depth: int) -> Any:
        """`depth` counts the lists around the value. TFDS takes them inside or outside a dict."""
        if isinstance(feature, tfds.features.Sequence):
            return move(feature.feature, value, depth + 1)
        if value is None or not any(_geometric_parts("", feature)):
            return value
        if isinstance(value, Mapping):
            return {name: move(feature[name], part, depth) for name, part in value.items()}
        if depth:
            return [move(feature, item, depth - 1) for item in value]
        axes = slice(None, None, -1 if _box_format(feature) == "REL_XYXY" else 1)
        corners = np.reshape(feature.encode_example(value), (2, 2))[:, axes] * scaled
        inside = np.clip(corners - window[:2], 0, window[2:]) / side
        is_whole = np.allclose(inside * side + window[:2], corners)  # A point has no area.
        is_shown = is_whole or (inside[1] > inside[0]).all()
        return inside[:, axes].astype(np.float32).ravel() if is_shown else np.zeros(4, np.float32)

    return move(feature, value, 0)


def _geometric_parts(
    path: str, feature: tfds.features.FeatureConnector, in_list: bool = False
) -> Iterator[tuple[str, tfds.features.FeatureConnector]]:
    if isinstance(feature, tfds.features.FeaturesDict):
        for name, part in feature.items():
            yield from _geometric_parts(f"{path}/{name}", part, in_list)
    elif isinstance(feature, tfds.features.Sequence):
        yield from _geometric_parts(path, feature.feature, True)
    elif isinstance(feature, tfds.features.BBoxFeature | tfds.features.Image):
        yield path, feature
    elif type(feature) is tfds.features.Tensor and (feature.shape or in_list):
        # Only its name tells a tensor of coordinates from any other.
        is_number = np.dtype(feature.np_dtype).kind in "iuf"
        if is_number and _COORDINATES.search(path.rpartition("/")[2]):
            yield path, feature


def _box_format(feature: tfds.features.FeatureConnector) -> str | None:
    box_format = getattr(feature, "bbox_format", None)
    return None if box_format is None else str(box_format.name)
