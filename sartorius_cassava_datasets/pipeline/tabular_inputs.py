"""`Preprocess(inputs=)`: kept columns, coded by the training folds, as tables to look up."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import tensorflow_datasets as tfds

from sartorius_cassava_datasets.builder.by_name import open_dataset
from sartorius_cassava_datasets.builder.hidden_test_images import UnbuiltImages
from sartorius_cassava_datasets.errors import UsageError, warn
from sartorius_cassava_datasets.io.paths import PathLike
from sartorius_cassava_datasets.pipeline import input_coding
from sartorius_cassava_datasets.pipeline.contents import contents_of
from sartorius_cassava_datasets.pipeline.feed import Feed, make_feed
from sartorius_cassava_datasets.pipeline.giveaways import Cells, giveaway
from sartorius_cassava_datasets.pipeline.input_coding import InputColumn
from sartorius_cassava_datasets.pipeline.preprocess import Preprocess
from sartorius_cassava_datasets.pipeline.stored_columns import as_column, read_columns
from sartorius_cassava_datasets.pipeline.training_folds import trained_on, training_folds
from sartorius_cassava_datasets.store.configs import TEST, UNLABELED, fold_of
from sartorius_cassava_datasets.store.manifest import RECIPE, ExampleRow
from sartorius_cassava_datasets.store.prepared import Prepared
from sartorius_cassava_datasets.tasks.protocols.batching import Detected
from sartorius_cassava_datasets.tasks.protocols.evaluating import Relabelled
from sartorius_cassava_datasets.tasks.protocols.storing import Classifying
from sartorius_cassava_datasets.tasks.schema import Schema
from sartorius_cassava_datasets.tasks.task import Task
from sartorius_cassava_datasets.wording import counted, listed

InputTables = dict[str, np.ndarray]
"""For each key in a batch, a float32 or an int32 for each image's `index`."""

_LEAVE_OUT = "Leave it out of Preprocess(inputs=)"


def input_columns(
    name: str, preprocess: Preprocess, *, data_dir: PathLike | None = None
) -> dict[str, InputColumn]:
    """The codes of each text input, and the mean and deviation of each number, by key in a batch.

    They come from the config's training folds alone, and every split and `predict` use them.
    """
    prepared = open_dataset(name, data_dir)
    feed = make_feed(contents_of(prepared), preprocess, training=False)
    return {column.name: column for column in fit_inputs(prepared, feed)}


def fit_inputs(prepared: Prepared, feed: Feed) -> list[InputColumn]:
    """Refuses inputs that give a target away, and learns the others from the training folds."""
    if not feed.options.inputs:
        return []
    if prepared.schema is None:
        raise UsageError(
            f"{prepared.name} was imported, so it has no training folds to code inputs by. "
            "Read its columns with tfds.load."
        )
    tasks = [t for t in feed.schema.tasks if t in feed.tasks or t in feed.schema.usual_tasks]
    targets = {*feed.targets, *(name for task in tasks for name in task.owned)}
    keys = input_coding.choose_inputs(prepared, feed.options.inputs, targets)
    # In one pass over the records.
    truths = [task.feature for task in Relabelled.among(tasks)]
    read_columns(prepared, [*map(input_coding.feature_of, keys), *truths])
    stored = input_coding.stored_cells(prepared, keys)
    doubted = [cells for key, cells in stored.items() if key not in feed.options.trusted_inputs]
    _refuse_giveaways(prepared, doubted, tasks)

    folds = training_folds(prepared)
    trained = [row.index for row in prepared.examples if row.split in folds]
    by_split = _by_split(prepared.examples)
    columns = []
    for key, cells in stored.items():
        numbers = cells.numbers[trained]
        numbers = numbers[~np.isnan(numbers)]
        if not numbers.size:
            raise UsageError(
                f"No training image of {prepared.full_name} has a {key!r}. {_LEAVE_OUT}."
            )
        if isinstance(prepared.features[input_coding.feature_of(key)], tfds.features.ClassLabel):
            columns.append(InputColumn(key, tuple(cells.texts or ())))
        elif cells.texts is not None:
            seen = np.unique(numbers).astype(int)
            columns.append(InputColumn(key, tuple(cells.texts[place] for place in seen)))
        else:
            fed = [
                rows
                for split, rows in by_split.items()
                if not _lacks(prepared, feed.schema, split, cells, rows)
            ]
            has_gaps = not all(cells.is_filled[rows].all() for rows in fed)
            spread = float(numbers.std()) if numbers.min() < numbers.max() else 1.0
            columns.append(InputColumn(key, None, float(numbers.mean()), spread, has_gaps))
    _refuse_shared_keys(columns)
    return columns


