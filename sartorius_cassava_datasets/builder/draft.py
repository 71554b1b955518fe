"""The first half of a build: from light examples to spooled records with their folds."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from sartorius_cassava_datasets.builder import fold_assignment
from sartorius_cassava_datasets.builder.definition import Definition
from sartorius_cassava_datasets.builder.earlier_folds import EarlierFolds
from sartorius_cassava_datasets.builder.encoding import (
    EncodedExample,
    ExampleBatch,
    Job,
    encode_batch,
)
from sartorius_cassava_datasets.builder.freshness import values_digest
from sartorius_cassava_datasets.builder.listing import HAS_TRUTH, SPLIT, group_of, key_of
from sartorius_cassava_datasets.builder.selection import Selection, shuffle_key, with_train_only
from sartorius_cassava_datasets.builder.shards import SpooledRecord
from sartorius_cassava_datasets.errors import DataError, Fault, warn
from sartorius_cassava_datasets.folds.fold_tables import check_folds_filled
from sartorius_cassava_datasets.io.table_labels import group_key
from sartorius_cassava_datasets.io.table_values import quoted
from sartorius_cassava_datasets.parallel import Runner, ThreadRunner, progress_bar
from sartorius_cassava_datasets.store.configs import TEST, TRAIN, Config, fold_of
from sartorius_cassava_datasets.store.manifest import (
    ExampleRow,
    Manifest,
    MatchEntry,
    SourceRecord,
    StoredSettings,
    source_fingerprint,
)
from sartorius_cassava_datasets.store.prepared import Prepared, StoredGeometry
from sartorius_cassava_datasets.tasks.schema import Schema
from sartorius_cassava_datasets.tasks.task import Example
from sartorius_cassava_datasets.wording import counted

_LARGEST_BATCH = 32
_FEWEST_BATCHES = 64


@dataclasses.dataclass(frozen=True)
class Draft:
    """A build whose records lie in spool files, and whose folds are assigned."""

    job: Job
    manifest: Manifest
    """What all the job's configs have in common."""
    rows: Sequence[ExampleRow]
    encoded_examples: Sequence[EncodedExample]
    source_record: SourceRecord

    def records_by_split(self, config: Config) -> dict[str, list[SpooledRecord]]:
        """Each split's records in the order in which they are stored, the folds first."""
        number = self.job.configs.index(config)
        names = {row.split for row in self.rows}
        order = sorted(names, key=lambda split: (fold_of(split) < 0, fold_of(split), split))
        splits: dict[str, list[SpooledRecord]] = {split: [] for split in order}
        spool_file = functools.cache(functools.partial(self.job.spool_file, config))
        places = [
            (r.batch, r.stored[number], index) for index, r in enumerate(self.encoded_examples)
        ]
        for batch, stored, index in sorted(places):
            offsets = itertools.accumulate(stored.lengths, initial=stored.offset)
            for offset, length in zip(offsets, stored.lengths, strict=False):
                splits[self.rows[index].split].append(
                    SpooledRecord(spool_file(batch), offset, length, index)
                )
        return splits

    def geometry(self, config: Config) -> StoredGeometry | None:
        """Each image's scaled size and tiles, where its name and original size do not tell."""
        if not config.tile and (config.fixed_size or not config.is_scaled):
            return None
        stored = [
            encoded_example.stored[self.job.configs.index(config)]
            for encoded_example in self.encoded_examples
        ]
        return StoredGeometry(
            sizes=[records.scaled for records in stored],
            foreground=[records.foreground for records in stored],
        )


