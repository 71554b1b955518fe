"""Makes one of the loader's batches, from its step alone."""

from __future__ import annotations

import math
import random
from collections.abc import Sequence
from typing import TypeAlias

import cv2
import numpy as np

from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.geometry.placement import Size
from sartorius_cassava_datasets.pipeline.feed import Feed
from sartorius_cassava_datasets.pipeline.memory import BufferPool, DecodedCache
from sartorius_cassava_datasets.pipeline.mosaic import Mosaic
from sartorius_cassava_datasets.pipeline.pixels import PixelScaler, UnscaledImage
from sartorius_cassava_datasets.pipeline.placed_example import PlacedExample
from sartorius_cassava_datasets.pipeline.planning import DatasetPlan, PipelinePlan
from sartorius_cassava_datasets.pipeline.record_reader import (
    DecodedRecord,
    OpenShards,
    RecordReader,
    blank_record,
)
from sartorius_cassava_datasets.pipeline.sampler import Sampler
from sartorius_cassava_datasets.pipeline.user_transform import (
    SeededTransform,
    Transform,
    check_transform,
)
from sartorius_cassava_datasets.tasks.protocols.batching import Arrays, Detected, Loaded
from sartorius_cassava_datasets.tasks.protocols.storing import Masked

NumpyBatch: TypeAlias = dict[str, np.ndarray]
SupervisedBatch: TypeAlias = tuple[np.ndarray | NumpyBatch, ...]
"""(image, target), or (image, target, weight). With inputs, the image is in a dict with them."""

# Accelerators do not all take the others.
_BATCH_DTYPES = {
    np.dtype(np.uint16): np.dtype(np.int32),
    np.dtype(np.int64): np.dtype(np.int32),
    np.dtype(np.float64): np.dtype(np.float32),
}


