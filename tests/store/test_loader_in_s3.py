"""The loader on a dataset in a real S3 server."""

import numpy as np
import pytest

import sartorius_cassava_datasets as scd
from sartorius_cassava_datasets.io.paths import write_file
from tests.helpers import CASSAVA
from tests.store.faults import files

VIEW = f"{CASSAVA}/16px_fold0"


@pytest.fixture(scope="module")
def local(s3, dummy_data, tmp_path_factory):
    data_dir = tmp_path_factory.mktemp("local")
    scd.build(VIEW, source=dummy_data, data_dir=data_dir, num_folds=2, num_shards=1)
    return data_dir


@pytest.fixture
def remote(local, s3_folder):
    for name, data in files(local).items():
        write_file(s3_folder / name, data)
    return s3_folder


def shard(data_dir, fold):
    prepared = scd.open_prepared(VIEW, data_dir)
    return prepared.path / prepared.manifest.splits[fold][0]["file"]


@pytest.mark.parametrize("make", [scd.train_loader, scd.eval_loader])
def test_batches_are_those_of_the_local_copy(make, local, remote):
    wanted = list(make(VIEW, batch_size=2, data_dir=local, workers=0))
    found = list(make(VIEW, batch_size=2, data_dir=remote, workers=3))
    assert len(wanted) > 1
    np.testing.assert_equal(found, wanted)


def test_a_second_pass_comes_from_the_cache(remote):
    loader = scd.eval_loader(VIEW, batch_size=2, data_dir=remote)
    first = list(loader)
    shard(remote, "fold0").unlink()
    np.testing.assert_equal(list(loader), first)


def test_a_damaged_object_is_named(remote):
    path = shard(remote, "fold0")
    data = bytearray(path.read_bytes())
    data[100] ^= 1
    write_file(path, bytes(data))
    with pytest.raises(scd.DataError, match=f"{path.name}.*checksum"):
        list(scd.eval_loader(VIEW, batch_size=2, data_dir=remote))
