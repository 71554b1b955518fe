"""Damage is placed exactly, and costs only the records that it touches."""

import gzip
import json
import struct
import tracemalloc
import zipfile
import zlib

import pytest
import tensorflow as tf

import sartorius_cassava_datasets as scd
from sartorius_cassava_datasets.io.tfrecord import checksum
from sartorius_cassava_datasets.tfrecord_tools import record_files
from tests.tfrecord_tools import plain
from tests.tfrecord_tools.helpers import described, parsed

ROWS = [{"id": n, "text": b"x" * 100} for n in range(6)]
SIZE = len(plain.example(ROWS[0])) + 16


@pytest.fixture
def path(tmp_path):
    return plain.write(tmp_path / "data.tfrec", ROWS)


def ids(report):
    return [int(value) for value in report["keys"]["id"]["value_counts"]]


def places(report):
    return [(p["record"], p["offset"]) for f in report["findings"] for p in f["places"]]


def flip(path, *positions):
    data = bytearray(path.read_bytes())
    for position in positions:
        data[position] ^= 0x10
    path.write_bytes(data)


def header(length):
    stated = struct.pack("<Q", length)
    return stated + struct.pack("<I", checksum(stated))


@pytest.mark.parametrize("record", [0, 2, 5])
@pytest.mark.parametrize("byte", [0, 5, 9, 12, 60, SIZE - 1])
def test_one_flipped_bit_costs_one_record(path, record, byte):
    flip(path, record * SIZE + byte)
    report = described(path)
    assert ids(report) == [n for n in range(6) if n != record]
    assert places(report) == [(record, record * SIZE)]


def test_damage_in_neighbouring_records_is_reported_twice(path):
    flip(path, SIZE + 40, 2 * SIZE + 1)
    assert places(described(path)) == [(1, SIZE), (2, 2 * SIZE)]


@pytest.mark.parametrize(("removed", "added"), [(30, b""), (0, b"spare"), (5, bytes(200_000))])
def test_reading_goes_on_after_lost_or_added_bytes(path, removed, added):
    data, at = path.read_bytes(), 2 * SIZE + 50
    path.write_bytes(data[:at] + added + data[at + removed :])
    assert ids(described(path)) == [0, 1, 3, 4, 5]


def test_a_loss_of_exactly_one_records_length_hides_no_record(path):
    sizes = [300, 100, 100]
    plain.write(path, [{"id": n, "text": b"x" * size} for n, size in enumerate(sizes)])
    data = path.read_bytes()
    path.write_bytes(data[:50] + data[50 + SIZE :])
    assert ids(described(path)) == [1, 2]


@pytest.mark.parametrize("shift", range(-13, 2))
def test_a_header_is_found_across_the_edge_of_a_search_block(path, shift):
    path.write_bytes(b"\xee" * (record_files._SEARCH_BYTES + shift) + path.read_bytes())
    assert ids(described(path)) == [0, 1, 2, 3, 4, 5]


@pytest.mark.parametrize("kept", [3, 12, SIZE - 1])
def test_a_truncated_file_keeps_its_whole_records(path, kept):
    path.write_bytes(path.read_bytes()[: 4 * SIZE + kept])
    report = described(path)
    assert (ids(report), places(report)) == ([0, 1, 2, 3], [(4, 4 * SIZE)])
    assert "the file ends inside" in report["findings"][0]["problem"]


def test_the_command_names_file_record_and_byte_and_exits_with_1(path, run_scd):
    flip(path, 2 * SIZE + 60)
    run = run_scd("inspect", path)
    assert run.code == 1
    assert f"{path}, record 2 (byte {2 * SIZE}): the record's checksum is wrong" in run.stdout
    assert "5 records" in run.stdout
    assert json.loads(run_scd("inspect", path, "--json").stdout)["unreadable"] == 1


def test_the_parser_stops_before_damage_and_the_reader_skips_it_on_request(path, tmp_path):
    flip(path, 2 * SIZE + 60)
    plain.write(tmp_path / "more.tfrec", ROWS[5:])
    assert [int(row["id"]) for row in parsed(tmp_path)] == [0, 1, 5]
    with pytest.raises(scd.DataError, match=r"(?s)skip_bad=True.*record 2 \(byte"):
        scd.read_tfrecords(path)
    with pytest.warns(scd.DataWarning, match="record 2"):
        dataset = scd.read_tfrecords(path, skip_bad=True)
    assert [int(row["id"]) for row in dataset] == [0, 1, 3, 4, 5]


def test_compression_is_told_by_content_and_may_differ_between_files(tmp_path):
    for name, compression in [("a.gz", ""), ("b.tfrec", "GZIP"), ("c.tfrec", "ZLIB")]:
        plain.write(tmp_path / name, ROWS[:2], compression)
    assert [file["compression"] for file in described(tmp_path)["files"]] == [None, "GZIP", "ZLIB"]
    for dataset in (scd.read_tfrecords(tmp_path), parsed(tmp_path)):
        assert [int(row["id"]) for row in dataset] == [0, 1] * 3


