"""Features that point into the image, and that the build cannot move with it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow_datasets as tfds

from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.kinds.schema import Schema
from sartorius_cassava_datasets.store.configs import Config

_COORDINATES = re.compile(r"(^|_)(b?box(es)?|(key)?points?|landmarks?|polygons?)(_|$)", re.I)


def geometric_features(schema: Schema) -> dict[str, Any]:
    """By their paths, such as "objects/bbox". Masks and targets are not among them: they move."""
    moved = {"image", *schema.masks, *(name for kind in schema.kinds for name in kind.owned)}
    return {
        path: part
        for name, feature in schema.features.items()
        if name not in moved
        for path, part in _geometric_parts(name, feature)
    }


def check_config(schema: Schema, config: Config) -> None:
    """Refuses a config in which such a feature would point at other pixels than it means."""
    for path, feature in geometric_features(schema).items():
        if config.tile:
            raise UsageError(
                f"{config.name!r} cuts each image into tiles, and the feature {path!r} would "
                "still describe the whole image. Choose a config without tiles, or give the "
                "objects as masks."
            )
        if config.is_scaled and _is_box_in_pixels(feature):
            raise UsageError(
                f"{config.name!r} resizes each image, and the box {path!r} would still count the "
                "original's pixels. Choose 'original', or store it in BBoxFeature's default "
                "format, as fractions of the image."
            )


def _geometric_parts(path: str, feature: Any, in_list: bool = False) -> Iterator[tuple[str, Any]]:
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


def _is_box_in_pixels(feature: Any) -> bool:
    box_format = getattr(feature, "bbox_format", None)
    return box_format is not None and not box_format.name.startswith("REL_")
