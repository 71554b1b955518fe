"""Files and transactions in a real S3 server, and in TensorFlow's own `ram://`."""

import itertools
import pickle

import pytest
from etils import epath

import sartorius_cassava_datasets as scd
from sartorius_cassava_datasets.io import buckets
from sartorius_cassava_datasets.io.paths import file_size, read_range, to_path, write_file
from sartorius_cassava_datasets.store.transaction import Transaction
from sartorius_cassava_datasets.tfrecord_tools.file_finding import find_files
from tests.helpers import CASSAVA
from tests.store.faults import FailAt, objects

FOLDERS = ("16px/1.0.0", "32px/1.0.0")


def write(dataset_dir, text="new", during=lambda: None):
    with Transaction() as transaction:
        area = transaction.staging_area(dataset_dir)
        for number, folder in enumerate(FOLDERS):
            for name in ("manifest.json", f"shard-{text}"):
                write_file(area / str(number) / name, text.encode())
            transaction.add(area / str(number), dataset_dir / folder)
        during()


def whole(text):
    names = itertools.product(FOLDERS, ("manifest.json", f"shard-{text}"))
    return {f"{folder}/{name}": text.encode() for folder, name in names}


def test_a_file_is_written_and_read_in_part(bucket):
    path = bucket / "new folder/é.csv"
    write_file(str(path), b"0123456789")
    assert pickle.loads(pickle.dumps(path)) == path == epath.Path(str(path))
    assert (file_size(path), read_range(path, 2, 3), read_range(path, 8, 5)) == (10, b"234", b"89")
    assert not (bucket / "new").exists()
    with pytest.raises(FileNotFoundError):
        read_range(bucket / "absent", 0, 1)


def test_brackets_in_a_key_are_no_pattern(s3_folder):
    write(s3_folder / "run[1]")
    assert objects(s3_folder / "run[1]") == whole("new")


def test_a_misspelt_bucket_is_not_created(s3):
    with pytest.raises(FileNotFoundError, match="no such bucket"):
        write_file("s3://tesst/submission.csv", b"")
    assert s3.ls("") == ["tests"]


@pytest.mark.parametrize(
    "call",
    [
        lambda out: scd.verify(CASSAVA, "s3://tesst/tfds"),
        lambda out: scd.data_source("mine", split="fold0", data_dir="s3://tesst/tfds"),
        lambda out: scd.build(CASSAVA, source="s3://tesst/leaves.zip", data_dir=out),
        lambda out: scd.create("mine", images="s3://tesst/a", target=scd.Label(), data_dir=out),
        lambda out: find_files("s3://tesst/records"),
        lambda out: to_path("s3://tesst/folds.csv").read_bytes(),
    ],
)
def test_a_misspelt_bucket_is_named_as_the_cause(call, s3, tmp_path):
    with pytest.raises(FileNotFoundError, match=r"no such bucket.*'s3://tesst'"):
        call(tmp_path)


def test_a_right_to_one_prefix_is_enough(s3_folder, monkeypatch):
    """As at Amazon, asking for an absent key is then denied too."""
    import s3fs

    call, prefix = s3fs.S3FileSystem._call_s3, f"{s3_folder.name}/"

    async def within_policy(self, method, *others, **arguments):
        if not arguments.get("Key", arguments.get("Prefix", "")).startswith(prefix):
            raise PermissionError("Access Denied")
        try:
            return await call(self, method, *others, **arguments)
        except FileNotFoundError:
            raise PermissionError("Forbidden") from None

    monkeypatch.setattr(s3fs.S3FileSystem, "_call_s3", within_policy)
    monkeypatch.setattr(buckets, "_KNOWN_BUCKETS", set())
    s3fs.S3FileSystem.clear_instance_cache()
    try:
        assert not s3_folder.exists()
        write(s3_folder / "mine")
        assert s3_folder.exists() and not (s3_folder / "min").exists()
        assert objects(s3_folder / "mine") == whole("new")
        with pytest.raises(OSError, match="Check your AWS credentials"):
            write(s3_folder.parent / "theirs")
    finally:
        s3fs.S3FileSystem.clear_instance_cache()


def test_an_unknown_scheme_is_refused():
    with pytest.raises(scd.UsageError, match="not a local, gs:// or s3:// path"):
        to_path("s4://tests/data")


def test_a_failed_upload_is_taken_back_and_manifests_go_last(bucket, monkeypatch):
    copy, order = type(bucket).copy, []
    for number in range(5):
        hook = FailAt(number, OSError("The connection broke"))

        def failing(path, target, overwrite, hook=hook):
            hook()
            order.append(path.name)
            copy(path, target, overwrite)

        order.clear()
        monkeypatch.setattr(type(bucket), "copy", failing)
        if number < 4:
            with pytest.raises(OSError, match="broke"):
                write(bucket)
            assert not objects(bucket)
    write(bucket)
    assert order == ["shard-new"] * 2 + ["manifest.json"] * 2
    assert objects(bucket) == whole("new")


def test_of_two_writers_the_later_is_refused(bucket):
    with pytest.raises(scd.UsageError, match="cannot be replaced safely"):
        write(bucket, "slow", during=lambda: write(bucket, "fast"))
    assert objects(bucket) == whole("fast")


def test_a_killed_upload_is_named_and_then_cleared(bucket):
    claim = bucket / ".landing-0123abcd"
    write_file(bucket / FOLDERS[0] / "shard-killed", b"killed")
    for during in (lambda: write_file(claim, b"\n"), pytest.fail):
        with pytest.raises(scd.DataError, match=f"delete {claim}"):
            write(bucket, during=during)
    claim.unlink()
    write(bucket)
    assert objects(bucket) == whole("new")
