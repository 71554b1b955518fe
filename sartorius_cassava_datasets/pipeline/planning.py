"""Decides what a pipeline reads, leaves out, mixes and weighs.

The tf.data graph and the NumPy loader both carry out the `PipelinePlan` that is made here.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, TypeAlias, TypeVar

import numpy as np
import tensorflow_datasets as tfds

from sartorius_cassava_datasets import tfds_internals
from sartorius_cassava_datasets.checks import one_of
from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.io.paths import PathLike
from sartorius_cassava_datasets.parallel import ThreadRunner
from sartorius_cassava_datasets.pipeline import leak_guard, statistics, tabular_inputs
from sartorius_cassava_datasets.pipeline.channel_statistics import (
    check_nothing_held_out,
    with_statistics,
)
from sartorius_cassava_datasets.pipeline.contents import contents_of
from sartorius_cassava_datasets.pipeline.feed import Feed, check_declared_target, make_feed
from sartorius_cassava_datasets.pipeline.fitting import MaskFit, fit_masks
from sartorius_cassava_datasets.pipeline.hosts import Host
from sartorius_cassava_datasets.pipeline.levels import levels_of, value_range
from sartorius_cassava_datasets.pipeline.mixture import Extra, Mixture, Part, make_mixture
from sartorius_cassava_datasets.pipeline.preprocess import Preprocess
from sartorius_cassava_datasets.store.manifest import ExampleRow
from sartorius_cassava_datasets.store.prepared import Prepared
from sartorius_cassava_datasets.store.record_decoding import decode_record
from sartorius_cassava_datasets.tasks.protocols.batching import Batched, Boxed, Detected, Weighted
from sartorius_cassava_datasets.tasks.protocols.storing import Classifying, Masked, Moved
from sartorius_cassava_datasets.wording import counted

if TYPE_CHECKING:
    import pandas as pd

Split: TypeAlias = "str | tfds.core.ReadInstruction"
Extras = Mapping[str, float | Extra]
Labels: TypeAlias = "PathLike | pd.DataFrame"
Index = TypeVar("Index")

# By a dataset's fingerprint and no-data value, then by an image's index. Records do not hold them,
# and finding one decodes the image, so the pipelines of all folds share them.
_IMAGE_RANGES: dict[tuple[str, float | None], np.ndarray] = {}


@dataclasses.dataclass(frozen=True, eq=False)
class Sampling:
    """An epoch that takes a quota of each class, and so repeats or leaves out some records."""

    classes: np.ndarray
    """Of each record in `DatasetPlan.taken`."""
    quotas: Sequence[int]
    """They add up to the number of records."""

    @property
    def counts(self) -> list[int]:
        return np.bincount(self.classes, minlength=len(self.quotas)).tolist()


@dataclasses.dataclass(frozen=True, eq=False)
class DatasetPlan:
    """One host's records of one dataset, and what is changed in their examples."""

    prepared: Prepared
    split: Split
    feed: Feed
    positions: range
    """Consecutive records of the split."""
    left_out: frozenset[int] = frozenset()
    """The indexes of images whose records are passed over."""
    stored_keys: Mapping[str, str] | None = None
    """As in `Contents`."""
    needs_truth: bool = False
    """Whether to stop at an imported record without truth. Only the record itself can tell."""
    values: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    """Features that are looked up by `index`, and not read."""
    class_weights: Sequence[float] | None = None
    """The `weight` of each class of `feed.balanced`."""
    sampling: Sampling | None = None

    # These change the finished example, by its keys in a batch.
    inputs: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    """Added from the value at `index`. The keys are `feed.input_keys`."""
    soft_targets: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    """Replaced by the row at `index`."""
    mask_channels: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    """Bool (its channels, the main dataset's): which goes into which."""
    class_numbers: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    """The main dataset's number for each of its classes. Negative padding stays.

    The objects of a class whose number is -1 lose their rows.
    """
    first_extra_index: int | None = None
    """The batch's `index` for image 0 of an extra dataset. The others count down from it."""

    @functools.cached_property
    def rows(self) -> list[ExampleRow]:
        """Of every record of the split."""
        return self.prepared.rows(self.split)

    @functools.cached_property
    def taken(self) -> Sequence[int]:
        """The positions of the records that are not left out."""
        if not self.left_out:
            return self.positions
        return [at for at in self.positions if self.rows[at].index not in self.left_out]

    @property
    def weighted_task(self) -> Weighted | None:
        """The task that gives each example its `weight`, where `class_weights` do not."""
        task = self.feed.balanced
        return task if isinstance(task, Weighted) else None

    def batch_index(self, index: Index) -> Index:
        """What a batch holds for an image's own index, be that a number or a tensor."""
        if self.first_extra_index is None:
            return index
        return self.first_extra_index - index  # type: ignore[operator, return-value]

    def image_ranges(self) -> np.ndarray:
        """By `index`, the `value_range` of each of its images. All tiles are scaled by that."""
        prepared, no_data = self.prepared, self.feed.levels.no_data
        unknown = np.full((len(prepared.examples), 2), np.nan, np.float32)
        ranges = _IMAGE_RANGES.setdefault((prepared.manifest.fingerprint, no_data), unknown)

        def measure(index: int, /) -> None:
            ranges[index] = value_range(prepared.image_parts(index), no_data)

        indexes = sorted({self.rows[at].index for at in self.positions})
        list(ThreadRunner().map(measure, [i for i in indexes if np.isnan(ranges[i]).any()]))
        return np.nan_to_num(ranges)

    def lacks_truth(self) -> str:
        """What to say on meeting an imported record without truth."""
        return (
            f"The split {str(self.split)!r} of {self.prepared.name} has records without "
            "truth: a label of -1, or a value of NaN. Choose a split that has truth."
        )


