"""What a message tells the user to type, runs."""

import ast
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
import typer

import sartorius_cassava_datasets as scd
from sartorius_cassava_datasets import cli
from tests.creation.making import block, runs_text, save, write_rows

IDS = [f"a{number}" for number in range(10)]
COMMANDS = typer.main.get_command(cli.app).commands
# Beam's and timm's flags, and a variable of the report's style sheet.
FOREIGN_FLAGS = {"--runner", "--flag", "--class-map", "--a", "--b", "--share"}


def texts_of_the_package():
    for path in Path(scd.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                yield f"{path.name}:{node.lineno}", node.value


def flags_of(command):
    return {flag for option in command.params for flag in (*option.opts, *option.secondary_opts)}


def test_every_command_and_flag_that_a_message_names_exists():
    every_flag = set().union(*map(flags_of, COMMANDS.values())) | FOREIGN_FLAGS
    unknown = []
    for place, text in texts_of_the_package():
        flags = re.findall(r"(?<![\w(-])--[a-z][a-z0-9-]*", text)
        unknown += [(place, flag) for flag in flags if flag not in every_flag]
        for name, rest in re.findall(r"`scd ([a-z][a-z-]*)([^`]*)`", text):
            known = flags_of(COMMANDS[name]) if name in COMMANDS else set()
            unknown += [(place, name)] if name not in COMMANDS else []
            unknown += [
                (place, flag) for flag in re.findall(r"--[a-z0-9-]+", rest) if flag not in known
            ]
    assert not unknown


def pictures(folder, ids=IDS):
    for image_id in ids:
        save(folder / f"{image_id}.png")


def class_folders(top):
    pictures(top / "images/cat", IDS[:5])
    pictures(top / "images/dog", IDS[5:])
    return ["--images", "images"]


def images_and_masks(top):
    pictures(top / "all/images")
    for number, image_id in enumerate(IDS):
        save(top / f"all/masks/{image_id}.png", block(number) * 255)
    return ["--images", "all"]


def with_table(header, cells, count=10):
    def draw(top):
        pictures(top / "images")
        rows = [[image_id, *cells(n)] for n, image_id in enumerate(IDS[:count])]
        write_rows(top / "my table.csv", ["id", *header], rows)
        return ["--images", "images", "--table", "my table.csv"]

    return draw


SOURCES = {
    "class folders": class_folders,
    "images and masks": images_and_masks,
    "labels": with_table(["label"], lambda n: ["ab"[n % 2]]),
    "three patients": with_table(["label", "patient_id"], lambda n: [n % 2, f"p{n % 3}"]),
    "values": with_table(["weight"], lambda n: [n + 0.5]),
    "labels between bars": with_table(["tags"], lambda n: [["a|b", "a", "b|c"][n % 3]]),
    "runs": with_table(["rle"], lambda n: [runs_text(block(n), "rows")]),
    "defects only": with_table(["rle"], lambda n: [runs_text(block(n), "rows")], count=6),
}


@pytest.fixture
def top(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def suggested(text):
    return [shlex.split(line) for line in re.findall(r"(?:^ +|: )scd (.+)$", text, re.M)]


@pytest.mark.parametrize("draw", SOURCES.values(), ids=SOURCES)
def test_the_suggested_create_runs(draw, top, run_scd):
    (command,) = suggested(run_scd("create", "mine", *draw(top), "--data-dir", "my data").stdout)
    run = run_scd(*command)
    assert run.code == 0, run.stderr
    assert len(scd.to_frame("mine", "my data")) == 10
    assert ("--mask-files" in command) == (draw is images_and_masks)


@pytest.mark.parametrize("missing", [IDS, IDS[:1]], ids=["every image", "one image"])
def test_no_create_is_suggested_for_a_table_that_misses_its_images(missing, top, run_scd):
    arguments = SOURCES["labels"](top)
    for image_id in missing:
        (top / f"images/{image_id}.png").rename(top / f"images/{image_id}_green.png")
    run = run_scd("create", "mine", *arguments)
    assert "a0" in run.stdout
    assert not suggested(run.stdout)


def test_the_suggested_build_prepares_what_was_missing(top, run_scd):
    run_scd("create", "mine", *class_folders(top), "--label-folders", "--data-dir", "my data")
    verify = ["verify", "mine/8px", "--data-dir", "my data"]
    (command,) = suggested(run_scd(*verify).stderr)
    assert run_scd(*command).code == run_scd(*verify).code == 0


@pytest.mark.parametrize("faulty", [1, 8])
def test_skip_bad_is_suggested_only_where_it_leaves_enough(faulty, top, run_scd):
    images_and_masks(top)
    for image_id in IDS[:faulty]:
        save(top / f"all/masks/{image_id}.png", np.zeros((4, 4), np.uint8))
    create = ["create", "mine", "--images", "all/images", "--mask-files", "all/masks"]
    create += ["--data-dir", "data"]
    is_suggested = "--skip-bad" in run_scd(*create).stderr
    assert is_suggested == (run_scd(*create, "--skip-bad").code == 0) == (faulty == 1)


@pytest.mark.parametrize(("plots", "remedy"), [(1, "--no-group"), (3, "--num-folds 3")])
def test_the_remedy_for_too_few_groups_works(plots, remedy, top, run_scd):
    source = with_table(["label", "plot"], lambda n: [n % 2, n % plots])(top)
    create = ["create", "mine", *source, "--label", "label", "--data-dir", "data"]
    assert remedy in run_scd(*create, "--group", "plot").stderr
    group = ["--group", "plot"] if plots > 1 else []
    assert run_scd(*create, *group, *remedy.split()).code == 0
