"""What a dataset holds: its image, its masks and its tasks."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import os
from collections.abc import Sequence

import numpy as np
import tensorflow_datasets as tfds

from sartorius_cassava_datasets.errors import DataError, UsageError
from sartorius_cassava_datasets.io.no_data import can_be_missing
from sartorius_cassava_datasets.io.pixel_types import is_picture
from sartorius_cassava_datasets.tasks.boxes.boxes_task import BoxesTask
from sartorius_cassava_datasets.tasks.instances.instances_task import InstancesTask
from sartorius_cassava_datasets.tasks.label import LabelTask, NamedLabelTask
from sartorius_cassava_datasets.tasks.mask import MaskTask
from sartorius_cassava_datasets.tasks.multi_label import MultiLabelTask
from sartorius_cassava_datasets.tasks.protocols.storing import Classifying, Masked, Moved, Stored
from sartorius_cassava_datasets.tasks.several_targets import SeveralTargets
from sartorius_cassava_datasets.tasks.several_values import SeveralValuesTask
from sartorius_cassava_datasets.tasks.task import Features, Summary, Task, Traits, UnimportedTask
from sartorius_cassava_datasets.tasks.value import ValueTask
from sartorius_cassava_datasets.wording import listed

TASKS: tuple[type[Task], ...] = (
    InstancesTask,
    MaskTask,
    BoxesTask,
    LabelTask,
    MultiLabelTask,
    ValueTask,
    NamedLabelTask,
    SeveralValuesTask,
)
"""Where `supervised_keys` does not say, the first of these that a dataset has is its target."""

_BUILDERS_TASKS: dict[str, Sequence[type[Task]]] = {}
"""The `TASKS` of each imported builder, by its dataset's name."""
_TRAITS_WHERE_USED = (
    "no_data",
    "ignores_no_data_tags",
    "round_floats",
    "unsigned_ct",
    "channel_names",
    "is_series",
    "slides",
    "min_tissue",
    "relative_runs",
)
"""Left out of a manifest that has their defaults, so that it stays as earlier releases wrote it."""
_MASK_NAMES = ("mask", "class_map", "instance_map")
_BATCH_KEYS = ("image", "index", "valid", "weight", "window", "original_size", "valid_pixels")


@dataclasses.dataclass(frozen=True, eq=False)
class Schema:
    """A dataset's features, and the tasks that they hold."""

    features: Features
    masks: tuple[str, ...]
    """The features that follow the image's geometry."""
    tasks: tuple[Task, ...]
    """The dataset's target first."""
    traits: Traits

    @classmethod
    def infer(
        cls,
        features: Features,
        supervised_keys: Sequence[object] | None,
        traits: Traits,
        summary: Summary | None = None,
        own_tasks: Sequence[type[Task]] = (),
    ) -> Schema:
        """Finds the tasks among a builder's features, and adds the features that they derive.

        What `TARGETS` lists is taken first, and then the builder's `own_tasks` choose.
        """
        features = dict(features.items())
        keys = list(supervised_keys or ())
        target = keys[1] if len(keys) > 1 and isinstance(keys[1], str) else ""
        target = target or next(iter(traits.targets), "")
        tasks = [
            _class_of_target(name, features, traits, (*own_tasks, *TASKS))(
                name, features, traits.of_target(name), summary or {}
            )
            for name in traits.targets
        ]
        for task_class in (*own_tasks, *TASKS):
            taken = {name for task in tasks for name in task.owned}
            free = [name for name in _masks(features) if name not in taken]
            for name in task_class.find(features, free, [target, traits.stratify or ""]):
                if name in taken:
                    continue
                task = task_class(name, features, traits, summary or {})
                tasks.append(task)
                # A prepared folder has them already, in the form of its config.
                if summary is None and isinstance(task, Stored):
                    features.update(task.added_features())
        tasks.sort(key=lambda task: target not in task.owned)
        return cls(features, _masks(features), tuple(tasks), traits)

    @classmethod
    def from_json(
        cls, dataset: str, stored: Summary, features: Features, summary: Summary
    ) -> Schema:
        """The schema in a dataset's manifest."""
        known = {field.name for field in dataclasses.fields(Traits)}
        traits = Traits(**{key: value for key, value in stored["traits"].items() if key in known})
        features = dict(features.items())
        classes = {task.NAME: task for task in (*TASKS, *_BUILDERS_TASKS.get(dataset, ()))}
        tasks = []
        for entry in stored["kinds"]:
            name, feature = entry["kind"], entry["feature"]
            arguments = feature, features, traits.of_target(feature), summary
            if name in classes:
                tasks.append(classes[name](*arguments))
            elif "file" in entry:
                tasks.append(UnimportedTask(*arguments, name, entry["file"]))
            else:
                raise DataError(f"The task {name!r} needs a later release. Upgrade.")
        return cls(features, tuple(stored["masks"]), tuple(tasks), traits)

    def to_json(self) -> dict[str, object]:
        traits = dataclasses.asdict(self.traits)
        for key in _TRAITS_WHERE_USED:
            if traits[key] == getattr(Traits, key):
                del traits[key]
        return {
            "kinds": [_manifest_entry(task) for task in self.tasks],
            "masks": list(self.masks),
            "traits": {key: list(v) if isinstance(v, tuple) else v for key, v in traits.items()},
        }

    def check_imported(self) -> None:
        """For a command that would otherwise pass over a task that it cannot see."""
        for task in UnimportedTask.among(self.tasks):
            raise task.refusal()

    @functools.cached_property
    def target(self) -> Task | None:
        """The first task; or, as one task, it and the others of its kind that `TARGETS` lists."""
        if not self.tasks:
            return None
        first, listed_tasks = self.tasks[0], self._listed_tasks
        alike = [task for task in listed_tasks if type(task) is type(first)]
        is_several = len(alike) > 1 and alike[0] is first
        return SeveralTargets.of(alike, self.traits) if is_several else first

    @property
    def _listed_tasks(self) -> list[Task]:
        return [task for task in self.tasks if task.feature in self.traits.targets]

    @functools.cached_property
    def label(self) -> Classifying | None:
        """The task that gives each image a class. Of several labels, it is the first."""
        labels = Classifying.among(self.tasks)
        # A label that is not listed has its truth only in the table of examples.
        return min(labels, key=lambda task: task.feature in self.traits.targets, default=None)

    @functools.cached_property
    def masked(self) -> Masked | None:
        """The first task that has a mask."""
        return next(iter(Masked.among(self.tasks)), None)

    @functools.cached_property
    def stored_tasks(self) -> list[Stored]:
        return Stored.among(self.tasks)

    @property
    def usual_tasks(self) -> list[Task]:
        """What is fed unless told otherwise: the target, and all that moves with the image."""
        own = self.target.owned if self.target else ()
        return [task for task in self.tasks if task.feature in own or isinstance(task, Moved)]

    @property
    def class_names(self) -> Sequence[str]:
        return self.label.names if self.label else ()

    @property
    def channels(self) -> int:
        return (*self.features["image"].shape, 1)[2] or 3

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(self.features["image"].np_dtype)

    @property
    def is_picture(self) -> bool:
        """Whether the image is grey or RGB of 8 or 16 bits. Any other is stored as a tensor."""
        return is_picture(self.channels, self.dtype)

    @property
    def has_inverted(self) -> bool:
        """Whether the features `inverted` and `mirror` tell which images are stored mirrored."""
        return all(
            name in self.features and self.features[name].np_dtype == dtype
            for name, dtype in (("inverted", np.bool_), ("mirror", np.float32))
        )

    @property
    def can_lack_values(self) -> bool:
        """Whether an image may hold NaN, an infinity or the no-data value."""
        return can_be_missing(self.dtype, self.traits.no_data)


