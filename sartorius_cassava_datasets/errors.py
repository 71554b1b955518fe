"""What a user is told when the data or the call is wrong."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Iterable
from typing import TypedDict


class FaultEntry(TypedDict):
    """A `Fault` as a manifest lists it."""

    file: str
    problem: str
    remedy: str
    row: int | None
    image_id: str | None


@dataclasses.dataclass(frozen=True)
class Fault:
    """One thing that is wrong with a user's data."""

    file: str
    problem: str
    remedy: str
    row: int | None = None
    """The line of `file`, counted from 1 as an editor counts it."""
    image_id: str | None = None
    """The image that the fault concerns, where that is known."""

    def to_entry(self) -> FaultEntry:
        return FaultEntry(
            file=self.file,
            problem=self.problem,
            remedy=self.remedy,
            row=self.row,
            image_id=self.image_id,
        )

    def __str__(self) -> str:
        place = self.file if self.row is None else f"{self.file}, row {self.row}"
        stop = "" if self.problem.endswith(".") else "."  # A library's message has its own.
        return f"{place}: {self.problem}{stop} {self.remedy}"


class DataError(Exception):
    """Bad data. The message names the file, the row and the remedy; `scd` exits with 1."""

    def __init__(self, message: str, faults: Iterable[Fault] = ()) -> None:
        self.faults = tuple(faults)
        super().__init__("\n  ".join([message, *map(str, self.faults)]))


class SourceNotFound(DataError):
    """There is no download to build from, as opposed to one with faults."""


class UsageError(ValueError):
    """A wrong call, such as an unknown name or an impossible option; `scd` exits with 2."""


class DataWarning(UserWarning):
    """The work was done as asked, but the user should know something about the result."""


def warn(message: str) -> None:
    """Gives a `DataWarning`, which points at whoever called the function that warns."""
    warnings.warn(message, DataWarning, stacklevel=3)
