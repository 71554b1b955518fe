"""Training batches a second, against the recipes, hand-tuned tf.data and other loaders."""

from __future__ import annotations

import shutil
from typing import Any

from benchmarks.bench import CASSAVA, SARTORIUS, Bench, Source, cached
from benchmarks.running import Contender
from benchmarks.suites.building import scd_build
from benchmarks.tables import Report, rate_table, speed_up

_CASSAVA_TARGETS = {"original": 4.5, "256px": 11, "256px_raw": 20}
_SARTORIUS_TARGETS = {"original": 40, "original_raw": 150}
_EVERY_CONFIG = tuple(_CASSAVA_TARGETS)
# The three PyTorch-side loaders share their decoding and differ only in their containers, which
# matter most where decoding is cheap. So only one of them runs on every config.
_PEERS = (
    ("hand-tuned tf.data", "tuned_tf_data:feed", (), _EVERY_CONFIG),
    ("PyTorch DataLoader", "torch_loaders:feed_files", ("torch",), _EVERY_CONFIG),
    ("WebDataset", "torch_loaders:feed_webdataset", ("torch", "webdataset"), ("256px",)),
    ("Hugging Face datasets", "torch_loaders:feed_arrow", ("torch", "datasets"), ("256px",)),
)


def _timing(bench: Bench, source: Source, batch_size: int) -> dict[str, Any]:
    return {
        "batch_size": batch_size,
        "epoch": source.images,
        "warm_up": bench.sizes.warm_up_seconds,
        "seconds": bench.sizes.feeding_seconds,
    }


def _method(bench: Bench) -> str:
    return (
        f"Each run warms up for {bench.sizes.warm_up_seconds:g} s, then is timed for at least "
        f"{bench.sizes.feeding_seconds:g} s. All read from the page cache and keep no other cache."
    )


def cassava(bench: Bench) -> Report:
    """Cassava training batches, against the `jpeg` recipe, tf.data and three peers."""
    source = bench.cassava(bench.sizes.cassava_to_feed)
    folder = bench.scratch / "feed-cassava"
    data_dir = folder / "prepared"
    bench.run(scd_build("preparing", CASSAVA, _EVERY_CONFIG, source, out=data_dir))
    arguments = {"data_dir": data_dir, "configs": _EVERY_CONFIG, "out": folder}
    bench.run(Contender("copying", "contenders.peer_data:write", arguments))

    timing = _timing(bench, source, 32)
    # Its buffer is a mere 100 records, and a whole epoch would take long.
    arguments = {"folder": folder / "original", **timing, "epoch": 1}
    recipe = Contender("`jpeg` recipe", "contenders.recipes:feed_jpeg", arguments)
    contenders, contests = [recipe], []
    for config, target in _CASSAVA_TARGETS.items():
        arguments = {"config": config, "data_dir": data_dir, **timing}
        ours = Contender(f"scd, {config}", "contenders.scd_pipelines:feed_cassava", arguments)
        arguments = {"folder": folder / config, **timing}
        peers = [
            Contender(f"{name}, {config}", f"contenders.{function}", arguments, needs)
            for name, function, needs, configs in _PEERS
            if config in configs
        ]
        contenders += [ours, *peers]
        contests += [(ours, recipe, target), *((ours, peer, 1) for peer in peers)]
    runs = bench.compare(contenders)
    shutil.rmtree(folder)
    return Report(
        f"{source}; batches of 32 at 224 x 224 in float32, with an Inception crop and a flip. "
        f"The peers read the very bytes that this package stores. {_method(bench)}",
        rate_table(contenders, runs, builds=False),
        [speed_up(runs, *contest) for contest in contests],
    )


def sartorius(bench: Bench) -> Report:
    """Sartorius training batches with instance maps, against the `dense` recipe."""
    source = bench.sartorius_to_compare()
    data_dir = bench.scratch / "feed-sartorius"
    bench.run(scd_build("preparing", SARTORIUS, list(_SARTORIUS_TARGETS), source, out=data_dir))
    records = bench.made(
        f"dense-{'real' if source.real else 'synthetic'}-{source.images}",
        "contenders.recipes:build_dense",
        source=source.path,
        images=source.images,
    )
    cached(Source(records, source.images))
    arguments = {"folder": records, **_timing(bench, source, 1)}
    dense = Contender("`dense` recipe", "contenders.recipes:feed_dense", arguments)
    ours = {
        config: Contender(
            f"scd, {config}",
            "contenders.scd_pipelines:feed_sartorius",
            {"config": config, "data_dir": data_dir, **_timing(bench, source, 8)},
        )
        for config in _SARTORIUS_TARGETS
    }
    contenders = [dense, *ours.values()]
    runs = bench.compare(contenders)
    shutil.rmtree(data_dir)
    return Report(
        f"{source} at 520 x 704. This package gives shuffled, flipped batches of 8 with instance "
        f"maps; the recipe gives single images with their stacks of masks. {_method(bench)}",
        rate_table(contenders, runs, builds=False),
        [speed_up(runs, ours[key], dense, target) for key, target in _SARTORIUS_TARGETS.items()],
    )
