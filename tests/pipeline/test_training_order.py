import collections
import shutil

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_datasets as tfds
from sklearn.utils.class_weight import compute_class_weight

import sartorius_cassava_datasets as scd
from sartorius_cassava_datasets.pipeline.graph import reading
from sartorius_cassava_datasets.store.prepared import open_prepared
from tests.pipeline.batches import (
    CASSAVA,
    SARTORIUS,
    assert_same_batches,
    indexes,
    joined,
    stored,
    take,
)

TINY = scd.Preprocess(image_size=8)
RAMPS = "cassava_leaf_disease/original_fold0"


def add_noise(example, seed):
    noise = tf.random.stateless_normal(example["image"].shape, seed)
    return {**example, "image": example["image"] + noise}


EVERYTHING = scd.Preprocess(
    image_size=16, color_jitter=0.3, mixup=0.4, cutmix=1, balance="sampling", hook=add_noise
)


def test_every_epoch_holds_each_example_once_in_a_new_and_even_order(data_dir):
    expected = sorted(indexes(CASSAVA, data_dir, "train"))
    count = len(expected)
    dataset = scd.train_dataset(CASSAVA, batch_size=count, data_dir=data_dir, preprocess=TINY)
    epochs = np.array([batch["index"] for batch in take(dataset, 60)])
    assert dataset.cardinality() == tf.data.INFINITE_CARDINALITY
    assert (np.sort(epochs) == expected).all()
    assert len({tuple(epoch) for epoch in epochs}) == 60
    # Under a perfect shuffle, an example's mean place has a standard error of 0.037 of an epoch.
    mean_places = np.argsort(epochs).mean(axis=0) / (count - 1)
    assert np.abs(mean_places - 0.5).max() < 0.15


def test_a_split_larger_than_the_buffer_still_mixes_its_shards(ramps, monkeypatch):
    monkeypatch.setattr(reading, "SHUFFLE_BYTES", 1)
    train = open_prepared(RAMPS, ramps).rows("train")
    dataset = scd.train_dataset(RAMPS, batch_size=len(train), data_dir=ramps, preprocess=TINY)
    epochs = np.array([batch["index"] for batch in take(dataset, 20)])
    assert (np.sort(epochs) == sorted(row.index for row in train)).all()
    assert len({tuple(epoch) for epoch in epochs}) == 20
    fold_of = {row.index: row.split for row in train}
    assert np.mean([len({fold_of[index] for index in epoch[:6]}) for epoch in epochs]) > 3


def test_hosts_keep_to_their_own_examples_epoch_after_epoch(ramps):
    split = "train[3:]+validation[:2]"
    seen = []
    for index in range(3):
        host = tf.distribute.InputContext(3, index)
        dataset = scd.train_dataset(
            RAMPS, batch_size=12, split=split, data_dir=ramps, preprocess=TINY, host=host
        )
        assert dataset.element_spec["index"].shape == [4]
        seen += set(joined(dataset, 10)["index"])
    assert sorted(seen) == sorted(indexes(RAMPS, ramps, split))


@pytest.mark.parametrize(
    ("name", "preprocess", "starts"),
    [(CASSAVA, EVERYTHING, [1, 2, 3, 4, 7]), (SARTORIUS, scd.Preprocess(crop_size=24), [5])],
    ids=["mixed and balanced", "segmentation"],
)
def test_start_step_resumes_bit_for_bit(data_dir, name, preprocess, starts):
    def run(start):
        arguments = {"data_dir": data_dir, "preprocess": preprocess, "host": scd.Host(1, 2)}
        return take(scd.train_dataset(name, batch_size=8, start_step=start, **arguments), 9 - start)

    whole = run(0)
    for start in starts:
        assert_same_batches(run(start), whole[start:])


def test_resuming_far_ahead_neither_replays_epochs_nor_preprocesses_what_it_skips(data_dir):
    positions = []

    def record_position(example, seed):
        with tf.control_dependencies([tf.numpy_function(positions.append, [seed[1]], [])]):
            return {**example, "index": tf.identity(example["index"])}

    preprocess = scd.Preprocess(image_size=8, hook=record_position)
    start = 10**12 + 3
    dataset = scd.train_dataset(
        CASSAVA, batch_size=5, data_dir=data_dir, preprocess=preprocess, start_step=start
    )
    take(dataset, 1)
    assert min(positions) == 5 * start


def test_one_seed_gives_the_same_batches_on_any_cores_and_any_global_seed(ramps, monkeypatch):
    def run(threads, global_seed, seed):
        monkeypatch.setattr(reading, "usable_cores", lambda: threads)
        tf.random.set_seed(global_seed)
        options = tf.data.Options()
        options.threading.private_threadpool_size = threads
        options.autotune.cpu_budget = threads
        dataset = scd.train_dataset(
            RAMPS, batch_size=8, data_dir=ramps, preprocess=EVERYTHING, seed=seed
        )
        return take(dataset.with_options(options), 8)

    first = run(1, 11, seed=3)
    assert_same_batches(run(9, None, seed=3), first)
    assert not np.array_equal(run(1, None, seed=4)[0]["index"], first[0]["index"])


