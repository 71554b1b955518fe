"""Keys and paths are a stranger's text: they stay text everywhere."""

import io
import json
import sys

import pytest
import tensorflow_datasets as tfds

import sartorius_cassava_datasets as scd
from sartorius_cassava_datasets.cli.printing import print_text
from sartorius_cassava_datasets.tfrecord_tools.file_finding import find_files
from tests.tfrecord_tools import plain
from tests.tfrecord_tools.helpers import assert_same, described, parsed, run_parser

KEYS = [
    "image/class/label", "image", "it's", 'say "hi"', "'\"", "a\nraise SystemExit", "a\rb",
    "end\\", "\x1b[2Jclear", "étiquette 葉", "\u202eright", "../../label", "{x}", "%s", " ", "",
    "a/", "a\0b",
]  # fmt: skip


def test_any_key_survives_the_parser_the_terminal_the_reader_and_an_import(tmp_path, run_scd):
    pixels = plain.photo(0, 24, 32)
    decoded = [n if n % 3 == 0 else pixels for n in range(len(KEYS))]
    encoded = [[n, plain.png(pixels), pixels.tobytes()][n % 3] for n in range(len(KEYS))]
    path = tmp_path / 'it\'s "here"\n[1]' / "é.tfrec"
    plain.write(path, [dict(zip(KEYS, encoded, strict=True))] * 2)
    expected = [dict(zip(KEYS, decoded, strict=True))] * 2

    text = run_scd("inspect", path, "--out", tmp_path / "grid.png").stdout
    assert text.replace("\n", "").isprintable()
    assert_same(run_parser(text[text.index("# A parser to paste") :]), expected)
    assert sorted(json.loads(run_scd("inspect", path, "--json").stdout)["keys"]) == sorted(KEYS)
    assert_same(scd.read_tfrecords(path), expected)

    run = run_scd("import", path, "--name", "odd", "--data-dir", tmp_path / "data")
    assert (run.code, run.stdout.replace("\n", "").isprintable()) == (0, True)
    assert_same(tfds.load("odd", split="train", data_dir=tmp_path / "data"), expected)
    assert {p.name for p in tmp_path.iterdir()} == {path.parent.name, "grid.png", "data"}


def test_a_terminal_without_unicode_gets_escapes(monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True))
    print_text("葉")
    assert sys.stdout.buffer.getvalue().strip() == b"\\u8449"


@pytest.fixture
def tree(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ["a[1]/t0.tfrec", "a[1]/t1.tfrec", "a[1]/t2.tfrec", "a[1]/x[y].bin", "a[1]/s/part"]:
        plain.write(tmp_path / name, [{"name": name.encode()}])
    plain.write(tmp_path / "a1/t0.tfrec", [{"name": b"decoy"}])
    plain.write(tmp_path / "a[1]/.unfinished/t9.tfrec", [{"name": b"hidden"}])
    (tmp_path / "a[1]/train.csv").write_text("id\n")


@pytest.mark.parametrize(
    ("paths", "names"),
    [
        ("a[1]", "t0.tfrec t1.tfrec t2.tfrec x[y].bin s/part"),
        ("a[1]/x[y].bin", "x[y].bin"),
        ("a[1]/t*", "t0.tfrec t1.tfrec t2.tfrec"),
        ("a[1]/x[y]*", "x[y].bin"),
        ("a[1]/t[02].tfrec", "t0.tfrec t2.tfrec"),
        ("a[1]/**/p*", "s/part"),
        (["a[1]/t2.tfrec", "a[1]/t?.tfrec"], "t2.tfrec t0.tfrec t1.tfrec"),
        ("a[1]/train.csv", "train.csv"),
    ],
)
def test_files_folders_and_patterns_are_found_despite_brackets(tree, paths, names):
    assert find_files(paths).records == [f"a[1]/{name}" for name in names.split()]


def test_the_parser_names_the_very_files_that_were_inspected(tree):
    for paths in ("a[1]", "a[1]/*.*"):
        names = [row["name"].numpy().decode() for row in parsed(paths)]
        assert names == find_files(paths).records
    assert described("a[1]")["passed_over"] == ["a[1]/train.csv"]


def test_a_ruined_shard_in_a_folder_is_not_passed_over(tree, tmp_path):
    (tmp_path / "a1/t1.tfrec").write_text("Quota exceeded")
    (tmp_path / "a1/train-00001-of-00002").touch()
    assert [finding["kind"] for finding in described("a1")["findings"]] == ["not-tfrecord", "empty"]


def test_naming_nothing_is_an_error(tree, tmp_path, run_scd):
    assert run_scd("inspect", "nowhere/*.tfrec").code == 2
    (tmp_path / "empty").mkdir()
    run = run_scd("inspect", "empty")
    assert (run.code, "no TFRecords" in run.stderr) == (1, True)


def test_a_limit_stops_early_and_still_gives_a_parser_for_all_files(tmp_path, run_scd):
    plain.write(tmp_path / "a.tfrec", [{"id": n} for n in range(5)])
    plain.write(tmp_path / "b.tfrec", [{"id": 5}], "GZIP")
    report = json.loads(run_scd("inspect", tmp_path, "--limit", 2, "--json").stdout)
    assert (report["records"], report["complete"]) == (2, False)
    for dataset in (run_parser(report["parser"]), scd.read_tfrecords(tmp_path, inspect_limit=2)):
        assert [int(row["id"]) for row in dataset] == [0, 1, 2, 3, 4, 5]
