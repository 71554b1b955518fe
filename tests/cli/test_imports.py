"""Following the refusal for a task whose file is not imported."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.creation.making import write_rows
from tests.tasks.conftest import keypoints  # noqa: F401

EXAMPLES = Path(__file__).parents[2] / "examples"
NAME = "faces/48x96px"
COMMANDS = {
    "show": ["show", NAME, "--out", "{top}/sheet.png"],
    "report": ["report", NAME, "--no-wide-search"],
    "score": ["score", NAME, "{top}/points.csv"],
    "compare": ["compare", NAME, "{top}/points.csv", "{top}/points.csv", "--resamples", "100"],
    "diff": ["diff", NAME, NAME],
    "export": ["export", NAME, "--layout", "folders", "--out", "{top}/exported"],
}


@pytest.fixture(scope="module")
def top(keypoints, tmp_path_factory):  # noqa: F811
    top = tmp_path_factory.mktemp("faces")
    places = keypoints.draw_faces(top / "source", count=10)
    keypoints.Faces(data_dir=top, config="48x96px", source=top / "source").download_and_prepare()
    rows = [[image_id, " ".join(["0.5"] * 6)] for image_id in places]
    write_rows(top / "points.csv", ["image_id", "prediction"], rows)
    return top


@pytest.mark.parametrize("command", COMMANDS.values(), ids=COMMANDS)
def test_the_suggested_import_lets_a_command_run(command, top):
    def run(*options):
        # In a new process, since this one has imported the task.
        program = [sys.executable, "-c", "from sartorius_cassava_datasets.cli import main; main()"]
        arguments = [word.format(top=top) for word in command]
        return subprocess.run(
            [*program, *arguments, "--data-dir", top, *options],
            cwd=EXAMPLES,
            capture_output=True,
            text=True,
        )

    refused = run()
    assert refused.returncode == 2
    advice = re.search(r"pass (--imports) (\S+)\.$", refused.stderr, re.M)
    followed = run(*advice.groups())
    if command[0] == "export":  # The task is found, and the example's has no export.
        assert "scd export" in followed.stderr and "not imported" not in followed.stderr
    else:
        assert followed.returncode == 0, followed.stderr
