"""Gives the masks and objects of an extra dataset the main dataset's classes."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.pipeline.mixture import Part
from sartorius_cassava_datasets.tasks.protocols.batching import Batched, Boxed, Detected
from sartorius_cassava_datasets.tasks.protocols.evaluating import Mixed, Scored
from sartorius_cassava_datasets.tasks.protocols.storing import Moved
from sartorius_cassava_datasets.tasks.schema import Schema
from sartorius_cassava_datasets.tasks.task import Task

Fed = TypeVar("Fed", bound=Batched)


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
        if isinstance(moved, Boxed) and moved.OBJECT_TARGET in targets:
            own_objects = _having(part, Boxed.among(part.schema.tasks), moved, targets)
            fit = _fit_objects(part, main, moved, own_objects)
            continue
        task = Mixed.require(moved, "extra=")
        own = _having(part, Mixed.among(part.schema.tasks), task, targets)
        names = list(own.scorer().classes.names)
        try:
            channels = task.channels_from(own, functools.partial(part.class_numbers, names, task))
        except UsageError:
            raise
        except ValueError as error:
            raise UsageError(f"{name} does not fit: {error}.") from None
        if channels is not None:
            fit = MaskFit(channels=channels)
    return fit


def _having(part: Part, offered: Sequence[Fed], task: Batched, targets: Sequence[str]) -> Fed:
    """The one of the part's tasks that has what is fed of the main dataset's."""
    wanted = set(task.targets) & set(targets)
    for own in offered:
        if wanted <= set(own.targets):
            return own
    raise UsageError(f"{part.prepared.name} does not fit: it has no target {sorted(wanted)[0]!r}.")


def _fit_objects(part: Part, main: Schema, task: Boxed, extra_task: Boxed) -> MaskFit:
    """An object has a class of its own, or else its image's, or else 0."""
    wanted = task if task.objects_have_classes else main.label
    of_objects = extra_task.objects_have_classes
    own = part.schema.class_names
    if of_objects:
        own = Scored.require(extra_task, "extra=").scorer().classes.names
    numbers = [0] * len(own) if wanted is None else part.class_numbers(own, wanted)
    # Boxes may be left out, but not what a mask shows as well.
    if wanted is not None and (not own or (-1 in numbers and not isinstance(task, Detected))):
        raise UsageError(
            f"Every object of {part.prepared.name} needs a class of the main dataset. Map them all."
        )
    table = np.array(numbers, np.int32) if own else None
    return MaskFit(object_classes=table) if of_objects else MaskFit(image_classes=table)