def input_tables(
    columns: Sequence[InputColumn], prepared: Prepared, rows: Sequence[ExampleRow]
) -> InputTables:
    """The inputs of the dataset that they were fitted to, or of an extra one. `rows` are fed."""
    if not columns:
        return {}
    possible = input_coding.possible_inputs(prepared.features)
    for column in columns:
        if column.name not in possible:
            raise UsageError(
                f"{prepared.name} does not fit: it has no column {column.name!r}. {_LEAVE_OUT}, "
                "or create that dataset again with the column in --keep (keep=)."
            )
    stored = input_coding.stored_cells(prepared, [column.name for column in columns])
    assert prepared.schema is not None
    _refuse_lacking(prepared, prepared.schema, stored, rows)
    indexes = [row.index for row in rows]
    for column in columns:
        cells = stored[column.name]
        if (cells.texts is None) != (column.categories is None):
            raise UsageError(
                f"{prepared.name} does not fit: {column.name!r} is text in one dataset, and "
                f"numbers in the other. {_LEAVE_OUT}."
            )
        if cells.texts is None and not column.has_gaps and not cells.is_filled[indexes].all():
            raise UsageError(
                f"{prepared.name} does not fit: some of its images have no {column.name!r}, and "
                f"the main dataset's batches have no mark for that. {_LEAVE_OUT}, or fill it in."
            )
    return _encode(columns, stored)


def prediction_inputs(
    name: str,
    images: Prepared | UnbuiltImages,
    rows: Sequence[ExampleRow],
    feed: Feed,
    data_dir: PathLike | None,
    models: int,
) -> InputTables:
    """What `predict` gives a model beside the image. Empty without `Preprocess(inputs=)`."""
    if not feed.options.inputs:
        return {}
    if isinstance(images, Prepared):
        columns = fit_inputs(images, feed)
        _check_codes_of_folds(images, columns, rows, models)
        return input_tables(columns, images, rows)
    prepared = trained_on(name, data_dir, "Inputs are coded by")
    columns = fit_inputs(prepared, make_feed(contents_of(prepared), feed.options, training=False))
    _check_codes_of_folds(prepared, columns, rows, models)
    hidden = {column.name: _hidden_cells(prepared, column.name, images) for column in columns}
    _refuse_lacking(prepared, images.schema, hidden, rows)
    for place, column in enumerate(columns):
        gaps = int(np.count_nonzero(~hidden[column.name].is_filled))
        if gaps and column.categories is None and not column.has_gaps:
            columns[place] = dataclasses.replace(column, has_gaps=True)
            warn(
                f"{column.name!r} is missing for {counted(gaps, 'test image')}, and for none that "
                f"was prepared. They get the training mean, and a 1 in {columns[place].keys[1]!r}."
            )
    return _encode(columns, hidden)


def _check_codes_of_folds(
    prepared: Prepared, columns: Sequence[InputColumn], rows: Sequence[ExampleRow], models: int
) -> None:
    """Guards models that may have been trained on other folds than the config's, with other codes.

    Several models and no fold are the folds' models. Otherwise the call may well be right.
    """
    names_fold = prepared.config is not None and prepared.config.fold is not None
    if names_fold and (models == 1 or any(fold_of(row.split) >= 0 for row in rows)):
        return
    for column in columns:
        feature = prepared.features[input_coding.feature_of(column.name)]
        if column.categories is None or isinstance(feature, tfds.features.ClassLabel):
            continue
        if fold := _fold_with_own_text(prepared, column.name):
            problem = (
                f"Only {fold} of {prepared.name} has one of the texts of {column.name!r}, so the "
                f"model of {fold} learns other codes than the others. Call predict for each model "
                "with the config that it was trained on, and average the outputs."
            )
            if models > 1 and not names_fold:
                raise UsageError(problem)
            warn(problem)
            return


