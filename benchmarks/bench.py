"""What every suite is given: the sizes, the sources, and a way to run contenders in turn."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import shutil
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks.machine import cores
from benchmarks.running import ROOT, Contender, Process, run, wait_for_all_but
from benchmarks.worker import Result

CASSAVA, SARTORIUS, HUBMAP = "cassava_leaf_disease", "sartorius_cells", "hubmap_organs"
ALL_FOLDS = "+".join(f"fold{fold}" for fold in range(5))
FIVE_SIDES = (512, 384, 256, 224, 192)

Runs = dict[str, list[Result]]
"""Each contender's results, round by round. A skipped contender has none."""


@dataclasses.dataclass(frozen=True)
class Sizes:
    cassava: int = 21_397
    cassava_to_build: int = 1_000
    """The subset on which slow builders are compared."""
    cassava_to_feed: int = 3_000
    sartorius: int = 606
    sartorius_unlabelled: int = 1_972
    sartorius_to_compare: int = 62
    """As many as the real sample has."""
    hubmap: int = 351
    hubmap_to_feed: int = 6
    hubmap_to_predict: int = 500
    small_images: int = 21_397
    """The scale suite builds this many, and ten times as many."""
    growth_images: int = 1_000
    """As `small_images`, for the growth of memory."""
    table_rows: tuple[int, ...] = (25_000, 100_000, 400_000)
    turn_seconds: float = 2.5
    """Of a pipeline, which first warms up for half as long."""


QUICK = Sizes(
    cassava=64,
    cassava_to_build=20,
    cassava_to_feed=64,
    sartorius=12,
    sartorius_unlabelled=8,
    sartorius_to_compare=7,
    hubmap=8,
    hubmap_to_feed=6,
    hubmap_to_predict=3,
    small_images=50,
    growth_images=50,
    table_rows=(600, 1_200),
    turn_seconds=0,
)


@dataclasses.dataclass(frozen=True)
class Source:
    path: Path
    images: int
    """How many are labelled."""
    real: bool = False

    def __str__(self) -> str:
        return f"{self.images:,} {'real' if self.real else 'synthetic'} images"


@dataclasses.dataclass
class Bench:
    work_dir: Path
    """Keeps the sources from one command to the next."""
    scratch: Path
    """Deleted when the command ends."""
    quick: bool
    sizes: Sizes
    repeats: int
    real_data: Path | None
    against: Path | None = None
    """The checkout of an earlier release."""
    rows: Sequence[str] = ()
    contenders: Sequence[str] = ()
    """The pipelines' rows and contenders to run, by name; all of them if none is named."""
    log: list[Result] = dataclasses.field(default_factory=list)

    def wants(self, contender: str) -> bool:
        return contender in self.contenders or not self.contenders

    def timing(self, batch_size: int) -> dict[str, float]:
        """The arguments of `worker.time_batches`."""
        seconds = self.sizes.turn_seconds
        return {
            "batch_size": batch_size,
            "warm_up": seconds / 2,
            "seconds": seconds,
            "turns": self.repeats,
        }

    def run(self, contender: Contender) -> Result:
        if not self.quick:
            os.sync()  # Or this run would pay for writing out the files of the one before.
        result = run(contender, self.scratch)
        if "seconds" in result:
            self.log.append({"contender": contender.name, **result})
            print(f"  {contender.name}: {result['seconds']:.2f} s", file=sys.stderr, flush=True)
        return result

    def compare(self, contenders: Sequence[Contender], repeats: int | None = None) -> Runs:
        """Runs them in turn, round after round, so that a slow spell of the machine hits all."""
        runs: Runs = {contender.name: [] for contender in contenders}
        present = [contender for contender in contenders if not contender.missing()]
        for number in range(repeats or self.repeats):
            order = present[::-1] if number % 2 else present
            if self.quick:
                # No timing is judged, and most of the time goes on imports.
                with ThreadPoolExecutor(2) as pool:
                    results = list(pool.map(self.run, order))
            else:
                results = [self.run(contender) for contender in order]
            for contender, result in zip(order, results, strict=True):
                runs[contender.name].append(result)
        return runs

    def take_turns(self, title: str, contenders: Sequence[Contender]) -> Runs:
        """As `compare`, for streams of batches. Each starts once, and is stopped between turns."""
        print(f"  {title}", file=sys.stderr, flush=True)
        os.sync()
        runs: Runs = {contender.name: [] for contender in contenders}
        processes: dict[str, Process] = {}
        with contextlib.ExitStack() as stack:
            for contender in contenders:
                if not contender.missing():
                    wait_for_all_but(processes.values(), busy=cores() - 1)
                    process = stack.enter_context(Process(contender, self.scratch))
                    processes[contender.name] = process
            wait_for_all_but(order := list(processes.values()), busy=0)
            for _ in range(self.repeats):
                for process in order:
                    process.take_turn()
                order.reverse()
            for process in order:
                process.resume()
            for name, process in processes.items():
                runs[name] = process.result()["turns"]
                self.log += [{"row": title, "contender": name, **turn} for turn in runs[name]]
        return runs

    def made(self, name: str, function: str, checkout: Path = ROOT, **arguments: Any) -> Path:
        """The folder that `function(out=...)` fills, made once. It appears only when whole."""
        folder = self.work_dir / "sources" / name
        if not folder.exists():
            print(f"  making {name}", file=sys.stderr, flush=True)
            partial = folder.with_name(f"{name}.partial")
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir(parents=True)
            run(
                Contender(name, function, {**arguments, "out": partial}, checkout=checkout),
                self.scratch,
            )
            partial.rename(folder)
        return folder

    def _synthetic(self, name: str, function: str, count: int, **arguments: Any) -> Source:
        folder = self.made(f"{name}-{count}", f"sources:{function}", count=count, **arguments)
        return Source(next(folder.iterdir()), count)

    def cassava(self, count: int | None = None) -> Source:
        return self._synthetic("cassava", "draw", count or self.sizes.cassava, dataset=CASSAVA)

    def patchworks(self, count: int) -> Source:
        return self._synthetic("small", "draw_small", count)

    def small_cassava(self, count: int | None = None) -> Source:
        whole = self.patchworks(10 * self.sizes.small_images)
        if count in (None, whole.images):
            return whole
        return self._synthetic("small-first", "take_first", count, source=whole.path)

    def sartorius(self) -> Source:
        unlabelled = self.sizes.sartorius_unlabelled
        return self._synthetic("cells", "draw_cells", self.sizes.sartorius, unlabelled=unlabelled)

    def sartorius_to_compare(self) -> Source:
        # The `dense` recipe is too slow on the real sample for a quick run.
        if not self.quick and (real := self.real("sartorius-cell-instance-segmentation", "train")):
            return real
        count = self.sizes.sartorius_to_compare
        return self._synthetic("few-cells", "draw", count, dataset=SARTORIUS)

    def hubmap(self, count: int | None = None) -> Source:
        size = (300, 300) if self.quick else None
        return self._synthetic(
            "hubmap", "draw", count or self.sizes.hubmap, dataset=HUBMAP, size=size
        )

    def real(self, download: str, images: str) -> Source | None:
        if self.real_data is None:
            return None
        folder = self.real_data / download
        return Source(folder, len(list((folder / images).iterdir())), real=True)


def cached(source: Source) -> Source:
    """Reads the files into the page cache, so that the first contender does not pay for all."""
    for path in source.path.rglob("*"):
        if path.is_file():
            with path.open("rb") as file:
                while file.read(1 << 20):
                    pass
    return source
