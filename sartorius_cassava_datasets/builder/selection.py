"""The user's settings, applied to a listing: which examples are built. No image is read yet."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import hashlib
from collections.abc import Sequence

from sartorius_cassava_datasets.builder.earlier_folds import EarlierFolds
from sartorius_cassava_datasets.builder.encoding import scaled_size
from sartorius_cassava_datasets.builder.listing import SPLIT, Listing, key_of
from sartorius_cassava_datasets.builder.settings import DEFAULT_FOLDS, DEFAULT_SEED, Settings
from sartorius_cassava_datasets.errors import DataError, Fault, UsageError
from sartorius_cassava_datasets.folds.fold_tables import FoldTable, excluded_ids, read_folds
from sartorius_cassava_datasets.io.image_headers import size_of
from sartorius_cassava_datasets.io.problems import Problems
from sartorius_cassava_datasets.io.table_values import quoted
from sartorius_cassava_datasets.store.configs import TEST, TRAIN, Config
from sartorius_cassava_datasets.store.prepared import Prepared
from sartorius_cassava_datasets.tasks.schema import Schema
from sartorius_cassava_datasets.tasks.task import Example
from sartorius_cassava_datasets.wording import counted

_FILES_TO_MEASURE = 8


@dataclasses.dataclass(frozen=True)
class Selection:
    """The examples to build, and where their folds are to come from."""

    problems: Problems
    examples: Sequence[Example]
    invalid: Sequence[Example]
    faults: Sequence[Fault]
    excluded: list[str]
    num_folds: int
    settings: Settings
    test_ids: frozenset[str]
    """All that the download has, which is what a submission must cover."""
    fold_table: FoldTable | None = None
    trial: int | None = None
    earlier: EarlierFolds | None = None
    excluded_by: Sequence[EarlierFolds] = ()
    """The datasets whose exclusions are taken over."""
    sibling: Prepared | None = None
    """A prepared resolution of the same version, whose matches and folds are taken over."""
    notes: Sequence[str] = ()

    @property
    def seed(self) -> int:
        return DEFAULT_SEED if self.settings.seed is None else self.settings.seed


def with_train_only(schema: Schema, problems: Problems) -> Schema:
    """The schema, with the features that a listed source's test images lack."""
    names = tuple(name for name in schema.features if name in problems.train_only)
    return dataclasses.replace(schema, traits=dataclasses.replace(schema.traits, train_only=names))


def select(
    listing: Listing,
    schema: Schema,
    settings: Settings,
    trial: int | None,
    earlier: EarlierFolds | None,
    replaced: Prepared | None,
) -> Selection:
    """Applies the settings. What they leave open is taken from `replaced`, or from `earlier`."""
    notes, id_column = [], schema.traits.id_column
    ids = {example["image_id"] for example in listing.examples}
    faulty = {fault.image_id for fault in listing.problems.faults if fault.image_id}
    excluded_by = []
    if settings.exclude is None:
        if earlier and earlier.excluded:
            excluded_by.append(earlier)
        if replaced and replaced.manifest.excluded:
            with contextlib.suppress(DataError):  # It may be replaced because it is damaged.
                excluded_by.append(EarlierFolds.of(replaced))
        before = [
            *(earlier.excluded if earlier else ()),
            *(replaced.manifest.excluded if replaced else ()),
        ]
        excluded = sorted((ids | faulty).intersection(before))
        if excluded:
            notes.append(
                f"As before, {counted(len(excluded), 'image')} will be excluded. For none, pass "
                "--exclude '' (exclude=[])."
            )
    else:
        excluded = excluded_ids(settings.exclude_entries, ids | faulty, id_column=id_column)
    if replaced and settings.folds is None and earlier is None:
        settings, earlier = _keeping_folds(settings, replaced)
    selection = _without(excluded, listing, settings)
    fold_table, num_folds = None, selection.num_folds
    if settings.folds is not None:
        labelled = {e["image_id"] for e in selection.examples if e[SPLIT] == TRAIN}
        fold_table = _read_folds(settings, labelled, {*excluded, *faulty}, id_column)
        num_folds = fold_table.num_folds
        if fold_table.unknown:
            first = fold_table.unknown[0]
            notes.append(
                f"{len(fold_table.unknown)} rows of {fold_table.file} name no labelled image and "
                f"are not used, such as row {first.row}: {first.problem}."
            )
    if earlier:
        num_folds = earlier.num_folds
        if settings.num_folds not in (None, num_folds):
            raise UsageError(
                f"num_folds is {settings.num_folds}, but {earlier.name} has {num_folds}."
            )
    examples = selection.examples
    if trial is not None:
        examples = _first_of_each_split(examples, trial, num_folds)
    return dataclasses.replace(
        selection,
        examples=examples,
        num_folds=num_folds,
        fold_table=fold_table,
        trial=trial,
        earlier=earlier,
        excluded_by=excluded_by,
        notes=notes,
    )


