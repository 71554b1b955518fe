"""The guide and the README run, the reference is complete, and no link is broken."""

import re
import shlex
from pathlib import Path

import pytest
import tensorflow_datasets as tfds
import typer

import sartorius_cassava_datasets as scd
from sartorius_cassava_datasets import cli, pictures, reports
from tests.helpers import read_csv

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
REFERENCE = (ROOT / "docs/reference.md").read_text()
CODE_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.S | re.M)


def prose(page):
    return CODE_BLOCK.sub("", page.read_text())


def anchors(page):
    """The anchors that GitHub gives a page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_guide_and_the_readme_run(tmp_path, monkeypatch, run_scd):
    """One test, so that both pages share the demo's downloads."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tfds.core.constants, "DATA_DIR", str(tmp_path / "data"))

    def check_submission():
        (sample,) = tmp_path.glob("scd-demo/downloads/cassava*/sample_submission.csv")
        ids = [row["image_id"] for row in read_csv("submission.csv")]
        assert ids == [row["image_id"] for row in read_csv(sample)]
        Path("submission.csv").unlink()

    variables = {}
    for language, code in CODE_BLOCK.findall((ROOT / "docs/guide.md").read_text()):
        if language == "python":
            exec(code, variables)
        else:
            for command in code.splitlines():
                run = run_scd(*shlex.split(command.removeprefix("scd ")))
                assert run.code == 0, run.stderr
    check_submission()

    blocks = CODE_BLOCK.findall((ROOT / "README.md").read_text())
    (example,) = [code for language, code in blocks if language == "python"]
    exec(example, {})
    check_submission()


@pytest.mark.parametrize(
    ("prefix", "module"), [("scd", scd), ("pictures", pictures), ("reports", reports)]
)
def test_the_reference_has_every_public_name(prefix, module):
    assert [name for name in module.__all__ if f"`{prefix}.{name}`" not in REFERENCE] == []


def test_the_reference_has_every_command():
    listed = re.findall(r"^\| \[`scd ([\w-]+)", REFERENCE, re.M)
    assert sorted(listed) == sorted(typer.main.get_command(cli.app).commands)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_no_link_is_broken(page):
    broken = []
    for link in re.findall(r"\]\(([^)\s]+)\)", prose(page)):
        if "://" in link:
            continue
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []
