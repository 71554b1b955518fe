"""`scd create`, against a built-in builder and at large sizes."""

from __future__ import annotations

import itertools
import shutil

from benchmarks.bench import CASSAVA, Bench, Source, cached
from benchmarks.running import OUTPUT, Contender
from benchmarks.suites.building import scd_build
from benchmarks.tables import Figure, Report, Table, column, number, paired, rate_table, rates

_STEPS = ("create", "score")
_CPU, _PEAK = "main_process_cpu_seconds", "peak_bytes"


def _create(name: str, flags: list[str], images: int, objects: int | None = None) -> Contender:
    arguments = {"flags": flags, "images": images, "objects": objects, "out": OUTPUT}
    return Contender(name, "contenders.scd_commands:create", arguments)


def _create_cassava(name: str, source: Source, config: str) -> Contender:
    flags = ["--images", f"{source.path}/train_images", "--table", f"{source.path}/train.csv"]
    return _create(name, [*flags, "--label", "label", "--resolutions", config], source.images)


def against_built_in(bench: Bench) -> Report:
    """scd create, against the built-in Cassava on the same files."""
    source = cached(bench.cassava(bench.sizes.cassava_to_feed))
    created = _create_cassava("scd create", source, "224px")
    built_in = scd_build("scd build", CASSAVA, ["224px"], source)
    runs = bench.compare([created, built_in])
    times = paired(rates(runs[built_in.name]), rates(runs[created.name]))
    return Report(
        f"{source} of 800 x 600, stored at 224px. `scd create` makes the wide search for "
        "duplicates, and the built-in builder the narrow one.",
        rate_table([created, built_in], runs, builds=True),
        [Figure("Time of scd create against scd build", times, "x", 1.1, "at most")],
    )


def memory(bench: Bench) -> Report:
    """Peak memory of scd create on 100,000 small images, and on a million COCO objects."""
    small, fields, each = (50, 10, 20) if bench.quick else (100_000, 3_200, 313)
    coco = bench.made(f"coco-{fields}", "sources:draw_coco", count=fields, objects_each=each)
    flags = ["--images", f"{coco}/images", "--coco", f"{coco}/coco.json"]
    contenders = [
        _create_cassava(f"{small:,} images", cached(bench.small_cassava(small)), "original"),
        _create(f"{fields * each:,} objects", flags, fields, fields * each),
    ]
    runs = bench.compare(contenders, repeats=1)
    return Report(
        f"Synthetic images of 126 x 96; and {fields:,} of 704 x 520, with {each} polygons each.",
        rate_table(contenders, runs, builds=True),
        [
            Figure(f"Peak memory: {name}", column(found, "peak_bytes", 1e9), " GB", 2, "under")
            for name, found in runs.items()
        ],
    )


def wide_table(bench: Bench) -> Report:
    """scd.create and scd.score on up to 400,000 rows of 55 columns: growth of time and memory."""
    counts, runs = bench.sizes.table_rows, {}
    for rows in counts:
        source = bench.made(f"lesions-{rows}", "sources:draw_lesions", count=rows)
        arguments = {"source": source, "rows": rows, "out": bench.scratch / "wide-table"}
        for step in _STEPS:
            contender = Contender(
                f"{step}, {rows:,} rows", f"contenders.scd_tables:{step}", arguments
            )
            runs[step, rows] = bench.run(contender)
        shutil.rmtree(arguments["out"])

    def a_row(step: str, rows: int, key: str) -> float:
        return runs[step, rows][key] / rows

    lines = [
        [step, f"{rows:,}", number(run["seconds"]), number(run[_CPU]), number(run[_PEAK] / 1e6)]
        for (step, rows), run in sorted(runs.items())
    ]
    figures = [
        Figure(
            f"{step}: {what} for each row, at {more:,} rows against {fewer:,}",
            [a_row(step, more, key) / a_row(step, fewer, key)],
            "x",
            1,
            "at most",
        )
        for step in _STEPS
        for what, key in (("processor time", _CPU), ("peak memory", _PEAK))
        for fewer, more in itertools.pairwise(counts)
    ]
    return Report(
        "Synthetic images of 32 x 32. Every column is kept, patients are the groups, and the score "
        "is the partial AUC of a CSV file, which scikit-learn checks. Each size runs once.",
        Table(("Step", "Rows", "Seconds", "Processor seconds", "Peak MB"), lines),
        figures,
    )
