"""Shorthands that the pipeline tests share."""

import itertools

import numpy as np

from sartorius_cassava_datasets.store.prepared import open_prepared

CASSAVA = "cassava_leaf_disease/64px_fold0"
SARTORIUS = "sartorius_cells/original_fold0"
HUBMAP = "hubmap_organs/original_fold0"


def take(dataset, steps=None):
    return list(itertools.islice(dataset.as_numpy_iterator(), steps))


def joined(dataset, steps=None):
    """All rows of the first batches, as one dict."""
    batches = take(dataset, steps)
    return {key: np.concatenate([batch[key] for batch in batches]) for key in batches[0]}


def rows(dataset, steps=None):
    """A dict for each row that is not padding."""
    batch = joined(dataset, steps)
    return [{key: batch[key][at] for key in batch} for at in np.flatnonzero(batch["index"] >= 0)]


def stored(name, data_dir):
    """Every example by its index, read without TensorFlow."""
    prepared = open_prepared(name, data_dir)
    return {row.index: prepared.read(row.index) for row in prepared.examples}


def indexes(name, data_dir, split):
    return [row.index for row in open_prepared(name, data_dir).rows(split)]


def orientations(pixels):
    """The four turns, then the four turns of the mirror image."""
    return [np.rot90(side, turns) for side in (pixels, pixels[:, ::-1]) for turns in range(4)]


def assert_same_batches(actual, expected):
    assert len(actual) == len(expected) > 0
    for got, wanted in zip(actual, expected, strict=True):
        assert got.keys() == wanted.keys()
        for key in wanted:
            assert got[key].tobytes() == wanted[key].tobytes(), key
