"""Buckets for the tests: a real S3 server, and TensorFlow's file system in memory."""

import os
import uuid

import pytest

from sartorius_cassava_datasets.io.paths import to_path


@pytest.fixture(scope="session")
def s3(seaweedfs):
    """An s3fs client of the server, whose bucket is `tests`."""
    s3fs = pytest.importorskip("s3fs", reason="the [s3] extra is not installed")
    environment = seaweedfs()
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
            patch.delenv(name)
        for name, value in environment.items():
            patch.setenv(name, value)
        s3fs.S3FileSystem.clear_instance_cache()
        client = s3fs.S3FileSystem(use_listings_cache=False)
        client.mkdir("tests")
        yield client


@pytest.fixture
def s3_folder(s3):
    return to_path(f"s3://tests/{uuid.uuid4().hex}")


@pytest.fixture(params=["s3", "ram"])
def bucket(request):
    """An empty folder in each kind of bucket."""
    if request.param == "s3":
        return request.getfixturevalue("s3_folder")
    return to_path(f"ram://tests/{uuid.uuid4().hex}")
