"""All that is known of the folders and recipes of earlier releases.

Schemas, summaries and recipes are turned into today's form here, as they are read. What cannot be
mended without a rebuild is told by `known_mistake`.
"""

from __future__ import annotations

import copy
import dataclasses
import functools
import json
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
from etils import epath

from sartorius_cassava_datasets.errors import DataError
from sartorius_cassava_datasets.io.images import are_spread_out
from sartorius_cassava_datasets.io.table_labels import SEPARATORS, class_key, is_blank
from sartorius_cassava_datasets.io.table_values import number_in, quoted
from sartorius_cassava_datasets.store.dataset_folders import known_builder
from sartorius_cassava_datasets.store.manifest import (
    PLAIN_FORMAT,
    RECIPE,
    ExampleRow,
    Manifest,
    separated_groups,
)
from sartorius_cassava_datasets.tasks.protocols.storing import Stored
from sartorius_cassava_datasets.tasks.schema import Schema
from sartorius_cassava_datasets.tasks.task import Example, Features, Summary, Task, Traits

ReadTruths = Callable[[Collection[str]], Iterable[Example]]

RECIPE_FORMAT = 4
"""2 holds the decisions: a recipe of format 1 may hold a guess that is refused today.

3 and 4 are written only where an earlier release could not follow the recipe.
"""

_ARGUMENTS_SINCE_FORMAT_4: Mapping[str, object] = {
    "channels": (),
    "slices": None,
    "shape": None,
    "channel_axis": None,
    "no_data": None,
    "dtype": None,
    "min_tissue": None,
    "first_id": None,
    "tags": (),
    "id_tag": None,
    "allow_gaps": False,
    "unsigned_ct": False,
}
_SURVEY_SINCE_FORMAT_4: Mapping[str, object] = {"pixels": None}
_READERS_SINCE_FORMAT_4: Mapping[str, object] = {"relative": None}
_DETAILS_SINCE_FORMAT_4 = {
    "Runs": "relative_runs",
    "MaskFiles": "arrays",
    "Label": "missing",
    "MultiLabel": "named_by",
    "Value": "named_by",
}

_DEFAULTS_SINCE_FORMAT_3: Mapping[str, object] = {
    "test_table": None,
    "test_frame": None,
    "per": (),
    "groups_by_name": "",
    "test_ids_respelled": False,
    "by": None,
    "allow_missing_rows": False,
    "boxes": None,
}
"""The keys that the arguments, the survey and the readers have gained."""

_LATER_SUMMARY_KEYS = ("instances", "crowds", "objects_overlap", "object_labels")
"""Earlier builds counted an image's most objects, and left out some or all of these."""


def read_schema(
    folder: epath.Path,
    manifest: Manifest,
    features: tfds.features.FeaturesDict,
    read_truths: ReadTruths,
) -> Schema:
    """The schema of a built folder of any format, as today's build would have written it."""
    if manifest.format < PLAIN_FORMAT:
        schema = _schema_with_missing_traits(folder, manifest, features)
    else:
        schema = Schema.from_json(manifest.name, manifest.schema, features, manifest.summary)
    tasks = tuple(_with_whole_summary(task, read_truths) for task in schema.tasks)
    return dataclasses.replace(schema, tasks=tasks)


def recorded_declarations(manifest: Manifest) -> Mapping[str, str]:
    """The digests of what the builder declared. The first release recorded none."""
    return manifest.definition.get("declared", {})


def recorded_code(manifest: Manifest) -> Mapping[str, str]:
    """The digests of the builder's code. The first release recorded none."""
    return manifest.definition.get("code", {})


def image_formats(manifest: Manifest, features: Features) -> Sequence[str]:
    """How the images are encoded. Format 1 left that to the feature."""
    return manifest.summary.get("image_formats") or [
        getattr(features["image"], "encoding_format", "")
    ]


def splits_with_truth(manifest: Manifest) -> Sequence[str]:
    """The labelled splits outside the folds. A summary that does not list them has none."""
    return manifest.summary.get("with_truth", ())