def select_as(sibling: Prepared, listing: Listing, settings: Settings) -> Selection:
    """For another resolution of what is prepared. The source is known to be the same."""
    used = sibling.manifest.settings
    same = Settings(
        num_folds=used["num_folds"], skip_bad=used["skip_bad"], num_shards=settings.num_shards
    )
    return dataclasses.replace(_without(sibling.manifest.excluded, listing, same), sibling=sibling)


def _without(excluded: list[str], listing: Listing, settings: Settings) -> Selection:
    left_out = set(excluded)
    test = (e["image_id"] for e in (*listing.examples, *listing.invalid) if e[SPLIT] == TEST)
    return Selection(
        problems=listing.problems,
        examples=[example for example in listing.examples if example["image_id"] not in left_out],
        invalid=[example for example in listing.invalid if example["image_id"] not in left_out],
        faults=[fault for fault in listing.problems.faults if fault.image_id not in left_out],
        excluded=excluded,
        num_folds=settings.num_folds or DEFAULT_FOLDS,
        settings=settings,
        test_ids=frozenset(test),
    )


def _keeping_folds(settings: Settings, replaced: Prepared) -> tuple[Settings, EarlierFolds | None]:
    """A rebuild chooses its folds as the replaced copy did, but for what the settings say."""
    used = replaced.manifest.settings
    were_given = used["folds"] or used.get("like")
    keeps = were_given and settings.seed is None and settings.num_folds in (None, used["num_folds"])
    given = {name: value for name, value in vars(settings).items() if value is not None}
    before = Settings(used.get("num_folds"), used.get("seed"), allow_leaks=used.get("allow_leaks"))
    earlier = EarlierFolds.of(replaced) if keeps else None
    return dataclasses.replace(before, **given), earlier


def check_sizes(selection: Selection, config: Config) -> None:
    """Refuses an absurd scale or tile before the work: by the stated sizes, or by a few files."""
    if not config.tile and not config.resolution.micrometres:
        return
    examples = [e for e in selection.examples if (e.get("pixel_size") or 1) > 0]
    examples.sort(key=lambda example: -(example.get("pixel_size") or 0))
    for number, example in enumerate(examples):
        size = example.get("original_size")
        if size is None and number < _FILES_TO_MEASURE:
            size = size_of(example["image"])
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


def _first_of_each_split(examples: Sequence[Example], count: int, num_folds: int) -> list[Example]:
    kept: dict[str, set[str]] = collections.defaultdict(set)
    for example in sorted(examples, key=shuffle_key):
        if len(kept[example[SPLIT]]) < count * (num_folds if example[SPLIT] == TRAIN else 1):
            kept[example[SPLIT]].add(example["image_id"])
    return [example for example in examples if example["image_id"] in kept[example[SPLIT]]]


def _read_folds(
    settings: Settings, labelled: set[str], left_out: set[str], id_column: str | None
) -> FoldTable:
    assert settings.folds is not None
    # With skip_bad, an image without a fold may yet turn out to be one that is skipped.
    table = read_folds(
        settings.folds, labelled, left_out, complete=not settings.skip_bad, id_column=id_column
    )
    if settings.num_folds not in (None, table.num_folds):
        raise UsageError(
            f"num_folds is {settings.num_folds}, but {table.file} has {table.num_folds} folds."
        )
    return table
