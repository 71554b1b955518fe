"""The features of a config, and how their values become a record's entries."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow_datasets as tfds

from sartorius_cassava_datasets.building.competition import Competition
from sartorius_cassava_datasets.store.configs import Config


def packed_int32(shape: tuple[int | None, ...], doc: str) -> Any:
    """An int32 tensor stored as one buffer, which is far quicker to write and parse than a list."""
    return tfds.features.Tensor(shape=shape, dtype=np.int32, encoding="bytes", doc=doc)


@functools.cache
def dataset_features(competition: Competition, config: Config) -> Any:
    def picture(channels: int, dtype: type, encoding: str, doc: str, is_mask: bool = False) -> Any:
        shape = (config.size, config.size, channels)
        if config.raw:
            return tfds.features.Tensor(shape=shape, dtype=dtype, encoding="bytes", doc=doc)
        return tfds.features.Image(
            shape=shape, dtype=dtype, encoding_format=encoding, doc=doc, use_colormap=is_mask
        )

    encoding = "jpeg" if competition.lossy else "png"
    return tfds.features.FeaturesDict(
        {
            "image": picture(competition.channels, np.uint8, encoding, "The whole image."),
            "image_id": tfds.features.Text(doc="The id, as the competition's tables spell it."),
            "index": tfds.features.Scalar(
                dtype=np.int32, doc="Unique in the dataset, and the same in every config."
            ),
            "fold": tfds.features.Scalar(dtype=np.int32, doc="The fold; -1 outside the folds."),
            "original_size": tfds.features.Tensor(
                shape=(2,), dtype=np.int32, doc="Height and width before any resizing."
            ),
            **{
                name: picture(1, dtype, "png", doc, is_mask=True)
                for name, (dtype, doc) in competition.masks.items()
            },
            **competition.features(),
        }
    )


def info_arguments(competition: Competition, config: Config) -> dict[str, Any]:
    """What `tfds.core.DatasetInfo` is told about a config."""
    return {
        "description": competition.description,
        "features": dataset_features(competition, config.without_fold()),
        "supervised_keys": competition.supervised_keys,
        "homepage": competition.homepage,
        "citation": competition.citation,
        "license": competition.terms,
    }


def stored_values(features: Any, values: Mapping[str, Any]) -> dict[str, Any]:
    """Has TFDS check and encode some of an example's values, and keys them as records do."""
    stored: dict[str, Any] = {}
    for name, value in values.items():
        encoded = features[name].encode_example(value)
        if isinstance(encoded, dict):
            stored.update({f"{name}/{key}": part for key, part in encoded.items()})
        else:
            stored[name] = encoded
    return stored
