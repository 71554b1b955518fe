import pytest
import tensorflow_datasets as tfds

import sartorius_cassava_datasets as scd
from sartorius_cassava_datasets.builder import encoding
from tests.helpers import CASSAVA, SARTORIUS, manifest_of

beam = pytest.importorskip("apache_beam", reason="the [beam] extra is not installed")

RUNNER = "apache_beam.runners.portability.fn_api_runner.FnApiRunner"


def test_two_worker_processes_build_what_threads_build(
    prepare, dummy_data, tmp_path, run_scd, monkeypatch
):
    name = f"{SARTORIUS}/32px"
    local = f"{prepare(name)}/{name}/1.0.0"
    # The work must happen in other processes, which import the package afresh.
    monkeypatch.delattr(encoding, "load_pixels")
    flags = f"--runner={RUNNER} --direct_num_workers=2 --direct_running_mode=multi_processing"
    run = run_scd(
        "build", name, "--source", dummy_data, "--data-dir", tmp_path, "--beam-options", flags
    )
    assert run.code == 0, run.stderr
    assert manifest_of(tmp_path / name / "1.0.0") == manifest_of(local)
    assert scd.verify(name, tmp_path).ok


def test_a_download_config_with_a_runner_builds_on_it_and_reports_faults(download, tmp_path):
    from apache_beam.runners.portability.fn_api_runner import FnApiRunner

    class CountingRunner(FnApiRunner):
        runs = 0

        def run_pipeline(self, *arguments):
            CountingRunner.runs += 1
            return super().run_pipeline(*arguments)

    source = download(CASSAVA)
    next((source / "train_images").iterdir()).write_bytes(b"")
    config = tfds.download.DownloadConfig(beam_runner=CountingRunner(), manual_dir=source)
    builder = tfds.builder(f"{CASSAVA}/16px", data_dir=tmp_path, skip_bad=True)
    with pytest.warns(scd.DataWarning, match="the file is empty"):
        builder.download_and_prepare(download_config=config)
    assert (CountingRunner.runs, builder.info.splits.total_num_examples) == (2, 32)
