"""Large images: training on their tiles, and predicting masks for them."""

from __future__ import annotations

from benchmarks.bench import HUBMAP, Bench, cached
from benchmarks.running import Contender
from benchmarks.suites.feeds import Feeds
from benchmarks.tables import Figure, Report, column, rate_table

_BATCH_SIZE = 8


def feeding(bench: Bench) -> Report:
    """HuBMAP training batches from tiles, against crops of whole images."""
    source, side = bench.hubmap(bench.sizes.hubmap_to_feed), 64 if bench.quick else 512
    configs = ("original", f"original_tile{side}", f"original_tile{side}_raw")
    feeds = Feeds(bench, HUBMAP, source, _BATCH_SIZE, "feed_hubmap")
    feeds.prepare(configs, earlier=configs[:1])  # The first release has no tiles.
    crops, tiles, raw = (
        feeds.add_row(config, config, side=side, caches=config == configs[1], pure_graph=False)
        for config in configs
    )
    contests = [(tiles.ours, crops.ours, 20), (tiles.cached, crops.ours, None)]
    contests += [(raw.ours, crops.ours, None), *crops.against_earlier(None)]
    return feeds.report(
        f"{source}; batches of {_BATCH_SIZE} at {side} x {side} with masks, flips and turns. "
        f"`original` is cut by `crop_size={side}`.",
        contests,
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
            config, "contenders.scd_predicting:predict_hubmap", {"config": config, **arguments}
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
