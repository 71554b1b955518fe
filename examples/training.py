"""Keras 3 on whatever devices one host has. KERAS_BACKEND chooses "jax" or "tensorflow".

JAX takes the loader's NumPy batches, and TensorFlow the tf.data graph.
"""

import argparse
import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
from common import score_and_submit

import sartorius_cassava_datasets as scd


def add_options(parser: argparse.ArgumentParser, *, steps: int, batch_size: int) -> None:
    parser.add_argument("--steps", type=int, default=steps, help="batches to train on")
    parser.add_argument("--batch-size", type=int, default=batch_size, help="over all devices")
    parser.add_argument("--width", type=int, default=16, help="filters of the first layer")
    parser.add_argument("--learning-rate", type=float, default=0.005, help="at its peak")
    turns = ("none", "flips", "dihedral")
    parser.add_argument("--tta", choices=turns, default="none", help="orientations to average")


def all_devices() -> tuple[Any, list[str]]:
    """Gives the scope in which to build a model that splits each batch among the devices."""
    if keras.backend.backend() == "jax":
        devices = keras.distribution.list_devices()
        if len(devices) > 1:
            # The pipelines divide the data themselves.
            spread = keras.distribution.DataParallel(devices=devices, auto_shard_dataset=False)
            keras.distribution.set_distribution(spread)
        return contextlib.nullcontext(), devices
    import tensorflow as tf

    devices = [device.name for device in tf.config.list_logical_devices("GPU")] or ["CPU:0"]
    strategy = tf.distribute.MirroredStrategy() if devices[1:] else tf.distribute.get_strategy()
    return strategy.scope(), devices


def convolve(features: Any, filters: int, stride: int = 1) -> Any:
    features = keras.layers.Conv2D(filters, 3, stride, padding="same", use_bias=False)(features)
    # The default momentum needs thousands of steps before evaluation is right.
    return keras.layers.ReLU()(keras.layers.BatchNormalization(momentum=0.9)(features))


def unchanged(value: Any) -> Any:
    return value


def train_and_score(
    options: argparse.Namespace,
    make_model: Callable[[], keras.Model],
    preprocess: scd.Preprocess,
    target: Callable[[Any], Any] = unchanged,
    to_prediction: Callable[[np.ndarray], Any] = unchanged,
) -> None:
    """Fits a model whose last axis holds class probabilities, then scores the fold.

    `target` turns a batch's targets into the class numbers to learn, with Keras's ops.
    `to_prediction` turns one image's probabilities, at its original size, into what
    `scd.write_submission` takes.
    """
    shared = {
        "batch_size": options.batch_size,
        "data_dir": options.data_dir,
        "preprocess": preprocess,
    }
    # Batches of tiles have weights too, which keep padding out of the loss.
    if keras.backend.backend() == "tensorflow":
        train = scd.train_dataset(options.name, seed=options.seed, as_supervised=True, **shared)
    else:
        loader = scd.train_loader(options.name, seed=options.seed, as_supervised=True, **shared)
        train = loader.repeat()

    def loss(truth: Any, probabilities: Any) -> Any:
        return keras.losses.sparse_categorical_crossentropy(target(truth), probabilities)

    scope, devices = all_devices()
    if options.batch_size % len(devices):
        raise scd.UsageError(f"--batch-size must be a multiple of the {len(devices)} devices.")
    keras.utils.set_random_seed(options.seed)
    with scope:
        model = make_model()
        rate = keras.optimizers.schedules.CosineDecay(options.learning_rate, options.steps)
        model.compile(keras.optimizers.Adam(rate), loss)
    model.fit(train, steps_per_epoch=options.steps, shuffle=False)

    def predict(split: str) -> Iterator[tuple[str, Any]]:
        run = functools.partial(model.predict, batch_size=options.batch_size, verbose=0)
        for image_id, output in scd.predict(run, options.name, split, tta=options.tta, **shared):
            yield image_id, to_prediction(output)

    backend = f"keras {keras.__version__} on {keras.backend.backend()}"
    score_and_submit(options, predict, backend=backend, devices=devices)
