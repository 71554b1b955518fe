"""Predicting masks for large images."""

from __future__ import annotations

from benchmarks.bench import Bench, cached
from benchmarks.running import Contender
from benchmarks.tables import Figure, Report, column, rate_table


def memory(bench: Bench) -> Report:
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
