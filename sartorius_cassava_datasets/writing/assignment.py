"""Gives each example its index, group and fold."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sartorius_cassava_datasets.folds import stratified
from sartorius_cassava_datasets.folds.keeping import keep_folds
from sartorius_cassava_datasets.folds.multilabel import assign_folds_multilabel
from sartorius_cassava_datasets.folds.similarity import find_matches
from sartorius_cassava_datasets.formats.table_labels import group_key
from sartorius_cassava_datasets.graphs import join_groups
from sartorius_cassava_datasets.kinds.base import Example
from sartorius_cassava_datasets.kinds.schema import Schema
from sartorius_cassava_datasets.store.configs import TRAIN
from sartorius_cassava_datasets.store.manifest import ExampleRow
from sartorius_cassava_datasets.writing.definition import Search
from sartorius_cassava_datasets.writing.earlier_folds import EarlierFolds
from sartorius_cassava_datasets.writing.encoding import Receipt
from sartorius_cassava_datasets.writing.listing import SPLIT, group_of


def match_images(search: Search, receipts: Sequence[Receipt]) -> list[dict[str, Any]]:
    """The pairs that belong together, by index. Unlabelled images take no part."""
    indexes = [index for index, receipt in enumerate(receipts) if receipt.fingerprint]
    matches = find_matches([receipts[index].fingerprint for index in indexes], **vars(search))
    return [vars(m) | {"first": indexes[m.first], "second": indexes[m.second]} for m in matches]


def group_images(
    train: Sequence[Example], schema: Schema, matches: Sequence[Mapping[str, Any]]
) -> list[int]:
    """Joins matches and shared keys. A test image joins nothing, so it cannot change the folds."""
    pairs = [(m["first"], m["second"]) for m in matches if m["second"] < len(train)]
    by_key = collections.defaultdict(list)
    for index, example in enumerate(train):
        if key := group_key(group_of(example, schema)):
            by_key[key].append(index)
    for indexes in by_key.values():
        pairs += itertools.pairwise(indexes)
    return join_groups(len(train), pairs)


def deal_folds(
    train: Sequence[Example],
    receipts: Sequence[Receipt],
    schema: Schema,
    groups: Sequence[int],
    num_folds: int,
    seed: int,
    earlier: EarlierFolds | None,
) -> list[int]:
    """Stratifies by `STRATIFY`, or else by the target. What `earlier` has stays where it is."""
    ids = [example["image_id"] for example in train]
    strata = [receipt.stratum for receipt in receipts[: len(train)]]
    balance = schema.target.BALANCE if schema.target else "class"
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
    if earlier:
        kept = [earlier.fold(i, receipt.digest) for i, receipt in zip(ids, receipts, strict=False)]
        sets = strata if balance == "labels" else [(stratum,) for stratum in strata]
        return keep_folds(ids, kept, sets, groups, num_folds, seed)
    assign = assign_folds_multilabel if balance == "labels" else stratified.assign_folds
    return assign(ids, strata, groups, num_folds, seed)


def example_rows(
    examples: Sequence[Example],
    receipts: Sequence[Receipt],
    schema: Schema,
    groups: Sequence[int],
    folds: Sequence[int],
) -> list[ExampleRow]:
    rows = []
    for index, (example, receipt) in enumerate(zip(examples, receipts, strict=True)):
        label = example[schema.label.feature] if schema.label else -1
        class_name = schema.class_names[label] if label >= 0 else ""
        split, group = example[SPLIT], -1
        if split == TRAIN:
            split, group = f"fold{folds[index]}", groups[index]
        rows.append(ExampleRow(example["image_id"], index, split, group, class_name, *receipt.size))
    return rows