def register_tasks(dataset: str, tasks: Sequence[type[Task]]) -> None:
    """Checks a builder's `TASKS`, and remembers them for the reading of its prepared folders."""
    if not isinstance(tasks, list | tuple):
        raise UsageError(f"TASKS of {dataset} must be a list of subclasses of scd.Task.")
    names = {task.NAME for task in TASKS}
    for task in tasks:
        if not (isinstance(task, type) and issubclass(task, Task) and hasattr(task, "NAME")):
            raise UsageError(
                f"TASKS of {dataset} lists {task!r}, "
                "which is not a subclass of scd.Task with a NAME."
            )
        if task.NAME in names:
            raise UsageError(
                f"{task.__name__} is named {task.NAME!r}, as another task is. Rename it."
            )
        if inspect.isabstract(task):
            lacking = listed(sorted(task.__abstractmethods__))
            raise UsageError(f"{task.__name__} lacks {lacking}, which its protocols ask for.")
        names.add(task.NAME)
    _BUILDERS_TASKS[dataset] = tasks


def _class_of_target(
    name: str, features: Features, traits: Traits, classes: Sequence[type[Task]]
) -> type[Task]:
    """The task of a feature that `TARGETS` lists."""
    if name not in features:
        raise UsageError(f"TARGETS lists {name!r}, which is not one of {listed(list(features))}.")
    if name in _BATCH_KEYS:
        raise UsageError(f"A target cannot be called {name!r}, as another part of a batch is.")
    names = traits.of_target(name).classes
    shape = features[name].shape
    if traits.targets[name].get("classes") and shape and shape != (len(names),):
        raise UsageError(
            f"TARGETS gives {name!r} {len(names)} classes, and its shape is {shape}. Name each of "
            "its numbers."
        )
    if len(set(names)) < len(names):
        raise UsageError(f"The classes of {name!r} have a name twice: {listed(names)}.")
    for task_class in classes:
        if task_class.can_hold(features[name]):
            return task_class
    raise UsageError(
        f"TARGETS lists {name!r}, which is neither a ClassLabel, a float32 number, nor a float32 "
        "or uint8 vector of a fixed length."
    )


def _manifest_entry(task: Task) -> dict[str, str]:
    """A builder's own task also gets its file's name, for the message that asks for its import."""
    entry = {"kind": task.NAME, "feature": task.feature}
    if type(task) not in TASKS:
        try:
            entry["file"] = os.path.basename(inspect.getfile(type(task)))
        except (TypeError, OSError):  # Its module is not in sys.modules, or has no file.
            entry["file"] = f"{type(task).__module__}.py"
    return entry


def _masks(features: Features) -> tuple[str, ...]:
    """Every other image, and a tensor with a mask's name: it may have any number of channels."""

    def is_mask(name: str, feature: tfds.features.FeatureConnector) -> bool:
        if isinstance(feature, tfds.features.Tensor):
            return name in _MASK_NAMES and len(feature.shape) == 3
        return name != "image" and isinstance(feature, tfds.features.Image)

    return tuple(name for name, feature in features.items() if is_mask(name, feature))
