import subprocess
import sys
import types

import numpy as np
import pytest
import tensorflow as tf

import sartorius_cassava_datasets as scd
from tests.helpers import IMPORT_TENSORFLOW
from tests.pipeline import device_checks
from tests.pipeline.batches import CASSAVA, take

SAFE = {tf.uint8, tf.int32, tf.float32, tf.bfloat16, tf.bool}


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("cassava_leaf_disease/original", (150, 200, 3)),
        ("cassava_leaf_disease/original_raw", (150, 200, 3)),
        ("sartorius_cells/64px_raw", (64, 64, 1)),
        ("hubmap_organs/original_raw", (96, 128, 3)),
    ],
)
@pytest.mark.filterwarnings("ignore:Left out .* without a target")
def test_every_split_gives_static_batches_without_any_settings(prepare, ramps, name, shape):
    data_dir = ramps if name.startswith("cassava") else prepare(name)
    for pipeline in (scd.train_dataset, scd.eval_dataset):
        dataset = pipeline(name, batch_size=35, split="all", data_dir=data_dir)
        [batch] = take(dataset, 1)
        assert batch["image"].shape == (35, *shape)
        assert 0 <= batch["image"].min() < batch["image"].max() <= 1
        for key, spec in dataset.element_spec.items():
            assert spec.shape.as_list() == list(batch[key].shape) and spec.dtype in SAFE


@pytest.fixture(scope="module")
def device_report(data_dir):
    """Devices are fixed when a library starts, so these checks share one new process."""
    program = f"import runpy; runpy.run_module({device_checks.__name__!r}, run_name='__main__')"
    command = [sys.executable, "-c", IMPORT_TENSORFLOW + program, data_dir]
    root = device_checks.REPOSITORY
    return subprocess.run(command, cwd=root, capture_output=True, text=True, timeout=600)


@pytest.mark.parametrize("check", [check.__name__ for check in device_checks.CHECKS])
def test_on_simulated_devices(device_report, check):
    assert f"passed {check}" in device_report.stdout, device_report.stderr[-3000:]


@pytest.mark.parametrize("pipeline", ["train_dataset", "eval_dataset"])
@pytest.mark.parametrize(
    ("backend", "expected"),
    [("jax", ["hide"]), ("torch", ["hide"]), ("tensorflow", ["grow a", "grow b"])],
)
def test_tensorflow_never_reserves_a_gpu_and_keeps_it_for_its_own_models(
    monkeypatch, pipeline, backend, expected
):
    calls = []
    config = types.SimpleNamespace(backend=lambda: backend)
    monkeypatch.setitem(sys.modules, "keras", types.SimpleNamespace(config=config))
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: ["a", "b"])
    monkeypatch.setattr(tf.config, "get_logical_device_configuration", lambda gpu: None)
    monkeypatch.setattr(tf.config, "set_visible_devices", lambda gpus, kind: calls.append("hide"))
    monkeypatch.setattr(
        tf.config.experimental, "set_memory_growth", lambda gpu, on: calls.append(f"grow {gpu}")
    )
    # The call fails at its first check, so the devices were set before any operation ran.
    with pytest.raises(ValueError, match="batch_size"):
        getattr(scd, pipeline)(CASSAVA, batch_size=0)
    assert calls == expected


def test_a_tensorflow_that_has_started_is_left_as_it_is(monkeypatch, data_dir):
    def refuse(*arguments):
        raise RuntimeError("Physical devices cannot be modified after being initialized")

    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: ["a"])
    monkeypatch.setattr(tf.config, "get_logical_device_configuration", refuse)
    monkeypatch.setattr(tf.config, "set_visible_devices", refuse)
    assert len(scd.eval_dataset(CASSAVA, batch_size=100, data_dir=data_dir)) == 1


@pytest.mark.parametrize(("hosts", "expected"), [(1, [[0, 1], [2, 3]]), (2, [[0, 1, 2, 3]] * 2)])
def test_tf_distribute_splits_a_global_batch_and_leaves_a_hosts_share_whole(
    data_dir, hosts, expected
):
    # What a multi-worker strategy applies to each worker's copy of a dataset.
    from tensorflow.python.distribute.input_ops import auto_shard_dataset

    dataset = scd.train_dataset(
        CASSAVA, batch_size=4 * hosts, data_dir=data_dir, host=scd.Host(0, hosts)
    )
    whole = take(dataset, 1)[0]["index"]
    for worker, places in enumerate(expected):
        part = auto_shard_dataset(dataset.rebatch(len(places)), 2, worker, num_replicas_in_sync=2)
        np.testing.assert_array_equal(take(part, 1)[0]["index"], whole[places])