class Collator:
    """Any number of threads may share it. Each makes a whole batch, so none waits for another."""

    def __init__(
        self,
        plan: PipelinePlan,
        seed: int,
        cache: DecodedCache,
        channels_first: bool,
        transform: Transform | None,
    ) -> None:
        self.plan, self._seed, self._transform = plan, seed, transform
        self._channels_first, feed = channels_first, plan.feed
        check_transform(transform, feed)
        self._mosaic = feed.options.mosaic if feed.training else 0
        self._visibility = feed.options.min_box_visibility if Detected.among(feed.tasks) else 0
        self._examples = [_ExampleMaker(dataset) for dataset in plan.datasets]
        blanks = [maker.blank(None) for maker in self._examples]
        plan.check_examples_agree([_outline(*blank, feed.output_size) for blank in blanks])
        image, example = blanks[0]
        values = sum(map(np.size, example.values())) + math.prod(feed.output_size) * image.channels
        self.batch_bytes = 4 * values * plan.batch_rows
        """About how much memory a batch takes."""
        self._readers = [RecordReader(dataset, cache, n) for n, dataset in enumerate(plan.datasets)]
        self._sampler, self._buffers = Sampler(plan, seed), BufferPool()
        masks = {
            target for task in feed.tasks if isinstance(task, Masked) for target in task.targets
        }
        self._transposed = {*masks, "valid_pixels"} if channels_first else set()
        if plan.as_supervised:
            _check_weights(feed, example)

    def batch(self, step: int, shards: OpenShards | None = None) -> NumpyBatch | SupervisedBatch:
        """`shards` lets the batches of a pass share their open files."""
        plan, feed = self.plan, self.plan.feed
        draws = random.Random(f"{self._seed}/{plan.host.index}/{step}")
        transforms = self._transforms(draws)
        records = self._sampler.records(step)
        if records:
            batch = self._fill(records, shards or OpenShards(), draws, transforms)
        else:  # A host may have only padding left.
            batch, _ = self._allocate(*self._examples[0].blank(transforms[0]))
        if feed.input_keys:
            batch |= self._inputs(records)
        if not feed.training:
            for key, values in batch.items():
                values[len(records) :] = plan.padding.get(key, 0)
            batch["valid"] = np.arange(plan.batch_rows) < len(records)
        elif feed.mixes:
            _mix(batch, feed, draws, self._channels_first)
        batch["image"] = to_asked_dtype(batch["image"], feed)
        return _supervised(batch, plan, self._channels_first) if plan.as_supervised else batch

    def _transforms(self, draws: random.Random) -> Sequence[SeededTransform | None]:
        """For each dataset. They share their draws."""
        if self._transform is None:
            return [None] * len(self.plan.datasets)
        levels = [dataset.feed.levels for dataset in self.plan.datasets]
        main = SeededTransform(self._transform, levels[0], draws.getrandbits(63), self._visibility)
        return [main, *map(main.for_levels, levels[1:])]

    def _fill(
        self,
        records: Sequence[tuple[int, int]],
        shards: OpenShards,
        draws: random.Random,
        transforms: Sequence[SeededTransform | None],
    ) -> NumpyBatch:
        batch: NumpyBatch = {}
        for row, (dataset, number) in enumerate(records):
            reader, maker = self._readers[dataset], self._examples[dataset]
            try:
                own = [reader.read(number, shards)]
                if self._mosaic and draws.random() < self._mosaic:
                    # From the records that the plan takes, and so past the leak guard.
                    partners = draws.choices(range(len(reader.places)), k=3)
                    own += [reader.read(partner, shards) for partner in partners]
                image, example = maker.make(own, draws, transforms[dataset], reader.scales_jpegs)
                if not batch:
                    batch, scaler = self._allocate(image, example)
                self._write(image, example, batch, row, scaler)
            except Exception as error:
                name_example(error, reader.describe(number))
                raise
        return batch

    def _inputs(self, records: Sequence[tuple[int, int]]) -> NumpyBatch:
        """Looked up for all rows at once, since there may be hundreds of columns."""
        plan, tables = self.plan, self.plan.datasets[0].inputs
        batch = {key: np.zeros(plan.batch_rows, table.dtype) for key, table in tables.items()}
        for own, (dataset, reader) in enumerate(zip(plan.datasets, self._readers, strict=True)):
            rows = [row for row, (source, _) in enumerate(records) if source == own]
            indexes = np.array([reader.places[records[row][1]][0] for row in rows], np.int64)
            places = np.array(rows, np.int64)
            for key, table in dataset.inputs.items():
                batch[key][places] = table[indexes]
        return batch

    def _allocate(self, image: UnscaledImage, example: Arrays) -> tuple[NumpyBatch, PixelScaler]:
        """The first example decides the shapes, since a transform may change them."""
        feed, rows = self.plan.feed, self.plan.batch_rows
        scaler = PixelScaler(feed.levels, image.channels, self._channels_first)
        shape, dtype = scaler.empty_row(
            image, feed.output_size if self._transform is None else None
        )
        batch = {"image": self._buffers.empty((rows, *shape), dtype)}
        for key, value in example.items():
            shape, dtype = np.shape(value), _BATCH_DTYPES.get(value.dtype, value.dtype)
            if key in self._transposed:
                shape = shape[2], shape[0], shape[1]
            batch[key] = self._buffers.empty((rows, *shape), dtype)
        return batch, scaler

    def _write(
        self,
        image: UnscaledImage,
        example: Arrays,
        batch: NumpyBatch,
        row: int,
        scaler: PixelScaler,
    ) -> None:
        out, values = batch["image"][row], image.values
        if self._transform is not None and scaler.empty_row(image) != (out.shape, out.dtype):
            raise UsageError(
                f"transform returned an image of {values.dtype} {values.shape}, unlike the others "
                "of its batch. End it with a step that always gives one size and dtype."
            )
        scaler.write(image, out)
        for key, value in example.items():
            batch[key][row] = np.transpose(value, (2, 0, 1)) if key in self._transposed else value


