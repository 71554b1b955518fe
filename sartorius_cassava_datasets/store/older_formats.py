"""Folders of earlier releases: what they lack, and the mistakes that they are known to hold."""

from __future__ import annotations

import dataclasses
import functools
import json
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
from etils import epath

from sartorius_cassava_datasets.io.images import are_spread_out
from sartorius_cassava_datasets.io.table_labels import SEPARATORS, class_key, is_blank
from sartorius_cassava_datasets.io.table_values import number_in, quoted
from sartorius_cassava_datasets.store.dataset_folders import known_builder
from sartorius_cassava_datasets.store.manifest import RECIPE, ExampleRow, Manifest, separated_groups
from sartorius_cassava_datasets.tasks.protocols import Stored
from sartorius_cassava_datasets.tasks.schema import Schema
from sartorius_cassava_datasets.tasks.task import Example, Summary, Task, Traits

ReadTruths = Callable[[Collection[str]], Iterable[Example]]

_LATER_SUMMARY_KEYS = ("instances", "crowds", "objects_overlap", "object_labels")
"""Earlier builds counted an image's most objects, and left out some or all of these."""


def schema_of(folder: epath.Path, manifest: Manifest, features: Mapping[str, Any]) -> Schema:
    """The schema of a folder of format 1 or 2, with the traits that those did not store."""
    builder = known_builder(manifest.name)
    declared = builder.traits() if builder else Traits(title=manifest.name)
    if not manifest.schema:  # Format 1 left it to the dataset's name.
        info = tfds.builder_from_directory(folder).info
        traits = dataclasses.replace(declared, terms=info.redistribution_info.license)
        return Schema.infer(features, info.supervised_keys, traits, manifest.summary)
    stored = {
        "id_column": declared.id_column,
        "disjoint_submissions": declared.disjoint_submissions,
        **_traits_in_recipe(_recipe(folder)),
        **manifest.schema["traits"],
    }
    return Schema.from_json(
        manifest.name, {**manifest.schema, "traits": stored}, features, manifest.summary
    )


def with_whole_summaries(schema: Schema, read_truths: ReadTruths) -> Schema:
    """The schema with every task's summary as today's build would have written it."""

    def completed(task: Task) -> Task:
        is_partial = "max_instances" in task.summary and "crowds" not in task.summary
        if is_partial and isinstance(task, Stored):
            return dataclasses.replace(task, summary=_CompletedSummary(task, read_truths))
        return task

    return dataclasses.replace(schema, tasks=tuple(map(completed, schema.tasks)))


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


def _recipe(folder: epath.Path) -> dict[str, Any]:
    return json.loads((folder / RECIPE).read_bytes()) if (folder / RECIPE).exists() else {}


def _traits_in_recipe(recipe: Mapping[str, Any]) -> dict[str, Any]:
    if not recipe:
        return {}
    reader, found = recipe["arguments"]["targets"][0], recipe["survey"]["targets"][0]
    were_listed = bool(found["titles"]) or isinstance(reader.get("column"), list)
    are_numbers = all(number_in(class_key(name)) is not None for name in found["classes"])
    return {
        "id_column": recipe["survey"]["id_column"],
        "separator": reader.get("separator", " "),
        "classes_ordered": were_listed or are_numbers,
    }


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
    recipe = _recipe(folder)
    if recipe.get("format") != 1:
        return None
    for reader, found in zip(
        recipe["arguments"]["targets"], recipe["survey"]["targets"], strict=True
    ):
        if found["feature"] == "class_map":
            mistake = _mistake_in_masks(found, manifest.summary["class_map_values"], read_truths)
        else:
            mistake = _mistake_in_classes(reader, found)
        if mistake:
            return mistake
    return None


def _mistake_in_masks(
    found: Mapping[str, Any], values: Sequence[int], read_truths: ReadTruths
) -> str | None:
    if found["encoding"] == "colours":
        if all(truth["class_map"].all() for truth in read_truths(["class_map"])):
            return "its masks have no black, so the colour of their background counts as a class"
    elif found["classes"][-1] == "255" and not _are_shades_of_classes(values, read_truths):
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


def _mistake_in_classes(reader: Mapping[str, Any], found: Mapping[str, Any]) -> str | None:
    were_listed = found["titles"] or isinstance(reader.get("column"), list)
    if were_listed or reader["reader"] == "Coco":
        return None
    splits_at_spaces = reader.get("separator") == " "
    first_spelling: dict[str, str] = {}
    for name in found["classes"]:
        if is_blank(name):
            return f"it counts the blank cell {quoted(name)} as a class"
        if splits_at_spaces and any(mark in name for mark in f"{SEPARATORS}[]"):
            return f"it counts {quoted(name)}, a piece of a list of labels, as a class"
        if (other := first_spelling.setdefault(class_key(name), name)) != name:
            return f"it counts {quoted(other)} and {quoted(name)} as two classes"
    return None
