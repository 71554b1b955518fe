"""What the feeding suites share: prepared data, and this package's contenders for each row."""

from __future__ import annotations

import dataclasses
import shutil
from collections.abc import Sequence
from typing import Any

from benchmarks.bench import Bench, Source
from benchmarks.running import ROOT, Contender
from benchmarks.tables import Report, rate_table, speed_up

Contest = tuple[Contender | None, Contender | None, float | None]
"""Ours, theirs and the target. It is left out if a side is."""


@dataclasses.dataclass(frozen=True)
class Row:
    """This package's ways to do one piece of work."""

    ours: Contender
    """Without a cache, as all the others are."""
    cached: Contender | None
    pure_graph: Contender | None
    earlier: Contender | None

    def against_earlier(self, target: float | None, cached: float | None = None) -> list[Contest]:
        ways = ((self.ours, target), (self.cached, cached), (self.pure_graph, None))
        return [(way, self.earlier, goal) for way, goal in ways]


class Feeds:
    """Gathers the contenders on one dataset, in the order in which they run and are listed."""

    def __init__(
        self, bench: Bench, dataset: str, source: Source, batch_size: int, function: str
    ) -> None:
        self._bench, self._dataset, self._source = bench, dataset, source
        self._function = f"contenders.scd_pipelines:{function}"
        self._contenders: list[Contender] = []
        self._earlier_configs: Sequence[str] = ()
        self.folder = bench.scratch / function
        self.data_dir, self._earlier_dir = self.folder / "prepared", self.folder / "earlier"
        self.timing = {
            "batch_size": batch_size,
            "epoch": source.images,
            "warm_up": bench.sizes.warm_up_seconds,
            "seconds": bench.sizes.feeding_seconds,
        }

    def prepare(self, configs: Sequence[str], earlier: Sequence[str]) -> None:
        """An earlier release cannot open our folders, so it builds its own configs."""
        builds = [(configs, self.data_dir, ROOT)]
        if self._bench.against:
            self._earlier_configs = earlier
            builds.append((earlier, self._earlier_dir, self._bench.against))
        for own_configs, data_dir, checkout in builds:
            names = [f"{self._dataset}/{config}" for config in own_configs]
            arguments = {"names": names, "source": self._source.path, "data_dir": data_dir}
            function = "contenders.scd_pipelines:prepare"
            self._bench.run(
                Contender("preparing", function, arguments, checkout=checkout, forked=True)
            )

    def add(
        self, name: str, function: str, needs: tuple[str, ...] = (), **arguments: Any
    ) -> Contender:
        """What `needs` no other library runs on TensorFlow."""
        arguments = {**self.timing, **arguments}
        contender = Contender(name, f"contenders.{function}", arguments, needs, forked=not needs)
        self._contenders.append(contender)
        return contender

    def add_row(
        self, title: str, config: str, *, caches: bool, pure_graph: bool = True, **arguments: Any
    ) -> Row:
        arguments |= {**self.timing, "name": f"{self._dataset}/{config}", "data_dir": self.data_dir}

        def way(name: str, checkout: Any = ROOT, **changes: Any) -> Contender:
            own = {**arguments, "options": {}, **changes}
            contender = Contender(
                f"{name}, {title}", self._function, own, checkout=checkout, forked=True
            )
            self._contenders.append(contender)
            return contender

        ours = way("scd", options={"cache_bytes": 0})
        earlier = cached = graph = None
        if config in self._earlier_configs:
            earlier = way("earlier release", self._bench.against, data_dir=self._earlier_dir)
        if caches:
            cached = way("scd with its default cache", fill_cache=True)
        if pure_graph and not self._bench.quick:
            graph = way("scd as a pure graph", options={"cache_bytes": 0, "pure_graph": True})
        return Row(ours, cached, graph, earlier)

    def report(self, work: str, contests: Sequence[Contest]) -> Report:
        runs = self._bench.compare(self._contenders)
        shutil.rmtree(self.folder)
        return Report(
            f"{work} Each run warms up for {self.timing['warm_up']:g} s, then is timed for at "
            f"least {self.timing['seconds']:g} s. All read from the page cache and keep no other "
            "(`cache_bytes=0`), but for the rows with the default cache, which a whole epoch "
            "fills first. Runs on TensorFlow are forked after its import, which leaves about "
            "0.5 GB out of their peak memory.",
            rate_table(self._contenders, runs, builds=False),
            [
                # To be ahead of a peer, a tie is not enough.
                speed_up(runs, ours, theirs, target, "over" if target == 1 else "at least")
                for ours, theirs, target in contests
                if ours and theirs
            ],
        )
