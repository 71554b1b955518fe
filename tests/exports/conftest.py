import itertools
import json

import pytest


@pytest.fixture
def export(run_scd, tmp_path):
    """Runs `scd export` into a new folder, and gives that folder and the summary."""
    numbers = itertools.count()

    def run(name, data_dir, layout, *flags):
        out = tmp_path / f"out{next(numbers)}"
        result = run_scd(
            "export",
            name,
            "--layout",
            layout,
            "--out",
            out,
            "--data-dir",
            data_dir,
            "--json",
            *flags,
        )
        assert result.code == 0, result.stderr
        summary = json.loads(result.stdout)
        assert summary == json.loads((out / "export.json").read_text())
        return out, summary

    return run
