"""Datasets, sources and outputs in a real S3 server, and in TensorFlow's own `ram://`."""

import concurrent.futures
import pickle
import shutil
import uuid
from pathlib import Path

import pytest
import tensorflow_datasets as tfds

import sartorius_cassava_datasets as scd
from sartorius_cassava_datasets.io.paths import to_path, write_file
from tests.helpers import CASSAVA
from tests.store.faults import files, objects

NAME = f"{CASSAVA}/16px"
VIEW = f"{NAME}_fold0"
SMALL = {"num_folds": 2, "num_shards": 1}


@pytest.fixture(scope="module")
def local(dummy_data, tmp_path_factory):
    data_dir = tmp_path_factory.mktemp("local")
    scd.build(NAME, source=dummy_data, data_dir=data_dir, **SMALL)
    return data_dir


@pytest.fixture(scope="module", params=["s3", "ram"])
def remote(request, dummy_data):
    """The same data_dir, built in a bucket."""
    if request.param == "s3":
        request.getfixturevalue("s3")
    data_dir = f"{request.param}://tests/{uuid.uuid4().hex}"
    scd.build(NAME, source=dummy_data, data_dir=data_dir, **SMALL)
    return data_dir


def test_a_build_in_a_bucket_has_the_local_bytes_and_verifies(remote, local, dummy_data, run_scd):
    assert objects(to_path(remote)) == files(local)
    assert scd.verify(NAME, remote).fingerprint == scd.verify(NAME, local).fingerprint
    assert not scd.build(NAME, source=dummy_data, data_dir=remote)[0].built
    assert f"{NAME}:1.0.0" in run_scd("list", "--data-dir", remote).stdout


def test_verify_finds_damage_in_a_bucket(bucket, local):
    for name, data in files(local).items():
        write_file(bucket / name, data[:-1] if "fold1.tfrecord" in name else data)
    assert "ends inside the record" in scd.verify(NAME, bucket).problems[0]


def test_an_overwrite_in_a_bucket_is_refused_before_the_work(remote, tmp_path):
    with pytest.raises(scd.UsageError, match="cannot be replaced safely"):
        scd.build(NAME, source=tmp_path / "never read", data_dir=remote, overwrite=True)


def test_random_access_does_not_reopen_the_shard(remote, local, monkeypatch):
    s3fs = pytest.importorskip("s3fs")
    import tensorflow as tf

    source = pickle.loads(pickle.dumps(scd.data_source(VIEW, split="train", data_dir=remote)))
    expected = [e["image"].tolist() for e in scd.data_source(VIEW, split="train", data_dir=local)]
    source[0]
    calls, call = [], s3fs.S3FileSystem._call_s3
    with monkeypatch.context() as patch:
        patch.setattr(tf.io.gfile, "GFile", None)
        patch.setattr(
            s3fs.S3FileSystem, "_call_s3", lambda *a, **k: calls.append(a[1]) or call(*a, **k)
        )
        assert [example["image"].tolist() for example in source] == expected
    assert calls == ["get_object"] * len(expected) * remote.startswith("s3")
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        images = pool.map(lambda number: source[number]["image"].tolist(), range(len(source)))
        assert list(images) == expected


def test_tensorflow_reads_the_bucket_or_the_remedy_is_named(remote, local):
    for read in (
        lambda data_dir: tfds.load(VIEW, split="train", data_dir=data_dir),
        lambda data_dir: scd.train_dataset(VIEW, batch_size=2, data_dir=data_dir).take(3),
        lambda data_dir: scd.eval_dataset(VIEW, batch_size=2, data_dir=data_dir),
    ):
        if remote.startswith("s3"):
            with pytest.raises(scd.UsageError, match=r"aws s3 sync.*scd.data_source"):
                read(remote)
        else:
            ours, theirs = ([e["index"].numpy().tolist() for e in read(d)] for d in (remote, local))
            assert ours == theirs != []


@pytest.mark.parametrize("form", ["zip", "folder"])
def test_a_source_in_a_bucket_builds_the_same_data(form, bucket, local, download, tmp_path):
    source = download(CASSAVA)
    if form == "zip":
        shutil.make_archive(tmp_path / "zipped/leaves", "zip", source)
        source = tmp_path / "zipped"
    for name, data in files(source).items():
        write_file(bucket / name, data)
    given = str(bucket / "leaves.zip" if form == "zip" else bucket)
    built = scd.build(NAME, source=given, data_dir=tmp_path / "data", **SMALL)
    assert built[0].manifest.fingerprint == scd.verify(NAME, local).fingerprint


def test_outputs_go_to_the_bucket(bucket, local, run_scd, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for out in (tmp_path / "here", bucket):
        for command in (
            ("export", VIEW, "--layout", "raw", "--out", out / "records"),
            ("report", NAME, "--out", out / "report.html"),
            ("show", NAME, "--out", out / "show.png"),
        ):
            result = run_scd(*command, "--data-dir", local)
            assert result.code == 0, result.stderr
        result = run_scd("inspect", out / "records", "--out", out / "inspect.png")
        assert result.code == 0, result.stderr
        pairs = [(index, 1) for index in range(30, 33)]
        scd.write_submission(NAME, pairs, str(out / "submission.csv"), data_dir=local)
    assert [path.name for path in tmp_path.iterdir()] == ["here"]
    assert objects(bucket) == files(tmp_path / "here")

    again = ("export", VIEW, "--layout", "raw", "--out", bucket / "records", "--overwrite")
    assert "cannot be replaced safely" in run_scd(*again, "--data-dir", local).stderr
    result = run_scd("import", bucket / "records", "--name", "theirs", "--data-dir", bucket)
    assert result.code == 0, result.stderr
    assert len(scd.data_source("theirs", split="all", data_dir=bucket)) == 30


def test_read_tfrecords_names_the_remedy(s3_folder):
    with pytest.raises(scd.UsageError, match="aws s3 sync"):
        scd.read_tfrecords([str(s3_folder)])


def test_a_url_that_went_through_pathlib_makes_no_local_folder():
    with pytest.raises(scd.UsageError, match="lost a slash"):
        write_file(Path("s3://tests/submission.csv"), b"")


def test_wrong_credentials_get_a_message(s3_folder, s3, run_scd, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "another-dummy")
    monkeypatch.setattr(type(s3), "cachable", False)
    monkeypatch.setattr(type(s3), "_cache", {})
    result = run_scd("verify", NAME, "--data-dir", s3_folder)
    assert (result.code, "Check your AWS credentials" in result.stderr) == (1, True), result.stderr