def test_a_pipeline_leaves_the_global_seed_alone(data_dir):
    tf.random.set_seed(5)
    expected = tf.random.uniform([3]).numpy()
    tf.random.set_seed(5)
    scd.train_dataset(CASSAVA, batch_size=2, data_dir=data_dir, preprocess=TINY)
    np.testing.assert_array_equal(tf.random.uniform([3]), expected)
    tf.random.set_seed(None)


def test_balanced_sampling_evens_each_epoch_and_reaches_every_example(data_dir):
    train = indexes(CASSAVA, data_dir, "train")
    preprocess = scd.Preprocess(image_size=8, balance="sampling")
    dataset = scd.train_dataset(
        CASSAVA, batch_size=len(train), data_dir=data_dir, preprocess=preprocess
    )
    epochs = take(dataset, 30)
    for epoch in epochs:
        assert np.ptp(np.bincount(epoch["label"], minlength=5)) <= 1
    assert collections.Counter(np.ravel([epoch["index"] for epoch in epochs])).keys() == set(train)


def test_class_weights_match_scikit_learn_and_reach_the_batches(data_dir):
    examples = stored(CASSAVA, data_dir)
    labels = [examples[index]["label"] for index in indexes(CASSAVA, data_dir, "train")]
    expected = compute_class_weight("balanced", classes=np.arange(5), y=np.array(labels))
    assert scd.class_weights(CASSAVA, data_dir=data_dir) == pytest.approx(dict(enumerate(expected)))
    only = scd.class_weights(CASSAVA, split="train[:1]", data_dir=data_dir)
    assert only == {label: float(label == labels[0]) for label in range(5)}

    preprocess = scd.Preprocess(image_size=8, balance="weights")
    dataset = scd.train_dataset(
        CASSAVA, batch_size=24, data_dir=data_dir, preprocess=preprocess, as_supervised=True
    )
    [(_, label, weight)] = take(dataset, 1)
    np.testing.assert_allclose(weight, expected[label], rtol=1e-6)


def test_steps_per_epoch_counts_whole_batches(data_dir):
    def steps(batch_size):
        return scd.steps_per_epoch(
            CASSAVA, batch_size=batch_size, split="train+validation", data_dir=data_dir
        )

    assert [steps(1), steps(7), steps(30), steps(31)] == [30, 4, 1, 1]


@pytest.mark.parametrize("damage", ["a flipped bit", "a lost record"])
@pytest.mark.parametrize("cache_bytes", [0, None], ids=["read through", "read by offset"])
def test_a_damaged_shard_stops_training(data_dir, tmp_path, damage, cache_bytes):
    prepared = open_prepared(CASSAVA, data_dir)
    copy = shutil.copytree(prepared.path, tmp_path / prepared.path.relative_to(data_dir))
    dataset = scd.train_dataset(
        CASSAVA, batch_size=30, data_dir=tmp_path, preprocess=TINY, cache_bytes=cache_bytes
    )
    shard = prepared.splits["train"][0]
    data = bytearray((copy / shard.file).read_bytes())
    if damage == "a flipped bit":
        data[100] ^= 1
    else:
        del data[shard.offsets[-1] :]
    (copy / shard.file).write_bytes(data)
    error = tf.errors.DataLossError if "bit" in damage else tf.errors.FailedPreconditionError
    with pytest.raises(error):
        take(dataset, 1)


def test_an_even_split_of_tfds_is_taken_as_it_is(data_dir):
    split = tfds.even_splits("train", 3)[1]
    plain = tfds.load(CASSAVA, split=split, data_dir=data_dir)
    expected = {example["index"] for example in plain.as_numpy_iterator()}
    dataset = scd.train_dataset(CASSAVA, batch_size=30, split=split, data_dir=data_dir)
    assert set(joined(dataset, 1)["index"]) == expected


def test_the_largest_start_step_works_and_a_larger_one_is_refused(data_dir):
    def run(start, steps):
        arguments = {"data_dir": data_dir, "preprocess": EVERYTHING, "start_step": start}
        return take(scd.train_dataset(CASSAVA, batch_size=4, **arguments), steps)

    assert_same_batches(run(2**60, 1), run(2**60 - 1, 2)[1:])
    with pytest.raises(scd.UsageError, match="start_step is too large"):
        run(2**60 + 1, 1)


def test_a_new_iterator_continues_from_a_checkpoint_of_any_step(data_dir, tmp_path):
    dataset = scd.train_dataset(CASSAVA, batch_size=10, data_dir=data_dir, preprocess=EVERYTHING)
    whole, running = take(dataset, 9), dataset.as_numpy_iterator()
    for step in range(6):
        saved = tf.train.Checkpoint(batches=running).save(tmp_path / str(step))
        resumed = dataset.as_numpy_iterator()
        tf.train.Checkpoint(batches=resumed).restore(saved)
        assert_same_batches([next(resumed) for _ in range(3)], whole[step : step + 3])
        next(running)
