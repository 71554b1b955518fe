"""What generators find wrong with a source, beside the examples that they yield."""

from __future__ import annotations

import dataclasses
from typing import Any

from sartorius_cassava_datasets.errors import Fault, FaultEntry
from sartorius_cassava_datasets.io.sample_submission import StoredSample, find_sample
from sartorius_cassava_datasets.io.sources import Source


@dataclasses.dataclass
class Problems:
    """The faults and the notes that a builder's generators gather while they list a source."""

    place: str = ""
    """The source, for messages."""
    source: Source | None = None
    """The top of the download. A generator sets it if that is not `manual_dir`."""
    faults: list[Fault] = dataclasses.field(default_factory=list)
    invalid: list[tuple[str, str, dict[str, Any]]] = dataclasses.field(default_factory=list)
    """The split, id and example of images whose rows have faults. Their files are still checked,
    so that one run finds everything."""
    notes: list[str] = dataclasses.field(default_factory=list)
    """What the user should hear about when building, though it stops nothing."""
    train_only: set[str] = dataclasses.field(default_factory=set)
    """The features that the test images lack. A generator adds those that it fills in blank."""

    def portable(self, fault: Fault) -> FaultEntry:
        """A fault for the manifest, which is shared, without the source's place on this machine."""
        entry = fault.to_entry()
        for key in ("file", "problem", "remedy"):
            entry[key] = entry[key].replace(f"{self.place}/", "").replace(self.place, ".")
        return entry

    def find_sample(self) -> StoredSample | None:
        """The download's sample submission, which the manifest remembers."""
        return find_sample(self.source) if self.source else None
