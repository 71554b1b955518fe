"""Under which names a dataset's targets are stored, and whether they fit into one dataset."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Mapping, Sequence
from typing import TypeVar

from sartorius_cassava_datasets.creation.kept_columns import feature_name
from sartorius_cassava_datasets.creation.readers.class_names import CLASSES_ARGUMENT
from sartorius_cassava_datasets.creation.readers.label_readers import Label
from sartorius_cassava_datasets.creation.readers.target_reader import (
    Decision,
    TargetReader,
    TargetSurvey,
)
from sartorius_cassava_datasets.creation.readers.value_reader import VALUES
from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.io.table_labels import class_key
from sartorius_cassava_datasets.io.table_values import number_in
from sartorius_cassava_datasets.wording import counted, listed

T = TypeVar("T")

_TAKEN = ("weight", "valid", "valid_pixels", VALUES, "objects")
"""Beside the names that no kept column may have, those of other parts of a batch."""
_OWN_CLASSES = "--classes-of COLUMN=FILE (classes=)"
_MOST_LINES = 3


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


def with_shared_classes(
    readers: Sequence[TargetReader], surveys: Sequence[TargetSurvey]
) -> list[TargetSurvey]:
    """Gives a label the classes of another that has all its words and more.

    They are one scale, such as mild to severe, of which a rare grade is not in every column.
    """
    words = {
        place: set(map(class_key, survey.classes))
        for place, (reader, survey) in enumerate(zip(readers, surveys, strict=True))
        if isinstance(reader, Label) and reader.sorts_classes and not survey.titles
        if all(number_in(class_key(name)) is None for name in survey.classes)
    }
    shared = list(surveys)
    for place, own in words.items():
        wider = [other for other in words if words[other] > own]
        widest = [a for a in wider if all(words[a] >= words[b] for b in wider)]
        if widest:
            shared[place] = dataclasses.replace(surveys[place], classes=surveys[widest[0]].classes)
    return shared


def target_decisions(targets: Sequence[NamedTarget]) -> list[Decision]:
    """The readers' decisions. Several targets are named, and many that agree share one line."""
    names: dict[Decision, list[str]] = collections.defaultdict(list)
    pairs = [(t, each) for t in targets for each in t.reader.decisions(t.survey)]
    for target, each in pairs:
        if target.is_one_of_several:
            names[each].append(repr(target.name))
    decisions = []
    for target, each in pairs:
        if not target.is_one_of_several:
            decisions.append(each)
            continue
        whose = repr(target.name)
        if len(names[each]) > _MOST_LINES:
            if whose != names[each][0]:
                continue
            whose += f" and {len(names[each]) - 1:,} more"
        override = each.override.replace(CLASSES_ARGUMENT, _OWN_CLASSES)
        decisions.append(Decision(f"{each.subject} of {whose}", each.choice, override))
    labels = (target for target in targets if isinstance(target.reader, Label))
    if blanks := {t.name: n for t in labels if (n := t.survey.details.get("missing"))}:
        choice = (
            f"{counted(sum(blanks.values()), 'label')} in {listed(list(map(repr, blanks)), most=2)}"
            ", which no loss or score counts"
        )
        decisions.append(Decision("left blank", choice))
    return decisions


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
