"""Following the refusal for a task whose file is not imported."""

import json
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


# This process has imported the task. So a new one imports the package, and forks for each run.
SERVER = """
import gc, json, os, sys
gc.disable()
from sartorius_cassava_datasets.cli import main
gc.freeze()  # Or each child would pass over all that is imported, as it exits.
for line in sys.stdin:
    arguments, log = json.loads(line)
    if not (child := os.fork()):
        os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 2)
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        main(arguments)
        sys.exit()
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""


@pytest.fixture(scope="module")
def run_apart(top):
    """Runs a command in a process of its own, and gives its exit code and its stderr."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", SERVER], cwd=EXAMPLES, **pipes) as server:

        def run(*words):
            arguments = [*(word.format(top=top) for word in words), "--data-dir", str(top)]
            print(json.dumps([arguments, str(top / "stderr")]), file=server.stdin, flush=True)
            return int(server.stdout.readline()), (top / "stderr").read_text()

        yield run


@pytest.mark.parametrize("command", COMMANDS.values(), ids=COMMANDS)
def test_the_suggested_import_lets_a_command_run(command, run_apart):
    code, errors = run_apart(*command)
    assert code == 2
    advice = re.search(r"pass (--imports) (\S+)\.$", errors, re.M)
    code, errors = run_apart(*command, *advice.groups())
    if command[0] == "export":  # The task is found, and the example's has no export.
        assert "scd export" in errors and "not imported" not in errors
    else:
        assert code == 0, errors
