import ast
import pickle
import threading

import numpy as np
import pytest
import tensorflow_datasets as tfds

from sartorius_cassava_datasets.io.handles import Spool, array_of
from sartorius_cassava_datasets.store.prepared import open_prepared
from tests.toys import SIZE, build_toy, noise


@pytest.mark.parametrize(
    "array",
    [
        noise(0),
        np.asfortranarray(noise(1)),
        noise(2)[::-1, ::2],
        noise(3).astype(">u2"),
        noise(4)[:0],
    ],
    ids=["plain", "column-major", "strided", "big-endian", "empty"],
)
def test_an_array_comes_back_from_the_spool_and_from_a_pickle(array):
    blob = pickle.loads(pickle.dumps(Spool().handle(array, "the image")))
    np.testing.assert_array_equal(array_of(blob, blob.read_bytes()), array, strict=True)


def test_workers_parse_no_python(tmp_path, monkeypatch):
    """Python 3.11 raises SystemError, now and then, when two threads do."""
    parse = ast.parse

    def parse_on_main_thread(*arguments, **options):
        assert threading.current_thread() is threading.main_thread()
        return parse(*arguments, **options)

    monkeypatch.setattr(ast, "parse", parse_on_main_thread)
    masks = [noise(seed)[..., :1] // 128 for seed in range(6)]
    features = {"mask": tfds.features.LabeledImage(labels=2, shape=(*SIZE, 1))}
    prepared = open_prepared(build_toy(tmp_path, features, [{"mask": m} for m in masks]), tmp_path)
    stored = {prepared.read(row.index)["mask"].tobytes() for row in prepared.rows("fold0")}
    assert stored and stored <= {mask.tobytes() for mask in masks}
