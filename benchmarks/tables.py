"""Turns runs into Markdown tables."""

from __future__ import annotations

import dataclasses
import statistics
from collections.abc import Sequence
from typing import Literal

from benchmarks.bench import Runs
from benchmarks.running import Contender
from benchmarks.worker import Result


@dataclasses.dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]

    def __str__(self) -> str:
        lines = [self.header, ["---"] * len(self.header), *self.rows]
        return "\n".join(f"| {' | '.join(line)} |" for line in lines)


@dataclasses.dataclass(frozen=True)
class Figure:
    """One number from each round, of which the median is judged."""

    name: str
    values: Sequence[float]
    unit: str
    target: float | None = None
    rule: Literal["at least", "at most", "over", "under"] = "at least"
    timing: bool = True
    """Whether it depends on the machine or on full-size data. A quick run does not judge those."""

    def is_met(self) -> bool:
        assert self.target is not None
        excess = statistics.median(self.values) - self.target
        verdicts = {
            "at least": excess >= 0, "at most": excess <= 0, "over": excess > 0, "under": excess < 0
        }  # fmt: skip
        return verdicts[self.rule]

    def verdict(self, quick: bool) -> str:
        if not self.values:
            return "skipped"
        if self.target is None:
            return ""
        if quick and self.timing:
            return "not judged"
        return "met" if self.is_met() else "**missed**"


@dataclasses.dataclass(frozen=True)
class Report:
    note: str
    table: Table | None = None
    figures: Sequence[Figure] = ()

    def markdown(self, quick: bool) -> str:
        rows = [
            (
                figure.name,
                spread(figure.values, figure.unit),
                "" if figure.target is None else f"{figure.rule} {figure.target:g}{figure.unit}",
                figure.verdict(quick),
            )
            for figure in self.figures
        ]
        judged = Table(("Figure", "Median (min-max)", "Target", "Result"), rows) if rows else None
        return "\n\n".join(str(part) for part in (self.note, self.table, judged) if part)


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def spread(values: Sequence[float], unit: str = "") -> str:
    if not values:
        return ""
    median = f"{number(statistics.median(values))}{unit}"
    return f"{median} ({number(min(values))}-{number(max(values))})" if values[1:] else median


def column(results: Sequence[Result], key: str, unit: float = 1) -> list[float]:
    return [result[key] / unit for result in results]


def rates(results: Sequence[Result]) -> list[float]:
    return [result["images"] / result["seconds"] for result in results]


def paired(ours: Sequence[float], theirs: Sequence[float]) -> list[float]:
    """The ratio within each round; none if a side was skipped."""
    return [a / b for a, b in zip(ours, theirs, strict=True)] if ours and theirs else []


def speed_up(
    runs: Runs,
    ours: Contender,
    theirs: Contender,
    target: float | None,
    rule: Literal["at least", "over"] = "at least",
) -> Figure:
    ratios = paired(rates(runs[ours.name]), rates(runs[theirs.name]))
    return Figure(f"{ours.name} against {theirs.name}", ratios, "x", target, rule)


def rate_table(contenders: Sequence[Contender], runs: Runs, *, builds: bool) -> Table:
    header = ["Contender", "Images/s (min-max)", "Peak MB", "Runs"]
    header += ["Seconds", "With start-up", "Stored MB"] if builds else []
    rows = []
    for contender in contenders:
        if not (results := runs[contender.name]):
            reason = f"skipped: {', '.join(contender.missing())} is not installed"
            rows.append([contender.name, reason, *[""] * (len(header) - 2)])
            continue
        peak = number(max(column(results, "peak_bytes", 1e6)))
        rows.append([contender.name, spread(rates(results)), peak, str(len(results))])
        for key, unit in (("seconds", 1), ("whole_seconds", 1), ("bytes", 1e6)) if builds else ():
            rows[-1].append(number(statistics.median(column(results, key, unit))))
    return Table(header, rows)
