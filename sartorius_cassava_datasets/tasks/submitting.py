"""What submitting asks of a task: a sample submission's form, and how an answer fills it."""

from __future__ import annotations

import dataclasses
import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Generic

from sartorius_cassava_datasets.errors import DataError, UsageError
from sartorius_cassava_datasets.io.table_labels import flag_in
from sartorius_cassava_datasets.tasks.classes import Classes
from sartorius_cassava_datasets.tasks.column_names import class_named, class_sets
from sartorius_cassava_datasets.tasks.scoring import Answer
from sartorius_cassava_datasets.tasks.task import Summary, Traits

Rows = Sequence[Sequence[object]]

OTHER_SAMPLE = (
    "Give the right sample submission as sample=, or sample=False for the dataset's own columns."
)
FLAG_WORDS = (("false", "true"), ("no", "yes"), ("n", "y"), ("f", "t"))
CASES: Sequence[Callable[[str], str]] = (str, str.lower, str.upper, str.capitalize, str.title)
_JOINS = (("", ""), ("_", " "), (" ", "_"), (" ", "-"), ("_", "-"), ("-", " "), ("-", "_"))


@dataclasses.dataclass(frozen=True)
class SampleSubmission:
    """The columns, ids and cells that a submission is to follow."""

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
    def of(cls, stored: Summary) -> SampleSubmission:
        """From what a build kept of the file."""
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

    def with_class_column(self, classes: Classes) -> SampleSubmission:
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

    def header(self) -> list[object]:
        return self._with_id(self.columns[0], self.columns[2 if self.class_in_id else 1 :])

    def line(self, image_id: str, cells: Sequence[object]) -> list[object]:
        if self.class_in_id:
            return self._with_id(f"{image_id}_{cells[0]}", cells[1:])
        return self._with_id(image_id, cells)

    def _with_id(self, image_id: str, cells: Sequence[object]) -> list[object]:
        return [*cells[: self.id_place], image_id, *cells[self.id_place :]]


@dataclasses.dataclass(frozen=True)
class SubmissionLayout(Generic[Answer]):
    """How one image's answer fills a submission."""

    fill: Callable[[Answer], Rows]
    """From an answer to its rows, without the id."""
    class_place: int | None = None
    """Which of those cells is the class, where each class of a mask has a row."""
    row_per_object: bool = False
    """Whether the answer, and not the sample, decides how many rows an image has."""


@dataclasses.dataclass(frozen=True)
class Wishes:
    """What the caller of `write_submission` asks for."""

    probabilities: bool | None
    positive: str | None
    for_score: bool
    """Whether `score` must be able to read the file, which then matters more than the sample."""
    has_threshold: bool
    """A threshold of the caller's own is a wish for classes."""
    own_columns: Sequence[str]
    """The dataset's names for the id and the prediction."""
    traits: Traits
    sample_names: Mapping[str, str] = dataclasses.field(default_factory=dict)
    """The dataset's target for each of the sample's names, where that is not certain."""
    box_format: str | None = None

    def refuse_probabilities(self) -> None:
        """For a task that has no labels."""
        if self.probabilities:
            raise UsageError("probabilities=True is for datasets of labels.")
        self.refuse_positive()

    def refuse_positive(self) -> None:
        """For a task that is not a choice between two classes."""
        if self.positive is not None:
            raise UsageError("positive is for datasets of two classes.")


def class_order(classes: Classes, columns: Sequence[str]) -> list[int] | None:
    """The class of each column, if there is a column for each."""
    if len(columns) != len(classes):
        return None
    if sets := class_sets(columns, classes):
        numbers = {column: number for number, column in enumerate(sets[0])}
        return [numbers[column] for column in columns]
    order = [class_named(column, classes) for column in columns]
    known = [number for number in order if number is not None]
    return known if len(set(known)) == len(classes) else None


def class_spellings(
    classes: Classes, shown: Sequence[str], *, numbered: bool = False
) -> Sequence[str] | None:
    """Each class as the sample spells those that it shows. None if that follows no known rule."""
    numbers = [str(number) for number in range(len(classes))]
    known = {text: number for text in shown if (number := classes.find(text)) is not None}
    if not known:
        return numbers if numbered and not classes.values else classes.names
    digits = classes.names if classes.values else numbers
    width = min(map(len, known))
    ways = [
        classes.names,
        classes.titles,
        [title.partition("(")[0].strip() for title in classes.titles],
        digits,
        [f"{number}.0" for number in digits],
        [number.zfill(width) for number in digits],
    ]
    flags = [flag_in(name) for name in classes.names]
    if len(flags) == 2 and None not in flags:
        words = (("0", "1"), *FLAG_WORDS)
        ways += [[pair[flag or 0] for flag in flags] for pair in words]
    for case, join, way in itertools.product(CASES, _JOINS, filter(None, ways)):
        spellings = [case(text.replace(*join)) for text in way]
        is_distinct = len(set(spellings)) == len(spellings)
        if is_distinct and all(spellings[number] == text for text, number in known.items()):
            return spellings
    return None
