"""The user's settings, applied to a listing: which examples are built. No image is read yet."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import hashlib
from collections.abc import Sequence

from sartorius_cassava_datasets.errors import Fault, UsageError, warn
from sartorius_cassava_datasets.folds.tables import FoldTable, excluded_ids, read_folds
from sartorius_cassava_datasets.formats.images import upright_size
from sartorius_cassava_datasets.formats.table_values import quoted
from sartorius_cassava_datasets.kinds.base import Example
from sartorius_cassava_datasets.sources.problems import Problems
from sartorius_cassava_datasets.store.configs import TEST, TRAIN, Config
from sartorius_cassava_datasets.writing.earlier_folds import EarlierFolds
from sartorius_cassava_datasets.writing.listing import SPLIT, Listing, key_of
from sartorius_cassava_datasets.writing.loading import InvalidExample, read_contents
from sartorius_cassava_datasets.writing.records import scaled_size
from sartorius_cassava_datasets.writing.settings import DEFAULT_FOLDS, DEFAULT_SEED, Settings

_FILES_TO_MEASURE = 8


@dataclasses.dataclass(frozen=True)
class Selection:
    problems: Problems
    examples: Sequence[Example]
    invalid: Sequence[Example]
    faults: Sequence[Fault]
    excluded: list[str]
    fold_table: FoldTable | None
    num_folds: int
    settings: Settings
    trial: int | None
    earlier: EarlierFolds | None
    test_ids: frozenset[str]
    """All that the download has, which is what a submission must cover."""

    @property
    def seed(self) -> int:
        return DEFAULT_SEED if self.settings.seed is None else self.settings.seed


def select(
    listing: Listing, settings: Settings, trial: int | None, earlier: EarlierFolds | None
) -> Selection:
    ids = {example["image_id"] for example in listing.examples}
    faulty = {fault.image_id for fault in listing.problems.faults if fault.image_id}
    excluded = excluded_ids(settings.exclude, ids | faulty)  # type: ignore[arg-type]
    left_out = set(excluded)
    examples = [example for example in listing.examples if example["image_id"] not in left_out]
    fold_table, num_folds = None, settings.num_folds or DEFAULT_FOLDS
    if settings.folds is not None:
        labelled = {example["image_id"] for example in examples if example[SPLIT] == TRAIN}
        fold_table = _read_folds(settings, labelled, left_out | faulty)
        num_folds = fold_table.num_folds
    if earlier:
        num_folds = earlier.num_folds
        if settings.num_folds not in (None, num_folds):
            raise UsageError(
                f"num_folds is {settings.num_folds}, but {earlier.name} has {num_folds}."
            )
    if trial is not None:
        examples = _first_of_each_split(examples, trial, num_folds)
    invalid = [example for example in listing.invalid if example["image_id"] not in left_out]
    faults = [fault for fault in listing.problems.faults if fault.image_id not in left_out]
    test = (e["image_id"] for e in (*listing.examples, *listing.invalid) if e[SPLIT] == TEST)
    return Selection(
        listing.problems, examples, invalid, faults, excluded, fold_table, num_folds,
        settings, trial, earlier, frozenset(test),
    )  # fmt: skip


def check_sizes(selection: Selection, config: Config) -> None:
    """Refuses an absurd scale or tile before the work: by the stated sizes, or by a few files."""
    if not config.tile and not config.resolution.micrometres:
        return
    examples = [e for e in selection.examples if (e.get("pixel_size") or 1) > 0]
    examples.sort(key=lambda example: -(example.get("pixel_size") or 0))
    for number, example in enumerate(examples):
        size = example.get("original_size")
        if size is None and number < _FILES_TO_MEASURE:
            with contextlib.suppress(InvalidExample):
                size = upright_size(read_contents(example)[example["image"]])
        try:
            if size is not None and example.get("pixel_size", 1):
                scaled_size(example, config, size)
        except ValueError as error:
            raise UsageError(
                f"{config.name!r} cannot hold the image {quoted(example['image_id'])}: {error}. "
                "Choose a coarser scale or larger tiles."
            ) from None


def shuffle_key(example: Example) -> bytes:
    """Records are stored in this order, so that neighbours in a shard are unrelated."""
    return hashlib.sha256(key_of(example).encode()).digest()


def _first_of_each_split(examples: list[Example], count: int, num_folds: int) -> list[Example]:
    kept: dict[str, set[str]] = collections.defaultdict(set)
    for example in sorted(examples, key=shuffle_key):
        if len(kept[example[SPLIT]]) < count * (num_folds if example[SPLIT] == TRAIN else 1):
            kept[example[SPLIT]].add(example["image_id"])
    return [example for example in examples if example["image_id"] in kept[example[SPLIT]]]


def _read_folds(settings: Settings, labelled: set[str], left_out: set[str]) -> FoldTable:
    assert settings.folds is not None
    # With skip_bad, an image without a fold may yet turn out to be one that is skipped.
    table = read_folds(settings.folds, labelled, left_out, complete=not settings.skip_bad)
    if settings.num_folds not in (None, table.num_folds):
        raise UsageError(
            f"num_folds is {settings.num_folds}, but {table.file} has {table.num_folds} folds."
        )
    if table.unknown:
        warn(
            f"{len(table.unknown)} rows of {table.file} name no labelled image and are not used, "
            f"such as row {table.unknown[0].row}: {table.unknown[0].problem}."
        )
    return table
