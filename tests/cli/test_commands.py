import json

import pytest
from PIL import Image

import sartorius_cassava_datasets as scd
from tests.helpers import CASSAVA, HUBMAP, NAMES, SARTORIUS, read_csv


def test_help_names_every_command(run_scd):
    run = run_scd("--help")
    assert run.code == 0
    listed = [line.split()[0] for line in run.stdout.split("Commands:")[1].strip().splitlines()]
    assert " ".join(listed) == (
        "demo create build list show report verify score diff croissant compare "
        "best-threshold inspect import export"
    )


def test_build_list_and_verify_agree(run_scd, dummy_data, tmp_path):
    names = [f"{CASSAVA}/16px_fold1", f"{CASSAVA}/16px", f"{CASSAVA}/8px_raw", f"{HUBMAP}/16px"]
    where = ["--data-dir", tmp_path]
    assert "Nothing is prepared" in run_scd("list", *where).stdout
    build = ["build", *names, "--source", dummy_data, "--num-folds", 3, "--seed", 2, *where]
    built = json.loads(run_scd(*build, "--json").stdout)
    assert [(entry["config"], entry["built"]) for entry in built] == [
        ("16px", True), ("8px_raw", True), ("16px", True),
    ]  # fmt: skip
    assert built[0]["examples"] == {"fold0": 10, "fold1": 10, "fold2": 10, "test": 3}
    assert run_scd(*build).stdout.count("Already prepared") == 3
    listed = json.loads(run_scd("list", "--json", *where).stdout)
    assert {dataset["name"] for dataset in listed["datasets"]} == {*NAMES, "livecell"}
    assert [entry["path"] for entry in listed["prepared"]] == [entry["path"] for entry in built]
    verified = run_scd("verify", names[0], *where)
    assert (verified.code, verified.stderr) == (0, "")
    assert verified.stdout.endswith(f"Fingerprint: {built[0]['fingerprint']}\n")


def test_faults_go_to_stderr_with_exit_1_unless_skipped(run_scd, download, tmp_path):
    source = download(CASSAVA)
    first, second = (row["image_id"] for row in read_csv(source / "train.csv")[:2])
    (source / "train_images" / first).write_bytes(b"")
    build = ["build", f"{CASSAVA}/16px", "--source", source, "--data-dir", tmp_path / "data"]
    run = run_scd(*build)
    assert (run.code, run.stdout) == (1, "")
    assert run.stderr.startswith("error: ") and first in run.stderr
    run = run_scd(*build, "--skip-bad", "--exclude", second, "--json")
    assert run.code == 0
    assert run.stderr.startswith("warning: ") and first in run.stderr
    assert sum(json.loads(run.stdout)[0]["examples"].values()) == 31


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["build", "cassava"], 2, f"Did you mean {CASSAVA}?"),
        (["build", f"{CASSAVA}/big"], 2, "is not a valid config"),
        (["build", f"{CASSAVA}:2.0.0"], 2, "builds version 1.0.0"),
        (["build", CASSAVA, "--num-folds", "1"], 2, "--num-folds"),
        (["build", CASSAVA, HUBMAP, "--exclude", "1"], 2, "each on its own"),
        (["build", CASSAVA, "--source", "no/such/place"], 1, "does not exist"),
        (["build", CASSAVA, "--source", __file__], 1, "is text, not a zip"),
        (["verify", SARTORIUS], 1, f"scd build {SARTORIUS}/original"),
        (["verify", "../x"], 2, "NAME[/CONFIG]"),
    ],
)
def test_a_mistake_gets_a_message(arguments, code, message, run_scd, tmp_path):
    run = run_scd(*arguments, "--data-dir", tmp_path)
    assert (run.code, run.stdout) == (code, "")
    assert message in run.stderr
    assert not list(tmp_path.iterdir())


def test_the_demo_runs_twice_and_keeps_to_its_folder(run_scd, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first, second = run_scd("demo"), run_scd("demo")
    assert (first.code, first.stderr, first.stdout) == (0, "", second.stdout)
    assert "image (8, 256, 256, 1), mask (8, 256, 256, 1)" in first.stdout
    assert [path.name for path in tmp_path.iterdir()] == ["scd-demo"]
    assert len(Image.open("scd-demo/demo.png").getcolors(1 << 24)) > 1000
    assert all(scd.verify(f"{name}/256px", "scd-demo/data").ok for name in NAMES)
