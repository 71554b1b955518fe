"""Gives each example its index, group and fold, and checks that the folds do not leak."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Sequence

import numpy as np

from sartorius_cassava_datasets.builder.earlier_folds import EarlierFolds
from sartorius_cassava_datasets.builder.encoding import EncodedExample
from sartorius_cassava_datasets.builder.listing import PATIENT, SPLIT, group_of
from sartorius_cassava_datasets.errors import DataError, Fault, warn
from sartorius_cassava_datasets.folds import stratified
from sartorius_cassava_datasets.folds.duplicates import find_matches
from sartorius_cassava_datasets.folds.duplicates.search import Search
from sartorius_cassava_datasets.folds.kept_folds import keep_folds
from sartorius_cassava_datasets.folds.multilabel import assign_folds_multilabel
from sartorius_cassava_datasets.folds.strata import (
    labels_of_classes,
    labels_of_objects,
    labels_of_values,
)
from sartorius_cassava_datasets.graphs import join_groups
from sartorius_cassava_datasets.io.table_labels import group_key
from sartorius_cassava_datasets.io.table_values import quoted
from sartorius_cassava_datasets.store.configs import HOLDOUT, TRAIN
from sartorius_cassava_datasets.store.manifest import ExampleRow, MatchEntry, separated_groups
from sartorius_cassava_datasets.tasks.protocols.storing import Stored
from sartorius_cassava_datasets.tasks.schema import Schema
from sartorius_cassava_datasets.tasks.task import Example
from sartorius_cassava_datasets.wording import counted, listed, span

_MOST_LISTED = 20
_LARGE_GROUP = 20
_ALLOW = "--allow-leaks (allow_leaks=True)"


def match_images(search: Search, encoded_examples: Sequence[EncodedExample]) -> list[MatchEntry]:
    """The pairs that belong together, by index. Unlabelled images take no part."""
    indexes = [
        index
        for index, encoded_example in enumerate(encoded_examples)
        if encoded_example.fingerprint
    ]
    matches = find_matches(
        [encoded_examples[index].fingerprint for index in indexes], **vars(search)
    )
    return [
        MatchEntry(
            first=indexes[match.first],
            second=indexes[match.second],
            kind=match.kind,
            score=match.score,
        )
        for match in matches
    ]


def group_images(
    train: Sequence[Example], schema: Schema, matches: Sequence[MatchEntry]
) -> list[int]:
    """Joins matches, groups, patients and studies. No test image joins any, or moves a fold."""
    pairs = [(m["first"], m["second"]) for m in matches if m["second"] < len(train)]
    by_key: dict[tuple[str, ...], list[int]] = collections.defaultdict(list)
    for index, example in enumerate(train):
        if key := group_key(group_of(example, schema)):
            by_key["group", key].append(index)
        if PATIENT in example:
            by_key["patient", str(example[PATIENT])].append(index)
        if study := _study_of(example, schema):
            by_key["study", *study].append(index)
    for indexes in by_key.values():
        pairs += itertools.pairwise(indexes)
    return join_groups(len(train), pairs)


def patient_links(examples: Sequence[Example]) -> dict[str, list[list[int]]]:
    """For the summary: pairs each image outside the folds with a training image of its patient.

    With them, pseudo labels stay away from the patients of the validation fold.
    """
    first: dict[object, int] = {}
    links = []
    for index, example in enumerate(examples):
        if PATIENT in example and example[SPLIT] == TRAIN:
            first.setdefault(example[PATIENT], index)
        elif example.get(PATIENT) in first:
            links.append([first[example[PATIENT]], index])
    return {"patient_links": links} if links else {}


def _study_of(example: Example, schema: Schema) -> list[str]:
    """What names the example's study. Empty without studies, or where all of it is unknown."""
    values = (example[name] for name in schema.traits.per)
    keys = [group_key(v.decode() if isinstance(v, bytes) else str(v)) for v in values]
    return keys if any(keys) else []