def make_draft(definition: Definition, job: Job, selection: Selection, runner: Runner) -> Draft:
    """Reads every image. Raises one DataError with all the faults, unless told to skip them."""
    schema, sibling = definition.schema, selection.sibling
    receipt_of = _encode(definition.name, job, selection, runner)
    faults = [
        *selection.faults,
        *(
            encoded_example.fault
            for encoded_example in receipt_of.values()
            if encoded_example.fault
        ),
    ]
    faults.sort(key=lambda fault: (fault.row is None, fault.file, fault.row or 0))
    _refuse_or_skip(faults, selection)

    examples = [example for example in selection.examples if not receipt_of[key_of(example)].fault]
    skipped = sibling.manifest.skipped if sibling else [*map(selection.problems.portable, faults)]
    if sibling:
        examples = _without_skipped(examples, sibling)
    encoded_examples = [receipt_of[key_of(example)] for example in examples]
    _warn_of_blanks(job, examples, encoded_examples)
    train = [example for example in examples if example[SPLIT] == TRAIN]
    if sibling:
        _check_same_images(definition, sibling, examples, faults)
        matches = sibling.manifest.matches
    else:
        matches = fold_assignment.match_images(definition.search, encoded_examples)
    groups = fold_assignment.group_images(train, schema, matches)
    folds = _choose_folds(selection, schema, train, encoded_examples, groups)
    rows = fold_assignment.example_rows(examples, encoded_examples, schema, groups, folds)
    if not sibling and selection.trial is None and not selection.settings.allow_leaks:
        group_keys = [group_key(group_of(example, schema)) for example in examples]
        _refuse_leaks(selection, rows, group_keys, matches)
    if not sibling and selection.trial is None:
        fold_assignment.warn_of_uneven_folds(rows)

    record = {}
    for example in selection.examples:
        key = key_of(example)
        record[key] = (
            receipt_of[key].digest,
            values_digest(example, schema),
            receipt_of[key].stamp,
        )
    manifest = Manifest(
        definition.name,
        None,
        definition.version,
        source_fingerprint=source_fingerprint(record),
        settings=_stored_settings(selection, train),
        summary=_summarise(selection, schema, examples, encoded_examples),
        schema=with_train_only(schema, selection.problems).to_json(),
        definition={"declared": dict(definition.declared), "code": dict(definition.code)},
        excluded=selection.excluded,
        skipped=skipped,
        matches=matches,
    )
    return Draft(job, manifest, rows, encoded_examples, record)


