"""Finds the columns of a table that tie images together, such as a patient's or a video's id."""

from __future__ import annotations

import collections
import re

from sartorius_cassava_datasets.creation.readers.label_readers import Label
from sartorius_cassava_datasets.creation.source_images import SourceImages
from sartorius_cassava_datasets.io.table_labels import flag_in, group_key
from sartorius_cassava_datasets.io.table_values import is_missing, name_key

_PEOPLE = "patient|subject|participant|person|donor|individual"
_RECORDINGS = (
    "case|study|exam|series|scan|volume|slide|lesion|video|clip|sequence|seq|wsi|recording"
)
# Without "id", these name a kind of thing.
_OTHERS = "animal|mouse|user|writer|speaker|scene|eeg|ecg|well|specimen|session|visit|track"
_ID = "(instance)?(id|ids|uid|uuid|guid|identifier|no|nr|num|number|code|key|name|hash|idx)"
_NAMED_AS_ID = re.compile(
    rf".*({_PEOPLE}|{_RECORDINGS}){_ID}|id({_PEOPLE}|{_RECORDINGS})|(pat|subj|group)id|pid|mrn"
    rf"|.*({_OTHERS})u{{0,2}}id"
)
_BARE = re.compile(rf"(source)?({_PEOPLE}|{_RECORDINGS})s?(file|filename|path)?|group")
# These may be named in words. A `lesion`, `subject` or `case` in words is a kind, not an id.
_ANY_VALUES = re.compile("patient|participant|person|donor|video|clip")
_MRI_SEQUENCE = re.compile(r"t[12](w|c|ce|gd|wce)?")
_USUAL_FOLDS = 5


def likely_group_columns(inputs: SourceImages) -> list[str]:
    """The columns that are named as a group's id and that several images share, likeliest first."""
    arguments = inputs.arguments
    if not arguments.has_table:
        return []
    targets = [column for target in arguments.targets for column in target.columns]
    taken = [inputs.id_column, arguments.path, *targets]
    taken_keys = {name_key(column) for column in taken if column}
    counts = {}
    for column in inputs.header:
        key = name_key(column)
        if key not in taken_keys and (_NAMED_AS_ID.fullmatch(key) or _BARE.fullmatch(key)):
            counts[column] = _count_groups(inputs, column)

    def rank(column: str) -> tuple[bool, bool, int]:
        """A patient before a study, and larger groups before smaller, if they can fill folds."""
        is_person = re.search(_PEOPLE, name_key(column))
        return counts[column] < _USUAL_FOLDS, not is_person, counts[column]

    return sorted((column for column in counts if counts[column] > 1), key=rank)


def _count_groups(inputs: SourceImages, column: str) -> int:
    """0 if the column's values are no ids, or join no images."""
    labels = [
        target.column
        for target in inputs.arguments.targets
        if isinstance(target, Label) and isinstance(target.column, str)
    ]
    images: dict[str, set[str]] = collections.defaultdict(set)
    classes: dict[str, set[str]] = collections.defaultdict(set)
    for row in inputs.read_columns([inputs.id_column, column, *labels]).rows:
        if not is_missing(row[column]) and (group := group_key(row[column])):
            images[group].add(row[inputs.id_column])
            classes[group].update(row[label] for label in labels)
    if all(len(ids) == 1 for ids in images.values()):
        return 0
    uses = [name for names in classes.values() for name in names]
    if labels and len(uses) == len(set(uses)):
        return 0  # No class is in two groups: it is the label by another name, as in face data.
    if _NAMED_AS_ID.fullmatch(name_key(column)) or _look_like_ids(name_key(column), set(images)):
        return len(images)
    return 0


def _look_like_ids(name: str, values: set[str]) -> bool:
    if all(flag_in(value) is not None for value in values):
        return False
    if _ANY_VALUES.search(name):
        return True
    coded = [v for v in values if any(map(str.isdigit, v)) and not _MRI_SEQUENCE.fullmatch(v)]
    return 2 * len(coded) > len(values)
