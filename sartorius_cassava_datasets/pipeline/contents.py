"""What the pipelines must know of a dataset before they read a record."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow_datasets as tfds

from sartorius_cassava_datasets import tfds_internals
from sartorius_cassava_datasets.errors import UsageError, warn
from sartorius_cassava_datasets.store.configs import Config
from sartorius_cassava_datasets.store.older_formats import image_formats
from sartorius_cassava_datasets.store.prepared import Prepared
from sartorius_cassava_datasets.tasks.schema import Schema
from sartorius_cassava_datasets.tasks.task import Size, Traits


@dataclasses.dataclass(frozen=True)
class Contents:
    name: str
    schema: Schema
    config: Config
    sizes: Mapping[Size, int]
    """How many images are stored at each size; empty where that is unknown."""
    image_formats: tuple[str, ...] = ()
    stored_keys: Mapping[str, str] | None = None
    """For imported records, the key that holds each of the schema's features."""


def contents_of(prepared: Prepared) -> Contents:
    schema, config = prepared.schema, prepared.config
    if schema is None or config is None:
        return _imported(prepared)
    formats = image_formats(prepared.manifest, schema.features)
    # Taken from the whole dataset, so that every split and every host agrees.
    sizes = (
        [config.fixed_size] if config.fixed_size else map(prepared.stored_size, prepared.examples)
    )
    return Contents(
        prepared.name, schema, config, collections.Counter(sizes), () if config.raw else (*formats,)
    )


def _imported(prepared: Prepared) -> Contents:
    """The import found the image and the target. They get the names that every batch uses."""
    stored = prepared.features
    images = [key for key, feature in stored.items() if isinstance(feature, tfds.features.Image)]
    supervised = tfds_internals.supervised_keys(prepared.path)
    image, target = supervised or (images[0] if len(images) == 1 else "image", None)
    if image not in stored or not _is_picture(stored[image]):
        raise UsageError(
            f"The pipelines cannot feed {prepared.full_name}: none of its keys "
            f"({', '.join(stored.keys())}) is known to be the image. Read it with tfds.load."
        )
    keys = {"image": image}
    for key in dict.fromkeys([target, "label"]):
        if key in stored and (role := _role(stored[key])):
            keys.setdefault(role, key)
    if target and target not in keys.values():
        warn(
            f"The batches of {prepared.full_name} leave out {target!r}, which is not a class "
            "number, a float32 value or a mask of whole numbers. Read it with tfds.load."
        )
    features = {name: _with_channels(stored[key]) for name, key in keys.items()}
    schema = Schema.infer(features, [*keys][:2], Traits(), {})
    schema = dataclasses.replace(schema, features={n: stored[key] for n, key in keys.items()})
    feature = stored[image]
    sizes = {} if None in feature.shape[:2] else {tuple(feature.shape[:2]): 1}
    formats: tuple[str, ...] = ()
    if isinstance(feature, tfds.features.Image) and feature.np_dtype == np.uint8:
        formats = (feature.encoding_format,) if feature.encoding_format else ("jpeg", "png")
    return Contents(prepared.name, schema, Config(), sizes, formats, keys)


def _is_picture(feature: Any) -> bool:
    shape = feature.shape
    return len(shape) == 2 or (len(shape) == 3 and shape[2] is not None)


def _with_channels(feature: Any) -> Any:
    if len(feature.shape) != 2:
        return feature
    return tfds.features.Tensor(shape=(*feature.shape, 1), dtype=feature.np_dtype, encoding="bytes")


def _role(feature: Any) -> str | None:
    if isinstance(feature, tfds.features.ClassLabel):
        return "label"
    if _is_picture(feature):
        return "mask" if np.dtype(feature.np_dtype).kind in "biu" else None
    return "value" if not feature.shape and feature.np_dtype == np.float32 else None
