import importlib.util
import subprocess
import sys

import numpy as np
import pytest

import sartorius_cassava_datasets as scd
from tests.pipeline.batches import SARTORIUS, indexes, stored

# A new process, because forking one in which TensorFlow and JAX have threads may hang.
TORCH_SCRIPT = """
import gc
gc.disable()  # Its passes over these libraries would take a second.
import multiprocessing, sys, numpy, torch
import sartorius_cassava_datasets as scd
gc.freeze()

def collate(examples):
    assert torch.utils.data.get_worker_info() and "tensorflow" not in sys.modules
    return torch.utils.data.default_collate([(e["index"], e["image"]) for e in examples])

if __name__ == "__main__":
    source = scd.data_source(sys.argv[1], split="train", data_dir=sys.argv[2])
    source[0]  # Workers must not share whatever this opens.
    for method, workers in {"fork": 2, "spawn": 1}.items():
        if method not in multiprocessing.get_all_start_methods():
            continue
        loader = torch.utils.data.DataLoader(
            source, 3, shuffle=True, num_workers=workers, collate_fn=collate,
            multiprocessing_context=method,
        )
        index, image = (torch.cat(parts).numpy() for parts in zip(*loader))
        numpy.savez(f"{sys.argv[3]}/{method}.npz", index=index, image=image)
    assert "tensorflow" not in sys.modules
"""


def assert_is_the_training_split(index, image, data_dir):
    assert sorted(index) == sorted(indexes(SARTORIUS, data_dir, "train"))
    examples = stored(SARTORIUS, data_dir)
    np.testing.assert_array_equal(image, [examples[at]["image"] for at in index])


def test_a_pytorch_loader_with_workers_reads_every_example(data_dir, tmp_path):
    if importlib.util.find_spec("torch") is None:
        pytest.skip("PyTorch is not installed")
    script = tmp_path / "load.py"
    script.write_text(TORCH_SCRIPT)
    subprocess.run([sys.executable, script, SARTORIUS, data_dir, tmp_path], check=True, timeout=300)
    assert (tmp_path / "spawn.npz").exists()
    for path in tmp_path.glob("*.npz"):
        assert_is_the_training_split(**np.load(path), data_dir=data_dir)


def test_grain_reads_every_example_with_threads_and_resumes(data_dir):
    grain = pytest.importorskip("grain")

    def batches():
        source = scd.data_source(SARTORIUS, split="train", data_dir=data_dir)
        examples = grain.MapDataset.source(source).shuffle(seed=0)
        picked = examples.map(lambda example: (example["index"], example["image"]))
        return iter(picked.batch(4).to_iter_dataset(grain.ReadOptions(num_threads=4)))

    interrupted, resumed = batches(), batches()
    first = next(interrupted)
    resumed.set_state(interrupted.get_state())
    index, image = (np.concatenate(parts) for parts in zip(first, *resumed, strict=True))
    assert_is_the_training_split(index, image, data_dir)


def test_a_pytorch_loader_gets_16_bit_values_in_a_dtype_that_its_ops_take(data_dir):
    torch = pytest.importorskip("torch")

    def collate(examples):
        return torch.utils.data.default_collate([example["instance_map"] for example in examples])

    source = scd.data_source(SARTORIUS, split="train", data_dir=data_dir)
    ids = next(iter(torch.utils.data.DataLoader(source, 2, collate_fn=collate)))
    assert source[0]["instance_map"].dtype == np.uint16
    np.testing.assert_array_equal(ids + 1, [source[at]["instance_map"] + 1 for at in (0, 1)])