class _ExampleMaker:
    """Turns one dataset's records into examples. It asks the settings its questions only once."""

    def __init__(self, plan: DatasetPlan) -> None:
        feed = plan.feed
        self._plan, self._feed = plan, feed
        self._tasks = [Loaded.require(task, "The NumPy loader") for task in feed.tasks]
        self._has_valid_pixels, self._jpeg_ratios = feed.has_valid_pixels, feed.jpeg_ratios
        self._balanced, self._weighted = feed.balanced, plan.weighted_task

    def blank(self, transform: SeededTransform | None) -> tuple[UnscaledImage, Arrays]:
        return self.make([blank_record(self._feed)], random.Random(0), transform, False)

    def make(
        self,
        records: Sequence[DecodedRecord],
        draws: random.Random,
        transform: SeededTransform | None,
        scales_jpegs: bool,
    ) -> tuple[UnscaledImage, Arrays]:
        """Takes one record, or a mosaic's four. Gives the image, and all else."""
        plan, feed, values = self._plan, self._feed, records[0].values
        is_mosaic = len(records) > 1
        view = Mosaic(records, feed, draws) if is_mosaic else PlacedExample(records[0], feed, draws)
        image = view.image(self._jpeg_ratios if scales_jpegs else [1], transform is None)
        if transform is not None:
            offered = (task.boxes_to_transform(view, feed.targets) for task in self._tasks)
            boxes = next((boxes for boxes in offered if boxes is not None), None)
            image = view.transform(transform, image, boxes)
        example: Arrays = {"index": np.int32(plan.batch_index(values["index"]))}
        for task in self._tasks:
            example |= task.load(view, feed.targets)
        if self._has_valid_pixels and "valid_pixels" not in example:
            example["valid_pixels"] = view.valid_pixels()
        if not feed.training:
            example["original_size"] = values["original_size"]
            if feed.tile:
                example["window"] = values["window"]
        if self._weighted:
            example["weight"] = np.float32(self._weighted.loaded_weight(values))
        elif self._balanced and plan.class_weights is not None:
            example["weight"] = np.float32(plan.class_weights[values[self._balanced.feature]])

        for key, table in plan.soft_targets.items():
            example[key] = table[values["index"]]
        for key, channels in plan.mask_channels.items():
            example[key] = ((example[key] != 0) @ channels.astype(bool)).astype(np.uint8)
        for key, numbers in plan.class_numbers.items():
            own = np.asarray(example[key], np.int32)
            example[key] = np.where(own < 0, -1, numbers[np.maximum(own, 0)])
            if numbers.min() < 0:
                example |= _without_classless(example)
        return image, example


def _without_classless(example: Arrays) -> Arrays:
    """Closes the gaps that boxes of a class which is left out leave among the rows."""
    labels = np.asarray(example["box_labels"], np.int32)
    order = np.argsort(labels < 0, kind="stable")
    boxes = np.where(labels[:, None] < 0, np.float32(-1), example["boxes"])
    count = np.int32(np.count_nonzero(labels >= 0))
    return {"boxes": boxes[order], "box_labels": labels[order], "num_instances": count}


def name_example(error: Exception, example: str) -> None:
    """Adds the example to an error's message, and keeps its type and its traceback."""
    if len(error.args) == 1 and isinstance(error.args[0], str):
        error.args = (f"{error.args[0]} (At {example}.)",)
    if example not in str(error):
        error.add_note(f"At {example}.")


def to_asked_dtype(images: np.ndarray, feed: Feed) -> np.ndarray:
    if feed.options.dtype == "float32":
        return images
    import ml_dtypes  # NumPy has no bfloat16 of its own.

    return images.astype(ml_dtypes.bfloat16)


def _outline(image: UnscaledImage, example: Arrays, size: Size) -> dict[str, str]:
    """Each key's dtype and shape. Deep and 8-bit images end in the same dtype."""
    outline = {
        key: f"{_BATCH_DTYPES.get(value.dtype, value.dtype)} {value.shape}"
        for key, value in example.items()
    }
    return outline | {"image": str((*size, image.channels))}


# MixUp and CutMix


def _mix(batch: NumpyBatch, feed: Feed, draws: random.Random, channels_first: bool) -> None:
    """Mixes each row's image, inputs, targets and weight with those of the row before it."""
    options, images, valid = feed.options, batch["image"], batch.get("valid_pixels")
    if options.mixup and (not options.cutmix or draws.random() < 0.5):
        own = draws.betavariate(options.mixup, options.mixup)
        flat = images.reshape(len(images), images.shape[1], -1)
        # In place and from the last row up, so that each partner is still unmixed.
        partners = [flat[-1].copy(), *flat[:-1]]
        for image, partner in zip(flat[::-1], partners[::-1], strict=True):
            cv2.addWeighted(image, own, partner, 1 - own, 0, image)
        if valid is not None:
            valid &= np.roll(valid, 1, axis=0)
    else:
        half = math.sqrt(1 - draws.betavariate(options.cutmix, options.cutmix)) / 2
        pictures = [images] if valid is None else [images, valid]
        pictures = [np.moveaxis(each, 1, 3) for each in pictures] if channels_first else pictures
        rows, columns = (_span(side, draws.random(), half) for side in pictures[0].shape[1:3])
        for boxes in (each[:, rows, columns] for each in pictures):
            last = boxes[-1].copy()
            for row in range(len(boxes) - 1, 0, -1):
                boxes[row] = boxes[row - 1]
            boxes[0] = last
        # Measured after the edges have cut the box.
        own = 1 - pictures[0][:, rows, columns].size / images.size
    for key in batch.keys() & feed.mixed_keys:
        batch[key] = own * batch[key] + (1 - own) * np.roll(batch[key], 1, axis=0)


