"""Run by test_devices.py in a process of its own, with 8 JAX devices and 2 logical CPUs."""

import pathlib
import sys
import traceback

import numpy as np
import tensorflow as tf

import sartorius_cassava_datasets as scd
from tests.pipeline.batches import CASSAVA, HUBMAP, SARTORIUS, indexes

REPOSITORY = pathlib.Path(__file__).parents[2]
KINDS = [
    (CASSAVA, {"dtype": "bfloat16", "mixup": 1, "cutmix": 1, "balance": "weights"}),
    (SARTORIUS, {"rgb": True, "targets": ("mask", "instance_map", "instances", "label")}),
    (HUBMAP, {"scaling": "none", "crop_size": 8}),
]


def every_kind_of_batch_passes_through_xla_and_over_8_jax_devices(data_dir):
    import jax

    mesh = jax.sharding.Mesh(np.array(jax.devices("cpu")), ("rows",))
    sharding = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("rows"))

    def totals(batch):
        return {key: tf.reduce_sum(tf.cast(value, tf.float32)) for key, value in batch.items()}

    for name, fields in KINDS:
        preprocess = scd.Preprocess(image_size=16, **fields)
        for pipeline in (scd.train_dataset, scd.eval_dataset):
            dataset = pipeline(name, batch_size=16, data_dir=data_dir, preprocess=preprocess)
            assert all(spec.shape.is_fully_defined() for spec in dataset.element_spec.values())
            batch = next(iter(dataset))
            compiled = tf.function(totals, [dataset.element_spec], False, jit_compile=True)(batch)
            for key, tensor in batch.items():
                value = tensor.numpy()
                np.testing.assert_allclose(compiled[key], value.astype(float).sum(), rtol=1e-4)
                placed = jax.make_array_from_process_local_data(sharding, value)
                assert [len(shard.data) for shard in placed.addressable_shards] == [2] * 8
                assert placed.dtype == value.dtype and np.array_equal(placed, value)


def a_mirrored_strategy_sees_every_example_once(data_dir):
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    arguments = {"batch_size": 4, "split": "train[:9]", "data_dir": data_dir}

    def for_one_replica(pipeline):
        def make(context):
            batches = pipeline(CASSAVA, host=scd.Host.from_input_context(context), **arguments)
            return batches.rebatch(context.get_per_replica_batch_size(4), drop_remainder=True)

        return strategy.distribute_datasets_from_function(make)

    for dataset in (
        strategy.experimental_distribute_dataset(scd.eval_dataset(CASSAVA, **arguments)),
        for_one_replica(scd.eval_dataset),
        for_one_replica(scd.train_dataset),
    ):
        steps = [step["index"].values for _, step in zip(range(3), dataset, strict=False)]
        assert np.shape(steps) == (3, 2, 2)
        assert sorted(np.ravel(steps)[:9]) == sorted(indexes(CASSAVA, data_dir, "train[:9]"))


CHECKS = [
    every_kind_of_batch_passes_through_xla_and_over_8_jax_devices,
    a_mirrored_strategy_sees_every_example_once,
]

if __name__ == "__main__":
    import jax

    jax.config.update("jax_num_cpu_devices", 8)
    [cpu] = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    for check in CHECKS:
        try:
            check(sys.argv[1])
            print("passed", check.__name__)
        except Exception:
            traceback.print_exc()