@dataclasses.dataclass(frozen=True, eq=False)
class PipelinePlan:
    """All that one host's pipeline does, short of its random draws."""

    datasets: Sequence[DatasetPlan]
    """The main one first."""
    host: Host
    batch_rows: int
    """Of one of this host's batches."""
    steps: int
    """Of an epoch or an evaluation. It is the same on every host."""
    as_supervised: bool
    mixture: Mixture | None = None
    """With `extra` or `labels`, it says which dataset each row comes from."""
    short_last_batch: bool = False
    """Whether a supervised evaluation drops its rows of padding."""

    def __post_init__(self) -> None:
        if self.as_supervised:
            _check_gaps(self.feed, self.batch_rows)

    @property
    def feed(self) -> Feed:
        return self.datasets[0].feed

    @property
    def padding(self) -> dict[str, int]:
        """The keys that are not 0 in a row of padding. A loss may refuse a label of -1."""
        fills = {key: fill for task in self.feed.tasks for key, fill in task.PADDING.items()}
        return {"index": -1, **fills}

    def check_examples_agree(self, outlines: Sequence[Mapping[str, str]]) -> None:
        """Takes, for each dataset, the dtype and the shape of each key of its examples as text."""
        wanted = outlines[0]
        for dataset, outline in zip(self.datasets, outlines, strict=True):
            for key in sorted({*wanted, *outline}):
                if wanted.get(key) != outline.get(key):
                    raise UsageError(
                        f"{dataset.prepared.full_name} does not fit: its {key!r} would be "
                        f"{outline.get(key, 'absent')}, and the main dataset's is "
                        f"{wanted.get(key, 'absent')}. Prepare it with the same kind of config; "
                        "grey and colour images mix with Preprocess(rgb=True)."
                    )


