"""The two pipelines: one to train and one to evaluate."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from sartorius_cassava_datasets.builder.folder_builder import FolderBuilder
from sartorius_cassava_datasets.checks import one_of, whole_number
from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.parallel import usable_cores
from sartorius_cassava_datasets.pipeline import graph_reading, leak_guard, statistics
from sartorius_cassava_datasets.pipeline.blending import blend
from sartorius_cassava_datasets.pipeline.contents import contents_of
from sartorius_cassava_datasets.pipeline.devices import spare_gpu_memory
from sartorius_cassava_datasets.pipeline.feed import Feed, check_declared_target, make_feed
from sartorius_cassava_datasets.pipeline.graph_examples import evaluation_view, make_example
from sartorius_cassava_datasets.pipeline.hosts import Host, as_host
from sartorius_cassava_datasets.pipeline.maps import plain_map
from sartorius_cassava_datasets.pipeline.mixture import make_mixture
from sartorius_cassava_datasets.pipeline.preprocess import Example, Preprocess
from sartorius_cassava_datasets.pipeline.seeds import Seeds
from sartorius_cassava_datasets.pipeline.streams import Run, training_stream
from sartorius_cassava_datasets.pipeline.supervising import supervised
from sartorius_cassava_datasets.store.manifest import ExampleRow
from sartorius_cassava_datasets.store.prepared import Prepared
from sartorius_cassava_datasets.tasks.protocols import Masked

_ONLY_HOST = Host(index=0, count=1)
_BATCHES_AHEAD = 2
# Positions are int64, and must go on counting from there.
_LAST_START = 2**62


def train_dataset(
    name: str,
    *,
    batch_size: int,
    split: Any = "train",
    data_dir: Any = None,
    preprocess: Preprocess | None = None,
    host: Host = _ONLY_HOST,
    seed: int = 0,
    start_step: int = 0,
    as_supervised: bool = False,
    extra: Mapping[str, Any] | None = None,
    labels: Any = None,
    pure_graph: bool = True,
    cache_bytes: int | None = None,
) -> tf.data.Dataset:
    """Endless, shuffled and augmented batches of static shape.

    Images without truth are left out, and so are near-duplicates and group members of validation
    and holdout images.

    Args:
        name: A dataset and its config, such as "cassava_leaf_disease/384px_fold0".
        batch_size: Rows of a step, over all hosts.
        split: Any TFDS split expression.
        data_dir: Where datasets are prepared; TFDS's default if None.
        preprocess: Size, scaling, augmentation and targets; the dataset's defaults if None.
        host: This process, among those that feed the job. No two read the same example.
        seed: Decides the order and all augmentation. Give every host the same one.
        start_step: The number of batches already taken; the rest follow bit for bit.
        as_supervised: Yield (image, target) in place of a dict, and weights if classes have them.
        extra: Other prepared datasets, each with its share of the rows or an `Extra`.
            docs/pipelines.md explains this and `labels`.
        labels: A table or DataFrame of labels to train on in place of the stored ones.
        pure_graph: Use TensorFlow's ops alone, and no Python callback. It is slower.
        cache_bytes: This host's examples are kept decoded if they fit in this much memory.
    """
    spare_gpu_memory()
    host = as_host(host)
    rows_each_step = host.batch_size(batch_size)
    seeds = Seeds(whole_number("seed", seed, 0), host)
    start_step = whole_number("start_step", start_step, 0)
    if start_step * rows_each_step > _LAST_START:
        raise UsageError(
            f"start_step is too large: at this batch size, the limit is "
            f"{_LAST_START // rows_each_step:,}."
        )
    prepared, rows = statistics.open_split(name, split, data_dir)
    whole = _whole_split(prepared, split, len(rows), preprocess, as_supervised, training=True)
    feed = whole.feed
    needed = statistics.needed_tasks(feed)
    one_of("pure_graph", pure_graph, (True, False))
    cache_bytes = whole_number("cache_bytes", cache_bytes or 0, 0)
    run = Run(seeds, start_step * rows_each_step, rows_each_step, pure_graph, cache_bytes)
    with tf.device("CPU"):
        if extra or labels is not None:
            mixture = make_mixture(prepared, split, extra, labels, needed, data_dir)
            if mixture.parts[0].soft is not None and "label" in feed.targets:
                feed = dataclasses.replace(
                    feed, options=dataclasses.replace(feed.options, one_hot=True)
                )
            has_void = any(
                task.has_void for part in mixture.parts for task in Masked.among(part.schema.tasks)
            )
            feed = dataclasses.replace(feed, mixed_with_void=has_void)
            batches = blend(mixture, feed, run)
        else:
            left_out = leak_guard.left_out_of_training(prepared, split, needed)
            kept = _kept(rows, left_out)
            if len(kept) < host.count:
                raise UsageError(
                    f"{host.count} hosts cannot train on the {len(kept)} examples of the split "
                    f"{split!r}: each needs at least one of its own."
                )
            share = dataclasses.replace(whole, positions=host.span(kept), left_out=left_out)
            batches = training_stream(share, rows, run)
        if as_supervised:
            batches = _as_tuples(batches, feed, drop_padding=False)
        return _finish(batches, tf.data.INFINITE_CARDINALITY, host)


def eval_dataset(
    name: str,
    *,
    batch_size: int,
    split: Any = "validation",
    data_dir: Any = None,
    preprocess: Preprocess | None = None,
    host: Host = _ONLY_HOST,
    as_supervised: bool = False,
    static_shapes: bool = False,
) -> tf.data.Dataset:
    """Every example of the split exactly once, unaugmented, in as many steps on every host.

    Dicts have static shapes: rows of padding have `valid` False and `index` -1.

    `as_supervised` yields (image, target, weight) for the images that have truth. On one host the
    last batch is short, so no metric meets a row of padding. With `static_shapes`, or several
    hosts, it is padded at a weight of 0: give Keras `weighted_metrics=`, since `metrics=` ignores
    weights. The other arguments are those of `train_dataset`.
    """
    spare_gpu_memory()
    host = as_host(host)
    rows_each_step = host.batch_size(batch_size)
    one_of("static_shapes", static_shapes, (True, False))
    prepared, rows = statistics.open_split(name, split, data_dir)
    whole = _whole_split(prepared, split, len(rows), preprocess, as_supervised, training=False)
    feed = whole.feed
    left_out = leak_guard.without_truth(prepared, split, feed.tasks if as_supervised else [])
    kept = _kept(rows, left_out)
    share = dataclasses.replace(whole, positions=host.span(kept), left_out=left_out)
    steps = -(-len(kept) // (rows_each_step * host.count))
    missing = steps * rows_each_step - len(share.taken)

    def prepare(record: Example) -> Example:
        return {**make_example(evaluation_view(record, feed)), "valid": tf.constant(True)}

    with tf.device("CPU"):
        examples = plain_map(graph_reading.read_once(share), prepare)
        examples = examples.concatenate(_padding(examples, feed).repeat(missing))
        batches = examples.batch(rows_each_step, drop_remainder=True)
        if as_supervised:
            # Several hosts must take equal steps, or they wait for each other for ever.
            short = missing > 0 and host.count == 1 and not static_shapes
            batches = _as_tuples(batches, feed, drop_padding=short)
        return _finish(batches, steps, host)


def _whole_split(
    prepared: Prepared,
    split: Any,
    count: int,
    options: Preprocess | None,
    as_supervised: bool,
    *,
    training: bool,
) -> graph_reading.Share:
    contents, builder = contents_of(prepared), FolderBuilder(prepared)
    feed = make_feed(contents, options, training=training)
    declared, keys = builder.info.supervised_keys, contents.stored_keys
    if keys is None:
        check_declared_target(feed, declared)
    elif as_supervised and declared and declared[1] not in keys.values():
        check_declared_target(feed, declared)  # Or another of the import's keys would stand in.
    return graph_reading.Share(
        builder, split, range(count), feed, keys, needs_truth=training or as_supervised
    )


def _kept(rows: Sequence[ExampleRow], left_out: frozenset[int]) -> list[int]:
    return [position for position, row in enumerate(rows) if row.index not in left_out]


def _as_tuples(batches: tf.data.Dataset, feed: Feed, *, drop_padding: bool) -> tf.data.Dataset:
    if not feed.targets:
        raise UsageError("as_supervised needs a target, and the dataset has none.")

    def as_tuple(batch: Example) -> tuple:
        parts = supervised(batch, feed)
        if not drop_padding:
            return parts
        count = tf.math.count_nonzero(batch["valid"], dtype=tf.int32)
        return tf.nest.map_structure(lambda part: part[:count], parts)

    return plain_map(batches, as_tuple, calls=None)


def _padding(examples: tf.data.Dataset, feed: Feed) -> tf.data.Dataset:
    """One row of padding. Its label is 0, because a loss may refuse -1 even at a weight of 0."""
    fills = {
        "index": -1,
        **{key: fill for task in feed.tasks for key, fill in task.PADDING.items()},
    }
    return tf.data.Dataset.from_tensors(
        {
            name: tf.fill(spec.shape, tf.cast(fills.get(name, 0), spec.dtype))
            for name, spec in examples.element_spec.items()
        }
    )


def _finish(batches: tf.data.Dataset, steps: int, host: Host) -> tf.data.Dataset:
    options = tf.data.Options()
    options.deterministic = True
    # A sum that is split among threads rounds differently for each number of them.
    options.threading.max_intra_op_parallelism = 1
    # TensorFlow's shared threads spin while they wait, and are busy with the model's own work.
    options.threading.private_threadpool_size = usable_cores() + 1
    # Or no iterator could go into a checkpoint: `shuffle` counts as stateful even with a seed.
    options.experimental_external_state_policy = tf.data.experimental.ExternalStatePolicy.IGNORE
    # tf.distribute must not shard a host's share again, and never by file, which would undo the
    # padding. Of a dataset for one host, each worker may take its part of every batch.
    policy = tf.data.experimental.AutoShardPolicy
    options.experimental_distribute.auto_shard_policy = (
        policy.OFF if host.count > 1 else policy.DATA
    )
    batches = batches.apply(tf.data.experimental.assert_cardinality(steps))
    return batches.prefetch(_BATCHES_AHEAD).with_options(options)
