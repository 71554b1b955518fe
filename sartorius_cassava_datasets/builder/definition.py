"""All that the build needs to know of a dataset beside its examples, read from its builder."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow_datasets as tfds

from sartorius_cassava_datasets import checks
from sartorius_cassava_datasets.builder.code_digest import code_digests
from sartorius_cassava_datasets.builder.stored_features import added_features, image_feature
from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.folds.duplicates.search import Search
from sartorius_cassava_datasets.io.limits import MAX_CHANNELS
from sartorius_cassava_datasets.io.no_data import as_stored
from sartorius_cassava_datasets.io.pixel_types import DTYPES, is_picture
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
    features["image"] = _checked_image(builder.name, features, traits.no_data)
    if len(traits.channel_names) not in (0, features["image"].shape[2] or 3):
        raise UsageError(f"CHANNEL_NAMES of {builder.name} must name each of its image's channels.")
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
    if traits.slides:
        parts["SLIDES"] = traits.min_tissue
    if traits.no_data is not None:
        parts["NO_DATA"] = traits.no_data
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


def declared_no_data(value: object) -> float | None:
    """`Traits.no_data` from a builder's `NO_DATA`. NaN always counts, and JSON cannot hold it."""
    if value is None or value is False:
        return None
    if isinstance(value, bool) or not isinstance(value, int | float | np.integer | np.floating):
        raise UsageError(f"NO_DATA must be a number, None or False, not {value!r}.")
    return float(value) if np.isfinite(value) else None


def _checked_image(
    name: str, features: Mapping[str, tfds.features.FeatureConnector], no_data: float | None
) -> tfds.features.FeatureConnector:
    """The declared image: an `Image` if a PNG holds it, and else a `Tensor`."""
    image = features.get("image")
    if not isinstance(image, tfds.features.Image | tfds.features.Tensor) or not image.shape:
        raise UsageError(
            f"{name} must declare a tfds.features.Image or Tensor under the name 'image'. "
            f"Its features are {', '.join(features)}; rename the one that holds the picture."
        )
    shape, dtype = tuple(image.shape), np.dtype(image.np_dtype)
    is_tensor = isinstance(image, tfds.features.Tensor)
    channels = shape[-1] or (0 if is_tensor else 3)
    if len(shape) != 3 or not channels or channels > MAX_CHANNELS or dtype.name not in DTYPES:
        raise UsageError(
            f"The image of {name} is {dtype} {shape}. It must be (height, width, channels) with "
            f"1 to {MAX_CHANNELS} channels, as one of {', '.join(DTYPES)}."
        )
    if no_data is not None and as_stored(no_data, dtype) is None:
        raise UsageError(
            f"The no-data value of {name} is {no_data:g}, which its {dtype} pixels cannot hold."
        )
    if not is_tensor and image.encoding_format == "jpeg" and no_data is not None:
        raise UsageError(
            f"The image of {name} has a no-data value, which JPEG would not keep. Leave out "
            "encoding_format."
        )
    if not is_tensor and is_picture(channels, dtype):
        return image
    return image_feature(shape, dtype, image.doc)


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
