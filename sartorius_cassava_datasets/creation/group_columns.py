"""Finds the columns of a table that tie images together, such as a patient's or a video's id."""

from __future__ import annotations

import collections
import re
from collections.abc import Sequence
from typing import Literal

from sartorius_cassava_datasets.creation.readers.label_readers import Label
from sartorius_cassava_datasets.creation.recipe import Recipe
from sartorius_cassava_datasets.creation.source_images import SourceImages
from sartorius_cassava_datasets.creation.tag_columns import has_tags
from sartorius_cassava_datasets.errors import DataError
from sartorius_cassava_datasets.io.table_labels import flag_in, group_key
from sartorius_cassava_datasets.io.table_values import is_missing, name_key, quoted
from sartorius_cassava_datasets.wording import counted, listed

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
CHOOSE_GROUP = "--group COLUMN (group=), or --no-group (group=False)"


def choose_group(
    inputs: SourceImages, num_folds: int, earlier: Recipe | None = None
) -> str | Literal[False] | None:
    """The group column: the given one, an earlier version's, or one such as a patient's id."""
    if inputs.arguments.group is not None:
        return inputs.arguments.group
    if earlier and earlier.arguments.group is not None:
        return _earlier_group(inputs, earlier)
    columns = likely_group_columns(inputs)
    if not columns:
        per = inputs.arguments.per
        return per[0] if len(per) == 1 else None
    rows = inputs.read_columns(columns).rows
    keys = {column: [group_key(row[column]) for row in rows] for column in columns}
    counts = {column: len(set(keys[column]) - {""}) for column in columns}
    for column in columns:
        if counts[column] >= num_folds and all(_holds(keys[column], keys[c]) for c in columns):
            _refuse_images_without_rows(inputs, column)
            return inputs.arguments.spelling_of(column)
    described = listed([f"{column!r} ({counted(counts[column], 'value')})" for column in columns])
    raise DataError(
        f"In {inputs.table.file}, images share {described}, and such images should stay in one "
        f"fold. But no column covers them all and has a value for each of {num_folds} folds. "
        f"Choose with {CHOOSE_GROUP}. --num-folds gives fewer folds."
    )


def _refuse_images_without_rows(inputs: SourceImages, column: str) -> None:
    """Where they are kept as empty ones, they may be frames of a video that is in another fold."""
    if not any(target.unlisted_images == "empty" for target in inputs.arguments.targets):
        return
    if names := [entry.name for entry in inputs.entries if not entry.rows]:
        raise DataError(
            f"{inputs.table.file} has no row for {counted(len(names), 'image')}, such as "
            f"{quoted(names[0], 200)}, so their group in {column!r} is not known. Give each a row "
            "without runs or boxes, or leave them out with --unlisted skip (unlisted='skip')."
        )


def _earlier_group(inputs: SourceImages, earlier: Recipe) -> str | Literal[False]:
    """The column of this source that an earlier version was grouped by, in any spelling."""
    if not (before := earlier.arguments.group):
        return False
    if before in earlier.arguments.tags and has_tags(inputs):
        return before
    header = inputs.header if inputs.arguments.has_table else []
    alike = [column for column in header if name_key(column) == name_key(before)]
    if not alike:
        raise DataError(
            f"{earlier.name}:{earlier.version} keeps the images of each {before!r} in one fold, "
            f"and this source has no such column. Choose with {CHOOSE_GROUP}."
        )
    return before if before in alike else alike[0]


def _holds(outer: Sequence[str], inner: Sequence[str]) -> bool:
    """Whether each inner group, such as a study, lies within one outer group, such as a patient."""
    owners = collections.defaultdict(list)
    for outer_key, inner_key in zip(outer, inner, strict=True):
        if inner_key:
            owners[inner_key].append(outer_key)
    return all(len(keys) == 1 or (all(keys) and len(set(keys)) == 1) for keys in owners.values())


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
    """How many groups a column makes; 0 if its values are no ids, or join no images."""
    labels = [
        target.column
        for target in inputs.arguments.targets
        if isinstance(target, Label) and isinstance(target.column, str)
        if target.column not in inputs.arguments.tags
    ]
    images: dict[str, set[str]] = collections.defaultdict(set)
    classes: dict[str, set[str]] = collections.defaultdict(set)
    for row in inputs.read_by_image([column, *labels]).rows:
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
