"""The first half of a build: from a listed download to spooled records with their folds."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import hashlib
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from sartorius_cassava_datasets.building.competition import KINDS, TEST, TRAIN, VERSION, Item
from sartorius_cassava_datasets.errors import DataError, DataWarning, Fault, UsageError
from sartorius_cassava_datasets.folds.stratified import assign_folds
from sartorius_cassava_datasets.folds.tables import (
    FoldTable,
    check_folds_filled,
    excluded_ids,
    read_folds,
)
from sartorius_cassava_datasets.formats.table_values import quoted
from sartorius_cassava_datasets.parallel import Runner, progress_bar
from sartorius_cassava_datasets.sources.listing import Listing
from sartorius_cassava_datasets.store.configs import Config, fold_of
from sartorius_cassava_datasets.store.manifest import ExampleRow, Manifest
from sartorius_cassava_datasets.writing import assignment
from sartorius_cassava_datasets.writing.encoding import Batch, Job, Outcome, encode_batch
from sartorius_cassava_datasets.writing.freshness import (
    SourceRecord,
    rows_digest,
    source_fingerprint,
)
from sartorius_cassava_datasets.writing.settings import DEFAULT_FOLDS, DEFAULT_SEED, Settings
from sartorius_cassava_datasets.writing.shards import Piece

_LARGEST_BATCH = 32
_FEWEST_BATCHES = 64


@dataclasses.dataclass(frozen=True)
class Plan:
    """The user's choices, applied to a listing. No image has been read yet."""

    items: Sequence[Item]
    spoiled: Sequence[Item]
    faults: Sequence[Fault]
    excluded: list[str]
    fold_table: FoldTable | None
    num_folds: int
    settings: Settings
    trial: int | None
    test_ids: frozenset[str]
    """All that the download has, which is what a submission must cover."""

    @property
    def seed(self) -> int:
        return DEFAULT_SEED if self.settings.seed is None else self.settings.seed


@dataclasses.dataclass(frozen=True)
class Draft:
    job: Job
    manifest: Manifest
    """What all the job's configs have in common."""
    rows: Sequence[ExampleRow]
    outcomes: Sequence[Outcome]
    source_record: SourceRecord

    def pieces(self, config: Config) -> dict[str, list[Piece]]:
        """Each split's records in the order in which they are stored, the folds first."""
        number = self.job.configs.index(config)
        names = {row.split for row in self.rows}
        order = sorted(names, key=lambda split: (fold_of(split) < 0, fold_of(split), split))
        splits: dict[str, list[Piece]] = {split: [] for split in order}
        spool_file = functools.cache(functools.partial(self.job.spool_file, config))
        places = [(o.batch, *o.spans[number], index) for index, o in enumerate(self.outcomes)]
        for batch, offset, length, index in sorted(places):
            splits[self.rows[index].split].append(Piece(spool_file(batch), offset, length, index))
        return splits


def make_plan(listing: Listing, settings: Settings, trial: int | None = None) -> Plan:
    ids = {item.image_id for item in listing.items}
    faulty = {fault.image_id for fault in listing.faults if fault.image_id}
    excluded = excluded_ids(settings.exclude, ids | faulty)
    left_out = set(excluded)
    items = [item for item in listing.items if item.image_id not in left_out]
    fold_table, num_folds = None, settings.num_folds or DEFAULT_FOLDS
    if settings.folds is not None:
        labelled = {item.image_id for item in items if item.kind == TRAIN}
        fold_table = _read_folds(settings, labelled, left_out | faulty)
        num_folds = fold_table.num_folds
    if trial is not None:
        limits = {kind: trial * (num_folds if kind == TRAIN else 1) for kind in KINDS}
        shuffled = sorted(items, key=_shuffle_key)
        kept = {i.key for k in KINDS for i in [i for i in shuffled if i.kind == k][: limits[k]]}
        items = [item for item in items if item.key in kept]
    spoiled = [item for item in listing.spoiled if item.image_id not in left_out]
    faults = [fault for fault in listing.faults if fault.image_id not in left_out]
    test_ids = frozenset(i.image_id for i in (*listing.items, *listing.spoiled) if i.kind == TEST)
    return Plan(items, spoiled, faults, excluded, fold_table, num_folds, settings, trial, test_ids)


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


def _shuffle_key(item: Item) -> bytes:
    """Records are stored in this order, so that neighbours in a shard are unrelated."""
    return hashlib.sha256(item.key.encode()).digest()


