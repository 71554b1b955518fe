"""The loader's order, place, threads and memory, alone and among other processes."""

import concurrent.futures
import gc
import itertools
import json
import os
import pickle
import shutil
import subprocess
import sys
import threading
import weakref

import numpy as np
import pytest

import sartorius_cassava_datasets as scd
from sartorius_cassava_datasets.io.paths import to_path
from sartorius_cassava_datasets.pipeline import memory
from sartorius_cassava_datasets.store.prepared import Prepared
from tests.pipeline.batches import CASSAVA, assert_same_batches, indexes
from tests.pipeline.loader_checks import first_rows

HEAVY = scd.Preprocess(24, color_jitter=0.2, mixup=0.4, cutmix=1, quarter_turns=True)


@pytest.fixture
def make(data_dir):
    def make(**arguments):
        arguments = {"batch_size": 5, "data_dir": data_dir, "preprocess": HEAVY, **arguments}
        return scd.train_loader(CASSAVA, **arguments)

    return make


def seen(batches):
    return [int(index) for batch in batches for index in batch["index"]]


def loader_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("scd-loader")]


def test_a_batch_depends_on_the_seed_and_the_step_alone(make):
    expected = [make(cache_bytes=0).batch(step) for step in (0, 1, 2, 3, 4, 5, 6, 7)]
    for workers in (0, 1, 5):
        loader = make(workers=workers)
        assert_same_batches([*loader, *loader], expected)
    assert_same_batches([loader.batch(5), loader.batch(2)], [expected[5], expected[2]])
    assert seen(make(seed=1)) != seen(expected[:4])
    assert make().batch(10**30)["image"].shape == (5, 24, 24, 3)


def test_each_pass_is_an_epoch_in_a_new_order_with_no_example_twice(make, data_dir):
    loader, train = make(), set(indexes(CASSAVA, data_dir, "train"))
    assert len(loader) == scd.steps_per_epoch(CASSAVA, batch_size=5, data_dir=data_dir) == 4
    epochs = [seen(loader) for _ in range(6)]
    assert all(len(set(epoch)) == len(epoch) == 20 for epoch in epochs)
    assert len(set(map(tuple, epochs))) == 6 and set().union(*epochs) == train
    next(iter(loader))
    assert seen(loader) == seen(map(loader.batch, range(28, 32)))
    assert sorted(seen(make(batch_size=2 * len(train)))) == sorted([*train] * 2)


@pytest.mark.parametrize("taken", [0, 3, 4, 6])
def test_resuming_is_exact(make, taken):
    loader = make()
    running = itertools.chain.from_iterable(itertools.repeat(loader))
    list(itertools.islice(running, taken))
    (resumed := make(workers=1)).load_state_dict(json.loads(json.dumps(loader.state_dict())))
    expected = list(itertools.islice(running, 8 - taken % 4))
    for other in (resumed, make(start_step=taken), pickle.loads(pickle.dumps(resumed))):
        assert_same_batches([*other, *other], expected)


def test_a_state_of_another_order_and_wrong_arguments_are_refused(make, data_dir):
    for arguments in ({"seed": 1}, {"batch_size": 6}, {"split": "train[:23]"}):
        with pytest.raises(scd.UsageError, match="start_step=0"):
            make(**arguments).load_state_dict(make().state_dict())
    for name, value in [
        ("workers", -1),
        ("cache_bytes", 0.5),
        ("channels_first", "no"),
        ("host", 1),
    ]:
        with pytest.raises(scd.UsageError, match=name):
            make(**{name: value})
    with pytest.raises(scd.UsageError, match="no step 9"):
        scd.eval_loader(CASSAVA, batch_size=5, data_dir=data_dir).batch(9)


def test_hosts_share_nothing_and_a_launched_rank_finds_its_own(make, data_dir, monkeypatch):
    loaders = [make(batch_size=6, host=scd.Host(n, 3)) for n in range(3)]
    hosts = [first_rows(loader, 20)["index"] for loader in loaders]
    assert {len(loader) for loader in loaders} == {4} and {len(rows) for rows in hosts} == {40}
    assert sorted(itertools.chain(*map(set, hosts))) == sorted(indexes(CASSAVA, data_dir, "train"))
    made_before_the_launch, whole = make(batch_size=6), seen(make(batch_size=6))
    monkeypatch.setenv("RANK", "2")
    monkeypatch.setenv("WORLD_SIZE", "3")
    assert seen(make(batch_size=6)) == seen(made_before_the_launch) == seen(loaders[2])
    assert seen(make(batch_size=6, host=scd.Host())) == whole


