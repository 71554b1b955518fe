"""A mixture's examples in one endless stream, exact on resume like that of one dataset."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from sartorius_cassava_datasets.builder.folder_builder import FolderBuilder
from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.pipeline import graph_reading, statistics
from sartorius_cassava_datasets.pipeline.contents import contents_of
from sartorius_cassava_datasets.pipeline.feed import Feed, make_feed
from sartorius_cassava_datasets.pipeline.fitting import MaskFit, fit_masks
from sartorius_cassava_datasets.pipeline.mixture import PERIOD, Mixture, Part
from sartorius_cassava_datasets.pipeline.preprocess import Example
from sartorius_cassava_datasets.pipeline.streams import Run, training_stream
from sartorius_cassava_datasets.store.manifest import ExampleRow
from sartorius_cassava_datasets.tasks.protocols import Classifying, Moved


def blend(mixture: Mixture, feed: Feed, run: Run) -> tf.data.Dataset:
    """Its batches. Each part is read, shuffled and counted on its own."""
    streams = [_stream(mixture, number, feed, run) for number in range(len(mixture.parts))]
    for part, stream in zip(mixture.parts, streams, strict=True):
        if stream.element_spec != (wanted := streams[0].element_spec):
            key = min(
                k
                for k in {*wanted, *stream.element_spec}
                if wanted.get(k) != stream.element_spec.get(k)
            )
            raise UsageError(
                f"{part.prepared.full_name} does not fit: its {key!r} would be "
                f"{_shape(stream.element_spec.get(key))}, and the main dataset's is "
                f"{_shape(wanted.get(key))}. Prepare it with the same kind of config; grey and "
                "colour images mix with Preprocess(rgb=True)."
            )
    choices = tf.data.Dataset.from_tensor_slices(np.roll(mixture.pattern, -(run.start % PERIOD)))
    examples = tf.data.Dataset.choose_from_datasets(streams, choices.repeat())
    return run.batches(examples, feed)


def _shape(spec: tf.TensorSpec | None) -> str:
    return f"{spec.dtype.name} {spec.shape}" if spec else "absent"


def _stream(mixture: Mixture, number: int, main: Feed, run: Run) -> tf.data.Dataset:
    part, host = mixture.parts[number], run.seeds.host
    feed, fit = (
        (_extra_feed(mixture, part, main), fit_masks(part, main.schema, main.tasks, main.targets))
        if number
        else (main, MaskFit())
    )
    if main.options.max_instances is None and "instances" in main.targets:
        most = max(each.prepared.manifest.summary["max_instances"] for each in mixture.parts)
        options = dataclasses.replace(feed.options, max_instances=max(most, 1))
        feed = dataclasses.replace(feed, options=options)
    positions = part.positions
    if len(positions) < host.count:
        raise UsageError(
            f"{host.count} hosts cannot share the {len(positions)} examples of "
            f"{part.prepared.name}."
        )
    share = graph_reading.Share(
        FolderBuilder(part.prepared), part.split, host.span(positions), feed, None,
        frozenset(part.left_out), part.values,
    )  # fmt: skip

    table = fit.object_classes
    if part.schema.label and part.schema.label.feature not in part.values and table is None:
        table = fit.image_classes

    def adjust(example: Example) -> Example:
        index = example["index"]
        if part.soft is not None and "label" in example:
            example["label"] = tf.gather(part.soft, index)
        if fit.channels is not None and main.schema.masked:
            mask = tf.cast(example[key := main.schema.masked.feature], tf.float32)
            example[key] = tf.cast(tf.tensordot(mask, np.float32(fit.channels), 1) > 0, tf.uint8)
        if table is not None:
            labels = example["box_labels"]
            example["box_labels"] = tf.where(
                labels < 0, -1, tf.gather(table, tf.maximum(labels, 0))
            )
        return example | {"index": mixture.index(part, index)}

    seeds = dataclasses.replace(run.seeds, seed=run.seeds.seed + (number << 64))
    run = dataclasses.replace(
        run, seeds=seeds, start=mixture.taken(number, run.start), parts=len(mixture.parts)
    )
    return training_stream(share, _relabelled(part, feed), run, adjust, _weigh(mixture, main))


def _extra_feed(mixture: Mixture, part: Part, main: Feed) -> Feed:
    """Its own pixels and masks, under the main dataset's size, augmentation and classes."""
    contents, plain = (
        contents_of(part.prepared),
        [k for k in main.schema.tasks if not isinstance(k, Moved)],
    )
    tasks = (*plain, *Moved.among(part.schema.tasks))
    schema = dataclasses.replace(part.schema, tasks=tasks, traits=main.schema.traits)
    options = dataclasses.replace(
        main.options,
        image_size=main.resize_to,
        targets=main.targets,
        rgb=main.options.rgb or main.schema.channels == 3,
        inception_crop=main.inception_crop,
    )
    feed = make_feed(dataclasses.replace(contents, schema=schema), options, training=True)
    return dataclasses.replace(feed, mixed_with_void=main.mixed_with_void)


def _relabelled(part: Part, feed: Feed) -> list[ExampleRow]:
    label = feed.schema.label
    if label is None or label.feature not in part.values:
        return list(part.rows)
    classes = part.values[label.feature]
    return [row._replace(class_name=label.names[classes[row.index]]) for row in part.rows]


def _weigh(mixture: Mixture, feed: Feed) -> Callable[[Example], tf.Tensor] | None:
    """Weights that even out the classes of the whole mixture."""
    task = feed.balanced
    if not isinstance(task, Classifying) or feed.options.balance != "weights":
        return None
    weights = statistics.even_weights(mixture.class_shares(task))
    return lambda record: tf.gather(weights, record[task.feature])
