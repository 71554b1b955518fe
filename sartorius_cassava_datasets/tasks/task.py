"""`Task`, the base of everything that a dataset can hold as truth.

What a task can do is in `protocols/`, and docs/tasks.md shows how to add one.
"""

from __future__ import annotations

import abc
import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np
import tensorflow_datasets as tfds

from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.geometry.placement import Size
from sartorius_cassava_datasets.io import rle

__all__ = ["ORIGINAL", "Example", "Features", "Size", "Summary", "Task", "Traits", "UnimportedTask"]

Example = dict[str, Any]
"""An image's values by their features' names. The dataset's TFDS features decide their types."""
Features = Mapping[str, tfds.features.FeatureConnector]
Summary = Mapping[str, Any]
"""What a build found out about a whole dataset, as JSON in its manifest."""

ORIGINAL = "original/"
"""Before a mask's name: the key under which that mask is read at its original size."""
_OWN_TRAITS = ("classes", "class_titles", "classes_numbered", "classes_ordered", "separator")


@dataclasses.dataclass(frozen=True)
class Traits:
    """What a dataset says of itself beyond its features. It is plain data, kept in the manifest."""

    title: str = ""
    credit: str = ""
    terms: str = ""
    group: str | None = None
    stratify: str | None = None
    classes: Sequence[str] = ()
    """The names of a target's channels or numbers, where its feature holds none."""
    class_titles: Sequence[str] = ()
    class_ids: Sequence[int] = ()
    """Each class's id in the source's COCO file, which results and exports must use."""
    classes_numbered: bool = False
    """Whether the source's tables give a class by its number, and not by its name."""
    classes_ordered: bool = True
    """False where the classes' order is only the alphabet's, and so says nothing of grades."""
    void: int | None = None
    """The value of a class map's pixels that are neither truth nor error."""
    id_column: str | None = None
    """The column by which the source's tables name an image."""
    separator: str = " "
    """What the source's tables put between several labels in a cell."""
    empty_mask: str = ""
    """What the source's tables write for a mask without runs."""
    object_name: str = "instance"
    run_order: str = "columns"
    submission_columns: Sequence[str] = ()
    disjoint_submissions: bool = False
    """Whether a submission's objects may not overlap, even though true ones do."""
    augmentation: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    """Arguments of `Preprocess`."""
    box_format: str | None = None
    """How the source's table writes a box, and so its submissions."""
    per: Sequence[str] = ()
    """The features whose values together name a study, which gets one prediction."""
    train_only: Sequence[str] = ()
    """The features that the test images lack, and that are stored as unknown for them."""
    targets: Mapping[str, Mapping[str, object]] = dataclasses.field(default_factory=dict)
    """The features that are targets under their own names, each with the traits of its own."""
    no_data: float | None = None
    """The pixel value that stands for no measurement, as NaN and the infinities always do."""
    ignores_no_data_tags: bool = False
    """Whether the value that a file calls no data counts as a measurement."""
    round_floats: bool = False
    """Whether a file's values may be rounded to the image's floating-point type."""
    unsigned_ct: bool = False
    """Whether CT is read as unsigned where its header says so, whatever its pixels show."""
    channel_names: Sequence[str] = ()
    is_series: bool = False
    """Whether the channels are the slices of a volume."""
    slides: bool = False
    """Whether its images are read by region, and never whole."""
    min_tissue: float | None = None
    """The share of a slide's tile that must show tissue, for the tile to be stored."""
    relative_runs: bool = False
    """Whether its tables count each run's start from the end of the last run."""

    def of_target(self, feature: str) -> Traits:
        """The traits as the task of this feature sees them."""
        own: Mapping[str, Any] = self.targets.get(feature, {})
        if feature in self.targets and len(self.targets) > 1:  # CLASSES cannot name them all.
            own = {"classes": (), "class_titles": (), **own}
        return dataclasses.replace(self, **own) if own else self

    def class_names(self, count: int) -> tuple[str, ...]:
        """The names of `count` classes: the builder's, or else their numbers."""
        return tuple(self.classes if len(self.classes) == count else map(str, range(count)))

    @property
    def order(self) -> rle.Order:
        return "C" if self.run_order == "rows" else "F"