@pytest.mark.filterwarnings("ignore:.*(fork|worker processes|was reported)")
@pytest.mark.parametrize("persistent", [False, True])
def test_a_data_loaders_workers_give_each_epoch_once(data_dir, make, persistent):
    data = pytest.importorskip("torch.utils.data")
    loader, expected = make(), make()
    options = {"batch_size": None, "persistent_workers": persistent, "timeout": 60}
    batches = data.DataLoader(loader, num_workers=2, **options)
    assert len(batches) == 4
    for _ in range(2):
        assert_same_batches([{k: v.numpy() for k, v in b.items()} for b in batches], list(expected))
    if not persistent:
        assert seen(data.DataLoader(loader, num_workers=3, **options)) == seen(expected)
    assert loader.state_dict() == expected.state_dict()
    assert seen(loader) == seen(expected)


def test_keras_gets_the_next_epoch_in_each_of_its_own(make):
    keras = pytest.importorskip("keras")
    from keras.src.trainers.epoch_iterator import EpochIterator

    loader = make(as_supervised=True)
    assert isinstance(loader, keras.utils.PyDataset)
    epochs = EpochIterator(loader, shuffle=True)
    next(iter(epochs))  # As `fit` does, to build the model.
    epochs.reset()
    images = [batch[0] for _ in range(2) for *_, [batch] in epochs]
    np.testing.assert_equal(images, [loader.batch(step)[0] for step in range(8)])


def test_batches_that_are_kept_are_never_overwritten(make):
    loader = make(preprocess=scd.Preprocess(160))
    kept = [(row := b["image"][1:, 3], row.copy()) for b in itertools.islice(loader.repeat(), 20)]
    assert all(np.array_equal(*pair) for pair in kept)


def test_memory_is_used_again_only_when_no_part_of_its_batch_is_held():
    pool = memory.BufferPool()

    def make():
        return pool.empty((3, 500_001), np.dtype(np.float32))

    row = make()[1][2:]
    assert not np.shares_memory(row, second := make())
    address = row.ctypes.data - 4 * 500_003
    del row
    assert make().ctypes.data == address != second.ctypes.data and address % 64 == 0


def test_any_part_of_a_cache_spares_reading_and_changes_no_bit(make, monkeypatch):
    reads, read = [], Prepared.record_view
    monkeypatch.setattr(Prepared, "record_view", lambda *a: reads.append(1) or read(*a))
    runs, counts, image = [], [], 64 * 64 * 3
    for cache_bytes in (0, 15 * image, None):
        loader = make(batch_size=24, cache_bytes=cache_bytes, preprocess=scd.Preprocess(40))
        runs.append([loader.batch(0)])
        reads.clear()
        runs[-1] += [loader.batch(step) for step in range(1, 5)]
        counts.append(len(reads) / 4)
        assert_same_batches(runs[-1], runs[0])
        assert cache_bytes is None or loader._cache.bytes <= cache_bytes
    assert counts == [24, 12, 0]


def test_caches_without_a_size_share_one_budget_until_they_are_dropped(monkeypatch):
    monkeypatch.setattr(memory, "usable_memory", lambda: 4 * 35_000)
    monkeypatch.setattr(memory, "_SHARING", weakref.WeakValueDictionary())
    first, second, record = (
        memory.DecodedCache(None),
        memory.DecodedCache(None),
        {"a": np.zeros(1250)},
    )
    for key in range(2):
        first.add(key, record)
        second.add(key, record)
    assert first.get(1) and second.get(0) and not second.get(1)
    del first
    second.add(1, record)
    assert second.get(1)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "5")
    assert (memory.cache_budget(None), memory.cache_budget(9000)) == (7000, 9000)


