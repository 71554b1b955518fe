"""Fixtures that the whole suite shares."""

import os

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# Idle threads would spin on the core that the other worker needs.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
os.environ.setdefault("OMP_WAIT_POLICY", "passive")

import dataclasses
import functools
import gc
import shutil
from pathlib import Path

import pytest
import typer.main

import sartorius_cassava_datasets as scd
from sartorius_cassava_datasets import cli
from sartorius_cassava_datasets.datasets import COMPETITIONS
from tests.store import (
    ram_bucket,  # noqa: F401 (It registers ram://.)
    s3_server,
)

DUMMY_DATA = Path(__file__).parent.parent / "dummy_data"


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Hides imported libraries from the garbage collector: a pass over them takes a second."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(20_000)
        gc.enable()


@pytest.fixture(scope="session", autouse=True)
def _no_wait_for_the_disk():
    """No test cuts the power, and those of durability watch the calls themselves."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", lambda descriptor: None)
        yield


@pytest.fixture(scope="session", autouse=True)
def _one_command_line():
    """Typer would make every command and option anew for each run."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(typer.main, "get_command", functools.cache(typer.main.get_command))
        yield


@pytest.fixture(scope="session")
def seaweedfs(tmp_path_factory):
    if not (weed := shutil.which("weed")):
        pytest.skip("SeaweedFS's `weed` is not on the PATH; docs/development.md says how to get it")
    with s3_server.running(weed, tmp_path_factory.mktemp("seaweedfs")) as environment:
        yield environment


@pytest.fixture(scope="session", autouse=True)
def _seaweedfs_starts_early(request):
    """It holds back writes for its first 15 seconds, in which other tests can run."""
    if shutil.which("weed") and any("s3" in test.fixturenames for test in request.session.items):
        request.getfixturevalue("seaweedfs")


@pytest.fixture(scope="session")
def real_data():
    """The folder of real competition files."""
    if not os.environ.get("SCD_REAL_DATA"):
        pytest.skip("SCD_REAL_DATA does not name a folder of real competition files")
    return Path(os.environ["SCD_REAL_DATA"]).resolve()


@pytest.fixture(scope="session")
def real_cells(real_data, tmp_path_factory):
    """A data_dir with the real `sartorius_cells/original`, for tests that only read it."""
    data_dir = tmp_path_factory.mktemp("real-cells")
    scd.build("sartorius_cells/original", source=real_data, data_dir=data_dir)
    return data_dir


@pytest.fixture(scope="session")
def dummy_data():
    return DUMMY_DATA


@pytest.fixture(scope="session")
def prepare(tmp_path_factory):
    """Builds configs from dummy_data, once each, and returns their shared data_dir."""
    data_dir = str(tmp_path_factory.mktemp("prepared"))

    def build(*names):
        scd.build(*names, source=DUMMY_DATA, data_dir=data_dir)
        return data_dir

    return build


@pytest.fixture
def download(tmp_path):
    """Gives a copy of a dataset's dummy download, which the test may change."""

    def copy(name):
        slug = COMPETITIONS[name].slug
        return Path(shutil.copytree(DUMMY_DATA / slug, tmp_path / "downloads" / slug))

    return copy


@dataclasses.dataclass
class Run:
    code: int
    stdout: str
    stderr: str


@pytest.fixture
def run_scd(capsys):
    """Runs the command line in this process."""

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit_info:
            cli.main([str(argument) for argument in arguments])
        return Run(exit_info.value.code or 0, *capsys.readouterr())

    return run
