"""What a reader of a target provides."""

from __future__ import annotations

import abc
import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

from sartorius_cassava_datasets.creating.arguments import Needs
from sartorius_cassava_datasets.creating.inputs import Entry, Inputs
from sartorius_cassava_datasets.formats.table_values import quoted
from sartorius_cassava_datasets.kinds.base import Example
from sartorius_cassava_datasets.wording import listed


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
class Found:
    """What a look at the source told of a target. It is remembered, so `_info` reads no file."""

    feature: str
    classes: Sequence[str] = ()
    titles: Sequence[str] = ()
    encoding: str = ""
    """How mask files hold their classes."""
    details: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    """What else its reader decided, as JSON. Empty for a plain source."""

    @functools.cached_property
    def _numbers(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.classes)}

    def number(self, name: str) -> int:
        if not name:
            raise ValueError(
                "the cell is empty where a class is needed (NA and NaN count as empty)"
            )
        if name not in self._numbers:
            classes = listed([quoted(known) for known in self.classes])
            raise ValueError(f"{quoted(name)} is not one of the dataset's classes, {classes}")
        return self._numbers[name]


@dataclasses.dataclass(frozen=True)
class Target(Needs, abc.ABC):
    """Its fields are plain data, since they are remembered as JSON."""

    READERS: ClassVar[dict[str, type[Target]]] = {}

    def __init_subclass__(cls) -> None:
        Target.READERS[cls.__name__] = cls

    def to_json(self) -> dict[str, Any]:
        return {"reader": type(self).__name__, **dataclasses.asdict(self)}

    @staticmethod
    def from_json(stored: Mapping[str, Any]) -> Target:
        return Target.READERS[stored["reader"]](**{k: stored[k] for k in stored if k != "reader"})

    @abc.abstractmethod
    def survey(self, inputs: Inputs) -> Found: ...

    def decisions(self, found: Found) -> list[Decision]:
        """What `survey` settled, in words."""
        return []

    def attributes(self, found: Found) -> dict[str, Any]:
        """The attributes of `ImageBuilder` that it sets, such as SEPARATOR."""
        return {}

    @abc.abstractmethod
    def features(self, found: Found) -> dict[str, Any]: ...

    @abc.abstractmethod
    def reader(self, inputs: Inputs, found: Found) -> Callable[[Entry], Example]:
        """A function that gives an image's light values, and notes its faults in the entry."""

    def test_reader(self, entries: Sequence[Entry], found: Found) -> Callable[[Entry], Example]:
        """The same for test images, which seldom have a target."""
        return lambda entry: {}

    def _set(self, **fields: Any) -> None:
        for name, value in fields.items():
            object.__setattr__(self, name, value)
