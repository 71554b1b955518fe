"""Under which names a dataset's targets are stored, and whether they fit into one dataset."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Mapping, Sequence
from typing import TypeVar

from sartorius_cassava_datasets.creation.kept_columns import feature_name
from sartorius_cassava_datasets.creation.readers.class_names import CLASSES_ARGUMENT
from sartorius_cassava_datasets.creation.readers.target_reader import (
    Decision,
    TargetReader,
    TargetSurvey,
)
from sartorius_cassava_datasets.creation.readers.value_reader import VALUES
from sartorius_cassava_datasets.errors import UsageError

T = TypeVar("T")

_TAKEN = ("weight", "valid", "valid_pixels", VALUES, "objects")
"""Beside the names that no kept column may have, those of other parts of a batch."""


@dataclasses.dataclass(frozen=True)
class NamedTarget:
    """A reader with its survey, and the feature in which the dataset stores it."""

    reader: TargetReader
    survey: TargetSurvey
    name: str
    is_one_of_several: bool

    @property
    def is_listed(self) -> bool:
        """Whether the builder lists it in `TARGETS`, with classes of its own."""
        return self.is_one_of_several or self.name == VALUES

    @property
    def own_traits(self) -> dict[str, object]:
        """What `TARGETS` says of it."""
        attributes = self.reader.attributes(self.survey)
        traits = {name.lower(): value for name, value in attributes.items()}
        if self.survey.classes and self.survey.feature != "label":  # A ClassLabel has its names.
            traits["classes"] = list(self.survey.classes)
        return traits | ({"class_titles": list(self.survey.titles)} if self.survey.titles else {})

    def decisions(self) -> list[Decision]:
        """The reader's, which name their target where there are several."""
        decisions = self.reader.decisions(self.survey)
        if not self.is_one_of_several:
            return decisions
        own_classes = "--classes-of COLUMN=FILE (classes=)"
        return [
            Decision(
                f"{each.subject} of {self.name!r}",
                each.choice,
                each.override.replace(CLASSES_ARGUMENT, own_classes),
            )
            for each in decisions
        ]

    def renamed(self, values: Mapping[str, T]) -> dict[str, T]:
        """A reader's features or values, under the dataset's name for them."""
        return {self.name if k == self.survey.feature else k: v for k, v in values.items()}


def named_targets(
    readers: Sequence[TargetReader], surveys: Sequence[TargetSurvey]
) -> list[NamedTarget]:
    """Several targets of one kind go by their columns' names, and any other by its kind's."""
    kinds = [survey.feature.replace("instances", "mask") for survey in surveys]
    targets = []
    for reader, survey, kind in zip(readers, surveys, kinds, strict=True):
        name = survey.feature
        if kinds.count(kind) > 1:
            if reader.own_name is None:
                raise UsageError(
                    "A dataset has one target of each kind, but for a Label, MultiLabel or Value "
                    "of one column each. Give columns of numbers to one Value as a list, and store "
                    "other columns with `keep`."
                )
            name = _stored_name(reader.own_name, survey.feature)
        targets.append(NamedTarget(reader, survey, name, kinds.count(kind) > 1))
    return targets


def _stored_name(column: str, usual_name: str) -> str:
    if column == usual_name:
        return column
    return f"source_{column}" if column in _TAKEN else feature_name(column)


def column_features(targets: Sequence[NamedTarget]) -> dict[str, str]:
    """The feature of each column that is stored as one of several targets, and so is not kept."""
    return {t.reader.own_name or "": t.name for t in targets if t.is_one_of_several}


def scored_targets(targets: Sequence[NamedTarget]) -> list[NamedTarget]:
    """The first target, and the others of its kind."""
    return [target for target in targets if target.survey.feature == targets[0].survey.feature]


def check_targets_fit(targets: Sequence[NamedTarget]) -> None:
    sharing = [t.survey for t in targets if not t.is_listed and t.survey.feature != "label"]
    if len({tuple(survey.classes) for survey in sharing if survey.classes}) > 1:
        raise UsageError("Beside a Label, only one target of a dataset may have its own classes.")


def check_names_differ(targets: Sequence[NamedTarget], others: Sequence[str]) -> None:
    names = [
        name for target in targets for name in target.renamed(target.reader.features(target.survey))
    ]
    for name, count in collections.Counter([*names, *others]).items():
        if count > 1:
            raise UsageError(
                f"Two targets or kept columns would be stored as {name!r}. Give each column once, "
                "or rename one in the table."
            )