@pytest.mark.parametrize(
    ("groups", "files"),
    [
        ("0::/job/step", {"job/step/memory.max": "max", "job/memory.max": "5000"}),
        ("3:cpu:/\n4:memory:/docker/abc", {"memory/memory.limit_in_bytes": "5000"}),
    ],
)
def test_a_containers_limit_counts(tmp_path, groups, files):
    unlimited = memory.usable_memory(tmp_path)
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {"proc/self/cgroup": groups, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert memory.usable_memory(tmp_path) == 5000 < unlimited


@pytest.mark.parametrize("damage", ["a changed byte", "a cut"])
def test_damage_after_the_first_epoch_is_caught_with_the_images_id(
    make, data_dir, tmp_path, damage
):
    folder = scd.open_prepared(CASSAVA, data_dir).path
    shutil.copytree(folder, tmp_path / os.path.relpath(folder, data_dir))
    prepared = scd.open_prepared(CASSAVA, tmp_path)
    loader = make(batch_size=24, data_dir=tmp_path, cache_bytes=0)
    shard, _ = prepared.places[seen(loader)[0], 0]
    with open(prepared.path / shard.file, "r+b") as file:
        file.seek(shard.size - 200)
        file.truncate() if damage == "a cut" else file.write(b"damage")
    image_id = prepared.examples[shard.indexes[-1]].image_id
    with pytest.raises(scd.DataError, match=f"{shard.file}.*{image_id}"):
        list(loader)
    assert not loader_threads()


def test_a_workers_error_keeps_its_type_and_names_the_image(make, data_dir):
    first = scd.open_prepared(CASSAVA, data_dir).examples[seen(make())[0]]
    with pytest.raises(ZeroDivisionError) as raised:
        list(make(transform=lambda image: 1 / 0))
    assert first.image_id in str(raised.value) and not loader_threads()


def test_an_abandoned_pass_leaves_no_thread_no_open_shard_and_no_cache(make, data_dir):
    gc.disable()  # It must not take the garbage collector.
    try:
        loader = make(workers=3)
        for _ in loader:
            assert loader_threads()
            break
        assert not loader_threads()
        if os.path.isdir("/proc/self/fd"):
            links = [os.path.realpath(f"/proc/self/fd/{n}") for n in os.listdir("/proc/self/fd")]
            assert not [link for link in links if link.startswith(str(data_dir))]
        cache = weakref.ref(loader._cache)
        del loader
        assert cache() is None
    finally:
        gc.enable()


def test_training_goes_on_when_python_has_closed_its_pools(make, monkeypatch):
    expected, batches = list(make()), iter(make(workers=1))
    first = next(batches)
    monkeypatch.setattr(concurrent.futures.thread, "_shutdown", True)
    assert_same_batches([first, *batches], expected)


def test_a_bucket_gives_the_same_batches(make, data_dir):
    folder, bucket = scd.open_prepared(CASSAVA, data_dir).path, to_path("ram://loader")
    for file in folder.iterdir():
        (target := bucket / os.path.relpath(file, data_dir)).parent.mkdir(
            parents=True, exist_ok=True
        )
        target.write_bytes(file.read_bytes())
    assert_same_batches(list(make(data_dir=bucket)), list(make()))


PROCESS = """
import gc, os, signal, sys, threading, cv2, numpy as np
cv2.setNumThreads(3)
import sartorius_cassava_datasets as scd
name, where, hooks = sys.argv[1], {"data_dir": sys.argv[2], "batch_size": 4}, list(gc.callbacks)
loader = scd.train_loader(name, preprocess=scd.Preprocess(400, mixup=1), workers=2, **where)
expected = [loader.batch(step)["image"] for step in range(len(loader))]

# A forked child goes on with the parent's pass, and starts one of its own.
next(batches := iter(loader))
if not (child := os.fork()):
    signal.alarm(60)
    same = np.array_equal([batch["image"] for batch in batches], expected[1:])
    sys.exit(not same or len(list(loader)) != len(expected))
assert np.array_equal([batch["image"] for batch in batches], expected[1:])
assert os.waitpid(child, 0)[1] == 0

# Ctrl-C comes while the caller waits for a worker.
signal.signal(signal.SIGINT, signal.default_int_handler)
once = threading.Lock()
def interrupt(image):
    if once.acquire(blocking=False):
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
    return {"image": image}
try:
    for _ in scd.train_loader(name, transform=interrupt, **where).repeat():
        pass
except KeyboardInterrupt:
    pass
for thread in threading.enumerate():
    if thread.name.startswith("scd-loader"):
        thread.join(30)
        assert not thread.is_alive()

assert len(list(scd.eval_loader(name, as_supervised=True, **where))) == 2
assert scd.score(name, scd.predict(lambda x: np.eye(5)[:4], name, **where), data_dir=sys.argv[2])
assert cv2.getNumThreads() == 3 and gc.callbacks == hooks
assert not {"tensorflow", "torch", "keras", "jax"} & sys.modules.keys()
next(left_running := iter(loader))
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="It forks.")
def test_a_process_forks_is_interrupted_and_ends_without_tensorflow(data_dir):
    command = [sys.executable, "-c", PROCESS, CASSAVA, data_dir]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0 and "Traceback" not in result.stderr, result.stderr
