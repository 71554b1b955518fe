"""Gives the masks and objects of an extra dataset the main dataset's classes."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np

from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.pipeline.mixture import Part
from sartorius_cassava_datasets.tasks.protocols.evaluating import Mixed
from sartorius_cassava_datasets.tasks.protocols.storing import Moved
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


def fit_masks(part: Part, main: Schema, tasks: Sequence[Task], targets: Sequence[str]) -> MaskFit:
    """Raises UsageError unless the part has all of `targets` that are masks or objects."""
    name, fit = part.prepared.name, MaskFit()
    for moved in Moved.among(tasks):
        task = Mixed.require(moved, "extra=")
        wanted = set(task.targets) & set(targets)
        own = next((k for k in Mixed.among(part.schema.tasks) if wanted <= set(k.targets)), None)
        if own is None:
            raise UsageError(f"{name} does not fit: it has no target {sorted(wanted)[0]!r}.")
        names = list(own.scorer().classes.names)
        if task.OBJECT_TARGET in wanted:
            fit = _fit_objects(part, main, task, own)
            continue
        try:
            channels = task.channels_from(own, functools.partial(part.class_numbers, names, task))
        except UsageError:
            raise
        except ValueError as error:
            raise UsageError(f"{name} does not fit: {error}.") from None
        if channels is not None:
            fit = MaskFit(channels=channels)
    return fit


def _fit_objects(part: Part, main: Schema, task: Mixed, extra_task: Mixed) -> MaskFit:
    """An object has a class of its own, or else its image's, or else 0."""
    wanted = task if task.objects_have_classes else main.label
    of_objects = extra_task.objects_have_classes
    own = extra_task.scorer().classes.names if of_objects else part.schema.class_names
    if wanted is None:
        numbers = [0] * len(own)
    elif not own or min(numbers := part.class_numbers(own, wanted)) < 0:
        raise UsageError(
            f"Every object of {part.prepared.name} needs a class of the main dataset. Map them all."
        )
    table = np.array(numbers, np.int32) if own else None
    return MaskFit(object_classes=table) if of_objects else MaskFit(image_classes=table)
