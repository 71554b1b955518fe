"""The example of docs/builders.md runs, and so does the one that the first release documented."""

import re
from pathlib import Path

import pytest
import tensorflow_datasets as tfds

import sartorius_cassava_datasets as scd
from tests.builder.ordinary import picture
from tests.helpers import read_csv, splits_of, write_csv

HERE = Path(__file__).parent
BLOCKS = re.findall(
    r"```python\n(.*?)```", (HERE.parents[1] / "docs/builders.md").read_text(), re.S
)


@pytest.fixture
def paddy(tmp_path):
    folder = tmp_path / "paddy-download"
    for part in ("images", "test"):
        (folder / part).mkdir(parents=True)
    for number in range(23):
        picture(number).save(folder / ("images" if number < 20 else "test") / f"{number}.jpg")
    kinds = ["blast", "normal"]
    rows = [
        {"photo": f"{n}.jpg", "disease": kinds[n % 2], "plant": f"p{n // 2}"} for n in range(20)
    ]
    write_csv(folder / "train.csv", rows)
    return folder


def test_the_page_runs_from_top_to_bottom(paddy, tmp_path, monkeypatch, dummy_data, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tfds.core.constants, "DATA_DIR", str(tmp_path / "data"))
    exec("\n".join(BLOCKS), {"__name__": "__main__"})
    assert "accuracy" in capsys.readouterr().out
    assert [row["image_id"] for row in read_csv("submission.csv")] == ["20.jpg", "21.jpg", "22.jpg"]
    splits = splits_of(tmp_path / "data/paddy/64px/1.0.0")
    assert all(splits[f"{n}.jpg"] == splits[f"{n + 1}.jpg"] for n in range(0, 20, 2))
    scd.build("sick_cassava/16px", source=dummy_data)
    assert {e["label"] for e in scd.data_source("sick_cassava/16px", split="all")} == {
        -1,
        0,
        1,
        2,
        3,
    }


def test_scd_build_imports_a_file(paddy, tmp_path, run_scd):
    (tmp_path / "paddy.py").write_text(BLOCKS[0])
    arguments = ["build", "paddy/16px", "--source", paddy, "--data-dir", tmp_path / "data"]
    assert run_scd(*arguments).code == 2
    assert "fold4 4, test 3" in run_scd(*arguments, "--imports", tmp_path / "paddy.py").stdout