def _span(side: int, centre: float, half: float) -> slice:
    """The pixels whose centres lie within `half` of `centre`, both as fractions of the side."""
    return slice(max(round((centre - half) * side), 0), min(round((centre + half) * side), side))


# Tuples for Keras


def _check_weights(feed: Feed, example: Arrays) -> None:
    if feed.labels_with_gaps:
        return
    task = feed.supervised_task
    target = task.supervised(example, feed.targets[0])
    is_mask = isinstance(task, Masked) and not isinstance(target, dict)
    if is_mask and feed.has_void and feed.options.weights_for == "images":
        raise UsageError(feed.needs_pixel_weights())


def _supervised(batch: NumpyBatch, plan: PipelinePlan, channels_first: bool) -> SupervisedBatch:
    """(image, target), with weights where some rows or pixels count less."""
    feed, task = plan.feed, plan.feed.supervised_task
    weight = batch.get("weight")
    if "valid" in batch:
        count = int(batch["valid"].sum())
        if plan.short_last_batch:
            batch = {key: values[:count] for key, values in batch.items()}
        weight = batch["valid"].astype(np.float32)
    if feed.labels_with_gaps:
        return _with_label_weights(batch, feed, weight)
    image, target = feed.model_input(batch), task.supervised(batch, feed.targets[0])
    if isinstance(target, dict) and task in feed.void_aware_tasks and feed.has_void:
        target |= {"valid_pixels": batch["valid_pixels"]}
    if feed.has_gaps:  # A weight of 0 would not keep NaN out of a loss.
        values = batch[feed.targets[0]]
        known = (~np.isnan(values)).astype(np.float32)
        return image, np.nan_to_num(values), known if weight is None else known * weight[:, None]
    form = feed.options.weights_for
    if isinstance(target, dict) or not isinstance(task, Masked) or form == "images":
        return (image, target) if weight is None else (image, target, weight)
    if weight is None and "valid_pixels" not in batch:
        return image, target

    # Keras's losses and IoU metrics fail on one weight a row where there is a value a pixel.
    axis = 1 if channels_first else 3
    if "valid_pixels" in batch:
        weights = batch["valid_pixels"].squeeze(axis).astype(np.float32)
    else:
        weights = np.ones(np.delete(target.shape, axis), np.float32)
    if weight is not None:
        weights *= weight[:, None, None]
    if form == "pixels" or "weight" in batch:
        return image, target, weights
    # An axis of 1 also suits a loss with a value an image, but that loss then takes the mean
    # weight for every row. So it must not be given class weights, nor blank rows.
    if "valid" in batch and count < len(target):
        rows = np.arange(len(target)) % max(count, 1)
        image = feed.model_input({key: batch[key][rows] for key in ("image", *feed.input_keys)})
        target = target[rows]
    return image, target, np.expand_dims(weights, axis)


def _with_label_weights(
    batch: NumpyBatch, feed: Feed, weight: np.ndarray | None
) -> SupervisedBatch:
    """A missing label has the weight 0, and the class 0, since a loss refuses -1 at any weight."""
    labels: NumpyBatch = {}
    weights: NumpyBatch = {}
    for name in feed.labels_with_gaps:
        label = batch[name]
        known = np.asarray(label >= 0 if label.ndim == 1 else label.any(1), np.float32)
        labels[name], weights[name] = label.clip(0), known if weight is None else known * weight
    if len(labels) == 1:
        return feed.model_input(batch), labels[name], weights[name]
    return feed.model_input(batch), labels, weights
