"""Image quality, short commands, and the suites that are scripts of their own."""

from __future__ import annotations

import os
import subprocess
import sys
import time

from benchmarks.bench import Bench
from benchmarks.running import OUTPUT, ROOT, Contender, RunFailed
from benchmarks.tables import Figure, Report, Table, column, number
from benchmarks.worker import folder_bytes

_LEAST_PSNR = {224: 31, 512: 35}


def quality(bench: Bench) -> Report:
    """PSNR of stored photographs against Pillow's bicubic resize."""
    real = bench.real("cassava-leaf-disease-classification", "train_images")
    source = real or bench.cassava(20)
    arguments = {"source": source.path, "sides": list(_LEAST_PSNR), "out": OUTPUT}
    result = bench.run(Contender("quality", "contenders.scd_commands:psnr", arguments))
    figures = []
    for side, least in _LEAST_PSNR.items():
        values = result[str(side)]
        mean, target = sum(values) / len(values), least if real else None
        figures.append(Figure(f"Mean PSNR at {side}px", [mean], " dB", target, timing=False))
        figures.append(Figure(f"Lowest PSNR at {side}px", [min(values)], " dB"))
    hint = "" if real else " The targets are for real photographs: set SCD_REAL_DATA."
    return Report(f"{source}, against Pillow's bicubic resize.{hint}", figures=figures)


def score(bench: Bench) -> Report:
    """`scd score` on Sartorius predictions."""
    source = bench.sartorius_to_compare()
    arguments = {"source": source.path, "folder": bench.scratch / "score"}
    bench.run(Contender("predicting", "contenders.scd_commands:predict", arguments))
    arguments = {"folder": arguments["folder"], "images": source.images}
    (results,) = bench.compare(
        [Contender("scd score", "contenders.scd_commands:score", arguments)]
    ).values()
    return Report(
        f"{source}. The predictions are the true cells moved by one pixel, and score "
        f"{results[0]['score']:.3f}.",
        figures=[
            Figure("`scd score`", column(results, "seconds"), " s"),
            Figure("`scd score`, with start-up", column(results, "whole_seconds"), " s"),
        ],
    )


def help_time(bench: Bench) -> Report:
    """`scd --help`, start-up included."""
    seconds = []
    for _ in range(bench.repeats):
        start = time.perf_counter()
        text = _run_module(bench, "sartorius_cassava_datasets", "--help")
        seconds.append(time.perf_counter() - start)
        if "build" not in text:
            raise RunFailed(f"scd --help does not list its commands:\n{text}")
    return Report("From start to exit.", figures=[Figure("`scd --help`", seconds, " s")])


def sources(bench: Bench) -> Report:
    """Only makes the synthetic sources, which other suites would make as needed."""
    made = {
        "Cassava": bench.cassava(),
        "Cassava, small images": bench.small_cassava(),
        "Sartorius": bench.sartorius(),
        "HuBMAP": bench.hubmap(),
    }
    rows = [
        (name, f"{source.images:,}", number(folder_bytes(source.path) / 1e6))
        for name, source in made.items()
    ]
    return Report(f"In {bench.work_dir}.", Table(("Source", "Labelled images", "MB"), rows))


def similarity(bench: Bench) -> Report:
    """The search for related images: recall, false joins, time and memory."""
    return _script(bench, "similarity")


def inspection(bench: Bench) -> Report:
    """`scd inspect` on other people's records."""
    return _script(bench, "inspection")


def _script(bench: Bench, name: str) -> Report:
    text = _run_module(bench, f"benchmarks.{name}", *["--quick"] * bench.quick)
    return Report(f"```\n{text.strip()}\n```")


def _run_module(bench: Bench, module: str, *arguments: str) -> str:
    done = subprocess.run(
        [sys.executable, "-m", module, *arguments],
        cwd=ROOT,
        env={**os.environ, "SCD_REAL_DATA": str(bench.real_data or "")},
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise RunFailed(f"{module} ended with status {done.returncode}:\n{done.stderr[-3000:]}")
    return done.stdout