def plan_training(
    name: str,
    *,
    batch_size: int,
    split: Split,
    data_dir: PathLike | None,
    preprocess: Preprocess | None,
    host: Host,
    as_supervised: bool,
    extra: Extras | None,
    labels: Labels | None,
) -> PipelinePlan:
    """Takes the arguments of `train_dataset`."""
    batch_rows = host.batch_size(batch_size)
    whole = _whole_split(name, split, data_dir, preprocess, as_supervised, training=True)
    needed = statistics.needed_tasks(whole.feed)
    if extra or labels is not None:
        mixture = make_mixture(whole.prepared, split, extra, labels, needed, data_dir)
        feed = _feed_of_mixture(mixture, whole.feed)
        datasets = _with_inputs([_plan_part(mixture, part, feed, host) for part in mixture.parts])
        steps = max(1, mixture.length // batch_size)
        return PipelinePlan(datasets, host, batch_rows, steps, as_supervised, mixture)
    left_out = leak_guard.left_out_of_training(whole.prepared, split, needed)
    kept = dataclasses.replace(whole, left_out=left_out).taken
    if len(kept) < host.count:
        raise UsageError(
            f"{host.count} hosts cannot train on the {len(kept)} examples of the split "
            f"{split!r}: each needs at least one of its own."
        )
    dataset = dataclasses.replace(whole, positions=host.span(kept), left_out=left_out)
    datasets = _with_inputs([_favour_foreground(_balance(dataset))])
    return PipelinePlan(datasets, host, batch_rows, max(1, len(kept) // batch_size), as_supervised)


def plan_evaluation(
    name: str,
    *,
    batch_size: int,
    split: Split,
    data_dir: PathLike | None,
    preprocess: Preprocess | None,
    host: Host,
    as_supervised: bool,
    static_shapes: bool,
) -> PipelinePlan:
    """Takes the arguments of `eval_dataset`."""
    batch_rows = host.batch_size(batch_size)
    one_of("static_shapes", static_shapes, (True, False))
    whole = _whole_split(name, split, data_dir, preprocess, as_supervised, training=False)
    needed = whole.feed.tasks if as_supervised else []
    left_out = leak_guard.without_truth(whole.prepared, split, needed)
    kept = dataclasses.replace(whole, left_out=left_out).taken
    dataset = dataclasses.replace(whole, positions=host.span(kept), left_out=left_out)
    steps = -(-len(kept) // batch_size)
    # Several hosts must take equal steps, or they wait for each other for ever.
    short = as_supervised and host.count == 1 and not static_shapes and len(kept) % batch_size > 0
    datasets = _with_inputs([dataset])
    return PipelinePlan(datasets, host, batch_rows, steps, as_supervised, short_last_batch=short)


def _check_gaps(feed: Feed, batch_rows: int) -> None:
    """Refuses tuples in which a missing number could count in a loss."""
    if feed.labels_with_gaps:
        return
    task = feed.supervised_task
    if len(task.parts) > 1 and any(part.has_gaps for part in feed.tasks if part in task.parts):
        raise UsageError(
            f"as_supervised can weigh the missing numbers of one target, not of {task.feature}. "
            "Name one in Preprocess(targets=), or take the batches as dicts."
        )
    if feed.has_gaps and batch_rows in (1, count := task.features[task.feature].shape[0]):
        raise UsageError(
            f"Some of the {count} {task.feature} are missing, so each has a weight. With "
            f"{counted(batch_rows, 'row')} in a batch, a loss that averages them first would take "
            "those weights without an error, and learn zeros. Choose another batch_size."
        )


def _with_inputs(datasets: list[DatasetPlan]) -> list[DatasetPlan]:
    """Adds the tables of `Preprocess(inputs=)`. The main dataset's folds code them all."""
    main = datasets[0]
    if not (columns := tabular_inputs.fit_inputs(main.prepared, main.feed)):
        return datasets
    if main.feed.training:
        tabular_inputs.check_training(columns, main.prepared, main.rows, main.feed)
    planned = []
    for dataset in datasets:
        rows = [row for row in dataset.rows if row.index not in dataset.left_out]
        tables = tabular_inputs.input_tables(columns, dataset.prepared, rows)
        feed = dataclasses.replace(dataset.feed, input_keys=tuple(tables))
        planned.append(dataclasses.replace(dataset, feed=feed, inputs=tables))
    return planned


def _whole_split(
    name: str,
    split: Split,
    data_dir: PathLike | None,
    options: Preprocess | None,
    as_supervised: bool,
    *,
    training: bool,
) -> DatasetPlan:
    prepared, rows = statistics.open_split(name, split, data_dir)
    contents = contents_of(prepared)
    feed = make_feed(contents, options, training=training)
    declared, keys = tfds_internals.supervised_keys(prepared.path), contents.stored_keys
    if keys is None:
        check_declared_target(feed, declared)
    elif as_supervised and declared and declared[1] not in keys.values():
        check_declared_target(feed, declared)  # Or another of the import's keys would stand in.
    if as_supervised and not feed.targets:
        raise UsageError("as_supervised needs a target, and the dataset has none.")
    if training:
        check_nothing_held_out(feed, prepared, rows)
    feed, needs_truth = with_statistics(feed, prepared), training or as_supervised
    return DatasetPlan(
        prepared, split, feed, range(len(rows)), stored_keys=keys, needs_truth=needs_truth
    )


# Extra data and given labels


def _feed_of_mixture(mixture: Mixture, feed: Feed) -> Feed:
    """The main dataset's settings, with room for what the other datasets and the labels hold."""
    options = feed.options
    if mixture.parts[0].soft:
        options = dataclasses.replace(options, one_hot=True)
    tasks = [task for part in mixture.parts for task in part.schema.tasks]
    if options.max_instances is None and _object_task(feed):
        most = max(task.most_objects for task in Boxed.among(tasks)) * (4 if options.mosaic else 1)
        options = dataclasses.replace(options, max_instances=max(most, 1))
    void_aware: list[Masked | Detected] = list(Detected.among(tasks))
    if feed.masked_tasks:
        void_aware = list(Masked.among(tasks))
    supervised = feed.supervised_task.feature if feed.targets else ""
    return dataclasses.replace(
        feed,
        options=options,
        mixed_with_void=any(task.has_void for task in void_aware),
        mixed_with_no_data=any(part.schema.can_lack_values for part in mixture.parts),
        mixed_with_gaps=any(np.isnan(p.values.get(supervised, 0)).any() for p in mixture.parts),
    )


def _object_task(feed: Feed) -> Boxed | None:
    """The task whose objects are in the batches."""
    tasks = Boxed.among(feed.tasks)
    return next((task for task in tasks if task.OBJECT_TARGET in feed.targets), None)


def _plan_part(mixture: Mixture, part: Part, main: Feed, host: Host) -> DatasetPlan:
    feed, fit, first_extra_index = main, MaskFit(), None
    if part.first:
        feed = _extra_feed(part, main)
        fit = fit_masks(part, main.schema, main.tasks, main.targets)
        first_extra_index = mixture.index(part, 0)
    positions = part.positions
    if len(positions) < host.count:
        raise UsageError(
            f"{host.count} hosts cannot share the {len(positions)} examples of "
            f"{part.prepared.name}."
        )

    soft_targets = {
        t.targets[0]: part.soft[t.feature] for t in main.tasks if t.feature in part.soft
    }
    mask_channels, class_numbers = {}, {}
    if fit.channels is not None and main.schema.masked:
        mask_channels[main.schema.masked.feature] = fit.channels
    numbers = fit.object_classes
    if numbers is None and part.schema.label and part.schema.label.feature not in part.values:
        numbers = fit.image_classes
    if numbers is not None and _object_task(main):
        class_numbers["box_labels"] = numbers

    dataset = DatasetPlan(
        part.prepared,
        part.split,
        feed,
        host.span(positions),
        frozenset(part.left_out),
        values=part.values,
        soft_targets=soft_targets,
        mask_channels=mask_channels,
        class_numbers=class_numbers,
        first_extra_index=first_extra_index,
    )
    dataset = _balance(dataset)
    if dataset.class_weights is not None and isinstance(main.balanced, Classifying):
        # They even out the classes of the whole mixture.
        weights = statistics.even_weights(mixture.class_shares(main.balanced))
        dataset = dataclasses.replace(dataset, class_weights=weights)
    return _favour_foreground(dataset)


def _extra_feed(part: Part, main: Feed) -> Feed:
    """Its own pixels and masks, under the main dataset's size, augmentation and classes."""
    unmoved = [task for task in main.schema.tasks if not isinstance(task, Moved)]
    tasks = (*unmoved, *Moved.among(part.schema.tasks))
    traits = dataclasses.replace(main.schema.traits, no_data=part.schema.traits.no_data)
    schema = dataclasses.replace(part.schema, tasks=tasks, traits=traits)
    _check_values_agree(part, main)
    is_grey = schema.channels == 1 and len(main.options.windows) < 2
    options = dataclasses.replace(
        main.options,
        image_size=main.resize_to,
        targets=main.targets,
        rgb=is_grey and (main.options.rgb or main.schema.channels == 3),
        inception_crop=main.inception_crop,
    )
    contents = dataclasses.replace(contents_of(part.prepared), schema=schema)
    feed = make_feed(contents, options, training=True)
    return dataclasses.replace(
        feed, mixed_with_void=main.mixed_with_void, mixed_with_no_data=main.mixed_with_no_data
    )


def _check_values_agree(part: Part, main: Feed) -> None:
    """One window or mean cannot serve other channels, or both 8-bit pixels and measurements."""
    own, wanted = part.schema.channels, main.schema.channels
    if main.levels.standardises and own != wanted and 1 not in (own, wanted):
        raise UsageError(
            f"{part.prepared.name} does not fit: its images have {own} channels, and the main "
            f"dataset's have {wanted}. Create both with the same `channels`."
        )
    rules = {levels_of(contents_of(part.prepared), main.options).rule, main.levels.rule}
    is_one_8_bit = (part.schema.dtype == np.uint8) != (main.schema.dtype == np.uint8)
    if ("values" in rules and len(rules) > 1) or ("windows" in rules and is_one_8_bit):
        raise UsageError(
            f"{part.prepared.name} does not fit: its pixels are {part.schema.dtype} and the main "
            f"dataset's {main.schema.dtype}, so a value means something else in each. Mix them "
            "with scaling='unit' and no window, which shows every image from black to white."
        )


# Balancing


def _balance(dataset: DatasetPlan) -> DatasetPlan:
    """Adds the weights or the sampling that `Preprocess(balance=)` asks for."""
    feed, prepared = dataset.feed, dataset.prepared
    if feed.options.balance == "none":
        return dataset
    if task := dataset.weighted_task:
        if feed.options.balance == "sampling":
            raise UsageError(
                f"balance='sampling' needs one class for each image, not {task.feature!r}. "
                "Use balance='weights'."
            )
        if prepared.schema is None:
            raise UsageError(f"The imported values of {prepared.name} cannot be balanced.")
        return dataset

    # Counted over the whole split, so that if one host refuses it, all do.
    label = (
        feed.balanced if isinstance(feed.balanced, Classifying) else statistics.label_of(prepared)
    )
    if isinstance(label, Batched) and label.has_gaps:
        raise UsageError(
            f"balance needs a class for every image, and some have no {label.feature!r}. Weigh "
            f"the loss by scd.class_weights(name, target={label.feature!r}) instead."
        )
    kept = [row for row in dataset.rows if row.index not in dataset.left_out]
    if label.feature in dataset.values:
        classes = dataset.values[label.feature][[row.index for row in kept]].tolist()
    else:
        classes = statistics.classes_of(prepared, kept, label)
    if feed.options.balance == "weights":
        weights = statistics.even_weights(statistics.class_counts(classes, label))
        return dataclasses.replace(dataset, class_weights=weights)

    class_of = {row.index: number for row, number in zip(kept, classes, strict=True)}
    taken = np.array([class_of[dataset.rows[at].index] for at in dataset.taken], np.int32)
    present = np.unique(taken).tolist()
    each, remainder = divmod(len(taken), len(present))
    quotas = [0] * len(label.names)
    for rank, number in enumerate(present):
        quotas[number] = each + (rank < remainder)
    return dataclasses.replace(dataset, sampling=Sampling(taken, quotas))


def _favour_foreground(dataset: DatasetPlan) -> DatasetPlan:
    """Adds the sampling, and the chance of a crop around a mask, that `foreground` asks for."""
    feed = dataset.feed
    if (task := feed.foreground_task) is None:
        return dataset
    wanted, flags = feed.options.foreground or 0.0, _holds_mask(dataset, task)
    total, with_mask = len(flags), sum(flags)
    if wanted and not with_mask:
        raise UsageError(
            f"foreground is {wanted}, but none of this host's {total} examples of the split "
            f"{dataset.split!r} holds any mask."
        )
    quota = round(wanted * total) if 0 < with_mask < total else with_mask
    if feed.crop_to:  # An image that holds some mask has empty crops as well.
        quota = max(quota, with_mask)
        feed = dataclasses.replace(feed, foreground_chance=wanted * total / max(quota, 1))
    sampling = Sampling(np.array(flags, np.int32), [total - quota, quota])
    return dataclasses.replace(dataset, feed=feed, sampling=sampling)


def _holds_mask(dataset: DatasetPlan, task: Masked) -> list[bool]:
    """For each record that is taken."""
    prepared = dataset.prepared
    if dataset.feed.tile and not task.has_void:  # The stored flags count void pixels too.
        flags = prepared.foreground(dataset.split)
        return [flags[at] for at in dataset.taken]
    keys = {name: statistics.stored_key(prepared, name) for name in task.void_features}

    def holds_mask(place: tuple[int, int], /) -> bool:
        stored = decode_record(prepared.record(*place), prepared.features, keys.values())
        return bool(task.without_void({name: stored[key] for name, key in keys.items()}).any())

    places = prepared.records_of(dataset.split)
    return list(ThreadRunner().map(holds_mask, [places[at] for at in dataset.taken]))