def _schema_with_missing_traits(
    folder: epath.Path, manifest: Manifest, features: tfds.features.FeaturesDict
) -> Schema:
    """The schema of a folder of format 1 or 2, with the traits that those did not store."""
    builder = known_builder(manifest.name)
    declared = builder.traits() if builder else Traits(title=manifest.name)
    if not manifest.schema:  # Format 1 left it to the dataset's name.
        info = tfds.builder_from_directory(folder).info
        traits = dataclasses.replace(declared, terms=info.redistribution_info.license)
        return Schema.infer(features, info.supervised_keys, traits, manifest.summary)
    stored_traits = {
        "id_column": declared.id_column,
        "disjoint_submissions": declared.disjoint_submissions,
        **_traits_in_recipe(folder),
        **manifest.schema["traits"],
    }
    stored = {**manifest.schema, "traits": stored_traits}
    return Schema.from_json(manifest.name, stored, features, manifest.summary)


def _traits_in_recipe(folder: epath.Path) -> dict[str, object]:
    recipe = _read_recipe(folder)
    if recipe is None:
        return {}
    reader, survey = recipe["arguments"]["targets"][0], recipe["survey"]["targets"][0]
    are_numbers = all(number_in(class_key(name)) is not None for name in survey["classes"])
    return {
        "id_column": recipe["survey"]["id_column"],
        "separator": reader.get("separator", " "),
        "classes_ordered": _classes_were_listed(reader, survey) or are_numbers,
    }


def _with_whole_summary(task: Task, read_truths: ReadTruths) -> Task:
    is_partial = "max_instances" in task.summary and "crowds" not in task.summary
    if is_partial and isinstance(task, Stored):
        return dataclasses.replace(task, summary=_CompletedSummary(task, read_truths))
    return task


class _CompletedSummary(Mapping[str, object]):
    """Reads every record, but only once a task asks for a key that its build left out."""

    def __init__(self, task: Stored, read_truths: ReadTruths) -> None:
        self._task, self._read_truths = task, read_truths

    @functools.cached_property
    def _whole(self) -> Summary:
        truths = self._read_truths(self._task.truth_features)
        return {**self._task.summary, **self._task.summarise(list(map(self._task.facts, truths)))}

    def __getitem__(self, key: str) -> object:
        return self._whole[key] if key in _LATER_SUMMARY_KEYS else self._task.summary[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._whole)

    def __len__(self) -> int:
        return len(self._whole)

    def __bool__(self) -> bool:
        return True


def upgrade_recipe(stored: dict[str, Any], file: str = "The recipe") -> dict[str, Any]:
    """The JSON of a recipe of any format, in today's form.

    In place of `format` it has `unconfirmed`: whether its decisions must be confirmed against the
    source before they are followed.
    """
    if stored["format"] > RECIPE_FORMAT:
        raise DataError(f"{file} was written by a later release. Upgrade.")
    # Format 1 also stored the build's "settings", which are the manifest's to tell.
    keys = ("name", "version", "root", "arguments", "survey")
    recipe = {key: copy.deepcopy(stored[key]) for key in keys}
    recipe["unconfirmed"] = stored["format"] == 1
    recipe["survey"].setdefault("decisions", [])
    readers, surveys = recipe["arguments"]["targets"], recipe["survey"]["targets"]
    for reader, survey in zip(readers, surveys, strict=True):
        is_two_valued = reader["reader"] == "MaskFiles" and survey["feature"] == "mask"
        if is_two_valued and not survey.get("encoding"):  # Exact files and JPEGs had no name.
            survey["encoding"] = "binary"
    return recipe


def with_format(recipe: dict[str, Any]) -> dict[str, Any]:
    """A recipe in today's form, as it is stored: in the earliest format that can hold it."""
    stored = copy.deepcopy(recipe)
    arguments, survey = stored["arguments"], stored["survey"]
    features = [target["feature"] for target in survey["targets"]]
    is_later = (
        len(set(features)) < len(features)
        or not {"values", "objects"}.isdisjoint(features)
        or "{" in (arguments.get("path") or "")
    )
    parts = (arguments, survey, *arguments["targets"])
    since_3 = [key for part in parts for key in _drop_defaults(part, _DEFAULTS_SINCE_FORMAT_3)]
    since_4 = _drop_defaults(arguments, _ARGUMENTS_SINCE_FORMAT_4)
    since_4 += _drop_defaults(survey, _SURVEY_SINCE_FORMAT_4)
    for reader, target in zip(arguments["targets"], survey["targets"], strict=True):
        since_4 += _drop_defaults(reader, _READERS_SINCE_FORMAT_4)
        if (key := _DETAILS_SINCE_FORMAT_4.get(reader["reader"])) in target.get("details", {}):
            since_4.append(str(key))
    if stored.pop("unconfirmed"):
        return stored | {"format": 1}
    return stored | {"format": 4 if since_4 else 3 if is_later or since_3 else 2}


