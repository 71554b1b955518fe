import pytest

import sartorius_cassava_datasets as scd
from tests.creation.making import save, write_rows


@pytest.fixture
def source(tmp_path, monkeypatch):
    """An empty download, which is the working directory."""
    (folder := tmp_path / "down[load]").mkdir()
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def data_dir(tmp_path):
    return tmp_path / "prepared"


@pytest.fixture
def create(source, data_dir):
    """`scd.create` of a dataset "things", by default from `train` and with two folds."""

    def call(target, name="things", **arguments):
        defaults = {"images": "train", "data_dir": data_dir, "num_folds": 2, "num_shards": 1}
        return scd.create(name, target=target, **defaults | arguments)

    return call


@pytest.fixture
def leaves(source):
    """Six labelled images and two test images. Gives the rows."""
    rows = [[f"leaf{number}", ("ill", "well")[number % 2]] for number in range(6)]
    for name, _ in rows:
        save(source / f"train/{name}.png")
    for name in ("new0", "new1"):
        save(source / f"test/{name}.png")
    write_rows(source / "train.csv", ["id", "state"], rows)
    return rows