def make_draft(
    job: Job, plan: Plan, runner: Runner, known_matches: list[dict[str, Any]] | None = None
) -> Draft:
    """Reads every image. Raises one DataError with all the faults, unless told to skip them."""
    competition = job.competition
    found = _encode(job, plan, runner)
    faults = [*plan.faults, *(outcome.fault for outcome in found.values() if outcome.fault)]
    faults.sort(key=lambda fault: (fault.row is None, fault.file, fault.row or 0))
    _refuse_or_skip(faults, job, plan)
    items = [item for item in plan.items if not found[item.key].fault]
    outcomes = [found[item.key] for item in items]
    labelled = [item for item in items if item.kind == TRAIN]
    matches = known_matches
    if matches is None:
        matches = assignment.match_images(competition, outcomes)
    groups = assignment.group_images(labelled, matches)
    folds = _choose_folds(job, plan, labelled, groups)
    rows = assignment.example_rows(competition, items, outcomes, groups, folds)
    if plan.fold_table and (apart := assignment.separated_groups(rows)):
        example = ", ".join(f"{quoted(row.image_id)} in {row.split}" for row in apart[0][:4])
        warn(
            f"{plan.fold_table.file} separates images that belong together ({len(apart)} of the "
            f"groups), such as {example}. Validation scores may be too high; "
            "`scd report` shows them all."
        )
    record = {
        item.key: (found[item.key].digest, rows_digest(item), found[item.key].stamp)
        for item in plan.items
    }
    heights, widths = zip(*(outcome.size for outcome in outcomes), strict=True)
    prefix = job.source.describe() + "/"
    manifest = Manifest(
        competition.name,
        None,
        VERSION,
        source_fingerprint=source_fingerprint(record),
        settings={
            "num_folds": plan.num_folds,
            "seed": plan.seed,
            "folds": plan.fold_table and plan.fold_table.digest(i.image_id for i in labelled),
            "exclude": plan.excluded,
            "skip_bad": bool(plan.settings.skip_bad),
            "num_shards": plan.settings.num_shards,
            "max_examples_per_split": plan.trial,
        },
        summary={
            "min_size": [min(heights), min(widths)],
            "max_size": [max(heights), max(widths)],
            "test_left_out": sorted(plan.test_ids - {r.image_id for r in rows if r.split == TEST}),
            **competition.summarise(items),
        },
        excluded=plan.excluded,
        skipped=[_portable(fault, prefix) for fault in faults],
        matches=matches,
    )
    return Draft(job, manifest, rows, outcomes, record)


def _encode(job: Job, plan: Plan, runner: Runner) -> Mapping[str, Outcome]:
    # A build that is bound to fail only checks the images, to list their faults too.
    doomed = bool(plan.faults) and not plan.settings.skip_bad
    size = max(1, min(_LARGEST_BATCH, len(plan.items) // _FEWEST_BATCHES))
    batches: list[Batch] = []
    for items, check_only in ((sorted(plan.items, key=_shuffle_key), doomed), (plan.spoiled, True)):
        for start in range(0, len(items), size):
            batches.append(Batch(len(batches), items[start : start + size], check_only))
    found: dict[str, Outcome] = {}
    results: Any = runner.map(functools.partial(encode_batch, job), batches, job.spool_dir)
    total = len(plan.items) + len(plan.spoiled)
    with progress_bar(job.competition.name, total, "images") as bar, contextlib.closing(results):
        for batch, outcomes in zip(batches, results, strict=True):
            found.update(zip((item.key for item in batch.items), outcomes, strict=True))
            bar.update(len(outcomes))
    return found


def _refuse_or_skip(faults: Sequence[Fault], job: Job, plan: Plan) -> None:
    count = f"{len(faults)} fault{'s' * (len(faults) > 1)}"
    if faults and not plan.settings.skip_bad:
        raise DataError(
            f"{job.source.describe()} has {count}, so nothing was written. Correct them, or pass "
            "--skip-bad (skip_bad=True) to build without these images:",
            faults,
        )
    if faults:
        listed = "".join(f"\n  {fault}" for fault in faults)
        warn(f"Left out the images with these {count}, as the manifest records:{listed}")


def _choose_folds(job: Job, plan: Plan, labelled: Sequence[Item], groups: list[int]) -> list[int]:
    ids = [item.image_id for item in labelled]
    if plan.trial is not None and len(ids) >= plan.num_folds:
        return [number % plan.num_folds for number in range(len(ids))]
    if plan.fold_table:
        folds = plan.fold_table.folds_of(ids)
        check_folds_filled(plan.fold_table.file, folds, plan.num_folds)
        return folds
    classes = [item.fields[job.competition.class_feature] for item in labelled]
    return assign_folds(ids, classes, groups, plan.num_folds, plan.seed)


def _portable(fault: Fault, prefix: str) -> dict[str, Any]:
    """A fault for the manifest, which is shared, without the source's place on this machine."""
    values = dataclasses.asdict(fault)
    return values | {key: values[key].replace(prefix, "") for key in ("file", "problem", "remedy")}


def warn(message: str) -> None:
    warnings.warn(message, DataWarning, stacklevel=2)
