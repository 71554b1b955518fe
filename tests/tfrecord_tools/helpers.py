"""What the tests of other people's records share."""

import warnings

import numpy as np
import tensorflow as tf

from sartorius_cassava_datasets.tfrecord_tools.hints import Overrides
from sartorius_cassava_datasets.tfrecord_tools.inspection import inspect_records
from sartorius_cassava_datasets.tfrecord_tools.inspection_report import summarise
from sartorius_cassava_datasets.tfrecord_tools.parser_source import parser_source
from tests.tfrecord_tools import plain


def write_raw(folder, rows):
    """Writes `a.tfrec`, with each array as its bytes."""
    rows = [{k: v.tobytes() if hasattr(v, "shape") else v for k, v in row.items()} for row in rows]
    return plain.write(folder / "a.tfrec", rows)


def described(paths, limit=None, **overrides):
    return summarise(inspect_records(paths, limit=limit, overrides=Overrides(**overrides)))


def run_parser(source):
    """Runs printed code as a user who pasted it would, and returns its dataset."""
    namespace = {}
    # AutoGraph would only complain that code from a string has no source file.
    with warnings.catch_warnings(action="ignore"):
        tf.autograph.experimental.do_not_convert(exec)(source, namespace)
    return namespace["dataset"]


def parsed(paths, **overrides):
    return run_parser(parser_source(inspect_records(paths, overrides=Overrides(**overrides))))


def assert_same(dataset, expected):
    rows = list(dataset.as_numpy_iterator())
    assert len(rows) == len(expected)
    for row, wanted in zip(rows, expected, strict=True):
        assert row.keys() == wanted.keys()
        for key, value in wanted.items():
            if isinstance(value, np.ndarray):
                assert (row[key].dtype, row[key].shape) == (value.dtype, value.shape), key
            np.testing.assert_array_equal(row[key], value, err_msg=key)


def shapes_of(dataset):
    specs = dataset.element_spec.items()
    return {key: None if s.shape.rank is None else tuple(s.shape.as_list()) for key, s in specs}
