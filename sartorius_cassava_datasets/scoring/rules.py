"""What a competition's `scoring` module tells the generic code, under the name `RULES`."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from sartorius_cassava_datasets.errors import UsageError

if TYPE_CHECKING:
    from sartorius_cassava_datasets.store.manifest import ExampleRow
    from sartorius_cassava_datasets.store.prepared import Prepared


@dataclasses.dataclass(frozen=True)
class Rules:
    """A competition's metric and the form of its submissions.

    `parse` and `to_texts` refuse a value with a ValueError that holds a lower-case clause.
    """

    metric: str
    header: tuple[str, str]
    """The submission's columns: the id, then the prediction."""
    parse: Callable[[str, ExampleRow], Any]
    """Reads the prediction of one row."""
    score_image: Callable[[Prepared, ExampleRow, Sequence[Any]], float]
    """Scores an image's parsed rows. The metric is the mean of this over the images."""
    to_texts: Callable[[Any, ExampleRow], list[str]]
    """Turns a model's output for one image into the predictions of one or more rows."""
    find_overlap: Callable[[Sequence[Any]], tuple[int, int] | None] | None = None
    """Names two of an image's parsed rows that overlap. Without it an image has just one row."""


def rules_of(prepared: Prepared) -> Rules:
    part = prepared.competition and prepared.competition.part("scoring")
    if not part:
        raise UsageError(f"{prepared.name} belongs to no competition, so it has no metric.")
    return part.RULES
