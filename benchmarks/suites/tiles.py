"""Large images: training on their tiles, and predicting masks for them."""

from __future__ import annotations

import shutil

from benchmarks.bench import HUBMAP, Bench, cached
from benchmarks.running import Contender
from benchmarks.suites.building import scd_build
from benchmarks.tables import Figure, Report, column, rate_table, speed_up

_BATCH_SIZE = 8


def feeding(bench: Bench) -> Report:
    """HuBMAP training batches from tiles, against crops of whole images."""
    source, side = bench.hubmap(bench.sizes.hubmap_to_feed), 64 if bench.quick else 512
    configs = ("original", f"original_tile{side}", f"original_tile{side}_raw")
    data_dir = bench.scratch / "feed-tiles"
    bench.run(scd_build("preparing", HUBMAP, configs, source, out=data_dir))
    arguments = {"data_dir": data_dir, "side": side, "batch_size": _BATCH_SIZE}
    arguments |= {"warm_up": bench.sizes.warm_up_seconds, "seconds": bench.sizes.feeding_seconds}
    crops, tiles, raw = contenders = [
        Contender(f"scd, {c}", "contenders.scd_pipelines:feed_hubmap", {"config": c, **arguments})
        for c in configs
    ]
    runs = bench.compare(contenders)
    shutil.rmtree(data_dir)
    return Report(
        f"{source}; batches of {_BATCH_SIZE} at {side} x {side} with masks, flips and turns. "
        f"`original` is cut by `crop_size={side}`.",
        rate_table(contenders, runs, builds=False),
        [speed_up(runs, tiles, crops, 20), speed_up(runs, raw, crops, None)],
    )


def predicting(bench: Bench) -> Report:
    """Peak memory of `scd.predict` over a large test set that was never built."""
    count, side = bench.sizes.hubmap_to_predict, 300 if bench.quick else 3000
    drawn = cached(bench.hubmap(bench.sizes.hubmap_to_feed))
    source = bench.made(
        f"hubmap-test-{count}", "sources:as_test_set", source=drawn.path, count=count
    )
    arguments = {"source": source, "images": count, "side": side, "data_dir": bench.scratch}
    contenders = [
        Contender(
            config, "contenders.scd_pipelines:predict_hubmap", {"config": config, **arguments}
        )
        for config in ("512px", "original_tile512")
    ]
    runs = bench.compare(contenders, repeats=1)
    return Report(
        f"{count} synthetic test images of {side} x {side}, and a model that costs nothing.",
        rate_table(contenders, runs, builds=False),
        [
            Figure(f"Peak memory: {name}", column(results, "peak_bytes", 1e9), " GB", 2, "at most")
            for name, results in runs.items()
        ],
    )