def _drop_defaults(part: dict[str, Any], defaults: Mapping[str, object]) -> list[str]:
    """Deletes the keys that have their defaults, and gives those that have not."""
    for key in part.keys() & defaults:
        if part[key] == defaults[key]:
            del part[key]
    return list(part.keys() & defaults)


def _read_recipe(folder: epath.Path) -> dict[str, Any] | None:
    """A folder's recipe in today's form. None if it has none, or one of a later release."""
    path = folder / RECIPE
    if not path.exists():
        return None
    stored = json.loads(path.read_bytes())
    return upgrade_recipe(stored) if stored["format"] <= RECIPE_FORMAT else None


def _classes_were_listed(reader: Mapping[str, object], survey: Mapping[str, object]) -> bool:
    """Whether the user or the table's header named the classes, and not the table's cells."""
    return bool(survey["titles"]) or isinstance(reader.get("column"), list)


def known_mistake(
    folder: epath.Path, manifest: Manifest, rows: Sequence[ExampleRow], read_truths: ReadTruths
) -> str | None:
    """What an earlier release stored that makes a score wrong, as a clause."""
    if manifest.has_folds and not manifest.is_trial and not manifest.allows_leaks:
        for group in separated_groups(rows):
            other = next(row for row in group if row.split != group[0].split)
            return (
                f"its folds part images that belong together, such as {quoted(group[0].image_id)} "
                f"and {quoted(other.image_id)} (--allow-leaks keeps such folds)"
            )
    recipe = _read_recipe(folder)
    if recipe is None or not recipe["unconfirmed"]:
        return None
    readers, surveys = recipe["arguments"]["targets"], recipe["survey"]["targets"]
    for reader, survey in zip(readers, surveys, strict=True):
        if survey["feature"] == "class_map":
            mistake = _mistake_in_masks(survey, manifest.summary["class_map_values"], read_truths)
        else:
            mistake = _mistake_in_classes(reader, survey)
        if mistake:
            return mistake
    return None


def _mistake_in_masks(
    survey: Mapping[str, Any], values: Sequence[int], read_truths: ReadTruths
) -> str | None:
    if survey["encoding"] == "colours":
        if all(truth["class_map"].all() for truth in read_truths(["class_map"])):
            return "its masks have no black, so the colour of their background counts as a class"
    elif survey["classes"][-1] == "255" and not _are_shades_of_classes(values, read_truths):
        return "it counts 255 as a class, where that is void or the inside of a soft-edged mask"
    return None


def _are_shades_of_classes(values: Sequence[int], read_truths: ReadTruths) -> bool:
    """The shades of a soft edge may be as evenly spread, but they fill no area."""
    from scipy import ndimage

    if not are_spread_out(values):
        return False
    thin = set(values) - {0, 255}
    if len(thin) < 2:
        return True
    for truth in read_truths(["class_map"]):
        classes = truth["class_map"]
        is_inside = ndimage.minimum_filter(classes, 3) == ndimage.maximum_filter(classes, 3)
        thin -= set(np.unique(classes[is_inside]).tolist())
        if not thin:
            return True
    return False


def _mistake_in_classes(reader: Mapping[str, object], survey: Mapping[str, Any]) -> str | None:
    if _classes_were_listed(reader, survey) or reader["reader"] == "Coco":
        return None
    splits_at_spaces = reader.get("separator") == " "
    first_spelling: dict[str, str] = {}
    for name in survey["classes"]:
        if is_blank(name):
            return f"it counts the blank cell {quoted(name)} as a class"
        if splits_at_spaces and any(mark in name for mark in f"{SEPARATORS}[]"):
            return f"it counts {quoted(name)}, a piece of a list of labels, as a class"
        if (other := first_spelling.setdefault(class_key(name), name)) != name:
            return f"it counts {quoted(other)} and {quoted(name)} as two classes"
    return None
