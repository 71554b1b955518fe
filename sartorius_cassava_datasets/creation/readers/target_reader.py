"""What a reader of a target provides."""

from __future__ import annotations

import abc
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

from sartorius_cassava_datasets.creation.arguments import Needs
from sartorius_cassava_datasets.creation.source_images import Entry, SourceImages
from sartorius_cassava_datasets.io.table_labels import class_key
from sartorius_cassava_datasets.tasks.task import Example

_WORDING = ("empty_mask", "boxes")


@dataclasses.dataclass(frozen=True)
class Decision:
    """One thing that `create` settled from the source, for the user to check."""

    subject: str
    choice: str
    override: str = ""
    """The argument that chooses otherwise, such as "--ignore (ignore=)"."""

    def __str__(self) -> str:
        return f"{self.subject}: {self.choice}" + (f"  [{self.override}]" if self.override else "")


@dataclasses.dataclass(frozen=True)
class TargetSurvey:
    """What a look at the source told of a target. It is remembered, so `_info` reads no file."""

    feature: str
    classes: Sequence[str] = ()
    titles: Sequence[str] = ()
    encoding: str = ""
    """How mask files hold their classes."""
    details: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    """What else its reader decided, as JSON. Empty for a plain source."""

    @property
    def reading(self) -> dict[str, Any]:
        """The details that decide the stored truth, as opposed to how it is told or submitted."""
        return {key: value for key, value in self.details.items() if key not in _WORDING}

    def with_classes_of(self, later: TargetSurvey) -> TargetSurvey:
        """New classes come last, so that the others keep their numbers."""
        known = set(map(class_key, self.classes))
        new = [name for name in later.classes if class_key(name) not in known]
        titles = [*self.titles, *new] if self.titles else ()
        return dataclasses.replace(self, classes=[*self.classes, *new], titles=titles)


@dataclasses.dataclass(frozen=True)
class TargetReader(Needs, abc.ABC):
    """Its fields are plain data, since they are remembered as JSON."""

    READERS: ClassVar[dict[str, type[TargetReader]]] = {}

    def __init_subclass__(cls) -> None:
        TargetReader.READERS[cls.__name__] = cls

    def to_json(self) -> dict[str, Any]:
        return {"reader": type(self).__name__, **dataclasses.asdict(self)}

    @staticmethod
    def from_json(stored: Mapping[str, Any]) -> TargetReader:
        return TargetReader.READERS[stored["reader"]](
            **{k: stored[k] for k in stored if k != "reader"}
        )

    @abc.abstractmethod
    def survey(self, inputs: SourceImages) -> TargetSurvey: ...

    @property
    def sorts_classes(self) -> bool:
        """Whether it numbers the classes by sorting their names, and not as the user lists them."""
        return False

    def revised(self, inputs: SourceImages, earlier: TargetSurvey) -> TargetSurvey:
        """What holds for a revision of the source, in which the earlier decisions stand."""
        return earlier

    def decisions(self, found: TargetSurvey) -> list[Decision]:
        """What `survey` settled, in words."""
        return []

    def attributes(self, found: TargetSurvey) -> dict[str, Any]:
        """The attributes of `ImageBuilder` that it sets, such as SEPARATOR."""
        return {}

    @abc.abstractmethod
    def features(self, found: TargetSurvey) -> dict[str, Any]: ...

    @abc.abstractmethod
    def reader(self, inputs: SourceImages, found: TargetSurvey) -> Callable[[Entry], Example]:
        """A function that gives an image's light values, and notes its faults in the entry."""

    def test_reader(
        self, entries: Sequence[Entry], found: TargetSurvey
    ) -> Callable[[Entry], Example]:
        """The same for test images, which seldom have a target."""
        return lambda entry: {}

    def _set(self, **fields: Any) -> None:
        for name, value in fields.items():
            object.__setattr__(self, name, value)