def declared_targets(declared: object) -> dict[str, dict[str, object]]:
    """`Traits.targets` from a builder's `TARGETS`: names, or a dict with each one's own traits."""
    if isinstance(declared, str):
        declared = [declared]
    if isinstance(declared, list | tuple):
        declared = {name: {} for name in declared}
    if not isinstance(declared, Mapping) or not all(
        isinstance(name, str) and isinstance(own, Mapping) and set(own) <= set(_OWN_TRAITS)
        for name, own in declared.items()
    ):
        raise UsageError(
            "TARGETS must list the names of features, or give each name a dict with any of "
            f"{', '.join(_OWN_TRAITS)}; not {declared!r:.200}."
        )
    return {
        name: {key: list(v) if isinstance(v, tuple) else v for key, v in own.items()}
        for name, own in declared.items()
    }


@dataclasses.dataclass(frozen=True)
class Task(abc.ABC):
    """One sort of truth, such as a label or a mask, in one dataset.

    A subclass derives from the protocols that it needs, each of which is a `Task`. Its methods
    refuse a value with a ValueError that holds a clause, and the caller says where the value is.
    """

    NAME: ClassVar[str]
    """Its name in manifests and in messages."""

    feature: str
    features: Features = dataclasses.field(repr=False)
    """All of the dataset's."""
    traits: Traits = dataclasses.field(repr=False)
    summary: Summary = dataclasses.field(default_factory=dict, repr=False)
    """What `Stored.summarise` gave. It is empty until the dataset is built."""

    @classmethod
    def find(cls, features: Features, masks: Sequence[str], named: Sequence[str]) -> list[str]:
        """The features that each hold a task of this class: by default, the one called `NAME`.

        `masks` are those that no other task has taken. `named` has the supervised target, and
        then the builder's `STRATIFY`.
        """
        return [cls.NAME] if cls.NAME in features else []

    @classmethod
    def can_hold(cls, feature: tfds.features.FeatureConnector) -> bool:
        """Whether a feature that a builder lists in `TARGETS` is a task of this class."""
        return False

    @property
    def key(self) -> str:
        """Its name in batches: its feature's if `TARGETS` lists that, or else `NAME`."""
        return self.feature if self.feature in self.traits.targets else self.NAME

    @property
    def parts(self) -> tuple[Task, ...]:
        """The tasks of `Schema.tasks` that it stands for: itself, or each of several targets."""
        return (self,)

    @property
    def owned(self) -> tuple[str, ...]:
        """The features that hold it. An example may leave out any that the task derives."""
        return (self.feature,)

    def has_truth(self, example: Example) -> bool:
        """Whether an example, as its generator gave it, is annotated."""
        return any(example.get(name) is not None for name in self.owned)

    @property
    def truth_features(self) -> tuple[str, ...]:
        """The keys under which a record holds it for the image at its original size."""
        return (self.feature,)

    def identity(self, truth: Example) -> object:
        """Equal for two truths that say the same, however their classes are numbered."""
        return np.asarray(truth[self.feature]).tobytes()

    @classmethod
    def among(cls, tasks: Iterable[Task | None]) -> list[Self]:
        """Those of the tasks that have this protocol, as in `Drawn.among(schema.tasks)`."""
        return [task for task in tasks if isinstance(task, cls)]

    @classmethod
    def require(cls, task: Task, command: str) -> Self:
        """The task, if it has this protocol. If not, a UsageError says that `command` needs it."""
        if isinstance(task, cls):
            return task
        if isinstance(task, UnimportedTask):
            raise task.refusal()
        raise UsageError(
            f"{command} does not work for the task {task.NAME!r}, which does not implement "
            f"scd.tasks.{cls.__name__}."
        )


@dataclasses.dataclass(frozen=True)
class UnimportedTask(Task):
    """Stands in for a builder's own task whose file is not imported, so that records still load."""

    name: str = ""
    file: str = ""

    def refusal(self) -> UsageError:
        return UsageError(
            f"The task {self.name!r} is defined in {self.file}, which is not imported. Import "
            f"the dataset's builder first, or pass --imports {self.file}."
        )
