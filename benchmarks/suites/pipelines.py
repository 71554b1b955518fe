"""Training batches a second: the graph and the loader, against peers and an earlier release."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from benchmarks.bench import CASSAVA, HUBMAP, SARTORIUS, Bench, Runs, Source, cached
from benchmarks.running import ROOT, Contender
from benchmarks.tables import Figure, Report, Table, column, paired, rates, spread
from benchmarks.worker import Result

_TILE = 512
_QUICK_TILE = 64


@dataclasses.dataclass(frozen=True)
class Row:
    """One piece of work, which every contender does."""

    name: str
    config: str
    cached: bool = False
    """Whether every side keeps decoded images. Otherwise none does."""
    heavy: bool = False
    cropped: bool = False
    times_the_earlier: float = 1.0
    times_the_recipe: float | None = None
    quick: bool = False
    """Whether a quick run checks it."""


_ROWS = {
    CASSAVA: (
        Row("original", "original", times_the_recipe=4.5),
        Row("256px", "256px", times_the_earlier=1.1, times_the_recipe=11, quick=True),
        Row("256px-cached", "256px", cached=True),
        Row("256px_raw", "256px_raw", times_the_earlier=1.8, times_the_recipe=20),
        Row("256px-heavy", "256px", heavy=True, quick=True),
    ),
    SARTORIUS: (
        Row("cells", "original", times_the_recipe=40),
        Row("cells-cached", "original", cached=True, quick=True),
        Row("cells_raw", "original_raw", times_the_recipe=150),
    ),
    HUBMAP: (
        Row("tiles", "original_tile{side}", quick=True),
        Row("tiles-cached", "original_tile{side}", cached=True),
        Row("tiles_raw", "original_tile{side}_raw"),
        Row("crops", "original", cropped=True),
    ),
}
ROW_NAMES = [row.name for rows in _ROWS.values() for row in rows]


@dataclasses.dataclass(frozen=True)
class Peer:
    """Another loader: its module of `contenders`, and the work for which that has a function."""

    module: str
    needs: tuple[str, ...] = ()
    functions: tuple[str, ...] = ("labels", "heavy", "masks")


_PEERS = {
    "tf.data": Peer("tuned_tf_data"),
    "spdl": Peer("spdl_pipelines", ("spdl",)),
    "albumentations": Peer("albumentations_loaders", ("torch", "albumentations")),
    "pillow": Peer("torch_loaders", ("torch",), ("labels", "masks")),
    "dali": Peer("dali", ("nvidia.dali",)),
}
# These share the decoding of "pillow" and differ only in their containers, which matter most where
# decoding is cheap. So they run on one row.
_CONTAINERS = ("webdataset", "datasets")
_CONTAINER_ROW = "256px"
CONTENDER_NAMES = [
    "graph", "loader", "pure_graph=False", "earlier", *_PEERS, *_CONTAINERS, "recipe", "limit",
]  # fmt: skip


@dataclasses.dataclass(frozen=True)
class Data:
    """A dataset in every form that a contender reads. It is kept for the next command."""

    bench: Bench
    dataset: str
    source: Source
    batch_size: int

    @property
    def side(self) -> int:
        """Of tiles and crops."""
        return _QUICK_TILE if self.bench.quick else _TILE

    @property
    def configs(self) -> list[str]:
        return sorted({row.config.format(side=self.side) for row in _ROWS[self.dataset]})

    def _made(self, kind: str, function: str, checkout: Path = ROOT, **arguments: object) -> Path:
        origin = "real" if self.source.real else "synthetic"
        name = f"{self.dataset}-{origin}-{self.source.images}-{kind}"
        return self.bench.made(name, f"contenders.{function}", checkout, **arguments)

    def prepared(self, checkout: Path = ROOT) -> Path:
        """An earlier release may not open our folders, so it builds its own."""
        return self._made(
            "prepared" if checkout == ROOT else f"prepared-by-{checkout.name}",
            "scd_pipelines:prepare",
            checkout,
            names=[f"{self.dataset}/{config}" for config in self.configs],
            source=self.source.path,
        )

    def copy(self, config: str) -> Path:
        arguments = {"dataset": self.dataset, "configs": self.configs, "data_dir": self.prepared()}
        return self._made("copies", "peer_data:write", **arguments) / config

    def dense_records(self) -> Path:
        arguments = {"source": self.source.path, "images": self.source.images}
        return self._made("dense", "recipes:build_dense", **arguments)


def _contenders(data: Data, row: Row) -> list[Contender]:
    bench, config = data.bench, row.config.format(side=data.side)
    work = "labels" if data.dataset == CASSAVA else "masks"
    function = "heavy" if row.heavy else work
    shared = {**bench.timing(data.batch_size), "folder": data.copy(config)}
    if row.cropped:
        shared["crop"] = data.side
    contenders = []

    def add(name: str, function: str, needs: tuple[str, ...] = (), **arguments: object) -> None:
        """What `needs` no other library runs on TensorFlow."""
        path = f"contenders.{function}"
        contenders.append(Contender(name, path, shared | arguments, needs, forked=not needs))

    ways = {"graph": ROOT, "loader": ROOT, "pure_graph=False": ROOT, "earlier": bench.against}
    for way, checkout in ways.items():
        if checkout and bench.wants(way):
            pipeline = {
                "way": way,
                "name": f"{data.dataset}/{config}",
                "data_dir": data.prepared(checkout),
                "cached": row.cached,
            }
            arguments = {**shared, "pipeline": pipeline}
            path = f"contenders.scd_pipelines:{function}"
            forked = way != "loader"
            contenders.append(Contender(way, path, arguments, checkout=checkout, forked=forked))

    # A peer without a cache of its own gets the decoded pixels from the page cache.
    folder = data.copy(f"{config}_raw" if row.cached else config)
    for name, peer in _PEERS.items():
        if name == "tf.data":
            add(name, f"{peer.module}:{function}", cached=row.cached)
        elif function in peer.functions:
            add(name, f"{peer.module}:{function}", peer.needs, folder=folder)
    if row.name == _CONTAINER_ROW:
        for name in _CONTAINERS:
            add(name, f"torch_loaders:from_{name}", ("torch", name))

    if row.times_the_recipe and bench.wants("recipe"):
        if data.dataset == CASSAVA:
            add("recipe", "recipes:feed_jpeg", folder=data.copy("original"))
        else:
            add("recipe", "recipes:feed_dense", folder=data.dense_records(), batch_size=1)
    add("limit", f"limits:{work}", ("cv2",), folder=folder)
    return [contender for contender in contenders if bench.wants(contender.name)]


def _folder_read_by(contender: Contender) -> Path:
    pipeline = contender.arguments.get("pipeline")
    return pipeline["data_dir"] / pipeline["name"] if pipeline else contender.arguments["folder"]


def _ratios(row: Row, runs: Runs) -> list[Figure]:
    speeds = {name: rates(results) for name, results in runs.items() if results}
    targets = {
        ("graph", "tf.data"): 0.95,
        ("graph", "earlier"): None,
        ("pure_graph=False", "earlier"): None,
        ("loader", "earlier"): row.times_the_earlier,
        ("loader", "recipe"): row.times_the_recipe,
        ("loader", "limit"): None,
    }
    figures = []
    for (ours, theirs), target in targets.items():
        if ours in speeds and theirs in speeds:
            ratios = paired(speeds[ours], speeds[theirs])
            figures.append(Figure(f"{row.name}: {ours} against {theirs}", ratios, "x", target))
    peers = [name for name in (*_PEERS, *_CONTAINERS) if name in speeds]
    if peers and "loader" in speeds:
        best = max(peers, key=lambda name: sum(speeds[name]))
        name = f"{row.name}: loader against the best peer, {best}"
        figures.append(Figure(name, paired(speeds["loader"], speeds[best]), "x", 1, "over"))
    return figures


def _speed_table(runs: dict[str, Runs]) -> Table:
    """A line for each contender, and a column for each row."""
    lines = []
    for name in CONTENDER_NAMES:
        if any(name in results for results in runs.values()):
            cells = [_speed_cell(results.get(name)) for results in runs.values()]
            lines.append([name, *cells])
    return Table(["Images/s (min-max), peak memory", *runs], lines)


def _speed_cell(results: Sequence[Result] | None) -> str:
    if results is None:
        return ""
    if not results:
        return "not installed"
    return f"{spread(rates(results))}, {max(column(results, 'peak_bytes', 1e9)):.1f} GB"


def _measure(data: Data, work: str) -> Report:
    bench = data.bench
    runs, figures = {}, []
    rows = _ROWS[data.dataset]
    if bench.rows:
        rows = [row for row in rows if row.name in bench.rows]
    elif bench.quick:
        rows = [row for row in rows if row.quick]
    for row in rows:
        contenders = _contenders(data, row)
        # A short warm-up reads only a part, and the system may have dropped the rest.
        for folder in {_folder_read_by(contender) for contender in contenders}:
            cached(Source(folder, data.source.images))
        runs[row.name] = bench.take_turns(row.name, contenders)
        figures += _ratios(row, runs[row.name])
    return Report(
        f"{data.source}; {work} The peers read the very bytes that this package stores, from the "
        "page cache. In a cached row every side keeps decoded images, and in the others none does. "
        "Runs on TensorFlow are forked after its import, which leaves about 0.5 GB out of their "
        "peak memory.",
        _speed_table(runs),
        figures,
    )


def _cassava_data(bench: Bench) -> Data:
    return Data(bench, CASSAVA, bench.cassava(bench.sizes.cassava_to_feed), 32)


def cassava(bench: Bench) -> Report:
    """Cassava training batches."""
    return _measure(
        _cassava_data(bench),
        "batches of 32 at 224 x 224 in float32, with an Inception crop and a flip. "
        '"Heavy" adds quarter turns, colour jitter, and MixUp or CutMix.',
    )


def sartorius(bench: Bench) -> Report:
    """Sartorius training batches with instance maps."""
    return _measure(
        Data(bench, SARTORIUS, bench.sartorius_to_compare(), 8),
        "flipped batches of 8 at 520 x 704 with instance maps. The recipe gives single images with "
        "their stacks of masks.",
    )


def tiles(bench: Bench) -> Report:
    """HuBMAP training batches, from tiles and from crops of whole images."""
    data = Data(bench, HUBMAP, bench.hubmap(bench.sizes.hubmap_to_feed), 8)
    return _measure(data, f"batches of 8 at {data.side} x {data.side} with masks, flips and turns.")


def first_batch(bench: Bench) -> Report:
    """Time and memory from a new process to its first batch."""
    data = _cassava_data(bench)
    contenders = []
    for way, checkout in {"loader": ROOT, "graph": ROOT, "earlier": bench.against}.items():
        if checkout:
            data_dir = cached(Source(data.prepared(checkout), data.source.images)).path
            arguments = {"way": way, "name": f"{CASSAVA}/256px_fold0", "data_dir": data_dir}
            function = "contenders.scd_pipelines:first_batch"
            contenders.append(Contender(way, function, arguments, checkout=checkout))
    runs = bench.compare(contenders)
    figures = []
    for what, key, unit, divisor in (
        ("Time", "whole_seconds", " s", 1),
        ("Peak memory", "peak_bytes", " MB", 1e6),
    ):
        values = {way: column(results, key, divisor) for way, results in runs.items()}
        figures += [Figure(f"{what}: {way}", values[way], unit) for way in values]
        ratios = paired(values["loader"], values["graph"])
        figures.append(Figure(f"{what}: loader against graph", ratios, "x", 0.25, "at most"))
    return Report(
        f"{data.source} at `256px_fold0`; a batch of 32 at 224 x 224, with the default arguments. "
        "Python's start and every import count.",
        figures=figures,
    )