@pytest.mark.parametrize("length", [0x088B1F, 0x9C78])
def test_a_length_that_looks_like_a_compression_signature_is_a_length(tmp_path, length):
    overhead = len(plain.example({"a": b"x" * length})) - length
    path = plain.write(tmp_path / "a.tfrec", [{"a": b"x" * (length - overhead)}])
    assert path.read_bytes().startswith((b"\x1f\x8b\x08", b"\x78\x9c"))
    assert (described(path)["records"], described(path)["findings"]) == (1, [])


def test_joined_gzip_files_are_read_as_tensorflow_reads_them(path):
    path.write_bytes(gzip.compress(path.read_bytes()) * 2)
    assert described(path)["records"] == len(list(scd.read_tfrecords(path))) == 12


@pytest.mark.parametrize("compress", [gzip.compress, zlib.compress])
def test_a_compressed_stream_that_was_not_closed_says_so(path, compress):
    path.write_bytes(compress(path.read_bytes())[:-4])
    report = described(path)
    assert ids(report) == [0, 1, 2, 3, 4, 5]
    assert "writer is not closed" in report["findings"][0]["problem"]


def test_the_parser_runs_on_a_corrupt_gzip_stream(path, tmp_path):
    path.write_bytes(gzip.compress(path.read_bytes()))
    flip(path, -6)
    plain.write(tmp_path / "more.tfrec", [{"id": 9, "text": b""}])
    assert "the GZIP stream is corrupt" in described(path)["findings"][0]["problem"]
    *start, last = (int(row["id"]) for row in parsed(tmp_path))
    assert (start, last) == (list(range(len(start))), 9)


def test_a_bad_record_in_an_intact_gzip_stream_is_passed(path):
    flip(path, SIZE + 60)
    path.write_bytes(gzip.compress(path.read_bytes()))
    report = described(path)
    assert (ids(report), places(report)) == ([0, 2, 3, 4, 5], [(1, SIZE)])


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("start", [b"", header(30 << 20), header(1 << 29), header(2**64 - 1)])
def test_a_false_length_or_a_bomb_costs_no_memory(path, start, compressed):
    data = path.read_bytes() + start + bytes(32 << 20 if compressed or len(start) else 1 << 20)
    path.write_bytes(gzip.compress(data, 1) if compressed else data)
    tracemalloc.start()
    try:
        report = described(path)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 6 << 20
    assert (ids(report), places(report)[0]) == ([0, 1, 2, 3, 4, 5], (6, 6 * SIZE))


@pytest.mark.parametrize("compression", ["", "GZIP"])
def test_a_long_record_is_checked_and_then_read(tmp_path, compression, monkeypatch):
    monkeypatch.setattr(record_files, "_TRUSTED_BYTES", 50)
    monkeypatch.setattr(record_files, "_PIECE_BYTES", 32)
    path = plain.write(tmp_path / "a.tfrec", ROWS, compression)
    assert ids(described(path)) == [0, 1, 2, 3, 4, 5]
    monkeypatch.setattr(record_files, "MAX_RECORD_BYTES", 100)
    assert "the limit is 100" in described(path)["findings"][0]["problem"]


def test_overlapping_false_headers_are_not_followed_for_ever(path):
    path.write_bytes(header(60_001) * 10_000)
    report = described(path)
    assert report["unreadable"] < 20
    assert "nothing after it can be read" in report["findings"][-1]["problem"]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "the file is empty"),
        (gzip.compress(b""), "the file is empty"),
        (b"image_id,label\n1.jpg,3\n", "not a TFRecord file but text"),
        (gzip.compress(b"image_id,label\n"), "but text, compressed with GZIP"),
        (b"x^2 + y^2, which starts like ZLIB", "not a TFRecord file but text"),
        (b"version https://git-lfs.github.com/spec/v1\n", "a Git LFS pointer"),
        (b"\xff\xd8\xff\xe0" + bytes(50), "a JPEG image"),
        (bytes(range(256)) * 4, "this is not a TFRecord file"),
        (b"\0", "this is not a TFRecord file"),
    ],
    ids=range(9),
)
def test_what_is_not_a_tfrecord_is_named(path, run_scd, content, words):
    path.write_bytes(content)
    run = run_scd("inspect", path)
    assert (run.code, words in run.stdout) == (1, True)
    with pytest.raises(scd.DataError, match=words):
        scd.read_tfrecords(path)


def test_a_zip_of_records_is_named_and_not_searched(path, tmp_path):
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        archive.write(path, "data.tfrec")
    report = described(tmp_path / "all.zip")
    assert (report["records"], report["findings"][0]["remedy"]) == (0, "Unpack it first.")


def test_records_that_are_not_examples_are_named(tmp_path):
    sequence = tf.train.SequenceExample()
    sequence.context.feature["video"].bytes_list.value.append(b"a")
    sequence.feature_lists.feature_list["frames"].feature.add().int64_list.value.append(1)
    cases = {
        sequence.SerializeToString(): "SequenceExample (feature lists: `frames`; context: `video`)",
        plain.tensor(tf.zeros([2, 5])): "a serialized float32 tensor (2, 5)",
        b"just a line": "not a tf.train.Example but text",
    }
    for record, words in cases.items():
        report = described(plain.write(tmp_path / "a.tfrec", [record] * 3))
        (finding,) = report["findings"]
        assert (report["records"], report["unreadable"], report["parser"]) == (0, 3, None)
        assert words in finding["problem"]
        assert "2 more like it" in finding["problem"]
