"""Counters that stay small however many records pass through them."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Hashable
from typing import Generic, TypeVar

from sartorius_cassava_datasets.records.stream import Place

Value = TypeVar("Value", bound=Hashable)

_PLACES_KEPT = 3


@dataclasses.dataclass
class Tally:
    """How often something was seen, and where first."""

    count: int = 0
    places: list[Place] = dataclasses.field(default_factory=list)

    def add(self, place: Place) -> None:
        self.count += 1
        if len(self.places) < _PLACES_KEPT:
            self.places.append(place)


class Histogram(Generic[Value]):
    """A tally for each of the first `capacity` distinct values, and one for all the rest."""

    def __init__(self, capacity: int = 64) -> None:
        self.seen: dict[Value, Tally] = {}
        self.rest = Tally()
        self._capacity = capacity

    def add(self, value: Value, place: Place) -> None:
        (self.seen.get(value) or self._admit(value)).add(place)

    def _admit(self, value: Value) -> Tally:
        if len(self.seen) == self._capacity:
            return self.rest
        return self.seen.setdefault(value, Tally())

    @property
    def total(self) -> int:
        return self.rest.count + sum(tally.count for tally in self.seen.values())

    def ranked(self) -> list[tuple[Value, Tally]]:
        """The commonest first; of equals, the one that was seen first."""
        return sorted(self.seen.items(), key=lambda item: -item[1].count)


class Sizes(Histogram[int]):
    """Whole numbers, whose range and common divisor stay exact past the histogram's capacity."""

    low = high = divisor = 0

    @property
    def usual(self) -> int | None:
        """The size, other than 0, that at least half of the records have."""
        size, count = next(((size, t.count) for size, t in self.ranked() if size), (0, 0))
        total = self.total - (self.seen[0].count if 0 in self.seen else 0)
        return size if size and 2 * count >= total and (count > 1 or total == 1) else None

    def _admit(self, value: int) -> Tally:
        self.low = min(self.low, value) if self.seen else value
        self.high = max(self.high, value)
        self.divisor = math.gcd(self.divisor, value)
        return super()._admit(value)


class Shapes(Histogram[tuple[int, ...]]):
    """Shapes of one rank, with the exact range of each dimension."""

    low: tuple[int, ...] = ()
    high: tuple[int, ...] = ()

    def _admit(self, value: tuple[int, ...]) -> Tally:
        self.low = tuple(map(min, self.low, value)) if self.seen else value
        self.high = tuple(map(max, self.high, value)) if self.seen else value
        return super()._admit(value)

    @property
    def common(self) -> tuple[int | None, ...]:
        """The shape with None wherever the records differ."""
        return tuple(a if a == b else None for a, b in zip(self.low, self.high, strict=True))
