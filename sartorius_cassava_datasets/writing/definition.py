"""All that the build needs to know of a dataset, beside its examples."""

from __future__ import annotations

import dataclasses
import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow_datasets as tfds

from sartorius_cassava_datasets.kinds.schema import Schema


@dataclasses.dataclass(frozen=True)
class Search:
    """Which images are looked for, to be kept in one fold. docs/folds.md describes each."""

    wide: bool = True
    same_field: bool = False
    near_duplicates: bool = True
    """If false, only images with the same pixels are joined, whatever the other fields say."""
    split_look_alikes: bool = True
    """Whether the wide search tells apart the pictures of a fixed camera. A prepared folder keeps
    its groups either way, so this is no part of what makes one stale."""


@dataclasses.dataclass(frozen=True)
class Definition:
    name: str
    version: str
    schema: Schema
    info: Mapping[str, Any]
    """The arguments of `tfds.core.DatasetInfo`, but for the features."""
    release_notes: Mapping[str, str]
    default_config: str
    search: Search
    declared: Mapping[str, str]
    """What decides the content for given examples, each part in words or as a digest."""
    code: Mapping[str, str]
    """Digests of the user's own generators, by the way in which each was taken."""
    files: Mapping[str, bytes] = dataclasses.field(default_factory=dict)
    """Further files for each prepared folder, by name."""
    rebuild: str = (
        "Pass --overwrite (overwrite=True) to rebuild every resolution of this version, or choose "
        "another data_dir. After changing a builder, raise its VERSION to keep both."
    )
    """The remedy for stale data."""


def declared_parts(schema: Schema, search: Search) -> dict[str, str]:
    traits = schema.traits
    parts = {
        "GROUP": traits.group,
        "STRATIFY": traits.stratify,
        "RUN_ORDER": traits.run_order,
        "SEARCH": (search.wide, search.same_field) if search.near_duplicates else "identical",
        "the target": schema.target and schema.target.feature,
        "CLASSES": list(traits.classes),
        **{f"the feature {name!r}": _outline(part) for name, part in schema.features.items()},
    }
    return {key: hashlib.sha256(repr(v).encode()).hexdigest()[:12] for key, v in parts.items()}


def _outline(feature: Any) -> Any:
    """What a reader sees of a feature, without its docs."""
    if isinstance(feature, tfds.features.FeaturesDict):
        return sorted((name, _outline(part)) for name, part in feature.items())
    inner = getattr(feature, "feature", None)  # Of a Sequence or an Optional.
    if isinstance(inner, tfds.features.FeatureConnector):
        return [_outline(inner)]
    # A ClassLabel may get its names only while generating.
    names = getattr(feature, "num_classes", None) and feature.names
    encoding = getattr(feature, "encoding_format", None)
    info = feature.get_tensor_info()
    if isinstance(info, dict):
        return type(feature).__name__, sorted(info)
    return type(feature).__name__, list(info.shape), np.dtype(info.np_dtype).name, names, encoding
