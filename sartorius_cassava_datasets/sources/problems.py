"""What generators find wrong with a source, beside the examples that they yield."""

from __future__ import annotations

import dataclasses
from typing import Any

from sartorius_cassava_datasets.errors import Fault


@dataclasses.dataclass
class Problems:
    place: str = ""
    """The source, for messages."""
    faults: list[Fault] = dataclasses.field(default_factory=list)
    invalid: list[tuple[str, str, dict[str, Any]]] = dataclasses.field(default_factory=list)
    """The split, id and example of images whose rows have faults. Their files are still checked,
    so that one run finds everything."""
    notes: list[str] = dataclasses.field(default_factory=list)
    """What the user should hear about when building, though it stops nothing."""
