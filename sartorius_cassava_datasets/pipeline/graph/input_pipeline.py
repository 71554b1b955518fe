"""`train_dataset` and `eval_dataset`: read, shuffle, preprocess, batch, mix, prefetch.

`planning` has decided which records a host takes, and how. This file turns that plan into tf.data.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import os
import sys
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from sartorius_cassava_datasets.checks import one_of, whole_number
from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.io.paths import PathLike
from sartorius_cassava_datasets.parallel import usable_cores
from sartorius_cassava_datasets.pipeline.feed import as_preprocess
from sartorius_cassava_datasets.pipeline.graph import batch_ops, decoding, example_ops, reading
from sartorius_cassava_datasets.pipeline.graph.image_cache import CachedRecord, cache_capacity
from sartorius_cassava_datasets.pipeline.graph.seeds import Seeds
from sartorius_cassava_datasets.pipeline.hosts import Host, as_host
from sartorius_cassava_datasets.pipeline.loader import Loader, train_loader
from sartorius_cassava_datasets.pipeline.memory import cache_budget
from sartorius_cassava_datasets.pipeline.mixture import PERIOD
from sartorius_cassava_datasets.pipeline.planning import (
    DatasetPlan,
    Extras,
    Labels,
    PipelinePlan,
    Split,
    plan_evaluation,
    plan_training,
)
from sartorius_cassava_datasets.pipeline.preprocess import Example, Preprocess

_ONLY_HOST = Host(index=0, count=1)
_BATCHES_AHEAD = 2
_SMALL_RECORDS_AHEAD = 16
_LARGE_RECORDS_AHEAD = 4
# Positions are int64, and must go on counting from there.
_LAST_START = 2**62

# AutoGraph would spend seconds rewriting code that has no control flow on tensors.
_without_autograph = tf.autograph.experimental.do_not_convert


def train_dataset(
    name: str,
    *,
    batch_size: int,
    split: Split = "train",
    data_dir: PathLike | None = None,
    preprocess: Preprocess | None = None,
    host: Host = _ONLY_HOST,
    seed: int = 0,
    start_step: int = 0,
    as_supervised: bool = False,
    extra: Extras | None = None,
    labels: Labels | None = None,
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
        pure_graph: Use TensorFlow's ops alone. False gives the batches of `train_loader`, in its
            order, unless there is a hook: quicker on few cores, but they can neither be
            serialized nor go into a checkpoint.
        cache_bytes: An iterator keeps as many images decoded as fit in this much memory, which
            changes no batch. None is a quarter of the memory that the process may use.
    """
    spare_gpu_memory()
    host = as_host(host)
    one_of("pure_graph", pure_graph, (True, False))
    seeds = Seeds(whole_number("seed", seed, 0), host)
    start_step = whole_number("start_step", start_step, 0)
    if start_step > (last_step := _LAST_START // host.batch_size(batch_size)):
        raise UsageError(
            f"start_step is too large: at this batch size, the limit is {last_step:,}."
        )
    # A hook is a TensorFlow function, which only the graph can run.
    if not pure_graph and as_preprocess(preprocess).hook is None:
        make_loader = functools.partial(
            train_loader,
            name,
            batch_size=batch_size,
            split=split,
            data_dir=data_dir,
            preprocess=preprocess,
            host=host,
            seed=seed,
            start_step=start_step,
            as_supervised=as_supervised,
            extra=extra,
            labels=labels,
            cache_bytes=cache_bytes,
        )
        return _from_loader(make_loader, host)
    if as_preprocess(preprocess).mosaic:
        raise UsageError(
            "mosaic joins four records, which the graph cannot do. Use train_loader, or "
            "train_dataset(pure_graph=False) without a hook."
        )
    plan = plan_training(
        name,
        batch_size=batch_size,
        split=split,
        data_dir=data_dir,
        preprocess=preprocess,
        host=host,
        as_supervised=as_supervised,
        extra=extra,
        labels=labels,
    )
    with tf.device("CPU"):
        start, budget = start_step * plan.batch_rows, cache_budget(cache_bytes)
        examples = _mixed_datasets(plan, seeds, start, budget)
        batches = examples.batch(plan.batch_rows, drop_remainder=True)
        if plan.feed.mixes:
            mix = functools.partial(batch_ops.mix, feed=plan.feed, seeds=seeds)
            batches = batches.enumerate(start_step).map(_without_autograph(mix), _BATCHES_AHEAD)
        if as_supervised:
            batches = _as_tuples(batches, plan)
        return _finish(batches, tf.data.INFINITE_CARDINALITY, host)


def eval_dataset(
    name: str,
    *,
    batch_size: int,
    split: Split = "validation",
    data_dir: PathLike | None = None,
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
    plan = plan_evaluation(
        name,
        batch_size=batch_size,
        split=split,
        data_dir=data_dir,
        preprocess=preprocess,
        host=as_host(host),
        as_supervised=as_supervised,
        static_shapes=static_shapes,
    )
    [dataset] = plan.datasets

    @_without_autograph
    def preprocess_record(number: tf.Tensor, serialized: tf.Tensor) -> Example:
        view = example_ops.evaluation_view(decoding.parse(serialized, number, dataset), plan.feed)
        example = example_ops.finish_example(example_ops.make_example(view, dataset), view, dataset)
        return example | {"valid": tf.constant(True)}

    with tf.device("CPU"):
        examples = reading.read_once(dataset).map(preprocess_record, tf.data.AUTOTUNE)
        padding = {
            key: tf.fill(spec.shape, tf.cast(plan.padding.get(key, 0), spec.dtype))
            for key, spec in examples.element_spec.items()
        }
        missing = plan.steps * plan.batch_rows - len(dataset.taken)
        examples = examples.concatenate(tf.data.Dataset.from_tensors(padding).repeat(missing))
        batches = examples.batch(plan.batch_rows, drop_remainder=True)
        if as_supervised:
            batches = _as_tuples(batches, plan)
        return _finish(batches, plan.steps, plan.host)


def _from_loader(make_loader: Callable[[], Loader], host: Host) -> tf.data.Dataset:
    """Each iterator makes a loader of its own, for TensorFlow never frees a generator function."""
    signature = tf.nest.map_structure(
        lambda array: tf.TensorSpec(array.shape, array.dtype), make_loader().batch(0)
    )
    with tf.device("CPU"):
        batches = tf.data.Dataset.from_generator(
            lambda: make_loader().repeat(), output_signature=signature
        )
        batches = batches.apply(
            tf.data.experimental.assert_cardinality(tf.data.INFINITE_CARDINALITY)
        )
        options = _sharding(host)
        # The loader works ahead already. And a thread of TensorFlow's that waits for the loader
        # would hang the garbage collector, if that freed the iterator on one of the loader's.
        options.experimental_optimization.inject_prefetch = False
        return batches.with_options(options)


def _mixed_datasets(plan: PipelinePlan, seeds: Seeds, start: int, budget: int) -> tf.data.Dataset:
    """The training examples from the position `start` on, of the main and any extra datasets.

    Each dataset is read, shuffled and counted on its own, so resuming is as exact as with one.
    """
    streams = []
    for number, dataset in enumerate(plan.datasets):
        capacity, used = cache_capacity(dataset, budget)
        budget -= used
        own_seeds = dataclasses.replace(seeds, seed=seeds.seed + (number << 64))
        own_start = plan.mixture.taken(number, start) if plan.mixture else start
        streams.append(_training_examples(dataset, own_seeds, own_start, capacity))
    if plan.mixture is None or len(streams) == 1:
        return streams[0]
    plan.check_examples_agree(
        [
            {key: f"{spec.dtype.name} {spec.shape}" for key, spec in stream.element_spec.items()}
            for stream in streams
        ]
    )
    choices = tf.data.Dataset.from_tensor_slices(np.roll(plan.mixture.pattern, -(start % PERIOD)))
    return tf.data.Dataset.choose_from_datasets(streams, choices.repeat())


def _training_examples(
    dataset: DatasetPlan, seeds: Seeds, start: int, capacity: int
) -> tf.data.Dataset:
    """One dataset's examples, without end. Its first `capacity` records are decoded only once."""
    feed = dataset.feed

    @_without_autograph
    def preprocess_record(position: tf.Tensor, ticket: reading.Ticket) -> Example:
        number, read = (
            reading.number_of(ticket),
            functools.partial(reading.serialized, ticket, dataset),
        )
        seed_for = functools.partial(seeds.at, position=position)

        def anew() -> Example:
            view = example_ops.View(decoding.parse(read(), number, dataset), feed, seed_for)
            return example_ops.make_example(view, dataset)

        def cached(cache: CachedRecord) -> Example:
            record = decoding.parse_once(read, number, dataset, cache)
            return example_ops.make_example(
                example_ops.View(record, feed, seed_for, cache), dataset
            )

        if not capacity:
            example = anew()
        elif capacity == len(dataset.positions):
            example = cached(CachedRecord(number, capacity))
        else:
            cache = CachedRecord(number, capacity)
            example = tf.cond(number < capacity, lambda: cached(cache), anew)
        return example_ops.finish_example(example, example_ops.View({}, feed, seed_for), dataset)

    tickets = reading.read_forever(dataset, seeds, start, cached=capacity > 0)
    # Autotuning leaves cores idle while records are read. Many large ones at once spoil the caches.
    is_small = reading.has_small_records(dataset.prepared)
    spare_calls = _SMALL_RECORDS_AHEAD if is_small else _LARGE_RECORDS_AHEAD
    return tickets.map(preprocess_record, usable_cores() + spare_calls)


def _as_tuples(batches: tf.data.Dataset, plan: PipelinePlan) -> tf.data.Dataset:
    @_without_autograph
    def as_tuple(batch: Example) -> tuple:
        parts = batch_ops.supervised(batch, plan.feed)
        if not plan.short_last_batch:
            return parts
        count = tf.math.count_nonzero(batch["valid"], dtype=tf.int32)
        return tf.nest.map_structure(lambda part: part[:count], parts)

    return batches.map(as_tuple)


def _finish(batches: tf.data.Dataset, steps: int, host: Host) -> tf.data.Dataset:
    options = _sharding(host)
    options.deterministic = True
    # A sum that is split among threads rounds differently for each number of them.
    options.threading.max_intra_op_parallelism = 1
    # TensorFlow's shared threads spin while they wait, and are busy with the model's own work.
    options.threading.private_threadpool_size = usable_cores() + 1
    # Or no iterator could go into a checkpoint: the cache counts as state, and so does `shuffle`.
    options.experimental_external_state_policy = tf.data.experimental.ExternalStatePolicy.IGNORE
    batches = batches.apply(tf.data.experimental.assert_cardinality(steps))
    return batches.prefetch(_BATCHES_AHEAD).with_options(options)


def _sharding(host: Host) -> tf.data.Options:
    """Keeps tf.distribute from sharding a host's records again.

    Of a dataset for one host, each worker may take its part of every batch; but never its part of
    the files, which would undo the padding.
    """
    options, policy = tf.data.Options(), tf.data.experimental.AutoShardPolicy
    options.experimental_distribute.auto_shard_policy = (
        policy.OFF if host.count > 1 else policy.DATA
    )
    return options


def spare_gpu_memory() -> None:
    """Stops TensorFlow from reserving nearly all of each GPU as it starts.

    The GPUs are hidden only if the model is known to run elsewhere. That JAX or PyTorch has been
    imported proves nothing, since TensorFlow itself imports JAX. Otherwise they stay visible and
    memory is taken as it is needed, which suits a TensorFlow model too.
    """
    gpus = tf.config.get_visible_devices("GPU")
    # TensorFlow refuses both calls once it has started, or if the user has set memory limits.
    with contextlib.suppress(RuntimeError, ValueError):
        if gpus and _keras_backend() in ("jax", "torch"):
            tf.config.set_visible_devices([], "GPU")
        elif not any(tf.config.get_logical_device_configuration(gpu) for gpu in gpus):
            for gpu in gpus:
                tf.config.experimental.set_memory_growth(gpu, True)


def _keras_backend() -> str | None:
    config = getattr(sys.modules.get("keras"), "config", None)
    return config.backend() if config else os.environ.get("KERAS_BACKEND")
