"""Reads a builder's declarations, and refuses those that the build cannot honour."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow_datasets as tfds

from sartorius_cassava_datasets import checks
from sartorius_cassava_datasets.builders.code_digest import code_digests
from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.kinds.schema import Schema
from sartorius_cassava_datasets.writing.definition import Definition, declared_parts
from sartorius_cassava_datasets.writing.stored_features import added_features


def define(builder: Any, info: Any) -> Definition:
    """`info` is what the builder's `_info` gives."""
    features, traits = dict(info.features.items()), builder.traits()
    _check_image(builder.name, features)
    _check_names(builder.name, features, {"GROUP": traits.group, "STRATIFY": traits.stratify})
    checks.one_of("RUN_ORDER", traits.run_order, ("rows", "columns"))
    features.pop("image_id", None)
    labelled = (f.names for f in features.values() if isinstance(f, tfds.features.LabeledImage))
    terms = info.redistribution_info.license
    classes = traits.classes or tuple(next(filter(None, labelled), ()))
    traits = dataclasses.replace(traits, terms=terms, classes=classes)
    schema = Schema.infer(features, info.supervised_keys, traits)
    return Definition(
        name=builder.name,
        version=str(builder.VERSION),
        schema=schema,
        info={
            "description": info.description,
            "supervised_keys": info.supervised_keys,
            "homepage": info.as_proto.location.urls[0] if info.as_proto.location.urls else None,
            "citation": info.citation,
            "license": terms or None,
            "metadata": info.metadata,
        },
        release_notes=builder.RELEASE_NOTES,
        default_config=builder.RESOLUTIONS[0],
        search=builder.SEARCH,
        declared=declared_parts(schema, builder.SEARCH),
        code=code_digests(type(builder)),
    )


def _check_image(name: str, features: Mapping[str, Any]) -> None:
    image = features.get("image")
    if not isinstance(image, tfds.features.Image):
        raise UsageError(
            f"{name} must declare a tfds.features.Image under the name 'image'. "
            f"Its features are {', '.join(features)}; rename the one that holds the picture."
        )
    if image.shape[-1] not in (None, 1, 3) or image.np_dtype not in (np.uint8, np.uint16):
        raise UsageError(
            f"The image of {name} is {np.dtype(image.np_dtype)} {image.shape}. It must be uint8 or "
            "uint16, with 1 or 3 channels; keep further channels in a feature of their own."
        )


def _check_names(name: str, features: Mapping[str, Any], named: Mapping[str, Any]) -> None:
    for key in added_features().keys() & features.keys():
        if key != "image_id" or not isinstance(features[key], tfds.features.Text):
            raise UsageError(f"{name} declares {key!r}, which every dataset gets. Rename yours.")
    single = [k for k, f in features.items() if isinstance(f, tfds.features.Tensor) and not f.shape]
    for attribute, key in named.items():
        if key is not None and key not in single:
            raise UsageError(
                f"{attribute} of {name} is {key!r}. It must name a feature that holds one value: "
                f"{', '.join(single) or 'declare one in _info'}."
            )
