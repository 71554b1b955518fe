"""One look at a source, at which `create` makes all its decisions."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
from collections.abc import Sequence
from typing import Literal

from sartorius_cassava_datasets.creation.group_columns import likely_group_columns
from sartorius_cassava_datasets.creation.kept_columns import survey_column
from sartorius_cassava_datasets.creation.other_splits import unused_names
from sartorius_cassava_datasets.creation.readers.runs_reader import Runs, likelier_order
from sartorius_cassava_datasets.creation.readers.target_reader import (
    Decision,
    TargetReader,
    TargetSurvey,
)
from sartorius_cassava_datasets.creation.recipe import Recipe, Survey
from sartorius_cassava_datasets.creation.source_images import SourceImages
from sartorius_cassava_datasets.errors import DataError, UsageError
from sartorius_cassava_datasets.io.handles import File
from sartorius_cassava_datasets.io.ids import id_stem
from sartorius_cassava_datasets.io.images import channels_and_bits
from sartorius_cassava_datasets.io.table_labels import class_key, group_key
from sartorius_cassava_datasets.io.table_values import name_key, quoted
from sartorius_cassava_datasets.wording import counted, listed

_HEADER_BYTES = 4096
_EIGHT_BIT_FILES = (".jpg", ".jpeg")


def pixel_format(files: Sequence[File]) -> tuple[int, str]:
    """Colour if any image has it, and 16 bits if any has them, so that nothing is lost."""
    channels, bits = 1, 8
    for file in files:
        if channels == 1 or not file.path.lower().endswith(_EIGHT_BIT_FILES):
            own_channels, own_bits = _header(file)
            channels, bits = max(channels, own_channels), max(bits, own_bits)
    return channels, f"uint{bits}"


def pixel_decisions(channels: int, dtype: str) -> list[Decision]:
    """What `pixel_format` gave, in words."""
    colour = "grey" if channels == 1 else "RGB"
    depth = "8 bits" if dtype == "uint8" else "16 bits (the values of any 8-bit file times 257)"
    return [Decision("pixels", f"{colour}, {depth}")]


def _header(file: File) -> tuple[int, int]:
    """An invalid file is the build's to report. A TIFF's header may be at its end."""
    if not file.path.lower().endswith((".tif", ".tiff")):
        with contextlib.suppress(OSError, ValueError):
            return channels_and_bits(file.source.head(file.path, _HEADER_BYTES))
    with contextlib.suppress(OSError, ValueError):
        return channels_and_bits(file.read_bytes())
    return 1, 8


_CHOOSE_GROUP = "--group COLUMN (group=), or --no-group (group=False)"


def with_group(inputs: SourceImages, num_folds: int, earlier: Recipe | None = None) -> SourceImages:
    """The source with its group column: the given one, an earlier version's, or a patient's id."""
    if inputs.arguments.group is not None:
        return inputs
    if earlier and earlier.arguments.group is not None:
        return inputs.with_arguments(group=_earlier_group(inputs, earlier))
    columns = likely_group_columns(inputs)
    if not columns:
        return inputs
    rows = inputs.read_columns(columns).rows
    keys = {column: [group_key(row[column]) for row in rows] for column in columns}
    counts = {column: len(set(keys[column]) - {""}) for column in columns}
    for column in columns:
        if counts[column] >= num_folds and all(_holds(keys[column], keys[c]) for c in columns):
            return inputs.with_arguments(group=column)
    described = listed([f"{column!r} ({counted(counts[column], 'value')})" for column in columns])
    raise DataError(
        f"In {inputs.table.file}, images share {described}, and such images should stay in one "
        f"fold. But no column covers them all and has a value for each of {num_folds} folds. "
        f"Choose with {_CHOOSE_GROUP}. --num-folds gives fewer folds."
    )


def _earlier_group(inputs: SourceImages, earlier: Recipe) -> str | Literal[False]:
    if not (before := earlier.arguments.group):
        return False
    header = inputs.header if inputs.arguments.has_table else []
    alike = [column for column in header if name_key(column) == name_key(before)]
    if not alike:
        raise DataError(
            f"{earlier.name}:{earlier.version} keeps the images of each {before!r} in one fold, "
            f"and this source has no such column. Choose with {_CHOOSE_GROUP}."
        )
    return before if before in alike else alike[0]


def _holds(outer: Sequence[str], inner: Sequence[str]) -> bool:
    """Whether each inner group, such as a study, lies within one outer group, such as a patient."""
    owners = collections.defaultdict(list)
    for outer_key, inner_key in zip(outer, inner, strict=True):
        if inner_key:
            owners[inner_key].append(outer_key)
    return all(len(keys) == 1 or (all(keys) and len(set(keys)) == 1) for keys in owners.values())


def survey(inputs: SourceImages, earlier: Recipe | None = None) -> Survey:
    """In a revision of `earlier`, each target that is read in the same way keeps its decisions."""
    said = inputs.arguments
    targets = [_survey_target(inputs, target, earlier) for target in said.targets]
    _check_targets_fit(targets)
    for target in said.targets:
        if isinstance(target, Runs) and target.check_order:
            _check_run_order(inputs, target)
    id_column = inputs.id_column if said.has_table else None
    ids = (not said.has_table and inputs.sample.get("ids")) or [
        entry.image_id for entry in inputs.entries
    ]
    target_columns = said.targets[0].columns
    has_plain_table = id_column is not None and len(target_columns) == 1
    channels, dtype = pixel_format([entry.image for entry in inputs.entries if entry.image])
    found = Survey(
        channels=channels,
        dtype=dtype,
        targets=targets,
        kept=[survey_column(inputs, column) for column in said.kept_columns],
        id_column=id_column,
        ids_have_extension=id_stem(ids[0]) != ids[0],
        ids_have_folders=inputs.names_repeat,
        submission_columns=[inputs.id_column, *target_columns] if has_plain_table else [],
    )
    return dataclasses.replace(found, decisions=_decisions(inputs, found))


def _survey_target(
    inputs: SourceImages, target: TargetReader, earlier: Recipe | None
) -> TargetSurvey:
    def without_paths(reader: TargetReader) -> TargetReader:
        return reader.with_paths(lambda path: "-")

    if earlier:
        for before, found in zip(earlier.arguments.targets, earlier.survey.targets, strict=True):
            if without_paths(before) == without_paths(target):
                return target.revised(inputs, found)
    later = target.survey(inputs)
    if earlier and target.sorts_classes:
        for found in earlier.survey.targets:
            # Without a class in common, it is another task on the same folds.
            shared = set(map(class_key, found.classes)) & set(map(class_key, later.classes))
            if found.feature == later.feature and shared:
                return dataclasses.replace(found.with_classes_of(later), details=later.details)
    return later


def _decisions(inputs: SourceImages, found: Survey) -> list[Decision]:
    said = inputs.arguments
    decisions = []
    if found.id_column:
        decisions.append(Decision("ids", f"the column {found.id_column!r}", "--id (id=)"))
    for target, own in zip(said.targets, found.targets, strict=True):
        decisions += target.decisions(own)
    decisions += pixel_decisions(found.channels, found.dtype)
    if said.group:
        groups = set(map(group_key, inputs.cells(said.group))) - {""}
        choice = f"the column {said.group!r}, with {counted(len(groups), 'value')}"
        decisions.append(Decision("group", choice, _CHOOSE_GROUP))
    else:
        decisions.append(Decision("group", "none", "--group COLUMN (group=)"))
    joined = "near-duplicates" if said.near_duplicates else "identical images"
    override = "--near-duplicates, --no-near-duplicates (near_duplicates=)"
    decisions.append(Decision("in one fold", joined, override))
    if unused := unused_names(inputs):
        choice = f"{counted(len(unused), 'image')} without a row, such as {quoted(unused[0], 200)}"
        decisions.append(Decision("left out", choice, "--unlabeled DIR (unlabeled=)"))
    return decisions


def _check_targets_fit(targets: Sequence[TargetSurvey]) -> None:
    features = [found.feature.replace("instances", "mask") for found in targets]
    if len(set(features)) < len(features):
        raise UsageError("A dataset has one target of each kind. Store other columns with `keep`.")
    if len({tuple(f.classes) for f in targets if f.classes and f.feature != "label"}) > 1:
        raise UsageError("Beside a Label, only one target of a dataset may have its own classes.")


def _check_run_order(inputs: SourceImages, target: Runs) -> None:
    order, reason = likelier_order(inputs, target.column) or (target.order, "")
    if order != target.order:
        raise DataError(
            f"The runs of {inputs.table.file} fit the order {order!r}, and not {target.order!r}: "
            f"{reason}. Pass --run-order {order} (order={order!r}). --show-run-orders FILE.png "
            f"draws both; if {target.order!r} is right, add --no-check-order (check_order=False)."
        )


def _agree(old: TargetSurvey, new: TargetSurvey) -> bool:
    if (old.feature, old.reading) != (new.feature, new.reading):
        return False
    if old.feature == "mask" and not old.encoding:  # Exact files and JPEGs had no name then.
        return list(old.classes) == list(new.classes)
    if old.feature == "class_map" and not old.encoding and not new.encoding:
        return set(new.classes) <= set(old.classes)  # Each number up to the highest was a class.
    return (list(old.classes), old.encoding) == (list(new.classes), new.encoding)


def check_decisions_stand(inputs: SourceImages, recipe: Recipe, remedy: str) -> None:
    """For a recipe that holds an earlier release's guesses: refuses it unless they were right."""
    today, before = survey(inputs), recipe.survey
    changed = [
        str(decision)
        for target, new, old in zip(
            recipe.arguments.targets, today.targets, before.targets, strict=True
        )
        if not _agree(old, new)
        for decision in target.decisions(new)
    ]
    if recipe.arguments.group is None and (columns := likely_group_columns(inputs)):
        changed.append(f"group: images share the column {columns[0]!r}  [{_CHOOSE_GROUP}]")
    if changed:
        lines = "".join(f"\n  {line}" for line in changed)
        raise DataError(
            f"{recipe.name}:{recipe.version} was created by an earlier release, which read its "
            f"source otherwise than this one does:{lines}\n{remedy}"
        )
