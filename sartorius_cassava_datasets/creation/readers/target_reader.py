"""What a reader of a target provides."""

from __future__ import annotations

import abc
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar, Self, TypedDict

import tensorflow_datasets as tfds

from sartorius_cassava_datasets.creation.arguments import SourceNeeds
from sartorius_cassava_datasets.creation.entries import Entry
from sartorius_cassava_datasets.creation.readers.container_truth import container_truth
from sartorius_cassava_datasets.creation.source_images import SourceImages
from sartorius_cassava_datasets.io.table_labels import class_key
from sartorius_cassava_datasets.tasks.task import Example


@dataclasses.dataclass(frozen=True)
class Decision:
    """One thing that `create` settled from the source, for the user to check."""

    subject: str
    choice: str
    override: str = ""
    """The argument that chooses otherwise, such as "--ignore (ignore=)"."""

    def __str__(self) -> str:
        return f"{self.subject}: {self.choice}" + (f"  [{self.override}]" if self.override else "")


class TargetDetails(TypedDict, total=False):
    """What else a reader decided, as it is stored in the recipe. A plain source has no key."""

    spellings: dict[str, str]
    """The class that each other spelling of a name stands for."""
    separator: str
    """What stands between a cell's labels, where that is not the given separator."""
    decimal: str
    """The decimal mark of values, where a cell such as 1,200 needs it."""
    empty_mask: str
    """What the table of runs writes for an empty mask."""
    relative_runs: bool
    """True where each run's start counts from the end of the last run."""
    crowds: bool
    """False where COCO's `iscrowd` marks ordinary objects."""
    boxes: int
    """How many COCO objects have only a box."""
    void: str
    """The value of void pixels in mask files, such as "255" or "#e0e0c0"."""
    background: str
    """The value of their background, unless that is 0."""
    palettes: str
    """Is "colours" where palettes are read by their colours, and not by their indexes."""
    arrays: bool
    """True where mask files are `.npy` or DICOM, which earlier releases cannot read."""
    alpha: str
    """Is "half" where an alpha channel fades out, and is cut at half."""
    levels: list[str]
    """The true values of masks with soft edges, the background first."""
    values: list[str]
    """The values of two-valued masks, the background first, unless they are the usual ones."""
    names: list[list[str]]
    """The prefix and the suffix of the images' names, and those of their masks'."""
    class_ids: dict[str, int]
    """Each class's id in the source, by its name."""
    box_counts: dict[str, int]
    """How many boxes there are, how many were clipped, and so on."""
    missing: int
    """How many of several values, or of the cells of one of several labels, are missing."""
    named_by: str
    """In a table with a row for each target: "ids" or, for labels, "column"."""


@dataclasses.dataclass(frozen=True)
class TargetSurvey:
    """What a look at the source told of a target. It is remembered, so `_info` reads no file."""

    feature: str
    classes: Sequence[str] = ()
    titles: Sequence[str] = ()
    encoding: str = ""
    """How mask files hold their classes: "binary", "soft", "colours", or "" for plain numbers."""
    details: TargetDetails = dataclasses.field(default_factory=lambda: TargetDetails())

    def with_classes_of(self, later: TargetSurvey) -> TargetSurvey:
        """Adds a later survey's new classes. They come last, so the others keep their numbers."""
        known = set(map(class_key, self.classes))
        new = [name for name in later.classes if class_key(name) not in known]
        titles = [*self.titles, *new] if self.titles else ()
        return dataclasses.replace(self, classes=[*self.classes, *new], titles=titles)


@dataclasses.dataclass(frozen=True)
class TargetReader(SourceNeeds, abc.ABC):
    """Reads one target from a source. Its fields are plain data, since they are stored as JSON."""

    READERS: ClassVar[dict[str, type[TargetReader]]] = {}

    def __init_subclass__(cls) -> None:
        TargetReader.READERS[cls.__name__] = cls

    def to_json(self) -> dict[str, object]:
        return {"reader": type(self).__name__, **dataclasses.asdict(self)}

    @staticmethod
    def from_json(stored: Mapping[str, object]) -> TargetReader:
        fields = dict(stored)
        return TargetReader.READERS[str(fields.pop("reader"))](**fields)

    @property
    def is_of_whole_image(self) -> bool:
        """Whether it says nothing of places in the image, so that a study may share it."""
        return False

    @property
    def own_name(self) -> str | None:
        """The column by which it is known among several targets of its kind, if it can be one."""
        return None

    def own_places(self) -> tuple[str | None, str | None]:
        """Where its own files say that the training and the test images are, as absolute paths."""
        return None, None

    def listed_images(self, inputs: SourceImages, names: Sequence[str]) -> Sequence[str]:
        """Those of a folder's images that it has truth for, where no table lists them."""
        return names

    def following(self, survey: TargetSurvey) -> Self:
        """A copy whose survey gives the same task as this stored one."""
        return self

    @abc.abstractmethod
    def survey(self, inputs: SourceImages) -> TargetSurvey:
        """Looks at the source, and decides all that the reader's arguments leave open."""

    @property
    def sorts_classes(self) -> bool:
        """Whether it numbers the classes by sorting their names, and not as the user lists them."""
        return False

    def revised(self, inputs: SourceImages, earlier: TargetSurvey) -> TargetSurvey:
        """What holds for a revision of the source, in which the earlier decisions stand."""
        return earlier

    def decisions(self, survey: TargetSurvey) -> list[Decision]:
        """What `survey` settled, in words."""
        return []

    def attributes(self, survey: TargetSurvey) -> dict[str, object]:
        """The attributes of `ImageBuilder` that it sets, such as SEPARATOR."""
        return {}

    @abc.abstractmethod
    def features(self, survey: TargetSurvey) -> dict[str, tfds.features.FeatureConnector]:
        """The features in which the target is stored."""

    @abc.abstractmethod
    def reader(self, inputs: SourceImages, survey: TargetSurvey) -> Callable[[Entry], Example]:
        """A function that gives an image's light values, and notes its faults in the entry."""

    def test_reader(
        self, inputs: SourceImages, entries: Sequence[Entry], survey: TargetSurvey
    ) -> Callable[[Entry], Example]:
        """The same for test images, which seldom have a target."""
        return lambda entry: {}

    def _set(self, **fields: object) -> None:
        """Sets the fields of a frozen reader, from its `__init__`."""
        for name, value in fields.items():
            object.__setattr__(self, name, value)


class WholeImageReader(TargetReader):
    """A reader of labels or values, which describe the whole image and go by their column."""

    column: str | tuple[str, ...] | None

    @property
    def is_of_whole_image(self) -> bool:
        return True

    @property
    def own_name(self) -> str | None:
        return self.column if isinstance(self.column, str) else None

    def test_reader(
        self, inputs: SourceImages, entries: Sequence[Entry], survey: TargetSurvey
    ) -> Callable[[Entry], Example]:
        """Test images have their truth where it is a DICOM tag, or a column of their container."""
        if own := container_truth(inputs, self.columns, lambda: self.reader(inputs, survey)):
            return own
        if not (self.columns and set(self.columns) <= set(inputs.arguments.tags)):
            return lambda entry: {}
        read = self.reader(inputs, survey)

        def read_if_known(entry: Entry) -> Example:
            trial = Entry(entry.file, entry.image_id, entry.rows)
            values = read(trial) if any(entry.rows[0][name] for name in self.columns) else {}
            return values if trial.is_valid else {}

        return read_if_known