def _fold_with_own_text(prepared: Prepared, key: str) -> str | None:
    """A fold that has a text which no other fold has."""
    cells = input_coding.stored_cells(prepared, [key])[key]
    seen = {
        split: set(cells.numbers[indexes][cells.is_filled[indexes]].tolist())
        for split, indexes in _by_split(prepared.examples).items()
        if fold_of(split) >= 0
    }
    for fold, own in seen.items():
        if own.difference(*(texts for other, texts in seen.items() if other != fold)):
            return fold
    return None


def check_training(
    columns: Sequence[InputColumn], prepared: Prepared, rows: Sequence[ExampleRow], feed: Feed
) -> None:
    """Refuses what would be wrong in training on `rows` of the main dataset."""
    coded = [column.name for column in columns if column.categories is not None]
    if coded and feed.mixes:
        raise UsageError(
            f"mixup and cutmix mix the numbers of two images, and cannot mix the codes of "
            f"{listed(list(map(repr, coded)))}. Turn them off, or feed only numbers."
        )
    fitted = [column.name for column in columns if column.categories or column.has_gaps]
    held_out = sorted(training_folds(prepared) - {row.split for row in rows}) if fitted else []
    if held_out and prepared.config and prepared.config.fold is None:
        raise UsageError(
            f"{prepared.full_name} names no fold, so {fitted[0]!r} would be coded by all folds, "
            f"though {held_out[0]} is not trained on. Use the split 'train' of the config "
            f"'{prepared.config.name}_{held_out[0]}'."
        )


def _encode(columns: Sequence[InputColumn], cells: Mapping[str, Cells]) -> InputTables:
    encoded = (column.encode(cells[column.name]) for column in columns)
    return {key: table for tables in encoded for key, table in tables.items()}


def _hidden_cells(prepared: Prepared, key: str, images: UnbuiltImages) -> Cells:
    """An input of a hidden test set, as a build would store it."""
    name = input_coding.feature_of(key)
    encode = prepared.features[name].encode_example
    values = [np.asarray(encode(example[name])).item() for example in images.examples]
    return input_coding.as_cells(prepared, key, as_column(values))


def _by_split(rows: Sequence[ExampleRow]) -> dict[str, list[int]]:
    indexes: dict[str, list[int]] = {}
    for row in rows:
        indexes.setdefault(row.split, []).append(row.index)
    return indexes


def _lacks(
    prepared: Prepared, schema: Schema, split: str, cells: Cells, indexes: Sequence[int]
) -> bool:
    """Whether a split has no such column at all, and not just gaps in it.

    `schema` is that of the cells, which may be a hidden test set's.
    """
    if split not in (TEST, UNLABELED):
        return False
    if split == TEST and input_coding.feature_of(cells.name) in schema.traits.train_only:
        return True
    if cells.is_filled[indexes].any():
        return False
    if split == UNLABELED or "train_only" not in prepared.manifest.schema.get("traits", ()):
        return True
    # The few rows of a public test set may well all lack what is often missing.
    [stored] = input_coding.stored_cells(prepared, [cells.name]).values()
    in_folds = [row.index for row in prepared.examples if fold_of(row.split) >= 0]
    return bool((1 - stored.is_filled[in_folds].mean()) ** len(indexes) < 0.01)


