"""Build speed, against the builders that people would write otherwise."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from benchmarks.bench import CASSAVA, FIVE_SIDES, SARTORIUS, Bench, Source, cached
from benchmarks.running import OUTPUT, Contender
from benchmarks.tables import Figure, Report, column, paired, rate_table, speed_up

_SAME_WORK = "Every side resizes bicubically and stores JPEG of quality 95."


def scd_build(
    name: str,
    dataset: str,
    configs: Sequence[str],
    source: Source,
    *,
    out: Path | str = OUTPUT,
    open_files: int | None = None,
) -> Contender:
    names = [f"{dataset}/{config}" for config in configs]
    arguments = {"names": names, "source": source.path, "images": source.images, "out": out}
    return Contender(name, "contenders.scd_commands:build", arguments, open_files=open_files)


def _plain_tfds(name: str, sides: Sequence[int], source: Source) -> Contender:
    arguments = {"sides": sides, "source": source.path, "images": source.images, "out": OUTPUT}
    return Contender(name, "contenders.plain_tfds:build", arguments, forked=True)


def _codecs(name: str, sides: Sequence[int], source: Source) -> Contender:
    arguments = {"sides": sides, "source": source.path, "images": source.images}
    return Contender(name, "contenders.limits:build", arguments)


def five_resolutions(bench: Bench) -> Report:
    """Five Cassava resolutions in one build, against a plain TFDS builder and the codecs alone."""
    source = cached(bench.cassava(bench.sizes.cassava_to_build))
    ours = scd_build("scd build", CASSAVA, [f"{side}px" for side in FIVE_SIDES], source)
    plain = _plain_tfds("plain TFDS", FIVE_SIDES, source)
    codecs = _codecs("the codecs alone", FIVE_SIDES, source)
    contenders = [ours, codecs, plain]
    runs = bench.compare(contenders)
    return Report(
        f"{source} of 800 x 600, each stored at {', '.join(map(str, FIVE_SIDES))} pixels a side. "
        + _SAME_WORK,
        rate_table(contenders, runs, builds=True),
        [
            speed_up(runs, ours, plain, None),
            speed_up(runs, codecs, plain, None),
            speed_up(runs, ours, codecs, 0.85),
        ],
    )


def _one_resolution_sides(bench: Bench) -> tuple[int, ...]:
    return (224,) if bench.quick else (512, 224)


def one_resolution(bench: Bench) -> Report:
    """One Cassava resolution, against the codecs alone and the release of --against."""
    source = cached(bench.cassava(bench.sizes.cassava_to_build))
    contenders, contests = [], []
    for side in _one_resolution_sides(bench):
        ours = scd_build(f"scd build, {side}px", CASSAVA, [f"{side}px"], source)
        codecs = _codecs(f"the codecs alone, {side}px", [side], source)
        contenders += [ours, codecs]
        contests.append((ours, codecs, None))
        if bench.against:
            earlier = dataclasses.replace(ours, name=f"earlier, {side}px", checkout=bench.against)
            contenders.append(earlier)
            contests.append((ours, earlier, 1))
    runs = bench.compare(contenders)
    return Report(
        f"{source} of 800 x 600. {_SAME_WORK}",
        rate_table(contenders, runs, builds=True),
        [speed_up(runs, *contest) for contest in contests],
    )


def peers(bench: Bench) -> Report:
    """One Cassava resolution, against a plain TFDS builder and datasets.map."""
    source = cached(bench.cassava(bench.sizes.cassava_to_build))
    contests = []
    for side in _one_resolution_sides(bench):
        arguments = {"side": side, "source": source.path, "images": source.images, "out": OUTPUT}
        mapped = Contender(
            f"datasets.map, {side}px", "contenders.hugging_face:build", arguments, ("datasets",)
        )
        ours = scd_build(f"scd build, {side}px", CASSAVA, [f"{side}px"], source)
        contests.append((ours, _plain_tfds(f"plain TFDS, {side}px", [side], source), mapped))
    contenders = [contender for contest in contests for contender in contest]
    runs = bench.compare(contenders)
    figures = []
    for ours, plain, mapped in contests:
        figures += [speed_up(runs, ours, plain, 2), speed_up(runs, ours, mapped, 1, "over")]
    return Report(
        f"{source} of 800 x 600. {_SAME_WORK} `datasets.map` has a process for each core.",
        rate_table(contenders, runs, builds=True),
        figures,
    )


def sartorius(bench: Bench) -> Report:
    """The Sartorius build, against the `dense` recipe."""
    source = cached(bench.sartorius_to_compare())
    ours = scd_build("scd build", SARTORIUS, ["original"], source)
    arguments = {"source": source.path, "images": source.images, "out": OUTPUT}
    dense = Contender("`dense` recipe", "contenders.recipes:build_dense", arguments)
    runs = bench.compare([ours, dense])
    size = paired(column(runs[ours.name], "bytes"), column(runs[dense.name], "bytes"))
    return Report(
        f"{source}. Rates count labelled images, though `scd build` also stores the others.",
        rate_table([ours, dense], runs, builds=True),
        [
            speed_up(runs, ours, dense, 50),
            Figure("Stored bytes against the `dense` recipe", size, "x", 1, "under"),
        ],
    )
