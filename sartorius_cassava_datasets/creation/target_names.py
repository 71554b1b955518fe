"""Under which names a dataset's targets are stored, and whether they fit into one dataset."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Mapping, Sequence
from typing import TypeVar

from sartorius_cassava_datasets.creation.kept_columns import KeptColumn, feature_name
from sartorius_cassava_datasets.creation.readers.target_reader import TargetReader, TargetSurvey
from sartorius_cassava_datasets.creation.readers.value_reader import VALUES
from sartorius_cassava_datasets.errors import UsageError

T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class NamedTarget:
    """A reader with its survey, and the feature in which the dataset stores it."""

    reader: TargetReader
    survey: TargetSurvey
    name: str

    @property
    def is_listed(self) -> bool:
        """Whether the builder lists it in `TARGETS`, with classes of its own."""
        return self.name != self.survey.feature or self.name == VALUES

    @property
    def own_traits(self) -> dict[str, object]:
        """What `TARGETS` says of it."""
        attributes = self.reader.attributes(self.survey)
        traits = {name.lower(): value for name, value in attributes.items()}
        # A ClassLabel holds its names itself.
        classes = [] if self.survey.feature == "label" else list(self.survey.classes)
        return {"classes": classes, "class_titles": list(self.survey.titles), **traits}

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
            name = feature_name(reader.own_name)
        targets.append(NamedTarget(reader, survey, name))
    return targets


def scored_targets(targets: Sequence[NamedTarget]) -> list[NamedTarget]:
    """The first target, and the others of its kind."""
    return [target for target in targets if target.survey.feature == targets[0].survey.feature]


def check_targets_fit(targets: Sequence[NamedTarget]) -> None:
    sharing = [t.survey for t in targets if not t.is_listed and t.survey.feature != "label"]
    if len({tuple(survey.classes) for survey in sharing if survey.classes}) > 1:
        raise UsageError("Beside a Label, only one target of a dataset may have its own classes.")


def check_names_differ(targets: Sequence[NamedTarget], kept: Sequence[KeptColumn]) -> None:
    names = [
        name for target in targets for name in target.renamed(target.reader.features(target.survey))
    ]
    for name, count in collections.Counter([*names, *(column.name for column in kept)]).items():
        if count > 1:
            raise UsageError(
                f"Two targets or kept columns would be stored as {name!r}. Give each column once, "
                "or rename one in the table."
            )