def _refuse_lacking(
    prepared: Prepared, schema: Schema, columns: Mapping[str, Cells], rows: Sequence[ExampleRow]
) -> None:
    for split, indexes in _by_split(rows).items():
        lacking = [
            key for key, cells in columns.items() if _lacks(prepared, schema, split, cells, indexes)
        ]
        if lacking:
            names = listed(list(map(repr, lacking)), "or")
            them = "it" if len(lacking) == 1 else "them"
            remedy = f"Train and predict without {them} in Preprocess(inputs=)"
            if split != TEST:
                remedy += f", or choose a split that has {them}"
            elif RECIPE in prepared.manifest.files:
                remedy += (
                    f", or create the dataset with a --test-table (test_table=) that has {them}"
                )
            raise UsageError(
                f"The {split} images of {prepared.name} have no {names}, so a model cannot be "
                f"given {them} there. {remedy}."
            )


def _refuse_shared_keys(columns: Sequence[InputColumn]) -> None:
    names = {column.name for column in columns}
    for column in columns:
        if column.has_gaps and column.keys[1] in names:
            raise UsageError(
                f"Batches mark the gaps in {column.name!r} as {column.keys[1]!r}, which is also a "
                f"column. {_LEAVE_OUT}."
            )


# Giveaways


def _refuse_giveaways(prepared: Prepared, columns: Sequence[Cells], tasks: Sequence[Task]) -> None:
    """Judges by all folds, so that every fold's model may have the same inputs."""
    passed = _passed(prepared.manifest.fingerprint, tuple(task.feature for task in tasks))
    if not (columns := [cells for cells in columns if cells.name not in passed]):
        return
    rows = [row for row in prepared.examples if fold_of(row.split) >= 0]
    indexes, groups = np.array([(row.index, row.group) for row in rows]).T
    targets, by_split = list(_targets(prepared, tasks, indexes)), _by_split(prepared.examples)
    assert prepared.schema is not None
    causes = {}
    for cells in columns:
        is_suspect = TEST in by_split and _lacks(
            prepared, prepared.schema, TEST, cells, by_split[TEST]
        )
        column = dataclasses.replace(cells, numbers=cells.numbers[indexes])
        found = (giveaway(column, target, groups, is_suspect=is_suspect) for target in targets)
        if cause := next(filter(None, found), None):
            causes[cells.name] = cause
        else:
            passed.add(cells.name)
    if causes:
        lines = "".join(f"\n  {name!r}: {cause}." for name, cause in causes.items())
        raise UsageError(
            f"A model would read its answers from these inputs of {prepared.name}:{lines}\nLeave "
            "them out of Preprocess(inputs=). If one is truly known before the target is, name it "
            "in trusted_inputs= too."
        )


@functools.lru_cache(maxsize=16)
def _passed(fingerprint: str, targets: tuple[str, ...]) -> set[str]:
    """The columns that were found not to give these targets away."""
    return set()


def _targets(prepared: Prepared, tasks: Sequence[Task], indexes: np.ndarray) -> Iterator[Cells]:
    """Each number or class that the tasks hold for these images, and their classes together."""
    fixed, classes = Relabelled.among(tasks), []
    stored = read_columns(prepared, [task.feature for task in fixed])
    for task in fixed:
        values = stored[task.feature][indexes].reshape(len(indexes), -1)
        if values.dtype.kind != "f":
            classes.append(values)
        if isinstance(task, Classifying):
            yield Cells(task.feature, np.where(values[:, 0] < 0, np.nan, values[:, 0]), task.names)
            continue
        names = task.traits.class_names(values.shape[1]) if values.shape[1] > 1 else [task.feature]
        yield from (Cells(n, own.astype(float)) for n, own in zip(names, values.T, strict=True))
    if sum(values.shape[1] for values in classes) > 1:
        kinds, numbers = np.unique(np.hstack(classes), axis=0, return_inverse=True)
        title = ", ".join(task.feature for task in fixed)
        yield Cells(title, numbers.ravel().astype(float), [""] * len(kinds))
    for boxed in Detected.among(tasks):
        counts = np.array([boxed.count(prepared.read(i, [boxed.feature])) for i in indexes], float)
        yield Cells("has boxes", np.minimum(counts, 1))
        yield Cells("number of boxes", counts)
