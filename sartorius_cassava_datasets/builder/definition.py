"""All that the build needs to know of a dataset beside its examples, read from its builder."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow_datasets as tfds

from sartorius_cassava_datasets import checks
from sartorius_cassava_datasets.builder.code_digest import code_digests
from sartorius_cassava_datasets.builder.stored_features import added_features
from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.folds.duplicates.search import Search
from sartorius_cassava_datasets.store.manifest import declared_digest
from sartorius_cassava_datasets.tasks.schema import Schema


@dataclasses.dataclass(frozen=True)
class Definition:
    """A dataset as its builder declares it."""

    name: str
    version: str
    schema: Schema
    info: Mapping[str, object]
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


def define(builder: tfds.core.DatasetBuilder, info: tfds.core.DatasetInfo) -> Definition:
    """Reads and checks a builder's declarations. `info` is what the builder's `_info` gives."""
    features, traits = dict(info.features.items()), builder.traits()
    _check_image(builder.name, features)
    named = [("GROUP", traits.group), ("STRATIFY", traits.stratify)]
    _check_names(builder.name, features, [*named, *(("PER", name) for name in traits.per)])
    checks.one_of("RUN_ORDER", traits.run_order, ("rows", "columns"))
    features.pop("image_id", None)
    terms = info.redistribution_info.license
    classes = traits.classes or _classes_of_masks(features)
    traits = dataclasses.replace(traits, terms=terms, classes=classes)
    schema = Schema.infer(features, info.supervised_keys, traits, own_tasks=builder.TASKS)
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


def declared_parts(schema: Schema, search: Search) -> dict[str, str]:
    """A digest of each declaration that decides the content, by the name that messages give it."""
    traits = schema.traits
    parts: dict[str, object] = {
        "GROUP": traits.group,
        "STRATIFY": traits.stratify,
        "RUN_ORDER": traits.run_order,
        "SEARCH": search.declaration,
        "the target": schema.target.feature if schema.target else None,
        "CLASSES": list(traits.classes),
        **{f"the feature {name!r}": _outline(part) for name, part in schema.features.items()},
    }
    # Only where they are used, since a folder without the key would count as changed.
    if traits.per:
        parts["PER"] = list(traits.per)
    if traits.targets:
        parts["TARGETS"] = [(name, own.get("classes")) for name, own in traits.targets.items()]
    return {key: declared_digest(value) for key, value in parts.items()}


def _outline(feature: tfds.features.FeatureConnector) -> object:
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


def _classes_of_masks(features: Mapping[str, tfds.features.FeatureConnector]) -> tuple[str, ...]:
    """The names that the first `LabeledImage` with any gives its values."""
    for feature in features.values():
        if isinstance(feature, tfds.features.LabeledImage) and feature.names:
            return tuple(feature.names)
    return ()


def _check_image(name: str, features: Mapping[str, tfds.features.FeatureConnector]) -> None:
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


def single_values(features: Mapping[str, tfds.features.FeatureConnector]) -> list[str]:
    """The features that hold one number, class or text."""
    return [k for k, f in features.items() if isinstance(f, tfds.features.Tensor) and not f.shape]


def _check_names(
    name: str,
    features: Mapping[str, tfds.features.FeatureConnector],
    named: Sequence[tuple[str, str | None]],
) -> None:
    for key in added_features().keys() & features.keys():
        if key != "image_id" or not isinstance(features[key], tfds.features.Text):
            raise UsageError(f"{name} declares {key!r}, which every dataset gets. Rename yours.")
    single = single_values(features)
    for attribute, value in named:
        if value is not None and value not in single:
            raise UsageError(
                f"{attribute} of {name} is {value!r}. It must name a feature that holds one value: "
                f"{', '.join(single) or 'declare one in _info'}."
            )
