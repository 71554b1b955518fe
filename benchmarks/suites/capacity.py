"""Full-size builds. They take minutes, so each runs once whatever `--repeats` says."""

from __future__ import annotations

import collections
import dataclasses
import os
import shutil

from benchmarks.bench import CASSAVA, FIVE_SIDES, HUBMAP, SARTORIUS, Bench, Runs, cached
from benchmarks.running import Contender
from benchmarks.suites.building import scd_build
from benchmarks.tables import Figure, Report, Table, column, number, paired, rate_table, rates

_OPEN_FILES = 256
_CACHE_BYTES = 64 << 20
_KEPT_BUILD = "full-cassava"
"""The memory suite leaves this in the scratch folder, which spares the stale check a build."""


def _peak(contender: Contender, runs: Runs, limit: float) -> Figure:
    peaks = column(runs[contender.name], "peak_bytes", 1e9)
    return Figure(f"Peak memory: {contender.name}", peaks, " GB", limit, "at most")


def memory(bench: Bench) -> Report:
    """Peak memory and speed of full-size builds."""
    cassava, sartorius, hubmap = bench.cassava(), bench.sartorius(), bench.hubmap()
    shutil.rmtree(kept := bench.scratch / _KEPT_BUILD, ignore_errors=True)
    five = [f"{side}px" for side in FIVE_SIDES]
    builds = [
        (cassava, scd_build("Cassava, five resolutions", CASSAVA, five, cassava, out=kept)),
        (sartorius, scd_build("Sartorius, original", SARTORIUS, ["original"], sartorius)),
        (hubmap, scd_build("HuBMAP, 640px", HUBMAP, ["640px"], hubmap)),
        (hubmap, scd_build("HuBMAP, original", HUBMAP, ["original"], hubmap)),
    ]
    runs: Runs = {}
    for source, contender in builds:
        cached(source)
        runs |= bench.compare([contender], repeats=1)
    contenders = [contender for _, contender in builds]
    return Report(
        f"Cassava: {cassava}. HuBMAP: {hubmap}. Sartorius: {sartorius}, and "
        f"{bench.sizes.sartorius_unlabelled:,} unlabelled ones that its rate leaves out.",
        rate_table(contenders, runs, builds=True),
        [_peak(contender, runs, 1.5) for contender in contenders],
    )


def stale_check(bench: Bench) -> Report:
    """The comparison of prepared data with the full Cassava source."""
    source = cached(bench.cassava())
    kept = bench.scratch / _KEPT_BUILD
    build = scd_build("preparing", CASSAVA, ["192px"], source, out=kept)
    if not kept.exists():
        bench.run(build)
    check = dataclasses.replace(build, arguments={**build.arguments, "is_prepared": True})
    runs = bench.compare([dataclasses.replace(check, name="Unchanged source")])
    for image in (source.path / "train_images").iterdir():
        os.utime(image)
    runs |= bench.compare([dataclasses.replace(check, name="Every file touched, so read again")])
    shutil.rmtree(kept)
    return Report(
        f"`scd build` on a config that is prepared from {source}, without start-up.",
        figures=[Figure(name, column(results, "seconds"), " s") for name, results in runs.items()],
    )


def scale(bench: Bench) -> Report:
    """Ten times the images, with at most 256 open files."""
    sources = (bench.small_cassava(bench.sizes.small_images), bench.small_cassava())
    few, many = (
        scd_build(
            f"{each.images:,} images", CASSAVA, ["96px"], cached(each), open_files=_OPEN_FILES
        )
        for each in sources
    )
    runs = bench.compare([few, many], repeats=1)
    growth = paired(rates(runs[few.name]), rates(runs[many.name]))
    return Report(
        f"Synthetic images of 126 x 96, stored at 96px under `ulimit -n {_OPEN_FILES}`. Images "
        "this small make the costs that grow with their number weigh more than real ones would.",
        rate_table([few, many], runs, builds=True),
        [
            Figure("Time for each image, at ten times the images", growth, "x", 1.2, "at most"),
            _peak(many, runs, 2),
        ],
    )


def memory_growth(bench: Bench) -> Report:
    """Peak memory of a build and of an epoch of each feed, at ten times the images."""
    counts = bench.sizes.growth_images, 10 * bench.sizes.growth_images
    folder, name = bench.scratch / "memory-growth", f"{CASSAVA}/224px"
    peaks = collections.defaultdict(list)
    for count in counts:
        contenders = [scd_build("build", CASSAVA, ["224px"], bench.patchworks(count), out=folder)]
        arguments = {"name": name, "data_dir": folder, "images": count, "cache_bytes": _CACHE_BYTES}
        contenders += [
            Contender(way, "contenders.scd_pipelines:whole_epoch", {"way": way, **arguments})
            for way in ("loader", "graph")
        ]
        for contender in contenders:
            peaks[contender.name].append(bench.run(contender)["peak_bytes"] / 1e6)
        shutil.rmtree(folder)
    header = ["Peak MB", *(f"{count:,} images" for count in counts)]
    return Report(
        f"Synthetic images at 224px, of 150 kB once decoded; caches of {_CACHE_BYTES >> 20} MiB.",
        Table(header, [[way, *map(number, values)] for way, values in peaks.items()]),
        [
            Figure(f"{way}: peak memory at ten times the images", [many / few], "x", 1.5, "at most")
            for way, (few, many) in peaks.items()
        ],
    )
