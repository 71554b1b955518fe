"""A sample submission, as `sources.samples` reads it and a manifest keeps it."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import Any

from sartorius_cassava_datasets.errors import DataError
from sartorius_cassava_datasets.kinds.classes import Classes

OTHER_SAMPLE = (
    "Give the right sample submission as sample=, or sample=False for the dataset's own columns."
)


@dataclasses.dataclass(frozen=True)
class Sample:
    columns: Sequence[str]
    """The id's first."""
    ids: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()
    """Some that differ from one another, without their ids."""
    whole_columns: Mapping[int, Sequence[str]] = dataclasses.field(default_factory=dict)
    """By their place after the id, where ids repeat."""
    id_place: int = 0
    """Where the file has the id."""
    class_in_id: bool = False
    """Whether the file joins the first two columns, as in "a.jpg_Fish"."""
    delimiter: str = ","

    @classmethod
    def of(cls, stored: Mapping[str, Any]) -> Sample:
        if "error" in stored:
            raise DataError(f"{stored['error']}\nNo submission was written. {OTHER_SAMPLE}")
        first = [stored["first_row"][1:]] if stored["first_row"] else []
        keys = ("second_column", "third_column")
        return cls(
            stored["columns"],
            stored["ids"],
            [*first, *stored.get("other_rows", ())],
            {place: stored[key] for place, key in enumerate(keys) if key in stored},
            stored.get("id_place", 0),
            delimiter=stored.get("delimiter", ","),
        )

    def cells(self, place: int = 0) -> list[str]:
        """What it shows in a column, counted from the first after the id."""
        return [row[place] for row in self.rows]

    def with_class_column(self, classes: Classes) -> Sample:
        """With the ids parted, if each ends in a class."""
        pattern = re.compile(f"(.+?)_({'|'.join(map(re.escape, classes.names))})")
        found = [match.groups() for match in map(pattern.fullmatch, self.ids) if match]
        if len(self.columns) != 2 or not found or len(found) < len(self.ids):
            return self
        (key, runs), (ids, names) = self.columns, zip(*found, strict=True)
        rows = [(names[0], cell) for cell in self.cells()]
        columns = [key, "class", runs]
        return dataclasses.replace(
            self, columns=columns, ids=ids, rows=rows, whole_columns={0: names}, class_in_id=True
        )

    def header(self) -> list[str]:
        return self._with_id(self.columns[0], self.columns[2 if self.class_in_id else 1 :])

    def line(self, image_id: str, cells: Sequence[Any]) -> list[Any]:
        if self.class_in_id:
            return self._with_id(f"{image_id}_{cells[0]}", cells[1:])
        return self._with_id(image_id, cells)

    def _with_id(self, image_id: str, cells: Sequence[Any]) -> list[Any]:
        return [*cells[: self.id_place], image_id, *cells[self.id_place :]]