def _encode(
    name: str, job: Job, selection: Selection, runner: Runner
) -> Mapping[str, EncodedExample]:
    """Encodes every example in batches, and gives the results by the examples' keys."""
    # A build that is bound to fail only checks the images, to list their faults too.
    will_fail = bool(selection.faults) and not selection.settings.skip_bad
    shuffled = sorted(selection.examples, key=shuffle_key)
    size = max(1, min(_LARGEST_BATCH, len(shuffled) // _FEWEST_BATCHES))
    batches: list[ExampleBatch] = []
    for examples, check_only in ((shuffled, will_fail), (selection.invalid, True)):
        for start in range(0, len(examples), size):
            batches.append(ExampleBatch(len(batches), examples[start : start + size], check_only))
    if job.schema.traits.slides and isinstance(runner, ThreadRunner):
        # Each slide has its own threads. A second fills their gaps, and more only add memory.
        runner = ThreadRunner(min(runner.workers, 2))
    receipt_of: dict[str, EncodedExample] = {}
    results: Any = runner.map(functools.partial(encode_batch, job), batches, job.spool_dir)
    total = len(shuffled) + len(selection.invalid)
    with progress_bar(name, total, "images") as bar, contextlib.closing(results):
        for batch, encoded_examples in zip(batches, results, strict=True):
            receipt_of.update(zip(map(key_of, batch.examples), encoded_examples, strict=True))
            bar.update(len(encoded_examples))
    return receipt_of


def _refuse_or_skip(faults: Sequence[Fault], selection: Selection) -> None:
    if not faults:
        return
    count = counted(len(faults), "fault")
    start = f"{selection.problems.place} has {count}, so nothing was written."
    faulty = {fault.image_id for fault in faults}
    sound = [e for e in selection.examples if e[SPLIT] == TRAIN and e["image_id"] not in faulty]
    if len(sound) < selection.num_folds:
        raise DataError(f"{start} Too few images are without one for folds. Correct them:", faults)
    if not selection.settings.skip_bad:
        remedy = "Correct them, or pass --skip-bad (skip_bad=True) to build without these images:"
        raise DataError(f"{start} {remedy}", faults)
    lines = "".join(f"\n  {fault}" for fault in faults)
    warn(f"Left out the images with these {count}, as the manifest records:{lines}")


def _without_skipped(examples: Sequence[Example], sibling: Prepared) -> list[Example]:
    """What another resolution's build skipped stays out, though a later release may read it."""
    skipped = {fault["image_id"] for fault in sibling.manifest.skipped}
    skipped -= {row.image_id for row in sibling.examples}
    return [example for example in examples if example["image_id"] not in skipped]


def _warn_of_blanks(
    job: Job, examples: Sequence[Example], encoded_examples: Sequence[EncodedExample]
) -> None:
    """Says where `min_tissue` may have left out more than glass."""
    for number, config in enumerate(job.configs):
        stored = [
            (quoted(example["image_id"]), encoded_example.stored[number])
            for example, encoded_example in zip(examples, encoded_examples, strict=True)
        ]
        if blank := [name for name, records in stored if records.is_blank]:
            warn(
                f"In {config.name}, every tile of {counted(len(blank), 'slide')} is blank, such as "
                f"{blank[0]}. Each keeps the one with the most tissue."
            )
        if lost := {name: r.masks_left_out for name, r in stored if r.masks_left_out}:
            warn(
                f"In {config.name}, part of a mask lies in {counted(sum(lost.values()), 'tile')} "
                f"left out as blank, as in {next(iter(lost))}. Scores still count that truth, "
                "which `predict` cannot find. A lower --min-tissue (min_tissue=) keeps more tiles."
            )


def _check_same_images(
    definition: Definition, sibling: Prepared, examples: Sequence[Example], faults: Sequence[Fault]
) -> None:
    """The source is unchanged, but a file may be unreadable this time, or only at this scale."""
    if [example["image_id"] for example in examples] != [row.image_id for row in sibling.examples]:
        skipped = {fault["image_id"] for fault in sibling.manifest.skipped}
        raise DataError(
            f"This resolution would not hold the same images as {sibling.full_name}, so nothing "
            f"was written. {definition.rebuild}",
            [fault for fault in faults if fault.image_id not in skipped],
        )


def _choose_folds(
    selection: Selection,
    schema: Schema,
    train: Sequence[Example],
    encoded_examples: Sequence[EncodedExample],
    groups: list[int],
) -> list[int]:
    num_folds = selection.num_folds
    if selection.sibling:
        return [fold_of(row.split) for row in selection.sibling.examples[: len(train)]]
    digests = {e["image_id"]: own.digest for e, own in zip(train, encoded_examples, strict=False)}
    for other in selection.excluded_by:
        _check_exclusions(selection, other, digests)
    if selection.trial is not None and len(train) >= num_folds:
        return [number % num_folds for number in range(len(train))]
    if selection.fold_table:
        folds = selection.fold_table.folds_of([example["image_id"] for example in train])
        check_folds_filled(selection.fold_table.file, folds, num_folds)
        return folds
    earlier = selection.earlier
    folds = fold_assignment.choose_folds(
        train, encoded_examples, schema, groups, num_folds, selection.seed, earlier
    )
    if earlier:
        check_folds_filled(f"With the folds of {earlier.name}", folds, num_folds)
        if earlier.by_id.keys().isdisjoint(earlier.former_id(*pair) for pair in digests.items()):
            raise DataError(f"No image is in {earlier.name} too, so there are no folds to keep.")
    return folds


def _check_exclusions(
    selection: Selection, earlier: EarlierFolds, digests: Mapping[str, str]
) -> None:
    """Refuses to take them over where files were renamed, or a container's rows renumbered."""
    former_ids = {now: earlier.former_id(now, digest) for now, digest in digests.items()}
    renamed = [(now, before) for now, before in former_ids.items() if now != before]
    reuses_ids = any(now in earlier.by_id for now, _ in renamed)
    lost_exclusions = set(earlier.excluded) - set(selection.excluded)
    if reuses_ids or (renamed and lost_exclusions):
        now, before = renamed[0]
        raise DataError(
            f"Files have been renamed since {earlier.name}, such as {quoted(before)} to "
            f"{quoted(now)}, so the ids that it excluded may mean other images now. Give --exclude "
            "(exclude=) with their new ids, or --exclude '' (exclude=[]) for none."
        )


def _refuse_leaks(
    selection: Selection,
    rows: Sequence[ExampleRow],
    group_keys: Sequence[str],
    matches: Sequence[MatchEntry],
) -> None:
    if selection.fold_table:
        remedy = "Give them one fold, or --exclude all but one."
        fold_assignment.refuse_parted_groups(rows, selection.fold_table.file, remedy)
    elif selection.earlier:
        remedy = "Leave out the image that links them with --exclude, or drop --like for new folds."
        fold_assignment.refuse_parted_groups(
            rows, f"With the folds of {selection.earlier.name}", remedy
        )
    pairs = [(match["first"], match["second"]) for match in matches]
    fold_assignment.refuse_leaky_holdout(rows, group_keys, pairs, selection.problems.place)


def _stored_settings(selection: Selection, train: Sequence[Example]) -> StoredSettings:
    settings, table = selection.settings, selection.fold_table
    if selection.sibling:
        return selection.sibling.manifest.settings | {"num_shards": settings.num_shards}
    stored: StoredSettings = {
        "num_folds": selection.num_folds,
        "seed": selection.seed,
        "folds": table.digest(example["image_id"] for example in train) if table else None,
        "exclude": selection.excluded,
        "skip_bad": bool(settings.skip_bad),
        "num_shards": settings.num_shards,
        "max_examples_per_split": selection.trial,
    }
    if selection.earlier:
        stored["like"] = selection.earlier.name
    if settings.allow_leaks:
        stored["allow_leaks"] = True
    return stored


def _summarise(
    selection: Selection,
    schema: Schema,
    examples: Sequence[Example],
    encoded_examples: Sequence[EncodedExample],
) -> dict[str, object]:
    heights, widths = zip(
        *(encoded_example.size for encoded_example in encoded_examples), strict=True
    )
    test_ids = {example["image_id"] for example in examples if example[SPLIT] == TEST}
    splits = {example[SPLIT] for example in examples} - {TRAIN}
    summary: dict[str, object] = {
        "min_size": [min(heights), min(widths)],
        "max_size": [max(heights), max(widths)],
        "test_left_out": sorted(selection.test_ids - test_ids),
        "with_truth": sorted(splits - {e[SPLIT] for e in examples if not e[HAS_TRUTH]}),
        "image_formats": sorted(
            {"jpeg" if encoded_example.is_jpeg else "png" for encoded_example in encoded_examples}
        ),
    }
    labelled = [
        encoded_example
        for e, encoded_example in zip(examples, encoded_examples, strict=True)
        if e[HAS_TRUTH]
    ]
    place = selection.problems.place
    try:
        if test_ids and (sample := selection.problems.find_sample()):
            summary["sample_submission"] = sample
    except (DataError, OSError) as error:
        summary["sample_submission"] = {"error": str(error).replace(f"{place}/", "")}
        warn(f"{error}\nThe build goes on, but a submission will need a sample that can be read.")
    summary |= fold_assignment.patient_links(examples)
    for number, task in enumerate(schema.stored_tasks):
        summary |= task.summarise([encoded_example.facts[number] for encoded_example in labelled])
    return summary
