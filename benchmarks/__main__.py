"""Measures builds and pipelines beside their baselines, and prints Markdown tables.

A contender has its own process. Rates leave out start-up (Python and imports) on all sides, and all
sides read from the page cache. Ratios are taken within a round, then their median is shown. Peak
memory covers the whole process tree. With SCD_REAL_DATA set, real images are used where they
exist. The exit status is 1 if a contender fails or gives wrong output; never for a missed speed.
A peer that is not installed is skipped: the extra `bench` has all but DALI, which is `bench-dali`.
"""

from __future__ import annotations

import argparse
import dataclasses
import json
import os
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks import machine
from benchmarks.bench import QUICK, Bench, Sizes
from benchmarks.running import RunFailed
from benchmarks.suites import (
    building,
    capacity,
    creating,
    other,
    pipelines,
    predicting,
    random_access,
)
from benchmarks.tables import Report, Table
from benchmarks.worker import PACKAGE

Suite = Callable[[Bench], Report]

DEFAULT: dict[str, Suite] = {
    "build-five": building.five_resolutions,
    "build-one": building.one_resolution,
    "build-peers": building.peers,
    "build-sartorius": building.sartorius,
    "feed-cassava": pipelines.cassava,
    "feed-sartorius": pipelines.sartorius,
    "feed-tiles": pipelines.tiles,
    "first-batch": pipelines.first_batch,
    "feed-source": random_access.data_source,
    "predict": predicting.memory,
    "memory": capacity.memory,
    "stale-check": capacity.stale_check,
    "scale": capacity.scale,
    "memory-growth": capacity.memory_growth,
    "create": creating.against_built_in,
    "create-memory": creating.memory,
    "wide-table": creating.wide_table,
    "quality": other.quality,
    "score": other.score,
    "help": other.help_time,
}
BY_NAME_ONLY: dict[str, Suite] = {
    "sources": other.sources,
    "similarity": other.similarity,
    "inspection": other.inspection,
}
SUITES = DEFAULT | BY_NAME_ONLY


def parse_arguments() -> argparse.Namespace:
    def listed(suites: dict[str, Suite]) -> str:
        return "".join(f"\n  {name:17}{suite.__doc__}" for name, suite in suites.items())

    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog=f"default suites:{listed(DEFAULT)}\n\nonly when named:{listed(BY_NAME_ONLY)}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("suites", nargs="*", metavar="SUITE")
    parser.add_argument("--quick", action="store_true", help="check outputs on a few images only")
    parser.add_argument(
        "--work-dir",
        type=Path,
        default=Path(tempfile.gettempdir(), "scd-benchmarks"),
        metavar="DIR",
        help="keeps the sources for the next run; needs 40 GB (default: %(default)s)",
    )
    parser.add_argument("--repeats", type=int, metavar="N", help="rounds (default: 3; quick: 1)")
    parser.add_argument(
        "--seconds",
        type=float,
        metavar="S",
        help=f"of a pipeline's turn in each round (default: {Sizes.turn_seconds})",
    )
    parser.add_argument(
        "--images",
        type=int,
        metavar="N",
        help=f"of Cassava (default: {Sizes.cassava_to_build} in builds that are compared, and "
        f"{Sizes.cassava_to_feed} in pipelines)",
    )
    for option, names in (
        ("--rows", pipelines.ROW_NAMES),
        ("--contenders", pipelines.CONTENDER_NAMES),
    ):
        parser.add_argument(
            option,
            nargs="+",
            choices=names,
            default=(),
            metavar="NAME",
            help=f"of feed-cassava, feed-sartorius and feed-tiles, only these: {', '.join(names)}",
        )
    parser.add_argument("--json", type=Path, metavar="FILE", help="also save every run's figures")
    parser.add_argument(
        "--against",
        type=Path,
        metavar="DIR",
        help="a checkout of an earlier release, whose builds and pipelines take turns with these",
    )
    options = parser.parse_args()
    if options.against:
        options.against = options.against.expanduser().resolve()
        if not (options.against / PACKAGE / "__init__.py").is_file():
            parser.error(f"--against needs a checkout, and {options.against} has no {PACKAGE}/")
    if unknown := [name for name in options.suites if name not in SUITES]:
        parser.error(f"no suite {unknown[0]!r}; choose from {', '.join(SUITES)}")
    if options.repeats is not None and options.repeats < 1:
        parser.error("--repeats must be at least 1")
    if options.seconds is not None and options.seconds < 0:
        parser.error("--seconds must not be negative")
    if options.images is not None and options.images < QUICK.cassava_to_feed:
        parser.error(f"--images must be at least {QUICK.cassava_to_feed}")
    real = os.environ.get("SCD_REAL_DATA")
    options.real_data = Path(real).resolve() if real else None
    if real and not options.real_data.is_dir():
        parser.error(f"SCD_REAL_DATA is {real}, which is not a folder")
    return options


def choose_sizes(options: argparse.Namespace) -> Sizes:
    sizes = QUICK if options.quick else Sizes()
    if options.seconds is not None:
        sizes = dataclasses.replace(sizes, turn_seconds=options.seconds)
    if images := options.images:
        sizes = dataclasses.replace(sizes, cassava_to_build=images, cassava_to_feed=images)
    return sizes


def run_suite(name: str, bench: Bench) -> dict[str, Any]:
    print(f"\n## {name}\n", flush=True)
    bench.log = []
    start = time.perf_counter()
    try:
        report = SUITES[name](bench)
    except (RunFailed, OSError) as error:
        print(f"**Failed.**\n\n```\n{error}\n```", flush=True)
        return {"error": str(error), "runs": bench.log}
    seconds = time.perf_counter() - start
    markdown = report.markdown(bench.quick)
    print(markdown, flush=True)
    print(f"  {name} took {seconds:.0f} s", file=sys.stderr)
    figures = [{**vars(each), "result": each.verdict(bench.quick)} for each in report.figures]
    return {"markdown": markdown, "figures": figures, "runs": bench.log, "seconds": seconds}


def main() -> int:
    options = parse_arguments()
    # An exception, so that the running contender is stopped and its gigabytes are deleted.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    repeats = options.repeats or (1 if options.quick else 3)
    parent = options.work_dir.expanduser().resolve()
    work_dir = parent / ("quick" if options.quick else "full")
    work_dir.mkdir(parents=True, exist_ok=True)
    if os.environ.pop("PYTHONDONTWRITEBYTECODE", None):
        # Where libraries were installed without bytecode, every run would compile them anew.
        os.environ["PYTHONPYCACHEPREFIX"] = str(parent / "bytecode")
    setup = machine.describe()
    print("# Benchmarks\n")
    if options.quick:
        print("A quick run checks outputs. Its timings mean nothing.\n")
    print(Table(("Measured on", ""), list(setup.items())), flush=True)
    results: dict[str, Any] = {}
    with tempfile.TemporaryDirectory(prefix="scratch-", dir=work_dir) as scratch:
        bench = Bench(
            work_dir,
            Path(scratch),
            options.quick,
            choose_sizes(options),
            repeats,
            options.real_data,
            options.against,
            options.rows,
            options.contenders,
        )
        for name in dict.fromkeys(options.suites or DEFAULT):
            results[name] = run_suite(name, bench)
            if options.json:
                saved = {"machine": setup, "quick": options.quick, "suites": results}
                options.json.write_text(json.dumps(saved, indent=2) + "\n")
    if failed := [name for name, result in results.items() if "error" in result]:
        print(f"\nFailed: {', '.join(failed)}", file=sys.stderr)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
