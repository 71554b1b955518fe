"""What the loader's tests share."""

import itertools

import numpy as np
import tensorflow as tf

import sartorius_cassava_datasets as scd

ALL = "fold0+fold1+fold2+fold3+fold4"
_LEVELS = {"none": 1, "unit": 1 / 255, "centered": 1 / 128, "imagenet": 1 / 255 / 0.224}


def first_rows(loader, steps):
    """All rows of the first batches, as one dict."""
    batches = list(itertools.islice(loader.repeat(), steps))
    return {key: np.concatenate([batch[key] for batch in batches]) for key in batches[0]}


def assert_evaluations_agree(name, levels=1.1, batch_size=4, **arguments):
    """Images may differ by `levels` of 255, and nothing else but for a float's last bits."""
    expected = list(scd.eval_dataset(name, batch_size=batch_size, **arguments).as_numpy_iterator())
    loader = scd.eval_loader(name, batch_size=batch_size, **arguments)
    assert len(loader) == len(expected) > 0
    level = _LEVELS[arguments.get("preprocess", scd.Preprocess()).scaling]
    for batch, wanted in zip(loader, expected, strict=True):
        tf.nest.assert_same_structure(batch, wanted)
        image = batch["image"] if isinstance(batch, dict) else batch[0]
        for got, values in zip(tf.nest.flatten(batch), tf.nest.flatten(wanted), strict=True):
            assert (got.dtype, got.shape) == (values.dtype, values.shape)
            error = levels * level if got is image else 1e-4
            np.testing.assert_allclose(np.float32(got), np.float32(values), atol=error)


def assert_same_outline(name, **arguments):
    """Training batches have the graph's keys, shapes and dtypes. Gives the loader."""
    specs, loader = (
        scd.train_dataset(name, **arguments).element_spec,
        scd.train_loader(name, **arguments),
    )
    assert tf.nest.map_structure(lambda a: (a.dtype, a.shape), loader.batch(0)) == (
        tf.nest.map_structure(lambda s: (s.dtype.as_numpy_dtype, tuple(s.shape)), specs)
    )
    return loader
