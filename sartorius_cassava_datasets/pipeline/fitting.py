"""Gives the masks and objects of an extra dataset the main dataset's classes."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np

from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.pipeline.mixture import Part
from sartorius_cassava_datasets.tasks.mask import MaskTask
from sartorius_cassava_datasets.tasks.schema import Schema
from sartorius_cassava_datasets.tasks.task import Task


@dataclasses.dataclass(frozen=True)
class MaskFit:
    """The tables index by the extra dataset's classes. None stands for no change."""

    channels: np.ndarray | None = None
    """(its channels, the main dataset's), with 1 where the one goes into the other."""
    object_classes: np.ndarray | None = None
    image_classes: np.ndarray | None = None
    """For objects that take the class of their image."""


def fit_masks(part: Part, main: Schema, kinds: Sequence[Task], targets: Sequence[str]) -> MaskFit:
    """Raises UsageError unless the part has all of `targets` that are masks or objects."""
    name, fit = part.prepared.name, MaskFit()
    for kind in (kind for kind in kinds if kind.SPATIAL):
        wanted = set(kind.targets) & set(targets)
        own = next((k for k in part.schema.kinds if wanted <= set(k.targets)), None)
        if own is None:
            raise UsageError(f"{name} does not fit: it has no target {sorted(wanted)[0]!r}.")
        names, classes = list(own.scorer().classes.names), kind.scorer().classes
        if "instances" in wanted:
            fit = _fit_objects(part, main, kind, names)
        elif _planes(kind) > 1 or _planes(own) > 1:
            if not (isinstance(kind, MaskTask) and isinstance(own, MaskTask)) or (
                (own.is_binary, kind.is_binary) != (True, True) and names != list(classes.names)
            ):
                raise UsageError(f"{name} does not fit: its masks have other classes.")
            if own.is_binary:
                numbers = np.array(part.class_numbers(names, kind))
                fit = MaskFit(channels=numbers[:, None] == np.arange(kind.channels))
    return fit


def _planes(kind: Task) -> int:
    return len(kind.scorer().classes) if isinstance(kind, MaskTask) else 1


def _fit_objects(part: Part, main: Schema, kind: Task, names: Sequence[str]) -> MaskFit:
    """An object has a class of its own, or else its image's, or else 0."""
    wanted = kind if "label" in main.features["instances"] else main.label
    of_objects = "label" in part.schema.features["instances"]
    own = names if of_objects else part.schema.class_names
    if wanted is None:
        numbers = [0] * len(own)
    elif not own or min(numbers := part.class_numbers(own, wanted)) < 0:
        raise UsageError(
            f"Every object of {part.prepared.name} needs a class of the main dataset. Map them all."
        )
    table = np.array(numbers, np.int32) if own else None
    return MaskFit(object_classes=table) if of_objects else MaskFit(image_classes=table)
