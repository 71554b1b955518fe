"""Random access in a PyTorch DataLoader, against a folder of the same images."""

from __future__ import annotations

import shutil

from benchmarks.bench import CASSAVA, Bench
from benchmarks.running import Contender
from benchmarks.suites.building import scd_build
from benchmarks.tables import Report, rate_table, speed_up

_PEERS = {"ImageFolder": "feed_image_folder", "ImageFolder with decode_image": "feed_decode_image"}


def data_source(bench: Bench) -> Report:
    """`scd.data_source` in a DataLoader, against torchvision's ImageFolder."""
    source = bench.cassava(bench.sizes.cassava_to_feed)
    folder = bench.scratch / "feed-source"
    bench.run(scd_build("preparing", CASSAVA, ["256px"], source, out=folder / "prepared"))
    prepared = {"name": f"{CASSAVA}/256px", "data_dir": folder / "prepared"}
    arguments = {**prepared, "out": folder / "classes"}
    bench.run(Contender("copying", "contenders.class_folders:write", arguments))

    timing = {**bench.timing(32), "images": source.images}
    module = "contenders.random_access"
    ours = Contender("scd.data_source", f"{module}:feed_source", prepared | timing, ("torch",))
    arguments = {"folder": folder / "classes", **timing}
    peers = [
        Contender(name, f"{module}:{function}", arguments, ("torch", "torchvision"))
        for name, function in _PEERS.items()
    ]
    runs = bench.take_turns("random access", [ours, *peers])
    shutil.rmtree(folder)
    return Report(
        f"{source}, as the JPEGs that `256px` stores; shuffled batches of 32 in uint8, from a "
        "worker for each core. All read from the page cache and keep no other cache. Only this "
        "package checks checksums. No process imports TensorFlow.",
        rate_table([ours, *peers], runs, builds=False),
        [speed_up(runs, ours, peer, 1, "over") for peer in peers],
    )
