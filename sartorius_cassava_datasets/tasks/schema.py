"""What a dataset holds: its image, its masks and its kinds of target."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow_datasets as tfds

from sartorius_cassava_datasets.errors import DataError
from sartorius_cassava_datasets.tasks.instances.instances_task import InstancesTask
from sartorius_cassava_datasets.tasks.label import LabelTask
from sartorius_cassava_datasets.tasks.mask import MaskTask
from sartorius_cassava_datasets.tasks.multi_label import MultiLabelTask
from sartorius_cassava_datasets.tasks.task import ReadTruths, Task, Traits
from sartorius_cassava_datasets.tasks.value import ValueTask

TASKS: dict[str, type[Task]] = {
    kind.NAME: kind for kind in (InstancesTask, MaskTask, LabelTask, MultiLabelTask, ValueTask)
}
"""Where `supervised_keys` does not say, the first of these that a dataset has is its target."""

_MASK_NAMES = ("mask", "class_map", "instance_map")


@dataclasses.dataclass(frozen=True, eq=False)
class Schema:
    features: Mapping[str, Any]
    masks: tuple[str, ...]
    """The features that follow the image's geometry."""
    kinds: tuple[Task, ...]
    """The dataset's target first."""
    traits: Traits

    @classmethod
    def infer(
        cls,
        features: Mapping[str, Any],
        supervised_keys: Any,
        traits: Traits,
        summary: Mapping[str, Any] | None = None,
    ) -> Schema:
        """Finds the kinds among a builder's features, and adds the features that they derive."""
        features = dict(features.items())
        keys = list(supervised_keys or ())
        target = keys[1] if len(keys) > 1 and isinstance(keys[1], str) else ""
        kinds: list[Task] = []
        for kind_class in TASKS.values():
            taken = {name for kind in kinds for name in kind.owned}
            free = [name for name in _masks(features) if name not in taken]
            for name in kind_class.find(features, free, [target, traits.stratify or ""]):
                kinds.append(kind := kind_class(name, features, traits, summary or {}))
                # A prepared folder has them already, in the form of its config.
                features.update(kind.added_features() if summary is None else {})
        kinds.sort(key=lambda kind: target not in kind.owned)
        return cls(features, _masks(features), tuple(kinds), traits)

    def reading_from(self, read_truths: ReadTruths) -> Schema:
        """The schema of a prepared folder, whose kinds may look at its truth."""
        kinds = tuple(dataclasses.replace(kind, read_truths=read_truths) for kind in self.kinds)
        return dataclasses.replace(self, kinds=kinds)

    @classmethod
    def from_json(
        cls, stored: Mapping[str, Any], features: Mapping[str, Any], summary: Mapping[str, Any]
    ) -> Schema:
        if unknown := [entry["kind"] for entry in stored["kinds"] if entry["kind"] not in TASKS]:
            raise DataError(f"Targets of the kind {unknown[0]!r} need a later release. Upgrade.")
        known = {field.name for field in dataclasses.fields(Traits)}
        traits = Traits(**{key: value for key, value in stored["traits"].items() if key in known})
        features = dict(features.items())
        kinds = (TASKS[k["kind"]](k["feature"], features, traits, summary) for k in stored["kinds"])
        return cls(features, tuple(stored["masks"]), tuple(kinds), traits)

    def to_json(self) -> dict[str, Any]:
        traits = dataclasses.asdict(self.traits)
        return {
            "kinds": [{"kind": kind.NAME, "feature": kind.feature} for kind in self.kinds],
            "masks": list(self.masks),
            "traits": {key: list(v) if isinstance(v, tuple) else v for key, v in traits.items()},
        }

    @property
    def target(self) -> Task | None:
        return self.kinds[0] if self.kinds else None

    @functools.cached_property
    def label(self) -> LabelTask | None:
        """The image's class, by which scores are broken down and batches balanced."""
        return next((kind for kind in self.kinds if isinstance(kind, LabelTask)), None)

    @property
    def usual_kinds(self) -> list[Task]:
        """What is fed unless other targets are asked for: the dataset's target, and every mask."""
        return [kind for kind in self.kinds if kind is self.target or kind.SPATIAL]

    @property
    def class_names(self) -> Sequence[str]:
        return self.label.names if self.label else ()

    @property
    def spatial(self) -> Task | None:
        """The kind that pictures lay over the image and that the report audits."""
        return next((kind for kind in self.kinds if kind.SPATIAL), None)

    @property
    def channels(self) -> int:
        return (*self.features["image"].shape, 1)[2] or 3

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(self.features["image"].np_dtype)


def _masks(features: Mapping[str, Any]) -> tuple[str, ...]:
    """Every other image, and a tensor with a mask's name: it may have any number of channels."""

    def is_mask(name: str, feature: Any) -> bool:
        if isinstance(feature, tfds.features.Tensor):
            return name in _MASK_NAMES and len(feature.shape) == 3
        return name != "image" and isinstance(feature, tfds.features.Image)

    return tuple(name for name, feature in features.items() if is_mask(name, feature))
