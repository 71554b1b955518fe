"""One image's boxes as a file writes them, before anything is known of the image."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from sartorius_cassava_datasets.errors import Fault

MAX_BOXES = 50_000
"""Of one image."""
ROTATED_REMEDY = "Only upright boxes are read: export the annotations without rotation."


class BoxRecord(NamedTuple):
    """One box. What its four numbers mean is for its reader to say."""

    numbers: Sequence[float]
    name: str = ""
    """Its class, as the file spells it."""
    row: int | None = None
    is_crowd: bool = False
    is_difficult: bool = False
    area: float | None = None
    note: str = ""
    """How to find it in a file that has no rows, such as " with the id 7"."""


@dataclasses.dataclass
class BoxRecords:
    """What one file says of one image."""

    file: str
    boxes: list[BoxRecord] = dataclasses.field(default_factory=list)
    size: tuple[int, int] | None = None
    """The height and the width that it states."""
    faults: list[Fault] = dataclasses.field(default_factory=list)

    def refuse(self, problem: str, remedy: str, row: int | None = None) -> None:
        self.faults.append(Fault(self.file, problem, remedy, row))

    def refuse_too_many(self, count: int, row: int | None = None) -> bool:
        """Notes a fault if an image of so many boxes is past the limit, and tells whether it is."""
        if count > MAX_BOXES:
            problem = f"there are {count:,} boxes, and the limit is {MAX_BOXES:,}"
            self.refuse(problem, "Cut the image into parts.", row)
        return count > MAX_BOXES
