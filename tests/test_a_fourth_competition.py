"""The example in docs/development.md is all that a new competition needs."""

import importlib
import re
from pathlib import Path

import tensorflow_datasets as tfds
from tensorflow_datasets.core import registered

import sartorius_cassava_datasets as scd
from sartorius_cassava_datasets.competitions import COMPETITIONS
from tests.helpers import read_csv, write_csv


def test_the_documented_example_builds_loads_and_reports(download, tmp_path, monkeypatch, run_scd):
    page = (Path(__file__).parents[1] / "docs/development.md").read_text()
    (tmp_path / "paddy").mkdir()
    (tmp_path / "paddy/builder.py").write_text(re.search(r"```python\n(.*?)```", page, re.S)[1])
    monkeypatch.syspath_prepend(tmp_path)
    source = download("cassava_leaf_disease")
    rows = read_csv(source / "train.csv")
    kinds = ["blast", "normal"]
    rows = [{"photo": row["image_id"], "disease": kinds[n % 2]} for n, row in enumerate(rows)]
    write_csv(source / "train.csv", rows)
    try:
        importlib.import_module("paddy.builder")
        options = {"data_dir": tmp_path, "builder_kwargs": {"source": source}}
        examples = tfds.load("paddy_disease/32px_fold0", split="validation", **options)
        assert sorted(int(example["label"]) for example in examples) == [0, 0, 0, 1, 1, 1]
        assert scd.verify("paddy_disease/32px", tmp_path).ok
        for command, out in [("show", "a.png"), ("report", "a.html")]:
            run = run_scd(
                command, "paddy_disease/32px", "--data-dir", tmp_path, "--out", tmp_path / out
            )
            assert run.code == 0, run.stderr
    finally:
        COMPETITIONS.pop("paddy_disease", None)
        registered._DATASET_REGISTRY.pop("paddy_disease", None)