def choose_folds(
    train: Sequence[Example],
    encoded_examples: Sequence[EncodedExample],
    schema: Schema,
    groups: Sequence[int],
    num_folds: int,
    seed: int,
    earlier: EarlierFolds | None,
) -> list[int]:
    """Stratifies by `STRATIFY`, or else by the target. What `earlier` has stays where it is."""
    ids = [example["image_id"] for example in train]
    strata = [encoded_example.stratum for encoded_example in encoded_examples[: len(train)]]
    balance = schema.target.balance if isinstance(schema.target, Stored) else "class"
    if name := schema.traits.stratify:
        feature = schema.features[name]
        strata = [np.asarray(feature.encode_example(example[name])).item() for example in train]
        balance = "quantile" if np.dtype(feature.np_dtype).kind == "f" else "class"
    if balance == "quantile":
        strata = stratified.quantile_classes(strata, num_folds)
    elif balance == "area":
        strata = stratified.area_classes(strata, num_folds)
    elif balance == "class":
        numbers = {stratum: number for number, stratum in enumerate(sorted(set(strata)))}
        strata = [numbers[stratum] for stratum in strata]
    elif balance == "classes":
        strata = labels_of_classes(strata)
    elif balance == "quantiles":
        strata = labels_of_values(strata, num_folds)
    elif balance == "objects":
        strata = labels_of_objects(strata, num_folds)
    has_one_stratum = balance in ("class", "quantile", "area")
    if earlier:
        kept = [
            earlier.fold(i, encoded_example.digest)
            for i, encoded_example in zip(ids, encoded_examples, strict=False)
        ]
        sets = [(stratum,) for stratum in strata] if has_one_stratum else strata
        return keep_folds(ids, kept, sets, groups, num_folds, seed)
    if has_one_stratum:
        return stratified.assign_folds(ids, strata, groups, num_folds, seed)
    return assign_folds_multilabel(ids, strata, groups, num_folds, seed, repeats=True)


def example_rows(
    examples: Sequence[Example],
    encoded_examples: Sequence[EncodedExample],
    schema: Schema,
    groups: Sequence[int],
    folds: Sequence[int],
) -> list[ExampleRow]:
    """The table of examples. The training images come first, as `groups` and `folds` list them."""
    rows = []
    for index, (example, encoded_example) in enumerate(
        zip(examples, encoded_examples, strict=True)
    ):
        label = example[schema.label.feature] if schema.label else -1
        class_name = schema.class_names[label] if label >= 0 else ""
        split, group = example[SPLIT], -1
        if split == TRAIN:
            split, group = f"fold{folds[index]}", groups[index]
        rows.append(
            ExampleRow(example["image_id"], index, split, group, class_name, *encoded_example.size)
        )
    return rows


def refuse_parted_groups(rows: Sequence[ExampleRow], cause: str, remedy: str) -> None:
    """Refuses folds that part a group. `cause` names where the folds come from."""
    parted = separated_groups(rows)
    if parted:
        faults = [
            Fault(cause, listed([f"{quoted(r.image_id)} is in {r.split}" for r in group]), remedy)
            for group in parted[:_MOST_LISTED]
        ]
        raise DataError(
            f"The folds would part {counted(len(parted), 'set')} of images that belong together, "
            "as duplicates or by their group, so validation scores would be too high. Nothing was "
            f"written. To keep these folds all the same, pass {_ALLOW}.",
            faults,
        )


def refuse_leaky_holdout(
    rows: Sequence[ExampleRow],
    group_keys: Sequence[str],
    pairs: Sequence[tuple[int, int]],
    place: str,
) -> None:
    """Refuses a holdout that shares a group or a near-duplicate (`pairs`) with any fold."""
    first_with_key: dict[str, int] = {}
    links = list(pairs)
    for index, key in enumerate(group_keys):
        if key:
            links.append((first_with_key.setdefault(key, index), index))
    takes_part = [row.group >= 0 or row.split == HOLDOUT for row in rows]
    groups = join_groups(len(rows), [(a, b) for a, b in links if takes_part[a] and takes_part[b]])
    held_out = {groups[r.index]: r for r in rows if r.split == HOLDOUT}
    leaks = [row for row in rows if row.group >= 0 and groups[row.index] in held_out]
    if leaks:
        faults = [
            Fault(
                place,
                f"the training image {quoted(row.image_id)} belongs with "
                f"{quoted(held_out[groups[row.index]].image_id)} of the holdout",
                "Remove either, or --exclude it.",
                image_id=row.image_id,
            )
            for row in leaks
        ]
        raise DataError(
            f"The builder's validation split shares duplicates or groups with "
            f"{counted(len(leaks), 'training image')}, so its scores would be too high. Nothing "
            f"was written. To keep the splits all the same, pass {_ALLOW}.",
            faults,
        )


def warn_of_uneven_folds(rows: Sequence[ExampleRow]) -> None:
    """Warns where one large group leaves a fold with few images, though scores stay honest."""
    in_folds = [row for row in rows if row.group >= 0]
    sizes = sorted(collections.Counter(row.split for row in in_folds).values())
    group, count = collections.Counter(row.group for row in in_folds).most_common(1)[0]
    if count >= _LARGE_GROUP and count > 2 * sizes[0] and sizes[-1] > 2 * sizes[0]:
        warn(
            f"The folds have {span(sizes[0], sizes[-1])} images, because {count:,} belong "
            f"together with {quoted(rows[group].image_id)}. `scd report` shows why. If they only "
            "look alike, pass --no-near-duplicates, or set Search(near_duplicates=False)."
        )
